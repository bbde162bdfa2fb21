"""Runs the rules in order, each on the rows still open."""

from collections.abc import Sequence

from recon.batch import Batch
from recon.batch.state import FIRST_RULE, OPEN
from recon.matching.rule import Rule
from recon.threads import together


def match(batch: Batch, rules: Sequence[Rule]) -> None:
    """Mark the rows that each rule matches in `state`, and point each at the first row of its match."""
    columns, open_rows = batch.columns, batch
    for number, rule in enumerate(rules):
        if number or columns.books.matched:
            open_rows = open_rows.where(open_rows.state == OPEN)
        if not number:
            together(lambda: open_rows.amount, lambda: open_rows.day, lambda: open_rows.currency, rows=len(batch))  # noqa: B023
        found = rule.find(open_rows)
        columns.state[found.lead] = columns.state[found.follower] = FIRST_RULE + number
        columns.lead[found.follower] = found.lead
