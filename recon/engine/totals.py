"""Totals: rows and money by what became of them. The summary, the run record and the proof all come from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl
from polars import col

from recon.display import format_value
from recon.engine.differences import signed_amount
from recon.errors import ReconError
from recon.schema import ALL_TYPES, SET_ASIDE, SIDES, TYPES, UNMATCHED, Side, Status

STATUS = "recon_status"  # In a one-off run, a `by` column may be called status.
_SUMS = ("rows", "amount", "difference")


@dataclass(frozen=True, eq=False)
class Totals:
    """One line for each side, currency, scope, status and outcome that has rows, in no order.

        side     currency   outcome             recon_status   rows   amount   difference
        source   EUR        exact               matched        2      300.00   0.00
        source   EUR        missing_in_target   pending        1      45.00    -45.00
        target   EUR        exact               matched        2      300.00   0.00

    The `by` columns stand after `currency`. Totals of the same columns can be added and subtracted, which is how
    partitions and nights are put together without reading their rows again.
    """

    frame: pl.DataFrame

    @classmethod
    def empty(cls, summary: Mapping[str, pl.DataType]) -> "Totals":
        """Return the totals of no rows. `summary` gives the columns of the summary table."""
        labels = {name: dtype for name, dtype in summary.items() if name not in _SUMS}
        sums = {"rows": pl.Int64(), "amount": summary["amount"], "difference": summary["amount"]}
        return cls(pl.DataFrame(schema={**labels, STATUS: pl.String(), **sums}))

    @classmethod
    def count(
        cls, rows: pl.LazyFrame, status: Status | Literal["received"], summary: Mapping[str, pl.DataType]
    ) -> "Totals":
        """Count rows of one status. Their money may be Decimals or whole units, and they need have no `difference`."""
        given = rows.collect_schema()
        outcome = col("rule") if status == "matched" else col("type") if status in UNMATCHED else None
        labels = [col(name) for name in summary if name not in ("outcome", *_SUMS)]
        money = [name for name in ("amount", "difference") if name in given]
        sums = rows.group_by(*labels, *([] if outcome is None else [outcome.alias("outcome")])).agg(
            col(money).to_physical().cast(pl.Int128).sum(), rows=pl.len()
        )
        counted = sums.collect().with_columns(col(money).reinterpret(dtype=summary["amount"]))
        constants = {STATUS: status, "outcome": status, "difference": 0}
        counted = counted.with_columns(pl.lit(it).alias(name) for name, it in constants.items() if name not in counted)
        return cls.from_frame(counted, summary)

    @classmethod
    def from_summary(cls, summary: pl.DataFrame) -> "Totals":
        """Take a summary table's word for the totals. It does not give their differences."""
        outcome = col("outcome")
        status = pl.when(outcome.is_in(ALL_TYPES)).then(pl.lit("open")).when(outcome.is_in(["rejected", *SET_ASIDE]))
        frame = summary.with_columns(status.then(outcome).otherwise(pl.lit("matched")).alias(STATUS), difference=0)
        return cls.from_frame(frame, summary.schema)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, summary: Mapping[str, pl.DataType]) -> "Totals":
        """Put lines that are counted already into the right order of columns and the right dtypes."""
        schema = cls.empty(summary).frame.schema
        return cls(frame.select(schema.names()).cast(schema))

    @classmethod
    def add_up(cls, parts: Sequence["Totals"]) -> "Totals":
        """Add totals of the same columns. A line that comes to nothing is dropped."""
        frame = pl.concat(part.frame for part in parts)
        total = frame.group_by(pl.exclude(_SUMS)).agg(col(_SUMS).sum())
        return cls(total.filter(pl.any_horizontal(col(_SUMS) != 0)))

    def __neg__(self) -> "Totals":
        return Totals(self.frame.with_columns(-col(_SUMS)))

    def where(self, *statuses: str) -> "Totals":
        return Totals(self.frame.filter(col(STATUS).is_in(statuses)))

    def rows(self, *statuses: str) -> int:
        """Count the rows of some statuses, or of all."""
        return int((self.where(*statuses) if statuses else self).frame["rows"].sum())

    def rows_by_side(self) -> dict[Side, int]:
        return dict.fromkeys(SIDES, 0) | dict(self.frame.group_by("side").agg(col("rows").sum()).rows())

    def rows_by_rule(self) -> dict[str, int]:
        """Count the matched rows of each rule that has any, in order of name."""
        return self._rows_by_outcome("matched")

    def rows_by_type(self) -> dict[str, int]:
        """Count the open rows of all eight types, in the cascade's order, and any of `field_mismatch`."""
        return dict.fromkeys(TYPES, 0) | self._rows_by_outcome("open")

    def _rows_by_outcome(self, status: Status) -> dict[str, int]:
        return dict(sorted(self.where(status).frame.group_by("outcome").agg(col("rows").sum()).rows()))

    def by_currency(self) -> pl.DataFrame:
        """Return the `rows` and `amount` of the valid rows of each `side` and `currency`."""
        valid = self.frame.filter(col(STATUS) != "rejected")
        return valid.group_by("side", "currency").agg(col("rows", "amount").sum()).sort("side", "currency")

    def amounts(self) -> list[dict[str, Any]]:
        """Return, for each currency, both sides' totals, what of them is unmatched, and the difference."""
        amount, is_unmatched = col("amount"), col(STATUS) != "matched"
        totals = {side: amount.filter(side=side).sum() for side in SIDES}
        unmatched = {f"unmatched_{side}": amount.filter(is_unmatched, side=side).sum() for side in SIDES}
        valid = self.frame.filter(col(STATUS) != "rejected")
        sums = valid.group_by("currency").agg(**totals, **unmatched, difference=signed_amount().sum())
        return sums.sort("currency").to_dicts()

    def summary(self) -> pl.DataFrame:
        """Return the summary table. Rows that are pending, written off or accepted have that as their outcome."""
        outcome = pl.when(col(STATUS).is_in(SET_ASIDE)).then(STATUS).otherwise("outcome")
        lines = self.frame.lazy().with_columns(outcome=outcome).drop(STATUS, "difference")
        labels = self.frame.drop(STATUS, *_SUMS).columns
        # As one struct, the labels sort three times as fast as column by column.
        return (
            lines.group_by(labels).agg(col("rows", "amount").sum()).sort(pl.struct(labels)).collect(engine="in-memory")
        )

    def prove(self, rows_read: Mapping[Side, int]) -> None:
        """Raise unless every row read has one outcome and, in each currency, the differences explain the totals."""
        placed = Totals(self.frame.drop_nulls("outcome")).rows_by_side()
        for side, read in rows_read.items():
            if placed[side] != read:
                raise ReconError(
                    f"The proof failed: the {side} has {read:,} rows, but {placed[side]:,} have an outcome."
                )
        valid = self.frame.lazy().filter(col(STATUS) != "rejected")
        sums = valid.group_by("currency").agg(col("difference").sum(), expected=signed_amount().sum())
        for currency, explained, expected in sums.collect(engine="in-memory").rows():
            if explained != expected:
                raise ReconError(
                    f"The proof failed{f' in {currency}' if currency else ''}: target minus source is "
                    f"{expected}, but the differences add up to {explained}."
                )

    def check_against(self, stated: "Totals") -> None:
        """Raise unless these totals, which were counted from rows, give the same summary as the `stated` ones."""
        counted, claimed = self.summary(), stated.summary()
        labels = counted.columns[:-2]
        both = counted.join(claimed, on=labels, how="full", coalesce=True, nulls_equal=True, suffix="_recon")
        both = both.with_columns(col("rows", "amount", "rows_recon", "amount_recon").fill_null(0))
        wrong = both.filter((col("rows") != col("rows_recon")) | (col("amount") != col("amount_recon")))
        if wrong.height:
            line = wrong.sort("side", "currency", "outcome").row(0, named=True)
            raise ReconError(
                f"The proof failed: the {line['side']} has {line['rows']:,} {line['outcome']} rows of "
                f"{format_value(line['amount'])} {line['currency'] or 'in all'}, but the summary says "
                f"{line['rows_recon']:,} of {format_value(line['amount_recon'])}."
            )
