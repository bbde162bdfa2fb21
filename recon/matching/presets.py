"""The built-in lists of rules, and rules as plain tables: the way job files write them and stores remember them."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from recon.batch.row_arrays import MAX_RULES
from recon.errors import ReconError, suggest_names
from recon.matching.group import Group
from recon.matching.keys import Key
from recon.matching.pair import Pair
from recon.matching.reversal import Reversal
from recon.matching.rule import Rule
from recon.matching.scoring import YEAR_DAYS
from recon.matching.series import Series
from recon.matching.similar import Similar, SimilarGroup
from recon.matching.subset import Subset
from recon.options import build_options, check_keys
from recon.schema import ALL_TYPES, FIXED_RULES, SET_ASIDE

DEFAULT_RULES: tuple[Rule, ...] = (
    Series(days=3, name="series"),
    Pair(name="exact"),
    Pair(days=3, name="date_window"),
    Group(days=3, name="sum"),
)

_UP_TO_LAST_DIGIT = r"^(?:.*\d|.+)"  # A reversal often has its original's reference, with letters added.

_MATCHES: dict[str, Any] = {"days": YEAR_DAYS, "min_score": 0.95}
_LINKS: dict[str, Any] = {"days": YEAR_DAYS, "min_score": 0.9, "tolerance": "any", "link": True}

# One model decides for all the scored rules, whose names say what each match rests on. Rows whose amounts differ are
# only linked, so no money is absorbed.
NARRATIVE_RULES: tuple[Rule, ...] = (
    *DEFAULT_RULES,
    Similar(shared="digits", name="cited", **_MATCHES),
    Similar(shared="text", name="named", **_MATCHES),
    SimilarGroup(shared="digits", name="cited_sum", **_MATCHES),
    SimilarGroup(shared="text", name="named_sum", **_MATCHES),
    Similar(name="amount_and_date", **_MATCHES),
    Reversal(on=Key(source_pattern=_UP_TO_LAST_DIGIT, target_pattern=_UP_TO_LAST_DIGIT), name="reversal"),
    Similar(name="replacement", **_MATCHES),
    SimilarGroup(days=YEAR_DAYS, min_score=0.995, name="unnamed_sum"),
    Similar(name="near_amount", **_LINKS),
    SimilarGroup(name="near_sum", **_LINKS),
)
PRESETS = {"default": DEFAULT_RULES, "narrative": NARRATIVE_RULES}
RULE_KINDS: dict[str, type[Rule]] = {
    rule.kind: rule for rule in (Pair, Series, Group, Reversal, Similar, SimilarGroup, Subset)
}


def rules_from(rules: Sequence[Rule] | str | None) -> tuple[Rule, ...]:
    """Read the `rules` option as the rules to run, each with a name of its own."""
    if rules is None:
        return DEFAULT_RULES
    if isinstance(rules, str):
        if rules not in PRESETS:
            raise ReconError(f"rules has no preset {rules!r}. {suggest_names(rules, PRESETS)}")
        return PRESETS[rules]
    if not isinstance(rules, list | tuple) or not all(isinstance(rule, Rule) for rule in rules):
        raise ReconError(f"rules must be a list of rules, such as [recon.Pair(days=3)], not {rules!r}.")
    if len(rules) > MAX_RULES:
        raise ReconError(f"{len(rules)} rules are more than the limit of {MAX_RULES}.")
    named = [
        rule if rule.name else dataclasses.replace(rule, name=f"{rule.kind}_{number}")
        for number, rule in enumerate(rules, 1)
    ]
    # Rule names and types share the `outcome` column of the summary.
    taken: set[str | None] = {*ALL_TYPES, *SET_ASIDE, "rejected", "filtered", *FIXED_RULES}
    for rule in named:
        if rule.name in taken:
            raise ReconError(f"The name {rule.name!r} is taken, by another rule or by an outcome. Choose another.")
        taken.add(rule.name)
    return tuple(named)


def rules_from_tables(tables: Sequence[object]) -> list[Rule]:
    """Build rules from tables. A table whose kind is a preset's name stands for all of that preset's rules."""
    return [rule for number, table in enumerate(tables, 1) for rule in _read_table(table, f"rule {number}")]


def rules_to_tables(rules: Sequence[Rule]) -> list[dict[str, Any]]:
    """Write rules as tables that are fit for JSON, with only the options that differ from their defaults.

    Stores compare these tables to see whether the rules have changed, so the same rule must always give the same table.
    An expression becomes its text, which describes the rule but cannot run it.
    """
    return [
        {"kind": rule.kind} | {name: _to_json_value(it, name in ("where", "fee")) for name, it in rule.options.items()}
        for rule in rules
    ]


def rules_without_rates(rules: Sequence[Rule]) -> list[dict[str, Any]]:
    """Write the rules as tables with their rates left empty. Rates are data, which change while the job does not."""
    return [table | {"rates": []} if "rates" in table else table for table in rules_to_tables(rules)]


def _read_table(table: object, where: str) -> Sequence[Rule]:
    if not isinstance(table, dict):
        raise ReconError(f"{where} must be a [[rules]] table.")
    kind = str(table.get("kind", ""))
    if kind in PRESETS:
        check_keys(table, ["kind"], where)
        return PRESETS[kind]
    if kind not in RULE_KINDS:
        raise ReconError(f"{where} needs a known kind, not {kind!r}. {suggest_names(kind, [*RULE_KINDS, *PRESETS])}")
    return [build_options(RULE_KINDS[kind], {key: _restore(it) for key, it in table.items() if key != "kind"}, where)]


def _restore(value: Any) -> Any:
    """Put a stand-in for each formula that `_to_json_value` has described. It will do for explaining a rule."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"expression", "digest"}:
        return pl.col(str(value["expression"]))
    return {key: _restore(item) for key, item in value.items()}


def _to_json_value(value: Any, has_formulas: bool = False) -> Any:
    """Turn an option into tables, lists, whole numbers and text. A float becomes text, so that it stays exact."""
    if isinstance(value, np.generic):  # A table such as a fee's may still hold NumPy's numbers.
        value = value.item()
    if has_formulas and isinstance(value, pl.Expr):
        return {"expression": str(value), "digest": _digest(value)}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _to_json_value(item, has_formulas) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return value if isinstance(value, bool | int) else str(value)


def _digest(expression: pl.Expr) -> str:
    """Hash an expression whole. Its text leaves out some of it, such as the rates of a table."""
    try:
        return hashlib.sha256(expression.meta.serialize()).hexdigest()[:16]
    except pl.exceptions.PolarsError:  # It calls a Python function that cannot be serialised.
        return ""
