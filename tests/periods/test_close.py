"""Closing a period, and all the ways in which someone might change it afterwards."""

import hashlib
import json
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import recon
from recon.store.storage.catalogue import checksum_file
from recon.store.storage.row_checksum import count_row_checksum
from tests.ledgers import command, exceptions, ledger, matches
from tests.nightly.nights import export, job_file, night
from tests.periods.books import APRIL, MARCH, figures

CLOSED = {"target_balance": 100, "source_balance": 150, "in_transit": 50}


@pytest.fixture
def store(tmp_path):
    store = recon.Store(tmp_path / "state")
    night(store, 31, ["L1 A 100 10", "L2 B 50 30"], ["B1 A 100 12"])
    store.close(through=MARCH, who="preparer", approved_by="approver", why="March")
    return store


def alerts(record):
    return [alert["message"] for alert in record.alerts if alert["kind"] == "closed"]


def test_a_close_is_a_logged_decision(store):
    (period,) = store.periods
    assert (str(period.through), period.who, period.approved_by, len(period.digest)) == (
        MARCH,
        "preparer",
        "approver",
        64,
    )
    logged = store.decisions.select("action", "who", "why", "references").collect().rows()
    assert logged == [("close", "preparer", "March", "through 2026-03-31, approved by approver")]
    assert (figures(store), store.verify(), store.at(run=1).periods) == (CLOSED, [], [])


def test_an_item_that_clears_in_the_next_period_is_no_change(store):
    assert not night(store, 33, [], ["B2 B 50 32"]).needs_attention
    assert (figures(store), figures(store, APRIL)) == (CLOSED, {"target_balance": 150, "source_balance": 150})
    assert store.verify() == []


def test_later_changes_leave_the_figures_and_count_in_the_next_period(store, thresholds):
    record = night(store, 33, ["L1 A 900 10"], ["B1 A 900 12", "B3 C 7 15"])
    assert record.needs_attention
    assert "3 rows of that time changed" in alerts(record)[0]
    assert "row L1 was 100.00 EUR on 2026-03-11 (A), and is now 900.00 EUR" in alerts(record)[0]
    assert (figures(store), figures(store, "2026-03-20")) == (CLOSED, {"target_balance": 100, "source_balance": 100})
    assert figures(store, APRIL) == {"target_balance": 907, "source_balance": 950, "in_transit": 50, "unbooked": 7}
    assert not alerts(night(store, 34, ["L9 Z 1 34"]))
    assert store.verify() == []
    assert "3 rows of that time changed" in command("verify", store.path).stdout


def test_a_row_that_is_moved_out_of_the_period_is_a_change(store):
    assert "was 50.00 EUR on 2026-03-31 (B), and is gone" in alerts(night(store, 33, ["L2 B 50 32"]))[0]


def test_a_new_opening_balance_is_a_change(store):
    record = store.add(recon.Feed(ledger("L9 Z 1 34"), opening_balance=5), as_of="2026-04-04")
    assert "opening balance of the source has changed" in alerts(record)[0]
    assert (figures(store), figures(store, APRIL)["unexplained"]) == (CLOSED, -5)


def test_a_closed_match_is_no_longer_provisional(store):
    night(store, 33, [], ["B9 A 100 10"])  # Before the close, this nearer row would have taken B1's place.
    night(store, 34, ["L3 C 1 33"], ["B3 C 1 34"])
    night(store, 35, ["L4 D 1 35"], rules=[recon.Pair(name="same_day")], rematch=True)
    assert matches(store) == {"B1+L1": "date_window"}
    store.reopen_period(MARCH, why="The rules were wrong")
    night(store, 36, ["L5 E 1 36"], rules=[recon.Pair(name="same_day")], rematch=True)
    assert matches(store) == {"B9+L1": "same_day"}


