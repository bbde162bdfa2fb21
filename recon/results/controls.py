"""The controls that look across a side's files, and the words for all controls."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl
from polars import col

from recon.display import format_count, format_value
from recon.schema import SIDE, SIDES, Dtypes, Side, control_columns

Statement = dict[str, Any]  # A row of `balance_columns`.
Check = tuple[Statement, str | None, Decimal, Decimal]  # Whose it is, its currency, what is stated and what is found.

_WHAT_IS_STATED = {
    "total": "a total of {stated}, but the rows add up to {found}",
    "count": "a count of {stated}, but there are {found}",
    "running_balance": "a balance of {stated}, but the balance before and the rows since give {found}",
    "opening_closing": "a balance of {stated}, but its other balance and the rows give {found}",
    "continuity": "an opening balance of {stated}, but the balance before it was {found}",
    "tie_out": "{stated}, but the store has {found}",
}


def gather_controls(
    side: Side, controls: pl.DataFrame | None, balances: pl.DataFrame | None, scale: int
) -> pl.DataFrame:
    """Return a side's controls with their `side`: those of its files, and those from one statement to the next."""
    columns = control_columns(scale)
    checks = [] if balances is None else list(_check_continuity(balances))
    rows = [
        (it["origin"], it["account"], currency, "continuity", stated, found, stated == found, it["line"])
        for it, currency, stated, found in checks
    ]
    found = pl.concat([*([] if controls is None else [controls]), pl.DataFrame(rows, columns, orient="row")])
    return found.select(pl.lit(side, SIDE).alias("side"), pl.all())


def fail_as_empty(side: Side, origin: str, scale: int) -> pl.DataFrame:
    """Return the control of a side that should have had at least one row, and has none."""
    row = (side, origin or None, None, None, "not_empty", Decimal(1), Decimal(0), False, None)
    return pl.DataFrame([row], {"side": SIDE, **control_columns(scale)}, orient="row")


def list_opening_balances(balances: pl.DataFrame) -> pl.DataFrame:
    """Return each account's balance before its first row. One that the feed gives stands for its whole scope."""
    by = [name for name in balances.columns if name.startswith("by ")]
    firsts = [statements[0] for statements in _sort_by_account(balances) if statements[0]["opening"] is not None]
    firsts = [it for it in firsts if it["basis"] != "guess"]
    given = _list_given(balances)
    rows = given + [it for it in firsts if not any(_covers(each, it) for each in given)]
    found = pl.DataFrame(rows, balances.schema)
    return found.select("account", "currency", *by, date="first_day", amount="opening")


def list_closing_balances(balances: pl.DataFrame, through: date) -> pl.DataFrame:
    """Return each account's last closing balance up to a day. It is null for an account that has none to go on from."""
    rows = []
    for statements in _sort_by_account(balances):
        ended = [it for it in statements if (it["last_day"] or date.max) <= through]
        last, later = (ended or statements)[-1], statements[len(ended) :]
        is_final = last["basis"] == "statement" or not any(_overlap(last, it) for it in later)
        rows.append(last if ended and is_final and last["basis"] != "guess" else last | {"closing": None})
    by = [name for name in balances.columns if name.startswith("by ")]
    return pl.DataFrame(rows, balances.schema).select("account", "currency", *by, date="last_day", amount="closing")


def balances_to_json(balances: Mapping[Side, pl.DataFrame | None]) -> str:
    return json.dumps({side: it.cast(pl.String).to_dicts() for side, it in balances.items() if it is not None})


def balances_from_json(text: str, side: Side, columns: Dtypes) -> pl.DataFrame:
    texts = pl.DataFrame(json.loads(text).get(side, []), dict.fromkeys(columns, pl.String))
    days = [name for name, dtype in columns.items() if dtype == pl.Date]
    return texts.with_columns(col(days).str.to_date("%Y-%m-%d")).cast(pl.Schema(columns))


def _list_given(balances: pl.DataFrame) -> list[Statement]:
    return balances.filter(basis="given").unique(maintain_order=True).to_dicts()


