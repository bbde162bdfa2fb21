"""Counts how many rows of each side have each word token and each number. The rarer one is, the more it says."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, Mask, ranges, run_firsts, run_numbers, run_starts, sort_in_place, sort_order
from recon.matching.narrative.text import ACCOUNT, PAYMENT_WORD, ROW_BITS, Numbers, UInt64s, hash_token, mix
from recon.parallel import cached, parallel_map

Floats = NDArray[np.float32]

MAX_TOKENS_PER_ROW = 8  # The rarest count.
UNSEEN_ROWS = 30  # Small books are taken as part of larger ones, so that a word in one row of three is still rare.
_UNSEEN_ROWS_WITH_A_PAYMENT_WORD = 10
_MIN_BITS = 0.5  # A token that says less is dropped.
_MIN_NAME_BITS = 2.0
_MIN_ROWS_OF_AN_ACCOUNT = 3  # A number on so many rows of both sides stands for a party, not for a payment.
_MIN_PAIRS_TO_JUDGE_A_TOKEN = 4
_SLIPS_PER_NUMBER = 40  # About so many numbers of a full series are one slip away from any one of them.
_ROW_MASK = np.uint64(2**ROW_BITS - 1)


class Sides(NamedTuple):
    """Tells the side and the scope of a row, and how many rows each side of its scope has."""

    source_rows: int
    scope: Ints  # By row.
    rows_in_scope: Ints  # By side and scope.

    def rarity(self, row: Ints, sources: Ints, targets: Ints) -> Floats:
        """Return the bits that a token says, which `row` and so many rows of each side have."""
        rows = self.rows_in_scope[:, self.scope.take(row)] + UNSEEN_ROWS
        # The pair in question accounts for one row a side, so a token that only it has is rarer than it looks.
        share = np.maximum((np.maximum(sources, 1) - 0.9) / rows[0], (np.maximum(targets, 1) - 0.9) / rows[1])
        bits: Floats = -np.log2(share).astype(np.float32)
        return bits


@dataclass(frozen=True)
class Words:
    """The word tokens that both sides have. They are numbered from 1, the rarest first, and 0 stands for none."""

    tokens: NDArray[np.int32]  # One line for each row, with its rarest tokens in order.
    bits: Floats  # By token.
    kind: Ints  # By token: PAYMENT_WORD, ACCOUNT or 0.

    @classmethod
    def count(cls, entries: UInt64s, sides: Sides) -> "Words":
        sort_in_place(entries)
        # Each cut is moved back to the first entry of its token, so that no token is parted.
        cuts = np.unique(np.searchsorted(entries, entries[:: tuning.TOKEN_SLICE_TOKENS] & ~_ROW_MASK))
        parts = parallel_map(lambda part: _count_slice(part, sides), np.split(entries, cuts[1:]))
        bits, kind = np.concatenate([part.bits for part in parts]), np.concatenate([part.kind for part in parts])
        order = np.argsort(-bits, kind="stable")
        number = np.empty(len(order), np.uint64)
        number[order] = np.arange(1, len(order) + 1)

        # The entries' memory is used again, for each row above its token's number.
        kept = first = 0
        for part in parts:
            entries[kept : kept + len(part.row)] = part.row.astype(np.uint64) << 32
            entries[kept : kept + len(part.row)] |= np.repeat(number[first : first + len(part.bits)], part.entries)
            kept, first = kept + len(part.row), first + len(part.bits)
        tokens = _keep_rarest(entries[:kept], len(sides.scope))
        return cls(tokens, np.insert(bits.take(order), 0, 0), np.insert(kind.take(order), 0, 0))

    @cached
    def is_payment_word(self) -> Mask:
        return np.equal(self.kind, PAYMENT_WORD)

    @cached
    def is_number(self) -> Mask:
        """Marks the tokens that are numbers which recur, as an account's does."""
        return np.equal(self.kind, ACCOUNT)

    @cached
    def is_name(self) -> Mask:
        """Marks the tokens that are rare enough to name a party."""
        return ~self.is_payment_word & (self.bits >= _MIN_NAME_BITS)

    @cached
    def names_a_party(self) -> Mask:
        """Marks the rows with a name that the other side has too."""
        return np.not_equal(self.is_name.take(self.tokens).view(np.uint64).ravel(), 0)  # A line is eight bytes.

    def find_shared(self, source: Ints, target: Ints) -> tuple[Ints, Ints, Mask]:
        """Return the tokens of each pair's source and of its target, a line for each place, and mark shared ones."""
        ours, theirs = (np.ascontiguousarray(self.tokens.take(rows, axis=0).T) for rows in (source, target))
        is_shared = np.zeros(ours.shape, bool)
        for token in theirs:
            is_shared |= ours == token
        return ours, theirs, is_shared & (ours != 0)

    def without_noise(self, source: Ints, target: Ints) -> "Words":
        """Drop the tokens that these true pairs seldom repeat, such as the ledger's `Fees` and the bank's `FEE`."""
        ours, theirs, is_shared = self.find_shared(source, target)
        seen = [np.bincount(tokens.ravel(), minlength=len(self.bits)) for tokens in (ours, theirs)]
        repeated = np.bincount(ours[is_shared], minlength=len(self.bits))
        fewer, more = np.minimum(*seen), np.maximum(*seen)
        is_noise = (more >= _MIN_PAIRS_TO_JUDGE_A_TOKEN) & (repeated < np.maximum(fewer / 4 + 0.5, more / 20))
        is_noise[0] = False
        tokens = self.tokens.copy()
        changed = np.unique(np.flatnonzero(is_noise.take(tokens)) // MAX_TOKENS_PER_ROW)
        lines = np.where(is_noise.take(tokens[changed]), 0, tokens[changed])
        tokens[changed] = np.take_along_axis(lines, np.argsort(lines == 0, axis=1, kind="stable"), axis=1)
        return replace(self, tokens=tokens)


class _CountedSlice(NamedTuple):
    bits: Floats
    kind: Ints
    entries: Ints  # How many of `row` belong to each token.
    row: Ints


def _count_slice(entries: UInt64s, sides: Sides) -> _CountedSlice:
    entries = entries[run_starts(entries)]  # A row that has a token twice counts once.
    starts = np.flatnonzero(run_starts(entries >> ROW_BITS))
    row, both = (entries & _ROW_MASK).astype(np.int32), np.diff(starts, append=len(entries))
    targets = np.add.reduceat(row >= sides.source_rows, starts, dtype=np.int64)
    sources = both - targets
    kind = (entries.take(starts) >> ROW_BITS & 3).astype(np.int8)
    is_payment_word = kind == PAYMENT_WORD
    unseen = is_payment_word * _UNSEEN_ROWS_WITH_A_PAYMENT_WORD
    bits = sides.rarity(row.take(starts), sources + unseen, targets + unseen)
    is_kept = (sources > 0) & (targets > 0) & (bits >= _MIN_BITS)
    return _CountedSlice(bits[is_kept], kind[is_kept], both[is_kept], row[np.repeat(is_kept, both)])


def _keep_rarest(row_and_token: UInt64s, rows: int) -> NDArray[np.int32]:
    tokens = np.zeros((rows, MAX_TOKENS_PER_ROW), np.int32)

    def fill(part: UInt64s) -> None:
        row = (part >> 32).view(np.int64)
        place = np.arange(len(row)) - run_firsts(run_starts(row))
        is_kept = place < MAX_TOKENS_PER_ROW
        tokens.ravel()[(row * MAX_TOKENS_PER_ROW + place)[is_kept]] = part.astype(np.int32)[is_kept]

    sort_in_place(row_and_token)
    cuts = np.searchsorted(row_and_token, np.arange(0, rows, tuning.TOKEN_SLICE_ROWS, dtype=np.uint64) << 32)
    parallel_map(fill, np.split(row_and_token, cuts[1:]))
    return tokens


@dataclass(frozen=True)
class CountedNumbers:
    """The numbers that may stand for one payment, in order of row. Each array has a value for each of them."""

    all: Numbers
    first: Ints  # By row, and one more: where the row's numbers start.
    key: Ints  # Equal for equal numbers of one scope.
    others: Ints  # How many rows of the other side have it.
    bits: Floats  # What it says if the other side has it.
    slips: Floats  # How many numbers of the books can be expected to be one slip away from it.

    @classmethod
    def count(cls, numbers: Numbers, sides: Sides) -> tuple["CountedNumbers", UInt64s]:
        """Also return, as entries of word tokens, the numbers that recur as a customer's or an account's does."""
        scope = sides.scope.take(numbers.row)
        order = sort_order(scope, numbers.digits)
        row, digits = numbers.row.take(order), numbers.digits.take(order)
        is_start = run_starts(scope.take(order), digits)
        key, is_first_in_row = run_numbers(is_start), is_start | run_starts(row)
        is_target, starts = row >= sides.source_rows, np.flatnonzero(is_start)
        sources, targets = (
            np.bincount(key[is_first_in_row & is_side], minlength=len(starts)) for is_side in (~is_target, is_target)
        )
        is_account = (np.minimum(sources, targets) >= _MIN_ROWS_OF_AN_ACCOUNT).take(key)
        entries = hash_token(mix(digits[is_account]) + mix(sides.scope.take(row[is_account])))
        entries |= row[is_account].astype(np.uint64) | np.uint64(ACCOUNT << ROW_BITS)

        key_of, is_kept = np.empty(len(order), np.uint32), np.empty(len(order), bool)
        key_of[order], is_kept[order] = key, ~is_account
        numbers, key = numbers.select(is_kept), key_of[is_kept]
        others = np.where(numbers.row >= sides.source_rows, sources.take(key), targets.take(key)).astype(np.int32)
        # One invoice paid in three parts is on three rows, and is as rare as any other.
        fewer = np.maximum(np.minimum(sources, targets), 1)
        bits = sides.rarity(row.take(starts), fewer, fewer)
        first = np.insert(np.cumsum(np.bincount(numbers.row, minlength=len(sides.scope))), 0, 0)
        return cls(numbers, first, key, others, bits.take(key), _expect_slips(digits.take(starts)).take(key)), entries

    def of_rows(self, rows: Ints) -> tuple[Ints, Ints]:
        """List the numbers of some rows. Return the place of each one's row in `rows`, and the number's own index."""
        start = self.first.take(rows)
        count = self.first.take(rows + 1) - start
        return np.repeat(np.arange(len(rows)), count), ranges(start, count)

    @cached
    def is_cited(self) -> Mask:
        """Marks the rows with a number that the other side has too."""
        is_cited = np.zeros(len(self.first) - 1, bool)
        is_cited[self.all.row[self.others > 0]] = True
        return is_cited


def _expect_slips(digits: UInt64s, reach: int = 8) -> Floats:
    """Estimate it from how closely distinct numbers, given in order, follow one another."""
    value = np.zeros(len(digits))
    for place in range(0, int(digits.max(initial=0)).bit_length(), 4):
        value += (digits >> place & 15) * 10.0 ** (place // 4)
    span = np.full(len(value), np.inf)
    gaps = np.maximum(np.abs(value[reach:] - value[:-reach]), reach)
    span[reach:] = gaps
    span[:-reach] = np.minimum(span[:-reach], gaps)
    return (_SLIPS_PER_NUMBER * reach / span).astype(np.float32)
