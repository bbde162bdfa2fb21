"""An index from each token to the rows that have it, for the rules that read text.

A token's **weight** is its rarity in the books themselves, in bits: about -log2 of the fraction of rows that have it,
on the side where it is commoner. With 950 unmatched rows a side:

| Sources with it | Targets with it | Weight | Such as                                   |
| --------------- | --------------- | ------ | ----------------------------------------- |
| 1               | 1               | 12.0   | An invoice number                         |
| 3               | 2               | 8.8    | An occasional customer                    |
| 40              | 40              | 4.7    | A busy customer                           |
| 2               | 600             | 0.7    | `SEPA`, which is dropped as too common    |
| 5               | 0               |        | A word of one side only, which is dropped |
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import Ints, Mask, in_long_run, run_starts, sort_in_place
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, RowArrays
from recon.matching.scoring import Floats, Shared, amount_frequencies
from recon.matching.tokens import POSITION_BITS, Tokens, UInt64s, extract_tokens
from recon.parallel import parallel_map

_MIN_WEIGHT = 1.5
_UNSEEN_ROWS = 50  # These are added to each side's count, because in a handful of rows nothing is known to be common.
_MIN_ROWS_OF_A_FAMILY = 8
_FEW_MATCHED = 0.1  # As a fraction of rows.

# The kinds of token that count under each value of `shared`. A word of three letters is as often "Ltd" as a name, so it
# can break a tie but is not enough by itself.
_KINDS: dict[Shared, tuple[str, ...]] = {
    "digits": ("digits",),
    "text": ("digits", "letters_4", "letters_8", "letters_12"),
    "nothing": ("digits", "letters_4", "letters_8", "letters_12", "short_word"),
}


@dataclass(frozen=True)
class TokenGroups:
    """Rows grouped by token. A row is in the group of each token that it has.

    There are many times more of these than rows, so they are kept and worked on as a list of slices of whole groups.
    """

    rows: Batch
    weight: Floats  # The weight of its group's token, beside each of those rows.

    @classmethod
    def concat(cls, parts: Sequence["TokenGroups"]) -> "TokenGroups":
        if len(parts) == 1:
            return parts[0]
        return cls(Batch.concat([part.rows for part in parts]), np.concatenate([part.weight for part in parts]))

    def where(self, is_kept: Mask) -> "TokenGroups":
        return TokenGroups(self.rows.where(is_kept), self.weight[is_kept])

    def without_cache(self) -> "TokenGroups":
        """Return the same groups in a new `Batch`.

        A batch keeps the values that it gathers, which take several times the memory of its positions. So a slice
        that is kept for long is only ever worked on through such a copy.
        """
        return TokenGroups(Batch(self.rows.arrays, self.rows.position, self.rows.is_start), self.weight)


@dataclass
class TokenIndex:
    """The tokens of the rows that were unmatched when a rule first read text.

    All later rules of the run use the same index. So the text is read once, and a common token does not come to look
    rare as its rows are matched.
    """

    arrays: RowArrays
    position: Ints  # The rows that were indexed, in ascending order.
    first_word: UInt64s  # Beside each of those.
    groups: dict[str, list[TokenGroups]]  # By kind of token.
    best_weight: (
        Floats  # By position: the weight of the row's rarest token, whoever shares it. Short words are left out.
    )
    amount_frequency: Floats  # By position. It is kept here because it too must be counted before rows are matched.

    @classmethod
    def of(cls, unmatched: Batch) -> "TokenIndex":
        """Return the run's index, building it from these rows if there is none yet."""
        cache = unmatched.arrays.rule_cache
        if cls not in cache:
            cache[cls] = cls._build(unmatched)
        index: TokenIndex = cache[cls]
        return index

    @classmethod
    def _build(cls, unmatched: Batch) -> "TokenIndex":
        arrays, is_indexed = unmatched.arrays, unmatched.as_mask()
        steps: list[Callable[[], Any]] = [
            lambda: amount_frequencies(Batch.by_scope(arrays, is_indexed)),
            lambda: _index_text(arrays, is_indexed),
        ]
        amount_frequency, (groups, first_word) = parallel_map(operator.call, steps, rows=len(unmatched))
        best_weight = np.zeros(arrays.valid_rows, np.float32)
        for kind in _KINDS["text"]:
            for part in groups[kind]:
                np.maximum.at(best_weight, part.rows.position, part.weight)
        return cls(arrays, np.flatnonzero(is_indexed), first_word, groups, best_weight, amount_frequency)

    def select_groups(self, is_wanted: Mask, shared: Shared) -> list[TokenGroups]:
        """Return the wanted rows, grouped by the tokens that count under `shared`.

        Rows that have been matched are dropped from the index for good, which spares the next rule that work. A row
        that is unmatched but not wanted is only being kept from an undone match, and stays in the index.
        """
        is_unmatched = self.arrays.state[: self.arrays.valid_rows] == UNMATCHED
        if not is_unmatched[self.position].all():
            for kind in _KINDS[shared]:
                self.groups[kind] = keep_rows(self.groups[kind], is_unmatched)
        parts = [part.without_cache() for kind in _KINDS[shared] for part in self.groups[kind]]
        return parts if np.array_equal(is_wanted, is_unmatched) else keep_rows(parts, is_wanted)

    def expected_weight(self, is_unmatched: Mask) -> Floats:
        """Return, by position, the weight of the token that a row can be expected to share with its true partner.

        The higher that is, the more it counts against a pair that shares no token. Rows of one side that start with
        the same word are a **family**, such as cheques, card payments or deposits, and the matches made since the index
        was built show which families name their partners.

        | The row's family                  | Expected weight                        |
        | --------------------------------- | -------------------------------------- |
        | Has over half of its rows matched | Infinite: such rows name their partner |
        | Has under a tenth matched         | 0: such rows do not                    |
        | Lies between, or has under 8 rows | That of the row's own rarest token     |

        Until a tenth of all rows are matched, there is too little to go by, and the last line holds for every row.
        """
        expected = self.best_weight.copy()
        is_matched = ~is_unmatched.take(self.position)
        if is_matched.sum() <= _FEW_MATCHED * len(is_matched):
            return expected
        word_and_side = pl.Series(2 * self.first_word + (self.position >= self.arrays.source_rows))
        # Ranks are UInt64 in the 64-bit build of Polars, and NumPy 2.0 neither counts nor indexes with those.
        family = word_and_side.rank("dense").cast(pl.Int64).to_numpy()
        rows, matched = np.bincount(family).take(family), np.bincount(family, is_matched).take(family)
        is_large = rows >= _MIN_ROWS_OF_A_FAMILY
        expected[self.position[is_large & (matched > rows / 2)]] = np.inf
        expected[self.position[is_large & (matched < _FEW_MATCHED * rows)]] = 0
        return expected


