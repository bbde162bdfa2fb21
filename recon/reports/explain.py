"""Says what became of a reference or a row, and why, by putting the rules' own questions to its rows again."""

import re
import textwrap
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

import polars as pl
from polars import col

from recon.column_text import format_as_text, format_dates
from recon.display import escape_controls, format_count, format_label, format_money, format_table, format_value
from recon.errors import ReconError
from recon.matching.presets import rules_from_tables
from recon.matching.reversal import Reversal
from recon.matching.rule import Rule
from recon.reports.candidates import Candidates, find_candidates
from recon.reports.wording import TYPE_MEANINGS, flatten_decisions
from recon.results.tables import RowsByTable, Tables
from recon.schema import BOOKED, MANUAL, OTHER_SIDE, SIDES, TYPES, WEIGHTS

MAX_ITEMS = 10  # This many cases are explained, and as many matches.
MAX_ROWS_PRINTED = 30
MAX_CANDIDATE_SEARCHES = 3  # Each search reads all the open rows.
_MAX_HINTS = 5
_MAX_ROWS_FOUND = 1000  # A placeholder such as N/A, an amount or a name may be that of millions.
_MIN_NAME_LETTERS = 2
_AMOUNT = re.compile(r"[-+]?(\d{1,3}(,\d{3}){1,6}|\d{1,19})(\.\d{1,18})?")

_FIRST_COLUMNS = ("side", "id", "reference", "date", "amount", "currency")
_SAID_ELSEWHERE = {"key", "match_id", "rule", "case_id", "case_type", "counterpart_id", "days_apart", "difference"}
_SAID_ELSEWHERE |= set(WEIGHTS)


class NothingFound(ReconError):
    """No row has what was sought."""


@dataclass(frozen=True, kw_only=True)
class Item:
    """What became of one match, one case, or some rejected rows."""

    kind: Literal["match", "case", "rejected"]
    id: int | None = None  # This is the `match_id` or the `case_id`.
    outcome: str  # This is the rule's name, the case's type, or "rejected".
    headline: str
    rows: pl.DataFrame
    rules: dict[str, str] = field(default_factory=dict)  # Each rule's verdict on the rows is here, in order.
    phases: list[str] = field(default_factory=list)  # These phases of the cascade typed the rows.
    candidates: pl.DataFrame | None = None  # These are the likeliest open rows, with `score`, `reasons` and weights.
    weights: dict[str, float] = field(default_factory=dict)  # In bits: the evidence that its rows belong together.

    def __str__(self) -> str:
        parts = [_format_rows(self.rows)]
        if self.rules:
            parts.append(format_table(["Rule", "Verdict"], list(self.rules.items())))
        if self.weights:
            parts.append(
                format_table(["Evidence", "Weight", "Says"], [_describe_weight(*it) for it in self.weights.items()])
            )
        if self.phases:
            parts.append("\n".join(self.phases))
        if self.candidates is not None and self.candidates.height:
            parts.append(
                f"Likeliest open rows\n{_format_rows(self.candidates, _SAID_ELSEWHERE - set(WEIGHTS) | {'differs'})}"
            )
        elif self.candidates is not None:
            parts.append("No open row is near.")
        return _format_section(self.headline, parts)


@dataclass(frozen=True, repr=False)
class Explanation:
    """All that is known about a reference or a row, as data and as text."""

    accounts: list[Item]  # Cases come first, then matches, then rejected rows.
    left_out: int = 0  # The reference has this many further matches and cases.
    history: dict[str, pl.DataFrame] = field(default_factory=dict)  # A store adds decisions and earlier versions.

    def __str__(self) -> str:
        sections = [str(item) for item in self.accounts]
        for title, rows in self.history.items():
            sections.append(_format_section(title, [_format_rows(rows, hidden=set())]))
        if self.left_out:
            sections.append(
                f"{self.left_out:,} more matches and cases are left out. Ask for a row's id to see its own."
            )
        return "\n\n".join(sections)

    __repr__ = __str__  # A notebook or a prompt then shows the text.


