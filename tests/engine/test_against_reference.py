"""The engine equals the plain-Python reference on crowded random books."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon import tuning
from recon.batch import interning
from tests import reference
from tests.random_books import crowded_books
from tests.tiny import make_thresholds_tiny

SEEDS = range(40)


@pytest.fixture(params=["categorical", "hash", "collisions", "tiny"])
def route(request, monkeypatch):
    if request.param != "categorical":
        monkeypatch.setattr(tuning, "HASH_FROM_ROWS", 0)
    if request.param == "collisions":
        monkeypatch.setattr(interning, "hash_keys", lambda keys: keys.hash().to_numpy() % np.uint64(3))
    if request.param == "tiny":
        make_thresholds_tiny(monkeypatch)
    return "categorical" if request.param == "categorical" else "auto"


def group_id(rows):
    first = min(rows, key=lambda row: (row.side, row.row))
    return 2 * first.row + (first.side == "target")


def assert_equals_reference(result, matches, types):
    legs = {(row.side, row.id): (rule, group_id(legs)) for rule, legs in matches for row in legs}
    found, exceptions = pl.collect_all([result.matches, result.exceptions])
    assert {(row[0], row[1]): row[2:] for row in found["side", "id", "rule", "match_id"].rows()} == legs
    assert found.height == len(legs)
    assert found["difference"].drop_nulls().to_list() == [0] * len(matches)
    assert_exceptions(exceptions, types, [row for _, rows in matches for row in rows])


def assert_exceptions(exceptions, types, matched):
    expected = {}
    in_order = sorted(types, key=lambda row: (row.side, row.row))
    for case in reference.grouped(in_order, lambda row: row.key).values():
        case_type = reference.case_type(case, [row for row in matched if row.key == case[0].key], types)
        for rows in reference.grouped(case, lambda row: row.currency).values():
            difference = sum(row.amount if row.side == "target" else -row.amount for row in rows)
            for row in rows:
                counterpart = days_apart = None
                if types[row].endswith("mismatch"):
                    counterpart = next(other.id for other in case if other is not row)
                    days_apart = (case[1].date - case[0].date).days
                held = difference if row is rows[0] else None
                expected[row.side, row.id] = (types[row], case_type, group_id(case), counterpart, days_apart, held)
    columns = ["side", "id", "type", "case_type", "case_id", "counterpart_id", "days_apart", "difference"]
    assert {row[:2]: row[2:] for row in exceptions[columns].rows()} == expected
    assert exceptions.height == len(expected)


def test_default_rules(route):
    for seed in SEEDS:
        source, target = crowded_books(seed)
        by = ["account"] if seed % 3 == 0 else []
        result = recon.reconcile(source, target, by=by, interning=route)
        assert_equals_reference(result, *reference.reconcile(source, target, by=by))


@pytest.mark.parametrize("window", [(0, 5), (-2, 9), (2, 4), (-6, -1), (-30, 30)])
def test_windows(thresholds, window):
    for seed in SEEDS:
        source, target = crowded_books(seed)
        result = recon.reconcile(source, target, rules=[recon.Pair(days=window, name="pair")])
        rules = {"pair": lambda rows: reference.pairs(rows, *window)}
        assert_equals_reference(result, *reference.reconcile(source, target, rules))


def test_classify(route):
    for seed in SEEDS:
        books = crowded_books(seed)
        (source, matched_source), (target, matched_target) = ((side[::2], side[1::2]) for side in books)
        exceptions = recon.classify(source, target, matched_source, matched_target, interning=route)
        open_rows = reference.rows_of(source, "source") + reference.rows_of(target, "target")
        matched = reference.rows_of(matched_source, "source") + reference.rows_of(matched_target, "target")
        keyed = [row for row in matched if len(row.key) == 1]
        assert_exceptions(exceptions.collect(), reference.classify(open_rows, keyed), keyed)


@pytest.mark.parametrize("id_type", [pl.Int64, pl.String])
def test_shuffling_changes_no_partner_and_no_type(id_type):
    def outcome(source, target):
        result = recon.reconcile(source, target)
        legs = result.matches.group_by("match_id").agg(pl.format("{} {} {}", "side", "id", "rule").sort().alias("legs"))
        return sorted(legs.collect()["legs"].to_list()), set(
            result.exceptions.select("side", "id", "type").collect().rows()
        )

    for seed in SEEDS:
        books = [side.cast({"id": id_type}) for side in crowded_books(seed)]
        assert outcome(*books) == outcome(*(side.sort("id") for side in books))


def test_both_interning_routes_give_identical_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_SLICE_ROWS", 50)
    source, target = crowded_books(5, rows=20_000)
    assert source.height + target.height >= tuning.HASH_FROM_ROWS
    hashed, cast = (recon.reconcile(source, target, interning=route) for route in ("auto", "categorical"))
    hashed.write_parquet(tmp_path)
    monkeypatch.undo()
    for table in ("matches", "exceptions", "rejected", "summary"):
        assert_frame_equal(getattr(hashed, table).collect(), getattr(cast, table).collect())
        assert_frame_equal(pl.read_parquet(tmp_path / f"{table}.parquet"), getattr(cast, table).collect())


def test_the_summary_adds_up_the_row_tables(thresholds):
    for seed in SEEDS:
        result = recon.reconcile(*crowded_books(seed), by="account")
        rows = pl.concat(
            table.select("side", "currency", "account", "amount", outcome=pl.col(name).cast(pl.String))
            for table, name in ((result.matches, "rule"), (result.exceptions, "type"))
        )
        expected = rows.group_by("side", "currency", "account", "outcome").agg(rows=pl.len(), amount=pl.sum("amount"))
        assert set(result.summary.collect().rows()) == set(expected.collect().rows())
