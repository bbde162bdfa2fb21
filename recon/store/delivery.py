"""A **delivery** is what one side has that the store has not read: new files, a database's changes, or a frame."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl

from recon.connectors.postgres import Postgres
from recon.engine.settings import Settings
from recon.errors import ReconError, translate_errors
from recon.execution.spill import read_in_chunks
from recon.feeds.feed import Feed
from recon.feeds.reader import FILTERED, FeedRows, Reader, open_files
from recon.monitoring.fingerprint import fingerprint
from recon.parallel import parallel_map
from recon.paths import FileStamp, Location, find_files, is_location, is_url, relative_path, stamp_file
from recon.schema import REJECTION, Side
from recon.store.catalogue import Catalogue, checksum_file
from recon.store.changeset import DeliveredFile
from recon.store.schema import FIELDS, PROVENANCE, VERSION, StoreSchema
from recon.store.state import StoreState

_MAX_VALUE_SHOWN = 80


@dataclass(frozen=True)
class Delivery:
    """One side's delivery, found and checked but not yet read."""

    side: Side
    readers: Sequence[Reader] = ()  # There are several where files differ in their layout.
    files: Sequence[DeliveredFile] = ()  # The local files to be read.
    new_exports: Sequence[str] = ()  # The origins of those whose name and bytes have both never been seen.
    all_paths: Sequence[str] = ()  # All of the feed's files, whether they were read before or not.
    database: Postgres | None = None
    file_cursor: Any = None

    @property
    def origins(self) -> list[str]:
        return [_label_origin(file.origin) for file in self.files]

    @property
    def cursor(self) -> Any:
        """How far the feed will have been read. A database knows that only once it has been."""
        return self.file_cursor if self.database is None else self.database.read_position

    def blank_rows(self, schema: StoreSchema) -> FeedRows:
        """Return the columns that `read` gives. A description that no file has is not among them."""
        given = {*FIELDS, VERSION, "origin", *(name for reader in self.readers for name in reader.fields)}
        valid = pl.DataFrame([column for column in schema.blank_rows(self.side) if column.name in given])
        return FeedRows(valid, valid.hstack(pl.DataFrame(schema=REJECTION)), 0)

    def read(self, state: StoreState, rows: int | None = None) -> Iterator[FeedRows]:
        """Yield the rows in the store's dtypes, numbered on from its last: so many at a time, or a reader at a time."""
        by_reader: Iterable[Iterable[FeedRows]]
        if rows is None:
            by_reader = parallel_map(lambda reader: [reader.read_all()], self.readers)
        else:
            by_reader = (read_in_chunks(reader, rows) for reader in self.readers)
        blank, next_row = self.blank_rows(state.schema), state.metadata.next_row[self.side]
        for reader, parts in zip(self.readers, by_reader, strict=True):
            first_row = next_row
            for part in parts:
                frames = []
                for given, columns in (
                    (part.valid, blank.valid),
                    (part.rejected.filter(pl.col("reason") != FILTERED), blank.rejected),
                ):
                    frame = state.schema.conform(self.side, given, reader.where).with_columns(pl.col("row") + first_row)
                    if VERSION in frame:
                        versions = _parse_versions(frame[VERSION])
                        if given is part.valid and self.database is None:  # A database always shows the latest version.
                            _check_ordered(frame[VERSION], versions, reader.where)
                        frame = frame.with_columns(versions)
                    frames.append(pl.concat([columns, frame], how="diagonal"))
                numbered = dataclasses.replace(part, valid=frames[0], rejected=frames[1])
                next_row = row_after(numbered, next_row)
                yield numbered


def row_after(rows: FeedRows, at_least: int) -> int:
    """Return the first row number that these rows have not used."""
    return max([at_least, *(frame["row"][-1] + 1 for frame in (rows.valid, rows.rejected) if frame.height)])


