"""What has changed in a PostgreSQL feed since a store last read it, and the checksums that show whether that was all.

A `Snapshot` is one read-only transaction, so that the rows and the checksums are of the same moment. Asking for changes
is only a short cut: it sees no deleted row, and a restore or a refreshed view can fool it. The checksum sees those.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import polars as pl

from recon.connectors.base import Chunk, Connector
from recon.connectors.postgres import (
    APPLICATION,
    BUILT_IN_TYPES,
    Postgres,
    Relation,
    build_select_list,
    fetch_row,
    quote_name,
    quote_text,
)
from recon.parallel import cached

ReadPosition = dict[str, Any]  # How far a table has been read. A store keeps this as the cursor of the feed.

DIGEST_COLUMN = "recon: digest"
BUCKETS = 2**16  # A line's bucket is the remainder of its digest.

_WAIT_FOR_OPEN_S = 1.0
_HASHES_RECORDS_FROM_VERSION = 140000
_COMPARABLE_XIDS = 2**31 - 2**27  # Further apart, 32-bit transaction ids no longer say which is older.
_CLOCKS = {"timestamptz": "now()", "timestamp": "localtimestamp", "date": "current_date"}
# Every user can see these columns, whoever owns the transaction. Prepared transactions have no process.
_OPEN_TRANSACTIONS = f"""
    SELECT pid || ':' || virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND datname = current_database()
        AND usesysid IS NOT NULL AND application_name <> '{APPLICATION}' AND pid <> pg_backend_pid()
    UNION ALL SELECT 'prepared' FROM pg_prepared_xacts WHERE database = current_database()
"""


class Checksum(NamedTuple):
    """How many lines there are, and the exact sum of their digests. A **digest** is the server's hash of a line."""

    lines: int = 0
    total: int = 0

    @classmethod
    def of(cls, digests: pl.Series) -> "Checksum":
        return cls(digests.count(), int(digests.cast(pl.Int128).sum()))

    def plus(self, other: "Checksum", sign: int = 1) -> "Checksum":
        return Checksum(self.lines + sign * other.lines, self.total + sign * other.total)


@contextmanager
def open_snapshot(database: Postgres, make: "Callable[..., Snapshot] | None" = None) -> Iterator["Snapshot"]:
    """`make` may give a subclass, from the arguments of `Snapshot`."""
    with database.connect() as cursor:
        with database.translate_driver_errors():
            snapshot = (make or Snapshot)(database, cursor, database.inspect(cursor))
        yield snapshot


class Snapshot:
    """A feed as it is when `begin` is called. Before that, it gives only its columns."""

    def __init__(self, database: Postgres, cursor: Any, relation: Relation) -> None:
        self.database, self.relation, self._cursor = database, relation, cursor
        self.position: ReadPosition = {}  # Where the next run's read is to start.
        self._digest, self._is_changed = "0", "true"

    def begin(self, columns: Sequence[str] | None, before: ReadPosition | None, read_as: str) -> None:
        """Start the transaction. The digest covers `columns`, or all of them.

        `read_as` stands for how rows are read. When it or the digest changes, every line counts as changed.
        """
        cursor, relation = self._cursor, self.relation
        with self.database.translate_driver_errors():
            version = int(fetch_row(cursor, "SELECT current_setting('server_version_num')")[0])
            digested = {
                name: relation.types[name] for name in sorted(columns or relation.types) if name != DIGEST_COLUMN
            }
            self._digest = _build_digest(digested, version)
            facts = (self._server, relation.oid, relation.sql, relation.watermark, read_as, self._digest)
            identity = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
            before = before if before and before.get("of") == identity else {}
            self._is_changed, position = self._begin_read(before)
        self.position = {**position, "of": identity}

    @cached
    def _server(self) -> list[object]:
        """This is asked before the transaction, which a refusal would end."""
        return _identify_server(self._cursor)

    def _begin_read(self, before: ReadPosition) -> tuple[str, ReadPosition]:
        return _begin_read(self._cursor, self.relation, before)

    def _select_lines(self, condition: str) -> Connector:
        return _Lines(self, condition)

    @property
    def reads_all_lines(self) -> bool:
        """Whether `changed_lines` gives every line, because nothing tells which have changed."""
        return self._is_changed == "true"

    def all_lines(self) -> Connector:
        return _Lines(self, "true")

    def changed_lines(self) -> Connector:
        """Return the lines written since the last read, and perhaps some that it gave already."""
        return self._select_lines(self._is_changed)

    def lines_in(self, buckets: Sequence[int]) -> Connector:
        listed = ",".join(str(int(bucket)) for bucket in buckets)
        return self._select_lines(f"{self._digest} & {BUCKETS - 1} IN (SELECT unnest('{{{listed}}}'::bigint[]))")

    def checksum(self) -> Checksum:
        with self.database.translate_driver_errors():
            lines, total = fetch_row(self._cursor, f"SELECT {self._sums} FROM {self.relation.sql}")
        return Checksum(lines, int(total or 0))

    def checksum_buckets(self) -> pl.DataFrame:
        """Return the `lines` and `total` of each `bucket` that has any. This takes about three times as long."""
        with self.database.translate_driver_errors():
            self._cursor.execute("SET LOCAL work_mem = '32MB'")  # The sums of all buckets then stay in memory.
            bucket = f"{self._digest} & {BUCKETS - 1} AS bucket"
            self._cursor.execute(f"SELECT {bucket}, {self._sums} FROM {self.relation.sql} GROUP BY 1")
            return pl.DataFrame(self._cursor.fetch_arrow_table()).cast({"total": pl.Int128})

    def read(self, columns: list[str] | None, condition: str) -> Iterator[Chunk]:
        relation = self.relation
        names = [name for name in columns or relation.types if name != DIGEST_COLUMN]
        listed = f"{build_select_list(relation.types, names)}, {self._digest} AS {quote_name(DIGEST_COLUMN)}"
        yield from self.database.read(self._cursor, f"SELECT {listed} FROM {relation.sql} WHERE {condition}")

    @property
    def _sums(self) -> str:
        return f"count(*) AS lines, sum({self._digest})::text AS total"


