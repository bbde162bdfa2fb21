"""Fits the model to the books: the steps from rows to proposals with probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from recon.batch.arrays import Ints, Mask, release_pool, run_firsts, run_starts, sort_order
from recon.matching.narrative.books import Books
from recon.matching.narrative.candidates import find_candidates, find_evident_pairs
from recon.matching.narrative.compare import Name, Number
from recon.matching.narrative.compete import Doubles, Outcome, probability_of
from recon.matching.narrative.differences import has_recurring_rate
from recon.matching.narrative.groups import drop_repeats, propose_groups
from recon.matching.narrative.habits import Expectations, Habits, Known, Tally, Weights
from recon.matching.narrative.namesakes import find_namesakes
from recon.matching.narrative.proposals import Proposals

_MIN_EVIDENT_BITS = 12.0
_MIN_BITS_TO_COMPETE = -8.0
_MIN_BITS_TO_KEEP = -14.0  # A proposal this weak is not weighed again as the habits change.
_MIN_PAIRS_TO_SKIP_A_PASS = 50_000  # So many evident pairs show the lags and the words well enough on their own.
_MAX_ROUNDS = 8
_STEADY_SHARE = 0.05
_MAX_PROPOSALS_TO_GO_ON = 200_000
_SURE = 0.98
_LATER_CLAIM_BITS = 8.0
_MAX_DAYS_TO_A_DUPLICATE = 20  # A later one may be the next month's payment.


@dataclass(frozen=True)
class Verdicts:
    """Proposals, with their weights and with how they fared against one another."""

    proposals: Proposals
    weights: Weights
    outcome: Outcome

    @classmethod
    def reach(cls, proposals: Proposals, weights: Weights) -> "Verdicts":
        return cls(proposals, weights, proposals.contest.decide(weights.decisive))

    def select(self, is_kept: Mask) -> "Verdicts":
        outcome = Outcome(*(column[is_kept] for column in self.outcome))  # type: ignore[arg-type]
        return Verdicts(self.proposals.select(is_kept), self.weights.select(is_kept), outcome)


@dataclass(frozen=True)
class Model:
    books: Books
    habits: Habits
    known: Tally  # Of the evident pairs.
    evident: Verdicts  # Pairs that have no rival.
    contested: Verdicts

    @classmethod
    def fit(cls, books: Books, expected: Expectations, earlier: Tally | None = None, keep_all: bool = False) -> "Model":
        """Learn the habits and weigh the proposals in turn, each from the other: expectation-maximisation.

        `earlier` is what other rows of the same books have shown. With `keep_all`, even hopeless pairs are listed.
        """
        earlier = earlier or Tally.empty()
        evident = _settle_evident_pairs(books, expected, earlier, _MIN_EVIDENT_BITS if not keep_all else np.inf)
        is_open = np.ones(len(books), bool)
        is_open[evident.pairs.source] = is_open[evident.pairs.target] = False
        release_pool()
        fit = _Fit(books, evident, earlier, expected)

        rows = np.flatnonzero(is_open)
        has_habits = len(evident) >= _MIN_PAIRS_TO_SKIP_A_PASS
        if not has_habits:
            fit.learn(fit.propose_pairs(rows), rounds=2, is_first=True)
        fit.drop_noise()
        fit.learn(fit.propose_pairs(rows), rounds=1 + has_habits)
        for _ in range(2):
            pairs = fit.proposals.select(fit.proposals.size == 1)
            fit.learn(Proposals.concat(pairs, fit.propose_groups(is_open)), rounds=2 - has_habits)
        if keep_all:
            fit.learn(Proposals.concat(fit.propose_pairs(rows), fit.proposals.select(fit.proposals.size > 1)), rounds=0)

        release_pool()
        books, habits = fit.books, fit.habits
        weights = habits.weigh(books, evident, np.ones(len(evident)))
        unrivalled = Outcome(probability_of(weights.total), np.ones(len(evident), bool), np.zeros(len(evident)))
        contested = fit.weigh()
        _veto_namesakes(books, evident, weights)
        _veto_namesakes(books, fit.proposals, contested)
        is_kept = (contested.total > _MIN_BITS_TO_COMPETE) | keep_all
        verdicts = Verdicts.reach(fit.proposals.select(is_kept), contested.select(is_kept))
        return cls(books, habits, fit.known.tally, Verdicts(evident, weights, unrivalled), verdicts)


def _settle_evident_pairs(books: Books, expected: Expectations, earlier: Tally, min_bits: float) -> Proposals:
    """Most rows have one plain partner. Setting those aside first keeps the wider search small."""
    found = Proposals.of_pairs(books, *find_evident_pairs(books))
    pairs = found.pairs
    is_plain = (pairs.number == Number.SAME) | ((pairs.name == Name.SAME) & (pairs.number == Number.NONE))
    tally = earlier + Tally.count(books, pairs, is_plain.astype(np.float64))
    weights = Habits.assume(books, tally, int(is_plain.sum()), expected).weigh(books, found, is_plain * 1.0)
    return found.select(is_plain & (weights.total >= min_bits))


def _veto_namesakes(books: Books, proposals: Proposals, weights: Weights) -> None:
    """Veto them in place. This is asked of the likely proposals only, so it waits until the habits are learnt."""
    are_namesakes = find_namesakes(books, proposals, weights.decisive > 0)
    weights.is_vetoed[are_namesakes] = True
    proposals.pairs.name[proposals.spread(are_namesakes)] = Name.WEAK


class _Fit:
    """The habits, and the probabilities of the proposals, as they stand between rounds."""

    def __init__(self, books: Books, evident: Proposals, earlier: Tally, expected: Expectations) -> None:
        self.books, self.evident, self.has_groups = books, evident, False
        tally = earlier + Tally.count(books, evident.pairs, np.ones(len(evident)))
        self.known = Known(tally, len(evident), evident.pairs.select(evident.pairs.name <= Name.OTHERS))
        self.habits = Habits.assume(books, tally, len(evident), expected)
        self.proposals, self.probability = evident.select(np.zeros(len(evident), bool)), np.zeros(0)
        self.is_vetoed = np.zeros(0, bool)

    @property
    def usual_lag(self) -> int:
        return self.habits.tally.find_lag(0.5) if self.habits.tally.lags.sum() > 3 else self.habits.expected.lag

    def propose_pairs(self, rows: Ints) -> Proposals:
        deductions = [deduction for deduction, _ in self.habits.differences.list_deductions()]
        return Proposals.of_pairs(self.books, *find_candidates(self.books, rows, self.usual_lag, deductions))

    def learn(self, proposals: Proposals, rounds: int, is_first: bool = False) -> None:
        """Go at least so many rounds, and on while the number of rows without a partner still moves.

        A pair that is doubted teaches nothing, and so stays doubted. The first pass is therefore hopeful: it keeps the
        guess that most rows have a partner, and gives even odds to the pairs that fall short by a recurring rate.
        """
        self.proposals, self.probability = proposals, self._carry_over(proposals)
        for done in range(1, _MAX_ROUNDS + 1 if rounds else 0):
            before = self.habits.alone
            weights = self.weigh()
            total = self._raise_recurring_rates(weights) if is_first else weights.total
            is_kept = total > _MIN_BITS_TO_KEEP
            self.proposals = proposals = self.proposals.select(is_kept)
            total, self.is_vetoed = total[is_kept], weights.is_vetoed[is_kept]
            del weights
            competes = total > _MIN_BITS_TO_COMPETE
            if not self.has_groups:  # A part of a group would be taken for a pair that differs by much.
                competes &= proposals.differs_by_under(0.25)
            rivals = proposals.select(competes)
            probability = rivals.contest.decide(total[competes]).probability
            habits = self.habits.relearn(self.books, rivals, probability, self.known)
            if is_first:
                habits = replace(habits, sizes=self.habits.sizes, alone=self.habits.alone)
            self.habits = habits
            self.probability = np.zeros(len(proposals))
            self.probability[competes] = probability
            is_steady = np.abs(np.log(self.habits.alone / before)).max() < _STEADY_SHARE
            if done >= rounds and (is_steady or len(proposals) > _MAX_PROPOSALS_TO_GO_ON):
                break

    def weigh(self) -> Weights:
        weights = self.habits.weigh(self.books, self.proposals, self.probability)
        return weights._replace(date=weights.date - _LATER_CLAIM_BITS * _is_later_claim(self.books, self.proposals))

    def _raise_recurring_rates(self, weights: Weights) -> Doubles:
        proposals = self.proposals
        total, at = weights.total, np.flatnonzero(weights.number + weights.name + weights.date > 0)
        at = at[has_recurring_rate(proposals.source_total.take(at), proposals.target_total.take(at), self.books.scale)]
        total[at] = np.maximum(total.take(at), 0)
        return total

    def _carry_over(self, proposals: Proposals) -> Doubles:
        """Return the probability at which each of these proposals is in the habits' counts."""
        is_counted = self.probability > 1e-3
        counted = np.append(self.proposals.select(is_counted).contest.signature, np.uint64(0))
        order, signature = np.argsort(counted), proposals.contest.signature
        place = order.take(np.searchsorted(counted.take(order), signature), mode="clip")
        own: Doubles = np.append(self.probability[is_counted], [0]).take(place) * (counted.take(place) == signature)
        return own

    def drop_noise(self) -> None:
        sure = Proposals.concat(self.evident, self.proposals.select(self.probability > 0.5)).pairs
        self.books = replace(self.books, words=self.books.words.without_noise(sure.source, sure.target))

    def propose_groups(self, is_open: Mask) -> Proposals:
        """Keep the groups that are not ruled out, and look for more among the rows that are not sure of a partner."""
        proposals, is_sure = self.proposals, (self.probability > _SURE) & ~self.is_vetoed
        is_free = is_open.copy()
        is_free[proposals.select(is_sure & proposals.is_balanced).contest.row] = False
        near = proposals.select(is_sure & proposals.differs_by_under(0.05))
        partner, hubs, members = np.full(len(self.books), -1), near.spread(near.hub), near.members
        partner[members], partner[hubs] = hubs, members
        found, self.has_groups = propose_groups(self.books, self.habits, is_free, partner), True
        return drop_repeats(Proposals.concat(proposals.select((proposals.size > 1) & (self.probability > 1e-4)), found))


def _is_later_claim(books: Books, proposals: Proposals) -> Mask:
    """Of the rows that cite one row with its whole amount, the first is its partner, and later ones are duplicates."""
    first = proposals.pairs.select(proposals.starts)
    claim = np.flatnonzero((proposals.size == 1) & proposals.is_balanced & (first.number == Number.SAME))
    source, target = first.source.take(claim), first.target.take(claim)
    is_later = np.zeros(len(proposals), bool)
    for cited, citing in ((source, target), (target, source)):
        _, same_row, claims = np.unique(citing, return_inverse=True, return_counts=True)
        day: Ints = books.day.take(citing)
        order = sort_order(cited, day)
        earliest = order.take(run_firsts(run_starts(cited.take(order))))
        days_later = day.take(order) - day.take(earliest)
        is_repeat = (days_later > 0) & (days_later <= _MAX_DAYS_TO_A_DUPLICATE)
        is_later[claim.take(order)] |= is_repeat & (claims.take(same_row.take(order)) == 1)
    return is_later
