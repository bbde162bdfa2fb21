"""Business days, recurring series and reversals. Day 0 is Sunday 1 March 2026."""

from datetime import date

import holidays
import pytest

import recon
from recon import Calendar, Group, Pair, Reversal
from recon.batch.row_arrays import EngineInput
from recon.engine.run import classify, match
from recon.engine.settings import Settings
from recon.execution.execute import Plan
from tests.ledgers import DAY_ZERO, exceptions, ledger, matches


@pytest.mark.parametrize(
    ("calendar", "source", "target", "fits"),
    [
        (None, 5, 8, False),
        ("weekdays", 5, 8, True),
        ("weekdays", 5, 9, False),
        ("weekdays", 6, 9, True),
        ([date(2026, 3, 9)], 5, 9, True),
        (["2026-03-09"], 5, 9, True),
        ("weekdays", 32, 37, False),
        ("XECB", 32, 37, True),  # Over Good Friday and Easter Monday.
        ("DE-BY", 32, 37, True),
        (holidays.Germany(), 32, 37, True),
        ("GB", 32, 37, True),
        ("UK", 32, 37, True),
        ("CH", 32, 37, True),
        ("CH", -60, -55, True),  # Over 1 and 2 January.
        ("JP", -61, -55, True),  # Over the banks' new year, from 31 December.
        ("SE", 109, 113, True),  # Over Midsummer Eve.
        ("SE", 30, 32, False),  # Maundy Thursday is only a half day.
        ("SA", 4, 7, True),
        ("SA", 7, 9, False),
        ("IL", 4, 7, True),
        ("HK", 5, 8, True),
        (Calendar("SA", weekend=["Sat", "Sun"]), 7, 9, True),
        ({date(2026, 3, 9)}, 5, 9, True),
        (Calendar(weekend=["Fri", "Sat"]), 4, 7, True),
        ({"weekend": ["Friday", "Saturday"]}, 4, 8, False),
    ],
)
def test_one_business_day(calendar, source, target, fits):
    books = ledger(f"s A 1 {source}"), ledger(f"t A 1 {target}")
    assert bool(matches(recon.reconcile(*books, rules=[Pair(days=1, calendar=calendar)]))) == fits


def test_a_country_without_one_banking_calendar_names_its_regions():
    with pytest.raises(recon.ReconError, match=r"no single banking calendar.*AU-NSW"):
        Pair(days=1, calendar="AU")
    Pair(days=1, calendar="AU-NSW")


def test_a_one_way_window_does_not_turn_round_over_a_weekend():
    monday, around = ledger("a A 1 8"), ledger("saturday A 1 6", "tuesday A 1 9")
    forward, back = (Pair(days=days, calendar="weekdays") for days in ((0, 2), (-2, 0)))
    assert list(matches(recon.reconcile(monday, around, rules=[forward]))) == ["a+tuesday"]
    assert list(matches(recon.reconcile(around, monday, rules=[back]))) == ["a+tuesday"]
    case = recon.explain(recon.reconcile(monday, around[0], rules=[forward]), "A").accounts[0]
    assert case.rules == {"pair_1": "2 days earlier, window 0 to 2"}


def test_the_defaults_keep_a_late_series_in_step():
    source, target = (
        ledger(*(f"{side}{n} SWEEP 500 {n + lag}" for n in range(14)), f"{side} SWEEP 7 0")
        for side, lag in (("s", 0), ("t", 2))
    )
    assert matches(recon.reconcile(source, target)) == {f"s{n}+t{n}": "series" for n in range(14)} | {"s+t": "exact"}


def test_a_series_whose_lag_cannot_be_known_is_diagnosed():
    source = ledger(*(f"s{n} SWEEP 500 {n}" for n in range(14)))
    late, on_time = (ledger(*(f"t{n} SWEEP 500 {n + lag}" for n in range(12))) for lag in (2, 0))
    result = recon.reconcile(source, late)
    assert set(matches(result).values()) == {"exact"}
    [finding] = recon.diagnose(result)
    assert (finding["cause"], finding["count"]) == ("recurring_series", 12)
    assert finding["setting"] == '[[rules]] kind = "pair", name = "oldest_first", days = 3, order = "oldest"'

    mended = recon.reconcile(source, late, rules=[Pair(days=3, order="oldest"), *recon.DEFAULT_RULES])
    assert set(matches(mended)) == {f"s{n}+t{n}" for n in range(12)}
    assert recon.diagnose(mended) == recon.diagnose(recon.reconcile(source, on_time)) == []


