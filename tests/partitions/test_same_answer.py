"""A partitioned run gives the tables of an in-memory run."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.matching.presets import RULE_KINDS
from recon.results.one_off import PartitionedTables
from tests.ledgers import ledger
from tests.partitions.comparing import assert_same, assert_same_files, flawed_books, partition_sizes
from tests.tiny import make_thresholds_tiny

RULES = [
    recon.Pair(),
    recon.Pair(days=3),
    recon.Pair(days=(0, 5)),
    recon.Pair(days=9, order="oldest"),
    recon.Pair(days=2, calendar="weekdays", tolerance=1),
    recon.Pair(days=4, percent=60),
    recon.Pair(days=3, fee=recon.Fee(fixed=1)),
    recon.Pair(days=5, rates=[{"base": "EUR", "quote": "USD", "rate": 2}], tolerance=1),
    recon.Pair(days=5, tolerance="any", link=True),
    recon.Pair(days=1, on="account"),
    recon.Pair(days=1, on=recon.Key(source_pattern=r"(\d)$", target_pattern=r"(\d)$"), tolerance=1, link=True),
    recon.Pair(days=3, where="account = 'a'", fee=pl.when(pl.col("amount") > 1).then(1)),
    recon.Series(),
    recon.Group(days=2),
    recon.Group(days=(0, 2)),
    recon.Group(days=1, many_to_many=True),
    recon.Group(days=0, on=pl.col("id") % 40),
    recon.Reversal(),
    recon.Reversal(days=1, on="account"),
    recon.Similar(min_score=0),
    recon.Similar(shared="text", min_score=0),
    recon.Similar(shared="digits", percent=60, min_score=0, link=True),
    recon.SimilarGroup(days=1, min_score=0),
    recon.Subset(days=1, size=2),
    recon.Subset(shared="text", size=3),
]


def both_ways(source, target, tmp_path, resources=None, **options):
    result = recon.reconcile(source, target, **options, **(resources or {"memory_limit": 1}))
    expected = recon.reconcile(source, target, **options)
    assert isinstance(result.tables(), PartitionedTables)
    assert_same(result, expected)
    result.write_parquet(tmp_path / "out")
    assert_same_files(tmp_path / "out", expected)
    return result


def test_the_rules_here_are_of_every_kind():
    assert {type(rule) for rule in RULES} == set(RULE_KINDS.values())


@pytest.mark.parametrize("seed", range(2 * len(RULES)))
def test_random_books_rules_and_scopes(seed, tmp_path, monkeypatch):
    if seed >= len(RULES):
        make_thresholds_tiny(monkeypatch)
    rng = random.Random(seed)
    source, target = flawed_books(seed)
    if rng.random() < 0.3:
        source, target = recon.Feed(source, id=None), recon.Feed(target.lazy(), id=None)
    rules = [*rng.sample(RULES, rng.randrange(4)), RULES[seed // 2]]
    rng.shuffle(rules)
    rules, by = [*RULES[: seed % 3], *rules], rng.choice([None, None, "account", ["account", "currency"]])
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
        (pl.Int128, pl.Int128),
        (pl.Datetime("ms", "UTC"), pl.Datetime("ms", "UTC")),
    ],
    ids=str,
)
def test_ids_and_scopes_of_any_dtypes(dtypes, tmp_path):
    def typed(side, dtype):
        number = pl.col("id") % 3
        values = (number.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else number).cast(dtype)
        return side.with_columns(id=values, account=pl.when(pl.col("account").is_not_null()).then(values))

    both_ways(*map(typed, flawed_books(3), dtypes), tmp_path, by="account")


@pytest.mark.parametrize("rules", [[], "narrative"])
def test_no_rules_and_a_preset(thresholds, rules, tmp_path):
    both_ways(*flawed_books(3), tmp_path, rules=rules)


@pytest.mark.parametrize("is_sent", [False, True])
def test_text_files_keep_their_conventions_filter_and_skipped_lines(is_sent, small_steps, tmp_path):
    def statement(number, day, amount):
        lines = [f"R{number}-{n};{amount.format(n)};{day};{'void' if n % 5 == 0 else 'ok'}" for n in range(1, 60)]
        (tmp_path / f"bank{number}.csv").write_text("\n".join(["Statement", "reference;amount;date;status", *lines]))

    statement(0, "13/03/2026", "{},50")
    statement(1, "03/13/2026", "{}.50")
    statement(2, "2026-03-13", "{}.25")
    source = ledger(*(f"s{file}.{n} R{file}-{n} {n}.5 12" for file in range(3) for n in range(60))).drop("currency")
    bank = recon.Feed(tmp_path / "bank*.csv", filter=pl.col("status") == "ok")
    with ThreadPoolExecutor(2) as executor:
        result = both_ways(source, bank, tmp_path, {"memory_limit": "80kB", "executor": executor if is_sent else None})
    expected = recon.reconcile(source, bank)
    assert_same(result, expected, ["skipped"])
    assert result.tables().inputs.feeds[1].describe() == expected.tables().inputs.feeds[1].describe()
    assert (result.skipped.collect().height, result.tables().inputs.feeds[1].describe()["rows_filtered"]) == (3, 33)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter": pl.col("amount") > 0},
        {"filter": pl.col("reference").cat.len_chars() > 1},
        {"filter": pl.any_horizontal(pl.selectors.categorical() == "EUR")},
    ],
)
def test_categoricals_in_parquet_stay_categoricals(options, tmp_path):
    for name, rows in zip("ab", flawed_books(3), strict=True):
        rows = rows.with_columns(pl.col("id").cast(pl.String), account=(pl.col("id") % 2).cast(pl.String))
        rows.cast({pl.String: pl.Categorical}).write_parquet(tmp_path / f"{name}.parquet")
    feeds = [recon.Feed(tmp_path / f"{name}.parquet", **options) for name in "ab"]
    result = both_ways(*feeds, tmp_path, by="account")
    assert result.matches.collect()["id"].dtype == result.source.collect()["reference"].dtype == pl.Categorical


def test_numbers_that_outgrow_32_bits_part_way(tmp_path):
    is_late = pl.int_range(pl.len()) > pl.len() // 2
    grown = pl.when(is_late).then(pl.col("id", "amount") * 10**10).otherwise(pl.col("id", "amount"))
    both_ways(*(side.with_columns(grown) for side in flawed_books(3)), tmp_path)


@pytest.mark.parametrize("where", [None, "reference < 'M'", "description LIKE 'A%'"])
def test_text_reaches_the_partitions_if_a_rule_reads_it(where, tmp_path):
    both_ways(*flawed_books(3), tmp_path, rules=[recon.Pair(days=3, where=where)])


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


def test_keyless_rows_spread_over_the_partitions(tmp_path):
    rows = pl.select(amount=pl.int_range(4000), date=date(2026, 3, 1), reference=pl.lit("N/A"))
    sizes = partition_sizes(rows, tmp_path)
    assert sum(sizes) == 8000
    assert max(sizes) < 1.3 * min(sizes)


def test_a_table_on_disk_can_be_sunk_filtered_and_counted(tmp_path):
    source, target = flawed_books(3)
    with ThreadPoolExecutor(1) as executor:
        on_disk, in_memory = (recon.reconcile(source, target, executor=each).matches for each in (executor, None))
        on_disk.filter(side="target").sink_parquet(tmp_path / "sunk")
        assert on_disk.select(pl.len()).collect().item() == in_memory.collect().height
        assert on_disk.filter(rule="none").collect().is_empty()
    assert_frame_equal(pl.read_parquet(tmp_path / "sunk"), in_memory.filter(side="target").collect())


@pytest.mark.parametrize("seed", range(4))
def test_kept_and_compared_columns(seed, tmp_path):
    source, target = (side.with_columns(shop=pl.col("account").cast(pl.Categorical)) for side in flawed_books(seed))
    feeds = recon.Feed(source, keep=["shop", "description"]), recon.Feed(target.rename({"account": "to"}), keep="shop")
    rules = [*recon.DEFAULT_RULES, recon.Similar(min_score=0, where="amount > 1")]
    columns = {"source": "account", "target": "to"}
    both_ways(*feeds, tmp_path, rules=rules, **{"compare" if seed else "by": columns})


def test_only_one_partition_has_a_compared_field_that_differs(tmp_path):
    lines = [f"r{number} R{number} 1 0" for number in range(200)]
    source, target = ledger(*lines, state=["paid"] * 200), ledger(*lines[:100], state=["void"] + ["paid"] * 99)
    both_ways(source, target, tmp_path, compare="state")
