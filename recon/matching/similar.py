"""The rule that matches one source row with one target row without a shared key, by amount, day and text.

It works in rounds of three steps:

1. Each token **proposes** pairs among the rows that have it. With `shared="nothing"`, so does one more token, of
   weight 0, that every row has.
2. The pairs that are clearly the strongest of both their rows are chosen (`mutual_best.py`).
3. Those that reach `min_score` are matched. That takes rivals away from other rows, which the next round may decide.

Without a tolerance, a token proposes the rows of one amount that are clearly each other's nearest in days, at the
strength of its weight. So text decides first, and days only among rows with the same text. For these rows of 80.00:

| Row | Day | Text            | Proposed in round 1                   | Result                          |
| --- | --- | --------------- | ------------------------------------- | ------------------------------- |
| S1  | 0   | Harbour Freight | With T2 by HARB and HARBOURF, at 7.7  | Matched with T2 in round 1      |
| S2  | 3   | Rent            | Not at all, as T1 and T2 are as near  | Matched with T1 in round 2      |
| T1  | 2   | CARD 12         | Not at all, as S1 and S2 are as near  |                                 |
| T2  | 5   | HARBOUR FRE     | With S1                               |                                 |

With a tolerance, a token proposes all rows whose amounts and days are near enough, and a pair's strength is that of
all its evidence together.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, in_long_run, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.errors import ReconError
from recon.matching.amounts import Number, saturating_add
from recon.matching.mutual_best import MARGIN_BITS, Proposals, find_mutually_nearest, find_mutually_strongest
from recon.matching.range_search import Boxes, Points, RangeSearch
from recon.matching.rule import NO_ROWS, AmountRule, Matches, explain_closest_pair
from recon.matching.scoring import (
    USUAL_AMOUNT_SPREAD,
    Chances,
    Floats,
    ScoredRule,
    chance_of_amount,
    other_side_rows_per_day,
    score_of,
    widest_deviation,
)
from recon.matching.token_index import TokenGroups, TokenIndex, keep_rows
from recon.parallel import parallel_map

MAX_CANDIDATES_PER_TOKEN = 16  # Under a tolerance, a token that gives a source more proposes none of them.
_MAX_ROUNDS = 4
_MAX_CONTRADICTION_BITS = 8.0
_MIN_ROWS_FOR_A_SPREAD = 4
_MIN_SPREAD = 0.05

_WHY_TOO_WEAK = {
    "digits": "no rare digits in common",
    "text": "too little text in common",
    "nothing": "too weak a likeness",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Similar(ScoredRule, AmountRule):
    """Matches rows of equal amount and near date that are each other's clear choice. Matches carry a `score`.

    The rarest token that two rows share in reference and description decides; among equals, the nearer date.
    """

    kind: ClassVar[str] = "similar"

    min_score: Number = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keys or self.exchange_rates:
            raise ReconError("Similar takes neither on nor rates. Use Pair where rows share a key.")

    def find(self, unmatched: Batch) -> Matches:
        arrays, index, is_unmatched = unmatched.arrays, TokenIndex.of(unmatched), unmatched.as_mask()
        # Only under shared="nothing" can a pair share no token, which is when this weight is used.
        expected_weight = index.expected_weight(is_unmatched) if self.shared == "nothing" else index.best_weight
        token_groups = index.select_groups(is_unmatched, self.shared)
        amount = self._amounts_to_compare(arrays)

        found = []
        for _ in range(_MAX_ROUNDS):
            scope_groups = Batch.by_scope(arrays, is_unmatched)
            scope_group = np.zeros(arrays.valid_rows, np.uint32)
            scope_group[scope_groups.position] = scope_groups.code
            rows_per_day = other_side_rows_per_day(scope_groups)
            proposers = list(token_groups)
            if self.shared == "nothing":
                proposers.append(TokenGroups(scope_groups, np.zeros(len(scope_groups), np.float32)))

            this_round = _Round(self, arrays, index, amount, expected_weight, scope_group, rows_per_day)
            choose = this_round.choose_near_amounts if self.tolerance_bounds else this_round.choose_equal_amounts
            pairs, chance, tied = choose(proposers)
            scores_enough = chance <= self.max_chance
            if not scores_enough.any():
                break
            pairs = pairs.where(scores_enough)
            found.append(Matches(pairs.source, pairs.target, {"score": score_of(chance[scores_enough])}))
            is_unmatched[pairs.source] = is_unmatched[pairs.target] = False
            token_groups = keep_rows(token_groups, is_unmatched)
        arrays.add_note(tied, "ambiguous")  # Only the last round's ties are still ties.
        return Matches.concat(found)

    def _amounts_to_compare(self, arrays: RowArrays) -> Ints:
        """Return, by position, the amount expected of each source and the actual amount of each target."""
        amount = arrays.amount[: arrays.valid_rows]
        if not self.expected_fee:
            return amount
        sources, targets = np.split(amount, [arrays.source_rows])
        return np.concatenate([self.expected_fee.deduct_from(sources, arrays.scale), targets])

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        def reasons_of(source: pl.DataFrame, target: pl.DataFrame) -> list[str | None]:
            return [self._why_amounts_differ(source, target), self.window.why_not(source["date"][0], target["date"][0])]

        reasons = explain_closest_pair(sources, targets, reasons_of)
        return reasons or f"{_WHY_TOO_WEAK[self.shared]}, or another row fits about as well"


class _Choice(NamedTuple):
    """The pairs that a round chose, the chance of each, and the positions of the rows that tied."""

    pairs: Proposals
    chance: Chances
    tied: Ints


class _NearestByToken(NamedTuple):
    """What one slice of tokens says about rows of equal amounts."""

    proposals: Proposals
    tied: Ints
    # The rows that share a token and an amount with any row of the other side, each beside that token's weight.
    sharing: Ints
    sharing_weight: Floats


@dataclass(frozen=True)
class _Round:
    """One round of the search. Its arrays are indexed by position."""

    rule: Similar
    arrays: RowArrays
    index: TokenIndex
    amount: Ints  # For a source, this is the amount expected.
    expected_weight: Floats
    scope_group: Ints
    rows_per_day: Floats  # Of the other side's rows that are still unmatched.

    def choose_equal_amounts(self, proposers: list[TokenGroups]) -> _Choice:
        parts = parallel_map(self._propose_nearest_days, proposers)
        proposals = Proposals.concat([part.proposals for part in parts])

        # A rare token may propose nothing, because its rows tie or are too far apart. It still shows where a row's
        # partner is, so a much commoner token must not pair that row with another.
        best_shared = np.zeros(self.arrays.valid_rows, np.float32)
        for part in parts:
            np.maximum.at(best_shared, part.sharing, part.sharing_weight)
        best_of_either = np.maximum(best_shared.take(proposals.source), best_shared.take(proposals.target))
        proposals = proposals.where(proposals.strength > best_of_either - MARGIN_BITS)

        pairs, tied = find_mutually_strongest(proposals, self.arrays.valid_rows)
        return _Choice(pairs, self._estimate_chance(pairs), np.concatenate([tied, *(part.tied for part in parts)]))

    def _propose_nearest_days(self, tokens: TokenGroups) -> _NearestByToken:
        """Split each token's rows by scope group and amount, and propose those that are mutually nearest."""
        tokens = tokens.without_cache()
        position = tokens.rows.position
        scope_group, amount = self.scope_group.take(position), self.amount.take(position)
        day = self.arrays.day.take(position)
        order = sort_order(tokens.rows.code, scope_group, amount, day)
        is_start = tokens.rows.is_start | run_starts(scope_group.take(order), amount.take(order))
        has_company = in_long_run(is_start)
        order, is_start = order[has_company], is_start[has_company]

        position, weight = position.take(order), tokens.weight.take(order)
        groups = Batch(self.arrays, position, is_start)
        source, target, tied = find_mutually_nearest(is_start, groups.is_target, day.take(order), self.rule.window)
        proposals = Proposals(position.take(source), position.take(target), weight.take(source))
        has_both_sides = (groups.count(groups.is_target) > 0) & (groups.count(~groups.is_target) > 0)
        is_sharing = has_both_sides.take(groups.code)
        return _NearestByToken(proposals, position.take(tied), position[is_sharing], weight[is_sharing])

    def choose_near_amounts(self, proposers: list[TokenGroups]) -> _Choice:
        parts = parallel_map(self._propose_near_amounts, proposers)
        proposals = Proposals.concat([proposals for proposals, _ in parts])
        strength = -np.log2(self._estimate_chance(proposals), dtype=np.float32)
        pairs, tied = find_mutually_strongest(proposals._replace(strength=strength), self.arrays.valid_rows)
        if self.rule.link:  # Rows of equal amounts were for the rules that match to decide, and those said no.
            pairs = pairs.where(self.amount.take(pairs.source) != self.amount.take(pairs.target))

        # A source has reached the limit only if no rarer token gave it a proposal.
        is_over_limit = np.zeros(self.arrays.valid_rows, bool)
        is_over_limit[np.concatenate([NO_ROWS, *(over_limit for _, over_limit in parts)])] = True
        is_over_limit[proposals.source] = False
        self.arrays.add_note(np.flatnonzero(is_over_limit), "limit_reached")
        return _Choice(pairs, np.exp2(-pairs.strength, dtype=np.float64), tied)

    def _propose_near_amounts(self, tokens: TokenGroups) -> tuple[Proposals, Ints]:
        """Propose all rows of a token that are near enough to count. Also return the sources that have too many."""
        tokens = tokens.without_cache()
        rows, window, is_target = tokens.rows, self.rule.window, tokens.rows.is_target
        source, target = rows.position[~is_target], rows.position[is_target]
        amount, day = self.amount.take(source), self.arrays.day.take(source)
        weight = _discount_for_like_amounts(tokens)[~is_target]

        # The tolerance is narrowed to the amounts that could reach min_score, or come within the margin of a pair that
        # does. So a common token looks only at very near amounts, which keeps it within the limit.
        rows_per_day = np.maximum(self.rows_per_day.take(source), 1e-9)
        reach = widest_deviation(amount, self.rule.max_chance * np.exp2(weight + MARGIN_BITS) / rows_per_day)
        lowest, highest = self.rule.allowed_range(amount, self.arrays.scale)
        lowest = np.maximum(lowest, saturating_add(amount, -reach))
        highest = np.minimum(highest, saturating_add(amount, reach))

        source_group = [rows.code[~is_target], self.scope_group.take(source)]
        target_group = [rows.code[is_target], self.scope_group.take(target)]
        points = Points(target_group, self.arrays.day.take(target), self.amount.take(target))
        boxes = Boxes(source_group, window.first_day(day), window.last_day(day), lowest, highest)
        in_range = RangeSearch.locate(points, boxes, window.width)
        is_within_limit = in_range.count() <= MAX_CANDIDATES_PER_TOKEN
        box, point = in_range.list_points(is_within_limit)
        return Proposals(source.take(box), target.take(point), weight.take(box)), source[~is_within_limit]

    def _estimate_chance(self, pairs: Proposals) -> Chances:
        """Estimate how many unrelated targets would fit each source as well, where `strength` is the token's weight.

        It is the product of these factors. The example is 125.00 on both sides, 2 days apart, and scores 0.9938.

        | Factor                                            | Example                                |
        | ------------------------------------------------- | -------------------------------------- |
        | The chance that one amount is as close            | 0.002                                  |
        | The days that are as near                         | 5, from -2 to +2                       |
        | The other side's rows on each day                 | 10                                     |
        | The chance that one row has the token             | 1/64, for a weight of 6                |
        | A penalty if both rows have a rarer token as well | 4, if the lesser of those weighs 7     |
        """
        source, target, weight = pairs
        amount, target_amount = self.amount.take(source), self.amount.take(target)
        as_close = chance_of_amount(amount, target_amount - amount, self.arrays.scale)
        as_recurring = np.where(target_amount == amount, self.index.amount_frequency.take(source), 0)
        days = 2.0 * np.abs(self.arrays.day.take(target) - self.arrays.day.take(source)) + 1

        # Where each row has a rarer token that points elsewhere, the two probably name different parties.
        best = np.minimum(self.index.best_weight.take(source), self.index.best_weight.take(target))
        expected = np.minimum(self.expected_weight.take(source), self.expected_weight.take(target))
        elsewhere = np.where(weight != 0, best, expected)
        contradiction = np.clip(2 * (elsewhere - weight), 0, _MAX_CONTRADICTION_BITS)
        unrelated_rows = np.maximum(as_close, as_recurring) * days * self.rows_per_day.take(source)
        return unrelated_rows * np.exp2(contradiction - weight)


def _discount_for_like_amounts(tokens: TokenGroups) -> Floats:
    """Return each token's weight, less what it already says about amounts.

    Rows that say "payroll" are all of about one size, so among them a near amount is no further evidence. A token loses
    one bit for each halving of its amounts' spread below the usual one.
    """
    code, log_size = tokens.rows.code, np.log(np.maximum(np.abs(tokens.rows.amount), 1))
    rows = np.bincount(code)
    mean = np.bincount(code, log_size) / rows
    spread = np.sqrt(np.bincount(code, (log_size - mean.take(code)) ** 2) / rows)
    bits = np.log2(USUAL_AMOUNT_SPREAD / np.clip(spread, _MIN_SPREAD, USUAL_AMOUNT_SPREAD))
    discount = np.where(rows >= _MIN_ROWS_FOR_A_SPREAD, bits, 0).astype(np.float32)
    return tokens.weight - discount.take(code)
