"""What becomes of rows over several nights."""

import random
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.store.storage import index, segments
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import counts, day, night
from tests.random_books import crowded_books


@pytest.mark.parametrize("seed", range(6))
def test_a_first_night_gives_the_tables_of_a_one_off_run(store, seed):
    source, target = crowded_books(seed)
    by = ["account"] if seed % 2 else None
    night(store, 100, source, target, by=by)
    once = recon.reconcile(source, target, by=by)
    for name in ("matches", "exceptions", "rejected", "summary"):
        expected = getattr(once, name).collect()
        assert_frame_equal(getattr(store, name).select(expected.columns).collect(), expected, check_row_order=False)


def test_a_late_row_closes_its_exception(store):
    first = night(store, 10, ["s1 A 10 0", "s2 B 20 0"], ["t2 B 20 0"])
    assert counts(first, "rows_matched", "exceptions_new", "exceptions_open") == (2, 1, 1)
    second = night(store, 11, target=["t1 A 10 1"])
    assert counts(second, "rows_read", "rows_matched", "exceptions_closed", "exceptions_open") == (1, 2, 1, 0)
    assert matches(store) == {"s1+t1": "date_window", "s2+t2": "exact"}
    assert second.cases_open == 0


def test_a_young_row_is_pending_and_then_open_in_the_same_case(store):
    record = night(store, 0, ["s1 A 10 0"])
    assert counts(record, "rows_pending", "exceptions_new", "exceptions_open") == (1, 0, 0)
    case = exceptions(store, "case_id")
    night(store, 3)
    assert exceptions(store, "status") == {"s1": "pending"}
    assert store.summary.collect()["outcome"].to_list() == ["pending"]
    record = night(store, 4)
    assert counts(record, "rows_pending", "exceptions_new", "exceptions_open", "cases_open") == (0, 1, 1, 1)
    assert night(store, 9).exceptions_new == 0
    assert store.exceptions.select("status", "first_seen", "age_days").collect().row(0) == ("open", day(0), 9)
    assert exceptions(store, "case_id") == case


def test_a_one_sided_window_keeps_only_the_earlier_side_waiting(store):
    night(store, 2, ["s1 A 10 0"], ["t1 B 10 0"], rules=[recon.Pair(days=(0, 5))])
    assert exceptions(store, "status") == {"s1": "pending", "t1": "open"}


@pytest.mark.parametrize(("dated", "last_pending"), [(1, 3), (5, 9), (6, 10)])  # Monday, Friday and Saturday.
def test_a_row_is_pending_for_exactly_its_business_days(store, dated, last_pending):
    rules = [recon.Pair(days=2, calendar="weekdays")]
    assert night(store, last_pending, [f"s1 A 10 {dated}"], [f"t1 B 10 {dated}"], rules=rules).rows_pending == 2
    assert night(store, last_pending + 1, rules=rules).exceptions_new == 2


def test_a_rule_without_a_limit_keeps_no_row_waiting(store):
    assert night(store, 2, ["s1 A 10 0"], rules=[recon.Pair(days="any")]).exceptions_open == 1


def test_a_case_keeps_its_id_as_rows_come_and_go(store):
    night(store, 10, target=["t1 A 10 0"])
    [case] = exceptions(store, "case_id").values()
    night(store, 11, ["s1 A 11 0"])
    assert exceptions(store) == {"s1": "amount_mismatch", "t1": "amount_mismatch"}
    assert exceptions(store, "case_id") == {"s1": case, "t1": case}
    night(store, 12, ["s2 A 10 0"])
    assert exceptions(store, "case_id") == {"s1": case}
    assert exceptions(store, "first_seen") == {"s1": day(11)}


def test_a_payment_repeated_months_later_is_a_duplicate(store):
    night(store, 1, ["s1 A 10 0"], ["t1 A 10 0"])
    night(store, 200, ["s2 A 10 0"])
    assert exceptions(store) == {"s2": "duplicate_in_source"}
    assert exceptions(store, "note") == {"s2": "already_matched"}


def test_a_better_partner_that_comes_later_takes_over(store):
    night(store, 10, ["s1 A 10 0"], ["t1 A 10 2"])
    night(store, 11, target=["t2 A 10 0"])
    assert (matches(store), exceptions(store)) == ({"s1+t2": "exact"}, {"t1": "missing_in_source"})


def test_a_tolerance_does_not_keep_the_first_instalment(store):
    rules = [*recon.DEFAULT_RULES, recon.Pair(days=3, tolerance=5, name="fee")]
    night(store, 0, ["s1 A 100 0"], ["t1 A 97 0"], rules=rules)
    assert matches(store) == {"s1+t1": "fee"}
    night(store, 1, target=["t2 A 3 1"], rules=rules)
    assert matches(store) == {"s1+t1+t2": "sum"}


