"""Journals, and what happens when the books post them."""

import io
from decimal import Decimal

import polars as pl
import pytest

import recon
from tests.ledgers import command, exceptions, ledger, matches
from tests.nightly.nights import night
from tests.periods.books import APRIL, MARCH, entries, figures

RULES = [recon.Pair(days=3, name="pair"), recon.Pair(days=3, tolerance=3, name="near", account="Card fees")]


@pytest.fixture
def store(tmp_path):
    """A card payment that came short, and a fee that is written off."""
    store = recon.Store(tmp_path / "state")
    night(store, 31, ["L1 A 100 10"], ["B1 A 97 11", "B2 FEE -12.5 20"], rules=RULES)
    store.write_off(exceptions(store, "case_id")["B2"], why="Monthly fee", account="Bank charges")
    return store


def post(store, through, on_day):
    """Return the ledger's lines for a journal's entries."""
    lines = recon.journal(store, through).filter(account="bank").collect()
    return [f"J{it['entry']} {it['reference']} {it['amount']} {on_day}" for it in lines.to_dicts()]


def test_entries_balance_and_go_to_the_account_that_was_named(store):
    fee = Decimal("12.5")
    assert entries(store) == [("Card fees", 3), ("bank", -3), ("Bank charges", fee), ("bank", -fee)]
    assert entries(store, "2026-03-15") == [("Card fees", 3), ("bank", -3)]
    night(store, 32, ["L3 C 20 25"], ["B3 D 25 25"], rules=RULES)
    store.match("L3", "B3", why="Overpaid")
    assert entries(store)[4:] == [("bank", 5), ("suspense", -5)]


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_journal_that_is_posted_clears(store, is_closed):
    if is_closed:
        store.close(MARCH)
    record = night(store, 33, post(store, MARCH, 33), rules=RULES)
    assert matches(store) == {"B1+J1+L1": "booked_difference", "B2+J2": "booked_difference"}
    assert (record.exceptions_new, record.cases_open, record.needs_attention) == (0, 0, False)
    assert figures(store, APRIL) == {"target_balance": Decimal("84.5"), "source_balance": Decimal("84.5")}
    assert (entries(store, APRIL), len(entries(store)), store.verify()) == ([], 4, [])
    night(store, 46, ["L9 Z 1 46"], rules=RULES, rematch=True)
    assert len(matches(store)) == 2


def test_a_posting_in_april_changes_nothing_in_march(store, thresholds):
    night(store, 32, ["L3 C 20 25", "L4 E 9 26"], ["B3 D 25 25"], rules=RULES)
    store.match("L3", "B3", why="Overpaid", account="Sundry")
    store.write_off(exceptions(store, "case_id")["L4"], why="Never paid", run=2)
    march = figures(store), recon.journal(store, MARCH).collect().rows()
    assert march[0]["absorbed"] == Decimal("-19.5")
    night(store, 33, post(store, MARCH, 33), rules=RULES)
    assert set(matches(store).values()) == {"booked_difference"}
    assert (figures(store), recon.journal(store, MARCH).collect().rows()) == march
    store.close(MARCH)
    assert (figures(store), recon.journal(store, MARCH).collect().rows()) == march
    assert (entries(store, APRIL), "absorbed" in figures(store, APRIL), store.verify()) == ([], False, [])


def test_a_booked_match_is_still_in_transit_before_its_own_later_leg(store):
    night(store, 33, post(store, MARCH, 33), rules=RULES)
    assert figures(store, "2026-03-11") == {"source_balance": 100, "in_transit": 100}
    assert figures(store, "2026-03-12") == {"target_balance": 97, "source_balance": 100, "absorbed": -3}


def test_a_posting_clears_once_its_text_has_been_given_the_entrys_reference(tmp_path):
    store, sale = recon.Store(tmp_path), ledger("L1 A 100 10", description=["Sale"])
    night(store, 31, sale, ["B1 A 97 11"], rules=RULES)
    store.close(MARCH)
    night(store, 40, ledger("J1 JV-88 -3 33", description=["Card fees"]), rules=RULES)
    cited = recon.journal(store, MARCH).collect()["reference"][0]
    night(store, 41, ledger("J1 JV-88 -3 33", description=[f"Card fees {cited}"]), rules=RULES)
    assert matches(store) == {"B1+J1+L1": "booked_difference"}


def test_a_fee_that_is_booked_under_the_banks_reference_clears_once(store):
    night(store, 45, ["J1 fee -12.5 33", "J2 fee -12.5 34", "J3 RENT -12.5 33"], rules=RULES)
    assert matches(store) == {"B1+L1": "near", "B2+J1": "booked_difference"}
    assert (set(exceptions(store)), store.verify()) == ({"J2", "J3"}, [])


