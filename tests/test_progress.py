"""Long work shows its rows and time left on a terminal, and nothing elsewhere."""

import json
import logging
import os
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr

import pyte
import pytest

import recon
from recon import stages
from recon.cli import main, progress
from tests.ledgers import ROOT, ledger
from tests.nightly.server import postgres_server, programs

ROWS = 600  # On both sides together.


class Terminal:
    """A pseudo-terminal, and the screen that a person would see on it."""

    def __init__(self, columns):
        self.screen, self.received = pyte.Screen(columns, 24), b""
        self._parser, self._lock = pyte.ByteStream(self.screen), threading.Lock()

    @contextmanager
    def as_standard_error(self):
        ours, theirs = os.openpty()
        reader = threading.Thread(target=self._read, args=(ours,))
        reader.start()
        try:
            with open(theirs, "w", encoding="utf-8", buffering=1) as stream, redirect_stderr(stream):
                yield
        finally:
            reader.join()
            os.close(ours)

    def _read(self, descriptor):
        try:
            while data := os.read(descriptor, 4096):
                with self._lock:
                    self.received += data
                    self._parser.feed(data)
        except OSError:  # This is how Linux says that the other end has closed.
            pass

    @property
    def text(self):
        with self._lock:
            return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not re.search(pattern, self.text):
            assert time.monotonic() < deadline, self.text
            time.sleep(0.01)


@pytest.fixture
def terminal(request, monkeypatch):
    if not hasattr(os, "openpty"):
        pytest.skip("This platform has no pseudo-terminals.")
    columns = getattr(request, "param", 80)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    return Terminal(columns)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_FOR_S", 0)
    monkeypatch.setattr(progress, "_REDRAW_AFTER_S", 0.01)