def test_a_returned_payout_opens_its_orders_again(store):
    rules = [recon.Reversal(name="returned"), recon.Group(many_to_many=True)]
    night(store, 1, ["a PO 50 0", "b PO 60 0"], ["paid PO 110 1"], rules=rules)
    night(store, 3, target=["back PO -110 3"], rules=rules)
    assert (matches(store), set(exceptions(store))) == ({"back+paid": "returned"}, {"a", "b"})


def test_a_match_whose_legs_stay_keeps_its_id_and_its_run(store):
    night(store, 10, ["s1 A 10 0"], ["t1 A 10 0"])
    before = store.matches.collect()
    assert night(store, 11, ["s2 A 7 9"]).rows_matched == 0
    assert store.matches.collect().equals(before)
    night(store, 12, target=["t1 A 10 1"])
    assert store.matches.select("match_id", "rule").unique().collect().rows() == [
        (before["match_id"][0], "date_window")
    ]


def test_all_rows_of_a_batch_wait_as_long_as_its_last(store):
    options = {"rules": [recon.Group(days=3)]}
    night(store, 2, ["a PO 1 0", "b PO 2 2"], **options)
    assert night(store, 4, ["c PO 3 4"], **options).rows_pending == 3
    assert [night(store, number, **options).rows_pending for number in (7, 8)] == [3, 0]


def test_a_rule_that_crosses_keys_looks_again_at_its_matches_within_its_window(store):
    options = {"rules": [recon.Pair(name="exact"), recon.Pair(on="currency", days=5, name="near")]}
    night(store, 10, ["s1 A 10 0", "s2 B 20 0"], ["t1 X 10 4", "t2 Y 20 4"], **options)
    night(store, 11, target=["t3 Z 10 1", "t4 B 20 0"], **options)
    assert (matches(store), set(exceptions(store))) == ({"s1+t3": "near", "s2+t4": "exact"}, {"t1", "t2"})


def test_a_reference_that_recurs_for_years_is_looked_at_only_near_the_change(store, monkeypatch):
    monkeypatch.setattr(segments, "MAX_ENTRIES_OF_QUIET_KEY", 5)
    for first in (-900, -600, -300):
        rows = [f"{number} RENT {10 + number % 2} {number}" for number in range(first, first + 300, 3)]
        night(store, first + 300, rows, rows)
    seen, find = [], recon.Pair.find
    monkeypatch.setattr(recon.Pair, "find", lambda rule, rows: seen.append(len(rows)) or find(rule, rows))
    assert night(store, 10, ["new RENT 10 1"], ["new RENT 10 1", "again RENT 10 1"]).rows_matched == 2
    assert (max(seen), store.matches.collect().height) == (3 + 2 * 21, 602)
    night(store, 11, target=["late RENT 10 -600"])
    assert sorted(exceptions(store).values()) == ["duplicate_in_target"] * 2


@pytest.mark.parametrize("seed", range(20))
def test_thinning_an_index_keeps_the_recent_entries_and_each_keys_newest(seed):
    rng = random.Random(seed)
    keys = rng.choices(["RENT", "PAYROLL", "FEE"], weights=[20, 5, 1], k=rng.randrange(1, 60))
    recent, keep = rng.randrange(-5, 65), rng.randrange(1, 8)
    entries = index.build_index([(pl.Series(keys), np.arange(len(keys)))], len(keys)).entries
    kept = index.split_entries(index.thin_entries(entries, recent, keep), 0)["address"]
    assert sorted(kept) == [n for n, key in enumerate(keys) if n >= recent or keys[n:].count(key) <= keep]


def test_parts_of_a_payment_may_come_on_different_nights(store):
    night(store, 0, ["s1 A 10 0"], ["t1 A 4 0"])
    night(store, 1, target=["t2 A 6 1"])
    assert matches(store) == {"s1+t1+t2": "sum"}


def test_the_currency_may_be_a_scope(store):
    night(store, 10, ["s1 A 10 0"], by="currency")
    night(store, 11, target=["t1 A 10 0 USD"], by="currency")
    assert exceptions(store) == {"s1": "missing_in_target", "t1": "missing_in_source"}


def test_scopes_never_meet(store):
    night(store, 10, ledger("s1 A 10 0", account=["x"]), by="account")
    night(store, 11, target=ledger("t1 A 10 0", "t2 A 10 0", account=["y", "x"]), by="account")
    assert matches(store) == {"s1+t2": "exact"}