class _Lines(Connector):
    """Some lines of a snapshot, each with its digest."""

    has_plain_numbers = True

    def __init__(self, snapshot: Snapshot, condition: str) -> None:
        self._snapshot, self._condition, self.name = snapshot, condition, snapshot.database.name

    def schema(self) -> pl.Schema:
        return pl.Schema({**self._snapshot.relation.schema, DIGEST_COLUMN: pl.Int64()})

    def chunks(self, columns: list[str] | None, rows: int | None = None, by_file: bool = False) -> Iterator[Chunk]:
        return self._snapshot.read(columns, self._condition)


def _build_digest(types: dict[str, str], version: int) -> str:
    """Return the SQL for a line's digest.

    PostgreSQL's hashes are made for joins, so three things are added. A NUMERIC's hash ignores its sign. A collation
    may call different texts equal. And a record's hash is a weighted sum of its columns' hashes, so the total would
    not notice two lines swapping a value, were it not hashed once more.
    """
    values = []
    for name, kind in types.items():
        column = f"feed.{quote_name(name)}"
        if kind in ("numeric", "money"):
            values += [f"{column}::numeric", f"{column}::numeric < 0"]
        elif kind in BUILT_IN_TYPES and kind not in ("text", "varchar"):
            values.append(column)
        else:
            values.append(f'{column}::text COLLATE "C"')
    record = f"row({', '.join(values)})"
    if version < _HASHES_RECORDS_FROM_VERSION:
        return f'hashtextextended({record}::text COLLATE "C", 0)'
    return f"hashint8extended(hash_record_extended({record}, 0), 0)"


def _identify_server(cursor: Any) -> list[object]:
    """Return values that change when the database is another, since its transaction ids do too."""
    server: list[object] = [fetch_row(cursor, "SELECT oid::text FROM pg_database WHERE datname = current_database()")]
    with suppress(cursor.connection.Error):  # Some hosted servers keep these to themselves.
        server += fetch_row(
            cursor, "SELECT system_identifier, timeline_id FROM pg_control_system(), pg_control_checkpoint()"
        )
    return server


def _begin_read(cursor: Any, relation: Relation, before: ReadPosition) -> tuple[str, ReadPosition]:
    """Start the transaction, and return the condition on the lines to read, and the position after reading them."""
    kind, column = relation.types.get(relation.watermark or ""), f"feed.{quote_name(relation.watermark or '')}"
    by_transaction = kind in ("xid8", "xid") or relation.has_xmin
    found: tuple[str, ReadPosition] = "true", {}
    if kind and not by_transaction:  # This must see what has committed before the snapshot is taken.
        _begin(cursor, "READ COMMITTED")
        found = _select_by_stamp(cursor, relation.sql, column, _CLOCKS.get(kind), before)
        cursor.execute("COMMIT")
    _begin(cursor, "REPEATABLE READ")
    if by_transaction:
        found = _select_by_transaction(cursor, column if kind in ("xid8", "xid") else "feed.xmin", kind, before)
    return found


def _begin(cursor: Any, isolation: str) -> None:
    """Settings last only for the transaction, because a pool may hand the session on to another program."""
    cursor.execute(f"BEGIN READ ONLY ISOLATION LEVEL {isolation}")
    cursor.execute("SET LOCAL DateStyle = ISO")
    cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # It waits while the rows are matched.


def _select_by_transaction(
    cursor: Any, column: str, kind: str | None, before: ReadPosition
) -> tuple[str, ReadPosition]:
    """Select the rows written by transactions that the last read may have missed.

    Every transaction below the snapshot's `xmin` has ended, so the next read starts there.
    """
    oldest_open, upcoming = map(int, fetch_row(cursor, "SELECT pg_current_snapshot()::text")[0].split(":")[:2])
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
    floor = before.get("floor")
    condition = "true" if floor is None else f"{column} >= {quote_text(floor)}"
    # The order matters: the greatest stamp, then what is open, and only then the rows.
    greatest = f"CASE WHEN max({column}) > {clock} THEN {clock} ELSE max({column}) END" if clock else f"max({column})"
    high = fetch_row(cursor, f"SELECT ({greatest})::text FROM {relation} WHERE {condition}")[0] or floor
    still_open = _find_open_transactions(cursor)
    if fetch_row(cursor, "SELECT pg_is_in_recovery()")[0]:  # A standby cannot see what is open on the primary.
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
