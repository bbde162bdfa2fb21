"""The default rules, and the checks on a user's own."""

import dataclasses
from collections.abc import Sequence

from recon.batch.state import MOST_RULES
from recon.errors import ReconError, choices
from recon.matching.rule import Rule
from recon.matching.rules.group import Group
from recon.matching.rules.pair import Pair
from recon.matching.rules.reversal import Reversal
from recon.matching.rules.similar import Similar
from recon.matching.rules.subset import Subset
from recon.matching.terms.keys import Key
from recon.vocabulary import SET_ASIDE, TYPES

DEFAULT_RULES: tuple[Rule, ...] = (
    Pair(name="exact"),
    Pair(days=3, name="date_window"),
    Group(days=3, name="sum"),
)

_UP_TO_LAST_DIGIT = r"^(?:.*\d|.+)"  # A reversal often has its original's reference, with letters added.

# Strongest evidence first. Rows whose amounts differ are only linked, so no money is absorbed.
NARRATIVE_RULES: tuple[Rule, ...] = (
    *DEFAULT_RULES,
    Similar(shared="digits", days=60, name="cited"),
    Similar(shared="text", days=14, name="named"),
    Subset(shared="digits", days=60, size=8, min_score=0.99, name="cited_sum"),
    Subset(shared="text", days=10, size=6, min_score=0.99, name="named_sum"),
    Similar(days=7, name="amount_and_date"),
    Reversal(on=Key(source_pattern=_UP_TO_LAST_DIGIT, target_pattern=_UP_TO_LAST_DIGIT), name="reversal"),
    Similar(shared="text", days=5, percent=10, min_score=0.999, link=True, name="near_amount"),
    Subset(days=7, min_score=0.999, name="unnamed_sum"),
)
PRESETS = {"default": DEFAULT_RULES, "narrative": NARRATIVE_RULES}


def rules_from(rules: Sequence[Rule] | str | None) -> tuple[Rule, ...]:
    """The rules to run, each with a name of its own."""
    if rules is None:
        return DEFAULT_RULES
    if isinstance(rules, str):
        if rules not in PRESETS:
            raise ReconError(f"rules has no preset {rules!r}. {choices(rules, PRESETS)}")
        return PRESETS[rules]
    if not isinstance(rules, list | tuple) or not all(isinstance(rule, Rule) for rule in rules):
        raise ReconError(f"rules must be a list of rules, such as [recon.Pair(days=3)], not {rules!r}.")
    if len(rules) > MOST_RULES:
        raise ReconError(f"{len(rules)} rules are more than the limit of {MOST_RULES}.")
    named = [
        rule if rule.name else dataclasses.replace(rule, name=f"{type(rule).__name__.lower()}_{number}")
        for number, rule in enumerate(rules, 1)
    ]
    # Rule names and types share the `outcome` column of the summary.
    taken: set[str | None] = {*TYPES, *SET_ASIDE, "rejected", "filtered", "manual"}
    for rule in named:
        if rule.name in taken:
            raise ReconError(f"The name {rule.name!r} is taken, by another rule or by an outcome. Choose another.")
        taken.add(rule.name)
    return tuple(named)
