"""Rules as plain tables, the way job files write them and runs remember them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from recon.errors import ReconError, choices
from recon.matching.presets import PRESETS
from recon.matching.rule import Rule
from recon.matching.rules.group import Group
from recon.matching.rules.pair import Pair
from recon.matching.rules.reversal import Reversal
from recon.matching.rules.similar import Similar
from recon.matching.rules.subset import Subset
from recon.options import check_keys, from_table

RULE_KINDS: dict[str, type[Rule]] = {kind.__name__.lower(): kind for kind in (Pair, Group, Reversal, Similar, Subset)}


def rules_from_tables(tables: Sequence[object]) -> list[Rule]:
    """A table whose kind is a preset's name stands for all of that preset's rules."""
    return [rule for number, table in enumerate(tables, 1) for rule in _rules(table, f"rule {number}")]


def rules_to_tables(rules: Sequence[Rule]) -> list[dict[str, Any]]:
    """Fit for JSON. An expression becomes its text, which describes the rule but cannot run it."""
    return [{"kind": type(rule).__name__.lower(), **_plain(rule.options)} for rule in rules]


def _rules(table: object, where: str) -> Sequence[Rule]:
    if not isinstance(table, dict):
        raise ReconError(f"{where} must be a [[rules]] table.")
    kind = str(table.get("kind", ""))
    if kind in PRESETS:
        check_keys(table, ["kind"], where)
        return PRESETS[kind]
    if kind not in RULE_KINDS:
        raise ReconError(f"{where} needs a known kind, not {kind!r}. {choices(kind, [*RULE_KINDS, *PRESETS])}")
    return [from_table(RULE_KINDS[kind], {key: value for key, value in table.items() if key != "kind"}, where)]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int) else str(value)
