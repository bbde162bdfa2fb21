"""Compares the text of pairs of rows: how their numbers relate, and how far their names agree."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from recon import tuning
from recon.batch.arrays import Ints, Mask
from recon.matching.narrative.books import Books
from recon.matching.narrative.text import ALONE, MAX_DIGITS, WHOLE_CHAIN, UInt64s
from recon.matching.narrative.vocabulary import CountedNumbers, Floats
from recon.parallel import parallel_map


class Number(IntEnum):
    """How the numbers of two rows relate. Of several relations, the last one here counts."""

    NONE = 0
    UNLIKE = 1  # AP-1041 and TX-1377: they may be of one series, but have different words before them.
    OTHER = 2  # CHQ 1041 and CHECK 1377.
    NEXT = 3  # 1041 and 1042: one of the last two digits differs, which may be a slip or the next cheque.
    SLIP = 4  # 58213 and 52813, 5823, 59213 or 8213.
    SAME_SHORT = 5  # Up to three digits, or only the key.
    SAME = 6


class Name(IntEnum):
    """How the words of two rows relate."""

    NONE = 0  # They share nothing, and one has only payment words.
    STRANGERS = 1  # They share nothing, though both have names.
    OTHERS = 2  # They share nothing, and each has a name that other rows of the other side have.
    WEAK = 3  # They share under a third of what either could share, or only a common word.
    PARTLY = 4
    SAME = 5  # They share over two thirds of what one of them could share.


_MIN_BITS_RARER = 2
_MIN_BITS_APART = 3
_MIN_SLIP_DIGITS = 4
_MIN_LONG_DIGITS = 4


@dataclass(frozen=True)
class Pairs:
    """Pairs of a source row and a target row, with what their texts have in common."""

    source: Ints
    target: Ints
    number: Ints  # A `Number`.
    number_bits: Floats  # How rare it is for a row to have the same number, or one a slip away.
    name: Ints  # A `Name`.
    token: Ints  # The rarest word token that they share, or 0.

    @classmethod
    def compare(cls, books: Books, source: Ints, target: Ints) -> "Pairs":
        def compare_slice(part: slice) -> Pairs:
            rows = source[part], target[part]
            return cls(*rows, *_compare_numbers(books.numbers, *rows), *_compare_names(books, *rows))

        return cls.concat(*parallel_map(compare_slice, slice_pairs(len(source))))

    @classmethod
    def concat(cls, *parts: "Pairs") -> "Pairs":
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def select(self, which: Ints | Mask | slice) -> "Pairs":
        return Pairs(*(getattr(self, column.name)[which] for column in fields(self)))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def shares_digits(self) -> Mask:
        return self.number >= Number.SLIP


def slice_pairs(count: int) -> list[slice]:
    """Cut so many pairs or proposals into slices that stay in the cache. There is always one."""
    return [slice(start, start + tuning.PAIR_SLICE_PAIRS) for start in range(0, max(count, 1), tuning.PAIR_SLICE_PAIRS)]


def _compare_names(books: Books, source: Ints, target: Ints) -> tuple[Ints, Ints]:
    words = books.words
    ours, theirs, is_shared = words.find_shared(source, target)
    name = np.zeros(len(source), np.int8)
    name[books.has_name.take(source) & books.has_name.take(target)] = Name.STRANGERS
    name[words.names_a_party.take(source) & words.names_a_party.take(target)] = Name.OTHERS

    sharing, token = np.flatnonzero(is_shared.any(axis=0)), np.zeros(len(source), np.int32)
    ours, theirs, is_shared = ours.take(sharing, axis=1), theirs.take(sharing, axis=1), is_shared.take(sharing, axis=1)
    our_bits = words.bits.take(ours)
    share = (our_bits * is_shared).sum(axis=0) / np.minimum(our_bits.sum(axis=0), words.bits.take(theirs).sum(axis=0))
    # Tokens are numbered by rarity. A payment word counts only where nothing else is shared.
    rank = ours + (words.is_payment_word.take(ours) * np.int32(2**30))
    token[sharing] = np.where(is_shared, rank, np.iinfo(np.int32).max).min(axis=0) % 2**30
    # A payment word or a trade in common does not make up for names that differ.
    rarest = np.minimum(our_bits[0], words.bits.take(theirs[0]))
    is_telling = (share > 1 / 3) | (words.bits.take(token[sharing]) > rarest - _MIN_BITS_RARER)
    is_name, without = words.is_name.take(token[sharing]), name[sharing]
    is_payment_word = words.is_payment_word.take(token[sharing])
    counts = np.where(without == Name.OTHERS, is_name & is_telling, (without == Name.NONE) | ~is_payment_word)
    # What is much commoner than one row's own name is only a trade or a first name.
    own_name = np.maximum(our_bits[0], words.bits.take(theirs[0]))
    is_apart = words.bits.take(token[sharing]) < own_name - _MIN_BITS_APART
    name[sharing[counts]] = np.where(is_apart, Name.WEAK, Name.WEAK + (share > 1 / 3) + (share > 2 / 3))[counts]
    token[sharing[~counts]] = 0
    return name, token


def _compare_numbers(numbers: CountedNumbers, source: Ints, target: Ints) -> tuple[Ints, Floats]:
    """Compare each number of a pair's source with each of its target's."""
    pair_of_ours, our_numbers = numbers.of_rows(source)
    ours_at, theirs = numbers.of_rows(target.take(pair_of_ours))
    pair, ours = pair_of_ours.take(ours_at), our_numbers.take(ours_at)
    relation, bits = np.zeros(len(source), np.int8), np.zeros(len(source), np.float32)

    every = numbers.all
    is_same = numbers.key.take(ours) == numbers.key.take(theirs)
    same_pair, same = pair[is_same], ours[is_same]
    is_short = (every.length.take(same) != 0) & (every.length.take(same) < _MIN_LONG_DIGITS)
    np.maximum.at(relation, same_pair, (Number.SAME - is_short).astype(np.int8))
    np.maximum.at(bits, same_pair, numbers.bits.take(same))

    # Parts of two chains may agree although the chains do not: 55000 48120 00324 is not 55000 48120 00316.
    is_settled = np.zeros(len(source), bool)
    is_settled[same_pair[(every.place.take(same) != 1) | (every.place.take(theirs[is_same]) == ALONE)]] = True
    left = np.flatnonzero(~is_settled.take(pair))
    pair, ours, theirs = pair.take(left), ours.take(left), theirs.take(left)
    are_chains = (every.place.take(ours) == WHOLE_CHAIN) & (every.place.take(theirs) == WHOLE_CHAIN)
    left = np.flatnonzero(are_chains | (relation.take(pair) == Number.NONE))
    pair, ours, theirs = pair.take(left), ours.take(left), theirs.take(left)

    found = _relate(numbers, ours, theirs)
    relation[pair[found > Number.UNLIKE]] = Number.NONE
    np.maximum.at(relation, pair, found)
    is_near = found >= Number.NEXT
    ours, theirs = ours[is_near], theirs[is_near]
    slips = np.maximum(numbers.slips.take(ours), numbers.slips.take(theirs))
    np.maximum.at(
        bits, pair[is_near], np.minimum(numbers.bits.take(ours), numbers.bits.take(theirs)) - np.log2(1 + slips)
    )
    return relation, bits


def _relate(numbers: CountedNumbers, ours: Ints, theirs: Ints) -> Ints:
    """Say how unequal numbers relate, from the digits that they have in common at their starts and at their ends."""
    every = numbers.all
    one, other = every.digits.take(ours), every.digits.take(theirs)
    our_length, their_length = every.length.take(ours), every.length.take(theirs)
    shorter, longer = np.minimum(our_length, their_length), np.maximum(our_length, their_length)
    differing = one ^ other
    end = (np.bitwise_count(~differing & (differing - np.uint64(1))) >> 2).astype(np.int8)
    start = _count_leading_zeros(_align_left(one, our_length) ^ _align_left(other, their_length))
    start, end = np.minimum(start, shorter), np.minimum(end, shorter)

    is_as_long = (shorter == longer) & (shorter > 0)
    is_changed = is_as_long & (start + end == longer - 1)
    at = (4 * end).astype(np.uint64)
    two, other_two = one >> at & 255, other >> at & 255
    is_swapped = is_as_long & (start + end == longer - 2) & (two == (other_two >> 4 | (other_two & 15) << 4))
    is_dropped = (longer == shorter + 1) & (start + end >= shorter)
    is_cut = (shorter < longer) & ((end == shorter) | ((start == shorter) & (shorter > _MIN_SLIP_DIGITS)))
    is_slip = (shorter >= _MIN_SLIP_DIGITS) & (is_changed | is_swapped | is_dropped | is_cut)
    # The last digits of a long number that belongs to no series can only differ by a slip.
    is_serial = (longer < 8) | (numbers.slips.take(ours) > 0.1) | (every.place.take(ours) != ALONE)
    is_next = is_changed & (end < 2) & (longer > 1) & (is_serial | (len(every.row) < 100))

    our_label, their_label = every.label.take(ours), every.label.take(theirs)
    labels_differ = (our_label != their_label) & (our_label != 0) & (their_label != 0)
    is_other = is_as_long & ((start > 0) | ((our_label == their_label) & (our_label != 0)))
    relations = [Number.NEXT, Number.SLIP, Number.UNLIKE, Number.OTHER]
    return np.select([is_next, is_slip, is_other & labels_differ, is_other], relations).astype(np.int8)


def _align_left(digits: UInt64s, length: Ints) -> UInt64s:
    return digits << (4 * (MAX_DIGITS - length)).astype(np.uint64)


def _count_leading_zeros(digits: UInt64s) -> Ints:
    """Count the zero digits that lead a number of 16."""
    _, bits = np.frexp((digits & ~(digits >> 1)).astype(np.float64))  # No run of ones is left that could round up.
    return ((64 - bits) >> 2).astype(np.int8)
