"""Short ways to run nights on a store."""

from datetime import timedelta

from tests.ledgers import DAY_ZERO, ledger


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
