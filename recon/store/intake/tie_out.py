"""Holds a store's copy of a database feed against the database, and finds the lines in which they differ.

Each line of the feed is one entry of the store, which keeps the line's digest. So the count of the digests and their
sum must be the same on both sides, whatever has happened to the table, and however it happened.
"""

import dataclasses
from collections.abc import Callable
from datetime import date

import polars as pl
from polars import col

from recon.connectors.postgres_changes import BUCKETS, Checksum, Snapshot
from recon.feeds.reader import Reader
from recon.schema import Side
from recon.stages import timed_stage
from recon.store.intake.delivery import Delivery
from recon.store.storage.commit import Transaction
from recon.store.storage.index import LookupKeys
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import DIGEST, SINCE, WITHDRAWN
from recon.store.storage.state import StoreState
from recon.store.storage.totals import TIED_OUT

_bucket = col(DIGEST) & (BUCKETS - 1)


def is_due(delivery: Delivery, day: date) -> bool:
    if delivery.database is None:
        return False
    last = delivery.cursor["tied_out"]
    if last is None or not last["holds"] or delivery.database.reads_all_lines:
        return True
    return not 0 <= (day - date.fromisoformat(last["as_of"])).days < delivery.database.database.tie_out_days


def tie_out(transaction: Transaction, delivery: Delivery, take_in: Callable[[Delivery], None]) -> Delivery:
    """Take in any difference, once the delivery itself has been. Return the delivery with the result in its cursor.

    First come the lines of just the buckets that differ. Then come those that lost to a line which has now gone: an
    older version of its row, or a rival for its id. Should that not be enough, all lines are read.
    """
    snapshot, side = delivery.database, delivery.side
    assert snapshot is not None
    with timed_stage("tie out"):
        stated = snapshot.checksum()

    def find_own() -> Checksum:
        return transaction.state.totals.checksums.get(side, Checksum())

    def read_again(reader: Reader, covers: pl.Expr) -> None:
        take_in(dataclasses.replace(delivery, readers=[reader], covers=covers))

    def read_buckets(buckets: pl.Series) -> None:
        if len(buckets):
            reader = delivery.readers[0].with_connector(snapshot.lines_in(buckets.to_list()))
            read_again(reader, _bucket.is_in(buckets.implode()).fill_null(False))

    had_difference = find_own() != stated
    if had_difference and not snapshot.reads_all_lines:
        with timed_stage("tie out"):
            buckets = _find_differing_buckets(transaction.state, side, snapshot)
        read_buckets(buckets)
        read_buckets(_find_buckets_of_rivals(transaction.state, side))
        if find_own() != stated:
            read_again(delivery.readers[0].with_connector(snapshot.all_lines()), col(DIGEST).is_not_null())

    metadata = transaction.state.metadata
    result = {"run": metadata.run, "as_of": metadata.as_of, "origin": snapshot.database.name}
    result |= {"stated": stated.lines, "found": find_own().lines, "holds": find_own() == stated}
    return dataclasses.replace(delivery, cursor={**delivery.cursor, "tied_out": {**result, "differed": had_difference}})


def sum_digests(state: StoreState, side: Side) -> pl.DataFrame:
    """Return the `lines` and `total` of each `bucket`, from the entries themselves."""
    digests = pl.concat(state.scan(side, table).select(DIGEST) for table in TIED_OUT).drop_nulls()
    sums = digests.group_by(bucket=_bucket).agg(lines=pl.len().cast(pl.Int64), total=col(DIGEST).cast(pl.Int128).sum())
    return sums.collect(engine="streaming")


def _find_differing_buckets(state: StoreState, side: Side, snapshot: Snapshot) -> pl.Series:
    both = pl.concat([snapshot.checksum_buckets(), sum_digests(state, side)])
    return both.unique(keep="none")["bucket"].unique().sort()


def _find_buckets_of_rivals(state: StoreState, side: Side) -> pl.Series:
    """Return the buckets of the rejected and unused lines that share an id with one that this run has found gone."""
    has_gone = col(WITHDRAWN).is_not_null() | col("reason").is_not_null()
    gone = state.search(side, ["replaced"], has_gone, (SINCE, Ranges.of([state.metadata.commit])))
    rivals = state.find(side, ["rejected", "unused"], LookupKeys(gone["id"]))
    return rivals.select(_bucket.drop_nulls().unique()).to_series()