def _covers(given: Statement, statement: Statement) -> bool:
    names = [name for name in given if name == "currency" or name.startswith("by ")]
    return all(given[name] in (None, statement[name]) for name in names)


def _sort_by_account(balances: pl.DataFrame) -> list[list[Statement]]:
    """Put each account's statements in order. One that has been delivered twice counts once."""
    by = [name for name in balances.columns if name.startswith("by ")]
    stated = balances.filter(col("basis") != "given")
    stated = stated.unique(pl.exclude("origin", "line"), keep="first", maintain_order=True)
    accounts = defaultdict(list)
    for it in stated.iter_rows(named=True):
        accounts[it["currency"], it["account"] or tuple(it[name] for name in by)].append(it)
    return [_put_in_order(statements) for statements in accounts.values()]


def _put_in_order(statements: list[Statement]) -> list[Statement]:
    """Sort by day and number. Where those are equal, as on pages, each follows the one whose balance it takes up."""

    def place(it: Statement) -> tuple[date, int]:
        return it["last_day"] or date.min, _number(it) or 0

    ordered: list[Statement] = []
    for _, group in itertools.groupby(sorted(statements, key=place), place):
        waiting = list(group)
        while waiting:
            closings = [it["closing"] for it in waiting[:100]]
            follows = (it for it in waiting[:100] if ordered and it["opening"] == ordered[-1]["closing"])
            leads = (it for it in waiting[:100] if it["opening"] not in closings)
            ordered.append(next(itertools.chain(follows, leads, waiting)))
            waiting.remove(ordered[-1])
    return ordered


def _check_continuity(balances: pl.DataFrame) -> Iterator[Check]:
    accounts = _sort_by_account(balances)
    for given in _list_given(balances):
        firsts = [each[0] for each in accounts if _covers(given, each[0])]
        if firsts and all(it["opening"] is not None and it["basis"] != "guess" for it in firsts):
            yield firsts[0], firsts[0]["currency"], sum((it["opening"] for it in firsts), Decimal()), given["opening"]
    numbers = {(it["account"], it["currency"], _number(it)) for statements in accounts for it in statements}
    currencies = {it[1] for it in numbers}
    for statements in accounts:
        for index, (before, after) in enumerate(itertools.pairwise(statements), 1):
            yield from _check_pair(before, after, statements[max(index - 3, 0) : index + 3])
            yield from _check_number(before, after, numbers, currencies - {after["currency"]})


def _check_pair(before: Statement, after: Statement, near: Sequence[Statement]) -> Iterator[Check]:
    """Compare a statement with the one before.

    A bank's statements must follow each other. Exports need not: they may overlap, or be of accounts that they do not
    name. So theirs are compared only where the days of each are its own.
    """
    if before["closing"] is None or after["opening"] is None:
        return
    holds = before["closing"] == after["opening"]
    if before["basis"] == after["basis"] == "statement":
        is_overlapping = (
            None not in (after["first_day"], before["last_day"]) and after["first_day"] < before["last_day"]
        )
        is_compared = holds or not is_overlapping or _number(after) not in (None, _number(before))
    else:
        others = (it for it in near if it is not before and it is not after)
        # An export that leads up to the one, or goes on from the other, is of this account even if they share a day.
        others = (it for it in others if it["closing"] != before["opening"] and it["opening"] != after["closing"])
        is_apart = not _overlap(before, after) and not any(_overlap(it, before) or _overlap(it, after) for it in others)
        is_compared = holds or (is_apart and "guess" not in (before["basis"], after["basis"]))
        # Within an export, the line that closes one day often opens the next, and has been checked as that.
        is_compared &= not (holds and before["origin"] == after["origin"] and after["line"] and not after["account"])
    if is_compared:
        yield after, after["currency"], after["opening"], before["closing"]


