"""Kills, full disks, rivals, readers and damage."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import polars as pl
import pytest

import recon
from recon import ReconError, tuning
from recon.store.storage import catalogue, commit, index, index_file
from recon.store.storage import files as stored_files
from recon.store.storage.segments import SegmentedTable
from tests.ledgers import ROOT, command, exceptions, ledger, matches
from tests.nightly.nights import counts, job_file, kill_at_each_step, night


def files(store, folder):
    return sorted((store.path / folder).iterdir())


def tables(store):
    return [table.drop("run").collect().sort("side", "id").rows() for table in (store.matches, store.exceptions)]


def test_a_kill_at_any_step_loses_and_doubles_nothing(tmp_path):
    (folder := tmp_path / "job").mkdir()
    job = recon.Job.load(job_file(folder, '[output]\npath = "out"'))
    ledger("s1 A 10 0", "s2 B 20 0", "s3 C 5 0").write_parquet(folder / "ledger/1.parquet")
    ledger("t2 B 20 0").write_parquet(folder / "bank/1.parquet")
    job.run("2026-03-31")
    ledger("t1 A 10 0", "t2 B 21 0").write_parquet(folder / "bank/2.parquet")
    ledger("s1 A 10 0", "s2 B 20 0").write_parquet(folder / "ledger/1.parquet")
    before = tables(job.store)
    copies = kill_at_each_step(folder, tmp_path / "copies")
    job.run("2026-04-01")
    after, endings = tables(job.store), set()

    assert len(copies) >= 10
    for copy in copies:
        again = recon.Job.load(copy / "job.toml")
        statuses = tuple(record.status for record in again.store.records)
        assert tables(again.store) == (after if statuses == ("done", "done") else before)
        again.run("2026-04-01")
        assert (tables(again.store), tables(again.store.at(run=1))) == (after, before)
        assert again.store.changes.filter(event="withdrawn").collect()["id"].to_list() == ["s3"]
        assert sorted(path.name for path in copy.iterdir()) == sorted(path.name for path in folder.iterdir())
        assert sorted(os.listdir(copy / "out")) == sorted(os.listdir(folder / "out"))
        assert [len(files(again.store, name)) for name in ("data", "index")] == [
            len(files(job.store, name)) for name in ("data", "index")
        ]
        assert pl.read_parquet(copy / "out/exceptions.parquet")["id"].to_list() == ["s2", "t2"]
        endings.add(statuses)
    assert endings == {("done",), ("done", "killed"), ("done", "done")}


@pytest.mark.parametrize("room", [0, 70_000])
def test_a_full_disk_fails_the_run_and_loses_nothing(tmp_path, store, room):
    job = job_file(tmp_path)
    ledger("s A 10 0").write_parquet(tmp_path / "ledger/1.parquet")
    recon.Job.load(job).run()
    ledger(*(f"t{n} R{n * 7919} {n} 0" for n in range(10_000))).write_parquet(tmp_path / "bank/1.parquet")
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, ({room}, {room}))"
    code = f"{limit}; import sys; from recon.cli import main; sys.exit(main())"
    failed = subprocess.run([sys.executable, "-B", "-c", code, "run", job], cwd=ROOT, capture_output=True, text=True)
    assert (failed.returncode, "disk" in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)
    assert (list(exceptions(store)), len(files(store, "data"))) == (["s"], 1)
    assert recon.Job.load(job).run().rows_new == 10_000


@contextmanager
def held_up(store, *lines):
    """A run that is under way for as long as the block lasts."""
    began, may_end = threading.Event(), threading.Event()

    def slowly(rows):
        began.set()
        may_end.wait(60)
        return rows

    rows = ledger(*lines)
    thread = threading.Thread(target=night, args=(store, 11, None, rows.lazy().map_batches(slowly, schema=rows.schema)))
    thread.start()
    try:
        assert began.wait(60)
        yield
    finally:
        may_end.set()
        thread.join()


def test_during_a_run_readers_see_the_last_commit_and_a_second_run_is_refused(store, monkeypatch):
    monkeypatch.setattr(catalogue, "_WAIT_FOR_WRITER_S", 0.01)
    night(store, 10, ["s1 A 10 0"])
    earlier = store.exceptions
    with held_up(store, "t1 A 10 0"):
        assert list(exceptions(store)) == ["s1"]
        assert store.runs.collect()["status"].to_list() == ["done", "running"]
        with pytest.raises(ReconError, match="Another run"):
            night(store, 11, target=["t1 A 10 0"])
    assert matches(store) == {"s1+t1": "exact"}
    assert store.runs.collect()["status"].to_list() == ["done", "done", "failed"]
    assert earlier.collect()["id"].to_list() == ["s1"]


def test_files_that_no_run_needs_go_once_readers_have_had_their_time(store, monkeypatch):
    night(store, 10, ["s1 A 10 0"])
    (foreign := store.path / "data/notes.parquet").write_text("not the store's")
    monkeypatch.setattr(commit, "_KEEP_DROPPED_S", -1)
    night(store, 11, target=["t1 A 10 0"])
    assert [path.name.split("-")[:2] for path in files(store, "data") if path != foreign] == [
        ["source", "matched"],
        ["source", "past"],
        ["target", "matched"],
    ]
    assert foreign.exists()


def test_many_small_nights_leave_few_files(store, monkeypatch):
    monkeypatch.setattr(commit, "_KEEP_DROPPED_S", -1)
    monkeypatch.setattr(tuning, "COMPACT_FROM_SMALL_SEGMENTS", 4)
    for number in range(16):
        night(store, 10, [f"s{number} R{number} 10 0"])
    assert (len(files(store, "data")) <= 5, len(files(store, "index")) <= 3 * 6) == (True, True)
    assert night(store, 10, [f"s{number} R{number} 10 0" for number in range(16)]).rows_redelivered == 16


@pytest.mark.parametrize("mishap", ["deleted", "cut short", "another hash"])
def test_indexes_are_rebuilt(store, monkeypatch, mishap):
    night(store, 10, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    if mishap == "deleted":
        shutil.rmtree(store.path / "index")
    elif mishap == "cut short":
        for path in files(store, "index"):
            path.write_bytes(b"")
    else:  # As after an upgrade of Polars.
        real = pl.Series.hash
        monkeypatch.setattr(pl.Series, "hash", lambda values, *_: real(values, 99))
        monkeypatch.setattr(index, "name_hasher", index.name_hasher.__wrapped__)
        for module in (stored_files, index_file):
            monkeypatch.setattr(module, "name_hasher", index.name_hasher)
    assert store.lookup("A")["matches"].height == 2
    assert counts(night(store, 11, ["s1 A 10 0"], ["t2 B 5 0"]), "rows_redelivered", "rows_matched") == (1, 2)


def test_a_reader_derives_a_missing_index_only_once(store, monkeypatch):
    night(store, 10, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    shutil.rmtree(store.path / "index")
    derived, derive = [], SegmentedTable.derive_index
    monkeypatch.setattr(SegmentedTable, "derive_index", lambda *it: derived.append(it[1].file.name) or derive(*it))
    assert [store.lookup("A")["matches"].height for _ in range(3)] == [2] * 3
    assert len(derived) == len(set(derived)) > 0
    night(store, 11)


def test_verify_names_damaged_and_missing_files(tmp_path):
    night(store := recon.Store(tmp_path), 10, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    assert command("verify", tmp_path).stdout == "The proof holds over 3 rows, and every file is sound.\n"
    gone, *spoilt = files(store, "data")[0], files(store, "data")[1], files(store, "index")[0]
    gone.unlink()
    for path in spoilt:
        path.write_bytes(path.read_bytes()[::-1])
    done = command("verify", tmp_path)
    assert done.returncode == 1
    assert f"{gone} is missing" in done.stderr
    assert all(f"{path} is damaged" in done.stderr for path in spoilt)
    with pytest.raises(ReconError, match=gone.name):
        night(store, 11, ["s3 C 1 0"])


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [("DELETE FROM segments WHERE shelf = 'source-open'", "The proof failed"), ("PRAGMA user_version = 3", "Upgrade")],
)
def test_a_catalogue_that_is_not_as_it_was_left_is_refused(tmp_path, statement, complaint):
    night(store := recon.Store(tmp_path), 10, ["s1 A 10 0", "s2 B 5 0"], ["t1 A 10 0"])
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite", isolation_level=None)) as db:
        db.execute(statement)
    with pytest.raises(ReconError, match=complaint):
        store.tables().prove()
    assert complaint in command("verify", tmp_path).stderr


@pytest.mark.parametrize("left", [None, b"", b"not a database" * 99])
def test_a_store_that_has_lost_its_catalogue_is_left_alone(tmp_path, left):
    night(store := recon.Store(tmp_path), 10, ["s1 A 10 0"])
    path = tmp_path / "catalogue.sqlite"
    path.unlink() if left is None else path.write_bytes(left)
    with pytest.raises(ReconError, match="backup"):
        night(store, 11, ["s2 B 1 0"])
    assert len(files(store, "data")) == 1


def test_reading_where_there_is_no_store_makes_none(tmp_path):
    with pytest.raises(ReconError, match="no store"):
        _ = recon.Store(tmp_path / "nowhere").exceptions
    assert not list(tmp_path.iterdir())


def test_an_index_that_is_damaged_without_a_change_of_size_is_not_trusted_and_is_rebuilt(store):
    night(store, 10, ["s1 A 10 0"])
    (path,) = (store.path / "index").glob("source-open-id-*")
    path.write_bytes(bytes(path.stat().st_size))
    assert store.lookup("s1")["exceptions"].height == 1
    assert night(store, 11, ["s1 A 10 0"]).rows_redelivered == 1
    assert not path.exists()


def test_a_damaged_data_file_is_neither_read_nor_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "COMPACT_FROM_SMALL_SEGMENTS", 2)
    night(store := recon.Store(tmp_path), 10, ["s1 QZXW 10 0"], ["t1 QZXW 10 0"])
    (path,) = (tmp_path / "data").glob("source-matched-*")
    path.write_bytes(path.read_bytes().replace(b"QZXW", b"QZXV"))
    night(store, 11, ["s2 B 1 0"], ["t2 B 1 0"])
    for use in (lambda: store.matches, lambda: night(store, 12), lambda: store.backup(tmp_path.parent / "copy")):
        with pytest.raises(ReconError, match=f"{path} is damaged"):
            use()


def test_a_backup_during_a_run_is_the_store_before_it_and_can_be_built_on(store, tmp_path):
    night(store, 10, ["s1 A 10 0", "s2 B 5 0"])
    store.write_off(exceptions(store, "case_id")["s2"], why="x")
    with held_up(store, "t1 A 10 0"):
        files(store, "index")[0].rename(tmp_path / "aside")  # As if the run had merged it into another.
        assert command("backup", store.path, tmp_path / "copy").returncode == 0
    copy = recon.Store(tmp_path / "copy")
    assert (copy.verify(), exceptions(copy, "status")) == ([], {"s1": "open", "s2": "written_off"})
    assert counts(night(copy, 11, target=["t1 A 10 0"]), "rows_matched", "alerts") == (2, [])
    night(store, 12)
    for place, complaint in ((copy.path, "exists already"), (store.path / "copy", "inside the store")):
        with pytest.raises(ReconError, match=complaint):
            store.backup(place)


@pytest.mark.parametrize("arguments", ["backup state copy", "decide state accept 0 --why x"])
def test_a_kill_during_a_backup_or_a_decision_leaves_all_of_it_or_none(tmp_path, arguments):
    night(recon.Store(tmp_path / "job/state"), 10, ["s1 A 10 0"])
    endings = set()
    for folder in kill_at_each_step(tmp_path / "job", tmp_path / "copies", *arguments.split()):
        store, has_copy = recon.Store(folder / "state"), (folder / "copy").exists()
        is_decided = exceptions(store, "status")["s1"] == "accepted"
        assert (store.decisions.collect().height, store.changes.collect().height) == (is_decided, 1 + is_decided)
        assert recon.Store(folder / "copy" if has_copy else store.path).verify() == []
        store.backup(folder / "next")
        assert set(os.listdir(folder)) <= {"copy", "next", "state"}
        endings.add(is_decided or has_copy)
    assert endings == {False, True}


def test_the_scratch_files_of_a_killed_run_go_at_the_next(store, tmp_path):
    code = "import os, sys; from recon.scratch import ScratchFolder as S; s = S(sys.argv[1]); s.path; os._exit(9)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "temp"], cwd=ROOT)
    assert len(os.listdir(tmp_path / "temp")) == 1
    night(store, 10, ["s1 A 10 0"], temp_dir=tmp_path / "temp")
    assert os.listdir(tmp_path / "temp") == []
