"""The engine's two steps. `match` runs the rules in order, and `classify` gives every row left over its type.

They are apart so that a store can look up, between them, the history of just those keys that have a row left over.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from recon.batch.arrays import Mask, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.row_arrays import (
    ELSEWHERE,
    FIRST_RULE,
    LINKED,
    UNMATCHED,
    BothSides,
    EngineInput,
    RowArrays,
    type_state,
)
from recon.engine.cascade import run_cascade
from recon.engine.cases import Cases, OneToOne
from recon.engine.compare import ComparedFields
from recon.engine.rule_view import RuleView
from recon.engine.settings import OutputSchema
from recon.engine.tables import EngineResult
from recon.matching.rule import Matches, Rule
from recon.parallel import parallel_map
from recon.schema import FIELD_MISMATCH
from recon.stages import count_done, timed_stage


@dataclass(frozen=True)
class Matching:
    """Rows that the rules have been run on. The verdict on each stands in `arrays.state`."""

    arrays: RowArrays
    schema: OutputSchema
    unfinished: Batch | None  # All rows of the keys that have a row left over; None if there were no rules to run.
    compared: ComparedFields | None = None

    def unmatched_keys(self) -> pl.Series:
        """Return the key of each row that is left over."""
        return self.arrays.series("key").filter(pl.Series(self.arrays.state < ELSEWHERE))


@dataclass(frozen=True)
class History:
    """Rows from earlier, which are in none of this pass's tables but show what its leftover rows are."""

    matched: BothSides = ()  # They show splits, consolidations and repeats.
    rejected: BothSides = ()  # They give the note `counterpart_rejected`.


NO_HISTORY = History()
_DIFFERING = type_state(FIELD_MISMATCH)


class _Step(NamedTuple):
    """A rule that is ready to run."""

    rule: Rule
    state: int  # The byte that it writes.
    view: RuleView
    compared: ComparedFields | None


def match(rows: EngineInput, schema: OutputSchema, rules: Sequence[Rule] | None = None) -> Matching:
    """Run the rules in order, each on the rows still unmatched. `rules` may be the first few of the schema's."""
    settings = schema.settings
    rules = settings.rules if rules is None else rules
    arrays = RowArrays(rows, schema.by, settings.scale, settings.interning)
    if not rules:
        return Matching(arrays, schema, None)
    with timed_stage("intern"):
        batch = _group_by_key(arrays)
    with timed_stage("match", len(batch)):
        compared = ComparedFields.of(arrays, settings.compare)
        steps = [_Step(it, state, RuleView.of(arrays, it), compared) for state, it in enumerate(rules, FIRST_RULE)]
        for is_keyed, stretch in groupby(steps, lambda step: step.rule.is_keyed):
            batch = _run_stretch(batch, list(stretch), is_keyed)
        arrays.rule_cache.clear()
    return Matching(arrays, schema, batch, compared)


def classify(matching: Matching, history: History = NO_HISTORY) -> EngineResult:
    """Give a type to every row that the rules have left over."""
    arrays, batch = matching.arrays, matching.unfinished
    if any(frame.height for frame in history.matched):
        arrays = arrays.with_history(history.matched)
        if batch is not None:
            with timed_stage("intern"):
                past = np.arange(arrays.valid_rows, arrays.height)
                batch = Batch.by_key(arrays, np.concatenate([np.sort(batch.position), past]))
    if batch is None:
        with timed_stage("intern"):
            batch = _group_by_key(arrays)
    with timed_stage("classify"):
        if any(rule.link for rule in matching.schema.settings.rules):
            batch = _group_links(batch)
        differing = None
        if matching.compared:
            batch, differing = _take_out_groups(batch, _DIFFERING)
        slices = batch.slices()
        mismatches = run_cascade(arrays, slices)
        if differing is not None:  # These have their type, and so do not go through the cascade.
            slices, mismatches = [*slices, differing], [*mismatches, _list_pairs(differing)]
        cases = Cases(slices, mismatches, [arrays.input.rejected, history.rejected], matching.compared)
    return EngineResult(arrays, cases, matching.schema)


def postpone_unfinished_keys(matching: Matching) -> tuple[Matching, EngineInput]:
    """Take out the keys that have a row left over, for a later pass in which rules that cross keys will see them.

    Such a key goes whole, matched and rejected rows and all. The later pass then needs nothing from this one, because
    it finds the same matches again. Returns what is final, and the rows for that pass.
    """
    arrays, given = matching.arrays, matching.arrays.input
    is_postponed = np.ones(arrays.valid_rows, bool) if matching.unfinished is None else matching.unfinished.as_mask()
    has_such_a_key = pl.col("key").is_in(matching.unmatched_keys().implode()).fill_null(False)
    later = EngineInput(
        [
            rows.filter(mask)
            for rows, mask in zip(given.valid, np.split(is_postponed, [arrays.source_rows]), strict=True)
        ],
        [rows.filter(has_such_a_key) for rows in given.rejected],
    )
    arrays.state[is_postponed] = ELSEWHERE
    arrays.input = dataclasses.replace(given, rejected=[rows.filter(~has_such_a_key) for rows in given.rejected])
    nothing = Batch(arrays, np.zeros(0, np.int64), np.zeros(0, bool))
    return dataclasses.replace(matching, unfinished=nothing), later


