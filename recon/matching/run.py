"""Runs the rules in order, each on the rows still open."""

from collections.abc import Sequence

from recon.batch import Batch
from recon.batch.state import FIRST_RULE, OPEN
from recon.matching.rule import Rule
from recon.threads import each


def match(batch: Batch, rules: Sequence[Rule]) -> Batch:
    """Mark the rows that each rule matches in `state`. Returns the keys that still have an open row."""
    columns = batch.columns

    def match_slice(keys: Batch) -> Batch:
        open_rows = keys
        for number, rule in enumerate(rules):
            if number or columns.books.matched:
                open_rows = open_rows.where(open_rows.state == OPEN)
            found = rule.find(open_rows)
            columns.state[found.lead] = columns.state[found.follower] = FIRST_RULE + number
            columns.lead[found.follower] = found.lead
        return keys.groups_with(keys.state == OPEN)

    each(lambda name: getattr(columns, name), ("currency", "amount", "day", "lead"), rows=len(batch))
    return Batch.joined(each(match_slice, batch.slices()))
