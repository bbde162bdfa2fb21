"""The finished tables of a run, wherever they are held."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from recon.engine.settings import Table
from recon.engine.tables import EngineResult
from recon.execution.plan import Plan, books_of, read
from recon.feeds.reader import FeedRows
from recon.parallel import together
from recon.results.config import RunConfig
from recon.results.output import sink
from recon.schema import SIDE, SIDES, SKIPPED, Side
from recon.stages import stage

SKIPPED_LINES = {"side": SIDE, **SKIPPED}


class Tables(ABC):
    plan: Plan
    readings: Sequence[FeedRows]  # The source's, then the target's.

    @abstractmethod
    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named."""

    @abstractmethod
    def input(self, side: Side) -> pl.LazyFrame:
        """The caller's rows, as they were read."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write the four tables, and check the proof. The caller publishes the folder only if this returns."""

    def skipped(self) -> pl.DataFrame:
        """The lines of both sides' files that are not rows."""
        lines = [
            reading.skipped.select(pl.lit(side, SIDE).alias("side"), pl.all())
            for side, reading in zip(SIDES, self.readings, strict=True)
            if reading.skipped.height
        ]
        return pl.concat(lines) if lines else pl.DataFrame(schema=SKIPPED_LINES)

    def count_cases(self) -> int:
        """A case's id is that of its first row, so counting needs no memory."""
        is_first = pl.col("case_id") == 2 * pl.col("row") + (pl.col("side") == "target")
        return int(self.table("exceptions", ["side", "row", "case_id"]).select(is_first.sum()).collect().item())


class InMemory(Tables):
    """Reads both sides once, and runs the engine on that snapshot."""

    def __init__(self, plan: Plan, keep_input: bool) -> None:
        self.plan, self.readings = plan, read(plan.readers, keep_input)
        self._outcome = EngineResult(books_of(self.readings), plan.layout)
        self.rows = self._outcome.rows

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._outcome.table(name, columns)

    def input(self, side: Side) -> pl.LazyFrame:
        rows = self.readings[SIDES.index(side)].input
        assert rows is not None, "Only runs that keep their input offer it."
        return rows.lazy()

    def write(self, folder: Path) -> None:
        outcome = self._outcome

        def write_table(name: Table) -> None:
            sink(outcome.table(name, encoded=True), folder / f"{name}.parquet", outcome.layout.schema(name))

        with stage("write"):
            together(
                lambda: write_table("matches"),
                lambda: write_table("exceptions"),
                lambda: outcome.prove([reading.rows for reading in self.readings]),
                lambda: write_summary(outcome.summary, RunConfig.of(self.plan), folder),
                lambda: write_table("rejected"),
            )


def write_summary(summary: pl.DataFrame, setup: RunConfig, folder: Path) -> None:
    """The summary carries the run's setup, from which reports explain the folder."""
    summary.write_parquet(folder / "summary.parquet", compression="lz4", metadata=setup.as_metadata())
