"""A stored table, which only grows at its end: entries are added in new Parquet segments, and removed by tombstones.

Nothing here writes. An entry's **address** is its number in the table, counted through all its segments.
"""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import Ints, Mask, release_buffers, run_starts
from recon.parallel import parallel_map
from recon.schema import Dtypes
from recon.store.catalogue import StoredFile
from recon.store.index import IndexEntries, IndexFile, LookupKeys, build_index_entries

ADDRESS = "recon_address"


@dataclass(frozen=True)
class Segment:
    """One Parquet file of a table, and which of its entries still count."""

    file: StoredFile
    first: int  # The address of its first entry.
    rows: int
    live: int
    tombstones: bytes | None = None  # A compressed bit for each entry. These change, so the catalogue holds them.

    @property
    def end(self) -> int:
        return self.first + self.rows

    def is_removed(self) -> Mask:
        if self.tombstones is None:
            return np.zeros(self.rows, bool)
        return np.unpackbits(np.frombuffer(zlib.decompress(self.tombstones), np.uint8), count=self.rows).view(bool)

    def tombstone(self, addresses: Ints) -> "Segment":
        is_removed = self.is_removed()
        is_removed[addresses - self.first] = True
        live = self.rows - int(np.count_nonzero(is_removed))
        return dataclasses.replace(self, live=live, tombstones=zlib.compress(np.packbits(is_removed).tobytes(), 1))

    def scan(self, home: Path, schema: Dtypes) -> pl.LazyFrame:
        """Return the live entries, with their addresses."""
        entries = self._scan_file(home, schema).with_row_index(ADDRESS)
        if self.tombstones is not None:
            entries = entries.filter(pl.lit(pl.Series(~self.is_removed())).gather(pl.col(ADDRESS)))
        return entries.select(*_cast_to(schema), pl.col(ADDRESS).cast(pl.Int64) + self.first)

    def take(self, home: Path, schema: Dtypes, addresses: Ints) -> pl.DataFrame | None:
        """Return those of the entries at ascending addresses that are live. Only their row groups are read."""
        places = addresses - self.first
        if self.tombstones is not None:
            places = places[~self.is_removed()[places]]
        if not len(places):
            return None
        row_group = places // tuning.SEGMENT_ROW_GROUP_ROWS
        starts_read = run_starts(row_group)
        starts_read[1:] &= np.diff(row_group) > 1  # Neighbouring row groups are read in one go.
        scan, parts = self._scan_file(home, schema), []
        for near in np.split(places, np.flatnonzero(starts_read)[1:]):
            is_wanted = np.zeros(near[-1] - near[0] + 1, bool)
            is_wanted[near - near[0]] = True
            parts.append(scan.slice(int(near[0]), len(is_wanted)).collect().filter(pl.Series(is_wanted)))
        entries = release_buffers(pl.concat(parts)).select(_cast_to(schema))
        return entries.with_columns(pl.Series(ADDRESS, places + self.first))

    def _scan_file(self, home: Path, schema: Dtypes) -> pl.LazyFrame:
        """Columns that the table gained after this file was written are null."""
        path, stored = home / self.file.name, stored_dtypes(schema)
        return pl.scan_parquet(path, schema=stored, missing_columns="insert", extra_columns="ignore", glob=False)


@dataclass(frozen=True)
class SegmentedTable:
    """The entries of one side and status, as they stood at one commit."""

    home: Path
    name: str
    indexed: Sequence[str]  # The columns that `find` can look up.
    schema: Dtypes
    segments: Sequence[Segment] = ()  # In order of address.
    index_files: Sequence[IndexFile] = ()

    @property
    def rows(self) -> int:
        return sum(segment.live for segment in self.segments)

    @property
    def next_address(self) -> int:
        """The first address that neither a segment nor an index has used."""
        return max([0, *(segment.end for segment in self.segments), *(index.end for index in self.index_files)])

    def scan(self, segments: Sequence[Segment] | None = None) -> pl.LazyFrame:
        """Return the live entries, of all segments or of some."""
        scans = [segment.scan(self.home, self.schema) for segment in (self.segments if segments is None else segments)]
        return pl.concat(scans) if scans else pl.LazyFrame(schema={**self.schema, ADDRESS: pl.Int64})

    def find(self, keys: LookupKeys, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the entries that have one of the values, with all columns or those named."""
        schema = self.schema if columns is None else {name: self.schema[name] for name in columns}
        parts = []
        if self.segments and len(keys.values):
            index_files = self.index_files_of(keys.column)
            addresses = np.concatenate(
                parallel_map(lambda index: keys.find_places(self.read_index(index)) + index.first, index_files)
            )
            addresses.sort()
            taken = parallel_map(lambda hit: hit[0].take(self.home, schema, hit[1]), list(self._by_segment(addresses)))
            parts = [part for part in taken if part is not None]
        if not parts:
            return pl.DataFrame(schema={**schema, ADDRESS: pl.Int64})
        return pl.concat(parts).join(keys.values.to_frame(), on=keys.column, how="semi", maintain_order="left")

    def tombstone(self, addresses: Ints) -> "SegmentedTable":
        """Return the table without some entries. A segment that has none left is dropped."""
        changed = {segment.first: segment.tombstone(its) for segment, its in self._by_segment(np.sort(addresses))}
        segments = (changed.get(segment.first, segment) for segment in self.segments)
        return dataclasses.replace(self, segments=[segment for segment in segments if segment.live])

    def read_index(self, index: IndexFile) -> IndexEntries:
        """Read an index file or, failing that, work it out from the entries. A reader is then slow, but never wrong."""
        with suppress(FileNotFoundError):  # A writer may have just merged it into another.
            if index.is_usable(self.home):
                return index.read(self.home)
        entries = self.scan(self.segments_in(index)).select(index.column, ADDRESS).collect()
        return build_index_entries(entries[index.column], entries[ADDRESS].to_numpy() - index.first)

    def index_files_of(self, column: str) -> list[IndexFile]:
        return sorted(
            (index for index in self.index_files if index.column == column),
            key=lambda index: index.first,
        )

    def segments_in(self, index: IndexFile) -> list[Segment]:
        return [segment for segment in self.segments if index.first <= segment.first < index.end]

    def _by_segment(self, addresses: Ints) -> Iterator[tuple[Segment, Ints]]:
        """Divide ascending addresses among the segments that hold them."""
        for segment in self.segments:
            start, stop = np.searchsorted(addresses, (segment.first, segment.end))
            if start < stop:
                yield segment, addresses[start:stop]


def stored_dtypes(schema: Mapping[str, pl.DataType]) -> Dtypes:
    """Codes mean nothing to another process, so they are stored as their text."""
    return {name: pl.String() if isinstance(it, pl.Categorical | pl.Enum) else it for name, it in schema.items()}


def _cast_to(schema: Dtypes) -> list[pl.Expr]:
    return [pl.selectors.by_name(name).cast(dtype) for name, dtype in schema.items()]
