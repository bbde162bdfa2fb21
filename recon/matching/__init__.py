"""Rules, and running them in order."""

from recon.matching.presets import DEFAULT_RULES, NARRATIVE_RULES, rules_from
from recon.matching.rule import Rule
from recon.matching.rules.group import Group
from recon.matching.rules.pair import Pair
from recon.matching.rules.reversal import Reversal
from recon.matching.rules.similar import Similar
from recon.matching.rules.subset import Subset
from recon.matching.run import match
from recon.matching.tables import RULE_KINDS, rules_from_tables, rules_to_tables
from recon.matching.terms.amounts import Fee
from recon.matching.terms.calendar import Calendar
from recon.matching.terms.keys import Key

__all__ = [
    "DEFAULT_RULES",
    "NARRATIVE_RULES",
    "RULE_KINDS",
    "Calendar",
    "Fee",
    "Group",
    "Key",
    "Pair",
    "Reversal",
    "Rule",
    "Similar",
    "Subset",
    "match",
    "rules_from",
    "rules_from_tables",
    "rules_to_tables",
]
