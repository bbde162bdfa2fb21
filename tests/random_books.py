"""Seeded books with few keys, amounts and days, so that every kind of tie comes up."""

import random
from datetime import timedelta
from decimal import Decimal

import polars as pl

from tests.ledgers import DAY_ZERO

SCHEMA = {
    "id": pl.Int64,
    "reference": pl.String,
    "amount": pl.Decimal(18, 2),
    "currency": pl.String,
    "date": pl.Date,
    "account": pl.String,
}


def crowded_books(seed, rows=150):
    rng = random.Random(seed)
    keys, days = rng.choice([1, 4, rows // 6, rows // 2, rows]), rng.choice([2, 8, 30])
    amounts = rng.choice([[1], [1, 2, 3], [-1, 0, 1, 2, 4]])
    currencies = rng.choice([["EUR"], ["EUR"] * 5 + ["USD", "GBP"]])

    def reference():
        spelling = rng.choice(["INV-{}", "inv {}", "INV/{}", "a-rather-long-référence-{}"])
        return spelling.format(rng.randrange(keys)) if rng.random() < 0.93 else rng.choice([None, " ", "n/a"])

    def side():
        ids = rng.sample(range(10 * rows), rng.randrange(rows))
        values = [
            (
                id,
                reference(),
                Decimal(rng.choice(amounts)),
                rng.choice(currencies),
                DAY_ZERO + timedelta(rng.randrange(days)),
                rng.choice(["a", "a", "a", "b", None]),
            )
            for id in ids
        ]
        return pl.DataFrame(values, schema=SCHEMA, orient="row")

    return side(), side()
