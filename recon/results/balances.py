"""The reconciliation statement: what lies between the bank's balance and the books' at the end of a day.

    target_balance + in_transit + outstanding = source_balance + unbooked + absorbed + unexplained

Only rows dated up to that day count. Each of them has either **cleared**, or is a **reconciling item**.

| The row is                       | It has cleared if                                                          |
| -------------------------------- | -------------------------------------------------------------------------- |
| Matched, or written off          | Its match or case has no later row, or the rows up to that day add up to 0 |
| Accepted                         | The rows of its case up to that day add up to 0                            |
| Open or pending                  | Never                                                                      |

What the cleared rows differ by is `absorbed`. Until the day on which the books post that difference, they count as the
match or write-off that they were before. The work goes back from the totals, so that of all the matches only those with
a later leg are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.engine.differences import signed_amount
from recon.parallel import cached
from recon.results.continuity import list_closing_balances
from recon.results.periods import find_period
from recon.results.tables import Tables
from recon.schema import BOOKED, DECIDED, MANUAL, SIDES, UNDECIDED, UNMATCHED, VALID, Side, Status, money

ITEMS = ("in_transit", "outstanding", "unbooked")
FIGURES = ("target_balance", "in_transit", "outstanding", "source_balance", "unbooked", "absorbed", "unexplained")

GROUP = ("match_id", "case_id")  # A row has one of the two.

_ROW = ("side", "id", "row", "reference", "date", "amount")


@dataclass(frozen=True)
class Statement:
    """The statement of some tables. Its frames call a scope's columns `by NAME`, which no other column can be."""

    tables: Tables
    through: date
    closed_lines: Sequence[Mapping[str, str | None]] | None = None  # The figures that a close has fixed, as text.
    uncleared: Sequence[int] = ()  # Matches with bookings, whose `absorbing_rows` are as they were before those.

    @classmethod
    def of(cls, tables: Tables, through: date) -> "Statement":
        """A day in a closed period is seen as it was at the close, whatever has happened since."""
        period = find_period(tables.periods, through)
        if period is None:
            return cls(tables, through)
        return cls(tables.at_close(period), through, tables.closed_lines(period) if period.through == through else None)

    @cached
    def labels(self) -> list[str]:
        """The columns that tell one line of the statement from another."""
        return [*(f"by {name}" for name in self.tables.by), "currency"]

    def balances(self) -> pl.DataFrame:
        """Return the figures, with each scope's columns under their own names unless a figure has that name."""
        return self.figures.rename({f"by {name}": name for name in self.tables.by if name not in FIGURES})

    @cached
    def figures(self) -> pl.DataFrame:
        """One line for each scope and currency."""
        if self.closed_lines is None:
            return self._work_out_figures()
        lines = pl.DataFrame(self.closed_lines, dict.fromkeys([*self.labels, *FIGURES], pl.String))
        return self._parse_labels(lines).with_columns(col(FIGURES).cast(money(self.tables.scale)))

    def _work_out_figures(self) -> pl.DataFrame:
        kinds = self.items().group_by(*self.labels, "item").agg(col("amount").sum()).collect()
        moved = {side: self._moved.filter(side=side).drop("side") for side in SIDES}
        parts = [kinds.filter(item=name).select(*self.labels, **{name: "amount"}) for name in ITEMS]
        for side in SIDES:
            parts.append(moved[side].rename({"amount": f"{side}_rows"}))
            parts.append(self._find_balances(side, moved[side]).rename({"amount": f"{side}_balance"}))
        lines = pl.concat(parts, how="diagonal").group_by(self.labels).sum()
        only_source = col("in_transit") + col("outstanding")
        lines = lines.with_columns(absorbed=col("target_rows") - col("unbooked") - col("source_rows") + only_source)
        books = col("source_balance") + col("unbooked") + col("absorbed")
        lines = lines.with_columns(unexplained=col("target_balance") + only_source - books)
        return lines.select(*self.labels, col(FIGURES).cast(money(self.tables.scale))).sort(self.labels)

    def spell_labels(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Turn the labels of some lines into text, whatever the dtypes of the scopes."""
        return rows.with_columns(format_as_text(name, rows.schema[name]) for name in self.labels)

    def items(self) -> pl.LazyFrame:
        """Return the reconciling items, each with the figure that it counts in as `item`."""
        undecided = self._select_unmatched(UNDECIDED).filter(self._counts)
        rows = pl.concat([undecided, self._uncleared.lazy()], how="diagonal")
        of_source = pl.when(col("amount") < 0).then(pl.lit("outstanding")).otherwise(pl.lit("in_transit"))
        item = pl.when(col("side") == "target").then(pl.lit("unbooked")).otherwise(of_source)
        return rows.with_columns(item=item.cast(pl.Enum(ITEMS)))

    def absorbing_rows(self) -> pl.DataFrame:
        """Return the rows of the matches and write-offs that make up `absorbed`. This reads all the matches."""
        differing = self.tables.table("matches", ["match_id", "difference"]).filter(col("difference") != 0)
        booked = [self._later_legs.filter("is_booked")["match_id"], pl.Series(self.uncleared, dtype=pl.Int64)]
        match_ids = pl.concat([differing.collect()["match_id"], *booked])
        rows = pl.concat([self._find_legs(match_ids), self._select_unmatched(["written_off"])], how="diagonal")
        return rows.filter(self._counts.all().over(GROUP), _differs()).collect()

    def select_columns(self, rows: pl.LazyFrame, *further: str | pl.Expr) -> pl.LazyFrame:
        """Keep the labels of a table's rows, and some further columns."""
        return rows.select(*(col(name).alias(f"by {name}") for name in self.tables.by), "currency", *further)

    @property
    def _counts(self) -> pl.Expr:
        return col("date") <= self.through

    @cached
    def _later_legs(self) -> pl.DataFrame:
        columns = ["side", "amount", "date", "match_id", "difference"]
        legs = self.tables.matches_after(self.through, [*columns, "rule", "currency", *self.tables.by])
        kinds = (col("rule") == MANUAL).alias("is_manual"), (col("rule") == BOOKED).alias("is_booked")
        return self.select_columns(legs, *columns, *kinds).collect()

    @cached
    def _uncleared(self) -> pl.DataFrame:
        """The rows that count and have not cleared, although a rule or a person has dealt with them."""
        # Later legs that are of both sides, and bear out their match's difference, leave nothing for earlier ones.
        later = self._later_legs.lazy().with_columns(signed=signed_amount(), is_target=col("side") == "target")
        sums = later.group_by("match_id", "currency").agg(
            col("signed", "difference", "is_target").sum(),
            col("is_manual").any(),
            stated=col("difference").count(),
            legs=pl.len(),
        )
        is_whole = (col("signed") == col("difference")) & (col("stated") > 0) & ~col("is_manual")
        is_whole &= col("is_target").is_between(0, col("legs"), closed="none")
        unfinished = sums.filter(~is_whole).collect()["match_id"]
        rows = pl.concat([self._find_legs(unfinished), self._select_unmatched(DECIDED)], how="diagonal")

        may_clear = self._counts.all().over(GROUP) & (col("status") != "accepted")
        return rows.filter(self._counts, ~may_clear).filter(_differs()).collect()

    @cached
    def _moved(self) -> pl.DataFrame:
        """The sum of the rows that count, by side and line."""
        totals = self.select_columns(self.tables.totals.where(*VALID).frame.lazy(), "side", "amount")
        later = (self._later_legs.lazy(), self._select_unmatched(UNMATCHED, self.through))
        parts = [totals, *(rows.select(*self.labels, "side", -col("amount")) for rows in later)]
        return pl.concat(parts).group_by(*self.labels, "side").sum().collect()

    def _find_balances(self, side: Side, moved: pl.DataFrame) -> pl.DataFrame:
        """Return amounts that add up to each line's balance: the opening balance, and the rows since.

        Where rows were rejected or a control has failed, that sum may not be what the side itself states. There the
        balance goes on from the last closing balance instead, and what is missing shows as unexplained.
        """
        openings = self._place(self.tables.opening_balances(side), moved)
        from_opening = pl.concat([openings.select(moved.columns), moved])
        stated, controls = self.tables.stated_balances(side), self.tables.controls.filter(side=side)
        if stated is None or (controls["holds"].all() and self.tables.totals.where("rejected").frame.is_empty()):
            return from_opening
        closings = self._place(list_closing_balances(stated, self.through), moved)
        is_one_day = (col("date").n_unique() == 1) & col("amount").is_not_null().all()
        closings = closings.filter(is_one_day.over(self.labels))
        parts = [
            from_opening.join(closings, on=self.labels, how="anti", nulls_equal=True),
            closings.select(moved.columns),
        ]
        if closings.height:
            first_day = closings.select(col("date").min()).item()
            columns = ["side", "date", "amount"]
            legs = self.tables.matches_after(first_day, [*columns, "currency", *self.tables.by])
            unmatched = self._select_unmatched(UNMATCHED, first_day).select(*self.labels, *columns)
            rows = pl.concat([self.select_columns(legs, *columns), unmatched]).filter(self._counts, side=side)
            days = closings.lazy().select(*self.labels, closed_on="date").unique()
            since = rows.join(days, on=self.labels, nulls_equal=True).filter(col("date") > col("closed_on"))
            parts.append(since.group_by(self.labels).agg(col("amount").sum()).collect())
        return pl.concat(parts)

    def _place(self, balances: pl.DataFrame, moved: pl.DataFrame) -> pl.DataFrame:
        """Give stated balances the labels of their lines, in the tables' dtypes.

        A balance that was given without a currency or a scope belongs to the only line that fits it. Where several
        do, it keeps a line of its own, since no account may be given another's money.
        """
        balances = self._parse_labels(balances).select(*self.labels, "date", "amount")
        placed = [balances.clear()]
        for _, alike in balances.group_by(col(self.labels).is_null().name.prefix("lacks ")):
            given = [name for name in self.labels if not alike[name].has_nulls()]
            rest = alike.select(*given, "date", "amount", any_line=True)
            for lines in (moved, self._moved):  # The side's own lines come first. It may have no rows yet.
                same = [*given, "any_line"]
                only = lines.select(*self.labels, any_line=True).unique().filter(pl.len().over(same) == 1)
                placed.append(rest.join(only, on=same))
                rest = rest.join(only, on=same, how="anti")
            placed.append(rest)
        return pl.concat(placed, how="diagonal").select(balances.columns)

    def _parse_labels(self, lines: pl.DataFrame) -> pl.DataFrame:
        known = self.select_columns(self.tables.totals.frame.lazy()).collect()
        return lines.with_columns(_parse_scope(lines[name], known[name]) for name in self.labels)

    def _find_legs(self, match_ids: pl.Series) -> pl.LazyFrame:
        """Return the rows of some matches. One that is booked after the statement's day is as it was before that."""
        found = self.tables.described_matches(match_ids.unique())
        described = [name for name in self.tables.description_column if name in found.collect_schema()]
        legs = self.select_columns(found, *_ROW, *described, "match_id", col("rule").cast(pl.String)).collect()
        legs = legs.with_columns(case_id=pl.lit(None, pl.Int64), status=pl.lit("matched"))
        booked = legs.filter(col("rule") == BOOKED)
        if booked.is_empty():
            return legs.lazy()
        outcome = [*GROUP, "rule", "status"]
        former = self.tables.outcomes_before_booking(booked).select("side", "row", former=pl.struct(outcome))
        legs = legs.join(former, on=["side", "row"], how="left", maintain_order="left")
        is_later_booking = col("former").is_null() & (~self._counts | col("match_id").is_in(self.uncleared))
        goes_back = is_later_booking.any().over("match_id") & col("former").is_not_null().any().over("match_id")
        # A booking that counts has cleared its currency, unless it only does so jointly with a later one.
        formers = col("former").drop_nulls()
        is_joint = is_later_booking.any().over("match_id", "currency") | (formers.n_unique().over("match_id") > 1)
        legs = legs.with_columns(goes_back=goes_back, is_later=is_later_booking, is_joint=is_joint)
        has_cleared = pl.when(~col("is_later") & ~col("is_joint")).then(formers.first().over("match_id"))
        legs = legs.with_columns(former=pl.when("goes_back").then(pl.coalesce("former", has_cleared)))
        waits = col("former").is_null() & ~col("is_later")
        staying = legs.filter(col("former").is_null(), ~col("goes_back") | waits.any().over("match_id"))
        restored = legs.drop_nulls("former").drop(outcome).unnest("former")
        parts = [it.drop("goes_back", "is_later", "is_joint") for it in (staying.drop("former"), restored)]
        return pl.concat(parts, how="diagonal").lazy()

    def _select_unmatched(self, statuses: Sequence[Status], after: date | None = None) -> pl.LazyFrame:
        rows = self.tables.unmatched(statuses, after)
        status = col("status") if self.tables.has_statuses else pl.lit("open").alias("status")
        return self.select_columns(rows, *_ROW, *self.tables.description_column, "case_id", status)


def _differs() -> pl.Expr:
    """Mark the rows of each match or case whose sides differ in some currency."""
    return (signed_amount().sum().over(*GROUP, "currency") != 0).any().over(GROUP)


def _parse_scope(texts: pl.Series, known: pl.Series) -> pl.Series:
    """Turn a scope's values, which stated balances hold as text, back into those of the tables."""
    values = known.drop_nulls().unique()
    spelt = values.to_frame("value").with_columns(text=format_as_text("value", values.dtype))
    found = texts.to_frame("text").join(spelt, on="text", how="left", maintain_order="left")["value"]
    # An account may have a balance and no rows.
    if values.dtype == pl.Date:
        found = found.fill_null(texts.str.to_date("%Y-%m-%d", strict=False))
    elif values.dtype.is_numeric() or values.dtype in (pl.String, pl.Categorical, pl.Enum):
        found = found.fill_null(texts.cast(values.dtype, strict=False))
    return found.alias(texts.name)


def find_last_day(tables: Tables) -> date:
    """Return the day that a statement is for by default: a store's day, or else the last day that a row has."""
    return tables.as_of or tables.find_last_date(date.max) or date.today()
