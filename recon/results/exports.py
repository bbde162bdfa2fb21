"""A table on its way to a database: its rows and, for a store's, how to find what has changed since it was sent."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from recon.results.tables import Tables
from recon.schema import UNMATCHED

WRITTEN_TABLES = ("matches", "exceptions", "cases", "rejected", "skipped", "controls", "summary")


@dataclass(frozen=True)
class Changes:
    """What brings a copy of a table up to date: first the keys that go, and then the rows that come."""

    removed: pl.DataFrame
    added: Iterable[pl.DataFrame]
    rows_after: int | None = None  # How many rows the table then has, where that is known without counting.


@dataclass(frozen=True)
class Ages:
    """Columns that count the days up to a store's day. A view works them out, so that no row changes overnight."""

    day_table: str  # The table of one row whose `as_of` is that day.
    since: Mapping[str, str]  # For each such column, the date column that it counts from.
    never_negative: Sequence[str] = ()


@dataclass(frozen=True)
class Export:
    """One table. `read` and `find_changes` do the work, so a table costs nothing until one of them is called.

    The database keeps `position` with the rows. Next time, `find_changes` is given that text, and returns None if it
    cannot tell what has changed since. The table is then sent whole.
    """

    name: str
    schema: Mapping[str, pl.DataType]
    read: Callable[[], Iterable[pl.DataFrame]]
    key: Sequence[str] = ()  # The columns that name a row. None is ever null, and the last is a whole number.
    position: str | None = None
    find_changes: Callable[[str], Changes | None] = lambda position: None
    ages: Ages | None = None
    rows_expected: int = 0  # For the progress bar: about how many rows `read` gives, if they may be many.

    @classmethod
    def from_frame(cls, name: str, rows: pl.DataFrame | pl.LazyFrame) -> "Export":
        """Return a table that is sent whole each time."""
        return cls(name, rows.collect_schema(), rows.lazy().collect_batches)


def list_whole_tables(tables: Tables, prefix: str = "") -> list[Export]:
    """Prove the tables of a one-off run, and return them with `prefix` before their names."""
    tables.prove()
    written = {name: tables.table_to_write(name) for name in WRITTEN_TABLES}
    return [
        Export(prefix + name, schema, partial(tables.evaluate, rows), rows_expected=estimate_rows(tables, name))
        for name, (rows, schema) in written.items()
    ]


def estimate_rows(tables: Tables, name: str) -> int:
    """Return how many rows the matches or the exceptions have, and 0 for any other table."""
    statuses = {"matches": ["matched"], "exceptions": UNMATCHED}.get(name)
    return tables.totals.rows(*statuses) if statuses else 0
