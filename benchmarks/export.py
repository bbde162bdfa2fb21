"""A night's export to PostgreSQL and to a folder, over a short history and over a long one.

    python -m benchmarks.export
    python -m benchmarks.export --night 300000 --history 30000000

Both stores get the same nights, each of which also corrects rows from all over the history. No exception ever closes.
Only the export is timed. Exits 1 when the target is missed.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import recon
from benchmarks.workloads import books
from recon.results.postgres_sink import PostgresSink
from recon.results.sinks import ParquetSink
from recon.store.export import list_exports, list_match_parts
from tests.nightly.server import postgres_server, session

MOST_SLOWDOWN = 1.5  # Of the export to PostgreSQL over the long history, against the short.
CORRECTIONS = 20
LOAD_PAYMENTS = 500_000  # History is loaded so much at a time.


class History:
    """A store with its two outputs."""

    def __init__(self, folder: Path, uri: str, payments: int) -> None:
        self.store, self.payments = recon.Store(folder / "state"), payments
        self.database, self.folder = PostgresSink(uri, schema=folder.name), ParquetSink(str(folder / "out"))
        samples = []
        for first in range(0, payments, LOAD_PAYMENTS):
            ledger, bank = books(min(LOAD_PAYMENTS, payments - first), seed=first, first=first)
            self.store.add(ledger, bank)
            samples.append(ledger.sample(10 * CORRECTIONS, seed=0))
        self.old_rows = pl.concat(samples)

    def add_night(self, number: int, payments: int, first: int) -> None:
        ledger, bank = books(payments, seed=number, first=first + number * payments)
        corrected = self.old_rows.sample(CORRECTIONS, seed=number).with_columns(pl.col("amount") + number + 1)
        self.store.add(pl.concat([ledger, corrected.cast(ledger.schema)]), bank)

    def export(self) -> tuple[float, float]:
        """Return the seconds that the database and the folder take."""
        tables, start = self.store.tables(), time.perf_counter()
        self.database.write(list_exports(tables))
        middle = time.perf_counter()
        self.folder.update(tables, list_match_parts(tables))
        return middle - start, time.perf_counter() - middle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--night", type=int, default=50_000, help="payments in a night, and in the short history")
    parser.add_argument("--history", type=int, default=3_000_000, help="payments in the long history")
    parser.add_argument("--nights", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("recon").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, postgres_server("max_wal_size=8GB") as address:
        uri, sizes = f"postgresql://postgres@{address}/postgres", {"short": options.night, "long": options.history}
        histories = [History(Path(scratch, name), uri, payments) for name, payments in sizes.items()]
        wholes, nights = [history.export() for history in histories], [[], []]
        with session(uri) as execute:
            execute("VACUUM ANALYZE", "CHECKPOINT")  # A server has done these by the next night.
            for number in range(options.nights):  # In turns, so that the machine's moods fall on both.
                for history, seconds in zip(histories, nights, strict=True):
                    history.add_night(number, options.night, first=options.history)
                    seconds.append(history.export())
            for name, history in zip(sizes, histories, strict=True):
                expected = history.store.matches.select(pl.len(), pl.col("amount").sum().cast(pl.String)).collect()
                assert execute(f"SELECT count(*), sum(amount) FROM {name}.matches") == expected.rows()
    medians = [[statistics.median(place) for place in zip(*seconds, strict=True)] for seconds in nights]
    for history, whole, night in zip(histories, wholes, medians, strict=True):
        print(
            f"{history.payments:,} payments: PostgreSQL {whole[0]:.2f} s whole, {night[0]:.2f} s a night; "
            f"folder {whole[1]:.2f} s whole, {night[1]:.2f} s a night"
        )
    slowdown = medians[1][0] / medians[0][0]
    print(f"PostgreSQL, long against short: {slowdown:.2f}x (target: at most {MOST_SLOWDOWN})")
    return int(slowdown > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
