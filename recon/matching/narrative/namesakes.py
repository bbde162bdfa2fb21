"""Finds the **namesakes**: two rows that name different parties, although their names have a word in common.

Rows are namesakes if each has a name of its own, and all that they share is of one of two kinds. A **listed** word is a
trade, a purpose or a month. A **second** word directly follows the row's only other unlisted one, as a surname does, or
a trade that no list has.

| Source             | Target         | Namesakes | Why                                    |
| ------------------ | -------------- | --------- | -------------------------------------- |
| Acme Roofing       | ZENITH ROOFING | Yes       |                                        |
| Hotel Adler        | HOTEL KRONE    | Yes       |                                        |
| Anna Miller        | JOHN MILLER    | Yes       |                                        |
| Acme Roofing       | AMCE ROOFING   | No        | Their own names are alike.             |
| Roofing repairs    | ZENITH ROOFING | No        | The source has no name of its own.     |
| Adobe subscription | PAYPAL ADOBE   | No        | In the source, Adobe is no second word. |

A party's own name is no commoner than its trade, unless the other side knows it too. So `TENANT`, which one side has
before twenty surnames, is not taken for one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, slice_pairs
from recon.matching.narrative.proposals import Proposals
from recon.matching.narrative.text import LISTED, OWN, SECOND, Names
from recon.matching.narrative.vocabulary import list_items
from recon.parallel import parallel_map

Starts = NDArray[np.uint32]

_VOWELS = sum(1 << letter % 32 for letter in b"AEIOU")


def find_namesakes(books: Books, proposals: Proposals, is_likely: Mask) -> Mask:
    """Mark the likely proposals that no number supports, and whose rows are all namesakes."""
    pairs, names = proposals.pairs, books.names
    at = np.flatnonzero(proposals.spread(is_likely) & (pairs.name >= Name.WEAK) & ~pairs.shares_digits)
    at = at[~books.words.is_number.take(pairs.token.take(at))]
    first = np.insert(np.cumsum(names.per_row, dtype=np.int64), 0, 0)

    def screen(part: Ints) -> Ints:
        return part[_Meetings.of(first, pairs.source.take(part), pairs.target.take(part)).share_no_name(names)]

    at = np.concatenate(parallel_map(screen, [at[part] for part in slice_pairs(len(at))]))
    are_namesakes = np.zeros(len(pairs), bool)
    if len(at):
        meetings = _Meetings.of(first, pairs.source.take(at), pairs.target.take(at))
        sides = np.split(names.start, [first[books.source_rows]])
        are_namesakes[at] = meetings.have_other_names(names, *map(np.sort, sides))
    return proposals.has_all(are_namesakes)


class _Meetings(NamedTuple):
    """Each name of a pair's source beside each of its target's."""

    pairs: int
    pair: Ints
    ours: Ints
    theirs: Ints

    @classmethod
    def of(cls, first: Ints, source: Ints, target: Ints) -> "_Meetings":
        pair_of_ours, ours = list_items(first, source)
        at, theirs = list_items(first, target.take(pair_of_ours))
        return cls(len(source), pair_of_ours.take(at), ours.take(at), theirs)

    def has_any(self, which: Mask | Ints) -> Mask:
        return np.bincount(self.pair[which], minlength=self.pairs) > 0

    def share_no_name(self, names: Names) -> Mask:
        """Mark the pairs that share a word, but none that is either row's own name."""
        same = np.flatnonzero(names.start.take(self.ours) == names.start.take(self.theirs))
        is_own = (names.role.take(self.ours.take(same)) == OWN) | (names.role.take(self.theirs.take(same)) == OWN)
        return self.has_any(same) & ~self.has_any(same[is_own])

    def have_other_names(self, names: Names, source_starts: Starts, target_starts: Starts) -> Mask:
        """Mark the pairs whose rows both have own names, of which none are alike. Each side's starts are in order."""
        one, other = names.start.take(self.ours), names.start.take(self.theirs)
        our_role, their_role = names.role.take(self.ours), names.role.take(self.theirs)
        are_own = (our_role == OWN) & (their_role == OWN)
        for start, here, opposite in ((one, source_starts, target_starts), (other, target_starts, source_starts)):
            count, shared_count = _count_in(here, start), np.zeros(self.pairs, np.int64)
            np.maximum.at(shared_count, self.pair, count * (one == other))
            are_own &= (count <= shared_count.take(self.pair) + 1) | (count <= 2 * _count_in(opposite, start))
        may_agree = (our_role != LISTED) & (their_role != LISTED) & ((our_role != SECOND) | (their_role != SECOND))
        return self.has_any(are_own) & ~self.has_any(may_agree & _are_alike(one, other))


def _count_in(ordered: Starts, sought: Starts) -> Ints:
    return np.searchsorted(ordered, sought, "right") - np.searchsorted(ordered, sought)


def _are_alike(one: Starts, other: Starts) -> Mask:
    """Say whether the starts of two words may be one word's: `ACME` and `CAME` or `ACNE`, or `BAKE` and `BKR`."""
    letters = (start.astype("<u4").view(np.uint8).reshape(-1, 4) % 32 for start in (one, other))
    ours, theirs = (np.bitwise_or.reduce(np.uint32(1) << it, axis=1) for it in letters)
    differing = np.bitwise_count(ours ^ theirs)
    lacks_vowels = (ours & _VOWELS == 0) | (theirs & _VOWELS == 0)
    is_near = (differing <= 2) | (lacks_vowels & (np.bitwise_count(ours & theirs) >= 2))
    are_alike: Mask = (differing == 0) | (is_near & (one & 255 == other & 255))
    return are_alike
