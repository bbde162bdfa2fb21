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
from recon.schema import WEIGHTS
from tests.compatibility.books import deliver, one_off_run, rows_of, write_books
from tests.ledgers import exceptions, matches


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-1" / "books.zip", tmp_path / "released")
    return tmp_path / "released"


def test_the_store_opens_whole(released):
    store, expected = recon.Store(released / "state"), json.loads((released / "tables.json").read_text())
    found = rows_of(store)
    found["runs"] = [{name: run[name] for name in expected["runs"][0]} for run in found["runs"]]  # Fields are added.
    assert found == expected
    assert store.verify() == []
    assert store.lookup("inv 2")["history"]["amount"].to_list() == [200]
    assert recon.explain(store, "L08").accounts[0].outcome == "missing_in_target"
    for name in ("report.html", "report.xlsx"):
        assert recon.report(store, released / name).proof_failure is None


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


def stored_names(folder):
    """All that a store calls things by, and the values that say how its rows were read and matched."""
    with closing(sqlite3.connect(folder / "state" / "catalogue.sqlite")) as db:
        facts = dict(db.execute("SELECT * FROM facts"))
        names = {
            "format": db.execute("PRAGMA user_version").fetchall(),
            "catalogue": sorted(db.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")),
            "indexes": sorted(db.execute("SELECT DISTINCT shelf, indexed FROM spans")),
            "files": sorted(db.execute("SELECT side, path, size, checksum FROM delivered")),
            "records": [sorted(json.loads(text)) for (text,) in db.execute("SELECT record FROM runs")],
            "decisions": [sorted(json.loads(text)) for (text,) in db.execute("SELECT entry FROM decisions")],
        }
        segments = db.execute("SELECT shelf, file FROM segments").fetchall()
    columns = {
        (table, *item) for table, file in segments for item in pl.read_parquet_schema(folder / "state" / file).items()
    }
    metadata = json.loads(facts.pop("facts"))
    for side in ("source", "target"):
        del metadata["meaning"][side]["polars"]
    frames = {name: set(pl.read_parquet(value).schema.items()) for name, value in facts.items()}
    setup = json.loads(pl.read_parquet_metadata(folder / "output" / "summary.parquet")["recon:setup"])
    return names | {"columns": columns, "metadata": metadata, "frames": frames, "setup": setup}


def test_the_same_books_are_stored_under_the_same_names_today(released, tmp_path):
    write_books(tmp_path / "today")
    today, then = stored_names(tmp_path / "today"), stored_names(released)
    assert all(set(old) <= set(new) for old, new in zip(then.pop("records"), today.pop("records"), strict=True))
    # The weights behind a score came later. Their columns are null for the older matches.
    today["columns"] = {column for column in today["columns"] if column[1] not in WEIGHTS}
    today["frames"] = {name: {it for it in frame if it[0] not in WEIGHTS} for name, frame in today["frames"].items()}
    assert today == then
    today, then = (json.loads((folder / "tables.json").read_text()) for folder in (tmp_path / "today", released))
    for name in ("matches", "exceptions", "rejected", "history", "summary"):
        assert [{key: it for key, it in row.items() if key not in WEIGHTS} for row in today[name]] == then[name]


def test_the_output_folder_is_explained_and_replaced(released):
    folder, result = released / "output", one_off_run()
    for name in ("matches", "exceptions", "rejected", "summary"):
        assert_frame_equal(pl.read_parquet(folder / f"{name}.parquet"), getattr(result, name).collect())
    assert list(recon.explain(folder, "INV-3").accounts[0].rules) == ["exact", "date_window", "sum"]
    assert recon.report(folder, released / "report.html").proof_failure is None
    result.write_parquet(folder)
    assert recon.report(folder, released / "report.html").proof_failure is None
