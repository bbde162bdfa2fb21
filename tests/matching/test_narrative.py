"""Books without a shared reference."""

import polars as pl
import pytest

import recon
from benchmarks.workloads import narratives
from recon import Similar, Subset
from tests.ledgers import exceptions, ledger, matches

pytestmark = pytest.mark.usefixtures("thresholds")


def described(*lines):
    """Each line is `id amount day: description`."""
    heads, texts = zip(*(line.split(":") for line in lines), strict=True)
    return ledger(*(head.replace(" ", " _ ", 1) for head in heads), description=texts)


def narrative(source, target):
    return recon.reconcile(described(*source), described(*target), rules="narrative")


def test_without_a_reference_the_default_rules_point_to_the_preset():
    books = recon.Feed(ledger("s _ 1 0"), reference=None), ledger("t _ 1 0")
    with pytest.raises(recon.ReconError, match=r'source has no reference.*rules="narrative"'):
        recon.reconcile(*books)
    assert matches(recon.reconcile(*books, rules="narrative")) == {"s+t": "amount_and_date"}


def test_equal_amounts_are_told_apart_by_digits_and_names():
    result = narrative(
        ["s1 50 0: Cheque 004711", "s2 50 0: Cheque 4712", "s3 50 0: Müller Bäckerei", "s4 50 0: Северсталь ООО"],
        ["t1 50 9: CHQ4711", "t2 50 1: CHQ 4712", "t3 50 1: SEPA MULLERBACK", "t4 50 1: оплата СЕВЕРСТАЛЬ"],
    )
    assert matches(result) == {"s1+t1": "cited", "s2+t2": "cited", "s3+t3": "named", "s4+t4": "named"}
    assert result.matches.collect()["score"].is_between(0.8, 1).all()


def test_only_a_clear_choice_is_taken():
    result = narrative(
        ["s1 20 0:", "s2 31 0:", "s3 31 20:", "s4 44 0:"], ["t1 20 1:", "t2 20 2:", "t3 31 21:", "t4 44 200:"]
    )
    assert set(matches(result)) == {"s3+t3"}
    assert {id for id, note in exceptions(result, "note").items() if note == "ambiguous"} == {"s1", "t1", "t2"}


def test_a_year_or_a_short_word_is_not_enough():
    source = ["s1 250 0: INV-2026-001 of 202603", "s2 90 0: Acme Ltd"]
    assert not matches(narrative(source, ["t1 250 50: INV-2026-087 of 202603", "t2 90 12: Zenith Ltd"]))


def test_a_short_word_breaks_a_tie():
    assert set(matches(narrative(["s1 9 0: IBM", "s2 9 0: DHL"], ["t1 9 1: DD DHL", "t2 9 1: DD IBM"]))) == {
        "s1+t2",
        "s2+t1",
    }


def test_only_a_reference_with_letters_added_is_a_reversal():
    source = ledger("s1 INV-1001 12.34 0", "s2 PO-1001 -12.34 20", "s3 CHQ-7 5 0", "s4 CHQ-7-VOID -5 1")
    assert matches(recon.reconcile(source, ledger(), rules="narrative")) == {"s3+s4": "reversal"}


def test_an_unnamed_deposit_is_taken_only_where_chance_is_ruled_out():
    assert matches(narrative(["s1 101.10 0:", "s2 52.37 0:", "s3 77.01 0:"], ["t 230.48 1:"])) == {
        "s1+s2+s3+t": "unnamed_sum"
    }
    assert not matches(narrative(["s1 100 0:", "s2 50 0:"], ["t 150 1:"]))


def test_a_name_beats_a_nearer_date():
    result = narrative(["s 80 0: Harbour Freight"], ["t1 80 0: CARD 12", "t2 80 5: HARBOUR FRE"])
    assert set(matches(result)) == {"s+t2"}


