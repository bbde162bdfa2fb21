"""Decisions from a table, such as a spreadsheet saved as CSV."""

from pathlib import Path
from typing import Any

import polars as pl

from recon.errors import ReconError, first_line
from recon.nightly.decisions import Decision
from recon.options import from_table

_BETWEEN_IDS = "|"


def read_table(path: Path) -> pl.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            return pl.read_parquet(path, glob=False)
        return pl.read_csv(path, infer_schema=False, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise ReconError(f"Cannot read decisions from {path}, as Parquet or UTF-8 CSV: {first_line(error)}") from None


def decisions_of(table: pl.DataFrame) -> list[Decision]:
    """One for each line that has an `action`. Other columns are left alone, so an exported table will do."""
    if "action" not in table.columns:
        raise ReconError(f"Decisions need a column 'action'. There are: {', '.join(table.columns)}.")
    lines = table.select(name for name in Decision.__dataclass_fields__ if name in table.columns).with_row_index(
        "_n", 1
    )
    lines = lines.filter(pl.col("action").cast(pl.String).str.strip_chars() != "")
    decisions: dict[tuple[object, ...], Decision] = {}
    for line in lines.iter_rows(named=True):
        number = line.pop("_n")
        fields = {name: _value(name, value) for name, value in line.items() if value not in (None, "")}
        one = from_table(Decision, fields, f"Row {number} of the decisions")
        # A case has a line for each of its rows in an exported table, and each may say the same.
        same = (one.action, one.case_id, one.match_id, tuple(one.source), tuple(one.target))
        last = next(reversed(decisions), None)
        key = (*same, number) if same in decisions and last is not None and last[0] != one.action else same
        earlier = decisions.setdefault(key, one)
        if (one.run or 0) > (earlier.run or 0):
            decisions[key] = one
    return list(decisions.values())


def _value(name: str, value: Any) -> Any:
    if name in ("source", "target"):
        return value if isinstance(value, list) else [id.strip() for id in str(value).split(_BETWEEN_IDS)]
    if name == "action":
        return str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if name in ("case_id", "match_id", "run") and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value
