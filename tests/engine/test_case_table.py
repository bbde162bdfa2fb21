"""The table with one row for each case."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from tests.ledgers import ledger
from tests.random_books import crowded_books

MONEY = ("currency", "source_amount", "target_amount", "difference")


def test_a_case_has_the_rows_and_money_of_each_side():
    source = ledger("a INV-1 100 0", "b _ 5 3", "m M 1 0")
    result = recon.reconcile(source, ledger("x inv1 60 1", "y INV1 30 9", "n M 1 0"))
    assert result.cases.drop("age_days", "days_outstanding", "owner", "comment").collect().rows() == [
        (0, "split_payment", "open", "EUR", 1, 2, 100, 90, -10, date(2026, 3, 1), date(2026, 3, 10), "INV-1"),
        (2, "missing_in_target", "open", "EUR", 1, 0, 5, 0, -5, date(2026, 3, 4), date(2026, 3, 4), None),
    ]


def test_different_currencies_are_never_added():
    source = ledger("a A 10 0 USD", "b B 10 0", "c B 5 0 USD")
    result = recon.reconcile(source, ledger("x A 11 0", "y B 11 0 USD"))
    assert result.cases.select(MONEY).collect().rows() == [("USD/EUR", 10, 11, None), ("EUR/USD", None, None, None)]


@pytest.mark.parametrize(("orders", "references"), [(2, "R0, R1, PAY"), (6, "R0, R1, R2, R3, R4, …")])
def test_linked_rows_list_their_references(orders, references):
    source = ledger(*(f"s{n} R{n} 1 0" for n in range(orders)), batch=["B"] * orders)
    result = recon.reconcile(
        source, ledger(f"t PAY {orders} 0", batch=["B"]), rules=[recon.Group(on="batch", link=True)]
    )
    assert result.cases.collect()["references"].to_list() == [references]


def test_a_scope_may_have_the_name_of_a_column():
    source = ledger("a A 1 0", owner=["Sales"], account=[7])
    cases = recon.reconcile(source, source.clear(), by=["owner", "account", "currency"]).cases.collect()
    assert cases.select("by owner", "account", "currency", "owner").rows() == [("Sales", 7, "EUR", None)]


@pytest.mark.parametrize("seed", range(6))
def test_the_cases_are_those_of_the_exceptions_in_memory_in_partitions_and_on_disk(seed, thresholds, tmp_path):
    books, by = crowded_books(seed), ["account", "currency"][: seed % 3]
    result, rows_of = recon.reconcile(*books, by=by), defaultdict(list)
    for row in result.exceptions.collect().to_dicts():
        rows_of[row["case_id"]].append(row)
    cases = result.cases.collect()
    assert cases["case_id"].to_list() == list(rows_of)
    for case, rows in zip(cases.to_dicts(), rows_of.values(), strict=True):
        source, target = ([row["amount"] for row in rows if row["side"] == side] for side in ("source", "target"))
        assert (case["source_rows"], case["target_rows"]) == (len(source), len(target))
        assert (case["first_date"], case["last_date"]) == tuple(end(row["date"] for row in rows) for end in (min, max))
        assert case["currency"] == "/".join(dict.fromkeys(row["currency"] for row in rows))
        if "/" not in case["currency"]:
            assert [case[name] for name in MONEY[1:]] == [sum(source), sum(target), sum(target) - sum(source)]

    with ThreadPoolExecutor(2) as executor:
        partitioned = recon.reconcile(*books, by=by, executor=executor)
        for name, run in (("memory", result), ("partitions", partitioned)):
            run.write_parquet(tmp_path / name)
            assert_frame_equal(pl.read_parquet(tmp_path / name / "cases.parquet"), cases)


def test_a_run_without_cases_has_the_columns(tmp_path):
    result = recon.reconcile(ledger("a A 1 0"), ledger("b A 1 0"))
    result.write_parquet(tmp_path)
    assert_frame_equal(pl.read_parquet(tmp_path / "cases.parquet"), pl.DataFrame(schema=result.cases.collect_schema()))
