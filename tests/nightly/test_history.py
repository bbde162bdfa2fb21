"""The log of changes, the store as it was, its day, previews, and new rules."""

import json
from datetime import date, timedelta

import polars as pl
import pytest

import recon
from recon import Feed, ReconError
from recon.cli import main
from tests.ledgers import exceptions, ledger, matches
from tests.nightly.nights import counts, day, export, job_file, night


@pytest.fixture
def worked(store):
    """Three runs, with two decisions after the second."""
    night(store, 0, ["s1 A 10 0", "s2 B 20 0", "s3 C 30 0"], ["t1 A 10 1"])
    night(store, 10, ["s2 B 25 0"], ["t2 A 10 0"])
    cases = exceptions(store, "case_id")
    store.decide(
        [recon.Decision(action=it, case_id=cases[id], why="x") for it, id in (("accept", "t1"), ("write_off", "s3"))]
    )
    night(store, 20, Feed(ledger("s2 B 25 0", "s3 C 30 0"), replaces="all"))
    return store


def test_the_log_has_what_each_run_and_decision_did_to_each_row(worked):
    assert worked.changes.select("run", "decision", "id", "event", "status").collect().rows() == [
        (1, None, "s1", "added", "matched"),
        (1, None, "s2", "added", "pending"),
        (1, None, "s3", "added", "pending"),
        (1, None, "t1", "added", "matched"),
        (2, None, "s1", "moved", "matched"),
        (2, None, "s2", "corrected", "open"),
        (2, None, "s3", "opened", "open"),
        (2, None, "t1", "unmatched", "open"),
        (2, None, "t2", "added", "matched"),
        (2, 2, "s3", "written_off", "written_off"),
        (2, 1, "t1", "accepted", "accepted"),
        (3, None, "s1", "withdrawn", None),
        (3, None, "t2", "unmatched", "open"),
    ]
    corrected = worked.changes.filter(event="corrected").select("amount_before", "amount", "day")
    assert corrected.collect().rows() == [(20, 25, day(10))]


def test_the_store_as_it_stood(worked):
    assert matches(worked.at(day(9))) == matches(worked.at(run=1)) == {"s1+t1": "date_window"}
    assert exceptions(worked.at(run=2), "status") == {"s2": "open", "s3": "open", "t1": "open"}
    then = worked.at(str(day(10)))
    assert exceptions(then, "status") == {"s2": "open", "s3": "written_off", "t1": "accepted"}
    assert (then.as_of, then.verify(), exceptions(then, "age_days")["s2"]) == (day(10), [], 10)
    assert [it.collect().height for it in (then.runs, then.decisions, worked.at(run=2).decisions)] == [2, 2, 0]
    assert then.lookup("A")["matches"]["id"].to_list() == ["s1", "t2"]
    assert then.at(run=1).changes.collect().height == 4


@pytest.mark.parametrize(
    ("ask", "complaint"),
    [
        (lambda store: store.at(day(-1)), "its log begins with run 1"),
        (lambda store: store.at(run=4), "last finished run is 3"),
        (lambda store: store.at(), "either a day or a run"),
        (lambda store: store.at("March"), "must be a date"),
        (lambda store: store.at(run=1).add(), "can only be read"),
        (lambda store: store.at(run=1).accept(2, why="x"), "can only be read"),
    ],
)
def test_what_the_past_cannot_do(worked, ask, complaint):
    with pytest.raises(ReconError, match=complaint):
        ask(worked)


def test_reports_and_explanations_at_an_earlier_day_or_run(worked, tmp_path, capsys):
    assert main(["explain", str(worked.path), "s1", "--at", "1"]) == 0
    assert "date_window" in capsys.readouterr().out
    assert main(["report", str(worked.path), "--at", str(day(10)), "-o", str(tmp_path / "then.html")]) == 0
    assert str(day(20)) not in (tmp_path / "then.html").read_text()


