"""Matching on other columns, batch keys, cited references, links, and rows kept apart."""

import json
import pickle
from decimal import Decimal

import polars as pl
import pytest

import recon
from recon import Group, Key, Pair
from recon.batch.row_arrays import EngineInput
from recon.engine.run import classify, match
from recon.engine.settings import Settings
from recon.execution.execute import Plan
from recon.matching.presets import rules_from_tables, rules_to_tables
from tests.ledgers import exceptions, ledger, matches


def test_falling_back_to_a_second_reference():
    source = ledger("s1 A 1 0", "s2 B 2 0", "s3 C 3 0", order=[7, 8, None])
    target = ledger("t1 A 1 0", "t2 X 2 0", "t3 Y 3 0", memo=["", "#8", None])
    by_order = Pair(on=Key("order", pl.col("memo").str.strip_prefix("#")), name="order")
    result = recon.reconcile(source, target, rules=[Pair(name="exact"), by_order])
    assert matches(result) == {"s1+t1": "exact", "s2+t2": "order"}


def test_several_keys_and_the_scope_must_all_agree():
    columns = {"shop": ["a", "a", "b"], "account": [1, 1, 1]}
    source = ledger("s1 _ 1 0", "s2 _ 1 0", "s3 _ 1 0", till=[1, 2, 1], **columns)
    target = ledger("t1 _ 1 0", "t2 _ 1 0", "t3 _ 1 0", till=["2", "3", "1"], **columns | {"account": [1, 1, 2]})
    assert set(matches(recon.reconcile(source, target, rules=[Pair(on=["shop", "till"])], by="account"))) == {"s2+t1"}


def test_a_missing_rule_column_fails_at_once():
    with pytest.raises(recon.ReconError, match="target has no column 'batch'"):
        recon.reconcile(ledger("s A 1 0", batch=[1]), ledger("t A 1 0"), rules=[Pair(on="batch")])


def test_on_keeps_the_feeds_placeholders_and_the_sign_of_a_number():
    sides = [ledger(f"{side} UNKNOWN 1 0", number=[number]) for side, number in (("s", 15), ("t", -15))]
    feeds = [recon.Feed(side, placeholders=["UNKNOWN"]) for side in sides]
    assert not matches(
        recon.reconcile(*feeds, rules=[Pair(on="reference"), Pair(on="number"), Pair(on=["date", Key()])])
    )


def test_expressions_that_print_alike_are_not_mixed_up():
    rules = [Pair(on=pl.col("id").replace({str(n): str(n * (n != odd)) for n in range(30)})) for odd in (14, 15)]
    with pytest.raises(recon.ReconError, match="Tell them apart"):
        recon.reconcile(ledger(), ledger(), rules=rules)


CITED = Key(target="memo", target_pattern=r"(?i)inv[- ]?\d+")


def test_one_payment_citing_three_invoices():
    source = ledger("s1 INV-1 10 0", "s2 INV-2 20 1", "s3 INV-3 30 2", "s4 INV-4 60 2")
    target = ledger("t _ 60 20", memo=["inv 1, INV2 and INV-3 (inv 1 again)"])
    assert set(matches(recon.reconcile(source, target, rules=[Group(on=CITED, days=30)]))) == {"s1+s2+s3+t"}


def test_citations_chain_into_one_group():
    source = ledger("s1 INV1 10 0", "s2 INV2 20 0", "s3 INV3 30 0")
    target = ledger("t1 _ 15 0", "t2 _ 45 0", memo=["INV1 INV2", "INV2 INV3"])
    result = recon.reconcile(source, target, rules=[Group(on=CITED, many_to_many=True)])
    assert set(matches(result)) == {"s1+s2+s3+t1+t2"}


def test_a_row_that_cites_two_fitting_rows_is_ambiguous():
    source = ledger("s1 INV1 10 0", "s2 INV2 10 0", "s3 INV3 10 0", "s4 INV4 20 0")
    target = ledger("t1 _ 10 0", "t2 _ 20 0", memo=["INV1 INV2", "INV3 INV4"])
    result = recon.reconcile(source, target, rules=[Pair(on=CITED)])
    assert set(matches(result)) == {"s4+t2"}
    assert exceptions(result, "note") == {"s1": "ambiguous", "s2": "ambiguous", "t1": "ambiguous", "s3": None}


