"""Reads decisions from a file or a frame, which is either a table of decisions or a workbook's sheet of cases."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from polars import col

from recon.connectors.excel import read_named_sheets
from recon.connectors.formats import WORKBOOK, find_format
from recon.connectors.small_tables import read_table
from recon.errors import ReconError
from recon.store.decisions import case_sheet
from recon.store.decisions.decision import TAKING_ACCOUNTS, Decision, DecisionList, Place
from recon.store.storage.state import StoreState

_BETWEEN_IDS = "|"
_FIELDS = list(Decision.__dataclass_fields__)
_OF_FEEDS_TOO = ("account", "owner", "confirm")
_KEYS = ("case_id", "action", "partner")  # A sheet of cases has these, and no other table of recon's does.


def read_decision_file(path: Path) -> pl.DataFrame:
    """Return the lines of a file. Those of a workbook's cases have their `recon_sheet` and `recon_line`."""
    if path.is_file() and find_format(str(path)) is WORKBOOK:
        sheets = read_named_sheets(str(path), case_sheet.NAMES, _KEYS, case_sheet.COLUMNS_READ)
        if sheets is not None:
            return sheets
    table = read_table(path, "decisions", ["action"], [*_FIELDS, *case_sheet.COLUMNS_READ])
    if {"decision", "at_utc"} <= set(table.columns):
        raise ReconError(
            f"{path} has the log of decisions, but no sheet of cases with the columns case_id, action and partner. "
            "Write the store's report again, and fill in its sheet Cases."
        )
    return table.with_row_index("recon_line", 2) if set(_KEYS) <= set(table.columns) else table


def parse_decisions(state: StoreState, table: pl.DataFrame) -> DecisionList:
    """Return a decision for each line that has an `action`. Other columns are ignored, so an exported table will do."""
    if "action" not in table.columns:
        raise ReconError(f"Decisions need a column 'action'. There are: {', '.join(table.columns)}.")
    if set(_KEYS) <= set(table.columns):
        return case_sheet.parse_case_sheet(state, table)
    listed, last = DecisionList(), dict[object, tuple[str, int]]()  # What was last said about some rows, and where.
    for line in _select_lines(state, table).iter_rows(named=True):
        row = line.pop("line")
        place = Place((0, row), f"Row {row} of the decisions")
        try:
            decision = Decision(**_parse_cells(line))
        except ReconError as error:
            listed.faults.append((place, str(error)))
            continue
        about = (decision.case_id, decision.match_id, tuple(decision.source), tuple(decision.target))
        said = f"note {decision.why}" if decision.action == "note" else f"{decision.action} {decision.owner}"
        if about in last and last[about][0] == said:  # Several lines of a case may say the same.
            listed.merge(last[about][1], place, decision)
        else:
            last[about], number = (said, len(listed.decisions)), len(listed.decisions) + 1
            listed.add(place._replace(name=f"Decision {number}" + f" (row {row})" * (row != number)), decision)
    return listed


def _select_lines(state: StoreState, table: pl.DataFrame) -> pl.DataFrame:
    """Keep the lines that have an action, with their number as `line`, and the columns that are a decision's."""
    fields = [name for name in _FIELDS if name in table.columns]
    if {"case_type", "side"} & set(table.columns):  # In an export, the feeds' own `account` is not a journal's.
        fields = [name for name in fields if name not in _OF_FEEDS_TOO or not _is_stored(state, name)]
    lines = table.select(fields)
    # An exported table has a line for each row of a case or match, and the person saw them all.
    for group in ("case_id", "match_id"):
        if group in lines.columns and "run" in lines.columns:
            latest = col("run").cast(pl.Int64, strict=False).max().over(group).cast(pl.String)
            lines = lines.with_columns(run=pl.coalesce(pl.when(col(group).is_not_null()).then(latest), "run"))
    return lines.with_row_index("line", 1).filter(col("action").cast(pl.String).str.strip_chars() != "")


def _is_stored(state: StoreState, column: str) -> bool:
    return any(column in columns for columns in state.schema.rows.values())


def _parse_cells(line: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the empty cells, and those that mean nothing to the line's action, as an export's `owner` does."""
    cells = {name: _parse_cell(name, value) for name, value in line.items() if value not in (None, "")}
    if cells["action"] not in TAKING_ACCOUNTS:
        cells.pop("account", None)
    if cells["action"] != "assign":
        cells.pop("owner", None)
    if "confirm" in line:
        cells["confirm"] = case_sheet.parse_confirmation(str(line["confirm"] or ""))
    return cells


def _parse_cell(name: str, value: Any) -> Any:
    if name in ("source", "target"):
        return value if isinstance(value, list) else [id.strip() for id in str(value).split(_BETWEEN_IDS)]
    if name in ("account", "owner"):
        return str(value).strip()
    if name == "action":
        return case_sheet.parse_action(str(value))
    if name in ("case_id", "match_id", "run") and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    return value
