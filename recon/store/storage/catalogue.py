"""The SQLite file that says what a store holds, the files that it lists, and the lock that lets one writer in.

A store's rows are in Parquet files that are written once, under new names. They count from the moment that one SQLite
transaction lists them here. Until then they are orphans, which the next run removes.
"""

import functools
import hashlib
import os
import re
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recon.errors import ReconError, translate_errors
from recon.scratch import acquire_lock
from recon.store.storage.migrations import FORMAT, migrate

CATALOGUE, LOCK, DATA, INDEX = "catalogue.sqlite", "lock", "data", "index"

_WAIT_FOR_WRITER_S = 2.0
WAIT_FOR_COMMIT_S = 60.0


@dataclass(frozen=True)
class StoredFile:
    """A file that the catalogue lists, with what it takes to tell whether it is damaged."""

    name: str  # Its path within the store's folder.
    size: int
    checksum: int

    def find_fault(self, home: Path, thorough: bool = False) -> str | None:
        """Say what is wrong with the file, if anything. Only a `thorough` look opens it."""
        path = home / self.name
        try:
            is_sound = path.stat().st_size == self.size and (not thorough or recall_checksum(path) == self.checksum)
        except FileNotFoundError:
            return f"{path} is missing"
        return None if is_sound else f"{path} is damaged"

    def check(self, home: Path, thorough: bool = True) -> None:
        """Raise unless the file is as it was written."""
        fault = self.find_fault(home, thorough)
        if fault:
            raise ReconError(f"{fault}. Restore it from a backup; `recon verify` checks the other files.")


class Catalogue:
    def __init__(self, home: Path) -> None:
        self.home, self.path = home, home / CATALOGUE
        self.joint: sqlite3.Connection | None = None  # Set by `commit_together`, for as long as its block lasts.
        # What searches have had to derive in place of index files that are of no use, by the names of those.
        self.derived_indexes: dict[str, Any] = {}

    def create(self) -> None:
        """Make an empty store, unless there is one."""
        if not self.path.exists() and any((self.home / name).exists() for name in (DATA, INDEX)):
            raise ReconError(
                f"{self.home} has a {DATA} or {INDEX} folder but no {CATALOGUE}. If it is a store, restore that file "
                "from a backup; if not, give the store a folder of its own."
            )
        try:
            self.home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ReconError(f"Cannot make a store in {self.home}: {error.strerror}. Choose another place.") from None
        with self._connect("rwc", "BEGIN IMMEDIATE") as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                if (self.home / DATA).exists():
                    raise ReconError(f"{self.path} is damaged: it is empty. Restore it from a backup.")
                migrate(db, 0)
                sync(self.home.parent)

    def owns(self, path: str) -> bool:
        """Say whether a real path is one of the store's own files, and so no delivery, whatever glob names it."""
        folder, name = os.path.split(path)
        if folder == str(self.home):
            return name == LOCK or name.startswith(CATALOGUE)
        return folder in (str(self.home / DATA), str(self.home / INDEX)) and is_stored_name(name)

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit if the block succeeds. Keep it short, because a commit and the readers wait for each other.

        The first writer migrates an older format. Until then, a reader migrates a copy in memory.
        """
        if self.joint is not None:
            yield self.joint
            return
        if not self.path.exists():
            raise ReconError(
                f"There is no store in {self.home}: {CATALOGUE} is missing. Check the path, or run the job."
            )
        with self._connect("rw", "BEGIN IMMEDIATE" if writes else "BEGIN") as db:
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if not 1 <= found <= FORMAT:
                advice = "Upgrade recon." if found > FORMAT else "Run the job, or restore the file from a backup."
                raise ReconError(f"{self.path} has format {found}, and this recon reads format {FORMAT}. {advice}")
            if found == FORMAT:
                yield db
            elif writes:
                migrate(db, found)
                yield db
            else:
                with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
                    db.backup(copy)
                    migrate(copy, found)
                    yield copy

    def query(self, statement: str, *values: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(statement, values).fetchall()

    def lock(self, waits: bool = True) -> AbstractContextManager[object]:
        """Become the only writer, until the end of the block that this opens."""
        try:
            return closing(acquire_lock(self.home / LOCK, _WAIT_FOR_WRITER_S if waits else 0))
        except sqlite3.Error as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise ReconError(f"Cannot lock the store in {self.home}: {error}.") from None
            raise ReconError(
                f"Another run or decision is using the store in {self.home}. Try again after it."
            ) from None

    def translate_errors(self) -> AbstractContextManager[None]:
        """Within the block, a failure of the disk or of a file becomes an error that says what to do."""
        advice = "Nothing in it has changed. Check the disk's free space; `recon verify` names any damaged file."
        return translate_errors(lambda reason: f"Cannot use the store in {self.home}: {reason}. {advice}")

    @contextmanager
    def _connect(self, mode: str, begin: str) -> Iterator[sqlite3.Connection]:
        uri = f"{self.path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(uri, timeout=WAIT_FOR_COMMIT_S, isolation_level=None, uri=True)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute(begin)
                yield db
                db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise ReconError(f"Cannot use {self.path}: {error}. Check its disk and its permissions.") from None
        except sqlite3.DatabaseError as error:
            raise ReconError(f"{self.path} is damaged: {error}. Restore the store from a backup.") from None


def is_stored_name(name: str) -> bool:
    """Say whether a file in `data` or `index` is named as the store names its own: `source-open-0-1f2e3d4c.parquet`."""
    return bool(re.fullmatch(r"(source|target)-.+-[0-9]+-[0-9a-f]{8}\.(parquet|u64)", name))


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on disk."""
    if os.name != "posix" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum_file(path: str | Path, length: int = sys.maxsize) -> int:
    """Return the checksum of a file, or of so many bytes at its start."""
    checksum = 0
    for block in _read_blocks(path, length):
        checksum = zlib.crc32(block, checksum)
    return checksum


def digest_file(path: str | Path, length: int = sys.maxsize) -> str:
    """Return the SHA-256 of a file, or of so many bytes at its start. Unlike a checksum, no edit can keep it."""
    digest = hashlib.sha256()
    for block in _read_blocks(path, length):
        digest.update(block)
    return digest.hexdigest()


def _read_blocks(path: str | Path, length: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while block := file.read(min(2**18, length)):
            length -= len(block)
            yield block


def recall_checksum(path: Path) -> int:
    """Return a file's checksum, which is worked out again only if the file has been touched or an hour has begun."""
    status = path.stat()
    return _checksum_version(path, (status.st_mtime_ns, status.st_ctime_ns, time.time() // 3600))


@functools.lru_cache(maxsize=2**16)
def _checksum_version(path: Path, version: object) -> int:
    return checksum_file(path)


forget_checksums = _checksum_version.cache_clear