def test_a_likely_pair_with_different_amounts_is_linked_not_matched():
    result = narrative(["s 1500 0: Harbour Freight"], ["t1 1485 1: WIRE HARBOUR FREIGHT", "t2 1490 1: Quarry Lane"])
    assert matches(result) == {}
    assert exceptions(result) == {"s": "amount_mismatch", "t1": "amount_mismatch", "t2": "missing_in_source"}


def test_one_deposit_for_several_named_receipts():
    receipts = ["s1 120.10 0: Harbour Freight", "s2 79.35 2: Harbour Freight", "s3 15 2: Harbour Freight"]
    result = narrative([*receipts, "s4 79.35 2: Quarry Lane"], ["t 199.45 3: HARBOURFREIGHT"])
    assert matches(result) == {"s1+s2+t": "named_sum"}


@pytest.mark.parametrize(
    ("amounts", "matched", "note"),
    [
        ([10, 25, 65, 3], {"s0+s1+s2+t"}, None),
        ([10, 90, 40, 60], set(), "ambiguous"),
        ([10, 90, 100], set(), "ambiguous"),
        ([10, 20, 30], set(), "no_subset"),
        ([10, 90, *[1] * 19], set(), "limit_reached"),
    ],
)
def test_a_subset_search_says_what_it_found(amounts, matched, note):
    source = ledger(*(f"s{n} _ {amount} 0" for n, amount in enumerate(amounts)))
    result = recon.reconcile(source, ledger("t _ 100 1"), rules=[Subset()])
    assert set(matches(result)) == matched
    assert exceptions(result, "note").get("t") == note


def test_many_pools_of_one_size_are_all_searched():
    """With tiny thresholds, they are too many to be summed at one time."""
    parts = {"a": 10, "b": 25, "stray": 3}
    source = ledger(*(f"{name}{n} K{n} {amount + n} 0" for n in range(50) for name, amount in parts.items()))
    target = ledger(*(f"t{n} K{n} {35 + 2 * n} 1" for n in range(50)))
    result = recon.reconcile(source, target, rules=[Subset(on=recon.Key())])
    assert set(matches(result)) == {f"a{n}+b{n}+t{n}" for n in range(50)}


def test_a_receipt_that_two_deposits_need_goes_to_neither():
    result = recon.reconcile(
        ledger("s1 _ 10 0", "s2 _ 21 0", "s3 _ 35 0"), ledger("t1 _ 31 0", "t2 _ 45 0"), rules=[Subset()]
    )
    assert set(exceptions(result, "note").values()) == {"ambiguous"}


def test_scopes_and_currencies_never_meet():
    source, target = ledger("s1 _ 5 0", "s2 _ 7 0", account=[1, 1]), ledger("t1 _ 5 0", "t2 _ 7 0 USD", account=[2, 1])
    assert matches(recon.reconcile(source, target, rules=[Similar(), Subset()], by="account")) == {}


@pytest.mark.parametrize("rows", [(0, 0), (0, 5), (5, 0)])
def test_empty_sides(rows):
    books = [side.head(count) for side, count in zip(narratives(50), rows, strict=True)]
    assert recon.reconcile(*books, rules="narrative").exceptions.collect().height == sum(rows)


def test_the_preset_is_precise_and_ignores_row_order(tmp_path):
    def pairs(books):
        result = recon.reconcile(*books, rules="narrative")
        result.write_parquet(tmp_path)
        source, target = (side.select("id", "payment", "recon_match_id") for side in (result.source, result.target))
        return set(source.join(target, on="recon_match_id").drop("recon_match_id").collect().rows())

    books = narratives(3000, seed=1)
    found = pairs(books)
    assert sum(payment == other for _, payment, _, other in found) >= 0.999 * len(found) > 2700
    assert pairs([side.sample(fraction=1, shuffle=True, seed=1) for side in books]) == found
    assert set(pl.read_parquet(tmp_path / "matches.parquet")["difference"].drop_nulls()) == {0}
