"""The model behind the narrative rules: what it reads, what it learns, what it refuses, and how often it is right."""

import itertools
import json
import random
from collections import Counter
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import recon
from benchmarks.labelled import calibrate, count_pairs, count_suggestions, judge_scores, labelled_books, list_pairs
from recon.matching.narrative.compete import Contest
from tests.ledgers import command, exceptions, ledger, matches
from tests.matching.test_narrative import described, narrative
from tests.tiny import make_thresholds_tiny

NAMES = ["Harbour Freight", "Quarry Lane", "Millstream Media", "Northgate Energy", "Juniper Dental", "Oakwood Tools"]


def paid(count, lag=1, text=str.upper, short=lambda amount: 0):
    """Receipts with odd amounts on successive days, and the bank's rows for them."""
    amounts = [Decimal(10_037 + 7_919 * n) / 100 for n in range(count)]
    source = [f"a{n} {amount} {n}: {NAMES[n % 6]}" for n, amount in enumerate(amounts)]
    return source, [f"b{n} {it - short(it)} {n + lag}: {text(NAMES[n % 6])}" for n, it in enumerate(amounts)]


def reasons(source_text, target_text):
    result = recon.reconcile(described(f"s 10 0: {source_text}"), described(f"t 10 0: {target_text}"), rules=[])
    return recon.suggest(result).collect()["reasons"][0].removesuffix("same amount; same day").removesuffix("; ")


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("004711", "4711", "same number"),
        ("3843404", "3843 404", "same number"),
        ("2026-007", "2026007", "same number"),
        ("8F3A9C2B", "8f3a9c2b", "same number"),
        ("58213", "52813", "same number but for a slip"),
        ("58213", "5823", "same number but for a slip"),
        ("58213", "59213", "same number but for a slip"),
        ("9900123456", "123456", "same number but for a slip"),
        ("1041", "1042", "neighbouring numbers"),
        ("CHQ 1041", "CHECK 1377", "different numbers"),
        ("55000 48120 00324", "55000 48120 00316", "different numbers"),
        ("2026, 202603, 01/03/2026, 1.3.26", "2026, 202603, 01/03/2026, 1.3.26", ""),
        ("1041 2026-03-01", "1042 2026-03-01", "neighbouring numbers"),
        ("Müller Bäckerei", "MULLERBACK", "same name"),
        ("Müller Bäckerei", "BACKEREI MULLER", "same name"),
        ("Harbour Freight", "HRBR FRGHT", "same name"),
        ("Acme Ltd", "ZENITH LTD", "no name in common"),
    ],
)
def test_how_texts_relate(source, target, reason):
    assert reasons(source, target) == reason


def test_another_cheque_number_vetoes_an_equal_amount():
    source = ledger("s1 1041 -512.40 0", "s2 1043 -75.10 1", "s3 1044 -220.15 2")
    target = ledger("t1 1042 -512.40 2", "t2 1043 -75.10 3", "t3 1044 -220.15 9")
    result = recon.reconcile(source, target, rules="narrative")
    assert set(matches(result)) == {"s2+t2", "s3+t3"}
    assert exceptions(result) == {"s1": "missing_in_target", "t1": "missing_in_source"}


def test_numbers_that_always_differ_are_each_sides_own():
    source = ledger(*(f"s{n} TX{1000 + n} {n}7.31 {n}" for n in range(1, 9)))
    target = ledger(*(f"t{n} TX{1500 + 13 * n} {n}7.31 {n + 1}" for n in range(1, 9)))
    assert set(matches(recon.reconcile(source, target, rules="narrative"))) == {f"s{n}+t{n}" for n in range(1, 9)}


@pytest.mark.parametrize("count", [0, 4, 60])
def test_another_party_vetoes_an_equal_amount(count):
    source, target = paid(count)
    result = narrative([*source, "s 871.13 2: Harbour Freight"], [*target, "t 871.13 3: QUARRY LANE"])
    assert set(exceptions(result)) == {"s", "t"}


def test_a_name_that_keeps_standing_for_another_is_learnt():
    aliases = dict(zip(NAMES, ["HFL", "STONEWORKS", "PAPERCO", "GRIDPAY", "SMILECARE", "TIMBERYARD"], strict=True))
    source, target = paid(60, text=aliases.get)
    source += ["s1 500 70: Harbour Freight", "s2 500 70: Quarry Lane"]
    target += ["t1 500 71: STONEWORKS", "t2 500 71: HFL"]
    assert {"s1+t2", "s2+t1"} < set(matches(narrative(source, target)))


@pytest.mark.parametrize(("lag", "partner"), [(1, "t1"), (30, "t2")])
def test_the_usual_lag_decides_between_equal_rows(lag, partner):
    source, target = paid(100, lag)
    result = narrative([*source, "s 500 45: Rent"], [*target, "t1 500 46: RENT", "t2 500 75: RENT"])
    assert f"s+{partner}" in matches(result)


