"""Counts how many rows of each side have each word token and each number. The rarer one is, the more it says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import (
    Ints,
    Mask,
    copy_to_pool,
    fill_by_slice,
    places_in_run,
    ranges,
    run_numbers,
    run_starts,
    sort_order,
)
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
_MAX_PAIRS_TO_JUDGE_TOKENS = 100_000
_SLIPS_PER_NUMBER = 40  # About so many numbers of a full series are one slip away from any one of them.
_ROW_MASK = np.uint64(2**ROW_BITS - 1)
_TARGET_BIT = np.uint64(2 ** (ROW_BITS - 1))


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
    def count(cls, slices: Sequence[Sequence["SliceTokens"]], sides: Sides) -> "Words":
        """Count the tokens of all rows. Each slice of rows may have several parts, which this uses up."""
        parts = [part for parts in slices for part in parts]
        token, sources, targets = _count_shared_tokens(parts, sides.source_rows)
        row = np.zeros(len(token) + 1, np.int32)  # Any row of a token tells its scope.
        parallel_map(lambda part: row.__setitem__(part.locate(token), part.some_row), parts)

        kind = (token >> ROW_BITS & 3).astype(np.int8)
        unseen = (kind == PAYMENT_WORD) * _UNSEEN_ROWS_WITH_A_PAYMENT_WORD
        bits = sides.rarity(row[:-1], sources + unseen, targets + unseen)
        order = np.argsort(-bits, kind="stable")[: np.count_nonzero(bits >= _MIN_BITS)]
        number = np.zeros(len(token) + 1, np.int32)
        number[order] = np.arange(1, len(order) + 1)

        tokens = np.zeros((len(sides.scope), MAX_TOKENS_PER_ROW), np.int32)

        def keep_rarest(parts: Sequence[SliceTokens]) -> None:
            entries = np.concatenate([part.number_tokens(number.take(part.token)) for part in parts])
            entries.sort()
            row = entries >> 32
            place = places_in_run(run_starts(row))
            is_kept = place < MAX_TOKENS_PER_ROW
            tokens.ravel()[(row * MAX_TOKENS_PER_ROW + place)[is_kept]] = entries.astype(np.int32)[is_kept]

        parallel_map(keep_rarest, slices)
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
        return _has_any(self.is_name, self.tokens)

    def find_shared(self, source: Ints, target: Ints) -> tuple[Ints, Ints, Mask]:
        """Return the tokens of each pair's source and of its target, a line for each place, and mark shared ones."""
        ours, theirs = (np.ascontiguousarray(self.tokens.take(rows, axis=0).T) for rows in (source, target))
        is_shared = np.zeros(ours.shape, bool)
        for token in theirs:
            is_shared |= ours == token
        return ours, theirs, is_shared & (ours != 0)

    def without_noise(self, source: Ints, target: Ints) -> "Words":
        """Drop the tokens that these true pairs seldom repeat, such as the ledger's `Fees` and the bank's `FEE`.

        They are dropped in place, so only the words that are returned may be used from here on.
        """
        step = len(source) // _MAX_PAIRS_TO_JUDGE_TOKENS + 1
        ours, theirs, is_shared = self.find_shared(source[::step], target[::step])
        seen = [np.bincount(tokens.ravel(), minlength=len(self.bits)) for tokens in (ours, theirs)]
        repeated = np.bincount(ours[is_shared], minlength=len(self.bits))
        fewer, more = np.minimum(*seen), np.maximum(*seen)
        is_noise = (more >= _MIN_PAIRS_TO_JUDGE_A_TOKEN) & (repeated < np.maximum(fewer / 4 + 0.5, more / 20))
        is_noise[0] = False
        tokens = self.tokens
        changed = np.flatnonzero(_has_any(is_noise, tokens))
        lines = np.where(is_noise.take(tokens[changed]), 0, tokens[changed])
        tokens[changed] = np.take_along_axis(lines, np.argsort(lines == 0, axis=1, kind="stable"), axis=1)
        return replace(self, tokens=tokens)


def _has_any(is_marked: Mask, tokens: NDArray[np.int32]) -> Mask:
    """Mark the lines that have a marked token. A line's eight marks are read as one number."""
    return fill_by_slice(len(tokens), bool, lambda part: is_marked.take(tokens[part]).view(np.uint64).ravel() != 0)


