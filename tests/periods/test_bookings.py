"""Bookings under rules that need no key."""

from decimal import Decimal

import pytest

import recon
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
