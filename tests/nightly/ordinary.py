"""Books in which nothing is wrong but the usual breaks. Every alert on them is a false alarm.

The ledger has orders on all days, fewer at weekends and more at a month's end. The bank books them one or two business
days later. Amounts have heavy tails, and some currencies are rare. Merchants come and go, and some seldom sell.
"""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import polars as pl

import recon
from recon.monitoring.record import RunRecord

FIRST_DAY = date(2025, 1, 6)
CURRENCIES = {"EUR": (0.7, 1), "USD": (0.24, 1), "JPY": (0.05, 150), "CHF": (0.01, 1)}  # Share of orders, and rate.
_WEEK = (1.1, 1, 1, 1, 1.2, 0.5, 0.3)


@dataclass(frozen=True)
class Books:
    orders: int  # On a usual day.
    breaks: float  # The share of them that are lost, short or booked twice.
    tail: str = "lognormal"
    has_weekend_orders: bool = True

    def draw_cents(self, rng, count):
        if self.tail == "pareto":
            return 2_000 * (1 + rng.pareto(1.3, count))
        return rng.lognormal(8.5, 1.6, count) + 100


def make_books(books, seed, nights):
    """Return the ledger and the bank, each with the `night` on which a row is delivered."""
    rng = np.random.default_rng(seed)
    opens = np.concatenate([np.zeros(8), rng.integers(0, 365, 24)])
    closes = np.concatenate([np.full(3, 10**6), opens[3:] + rng.integers(20, 300, 29)])
    sizes = np.concatenate([np.ones(3), rng.lognormal(-2, 2, 29).clip(max=2)])
    days = []
    for night in range(nights):
        day = FIRST_DAY + timedelta(night)
        busy = _WEEK[day.weekday()] * (books.has_weekend_orders or day.weekday() < 5) * rng.lognormal(0, 0.1)
        busy *= 2 if (day + timedelta(1)).day == 1 else 1
        weights = sizes * (opens <= night) * (night < closes)
        merchant = np.repeat(np.arange(32), rng.poisson(books.orders * busy * weights / 6))
        days.append(pl.DataFrame({"night": np.full(len(merchant), night), "merchant": merchant}))
    orders = pl.concat(days).with_row_index("id")
    shares, rates = np.array(list(CURRENCIES.values())).T
    currency = rng.choice(len(CURRENCIES), orders.height, p=shares)
    cents = (books.draw_cents(rng, orders.height) * rates[currency]).astype(np.int64)
    ledger = orders.with_columns(
        reference=pl.format("R{}", "id"),
        currency=pl.Series(np.array(list(CURRENCIES))[currency]),
        amount=pl.Series(cents),
        date=pl.lit(FIRST_DAY) + pl.duration(days="night"),
    )
    fault = rng.random(orders.height) / books.breaks
    # Only Mondays' to Wednesdays' orders take two days, so that all of them are booked within three.
    lag = pl.when(pl.col("date").dt.weekday() <= 3).then(pl.col("merchant") % 2 + 1).otherwise(1)
    booked = pl.col("date").dt.add_business_days(lag, roll="backward")
    bank = ledger.with_columns(
        date=booked,
        night=(booked - pl.lit(FIRST_DAY)).dt.total_days(),
        amount=pl.Series(np.where((fault > 0.5) & (fault < 0.9), cents * 97 // 100, cents)),
    )
    twice = bank.filter(pl.Series((fault >= 0.9) & (fault < 1))).with_columns(pl.col("id") + orders.height)
    return ledger, pl.concat([bank.filter(pl.Series(fault > 0.5)), twice])


def run_nights(store, ledger, bank, nights):
    """Yield the record of each of the nights, under the default alerts."""
    for night in nights:
        feeds = [recon.Feed(rows.filter(night=night), minor_digits=2) for rows in (ledger, bank)]
        yield store.add(*feeds, as_of=FIRST_DAY + timedelta(night), by="merchant")


def imitate_records(ledger, bank, nights):
    """Return the records that a store would leave, near enough to try the thresholds on a year in a moment.

    A row that is left over becomes an exception four days after its date.
    """
    both = ledger.join(bank.drop("id", "currency"), on="reference", how="left", suffix="_bank")
    is_booked, is_first = pl.col("amount_bank").is_not_null(), pl.col("reference").is_first_distinct()
    is_matched = is_first & pl.col("amount").eq_missing(pl.col("amount_bank"))
    gap = pl.when(is_first).then(pl.col("amount") - pl.col("amount_bank").fill_null(0)).otherwise("amount")
    events = [
        both.filter(is_matched).select("currency", night="night_bank", matched="amount", rows_matched=1),
        both.filter(~is_matched & is_first).select("currency", night=pl.col("night") + 4, rows=1),
        both.filter(~is_matched & is_booked).select("currency", night=pl.col("night_bank") + 4, rows=1),
        both.with_columns(opened=gap).filter(~is_matched).select("currency", "opened", night=pl.col("night") + 4),
    ]
    sums = pl.concat(events, how="diagonal").fill_null(0).group_by("night", "currency")
    sums = sums.agg(pl.all().sum(), largest_case=pl.col("opened").max()).rows_by_key("night", named=True)
    brought = {side: dict(it["night"].value_counts().rows()) for side, it in (("source", ledger), ("target", bank))}
    records = []
    for night in range(nights):
        lines, feeds = sums.get(night, []), {side: {"rows_new": it.get(night, 0)} for side, it in brought.items()}
        money = [it | {name: Decimal(it[name]) / 100 for name in ("opened", "largest_case", "matched")} for it in lines]
        records.append(
            RunRecord(
                as_of=FIRST_DAY + timedelta(night),
                feeds=feeds,
                rows_new=sum(feed["rows_new"] for feed in feeds.values()),
                rows_pending=brought["source"].get(night, 0),
                rows_matched=2 * sum(line["rows_matched"] for line in lines),
                exceptions_new=sum(line["rows"] for line in lines),
                new_money=[line | {"threshold": None} for line in money] if night else None,
            )
        )
    return records