@dataclass
class SliceTokens:
    """The word tokens of one slice of rows, held in a quarter of the memory of their entries."""

    first_row: int
    token: Ints  # The distinct ones, in order: entries without their rows, until they are located.
    rows: Ints  # How many rows have each.
    row: Ints  # Those rows, end to end, counted from `first_row`.

    @classmethod
    def of(cls, entries: UInt64s, first_row: int) -> "SliceTokens":
        entries = np.sort(entries)
        entries = entries[run_starts(entries)]  # A row that has a token twice counts once.
        token, row = entries & ~_ROW_MASK, (entries & _ROW_MASK).view(np.int64) - first_row
        starts, small = np.flatnonzero(run_starts(token)), np.min_scalar_type(tuning.TOKEN_SLICE_ROWS)
        columns = token.take(starts), np.diff(starts, append=len(row)).astype(small), row.astype(small)
        return cls(first_row, *map(copy_to_pool, columns))

    @property
    def some_row(self) -> Ints:
        return self.row.take(np.cumsum(self.rows, dtype=np.int64) - 1).astype(np.int32) + self.first_row

    def locate(self, tokens: UInt64s) -> Ints:
        """Replace each own token by its place among some that are in order, or their number, and return the places."""
        place = np.searchsorted(tokens, self.token)
        if len(tokens):
            place[tokens.take(place, mode="clip") != self.token] = len(tokens)
        self.token = copy_to_pool(place.astype(np.int32))
        return self.token

    def number_tokens(self, number: Ints) -> Ints:
        """List each row above the number of each of its tokens, except for those numbered 0."""
        number = np.repeat(number, self.rows)
        return (self.row[number > 0].astype(np.int64) + self.first_row) << 32 | number[number > 0]


def _count_shared_tokens(parts: Sequence[SliceTokens], source_rows: int) -> tuple[UInt64s, Ints, Ints]:
    """Return, in order, the tokens that both sides have, with the number of their rows on each."""

    def count_range(first: int) -> tuple[UInt64s, Ints, Ints]:
        counted = []  # Where a row would stand, each has a bit for its side and then a count.
        for part, cuts in zip(parts, part_cuts, strict=True):
            own = slice(cuts[first], cuts[first + 1])
            counted.append(part.token[own] | part.rows[own] | _TARGET_BIT * (part.first_row >= source_rows))
        entries = np.sort(np.concatenate(counted))
        token, rows = entries & ~_ROW_MASK, (entries & (_TARGET_BIT - 1)).view(np.int64)
        starts = np.flatnonzero(run_starts(token))
        targets = np.add.reduceat(rows * (entries & _TARGET_BIT > 0), starts)
        sources = np.add.reduceat(rows, starts) - targets
        is_shared = (sources > 0) & (targets > 0)
        return token.take(starts[is_shared]), sources[is_shared], targets[is_shared]

    # Tokens are hashes, so equal ranges of their values hold about equally many.
    count = min(sum(len(part.token) for part in parts) // tuning.TOKEN_SLICE_TOKENS + 1, 64)
    bounds = np.arange(count, dtype=np.uint64) * np.uint64((2**32 // count) << 32 if count > 1 else 0)
    part_cuts = [[*np.searchsorted(part.token, bounds).tolist(), len(part.token)] for part in parts]
    token, sources, targets = map(np.concatenate, zip(*parallel_map(count_range, range(count)), strict=True))
    return token, sources, targets


@dataclass(frozen=True)
class CountedNumbers:
    """The numbers that may stand for one payment, in order of row. Each array has a value for each of them."""

    all: Numbers
    first: Ints  # By row, and one more: where the row's numbers start.
    key: Ints  # Equal for equal numbers of one scope.
    is_found: Mask  # Whether the other side has it.
    bits: Floats  # What it says if the other side has it.
    slips: Floats  # How many numbers of the books can be expected to be one slip away from it.

    @classmethod
    def count(cls, numbers: Numbers, sides: Sides) -> tuple["CountedNumbers", UInt64s]:
        """Also return, as entries of word tokens, the numbers that recur as an account's does, in order of row."""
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
        entries = entries.take(sort_order(row[is_account]))

        # One invoice paid in three parts is on three rows, and is as rare as any other.
        fewer = np.maximum(np.minimum(sources, targets), 1)
        bits, slips = sides.rarity(row.take(starts), fewer, fewer), _expect_slips(digits.take(starts))
        key_of, is_kept = np.empty(len(order), np.uint32), np.empty(len(order), bool)
        key_of[order], is_kept[order] = key, ~is_account
        del order, row, digits, scope, starts
        numbers, key = (numbers, key_of) if is_kept.all() else (numbers.select(is_kept), key_of[is_kept])
        is_found = np.where(numbers.row >= sides.source_rows, (sources > 0).take(key), (targets > 0).take(key))
        first = np.insert(np.cumsum(np.bincount(numbers.row, minlength=len(sides.scope))), 0, 0)
        return cls(numbers, first, key, is_found, bits.take(key), slips.take(key)), entries

    def of_rows(self, rows: Ints) -> tuple[Ints, Ints]:
        """List the numbers of some rows. Return the place of each one's row in `rows`, and the number's own index."""
        return list_items(self.first, rows)

    @cached
    def is_cited(self) -> Mask:
        """Marks the rows with a number that the other side has too."""
        is_cited = np.zeros(len(self.first) - 1, bool)
        is_cited[self.all.row[self.is_found]] = True
        return is_cited


def list_items(first: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """List the items of some rows, given where each row's start. Return each one's place in `rows`, and its index."""
    start = first.take(rows)
    count = first.take(rows + 1) - start
    return np.repeat(np.arange(len(rows)), count), ranges(start, count)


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
