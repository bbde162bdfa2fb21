"""Clues: pieces of a row's reference and description that rows of the other side have too.

A clue is a run of digits other than a year, or the 4, 8 or 12 letters from the start of a word on, ignoring spaces. So
names still share clues when they are cut short, run together, reordered or misspelt near the end. A
clue's weight is its rarity in the books themselves, in bits; no language or vocabulary is assumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon import tuning
from recon.batch.arrays import Ints, Mask, in_long_run, run_starts, sort_in_place
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, RowArrays
from recon.matching.chance import amount_share
from recon.parallel import parallel_map, together

Words = NDArray[np.uint64]
Floats = NDArray[np.float32]

MOST_TEXT_CHARACTERS = 200
_LEAST_WEIGHT = 1.5
_UNSEEN_ROWS = 50  # In a handful of rows, nothing is known to be common.
_LEAST_OF_A_KIND, _FEW = 8, 0.1
_POSITION_BITS = 31
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


@dataclass(frozen=True)
class Clues:
    """Rows grouped by clue; a row is in the group of each clue it has."""

    rows: Batch
    weight: Floats  # Beside each of those rows.

    @classmethod
    def joined(cls, parts: Sequence["Clues"]) -> "Clues":
        if len(parts) == 1:
            return parts[0]
        return cls(Batch.concat([part.rows for part in parts]), np.concatenate([part.weight for part in parts]))

    def where(self, is_kept: Mask) -> "Clues":
        return Clues(self.rows.where(is_kept), self.weight[is_kept])

    def bare(self) -> "Clues":
        """Without the values that its rows have gathered, which would take several times their memory."""
        return Clues(Batch(self.rows.arrays, self.rows.position, self.rows.is_start), self.weight)


class Lexicon:
    """The clues of the rows that were open when a rule first read text."""

    def __init__(self, open_rows: Batch) -> None:
        self._columns = columns = open_rows.arrays
        is_open = open_rows.as_mask()
        self.position = np.flatnonzero(is_open)
        self.amount_share, _ = together(
            lambda: amount_share(Batch.by_scope(columns, is_open)), lambda: self._read(is_open), rows=len(open_rows)
        )

    def _read(self, is_open: Mask) -> None:
        columns = self._columns
        rows = [int(side.sum()) + _UNSEEN_ROWS for side in np.split(is_open, [columns.source_rows])]
        pieces = parallel_map(
            lambda piece: _clues_in(piece[0], columns.day.take(piece[0]), piece[1]), _texts(columns, is_open)
        )
        self._first_words = np.concatenate([np.zeros(0, np.uint64), *(piece.pop() for piece in pieces)])
        kinds = [[piece.pop(0) for piece in pieces] for _ in range(5)]
        digits, *letters, short_words = [_shared(columns, kind, rows) for kind in kinds]
        # By the least that a rule must accept as `shared` to see them. A word of three letters is as often
        # "Ltd" as a name, so it can break a tie but is not enough by itself.
        self._clues = {"digits": digits, "text": [part for kind in letters for part in kind], "nothing": short_words}
        # How telling a row's best clue is, whoever shares it.
        self.strongest: Floats = np.zeros(columns.valid_rows, np.float32)
        for clues in (*digits, *self._clues["text"]):
            np.maximum.at(self.strongest, clues.rows.position, clues.weight)

    @classmethod
    def of(cls, open_rows: Batch) -> "Lexicon":
        if cls not in open_rows.arrays.rule_cache:
            open_rows.arrays.rule_cache[cls] = cls(open_rows)
        lexicon: Lexicon = open_rows.arrays.rule_cache[cls]
        return lexicon

    def telling(self, is_open: Mask) -> Floats:
        """By position: how strong a clue a row can be expected to share with its partner.

        Rows of one side that start with the same word are of a kind: cheques, card payments, deposits.
        The matches so far show which kinds name their partner.
        """
        is_matched, telling = ~is_open.take(self.position), self.strongest.copy()
        if is_matched.sum() > _FEW * len(is_matched):
            words = pl.Series(2 * self._first_words + (self.position >= self._columns.source_rows))
            kind = words.rank("dense").to_numpy()
            rows, matched = np.bincount(kind).take(kind), np.bincount(kind, is_matched).take(kind)
            telling[self.position[(rows >= _LEAST_OF_A_KIND) & (matched > rows / 2)]] = np.inf
            telling[self.position[(rows >= _LEAST_OF_A_KIND) & (matched < _FEW * rows)]] = 0
        return telling

    def among(self, is_open: Mask, shared: str) -> list[Clues]:
        """The clues of open rows, in slices of whole groups. Those of rows that are matched are dropped for good."""
        is_unmatched = self._columns.state[: self._columns.valid_rows] == UNMATCHED
        kinds = list(self._clues)[: list(self._clues).index(shared) + 1]
        if np.count_nonzero(is_unmatched[self.position]) < len(self.position):
            self._clues |= {kind: narrowed(self._clues[kind], is_unmatched) for kind in kinds}
        clues = [part.bare() for kind in kinds for part in self._clues[kind]]
        return clues if np.array_equal(is_open, is_unmatched) else narrowed(clues, is_open)


def narrowed(parts: list[Clues], is_open: Mask) -> list[Clues]:
    """Without the rows that are not open, and the clues that only one side is left with. Short slices are joined."""

    def of(clues: Clues) -> Clues:
        clues = clues.bare().where(is_open.take(clues.rows.position))
        rows = clues.rows
        # Positions ascend within a group, so one that has both sides starts with a source and ends with a target.
        ends = np.append(rows.starts[1:], len(rows))[: len(rows.starts)] - 1
        has_both = ~rows.is_target.take(rows.starts) & rows.is_target.take(ends)
        return clues.where(has_both.take(rows.code)).bare()

    parts = [clues for clues in parallel_map(of, parts) if len(clues.rows)]
    place = np.cumsum([len(clues.rows) for clues in parts]) // tuning.TOKEN_SLICE_TOKENS
    stretches = ([clues for _, clues in its] for _, its in groupby(zip(place, parts, strict=True), itemgetter(0)))
    return list(map(Clues.joined, stretches))


def _texts(columns: RowArrays, is_open: Mask) -> list[tuple[Ints, pl.DataFrame]]:
    pieces: list[tuple[Ints, pl.DataFrame]] = []
    for frame, first in zip(columns.input.valid, (0, columns.source_rows), strict=True):
        is_wanted = is_open[first : first + frame.height]
        text = frame.select(name for name in ("reference", "description") if name in frame).filter(pl.Series(is_wanted))
        position = np.flatnonzero(is_wanted) + first
        pieces += [
            (position[n : n + tuning.TOKEN_SLICE_ROWS], text.slice(n, tuning.TOKEN_SLICE_ROWS))
            for n in range(0, text.height, tuning.TOKEN_SLICE_ROWS)
        ]
    return pieces


def _clues_in(position: Ints, day: Ints, texts: pl.DataFrame) -> list[Words]:
    """For each kind of clue, words that hold a clue's hash above a row's position. Last, each row's first word."""
    symbols, ends_row = _symbols(texts)
    row_ends = np.flatnonzero(ends_row)

    def packed(hashed: Words, row: Ints) -> Words:
        return (hashed * _SPREAD) >> _POSITION_BITS << _POSITION_BITS | position.take(row).view(np.uint64)

    start, length = _runs((symbols - np.uint8(ord("0"))) < 10)
    end, length = (start + length)[length >= 3], length[length >= 3]
    # Read backwards from its end, and with the digit 0 as zero bits, a number is the same without leading zeros.
    digits = _words(np.concatenate([np.zeros(16, np.uint8), symbols & 15]), ">u8")
    low = digits[end + 8].astype(np.uint64) & _BYTES.take(np.minimum(length, 8))
    high = digits[end].astype(np.uint64) & _BYTES.take(np.clip(length - 8, 0, 8))
    row, tail = np.searchsorted(row_ends, end), low & _BYTES[6]
    whole = low + (high * _SPREAD >> 7)
    is_long = whole != tail  # A long number is often cited by its end.
    kinds = [
        np.concatenate(
            [
                packed(whole, row)[(whole > 0) & ~_is_period(whole, day.take(row))],
                packed(tail, row)[is_long & (tail > _BYTES[3])],
            ]
        )
    ]

    is_letter = symbols >= ord("A")
    start, length = _runs(is_letter)
    row, place = np.searchsorted(row_ends, start), np.cumsum(length) - length
    letters = _words(np.append(symbols[is_letter], np.zeros(16, np.uint8)), "<u8")
    left = np.cumsum(np.bincount(row, length)).astype(np.int64).take(row) - place
    head = letters[place]
    kinds.append(packed(head & _BYTES[4], row)[length >= 4])
    kinds.append(packed(head, row)[left >= 8])
    kinds.append(packed(head + ((letters[place + 8] & _BYTES[4]) * _SPREAD >> 7), row)[left >= 12])
    kinds.append(packed(head & _BYTES[3], row)[length == 3])
    first_words, is_first = np.zeros(len(position), np.uint64), run_starts(row)
    first_words[row[is_first]] = head[is_first] & _BYTES.take(np.minimum(length[is_first], 4))
    return [*kinds, first_words]


