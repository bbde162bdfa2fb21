"""Tolerances, fees and exchange rates."""

from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import recon
from recon import Fee, Group, Pair
from tests.ledgers import exceptions, ledger, matches


def is_matched(rule, source, target):
    return bool(matches(recon.reconcile(ledger(f"s A {source} 0"), ledger(f"t A {target} 0"), rules=[rule])))


@pytest.mark.parametrize(
    ("options", "source", "inside", "outside"),
    [
        ({"tolerance": 0.1}, "100", ["99.9", "100.1"], ["99.8999", "100.1001"]),
        ({"tolerance": (-2, 0)}, "100", ["98", "100"], ["97.9999", "100.0001"]),
        ({"tolerance": (-2, -1)}, "100", ["98", "99"], ["99.0001", "100"]),
        ({"percent": 1.5}, "-200", ["-203", "-197"], ["-203.0001", "-196.9999"]),
        ({"percent": (0, "0.1")}, "33.3333", ["33.3333", "33.3666"], ["33.3332", "33.3667"]),
        ({"percent": 10, "tolerance": 5}, "1000", ["1005"], ["1005.01"]),
        ({"percent": 10, "tolerance": 5}, "10", ["11"], ["11.01"]),
        ({"percent": 1}, "900000000000000", ["891000000000000"], ["890999999999999.9999", "-900000000000000"]),
        ({"tolerance": 10**14}, "900000000000000", ["922337203685477"], ["-922337203685477"]),
        ({"fee": Fee(percent=2.9, fixed="0.30")}, "19.99", ["19.11"], ["19.12", "19.10", "19.99"]),
        ({"fee": {"percent": 1}}, "0.50", ["0.49"], ["0.50"]),
        ({"fee": Fee(percent=1, digits=0)}, "149", ["148"], ["147.51"]),
        ({"fee": Fee(fixed=15)}, "-100", ["-115"], ["-85"]),
        ({"fee": Fee(fixed=15), "tolerance": 1}, "100", ["84", "86"], ["86.01"]),
    ],
)
def test_limits_are_exact(options, source, inside, outside):
    assert all(is_matched(Pair(**options), source, target) for target in inside)
    assert not any(is_matched(Pair(**options), source, target) for target in outside)


def test_what_a_tolerance_absorbs_is_reported(tmp_path):
    result = recon.reconcile(
        ledger("s1 A 100 0", "s2 B 50 0"), ledger("t1 A 99.97 0", "t2 B 50 0"), rules=[Pair(tolerance=1)]
    )
    result.write_parquet(tmp_path)
    assert pl.read_parquet(tmp_path / "matches.parquet")["difference"].to_list() == [Decimal("-0.03"), 0, None, None]


def test_the_closest_amount_wins_and_a_tie_stays_open():
    source = ledger("s1 A 100 0", "s2 B 100 0")
    target = ledger("t1 A 99 0", "t2 A 100.5 0", "t3 B 99 0", "t4 B 101 0")
    result = recon.reconcile(source, target, rules=[Pair(tolerance=1, name="near")])
    assert matches(result) == {"s1+t2": "near"}
    assert exceptions(result, "note") == {"t1": "already_matched", **dict.fromkeys(["s2", "t3", "t4"], "ambiguous")}


def test_a_key_with_too_many_candidates_stays_open_and_the_run_goes_on():
    source = ledger(*(f"s{n} HOT {100 + n / 1000} 0" for n in range(500)), "s A 5 0", "u A 9 0")
    target = ledger(*(f"t{n} HOT {101 + n / 1000} 0" for n in range(500)), "t A 6 0")
    result = recon.reconcile(source, target, rules=[Pair(tolerance=2, name="near")])
    assert matches(result) == {"s+t": "near"}
    assert list(exceptions(result, "note").values()).count("limit_reached") == 1000


def test_a_group_takes_the_fee_from_each_source_row():
    source, target = ledger("s1 A 100 0", "s2 A 10 0"), ledger("t A 106.21 1")
    result = recon.reconcile(source, target, rules=[Group(fee=Fee(2.9, 0.3), name="net")])
    assert matches(result) == {"s1+s2+t": "net"}
    assert result.matches.collect()["difference"].sum() == Decimal("-3.79")


RATES = pl.DataFrame({"base": "EUR", "quote": "USD", "rate": [1.1, 1.2], "date": [date(2026, 3, 1), date(2026, 3, 10)]})


def test_currencies_compare_at_the_rate_of_the_source_day(tmp_path):
    source = ledger("s1 A 100 0", "s2 B 100 9", "s3 C 110 0 USD", "s4 D 100 -1", "s5 E 100 0")
    target = ledger("t1 A 110.40 1 USD", "t2 B 110 9 USD", "t3 C 100 0", "t4 D 110 0 USD", "t5 E 100 0 GBP")
    result = recon.reconcile(source, target, rules=[Pair(days=2, rates=RATES, percent=0.5, name="fx")])
    result.write_parquet(tmp_path)  # The proof holds in each currency.
    assert matches(result) == {"s1+t1": "fx", "s3+t3": "fx"}
    legs = {id: rest for id, *rest in result.matches.select("id", "difference", "exchange_difference").collect().rows()}
    assert legs["s1"] == [-100, None]
    assert legs["t1"] == [Decimal("110.40"), Decimal("0.40")]


def test_the_latest_rate_counts_in_whichever_direction_it_is_given():
    rates = pl.DataFrame(
        {"Base": ["EUR", "USD"], "Quote": ["USD", "EUR"], "Rate": [9.0, 0.5], "Date": ["2020-01-01", "2026-01-01"]}
    )
    assert matches(recon.reconcile(ledger("s A 10 0"), ledger("t A 20 0 USD"), rules=[Pair(rates=rates)]))


def test_rates_in_a_crowded_key_and_in_a_group():
    source = ledger("s1 A 100 0", "s2 A 10 0", "s3 B 30 0", "s4 B 77 0 USD")
    target = ledger("t1 A 11 0 USD", "t2 A 100 0", "t3 B 110.01 0 USD")
    options = {"rates": RATES, "tolerance": 0.01}
    result = recon.reconcile(source, target, rules=[Pair(**options, name="fx"), Group(**options, name="fx_sum")])
    assert matches(result) == {"s1+t2": "fx", "s2+t1": "fx", "s3+s4+t3": "fx_sum"}
    assert result.matches.collect()["exchange_difference"].sum() == Decimal("0.01")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": -1}, "tolerance must be 0 or more"),
        ({"tolerance": "lots"}, "takes a number"),
        ({"tolerance": "any"}, "link"),
        ({"percent": 150}, "at most 100"),
        ({"fee": {"percnt": 1}}, "Did you mean 'percent'"),
        ({"rates": [{"base": "EUR", "quote": "USD", "rate": 0}]}, "above 0"),
        ({"rates": [{"base": "EUR", "quote": "USD", "rate": rate} for rate in (1, 2)]}, "two different rates"),
        ({"days": -1}, "days must be"),
        ({"days": 1.5}, "days must be a whole number"),
        ({"calendar": "Atlantis"}, "neither a date"),
        ({"on": {"target": "text", "target_pattern": "("}}, "not a regular expression"),
        ({"order": "newest"}, "'nearest' or 'oldest'"),
    ],
)
def test_a_bad_option_fails_at_once(options, message):
    with pytest.raises(recon.ReconError, match=message):
        Pair(**options)
