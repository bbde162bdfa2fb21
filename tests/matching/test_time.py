"""Business days, recurring series and reversals. Day 0 is Sunday 1 March 2026."""

from datetime import date

import holidays
import pytest

import recon
from recon import Calendar, Group, Pair, Reversal
from tests.ledgers import exceptions, ledger, matches


@pytest.mark.parametrize(
    ("calendar", "source", "target", "fits"),
    [
        (None, 5, 8, False),
        ("weekdays", 5, 8, True),
        ("weekdays", 5, 9, False),
        ("weekdays", 6, 9, True),
        ([date(2026, 3, 9)], 5, 9, True),
        (["2026-03-09"], 5, 9, True),
        ("weekdays", 32, 37, False),
        ("XECB", 32, 37, True),  # Over Good Friday and Easter Monday.
        ("DE-BY", 32, 37, True),
        (holidays.Germany(), 32, 37, True),
        ({date(2026, 3, 9)}, 5, 9, True),
        (Calendar(weekend=["Fri", "Sat"]), 4, 7, True),
        ({"weekend": ["Friday", "Saturday"]}, 4, 8, False),
    ],
)
def test_one_business_day(calendar, source, target, fits):
    books = ledger(f"s A 1 {source}"), ledger(f"t A 1 {target}")
    assert bool(matches(recon.reconcile(*books, rules=[Pair(days=1, calendar=calendar)]))) == fits


def test_a_recurring_series_pairs_oldest_first():
    source, target = (
        ledger(*(f"{side}{n} RENT 10 {n + lag}" for n in range(30))) for side, lag in (("s", 0), ("t", 2))
    )
    result = recon.reconcile(source, target, rules=[Pair(days=3, order="oldest")])
    assert set(matches(result)) == {f"s{n}+t{n}" for n in range(30)}


@pytest.mark.parametrize("terms", [{"fee": {"fixed": 1}, "days": "any"}, {"tolerance": 2, "days": 5}])
@pytest.mark.parametrize("wobble", [0, 1])
def test_a_long_series_with_a_fee_or_tolerance(terms, wobble):
    cents = [wobble * (n % 3) / 100 for n in range(250 if wobble and "fee" in terms else 1500)]
    source = ledger(*(f"s{n} RENT {10 + extra:.2f} {n}" for n, extra in enumerate(cents)))
    target = ledger(*(f"t{n} RENT {9 + extra:.2f} {n + 2}" for n, extra in enumerate(cents)))
    result = recon.reconcile(source, target, rules=[Pair(order="oldest", **terms)])
    assert set(matches(result)) == {f"s{n}+t{n}" for n in range(len(cents))}


def test_instalments_over_weeks():
    books = ledger("s A 90 0"), ledger("t1 A 30 10", "t2 A 30 40", "t3 A 30 70")
    assert not matches(recon.reconcile(*books))
    assert matches(recon.reconcile(*books, rules=[Group(days=31, name="plan")])) == {"s+t1+t2+t3": "plan"}


def test_a_reversal_nets_off_and_the_replacement_matches(tmp_path):
    source, target = ledger("s1 A 100 0", "s2 A -100 6", "s3 A 100 6"), ledger("t A 100 7")
    result = recon.reconcile(source, target, rules=[Reversal(name="reversal"), *recon.DEFAULT_RULES])
    result.write_parquet(tmp_path)
    assert matches(result) == {"s1+s2": "reversal", "s3+t": "date_window"}


def test_a_reversal_needs_one_side_key_currency_and_the_window():
    source = ledger("s1 A 5 0", "s2 B 5 0", "s3 C -5 0", "s4 D 5 0", "s5 D -5 0 USD", "s6 E 5 0", "s7 E -5 31")
    target = ledger("t1 A -5 0", "t2 F -7 0", "t3 F 7 3", "t4 _ 1 0", "t5 _ -1 0")
    assert matches(recon.reconcile(source, target, rules=[Reversal(name="r")])) == {"t2+t3": "r"}
    assert len(exceptions(recon.reconcile(source, target, rules=[Reversal(side="source")]))) == 12
