"""Writes tables to PostgreSQL, all in one transaction.

Each table carries a **mark** as its comment. The mark says that the table is recon's, which columns recon gave it, and
how far its rows go. It is committed with the rows, dumped with them and dropped with them, so the two cannot disagree.

| The table                                                      | Is                                           |
| -------------------------------------------------------------- | -------------------------------------------- |
| Does not exist                                                 | Created, and sent whole                      |
| Has no mark                                                    | Left alone, and nothing at all is written    |
| Lacks a column, or has one of another type                     | Altered, and sent whole                      |
| Has been emptied, or is at a position that the store never had | Sent whole                                   |
| Is at an earlier position of the store                         | Sent the changes since                       |

Rows are deleted, and the table stays. So people's grants, indexes and views stay too, and readers never have to wait.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from recon import tuning
from recon.connectors.postgres import Database, fetch_row, quote_name, quote_text
from recon.errors import ReconError, translate_errors
from recon.options import validate_options
from recon.paths import redact_url
from recon.results.exports import Changes, Export
from recon.results.sql_types import convert_rows, name_sql_type
from recon.stages import count_done, expect_rows, timed_stage

MAX_NAME_BYTES = 63  # PostgreSQL would cut a longer name short, and two might become one.
MAX_LOCK_WAIT_S = 60

_MARK = "Written by recon, which reads this comment: "
_STORED = "_stored"  # Ends the name of the table behind a view.


@dataclass(frozen=True)
class PostgresSink:
    """A database that takes each table as `schema.prefixNAME`. The schema is by default the user's current one."""

    uri: str = field(repr=False)
    schema: str | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        validate_options(self)
        self._open_database()
        _check_names([self.prefix + "exceptions" + _STORED, *([] if self.schema is None else [self.schema])])

    @property
    def place(self) -> str:
        """The server and database, without the user or the password."""
        return redact_url(self.uri)

    def write(self, exports: Sequence[Export]) -> None:
        """Bring all the tables up to date, or none."""
        _check_names(self.prefix + it.name + (_STORED if it.ages else "") for it in exports)
        _check_names(column for it in exports for column in it.schema)
        database = self._open_database()
        with timed_stage("export"), database.connect() as cursor, database.translate_driver_errors():
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            cursor.execute(f"SET LOCAL lock_timeout = '{MAX_LOCK_WAIT_S}s'")
            writer = _Writer(cursor, self._enter_schema(cursor), self.prefix)
            with translate_errors(lambda reason: f"Cannot write to {self.place}: {database.hide_secrets(reason)}"):
                for export in exports:
                    writer.write_table(export)
            for export in exports:
                writer.write_view(export)
            cursor.execute("COMMIT")

    def _open_database(self) -> Database:
        return Database(self.uri, task=f"write the tables to {self.place}", application="recon writer")

    def _enter_schema(self, cursor: Any) -> str:
        """Wait for any other run that writes these tables, and return their schema, which is created if need be."""
        schema = self.schema or fetch_row(cursor, "SELECT current_schema()::text")[0]
        if schema is None:
            raise ReconError(f"The user has no current schema in {self.place}. Give one as schema in [output].")
        lock = f"hashtext('recon'), hashtext({quote_text(f'{schema}.{self.prefix}')})"
        fetch_row(cursor, f"SELECT pg_advisory_xact_lock({lock})::text")
        if not fetch_row(cursor, f"SELECT count(*) FROM pg_namespace WHERE nspname = {quote_text(schema)}")[0]:
            cursor.execute(f"CREATE SCHEMA {quote_name(schema)}")
        return schema


@dataclass(frozen=True)
class _Mark:
    """The names of these fields are stored in databases, and must never change."""

    columns: Sequence[str] = ()
    key: Sequence[str] = ()
    position: str | None = None
    rows: int = 0


@dataclass(frozen=True)
class _Relation:
    """A table or view of recon's, as the database has it."""

    is_view: bool
    mark: _Mark
    types: Mapping[str, str]  # By column, in their order. People may have added some.


