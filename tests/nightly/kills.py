"""Runs a copy of a job for each step that touches the disk, and kills the process at that step.

Started as `python -m tests.nightly.kills FOLDER COPIES [ARGUMENTS OF recon]`. It forks before Polars has any threads.
"""

import itertools
import os
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
from pathlib import Path

import polars  # noqa: F401  (Loaded once for all the children.)
import pyarrow  # noqa: F401

from recon.cli import main

MAX_RUN_S = 300  # Each run has its own limit, since a busy machine may take any time over all of them.
NEEDS_ATTENTION = 3  # As an exit code. The run is done all the same.
WRITES = (
    *("ALTER TABLE segments", "PRAGMA user_version =", "INSERT INTO past_facts VALUES ('facts'", "DELETE FROM facts"),
    *("REPLACE INTO delivered", "INSERT INTO commits", "REPLACE INTO runs", "DELETE FROM runs"),
)


def run_until(step, arguments):
    passed, lock = set(), threading.Lock()

    def pass_step(name):
        with lock:
            passed.add(name)
            if len(passed) > step:
                os.kill(os.getpid(), signal.SIGKILL)

    def before(function):
        # Syncing one more file of the same kind is no new step.
        def name(target):
            return (
                sys._getframe(2).f_locals["path"].suffix if function.__name__ == "fsync" else Path(target).parent.name
            )

        return lambda *given, **options: pass_step((function, name(given[0]))) or function(*given, **options)

    def note_statement(statement):
        # In a joint commit, tables have their store's name before theirs, and each store's statement is a step.
        if re.sub(r"\b(main|store_\d)\.", "", statement).startswith(WRITES):
            pass_step(statement[:36])

    def connect(*arguments, connect=sqlite3.connect, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(note_statement)
        return db

    os.fsync, os.rename, os.unlink, sqlite3.connect = before(os.fsync), before(os.rename), before(os.unlink), connect
    return main(arguments)


if __name__ == "__main__":
    folder, copies = map(Path, sys.argv[1:3])
    for step in itertools.count():
        copy = shutil.copytree(folder, copies / str(step))
        if not (child := os.fork()):
            signal.alarm(MAX_RUN_S)
            os.chdir(copy)
            # In a shared folder, clearing away what other processes have left would count as steps, and shift the rest.
            tempfile.tempdir = tempfile.mkdtemp(dir=copies.parent)
            code = run_until(step, sys.argv[3:] or ["run", "job.toml", "--as-of", "2026-04-01"])
            os._exit(0 if code == NEEDS_ATTENTION else code)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
