"""Temporary folders that do not outlive their run for long, and the lock by which a process shows that it is alive."""

import os
import shutil
import sqlite3
import tempfile
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import polars as pl

from recon import tuning
from recon.errors import ReconError
from recon.parallel import cached
from recon.paths import Location, to_path

_LOCK, _OWNED = "owner.lock", "owner.started"
_BEING_REMOVED = ".being-removed"


def acquire_lock(path: Path, wait_s: float = 0) -> sqlite3.Connection:
    """Lock a file until the connection is closed or the process ends, however it ends. SQLite does that everywhere.

    Raises `sqlite3.Error`, named SQLITE_BUSY if another holds the lock.
    """
    lock = sqlite3.connect(path, timeout=wait_s, isolation_level=None, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except BaseException:
        lock.close()
        raise
    return lock


class ScratchFolder:
    """A folder that only its owner can open. It is made on first use, and goes with `remove` or with this object.

    A process that is killed can remove nothing. Its folders go when the next one is made in the same place, or the
    next job is run.
    """

    def __init__(self, temp_dir: Location | None, is_hidden: bool = False) -> None:
        self._temp_dir, self._prefix = temp_dir, ".recon-" if is_hidden else "recon-"
        self.remove: Callable[[], object] = lambda: None

    @cached
    def path(self) -> Path:
        home = _find_home(self._temp_dir)
        try:
            home.mkdir(parents=True, exist_ok=True)
            remove_abandoned(home)
            path = Path(tempfile.mkdtemp(prefix=self._prefix, dir=home))
        except OSError as error:
            if self._prefix.startswith("."):  # It is beside an output, whose writer has better advice.
                raise
            raise ReconError(f"Cannot keep temporary files in {home}: {error.strerror}. Set temp_dir.") from None
        lock = None
        with suppress(sqlite3.Error, OSError):  # On a disk without locks, the folder is never taken for abandoned.
            lock = acquire_lock(path / _LOCK)
            (path / _OWNED).touch()
        self.remove = weakref.finalize(self, _remove, path, lock, os.getpid())
        return path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def name_new_file(folder: Path, suffix: str) -> Path:
    """Return a path that nothing has used, so that a second attempt at a task cannot spoil the files of the first."""
    return folder / f"{uuid.uuid4().hex}.{suffix}"


def _remove(folder: Path, lock: sqlite3.Connection | None, owner: int) -> None:
    if os.getpid() != owner:  # A forked child has a copy of the finalizer, but no right to the folder.
        return
    if lock is not None:
        lock.close()
    with suppress(OSError):  # Under another name, the folder takes no more files from tasks still under way.
        folder = folder.rename(f"{folder}{_BEING_REMOVED}")
    shutil.rmtree(folder, ignore_errors=True)


def _find_home(temp_dir: Location | None) -> Path:
    return to_path(tempfile.gettempdir() if temp_dir is None else temp_dir).absolute()


def remove_abandoned(temp_dir: Location | None) -> None:
    """Remove the folders whose owner once held their lock, and no longer does."""
    for folder in _find_home(temp_dir).glob("*recon-*"):
        with suppress(sqlite3.Error, OSError):
            is_own = folder.name.startswith(("recon-", ".recon-"))
            if is_own and folder.name.endswith(_BEING_REMOVED):
                shutil.rmtree(folder, ignore_errors=True)
            elif is_own and (folder / _OWNED).exists():
                _remove(folder, acquire_lock(folder / _LOCK), os.getpid())


def save_copy(rows: pl.LazyFrame, folder: Path) -> Path:
    """Keep a caller's rows, with their own dtypes, in a new file that only this run will read."""
    path = name_new_file(folder, "parquet")
    rows.sink_parquet(path, compression="lz4", statistics=False, row_group_size=tuning.OUTPUT_ROW_GROUP_ROWS)
    return path


def scan_own_files(paths: Path | list[Path]) -> pl.LazyFrame:
    """Scan Parquet files that recon has written, in a folder whose name may look like a glob or a Hive partition."""
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
