"""Alerts on money, match rates, ages and silent scopes, and their absence from ordinary books."""

from decimal import Decimal

import polars as pl
import pytest

import recon
from recon import Alerts, ReconError
from recon.monitoring.baseline import Baseline, has_stopped_matching, is_over_threshold
from recon.monitoring.silence import ACTIVITY, find_silent_scopes, note_deliveries
from tests.ledgers import command, ledger
from tests.nightly.nights import day, export, night
from tests.nightly.ordinary import Books, imitate_records, make_books, run_nights

AT_ONCE = [recon.Pair()]  # Under these rules, a row of the day before is an exception.


def alerts_of(record):
    return {alert["kind"]: alert["message"] for alert in record.alerts}


def orders(number, count, name="R", amount=10):
    return [f"{name}{number}-{n} {name}{number}x{n} {amount} {number}" for n in range(count)]


def test_each_lost_payout_alerts_though_another_currency_has_larger_figures(store):
    found = {}
    for number in range(10):
        paid = [f"p{number} P{number} 25000 {number}", *(f"{it} JPY" for it in orders(number, 9, amount=50_000))]
        lost = [f"y{number} Y{number} 50000 {number} JPY"] + [f"x{number} X{number} 25000 {number}"] * (
            number in (7, 9)
        )
        found[number] = alerts_of(night(store, number + 1, [*paid, *lost], paid, rules=AT_ONCE))
    assert {number: list(it) for number, it in found.items() if it} == {7: ["money"], 9: ["money"]}
    assert all(text in found[9]["money"] for text in ("25,000.00 EUR in 1 case", "missing_in_target, X9"))
    assert "JPY" not in found[9]["money"]


def test_a_small_shops_lost_payout_alerts_though_it_has_had_a_break(store):
    found = []
    for number in range(8):
        payout, fee = [f"p{number} P{number} 900 {number}"], [f"f F -12 {number}"] * (number == 2)
        found.append(list(alerts_of(night(store, number + 1, payout, payout * (number < 7) + fee, rules=AT_ONCE))))
    assert found == [[]] * 7 + [["money"]]


def test_new_money_is_what_cases_have_gained(store):
    def opened(*night_and_lines):
        return sum(line["opened"] for line in night(store, *night_and_lines, alerts=Alerts()).new_money)

    night(store, 0, ["s1 A 1000 0"], ["t1 A 990 2"])
    assert [opened(4), opened(6)] == [10, 0]  # The source's row is an exception first, and then the target's.
    assert opened(7, ["s1 A 1500 0"]) == 500
    assert opened(8, ["s1 A 1200 0", "s2 B -7 0"]) == 7
    assert store.records[-1].new_money[0]["largest_case"] == Decimal(7)


def test_a_job_that_matches_nothing_alerts_until_it_is_mended(store):
    records = [night(store, n, orders(n, 6), orders(n, 6, "X")) for n in range(8)]
    assert [list(alerts_of(record)) for record in records] == [[]] * 4 + [["match_rate"]] * 4
    assert "0.0% of rows matched" in alerts_of(records[-1])["match_rate"]
    assert "480.00 EUR in 48 cases" in alerts_of(records[-1])["match_rate"]
    assert night(store, 8, orders(8, 12), orders(8, 12)).alerts == []


def test_a_job_that_stops_matching_alerts_while_its_rows_are_still_pending(store):
    for number in range(5):
        night(store, number, orders(number, 10), orders(number, 10))
    assert "Pending: 200.00 EUR" in alerts_of(night(store, 5, orders(5, 10), orders(5, 10, "X")))["match_rate"]


def test_min_match_rate_looks_back_over_a_day_on_which_one_side_is_closed(store):
    options = {"rules": AT_ONCE, "alerts": Alerts(min_match_rate=0.8)}
    assert night(store, 1, orders(0, 5), orders(0, 4), **options).alerts == []
    assert night(store, 2, orders(1, 1), **options).alerts == []
    assert "66.6% of rows" in alerts_of(night(store, 3, orders(2, 2), orders(2, 1), **options))["match_rate"]