def _check_number(
    before: Statement, after: Statement, numbers: Set[tuple[Any, ...]], other_currencies: Set[str | None]
) -> Iterator[Check]:
    """Check that a statement has the next number. `numbers` are those of all, with their accounts and currencies.

    Some banks number all the currencies of an account together. Others give each statement its day of the year.
    """
    number, last_number = _number(after), _number(before)
    if number is not None and last_number is not None and number != last_number:
        is_new_year = before["last_day"] and after["last_day"] and before["last_day"].year < after["last_day"].year
        starts_anew = number % 1000 <= 1 and (is_new_year or set(str(last_number)) == {"9"})
        expected = last_number + 1
        while expected < number and any((after["account"], it, expected) in numbers for it in other_currencies):
            expected += 1
        is_dated = _has_day_as_number(before) and _has_day_as_number(after)
        yield after, None, Decimal(number), Decimal(number if starts_anew or is_dated else expected)


def _has_day_as_number(statement: Statement) -> bool:
    """Whether its number is 72 or 26072 on 13 March 2026."""
    day = statement["last_day"]
    return day is not None and _number(statement) in (int(f"{day:%j}"), int(f"{day:%y%j}"))


def _overlap(one: Statement, other: Statement) -> bool:
    days = [it[end] for it in (one, other) for end in ("first_day", "last_day")]
    return None in days or (days[0] <= days[3] and days[2] <= days[1])


def _number(statement: Statement) -> int | None:
    text = (statement["number"] or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def describe_failure(control: dict[str, Any]) -> str:
    """Say what a failed control has found, and where."""
    origin = control["origin"]
    places = [
        origin,
        control["line"] and f"line {control['line']:,}",
        control["account"] and f"account {control['account']}",
    ]
    where = f"The {control['side']}" + (f" ({', '.join(filter(None, places))})" if any(places) else "")
    if control["kind"] == "not_empty":
        return f"{where} has no rows."
    figures = {name: control[name] for name in ("stated", "found")}
    is_whole = all(it is not None and it == int(it) for it in figures.values())
    is_number = control["kind"] == "continuity" and control["account"] and control["line"] and not control["currency"]
    is_count = is_number or control["kind"] == "count" or (control["kind"] == "tie_out" and not control["currency"])
    unit = "" if is_count or not control["currency"] else f" {control['currency']}"
    shown = {name: format_value(int(it) if is_count and is_whole else it) + unit for name, it in figures.items()}
    if is_number and is_whole:
        return f"{where} is statement number {control['stated']:.0f}, but number {control['found']:.0f} should be next."
    return f"{where} states {_WHAT_IS_STATED[control['kind']].format(**shown)}."


def describe_failures(controls: pl.DataFrame) -> str | None:
    """Name the first failed control and count the others, or return None if all hold."""
    failed = controls.filter(~col("holds"))
    if failed.is_empty():
        return None
    more = f" {format_count(failed.height - 1, 'more control')} failed." if failed.height > 1 else ""
    return f"Not complete. {describe_failure(failed.row(0, named=True))}{more}"


def count_controls(controls: pl.DataFrame) -> dict[str, dict[str, int]]:
    """Count each side's controls, as a run record keeps them."""
    sides = {side: controls.filter(side=side)["holds"] for side in SIDES}
    return {side: {"checked": len(holds), "failed": int((~holds).sum())} for side, holds in sides.items()}


def describe_completeness(counts: dict[str, dict[str, int]]) -> str:
    """Say in a few words how far the sides are known to be complete."""
    checked, failed = (sum(it[name] for it in counts.values()) for name in ("checked", "failed"))
    unchecked = [side for side, it in counts.items() if not it["checked"]]
    holding = f"{format_count(checked, 'control')} {'holds' if checked == 1 else 'hold'}"
    if failed:
        return f"no, {failed:,} of {format_count(checked, 'control')} failed"
    if not checked:
        return "unchecked, neither side states a total or a balance"
    if unchecked:
        return f"unchecked for the {unchecked[0]}, which states no total or balance; for the other side, {holding}"
    return f"yes, {holding}"
