"""A table that only grows at its end: entries are added and retired, never changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from recon.batch.arrays import Ints
from recon.nightly.storage.index import Span, Wanted, Words, due_to_merge, merged, words_of
from recon.nightly.storage.segment import AT as AT
from recon.nightly.storage.segment import MOST_ROWS, Schema, Segment
from recon.threads import each, together

_SMALL_ROWS = 50_000
_MOST_SMALL_SEGMENTS = 16
_LARGE_MERGE_BYTES = 2**24


@dataclass
class Shelf:
    """Changes write new files and change this object. Others see them once the catalogue lists them."""

    home: Path
    name: str
    indexed: Sequence[str]
    schema: Schema
    segments: list[Segment] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    added: set[int] = field(default_factory=set)  # The first addresses of the segments that `add` has written.

    @property
    def rows(self) -> int:
        return sum(segment.live for segment in self.segments)

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema={**self.schema, AT: pl.Int64})

    def scan(self) -> pl.LazyFrame:
        return pl.concat([segment.scan(self.home, self.schema) for segment in self.segments] or [self.empty().lazy()])

    def find(self, wanted: Wanted, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The entries that have one of the values, with all columns or those named."""
        schema = self.schema if columns is None else {name: self.schema[name] for name in columns}
        parts = []
        if self.segments and len(wanted.values):
            spans = self._spans_of(wanted.column)
            at = np.concatenate(each(lambda span: wanted.places_in(self.words(span)) + span.first, spans))
            at.sort()
            taken = each(lambda hit: hit[0].take(self.home, schema, hit[1]), list(self._by_segment(at)))
            parts = [part for part in taken if part is not None]
        if not parts:
            return pl.DataFrame(schema={**schema, AT: pl.Int64})
        return pl.concat(parts).join(wanted.values.to_frame(), on=wanted.column, how="semi", maintain_order="left")

    def add(self, entries: pl.DataFrame) -> None:
        """Columns of the shelf that `entries` lack are null."""
        self.added.update(self._write(entries))

    def retire(self, at: Ints) -> None:
        changed = {segment.first: segment.without(its) for segment, its in self._by_segment(np.sort(at))}
        self.segments = [segment for old in self.segments if (segment := changed.get(old.first, old)).live]

    def tidy(self) -> None:
        """Keep the files few and mostly live, so that reading costs what the live entries do."""
        earlier = [segment for segment in self.segments if segment.first not in self.added]
        small = [segment for segment in earlier if segment.live < _SMALL_ROWS]
        if len(small) < _MOST_SMALL_SEGMENTS:
            small = []
        wasteful = [s for s in earlier if s in small or (s.rows >= _SMALL_ROWS and s.live < s.rows // 4)]
        if wasteful := wasteful[:_MOST_SMALL_SEGMENTS]:
            self._write(pl.concat([segment.scan(self.home, self.schema) for segment in wasteful]).collect())
            self.segments = [segment for segment in self.segments if segment not in wasteful]
        self.tidy_index()

    def tidy_index(self) -> None:
        self.spans = [span for span in self.spans if self._segments_in(span)]
        for column in self.indexed:
            if due := due_to_merge(self._spans_of(column)):
                whole = Span.written(self.home, self.name, column, due[0].first, due[-1].end, merged(self.home, due))
                self.spans = [*(span for span in self.spans if span not in due), whole]
                if whole.file.size > _LARGE_MERGE_BYTES:  # The other columns can wait, so that no one run is slow.
                    break

    def mend_index(self) -> None:
        """Rebuild the spans that are missing, cut short or made with another hash."""
        self.spans = [
            span
            if span.is_usable(self.home)
            else Span.written(self.home, self.name, span.column, span.first, span.end, self.words(span))
            for span in self.spans
        ]

    def words(self, span: Span) -> Words:
        """From its file or, failing that, from the entries: a reader cannot mend an index, but is never wrong."""
        try:
            if span.is_usable(self.home):
                return span.words(self.home)
        except FileNotFoundError:  # A run has just merged it into another.
            pass
        scans = [segment.scan(self.home, self.schema) for segment in self._segments_in(span)]
        entries = pl.concat(scans or [self.empty().lazy()]).select(span.column, AT).collect()
        return words_of(entries[span.column], entries[AT].to_numpy() - span.first)

    def _write(self, entries: pl.DataFrame) -> list[int]:
        own = entries.select(name for name in self.schema if name in entries.columns)
        return [self._write_segment(part) for part in own.iter_slices(MOST_ROWS)]

    def _write_segment(self, entries: pl.DataFrame) -> int:
        first = max([0, *(segment.end for segment in self.segments), *(span.end for span in self.spans)])

        def index(column: str) -> Span:
            words = words_of(entries[column], np.arange(entries.height))
            return Span.written(self.home, self.name, column, first, first + entries.height, words)

        segment, spans = together(
            lambda: Segment.written(self.home, self.name, first, entries), lambda: each(index, self.indexed)
        )
        self.segments, self.spans = [*self.segments, segment], [*self.spans, *spans]
        return first

    def _spans_of(self, column: str) -> list[Span]:
        return sorted((span for span in self.spans if span.column == column), key=lambda span: span.first)

    def _segments_in(self, span: Span) -> list[Segment]:
        return [segment for segment in self.segments if span.first <= segment.first < span.end]

    def _by_segment(self, at: Ints) -> Iterator[tuple[Segment, Ints]]:
        """Ascending addresses, by the segment that holds them."""
        for segment in self.segments:
            start, stop = np.searchsorted(at, (segment.first, segment.end))
            if start < stop:
                yield segment, at[start:stop]
