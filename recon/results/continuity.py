"""Puts each account's statements in order, and checks that each takes up where the one before has ended.

A store checks all its statements every night, so Polars does the work. Only those that share a day and a number, or
whose number leaves a gap, are looked at one by one.
"""

import itertools
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl
from polars import col

from recon.schema import control_columns

Statement = dict[str, Any]  # A row of `balance_columns`.

_MAX_PAGES_COMPARED = 100


def check_continuity(balances: pl.DataFrame, scale: int) -> pl.DataFrame:
    """Return the controls from an opening balance that the feed gives, and from each statement to the next."""
    columns, statements = control_columns(scale), _sort_by_account(balances)
    where = (col("origin", "account", "line", "place"), pl.lit("continuity").alias("kind"))
    parts = [_check_given(balances, statements), _check_balances(statements), _check_numbers(statements)]
    figures = col("stated", "found").cast(columns["stated"])
    found = pl.concat(it.select(*where, "currency", figures) for it in parts).sort("place", maintain_order=True)
    return found.with_columns(holds=col("stated") == col("found")).select(*columns)


def list_opening_balances(balances: pl.DataFrame) -> pl.DataFrame:
    """Return each account's balance before its first row. One that the feed gives stands for its whole scope."""
    firsts = _sort_by_account(balances).filter(~_has_neighbour(1), _has_sure_opening()).to_dicts()
    given = _list_given(balances)
    rows = given + [it for it in firsts if not any(_covers(each, it) for each in given)]
    found = pl.DataFrame(rows, balances.schema)
    return found.select("account", "currency", *_list_scopes(balances), date="first_day", amount="opening")


def list_closing_balances(balances: pl.DataFrame, through: date) -> pl.DataFrame:
    """Return each account's last closing balance up to a day. It is null for an account that has none to go on from."""
    statements = _sort_by_account(balances).with_columns(has_ended=col("last_day").fill_null(date.max) <= through)
    last = col("place").filter(col("has_ended") | ~col("has_ended").any()).last()
    days = [col(name).filter(col("place") == last).first() for name in ("first_day", "last_day")]
    is_later = pl.int_range(pl.len()) >= col("has_ended").sum()
    is_final = (col("basis") == "statement") | ~(is_later & _overlap(days, _days(0))).any()
    is_known = col("has_ended") & is_final & (col("basis") != "guess")
    statements = statements.with_columns(amount=pl.when(is_known.over("series")).then("closing"))
    lasts = statements.filter(col("place") == last.over("series"))
    return lasts.select("account", "currency", *_list_scopes(balances), col("last_day").alias("date"), "amount")


def _list_scopes(balances: pl.DataFrame) -> list[str]:
    return [name for name in balances.columns if name.startswith("by ")]


def _list_given(balances: pl.DataFrame) -> list[Statement]:
    return balances.filter(basis="given").unique(maintain_order=True).to_dicts()


def _covers(given: Statement, statement: Statement) -> bool:
    names = [name for name in given if name == "currency" or name.startswith("by ")]
    return all(given[name] in (None, statement[name]) for name in names)


def _has_sure_opening() -> pl.Expr:
    return col("opening").is_not_null() & (col("basis") != "guess")


def _sort_by_account(balances: pl.DataFrame) -> pl.DataFrame:
    """Sort the statements by account, day and number. One that has been delivered twice counts once.

    Each gets its `place` in that order, and a `series` that it shares with the others of its account and currency.
    Its `number` becomes an integer, or null.
    """
    stated = balances.lazy().filter(col("basis") != "given")
    stated = stated.unique(pl.exclude("origin", "line"), keep="first", maintain_order=True).with_row_index("series")
    account = col("account").replace("", None)
    scopes = [pl.when(account.is_null()).then(col(name)).alias(name) for name in _list_scopes(balances)]
    stated = stated.with_columns(
        col("series").min().over("currency", account, *scopes),
        col("number").str.extract(r"^\s*([0-9]{1,18})\s*$").cast(pl.Int64),
    )
    order = [col("series"), col("last_day").fill_null(date.min), col("number").fill_null(0)]
    statements = stated.sort(order, maintain_order=True).collect()
    is_new = pl.any_horizontal(it.ne_missing(it.shift()) for it in order)
    return _order_pages(statements, is_new.cum_sum()).with_row_index("place")


