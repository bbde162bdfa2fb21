"""A PostgreSQL table or query as a source, read through ADBC in read-only transactions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import polars as pl
import pyarrow as pa

from recon.connectors.base import Chunk, Connector
from recon.errors import ReconError, first_line, require, suggest_names
from recon.parallel import cached
from recon.paths import hide_secrets

APPLICATION = "recon reader"

_CONNECT_TIMEOUT_S = 30
_MAY_BE_INFINITE = {"date", "timestamp", "timestamptz"}
# Arrow has a type for each of these. All others are read as text.
BUILT_IN_TYPES = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea", *_MAY_BE_INFINITE}
_URI = re.compile(r"postgres(?:ql)?://(?:[^@/:]*(?::[^@/]*)?@)?[^@]*")


@dataclass(frozen=True)
class Relation:
    """What has been found out about a table, a view or a query before any of its rows are read."""

    sql: str  # For a FROM clause, where it is called `feed`.
    oid: str  # It is empty for a query.
    types: dict[str, str]  # PostgreSQL's, by column.
    schema: pl.Schema
    watermark: str | None
    has_xmin: bool  # Tables note which transaction wrote each row; views and queries do not.


class Database:
    """Connects to a server, and words its errors without the password. `task` follows "Cannot" in those."""

    def __init__(self, uri: str, task: str, application: str) -> None:
        if not isinstance(uri, str) or not _URI.fullmatch(uri):
            raise ReconError(
                "uri must look like postgresql://user:password@host/database, with any @ or / in the password "
                "written as %40 or %2F."
            )
        self._uri, self._task, self._application = uri, task, application

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """Give a cursor. What is done with it belongs within `translate_driver_errors`."""
        driver, uri = _import_driver(), self._uri
        if "connect_timeout=" not in uri:
            uri += f"{'&' if '?' in uri.rpartition('@')[2] else '?'}connect_timeout={_CONNECT_TIMEOUT_S}"
        try:
            connection = driver.connect(uri, autocommit=True)
        except driver.Error as error:
            # Other complaints are about the URI itself, and quote it.
            said = re.search(r"(connection to server|could not translate host).*", str(error))
            reason = self.hide_secrets(said[0]) if said else "the uri is not valid"
            raise ReconError(f"Cannot connect to {self._task}: {reason}. Check the uri.") from None
        cursor = connection.cursor()
        try:
            with self.translate_driver_errors():
                cursor.execute(f"SET application_name = {quote_text(self._application)}")
                cursor.execute("SET client_encoding = 'UTF8'")  # The driver takes any text for that.
            yield cursor
        finally:
            with suppress(driver.Error), connection:  # A connection that has broken may fail to close, too.
                cursor.close()

    @contextmanager
    def translate_driver_errors(self) -> Iterator[None]:
        try:
            yield
        except (_import_driver().Error, pa.ArrowException, OSError) as error:
            reason = self.hide_secrets(first_line(error)).rpartition("ERROR:")[2].strip()
            raise ReconError(f"Cannot {self._task}: {reason}") from None

    def hide_secrets(self, text: str) -> str:
        return hide_secrets(text, self._uri)


class Postgres(Connector, Database):
    """The data of a `Feed`. It needs only the right to SELECT.

    Args:
        uri: `postgresql://user:password@host/database`.
        table: A table or view, with its schema if need be.
        query: A SELECT, in place of `table`.
        watermark: The column that grows when a row is written. A store then asks only for what has changed.
        tie_out_days: A store checks its copy against the whole feed once in so many days. By default, every run does.
    """

    has_plain_numbers = True

    def __init__(
        self,
        uri: str,
        *,
        table: str | None = None,
        query: str | None = None,
        watermark: str | None = None,
        tie_out_days: int = 0,
    ) -> None:
        self.name = f"PostgreSQL table {table}" if table else "PostgreSQL query"
        Database.__init__(self, uri, task=f"read the {self.name}", application=APPLICATION)
        if (table is None) == (query is None):
            raise ReconError("Give either table or query.")
        if not all(isinstance(option, str | None) for option in (table, query, watermark)):
            raise ReconError("table, query and watermark must be text.")
        if type(tie_out_days) is not int or tie_out_days < 0:
            raise ReconError(f"tie_out_days must be a whole number of days, from 0 up, not {tie_out_days!r}.")
        self._table, self._query = table, query
        self.watermark, self.tie_out_days = watermark, tie_out_days

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def schema(self) -> pl.Schema:
        return self._relation.schema

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        relation = self._relation
        listed = build_select_list(relation.types, columns or list(relation.types))
        with self.connect() as cursor:
            with self.translate_driver_errors():
                cursor.execute("BEGIN READ ONLY")
            yield from self.read(cursor, f"SELECT {listed} FROM {relation.sql}")

    def read(self, cursor: Any, statement: str) -> Iterator[Chunk]:
        """Yield a statement's rows as the driver hands them over, about 16 MB at a time."""
        with self.translate_driver_errors():
            cursor.execute(statement)
            with cursor.fetch_record_batch() as batches:
                yield from (Chunk(pl.DataFrame(batch), [self.name]) for batch in batches)

    def inspect(self, cursor: Any) -> Relation:
        sql, kind, oid = f"({(self._query or '').strip().rstrip(';')}\n)", "", ""
        if self._table is not None:
            spellings = (".".join(map(quote_name, self._table.split("."))), self._table)
            found = next(filter(None, (_find_relation(cursor, name) for name in spellings)), None)
            if found is None:
                raise ReconError(f"There is no {self.name}, or this user cannot see it. Check its name and schema.")
            sql, kind, oid = found
        sql += " AS feed"
        cursor.execute("BEGIN READ ONLY")
        cursor.execute(f"SELECT * FROM {sql} LIMIT 0")
        types = {field.name: field.metadata[b"POSTGRESQL:type"].decode() for field in cursor.fetch_arrow_table().schema}
        cursor.execute(f"SELECT {build_select_list(types, list(types))} FROM {sql} LIMIT 0")
        schema = pl.DataFrame(cursor.fetch_arrow_table()).schema
        cursor.execute("ROLLBACK")
        if self.watermark is not None and self.watermark not in types:
            raise ReconError(
                f"The {self.name} has no column {self.watermark!r}. {suggest_names(self.watermark, types)}"
            )
        return Relation(sql, oid, types, schema, self.watermark, has_xmin=kind in ("r", "p", "m"))

    @cached
    def _relation(self) -> Relation:
        with self.connect() as cursor, self.translate_driver_errors():
            return self.inspect(cursor)


