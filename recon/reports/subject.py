"""What a report is about: the tables of a run, of an output folder or of a store, behind one face."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from recon.engine.layout import TABLES, Table
from recon.errors import ReconError, first_line
from recon.results import Result, Tables
from recon.results.setup import FeedSetup, Setup
from recon.threads import cached
from recon.vocabulary import Side


class Subject(ABC):
    setup: Setup | None  # None where the files no longer say.

    @abstractmethod
    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named."""

    @property
    def input_paths(self) -> list[str]:
        """Files that a report must not overwrite."""
        return []

    @cached
    def summary(self) -> pl.DataFrame:
        return self.table("summary").collect()

    @property
    def by(self) -> list[str]:
        return [name for name in self.summary.columns if name not in ("side", "currency", "outcome", "rows", "amount")]

    @property
    def scale(self) -> int:
        dtype = self.summary.schema["amount"]
        assert isinstance(dtype, pl.Decimal)
        return dtype.scale

    def feed(self, side: Side) -> FeedSetup:
        return self.setup.feeds[side] if self.setup else FeedSetup()


class Run(Subject):
    def __init__(self, tables: Tables) -> None:
        self._tables, self.setup = tables, Setup.of(tables.plan)

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._tables.table(name, columns)

    @property
    def input_paths(self) -> list[str]:
        return self._tables.plan.input_paths


class Folder(Subject):
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_dir():
            raise ReconError(f"{path} is not a folder. Give the output folder of a run, a store, or a job file.")
        if absent := [f"{name}.parquet" for name in TABLES if not (path / f"{name}.parquet").is_file()]:
            raise ReconError(f"{path} is not the output of a run: it has no {', '.join(absent)}.")
        self.setup = Setup.read(path / "summary.parquet")

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = pl.scan_parquet(self._path / f"{name}.parquet", glob=False, hive_partitioning=False)
        return rows if columns is None else rows.select(columns)


@contextmanager
def opened(what: object) -> Iterator[Subject]:
    """`what` as a subject. Within the block, a table that cannot be read gives a clear error."""
    try:
        yield _subject(what)
    except (pl.exceptions.PolarsError, OSError) as error:
        where = f" in {what}" if isinstance(what, str | os.PathLike) else ""
        raise ReconError(f"Cannot read the tables{where}: {first_line(error)}. Run the job again.") from None


def _subject(what: object) -> Subject:
    if isinstance(what, Subject):
        return what
    if isinstance(what, Result):
        return Run(what.tables())
    if isinstance(what, Tables):
        return Run(what)
    if isinstance(what, str | os.PathLike):
        return Folder(Path(what).expanduser())
    raise ReconError(f"Give a Result, a Store, an output folder or a job file, not a {type(what).__name__}.")
