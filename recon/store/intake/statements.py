"""Keeps a copy of each bank statement file, since a later one may repeat, refine or cancel its entries.

By then the file may have been archived or overwritten. `connectors/statements/earlier.py` reads the copies.
"""

import gzip
import io
import os
import shutil
import sqlite3
from collections.abc import Sequence
from dataclasses import replace

from recon.connectors.statements.earlier import Outcome, Source, Span
from recon.feeds.reader import Reader
from recon.schema import Side
from recon.scratch import ScratchFolder, name_new_file
from recon.store.intake.inbox import ChangedFile, Inbox, label_origin
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.changeset import DeliveredFile, StatementCopy

_OVERLAPPING = (
    "SELECT copy FROM statement_days WHERE (side, feed, account) = (?, ?, ?) AND last_day >= ? AND first_day <= ?"
)
_IS_LAST_VERSION = "checksum IS (SELECT checksum FROM delivered WHERE (side, path) = (kept.side, kept.path))"


class StatementCopies:
    """The `StatementMemory` of one feed's delivery. What reading has shown is here once the delivery has been read."""

    def __init__(self, catalogue: Catalogue, side: Side, feed: int, inbox: Inbox, scratch: ScratchFolder) -> None:
        """`feed` is the feed's place among those of its side, whose files are never read together."""
        self._catalogue, self._side, self._feed, self._scratch = catalogue, side, feed, scratch
        self.reader: Reader | None = None  # The one that reads the new statements.
        self._files = {file.now.origin: file for file in inbox.changed}
        self._origins = {file.path: origin for origin, file in self._files.items()}
        self._new: dict[str, dict[str, StatementCopy]] = {}  # By origin, and then by the path of the scratch copy.
        self.labels: dict[str, str] = {}  # For the name of each earlier file, the `origin` of its rows.
        self.outcome = Outcome()
        self.mixed: set[str] = set()  # The paths of archives that hold other files too.

    def begin(self) -> None:
        self._new.clear()

    def keep(self, delivered: str, name: str, path: str) -> Source:
        origin, copy = self._origins[delivered], _compress(path)
        kept = self._write(copy)
        self._new.setdefault(origin, {})[kept] = StatementCopy(self._feed, name.removeprefix(delivered), copy)
        return Source(name, kept, origin, 0)

    def recall(self, spans: Sequence[tuple[Source, Sequence[Span]]]) -> list[Source]:
        numbers, sources = set[int](), []
        with self._catalogue.transaction() as db:
            for source, its_spans in spans:
                copies = self._new[source.origin]
                copies[source.path] = replace(copies[source.path], spans=its_spans)
                for account, first, last in its_spans:
                    values = (self._side, self._feed, account, str(first), str(last))
                    numbers.update(number for (number,) in db.execute(_OVERLAPPING, values))
            for number in sorted(numbers):
                query = f"SELECT path, member, data, {_IS_LAST_VERSION} FROM statement_files AS kept WHERE copy = ?"
                path, member, data, is_last = db.execute(query, [number]).fetchone()
                origin = os.fsdecode(path)
                name = f"{label_origin(origin)}{member} (read earlier)"
                self.labels[name] = label_origin(origin)
                sources.append(Source(name, self._write(data), origin, 1 if is_last else 2))
        return sources

    def is_unchanged(self, origin: str) -> bool:
        return not self._files[origin].is_edited

    def conclude(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def list_labels(self) -> list[str]:
        """Return the origins, as rows have them, of all the statement files that were read."""
        return [*map(label_origin, self._new), *self.labels.values()]

    def is_new_delivery(self, file: ChangedFile) -> bool:
        """Say whether a file has only statements, and none of the entries that it had."""
        origin = file.now.origin
        has_entries = any(copy.spans for copy in self._new.get(origin, {}).values())
        return has_entries and origin not in self.outcome.exported_anew and file.path not in self.mixed

    def add_copies(self, file: ChangedFile, now: DeliveredFile) -> DeliveredFile:
        if now.origin not in self._new:
            return now
        copies = [copy for copy in self._new[now.origin].values() if copy.spans]
        replaced = file.before.checksum if file.before and now.origin in self.outcome.exported_anew else None
        return replace(now, statements=copies, replaces_statements=replaced)

    def _write(self, data: bytes) -> str:
        with open(name_new_file(self._scratch.path, "gz"), "wb") as copy:
            copy.write(data)
        return copy.name


def save_copies(db: sqlite3.Connection, file: DeliveredFile) -> None:
    """Write a delivered file's statements, within the transaction of a commit."""
    place = (file.side, os.fsencode(file.origin))
    if file.replaces_statements is not None:
        replaced = "SELECT copy FROM statement_files WHERE (side, path, checksum) = (?, ?, ?)"
        for table in ("statement_days", "statement_files"):
            db.execute(f"DELETE FROM {table} WHERE copy IN ({replaced})", (*place, file.replaces_statements))
    for copy in file.statements:
        values = (*place, file.checksum, copy.member, copy.data)
        number = db.execute("INSERT INTO statement_files VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid
        days = [(number, file.side, copy.feed, account, str(first), str(last)) for account, first, last in copy.spans]
        db.executemany("INSERT INTO statement_days VALUES (?, ?, ?, ?, ?, ?)", days)


def _compress(path: str) -> bytes:
    packed = io.BytesIO()
    with open(path, "rb") as file:
        if file.peek(2)[:2] == b"\x1f\x8b":
            return file.read()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as packer:
            shutil.copyfileobj(file, packer)
    return packed.getvalue()
