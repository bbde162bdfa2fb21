"""A PostgreSQL table or query as a source, read through ADBC in one read-only transaction."""

import copy
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from recon.errors import ReconError, choices, first_line, require
from recon.feeds.sources.postgres_changes import APPLICATION, Position, Relation, begin, literal, one, quoted
from recon.feeds.sources.source import Source
from recon.threads import cached

_CONNECT_TIMEOUT_S = 30
_AS_THEY_ARE = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea"}
_MAY_BE_INFINITE = {"date", "timestamp", "timestamptz"}
_URI = re.compile(r"postgres(?:ql)?://(?:[^@/:]*(?::(?P<password>[^@/]*))?@)?[^@]*")


class Postgres(Source):
    """The data of a `Feed`. It needs only the right to SELECT.

    Args:
        uri: `postgresql://user:password@host/database`.
        table: A table or view, with its schema if need be.
        query: A SELECT, in place of `table`.
        watermark: The column that grows when a row is written. A store then asks only for what has changed.
    """

    def __init__(
        self, uri: str, *, table: str | None = None, query: str | None = None, watermark: str | None = None
    ) -> None:
        if not isinstance(uri, str) or not (parts := _URI.fullmatch(uri)):
            raise ReconError(
                "uri must look like postgresql://user:password@host/database, with any @ or / in the password "
                "written as %40 or %2F."
            )
        if (table is None) == (query is None):
            raise ReconError("Give either table or query.")
        if not all(isinstance(option, str | None) for option in (table, query, watermark)):
            raise ReconError("table, query and watermark must be text.")
        self._uri, self._table, self._query, self.watermark = uri, table, query, watermark
        self._secrets = [parts["password"] or "", *re.findall(r"password=([^&]*)", uri)]
        self.name = f"PostgreSQL table {table}" if table else "PostgreSQL query"
        self._is_incremental, self._read_as = False, ""
        self._before: Position | None = None
        self.position: Position | None = None  # After an incremental read: where the next is to start.

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def since(self, position: Position | None, read_as: str) -> "Postgres":
        """The rows written since an earlier read, and perhaps some that it gave already.

        `read_as` stands for how rows are read. When it changes, all are given: some may have been passed over.
        """
        later = copy.copy(self)
        vars(later).pop("_relation", None)  # The table may have been altered since.
        later._is_incremental, later._before, later._read_as = True, position, read_as
        return later

    def schema(self) -> pl.Schema:
        return self._relation.schema

    def scan(self) -> pl.LazyFrame:
        def source(columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: object) -> Iterator[Any]:
            for batch in self._batches(columns, rows):
                yield batch if predicate is None else batch.filter(predicate)

        return register_io_source(source, schema=self.schema())

    def _batches(self, columns: list[str] | None, limit: int | None) -> Iterator[pl.DataFrame]:
        relation = self._relation
        with self._cursor() as cursor:
            condition, position = begin(cursor, relation, self._before, self._is_incremental)
            listed = _listed(relation.types, columns or list(relation.types))
            cursor.execute(
                f"SELECT {listed} FROM {relation.sql} WHERE {condition} LIMIT {'ALL' if limit is None else limit}"
            )
            with cursor.fetch_record_batch() as batches:
                yield from map(pl.DataFrame, batches)
        # Should it be read twice, the earlier position is the one that loses nothing.
        self.position = self.position or position

    @cached
    def _relation(self) -> Relation:
        with self._cursor() as cursor:
            sql, kind, oid = f"({(self._query or '').strip().rstrip(';')}\n)", "", ""
            if self._table is not None:
                spellings = (".".join(map(quoted, self._table.split("."))), self._table)
                found = next(filter(None, (_described(cursor, name) for name in spellings)), None)
                if found is None:
                    raise ReconError(f"There is no {self.name}, or this user cannot see it. Check its name and schema.")
                sql, kind, oid = found
            sql += " AS feed"
            server = _server(cursor)
            cursor.execute("BEGIN READ ONLY")
            cursor.execute(f"SELECT * FROM {sql} LIMIT 0")
            types = {f.name: f.metadata[b"POSTGRESQL:type"].decode() for f in cursor.fetch_arrow_table().schema}
            cursor.execute(f"SELECT {_listed(types, list(types))} FROM {sql} LIMIT 0")
            schema = pl.DataFrame(cursor.fetch_arrow_table()).schema
        if self.watermark is not None and self.watermark not in types:
            raise ReconError(f"The {self.name} has no column {self.watermark!r}. {choices(self.watermark, types)}")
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
            reason = self._without_secrets(said[0]) if said else "the uri is not valid"
            raise ReconError(f"Cannot connect to read the {self.name}: {reason}. Check the uri.") from None
        try:
            with connection, connection.cursor() as cursor:
                cursor.execute(f"SET application_name = {literal(APPLICATION)}")
                yield cursor
        except (driver.Error, pa.ArrowException, OSError) as error:
            reason = self._without_secrets(first_line(error)).rpartition("ERROR:")[2].strip()
            raise ReconError(f"Cannot read the {self.name}: {reason}") from None

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = re.sub(rf"(?<!\w)({re.escape(secret)}|{re.escape(unquote(secret))})(?!\w)", "***", text)
        return text


def _described(cursor: Any, name: str) -> tuple[str, ...] | None:
    cursor.execute(
        f"SELECT oid::regclass::text, relkind::text, oid::text FROM pg_class WHERE oid = to_regclass({literal(name)})"
    )
    return next(iter(cursor.fetchall()), None)


def _server(cursor: Any) -> list[object]:
    """Changes when the database is another, or was restored: its transaction ids then say nothing of ours."""
    server: list[object] = [one(cursor, "SELECT oid::text FROM pg_database WHERE datname = current_database()")]
    with suppress(cursor.connection.Error):  # Some hosted servers keep these to themselves.
        server += one(cursor, "SELECT system_identifier, timeline_id FROM pg_control_system(), pg_control_checkpoint()")
    return server


def _listed(types: dict[str, str], columns: list[str]) -> str:
    """NUMERIC, and whatever Arrow has no type for, comes as text: exactly as the database holds it."""

    def value(column: str, kind: str) -> str:
        if kind in _MAY_BE_INFINITE:
            return f"CASE WHEN isfinite({column}) THEN {column} END"
        return column if kind in _AS_THEY_ARE else f"{column}{'::numeric' if kind == 'money' else ''}::text"

    return ", ".join(f"{value(f'feed.{quoted(name)}', types[name])} AS {quoted(name)}" for name in columns)
