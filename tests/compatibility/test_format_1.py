"""A store and an output folder that release 0.1.0 wrote still open, whole, and can be built on."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.monitoring.fingerprint import fingerprint
from tests.compatibility.books import NIGHTS, STORE_TABLES, assert_holds, deliver, one_off_run, write_books
from tests.ledgers import exceptions, matches
from tests.nightly.nights import kill_at_each_step


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-1" / "books.zip", tmp_path / "released")
    return tmp_path / "released"


def test_the_store_opens_whole(released):
    store, before = recon.Store(released / "state"), (released / "state/catalogue.sqlite").read_bytes()
    assert_holds(store, json.loads((released / "tables.json").read_text()))
    assert store.verify() == []
    assert store.lookup("inv 2")["history"]["amount"].to_list() == [200]
    assert recon.explain(store, "L08").accounts[0].outcome == "missing_in_target"
    for name in ("report.html", "report.xlsx"):
        assert recon.report(store, released / name).proof_failure is None
    assert recon.Job.load(released / "job.toml").plan("2026-03-12").record.rows_new == 0
    assert (released / "state/catalogue.sqlite").read_bytes() == before


def test_the_store_takes_another_night_and_further_decisions(released):
    job = recon.Job.load(released / "job.toml")
    ledger = ["L09,main,INV-9,90.00,EUR,2026-03-02,Ironwood,3", "L02,main,INV-2,200.00,EUR,2026-03-02,Birch,3"]
    bank = ["B13,main,INV-13,13.00,EUR,2026-03-13,Thirteen,1", "B14,main,INV-1,100.00,EUR,2026-03-02,Again,1"]
    deliver(released, "2026-03-30", ledger, bank)
    record, store = job.run("2026-03-30"), job.store

    assert (record.run, record.rows_new, record.rows_corrected, record.rejected_open) == (3, 3, 1, 0)
    without_series = dataclasses.replace(job.settings, rules=job.settings.rules[1:])  # That default rule came later.
    assert fingerprint([job.source, job.target], without_series) == store.records[0].fingerprint
    assert matches(store) == {
        "B01+L01": "exact",
        "B02+L02": "date_window",
        "B03+L03": "fee",
        "B04+L04": "fx",
        "B07+L07": "manual",
        "B12+L12": "by_text",
        "B13+L13": "date_window",
    }  # The undone match of L11 and B11 is not made again.
    assert exceptions(store)["B14"] == "duplicate_in_target"
    statuses = exceptions(store, "status")
    assert (statuses["L05"], statuses["L06"]) == ("written_off", "accepted")
    store.reopen(exceptions(store, "case_id")["L05"], why="Paid after all")
    assert store.verify() == []


def test_the_log_begins_where_format_1_ended(released):
    job = recon.Job.load(released / "job.toml")
    deliver(released, "2099", ["L02,main,INV-2,200.00,EUR,2026-03-02,Birch,3"], [])
    job.run("2026-03-30")
    assert_holds(job.store.at("2026-03-12"), json.loads((released / "tables.json").read_text()))
    assert job.store.changes.filter(id="L02").select("run", "event").collect().rows() == [(3, "corrected")]
    for earlier in ({"day": "2026-03-11"}, {"run": 1}, {"run": 2}):  # Decisions have followed run 2.
        with pytest.raises(recon.ReconError, match="migrated after run 2"):
            job.store.at(**earlier)


def test_a_file_that_format_1_read_withdraws_what_it_loses(released):
    ledger, bank = NIGHTS["2026-03-10"]
    deliver(released, "2026-03-10", ledger, [line for line in bank if not line.startswith("B03")])
    assert recon.Job.load(released / "job.toml").run("2026-03-30").rows_withdrawn == 1
    assert exceptions(recon.Store(released / "state"))["L03"] == "missing_in_target"


def test_a_kill_at_any_step_of_the_migration_leaves_the_store_whole(released, tmp_path):
    expected, formats = json.loads((released / "tables.json").read_text()), set()
    for copy in kill_at_each_step(released, tmp_path / "copies"):
        job = recon.Job.load(copy / "job.toml")
        with closing(sqlite3.connect(copy / "state/catalogue.sqlite")) as db:
            formats.add(db.execute("PRAGMA user_version").fetchone()[0])
        assert_holds(job.store.at("2026-03-12"), expected)
        assert (job.run("2026-04-01").rows_new, job.store.verify()) == (0, [])
    assert formats == {1, 2}


def test_the_same_books_give_the_same_tables_today(released, tmp_path):
    write_books(tmp_path / "today")
    then = json.loads((released / "tables.json").read_text())
    for row in then["exceptions"]:
        del row["note"]  # A rule that crosses keys leaves its notes on whichever rows it was shown.
    assert_holds(recon.Store(tmp_path / "today/state"), {name: then[name] for name in STORE_TABLES[:5]})


def test_the_output_folder_is_explained_and_replaced(released):
    folder, result = released / "output", one_off_run()
    for name in ("matches", "exceptions", "rejected", "summary"):
        assert_frame_equal(pl.read_parquet(folder / f"{name}.parquet"), getattr(result, name).collect())
    assert list(recon.explain(folder, "INV-3").accounts[0].rules) == ["exact", "date_window", "sum"]
    assert recon.report(folder, released / "report.html").proof_failure is None
    result.write_parquet(folder)
    assert recon.report(folder, released / "report.html").proof_failure is None
