"""A night of 300k payments, whole process: over a short history, over long ones, and inside PostgreSQL.

    python -m benchmarks.nightly
    python -m benchmarks.nightly --history 91000000 --home FOLDER

| History | Is built                                  | Its timed nights                          |
| ------- | ----------------------------------------- | ----------------------------------------- |
| short   | In two nights                             | Follow one another                        |
| long    | Night by night                            | Follow one another                        |
| loaded  | In one run, under a memory limit of 4GB   | Are each the first night after that run   |
| other   | As the long one, by the recon `--against` | Follow one another, and run on that recon |

No exception ever closes. With `--home`, the histories are kept for next time; nights are timed on copies of them,
after one night that only warms the caches. Ids and references are serial, unless `--scrambled` makes them all random,
which leaves a store no index file to skip. Exits 1 when a target is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.partitions import Run, measure

PAYMENTS = 300_000
SHORT_HISTORY = 1_000_000
MIN_SPEED_UP = 5.0  # Over PostgreSQL.
MAX_SLOWDOWN = 1.3  # Of a long history against the short one, and against the other checkout's.
MAX_PEAK_BYTES = 10**9

JOB = '[source]\npath = "ledger/*.parquet"\n\n[target]\npath = "bank/*.parquet"\n\n[state]\npath = "state"\n'
SIDES = ("ledger", "bank")

# The peer starts with the night loaded and keyed, and only pairs rows: it finds no sums and classifies nothing.
NIGHT_IN_SQL = """
    WITH s AS (
        SELECT *, row_number() OVER (PARTITION BY key, currency, amount ORDER BY id) AS nth
        FROM ledger WHERE partner IS NULL AND night >= {night}
    ), t AS (
        SELECT *, row_number() OVER (PARTITION BY key, currency, amount ORDER BY id) AS nth
        FROM bank WHERE partner IS NULL AND night >= {night}
    ), pairs AS (
        SELECT s.id AS source, t.id AS target FROM s JOIN t USING (key, currency, amount, nth)
        WHERE abs(s.date - t.date) <= 3
    ), sources AS (
        UPDATE ledger SET partner = target FROM pairs WHERE id = source
    )
    UPDATE bank SET partner = source FROM pairs WHERE id = target
