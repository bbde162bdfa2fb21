"""Books that exercise every table, and what it means for two runs to be equal."""

import polars as pl
from polars.testing import assert_frame_equal

from recon.connectors.base import Size
from recon.engine.settings import Settings
from recon.execution.budget import Budget, Resources
from recon.execution.execute import Plan
from recon.execution.partitioned import spill_feeds
from recon.execution.workers import Workers
from tests.random_books import crowded_books

TABLES = ("matches", "exceptions", "rejected", "summary")


def flawed_books(seed, rows=150):
    """Crowded books in which some rows cannot be read."""
    amount = pl.when(pl.col("id") % 17 > 0).then("amount")
    names = pl.Series(["Acme", "Borealis", "Cobalt", "Dunmore", "Everest", "Fairlane", "Granite"])
    description = pl.format("{} order {}", pl.lit(names).gather(pl.col("id") % 7), 1000 + pl.col("id") % 60)
    return [side.with_columns(amount, description=description) for side in crowded_books(seed, rows)]


def assert_same(result, expected, tables=(*TABLES, "cases", "source", "target")):
    """The same columns, rows, ids and order."""
    for name in tables:
        assert_frame_equal(getattr(result, name).collect(), getattr(expected, name).collect())


def assert_same_files(folder, expected):
    for name in TABLES:
        assert_frame_equal(pl.read_parquet(folder / f"{name}.parquet"), getattr(expected, name).collect())


def partition_sizes(rows, folder, memory_limit=None):
    """The number of rows in each partition, when a frame is reconciled with itself."""
    plan, budget = (
        Plan.from_feeds(rows, rows, Settings.from_options()),
        Budget.measure(Resources(memory_limit=memory_limit)),
    )
    spilled = spill_feeds(plan.readers, [Size.of_frame(rows)] * 2, [(), ()], plan.schema, budget, Workers(folder))
    return sorted(partition.size.rows for partition in spilled.partitions)
