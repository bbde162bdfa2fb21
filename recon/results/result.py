"""The result of `recon.reconcile`."""

import os
from collections.abc import Callable
from pathlib import Path

import polars as pl

from recon.engine.layout import TABLES, Table
from recon.plan import Plan
from recon.results.deferred import Once, deferred
from recon.results.output import sink, staged
from recon.results.tables import Tables
from recon.stages import stage
from recon.threads import together
from recon.vocabulary import SIDES, Side

_TAGS = {"recon_match_id": pl.Int64(), "recon_case_id": pl.Int64(), "recon_outcome": pl.String()}
TABLE_FILES = [f"{name}.parquet" for name in TABLES]


class Result:
    """Lazy tables over one run. The first collect reads the inputs; every table comes from that snapshot."""

    def __init__(self, plan: Plan, run: Callable[[], Tables]) -> None:
        self._plan, self._tables = plan, Once(run)

    @property
    def matches(self) -> pl.LazyFrame:
        """One row for each leg of a match."""
        return self._table("matches")

    @property
    def exceptions(self) -> pl.LazyFrame:
        """One row for each unmatched row, with its type and evidence."""
        return self._table("exceptions")

    @property
    def rejected(self) -> pl.LazyFrame:
        """One row for each unreadable row, with the reason."""
        return self._table("rejected")

    @property
    def summary(self) -> pl.LazyFrame:
        """Rows and amount for each side, currency and outcome."""
        return self._table("summary")

    @property
    def source(self) -> pl.LazyFrame:
        """The source's own rows, plus `recon_match_id`, `recon_case_id` and `recon_outcome`."""
        return self._tagged("source")

    @property
    def target(self) -> pl.LazyFrame:
        """The target's own rows, plus `recon_match_id`, `recon_case_id` and `recon_outcome`."""
        return self._tagged("target")

    def write_parquet(self, folder: str | os.PathLike[str]) -> None:
        """Write the four tables into `folder`: all of them if the proof holds, else none."""
        with staged(Path(folder).expanduser(), TABLE_FILES, self._plan.input_paths) as scratch:
            write_tables(self._tables(), scratch)

    def _table(self, name: Table) -> pl.LazyFrame:
        return deferred(self._plan.layout.schema(name), lambda columns: self._tables().table(name, columns))

    def _tagged(self, side: Side) -> pl.LazyFrame:
        def build(columns: list[str]) -> pl.LazyFrame:
            tables = self._tables()

            def of(name: Table, **tags: str) -> pl.LazyFrame:
                rows = tables.table(name, ["side", "row", *tags.values()]).filter(pl.col("side") == side)
                return rows.select("row", *(pl.col(column).cast(_TAGS[tag]).alias(tag) for tag, column in tags.items()))

            parts = [
                of("matches", recon_match_id="match_id", recon_outcome="rule"),
                of("exceptions", recon_case_id="case_id", recon_outcome="type"),
                of("rejected").with_columns(recon_outcome=pl.lit("rejected")),
            ]
            tags = pl.concat(parts, how="diagonal").sort("row").drop("row")
            return pl.concat([tables.input(side).drop(*_TAGS, strict=False), tags], how="horizontal").select(columns)

        given = self._plan.readers[SIDES.index(side)].input_schema
        return deferred(pl.Schema({name: given[name] for name in given if name not in _TAGS} | _TAGS), build)


def write_tables(tables: Tables, folder: Path) -> None:
    """Write the four tables and check the proof. The caller publishes the folder only if this returns."""

    def write(*names: Table) -> None:
        for name in names:
            sink(tables.table(name), folder / f"{name}.parquet")

    def prove_and_write_the_rest() -> None:
        tables.prove()
        write("exceptions", "rejected", "summary")

    with stage("write"):
        together(lambda: write("matches"), prove_and_write_the_rest)