def fetch_row(cursor: Any, statement: str) -> tuple[Any, ...]:
    cursor.execute(statement)
    return cursor.fetchall()[0]


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def build_select_list(types: dict[str, str], columns: list[str]) -> str:
    """List the columns for a SELECT. NUMERIC, and whatever Arrow has no type for, comes as exact text."""

    def select_value(column: str, kind: str) -> str:
        if kind in _MAY_BE_INFINITE:
            return f"CASE WHEN isfinite({column}) THEN {column} END"
        return column if kind in BUILT_IN_TYPES else f"{column}{'::numeric' if kind == 'money' else ''}::text"

    return ", ".join(
        f"{select_value(f'feed.{quote_name(name)}', types[name])} AS {quote_name(name)}" for name in columns
    )


def _import_driver() -> ModuleType:
    return require("adbc_driver_postgresql.dbapi", "postgres", "Connecting to PostgreSQL")


def _find_relation(cursor: Any, name: str) -> tuple[str, ...] | None:
    """Return the SQL name, the kind and the oid of a table or view, or None if there is none of that name."""
    oid = f"to_regclass({quote_text(name)})"
    cursor.execute(f"SELECT oid::regclass::text, relkind::text, oid::text FROM pg_class WHERE oid = {oid}")
    return next(iter(cursor.fetchall()), None)
