"""False alarms in 365 ordinary nights, counting every kind of alert that is on by default.

    python -m benchmarks.false_alarms
    python -m benchmarks.false_alarms --seeds 10 --books small

On the way through each year, a copy of the store loses a payment of 250,000, which must raise an alert.
Exits 1 when a target is missed.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import polars as pl

import recon
from tests.nightly.ordinary import Books, make_books, run_nights

NIGHTS = 365
MOST_FALSE_ALARMS = 3
LOSS_NIGHT, LOSS_CENTS = 100, 25_000_000
BOOKS = {
    "small": Books(orders=60, breaks=0.01),
    "weekdays": Books(orders=400, breaks=0.02, has_weekend_orders=False),
    "pareto": Books(orders=400, breaks=0.01, tail="pareto"),
    "large": Books(orders=3000, breaks=0.02),
}


def run_year(books: Books, seed: int, folder: Path) -> tuple[list[str], bool]:
    """Return the false alarms, and whether the loss was noticed."""
    ledger, bank = make_books(books, seed, NIGHTS)
    store = recon.Store(folder / "state")
    records = list(run_nights(store, ledger, bank, range(LOSS_NIGHT)))
    lost = ledger.filter(night=LOSS_NIGHT, currency="EUR").head(1)
    lost = lost.with_columns(pl.col("id") + 10**9, reference=pl.lit("PAYOUT"), amount=pl.lit(LOSS_CENTS, pl.Int64))
    copy = run_nights(store.backup(folder / "copy"), pl.concat([ledger, lost]), bank, range(LOSS_NIGHT, LOSS_NIGHT + 5))
    is_noticed = any("PAYOUT" in alert["message"] for record in copy for alert in record.alerts)
    records += run_nights(store, ledger, bank, range(LOSS_NIGHT, NIGHTS))
    return [f"{alert['kind']} on {record.as_of}" for record in records for alert in record.alerts], is_noticed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--books", nargs="+", choices=BOOKS, default=list(BOOKS))
    options = parser.parse_args()
    logging.getLogger("recon").setLevel(logging.ERROR)
    has_missed = False
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name in options.books:
            with tempfile.TemporaryDirectory() as folder:
                alarms, is_noticed = run_year(BOOKS[name], seed, Path(folder))
            has_missed |= len(alarms) > MOST_FALSE_ALARMS or not is_noticed
            loss = "noticed" if is_noticed else "MISSED"
            print(f"{name:9} seed {seed}: loss {loss}, {len(alarms)} false alarm(s) {', '.join(alarms)}", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