def explain(tables: Tables, sought: str | int) -> Explanation:
    """Explain a reference in any spelling, a row's id, `#` and a case's id, an amount, or part of a name."""
    if isinstance(sought, bool) or not isinstance(sought, str | int):
        raise ReconError(f"Give a reference or an id, as text or a whole number, not {sought!r}.")
    text = str(sought).encode(errors="replace").decode()  # A shell can pass bytes that are no text.
    found = _find_rows(tables, text)
    rules = rules_from_tables(tables.config.rules) if tables.config else []
    legs = found["matches"].with_columns(tables.key())
    cases, case_count = _split_groups(found["exceptions"], "case_id", text)
    matches, match_count = _split_groups(legs, "match_id", text)

    items = []
    for number, rows in enumerate(cases):
        candidates = find_candidates(tables, rows) if number < MAX_CANDIDATE_SEARCHES else None
        items.append(_explain_case(tables, rules, rows, legs, candidates))
    items += [_explain_match(rules, rows) for rows in matches]
    rejected = found["rejected"]
    if rejected.height:
        headline = f"Rejected: {format_count(rejected.height, 'row')} could not be read."
        items.append(Item(kind="rejected", outcome="rejected", headline=headline, rows=rejected))
    left_out = case_count - len(cases) + match_count - len(matches)
    return Explanation(items, left_out, _find_history(tables, found))


# Finding the rows.


def _find_rows(tables: Tables, text: str) -> RowsByTable:
    """Find the rows that `text` is the reference or id of, or failing that, the cases that it names."""
    keys = [tables.feed(side).make_keys(pl.Series([text]))[0] for side in SIDES]
    keys = [key for key in keys if key]
    found = tables.lookup(keys, [text])
    if _is_empty(found):
        found = _find_cases(tables, text)
    if _is_empty(found):
        found = _find_by_amount_or_name(tables, text.strip())
    if _is_empty(found) and text.startswith("#") and text[1:].isdecimal():
        raise NothingFound(f"There is no case {text[1:]}, and no row has the reference or id {text!r}.")
    if _is_empty(found):
        hints = _suggest_references(tables, keys) + _advise_keeping(tables, text)
        raise NothingFound(f"No row has the reference or id {text!r}, nor such an amount or name.{hints}")
    return found


def _advise_keeping(tables: Tables, text: str) -> str:
    if not _may_be_name(text) or not tables.description_column:
        return ""
    if "description" in tables.described_matches().collect_schema():
        return ""
    return (
        " But these tables lack the descriptions of matched rows. To search those too, give each side "
        'keep = { description = "COLUMN" } with the name of that column, and run the job again.'
    )


def _may_be_name(text: str) -> bool:
    return sum(map(str.isalpha, text)) >= _MIN_NAME_LETTERS


def _is_empty(found: RowsByTable) -> bool:
    return all(rows.is_empty() for rows in found.values())


def _find_cases(tables: Tables, text: str) -> RowsByTable:
    """Find the case that `text` numbers, or those with it as a reference that gives no key, and their keys' matches."""
    is_meant = col("reference") == text
    if text.startswith("#"):
        is_meant |= col("case_id").cast(pl.String) == text[1:]
    meant = tables.table("exceptions", ["reference", "case_id"]).filter(is_meant).head(_MAX_ROWS_FOUND).collect()
    rows = tables.table("exceptions").filter(col("case_id").is_in(meant["case_id"].implode())).collect()
    return tables.lookup(rows["key"].drop_nulls().unique().to_list(), []) | {"exceptions": rows}


def _find_by_amount_or_name(tables: Tables, text: str) -> RowsByTable:
    """Find the matches and cases that have a row of this amount, of either sign, or with this in any of its text."""
    found = tables.lookup([], [])
    for name, group in (("matches", "match_id"), ("exceptions", "case_id")):
        rows = tables.described_matches() if name == "matches" else tables.table("exceptions")
        if _AMOUNT.fullmatch(text):
            is_meant = col("amount").abs() == abs(Decimal(text.replace(",", "")))
        elif _may_be_name(text):
            texts = pl.selectors.string().exclude("id", "currency", "key", "rule", "note", "counterpart_id")
            texts = texts.exclude("status") if tables.has_statuses else texts
            is_meant = pl.any_horizontal(texts.str.to_lowercase().str.contains(text.lower(), literal=True))
        else:
            break
        groups = rows.filter(is_meant).select(group).head(_MAX_ROWS_FOUND).collect()[group]
        if name == "matches":
            found[name] = tables.described_matches(groups.unique()).collect()
        else:
            found[name] = tables.find_rows(group, groups.unique())[name]
    return found


