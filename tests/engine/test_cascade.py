"""Each type, and the evidence that goes with it."""

import polars as pl
import pytest

import recon
from tests.ledgers import exceptions, ledger


def types(source, target):
    return exceptions(recon.reconcile(ledger(*source), ledger(*target)))


def test_duplicates():
    assert types(["s1 A 5 0", "s2 A 5 9"], ["t1 B 5 0", "t2 B 6 0"]) == {
        "s1": "duplicate_in_source",
        "s2": "duplicate_in_source",
        "t1": "duplicate_in_target",
        "t2": "duplicate_in_target",
    }


def test_a_payment_booked_twice_and_paid_once_is_a_duplicate():
    result = recon.reconcile(ledger("s1 A 5 0", "s2 A 5 0"), ledger("t A 5 1"))
    assert exceptions(result) == {"s2": "duplicate_in_source"}
    assert exceptions(result, "note") == {"s2": "already_matched"}


def test_the_next_payment_of_a_series_is_missing_not_a_duplicate():
    assert types(["s1 A 5 0", "s2 A 5 30"], ["t A 5 0"]) == {"s2": "missing_in_target"}


def test_parts_that_fall_short_are_one_split_payment_case():
    result = recon.reconcile(ledger("s A 10 0"), ledger("t1 A 4 0", "t2 A 5 0"))
    assert exceptions(result) == {"s": "split_payment", "t1": "duplicate_in_target", "t2": "duplicate_in_target"}
    assert set(exceptions(result, "case_type").values()) == {"split_payment"}
    assert exceptions(result, "difference") == {"s": -1, "t1": None, "t2": None}


def test_consolidation():
    assert types(["s1 A 4 0", "s2 A 5 0"], ["t A 10 0"])["t"] == "consolidated_payment"


@pytest.mark.parametrize(
    ("target", "kind", "note", "days_apart"),
    [
        ("t A 9 1", "amount_mismatch", None, 1),
        ("t A -10 0", "amount_mismatch", "sign_flipped", 0),
        ("t A 10 0 USD", "amount_mismatch", "currency_differs", 0),
        ("t A 10 -4", "date_mismatch", None, -4),
    ],
)
def test_both_rows_of_a_mismatch_share_type_and_evidence(target, kind, note, days_apart):
    table = recon.reconcile(ledger("s A 10 0"), ledger(target)).exceptions
    rows = table.select("type", "note", "days_apart", "counterpart_id").collect().rows()
    assert rows == [(kind, note, days_apart, "t"), (kind, note, days_apart, "s")]


def test_rows_without_a_key_never_meet():
    assert types(["s1 _ 5 0", "s2 N/A 5 0"], ["t1 _ 5 0", "t2 n/a 5 0"]) == {
        "s1": "missing_in_target",
        "s2": "missing_in_target",
        "t1": "missing_in_source",
        "t2": "missing_in_source",
    }


def test_an_unreadable_counterpart_is_noted():
    target = ledger("t1 A 5 0", "t2 _ 1 0").with_columns(date=pl.lit(None, pl.Date))
    result = recon.reconcile(ledger("s1 A 5 0", "s2 _ 1 0"), target)
    assert exceptions(result, "note") == {"s1": "counterpart_rejected", "s2": None}


def test_classify_sees_matched_rows_of_one_side():
    table = recon.classify(ledger("s A 10 0"), ledger("t1 A 4 0"), matched_target=ledger("t2 A 6 0"))
    assert exceptions(table) == {"s": "split_payment", "t1": "missing_in_source"}


def test_classify_raises_on_a_row_it_cannot_read():
    table = recon.classify(ledger("s A 1 0").with_columns(amount=pl.lit("lots")), ledger())
    with pytest.raises(recon.ReconError, match="row 0, where 'amount' is 'lots'"):
        table.collect()


def test_a_case_of_one_side_is_missing_unless_a_row_repeats():
    lost = ("a1 LOST 1 0", "a2 LOST 2 0", "a3 LOST 2 1")
    twice = ("b1 TWICE 1 0", "b2 TWICE 1 0")
    paid_once = ("c0 ONCE 1 0", "c1 ONCE 1 0", "c2 ONCE 2 0")
    result = recon.reconcile(ledger(*lost, *twice, *paid_once), ledger("t ONCE 1 0"))
    assert set(exceptions(result).values()) == {"duplicate_in_source"}
    assert {id[0]: name for id, name in exceptions(result, "case_type").items()} == {
        "a": "missing_in_target",
        "b": "duplicate_in_source",
        "c": "duplicate_in_source",
    }
