"""The money that stands open in cases, and the words in which an alert gives it."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

import polars as pl
from polars import col

from recon import tuning
from recon.display import format_count, format_money, format_value
from recon.engine.differences import signed_amount
from recon.results.tables import Tables
from recon.schema import FIELD_MISMATCH, SIDES

MAX_CASES_NAMED = 3
MAX_CURRENCIES_NAMED = 5
MAX_REFERENCE_LENGTH = 40

CASE_ROW_COLUMNS = ("case_id", "case_type", "side", "currency", "amount", "date", "reference")


def sum_cases(rows: pl.LazyFrame, since: str = "date") -> pl.LazyFrame:
    """Return a line for each case and currency, with its `money` and the earliest of its rows' `since`.

    | Source | Target | `case_type`         | `money` |
    | ------ | ------ | ------------------- | ------- |
    | 100    |        | `missing_in_target` | 100     |
    | 100    | 98     | `amount_mismatch`   | 2       |
    | 100    | 100    | `field_mismatch`    | 100     |

    The last has no difference, but all of its money may be in the wrong place.
    """
    is_target = col("side") == "target"
    sides = rows.with_columns(col("currency", "case_type").cast(pl.String)).group_by("case_id", "currency")
    cases = sides.agg(
        col("case_type").first(),
        col("reference").min(),
        since=col(since).min(),
        money=signed_amount().sum().abs(),
        source=pl.when(~is_target).then("amount").sum().abs(),
        target=pl.when(is_target).then("amount").sum().abs(),
    )
    is_mismatch = col("case_type") == FIELD_MISMATCH
    return cases.with_columns(money=pl.when(is_mismatch).then(pl.max_horizontal(SIDES)).otherwise("money")).drop(SIDES)


def sum_open_cases(tables: Tables, condition: pl.Expr | bool = True) -> Iterator[pl.DataFrame]:
    """Yield those lines of `sum_cases` for the open cases that meet a condition, as many at a time as fit in memory."""
    since = ["first_seen"] if tables.has_statuses else []
    rows = tables.cases([*CASE_ROW_COLUMNS, *since])
    passes = tables.totals.rows("open") // tuning.ALERT_ROWS_AT_A_TIME + 1
    for number in range(passes):
        yield sum_cases(rows.filter(col("case_id").hash() % passes == number), *since).filter(condition).collect()


def describe_cases(parts: Iterable[pl.DataFrame]) -> str:
    """Word lines of `sum_cases` as sentences, or return no text if there are none.

    Currencies cannot be compared, so each one's largest case is named before any one's second.
    """
    sums, largest = [], []
    for cases in parts:
        sums.append(cases.group_by("currency").agg(col("money").sum(), cases=col("case_id").len()))
        largest.append(_choose_largest(cases))
    totals = pl.concat(sums).group_by("currency").sum().sort("money", "currency", descending=True)
    if totals.is_empty():
        return ""
    amounts = [
        f"{format_money(money, currency)} in {format_count(count, 'case')}" for currency, money, count in totals.rows()
    ]
    named = [_describe_case(**case) for case in _choose_largest(pl.concat(largest)).drop("since").to_dicts()]
    return f"{list_some(amounts, MAX_CURRENCIES_NAMED)}. Largest: {'; '.join(named)}."


def describe_sums(rows: pl.LazyFrame) -> str:
    """Word what some rows' amounts add up to in each currency."""
    sums = rows.group_by(col("currency").cast(pl.String)).agg(col("amount").sum()).sort("currency").collect()
    return list_some([format_money(amount, currency) for currency, amount in sums.rows()], MAX_CURRENCIES_NAMED)


def list_some(texts: list[str], most: int, separator: str = ", ") -> str:
    return separator.join(texts[:most] + ([f"and {len(texts) - most:,} more"] if len(texts) > most else []))


def _choose_largest(cases: pl.DataFrame) -> pl.DataFrame:
    ranked = cases.sort("money", "case_id", descending=[True, False])
    return ranked.sort(pl.int_range(pl.len()).over("currency"), maintain_order=True).head(MAX_CASES_NAMED)


def _describe_case(case_id: int, currency: str | None, case_type: str, reference: str | None, money: Decimal) -> str:
    label = f", {format_value(reference[:MAX_REFERENCE_LENGTH])}" if reference else ""
    return f"{format_money(money, currency)} (case {case_id}, {case_type}{label})"
