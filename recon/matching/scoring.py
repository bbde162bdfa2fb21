"""What the rules without a shared key have in common: they ask one model, in `narrative/`, which rows belong together.

The model is fitted once, to the rows that are unmatched when the first such rule runs. Each rule then takes those of
its proposals that fit the rule's options. So a rule never takes rows that are likelier to belong elsewhere, even if
only a later rule could match them there.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.errors import ReconError
from recon.matching.amounts import Fee, Number, Tolerance, parse_number
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Pairs
from recon.matching.narrative.compete import probability_of
from recon.matching.narrative.habits import Expectations
from recon.matching.narrative.learnt import Learnt, count_usual_days
from recon.matching.narrative.model import Model, Verdicts
from recon.matching.narrative.proposals import Proposals
from recon.matching.rule import Matches, Rule
from recon.matching.window import Days
from recon.schema import WEIGHTS

Shared = Literal["digits", "text", "nothing"]

YEAR_DAYS = 365
MIN_LEAD = 2.3  # Whatever `min_score` is, a match must be so many times as likely as all its rivals together.
_MIN_PROBABILITY_IN_A_TIE = 0.02


@dataclass
class _Fitted:
    """A model, with its verdicts on the rows that are still to be had."""

    model: Model
    is_left: Mask  # By row of its books.
    contested: Verdicts


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScoredRule(Rule):
    """A rule that weighs evidence, because its rows share no key.

    Args:
        shared: What rows must have in common: `"digits"`, `"text"` (digits or part of a name), or `"nothing"`.
        min_score: From 0 to 1. A match's `score` is the probability that its rows belong together.
    """

    days: Days = 7
    shared: Shared = "nothing"
    min_score: Number = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= parse_number(self.min_score, "min_score") <= 1:
            raise ReconError(f"min_score must be from 0 to 1, not {self.min_score}.")

    @property
    def is_keyed(self) -> bool:
        return False

    @property
    def evidence(self) -> tuple[str, ...]:
        return ("score", *WEIGHTS)

    def last_partner_day(self, day: Ints, is_target: bool, learnt: Learnt | None = None) -> Ints:
        """A window of a year leaves the lag to the model. A row then waits as long as these books' rows usually do."""
        last_day = super().last_partner_day(day, is_target)
        if self.window.seen_from(is_target).latest < YEAR_DAYS:
            return last_day
        return np.minimum(last_day, day + count_usual_days(learnt, is_target))

    def last_pending_day(self, unmatched: Batch) -> Ints:
        learnt = next(iter(unmatched.arrays.learnt), None)
        as_source, as_target = (self.last_partner_day(unmatched.day, side, learnt) for side in (False, True))
        return np.where(unmatched.is_target, as_target, as_source)

    def _fit(self, unmatched: Batch, fee: Fee | None = None, tolerance: Tolerance | None = None) -> _Fitted:
        """Return the run's model, fitting it to these rows if no rule before has expected the same of them."""
        lag = min(max(0, self.window.earliest), self.window.latest)
        expected = Expectations(lag, None if tolerance is None or tolerance.allows_any else tolerance)
        arrays, key = unmatched.arrays, (Model, repr(fee), expected)
        if key not in arrays.rule_cache:
            model = Model.fit(Books.read(unmatched, fee), expected)
            arrays.rule_cache[key] = _Fitted(model, np.ones(len(model.books), bool), model.contested)
            arrays.learnt[:] = arrays.learnt or [Learnt.of(model)]
        fitted: _Fitted = arrays.rule_cache[key]

        # Rows that another kind of rule has taken are rivals no more, which may decide a tie.
        is_left = unmatched.as_mask().take(fitted.model.books.position)
        if not np.array_equal(is_left, fitted.is_left):
            every = fitted.model.contested
            left = every.select(every.proposals.lies_within(is_left))
            fitted.is_left, fitted.contested = is_left, Verdicts.reach(left.proposals, left.weights)
        return fitted

    def _fits_options(self, books: Books, proposals: Proposals) -> Mask:
        """Mark the proposals that this rule could take. Each rule adds its own demands on sizes and amounts."""
        pairs = proposals.pairs
        fits = self.window.holds(books.day.take(pairs.source), books.day.take(pairs.target))
        return proposals.has_all(fits & has_in_common(books, pairs, self.shared))

    def _take_likely(self, unmatched: Batch, fitted: _Fitted) -> Matches:
        """Match the proposals that fit the options and are likely enough, and leave a note on those that tie."""
        books, evident, contested = fitted.model.books, fitted.model.evident, fitted.contested
        is_likely, fits = self._is_likely(contested), self._fits_options(books, contested.proposals)
        fits &= contested.proposals.lies_within(fitted.is_left)
        unmatched.arrays.add_note(books.position.take(self._find_ties(fitted, fits, is_likely)), "ambiguous")

        is_taken = evident.proposals.lies_within(fitted.is_left) & self._is_likely(evident)
        if is_taken.any():
            is_taken &= self._fits_options(books, evident.proposals)
        found = [evident.select(is_taken), contested.select(is_likely & fits)]
        for verdicts in found:
            fitted.is_left[verdicts.proposals.contest.row] = False
        return Matches.concat([list_matches(books, verdicts) for verdicts in found])

    def _is_likely(self, verdicts: Verdicts) -> Mask:
        probability, is_best, rivalry = verdicts.outcome
        is_clear = is_best & (rivalry <= 1 / MIN_LEAD) & ~verdicts.weights.is_vetoed
        return is_clear & (probability >= float(self.min_score))

    def _find_ties(self, fitted: _Fitted, fits: Mask, is_likely: Mask) -> Ints:
        """Find the rows of the proposals that would be taken but for their rivals, and the rows of those rivals."""
        verdicts = fitted.contested
        contest = verdicts.proposals.contest

        def touch(is_marked: Mask) -> Mask:
            has_row = np.zeros(len(fitted.is_left), bool)
            has_row[contest.row[is_marked.take(contest.proposal)]] = True
            return contest.add_up(has_row.take(contest.row)) > 0

        is_open = (verdicts.outcome.probability >= _MIN_PROBABILITY_IN_A_TIE) & ~touch(is_likely)
        is_open &= (verdicts.weights.total > 0) | fits
        is_held_back = is_open & fits & (probability_of(verdicts.weights.total) >= min(float(self.min_score), 0.8))
        is_held_back &= ~verdicts.weights.is_vetoed
        return contest.row[(is_open & touch(is_held_back)).take(contest.proposal)]


def list_matches(books: Books, verdicts: Verdicts) -> Matches:
    """Make a match of each proposal, with its score and its weights."""
    proposals, weights = verdicts.proposals, verdicts.weights
    contest = proposals.contest
    position = books.position.take(contest.row)
    first_leg = np.minimum.reduceat(position, contest.starts).take(contest.proposal)
    is_further = position != first_leg
    values = [verdicts.outcome.probability, weights.number, weights.name, weights.date, weights.amount]
    evidence = {
        name: it.take(contest.proposal[is_further]).astype(np.float32)
        for name, it in zip(("score", *WEIGHTS), values, strict=True)
    }
    return Matches(first_leg[is_further], position[is_further], evidence)


def has_in_common(books: Books, pairs: Pairs, shared: Shared) -> Mask:
    if shared == "nothing":
        return np.ones(len(pairs), bool)
    shares = pairs.shares_digits | books.words.is_number.take(pairs.token)
    return shares | books.words.is_name.take(pairs.token) if shared == "text" else shares


def has_both_sides(rows: Batch) -> bool:
    return bool(rows.is_target.any() and not rows.is_target.all())
