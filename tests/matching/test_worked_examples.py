"""The examples in the docstrings of `recon.matching` and in the docs give what they say. Day 0 is Sunday 1 March."""

from datetime import date

import numpy as np
import pytest

import recon
from recon import Fee, Group, Pair, Similar
from recon.matching.range_search import Boxes, Points, RangeSearch
from tests.ledgers import exceptions, ledger, matches
from tests.matching.test_narrative import described


def on_days(side, *days):
    return ledger(*(f"{side}{number} A 10 {day}" for number, day in enumerate(days)))


def matched(source, target, rule):
    return set(matches(recon.reconcile(source, target, rules=[rule])))


def with_note(result, note):
    return {id for id, its_note in exceptions(result, "note").items() if its_note == note}


def test_nearest_first():
    assert matched(on_days("s", 0, 0, 4), on_days("t", 1, 3, 6), Pair(days=3)) == {"s0+t0", "s2+t1"}


def test_oldest_first():
    found = matched(on_days("s", 0, 0, 0, 2, 9), on_days("t", 0, 1, 3, 9), Pair(days=1, order="oldest"))
    assert found == {"s0+t0", "s1+t1", "s3+t2", "s4+t3"}


def test_best_first():
    source = ledger("s1 A 100.40 0", "s2 A 100 0", "s3 A 200 0")
    target = ledger("t1 A 100.30 0", "t2 A 99.50 0", "t3 A 199 0", "t4 A 201 0")
    result = recon.reconcile(source, target, rules=[Pair(tolerance=1)])
    assert set(matches(result)) == {"s1+t1", "s2+t2"}
    assert with_note(result, "ambiguous") == {"s3", "t3", "t4"}


def test_clusters():
    source, target = ledger("s1 A 90 0", "s2 A 50 20"), ledger("t1 A 30 2", "t2 A 60 5", "t3 A 50 24")
    assert matched(source, target, Group(days=3)) == {"s1+t1+t2"}


def test_range_search():
    points = Points([], day=np.array([6, 1, 6, 8, 9]), amount=np.array([10, 20, 25, 30, 40]))
    search = RangeSearch.locate(points, Boxes([], *np.array([[5], [11], [15], [30]])), band_days=7)
    assert search.count().tolist() == [3]
    assert search.list_points(np.array([True]))[1].tolist() == [2, 3]


def test_business_day_windows():
    window, last_of_february = Pair(days=1, calendar="weekdays").window, (date(2026, 2, 28) - date(1970, 1, 1)).days
    day = np.array([5, 6, 7, 9, 10]) + last_of_february
    assert (window.first_day(day) - last_of_february).tolist() == [4, 5, 6, 6, 7]
    assert (window.last_day(day) - last_of_february).tolist() == [6, 9, 10, 10, 11]


def test_a_fee_lowers_either_sign():
    assert Fee(2.9, 0.3).deduct_from(np.array([1999, -1999]), scale=2).tolist() == [1911, -2087]


@pytest.mark.parametrize(
    ("days", "found", "is_tie"),
    [
        ((1, 4), {"s0+t0"}, False),
        ((1, 3), set(), True),
        ((-2, 1), {"s0+t1"}, False),
        ((7, 9), set(), True),
        ((8,), set(), False),
    ],
)
def test_a_nearer_day_decides_only_if_it_is_clearly_likelier(days, found, is_tie):
    result = recon.reconcile(on_days("s", 0), on_days("t", *days), rules=[Similar(days=7, min_score=0)])
    assert set(matches(result)) == found
    assert with_note(result, "ambiguous") == ({"s0", "t0", "t1"} if is_tie else set())


def test_a_match_on_text_clears_the_way_for_one_on_days():
    source = described("s1 80 0: Harbour Freight", "s2 80 3: Rent")
    target = described("t1 80 2: CARD 12", "t2 80 5: HARBOUR FRE")
    assert matched(source, target, Similar()) == {"s1+t2", "s2+t1"}
