"""Bookings under rules that need no key, and bookings that change."""

from decimal import Decimal

import pytest

import recon
from recon import Feed
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import night
from tests.periods.books import APRIL, MARCH, figures


@pytest.mark.parametrize("rules", ["narrative", [recon.Pair(name="exact"), recon.Similar(days=5)]])
def test_the_booking_of_one_fee_is_not_taken_for_the_next(tmp_path, rules):
    store, text = recon.Store(tmp_path), "Monthly account fee"
    bank = ledger("B1 A 1 1", "B2 _ -12.5 1", description=["Sale", text])
    night(store, 40, ledger("L1 A 1 1", description=["Sale"]), bank, rules=rules)
    case = exceptions(store, "case_id")["B2"]
    store.write_off(case, why=text)
    store.close(MARCH)
    booking = ledger(f"J1 RECON-C{case} -12.5 41", description=[text])
    record = night(store, 41, booking, ledger("B3 _ -12.5 41", description=[text]), rules=rules)
    assert matches(store) == {"B1+L1": "exact", "B2+J1": "booked_difference"}
    assert exceptions(store, "status") == {"B3": "pending"}
    assert figures(store, APRIL)["unbooked"] == Decimal("-12.5")
    assert (dict(record.matched_by_rule), record.exceptions_new) == ({"booked_difference": 2}, 0)
    assert store.verify() == []


@pytest.mark.parametrize("absorbed_by", ["write-off", "manual", "near", "near, closed"])
def test_a_difference_stays_absorbed_whatever_becomes_of_its_booking(store, absorbed_by):
    rules = [recon.Pair(name="near", tolerance=5 if "near" in absorbed_by else 0)]
    night(store, 40, ["L1 A 100 1"], ["B1 A 98 1"], rules=rules)
    if absorbed_by == "write-off":
        store.write_off(exceptions(store, "case_id")["B1"], why="A fee")
    elif absorbed_by == "manual":
        store.match("L1", "B1", why="A fee")
    elif "closed" in absorbed_by:
        store.close(MARCH)
    unbooked, entry = (matches(store), exceptions(store, "status")), recon.journal(store, MARCH).collect()["reference"]

    def book(amount, day, state="ok"):
        booking = ledger(f"J1 {entry[0]} {amount} {day}", state=[state])
        night(store, 50, Feed(booking, filter="state = 'ok'"), rules=rules)
        return store.matches.select("id", "match_id", "rule").sort("id").collect().rows()

    booked = book(-2, 41)
    assert [book(-2, day) for day in (42, 43, 41)] == [booked] * 3
    assert matches(store) == {"B1+J1+L1": "booked_difference"}
    book(-3, 41)
    assert (matches(store), exceptions(store, "status")) == (unbooked[0], unbooked[1] | {"J1": "open"})
    book(-2, 41)
    assert matches(store) == {"B1+J1+L1": "booked_difference"}
    book(-2, 41, "void")
    assert (matches(store), exceptions(store, "status"), store.verify()) == (*unbooked, [])


def test_a_booking_that_is_known_only_by_its_day_stays_one_when_that_is_corrected(store):
    night(store, 40, ["L1 A 1 1"], ["B1 A 1 1", "B2 _ -5 9"])
    store.write_off(exceptions(store, "case_id")["B2"], why="A fee")
    for day in (9, 10):
        night(store, 41, [f"J1 _ -5 {day}"])
        assert matches(store) == {"B1+L1": "exact", "B2+J1": "booked_difference"}