def find_delivery(
    state: StoreState,
    side: Side,
    feed: Feed | None,
    settings: Settings,
    watermark: str | None,
    temp_dir: Location | None,
) -> Delivery:
    """Find what is new, and check its columns. `watermark` is the column that orders the versions of a row."""
    delivery = Delivery(side, file_cursor=state.metadata.cursors.get(side))
    if feed is None:
        return delivery
    if isinstance(feed.data, Postgres):
        watermark = watermark or feed.data.watermark
    extra = settings.extra_columns(side) | ({VERSION: watermark} if watermark else {})
    origins: dict[str, str] = {}  # For the path of each local file to read, its label.

    def find_origin(file: str) -> str | None:
        """A member of an archive, such as `bank.zip/march.csv`, has the archive's."""
        paths = itertools.chain([os.path.normpath(file)], map(str, PurePath(file).parents))
        return next((origins[path] for path in paths if path in origins), None)

    def label_files(files: Sequence[str]) -> pl.Series:
        return pl.Series("origin", [find_origin(file) for file in files], PROVENANCE["origin"])

    def open_reader(data: object) -> Reader:
        return Reader(dataclasses.replace(feed, data=data), side, settings.scale, extra, label_files, temp_dir)

    if isinstance(feed.data, Postgres):
        database = feed.data.since(delivery.file_cursor, fingerprint([feed], Settings([])))
        return Delivery(side, [open_reader(database)], database=database)
    if not is_location(feed.data):
        return dataclasses.replace(delivery, readers=[open_reader(feed.data)])

    delivery, to_read = _find_new_files(state.catalogue, delivery, find_files(feed.data, may_be_empty=True))
    origins.update(zip((path for path in to_read if not is_url(path)), delivery.origins, strict=True))
    readers: list[Reader] = []
    for are_urls, paths in itertools.groupby(to_read, is_url):
        if are_urls:
            readers += map(open_reader, paths)
            continue
        # Rows must read the same however their files fall into nights, so only files that are alike share a reader.
        files = open_files(feed, temp_dir, list(paths))
        with files.translate_errors(side):
            groups = files.by_group()
        for alike in map(open_reader, groups):
            singles = (open_reader(files.only([path])) for path in alike.connector.files())
            readers += singles if alike.looks_across_rows else [alike]
    return dataclasses.replace(delivery, readers=readers)


def _find_new_files(catalogue: Catalogue, delivery: Delivery, present: Mapping[str, str]) -> tuple[Delivery, list[str]]:
    """Return the delivery with its files, and the paths to read.

    URLs are read again every time, because an object store cannot cheaply say what has changed.
    """
    listed = catalogue.query("SELECT path, size, modified_ns, checksum FROM delivered WHERE side = ?", delivery.side)
    stamps = {os.fsdecode(path): FileStamp(size, modified_ns) for path, size, modified_ns, _ in listed}
    contents = {(size, checksum) for _, size, _, checksum in listed}
    from_home = functools.cache(lambda folder: relative_path(folder, catalogue.home))
    files, new_exports, to_read = [], [], []
    for real, path in present.items():
        if not is_url(path):
            folder, name = os.path.split(real)
            # The stamp is taken before the read, so that a file that is still being written is read again next time.
            origin, stamp = os.path.join(from_home(folder), name), stamp_file(path)
            if catalogue.owns(real) or stamps.get(origin) == stamp:
                continue
            files.append(DeliveredFile(delivery.side, origin, stamp, _checksum(path)))
            if origin not in stamps and (stamp.size, files[-1].checksum) not in contents:
                new_exports.append(_label_origin(origin))
        to_read.append(path)
    cursor = delivery.file_cursor
    if files:
        cursor = {"files": len({*stamps, *(file.origin for file in files)}), "last": _label_origin(files[-1].origin)}
    return Delivery(delivery.side, (), files, new_exports, list(present.values()), file_cursor=cursor), to_read


def _label_origin(origin: str) -> str:
    """Return a file's path as valid UTF-8. A name may be any bytes, but a column takes only text."""
    return os.fsencode(origin).decode(errors="replace")


def _checksum(path: str) -> int:
    with translate_errors(lambda reason: f"Cannot read {path}: {reason}."):
        return checksum_file(path)


def _parse_versions(values: pl.Series) -> pl.Series:
    """Return integers in the order of the watermarks, and null for what has no order."""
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


def _check_ordered(watermarks: pl.Series, versions: pl.Series, where: str) -> None:
    """Raise if a watermark is given but has no order, since an old version could then replace a newer one."""
    unordered = watermarks.filter(versions.is_null()).cast(pl.String).str.strip_chars().replace("", None).drop_nulls()
    if len(unordered):
        raise ReconError(
            f"{where} has the watermark {unordered[0][:_MAX_VALUE_SHOWN]!r}, which is neither a whole number nor an "
            "ISO timestamp such as 2026-03-31 17:45:00. Write the column that way, or name another."
        )
