"""One Parquet file of a shelf, and which of its entries still count."""

import dataclasses
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask, run_starts
from recon.batch.memory import compacted
from recon.nightly.storage.files import DATA, File
from recon.results.output import sink

AT = "_at"  # An entry's address on its shelf. It is never given to another.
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
        entries = self._scan(home, schema).with_row_index(AT)
        if self.retired is not None:
            entries = entries.filter(pl.lit(pl.Series(~self.is_retired())).gather(pl.col(AT)))
        return entries.select(*_as_stated(schema), pl.col(AT).cast(pl.Int64) + self.first)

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
        return compacted(pl.concat(parts)).select(_as_stated(schema)).with_columns(pl.Series(AT, places + self.first))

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