def _is_period(digits: Words, day: Ints) -> Mask:
    """Whether numbers, a digit to a byte, are a year near their row's (2026) or a month of it (202603)."""
    is_period = np.zeros(len(digits), bool)
    rows = np.flatnonzero((digits >> 24 == 2) | (digits >> 40 == 2))
    value = digits.take(rows).astype("<u8").view(np.uint8).reshape(-1, 8) @ 10 ** np.arange(8)
    year = np.where(value > 9999, np.where(value % 100 <= 12, value // 100, 0), value)
    is_period[rows] = np.abs(year - 1970 - day.take(rows) // 365.25) <= 1
    return is_period


def _symbols(texts: pl.DataFrame) -> tuple[NDArray[np.uint8], Mask]:
    """All text as one byte for each character: letters from `A` up, digits, and the rest below."""
    parts = [pl.col(name).fill_null("").str.head(MOST_TEXT_CHARACTERS) for name in texts.columns]
    text = texts.select(pl.concat_str(*parts, pl.lit(""), separator=" ")).to_series()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.to_uppercase().str.normalize("NFKD").str.replace_all(r"\p{M}", "")
        text = text.str.replace_all(r"[^\p{L}\x00-\x7f]", " ")
    _, offsets, data = (array := text.to_arrow()).buffers()
    offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    data = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    ends_row = np.zeros(len(data), bool)
    ends_row[offsets[1:] - offsets[0] - 1] = True
    if data.max() > 127:  # The last byte of a character stands for it.
        is_last = np.append((data[1:] & 0xC0) != 0x80, True)
        data, ends_row = data[is_last], ends_row[is_last]
    # Arithmetic on bytes is five times as quick as looking each one up.
    upper = data - ((data - np.uint8(ord("a"))) < 26).view(np.uint8) * np.uint8(32)
    is_kept = ((upper - np.uint8(ord("A"))) < 26) | ((data - np.uint8(ord("0"))) < 10) | (data > 127)
    return upper * is_kept.view(np.uint8), ends_row


def _runs(is_in: Mask) -> tuple[Ints, Ints]:
    """The start and length of each run of True. The text ends in a space, so every run ends."""
    edges = np.flatnonzero(np.diff(is_in, prepend=False))
    return edges[::2], edges[1::2] - edges[::2]


def _words(data: NDArray[np.uint8], dtype: str) -> Words:
    """The eight bytes from each place on, as one number."""
    return np.ndarray((len(data) - 7,), dtype, data, strides=(1,))


def _shared(columns: RowArrays, pieces: list[Words], rows: list[int]) -> list[Clues]:
    """The clues that both sides have and that are not everywhere, in slices of whole groups."""
    words = np.concatenate([np.zeros(0, np.uint64), *pieces], out=np.empty(sum(map(len, pieces)), np.uint64))
    pieces.clear()
    sort_in_place(words)
    clues = words[:: tuning.TOKEN_SLICE_TOKENS] >> _POSITION_BITS << _POSITION_BITS
    cuts = np.unique(np.searchsorted(words, clues))

    def of(words: Words) -> Clues:
        words = words[run_starts(words)]
        words = words[in_long_run(run_starts(words >> _POSITION_BITS))]
        groups = Batch(
            columns, (words & (2**_POSITION_BITS - 1)).astype(np.uint32), run_starts(words >> _POSITION_BITS)
        )
        targets = groups.count(groups.is_target)
        sources = np.diff(groups.starts, append=len(groups)) - targets
        # The pair in question accounts for one row a side, so a clue that only it has is rarer than it looks.
        weight = -np.log2(np.maximum((sources - 0.75) / rows[0], (targets - 0.75) / rows[1])).astype(np.float32)
        is_telling = (sources > 0) & (targets > 0) & (weight >= _LEAST_WEIGHT)
        kept = Clues(groups, weight.take(groups.code)).where(is_telling.take(groups.code))
        return Clues(Batch(columns, np.asarray(kept.rows.position), kept.rows.is_start), np.asarray(kept.weight))

    return parallel_map(of, np.split(words, cuts[1:]))
