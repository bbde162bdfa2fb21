"""Finds the files of a feed that a store has yet to read, on a disk or in an object store."""

import dataclasses
import functools
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

import polars as pl

from recon.connectors.object_store import Prefix, StoredObject, is_in_object_store
from recon.errors import translate_errors
from recon.feeds.feed import Feed
from recon.parallel import cached, parallel_map
from recon.paths import (
    find_files,
    find_passed_over,
    is_passed_over,
    is_url,
    list_locations,
    may_hold_rows,
    redact_url,
    relative_path,
)
from recon.schema import Side
from recon.store.intake.fetcher import Fetcher
from recon.store.storage.catalogue import Catalogue, checksum_file, digest_file
from recon.store.storage.changeset import DeliveredFile, Stamp
from recon.store.storage.ranges import Ranges


@dataclass(frozen=True)
class ChangedFile:
    """A file to be read, beside what the store knows of it."""

    path: str  # Where it can be read. For an object, that is a copy.
    now: DeliveredFile
    before: DeliveredFile | None
    is_new_export: bool = False  # Its name and its bytes have both never been seen.
    has_only_grown: bool = False  # It begins with all the bytes that it had.

    @property
    def label(self) -> str:
        return label_origin(self.now.origin)

    @property
    def is_only_touched(self) -> bool:
        """Whether it has the bytes that it had. It then has no news, though the job may read it otherwise now."""
        return self.before is not None and not self.is_edited

    @property
    def is_edited(self) -> bool:
        if self.before is None:
            return False
        return self.before.checksum != self.now.checksum or self.before.sha256 not in (None, self.now.sha256)


@dataclass(frozen=True)
class Inbox:
    """What is in a feed's folders and globs."""

    changed: Sequence[ChangedFile] = ()
    restamped: Sequence[DeliveredFile] = ()  # They were copied or moved, and are what they were.
    paths: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The path or URL of every file, by origin.
    passed_over: Sequence[str] = ()  # Files that a person might take for deliveries, and that are not read.

    @property
    def touched(self) -> list[str]:
        """The origins of the changed files whose bytes are as they were."""
        return [file.label for file in self.changed if file.is_only_touched]

    @property
    def with_news(self) -> list[ChangedFile]:
        """The other changed files: those that are new or edited."""
        return [file for file in self.changed if not file.is_only_touched]

    @cached
    def ranks(self) -> dict[str, int]:
        """Each changed file's place, by its origin, from the earliest on.

        Locations count in the order in which the feed names them. The files of each are listed and read in the order of
        their text, but count in that of `sort_names`.
        """
        locations: list[list[str]] = []
        for file in self.changed:
            if not locations or file.label < locations[-1][-1]:
                locations.append([])
            locations[-1].append(file.label)
        return {name: rank for rank, name in enumerate(name for names in locations for name in sort_names(names))}

    def find_origin(self, name: str) -> str | None:
        """Return the origin of rows from a file that a reader has named. A member of an archive has the archive's."""
        paths = itertools.chain([os.path.normpath(name)], map(str, PurePath(name).parents))
        return next((self._origins[path] for path in paths if path in self._origins), None)

    @cached
    def _origins(self) -> dict[str, str]:
        return {os.path.normpath(redact_url(file.path)): file.label for file in self.changed}

    def name_objects_in(self, names: pl.Series) -> pl.Series:
        return names.replace({name: self.name_objects(name) for name in names.drop_nulls().unique()})

    def name_objects(self, text: str) -> str:
        """Put each object's URL in the place of its copy's path."""
        for file in self.changed:
            if is_in_object_store(file.now.origin):
                text = text.replace(file.path, file.now.origin)
        return text


class _Listed(NamedTuple):
    origin: str
    location: str
    stamp: Stamp
    stored_object: StoredObject | None = None


def read_delivered(catalogue: Catalogue, side: Side, with_rows: bool = True) -> dict[str, DeliveredFile]:
    """Return what the store knows of each file that it has read, by its origin."""
    columns = f"path, size, modified_ns, tag, checksum, {'rows' if with_rows else 'NULL'}, has_rolled, is_empty, sha256"
    files = [
        DeliveredFile(
            side,
            os.fsdecode(path),
            Stamp(*stamp),
            checksum,
            Ranges.from_bytes(rows) if rows else None,
            bool(has_rolled),
            bool(is_empty),
            sha256,
        )
        for path, *stamp, checksum, rows, has_rolled, is_empty, sha256 in catalogue.query(
            f"SELECT {columns} FROM delivered WHERE side = ?", side
        )
    ]
    return {file.origin: file for file in files}


