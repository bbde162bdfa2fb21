"""`recon.suggest`, and what `explain` takes from the same model."""

import pytest

import recon
from tests.ledgers import ledger
from tests.matching.test_narrative import described, narrative


def listed(what, id, *columns, top=3):
    return recon.suggest(what, top).filter(id=id).select("candidate_id", *columns).collect().rows()


@pytest.fixture
def books():
    source = ledger("s INV-58213 1500 0", "m A 5 0", description=["Harbour Freight", None])
    texts = ["HARBOUR FREIGHT", "HARBOUR FREIGHT", "QUARRY LANE", None]
    return source, ledger("t1 INV-52813 1485 2", "t2 X 1500 40", "t3 Y 20 -1", "n A 5 0", description=texts)


def test_partners_are_ranked_with_reasons_whatever_the_rules_were(books):
    result = recon.reconcile(*books)
    assert recon.suggest(result).collect_schema().names() == [
        "side",
        "id",
        "case_id",
        "candidate_id",
        "rank",
        "score",
        "reasons",
    ]
    assert listed(result, "s", "rank", "reasons") == [
        ("t1", 1, "same number but for a slip; same name; amount -15.00; 2 days later"),
        ("t2", 2, "same name; same amount; 40 days later"),
        ("t3", 3, "no name in common; amount -1480.00; 1 day earlier"),
    ]
    assert listed(result, "t1", "reasons") == [
        ("s", "same number but for a slip; same name; amount +15.00; 2 days earlier")
    ]
    assert listed(result, "s", top=1) == [("t1",)]
    assert listed(result, "m") == []
    assert 0.9 < sum(score for _, score in listed(result, "s", "score")) <= 1.001


def test_a_result_its_folder_and_a_store_suggest_the_same(books, store, tmp_path):
    result = recon.reconcile(*books, rules="narrative")
    result.write_parquet(tmp_path / "out")
    store.add(*books, rules="narrative")
    expected = listed(result, "s", "score", "reasons")
    assert listed(tmp_path / "out", "s", "score", "reasons") == listed(store, "s", "score", "reasons") == expected


def test_the_members_of_a_group_are_suggested_together():
    source = described("s1 410.20 0: Harbour Freight", "s2 133.75 4: Harbour Freight", "s3 540 4: Quarry Lane")
    result = recon.reconcile(source, described("t 543.95 9: HARBOUR FREIGHT"), rules=[])
    (one, score, reasons), (other, *_) = listed(result, "t", "score", "reasons", top=2)
    assert ({one, other}, score > 0.95) == ({"s1", "s2"}, True)
    assert "one of a group of 3 rows that balances" in reasons


def test_scopes_never_meet_and_one_side_alone_has_no_suggestions():
    sides = [ledger(f"{side} A 10 0", account=[side]) for side in "st"]
    assert recon.suggest(recon.reconcile(*sides, by="account")).collect().is_empty()
    assert recon.suggest(recon.reconcile(sides[0], sides[0].clear())).collect().is_empty()


@pytest.mark.parametrize("top", [0, 21, 1.5, True])
def test_top_is_checked(books, top):
    with pytest.raises(recon.ReconError, match="top must be a whole number from 1 to 20"):
        recon.suggest(recon.reconcile(*books), top)


def test_explain_shows_the_weights_of_a_match_and_of_a_link():
    source = ["s1 1250.37 0: Invoice 58213", "s2 2200 0: Northgate Energy"]
    result = narrative(source, ["t1 1250.37 1: 58213", "t2 2185 1: NORTHGATE ENERGY"])
    (match,), (case,) = (recon.explain(result, id).accounts for id in ("s1", "s2"))
    assert match.weights["number"] > 5 and match.weights["amount"] > 10 and match.weights["name"] == 0
    assert case.weights["name"] > 5 and case.weights["number"] == 0
    assert "times likelier" in str(match)


def test_explain_lists_what_suggest_does(books):
    result = recon.reconcile(*books)
    candidates = recon.explain(result, "s").accounts[0].candidates
    assert candidates.select("id", "score", "reasons").rows() == listed(result, "s", "score", "reasons", top=2)


@pytest.mark.parametrize(
    ("sought", "found"), [("1,500.00", {"s", "t2"}), ("-5", {"m", "n"}), ("quarry l", {"t3"}), (1485, {"t1"})]
)
def test_explain_finds_rows_by_amount_or_name(books, store, sought, found):
    store.add(*books)
    for what in (recon.reconcile(*books), store):
        assert {id for item in recon.explain(what, sought).accounts for id in item.rows["id"]} == found
