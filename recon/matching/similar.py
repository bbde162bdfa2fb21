"""One source row against one target row, without a shared reference."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, in_long_run, run_starts, sort_order
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.amounts import Number, capped_sum
from recon.matching.candidates import Boxes, Candidates, Points
from recon.matching.chance import USUAL_SPREAD, Odds, chance_of_amount, rows_per_day, score_of, widest_deviation
from recon.matching.clear import MARGIN_BITS, Proposals, clearly_nearest, clearly_strongest
from recon.matching.comparing import AmountRule
from recon.matching.reasons import for_closest_pair
from recon.matching.rule import NO_ROWS, Matches
from recon.matching.scored import Scored
from recon.matching.tokens import Clues, Floats, Lexicon, narrowed
from recon.parallel import parallel_map

MOST_CANDIDATES_PER_CLUE = 16
_LEAST_FOR_A_SPREAD = 4
_ROUNDS = 4  # A match takes rivals away from other rows, which may then be clear.
# Where each row has a better clue that points elsewhere, they probably name different parties.
_MOST_CONTRADICTION_BITS = 8.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Similar(Scored, AmountRule):
    """Matches rows of equal amount and near date that are each other's clear choice. Matches carry a `score`.

    The rarest clue that two rows share in reference and description decides; among equals, the nearer date.
    """

    min_score: Number = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keys or self.exchange:
            raise ReconError("Similar takes neither on nor rates. Use Pair where rows share a key.")

    def find(self, open_rows: Batch) -> Matches:
        search = _Search(self, open_rows)
        found: list[Matches] = []
        while len(found) < _ROUNDS and (not found or len(found[-1].first_leg)):
            found.append(search.round())
        open_rows.arrays.add_note(search.tied, "ambiguous")
        return Matches.concat(found)

    def why_not(self, sources: pl.DataFrame, targets: pl.DataFrame) -> str:
        def faults(source: pl.DataFrame, target: pl.DataFrame) -> list[str | None]:
            return [self.why_amounts_differ(source, target), self.window.why_not(source["date"][0], target["date"][0])]

        weak = {"digits": "no rare digits in common", "text": "too little text in common"}.get(
            self.shared, "too weak a likeness"
        )
        return for_closest_pair(sources, targets, faults) or f"{weak}, or another row fits about as well"


class _Search:
    def __init__(self, rule: Similar, open_rows: Batch) -> None:
        self.rule, self.arrays, self.lexicon = rule, open_rows.arrays, Lexicon.of(open_rows)
        self.is_open = open_rows.as_mask()
        self.telling = self.lexicon.telling(self.is_open) if rule.shared == "nothing" else self.lexicon.strongest
        self.clues = self.lexicon.among(self.is_open, rule.shared)
        self.ledger = np.zeros(self.arrays.valid_rows, np.uint32)
        self.tied: Ints = NO_ROWS
        amount, sources = self.arrays.amount[: self.arrays.valid_rows], self.arrays.source_rows
        if rule.expected_fee:
            amount = np.concatenate(
                [rule.expected_fee.deducted_from(amount[:sources], self.arrays.scale), amount[sources:]]
            )
        self.amount = amount  # Of sources, the amount expected.

    def round(self) -> Matches:
        ledgers = Batch.by_scope(self.arrays, self.is_open)
        self.density = rows_per_day(ledgers)
        self.ledger[ledgers.position] = ledgers.code
        clues = list(self.clues)
        if self.rule.shared == "nothing":  # The clue that all rows have.
            clues.append(Clues(ledgers, np.zeros(len(ledgers), np.float32)))
        pairs, chance = self._near_amounts(clues) if self.rule.slack else self._equal_amounts(clues)
        is_likely = chance <= self.rule.most_chance
        pairs = pairs.where(is_likely)
        self.is_open[pairs.source] = self.is_open[pairs.target] = False
        if len(pairs.source):
            self.clues = narrowed(self.clues, self.is_open)
        return Matches(pairs.source, pairs.target, {"score": score_of(chance[is_likely])})

    def _equal_amounts(self, clues: list[Clues]) -> tuple[Proposals, Odds]:
        """Each clue proposes the clearly nearest rows among those that share it and an amount."""
        shared = np.zeros(self.arrays.valid_rows, np.float32)  # The best clue shared with any row of that amount.
        parts = parallel_map(self._nearest_with_clue, clues)
        for _, position, weight, _ in parts:
            np.maximum.at(shared, position, weight)
        proposals = _joined([part[0] for part in parts])
        rivalled = np.maximum(shared.take(proposals.source), shared.take(proposals.target)) - MARGIN_BITS
        pairs, tied = clearly_strongest(proposals.where(proposals.strength > rivalled), self.arrays.valid_rows)
        self.tied = np.concatenate([tied, *(part[3] for part in parts)])
        return pairs, self._chance(pairs)

    def _nearest_with_clue(self, clues: Clues) -> tuple[Proposals, Ints, Floats, Ints]:
        clues = clues.bare()
        position = clues.rows.position
        ledger, amount, day = self.ledger.take(position), self.amount.take(position), self.arrays.day.take(position)
        order = sort_order(clues.rows.code, ledger, amount, day)
        is_start = clues.rows.is_start | run_starts(ledger.take(order), amount.take(order))
        order, is_start = order[in_long_run(is_start)], is_start[in_long_run(is_start)]
        groups, weight = Batch(self.arrays, position.take(order), is_start), clues.weight.take(order)
        source, target, tied = clearly_nearest(is_start, groups.is_target, day.take(order), self.rule.window)
        has_both = ((groups.count(groups.is_target) > 0) & (groups.count(~groups.is_target) > 0)).take(groups.code)
        proposals = Proposals(groups.position.take(source), groups.position.take(target), weight.take(source))
        return proposals, groups.position[has_both], weight[has_both], groups.position.take(tied)

    def _near_amounts(self, clues: list[Clues]) -> tuple[Proposals, Odds]:
        """Each clue proposes all rows that share it and are near enough to count, if only as rivals."""
        parts = parallel_map(self._near_with_clue, clues)
        proposals = _joined([part[0] for part in parts])
        chance = self._chance(proposals)
        pairs, self.tied = clearly_strongest(
            proposals._replace(strength=-np.log2(chance, dtype=np.float32)), self.arrays.valid_rows
        )
        if self.rule.link:  # Equal amounts were for the rules that match to decide.
            pairs = pairs.where(self.amount.take(pairs.source) != self.amount.take(pairs.target))
        is_over_limit = np.zeros(self.arrays.valid_rows, bool)
        is_over_limit[np.concatenate([NO_ROWS, *(part[1] for part in parts)])] = True
        is_over_limit[proposals.source] = False
        self.arrays.add_note(np.flatnonzero(is_over_limit), "limit_reached")
        return pairs, np.exp2(-pairs.strength, dtype=np.float64)

    def _near_with_clue(self, clues: Clues) -> tuple[Proposals, Ints]:
        clues = clues.bare()
        rows, window = clues.rows, self.rule.window
        source, target = rows.position[~rows.is_target], rows.position[rows.is_target]
        amount, day, weight = (
            self.amount.take(source),
            self.arrays.day.take(source),
            _beyond_amounts(clues)[~rows.is_target],
        )
        lowest, highest = self.rule.allowed(amount, self.arrays.scale)
        odds = self.rule.most_chance * np.exp2(weight + MARGIN_BITS) / np.maximum(self.density.take(source), 1e-9)
        reach = widest_deviation(amount, odds)
        lowest, highest = np.maximum(lowest, capped_sum(amount, -reach)), np.minimum(highest, capped_sum(amount, reach))
        candidates = Candidates(
            Points(
                [rows.code[rows.is_target], self.ledger.take(target)],
                self.arrays.day.take(target),
                self.amount.take(target),
            ),
            Boxes(
                [rows.code[~rows.is_target], self.ledger.take(source)],
                window.first(day),
                window.last(day),
                lowest,
                highest,
            ),
            window.width,
        )
        is_within_limit = candidates.counts <= MOST_CANDIDATES_PER_CLUE
        box, point = candidates.listed(is_within_limit)
        return Proposals(source.take(box), target.take(point), weight.take(box)), source[~is_within_limit]

    def _chance(self, pairs: Proposals) -> Odds:
        source, target, strength = pairs
        days = 2.0 * np.abs(self.arrays.day.take(target) - self.arrays.day.take(source)) + 1
        amount = self.amount.take(source)
        chance = chance_of_amount(amount, self.amount.take(target) - amount, self.arrays.scale)
        chance = np.maximum(chance, self.lexicon.amount_share.take(source) * (self.amount.take(target) == amount))
        elsewhere = np.minimum(self.lexicon.strongest.take(source), self.lexicon.strongest.take(target))
        elsewhere = np.where(strength != 0, elsewhere, np.minimum(self.telling.take(source), self.telling.take(target)))
        contradiction = np.clip(2 * (elsewhere - strength), 0, _MOST_CONTRADICTION_BITS)
        return chance * days * self.density.take(source) * np.exp2(contradiction - strength)


def _beyond_amounts(clues: Clues) -> Floats:
    """A clue's weight, less what it says about amounts: rows that say "payroll" are all of a size."""
    code, size = clues.rows.code, np.log(np.maximum(np.abs(clues.rows.amount), 1))
    rows = np.bincount(code)
    spread = np.sqrt(np.bincount(code, (size - (np.bincount(code, size) / rows).take(code)) ** 2) / rows)
    bits = np.where(rows >= _LEAST_FOR_A_SPREAD, np.log2(USUAL_SPREAD / np.clip(spread, 0.05, USUAL_SPREAD)), 0)
    return clues.weight - bits.astype(np.float32).take(code)


def _joined(parts: list[Proposals]) -> Proposals:
    empty = Proposals(NO_ROWS.astype(np.uint32), NO_ROWS.astype(np.uint32), np.zeros(0, np.float32))
    return Proposals(*map(np.concatenate, zip(empty, *parts, strict=True)))
