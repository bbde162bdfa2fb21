"""A store of format 2, as it was first written, still opens with its past, and can be built on."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import recon
from tests.compatibility.books import NIGHTS, assert_holds, deliver, extend_books, write_books
from tests.ledgers import matches


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-2" / "books.zip", tmp_path / "released")
    return tmp_path / "released"


def test_the_store_opens_whole_and_with_its_past(released):
    store = recon.Store(released / "state")
    assert_holds(store, json.loads((released / "tables.json").read_text()))
    assert (store.verify(), [str(period.through) for period in store.periods]) == ([], ["2026-02-28"])
    assert (matches(store.at(run=1))["B02+L02"], matches(store.at("2026-03-12"))["B07+L07"]) == (
        "date_window",
        "manual",
    )


def test_the_store_takes_another_night(released):
    job, (ledger, bank) = recon.Job.load(released / "job.toml"), NIGHTS["2026-03-10"]
    deliver(released, "2026-03-10", ledger, [line for line in bank if not line.startswith("B03")])
    record = job.run("2026-03-21")
    assert (record.rows_new, record.rows_withdrawn, job.store.verify()) == (1, 1, [])
    assert matches(job.store)["B07+L07"] == "manual"


def stored_names(folder):
    """All that a store calls things by, and its files' checksums."""
    with closing(sqlite3.connect(folder / "state" / "catalogue.sqlite")) as db:
        facts = dict(db.execute("SELECT * FROM facts"))
        names = {
            "format": db.execute("PRAGMA user_version").fetchall(),
            "catalogue": sorted(db.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")),
            "commits": db.execute("SELECT number, run, is_run, decisions FROM commits").fetchall(),
            "bounds": sorted({name for (it,) in db.execute("SELECT bounds FROM segments") for name in json.loads(it)}),
            "indexes": sorted(db.execute("SELECT DISTINCT shelf, indexed FROM spans")),
            "files": sorted(db.execute("SELECT side, path, size, checksum FROM delivered")),
            "decisions": [sorted(json.loads(text)) for (text,) in db.execute("SELECT entry FROM decisions")],
        }
        segments = db.execute("SELECT shelf, file FROM segments").fetchall()
    columns = {
        (table, *item) for table, file in segments for item in pl.read_parquet_schema(folder / "state" / file).items()
    }
    metadata = json.loads(facts.pop("facts"))
    metadata = {name: sorted(value) if isinstance(value, dict) else None for name, value in metadata.items()}
    frames = {name: set(pl.read_parquet(value).schema.items()) for name, value in facts.items()}
    setup = json.loads(pl.read_parquet_metadata(folder / "output" / "summary.parquet")["recon:setup"])
    return names | {"columns": columns, "metadata": metadata, "frames": frames, "setup": setup}


def test_the_same_books_are_stored_under_the_same_names_today(released, tmp_path):
    write_books(tmp_path / "today")
    extend_books(tmp_path / "today")
    expected = stored_names(released)
    expected["metadata"]["filtered_from"] = ["source", "target"]  # A store that lacks this gets it when it is opened.
    assert stored_names(tmp_path / "today") == expected