"""


def books_of(night: int, is_scrambled: bool):
    from benchmarks.workloads import books

    sides = books(PAYMENTS, seed=night, first=night * PAYMENTS)
    return [scramble(rows) if is_scrambled else rows for rows in sides]


def scramble(rows):
    import polars as pl

    number = pl.col("reference").str.tail(9)
    reference = pl.col("reference").str.head(-9) + (number.hash() % 10**15).cast(pl.String)
    return rows.with_columns(reference=reference, id=pl.col("id").hash().reinterpret(signed=True))


def read_records(folder: Path) -> list:
    import recon

    records = recon.Store(folder / "state").records if recon.Store.is_at(folder / "state") else []
    return [record for record in records if record.status == "done"]


def count_rows(folder: Path) -> int:
    return sum(record.rows_new for record in read_records(folder))


def deliver(folder: Path, nights: int = 1) -> None:
    """Swap the files that the store has read for those of the next nights."""
    first = sum(record.feeds["source"].get("files_read", 1) for record in read_records(folder))
    clear_inbox(folder)
    for night in range(first, first + nights):
        for side, rows in zip(SIDES, books_of(night, folder.name.endswith("scrambled")), strict=True):
            rows.write_parquet(folder / side / f"{night:04}.parquet", mkdir=True)
    (folder / "job.toml").write_text(JOB)


def clear_inbox(folder: Path) -> None:
    for side in SIDES:
        shutil.rmtree(folder / side, ignore_errors=True)


def night_command(folder: Path, checkout: Path | None = None) -> list[object]:
    start = f"import runpy, sys; sys.path.insert(0, {str(checkout or Path.cwd())!r})"
    return ["-c", f"{start}; runpy.run_module('recon', run_name='__main__')", "run", folder / "job.toml"]


def build(folder: Path, rows: int, checkout: Path | None = None, at_once: bool = False) -> None:
    while (missing := rows - count_rows(folder)) > 0:
        deliver(folder, -(-missing // (2 * PAYMENTS)) if at_once else 1)
        command = [sys.executable, *night_command(folder, checkout), *(["--memory-limit", "4GB"] if at_once else [])]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    clear_inbox(folder)


def copy_store(home: Path, copy: Path) -> None:
    """A store never changes a data or index file, so the copy can share those."""

    def link_or_copy(source: str, destination: str) -> None:
        (os.link if Path(source).parent.name in ("data", "index") else shutil.copyfile)(source, destination)

    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(home / "state", copy / "state", copy_function=link_or_copy)


def postgres_nights(history: int, nights: int, is_scrambled: bool) -> list[float]:
    import polars as pl
    from adbc_driver_postgresql import dbapi

    from tests.nightly.server import postgres_server

    key = pl.col("reference").str.to_uppercase().str.replace_all(r"[\s/-]", "")
    earlier, seconds = -(-history // (2 * PAYMENTS)), []
    with (
        postgres_server("shared_buffers=1GB", "work_mem=256MB", "max_wal_size=8GB") as address,
        dbapi.connect(f"postgresql://postgres@{address}/postgres", autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        for side in SIDES:
            cursor.execute(
                f"CREATE TABLE {side} (id bigint PRIMARY KEY, reference text, amount bigint, date date, "
                "currency text, key text, night int, partner bigint)"
            )
            cursor.execute(f"CREATE INDEX ON {side} (night) WHERE partner IS NULL")
        for night in range(earlier + nights):
            for side, rows in zip(SIDES, books_of(night, is_scrambled), strict=True):
                rows = rows.with_columns(
                    (pl.col("amount") * 100).cast(pl.Int64), key=key, night=pl.lit(night, pl.Int32)
                )
                cursor.adbc_ingest(side, rows.to_arrow(), mode="append")
                cursor.execute(f"VACUUM ANALYZE {side}")
            start = time.perf_counter()
            cursor.execute(NIGHT_IN_SQL.format(night=night))
            seconds.append(time.perf_counter() - start)
    return seconds[earlier:]


def time_nights(options: argparse.Namespace, scratch: Path, maker: ProcessPoolExecutor) -> dict[str, list[Run]]:
    """Build the histories, and time their nights in turns, so that the machine's moods fall on all of them."""
    sizes = {"short": SHORT_HISTORY}
    if options.history:
        sizes |= dict.fromkeys([*options.kinds, *(["other"] if options.against else [])], options.history)
    folders = {name: f"{name}-{'scrambled' if options.scrambled else 'serial'}" for name in sizes}
    homes = {name: (options.home or scratch / "home") / folder for name, folder in folders.items()}
    checkouts = {"other": options.against}
    for name, rows in sizes.items():
        maker.submit(build, homes[name], rows, checkouts.get(name), at_once=name == "loaded").result()
        print(f"The {name} history has {maker.submit(count_rows, homes[name]).result():,} rows.")

    runs: dict[str, list[Run]] = {name: [] for name in sizes}
    for night in range(-1, options.nights):  # The one before the first warms the caches.
        for name, folder in folders.items():
            if night <= 0 or name == "loaded":
                copy_store(homes[name], scratch / folder)
            maker.submit(deliver, scratch / folder).result()
            command = night_command(scratch / folder, checkouts.get(name))
            runs[name].append(measure(name, command, scratch / "unused", timeout_s=720))
    return {name: its[1:] for name, its in runs.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, help="rows of the long histories, to compare with the short one")
    parser.add_argument("--kinds", nargs="+", choices=["long", "loaded"], default=["long", "loaded"])
    parser.add_argument("--nights", type=int, default=8, help="nights to time; some of them merge indexes")
    parser.add_argument("--home", type=Path, help="where the histories are kept")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another recon, for the long nights")
    parser.add_argument("--scrambled", action="store_true", help="give all rows random ids and references")
    parser.add_argument("--no-postgres", action="store_true")
    options, met = parser.parse_args(), []
    if options.home:
        options.home.mkdir(parents=True, exist_ok=True)

    # Rows are made elsewhere, because a child's peak memory starts from its parent's.
    with (
        tempfile.TemporaryDirectory(dir=options.home) as scratch,
        ProcessPoolExecutor(1, get_context("spawn")) as maker,
    ):
        runs = time_nights(options, Path(scratch), maker)
        medians = {name: statistics.median(run.seconds for run in its) for name, its in runs.items()}
        for name, its in runs.items():
            peak, each = max(run.peak_bytes for run in its), " ".join(f"{run.seconds:.2f}" for run in its)
            mean = statistics.mean(run.seconds for run in its)
            print(f"{name}: median {medians[name]:.2f} s, mean {mean:.2f} s ({each}), peak {peak / 1e9:.2f} GB")
            met.append(peak <= MAX_PEAK_BYTES and all(run.is_done for run in its))
        for name, base in (("long", "short"), ("loaded", "short"), ("long", "other")):
            if name in medians and base in medians:
                print(f"{name} against {base}: {medians[name] / medians[base]:.2f}x (target: at most {MAX_SLOWDOWN})")
                met.append(medians[name] / medians[base] <= MAX_SLOWDOWN)
        if not options.no_postgres:
            nights = maker.submit(postgres_nights, SHORT_HISTORY, options.nights, options.scrambled).result()
            peer = statistics.median(nights)
            speed_up = peer / medians["short"]
            print(f"PostgreSQL: median {peer:.2f} s; recon is {speed_up:.1f}x as fast (target: {MIN_SPEED_UP})")
            met.append(speed_up >= MIN_SPEED_UP)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
