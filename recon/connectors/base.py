"""Neighbouring files of one format and layout, which are read in one go."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.errors import ReconError, first_line
from recon.feeds.feed import Feed
from recon.schema import SKIPPED

Convention = tuple[str, str]  # Such as ("separator", ";").


@dataclass(frozen=True)
class Chunk:
    rows: pl.DataFrame
    files: Sequence[str] = ("",)  # Names for messages. Conventions are settled for each.
    file: NDArray[np.integer] | None = None  # Each row's index in `files`, where there are several.
    flaws: pl.DataFrame | None = None  # `value` and `reason` for each row; null unless its whole line is in doubt.
    skipped: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SKIPPED))
    conventions: frozenset[Convention] = frozenset()

    def file_of_rows(self) -> NDArray[np.integer]:
        return np.zeros(self.rows.height, np.uint32) if self.file is None else self.file

    def by_row(self, of_files: pl.Series, row: pl.Series, first_row: int) -> pl.Series:
        """From a value for each file, one for each of some rows, where the chunk's first is numbered `first_row`."""
        if self.file is None:
            return of_files.new_from_index(0, len(row))
        return of_files.gather(self.file.take(row.to_numpy() - first_row))

    def with_rows(self, rows: pl.DataFrame) -> "Chunk":
        return self if rows is self.rows else dataclasses.replace(self, rows=rows)

    def slices(self, rows: int) -> Iterator["Chunk"]:
        for start in range(0, self.rows.height or 1, rows):
            yield dataclasses.replace(
                self,
                rows=self.rows.slice(start, rows),
                file=None if self.file is None else self.file[start : start + rows],
                flaws=None if self.flaws is None else self.flaws.slice(start, rows),
                skipped=pl.DataFrame(schema=SKIPPED) if start else self.skipped,
            )


def no_flaws(rows: int) -> pl.DataFrame:
    return pl.DataFrame(schema={"value": pl.String, "reason": pl.String}).clear(rows)


def joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    numbers: dict[str, int] = {}
    file = [
        np.array([numbers.setdefault(name, len(numbers)) for name in chunk.files], np.uint32)[chunk.file_of_rows()]
        for chunk in chunks
    ]
    flaws = None
    if any(chunk.flaws is not None for chunk in chunks):
        flaws = pl.concat(no_flaws(chunk.rows.height) if chunk.flaws is None else chunk.flaws for chunk in chunks)
    return Chunk(
        pl.concat(chunk.rows for chunk in chunks),
        list(numbers),
        np.concatenate(file) if len(numbers) > 1 else None,
        flaws,
        pl.concat(chunk.skipped for chunk in chunks),
        frozenset().union(*(chunk.conventions for chunk in chunks)),
    )


class Connector(ABC):
    name: str = ""  # For messages; never a secret.
    rows: int | None = None  # Where it is known without reading.
    has_plain_numbers = True  # Whether text such as 1.234 is always a database's plain number, never a thousand.

    @abstractmethod
    def scan(self) -> pl.LazyFrame:
        """The rows, in a repeatable order."""

    def scan_as_text(self) -> pl.LazyFrame:
        """The same, perhaps with text for Categoricals. While a scan has one, Polars holds every value ever read."""
        return self.scan()

    def schema(self) -> pl.Schema:
        """The columns, without reading rows."""
        return self.scan().collect_schema()

    def collect(self, columns: list[str] | None) -> pl.DataFrame:
        """The rows, with all columns or at least those named."""
        return (self.scan() if columns is None else self.scan().select(pl.selectors.by_name(columns))).collect()

    def rows_on_disk(self) -> float:
        """About how many rows it has, if it is typed files that can be read again a column at a time. Otherwise 0."""
        return 0

    def files(self) -> list[str]:
        """Those that it is known to read, so that no output takes their place."""
        return []

    def blame(self) -> str:
        """The name of the part that a failed read stumbled on."""
        return self.name

    @contextmanager
    def explained(self, side: str) -> Iterator[None]:
        """Within the block, a read that fails says what it failed on."""
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            part = self.blame()
            raise ReconError(f"Cannot read the {side}{f' ({part})' if part else ''}: {first_line(error)}") from None


class FileGroup(ABC):
    has_headers = False  # Whether its columns are named by a line that someone may have typed.

    def __init__(self, paths: list[str], schema: pl.Schema) -> None:
        self.paths, self.schema = paths, schema

    def absorbs(self, other: "FileGroup") -> bool:
        """Take over the next part's files, if they can be read with these."""
        return False

    @abstractmethod
    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        """At least the `columns` named, about `rows` at a time or all at once. `by_file` asks for each row's file."""


def polars_options(feed: Feed) -> dict[str, str] | None:
    return dict(feed.storage_options) if feed.storage_options else None
