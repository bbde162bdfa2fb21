"""`keep`, `compare`, `by` with two names, `where` and fees that are expressions, from night to night."""

from decimal import Decimal

import polars as pl
import pytest
from polars import col
from polars.testing import assert_frame_equal

import recon
from recon import Feed, Pair
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import night
from tests.random_books import crowded_books


@pytest.fixture
def store(tmp_path):
    return recon.Store(tmp_path / "store")


def test_a_field_mismatch_is_open_at_once_and_a_correction_mends_it(store, tmp_path):
    night(store, 0, ledger("s A 10 0", status=["cancelled"]), compare="status")
    record = night(store, 0, target=ledger("t A 10 0", status=["paid"]), compare="status")
    assert record.exceptions_by_type["field_mismatch"] == 2
    assert exceptions(store, "note")["t"] == "status: source 'cancelled', target 'paid'"
    assert set(exceptions(store, "status").values()) == {"open"}
    assert recon.report(store, tmp_path / "report.xlsx").proof_failure is None

    night(store, 1, ledger("s A 10 0", status=["paid"]), compare="status")
    assert matches(store) == {"s+t": "exact"}
    assert "field_mismatch" in store.changes.collect()["type"].to_list()
    assert set(exceptions(store.at(run=2)).values()) == {"field_mismatch"}
    assert store.verify() == []


def test_compare_can_be_turned_on_and_off(store):
    night(store, 0, ["old X 1 0"], ["other Y 1 0"])
    night(store, 1, ledger("s A 10 0", shop=["x"]), ledger("t A 10 0", shop=["y"]), compare="shop")
    assert exceptions(store)["s"] == "field_mismatch"
    night(store, 2)
    assert matches(store) == {"s+t": "exact"}
    assert store.verify() == []


def test_an_overcharge_is_a_case_until_the_rate_changes_or_it_is_written_off(store):
    def contract(rate):
        return [Pair(fee=col("amount") * col("plan").replace_strict({"a": rate, "b": 0.01}), name="fee")]

    night(
        store, 9, ledger("s1 A 100 0", "s2 B 100 0", plan=["a", "b"]), ["t1 A 97 0", "t2 B 95 0"], rules=contract(0.02)
    )
    assert exceptions(store, "overcharge") == {"s1": 1, "s2": Decimal(4), "t1": None, "t2": None}
    store.write_off(exceptions(store, "case_id")["s2"], why="Not worth a claim")
    record = night(store, 10, rules=contract(0.03))
    assert (matches(store), record.rows_corrected) == ({"s1+t1": "fee"}, 0)
    assert exceptions(store, "overcharge") == {"s2": 4, "t2": None}
    assert store.verify() == []


def test_kept_columns_are_stored_and_their_correction_leaves_decisions_standing(store):
    def deliver(day, shops):
        night(store, day, Feed(ledger("s1 A 10 0", "s2 B 5 0", shop=shops), keep="shop"), ["t A 10 0"])

    deliver(9, ["x", "y"])
    store.write_off(exceptions(store, "case_id")["s2"], why="Small")
    deliver(10, ["v", "w"])
    assert store.matches.select("id", "shop").collect().rows() == [("s1", "v"), ("t", None)]
    assert store.exceptions.select("shop", "status").collect().rows() == [("w", "written_off")]
    assert sorted(store.history.collect()["shop"]) == ["x", "y"]


def test_what_a_store_refuses(store):
    cards = ledger("s A 10 0", status=["card"])
    with pytest.raises(recon.ReconError, match="keep cannot have both 'status' and 'own_status'"):
        night(store, 0, Feed(cards, keep={"status": "status", "own_status": "id"}))
    with pytest.raises(recon.ReconError, match="Neither side has"):
        night(store, 0, cards, ["t A 10 0"], rules=[Pair(where="kind = 'card'")])
    rules = [Pair(where="status = 'card'")]
    night(store, 0, cards, ["t A 10 0"], rules=rules)
    with pytest.raises(recon.ReconError, match="no column 'status', which earlier deliveries had"):
        night(store, 1, ["s2 B 10 0"], rules=rules)


