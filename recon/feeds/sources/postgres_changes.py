"""Asks PostgreSQL for the rows written since an earlier read, without losing those that commit late.

A transaction can stamp a row at 01:00 and commit at 03:00. A read at 02:00 that remembered only the
greatest stamp it saw would never ask for that row. So a position also remembers what was still open.
"""

import time
from dataclasses import dataclass
from typing import Any

import polars as pl

APPLICATION = "recon reader"
Position = dict[str, Any]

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
    sql: str  # For a FROM clause, where it is called `feed`.
    types: dict[str, str]  # PostgreSQL's, by column.
    schema: pl.Schema
    watermark: str | None
    partitioned: str | None  # The table's oid, if it has partitions.
    has_xmin: bool  # Tables note which transaction wrote each row; views and queries do not.
    identity: str  # A position taken under another says nothing here.


def begin(cursor: Any, relation: Relation, before: Position | None, is_incremental: bool) -> tuple[str, Position]:
    """Start the transaction. Returns the condition on the rows to read, and the position after reading them."""
    before = before if before and before.get("of") == relation.identity else {}
    kind, column = relation.types.get(relation.watermark or ""), f"feed.{quoted(relation.watermark or '')}"
    by_xid = kind in ("xid8", "xid") or relation.has_xmin
    # Stamps need each statement to see what has committed since the one before.
    cursor.execute(f"BEGIN READ ONLY ISOLATION LEVEL {'REPEATABLE READ' if by_xid else 'READ COMMITTED'}")
    position: Position = {}
    if not is_incremental or not (by_xid or kind):
        condition = "true"
    elif by_xid:
        condition, position = _by_transaction(cursor, column if kind in ("xid8", "xid") else "feed.xmin", kind, before)
        if relation.partitioned is not None:  # A partition that is attached brings rows that were written long ago.
            listed = f"SELECT array_agg(relid::oid)::text FROM pg_partition_tree({relation.partitioned})"
            position["partitions"] = one(cursor, listed)[0]
            if before:
                condition = f"({condition} OR feed.tableoid <> ALL({literal(before['partitions'])}::oid[]))"
    else:
        condition, position = _by_stamp(cursor, relation.sql, column, _CLOCKS.get(kind or ""), before)
    return condition, {**position, "of": relation.identity}


def _by_transaction(cursor: Any, column: str, kind: str | None, before: Position) -> tuple[str, Position]:
    """Every transaction below the snapshot's `xmin` has ended, so the next read starts there."""
    oldest_open, upcoming = map(int, one(cursor, "SELECT pg_current_snapshot()::text")[0].split(":")[:2])
    first = before.get("transaction")
    if first is None or not 0 <= upcoming - first < _COMPARABLE_XIDS:
        condition = "true"
    elif kind == "xid8":
        condition = f"({column} >= '{first}'::xid8 OR {column} IS NULL)"
    else:
        condition = f"age({column}) BETWEEN 0 AND age('{first % 2**32}'::xid)"
    return condition, {"transaction": oldest_open}


def _by_stamp(cursor: Any, relation: str, column: str, clock: str | None, before: Position) -> tuple[str, Position]:
    """A transaction stamps no lower than the greatest stamp from before it began. Those still open hold that floor."""
    cursor.execute("SET LOCAL DateStyle = ISO")
    floor = before.get("floor")
    condition = "true" if floor is None else f"{column} >= {literal(floor)}"
    # The order matters: the greatest stamp, then what is open, and only then the rows.
    greatest = f"CASE WHEN max({column}) > {clock} THEN {clock} ELSE max({column}) END" if clock else f"max({column})"
    high = one(cursor, f"SELECT ({greatest})::text FROM {relation} WHERE {condition}")[0] or floor
    still_open = _open_transactions(cursor)
    if one(cursor, "SELECT pg_is_in_recovery()")[0]:  # A standby cannot see what is open on the primary.
        return "true", {}

    # Those seen before keep their floor. The others began after the last read, and so are above its greatest stamp.
    held = before.get("open", [])
    if "prepared" in still_open or still_open.intersection(held):
        next_floor = floor
    else:
        next_floor = before.get("high") if still_open else high
    position = {"floor": next_floor, "high": high, "open": sorted(still_open)}
    return "true" if floor is None else f"({condition} OR {column} IS NULL)", position


def _open_transactions(cursor: Any) -> set[str]:
    """Those that outlast a short wait. On a busy server some are always open, but most only for a moment."""

    def open_now() -> set[str]:
        cursor.execute(_OPEN_TRANSACTIONS)
        return {name for (name,) in cursor.fetchall()}

    still_open, deadline = open_now(), time.monotonic() + _WAIT_FOR_OPEN_S
    while still_open and time.monotonic() < deadline:
        time.sleep(0.05)
        still_open = (now := open_now()) & still_open | now & {"prepared"}
    return still_open


def one(cursor: Any, statement: str) -> tuple[Any, ...]:
    cursor.execute(statement)
    return cursor.fetchall()[0]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
