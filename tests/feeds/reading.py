"""Short ways to read a feed and look at what came out."""

from datetime import date
from decimal import Decimal

import polars as pl
from polars.testing import assert_frame_equal

from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows, Reader

DAY = date(2026, 3, 2)


def read(data, scale=4, batch_rows=3, **options):
    """A feed's reading. Reading it in batches must give the very same."""
    reader = Reader(Feed(data, **options), "target", scale, {})
    whole, batches = reader.read_all(reader.input_schema.names()), list(reader.read(batch_rows))
    for table in ("valid", "rejected", "skipped"):
        assert_frame_equal(pl.concat(getattr(batch, table) for batch in batches), getattr(whole, table))
    for table in ("controls", "balances"):
        ours, theirs = getattr(whole, table), getattr(batches[-1], table)
        assert (ours is None and theirs is None) or ours.equals(theirs), (ours, theirs)
    assert sum(batch.rows for batch in batches) == whole.rows == whole.valid.height + whole.rejected.height
    assert not whole.rows or FeedRows.concat(batches).describe() == whole.describe()
    assert whole.input.height == whole.rows + whole.describe()["rows_filtered"]
    assert dict(whole.input.schema) in (dict(reader.input_schema), {**reader.input_schema, **reader.coded})
    return whole


def column(name, values, dtype=None, **options):
    """Read one column, with good values in the others."""
    values = values if isinstance(values, pl.Series) else pl.Series(values, dtype=dtype)
    others = {"reference": "A1", "amount": 1, "date": DAY}
    frame = values.to_frame(name).with_columns(pl.lit(v).alias(n) for n, v in others.items() if n != name)
    return read(frame, batch_rows=max(3, len(values) // 2), **options)


def by_row(reading, name):
    """A column of the valid rows, with None for each rejected row."""
    values = dict(reading.valid.select("row", name).rows()) | dict.fromkeys(reading.rejected["row"])
    return [values[row] for row in sorted(values)]


def amounts(reading, scale=4):
    """As text without trailing zeros."""
    units = by_row(reading, "amount")
    return [None if unit is None else f"{Decimal(unit).scaleb(-scale).normalize():f}" for unit in units]


def days(reading):
    return [day and day.isoformat() for day in by_row(reading, "date")]


def skipped(reading):
    return dict(reading.skipped.select("line", "text").rows())


def controls(reading):
    """The kind, the figure stated, the figure found and the line of each control."""
    rows = [] if reading.controls is None else reading.controls.select("kind", "stated", "found", "line").rows()
    return [(kind, f"{stated.normalize():f}", f"{found.normalize():f}", line) for kind, stated, found, line in rows]
