"""A partitioned run gives the tables of an in-memory run."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.engine import Settings
from recon.partitions import Resources, Stored, partitioned
from recon.plan import Plan
from tests.ledgers import ledger
from tests.partitions.comparing import assert_same, assert_same_files, flawed_books

RULES = [
    recon.Pair(),
    recon.Pair(days=3),
    recon.Pair(days=(0, 5)),
    recon.Group(days=2),
]


def both_ways(source, target, tmp_path, resources=None, **options):
    result = recon.reconcile(source, target, **options, **(resources or {"memory_limit": 1}))
    expected = recon.reconcile(source, target, **options)
    assert isinstance(result.tables(), Stored)
    assert_same(result, expected)
    result.write_parquet(tmp_path / "out")
    assert_same_files(tmp_path / "out", expected)
    return result


@pytest.mark.parametrize("seed", range(30))
def test_random_books_rules_and_scopes(seed, tmp_path):
    rng = random.Random(seed)
    source, target = flawed_books(seed)
    if rng.random() < 0.3:
        source, target = source.drop("id"), target.drop("id").lazy()
    rules, by = rng.sample(RULES, rng.randrange(5)), rng.choice([None, None, "account", ["account", "currency"]])
    with ThreadPoolExecutor(2) as executor:
        both_ways(source, target, tmp_path, {"executor": executor} if seed % 2 else None, rules=rules, by=by)


@pytest.mark.parametrize("form", ["frame", "query", "parquet", "scan", "csv", "arrow"])
def test_many_batches_of_each_form_of_input(form, small_steps, tmp_path):
    sides = []
    for number, side in enumerate(flawed_books(3, rows=600)):
        side.write_parquet(parquet := tmp_path / f"{number}.parquet")
        side.write_csv(csv := tmp_path / f"{number}.csv")
        forms = {"frame": side, "query": side.lazy().reverse(), "parquet": parquet, "scan": pl.scan_parquet(parquet)}
        sides.append((forms | {"csv": csv, "arrow": side.to_arrow()})[form])
    both_ways(*sides, tmp_path, {"memory_limit": "300kB"}, by="account")


@pytest.mark.parametrize(
    "dtypes",
    [
        (pl.Int32, pl.Int64),
        (pl.Int64, pl.String),
        (pl.Float64, pl.Int64),
        (pl.Categorical, pl.String),
        (pl.Categorical, pl.Categorical),
        (pl.Enum(["0", "1", "2"]), pl.Enum(["0", "1", "2"])),
        (pl.Decimal(9, 0), pl.Decimal(9, 2)),
        (pl.Date, pl.Date),
    ],
    ids=str,
)
def test_ids_and_scopes_of_any_dtypes(dtypes, tmp_path):
    def typed(side, dtype):
        number = pl.col("id") % 3
        values = (number.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else number).cast(dtype)
        return side.with_columns(id=values, account=pl.when(pl.col("account").is_not_null()).then(values))

    both_ways(*map(typed, flawed_books(3), dtypes), tmp_path, by="account")


def test_an_empty_side_and_no_currency(tmp_path):
    rows = ledger("a INV-1 10 0", "b _ 5 0").drop("currency")
    both_ways(rows, rows.clear(), tmp_path)
    with ThreadPoolExecutor(1) as executor:
        both_ways(rows.clear(), rows.clear().lazy(), tmp_path, {"executor": executor})


def test_expressions_that_look_across_rows_see_the_whole_feed(tmp_path):
    source, target = flawed_books(3)
    feed = recon.Feed(source, reference=pl.col("reference").shift(), id=pl.int_range(pl.len()).reverse())
    with ThreadPoolExecutor(2) as executor:
        both_ways(feed, target, tmp_path, {"executor": executor})


def test_keyless_rows_spread_over_the_partitions():
    rows = pl.select(amount=pl.int_range(4000), date=date(2026, 3, 1), reference=pl.lit("N/A"))
    with partitioned(Plan.of(rows, rows, Settings.of()), Resources()) as partitions:
        sizes = [partition.size.rows for partition in partitions]
    assert sum(sizes) == 8000
    assert max(sizes) < 1.3 * min(sizes)


def test_outcomes_hold_every_row_once():
    source, target = flawed_books(3)
    with partitioned(Plan.of(source, target, Settings.of(RULES)), Resources()) as partitions:
        assert [reading.rows for reading in partitions.readings] == [source.height, target.height]
        found = pl.concat([outcome.table("exceptions").collect() for outcome in partitions.outcomes()])
    assert_frame_equal(found.sort("side", "row"), recon.reconcile(source, target, rules=RULES).exceptions.collect())
