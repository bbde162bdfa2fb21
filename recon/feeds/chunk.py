"""Rows on their way from a source to the reader."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

SKIPPED = {"file": pl.String(), "line": pl.Int64(), "text": pl.String()}
NOTHING_SKIPPED = pl.DataFrame(schema=SKIPPED)

Convention = tuple[str, str]  # Such as ("separator", ";").


@dataclass(frozen=True)
class Chunk:
    rows: pl.DataFrame
    files: Sequence[str] = ("",)  # Names for messages. Conventions are settled for each.
    file: NDArray[np.integer] | None = None  # Each row's index in `files`, where there are several.
    flaws: pl.DataFrame | None = None  # `value` and `reason` for each row; null unless its whole line is in doubt.
    skipped: pl.DataFrame = field(default_factory=lambda: NOTHING_SKIPPED)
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
                skipped=NOTHING_SKIPPED if start else self.skipped,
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