@pytest.fixture
def books(tmp_path, monkeypatch):
    """Two files in the current folder, of which a tenth of the rows differ, and a nightly job on them."""
    monkeypatch.chdir(tmp_path)
    ledger(*(f"s{n} R{n} 10 0" for n in range(ROWS // 2))).write_parquet("ledger.parquet")
    ledger(*(f"t{n} R{n} {10 if n % 10 else 9} 0" for n in range(ROWS // 2))).write_parquet("bank.parquet")
    (tmp_path / "job.toml").write_text(
        'source.path = "ledger.parquet"\ntarget.path = "bank.parquet"\nstate.path = "state"'
    )


RUN = ["run", "ledger.parquet", "bank.parquet", "--out", "out", "--memory-limit", "100GB"]


def test_a_terminal_shows_rows_and_time_left_and_is_clean_afterwards(terminal, impatient, books, monkeypatch, capsys):
    count, one_at_a_time, seen = stages.Stage.count, threading.Lock(), []

    def count_slowly(stage, rows):
        with one_at_a_time:
            count(stage, rows)
            if not seen:
                stage._expected_at -= 600  # The first rows seem to have taken ten minutes.
                terminal.wait_for("left")
                seen.append(terminal.text)

    monkeypatch.setattr(stages.Stage, "count", count_slowly)
    with terminal.as_standard_error():
        assert main([*RUN, "--json"]) == 0
    assert re.fullmatch(r"read ━\S+ +300 of 600 rows, \d+:\d\d left", seen[0])
    assert terminal.text == "" and not terminal.screen.cursor.hidden
    assert json.loads(capsys.readouterr().out)["rows_read"] == ROWS


@pytest.mark.parametrize("terminal", [80, 45], indirect=True)
def test_messages_stay_whole_above_the_bar_and_an_error_clears_it(terminal, impatient, books, monkeypatch):
    def warn_and_fail(*_, **__):
        with stages.timed_stage("match", 100_000_000):
            terminal.wait_for(r"^match .*100,000,000 rows, 0:\d\d so far$")
            logging.getLogger("recon").warning("[bold]A-1[/bold] :smile: is late.")
            terminal.wait_for(r"late.\nmatch ")
            raise recon.ReconError("The disk is full.")

    monkeypatch.setattr(recon.Job, "run", warn_and_fail)
    with terminal.as_standard_error():
        assert main(RUN) == 1
    assert terminal.text == "recon: [bold]A-1[/bold] :smile: is late.\nrecon: The disk is full."


def test_short_work_shows_nothing(terminal):
    with terminal.as_standard_error(), progress.show_progress(), stages.timed_stage("read", 10):
        stages.count_done(5)
    assert terminal.received == b""


def test_a_terminal_that_cannot_redraw_gets_nothing(terminal, impatient, books, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with terminal.as_standard_error():
        assert main(RUN) == 0
    assert terminal.received == b""


def test_a_pipe_gets_nothing_even_where_colour_is_forced(impatient, books, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    ours, theirs = os.pipe()
    with open(theirs, "w") as stream, redirect_stderr(stream):
        assert main(RUN) == 0
    with open(ours) as received:
        assert received.read() == ""


def test_the_time_left_follows_from_the_pace_and_is_dropped_once_overdue(monkeypatch):
    def at(second):
        monkeypatch.setattr(stages.time, "monotonic", lambda: second)
        return progress.describe_progress(stage, second)

    stage = stages.Stage("export")
    assert at(5) == "0:05 so far"
    stage.expect(4000)
    assert at(35) == "4,000 rows, 0:35 so far"
    stage.count(1000)
    assert at(45) == "1,000 of 4,000 rows, 1:20 left"
    assert at(200) == "1,000 of 4,000 rows, 3:20 so far"


@pytest.fixture
def counted():
    """Gives a function that runs work, and returns the rows done and expected of each stage that a bar would show."""

    class Kept(list):
        def remove(self, stage):
            pass

    def run(work):
        with stages._setting(stages._under_way, Kept()):
            work()
            return {it.name: (it.rows_done, it.rows_expected) for it in stages._under_way.get() if it.rows_done}

    return run


def test_a_run_in_memory_counts_what_it_reads_and_matches(books, counted):
    shown = counted(lambda: main(RUN))
    assert (shown["read"], shown["match"]) == ((ROWS, ROWS), (ROWS * 0.9, ROWS))


@pytest.mark.parametrize("has_executor", [False, True])
def test_a_run_in_partitions_counts_every_step(books, counted, monkeypatch, has_executor):
    monkeypatch.setattr("recon.execution.sizing.peak_bytes", lambda *_: 10**15)
    with ThreadPoolExecutor(2) as pool:
        result = recon.reconcile(
            "ledger.parquet", "bank.parquet", memory_limit="100GB", executor=pool if has_executor else None
        )
        shown = counted(lambda: result.write_parquet("out"))
    with_cases = ROWS + ROWS // 20
    assert shown == {"partition": (ROWS, ROWS), "match": (ROWS, ROWS), "write": (with_cases, with_cases)}


def test_a_large_night_and_verify_count_their_rows(books, counted, monkeypatch):
    monkeypatch.setattr("recon.execution.sizing.peak_bytes", lambda *_: 10**15)
    shown = counted(lambda: main(["run", "job.toml", "--memory-limit", "100GB"]))
    assert [shown[name] for name in ("partition", "take in", "match")] == [(ROWS, ROWS)] * 3
    assert counted(lambda: main(["verify", "job.toml"])) == {"check files": (ROWS, ROWS)}


def test_a_workbook_counts_its_rows(books, counted):
    main(RUN)
    done, expected = counted(lambda: main(["report", "out", "--out", "report.xlsx"]))["report"]
    assert done == expected > ROWS // 10


def test_a_flow_names_the_leg(tmp_path, counted):
    for folder in ("data", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("state", "out"))
    assert "captured: match" in counted(lambda: main(["run", str(tmp_path / "pipelines/flow.toml")]))


@pytest.mark.skipif(programs() is None, reason="PostgreSQL's initdb is not installed")
def test_an_export_counts_its_rows(books, tmp_path, counted):
    with postgres_server("fsync=off") as address:
        with open("job.toml", "a") as job:
            job.write(f'\noutput.uri = "postgresql://postgres@{address}/postgres"')
        done, expected = counted(lambda: main(["run", "job.toml"]))["export"]
    assert done >= expected == ROWS
