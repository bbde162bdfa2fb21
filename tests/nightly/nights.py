"""Short ways to run nights on a store."""

import subprocess
import sys
from datetime import timedelta

from tests.ledgers import DAY_ZERO, ROOT, ledger


def day(number):
    return DAY_ZERO + timedelta(number)


def night(store, as_of, source=(), target=(), **options):
    """Each side is lines as `ledger` takes them, or a frame."""
    sides = [(ledger(*side) if side else None) if isinstance(side, list | tuple) else side for side in (source, target)]
    return store.add(*sides, as_of=day(as_of), **options)


def counts(record, *names):
    return tuple(record[name] for name in names)


def job_file(folder, more="", source="", target="", pattern="*.parquet"):
    """A job over the folders `ledger` and `bank`."""
    for name in ("ledger", "bank"):
        (folder / name).mkdir(exist_ok=True)
    path = folder / "job.toml"
    path.write_text(
        f'[source]\npath = "ledger/{pattern}"\n{source}\n[target]\npath = "bank/{pattern}"\n{target}\n'
        f'[state]\npath = "state"\n{more}'
    )
    return path


def export(path, *lines, **columns):
    """Write a CSV file of lines as `ledger` takes them, and return its path."""
    path.parent.mkdir(exist_ok=True)
    ledger(*lines, **columns).write_csv(path)
    return path


def kill_at_each_step(folder, copies, *arguments):
    """Return copies of a job's folder, in each of which `recon` was killed one step later than in the one before."""
    command = [sys.executable, "-m", "tests.nightly.kills", folder, copies, *arguments]
    subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return sorted(copies.iterdir(), key=lambda copy: int(copy.name))
