"""Reads one feed. Building a reader checks the columns and reads no rows.

Accepted rows have `row` (Int64), `id`, `reference`, `key` (null for none), `amount` (Int64 units of
10^-scale), `currency` (null for none), `date`, `description` if the feed has one, and the reader's
`extra` columns. Rejected rows have the same, as far as they could be read, and `column`, `value`
and `reason`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from recon.errors import ReconError, first_line
from recon.feeds.feed import Feed
from recon.feeds.fields import find_fields
from recon.feeds.rows import sort_rows
from recon.feeds.sources import open_source

SKIPPED = {"file": pl.String(), "line": pl.Int64(), "text": pl.String()}
_NOTHING_SKIPPED = pl.DataFrame(schema=SKIPPED)


@dataclass(frozen=True)
class Reading:
    accepted: pl.DataFrame
    rejected: pl.DataFrame
    rows: int  # Counted before they were sorted into the two, for the proof; without rows filtered out.
    input: pl.DataFrame | None = None  # The caller's rows with all their columns, where asked for.
    details: dict[str, Any] = field(default_factory=dict)  # How the feed was read, for the run record.
    skipped: pl.DataFrame = field(default_factory=lambda: _NOTHING_SKIPPED)  # Lines of files that are not rows.


class Reader:
    def __init__(self, feed: Feed, name: str, scale: int, extra: Mapping[str, str | pl.Expr]) -> None:
        """`name` is the side, for messages. `extra` maps further output columns to what they hold."""
        self.feed, self.name, self.scale = feed, name, scale
        self.source = open_source(feed)
        with self._explained():
            self.input_schema = self.source.schema()
        self.fields = find_fields(feed, extra, self.input_schema, self.where)

    @property
    def where(self) -> str:
        return f"The {self.name}" + (f" ({self.source.name})" if self.source.name else "")

    def dtype(self, name: str) -> pl.DataType:
        """The dtype of `id` or of an extra column."""
        return self.fields[name].dtype if name in self.fields else pl.Int64()

    def read(self, keep_input: bool = False) -> Reading:
        with self._explained():
            rows = self.source.collect(None if keep_input else self._columns_used())
            if all(field.computed is None for field in self.fields.values()):
                given = pl.DataFrame({name: rows[field.column] for name, field in self.fields.items()})
            else:
                given = self._select(rows.lazy()).collect()
        accepted, rejected = sort_rows(given, 0, self.feed, self.fields, self.scale)
        return Reading(accepted, rejected, rows.height, rows if keep_input else None)

    def batches(self, rows: int) -> Iterator[Reading]:
        """The same rows as `read` gives, a slice at a time, in bounded memory."""
        first_row = 0
        with self._explained():
            for given in self._select(self.source.scan()).collect_batches(chunk_size=rows):
                yield Reading(*sort_rows(given, first_row, self.feed, self.fields, self.scale), given.height)
                first_row += given.height

    def _select(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        # with_columns refuses an expression that changes the number of rows, where select would not.
        return rows.with_columns(**{name: field.expression for name, field in self.fields.items()}).select(*self.fields)

    def _columns_used(self) -> list[str] | None:
        if all(field.computed is None for field in self.fields.values()):
            return list({field.column for field in self.fields.values()})
        return None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            part = self.source.blame()
            raise ReconError(
                f"Cannot read the {self.name}{f' ({part})' if part else ''}: {first_line(error)}"
            ) from None