def _order_pages(statements: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    """Where day and number are equal, as on pages, let each statement follow the one whose balance it takes up."""
    takes_up = _has_neighbour(1) & col("opening").eq_missing(_beside("closing", 1))
    marked = statements.with_row_index("place").with_columns(group=group, follows=takes_up)
    groups = marked.filter(col("group").is_duplicated()).group_by("group", maintain_order=True).agg("place", "follows")
    if groups["follows"].explode().all():
        return statements
    series, openings, closings = (statements[name].to_list() for name in ("series", "opening", "closing"))
    order = list(range(statements.height))
    for waiting in groups["place"].to_list():
        for place in list(waiting):
            near, before = waiting[:_MAX_PAGES_COMPARED], order[place - 1]
            has_before, ends = place and series[before] == series[place], [closings[it] for it in near]
            follows = (it for it in near if has_before and openings[it] == closings[before])
            leads = (it for it in near if openings[it] not in ends)
            order[place] = next(itertools.chain(follows, leads, waiting))
            waiting.remove(order[place])
    return statements[order]


def _beside(name: str, back: int) -> pl.Expr:
    """The value of the statement so many places back. `_has_neighbour` says whether that is of the same account."""
    return col(name).shift(back)


def _has_neighbour(back: int) -> pl.Expr:
    return col("series").eq_missing(_beside("series", back))


def _days(back: int) -> list[pl.Expr]:
    return [_beside("first_day", back), _beside("last_day", back)]


def _overlap(one: Sequence[pl.Expr], other: Sequence[pl.Expr]) -> pl.Expr:
    """Whether two statements share a day, or may, since one of their days is not known."""
    return pl.any_horizontal(it.is_null() for it in (*one, *other)) | ((one[0] <= other[1]) & (other[0] <= one[1]))


def _check_given(balances: pl.DataFrame, statements: pl.DataFrame) -> pl.DataFrame:
    """Compare each opening balance that the feed gives with the first statements of its scope."""
    firsts = statements.filter(~_has_neighbour(1)).with_columns(is_sure=_has_sure_opening()).to_dicts()
    rows = []
    for given in _list_given(balances):
        own = [it for it in firsts if _covers(given, it)]
        if own and all(it["is_sure"] for it in own):
            stated = sum((it["opening"] for it in own), Decimal())
            rows.append(own[0] | {"place": 0, "stated": stated, "found": given["opening"]})
    return pl.DataFrame(rows, {**statements.schema, **dict.fromkeys(("stated", "found"), balances["opening"].dtype)})


def _check_balances(statements: pl.DataFrame) -> pl.DataFrame:
    """Compare each statement's opening balance with the closing balance of the one before.

    A bank's statements must follow each other. Exports need not: they may overlap, or be of accounts that they do not
    name. So theirs are compared only where the days of each are its own.
    """
    holds = col("opening") == _beside("closing", 1)
    starts_earlier = (col("first_day") < _beside("last_day", 1)).fill_null(False)
    has_new_number = col("number").is_not_null() & col("number").ne_missing(_beside("number", 1))

    is_apart = ~_overlap(_days(0), _days(1)) & (col("basis") != "guess") & (_beside("basis", 1) != "guess")
    for back in (3, 2, -1, -2):
        # An export that leads up to the one, or goes on from the other, is of this account even if they share a day.
        leads_up = _beside("closing", back).eq_missing(_beside("opening", 1))
        goes_on = _beside("opening", back).eq_missing(col("closing"))
        shares_a_day = _overlap(_days(back), _days(0)) | _overlap(_days(back), _days(1))
        is_apart &= ~(_has_neighbour(back) & shares_a_day) | leads_up | goes_on
    # Within an export, the line that closes one day often opens the next, and has been checked as that.
    is_same_file = col("origin").eq_missing(_beside("origin", 1))
    is_checked = is_same_file & (col("line").fill_null(0) != 0) & (col("account").fill_null("") == "")

    is_compared = (
        pl.when(col("basis") == "statement", _beside("basis", 1) == "statement")
        .then(holds | ~starts_earlier | has_new_number)
        .otherwise(pl.when(holds).then(~is_checked).otherwise(is_apart))
    )
    pairs = statements.lazy().with_columns(stated="opening", found=_beside("closing", 1))
    return pairs.filter(_has_neighbour(1) & holds.is_not_null() & is_compared).collect()


def _check_numbers(statements: pl.DataFrame) -> pl.DataFrame:
    """Check that each statement has the next number. These may leave a gap:

    | The bank                                        | Example                                  |
    | ----------------------------------------------- | ---------------------------------------- |
    | starts anew with the year, or after all nines   | 250 in December, then 1 or 27001         |
    | gives each statement its day of the year        | 72 or 26072 on 13 March 2026             |
    | numbers all currencies of an account together   | 1 and 3 in euros, and 2 only in dollars  |
    """
    number, last, day = col("number"), _beside("number", 1), col("last_day").dt.ordinal_day().cast(pl.Int64)
    year = col("last_day").dt.year()
    is_day = (number == day) | (number == year % 100 * 1000 + day)
    starts_anew = (number % 1000 <= 1) & ((year.shift() < year) | last.is_in([10**n - 1 for n in range(1, 19)]))
    expected = pl.when(starts_anew | (is_day & is_day.shift())).then(number).otherwise(last + 1)
    pairs = statements.with_columns(stated=number, found=expected, year_before=year.shift())
    pairs = pairs.filter(_has_neighbour(1) & (number != last))
    return _close_shared_gaps(pairs, statements).with_columns(currency=pl.lit(None, pl.String))


def _close_shared_gaps(pairs: pl.DataFrame, statements: pl.DataFrame) -> pl.DataFrame:
    """Move each expected number past those that the account's other currencies have taken in the meantime."""
    gaps = (pairs["found"] < pairs["stated"]).arg_true()
    if gaps.is_empty():
        return pairs
    year = col("last_day").dt.year().fill_null(0).alias("year")
    taken = statements.select("account", "number", year, "currency").drop_nulls("number").unique()
    # A number that two currencies have in one year shows that each is numbered by itself.
    is_shared = (col("currency").n_unique() > 1) & pl.struct("number", "year").is_unique().all()
    taken = taken.filter(is_shared.over("account"))
    currency_of = {row[:3]: row[3] for row in taken.iter_rows()}
    found = []
    for it in pairs[gaps].with_columns(year, col("year_before").fill_null(0)).iter_rows(named=True):
        expected, own, years = it["found"], it["currency"], (it["year_before"], it["year"])
        while expected < it["stated"] and any(currency_of.get((it["account"], expected, y), own) != own for y in years):
            expected += 1
        found.append(expected)
    return pairs.with_columns(pairs["found"].scatter(gaps, found))
