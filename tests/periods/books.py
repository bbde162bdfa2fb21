"""Short ways to look at a statement and a journal. Day 30 is the last of March, and day 60 the last of April."""

import recon
from recon.results.balances import FIGURES

MARCH, APRIL = "2026-03-31", "2026-04-30"


def figures(what, through=MARCH, **line):
    """The figures of one line that are not zero."""
    lines = recon.balances(what, through=through).collect()
    (found,) = (lines.filter(**line) if line else lines).to_dicts()
    return {name: found[name] for name in FIGURES if found[name]}


def entries(what, through=MARCH):
    """Each line of a journal, as its account and its debit less its credit."""
    lines = recon.journal(what, through=through).collect()
    return [(account, debit - credit) for account, debit, credit in lines["account", "debit", "credit"].rows()]
