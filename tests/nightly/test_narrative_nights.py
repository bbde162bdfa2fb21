"""The narrative rules in a store."""

from datetime import timedelta

import polars as pl
import pytest

import recon
from benchmarks.labelled import labelled_books, list_pairs, list_true_pairs
from tests.ledgers import exceptions, matches
from tests.matching.test_learning import paid
from tests.matching.test_narrative import described
from tests.nightly.nights import night


def test_an_unknown_wire_waits_a_week_while_nothing_is_known(store):
    night(store, 7, described("s -215.01 0: Tools"), described("t -90000 0: UNKNOWN WIRE"), rules="narrative")
    assert exceptions(store, "status") == {"s": "pending", "t": "pending"}
    night(store, 8, rules="narrative")
    assert exceptions(store, "status") == {"s": "open", "t": "open"}


@pytest.mark.parametrize(("lag", "status"), [(2, "open"), (30, "pending")])
def test_a_row_is_pending_for_as_long_as_rows_usually_take(store, lag, status):
    source, target = paid(20, lag)
    source, target = described(*source, "s 77.10 40: Tools"), described(*target, "t 90000 45: WIRE")
    record = night(store, 50, source, target, rules="narrative")
    assert exceptions(store, "status") == {"s": status, "t": "open"}  # The bank's rows never come first.
    assert f"{lag} days later" in record.learnt[1]


def test_a_match_gives_way_to_a_better_partner(store):
    night(store, 1, described("s 812.37 0: Invoice 58213"), described("t1 812.37 1: TRANSFER"), rules="narrative")
    assert set(matches(store)) == {"s+t1"}
    night(store, 2, target=described("t2 812.37 2: 58213"), rules="narrative")
    assert set(matches(store)) == {"s+t2"}


def test_an_undone_match_is_not_made_again_and_its_row_finds_another(store):
    night(store, 1, described("s 812.37 0: Invoice 58213"), described("t1 812.37 1: 58213"), rules="narrative")
    store.undo(0, why="Not ours")
    night(store, 2, target=described("t2 812.37 2: 58213"), rules="narrative")
    assert set(matches(store)) == {"s+t2"}


@pytest.mark.parametrize("seed", [1, 31])
def test_nights_end_with_the_matches_of_one_full_run(store, seed):
    books = labelled_books(seed)
    dates = pl.concat([side["date"] for side in books])
    for first in pl.date_range(dates.min(), dates.max(), "14d", eager=True):
        last = first + timedelta(13)
        store.add(*(it.filter(pl.col("date").is_between(first, last)) for it in books), rules="narrative", as_of=last)
    found = list_pairs(store.matches, "match_id")
    assert found == list_pairs(recon.reconcile(*books, rules="narrative").matches, "match_id")
    assert len(found & list_true_pairs(books)) > 40
