"""Makes proposals compete for their rows, and gives each the probability that it is true.

A **proposal** is a pair or a group, with a weight: how many times likelier its rows are to belong together than each
to have no partner, in bits. A row can be in one true proposal at most. So for these weights:

| Proposal | Odds  | Probability | Why                                         |
| -------- | ----- | ----------- | ------------------------------------------- |
| A with X | 99    | 0.99        | It has no rival.                            |
| B with Y | 1,000 | 0.5         | C fits Y as well.                           |
| C with Y | 1,000 | 0.5         |                                             |
| D with Z | 1,000 | 0.99        | E fits Z as well, but is needed by W.       |
| E with Z | 1,000 | 0.01        |                                             |
| E with W | 10^5  | 0.99        |                                             |

Belief propagation works that out: each row tells each of its proposals how much the others want it. That is exact along
chains like the one above, but too sure where proposals form a ring, as when two rows could swap partners. So each
winner is then also weighed directly against every rival, and against every swap.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts, sort_order
from recon.matching.narrative.text import UInt64s, mix
from recon.parallel import cached

Doubles = NDArray[np.float64]

_MAX_ROUNDS = 40
_SETTLED_BITS = 0.05
_MAX_BITS = 900.0  # A double holds no more.


class Outcome(NamedTuple):
    probability: Doubles
    is_best: Mask  # The winners, of which no two have a row in common.
    rivalry: Doubles  # For a winner, how likely its rivals are together, as a multiple of its own probability.


@dataclass(frozen=True)
class Contest:
    """Proposals as their legs: each of a proposal's rows beside that proposal's number, in order of proposal."""

    proposal: Ints
    row: Ints

    @cached
    def starts(self) -> Ints:
        return np.flatnonzero(run_starts(self.proposal))

    @cached
    def signature(self) -> UInt64s:
        """A number for each proposal that only its rows decide: the sum of their hashes."""
        return np.add.reduceat(mix(self.row + 1), self.starts)

    def add_up(self, values: Doubles | Mask) -> Doubles:
        """Sum a value of the legs for each proposal."""
        return sum_by(self.proposal, values, len(self.starts))

    def decide(self, weight: Doubles) -> Outcome:
        if not len(weight):
            return Outcome(np.zeros(0), np.zeros(0, bool), np.zeros(0))
        weight = np.clip(weight, -_MAX_BITS, _MAX_BITS).astype(np.float64)
        row = self._dense_row
        belief = self._propagate(weight)
        # Of proposals that are believed equally, the first stands for all, and the others are its rivals.
        rank = np.empty(len(weight), np.int64)
        rank[np.argsort(-belief, kind="stable")] = np.arange(len(weight))
        first = np.full(len(row), len(weight))
        np.minimum.at(first, row, rank.take(self.proposal))
        is_best = self.add_up(first.take(row) != rank.take(self.proposal)) == 0

        rival, winner, odds = self._weigh_rivals(weight, is_best)
        rivalry = sum_by(winner, odds, len(weight))
        direct = 1 / (1 + np.exp2(-weight) + rivalry)
        believed = probability_of(belief)
        probability = np.where(is_best, np.minimum(believed, direct), believed)
        # What a winner has lost goes to its rivals, and no rival has more than its winner leaves.
        gained, left = np.ones(len(weight)), np.ones(len(weight))
        np.minimum.at(gained, rival, odds * probability.take(winner))
        np.minimum.at(left, rival, 1 - probability.take(winner))
        probability[rival] = np.minimum(np.maximum(believed, gained), left)[rival]
        return Outcome(probability, is_best, rivalry)

    @cached
    def _by_row(self) -> Ints:
        return sort_order(self.row)

    @cached
    def _dense_row(self) -> Ints:
        row = np.empty(len(self.row), np.int64)
        row[self._by_row] = run_numbers(run_starts(self.row.take(self._by_row)))
        return row

    def _propagate(self, weight: Doubles) -> Doubles:
        """Return each proposal's weight, less the price of its rows: what their other proposals would give for them."""
        proposal, row = self.proposal.take(self._by_row), self._dense_row.take(self._by_row)
        # All of a proposal's rows answer at once, so each takes only its share of a step.
        step = np.minimum(1.4 / np.bincount(proposal), 0.7).take(proposal)
        price, belief = np.zeros(len(row)), weight.copy()
        legs = np.arange(len(row))  # Those of the rows whose prices may still move.
        for _ in range(_MAX_ROUNDS):
            own = proposal.take(legs)
            change = _price_rows(belief.take(own) + price.take(legs), run_starts(row.take(legs))) - price.take(legs)
            has_moved = np.abs(change) > _SETTLED_BITS
            change *= step.take(legs)
            price[legs] += change
            np.subtract.at(belief, own, change)

            is_moving, is_stirred = np.zeros(len(weight), bool), np.zeros(row[-1] + 1, bool)
            is_moving[own[has_moved]] = True
            is_stirred[row[is_moving.take(proposal)]] = True
            legs = np.flatnonzero(is_stirred.take(row))
            if not len(legs):
                break
        return belief

    def _weigh_rivals(self, weight: Doubles, is_best: Mask) -> tuple[Ints, Ints, Doubles]:
        """List each loser beside each winner that it would displace, with the odds of that change."""
        row, is_winning = self._dense_row, is_best.take(self.proposal)
        holder = np.full(len(row), -1)
        holder[row[is_winning]] = self.proposal[is_winning]
        is_wanted = ~is_winning & (holder.take(row) >= 0)
        meetings = np.sort(self.proposal[is_wanted].astype(np.int64) << 32 | holder.take(row[is_wanted]))
        meetings = meetings[run_starts(meetings)]
        rival, winner = meetings >> 32, meetings & 0xFFFFFFFF
        bits = weight - np.bincount(rival, np.maximum(weight, 0).take(winner), len(weight))

        # The rows that a rival would set free may be a proposal too. A sum of hashes finds it.
        signature = self.signature
        freed = -signature
        np.add.at(freed, rival, signature.take(winner))
        order = np.argsort(signature)
        other = order.take(np.searchsorted(signature.take(order), freed), mode="clip")
        is_swap = (signature.take(other) == freed) & (weight.take(other) > 0)
        bits += np.where(is_swap, weight.take(other) - 1, 0)  # Both halves of a swap are listed, so each counts half.
        return rival, winner, np.exp2(np.minimum(bits.take(rival) - np.minimum(weight, 0).take(winner), 60))


def _price_rows(bits: Doubles, is_start: Mask) -> Doubles:
    """Given what each leg bids for its row, return what the row's other legs bid together. Both are in bits."""
    bid, row = np.exp2(np.minimum(bits, _MAX_BITS)), run_numbers(is_start).astype(np.intp)
    # The highest bid is kept out of the sum, or taking it off again would leave only rounding errors.
    highest = np.maximum.reduceat(bid, np.flatnonzero(is_start)).take(row)
    is_highest = bid == highest
    lower = bid * ~is_highest
    others = np.bincount(row, lower).take(row) - lower
    others += (np.bincount(row, is_highest).take(row) - is_highest) * highest
    price: Doubles = np.log2(1 + others)
    return price


def sum_by(group: Ints, values: Doubles | Mask, groups: int) -> Doubles:
    """Sum values by group. The sums are floats even if there are no values, which NumPy's own are not."""
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


def probability_of(bits: Doubles) -> Doubles:
    return 1 / (1 + np.exp2(-np.clip(bits, -_MAX_BITS, _MAX_BITS), dtype=np.float64))