def open_inbox(catalogue: Catalogue, side: Side, feed: Feed, fetcher: Fetcher, read_before: bool = False) -> Inbox:
    """Find the files that are new or changed or else, with `read_before`, those that are not.

    | The file's stamp                               | It is                                            |
    | ---------------------------------------------- | ------------------------------------------------ |
    | Is as it was                                   | Not opened                                       |
    | Has another size or time, or is new            | Read                                             |
    | Has only another tag, as after a copy          | Read if its checksum has changed too             |
    """
    listed, passed_over = _list_files(catalogue, feed)
    known = read_delivered(catalogue, side, with_rows=False)
    if any(it.origin in known and known[it.origin].stamp != it.stamp for it in listed):
        known = read_delivered(catalogue, side)
    contents = {(file.stamp.size, file.checksum) for file in known.values()}

    def look_at(file: _Listed) -> ChangedFile:
        before, path = known.get(file.origin), file.location
        if file.stored_object is not None:
            path = fetcher.download(file.stored_object)
        if is_url(path):  # A web server tells nothing of a file, so it counts as edited each time.
            return ChangedFile(path, DeliveredFile(side, file.origin, file.stamp, time.time_ns()), before, not before)
        with translate_errors(lambda reason: f"Cannot read {file.location}: {reason}."):
            now = DeliveredFile(side, file.origin, file.stamp, checksum_file(path), sha256=digest_file(path))
            has_only_grown = before is not None and not before.is_empty and begins_as_before(path, before)
        is_new_export = before is None and (now.stamp.size, now.checksum) not in contents
        return ChangedFile(path, now, before, is_new_export, has_only_grown)

    def was_read(file: _Listed) -> bool:
        return file.origin in known and known[file.origin].stamp == file.stamp

    def may_have_been_read(file: _Listed) -> bool:
        return file.origin in known and known[file.origin].stamp[:2] == file.stamp[:2]

    changed, restamped = [], []
    due = [it for it in listed if (may_have_been_read(it) if read_before else not was_read(it))]
    for file in parallel_map(look_at, due):
        before, stamp = file.before, file.now.stamp
        if before is not None and before.stamp[:2] == stamp[:2] and not file.is_edited and not read_before:
            restamped.append(dataclasses.replace(before, stamp=stamp))
        else:
            changed.append(file)
    return Inbox(changed, restamped, {it.origin: it.location for it in listed}, passed_over)


def begins_as_before(path: str | Path, before: DeliveredFile) -> bool:
    """Say whether a file begins with all the bytes that it had when it was read."""
    if before.sha256 is None:
        return checksum_file(path, before.stamp.size) == before.checksum
    return digest_file(path, before.stamp.size) == before.sha256


def label_origin(origin: str) -> str:
    """Return a file's path as valid UTF-8. A name may be any bytes, but a column takes only text."""
    return os.fsencode(origin).decode(errors="replace")


def sort_names(names: Iterable[str]) -> list[str]:
    """Put the names of files in order, with `9.csv` before `10.csv`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def is_named_later(lines: pl.DataFrame, first: str, second: str) -> pl.Expr:
    """Mark the lines on which one column of origins has a later name than another. It is null if either is."""
    names = {name for column in (first, second) for name in lines[column].unique().drop_nulls()}
    ranks = {name: rank for rank, name in enumerate(sort_names(names))}
    return rank_origins(first, ranks) > rank_origins(second, ranks)


def rank_origins(column: str, ranks: Mapping[str, int]) -> pl.Expr:
    return pl.col(column).cast(pl.String).replace_strict(ranks, default=None, return_dtype=pl.Int64)


def _list_files(catalogue: Catalogue, feed: Feed) -> tuple[list[_Listed], list[str]]:
    """Return the files in order, each once, and the names of those that are passed over."""
    listed: dict[str, _Listed] = {}
    passed_over = []
    for location in list_locations(feed.data):
        if is_in_object_store(location):
            prefix = Prefix(location, feed.storage_options)
            for it in prefix.list_objects():
                if it.url == location or (prefix.takes_in(it.url) and not is_passed_over(it.url, location)):
                    listed[it.url] = _Listed(it.url, it.url, Stamp(it.size, it.modified_ns, it.tag), it)
                elif may_hold_rows(it.url):
                    passed_over.append(it.url)
        elif is_url(location):
            listed[redact_url(location)] = _Listed(redact_url(location), location, Stamp(0, time.time_ns(), None))
        else:
            listed |= {file.origin: file for file in _list_local_files(catalogue, location)}
            passed_over += find_passed_over(location)
    read = {file.location for file in listed.values()}
    return list(listed.values()), [path for path in passed_over if path not in read]


def _list_local_files(catalogue: Catalogue, location: str) -> Iterator[_Listed]:
    """A stamp is taken before the read, so that a file that is still being written is read again next time."""
    from_home = functools.cache(lambda folder: relative_path(folder, catalogue.home))
    for real, path in find_files(location, may_be_empty=True).items():
        if not catalogue.owns(real):
            (folder, name), status = os.path.split(real), os.stat(path)
            stamp = Stamp(status.st_size, status.st_mtime_ns, f"{status.st_ino}:{status.st_ctime_ns}")
            yield _Listed(os.path.join(from_home(folder), name), path, stamp)
