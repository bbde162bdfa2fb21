"""An explanation: as data, and as text."""

import textwrap
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from recon.display import escape_controls, format_label, format_table

MOST_ROWS_PRINTED = 30
_ALWAYS_SHOWN = ("side", "id", "reference", "date", "amount", "currency")
_SAID_ELSEWHERE = {"key", "match_id", "rule", "case_id", "case_type", "counterpart_id", "days_apart", "difference"}


@dataclass(frozen=True, kw_only=True)
class Account:
    """What became of one match, one case, or some rejected rows."""

    kind: Literal["match", "case", "rejected"]
    id: int | None = None  # The `match_id` or `case_id`.
    outcome: str  # The rule's name, the case's type, or "rejected".
    headline: str
    rows: pl.DataFrame
    rules: dict[str, str] = field(default_factory=dict)  # What each rule made of the rows, in order.
    phases: list[str] = field(default_factory=list)  # Those of the cascade that typed them.
    candidates: pl.DataFrame | None = None  # The nearest open rows, and how each `differs`.

    def __str__(self) -> str:
        parts = [_rows_text(self.rows)]
        if self.rules:
            parts.append(format_table(["Rule", "Verdict"], list(self.rules.items())))
        if self.phases:
            parts.append("\n".join(self.phases))
        if self.candidates is not None:
            parts.append(
                f"Nearest open rows\n{_rows_text(self.candidates)}"
                if self.candidates.height
                else "No open row is near."
            )
        return _part(self.headline, *parts)


@dataclass(frozen=True, repr=False)
class Explanation:
    accounts: list[Account]  # Cases, then matches, then rejected rows.
    left_out: int = 0  # Further matches and cases that the reference has.
    history: dict[str, pl.DataFrame] = field(default_factory=dict)  # In a store: decisions, and earlier versions.

    def __str__(self) -> str:
        parts = [
            *map(str, self.accounts),
            *(_part(title, _rows_text(rows, set())) for title, rows in self.history.items()),
        ]
        if self.left_out:
            parts.append(f"{self.left_out:,} more matches and cases are left out. Ask for a row's id to see its own.")
        return "\n\n".join(parts)

    __repr__ = __str__  # So that a notebook or a prompt shows it.


def _part(headline: str, *parts: str) -> str:
    return "\n\n".join([escape_controls(headline), *(textwrap.indent(part, "  ") for part in parts)])


def _rows_text(rows: pl.DataFrame, hidden: Set[str] = _SAID_ELSEWHERE) -> str:
    shown = rows.head(MOST_ROWS_PRINTED)
    names = [name for name in dict.fromkeys([*_ALWAYS_SHOWN, *rows.columns]) if name in rows.columns]
    names = [name for name in names if name not in hidden and shown[name].count()]
    # Ids and row numbers are labels, to be copied without thousands marks.
    shown = shown.select(names).with_columns(pl.selectors.integer().cast(pl.String), pl.selectors.float().round(4))
    shown = shown.with_columns(pl.selectors.binary().bin.encode("hex"))
    more = f"\nand {rows.height - shown.height:,} more rows" if rows.height > shown.height else ""
    return format_table([escape_controls(format_label(name)) for name in names], shown.rows()) + more
