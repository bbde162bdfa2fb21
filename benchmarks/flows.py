"""The targets of flows: three feeds beside one leg of them, and beside the same trace in plain Polars.

python -m benchmarks.flows [--payments 1000000] [--cpu]

Each contestant reads Parquet, and writes the tables of its legs and the trace as Parquet. The rival's legs are
`peers.polars_reconcile`, which does less than recon must. In "payouts" the bank has one row for each payout of about
200 charges. In "transfers" it has one for each charge, so that the second leg is as large as the first.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from polars import col

import recon
from benchmarks import peers, workloads

MAX_TIMES_ONE_LEG = 2.2
MIN_TIMES_AS_FAST_AS_POLARS = 2.0
CHARGES_A_PAYOUT = {"payouts": 200, "transfers": None}


def make_feeds(payments: int, charges_a_payout: int | None, folder: Path) -> None:
    """The ordinary books are the ledger and the processor. Of the payouts, 1% are lost and 1% are short."""
    ledger, charges = workloads.books(payments)
    number = pl.int_range(pl.len())
    if charges_a_payout:
        place = number.over("date", "currency") // charges_a_payout
        number = pl.struct("date", "currency", place).rank("dense")
    charges = charges.with_columns(
        payout="PO-" + number.cast(pl.String).str.zfill(9),
        net=col("amount") - pl.lit("0.25").cast(charges.schema["amount"]),
    )
    fate = col("reference").hash() % 100
    bank = charges.group_by(col("payout").alias("reference"), "currency", "date").agg(amount=col("net").sum())
    bank = bank.filter(fate != 0).sort(col("reference").hash(1))
    bank = bank.select(
        id=pl.int_range(pl.len()),
        reference="reference",
        amount=(col("amount") - (fate == 1).cast(pl.Int64)).cast(charges.schema["amount"]),
        date=col("date") + pl.duration(days=2),
        currency="currency",
    )
    charges = charges.with_columns(col("net").cast(charges.schema["amount"]))
    for name, rows in {"ledger": ledger, "processor": charges, "bank": bank}.items():
        rows.write_parquet(folder / f"{name}.parquet")


def recon_flow(folder: Path) -> None:
    legs = [
        recon.FlowLeg("captured", "ledger", "processor"),
        recon.FlowLeg("paid_out", {"feed": "processor", "reference": "payout", "amount": "net"}, "bank"),
    ]
    feeds = {name: folder / f"{name}.parquet" for name in ("ledger", "processor", "bank")}
    recon.follow(recon.Flow(feeds, legs)).write_parquet(folder / "ours")


def recon_leg(folder: Path) -> None:
    paths = folder / "ledger.parquet", folder / "processor.parquet"
    recon.reconcile(*paths, keep_unused_columns=False).write_parquet(folder / "one leg")


def polars_flow(folder: Path) -> None:
    """It reads the processor once, keeps both legs' tables in memory, and joins only the charges that are stuck."""
    ledger, bank = (pl.scan_parquet(folder / f"{name}.parquet") for name in ("ledger", "bank"))
    charges, out = pl.read_parquet(folder / "processor.parquet").lazy(), folder / "theirs"
    columns = ledger.collect_schema().names()
    sides = {
        "captured": (ledger, charges.select(columns)),
        "paid_out": (charges.with_columns(reference="payout", amount="net").select(columns), bank.select(columns)),
    }
    tables = []
    for name, feeds in sides.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        matches, exceptions = peers.polars_tables(*feeds)
        exceptions = exceptions.with_columns(
            case_id=col("id").min().over("key"), case_type=col("state").min().over("key")
        ).collect()
        matches.drop("key").sink_parquet(out / name / "matches.parquet", compression=peers.CODEC)
        exceptions.drop("key").write_parquet(out / name / "exceptions.parquet", compression=peers.CODEC)
        tables.append((matches, exceptions.lazy().filter(side=0)))

    (matches, uncaptured), (_, unpaid) = tables
    case, feeds, legs = ["case_id", "case_type"], pl.Enum(["ledger", "processor", "bank"]), pl.Enum(list(sides))
    stuck = matches.filter(side=1).select("id", "match_id").join(unpaid.select("id", *case), on="id")
    captured = matches.filter(side=0).join(stuck.drop("id").unique("match_id"), on="match_id", how="left")
    is_stuck = col("case_id").is_not_null()
    reached = pl.when(is_stuck).then(pl.lit("processor", feeds)).otherwise(pl.lit("bank", feeds))
    parts = [
        uncaptured.select(*columns, *case, reached=pl.lit("ledger", feeds), stopped_at=pl.lit("captured", legs)),
        captured.select(*columns, *case, reached=reached, stopped_at=pl.when(is_stuck).then(pl.lit("paid_out", legs))),
    ]
    pl.concat(parts).sink_parquet(out / "trace.parquet", compression=peers.CODEC)


def check_same_trace(folder: Path) -> None:
    """Where a payment was booked twice, either booking may be the one matched, so references are compared."""
    ours, theirs = (
        pl.read_parquet(folder / who / "trace.parquet")
        .select("reference", col("reached", "stopped_at").cast(pl.String))
        .sort(pl.all())
        for who in ("ours", "theirs")
    )
    assert ours.equals(theirs) and ours["reached"].n_unique() == 3


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--payments", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cpu", action="store_true", help="count processor time, as on a busy machine")
    options = parser.parse_args()
    clock, has_missed = time.process_time if options.cpu else time.perf_counter, False
    for name, charges_a_payout in CHARGES_A_PAYOUT.items():
        with tempfile.TemporaryDirectory() as place:
            make_feeds(options.payments, charges_a_payout, folder := Path(place))
            seconds = {call: [] for call in (recon_flow, recon_leg, polars_flow)}
            for _ in range(options.rounds + 1):
                for call, times in seconds.items():
                    start = clock()
                    call(folder)
                    times.append(clock() - start)
            check_same_trace(folder)
        flow, leg, rival = (statistics.median(times[1:]) for times in seconds.values())
        is_met = flow / leg <= MAX_TIMES_ONE_LEG and rival / flow >= MIN_TIMES_AS_FAST_AS_POLARS
        print(
            f"{name:10} {flow / leg:.2f} times one leg (limit {MAX_TIMES_ONE_LEG}), "
            f"{rival / flow:.2f}x as fast as Polars (target {MIN_TIMES_AS_FAST_AS_POLARS})  "
            f"{flow * 1000:.0f}, {leg * 1000:.0f}, {rival * 1000:.0f} ms{'' if is_met else '  MISSED'}",
            flush=True,
        )
        has_missed |= not is_met
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