def test_a_case_alerts_once_when_it_passes_a_limit_and_again_if_the_limit_changes(store, thresholds):
    def run(number, source=(), target=(), most=100):
        return alerts_of(night(store, number, source, target, alerts=Alerts(max_case_amount={"eur": most})))

    source = ["s1 A 100 0", "s2 B 5000 0", "s3 C -100.01 0", "s4 D 900 0 USD", "s5 E 900 10", *orders(0, 20)]
    first = run(10, source, ["t2 B 4999 0"])["case_amount"]
    assert (
        first
        == "Above max_case_amount (100 EUR): 100.01 EUR in 1 case. Largest: 100.01 EUR (case 4, missing_in_target, C)."
    )
    assert run(11) == {}
    assert "101.00 EUR in 1 case" in run(12, ["s1 A 101 0"], ["t9 Z 1 12"])["case_amount"]
    assert "201.01 EUR in 2 cases" in run(13, most=50)["case_amount"]


def test_a_case_that_a_decision_opens_is_held_to_the_limit(store):
    alerts = Alerts(max_case_amount=100)
    night(store, 10, ["s1 A 500 0", "s2 B 9 0"], ["t2 B 9 0"], alerts=alerts)
    store.write_off(case := store.exceptions.collect()["case_id"].item(), why="Gone")
    assert night(store, 11, alerts=alerts).alerts == []
    store.reopen(case, why="Not gone")
    assert list(alerts_of(night(store, 12, alerts=alerts))) == ["case_amount"]


def test_a_case_alerts_on_the_first_run_after_it_has_grown_too_old(store):
    alerts = Alerts(max_age_days=5, max_silence_days=99)
    found = [alerts_of(night(store, number, ["s1 A 70 0"], alerts=alerts)) for number in (0, 5, 8, 9)]
    assert [list(it) for it in found] == [[], [], ["age"], []]
    assert "more than 5 days, since 2026-03-01: 70.00 EUR" in found[2]["age"]


def test_a_one_off_job_is_held_to_the_limits(tmp_path):
    export(tmp_path / "a.csv", "s1 A 10 9", "s2 B 500 9", "s3 C 5 0", state=["paid", "cancelled", "paid"])
    export(tmp_path / "b.csv", "t1 A 10 9", "t2 B 500 9", state=["paid", "paid"])
    job = 'compare = ["state"]\n[source]\npath = "a.csv"\n[target]\npath = "b.csv"\n[output]\npath = "out"\n[alerts]\n'
    (tmp_path / "job.toml").write_text(f"{job}max_case_amount = 499.99\nmax_age_days = 8\nmin_match_rate = 0.5")
    found = alerts_of(recon.Job.load(tmp_path / "job.toml").run())
    assert "2 of 5" in found["match_rate"]
    assert "500.00 EUR (case 2, field_mismatch, B)" in found["case_amount"]
    assert "5.00 EUR in 1 case" in found["age"]
    (tmp_path / "job.toml").write_text(f"{job}max_case_amount = 500\nmax_age_days = 9\nmin_match_rate = 0.4")
    assert recon.Job.load(tmp_path / "job.toml").run().alerts == []


def test_a_one_off_run_that_matches_nothing_alerts_only_under_a_limit(tmp_path):
    files = export(tmp_path / "a.csv", *orders(0, 10)), export(tmp_path / "b.csv", *orders(0, 10, "X", 11))
    done = command("run", *files, "--out", tmp_path / "out")
    assert (done.returncode, "0 matched (0.0%)" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    "options",
    [{"min_match_rate": 95}, {"max_case_amount": float("nan")}, {"max_case_amount": {"EUR": -1}}, {"max_age_days": -1}],
)
def test_a_limit_that_makes_no_sense_is_refused(options):
    with pytest.raises(ReconError, match=next(iter(options))):
        Alerts(**options)


