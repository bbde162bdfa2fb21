"""Journals that are posted in the next month: in one line, in parts, and with reversals."""

import pytest

import recon
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import night
from tests.periods.books import APRIL, MARCH, entries, figures

RULES = [recon.Pair(days=3, name="pair"), recon.Pair(days=3, tolerance=3, name="near")]


def post(store, *lines):
    """Each line is a row of the books, and its description."""
    return night(store, 59, ledger(*(it for it, _ in lines), description=[it for _, it in lines]), rules=RULES)


def cite(store, through=MARCH):
    return recon.journal(store, through).collect()["reference"].unique(maintain_order=True).to_list()


def on_bank(store, through=APRIL):
    return [amount for account, amount in entries(store, through) if account == "bank"]


@pytest.fixture
def store(tmp_path):
    """March's journal has -25 for a short payment, -3 for a match and -12 for a fee."""
    store, books = recon.Store(tmp_path), ledger("L1 A 100 8", "L2 B 50 10", description=["Sale", "Sale"])
    night(store, 40, books, ["B1 A 75 9", "B2 B 47 11", "B3 FEE -12 20"], rules=RULES)
    for id in ("B1", "B3"):
        store.write_off(exceptions(store, "case_id")[id], why="Lost")
    return store


@pytest.mark.parametrize("is_closed", [False, True])
def test_one_line_posts_the_entries_that_it_cites(store, is_closed):
    march = figures(store), recon.journal(store, MARCH).collect().rows()
    if is_closed:
        store.close(MARCH)
    text = " ".join(cite(store))
    post(store, ("J1 JV -39 31", text))
    assert matches(store) == {"B2+L2": "near"}
    for _ in range(2):
        post(store, ("J1 JV -40 31", text))
        assert matches(store) == {"B1+B2+B3+J1+L1+L2": "booked_difference"}
        assert (on_bank(store), figures(store, APRIL)) == ([], {"target_balance": 110, "source_balance": 110})
        assert (figures(store), recon.journal(store, MARCH).collect().rows()) == march
        post(store, ("J1 JV -41 31", text))
        assert (matches(store), figures(store, APRIL)["absorbed"], store.verify()) == ({"B2+L2": "near"}, -40, [])


def test_one_line_stays_cleared_when_its_date_is_corrected(store):
    march, text = recon.journal(store, MARCH).collect().rows(), " ".join(cite(store))
    for day in (31, 32, 33):
        post(store, (f"J1 JV -40 {day}", text))
        assert (matches(store), on_bank(store)) == ({"B1+B2+B3+J1+L1+L2": "booked_difference"}, [])
    assert (recon.journal(store, MARCH).collect().rows(), store.verify()) == (march, [])


def test_one_line_may_post_entries_of_two_months(store):
    store.close(MARCH)
    night(store, 50, [], ["B4 D -9 40"], rules=RULES)
    store.write_off(exceptions(store, "case_id")["B4"], why="Fee")
    post(store, ("J1 JV -49 55", ", ".join(cite(store) + cite(store, APRIL))))
    assert (exceptions(store), on_bank(store), store.verify()) == ({}, [], [])


def test_an_entry_may_be_posted_in_parts(store):
    fee = cite(store)[2]
    post(store, (f"J1 {fee} -5 31", "Fee"))
    post(store, (f"J2 {fee} -7 45", "Fee"))
    assert (matches(store)["B3+J1+J2"], on_bank(store)) == ("booked_difference", [-25, -3])
    between = figures(store, "2026-04-10")
    assert (between["absorbed"], between["outstanding"]) == (-40, -5)


@pytest.mark.parametrize("in_one_line", [False, True])
@pytest.mark.parametrize("corrected", [75, 90])
def test_a_reversal_that_is_posted_is_not_asked_for_again(store, in_one_line, corrected):
    store.close(MARCH)
    short, near, fee = cite(store)
    apart = [(f"J1 {short} -25 31", "Short"), ("J2 JV2 -3 31", near), ("J3 JV3 -12 31", fee)]
    post(store, *([("J1 JV -40 31", f"{short} {near} {fee}")] if in_one_line else apart))
    post(store, (f"L1 A {corrected} 8", "Sale"))
    if corrected == 90:
        store.write_off(exceptions(store, "case_id")["L1"], why="Less is lost", run=3)
    assert sorted(on_bank(store)) == ([-15, 25] if corrected == 90 else [25])
    due = recon.journal(store, APRIL).filter(account="bank").collect()["reference", "amount"].rows()
    post(store, *((f"R{n} JV{n + 5} {amount} 50", reference) for n, (reference, amount) in enumerate(due)))
    assert (on_bank(store), exceptions(store), store.verify()) == ([], {}, [])
    assert figures(store, APRIL) == {"target_balance": 110, "source_balance": 110}
    assert 25 in on_bank(store, "2026-04-10")


def test_a_reversal_may_be_posted_in_parts(store):
    store.close(MARCH)
    fee = cite(store)[2]
    store.reopen(exceptions(store, "case_id")["B3"], why="It will be refunded")
    post(store, ("J1 JV -12 31", fee), ("R1 JV2 5 45", fee), ("R2 JV3 7 50", fee))
    assert (on_bank(store, "2026-04-10"), on_bank(store), store.verify()) == ([12], [], [])


def test_a_reversal_counts_as_posted_although_its_entry_never_was(store):
    store.close(MARCH)
    store.reopen(exceptions(store, "case_id")["B3"], why="It will be refunded")
    post(store, (f"R1 {cite(store)[2]} 12 31", "Reversal"))
    assert on_bank(store) == []


def test_one_line_does_not_post_another_accounts_entries(tmp_path):
    store, bank = recon.Store(tmp_path), ledger("B1 F -5 1", "B2 G -7 1", account=["a", "b"])
    night(store, 40, ledger("L1 A 1 1", account=["a"], description=["Sale"]), bank, by="account")
    for id in ("B1", "B2"):
        store.write_off(exceptions(store, "case_id")[id], why="Fee")
    night(store, 41, ledger("J1 JV -12 33", account=["a"], description=[" ".join(cite(store))]), by="account")
    assert matches(store) == {}
    store.close(MARCH)
    store.reopen(exceptions(store, "case_id")["B2"], why="It will be refunded")
    night(store, 42, ledger("R1 JV2 7 33", account=["a"], description=[cite(store)[1]]), by="account")
    assert entries(store, APRIL) == [("b", 7), ("suspense", -7)]


@pytest.mark.parametrize("is_lump", [False, True])
def test_an_entry_that_cleared_before_the_last_close_is_reversed_and_no_other_is_asked_again(store, is_lump):
    store.close(MARCH)
    short, near, fee = cite(store)
    singly = [("J1 JV1 -25 31", short), ("J2 JV2 -3 31", near), ("J3 JV3 -12 31", fee)]
    post(store, *([("J1 JV -40 31", f"{short} {near} {fee}")] if is_lump else singly))
    night(store, 61, [], [], rules=RULES)
    store.close(APRIL)
    night(store, 70, ledger("L1 A 75 8", description=["Sale"]), rules=RULES)
    assert on_bank(store, "2026-05-31") == [25]
    night(store, 71, ledger("R1 JV9 25 70", description=[short]), rules=RULES)
    assert (on_bank(store, "2026-05-31"), exceptions(store)) == ([], {})