def test_monthly_rents_of_one_amount_find_their_own_months():
    rents = list(itertools.product(range(6), range(10)))
    source = [f"s{who}_{month} 800 {30 * month}: Rent {NAMES[who]}" for who, month in rents]
    target = [f"t{who}_{month} 800 {30 * month + (who + month) % 5}: {NAMES[who].upper()}" for who, month in rents]
    assert set(matches(narrative(source, target))) == {f"s{who}_{month}+t{who}_{month}" for who, month in rents}


def test_a_card_fee_is_learnt_and_its_rows_are_linked_not_matched():
    source, target = paid(30, text=lambda name: "", short=lambda it: round(it * Decimal("0.029"), 2) + Decimal("0.30"))
    result = narrative(source, target)
    assert not matches(result)
    assert list_pairs(result.exceptions, "case_id") == {(f"a{n}", f"b{n}") for n in range(30)}
    assert any("falls short by 2.9% plus 0.30" in sentence for sentence in result.tables().learnt.sentences)


def test_invoices_with_a_credit_note():
    source = ["s1 410.20 0: Harbour Freight", "s2 133.75 4: Harbour Freight", "s3 -60.10 9: Harbour Freight"]
    result = narrative([*source, "s4 99.99 9: Harbour Freight"], ["t 483.85 30: HARBOUR FREIGHT"])
    assert matches(result) == {"s1+s2+s3+t": "named_sum"}


def test_part_payments_match_once_they_add_up_and_are_linked_until_then():
    source, parts = ["s 900.50 0: Invoice 58213"], ["t1 300 10: 58213", "t2 250.25 20: 58213", "t3 350.25 40: 52813"]
    assert matches(narrative(source, parts)) == {"s+t1+t2+t3": "cited_sum"}
    assert set(exceptions(narrative(source, parts[:2]), "case_type").values()) == {"split_payment"}


def test_a_list_of_invoices_that_the_bank_has_cut_short():
    source = [f"s{n:02} {100 + n * n}.{n:02} {n}: Harbour Freight {40100 + 7 * n}" for n in range(16)]
    total = sum(Decimal(line.split()[1]) for line in source if not line.startswith("s12"))
    result = narrative(source, [f"t {total} 30: HARBOUR FREIGHT " + ", ".join(str(40100 + 7 * n) for n in range(9))])
    assert set(exceptions(result)) == {"s12"}


def test_a_days_takings_against_one_deposit():
    rng = random.Random(0)
    sales = {day: [Decimal(rng.randrange(500, 9000)) / 100 for _ in range(30)] for day in range(5)}
    source = [f"s{day}_{n} {amount} {day}: Sale" for day in sales for n, amount in enumerate(sales[day])]
    result = narrative(source, [f"t{day} {sum(sales[day])} {day + 2}: DEPOSIT" for day in sales])
    assert list_pairs(result.matches, "match_id") == {(f"s{day}_{n}", f"t{day}") for day in sales for n in range(30)}


def test_rows_that_are_alike_on_both_sides_match_in_order_of_id():
    source, target = [f"s{n} 9.99 0: Streamly" for n in (3, 1, 2)], [f"t{n} 9.99 1: STREAMLY" for n in (2, 3, 1)]
    assert set(matches(narrative(source, target))) == {"s1+t1", "s2+t2", "s3+t3"}
    assert set(exceptions(narrative(source, target[:1]), "note").values()) == {"ambiguous"}


def test_of_two_payments_that_cite_one_invoice_the_later_is_left():
    result = narrative(["s 250.75 0: Invoice 58213"], ["t1 250.75 9: 58213", "t2 250.75 10: 58213"])
    assert set(matches(result)) == {"s+t1"}


def test_a_void_cheque_makes_way_for_its_replacement():
    source = ledger("s1 CHQ-7 -75.31 0", "s2 CHQ-7-VOID 75.31 0", "s3 CHQ-8 -75.31 0")
    result = recon.reconcile(source, ledger("t _ -75.31 2"), rules="narrative")
    assert matches(result) == {"s1+s2": "reversal", "s3+t": "replacement"}