def _group_by_key(arrays: RowArrays) -> Batch:
    """Group all rows. The arrays of their values are built meanwhile, since parts of the sort leave a core idle."""
    steps: list[Callable[[RowArrays], Any]] = [Batch.by_key, *map(operator.attrgetter, ("amount", "day", "currency"))]
    return parallel_map(lambda step: step(arrays), steps, rows=arrays.height)[0]


def _run_stretch(batch: Batch, steps: Sequence[_Step], are_keyed: bool) -> Batch:
    """Run neighbouring rules. Return the keys that still have a row left over."""

    def run(keys: Batch) -> Batch:
        unmatched, has_marked_rows = keys, steps[0].state > FIRST_RULE
        for step in steps:
            if has_marked_rows:
                unmatched = unmatched.where(unmatched.state == UNMATCHED)
            has_marked_rows = _run_step(step.view.narrow(unmatched), step, keys.arrays)
        unfinished = keys.groups_with(keys.state < ELSEWHERE)
        count_done(len(keys) - len(unfinished))
        return unfinished

    # Keyed rules look at one key at a time, so slices of whole keys can run side by side.
    return Batch.concat(parallel_map(run, batch.slices() if are_keyed else [batch]))


def _run_step(unmatched: Batch, step: _Step, arrays: RowArrays) -> bool:
    """Run a rule, and return whether it found anything.

    Two equal payments of one key may differ only in a compared field. They must not be paired crosswise by their ids,
    so where a key leaves a choice, the rows that agree are served first.
    """
    if step.compared and step.rule.prefers_agreeing_rows and len(busy := unmatched.with_three_or_more()):
        has_found = _run_rule(step.compared.split(busy), step, arrays)
        return _run_rule(unmatched.where(unmatched.state == UNMATCHED), step, arrays) or has_found
    return _run_rule(unmatched, step, arrays)


def _run_rule(unmatched: Batch, step: _Step, arrays: RowArrays) -> bool:
    """Mark what the rule finds, except for matches that a person has undone. Return whether it found anything."""
    rule = step.rule

    def mark_allowed(found: Matches) -> Matches:
        """Return the matches that are blocked."""
        is_blocked = _is_blocked(arrays, found)
        allowed = found.where(~is_blocked) if is_blocked.any() else found
        arrays.state[allowed.first_leg] = arrays.state[allowed.leg] = LINKED if rule.link else step.state
        arrays.first_leg[allowed.leg] = allowed.first_leg
        for name, values in allowed.evidence.items():
            arrays.add_evidence(name, allowed.first_leg, values)
        if step.compared and not rule.link:
            differing = allowed.where(step.compared.differ(allowed))
            arrays.state[differing.first_leg] = arrays.state[differing.leg] = _DIFFERING
        return found.where(is_blocked)

    found = rule.find(unmatched)
    blocked = mark_allowed(found)
    if len(blocked.leg):
        # Those rows may still go to other partners. The first legs are tried without the other legs, then the reverse.
        for withheld in (blocked.leg[blocked.leg != blocked.first_leg], blocked.first_leg):
            is_tried = (unmatched.state == UNMATCHED) & ~np.isin(unmatched.position, withheld)
            mark_allowed(rule.find(unmatched.where(is_tried)))
    return len(found.leg) > 0


def _is_blocked(arrays: RowArrays, found: Matches) -> Mask:
    """Mark the matches that join opposite rows of an undone match, or that have no leg from outside one."""
    if arrays.blocked_pairs is None or not len(found.leg):
        return np.zeros(len(found.leg), bool)
    legs = pl.DataFrame(
        {"first": np.tile(found.first_leg, 2), "position": np.concatenate([found.first_leg, found.leg])}
    )
    legs = legs.cast(pl.Int64).unique().with_columns(legs=pl.len().over("first"))
    are_opposite = (pl.col("position") >= arrays.source_rows).n_unique() > 1
    meetings = legs.join(arrays.blocked_pairs, on="position").group_by("first", "group")
    blocked = meetings.agg(is_blocked=are_opposite | (pl.len() == pl.first("legs"))).filter("is_blocked")
    return np.isin(found.first_leg, blocked["first"].to_numpy())


def _group_links(keys: Batch) -> Batch:
    """Take linked rows out of their keys, and make each link a group of its own for the cascade."""
    keys, links = _take_out_groups(keys, LINKED)
    keys.arrays.state[links.position] = UNMATCHED
    return Batch.concat([keys, links])


def _take_out_groups(keys: Batch, state: int) -> tuple[Batch, Batch]:
    """Return the keys without the rows of one state, and those rows in the groups in which a rule found them."""
    arrays = keys.arrays
    rows = np.flatnonzero(arrays.state == state)
    rows = rows.take(sort_order(arrays.first_leg.take(rows)))
    return keys.where(keys.state != state), Batch(arrays, rows, run_starts(arrays.first_leg.take(rows)))


def _list_pairs(groups: Batch) -> OneToOne:
    """Return the positions of the groups that have one row a side."""
    first = groups.starts[np.diff(groups.starts, append=len(groups)) == 2]
    return OneToOne(groups.position.take(first), groups.position.take(first + 1))
