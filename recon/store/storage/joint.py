"""Commits several stores at once.

SQLite makes one transaction over attached files atomic, through a journal that names the journals of all of them.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, cast

from recon.errors import ReconError
from recon.store.storage.catalogue import WAIT_FOR_COMMIT_S, Catalogue

MAX_STORES = 10  # SQLite attaches no more files than this.

_TABLE_ACTIONS = (sqlite3.SQLITE_READ, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


@contextmanager
def commit_together(catalogues: Sequence[Catalogue]) -> Iterator[None]:
    """Make all that the block commits to these catalogues one transaction. The caller holds the stores' locks."""
    uris = [f"{catalogue.path.as_uri()}?mode=rw" for catalogue in catalogues]
    schemas = ["main", *(f"store_{number}" for number in range(1, len(catalogues)))]
    try:
        with closing(sqlite3.connect(uris[0], timeout=WAIT_FOR_COMMIT_S, isolation_level=None, uri=True)) as db:
            for schema, uri in zip(schemas[1:], uris[1:], strict=True):
                db.execute(f"ATTACH ? AS {schema}", [uri])
            for schema in schemas:
                db.execute(f"PRAGMA {schema}.synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE")
            for schema, catalogue in zip(schemas, catalogues, strict=True):
                catalogue.joint = cast(sqlite3.Connection, _AttachedCatalogue(db, schema))
            yield
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise ReconError(
            f"Cannot commit to the stores in {catalogues[0].home.parent}: {error}. Nothing in them has changed. "
            "Check their disk and its permissions."
        ) from None
    finally:
        for catalogue in catalogues:
            catalogue.joint = None


class _AttachedCatalogue:
    """Runs statements that were written for one catalogue alone on one of several attached ones.

    `DELETE FROM facts` becomes `DELETE FROM store_1.facts`. A table that is left unqualified would silently be that of
    the first catalogue, so SQLite is told to refuse any statement that reaches into another.
    """

    def __init__(self, db: sqlite3.Connection, schema: str) -> None:
        self._db, self._schema = db, schema
        tables = [name for (name,) in db.execute(f"SELECT name FROM {schema}.sqlite_master WHERE type = 'table'")]
        self._table = re.compile(rf"\b(FROM|INTO|JOIN|UPDATE)\s+({'|'.join(tables)})\b")

    def execute(self, statement: str, values: Any = ()) -> sqlite3.Cursor:
        return self._db.execute(self._confine(statement), values)

    def executemany(self, statement: str, values: Any) -> sqlite3.Cursor:
        return self._db.executemany(self._confine(statement), values)

    def _confine(self, statement: str) -> str:
        self._db.set_authorizer(self._authorize)
        return self._table.sub(rf"\1 {self._schema}.\2", statement)

    def _authorize(self, action: int, table: str | None, column: str | None, schema: str | None, *_: object) -> int:
        return sqlite3.SQLITE_DENY if action in _TABLE_ACTIONS and schema != self._schema else sqlite3.SQLITE_OK