@pytest.mark.parametrize("pattern", [r"order (\d+)", r"inv (\d+)|order (\d+)", r"\b4\b|\Bder (\d+)"])
def test_a_pattern_gives_the_first_group_that_takes_part(pattern):
    key = Key(target="memo", target_pattern=pattern)
    books = ledger("s 42 1 0"), ledger("t _ 1 0", memo=["2026 order 42"])
    assert set(matches(recon.reconcile(*books, rules=[Pair(on=key)]))) == {"s+t"}


def test_a_payout_of_ten_thousand_lines_net_of_fees_and_refunds():
    lines = ledger(*(f"s{n} ch{n} {-5 if n % 100 == 0 else 10} {n % 7}" for n in range(10_000)), "lone ch 3 0")
    lines = lines.with_columns(fee=Decimal("0.25"), payout=pl.when(id="lone").then(2).otherwise(1))
    source = recon.Feed(lines, amount=pl.col("amount") - pl.col("fee"))
    rule = Group(on=Key(source="payout"), days="any", many_to_many=True)
    result = recon.reconcile(source, ledger("t1 1 96000 9", "t2 2 2.75 9"), rules=[rule])
    assert exceptions(result) == {}
    assert result.matches.collect()["match_id"].n_unique() == 2


def test_linked_rows_are_one_case_and_nothing_is_absorbed(tmp_path):
    source, target = ledger("s1 A 100 0", "s2 A 7 0", order=[1, 2]), ledger("t1 B 90 2", order=[1])
    result = recon.reconcile(source, target, rules=[Pair(on="order", days=5, tolerance="any", link=True)])
    result.write_parquet(tmp_path)
    assert matches(result) == {}
    assert exceptions(result) == {"s1": "amount_mismatch", "t1": "amount_mismatch", "s2": "missing_in_target"}
    assert exceptions(result, "counterpart_id") == {"s1": "t1", "t1": "s1", "s2": None}
    assert exceptions(result, "difference") == {"s1": -10, "t1": None, "s2": -7}


def test_rows_kept_apart_go_to_their_next_best_partner():
    plan = Plan.from_feeds(
        ledger("s1 A 1 0", "s2 B 1 0"), ledger("t1 A 1 0", "t2 A 1 0", "t3 B 1 0"), Settings.from_options()
    )
    apart = pl.DataFrame({"side": ["source", "target"] * 2, "row": [0, 0, 1, 2], "group": [1, 1, 2, 2]})
    rows = EngineInput([reader.read_all().valid for reader in plan.readers], blocked_pairs=apart)
    outcome = classify(match(rows, plan.schema))
    assert outcome.table("matches").collect()["id"].to_list() == ["s1", "t2"]


def test_a_table_may_stand_for_a_preset():
    rules = rules_from_tables([{"kind": "default"}, {"kind": "reversal", "name": "void"}])
    assert [rule.name for rule in rules] == ["series", "exact", "date_window", "sum", "void"]


def test_rules_survive_json_and_pickling():
    rules = [
        *recon.NARRATIVE_RULES,
        Pair(days=(0, 2), calendar=["2026-03-09"], on=CITED, fee=recon.Fee(2.9), percent=(-1, 0.5)),
        Group(
            rates=pl.DataFrame({"base": ["EUR"], "quote": ["USD"], "rate": [1.1]}),
            calendar=recon.Calendar("US"),
        ),
    ]
    tables = json.loads(json.dumps(rules_to_tables(rules)))
    assert rules_to_tables(rules_from_tables(tables)) == tables == rules_to_tables(pickle.loads(pickle.dumps(rules)))


@pytest.mark.parametrize(
    ("rule", "targets", "reason"),
    [
        (Pair(days=3), ["t A 100 4"], "4 days apart, window 3"),
        (Pair(days=(0, 1), calendar="weekdays"), ["t A 100 8"], "5 business days later, window 0 to 1"),
        (Pair(tolerance=1), ["t A 98.5 0"], "amounts differ by -1.50, beyond the tolerance"),
        (Pair(), ["t A 100 0 USD"], "currencies differ: EUR and USD"),
        (Pair(), [], "no row on the other side"),
        (Group(), ["t1 A 60 0", "t2 A 30 5"], "totals differ by -10.00; 5 days apart, window 3"),
        (recon.Reversal(), ["t A 100 0"], "no opposite amount on the same side"),
    ],
)
def test_a_rule_says_why_not(rule, targets, reason):
    assert rule.why_not(ledger("s A 100 0"), ledger(*targets)) == reason
