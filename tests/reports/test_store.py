"""What reports, explanations and diagnosis add for a store."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

import recon
from benchmarks.workloads import books
from recon import tuning
from tests.ledgers import DAY_ZERO, command, ledger
from tests.reports.looking import front, lines, listed, texts, values


def day(number):
    return DAY_ZERO + timedelta(number)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = recon.Store(tmp_path_factory.mktemp("store"))
    source = ledger("old OLD 500 0", "ok OK 10 0", "fee FEE 100 0", "hand H1 70 0", "fixed FIX 1 0")
    store.add(source, ledger("t1 OK 10 0", "t2 FEE 99 0", "t3 H2 68 0", "t4 FIX 2 0"), as_of=day(10))
    store.add(ledger("new NEW 40 30", "fixed FIX 2 0"), as_of=day(45))
    store.add(ledger("young YOUNG 7 50"), as_of=day(50))
    fee = store.exceptions.filter(id="fee").collect()["case_id"].item()
    store.write_off(fee, why="<b>bank fee</b>", who="=treasury")
    store.match("hand", "t3", why="mistyped reference", who="treasury", account="4730")
    return store


def test_the_page_has_ageing_decisions_and_all_of_the_difference(page_of, store):
    page = page_of(store)
    assert lines(page, "#open-money") == ["EUR Open 2 540.00 0.00", "EUR Pending 1 7.00 0.00"]
    assert texts(page, "#balance th")[4:] == ["Absorbed in matches", "Open cases, net", "Pending", "Written off"]
    assert lines(page, "#balance") == ["EUR 729.00 179.00 -550.00 -2.00 -540.00 -7.00 -1.00"]
    assert lines(page, "#ageing")[:2] == ["8 to 30 days 1 40.00 -40.00", "31 to 90 days 1 500.00 -500.00"]
    assert listed(page) == ["old", "new"]
    assert "50 days old" in lines(page, "#list")[0]
    match, write_off = lines(page, "#decisions")
    assert match.endswith("treasury H1, H2 Ids: hand, t3 EUR 70.00 68.00 -2.00 mistyped reference Account: 4730")
    assert write_off.endswith("Written off case #4 =treasury FEE Ids: fee, t2 EUR 100.00 99.00 -1.00 <b>bank fee</b>")
    assert texts(page, "#verdict li")[1:] == ["1 pending row, for which a partner may still come", "2 rows written off"]


def test_the_cases_have_every_status(store):
    cases = store.cases.select("references", "status", "difference", "age_days", "days_outstanding").collect()
    assert sorted(cases.rows()) == [
        ("FEE", "written_off", -1, 40, 50),
        ("NEW", "open", -40, 5, 20),
        ("OLD", "open", -500, 40, 50),
        ("YOUNG", "pending", -7, 0, 0),
    ]


def test_an_open_case_is_shown_whole_while_its_partner_is_pending(page_of, book_of, tmp_path):
    store = recon.Store(tmp_path / "store")
    store.add(ledger("s A 10 0", "p P 3 10"), ledger("t A 9 10"), as_of=day(10))
    page, book = page_of(store), book_of(store)
    assert lines(page, "#balance") == ["EUR 13.00 9.00 -4.00 0.00 -1.00 -3.00"]
    assert lines(page, "#open-cases-by-type")[-1] == "Total 1 10.00 -1.00"
    assert texts(page, "#list td.id") == values(book["Exceptions"], "id") == ["s", "t"]
    assert values(book["Pending and closed"], "id") == ["p"]


def test_run_history_draws_the_thresholds_and_marks_a_run_that_crossed_one(page_of, tmp_path):
    store = recon.Store(tmp_path / "store")
    for night, breaks in enumerate([3, 4, 3, 5, 4, 150]):
        rows = ledger(*(f"s{night}-{n} R{night}-{n} {n + 1} 0" for n in range(breaks)))
        store.add(rows, ledger(), as_of=day(10 + night), alerts=recon.Alerts(max_silence_days=99))
    page = page_of(store)
    exceptions, seconds = page.locator("#run-history svg").all()
    assert (exceptions.locator("rect").count(), exceptions.locator("rect.bad").count()) == (6, 1)
    line, bars = exceptions.locator(".threshold").bounding_box(), exceptions.locator("rect")
    assert bars.nth(5).bounding_box()["y"] < line["y"] < bars.nth(4).bounding_box()["y"]
    assert "alert above 720" in seconds.locator("title").first.text_content()
    assert "150 new exceptions" in lines(page, "#run-history")[0]


def test_the_workbook_has_the_same(book_of, store):
    book = book_of(store)
    assert values(book["Exceptions"], "age_days") == [40, 5]
    assert values(book["Pending and closed"], "status") == ["pending", "written_off", "written_off"]
    assert values(book["Decisions"], "who") == ["=treasury", "treasury"]
    assert values(book["Runs"], "exceptions_open")[0] == 7
    assert isinstance(values(book["Runs"], "started_utc")[0], datetime)
    assert ("31 to 90 days", "EUR", 1, 500, 0, -500) in front(book)


@pytest.mark.parametrize(
    ("sought", "words"),
    [
        ("old", ["Open, and first seen 40 days ago", "Phase 7"]),
        ("young", ["Pending"]),
        ("f-e-e", ["Written off", "Decisions", "=treasury", "<b>bank fee</b>"]),
        ("t3", ["made by hand", "-2.00 EUR", "mistyped reference"]),
        ("fixed", ["made by the rule exact", "Earlier versions", "1.00"]),
    ],
)
def test_an_explanation_has_status_decisions_and_earlier_versions(store, sought, words):
    text = str(recon.explain(store.path, sought))
    assert [word for word in words if word not in text] == [], text
    assert ("Decisions" in text) == (sought in ("f-e-e", "t3"))


def test_a_job_file_stands_for_its_store_and_needs_no_feed(store, tmp_path):
    feeds = "".join(f'[{side}]\npath = "${{NOT_SET}}"\nid = "id"\n' for side in ("source", "target"))
    (tmp_path / "job.toml").write_text(f"{feeds}[state]\npath = '{store.path}'\n")
    done = command("explain", tmp_path / "job.toml", "old")
    assert (done.returncode, "40 days ago" in done.stdout) == (0, True)


def test_the_tables_that_a_nightly_job_writes_report_as_its_store_does(page_of, tmp_path):
    ledger("old A 5 0", "young B 7 10", "ok C 1 0").write_parquet(tmp_path / "source.parquet")
    ledger("t C 1 0").write_parquet(tmp_path / "target.parquet")
    feeds = "".join(f'[{side}]\npath = "{side}.parquet"\nid = "id"\n' for side in ("source", "target"))
    (tmp_path / "job.toml").write_text(f'{feeds}[state]\npath = "state"\n[output]\npath = "out"\n')
    recon.Job.load(tmp_path / "job.toml").run(as_of=day(10))
    for name in ("state", "out"):
        page = page_of(tmp_path / name)
        assert (texts(page, ".tile .value")[1], listed(page)) == ("Yes", ["old"])
        assert lines(page, "#balance") == ["EUR 13.00 1.00 -12.00 0.00 -5.00 -7.00"]
        assert "Pending" in str(recon.explain(tmp_path / name, "young"))


def test_one_bad_night_is_diagnosed_beside_a_long_history(tmp_path):
    store, (source, target) = recon.Store(tmp_path), books(20_000)
    store.add(source, target, as_of="2026-03-01")
    assert recon.diagnose(store) == []
    source, target = (side.with_columns(date=day(30)) for side in books(200, first=20_000))
    store.add(source, target.with_columns(-pl.col("amount")), as_of=day(30))
    assert [finding["cause"] for finding in recon.diagnose(store)] == ["flipped_sign"]


def test_ordinary_nights_raise_none_until_a_missed_delivery_is_overdue(tmp_path):
    store, (source, target) = recon.Store(tmp_path), books(24_000, days=12)
    target, said = target.filter(pl.col("date") != date(2026, 1, 8)), []
    for night in (date(2026, 1, number) for number in range(1, 13)):
        store.add(source.filter(date=night), target.filter(date=night), as_of=night)
        said += [(night.day, finding["message"][:40]) for finding in recon.diagnose(store)]
    assert said == [(12, "The target has no rows dated 2026-01-08,")]


def test_a_store_with_many_open_rows_has_only_its_last_days_searched_for_gaps(tmp_path, thresholds):
    store = recon.Store(tmp_path)
    for number in (0, 30):
        store.add(ledger(*(f"s{number}-{n} R{number}-{n} 1 {number}" for n in range(6))), as_of=day(number + 5))
    (finding,) = recon.diagnose(store)
    is_many = tuning.DIAGNOSE_ALL_OPEN_UP_TO_ROWS < 12
    assert ("dated 2026-03-31," if is_many else "dated 2026-03-01, 2026-03-31,") in finding["message"]
    assert finding["count"] == (6 if is_many else 12)
