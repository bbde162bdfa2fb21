"""Rules, and running them in order."""

from recon.matching.group import Group
from recon.matching.pair import Pair
from recon.matching.presets import DEFAULT_RULES, RULE_KINDS, rules_from
from recon.matching.rule import Rule
from recon.matching.run import match

__all__ = ["DEFAULT_RULES", "RULE_KINDS", "Group", "Pair", "Rule", "match", "rules_from"]
