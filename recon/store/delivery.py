"""What one side has that the store has not read: new or changed files, a database's changes, or a frame."""

import dataclasses
import functools
import glob
import itertools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from recon.connectors.files import Files
from recon.connectors.postgres import Postgres
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows, Reader, merged_details
from recon.monitoring.fingerprint import fingerprint
from recon.parallel import parallel_map
from recon.paths import Location, find_files, is_location, is_url
from recon.schema import SKIPPED, Side
from recon.store.files import checksum_of
from recon.store.schema import PROVENANCE, VERSION
from recon.store.state import StoreState

_MOST_LINES_LISTED = 20


@dataclass(frozen=True)
class Rows:
    """Rows of one side in the store's dtypes, numbered store-wide."""

    accepted: pl.DataFrame
    rejected: pl.DataFrame


@dataclass
class Delivery:
    side: Side
    readers: list[Reader] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)  # For each local file to read, its path from the store.
    files: list[tuple[str, int, int, int]] = field(default_factory=list)  # Path, size, time of change and checksum.
    fresh: list[str] = field(default_factory=list)  # The origins with a name and bytes never seen before.
    paths: list[str] = field(default_factory=list)  # All of the feed's files, read before or not.
    database: Postgres | None = None
    watermark: Any = None  # Of files; a database knows its own once it has been read.
    rows: int = 0  # Read so far.
    _details: list[dict[str, Any]] = field(default_factory=list)
    _skipped: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        snapshot: StoreState,
        side: Side,
        feed: Feed | None,
        settings: Settings,
        order: str | None,
        temp_dir: Location | None,
    ) -> "Delivery":
        """Finds the files and checks the columns. `order` is the column that orders a row's versions."""
        delivery = cls(side, watermark=snapshot.facts.watermarks.get(side))
        if feed is None:
            return delivery
        if isinstance(feed.data, Postgres):
            delivery.database = feed.data.since(delivery.watermark, fingerprint([feed], Settings([])))
            order = order or feed.data.watermark
        extra = settings.extra_columns(side) | ({VERSION: order} if order else {})

        def reader(data: object) -> Reader:
            its = dataclasses.replace(feed, data=data)
            return Reader(its, side, settings.scale, extra, delivery._origins_of, temp_dir)

        if not is_location(feed.data):
            delivery.readers = [reader(delivery.database or feed.data)]
            return delivery
        # Rows must read the same however their files fall into nights, so only files that are alike share a reader.
        for are_urls, paths in itertools.groupby(delivery._new_files(snapshot, feed.data), is_url):
            if are_urls:
                delivery.readers += [reader(url) for url in paths]
                continue
            with (files := Files(feed, temp_dir, list(paths))).explained(side):
                layouts = files.by_layout()
            for alike in map(reader, layouts):
                singles = (reader(files.only([path])) for path in alike.source.files())
                delivery.readers += singles if alike.looks_across_rows else [alike]
        return delivery

    def _origins_of(self, files: Sequence[str]) -> pl.Series:
        return pl.Series("origin", [self.origins.get(os.path.normpath(file)) for file in files], PROVENANCE["origin"])

    def _new_files(self, snapshot: StoreState, locations: Any) -> list[str]:
        listed = snapshot.catalogue.query("SELECT * FROM delivered WHERE side = ?", self.side)
        known = {os.fsdecode(path): (size, modified) for _, path, size, modified, _ in listed}
        contents, paths = {(size, checksum) for _, _, size, _, checksum in listed}, []
        present, from_home = _present(locations), functools.cache(lambda folder: os.path.relpath(folder, snapshot.home))
        self.paths = list(present.values())
        for real, path in present.items():
            if not is_url(path):  # An object store has no cheap way to say what changed.
                folder, name = os.path.split(real)
                # Taken before the read, so that a file that is still being written is read again next time.
                about, origin = os.stat(path), os.path.join(from_home(folder), name)
                is_the_stores = not origin.startswith(os.pardir)
                if is_the_stores or known.get(origin) == (about.st_size, about.st_mtime_ns):
                    continue
                self.files.append((origin, about.st_size, about.st_mtime_ns, checksum := _checksum(path)))
                self.origins[path] = os.fsencode(origin).decode(errors="replace")
                if origin not in known and (about.st_size, checksum) not in contents:
                    self.fresh.append(self.origins[path])
            paths.append(path)
        if self.files:
            seen = {*known, *(file[0] for file in self.files)}
            self.watermark = {"files": len(seen), "last": [*self.origins.values()][-1]}
        return paths

    def read(self, snapshot: StoreState) -> Rows | None:
        """All of it at once; None if there is nothing to read."""
        readings = parallel_map(Reader.read, self.readers)
        parts = []
        for number, reading in enumerate(readings):
            parts.append(self._numbered(snapshot, number, reading, snapshot.facts.next_row[self.side]))
        if not parts:
            return None
        accepted, rejected = zip(*((part.accepted, part.rejected) for part in parts), strict=True)
        return Rows(pl.concat(accepted, how="diagonal"), pl.concat(rejected, how="diagonal"))

    def batches(self, snapshot: StoreState, rows: int) -> Iterator[Rows]:
        """The same rows as `read` gives, in bounded memory."""
        for number, reader in enumerate(self.readers):
            first = snapshot.facts.next_row[self.side]
            for reading in reader.batches(rows):
                yield self._numbered(snapshot, number, reading, first)

    def details(self) -> dict[str, Any]:
        """How the rows were read, for the run record."""
        skipped = pl.concat([pl.DataFrame(schema=SKIPPED), *self._skipped])
        lines = {"lines_skipped": skipped.height, "skipped": skipped.head(_MOST_LINES_LISTED).to_dicts()}
        return {"files_read": len(self.files), **merged_details(self._details), **lines}

    def watermark_after(self) -> Any:
        return self.watermark if self.database is None else self.database.position

    def save(self, db: sqlite3.Connection) -> None:
        files = [(self.side, os.fsencode(path), *rest) for path, *rest in self.files]
        db.executemany("REPLACE INTO delivered VALUES (?, ?, ?, ?, ?)", files)

    def _numbered(self, snapshot: StoreState, number: int, reading: FeedRows, first: int) -> Rows:
        """`first` is the store's number for the reader's first row."""
        frames, where = (reading.accepted, reading.rejected), self.readers[number].where
        next_row = snapshot.facts.next_row
        next_row[self.side] = max([next_row[self.side], *(first + f["row"][-1] + 1 for f in frames if f.height)])
        self.rows += reading.rows
        self._details.append(reading.details)
        self._skipped.append(reading.skipped)

        def stamped(rows: pl.DataFrame) -> pl.DataFrame:
            rows = snapshot.shape.conform(self.side, rows, where)
            return rows.with_columns(
                pl.col("row") + first,
                _version(rows[VERSION]) if VERSION in rows.columns else pl.lit(None, pl.Int64).alias(VERSION),
            )

        return Rows(*map(stamped, frames))


def _checksum(path: str) -> int:
    try:
        return checksum_of(path)
    except OSError as error:
        raise ReconError(f"Cannot read {path}: {error.strerror}.") from None


def _present(locations: Any) -> dict[str, str]:
    """Files by their real paths. An inbox may be empty tonight. One that is not there at all is a fault."""
    found: dict[str, str] = {}
    for location in [locations] if isinstance(locations, str | os.PathLike) else locations:
        try:
            found |= find_files(location)
        except ReconError:
            path = Path(location).expanduser()
            inbox = next(folder for folder in (path, *path.parents) if glob.escape(str(folder)) == str(folder))
            if not inbox.is_dir():
                raise
    return found


def _version(values: pl.Series) -> pl.Series:
    """Integers in the order of the values; null for what has no order."""
    if values.dtype.is_temporal():
        return values.cast(pl.Datetime("us"), strict=False).to_physical()
    if values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    text = values.cast(pl.String).str.strip_chars().str.replace("T", " ", literal=True)
    version = text.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    for pattern in ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M", "%Y-%m-%d"):
        if version.null_count() > values.null_count():
            version = version.fill_null(text.str.to_datetime(pattern, time_unit="us", strict=False).to_physical())
    return version