def test_a_closed_match_across_keys_stays_and_so_does_one_that_is_reworded(tmp_path):
    store, rules = recon.Store(tmp_path), [recon.Pair(on="till", days=9, name="till")]
    night(store, 31, ledger("L1 A 5 25", till=[1], description=["x"]), ledger("B1 B 5 30", till=[1]), rules=rules)
    store.close(MARCH)
    record = night(store, 32, ledger("L1 A 5 25", till=[1], description=["y"]), rules=rules)
    assert (record.rows_corrected, alerts(record)) == (1, [])
    night(store, 33, ledger("L2 C 5 31", till=[1], description=["z"]), rules=rules)
    assert (matches(store), store.verify()) == ({"B1+L1": "till"}, [])


def test_a_closed_match_cannot_be_undone_but_a_later_one_can(store):
    with pytest.raises(recon.ReconError, match="is fixed, since the store is closed through 2026-03-31"):
        store.undo(store.matches.collect()["match_id"][0], why="Wrong")
    night(store, 33, [], ["B2 X 50 30"])
    store.undo(store.match("L2", "B2", why="Same"), why="Not the same")
    store.write_off(exceptions(store, "case_id")["L2"], why="Never paid", run=9)
    assert (figures(store), figures(store, APRIL)["absorbed"]) == (CLOSED, -50)


def test_reopening_is_logged_and_lets_changes_in(store):
    night(store, 61, ["L1 A 900 10"], ["B1 A 900 12"])
    store.close(APRIL)
    with pytest.raises(recon.ReconError, match="Only the last closed period"):
        store.reopen_period(MARCH, why="Restated")
    for through in (APRIL, MARCH):
        store.reopen_period(through, why="Restated", who="controller")
    assert figures(store)["target_balance"] == 900
    store.close(MARCH)
    assert store.decisions.collect()["action"].to_list() == [
        "close",
        "close",
        "reopen_period",
        "reopen_period",
        "close",
    ]
    assert store.verify() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"through": MARCH}, "closed through 2026-03-31 already"),
        ({"through": "2126-03-31"}, "has not come yet"),
        ({"through": "April"}, "through must be a date"),
        ({"through": None}, "through must be a date"),
        ({"through": APRIL, "who": "clerk", "approved_by": " Clerk"}, "someone else must approve"),
        ({"through": APRIL, "why": " "}, "why is empty"),
    ],
)
def test_what_cannot_be_closed(store, options, message):
    with pytest.raises(recon.ReconError, match=message):
        store.close(**options)
    assert len(store.periods) == 1


def edit_catalogue(store, *statements):
    with closing(sqlite3.connect(store.path / "catalogue.sqlite")) as db, db:
        for statement, *values in statements:
            db.execute(statement, values)


@pytest.mark.parametrize(
    "edit", [pl.col("date") - pl.duration(days=1), pl.lit("B7").alias("id"), pl.lit("Z").alias("reference")]
)
def test_verify_finds_a_closed_row_that_was_edited_in_the_stores_own_files(store, edit):
    (path,) = (store.path / "data").glob("target-matched-*")
    pl.read_parquet(path).with_columns(edit).write_parquet(path)
    update = "UPDATE segments SET size = ?, checksum = ? WHERE file = ?"
    edit_catalogue(store, (update, path.stat().st_size, checksum_file(path), f"data/{path.name}"))
    assert "The close through 2026-03-31 is broken: its rows or matches have changed" in store.verify()[0]


def test_verify_finds_edited_figures_and_a_close_that_was_removed(store):
    edit_catalogue(
        store, ["DROP TRIGGER no_rewriting"], ["UPDATE decisions SET entry = replace(entry, '150.0000', '950.0000')"]
    )
    assert "does not have its digest; its balances no longer follow" in store.verify()[0]
    with closing(sqlite3.connect(store.path / "catalogue.sqlite")) as db:
        facts = json.loads(db.execute("SELECT value FROM facts WHERE name = 'facts'").fetchone()[0])
    edit_catalogue(
        store, ("UPDATE facts SET value = ? WHERE name = 'facts'", json.dumps(facts | {"periods": []}).encode())
    )
    assert "not those that the log of decisions has" in store.verify()[0]


