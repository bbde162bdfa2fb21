"""Copies a store as it stood at one commit, without making a run wait."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from recon.errors import ReconError, translate_errors
from recon.scratch import ScratchFolder
from recon.store.storage.catalogue import CATALOGUE, DATA, INDEX, Catalogue, sync
from recon.store.storage.commit import Transaction, list_files
from recon.store.storage.state import StoreState
from recon.store.verify import find_faults


def back_up(catalogue: Catalogue, destination: Path) -> None:
    """Make the copy beside `destination`, and give it that name only once it has passed `verify`.

    The catalogue is copied first. The data files that it lists never change, and stay for a day after a run has stopped
    needing them. An index file may go at any time, so the copy rebuilds any that it has missed.
    """
    catalogue.query("SELECT 1")
    with publish_backup(catalogue.home, destination) as home:
        copy = Catalogue(home)
        _copy_catalogue(catalogue, copy)
        for (name,) in copy.query("SELECT file FROM segments UNION ALL SELECT file FROM spans"):
            _copy_file(catalogue.home / name, copy.home / name)
        _rebuild_indexes(copy, catalogue)
        faults = find_faults(StoreState.load(copy))
        if faults:
            raise ReconError(f"No backup was made. {faults[0].replace(str(copy.home), str(catalogue.home))}")
        for folder in (copy.home / DATA, copy.home / INDEX, copy.home):
            sync(folder)


@contextmanager
def publish_backup(home: Path, destination: Path) -> Iterator[Path]:
    """Give a place for a copy of the store in `home`. It becomes `destination` if the block ends well."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise ReconError(f"{destination} exists already. Give each backup a new or empty folder.")
    if destination.is_relative_to(home):
        raise ReconError(f"{destination} is inside the store. Put the backup somewhere else.")
    with (
        translate_errors(lambda reason: f"Cannot write the backup to {destination}: {reason}."),
        ScratchFolder(destination.parent, is_hidden=True) as scratch,
    ):
        copy = scratch.path / "store"
        yield copy
        if destination.exists():
            destination.rmdir()
        os.rename(copy, destination)
        sync(destination.parent)


def _copy_catalogue(catalogue: Catalogue, copy: Catalogue) -> None:
    for folder in (DATA, INDEX):
        (copy.home / folder).mkdir(parents=True)
    with catalogue.transaction() as db, closing(sqlite3.connect(copy.home / CATALOGUE)) as copied:
        try:
            db.backup(copied)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
    with copy.transaction(writes=True) as db:
        db.execute("DELETE FROM dropped")
        # A run that is under way is no part of the copy, and must not be taken there for one that was killed.
        db.execute("DELETE FROM alerts WHERE run IN (SELECT run FROM runs WHERE status = 'running')")
        db.execute("DELETE FROM runs WHERE status = 'running'")


def _copy_file(source: Path, destination: Path) -> None:
    try:
        shutil.copyfile(source, destination)
    except FileNotFoundError:  # If it is a data file, the check that follows says so.
        return
    sync(destination)


def _rebuild_indexes(copy: Catalogue, original: Catalogue) -> None:
    transaction = Transaction(StoreState.load(copy))
    tables = transaction.state.tables.values()
    damaged = [it for table in tables for it in table.index_files if not it.is_usable(copy.home, thorough=True)]
    if damaged:
        try:
            transaction.repair()
        except ReconError as error:
            raise ReconError(f"No backup was made. {str(error).replace(str(copy.home), str(original.home))}") from None
        with copy.transaction(writes=True) as db:
            list_files(db, list(transaction.state.tables.values()))
        for index in damaged:
            (copy.home / index.file.name).unlink(missing_ok=True)