def test_a_retry_with_an_old_day_turns_nothing_back(store):
    night(store, 9, ["s1 A 5 1"])
    night(store, 30)
    record = night(store, 0, ["s2 B 7 19"])
    assert (record.as_of, record.as_of_given, store.as_of) == (day(30), day(0), day(30))
    ages = store.exceptions.sort("id").select("status", "age_days", "days_outstanding")
    assert ages.collect().rows() == [("open", 21, 29), ("open", 0, 11)]


def test_a_mistyped_year_is_refused_or_else_taken_back_by_the_next_run(store):
    today = date.today()
    store.add(ledger("s1 A 5 0").with_columns(date=today), as_of=today)
    with pytest.raises(ReconError, match="more than a year from now"):
        store.add(as_of=today + timedelta(3650))
    assert store.add(ledger("s2 B 5 0").with_columns(date=today), as_of=today + timedelta(365)).exceptions_open == 2
    assert counts(store.add(as_of=today), "as_of", "rows_pending", "alerts") == (today, 2, [])
    assert set(exceptions(store, "first_seen").values()) == {today}


def test_a_row_dated_decades_ahead_is_an_exception_now(store):
    night(store, 0, ["s1 A 5 13000", "s2 B 5 30"])
    assert exceptions(store, "status") == {"s1": "open", "s2": "pending"}


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_a_plan_says_what_the_run_then_does_and_writes_nothing(tmp_path, store, capsys, memory_limit):
    path = job_file(tmp_path, pattern="*.csv")
    path.write_text((f"memory_limit = {memory_limit}\n" if memory_limit else "") + path.read_text())
    export(tmp_path / "ledger/1.csv", "s1 A 10 0", "s2 B 20 0", "s3 C 30 0")
    export(tmp_path / "bank/1.csv", "t1 A 10 1", "t2 B 20 0")
    job = recon.Job.load(path)
    assert (job.plan(day(10)).record.rows_new, store.path.exists()) == (5, False)
    job.run(day(10))
    export(tmp_path / "bank/1.csv", "t1 A 10 1", "t3 C 30 0", "t4 A 10 0")
    before = {it: it.read_bytes() for it in store.path.rglob("*") if it.is_file()}

    plan = job.plan(day(11))
    assert plan.summary.rows() == [
        ("matches_gained", "EUR", 1, 30, 30),
        ("matches_lost", "EUR", 1, 20, 20),
        ("matches_moved", "EUR", 1, 10, 10),
        ("cases_opened", "EUR", 2, 20, 10),
        ("cases_closed", "EUR", 1, 30, 0),
    ]
    assert main(["plan", str(path), "--as-of", str(day(11)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["record"]["rows_withdrawn"] == 1
    assert {it: it.read_bytes() for it in store.path.rglob("*") if it.is_file()} == before
    job.run(day(11))
    assert store.changes.filter(run=2).select(plan.changes.columns).collect().equals(plan.changes)


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_a_rematch_applies_new_rules_to_automatic_matches_only(store, monkeypatch, memory_limit):
    monkeypatch.setattr(recon.tuning, "MIN_STEP_BYTES", 5000)
    night(store, 10, ["s1 A 10 0", "s2 B 20 0", "s3 C 30 0"], ["t1 A 10 0", "t2 B 20 2", "t3 X 30 9"])
    store.match("s3", "t3", why="x")
    before, options = matches(store), {"rules": [recon.Pair(name="exact")], "memory_limit": memory_limit}
    night(store, 11, **options)
    assert matches(store) == before
    assert counts(night(store, 12, **options, rematch=True), "rows_matched", "exceptions_new") == (0, 2)
    assert matches(store) == {"s1+t1": "exact", "s3+t3": "manual"}


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_a_new_column_for_a_rule_is_read_from_the_old_files_and_costs_no_decision(store, tmp_path, memory_limit):
    export(tmp_path / "ledger/1.csv", "s1 A 10 0", "s2 B 20 0", "s3 C 5 0", order=["7", "8", "9"])
    export(tmp_path / "bank/1.csv", "t1 X 10 0", "t2 Y 21 0", order=["7", "8"])
    sides = tmp_path / "ledger", tmp_path / "bank"
    night(store, 10, *sides)
    export(tmp_path / "bank/2.csv", "t2 Y 20 0", order=["8"])
    night(store, 10, *sides)
    store.write_off(exceptions(store, "case_id")["s3"], why="x")
    record = night(store, 11, *sides, rules=[recon.Pair(on="order", name="order")], memory_limit=memory_limit)
    assert counts(record, "rows_corrected", "rows_rejected", "alerts") == (0, 0, [])
    assert (matches(store), exceptions(store, "status")) == (
        {"s1+t1": "order", "s2+t2": "order"},
        {"s3": "written_off"},
    )


def test_rows_from_frames_lack_a_new_column_until_they_come_again(store):
    night(store, 10, ["s1 A 10 0"], ["t1 X 10 0"])
    rules = [recon.Pair(on="order")]
    assert "1 stored row(s) of the source have no value" in night(store, 11, rules=rules).alerts[0]["message"]
    record = night(store, 12, ledger("s1 A 10 0", order=[7]), ledger("t1 X 10 0", order=[7]), rules=rules)
    assert counts(record, "rows_redelivered", "rows_matched") == (2, 2)


def test_a_change_of_layout_is_remembered_though_no_file_came_with_it(store, tmp_path):
    night(store, 10, export(tmp_path / "in/1.csv", "s1 A 10 0").parent)
    feed = Feed(tmp_path / "in", reference="ref")
    night(store, 10, feed, feed_changed=True)
    ledger("s2 B 1 0").rename({"reference": "ref"}).write_csv(tmp_path / "in/2.csv")
    assert night(store, 11, feed).rows_new == 1


@pytest.mark.parametrize(
    "touch",
    [
        lambda store: store.matches.collect(),
        lambda store: store.exceptions,
        lambda store: store.exceptions.select(pl.len()).collect(),
        lambda store: store.exceptions.filter(id="other").collect(),
        lambda store: store.lookup("other"),
    ],
)
def test_only_a_look_at_its_own_rows_confirms_a_decision(store, touch):
    night(store, 10, ["s1 A 10 0", "other B 1 0"], ["t1 A 9 0"])
    case = exceptions(store, "case_id")["s1"]
    night(recon.Store(store.path), 11, ["s1 A 10000 0"])
    touch(store)
    with pytest.raises(ReconError, match="changed in run 2, after run 1 was seen"):
        store.write_off(case, why="A charge of 1.00")
    store.lookup("A")
    store.write_off(case, why="Seen as it is")


def test_a_case_that_has_only_lost_a_row_has_changed_too(store):
    rows = ["s1 A 10 0", "s2 A 10 0", "s3 A 10 0"]
    night(store, 10, rows)
    case = exceptions(store, "case_id")["s1"]
    night(store, 11, Feed(ledger(*rows[:2]), replaces="all"))
    with pytest.raises(ReconError, match="changed in run 2"):
        store.write_off(case, why="All three")


def test_a_blank_in_a_column_that_came_later_is_a_value_like_any_other_for_newer_rows(store):
    night(store, 10, ["old X 1 0"], ["old X 1 0"])
    for kinds, expected in (([None, None], {}), (["card", "cash"], dict.fromkeys(["s1", "t1"], "field_mismatch"))):
        sides = [
            ledger(f"{id} A 10 0", kind=pl.Series([kind], dtype=pl.String))
            for id, kind in zip(("s1", "t1"), kinds, strict=True)
        ]
        night(store, 11, *sides, compare="kind")
        assert exceptions(store) == expected


def test_a_description_that_comes_later_does_not_rewrite_the_log_or_the_past(store):
    night(store, 10, ["s1 A 10 0"])
    night(store, 11, target=["t1 A 10 0"])
    night(store, 12, ledger("s1 A 10 0", description=["Alder"]))
    assert store.changes.filter(id="s1").select("event", "description").collect().rows() == [
        ("added", None),
        ("matched", None),
        ("corrected", "Alder"),
    ]