def test_an_id_names_one_row_in_each_scope(store):
    night(store, 10, ledger("1 A 10 0", "2 B 5 0", account=["x", "y"]), by="account")
    record = night(store, 11, ledger("1 C 7 1", account=["y"]), ledger("1 D 7 1", account=["y"]), by="account")
    assert counts(record, "rows_new", "rows_corrected", "rows_rejected") == (2, 0, 0)
    store.match("1", "1", why="Only account y has both")
    assert store.exceptions.sort("reference").collect()["reference"].to_list() == ["A", "B"]


def test_new_rules_are_tried_on_the_open_rows(store):
    night(store, 20, ["s1 A 10 0"], ["t1 A 10 9"])
    assert night(store, 21, rules=[recon.Pair(days=10, name="slow")]).exceptions_closed == 2
    assert matches(store) == {"s1+t1": "slow"}
    assert store.tables().config.rules == [{"kind": "pair", "name": "slow", "days": 10}]


def test_what_a_tolerance_absorbs_stays_in_the_proof(store):
    rules = [recon.Pair(tolerance="0.05", name="near")]
    night(store, 10, ["s1 A 10 0"], rules=rules)
    record = night(store, 11, target=["t1 A 9.98 0"], rules=rules)
    assert store.matches.collect()["difference"].sum() == record.amounts[0]["difference"] == Decimal("-0.02")


def test_a_rule_that_crosses_keys_sees_all_open_rows_and_a_correction_frees_every_leg(store):
    rules = [recon.Pair(on="order", name="by_order")]
    night(store, 10, ledger("s1 A 10 0", order=["7"]), rules=rules)
    night(store, 11, target=ledger("t1 _ 10 0", order=["7"]), rules=rules)
    assert matches(store) == {"s1+t1": "by_order"}
    night(store, 12, ledger("s1 A 10 0", order=["8"]), rules=rules)
    assert exceptions(store) == {"s1": "missing_in_target", "t1": "missing_in_source"}


def test_a_reversal_has_legs_on_one_side(store):
    rules = [*recon.DEFAULT_RULES, recon.Reversal(days=5, name="reversed")]
    night(store, 10, ["s1 A 10 0"], rules=rules)
    night(store, 11, ["s2 A -10 1"], rules=rules)
    assert matches(store) == {"s1+s2": "reversed"}


def test_a_match_in_two_currencies_keeps_both_differences(store):
    rules = [recon.Pair(rates=[{"base": "EUR", "quote": "USD", "rate": "1.1"}])]
    night(store, 10, ["s1 A 10 0"], rules=rules)
    night(store, 11, target=["t1 A 11 0 USD"], rules=rules)
    night(store, 12, ["s2 B 1 0"], ["t2 B 1 0"])
    legs = store.matches.sort("id").select("id", "difference", "exchange_difference").collect().rows()
    assert legs == [("s1", -10, None), ("s2", 0, None), ("t1", 11, 0), ("t2", None, None)]


def test_narrative_rules_keep_their_scores(store):
    night(store, 10, ledger("s1 _ 123.45 0", description=["Invoice 88123 Nordwind"]), rules="narrative")
    night(store, 11, target=ledger("t1 _ 123.45 1", description=["NORDWIND 88123"]), rules="narrative")
    assert list(matches(store)) == ["s1+t1"]
    assert store.matches.collect()["score"].null_count() == 0


def test_lookup_finds_rows_with_their_partners_and_earlier_versions(store):
    night(store, 10, ["s1 INV-1 9 0", "s2 B 20 0", "s3 _ 5 0"], ["t1 inv1 10 0", "t2 B 21 0"])
    night(store, 11, ["s1 INV-1 10 0"])

    def ids(*asked):
        return {name: rows["id"].to_list() for name, rows in store.lookup(*asked).items() if rows.height}

    assert ids("inv 1") == ids("t1") == {"matches": ["s1", "t1"], "history": ["s1"]}
    assert ids("s2") == {"exceptions": ["s2", "t2"]}
    assert ids("s3") == {"exceptions": ["s3"]}
    assert ids("nothing") == {}


def test_tables_compose_with_polars(store):
    night(store, 10, ["s1 A 10 0", "s2 B 1 0", "s3 C 2 0"])
    night(store, 11, target=["t1 A 10 0"])
    assert store.exceptions.filter(pl.col("amount") > 1).select("id").collect().item() == "s3"
    assert store.exceptions.select(pl.len()).collect().item() == 2
    assert store.exceptions.head(1).collect()["id"].item() == "s2"
    assert store.runs.select("run", "status", "rows_read").collect().rows() == [(1, "done", 3), (2, "done", 1)]
