"""Chooses the pairs in which each row is clearly the other's best: by the nearest day, or by the strongest evidence.

To be clearly the best is to beat every rival by a margin. A narrower win is a tie, and its rows stay unmatched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, run_numbers, run_starts
from recon.matching.scoring import Floats
from recon.matching.window import Window

MARGIN_DAYS = 3
MARGIN_BITS = 2.0  # The evidence must be four times as rare as a rival's.


class Proposals(NamedTuple):
    """Pairs of positions that might be matched. One pair may be proposed several times, on different evidence."""

    source: Ints
    target: Ints
    strength: Floats  # In bits: each one halves the chance of a coincidence.

    @classmethod
    def concat(cls, parts: Sequence["Proposals"]) -> "Proposals":
        empty = cls(np.zeros(0, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.float32))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def where(self, is_kept: Mask) -> "Proposals":
        return Proposals(self.source[is_kept], self.target[is_kept], self.strength[is_kept])


def find_mutually_nearest(is_start: Mask, is_target: Mask, day: Ints, window: Window) -> tuple[Ints, Ints, Ints]:
    """Find the sources and targets that are clearly each other's nearest, among rows sorted by group and day.

    Returns the indexes of those sources, of their targets, and of the rows that are in a tie. For one source on day 0,
    with `days=7`:

    | Targets' days | Distances | Result                                           |
    | ------------- | --------- | ------------------------------------------------ |
    | 1, 4          | 1, 4      | It takes day 1, which wins by 3                  |
    | 1, 3          | 1, 3      | All three rows tie                               |
    | -2, 1         | 4, 1      | It takes day 1, as days backwards count double   |
    | 7, 9          | 7, 9      | They tie, as a rival counts outside the window   |
    | 8             | 8         | Nothing happens, as no pair is within the window |

    Such a pair must be neighbours, and its closest rivals are the rows just before and after each of the two on its
    own side. So each pair has four rivals to beat, however large its group is.
    """
    group = run_numbers(is_start)
    earlier = np.flatnonzero(~is_start[1:] & (is_target[1:] != is_target[:-1]))
    is_backwards = is_target.take(earlier)
    source, target = earlier + is_backwards, earlier + ~is_backwards
    fits = window.holds(day.take(source), day.take(target))
    source, target = source[fits], target[fits]
    own_distance = _distance(day.take(target) - day.take(source))

    # For each side: its rows, the place of each pair's row among them, that row's partner, and the sign of a gap.
    targets_so_far = np.cumsum(is_target)
    sides = [
        (np.flatnonzero(is_target), targets_so_far.take(target) - 1, source, 1),
        (np.flatnonzero(~is_target), source - targets_so_far.take(source), target, -1),
    ]
    is_clear, is_beaten = np.ones(len(source), bool), np.zeros(len(source), bool)
    rivals = []
    for side_rows, place, partner, sign in sides:
        for rival_place in (place - 1, place + 1):
            rival = side_rows.take(rival_place, mode="clip")
            exists = (rival_place >= 0) & (rival_place < len(side_rows)) & (group.take(rival) == group.take(partner))
            advantage = _distance(sign * (day.take(rival) - day.take(partner))) - own_distance
            is_close = exists & (advantage < MARGIN_DAYS)
            is_clear &= ~is_close
            is_beaten |= exists & (advantage <= -MARGIN_DAYS)
            rivals.append((rival, is_close))

    is_tie = ~is_clear & ~is_beaten
    tied = np.concatenate([source[is_tie], target[is_tie], *(rival[is_tie & is_close] for rival, is_close in rivals)])
    # If one row of a bucket is in a tie, they all are.
    bucket = 2 * run_numbers(is_start | run_starts(day)) + is_target
    is_tied_bucket = np.zeros(2 * len(day), bool)
    is_tied_bucket[bucket.take(tied)] = True
    return source[is_clear], target[is_clear], np.flatnonzero(is_tied_bucket.take(bucket))


def _distance(gap: Ints) -> Ints:
    """Count days backwards double, because money reaches the target after it is booked more often than before."""
    return np.maximum(gap, -2 * gap)


def find_mutually_strongest(proposals: Proposals, rows: int) -> tuple[Proposals, Ints]:
    """Find the pairs that clearly beat every other partner of both their rows. Positions are below `rows`.

    Returns each such pair once, at its best strength, and the positions of the rows that are in a tie.

    | Source | Target | Strength | Result                                                |
    | ------ | ------ | -------- | ----------------------------------------------------- |
    | A      | X      | 9        | Chosen                                                |
    | A      | X      | 8        | It is the same pair, and so no rival                  |
    | A      | Y      | 6        | Beaten by 3 bits                                      |
    | B      | Z      | 7        | It wins by only 1 bit, so B, C and Z are in a tie     |
    | C      | Z      | 6        |                                                       |
    """
    source, target, strength = proposals
    # Only the places of the proposed rows are ever looked at, so a few proposals among many rows cost little.
    best_strength, best_partner = np.empty(rows, np.float32), np.empty(rows, np.uint32)
    has_close_rival = np.zeros(rows, bool)
    is_chosen = np.ones(len(source), bool)
    tied = []
    for own, other in ((source, target), (target, source)):
        best_strength[own] = -np.inf
        np.maximum.at(best_strength, own, strength)
        own_best = best_strength.take(own)
        is_best, is_close = strength == own_best, strength > own_best - MARGIN_BITS
        best_partner[own[is_best]] = other[is_best]
        has_close_rival[own[is_close & (best_partner.take(own) != other)]] = True
        is_tie = is_close & has_close_rival.take(own)
        tied += [source[is_tie], target[is_tie]]
        is_chosen &= is_best & ~is_tie

    has_partner = np.zeros(rows, bool)
    has_partner[source[is_chosen]] = True
    chosen = np.flatnonzero(has_partner)
    pairs = Proposals(chosen, best_partner.take(chosen).astype(np.int64), best_strength.take(chosen))
    return pairs, np.concatenate(tied)
