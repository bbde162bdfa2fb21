"""`Tables`: the results of a reconciliation, wherever they are held. Sinks and reports know nothing else.

| Kind                        | Holds                                          |
| --------------------------- | ---------------------------------------------- |
| `one_off.MemoryTables`      | A run that fitted in memory                    |
| `one_off.PartitionedTables` | A run that did not                             |
| `one_off.FolderTables`      | An output folder                               |
| `store.tables.StoreTables`  | A store, as it stood at one commit             |
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.engine.differences import check_match_differences
from recon.engine.totals import Totals
from recon.errors import ReconError
from recon.matching.narrative.learnt import Learnt
from recon.parallel import cached, parallel_map
from recon.results.cases import ANNOTATIONS, list_row_columns, summarize_cases
from recon.results.config import FeedConfig, RunConfig
from recon.results.continuity import list_opening_balances
from recon.results.periods import ClosedPeriod
from recon.schema import (
    ROW_TABLES,
    SIDE,
    SIDES,
    SKIPPED,
    TABLES,
    UNDECIDED,
    UNMATCHED,
    Side,
    Status,
    TableName,
    balance_columns,
    control_columns,
)

RowsByTable = dict[str, pl.DataFrame]  # Some rows of each row table, by the table's name.
SKIPPED_LINES = {"side": SIDE, **SKIPPED}


@dataclass(frozen=True)
class Audit:
    """The proof as a report shows it."""

    failure: str | None
    totals: Totals


class Tables(ABC):
    """The four tables of a run or a store, with their totals and how they came about."""

    # What each kind provides.

    @abstractmethod
    def table(self, name: TableName, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return a table, with all its columns or those named."""

    @property
    @abstractmethod
    def totals(self) -> Totals:
        """The totals as they are stated, without reading the rows again."""

    @property
    @abstractmethod
    def rows_read(self) -> Mapping[Side, int]:
        """How many rows of each side the tables must account for."""

    @property
    @abstractmethod
    def config(self) -> RunConfig | None:
        """How the run was set up, or None where its files no longer say."""

    # What only some kinds have.

    @property
    def learnt(self) -> Learnt | None:
        """What the rules learnt about the books, if any of them does."""
        return None

    @property
    def as_of(self) -> date | None:
        """A store's day, which `status` and `age_days` are for."""
        return None

    @property
    def runs(self) -> pl.DataFrame | None:
        """A store's run records."""
        return None

    @property
    def decisions(self) -> pl.DataFrame | None:
        """A store's log of decisions."""
        return None

    @property
    def periods(self) -> Sequence[ClosedPeriod]:
        """A store's closed periods, the earliest first."""
        return ()

    def at_close(self, period: ClosedPeriod) -> "Tables":
        """Return the tables as they stood when one of their periods was closed."""
        raise NotImplementedError

    def closed_lines(self, period: ClosedPeriod) -> list[dict[str, str | None]]:
        """Return the lines of a closed period's statement, as its entry in the log spells them."""
        raise NotImplementedError

    def changes_since(self, period: ClosedPeriod) -> pl.DataFrame:
        """Return the rows of a closed period, or an earlier one, that are not as they were at its close."""
        raise NotImplementedError

    def postings_since(self, period: ClosedPeriod) -> pl.LazyFrame:
        """Return the source's rows that cite journal entries, and that are dated or have come after a period's close.

        Each has its scope, `currency`, `date`, `amount` and `rule`, and the list of entries that it has `cited`.
        """
        raise NotImplementedError

    def outcomes_before_booking(self, legs: pl.DataFrame) -> pl.DataFrame:
        """Return the `match_id`, `case_id`, `rule` and `status` that some legs had before their difference was booked.

        Each has its `side` and `row`. The booking itself had no such outcome, and is left out.
        """
        raise NotImplementedError

    def annotations(self) -> pl.DataFrame:
        """Return the `owner` and the latest `comment` of each `case_id` to which people have given one."""
        return pl.DataFrame(schema=ANNOTATIONS)

    def list_new_cases(self) -> pl.Series | None:
        """Return the ids of the cases that a store's last run opened."""
        return None

    def withdrawn(self) -> pl.LazyFrame | None:
        """Return the rows that have left a store, as they last were, the latest first."""
        return None

    @property
    def skipped(self) -> pl.DataFrame:
        """The lines of a one-off run's files that are not rows."""
        return pl.DataFrame(schema=SKIPPED_LINES)

    def stated_balances(self, side: Side) -> pl.DataFrame | None:
        """Return where each of a side's statements starts and ends, in the columns of `balance_columns`."""
        return None

    @property
    def controls(self) -> pl.DataFrame:
        """One row for each check of what was read against what its origin states."""
        return pl.DataFrame(schema={"side": SIDE, **control_columns(self.scale)})

    def table_to_write(self, name: str) -> tuple[pl.LazyFrame, Mapping[str, pl.DataType]]:
        """Return one of the tables that a sink writes, whole, with its dtypes. Text may be held as codes."""
        if name in TABLES:
            rows = self.table(name)
        elif name == "cases":
            rows = self.case_table()
        else:
            rows = (self.controls if name == "controls" else self.skipped).lazy()
        return rows, rows.collect_schema()

    def copy_finished_file(self, name: str, destination: Path) -> bool:
        """Put a table at `destination` if it is a finished Parquet file already, and say whether it was."""
        return False

    def evaluate(self, rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """Run a query on one of the tables, in the way that suits their size."""
        return iter(rows.collect_batches())

    # The proof.

    def prove(self) -> None:
        """Raise unless the stated totals account for every row and all the money."""
        self.totals.prove(self.rows_read)

    def recount(self) -> Totals:
        """Count the totals again from every row."""

        def count(part: tuple[TableName, Status]) -> Totals:
            name, status = part
            columns = [*self.summary.drop("outcome", "rows").columns, *_COUNTED_BY[name]]
            rows = self.exceptions(columns, [status]) if name == "exceptions" else self.table(name, columns)
            return Totals.count(rows, status, self.summary.schema)

        parts: list[tuple[TableName, Status]] = [("matches", "matched"), ("rejected", "rejected")]
        parts += [("exceptions", status) for status in (UNMATCHED if self.has_statuses else _OPEN)]
        return Totals.add_up(parallel_map(count, parts))

    def audit(self) -> Audit:
        """Check the proof for a report. Files may have been changed since their run, so the rows are counted again."""
        return self.audit_rows()

    def audit_rows(self) -> Audit:
        """Check from every row that the proof holds, that the summary is right, and that each match adds up."""
        counted = self.recount()
        try:
            counted.prove(self.rows_read)
            counted.check_against(self.totals)
            check_match_differences(self.table("matches", ["side", "currency", "amount", "match_id", "difference"]))
        except ReconError as error:
            return Audit(str(error), counted)
        return Audit(None, counted)

    # Views of the tables.

    @cached
    def summary(self) -> pl.DataFrame:
        return self.totals.summary()

    @property
    def by(self) -> list[str]:
        return self.summary.drop("side", "currency", "outcome", "rows", "amount").columns

    @property
    def scale(self) -> int:
        dtype = self.summary.schema["amount"]
        assert isinstance(dtype, pl.Decimal)
        return dtype.scale

    @property
    def has_statuses(self) -> bool:
        """Whether the exceptions have `status` and `age_days`, as those of a store and of its output do."""
        return False

    @cached
    def description_column(self) -> list[str]:
        """The name of the exceptions' `description` column, in a list that is empty if they have none."""
        return ["description"] if "description" in self.table("exceptions").collect_schema() else []

    def opening_balances(self, side: Side) -> pl.DataFrame:
        """Return the balance before the first row of each of a side's accounts, with the sign of its rows.

        The columns are `account`, `currency`, `by NAME` as text for each scope column, `date` and `amount`. A scope may
        have several accounts. A null currency or scope stands for a balance that was given without one.
        """
        balances = self.stated_balances(side)
        by = [name for name in self.by if name != "currency"]
        if balances is not None and self.summary["currency"].is_null().all() and self.summary.height:
            balances = balances.with_columns(currency=pl.lit(None, pl.String))  # The run has turned currencies off.
        return list_opening_balances(
            pl.DataFrame(schema=balance_columns(self.scale, by)) if balances is None else balances
        )

    def find_last_date(self, up_to: date) -> date | None:
        """Return the date of the latest valid row, leaving out those after a day."""
        dates = pl.concat(self.table(name, ["date"]) for name in ("matches", "exceptions"))
        last: date | None = dates.filter(pl.col("date").is_between(date.min, up_to)).max().collect().item()
        return last

    def feed(self, side: Side) -> FeedConfig:
        return self.config.feeds[side] if self.config else FeedConfig()

    def rows_by_rule(self) -> dict[str, int]:
        """Count the matched rows of each rule, in the rules' order, including those that matched nothing."""
        rules = {rule["name"]: 0 for rule in (self.config.rules if self.config else []) if not rule.get("link")}
        return rules | self.totals.rows_by_rule()

    def exceptions(self, columns: Sequence[str] | None = None, statuses: Sequence[Status] = ("open",)) -> pl.LazyFrame:
        """Return the unmatched rows of some statuses. In a one-off run, all of them are open."""
        if not self.has_statuses:
            rows = self.table("exceptions", columns)
            return rows if "open" in statuses else rows.clear()
        rows = self.table("exceptions").filter(col("status").is_in(statuses))
        return rows if columns is None else rows.select(columns)

    def unmatched(self, statuses: Sequence[Status], after: date | None = None) -> pl.LazyFrame:
        """Return the unmatched rows of some statuses: all of them, or those dated after a day."""
        rows = self.exceptions(statuses=statuses)
        return rows if after is None else rows.filter(col("date") > after)

    def matches_after(self, day: date, columns: Sequence[str]) -> pl.LazyFrame:
        """Return the legs that are dated after a day. `columns` must include `date`."""
        return self.table("matches", columns).filter(col("date") > day)

    def undecided(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return the rows that could still be matched."""
        return self.exceptions(columns, UNDECIDED)

    def newest_undecided(self, rows: int) -> pl.LazyFrame:
        """Return the undecided rows that a store's last runs have placed: about so many, and all of the last run's."""
        return self.undecided()

    def case_table(self) -> pl.LazyFrame:
        """Return one row for each case, of any status."""
        rows = self.table("exceptions", None if self.has_statuses else self._list_columns_for_cases())
        return summarize_cases(rows, self.by, self.has_statuses, self.annotations())

    def _list_columns_for_cases(self) -> list[str]:
        return list_row_columns(self.table("exceptions").collect_schema(), self.by)

    def cases(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return the rows of the open cases. One open row makes a case open, even if its partner is pending."""
        if not self.has_statuses:
            return self.exceptions(columns)
        partners = self.pending_partners if columns is None else self.pending_partners.select(columns)
        return pl.concat([self.exceptions(columns), partners.lazy()])

    @cached
    def pending_partners(self) -> pl.DataFrame:
        """The pending rows of open cases."""
        pending = self.exceptions(statuses=["pending"]).collect()
        shared = self.exceptions(["case_id"]).filter(col("case_id").is_in(pending["case_id"].implode())).collect()
        return pending.join(shared, on="case_id", how="semi")

    def key(self) -> pl.Expr:
        """Return each row's key, worked out from its side and reference, since only the exceptions keep theirs."""
        keys = [
            col("reference").map_batches(self.feed(side).make_keys, pl.String, is_elementwise=True) for side in SIDES
        ]
        if len({(feed.normalize, *feed.placeholders) for feed in map(self.feed, SIDES)}) == 1:
            return keys[0].alias("key")
        return pl.when(col("side") == "source").then(keys[0]).otherwise(keys[1]).alias("key")

    # Looking rows up.

    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> RowsByTable:
        """Return the rows with one of the keys or ids, and the rest of their keys, matches and cases."""
        by_id = self.find_rows("id", pl.Series(ids, dtype=pl.String))
        their_keys = [rows.select(self.key()).to_series() for rows in by_id.values()]
        by_key = self.find_rows("key", pl.concat([pl.Series(keys, dtype=pl.String), *their_keys]).drop_nulls().unique())
        found = {name: pl.concat([by_id[name], by_key[name]]) for name in by_id}
        for name, group in (("matches", "match_id"), ("exceptions", "case_id")):
            found[name] = self.find_rows(group, found[name][group].unique())[name]
        found["rejected"] = found["rejected"].unique(["side", "row"])
        return {name: rows.sort("side", "row") for name, rows in found.items()}

    def described_matches(self, match_ids: pl.Series | None = None) -> pl.LazyFrame:
        """Return all matches or some, with the `description` of their rows if these tables still have it."""
        return self.table("matches") if match_ids is None else self.find_rows("match_id", match_ids)["matches"].lazy()

    def scan_series(self, keys: pl.Series, min_legs: int) -> pl.LazyFrame:
        """Return the matches, or a part of them that has the keys with at least so many legs on the source's side."""
        return self.table("matches")

    def find_rows(self, column: str, values: pl.Series) -> RowsByTable:
        """Return the rows whose `key`, `match_id`, `case_id` or `id` as text is one of the values."""
        found = {}
        for name in ROW_TABLES:
            rows = self.table(name)
            schema = rows.collect_schema()
            if column == "key" or column in schema:
                value = (
                    self.key()
                    if column == "key"
                    else format_as_text("id", schema["id"])
                    if column == "id"
                    else col(column)
                )
                found[str(name)] = rows.filter(value.is_in(values.implode())).collect()
        return found


_OPEN: tuple[Status, ...] = ("open",)
_COUNTED_BY = {"matches": ("rule", "difference"), "exceptions": ("type", "difference"), "rejected": ()}