def test_competition_comes_close_to_counting_every_assignment():
    """The method is exact only without rings, and these few rows form many."""
    every_found, every_exact = [], []
    for seed in range(150):
        rng = random.Random(seed)
        proposals = sorted(
            {(rng.randrange(4), *sorted(rng.sample(range(4, 9), rng.choice([1, 1, 2])))) for _ in range(7)}
        )
        weight = np.array([rng.uniform(-4, 20) for _ in proposals])
        worlds = [
            list(chosen)
            for count in range(5)
            for chosen in itertools.combinations(range(len(proposals)), count)
            if max(Counter(row for it in chosen for row in proposals[it]).values(), default=1) == 1
        ]
        odds = np.array([2 ** weight[world].sum() for world in worlds])
        exact = np.array([odds[[it in world for world in worlds]].sum() for it in range(len(proposals))]) / odds.sum()
        number = np.repeat(np.arange(len(proposals)), [len(it) for it in proposals])
        found = Contest(number, np.concatenate(proposals)).decide(weight).probability
        every_found, every_exact = [*every_found, *found], [*every_exact, *exact]
    found, exact = np.array(every_found), np.array(every_exact)
    assert np.abs(found - exact).mean() < 0.03
    assert exact[found > 0.95].mean() > 0.97


def test_accuracy_on_firms_of_many_habits():
    counts, judged = Counter(), []
    for seed in range(200, 220):
        books = labelled_books(seed)
        result = recon.reconcile(*books, rules="narrative")
        counts += count_pairs(books, result) + count_suggestions(books, result)
        judged.append(judge_scores(books))
    assert counts["right"] / counts["found"] >= 0.997
    assert counts["matched_right"] / counts["matched"] >= 0.998
    assert counts["right"] / counts["true"] >= 0.96
    assert counts["suggested"] / counts["open"] >= 0.88  # Most of the rest are groups without any text.
    bands = calibrate(pl.concat(judged))
    assert (bands["pairs"] * (bands["mean_score"] - bands["right"]).abs()).sum() / bands["pairs"].sum() < 0.01


@pytest.mark.parametrize("seed", [1, 21, 31])
def test_neither_row_order_nor_slices_change_a_result(seed, monkeypatch):
    def outcome(books):
        result = recon.reconcile(*books, rules="narrative")
        scores = set(result.matches.select("side", "id", "rule", "score").collect().rows())
        suggestions = set(recon.suggest(result).drop("case_id").collect().rows())
        return list_pairs(result.matches, "match_id"), list_pairs(result.exceptions, "case_id"), scores, suggestions

    books = labelled_books(seed)
    expected = outcome(books)
    make_thresholds_tiny(monkeypatch)
    assert outcome([side.sample(fraction=1, shuffle=True, seed=seed) for side in books]) == expected


def test_a_narrower_search_among_very_many_rows_stays_precise(monkeypatch):
    monkeypatch.setattr("recon.matching.narrative.candidates.MAX_ROWS_AT_FULL_REACH", 0)
    counts = Counter()
    for books in map(labelled_books, range(1, 6)):
        counts += count_pairs(books, recon.reconcile(*books, rules="narrative"))
    assert counts["right"] >= 0.997 * counts["found"] and counts["right"] >= 0.9 * counts["true"]


@pytest.mark.parametrize("scale", [0, 4, 18])
def test_odd_books_keep_the_proof(scale):
    texts = [
        None,
        "",
        "7",
        "A",
        "1234 5678",
        "x" * 500,
        "9" * 40,
        "口座 振替",
        "INV-1041",
        "INV-1042",
        "Acme",
        "1a2b3c4",
    ]
    largest = 2**63 - 1
    for seed in range(25):
        rng = random.Random(seed)

        def side(rng=rng):
            rows = rng.randrange(1, 9)
            units = rng.choices([0, 1, -1, 2, 3, 500, largest, -largest, largest // 2], k=rows)
            return pl.DataFrame(
                {
                    "reference": pl.Series(rng.choices(texts, k=rows), dtype=pl.String),
                    "amount": pl.Series([Decimal(it).scaleb(-scale) for it in units], dtype=pl.Decimal(38, scale)),
                    "date": pl.Series(rng.choices([0, 1, 2, 20_000, -700_000], k=rows)).cast(pl.Date),
                    "description": pl.Series(rng.choices(texts, k=rows), dtype=pl.String),
                }
            )

        result = recon.reconcile(side(), side(), rules="narrative", scale=scale)
        assert result.tables().audit_rows().failure is None
        assert recon.suggest(result).collect()["score"].is_between(0, 1).all()


def test_the_run_record_says_what_was_learnt(tmp_path):
    for name, lines in zip(("ledger", "bank"), paid(20, lag=12), strict=True):
        described(*lines).write_csv(tmp_path / f"{name}.csv")
    done = command("run", "ledger.csv", "bank.csv", "--rules", "narrative", "--out", "out", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["learnt"][1:] == [
        "The target is typically dated 12 days later. In 9 pairs of 10, the lag is from 12 to 12 days.",
        "0% of pairs share a number, 0% have it with a slip, and 0% have different ones.",
        "100% of pairs share a name, and 0% name different parties.",
        "Amounts agree exactly in 100%.",
    ]
