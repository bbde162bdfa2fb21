"""The default rules, and the checks on a user's own."""

import dataclasses
from collections.abc import Sequence

from recon.batch.state import MOST_RULES
from recon.errors import ReconError
from recon.matching.group import Group
from recon.matching.pair import Pair
from recon.matching.rule import Rule
from recon.vocabulary import TYPES

RULE_KINDS: dict[str, type[Rule]] = {"pair": Pair, "group": Group}

DEFAULT_RULES: tuple[Rule, ...] = (
    Pair(name="exact"),
    Pair(days=3, name="date_window"),
    Group(days=3, name="sum"),
)


def rules_from(rules: Sequence[Rule] | str | None) -> tuple[Rule, ...]:
    """The rules to run, each with a name of its own."""
    if rules is None:
        return DEFAULT_RULES
    if not isinstance(rules, list | tuple) or not all(isinstance(rule, Rule) for rule in rules):
        raise ReconError(f"rules must be a list of rules, such as [recon.Pair(days=3)], not {rules!r}.")
    if len(rules) > MOST_RULES:
        raise ReconError(f"{len(rules)} rules are more than the limit of {MOST_RULES}.")
    named = [
        rule if rule.name else dataclasses.replace(rule, name=f"{type(rule).__name__.lower()}_{number}")
        for number, rule in enumerate(rules, 1)
    ]
    # Rule names and types share the `outcome` column of the summary.
    taken: set[str | None] = {*TYPES, "rejected", "filtered", "manual"}
    for rule in named:
        if rule.name in taken:
            raise ReconError(f"The name {rule.name!r} is taken, by another rule or by an outcome. Choose another.")
        taken.add(rule.name)
    return tuple(named)
