"""The finished tables of a run, wherever they are held."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import polars as pl

from recon.engine import Outcome
from recon.engine.layout import Table
from recon.plan import Plan, books_of, read
from recon.results.output import sink
from recon.results.setup import Setup
from recon.stages import stage
from recon.threads import together
from recon.vocabulary import SIDE, SIDES, Side


@runtime_checkable
class Tables(Protocol):
    plan: Plan

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named."""

    def input(self, side: Side) -> pl.LazyFrame:
        """The caller's rows, as they were read."""

    def details(self, side: Side) -> dict[str, Any]:
        """How the side was read, for the run record."""

    def skipped(self, side: Side) -> pl.DataFrame:
        """The lines of the side's files that are not rows."""

    def write(self, folder: Path) -> None:
        """Write the four tables, the summary with `write_summary`, and check the proof.

        The caller publishes the folder only if this returns.
        """


def write_summary(tables: Tables, folder: Path) -> None:
    """The summary carries the run's setup, from which reports explain the folder."""
    summary = tables.table("summary").collect(engine="in-memory")
    summary.write_parquet(folder / "summary.parquet", compression="lz4", metadata=Setup.of(tables.plan).as_metadata())


def count_cases(tables: Tables) -> int:
    """A case's id is that of its first row, so counting needs no memory."""
    is_first = pl.col("case_id") == 2 * pl.col("row") + (pl.col("side") == "target")
    return int(tables.table("exceptions", ["side", "row", "case_id"]).select(is_first.sum()).collect().item())


def skipped_lines(tables: Tables) -> pl.DataFrame:
    return pl.concat([tables.skipped(side).select(pl.lit(side, SIDE).alias("side"), pl.all()) for side in SIDES])


class InMemory:
    """Reads both sides once, and runs the engine on that snapshot."""

    def __init__(self, plan: Plan, keep_input: bool) -> None:
        self.plan = plan
        self._readings = read(plan.readers, keep_input)
        self._outcome = Outcome(books_of(self._readings), plan.layout)
        self.rows = self._outcome.rows

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._outcome.table(name, columns)

    def input(self, side: Side) -> pl.LazyFrame:
        rows = self._readings[SIDES.index(side)].input
        assert rows is not None, "Only runs that keep their input offer it."
        return rows.lazy()

    def details(self, side: Side) -> dict[str, Any]:
        return self._readings[SIDES.index(side)].details

    def skipped(self, side: Side) -> pl.DataFrame:
        return self._readings[SIDES.index(side)].skipped

    def write(self, folder: Path) -> None:
        outcome = self._outcome

        def write_table(name: Table) -> None:
            sink(outcome.table(name, encoded=True), folder / f"{name}.parquet", outcome.layout.schema(name))

        with stage("write"):
            together(
                lambda: write_table("matches"),
                lambda: write_table("exceptions"),
                lambda: outcome.prove([reading.rows for reading in self._readings]),
                lambda: write_summary(self, folder),
                lambda: write_table("rejected"),
            )