def test_the_command_and_the_input_files(tmp_path):
    path = job_file(tmp_path, pattern="*.csv")
    books, job = tmp_path / "ledger/all.csv", recon.Job.load(path)
    export(books, "L1 A 100 10", "L2 B 50 30")
    export(tmp_path / "bank/march.csv", "B1 A 100 12")
    job.run(MARCH)
    done = command("close", path, "--through", MARCH, "--who", "preparer", "--approved-by", "approver")
    assert (done.returncode, "prepared by preparer, approved by approver" in done.stdout) == (0, True)

    export(books, "L1 A 100 10", "L2 B 50 30", "L3 C 1 32")
    assert job.store.verify() == []
    export(books, "L1 A 100 10", "L3 C 1 32")
    assert "all.csv has been edited since a period was closed on it" in job.store.verify()[0]
    assert "row L2 was 50.00 EUR" in alerts(job.plan("2026-04-02").record)[0]
    assert alerts(job.run("2026-04-02"))
    assert (job.store.verify(), figures(job.store.backup(tmp_path / "copy"))) == ([], CLOSED)
    assert command("close", path, "--through", MARCH, "--reopen", "--why", "Restated").returncode == 0
    assert job.store.periods == []


def test_text_that_is_not_unicode_never_reaches_the_log(tmp_path):
    store, name = recon.Store(tmp_path), b"M\xfcller".decode(errors="surrogateescape")
    night(store, 31, ["L1 A 1 1"], ["B1 B 2 1"])
    with pytest.raises(recon.ReconError, match="not valid text"):
        store.close(MARCH, who=name)
    with pytest.raises(recon.ReconError, match="not valid text"):
        store.assign(store.cases.collect()["case_id"][0], name)
    assert store.decisions.collect().is_empty()


def test_the_row_checksum_takes_in_every_byte_of_a_text_and_no_neighbours():
    def checksum(*references):
        rows = pl.LazyFrame({"reference": references}, {"reference": pl.String})
        rows = rows.with_columns(row=1, amount=1, date=1, match_id=1, id=1)
        return count_row_checksum(lambda side, status: rows)

    texts = [None, *("é" + "x" * before + letter for before in range(20) for letter in "ab\0")]
    alone = [checksum(text) for text in texts]
    assert len(set(alone)) == len(texts)
    assert checksum(*texts) == sum(alone) % 2**64


@pytest.fixture
def job(tmp_path):
    """A job whose March is closed on one file of each side."""
    job = recon.Job.load(job_file(tmp_path, pattern="*.csv"))
    export(tmp_path / "ledger/all.csv", "L1 A 100 10", "L2 B 50 30")
    export(tmp_path / "bank/march.csv", "B1 A 100 12")
    job.run(MARCH)
    job.store.close(MARCH)
    return job


def test_a_close_is_bound_to_the_sha_256_of_its_files(job, tmp_path, monkeypatch):
    books = tmp_path / "ledger/all.csv"
    with closing(sqlite3.connect(job.store.path / "catalogue.sqlite")) as db:
        (entry,) = db.execute("SELECT entry FROM decisions").fetchone()
    assert hashlib.sha256(books.read_bytes()).hexdigest() in entry
    unedited = checksum_file(books)
    monkeypatch.setattr(
        "recon.store.intake.inbox.checksum_file", lambda *_: unedited
    )  # An edit can be made to keep it.
    export(books, "L1 A 900 10", "L2 B 50 30")
    assert "has been edited" in job.store.verify()[0]
    assert "is now 900.00 EUR" in alerts(job.run("2026-04-02"))[0]


def test_a_file_is_watched_for_as_long_as_it_has_closed_rows(job, tmp_path):
    books = tmp_path / "ledger/all.csv"
    export(books, "L1 A 100 10", "L2 B 50 30", "L3 C 1 32")
    job.run("2026-04-02")
    export(books, "L1 A 900 10", "L2 B 50 30", "L3 C 1 32")
    assert "has been edited" in job.store.verify()[0]
    export(books, "L4 D 1 33")
    job.run("2026-04-03")
    export(books, "L5 E 1 34")
    assert job.store.verify() == []


def test_a_close_names_the_days_that_no_run_has_seen(store):
    assert "The last run was as of" not in command("balances", store.path, "--through", MARCH).stdout
    assert "The last run was as of 2026-04-01" in command("close", store.path, "--through", APRIL).stdout
