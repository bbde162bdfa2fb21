"""Pairs that are the clear choice at both ends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts
from recon.matching.window import Window

MARGIN_DAYS = 3
MARGIN_BITS = 2.0


class Proposals(NamedTuple):
    source: Ints
    target: Ints
    strength: NDArray[np.float32]  # In bits.

    def where(self, is_kept: Mask) -> "Proposals":
        return Proposals(self.source[is_kept], self.target[is_kept], self.strength[is_kept])


def clearly_nearest(is_start: Mask, is_target: Mask, day: Ints, window: Window) -> tuple[Ints, Ints, Ints]:
    """Among rows sorted by group and day: sources and targets that are each other's nearest by a margin.

    Only neighbours are compared, however large the group. Also returns the rows that are in a tie.
    """
    group = run_numbers(is_start)
    earlier = np.flatnonzero(~is_start[1:] & (is_target[1:] != is_target[:-1]))
    is_backwards = is_target.take(earlier)
    source, target = earlier + is_backwards, earlier + ~is_backwards
    fits = window.holds(day.take(source), day.take(target))
    source, target = source[fits], target[fits]
    own = _distance(day.take(target) - day.take(source))

    is_clear, is_beaten, tied = np.ones(len(own), bool), np.zeros(len(own), bool), []
    targets_so_far = np.cumsum(is_target)
    for rows, place, partner, sign in (
        (np.flatnonzero(is_target), targets_so_far.take(target) - 1, source, 1),
        (np.flatnonzero(~is_target), source - targets_so_far.take(source), target, -1),
    ):
        for step in (-1, 1):
            rival = rows.take(place + step, mode="clip")
            exists = (place + step >= 0) & (place + step < len(rows)) & (group.take(rival) == group.take(partner))
            lead = _distance(sign * (day.take(rival) - day.take(partner))) - own
            is_clear &= ~exists | (lead >= MARGIN_DAYS)
            is_beaten |= exists & (lead <= -MARGIN_DAYS)
            tied.append((rival, exists & (lead < MARGIN_DAYS)))
    is_tie = ~is_clear & ~is_beaten
    in_ties = np.concatenate([source[is_tie], target[is_tie], *(rival[is_tie & is_close] for rival, is_close in tied)])
    # Rows of one side and day are all in a tie if one is.
    cell = 2 * run_numbers(is_start | run_starts(day)) + is_target
    is_in_tie = np.zeros(2 * len(day), bool)
    is_in_tie[cell.take(in_ties)] = True
    return source[is_clear], target[is_clear], np.flatnonzero(is_in_tie.take(cell))


def _distance(gap: Ints) -> Ints:
    """Money reaches the target after it is booked more often than before, so days backwards count double."""
    return np.maximum(gap, -2 * gap)


def clearly_strongest(proposals: Proposals, rows: int) -> tuple[Proposals, Ints]:
    """The proposals that beat, by a margin, every other partner of both their rows; and the rows that tie."""
    source, target, strength = proposals
    # Only the places of these rows are ever looked at, so a few proposals among many rows cost little.
    best, partner, is_tied = np.empty(rows, np.float32), np.empty(rows, np.uint32), np.zeros(rows, bool)
    in_ties, stands = [], np.ones(len(source), bool)
    for own, other in ((source, target), (target, source)):
        best[own] = -np.inf
        np.maximum.at(best, own, strength)
        own_best = best.take(own)
        is_best, is_close = strength == own_best, strength > own_best - MARGIN_BITS
        partner[own[is_best]] = other[is_best]
        is_tied[own[is_close & (partner.take(own) != other)]] = True
        in_tie = is_close & is_tied.take(own)
        in_ties += [source[in_tie], target[in_tie]]
        stands &= is_best & ~in_tie
    is_chosen = np.zeros(rows, bool)
    is_chosen[source[stands]] = True
    chosen = np.flatnonzero(is_chosen)
    return Proposals(chosen, partner.take(chosen).astype(np.int64), best.take(chosen)), np.concatenate(in_ties)