def keep_rows(parts: list[TokenGroups], is_kept: Mask) -> list[TokenGroups]:
    """Keep the rows that are marked by position, and then only the groups that still have rows of both sides."""

    def keep_in_slice(part: TokenGroups) -> TokenGroups:
        part = part.without_cache().where(is_kept.take(part.rows.position))
        rows = part.rows
        if not len(rows):
            return part
        # Positions ascend within a group, so one that has both sides starts with a source and ends with a target.
        last = np.append(rows.starts[1:], len(rows)) - 1
        has_both_sides = ~rows.is_target.take(rows.starts) & rows.is_target.take(last)
        return part.where(has_both_sides.take(rows.code)).without_cache()

    # Slices that have become short are joined, because each one costs the same few dozen calls.
    neighbours: dict[int, list[TokenGroups]] = {}
    rows_so_far = 0
    for part in parallel_map(keep_in_slice, parts):
        if len(part.rows):
            rows_so_far += len(part.rows)
            neighbours.setdefault(rows_so_far // tuning.TOKEN_SLICE_TOKENS, []).append(part)
    return [TokenGroups.concat(short_parts) for short_parts in neighbours.values()]


def _index_text(arrays: RowArrays, is_indexed: Mask) -> tuple[dict[str, list[TokenGroups]], UInt64s]:
    """Return the marked rows grouped by each kind of token, and the first word of each row."""

    def extract(rows: tuple[Ints, pl.DataFrame]) -> Tokens:
        position, texts = rows
        return extract_tokens(position, arrays.day.take(position), texts)

    parts = parallel_map(extract, _slice_texts(arrays, is_indexed))
    no_entries = np.zeros(0, np.uint64)
    sources, targets = (int(side.sum()) for side in np.split(is_indexed, [arrays.source_rows]))
    groups = {}
    for kind in _KINDS["nothing"]:
        # Popping frees each slice's entries as soon as they are copied.
        entries = np.concatenate([no_entries, *(part.entries.pop(kind) for part in parts)])
        groups[kind] = _group_by_token(arrays, entries, sources + _UNSEEN_ROWS, targets + _UNSEEN_ROWS)
    return groups, np.concatenate([no_entries, *(part.first_word for part in parts)])


def _slice_texts(arrays: RowArrays, is_wanted: Mask) -> list[tuple[Ints, pl.DataFrame]]:
    """Return the positions and the text columns of the wanted rows, in slices."""
    parts: list[tuple[Ints, pl.DataFrame]] = []
    step = tuning.TOKEN_SLICE_ROWS
    for frame, first in zip(arrays.input.valid, (0, arrays.source_rows), strict=True):
        is_wanted_here = is_wanted[first : first + frame.height]
        columns = [name for name in ("reference", "description") if name in frame]
        texts = frame.select(columns).filter(pl.Series(is_wanted_here))
        position = np.flatnonzero(is_wanted_here) + first
        parts += [(position[start : start + step], texts.slice(start, step)) for start in range(0, texts.height, step)]
    return parts


def _group_by_token(arrays: RowArrays, entries: UInt64s, source_rows: int, target_rows: int) -> list[TokenGroups]:
    """Sort entries in place, weigh their tokens, and keep those that both sides have and that are rare enough."""

    def group_slice(entries: UInt64s) -> TokenGroups:
        entries = entries[run_starts(entries)]  # A row that has a token twice counts once.
        entries = entries[in_long_run(run_starts(entries >> POSITION_BITS))]  # Many tokens are on one row only.
        position = (entries & (2**POSITION_BITS - 1)).astype(np.uint32)
        rows = Batch(arrays, position, run_starts(entries >> POSITION_BITS))
        targets = rows.count(rows.is_target)
        sources = np.diff(rows.starts, append=len(rows)) - targets
        # The pair in question accounts for one row a side, so a token that only it has is rarer than it looks.
        fraction = np.maximum((sources - 0.75) / source_rows, (targets - 0.75) / target_rows)
        weight = -np.log2(fraction).astype(np.float32)
        is_useful = (sources > 0) & (targets > 0) & (weight >= _MIN_WEIGHT)
        return TokenGroups(rows, weight.take(rows.code)).where(is_useful.take(rows.code)).without_cache()

    sort_in_place(entries)
    # Each cut is moved back to the first entry of its token, so that no group is parted.
    tokens_at_cuts = entries[:: tuning.TOKEN_SLICE_TOKENS] >> POSITION_BITS << POSITION_BITS
    cuts = np.unique(np.searchsorted(entries, tokens_at_cuts))
    return parallel_map(group_slice, np.split(entries, cuts[1:]))
