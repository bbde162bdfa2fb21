"""Runs the rules in order, each on the rows still open."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import polars as pl

from recon.batch.arrays import Mask, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.row_arrays import FIRST_RULE, LINKED, UNMATCHED, RowArrays
from recon.matching.rule import Matches, Rule
from recon.parallel import parallel_map


def match(batch: Batch, rules: Sequence[Rule]) -> Batch:
    """Mark the rows that each rule matches in `state`. Returns the groups that the cascade must look at."""
    columns = batch.arrays
    parallel_map(lambda name: getattr(columns, name), ("currency", "amount", "day", "first_leg"), rows=len(batch))
    for is_keyed, stretch in groupby(enumerate(rules, FIRST_RULE), lambda numbered: numbered[1].is_keyed):
        numbered = list(stretch)
        # Keyed rules look at one key at a time, so slices of whole keys can run side by side.
        parts = batch.slices() if is_keyed else [batch]
        batch = Batch.concat(parallel_map(lambda keys: _run(keys, numbered), parts))  # noqa: B023
    columns.rule_cache.clear()
    return _with_links_as_keys(batch) if any(rule.link for rule in rules) else batch


def _run(keys: Batch, numbered: list[tuple[int, Rule]]) -> Batch:
    columns, open_rows = keys.arrays, keys
    for state, rule in numbered:
        if state > FIRST_RULE or columns.height > columns.valid_rows:
            open_rows = open_rows.where(open_rows.state == UNMATCHED)
        found = rule.find(open_rows)
        if len(found.first_leg) and columns.blocked_pairs is not None and (is_barred := _barred(columns, found)).any():
            # The rows of an undone match may still go to others: first its lead, then the rest.
            _mark(columns, found.where(~is_barred), rule, state)
            barred = found.where(is_barred)
            for withheld in (barred.leg[barred.leg != barred.first_leg], barred.first_leg):
                found = rule.find(
                    open_rows.where((open_rows.state == UNMATCHED) & ~np.isin(open_rows.position, withheld))
                )
                _mark(columns, found.where(~_barred(columns, found)), rule, state)
        else:
            _mark(columns, found, rule, state)
    return keys.groups_with(keys.state == UNMATCHED)


def _mark(columns: RowArrays, found: Matches, rule: Rule, state: int) -> None:
    columns.state[found.first_leg] = columns.state[found.leg] = LINKED if rule.link else state
    columns.first_leg[found.leg] = found.first_leg
    for name, values in found.evidence.items():
        columns.add_evidence(name, found.first_leg, values)


def _barred(columns: RowArrays, found: Matches) -> Mask:
    """True on the matches that bring together rows that must stay apart."""
    assert columns.blocked_pairs is not None
    legs = pl.DataFrame({"lead": np.tile(found.first_leg, 2), "position": np.concatenate([found.first_leg, found.leg])})
    legs = (
        legs.cast(pl.Int64).unique().with_columns(legs=pl.len().over("lead")).join(columns.blocked_pairs, on="position")
    )
    are_opposite = (pl.col("position") >= columns.source_rows).n_unique() > 1
    meetings = legs.group_by("lead", "group").agg(is_barred=are_opposite | (pl.len() == pl.first("legs")))
    return np.isin(found.first_leg, meetings.filter("is_barred")["lead"].to_numpy())


def _with_links_as_keys(keys: Batch) -> Batch:
    """Linked rows leave their keys, and are open again as groups of their own."""
    columns = keys.arrays
    linked = np.flatnonzero(columns.state == LINKED)
    linked = linked.take(sort_order(columns.first_leg.take(linked)))
    keys = keys.where(keys.state != LINKED)
    columns.state[linked] = UNMATCHED
    return Batch.concat([keys, Batch(columns, linked, run_starts(columns.first_leg.take(linked)))])