def test_a_feed_that_delivers_no_news_is_not_said_to_have_delivered_nothing(store):
    night(store, 0, ["s1 A 10 0"], ["t1 A 10 0"])
    night(store, 2, target=ledger("t1 A 10 0", payout=["P1"]))
    source, target = (it["message"] for it in night(store, 4).alerts if it["kind"] == "silent")
    assert source == "The source has been silent for 4 days: nothing new since 2026-03-01."
    assert "Since 2026-03-01 it has delivered 1 line, all filtered out or with no news in the columns" in target


def test_one_merchants_missing_file_is_named_with_its_money(store):
    def rows(number, merchants):
        return ledger(*(f"{number} R{number} 40 {number}" for _ in merchants), merchant=merchants)

    found = []
    for number in range(9):
        paid = ["north"] if 4 <= number < 8 else ["north", "south"]
        found.append(
            alerts_of(night(store, number, rows(number, ["north", "south"]), rows(number, paid), by="merchant"))
        )
    assert [number for number, it in enumerate(found) if "silent" in it] == [7]
    assert found[7]["silent"].startswith(
        "The target has been silent for merchant 'south' (nothing new since 2026-03-04). "
        "Unmatched in the source: 160.00 EUR in 4 cases."
    )


def silences(**scopes):
    """Each scope has a letter for each day: `s` if the source delivers, `t` if the target does, and `b` if both do."""
    activity, found = pl.DataFrame(schema=ACTIVITY), []
    for number, letters in enumerate(zip(*scopes.values(), strict=True)):
        came = zip(scopes, letters, strict=True)
        lines = [(scope, side) for scope, it in came for side in ("source", "target") if it in ("b", side[0])]
        for delivered in (lines[:1], lines):  # The job runs twice a day.
            activity = note_deliveries(activity, pl.DataFrame(delivered, ["scope", "side"], orient="row"), day(number))
        found += [(number, scope) for scope in find_silent_scopes(activity, day(number), 3)["scope"]]
    return found


def test_a_scope_is_silent_by_its_own_rhythm():
    assert silences(daily="b" * 20, weekly="b" + "ssssssb" * 2 + "sssss", late=".........sssssssss..") == [
        (15, "late"),
        (16, "late"),
        (17, "late"),
    ]


def test_only_the_first_scope_that_stops_on_both_sides_is_news():
    assert silences(stays="b" * 14, first="bbbb" + "." * 10, second="b" * 7 + "." * 7) == [(7, "first")]


def test_a_withdrawal_gives_its_money(tmp_path, store):
    night(store, 0, export(tmp_path / "a.csv", *orders(0, 10)))
    assert "6 rows (60.00 EUR)" in alerts_of(night(store, 1, export(tmp_path / "a.csv", *orders(0, 4))))["withdrawn"]


def test_the_first_weeks_of_ordinary_books_raise_no_alert(store):
    books = make_books(Books(orders=200, breaks=0.02), seed=0, nights=16)
    assert [record.alerts for record in run_nights(store, *books, range(16))] == [[]] * 16


@pytest.mark.parametrize("books", [Books(40, 0.01), Books(400, 0.02, "pareto", False), Books(1000, 0.05)])
def test_a_year_of_ordinary_figures_seldom_passes_a_threshold(books):
    records, alarms = imitate_records(*make_books(books, seed=0, nights=365), nights=365), 0
    for number, record in enumerate(records[1:], 1):
        baseline = Baseline.of_usual(record, records[:number], lambda day: 3)
        thresholds = baseline.find_money_thresholds(record)
        for line in record.new_money:
            line["threshold"] = thresholds.get(line["currency"])
        most = Alerts().compute_threshold(baseline.exceptions, baseline.expect_exceptions(record))
        alarms += record.exceptions_new > most + baseline.allowance
        alarms += any(map(is_over_threshold, record.new_money)) + has_stopped_matching(record, records[:number])
    assert alarms <= 3
