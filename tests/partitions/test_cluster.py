"""A real Dask cluster: two worker processes on loopback."""

import contextlib
import os
import signal
import socket
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import recon
from benchmarks.workloads import books
from recon.execution import partitioned, workers
from recon.execution.budget import Resources
from recon.feeds.reader import Reader
from tests.ledgers import command
from tests.partitions.comparing import assert_same, assert_same_files, flawed_books

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    # Even without a dashboard, the scheduler opens a port for its health page.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def files(tmp_path):
    source, target = books(20_000)
    source.write_parquet(tmp_path / "ledger.parquet")
    for number, part in enumerate(target.iter_slices(4000)):
        part.write_csv(tmp_path / f"bank{number}.csv")
    return tmp_path / "ledger.parquet", tmp_path / "bank*.csv"


class Watched(Executor):
    """Notes which process runs each task, and kills one in the step `fatal`, once it has written its files."""

    def __init__(self, executor, notes, fatal=None):
        self._executor, self._notes, self._fatal = executor, notes, fatal

    def submit(self, function, task, *arguments):
        call = partial(function, task, *arguments)
        return self._executor.submit(watched, call, getattr(task, "func", function).__name__, self._notes, self._fatal)


def watched(call, name, notes, fatal):
    result = call()
    Path(notes, f"{name} {os.getpid()}").touch()
    if name == fatal:
        with contextlib.suppress(FileExistsError):
            Path(notes, "died").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
    return result


def test_rows_stay_with_the_workers(client, files, tmp_path, temp_dir, monkeypatch):
    expected = recon.reconcile(*files)
    expected.tables()

    def only_totals(*arguments, read=partitioned.read_blocks):
        frame = read(*arguments)
        assert "outcome" in frame.columns
        return frame

    monkeypatch.setattr(partitioned, "read_blocks", only_totals)
    monkeypatch.setattr(Reader, "read", None)
    result = recon.reconcile(*files, executor=Watched(client.get_executor(), tmp_path), temp_dir=temp_dir)
    assert_same(result, expected)
    assert len(list(tmp_path.glob("_spill_split *"))) == len(list(tmp_path.glob("_run_keyed_pass *"))) == 2


def test_rules_that_cross_keys_and_rows_from_memory(client):
    source, target = flawed_books(3)
    options = {"rules": "narrative", "by": "account"}
    result = recon.reconcile(source, target.lazy(), executor=client.get_executor(), **options)
    assert_same(result, recon.reconcile(source, target, **options))


def test_the_command_takes_a_scheduler(client, files, tmp_path, temp_dir):
    address = client.scheduler.address
    done = command("run", *files, "--out", tmp_path / "out", "--scheduler", address, "--temp-dir", temp_dir)
    assert done.returncode == 0
    assert_same_files(tmp_path / "out", recon.reconcile(*files))
    assert not list(temp_dir.iterdir())


def test_a_workers_refusal_reaches_the_caller(client, files):
    bad = pl.scan_parquet(files[0]).with_columns(pl.col("reference").cast(pl.Int64))
    with pytest.raises(recon.ReconError, match="Cannot read the source"):
        recon.reconcile(bad, files[1], executor=client.get_executor()).summary.collect()


@pytest.mark.parametrize("fatal", ["_spill_split", "_run_keyed_pass", "assemble_table"])
def test_a_killed_worker_changes_nothing(fatal, client, files, tmp_path):
    client.wait_for_workers(2, timeout=60)
    recon.reconcile(*files, executor=Watched(client.get_executor(), tmp_path, fatal)).write_parquet(tmp_path / "out")
    assert (tmp_path / "died").exists()
    assert_same_files(tmp_path / "out", recon.reconcile(*files))


def test_a_scheduler_that_is_not_there(files, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        resources = Resources(scheduler=f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(recon.ReconError, match="Cannot reach the Dask scheduler"):
            workers.open_workers(resources, tmp_path).__enter__()


def test_workers_must_share_the_folder_and_the_hash(tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(recon.ReconError, match=r"A worker cannot see .*temp_dir"):
            workers.Workers(tmp_path / "elsewhere", executor).run([int])
        versions = iter([("Polars 2.2",), ("Polars 2.3",), ("Polars 2.3",)])
        monkeypatch.setattr(workers, "_versions", versions.__next__)
        with pytest.raises(recon.ReconError, match=r"A worker has Polars 2\.3, but this process has Polars 2\.2"):
            workers.Workers(tmp_path, executor).run([int])
