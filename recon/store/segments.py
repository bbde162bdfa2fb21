"""A table that only grows at its end: entries are added and retired, never changed."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, release_buffers, run_starts
from recon.parallel import parallel_map, together
from recon.results.output import sink
from recon.store.files import DATA, File
from recon.store.index import IndexRun, LookupKeys, Words, due_to_merge, merged, words_of

ADDRESS = "_at"  # An entry's address on its shelf. It is never given to another.
MOST_ROWS = 2**20
_GROUP_ROWS = 2**14  # The least that can be read, so the cost of looking up one entry.

Schema = Mapping[str, pl.DataType]


@dataclass(frozen=True)
class Segment:
    file: File
    first: int  # The address of its first entry.
    rows: int
    live: int
    retired: bytes | None = None  # A compressed bit for each entry. It changes, so the catalogue holds it.

    @classmethod
    def written(cls, home: Path, shelf: str, first: int, entries: pl.DataFrame) -> "Segment":
        def write(path: Path) -> None:
            sink(entries.lazy(), path, _as_stored(entries.schema), _GROUP_ROWS)

        return cls(File.written(home, f"{DATA}/{shelf}-{first}", "parquet", write), first, len(entries), len(entries))

    @property
    def end(self) -> int:
        return self.first + self.rows

    def is_retired(self) -> Mask:
        if self.retired is None:
            return np.zeros(self.rows, bool)
        return np.unpackbits(np.frombuffer(zlib.decompress(self.retired), np.uint8), count=self.rows).view(bool)

    def without(self, at: Ints) -> "Segment":
        is_retired = self.is_retired()
        is_retired[at - self.first] = True
        live = self.rows - int(np.count_nonzero(is_retired))
        return dataclasses.replace(self, live=live, retired=zlib.compress(np.packbits(is_retired).tobytes(), 1))

    def scan(self, home: Path, schema: Schema) -> pl.LazyFrame:
        """The live entries."""
        entries = self._scan(home, schema).with_row_index(ADDRESS)
        if self.retired is not None:
            entries = entries.filter(pl.lit(pl.Series(~self.is_retired())).gather(pl.col(ADDRESS)))
        return entries.select(*_as_stated(schema), pl.col(ADDRESS).cast(pl.Int64) + self.first)

    def take(self, home: Path, schema: Schema, at: Ints) -> pl.DataFrame | None:
        """Those of the entries at ascending addresses that are live. Only their row groups are read."""
        places = at - self.first
        if self.retired is not None:
            places = places[~self.is_retired()[places]]
        if not len(places):
            return None
        groups = places // _GROUP_ROWS
        is_start = run_starts(groups)
        is_start[1:] &= np.diff(groups) > 1  # Neighbours are read in one go.
        scan, parts = self._scan(home, schema), []
        for near in np.split(places, np.flatnonzero(is_start)[1:]):
            is_wanted = np.zeros(near[-1] - near[0] + 1, bool)
            is_wanted[near - near[0]] = True
            parts.append(scan.slice(int(near[0]), len(is_wanted)).collect().filter(pl.Series(is_wanted)))
        return (
            release_buffers(pl.concat(parts))
            .select(_as_stated(schema))
            .with_columns(pl.Series(ADDRESS, places + self.first))
        )

    def _scan(self, home: Path, schema: Schema) -> pl.LazyFrame:
        """Columns that the shelf gained after this file was written are null."""
        path, stored = home / self.file.name, _as_stored(schema)
        return pl.scan_parquet(path, schema=stored, missing_columns="insert", extra_columns="ignore", glob=False)


def _as_stored(schema: Schema) -> dict[str, pl.DataType]:
    """Codes mean nothing to another process, so they are stored as their text."""
    return {
        name: pl.String() if isinstance(dtype, pl.Categorical | pl.Enum) else dtype for name, dtype in schema.items()
    }


def _as_stated(schema: Schema) -> list[pl.Expr]:
    return [pl.selectors.by_name(name).cast(dtype) for name, dtype in schema.items()]


_SMALL_ROWS = 50_000
_MOST_SMALL_SEGMENTS = 16
_LARGE_MERGE_BYTES = 2**24


@dataclass
class SegmentedTable:
    """Changes write new files and change this object. Others see them once the catalogue lists them."""

    home: Path
    name: str
    indexed: Sequence[str]
    schema: Schema
    segments: list[Segment] = field(default_factory=list)
    spans: list[IndexRun] = field(default_factory=list)
    added: set[int] = field(default_factory=set)  # The first addresses of the segments that `add` has written.

    @property
    def rows(self) -> int:
        return sum(segment.live for segment in self.segments)

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema={**self.schema, ADDRESS: pl.Int64})

    def scan(self) -> pl.LazyFrame:
        return pl.concat([segment.scan(self.home, self.schema) for segment in self.segments] or [self.empty().lazy()])

    def find(self, wanted: LookupKeys, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """The entries that have one of the values, with all columns or those named."""
        schema = self.schema if columns is None else {name: self.schema[name] for name in columns}
        parts = []
        if self.segments and len(wanted.values):
            spans = self._spans_of(wanted.column)
            at = np.concatenate(parallel_map(lambda span: wanted.places_in(self.words(span)) + span.first, spans))
            at.sort()
            taken = parallel_map(lambda hit: hit[0].take(self.home, schema, hit[1]), list(self._by_segment(at)))
            parts = [part for part in taken if part is not None]
        if not parts:
            return pl.DataFrame(schema={**schema, ADDRESS: pl.Int64})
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
                whole = IndexRun.written(
                    self.home, self.name, column, due[0].first, due[-1].end, merged(self.home, due)
                )
                self.spans = [*(span for span in self.spans if span not in due), whole]
                if whole.file.size > _LARGE_MERGE_BYTES:  # The other columns can wait, so that no one run is slow.
                    break

    def mend_index(self) -> None:
        """Rebuild the spans that are missing, cut short or made with another hash."""
        self.spans = [
            span
            if span.is_usable(self.home)
            else IndexRun.written(self.home, self.name, span.column, span.first, span.end, self.words(span))
            for span in self.spans
        ]

    def words(self, span: IndexRun) -> Words:
        """From its file or, failing that, from the entries: a reader cannot mend an index, but is never wrong."""
        try:
            if span.is_usable(self.home):
                return span.words(self.home)
        except FileNotFoundError:  # A run has just merged it into another.
            pass
        scans = [segment.scan(self.home, self.schema) for segment in self._segments_in(span)]
        entries = pl.concat(scans or [self.empty().lazy()]).select(span.column, ADDRESS).collect()
        return words_of(entries[span.column], entries[ADDRESS].to_numpy() - span.first)

    def _write(self, entries: pl.DataFrame) -> list[int]:
        own = entries.select(name for name in self.schema if name in entries.columns)
        return [self._write_segment(part) for part in own.iter_slices(MOST_ROWS)]

    def _write_segment(self, entries: pl.DataFrame) -> int:
        first = max([0, *(segment.end for segment in self.segments), *(span.end for span in self.spans)])

        def index(column: str) -> IndexRun:
            words = words_of(entries[column], np.arange(entries.height))
            return IndexRun.written(self.home, self.name, column, first, first + entries.height, words)

        segment, spans = together(
            lambda: Segment.written(self.home, self.name, first, entries), lambda: parallel_map(index, self.indexed)
        )
        self.segments, self.spans = [*self.segments, segment], [*self.spans, *spans]
        return first

    def _spans_of(self, column: str) -> list[IndexRun]:
        return sorted((span for span in self.spans if span.column == column), key=lambda span: span.first)

    def _segments_in(self, span: IndexRun) -> list[Segment]:
        return [segment for segment in self.segments if span.first <= segment.first < span.end]

    def _by_segment(self, at: Ints) -> Iterator[tuple[Segment, Ints]]:
        """Ascending addresses, by the segment that holds them."""
        for segment in self.segments:
            start, stop = np.searchsorted(at, (segment.first, segment.end))
            if start < stop:
                yield segment, at[start:stop]
