"""A PostgreSQL table or query as a source, read through ADBC in one read-only transaction."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from recon.connectors.base import Chunk, Connector
from recon.errors import ReconError, first_line, require, suggest_names
from recon.parallel import cached
from recon.paths import hide_secrets

APPLICATION = "recon reader"
ReadPosition = dict[str, Any]  # How far a table has been read. A store keeps this as the cursor of the feed.

_WAIT_FOR_OPEN_S = 1.0
_COMPARABLE_XIDS = 2**31 - 2**27  # Further apart, 32-bit transaction ids no longer say which is older.
_CLOCKS = {"timestamptz": "now()", "timestamp": "localtimestamp", "date": "current_date"}
# Every user can see these columns, whoever owns the transaction. Prepared transactions have no process.
_OPEN_TRANSACTIONS = f"""
    SELECT pid || ':' || virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND datname = current_database()
        AND usesysid IS NOT NULL AND application_name <> '{APPLICATION}' AND pid <> pg_backend_pid()
    UNION ALL SELECT 'prepared' FROM pg_prepared_xacts WHERE database = current_database()
"""


@dataclass(frozen=True)
class Relation:
    """What has been found out about a table, a view or a query before any of its rows are read."""

    sql: str  # For a FROM clause, where it is called `feed`.
    types: dict[str, str]  # PostgreSQL's, by column.
    schema: pl.Schema
    watermark: str | None
    partitioned: str | None  # The table's oid, if it has partitions.
    has_xmin: bool  # Tables note which transaction wrote each row; views and queries do not.
    identity: str  # A position taken under another says nothing here.


def _begin_read(
    cursor: Any, relation: Relation, before: ReadPosition | None, is_incremental: bool
) -> tuple[str, ReadPosition]:
    """Start the transaction, and return the condition on the rows to read, and the position after reading them."""
    before = before if before and before.get("of") == relation.identity else {}
    kind, column = relation.types.get(relation.watermark or ""), f"feed.{_quote_name(relation.watermark or '')}"
    by_xid = kind in ("xid8", "xid") or relation.has_xmin
    # Stamps need each statement to see what has committed since the one before.
    cursor.execute(f"BEGIN READ ONLY ISOLATION LEVEL {'REPEATABLE READ' if by_xid else 'READ COMMITTED'}")
    position: ReadPosition = {}
    if not is_incremental or not (by_xid or kind):
        condition = "true"
    elif by_xid:
        condition, position = _select_by_transaction(
            cursor, column if kind in ("xid8", "xid") else "feed.xmin", kind, before
        )
        if relation.partitioned is not None:  # A partition that is attached brings rows that were written long ago.
            listed = f"SELECT array_agg(relid::oid)::text FROM pg_partition_tree({relation.partitioned})"
            position["partitions"] = _fetch_row(cursor, listed)[0]
            if before:
                condition = f"({condition} OR feed.tableoid <> ALL({_quote_text(before['partitions'])}::oid[]))"
    else:
        condition, position = _select_by_stamp(cursor, relation.sql, column, _CLOCKS.get(kind or ""), before)
    return condition, {**position, "of": relation.identity}


def _select_by_transaction(
    cursor: Any, column: str, kind: str | None, before: ReadPosition
) -> tuple[str, ReadPosition]:
    """Select the rows written by transactions that the last read may have missed.

    Every transaction below the snapshot's `xmin` has ended, so the next read starts there.
    """
    oldest_open, upcoming = map(int, _fetch_row(cursor, "SELECT pg_current_snapshot()::text")[0].split(":")[:2])
    first = before.get("transaction")
    if first is None or not 0 <= upcoming - first < _COMPARABLE_XIDS:
        condition = "true"
    elif kind == "xid8":
        condition = f"({column} >= '{first}'::xid8 OR {column} IS NULL)"
    else:
        condition = f"age({column}) BETWEEN 0 AND age('{first % 2**32}'::xid)"
    return condition, {"transaction": oldest_open}


def _select_by_stamp(
    cursor: Any, relation: str, column: str, clock: str | None, before: ReadPosition
) -> tuple[str, ReadPosition]:
    """Select the rows whose watermark is at or above a floor, below which no transaction can still commit.

    A transaction stamps no lower than the greatest stamp from before it began, so those still open hold the floor down.

    | Transactions that are open now           | The next read starts from          |
    | ---------------------------------------- | ---------------------------------- |
    | None                                     | This read's greatest stamp         |
    | Only some that began since the last read | The last read's greatest stamp     |
    | An older one, or a prepared one          | The same floor as this read        |
    """
    cursor.execute("SET LOCAL DateStyle = ISO")
    floor = before.get("floor")
    condition = "true" if floor is None else f"{column} >= {_quote_text(floor)}"
    # The order matters: the greatest stamp, then what is open, and only then the rows.
    greatest = f"CASE WHEN max({column}) > {clock} THEN {clock} ELSE max({column}) END" if clock else f"max({column})"
    high = _fetch_row(cursor, f"SELECT ({greatest})::text FROM {relation} WHERE {condition}")[0] or floor
    still_open = _find_open_transactions(cursor)
    if _fetch_row(cursor, "SELECT pg_is_in_recovery()")[0]:  # A standby cannot see what is open on the primary.
        return "true", {}

    # Those seen before keep their floor. The others began after the last read, and so are above its greatest stamp.
    held = before.get("open", [])
    if "prepared" in still_open or still_open.intersection(held):
        next_floor = floor
    else:
        next_floor = before.get("high") if still_open else high
    position = {"floor": next_floor, "high": high, "open": sorted(still_open)}
    return "true" if floor is None else f"({condition} OR {column} IS NULL)", position


def _find_open_transactions(cursor: Any) -> set[str]:
    """Return the transactions that are still open after a short wait. On a busy server, most last only a moment."""

    def list_open() -> set[str]:
        cursor.execute(_OPEN_TRANSACTIONS)
        return {name for (name,) in cursor.fetchall()}

    still_open, deadline = list_open(), time.monotonic() + _WAIT_FOR_OPEN_S
    while still_open and time.monotonic() < deadline:
        time.sleep(0.05)
        still_open = list_open() & (still_open | {"prepared"})
    return still_open


def _fetch_row(cursor: Any, statement: str) -> tuple[Any, ...]:
    cursor.execute(statement)
    return cursor.fetchall()[0]


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


_CONNECT_TIMEOUT_S = 30
_AS_THEY_ARE = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea"}
_MAY_BE_INFINITE = {"date", "timestamp", "timestamptz"}
_URI = re.compile(r"postgres(?:ql)?://(?:[^@/:]*(?::[^@/]*)?@)?[^@]*")


class Postgres(Connector):
    """The data of a `Feed`. It needs only the right to SELECT.

    Args:
        uri: `postgresql://user:password@host/database`.
        table: A table or view, with its schema if need be.
        query: A SELECT, in place of `table`.
        watermark: The column that grows when a row is written. A store then asks only for what has changed.
    """

    has_plain_numbers = True

    def __init__(
        self, uri: str, *, table: str | None = None, query: str | None = None, watermark: str | None = None
    ) -> None:
        if not isinstance(uri, str) or not _URI.fullmatch(uri):
            raise ReconError(
                "uri must look like postgresql://user:password@host/database, with any @ or / in the password "
                "written as %40 or %2F."
            )
        if (table is None) == (query is None):
            raise ReconError("Give either table or query.")
        if not all(isinstance(option, str | None) for option in (table, query, watermark)):
            raise ReconError("table, query and watermark must be text.")
        self._uri, self._table, self._query, self.watermark = uri, table, query, watermark
        self.name = f"PostgreSQL table {table}" if table else "PostgreSQL query"
        self._is_incremental, self._read_as = False, ""
        self._before: ReadPosition | None = None
        self.read_position: ReadPosition | None = None  # After an incremental read: where the next is to start.

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def since(self, position: ReadPosition | None, read_as: str) -> "Postgres":
        """Return a connector for the rows written since an earlier read, and perhaps some that it gave already.

        `read_as` stands for how rows are read. When it changes, all are given: some may have been passed over.
        """
        # This is a new connector, because the table may have been altered since.
        later = Postgres(self._uri, table=self._table, query=self._query, watermark=self.watermark)
        later._is_incremental, later._before, later._read_as = True, position, read_as
        return later

    def schema(self) -> pl.Schema:
        return self._relation.schema

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        """Yield the rows as the driver hands them over, about 16 MB at a time."""
        relation = self._relation
        with self._cursor() as cursor:
            condition, position = _begin_read(cursor, relation, self._before, self._is_incremental)
            listed = _build_select_list(relation.types, columns or list(relation.types))
            cursor.execute(f"SELECT {listed} FROM {relation.sql} WHERE {condition}")
            with cursor.fetch_record_batch() as batches:
                yield from (Chunk(pl.DataFrame(batch), [self.name]) for batch in batches)
        # Should it be read twice, the earlier position is the one that loses nothing.
        self.read_position = self.read_position or position

    @cached
    def _relation(self) -> Relation:
        with self._cursor() as cursor:
            sql, kind, oid = f"({(self._query or '').strip().rstrip(';')}\n)", "", ""
            if self._table is not None:
                spellings = (".".join(map(_quote_name, self._table.split("."))), self._table)
                found = next(filter(None, (_find_relation(cursor, name) for name in spellings)), None)
                if found is None:
                    raise ReconError(f"There is no {self.name}, or this user cannot see it. Check its name and schema.")
                sql, kind, oid = found
            sql += " AS feed"
            server = _identify_server(cursor)
            cursor.execute("BEGIN READ ONLY")
            cursor.execute(f"SELECT * FROM {sql} LIMIT 0")
            types = {f.name: f.metadata[b"POSTGRESQL:type"].decode() for f in cursor.fetch_arrow_table().schema}
            cursor.execute(f"SELECT {_build_select_list(types, list(types))} FROM {sql} LIMIT 0")
            schema = pl.DataFrame(cursor.fetch_arrow_table()).schema
        if self.watermark is not None and self.watermark not in types:
            raise ReconError(
                f"The {self.name} has no column {self.watermark!r}. {suggest_names(self.watermark, types)}"
            )
        identity = hashlib.sha256(repr((server, oid, sql, self.watermark, self._read_as)).encode()).hexdigest()[:16]
        return Relation(
            sql, types, schema, self.watermark, oid if kind == "p" else None, kind in ("r", "p", "m"), identity
        )

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        driver = require("adbc_driver_postgresql.dbapi", "postgres", "Reading from PostgreSQL")
        uri = self._uri
        if "connect_timeout=" not in uri:
            uri += f"{'&' if '?' in uri.rpartition('@')[2] else '?'}connect_timeout={_CONNECT_TIMEOUT_S}"
        try:
            connection = driver.connect(uri, autocommit=True)
        except driver.Error as error:
            # Other complaints are about the URI itself, and quote it.
            said = re.search(r"(connection to server|could not translate host).*", str(error))
            reason = self.hide_secrets(said[0]) if said else "the uri is not valid"
            raise ReconError(f"Cannot connect to read the {self.name}: {reason}. Check the uri.") from None
        try:
            with connection, connection.cursor() as cursor:
                cursor.execute(f"SET application_name = {_quote_text(APPLICATION)}")
                yield cursor
        except (driver.Error, pa.ArrowException, OSError) as error:
            reason = self.hide_secrets(first_line(error)).rpartition("ERROR:")[2].strip()
            raise ReconError(f"Cannot read the {self.name}: {reason}") from None

    def hide_secrets(self, text: str) -> str:
        return hide_secrets(text, self._uri)


def _find_relation(cursor: Any, name: str) -> tuple[str, ...] | None:
    """Return the SQL name, the kind and the oid of a table or view, or None if there is none of that name."""
    oid = f"to_regclass({_quote_text(name)})"
    cursor.execute(f"SELECT oid::regclass::text, relkind::text, oid::text FROM pg_class WHERE oid = {oid}")
    return next(iter(cursor.fetchall()), None)


def _identify_server(cursor: Any) -> list[object]:
    """Return values that change when the database is another or was restored, since its transaction ids do too."""
    server: list[object] = [_fetch_row(cursor, "SELECT oid::text FROM pg_database WHERE datname = current_database()")]
    with suppress(cursor.connection.Error):  # Some hosted servers keep these to themselves.
        server += _fetch_row(
            cursor, "SELECT system_identifier, timeline_id FROM pg_control_system(), pg_control_checkpoint()"
        )
    return server


def _build_select_list(types: dict[str, str], columns: list[str]) -> str:
    """List the columns for a SELECT. NUMERIC, and whatever Arrow has no type for, comes as exact text."""

    def select_value(column: str, kind: str) -> str:
        if kind in _MAY_BE_INFINITE:
            return f"CASE WHEN isfinite({column}) THEN {column} END"
        return column if kind in _AS_THEY_ARE else f"{column}{'::numeric' if kind == 'money' else ''}::text"

    return ", ".join(
        f"{select_value(f'feed.{_quote_name(name)}', types[name])} AS {_quote_name(name)}" for name in columns
    )