def _suggest_references(tables: Tables, keys: list[str]) -> str:
    if not keys:
        return ""
    alike = tables.undecided(["reference", "key"]).filter(col("key").str.contains(keys[0], literal=True))
    references = alike.head(_MAX_HINTS).collect()["reference"].unique(maintain_order=True)
    return f" These open references contain it: {', '.join(map(repr, references))}." if len(references) else ""


def _split_groups(rows: pl.DataFrame, group: str, sought_id: str) -> tuple[list[pl.DataFrame], int]:
    """Return the rows of the first few matches or cases, and how many there are. Those with the id come first."""
    is_sought = (format_as_text("id", rows.schema["id"]) == sought_id).fill_null(False)
    groups = rows.group_by(group).agg(is_sought=is_sought.any()).sort("is_sought", group, descending=[True, False])
    first = [rows.filter(col(group) == id).sort("side", "row") for id in groups[group].head(MAX_ITEMS)]
    return first, groups.height


def _find_history(tables: Tables, found: RowsByTable) -> dict[str, pl.DataFrame]:
    """Return a store's decisions on the rows found, and their earlier versions, under the titles to be printed."""
    if tables.decisions is None:
        return {}
    rows = pl.concat([table.select("side", col("id").cast(pl.String)) for table in found.values()])
    names_a_row = [
        col(side).list.eval(pl.element().is_in(rows.filter(side=side)["id"].implode())).list.any() for side in SIDES
    ]
    decisions = tables.decisions.filter(pl.any_horizontal(names_a_row))
    history = {"Decisions": flatten_decisions(decisions), "Earlier versions": found["history"]}
    return {title: rows for title, rows in history.items() if rows.height}


# Matches and cases.


def _explain_match(rules: Sequence[Rule], rows: pl.DataFrame) -> Item:
    id, name = rows["match_id"][0], rows["rule"][0]
    names = [rule.name for rule in rules]
    verdicts = {}
    if name in names:  # Otherwise it was made by hand, or by a rule that a store's job no longer has.
        position = names.index(name)
        verdicts = {str(rule.name): _ask_why_not(rule, rows) for rule in rules[:position]}
        verdicts[name] = f"matched: {rules[position]!r}"[:200]
    maker = {MANUAL: "by hand", BOOKED: "when the source booked its difference"}.get(name, f"by the rule {name}")
    headline = f"Match {id}: made {maker}.{_describe_difference(rows)}"
    return Item(
        kind="match", id=id, outcome=name, headline=headline, rows=rows, rules=verdicts, weights=_list_weights(rows)
    )


def _explain_case(
    tables: Tables, rules: Sequence[Rule], rows: pl.DataFrame, legs: pl.DataFrame, found: Candidates | None
) -> Item:
    candidates = None if found is None else found.others
    id, case_type = rows["case_id"][0], rows["case_type"][0]
    status = _describe_status(rows) if tables.has_statuses else ""
    headline = f"Case {id}: {case_type}.{status}{_describe_difference(rows)}"
    if rows["side"].n_unique() == 1:
        other = OTHER_SIDE[rows["side"][0]]
        their_legs = legs.filter(side=other).drop_nulls("key")
        if their_legs.join(rows, on=["key", *tables.by], how="semi", nulls_equal=True).height:
            headline += f" Every {other} row with this reference is already matched."
    types = rows["type"].unique().sort()
    return Item(
        kind="case",
        id=id,
        outcome=case_type,
        headline=headline,
        rows=rows,
        rules={str(rule.name): _judge_case(rule, rows, candidates, tables.by) for rule in rules},
        phases=[_describe_phase(name) for name in types],
        candidates=candidates,
        weights={} if found is None else _list_weights(found.partner),
    )


