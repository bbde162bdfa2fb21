"""A night of 300k payments, whole process: over a short history, over a long one, and inside PostgreSQL.

    python -m benchmarks.nightly
    python -m benchmarks.nightly --history 91000000 --home /var/tmp/recon-nightly

History is built night by night, and no exception ever closes. With `--home` it is kept, and built on next time.
`--against CHECKOUT` runs the same long nights with the recon in another checkout, on a store of its own. Ids and
references are serial, unless `--scrambled` makes them random, which leaves a store no index to skip.
Exits 1 when a target is missed.
"""

import argparse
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
LEAST_SPEED_UP = 2.0  # Over PostgreSQL.
MOST_SLOWDOWN = 3.0  # Of the long history, against the short.
MOST_AGAINST_CHECKOUT = 1.3
MOST_BYTES = 10**9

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


def books_of(night: int):
    from benchmarks.workloads import books

    return books(PAYMENTS, seed=night, first=night * PAYMENTS)


def scramble(rows):
    import polars as pl

    number = pl.col("reference").str.tail(9)
    reference = pl.col("reference").str.head(-9) + (number.hash() % 10**15).cast(pl.String)
    return rows.with_columns(reference=reference, id=pl.col("id").hash().reinterpret(signed=True))


def deliver(folder: Path) -> int:
    """Swap the last night's files for the next night's. Returns the rows that the store has."""
    import recon

    records = recon.Store(folder / "state").records if recon.Store.is_at(folder / "state") else []
    night = sum(record.status == "done" for record in records)
    for side, rows in zip(SIDES, books_of(night), strict=True):
        shutil.rmtree(folder / side, ignore_errors=True)
        (folder / side).mkdir(parents=True)
        rows = scramble(rows) if folder.name.endswith("scrambled") else rows
        rows.write_parquet(folder / side / f"{night:04}.parquet")
    (folder / "job.toml").write_text(JOB)
    return sum(record.rows_new for record in records)


def night_command(folder: Path, checkout: Path | None = None) -> list[object]:
    start = f"import sys; sys.path.insert(0, {str(checkout or Path.cwd())!r}); from recon.cli import main"
    return ["-c", f"{start}; sys.exit(main())", "run", folder / "job.toml"]


def build(folder: Path, rows: int, checkout: Path | None = None) -> None:
    while deliver(folder) < rows:
        subprocess.run([sys.executable, *night_command(folder, checkout)], stdout=subprocess.DEVNULL, check=True)


def postgres_nights(history: int, nights: int) -> list[float]:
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
            for side, rows in zip(SIDES, books_of(night), strict=True):
                rows = rows.with_columns(
                    (pl.col("amount") * 100).cast(pl.Int64), key=key, night=pl.lit(night, pl.Int32)
                )
                cursor.adbc_ingest(side, rows.to_arrow(), mode="append")
                cursor.execute(f"VACUUM ANALYZE {side}")
            start = time.perf_counter()
            cursor.execute(NIGHT_IN_SQL.format(night=night))
            seconds.append(time.perf_counter() - start)
    return seconds[earlier:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, help="rows of a long history, to compare with the short one")
    parser.add_argument("--nights", type=int, default=4, help="successive nights to time; every fourth merges indexes")
    parser.add_argument("--home", type=Path, help="where the long history is kept")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another recon, for the long nights")
    parser.add_argument("--scrambled", action="store_true", help="give the long history random ids and references")
    parser.add_argument("--no-postgres", action="store_true")
    options, is_met = parser.parse_args(), True

    # Rows are made elsewhere, because a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as maker:
        histories = {Path(scratch, "short"): SHORT_HISTORY}
        home, kind = options.home or Path(scratch), "scrambled" if options.scrambled else "serial"
        checkouts = {home / f"other-{kind}": options.against} if options.history and options.against else {}
        if options.history:
            histories |= dict.fromkeys([home / f"long-{kind}", *checkouts], options.history)
        runs: dict[Path, list[Run]] = {folder: [] for folder in histories}
        before = {}
        for folder, rows in histories.items():
            maker.submit(build, folder, rows, checkouts.get(folder)).result()
        for _ in range(options.nights):  # In turns, so that the machine's moods fall on both.
            for folder in histories:
                before.setdefault(folder, maker.submit(deliver, folder).result())
                command = night_command(folder, checkouts.get(folder))
                runs[folder].append(measure(folder.name, command, Path(scratch, "unused"), timeout_s=720))
        medians = [statistics.median(run.seconds for run in its) for its in runs.values()]
        for (folder, its), median in zip(runs.items(), medians, strict=True):
            peak, each = max(run.peak_bytes for run in its), " ".join(f"{run.seconds:.2f}" for run in its)
            print(f"{folder.name}, {before[folder]:,} rows: median {median:.2f} s ({each}), peak {peak / 1e9:.2f} GB")
            is_met &= peak <= MOST_BYTES and all(run.is_done for run in its)
        if options.history:
            print(f"long against short: {medians[1] / medians[0]:.2f}x (target: at most {MOST_SLOWDOWN})")
            is_met &= medians[1] / medians[0] <= MOST_SLOWDOWN
        if checkouts:
            print(f"against the checkout: {medians[1] / medians[2]:.2f}x (target: at most {MOST_AGAINST_CHECKOUT})")
            is_met &= medians[1] / medians[2] <= MOST_AGAINST_CHECKOUT
        if not options.no_postgres:
            peer = statistics.median(maker.submit(postgres_nights, SHORT_HISTORY, options.nights).result())
            print(
                f"PostgreSQL: median {peer:.2f} s; recon is {peer / medians[0]:.1f}x as fast (target: {LEAST_SPEED_UP})"
            )
            is_met &= peer / medians[0] >= LEAST_SPEED_UP
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
