"""Finds the rows that a person asks about, and puts the rules' own questions to them again."""

from collections.abc import Sequence

import polars as pl
from polars import col

from recon.display import format_count, format_label, format_value
from recon.errors import ReconError
from recon.matching.presets import rules_from_tables
from recon.matching.reversal import Reversal
from recon.matching.rule import Rule
from recon.reports.explanation.account import Account, Explanation
from recon.reports.explanation.candidates import nearest
from recon.reports.subjects import Subject, opened
from recon.reports.subjects.subject import RowsByTable, as_text
from recon.reports.wording import MEANINGS
from recon.schema import SIDES, TYPES

MOST_ACCOUNTS = 10  # Of cases, and again of matches.
MOST_SEARCHES = 3  # For candidates: each reads all the open rows.
_MOST_HINTS = 5
_MOST_ROWS_MEANT = 1000  # A placeholder such as N/A may be the reference of millions.


def explain(what: object, sought: str | int) -> Explanation:
    """`sought` is a reference in any spelling, a row's id, or `#` and a case's id."""
    if isinstance(sought, bool) or not isinstance(sought, str | int):
        raise ReconError(f"Give a reference or an id, as text or a whole number, not {sought!r}.")
    text = str(sought).encode(errors="replace").decode()  # A shell can pass bytes that are no text.
    with opened(what) as subject:
        keys = [key for side in SIDES if (key := subject.feed(side).keys_of(pl.Series([text]))[0])]
        found, ids = subject.lookup(keys, [text]), [text]
        if _is_empty(found):
            found = _cases_meant(subject, text)
        if _is_empty(found):
            raise ReconError(f"No row has the reference or id {text!r}.{_hint(subject, keys)}")

        rules = rules_from_tables(subject.setup.rules) if subject.setup else []
        cases, all_cases = _groups(found["exceptions"], "case_id", ids)
        legs = found["matches"].with_columns(subject.key())
        matches, all_matches = _groups(legs, "match_id", ids)
        accounts = [_case(subject, rules, rows, legs, n < MOST_SEARCHES) for n, rows in enumerate(cases)]
        accounts += [_match(rules, rows) for rows in matches]
        if (rejected := found["rejected"]).height:
            headline = f"Rejected: {format_count(rejected.height, 'row')} could not be read."
            accounts.append(Account(kind="rejected", outcome="rejected", headline=headline, rows=rejected))
        return Explanation(accounts, all_cases + all_matches - len(cases) - len(matches), subject.history(found))


def _is_empty(found: RowsByTable) -> bool:
    return all(rows.is_empty() for rows in found.values())


def _cases_meant(subject: Subject, text: str) -> RowsByTable:
    """The case that `text` numbers, or those whose reference it is though it gives no key; and their keys' rows."""
    is_meant = col("reference") == text
    if text.startswith("#"):
        is_meant |= col("case_id").cast(pl.String) == text[1:]
    cases = subject.table("exceptions", ["reference", "case_id"]).filter(is_meant).head(_MOST_ROWS_MEANT).collect()
    rows = subject.table("exceptions").filter(col("case_id").is_in(cases["case_id"].implode())).collect()
    return subject.lookup(rows["key"].drop_nulls().unique().to_list(), []) | {"exceptions": rows}


def _hint(subject: Subject, keys: list[str]) -> str:
    if not keys:
        return ""
    alike = subject.unsettled(["reference", "key"]).filter(col("key").str.contains(keys[0], literal=True))
    references = alike.head(_MOST_HINTS).collect()["reference"].unique(maintain_order=True)
    return f" These open references contain it: {', '.join(map(repr, references))}." if len(references) else ""


def _groups(rows: pl.DataFrame, by: str, ids: list[str]) -> tuple[list[pl.DataFrame], int]:
    """The first few matches or cases, starting with those of the very rows asked for; and how many there are."""
    is_asked = as_text("id", rows.schema["id"]).is_in(ids).fill_null(False)
    groups = rows.group_by(by).agg(is_asked=is_asked.any()).sort("is_asked", by, descending=[True, False])[by]
    return [rows.filter(col(by) == group).sort("side", "row") for group in groups.head(MOST_ACCOUNTS)], len(groups)


def _sides(rows: pl.DataFrame) -> list[pl.DataFrame]:
    return [rows.filter(side=side) for side in SIDES]


def _difference(rows: pl.DataFrame) -> str:
    differences = rows.filter(col("difference") != 0).select("difference", "currency").rows()
    listed = ", ".join(f"{format_value(amount)} {currency or ''}".strip() for amount, currency in differences)
    return f" Target minus source is {listed}." if listed else ""


def _standing(rows: pl.DataFrame) -> str:
    """Of a store's case."""
    statuses = set(rows["status"])
    if "open" in statuses:
        age = max(rows["age_days"])
        return f" Open, and first seen {format_count(age, 'day')} ago." if age else " Open, and new."
    return " Pending: a partner may still come." if "pending" in statuses else f" {format_label(statuses.pop())}."


def _match(rules: Sequence[Rule], rows: pl.DataFrame) -> Account:
    id, name = rows["match_id"][0], rows["rule"][0]
    names = [rule.name for rule in rules]
    verdicts = {}
    if name in names:  # Else it was made by hand, or by a rule that a store's job no longer has.
        verdicts = {str(rule.name): rule.why_not(*_sides(rows)) for rule in rules[: names.index(name)]}
        verdicts[name] = f"matched: {rules[names.index(name)]!r}"[:200]
    headline = f"Match {id}: made {'by hand' if name == 'manual' else f'by the rule {name}'}.{_difference(rows)}"
    return Account(kind="match", id=id, outcome=name, headline=headline, rows=rows, rules=verdicts)


def _case(subject: Subject, rules: Sequence[Rule], rows: pl.DataFrame, legs: pl.DataFrame, search: bool) -> Account:
    id, name = rows["case_id"][0], rows["case_type"][0]
    candidates, sides = nearest(subject, rows) if search else None, _sides(rows)
    lacking = [side for side, of_side in zip(SIDES, sides, strict=True) if of_side.is_empty()]
    scoped_key = ["key", *subject.by]
    taken = legs.drop_nulls("key").join(rows, on=scoped_key, how="semi", nulls_equal=True)
    taken = taken.filter(col("side").is_in(lacking))

    def verdict(rule: Rule) -> str:
        if lacking and not rule.is_keyed and not isinstance(rule, Reversal):
            # A rule that looks beyond the reference is asked about the likeliest partner.
            if candidates is None or candidates.is_empty():
                return "no partner found"
            against = f"against {format_value(str(candidates['id'][0]))}"
            if scopes := [name for name in subject.by if candidates[name][0] != rows[name][0]]:
                return f"{against}: {scopes[0]} differs"
            pair = [
                candidates.head(1) if side in lacking else of_side for side, of_side in zip(SIDES, sides, strict=True)
            ]
            return f"{against}: {rule.why_not(*pair)}"
        if rule.link and not lacking:
            return "only links rows into a case, and never matches them"
        return rule.why_not(*sides)

    headline = f"Case {id}: {name}.{_standing(rows) if subject.has_statuses else ''}{_difference(rows)}"
    if taken.height:
        headline += f" Every {lacking[0]} row with this reference is already matched."
    phases = [f"Phase {TYPES.index(type) + 1}, {type}: {MEANINGS[type]}." for type in rows["type"].unique().sort()]
    verdicts = {str(rule.name): verdict(rule) for rule in rules}
    return Account(
        kind="case",
        id=id,
        outcome=name,
        headline=headline,
        rows=rows,
        rules=verdicts,
        phases=phases,
        candidates=candidates,
    )
