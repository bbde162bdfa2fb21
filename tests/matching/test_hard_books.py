"""Books in which amounts alone mislead: one price for all, decoys, and groups that are paid less a fee."""

import random
from decimal import Decimal

import pytest

import recon
from benchmarks.labelled import list_pairs
from tests.matching.test_learning import NAMES, paid
from tests.matching.test_narrative import described


def reconcile(source, target):
    return recon.reconcile(described(*source), described(*target), rules="narrative")


def matched(source, target):
    return list_pairs(reconcile(source, target).matches, "match_id")


def linked(source, target):
    return list_pairs(reconcile(source, target).exceptions, "case_id")


@pytest.mark.parametrize(
    ("ledger_names", "bank_names"),
    [
        (["Anna Miller", "John Miller"], ["A MILLER", "MILLER J"]),
        (["Böhm", "Götz"], ["BOEHM", "GOETZ"]),
        (["Łoś", "Røe"], ["LOS", "ROE"]),
        (["山田", "佐藤"], ["振込 山田", "振込 佐藤"]),
    ],
)
def test_names_tell_equal_payments_apart(ledger_names, bank_names):
    source = [f"s{n} 800 0: {name}" for n, name in enumerate(ledger_names)]
    target = [f"t{n} 800 1: {name}" for n, name in enumerate(bank_names)]
    assert matched(source, target) == {("s0", "t0"), ("s1", "t1")}


def test_a_cheque_of_another_series_is_no_match():
    source = [f"s{n} -{100 + 37 * n}.15 {n}: {NAMES[n % 6]} {1001 + n}" for n in range(9)]
    target = [f"t{n} -{100 + 37 * n}.15 {n + 3}: CHEQUE {1001 + n if n else 874:06}" for n in range(9)]
    assert matched(source, target) == {(f"s{n}", f"t{n}") for n in range(1, 9)}


def test_decoys_do_not_vouch_for_each_other_nor_break_up_a_group():
    source, target = paid(80)
    source += ["one 311.17 5: Pinewood Glass", "two 420.58 6: Pinewood Glass", "unpaid 77.31 9: Quarry Lane"]
    target += ["both 731.75 7: PINEWOOD GLASS", "x 311.17 6: ZELDA FOX", "y 77.31 10: IGOR WEBB"]
    expected = {(f"a{n}", f"b{n}") for n in range(80)} | {("one", "both"), ("two", "both")}
    assert matched(source, target) == expected


def test_card_takings_are_linked_with_their_settlement_less_a_rate():
    rng, source, target, expected = random.Random(0), [], [], set()
    for day in range(30):
        takings = [Decimal(rng.randrange(10_000, 90_000)) / 100 for _ in range(1 + day % 3)]
        source += [f"s{day}-{till} {it} {day}: Till {till}" for till, it in enumerate(takings)]
        target.append(f"t{day} {round(sum(takings) * Decimal('0.9825'), 2)} {day + 2}: ACQUIRER")
        expected |= {(f"s{day}-{till}", f"t{day}") for till in range(len(takings))}
    assert linked(source, target) == expected


def test_a_payment_without_text_finds_the_invoices_of_one_party():
    source, target = paid(30, lag=20)
    source += [f"open{n} {50 + 13 * n}.0{n % 10} {10 + n // 10}: {NAMES[n % 6]}" for n in range(40)]
    source += [
        f"s{n} {amount} {4 + 4 * n}: Pinewood Glass" for n, amount in enumerate(["1311.17", "2420.58", "977.31"])
    ]
    target.append("t 4709.06 32: WIRE")
    assert {pair for pair in matched(source, target) if pair[1] == "t"} == {("s0", "t"), ("s1", "t"), ("s2", "t")}


@pytest.mark.parametrize("other_payments", [0, 4, 60])
@pytest.mark.parametrize(
    ("ledger_text", "bank_text"),
    [
        ("Acme Roofing", "Zenith Roofing"),
        ("Acme Roofing Ltd - repairs, March", "FASTER PAYMENT APEX ROOFING MARCH"),
        ("Northwind Cleaning Services", "CONTOSO CLEANING SERVICES"),
        ("Quill Falconry", "SEPA CREDIT TALON FALCONRY"),
        ("Bäckerei Huber", "BAECKEREI SCHULZ"),
        ("Greta Lindqvist", "OSKAR LINDQVIST"),
    ],
)
def test_parties_that_share_only_a_trade_or_a_surname_do_not_match(ledger_text, bank_text, other_payments):
    source, target = paid(other_payments)
    source, target = [*source, f"s 1234.50 3: {ledger_text}"], [*target, f"t 1234.50 4: {bank_text}"]
    assert matched(source, target) == {(f"a{n}", f"b{n}") for n in range(other_payments)}
    assert not linked(source, target)


@pytest.mark.parametrize(
    ("ledger_text", "bank_text"),
    [
        ("Acme Roofing", "AMCE ROOFING"),
        ("Harbour Logistics", "HRBR LOGISTICS"),
        ("Roofing repairs", "ZENITH ROOFING"),
        ("Adobe subscription", "PAYPAL ADOBE"),
        ("Uber ride", "UBER TRIP"),
        ("Weekly cleaning, Sparkle", "SPARKLE CONTRACT CLEANING"),
        ("Acme Roofing 58213", "ZENITH ROOFING 58213"),
    ],
)
def test_one_party_under_two_wordings_matches(ledger_text, bank_text):
    assert matched([f"s 1234.50 3: {ledger_text}"], [f"t 1234.50 4: {bank_text}"]) == {("s", "t")}


def test_a_word_before_every_surname_is_a_habit_of_the_books():
    surnames = ["Okafor", "Lindqvist", "Moreau", "Tanaka", "Petrov", "Silva"]
    source = [f"s{n} 800 0: Tenant {name}" for n, name in enumerate(surnames)]
    target = [f"t{n} 800 1: DAUERAUFTRAG {name}" for n, name in enumerate(surnames)]
    assert matched(source, target) == {(f"s{n}", f"t{n}") for n in range(6)}
