"""The ordinary books, reshaped in the ways that real inputs differ from them."""

from dataclasses import dataclass, field

import polars as pl
from polars import col

NUMBER = col("reference").str.tail(9)
COLUMNS = ["id", "reference", "amount", "date", "currency"]


@dataclass(frozen=True)
class Input:
    change: list = field(default_factory=list)  # From the ordinary books to this input.
    mend: list = field(default_factory=list)  # What a user of plain Polars must do after reading it.
    by: str | None = None
    files: int = 1


def _uuid():
    digits = pl.concat_str(col("id").hash(seed).cast(pl.String).str.zfill(20).str.tail(16) for seed in (1, 2))
    return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").alias("id")


def _exact(amount):
    return amount.cast(pl.Decimal(18, 2))


_NOON = (col("date").cast(pl.Datetime("us")) + pl.duration(hours=12)).dt.replace_time_zone("Europe/Paris")

INPUTS = {
    "ordinary": Input(),
    "UUID ids": Input([_uuid()]),
    "60-character references": Input(
        [("urn:payments:eu-west/settlement-batch/item " + col("reference")).alias("reference")]
    ),
    "non-ASCII references": Input([("Überweisung № " + col("reference")).alias("reference")]),
    "integer references": Input([NUMBER.cast(pl.Int64)], [col("reference").cast(pl.String)]),
    "Categorical input": Input([col("reference", "currency").cast(pl.Categorical)], [col("reference").cast(pl.String)]),
    "float amounts": Input([col("amount").cast(pl.Float64)], [_exact(col("amount"))]),
    "text amounts": Input([col("amount").cast(pl.String)], [_exact(col("amount"))]),
    "zoned timestamps": Input([_NOON], [col("date").dt.date()]),
    "200 extra columns": Input([(col("id") % (n + 2)).cast(pl.UInt8).alias(f"extra_{n}") for n in range(200)]),
    "2,000 small files": Input(files=1000),
    "half the rows unmatched": Input(
        [
            pl.when(NUMBER.hash() % 2 == 0)
            .then(col("id").hash().cast(pl.String) + col("reference"))
            .otherwise("reference")
            .alias("reference")
        ]
    ),
    "10,000 by scopes": Input(
        [("account " + (NUMBER.cast(pl.Int64) % 10_000).cast(pl.String)).alias("account")],
        [col("reference") + "|" + col("account")],
        by="account",
    ),
}
