"""`recon.explain` and `recon explain`."""

import polars as pl
import pytest

import recon
from tests.ledgers import command, ledger
from tests.random_books import crowded_books


def ids(rows):
    return rows["id"].to_list()


def test_each_rule_says_why_it_did_not_match():
    result = recon.reconcile(ledger("s INV-1 10 0"), ledger("t inv/1 10 4"))
    (case,) = recon.explain(result, "Inv 1").accounts
    assert (case.kind, case.outcome, ids(case.rows)) == ("case", "date_mismatch", ["s", "t"])
    assert list(case.rules) == ["series", "exact", "date_window", "sum"]
    assert case.rules["date_window"] == "4 days apart, window 3"
    assert case.phases[0].startswith("Phase 6, date_mismatch")


def test_a_match_names_its_rule_and_why_earlier_ones_passed(demo):
    (match,) = recon.explain(demo, "B02").accounts
    assert (match.kind, match.outcome, ids(match.rows)) == ("match", "date_window", ["L02", "B02"])
    assert list(match.rules) == ["series", "exact", "date_window"]
    assert match.rules["exact"] == "2 days apart, window 0"


def test_an_id_brings_the_other_rows_of_its_reference(demo):
    case, match = recon.explain(demo, "L05").accounts
    assert (ids(case.rows), ids(match.rows)) == (["L05"], ["L04", "B05"])
    assert "already matched" in case.headline


def test_a_case_can_be_asked_for_by_its_number_and_a_placeholder_by_its_text(demo):
    assert ids(recon.explain(demo, "#12").accounts[0].rows) == ["L07", "B08", "B09"]
    assert ids(recon.explain(demo, "NOTPROVIDED").accounts[0].rows) == ["B13"]


def test_the_nearest_candidates_and_how_they_differ():
    source = ledger("s INV-1234 100 0", account=["a"])
    lines = (
        "typo INV-1243 100 1",
        "cited PAY-INV-1234 98.5 0",
        "far X 700 0",
        "other INV-1234 100 0",
        "minus Y -100 0",
    )
    result = recon.reconcile(source, ledger(*lines, account=["a", "a", "a", "b", "a"]), by="account")
    assert recon.explain(result, "s").accounts[0].candidates.select("id", "differs").rows() == [
        ("cited", "reference, amount -1.50"),
        ("typo", "reference, 1 day later"),
        ("minus", "reference, sign"),
        ("other", "account"),
    ]


def test_a_folder_remembers_its_rules_and_how_keys_were_made(tmp_path):
    rates = [{"base": "EUR", "quote": "USD", "rate": "1.1"}]
    rules = [
        recon.Pair(days=2, calendar="weekdays", fee={"percent": 1}, name="fee"),
        recon.Pair(days=9, on=pl.col("id").str.to_uppercase(), rates=rates, tolerance=0.5, name="fx"),
    ]
    sides = (recon.Feed(side, normalize=False) for side in (ledger("s a-1 100 1", "u A1 5 0"), ledger("t a-1 99 8")))
    result = recon.reconcile(*sides, rules=rules)
    result.write_parquet(tmp_path)
    (case,) = recon.explain(tmp_path, "a-1").accounts
    assert "5 business days apart" in case.rules["fee"]
    assert "beyond the tolerance" in case.rules["fx"]
    assert str(recon.explain(tmp_path, "a-1")) == str(recon.explain(result, "a-1"))


def test_rules_that_need_no_reference_are_asked_about_the_nearest_row():
    result = recon.reconcile(ledger("s _ 10 0"), ledger("t _ 10 30"), rules=[recon.Similar(days=7, name="near")])
    assert recon.explain(result, "s").accounts[0].rules == {"near": "against t: 30 days apart, window 7"}


def test_a_rejected_row_gives_its_reason():
    result = recon.reconcile(ledger("s A 1 0"), ledger("t A 1 0", amount=["ten"]))
    case, rejected = recon.explain(result, "A").accounts
    assert (case.rows["note"][0], rejected.kind) == ("counterpart_rejected", "rejected")
    assert "amount is not a number" in str(rejected)


def test_candidates_are_sought_for_the_first_cases_only():
    source = ledger(*(f"s{n} NONREF {n + 1} 0" for n in range(5)))
    accounts = recon.explain(recon.reconcile(source, ledger("t X 1 0")), "NONREF").accounts
    assert [account.candidates is not None for account in accounts] == [True] * 3 + [False] * 2


def test_a_crowded_reference_is_cut_short_and_says_so():
    rows = ledger(*(f"r{n} HOT {n + 1} 0" for n in range(100)))
    explanation = recon.explain(recon.reconcile(rows, rows.head(50)), "r49")
    assert ids(explanation.accounts[1].rows) == ["r49", "r49"]
    assert "and 20 more rows" in str(explanation)
    assert explanation.left_out == 51 - len(explanation.accounts) == 40


@pytest.mark.parametrize("seed", range(6))
def test_every_row_is_explained_as_the_tables_have_it(seed):
    rules = [None, "narrative"][seed % 2]
    result = recon.reconcile(*crowded_books(seed, rows=30), rules=rules, by=["account", "currency"][: seed % 3])
    for row in result.source.head(8).collect().to_dicts():
        explanation = recon.explain(result, row["id"])
        (account,) = (a for a in explanation.accounts if a.rows.filter(side="source", id=row["id"]).height)
        assert account.id == (row["recon_match_id"] if account.kind == "match" else row["recon_case_id"])
        assert all(account.rules.values()) and str(row["id"]) in str(explanation)


def test_the_command_keeps_users_text_from_steering_the_terminal(tmp_path):
    rows = ledger("s A 1 0", "u B 1 0", reference=["\x1b[2J<b>=1+1", "INV-77"], currency=["\x07", "\x07"])
    recon.reconcile(rows, rows.clear()).write_parquet(tmp_path)
    done = command("explain", tmp_path, "s")
    assert (done.returncode, r"\x1b[2J<b>=1+1" in done.stdout) == (0, True)
    assert "\x1b" not in done.stdout and "\x07" not in done.stdout
    unknown = command("explain", tmp_path, "77")
    assert (unknown.returncode, "contain it: 'INV-77'" in unknown.stderr) == (1, True)


def test_a_case_by_its_number_is_that_case_alone(store):
    source, target = ledger("a A 1 0", "b B 2 0", "c C 3 0"), ledger("x C 4 0")
    (case,) = recon.explain(recon.reconcile(source.drop("id"), target.drop("id")), "#4").accounts
    assert case.rows["reference"].to_list() == ["C", "C"]
    store.add(source, target)
    store.write_off(2, why="Given up")
    assert "Written off" in recon.explain(store, "#2").accounts[0].headline


def test_verdicts_where_amounts_and_days_fit(store):
    store.add(ledger("s A 1 0"), ledger("t A 1 0"))
    store.undo(0, why="Not ours")
    assert "undone" in recon.explain(store, "A").accounts[0].rules["exact"]
    sides = [ledger(f"{side} INV-1234 10 0", account=[side]) for side in "st"]
    (case,) = recon.explain(recon.reconcile(*sides, by="account", rules="narrative"), "s").accounts[:1]
    assert case.rules["cited"] == "against t: account differs"
    many = ledger(*(f"s{n} A {n} 0" for n in range(1, 21)))
    (case,) = recon.explain(recon.reconcile(many, ledger("t A 20 9")), "A").accounts
    assert case.rules["date_window"] == "9 days apart, window 3"
