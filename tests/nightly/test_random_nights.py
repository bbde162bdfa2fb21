"""Random deliveries, corrections and decisions, against dictionaries and one-off runs."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon import tuning
from recon.store.storage import index
from tests.nightly.nights import night
from tests.random_books import SCHEMA, crowded_books

pytestmark = pytest.mark.usefixtures("thresholds")

FACTS = ["side", "id", "type", "case_type", "counterpart_id", "days_apart", "difference"]
ROW = ["id", "reference", "amount", "currency", "date"]


def groups(table, column):
    legs = table.group_by(column).agg(pl.struct("side", "id")).collect()["side"]
    return {frozenset((leg["side"], leg["id"]) for leg in group) for group in legs}


@pytest.mark.parametrize("seed", range(4))
def test_after_each_night_the_store_is_a_one_off_run_over_all_rows(store, seed, monkeypatch):
    monkeypatch.setattr(tuning, "COMPACT_FROM_SMALL_SEGMENTS", 3)
    if seed % 4 == 0:  # Hashes that collide all the time.
        real = index._hash
        monkeypatch.setattr(index, "_hash", lambda values: real(values) >> 62 << 62)
    rng, sides = random.Random(seed), ("source", "target")
    waiting = dict(zip(sides, (frame.rows() for frame in crowded_books(seed, 90)), strict=True))
    rows, was_open, by = {side: {} for side in sides}, set(), "account" if seed % 2 else None
    for number in range(7):
        delivery = {}
        for side in sides:
            new = [waiting[side].pop() for _ in range(min(len(waiting[side]), rng.randrange(16)))]
            again = rng.sample(list(rows[side].values()), min(len(rows[side]), 6))
            corrected = [(id, rng.choice([key, "INV-1"]), amount + 1, *rest) for id, key, amount, *rest in again[3:]]
            delivery[side] = pl.DataFrame([*new, *again[:3], *corrected], SCHEMA, orient="row")
            rows[side] |= {row[0]: row for row in (*new, *corrected)}
        record = night(store, 5 * number, *delivery.values(), by=by)

        once = recon.reconcile(*(pl.DataFrame(list(rows[it].values()), SCHEMA, orient="row") for it in sides), by=by)
        assert groups(store.matches, "match_id") == groups(once.matches, "match_id")
        assert groups(store.exceptions, "case_id") == groups(once.exceptions, "case_id")
        shown = [*FACTS, *ROW[1:], "note"]
        assert_frame_equal(store.exceptions.select(shown), once.exceptions.select(shown), check_row_order=False)

        now = store.exceptions.filter(status="open").collect()
        is_open = set(now.select("side", "id").rows())
        assert (record.exceptions_new, record.exceptions_closed) == (len(is_open - was_open), len(was_open - is_open))
        assert (record.exceptions_open, record.cases_open) == (now.height, now["case_id"].n_unique())
        was_open = is_open
    assert len(list((store.path / "index").iterdir())) < 3 * 7 * 6


@pytest.mark.parametrize("seed", range(2))
def test_decisions_keep_every_row_and_count_right(store, seed):
    rng, (source, target) = random.Random(seed), crowded_books(seed + 20, 80)
    rules = [*recon.DEFAULT_RULES, recon.Pair(on="account", days=1, link=True)] if seed else None
    for number in range(4):
        record = night(store, 10 * number, source[number::4], target[number::4], rules=rules)
        assert record.cases_open == store.exceptions.filter(status="open").collect()["case_id"].n_unique()
        rows, legs = store.exceptions.collect(), store.matches.collect()
        live = rows.filter(pl.col("status").is_in(["open", "pending"]))
        if decided := rows.filter(status="written_off")["case_id"].to_list():
            store.reopen(rng.choice(decided), why="x")
        elif live.height:
            store.write_off(rng.choice(live["case_id"].to_list()), why="x")
        if legs.height:
            store.undo(rng.choice(legs["match_id"].to_list()), why="x")
        if (chosen := store.exceptions.filter(status="open").collect()[::3][:3]).height > 1:
            store.match(*(chosen.filter(side=side)["id"].to_list() for side in ("source", "target")), why="x")
        assert store.verify() == []
    held = pl.concat([store.matches.select("side", "id"), store.exceptions.select("side", "id")]).collect()
    assert sorted(held.rows()) == sorted(
        [*(("source", id) for id in source["id"]), *(("target", id) for id in target["id"])]
    )


@pytest.mark.parametrize("crossing", [[], [recon.Pair(on="account", name="by_account")]])
def test_a_load_in_partitions_is_the_load_in_memory(tmp_path, crossing, monkeypatch):
    source, target = crowded_books(3, 600)
    # Rows again, rows in conflict, unreadable rows, and rows without an id.
    spoilt = [source[:20], source[20:30].with_columns(pl.col("amount") + 1)]
    spoilt += [source[:2].with_columns(id=None), source[:2].with_columns(pl.col("id") + 10**6, date=None)]
    source = pl.concat([source, *spoilt], how="vertical_relaxed")
    stores, records = [recon.Store(tmp_path / name) for name in "ab"], []
    for store, limit in zip(stores, (None, 1000), strict=True):
        records.append(night(store, 28, source, target, rules=[*recon.DEFAULT_RULES, *crossing], memory_limit=limit))
        assert store.verify() == []
    assert "partition" in records[1].stages_s
    for name in ("rows_new", "rows_redelivered", "rows_rejected", "matched_by_rule", "exceptions_new", "cases_open"):
        assert records[0][name] == records[1][name]
    for table, column in (("matches", "match_id"), ("exceptions", "case_id")):
        assert groups(getattr(stores[0], table), column) == groups(getattr(stores[1], table), column)
    assert_frame_equal(*(store.exceptions.drop("case_id") for store in stores), check_row_order=False)
    assert_frame_equal(*(store.rejected for store in stores), check_row_order=False)


@pytest.mark.parametrize(
    "seed, last_rule",
    [*enumerate([None, recon.Pair(days=9, link=True), recon.Similar(), recon.Pair(on="account", days=9, link=True)])],
)
def test_nights_in_partitions_are_the_nights_in_memory(tmp_path, seed, last_rule):
    """Corrections, and rows that come of age, must wait for the partners that come in the same delivery."""
    books, stores = crowded_books(seed, 450), [recon.Store(tmp_path / name) for name in "ab"]
    options = {"rules": [recon.Pair(name="exact"), recon.Pair(days=3), *[last_rule] * bool(last_rule)]}
    for number in range(3):
        delivery = []
        for side in books:
            corrected = side[: 150 * number : 5].with_columns(pl.col("amount", "date").shuffle(number))
            delivery.append(pl.concat([corrected, side[150 * number : 150 * (number + 1)]]))
        records = [
            night(store, 8 * number, *delivery, **options, by="account" if seed else None, memory_limit=limit)
            for store, limit in zip(stores, (None, 1000), strict=True)
        ]
        assert "partition" in records[1].stages_s
        for name in ("rows_corrected", "matched_by_rule", "exceptions_new", "exceptions_closed", "cases_open"):
            assert records[0][name] == records[1][name]
        for table, column in (("matches", "match_id"), ("exceptions", "case_id")):
            assert groups(getattr(stores[0], table), column) == groups(getattr(stores[1], table), column)
        assert_frame_equal(*(store.exceptions.select(*FACTS, "status") for store in stores), check_row_order=False)


def test_links_across_partitions_keep_their_ids_and_count(store):
    options = {"rules": [recon.Pair(), recon.Pair(on="currency", link=True)], "memory_limit": 1}
    night(store, 30, ["s0 X 3 0", "s1 X 5 0", "s2 K 7 0"], ["t0 Y 3 0", "t1 K 5 0", "t2 Y 7 0"], **options)
    assert groups(store.exceptions, "case_id") == {
        frozenset({("source", f"s{n}"), ("target", f"t{n}")}) for n in range(3)
    }
    assert night(store, 31, target=["t3 X 5 0"], **options).cases_open == 3
