"""Runs a copy of a job for each step that touches the disk, and kills the process at that step.

Started as `python -m tests.nightly.kills FOLDER COPIES`. It forks before Polars has any threads.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import polars  # noqa: F401  (Loaded once for all the children.)
import pyarrow  # noqa: F401

import recon


def run_until(step, job):
    passed = set()

    def pass_step(name):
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

    def connect(*arguments, connect=sqlite3.connect, **options):
        db = connect(*arguments, **options)
        writes = ("DELETE FROM facts", "REPLACE INTO delivered", "REPLACE INTO runs")
        db.set_trace_callback(lambda statement: statement.startswith(writes) and pass_step(statement))
        return db

    os.fsync, os.rename, os.unlink, sqlite3.connect = before(os.fsync), before(os.rename), before(os.unlink), connect
    recon.Job.load(job).run("2026-04-01")


if __name__ == "__main__":
    folder, copies = map(Path, sys.argv[1:])
    for step in itertools.count():
        copy = shutil.copytree(folder, copies / str(step))
        if not (child := os.fork()):
            run_until(step, copy / "job.toml")
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