def test_a_payout_counts_from_its_batchs_last_row():
    batch = ledger("chargeback PO -20 0", "s1 PO 70 40", "s2 PO 50 41")
    for day, is_paid in ((40, False), (41, True), (44, True), (45, False)):
        result = recon.reconcile(batch, ledger(f"t PO 100 {day}"), rules=[Group(days=(0, 3))])
        assert list(matches(result)) == ["chargeback+s1+s2+t"] * is_paid
    assert recon.explain(result, "PO").accounts[0].rules == {"group_1": "4 days later, window 0 to 3"}


def test_a_batch_waits_for_its_payout_as_long_as_its_last_row():
    source = ledger("a PO 1 0", "b PO 2 2", "c PO 3 4", "later PO 4 60", "paid B 5 0", "other C 6 0")
    waits = {}
    for days in (3, (0, 3)):
        plan = Plan.from_feeds(source, ledger("short B 4 2"), Settings.from_options([Group(days=days)]))
        result = classify(match(EngineInput([it.read_all().valid for it in plan.readers]), plan.schema))
        waits[days] = [(day - DAY_ZERO).days for day in result.last_pending_day(plan.schema.settings.rules)]
    assert waits == {3: [7, 7, 7, 63, 3, 3, 5], (0, 3): [34, 36, 38, 63, 3, 3, 2]}


def test_a_recurring_series_pairs_oldest_first():
    source, target = (
        ledger(*(f"{side}{n} RENT 10 {n + lag}" for n in range(30))) for side, lag in (("s", 0), ("t", 2))
    )
    result = recon.reconcile(source, target, rules=[Pair(days=3, order="oldest")])
    assert set(matches(result)) == {f"s{n}+t{n}" for n in range(30)}


@pytest.mark.parametrize("terms", [{"fee": {"fixed": 1}, "days": "any"}, {"tolerance": 2, "days": 5}])
@pytest.mark.parametrize("wobble", [0, 1])
def test_a_long_series_with_a_fee_or_tolerance(terms, wobble):
    cents = [wobble * (n % 3) / 100 for n in range(250 if wobble and "fee" in terms else 1500)]
    source = ledger(*(f"s{n} RENT {10 + extra:.2f} {n}" for n, extra in enumerate(cents)))
    target = ledger(*(f"t{n} RENT {9 + extra:.2f} {n + 2}" for n, extra in enumerate(cents)))
    result = recon.reconcile(source, target, rules=[Pair(order="oldest", **terms)])
    assert set(matches(result)) == {f"s{n}+t{n}" for n in range(len(cents))}


def test_instalments_over_weeks():
    books = ledger("s A 90 0"), ledger("t1 A 30 10", "t2 A 30 40", "t3 A 30 70")
    assert not matches(recon.reconcile(*books))
    assert matches(recon.reconcile(*books, rules=[Group(days=31, name="plan")])) == {"s+t1+t2+t3": "plan"}


def test_a_reversal_nets_off_and_the_replacement_matches(tmp_path):
    source, target = ledger("s1 A 100 0", "s2 A -100 6", "s3 A 100 6"), ledger("t A 100 7")
    result = recon.reconcile(source, target, rules=[Reversal(name="reversal"), *recon.DEFAULT_RULES])
    result.write_parquet(tmp_path)
    assert matches(result) == {"s1+s2": "reversal", "s3+t": "date_window"}


def test_a_reversal_needs_one_side_key_currency_and_the_window():
    source = ledger("s1 A 5 0", "s2 B 5 0", "s3 C -5 0", "s4 D 5 0", "s5 D -5 0 USD", "s6 E 5 0", "s7 E -5 31")
    target = ledger("t1 A -5 0", "t2 F -7 0", "t3 F 7 3", "t4 _ 1 0", "t5 _ -1 0")
    assert matches(recon.reconcile(source, target, rules=[Reversal(name="r")])) == {"t2+t3": "r"}
    assert len(exceptions(recon.reconcile(source, target, rules=[Reversal(side="source")]))) == 12