@pytest.mark.parametrize("seed", range(4))
def test_nights_equal_one_run(store, seed):
    source, target = crowded_books(seed, rows=80)
    source, target = source.with_columns(shop=col("id") % 7 == 0), target.with_columns(shop=False, to="account")
    fee = pl.when(col("amount") > 1).then(1).otherwise(0)
    options = {
        "rules": [Pair(days=2, where="amount > 1"), Pair(days=3, fee=fee), recon.Group(days=(0, 3))],
        "by": {"source": "account", "target": "to"},
        "compare": "shop",
    }
    for part in range(3):
        feeds = Feed(source[part::3], keep="shop"), target[2 - part :: 3]
        night(store, 60 + part, *feeds, **options, memory_limit=1 if seed % 2 else None)
    result = recon.reconcile(Feed(source, keep="shop"), target, **options)
    for table, columns in (("matches", ["rule"]), ("exceptions", ["type", "case_type", "note"])):
        found, expected = (
            getattr(it, table).select("side", "id", "shop", *columns).collect() for it in (store, result)
        )
        assert_frame_equal(found, expected, check_row_order=False)
    totals = [it.exceptions.select(pl.sum("overcharge")).collect().item() for it in (store, result)]
    assert totals[0] == totals[1]
    assert store.verify() == []


def test_a_kept_status_stands_beside_that_of_the_store(store, tmp_path):
    night(store, 9, Feed(ledger("s1 A 10 0", "s2 B 5 0", status=["paid", "void"]), keep=["status"]), ["t A 10 0"])
    assert store.exceptions.select("own_status", "status").collect().rows() == [("void", "open")]
    assert store.matches.select("own_status").collect().rows() == [("paid",), (None,)]
    night(store, 10, Feed(ledger("s2 B 5 0", status=["sent"]), keep=["status"]))
    assert store.history.collect()["own_status"].to_list() == ["void"]
    assert "sent" in str(recon.explain(store, "B"))
    assert recon.report(store, tmp_path / "report.xlsx").proof_failure is None
    assert store.verify() == []


@pytest.mark.parametrize("by", [None, "currency"])
def test_decisions_leave_what_the_rules_have_found(store, by):
    source = ledger("s1 A 10 0", "s2 A 5 0", "s3 B 100 0", "s4 C 7 0", "s5 C 1 0", shop=["x"] * 5)
    target = ledger("t1 A 10 0", "t3 B 96 0", "t4 D 7 0", shop=["y", "x", "x"])
    rules = [Pair(), Pair(fee=recon.Fee(fixed=3)), Pair(on="shop", link=True)]
    night(store, 9, source, target, compare="shop", rules=rules, by=by)

    def findings():
        columns = ["id", "type", "case_type", "case_id", "note", "counterpart_id", "overcharge"]
        return store.exceptions.select(columns).sort("id").collect()

    before, cases = findings(), exceptions(store, "case_id")
    assert (exceptions(store)["s1"], exceptions(store, "overcharge")["s3"]) == ("field_mismatch", 1)
    assert cases["s4"] == cases["t4"]
    for row in ("s2", "s1", "s3", "s5", "s4"):
        store.write_off(cases[row], why="Small")
        assert_frame_equal(findings(), before)
        store.reopen(cases[row], why="Not so small")
        assert_frame_equal(findings(), before)
    assert store.verify() == []


def test_a_field_mismatch_that_loses_a_row_is_typed_afresh(store):
    source, target = ledger("s A 10 0", shop=["x"]), ledger("t1 A 10 0", "t2 B 10 0", shop=["y", "x"])
    night(store, 9, source, target, compare="shop")
    store.match(["s"], ["t2"], why="The reference was wrong")
    assert exceptions(store) == {"t1": "missing_in_source"}