class _Writer:
    """The statements of one transaction."""

    def __init__(self, cursor: Any, schema: str, prefix: str) -> None:
        self._cursor, self._schema, self._prefix = cursor, schema, prefix

    def write_table(self, export: Export) -> None:
        name = export.name + (_STORED if export.ages else "")
        schema = {it: dtype for it, dtype in export.schema.items() if not export.ages or it not in export.ages.since}
        types = {column: name_sql_type(dtype) for column, dtype in schema.items()}
        found, rows = self._find(name), None
        if found is not None and (found.is_view or list(found.mark.key) != list(export.key)):
            self._drop(name, found)
            found = None
        if found is None:
            columns = ", ".join(f"{quote_name(column)} {kind}" for column, kind in types.items())
            self._cursor.execute(f"CREATE TABLE {self._quote(name)} ({columns})")
        elif types == {column: found.types.get(column) for column in found.mark.columns}:
            rows = self._send_changes(name, schema, export, found.mark)
        if rows is None:
            if found is not None:
                self._cursor.execute(f"DELETE FROM {self._quote(name)}")
                self._alter(name, export, found, types)
            expect_rows(export.rows_expected)
            rows = self._insert(name, schema, export.read())
        if found is None and export.key:  # Building the index now is quicker than keeping it up during the load.
            self._cursor.execute(f"ALTER TABLE {self._quote(name)} ADD PRIMARY KEY ({_list_names(export.key)})")
        self._set_mark("TABLE", name, _Mark(list(types), export.key, export.position, rows))

    def write_view(self, export: Export) -> None:
        """Show a stored table with its ages. A view that has all its columns is left as it is."""
        if export.ages is None:
            return
        found = self._find(export.name)
        if found is not None and not found.is_view:
            self._drop(export.name, found)
            found = None
        # A view can gain columns only at its end.
        columns = list(dict.fromkeys([*(found.types if found else ()), *export.schema]))
        if found is not None and columns == list(found.types):
            return
        values = {column: quote_name(column) for column in columns}
        for column, since in export.ages.since.items():
            days = f"(SELECT as_of FROM {self._quote(export.ages.day_table)}) - {quote_name(since)}"
            values[column] = f"greatest({days}, 0)" if column in export.ages.never_negative else days
        listed = ", ".join(f"{value} AS {quote_name(column)}" for column, value in values.items())
        view, stored = self._quote(export.name), self._quote(export.name + _STORED)
        self._cursor.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT {listed} FROM {stored}")
        self._set_mark("VIEW", export.name, _Mark(columns))

    def _send_changes(self, name: str, schema: Mapping[str, pl.DataType], export: Export, mark: _Mark) -> int | None:
        """Return how many rows the table then has, or None if changes cannot make it right."""
        if mark.position is None:
            return None
        has_rows = fetch_row(self._cursor, f"SELECT EXISTS (SELECT FROM {self._quote(name)})")[0]
        changes = export.find_changes(mark.position) if has_rows else None
        if changes is None:
            return None
        rows = mark.rows - self._delete(name, changes) + self._insert(name, schema, changes.added)
        return rows if changes.rows_after in (None, rows) else None

    def _delete(self, name: str, changes: Changes) -> int:
        """Delete by lists of numbers, which the server looks up in the key's index. Return how many rows went."""
        *labels, number = changes.removed.columns
        deleted = 0
        for keys in changes.removed.iter_slices(tuning.EXPORT_BATCH_ROWS):
            for part in keys.partition_by(labels) if labels else [keys]:
                numbers = part[number].cast(pl.Int64).cast(pl.String).str.join(",").item()
                tests = [f"{quote_name(label)} = {quote_text(part[label][0])}" for label in labels]
                tests.append(f"{quote_name(number)} = ANY('{{{numbers}}}'::bigint[])")
                gone = f"DELETE FROM {self._quote(name)} WHERE {' AND '.join(tests)} RETURNING 1"
                deleted += fetch_row(self._cursor, f"WITH gone AS ({gone}) SELECT count(*) FROM gone")[0]
        return deleted

    def _insert(self, name: str, schema: Mapping[str, pl.DataType], batches: Iterable[pl.DataFrame]) -> int:
        inserted = 0
        for batch in batches:
            for rows in batch.iter_slices(tuning.EXPORT_BATCH_ROWS):
                table = convert_rows(rows, schema)
                self._cursor.adbc_ingest(self._prefix + name, table, mode="append", db_schema_name=self._schema)
                inserted += rows.height
                count_done(rows.height)
        return inserted

    def _alter(self, name: str, export: Export, found: _Relation, types: Mapping[str, str]) -> None:
        """Give an emptied table its new columns. Those that people have added to it stay."""
        own = [column for column in found.types if column in found.mark.columns or column in types]
        steps = [f"DROP {quote_name(column)}" for column in own if column not in types]
        steps += [
            f"ALTER {quote_name(column)} TYPE {types[column]} USING NULL"
            for column in own
            if found.types[column] != types.get(column, found.types[column])
        ]
        if steps and export.ages and (view := self._find(export.name)):
            self._drop(export.name, view)
        steps += [f"ADD {quote_name(column)} {kind}" for column, kind in types.items() if column not in found.types]
        if steps:
            self._cursor.execute(f"ALTER TABLE {self._quote(name)} {', '.join(steps)}")

    def _find(self, name: str) -> _Relation | None:
        """Return what has this name, if anything. Raise unless it is recon's."""
        oid = f"to_regclass({quote_text(self._quote(name))})"
        self._cursor.execute(f"SELECT relkind::text, obj_description(oid, 'pg_class') FROM pg_class WHERE oid = {oid}")
        found = self._cursor.fetchall()
        if not found:
            return None
        kind, comment = found[0]
        mark = _read_mark(comment or "", self._prefix + name)
        if mark is None or kind not in ("r", "v"):
            raise ReconError(
                f"The output would overwrite the table {self._quote(name)}, which recon did not write, or whose "
                "comment has been changed. Give another schema or prefix in [output], or drop that table."
            )
        self._cursor.execute(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return _Relation(kind == "v", mark, dict(self._cursor.fetchall()))

    def _drop(self, name: str, found: _Relation) -> None:
        """This fails if someone's view depends on it, since that is not recon's to drop."""
        self._cursor.execute(f"DROP {'VIEW' if found.is_view else 'TABLE'} {self._quote(name)}")

    def _set_mark(self, kind: str, name: str, mark: _Mark) -> None:
        comment = _MARK + json.dumps({"name": self._prefix + name, **asdict(mark)})
        self._cursor.execute(f"COMMENT ON {kind} {self._quote(name)} IS {quote_text(comment)}")

    def _quote(self, name: str) -> str:
        return f"{quote_name(self._schema)}.{quote_name(self._prefix + name)}"


def _read_mark(comment: str, name: str) -> _Mark | None:
    """A table that someone has renamed, as to keep last month's, has become theirs."""
    try:
        stored = json.loads(comment.removeprefix(_MARK))
        is_own = comment.startswith(_MARK) and stored["name"] == name
        return _Mark(**{it: stored[it] for it in _Mark.__dataclass_fields__}) if is_own else None
    except (ValueError, KeyError, TypeError):
        return None


def _list_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_name, names))


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if not 0 < len(name.encode()) <= MAX_NAME_BYTES or "\0" in name:
            raise ReconError(
                f"PostgreSQL cannot take the name {name!r}. It must have 1 to {MAX_NAME_BYTES} bytes, and no NUL."
            )
