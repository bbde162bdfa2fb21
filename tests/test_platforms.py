"""What differs between platforms: forking, the encoding of output, and drives."""

import contextlib
import io
import json
import multiprocessing
import os
import subprocess
import sys
import tomllib

import pytest

from recon.cli import main
from tests.ledgers import ROOT, ledger

FORK_AFTER_IMPORT = """
import multiprocessing, sys
import polars as pl
import recon, recon.cli

def reconcile():
    rows = pl.DataFrame({"reference": ["A"], "amount": ["1.00"], "date": ["2026-01-01"]})
    assert recon.reconcile(rows, rows).matches.collect().height == 2

child = multiprocessing.get_context("fork").Process(target=reconcile)
child.start()
child.join(60)
outcome = "The child hangs." if child.is_alive() else child.exitcode
child.kill()
sys.exit(outcome)
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This platform cannot fork.")
def test_a_process_that_forks_after_importing_recon_can_reconcile_in_the_child():
    done = subprocess.run(
        [sys.executable, "-c", FORK_AFTER_IMPORT], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def books(tmp_path, monkeypatch):
    """A ledger, a bank file and a nightly job in the current folder, with letters that Windows-1252 lacks."""
    monkeypatch.chdir(tmp_path)
    ledger("s1 Łódź-1 10 0", "s2 B 20 0").write_csv("księga.csv")
    ledger("t1 Łódź-1 9 0", "t2 B 20 0").write_csv("bank.csv")
    job = '[source]\npath = "księga.csv"\n[target]\npath = "bank.csv"\n[state]\npath = "księgi"'
    (tmp_path / "job.toml").write_text(job, "utf-8")


@pytest.fixture
def on_windows(books):
    """Runs a command with its streams in Windows-1252, as Windows has redirected ones. Gives the bytes of both."""

    def run(arguments, is_terminal=False):
        class Stream(io.TextIOWrapper):
            def isatty(self):
                return is_terminal

        out, err = (Stream(io.BytesIO(), "cp1252", write_through=True) for _ in range(2))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), contextlib.suppress(SystemExit):
            main(arguments.split())
        return out.buffer.getvalue(), err.buffer.getvalue()

    return run


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("run job.toml", "księgi"),
        ("explain job.toml s1", "Łódź-1"),
        ("report job.toml --out błędy.html", "błędy.html"),
        ("decide job.toml match --source s1 --target t1 --why opłata --who Paweł", "opłata"),
    ],
)
def test_redirected_output_is_utf_8(on_windows, arguments, text):
    on_windows("run job.toml")
    out, _ = on_windows(arguments)
    assert text in out.decode("utf-8")


@pytest.mark.parametrize("arguments", ["run błąd.csv bank.csv --out out", "run job.toml --scale błąd"])
def test_redirected_errors_are_utf_8(on_windows, arguments):
    _, err = on_windows(arguments)
    assert "błąd" in err.decode("utf-8")


def test_a_redirected_job_file_is_valid_toml(on_windows):
    out, _ = on_windows("init księga.csv bank.csv --out -")
    assert tomllib.load(io.BytesIO(out))["source"]["path"] == "księga.csv"


def test_a_redirected_record_is_valid_json(on_windows):
    ledger("s1 A 10 0 ZŁ").write_csv("księga.csv")
    out, _ = on_windows("run job.toml --json")
    assert "ZŁ" in [amounts["currency"] for amounts in json.loads(out)["amounts"]]


def test_a_terminal_keeps_its_encoding_and_shows_other_letters_as_escapes(on_windows):
    on_windows("run job.toml")
    out, _ = on_windows("explain job.toml s1", is_terminal=True)
    assert r"\u0141ód\u017a-1" in out.decode("cp1252")


def test_init_gives_the_whole_path_of_a_feed_on_another_drive(books, tmp_path, monkeypatch):
    def refuse(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as windows:
        windows.setattr(os.path, "relpath", refuse)
        assert main(["init", "księga.csv", "bank.csv", "--out", "jobs/bank.toml"]) == 0
    job = tomllib.loads((tmp_path / "jobs/bank.toml").read_text("utf-8"))
    assert job["target"]["path"] == str(tmp_path / "bank.csv")
    assert main(["run", "jobs/bank.toml"]) == 0


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_process_pool_of_any_kind_can_be_the_executor(tmp_path, method):
    code = f"""
import multiprocessing, recon
from concurrent.futures import ProcessPoolExecutor
with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
    result = recon.reconcile("data/ledger.csv", "data/bank.csv", executor=pool, temp_dir={str(tmp_path)!r})
    print(result.matches.collect().height)
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True, timeout=120) == "11\n"
