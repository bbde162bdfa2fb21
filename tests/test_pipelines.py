"""The one-off example jobs do what their comments say."""

import json

import polars as pl

from tests.ledgers import ROOT, command


def run(name, out):
    done = command("run", ROOT / "pipelines" / f"{name}.toml", "--out", out, "--json")
    assert done.returncode == 0
    return json.loads(done.stdout), pl.read_parquet(out / "exceptions.parquet")


def test_the_demo_shows_every_default_rule_and_all_eight_types(tmp_path):
    record, exceptions = run("demo", tmp_path)
    assert record["matched_by_rule"] == {"exact": 6, "date_window": 2, "sum": 3}
    assert exceptions["type"].n_unique() == 8


def test_payouts_match_net_of_fees_and_the_short_one_stays(tmp_path):
    record, exceptions = run("payouts", tmp_path)
    assert record["matched_by_rule"] == {"payout": 6}
    assert (set(exceptions["key"]), exceptions["difference"].sum()) == ({"PO_C9"}, -15)


def test_a_statement_without_references(tmp_path):
    record, exceptions = run("statement", tmp_path)
    assert record["matched_by_rule"] == {"cited": 2, "named": 4, "named_sum": 3, "reversal": 2, "amount_and_date": 2}
    assert exceptions["id", "counterpart_id"].rows() == [("C07", "S05"), ("S05", "C07"), ("S07", None)]