def _list_weights(rows: pl.DataFrame) -> dict[str, float]:
    has_weights = set(WEIGHTS) <= set(rows.columns) and rows[WEIGHTS[0]].count()
    return {name.removesuffix("_weight"): rows[name][0] for name in WEIGHTS} if has_weights else {}


def _describe_weight(evidence: str, bits: float) -> tuple[str, str, str]:
    times = 2 ** abs(bits)
    says = f"{float(f'{times:.2g}'):,.{int(times < 10)}f} times {'likelier' if bits > 0 else 'less likely'}"
    return evidence, f"{bits:+.1f}", says if bits else "nothing"


def _describe_phase(name: str) -> str:
    phase = f"Phase {TYPES.index(name) + 1}" if name in TYPES else "Before the cascade"
    return f"{phase}, {name}: {TYPE_MEANINGS[name]}."


def _judge_case(rule: Rule, rows: pl.DataFrame, candidates: pl.DataFrame | None, by: Sequence[str]) -> str:
    """Give one rule's verdict on a case.

    the case has   the rule                      the verdict is
    both sides     only links                    that it never matches
    both sides     is any other                  the rule's own, on the case's rows
    one side       is keyed, or is a Reversal    the rule's own, on the case's rows
    one side       looks beyond the reference    the rule's own, against the nearest candidate
    """
    if rows["side"].n_unique() == 2:
        return "only links rows into a case, and never matches them" if rule.link else _ask_why_not(rule, rows)
    if rule.is_keyed or isinstance(rule, Reversal):
        return _ask_why_not(rule, rows)
    if candidates is None or candidates.is_empty():
        return "no partner found"
    nearest = candidates.head(1)
    against = f"against {format_value(str(_spell_dates(nearest)['id'][0]))}"
    for name in by:
        if not nearest[name].equals(rows[name].head(1)):
            return f"{against}: {name} differs"
    both = pl.concat([rows, nearest.select(pl.selectors.by_name(rows.columns, require_all=False))], how="diagonal")
    return f"{against}: {_ask_why_not(rule, both)}"


def _ask_why_not(rule: Rule, rows: pl.DataFrame) -> str:
    if not rows["date"].is_between(date.min, date.max).all():  # The rules word their verdicts from Python's dates.
        return "no verdict: a date lies outside the years 1 to 9999"
    return rule.why_not(rows.filter(side="source"), rows.filter(side="target"))


def _describe_difference(rows: pl.DataFrame) -> str:
    differences = rows.filter(col("difference") != 0).select("difference", "currency").rows()
    listed = ", ".join(format_money(amount, currency) for amount, currency in differences)
    return f" Target minus source is {listed}." if listed else ""


def _describe_status(case: pl.DataFrame) -> str:
    statuses = set(case["status"])
    if "open" in statuses:
        age = max(case["age_days"])
        return f" Open, and first seen {format_count(age, 'day')} ago." if age else " Open, and new."
    if "pending" in statuses:
        return " Pending: a partner may still come."
    return f" {format_label(statuses.pop())}."


# Text.


def _spell_dates(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(format_dates(col(pl.Date)))


def _format_section(headline: str, parts: Sequence[str]) -> str:
    return "\n\n".join([escape_controls(headline), *(textwrap.indent(part, "  ") for part in parts)])


def _format_rows(rows: pl.DataFrame, hidden: Set[str] = _SAID_ELSEWHERE) -> str:
    """Lay out the first rows as a table, without the columns that are `hidden` or empty."""
    first_rows = rows.head(MAX_ROWS_PRINTED)
    names = [name for name in dict.fromkeys([*_FIRST_COLUMNS, *rows.columns]) if name in rows.columns]
    names = [name for name in names if name not in hidden and first_rows[name].count()]
    values = _spell_dates(first_rows.select(names)).with_columns(
        pl.selectors.integer().cast(pl.String),  # Ids and row numbers are copied, and so get no thousands marks.
        pl.selectors.float().round(4),
        pl.selectors.binary().bin.encode("hex"),
    )
    text = format_table([escape_controls(format_label(name)) for name in names], values.rows())
    if rows.height > first_rows.height:
        text += f"\nand {rows.height - first_rows.height:,} more rows"
    return text
