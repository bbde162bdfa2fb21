"""Decisions from a table, such as a spreadsheet saved as CSV."""

from typing import Any

import polars as pl

from recon.errors import ReconError
from recon.nightly.decisions import Decision
from recon.options import from_table

_BETWEEN_IDS = "|"


def decisions_of(table: pl.DataFrame) -> list[Decision]:
    """One for each line that has an `action`. Other columns are left alone, so an exported table will do."""
    if "action" not in table.columns:
        raise ReconError(f"Decisions need a column 'action'. There are: {', '.join(table.columns)}.")
    lines = table.select(name for name in Decision.__dataclass_fields__ if name in table.columns)
    # An exported table has a line for each row of a case or match, and the person saw them all.
    for group in {"case_id", "match_id"}.intersection(lines.columns if "run" in lines.columns else ()):
        latest = pl.col("run").cast(pl.Int64, strict=False).max().over(group).cast(pl.String)
        lines = lines.with_columns(run=pl.coalesce(pl.when(pl.col(group).is_not_null()).then(latest), "run"))
    lines = lines.with_row_index("line", 1).filter(pl.col("action").cast(pl.String).str.strip_chars() != "")

    decisions, last_action = [], dict[object, str]()
    for line in lines.iter_rows(named=True):
        where = f"Row {line.pop('line')} of the decisions"
        one = from_table(Decision, {n: _value(n, value) for n, value in line.items() if value not in (None, "")}, where)
        subject = (one.case_id, one.match_id, tuple(one.source), tuple(one.target))
        if last_action.get(subject) != one.action:  # Several lines of a case may say the same.
            decisions.append(one)
        last_action[subject] = one.action
    return decisions


def _value(name: str, value: Any) -> Any:
    if name in ("source", "target"):
        return value if isinstance(value, list) else [id.strip() for id in str(value).split(_BETWEEN_IDS)]
    if name == "action":
        return str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if name in ("case_id", "match_id", "run") and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value
