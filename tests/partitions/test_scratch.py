"""Temporary files: private, there while the result lives, and gone however the run ends."""

import gzip
import signal
import stat
import subprocess
import sys
import time

import polars as pl
import pytest

import recon
from recon.execution import partitioned
from recon.execution.workers import Workers, stop_if_cancelled
from tests.ledgers import ROOT
from tests.partitions.comparing import assert_same, assert_same_files, flawed_books

# Stops in the middle of a run, once the partitions are on disk.
STALLING = f"""
import sys, time
sys.path.insert(0, {str(ROOT)!r})
import recon, recon.cli
from recon.execution import partitioned
def stall(*_):
    print("under way", flush=True)
    time.sleep(60)
recon.execution.execute.run_partitions = stall
"""
CALLS = {
    "command": "recon.cli.main('run a.parquet b.parquet --out out --memory-limit 1 --temp-dir temp'.split())",
    "library": "recon.reconcile('a.parquet', 'b.parquet', memory_limit=1, temp_dir='temp').write_parquet('out')",
}


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for rows, path in zip(flawed_books(3), paths, strict=True):
        rows.write_parquet(path)
    return paths


def test_files_are_private_and_live_as_long_as_a_table_does(temp_dir):
    matches = recon.reconcile(*flawed_books(3), memory_limit=1, temp_dir=temp_dir).matches
    first = matches.collect()
    [folder] = temp_dir.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert matches.collect().equals(first)
    del matches
    assert not list(temp_dir.iterdir())


def test_the_result_is_a_snapshot(files, tmp_path):
    expected, result = recon.reconcile(*flawed_books(3)), recon.reconcile(*files, memory_limit=1)
    result.write_parquet(tmp_path / "out")
    for path in (*files, tmp_path / "out" / "matches.parquet"):
        path.write_bytes(b"overwritten")
    assert_same(result, expected)
    result.write_parquet(tmp_path / "again")
    assert_same_files(tmp_path / "again", expected)


@pytest.mark.parametrize(
    ("call", "stop"),
    [
        ("command", signal.SIGINT),
        ("command", signal.SIGTERM),
        ("library", signal.SIGINT),
        ("library", signal.SIGTERM),
        ("command", signal.SIGKILL),
    ],
)
def test_files_go_when_the_process_is_stopped(call, stop, files, temp_dir):
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{STALLING}{CALLS[call]}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=temp_dir.parent, **pipes) as process:
        assert process.stdout.readline() == b"under way\n"
        assert list(temp_dir.glob("*/*"))
        process.send_signal(stop)
        process.communicate(timeout=30)
    if process.returncode == -stop != -signal.SIGINT:  # It had no chance to tidy up, so the next run does.
        assert list(temp_dir.iterdir())
        recon.reconcile(*files, memory_limit=1, temp_dir=temp_dir).summary.collect()
    assert not list(temp_dir.iterdir())
    assert not (temp_dir.parent / "out").exists()


def test_a_failure_stops_the_long_tasks_beside_it(tmp_path):
    steps = []

    def long_task():
        for step in stop_if_cancelled(range(2000)):
            steps.append(step)
            time.sleep(0.01)

    with pytest.raises(ZeroDivisionError):
        Workers(tmp_path).run([long_task, lambda: 1 / 0], slots=2)
    assert len(steps) < 2000


def test_a_full_disk_is_explained(monkeypatch, temp_dir):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(partitioned, "_spill_results", full)
    with pytest.raises(recon.ReconError, match=r"temporary files in .*No space left on device.*temp_dir"):
        recon.reconcile(*flawed_books(3), memory_limit=1, temp_dir=temp_dir).summary.collect()
    assert not list(temp_dir.iterdir())


def test_a_file_that_changes_during_the_run_is_refused(files, monkeypatch):
    def deal_and_deliver(*arguments, deal=partitioned.hash_partition):
        time.sleep(0.005)
        files[0].touch()
        return deal(*arguments)

    monkeypatch.setattr(partitioned, "hash_partition", deal_and_deliver)
    with pytest.raises(recon.ReconError, match=r"a\.parquet changed while it was being read"):
        recon.reconcile(*files, memory_limit=1).summary.collect()


def test_a_lost_piece_fails_the_proof(monkeypatch, tmp_path):
    def lossy(*arguments, spill_results=partitioned._spill_results):
        result = spill_results(*arguments)
        return result._replace(tables={name: blocks[1:] for name, blocks in result.tables.items()})

    monkeypatch.setattr(partitioned, "_spill_results", lossy)
    with pytest.raises(recon.ReconError, match="The proof failed"):
        recon.reconcile(*flawed_books(3), memory_limit=1).write_parquet(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_temp_dir_must_be_a_folder(files):
    with pytest.raises(recon.ReconError, match="Cannot keep temporary files in"):
        recon.reconcile(*files, memory_limit=1, temp_dir=files[0]).summary.collect()
    with pytest.raises(recon.ReconError, match="not a URL"):
        recon.reconcile(*files, temp_dir="s3://bucket/temp")


@pytest.mark.parametrize("is_nightly", [False, True])
def test_the_copy_of_a_packed_file_goes_to_temp_dir(tmp_path, store, monkeypatch, is_nightly):
    rows = pl.DataFrame({"id": range(20_000)}).with_columns(reference="id", amount=1, date=pl.lit("2026-03-02"))
    (path := tmp_path / "bank.csv.gz").write_bytes(gzip.compress(rows.write_csv().encode()))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    if is_nightly:
        store.add(path, path, temp_dir=tmp_path / "mine")
    result = store if is_nightly else recon.reconcile(path, path, temp_dir=tmp_path / "mine")
    assert result.matches.collect().height == 40_000
    assert not list((tmp_path / "mine").iterdir())


def test_a_run_leaves_the_folders_of_living_runs_and_of_users_alone(temp_dir):
    (temp_dir / "recon-notes").mkdir()
    first = recon.reconcile(*flawed_books(3), memory_limit=1, temp_dir=temp_dir)
    first.tables()
    assert_same(recon.reconcile(*flawed_books(3), memory_limit=1, temp_dir=temp_dir), first)
    assert (temp_dir / "recon-notes").is_dir()