def test_a_booking_needs_the_amount_and_the_scope(tmp_path):
    store = recon.Store(tmp_path)
    night(store, 31, ledger("L1 A 100 1", account=["a"]), ledger("B1 A 98 1", account=["a"]), by="account")
    store.write_off(exceptions(store, "case_id")["L1"], why="Short")
    night(store, 40, ledger("J1 A -2 33", "J2 A 2 33", "J3 A -2 33 USD", account=["b", "a", "a"]), by="account")
    assert matches(store) == {}
    night(store, 41, ledger("J4 A -2 34", account=["a"]), by="account")
    assert (matches(store), store.verify()) == ({"B1+J4+L1": "booked_difference"}, [])


def test_a_booking_may_name_its_entry_in_its_text(tmp_path):
    store, rules = recon.Store(tmp_path), [recon.Pair()]
    bank = ledger("B1 _ -5 1", "B2 _ -6 1", "B3 _ -7 1", "B4 _ -8 1", description=["Fee", "Charge", "Interest", "Levy"])
    night(store, 31, ledger("L1 A 1 1", description=["Sale"]), bank, rules=rules)
    cases = exceptions(store, "case_id")
    store.decide([recon.Decision(action="write_off", case_id=cases[id], why="Fee") for id in bank["id"]])
    texts = [f"Per recon-c{cases['B1']}", "CHARGE", "Postage", "Tax"]
    night(store, 40, ledger("J1 JE-1 -5 33", "J2 _ -6 33", "J3 _ -7 33", "J4 _ -8 1", description=texts), rules=rules)
    assert set(matches(store)) == {"B1+J1", "B2+J2", "B4+J4"}


def test_no_entry_is_given_twice_and_one_that_is_taken_back_is_reversed(store):
    store.close(MARCH)
    march = entries(store)
    assert entries(store, APRIL) == []
    store.reopen(exceptions(store, "case_id")["B2"], why="The bank will refund it")
    assert entries(store, APRIL) == [("bank", Decimal("12.5")), ("Bank charges", Decimal("-12.5"))]
    assert str(recon.journal(store, APRIL).collect()["date"][0]) == "2026-04-01"
    assert entries(store) == march


def test_the_command_writes_csv_in_which_text_stays_text(store, tmp_path):
    done = command("journal", store.path, "--through", MARCH, "--bank-account", "=1+1")
    lines = pl.read_csv(io.StringIO(done.stdout), infer_schema=False)
    assert lines["account", "debit", "credit"].rows()[2:] == [
        ("Bank charges", "12.50", "0.00"),
        ("'=1+1", "0.00", "12.50"),
    ]
    books = tmp_path / "books.csv"
    books.write_text("id,amount\n")
    assert "is not a journal" in command("journal", store.path, "-o", books).stderr
    assert command("journal", store.path, "-o", tmp_path / "journal.csv").returncode == 0
    assert pl.read_csv(tmp_path / "journal.csv").height == 4


def test_a_write_off_that_is_moved_to_another_account_after_its_close_is_rebooked(store):
    store.close(MARCH)
    store.reopen(exceptions(store, "case_id")["B2"], why="Wrong account")
    store.write_off(exceptions(store, "case_id")["B2"], why="It was interest", account="Interest")
    fee = Decimal("12.5")
    assert entries(store, APRIL) == [("bank", fee), ("Bank charges", -fee), ("Interest", fee), ("bank", -fee)]


@pytest.mark.parametrize(
    ("fees", "postings", "in_april"),
    [([-12], [-5, -7], 0), ([-12, -8], [-20], 0), ([-12, -12], [-12], 0), ([-12], [-5], 5)],
)
def test_entries_that_were_posted_in_other_lines_are_not_reversed(tmp_path, fees, postings, in_april):
    store = recon.Store(tmp_path)
    night(store, 31, ["L1 A 1 1"], ["B A 1 1", *(f"B{n} F{n} {fee} 20" for n, fee in enumerate(fees))])
    cases = exceptions(store, "case_id")
    store.decide([recon.Decision(action="write_off", case_id=case, why="Fee") for case in cases.values()])
    store.close(MARCH)
    night(store, 33, [f"J{n} JE{n} {amount} 32" for n, amount in enumerate(postings)])
    store.decide([recon.Decision(action="reopen", case_id=case, why="Posted") for case in cases.values()])
    store.match([f"J{n}" for n in range(len(postings))], list(cases), why="Posted")
    assert sum(amount for account, amount in entries(store, APRIL) if account == "bank") == in_april


def test_a_posting_that_a_rule_had_taken_first_changes_nothing_in_march(store):
    march, rules = figures(store), [*RULES, recon.Pair(on="currency", days=3, name="amount")]
    night(store, 34, post(store, MARCH, 33), ["B3 NEXT -12.5 33"], rules=rules)
    assert (matches(store)["B2+J2"], figures(store)) == ("booked_difference", march)
