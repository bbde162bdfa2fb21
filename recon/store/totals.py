"""Running totals, so that neither the summary nor the proof has to read history.

There are two sets, kept apart as in double entry: what the feeds `delivered`, and where rows are `placed`.
"""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import polars as pl

from recon.engine.totals import check_proof
from recon.errors import ReconError
from recon.schema import SIDE, SIDES, Side, as_money, money
from recon.store.schema import ACCEPTED, CURRENT, Status, StoreSchema

Entries = TypeVar("Entries", pl.DataFrame, pl.LazyFrame)
_SUMS = ("rows", "amount", "difference")


class Totals:
    NAMES = tuple(f"{side} {kind}" for side in SIDES for kind in ("placed", "delivered"))

    def __init__(self, frames: dict[str, pl.DataFrame] | None = None) -> None:
        self.frames, self._lock = frames or {}, threading.Lock()

    def place(self, shape: StoreSchema, side: Side, status: Status, entries: Entries, sign: int) -> None:
        """Count entries onto a shelf, or with a `sign` of -1 off it."""
        if status not in CURRENT:
            return
        outcome = {"matched": pl.col("rule"), "rejected": pl.lit("rejected")}.get(status, pl.col("type"))
        difference = pl.lit(0, money(shape.scale)) if status == "rejected" else pl.col("difference")
        rows = entries.lazy().with_columns(outcome=outcome, difference=difference)
        sums = _summed(shape, rows, ["currency", *_scope(shape), "outcome"], pl.col("difference").sum())
        change = sums.with_columns(pl.col("outcome").cast(pl.String), status=pl.lit(status))
        self._add(f"{side} placed", change, sign)

    def deliver(self, shape: StoreSchema, side: Side, accepted: pl.DataFrame, sign: int) -> None:
        """Count readable rows into the store, or replaced ones out of it."""
        if accepted.height:
            self._add(f"{side} delivered", _summed(shape, accepted.lazy(), ["currency"]), sign)

    def placed(self, shape: StoreSchema) -> pl.DataFrame:
        """Rows, amount and difference by side, currency, scope, status and rule or type."""
        amount, by = money(shape.scale), dict(shape.layout().by)
        schema = {"side": SIDE, "currency": pl.String(), **by, "status": pl.String(), "outcome": pl.String()}
        schema |= {"rows": pl.Int64(), "amount": amount, "difference": amount}
        parts = [
            frame.with_columns(side=pl.lit(side)).select(pl.col(name).cast(dtype) for name, dtype in schema.items())
            for side in SIDES
            if (frame := self.frames.get(f"{side} placed")) is not None
        ]
        return pl.concat([pl.DataFrame(schema=schema), *parts])

    def prove(self, shape: StoreSchema, shelved: Mapping[tuple[Side, Status], int]) -> None:
        """Raise unless the shelves hold every row and all the money that was delivered, and differences add up."""
        placed, read = self.placed(shape), Counter[Side]()
        for (side, status), rows in shelved.items():
            read[side] += rows if status in CURRENT else 0
        accepted = placed.filter(pl.col("status").is_in(ACCEPTED))
        check_proof(placed, accepted, read)
        for side in SIDES:
            held = accepted.filter(side=side).group_by("currency").agg(pl.col("rows", "amount").sum()).rows()
            given = self.frames.get(f"{side} delivered", pl.DataFrame()).rows()
            for currency, rows, amount in set(held) ^ set(given):
                where = "holds" if (currency, rows, amount) in held else "was given"
                raise ReconError(
                    f"The proof failed: what the {side} delivered is not what the store holds. "
                    f"It {where} {rows:,} rows for {amount} {currency or ''}".rstrip()
                    + "."
                )

    def _add(self, name: str, change: pl.LazyFrame, sign: int) -> None:
        sums = pl.selectors.by_name(*_SUMS, require_all=False)
        changed = (change if sign > 0 else change.with_columns(-sums.as_expr())).collect()
        with self._lock:
            both = pl.concat([self.frames.get(name, changed.clear()), changed])
            labels = [column for column in both.columns if column not in _SUMS]
            total = both.group_by(labels, maintain_order=True).agg(sums.sum()).select(both.columns)
            self.frames[name] = total.filter(pl.any_horizontal(sums.as_expr() != 0))


def _scope(shape: StoreSchema) -> list[str]:
    return [name for name in shape.by if name != "currency"]


def _summed(shape: StoreSchema, rows: pl.LazyFrame, labels: Sequence[str], *more: pl.Expr) -> pl.LazyFrame:
    sums = rows.group_by(labels).agg(
        pl.len().cast(pl.Int64).alias("rows"), pl.col("amount").cast(pl.Int128).sum(), *more
    )
    return sums.with_columns(pl.col("currency").cast(pl.String), as_money(pl.col("amount"), shape.scale))
