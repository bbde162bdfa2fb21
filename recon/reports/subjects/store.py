"""A nightly store, read through its running totals and indexes."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import polars as pl
from polars import col

from recon.engine.settings import Table
from recon.errors import ReconError
from recon.parallel import cached
from recon.reports.subjects.proof import broad_outcome
from recon.reports.subjects.subject import Proof, RowsByTable, Subject
from recon.results.config import RunConfig

if TYPE_CHECKING:
    from recon.store.store import Store

RECENT_DAYS = 7


class OfStore(Subject):
    def __init__(self, store: "Store") -> None:
        self.store = store.pinned()  # A run that commits meanwhile must not show in half of a report.
        self._tables: dict[Table, pl.LazyFrame] = {}

    @cached
    def setup(self) -> RunConfig:
        return self.store.setup

    @property
    def has_statuses(self) -> bool:
        return True

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        if name not in self._tables:
            self._tables[name] = getattr(self.store, name)
        return self._tables[name] if columns is None else self._tables[name].select(columns)

    def recent(self, columns: Sequence[str]) -> pl.LazyFrame:
        """The unsettled rows of the last few nights."""
        rows = self.unsettled(list(dict.fromkeys([*columns, "first_seen"])))
        return rows.filter(col("first_seen") >= self.store.as_of - timedelta(RECENT_DAYS)).select(columns)

    def prove(self) -> Proof:
        """On the running totals. Reading all of history again is for `recon verify`."""
        try:
            self.store.prove()
            failure = None
        except ReconError as error:
            failure = str(error)
        totals = self.summary.group_by("side", "currency", outcome=broad_outcome()).agg(col("rows", "amount").sum())
        return Proof(failure, totals)

    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> RowsByTable:
        return self.store.lookup(*dict.fromkeys([*keys, *ids]))

    def history(self, found: RowsByTable) -> RowsByTable:
        rows = pl.concat([table.select("side", col("id").cast(pl.String)) for table in found.values()])
        names_a_row = (
            col(side).list.eval(pl.element().is_in(rows.filter(side=side)["id"].implode())).list.any()
            for side in ("source", "target")
        )
        decisions = self.store.decisions.filter(pl.any_horizontal(names_a_row)).collect()
        listed = {"Decisions": as_listed(decisions), "Earlier versions": found["history"]}
        return {title: rows for title, rows in listed.items() if rows.height}


def as_listed(decisions: pl.DataFrame) -> pl.DataFrame:
    """The log's entries in plain cells."""
    return decisions.select(
        "decision",
        col("at").dt.replace_time_zone(None).dt.truncate("1s").alias("at_utc"),
        *("action", "who", "why", "case_id", "match_id"),
        col("source", "target").list.join(", "),
    )
