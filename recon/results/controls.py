"""Gathers a side's controls, and puts them into words."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import polars as pl
from polars import col

from recon.display import format_count, format_value
from recon.results.continuity import check_continuity
from recon.schema import SIDE, SIDES, Dtypes, Side, control_columns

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
    continuity = None if balances is None else check_continuity(balances, scale)
    nothing = pl.DataFrame(schema=control_columns(scale))
    found = pl.concat(it for it in (nothing, controls, continuity) if it is not None)
    return found.select(pl.lit(side, SIDE).alias("side"), pl.all())


def fail_as_empty(side: Side, origin: str, scale: int) -> pl.DataFrame:
    """Return the control of a side that should have had at least one row, and has none."""
    row = (side, origin or None, None, None, "not_empty", Decimal(1), Decimal(0), False, None)
    return pl.DataFrame([row], {"side": SIDE, **control_columns(scale)}, orient="row")


def balances_to_json(balances: Mapping[Side, pl.DataFrame | None]) -> str:
    return json.dumps({side: it.cast(pl.String).to_dicts() for side, it in balances.items() if it is not None})


def balances_from_json(text: str, side: Side, columns: Dtypes) -> pl.DataFrame:
    texts = pl.DataFrame(json.loads(text).get(side, []), dict.fromkeys(columns, pl.String))
    days = [name for name, dtype in columns.items() if dtype == pl.Date]
    return texts.with_columns(col(days).str.to_date("%Y-%m-%d")).cast(pl.Schema(columns))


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
