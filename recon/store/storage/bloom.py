"""A Bloom filter, which says of nearly every hash that an index file lacks it, from a fifth of the file's bytes.

The filter is a list of slots, each of two words. A hash's first bits choose its slot, and further bits choose a mask
for each word. The hashes of a file set their masks' bits, so a hash with a bit that is not set is none of them:

    the word        0110 1101
    a mask          0100 1000    It may be there, and the second word is asked.
    another mask    0100 0010    It is not there.

Of a thousand hashes that are not there, about one gets through. Only the first 40 bits of a hash are used.
"""

import functools
import hashlib

import numpy as np
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, run_starts

Words = NDArray[np.uint64]

_HASHES_PER_SLOT = 6
_MASKS, _BITS_PER_MASK = 2**10, 6
_MASK_SHIFTS = (24, 34)  # For each word of a slot, where the ten bits of a hash lie that choose its mask.


def build_filter(hashes: Words) -> Words:
    """Return the filter of some sorted hashes."""
    slots = np.zeros((len(hashes) // _HASHES_PER_SLOT + 1, len(_MASK_SHIFTS)), np.uint64)
    for some in _cut(hashes):
        chosen = _choose_slots(some, len(slots))
        starts = np.flatnonzero(run_starts(chosen))
        for word, shift in enumerate(_MASK_SHIFTS):
            slots[chosen[starts], word] |= np.bitwise_or.reduceat(_choose_masks(some, shift), starts)
    return slots.ravel()


def sift(hashes: Words, words: Words) -> Words:
    """Return those of some hashes that a filter may have, in their order."""
    passed = [hashes[:0]]
    for some in _cut(hashes):
        for word, shift in enumerate(_MASK_SHIFTS):
            places = _choose_slots(some, len(words) // len(_MASK_SHIFTS)) * len(_MASK_SHIFTS) + word
            masks = _choose_masks(some, shift)
            some = some[words.take(places) & masks == masks]
        passed.append(some)
    return np.concatenate(passed)


def _cut(hashes: Words) -> list[Words]:
    """The arrays of so short a slice stay in the processor's cache."""
    return [hashes[at : at + tuning.FILTER_SLICE_ROWS] for at in range(0, len(hashes), tuning.FILTER_SLICE_ROWS)]


def _choose_slots(hashes: Words, slots: int) -> Ints:
    return ((hashes >> 32) * slots >> 32).view(np.int64)


def _choose_masks(hashes: Words, shift: int) -> Words:
    return _make_masks().take(((hashes >> shift) & (_MASKS - 1)).view(np.int64))


@functools.cache
def _make_masks() -> Words:
    """Return words that each have a few bits set. They look random, but are the same in every process."""
    noise = np.frombuffer(hashlib.shake_128().digest(_MASKS * _BITS_PER_MASK), np.uint8).astype(np.uint64)
    return np.bitwise_or.reduce(1 << (noise % 64).reshape(_MASKS, _BITS_PER_MASK), axis=1)
