"""Adds up a feed's rows as they pass, so that the sums of any statement are known once the feed has been read."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from recon.connectors.base import Chunk
from recon.feeds.running_balance import list_files


class RangeSums(NamedTuple):
    """What some neighbouring rows come to."""

    currency: str | None = None  # None unless all have the same.
    total: int = 0  # In units, with the sign that the file gives it.
    first_day: date | None = None
    last_day: date | None = None
    scope: tuple[str | None, ...] = ()  # The first row's value in each `by` column.


class Ranges:
    """Holds the rows as pieces, each of which lies within one statement."""

    def __init__(self, by: Sequence[str], sign: int) -> None:
        self._by, self._sign = by, sign
        self._pieces: list[pl.DataFrame] = []
        self._file_starts: dict[str, int] = {}
        self._bounds: dict[str, set[int]] = defaultdict(set)  # By file: the rows at which statements start or end.
        self._finished: list[tuple[int, RangeSums]] | None = None

    def note_files(self, chunk: Chunk, rows: pl.DataFrame) -> None:
        for name, start, _ in list_files(chunk):
            self._file_starts.setdefault(name, rows["row"][start])
        if chunk.stated is not None:
            ranges = chunk.stated.filter(col("found").is_null() | col("account").is_not_null()).select(
                "file", "first_row", "rows"
            )
            for name, first, count in ranges.drop_nulls().iter_rows():
                self._bounds[name] |= {first, first + count}

    def add(self, chunk: Chunk, rows: pl.DataFrame) -> None:
        """Take in rows. The statements that they lie in have been noted by now."""
        amount, day = col("amount").fill_null(0).cast(pl.Int128) * self._sign, col("date")
        day = pl.when(day.is_between(date.min, date.max)).then(day)
        pieces = rows.select(
            "row",
            "currency",
            total=amount,
            first_day=day,
            last_day=day,
            **{f"by {name}": pl.selectors.by_name(name) for name in self._by},
        )
        names = [name for name, _, _ in list_files(chunk)]
        self._pieces.append(self._join(pieces, names))

    def add_up(self, file: str, first_row: int, rows: int, currency: str | None) -> RangeSums:
        """Add up a range of a file's rows: those of one currency, or all. Call it only after the last `add`."""
        if self._finished is None:
            self._finished = self._finish()
        start = self._file_starts.get(file, 0) + first_row
        ends = (bisect.bisect_left(self._finished, row, key=lambda it: it[0]) for row in (start, start + rows))
        pieces = [it for _, it in self._finished[slice(*ends)] if currency is None or it.currency in (currency, None)]
        if not pieces:
            return RangeSums(scope=(None,) * len(self._by))
        currencies, totals, first_days, last_days, scopes = zip(*pieces, strict=True)
        days = (pick(filter(None, each), default=None) for pick, each in ((min, first_days), (max, last_days)))
        return RangeSums._make((currencies[0] if len(set(currencies)) == 1 else None, sum(totals), *days, scopes[0]))

    def _finish(self) -> list[tuple[int, RangeSums]]:
        if not self._pieces:
            return []
        pieces = self._join(pl.concat(self._pieces, how="vertical_relaxed"), list(self._file_starts))
        pieces = pieces.with_columns(col(f"by {name}").cast(pl.String) for name in self._by).sort("row")
        return [(row[0], RangeSums._make((*row[1:5], row[5:]))) for row in pieces.iter_rows()]

    def _join(self, pieces: pl.DataFrame, files: Sequence[str]) -> pl.DataFrame:
        cuts = sorted({self._file_starts[name] + row for name in files for row in (0, *self._bounds[name])})
        part = pl.Series("part", np.searchsorted(cuts, pieces["row"].to_numpy(), "right"))
        values = [col("row").first(), col("total").sum(), col("first_day").min(), col("last_day").max()]
        joined = pieces.with_columns(part).group_by("part", "currency", maintain_order=True)
        return joined.agg(*values, *(col(f"by {name}").first() for name in self._by)).select(pieces.columns)
