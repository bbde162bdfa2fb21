"""The inputs of `benchmarks.features`: a marketplace's books, written into the current folder in each shape it needs.

Ids and references are random text, every row has a description, and there are twelve accounts. Of the payments, 3% come
less a card fee, 1% in two parts, and 0.5% each are short-paid, never paid and never booked.
"""

import itertools
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

FIRST_DAY, DAYS = date(2026, 2, 1), 56
SHARES = {"paid": 0.945, "fee": 0.03, "split": 0.01, "short": 0.005, "unpaid": 0.005, "unbooked": 0.005}
COLUMNS = ["id", "reference", "amount", "currency", "date", "description", "account", "method", "state"]
SIDES = ("ledger", "bank")


def make_books(payments: int, seed: int, days: range = range(DAYS)) -> tuple[pl.DataFrame, pl.DataFrame]:
    rng = np.random.default_rng(seed)

    def pick(words, count=payments, shares=None):
        return pl.Series(list(words)).gather(rng.choice(len(words), count, p=shares))

    def draw_codes(prefix, count=payments):
        return prefix + pl.Series(rng.integers(10**14, 10**15, count)).cast(pl.String)

    customers = payments // 8 + 10
    sounds = ["".join(it) for it in itertools.product("bdgjklmnprstvz", "aeio", ["", "m", "n", "r", "l", "nd"])]
    first_names = (pick(sounds, 300) + pick(sounds, 300)).str.to_titlecase()
    names = pick(first_names, customers) + " " + (pick(sounds, customers) + pick(sounds, customers)).str.to_titlecase()
    orders = pl.DataFrame(
        {
            "kind": pick(SHARES, shares=list(SHARES.values())),
            "reference": draw_codes("ch_"),
            "cents": (rng.gamma(1.3, 9000, payments) + 300).astype(np.int64),
            "currency": pick(["EUR", "SEK"], shares=[0.8, 0.2]),
            "day": rng.integers(days.start, days.stop, payments),
            "lag": rng.choice(4, payments, p=[0.3, 0.4, 0.2, 0.1]),
            "name": names.gather(rng.integers(0, customers, payments)),
            "order": rng.permutation(payments) + (seed % 80 + 10) * 10**7,
            "cites": rng.random(payments) < 0.65,
            "account": pick([f"Seller {number}" for number in range(12)]),
            "method": pick(["card", "wallet", "transfer"]),
        }
    )
    orders[0, "cents"], orders[0, "kind"] = 12345, "unpaid"  # This is the payment that is explained.
    cents, kind = col("cents"), col("kind")
    ledger = orders.filter(kind != "unbooked").with_columns(description=pl.format("Order {} of {}", "order", "name"))
    kept_back = kind.replace_strict({"fee": 25, "short": 110}, default=0) + (kind == "split") * (cents // 4)
    bank = pl.concat(
        [
            orders.filter(kind != "unpaid").with_columns(cents - kept_back),
            orders.filter(kind="split").with_columns(cents // 4),
        ]
    ).with_columns(
        col("day") + col("lag"),
        description=pl.concat_str(
            pl.lit("INSTANT CREDIT"), col("name").str.to_uppercase(), pl.when("cites").then("order"), separator=" ",
            ignore_nulls=True,
        ),
    )  # fmt: skip

    def finish(rows, prefix):
        return (
            rows.with_columns(id=draw_codes(prefix, rows.height), state=pl.lit("booked"))
            .with_columns(amount=to_money(cents), date=pl.lit(FIRST_DAY) + pl.duration(days="day"))
            .sort("day", "id")
            .select(COLUMNS)
        )

    return finish(ledger, "je_"), finish(bank, "tx_")


def to_money(cents: pl.Expr) -> pl.Expr:
    return (cents.cast(pl.Decimal(18, 2)) / 100).cast(pl.Decimal(18, 2))


def read_books() -> list[pl.DataFrame]:
    return [pl.read_parquet(f"{side}/1.parquet") for side in SIDES]


def write_books(payments: int, seed: int) -> None:
    """Write the two inboxes. `later/` has a night's deliveries of a fiftieth of their size, to be moved into them."""
    Path("later").mkdir()
    night = make_books(payments // 50, seed + 1, range(DAYS, DAYS + 1))
    books = make_books(payments, seed)
    for side, rows, new_rows in zip(SIDES, books, night, strict=True):
        Path(side).mkdir()
        rows.write_parquet(f"{side}/1.parquet", compression="snappy")
        new_rows.write_parquet(f"later/{side}.parquet")
    is_gone = col("id").hash(seed) % 200 == 0
    books[0].filter(is_gone).with_columns(state=pl.lit("void")).write_parquet("later/voids.parquet")
    books[0].filter(~is_gone).write_parquet("later/again.parquet", compression="snappy")


def write_exports() -> None:
    """Write both sides as CSV. The bank's has a running balance, and a last line with its total."""
    ledger, bank = (rows.drop("currency") for rows in read_books())
    ledger.write_csv("ledger.csv")
    total = bank.select(col("amount").sum(), description=pl.lit("Total"))
    pl.concat([bank.with_columns(balance=col("amount").cum_sum() + 5000), total], how="diagonal_relaxed").write_csv(
        "bank.csv"
    )


def write_statements(format: str) -> None:
    from tests.statements.writers import WRITERS, Payment, Statement

    statements, balance = [], Decimal(0)
    for number, ((day,), rows) in enumerate(read_books()[1].group_by("date", maintain_order=True), 1):
        entries = rows.select("amount", col("reference").str.tail(15), col("id").str.tail(15), "description")
        statements.append(Statement([Payment(*entry) for entry in entries.iter_rows()], balance, number, day))
        balance = statements[-1].closing
    Path("statement.txt").write_text(WRITERS[format](statements))
    ledger = read_books()[0].with_columns(col("reference").str.tail(15), currency=pl.lit("EUR"))
    ledger.write_parquet("cashbook.parquet")


def write_series(payments: int) -> None:
    """Write daily instalments, 20 under each reference, of which all are paid two days late."""
    number = pl.int_range(payments)
    plan = number // 20
    for side, lag in zip(SIDES, (0, 2), strict=True):
        day = pl.lit(FIRST_DAY) + pl.duration(days=number % 20 + plan % 30 + lag)
        rows = pl.select(id=number, reference=pl.format("PLAN{}", plan), amount=to_money(plan % 900 + 500), date=day)
        rows.sample(fraction=1, shuffle=True, seed=lag).write_parquet(f"series-{side}.parquet")


def write_payouts() -> None:
    """Let the bank stand for a processor, which pays out each seller's day. One payout in a hundred is lost."""
    charges = read_books()[1].with_columns(payout=pl.format("{} {} {}", "account", "currency", "date"))
    charges.write_parquet("charges.parquet", compression="snappy")
    payouts = charges.group_by("currency", "date", reference="payout").agg(col("amount").sum()).sort("reference")
    payouts.filter(pl.int_range(pl.len()) % 100 != 7).write_parquet("payouts.parquet")


def fill_in(workbook: str) -> None:
    """Write off every other case of a store's workbook, and give the rest an owner."""
    lines = pl.read_excel(workbook, sheet_name="Cases", columns=["case_id", "stamp"])
    is_odd = pl.int_range(pl.len()) % 2 == 1
    lines.with_columns(
        action=pl.when(is_odd).then(pl.lit("write off")),
        partner=pl.lit(None, pl.String),
        owner=pl.when(~is_odd).then(pl.lit("treasury")),
        note=pl.lit("Asked the seller"),
    ).write_excel("filled.xlsx", worksheet="Cases")
