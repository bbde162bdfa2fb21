"""Which few of a pool of amounts add up to a total."""

import functools
import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from recon import tuning
from recon.batch.arrays import Ints
from recon.parallel import parallel_map


class Sums(NamedTuple):
    ways: Ints  # For each total, how many subsets make it.
    members: Ints  # The places in the pool that are in any of those subsets, as bits.


def subsets_of(pool_size: Ints, most_members: Ints | int) -> Ints:
    """How many subsets a search tries."""
    largest = range(int(pool_size.max(initial=0)) + 1), range(1, int(np.max(most_members, initial=0)) + 1)
    counts = np.cumsum([[0, *(math.comb(size, members) for members in largest[1])] for size in largest[0]], axis=1)
    return counts[pool_size, most_members]


def subset_sums(total: Ints, pool: Ints, pool_size: Ints, most_members: Ints) -> Sums:
    """`pool` holds the pools of all totals end to end. Pools of one size are tried together."""
    ways, members = np.zeros(len(total), np.int64), np.zeros(len(total), np.int64)
    start = np.cumsum(pool_size) - pool_size

    def search(task: tuple[int, int, Ints]) -> None:
        size, most, which = task
        amounts = pool.take(start.take(which) + np.arange(size)[:, None])
        sums = np.zeros((1, len(which)), np.int64)
        for smaller, added, bits in _subsets(size, most):
            sums = sums.take(smaller, axis=0) + amounts.take(added, axis=0)
            subset, hit = np.divmod(np.flatnonzero(sums == total.take(which)), len(which))
            np.add.at(ways, which.take(hit), 1)
            np.bitwise_or.at(members, which.take(hit), bits.take(subset))

    tasks = []
    shape = np.where((pool_size > 1) & (most_members > 1), pool_size * 100 + most_members, 0)
    for size, most in (divmod(code, 100) for code in np.unique(shape).tolist() if code):
        which = np.flatnonzero(shape == size * 100 + most)
        at_a_time = max(tuning.SUBSET_SUMS_AT_A_TIME // max(len(bits) for *_, bits in _subsets(size, most)), 16)
        tasks += [(size, most, which[first : first + at_a_time]) for first in range(0, len(which), at_a_time)]
    parallel_map(search, tasks)
    return Sums(ways, members)


@functools.cache
def _subsets(size: int, most_members: int) -> list[tuple[Ints, Ints, Ints]]:
    """For each number of members, every subset as: the one without its last member, that member, and its bits."""
    levels, number_of = [], {0: 0}
    for count in range(1, min(size, most_members) + 1):
        subsets = [(sum(1 << place for place in subset), subset[-1]) for subset in combinations(range(size), count)]
        smaller = [number_of[bits ^ (1 << last)] for bits, last in subsets]
        bits, added = np.array(subsets).T
        levels.append((np.array(smaller), added, bits))
        number_of = {subset: number for number, (subset, _) in enumerate(subsets)}
    return levels
