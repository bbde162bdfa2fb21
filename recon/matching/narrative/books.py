"""The rows that the model works on, with all that can be known of each before it is compared with another."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import (
    Ints,
    Mask,
    copy_to_pool,
    in_long_run,
    release_pool,
    run_firsts,
    run_numbers,
    run_starts,
    sort_order,
)
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.matching.amounts import Fee
from recon.matching.narrative.chance import AmountChances, estimate_day_chances
from recon.matching.narrative.differences import count_cent_units
from recon.matching.narrative.text import ROW_BITS, Names, Numbers, UInt64s, concat_numbers, mix, read_text
from recon.matching.narrative.vocabulary import CountedNumbers, Floats, Sides, SliceTokens, Words
from recon.parallel import cached, parallel_map


class Alike(NamedTuple):
    """Rows of one side that nothing tells apart: they have one scope, day, amount, wording and cited numbers."""

    rows: Ints  # The rows, with those that are alike together.
    first: Ints  # By row: where it and its like start in `rows`.
    size: Ints  # By row: how many they are.


@dataclass(frozen=True)
class Books:
    """Both sides, numbered in an order that their contents decide, so that no result depends on the order given.

    The source's rows come first, and each side's are in order of day. A **scope** here includes the currency.
    """

    position: Ints  # Of each row in `RowArrays`.
    sides: Sides
    amount: Ints  # For a source, this is the amount expected.
    day: Ints
    scale: int
    words: Words
    numbers: CountedNumbers
    names: Names
    wording: UInt64s
    lead: Ints
    amount_chances: AmountChances
    day_chance: Floats
    undone: Ints | None  # By row: the number of the undone match that it was last in, or -1.

    @classmethod
    def read(cls, unmatched: Batch, fee: Fee | None = None) -> "Books":
        arrays = unmatched.arrays
        texts = _list_texts(arrays)
        position = _order_rows(arrays, np.flatnonzero(unmatched.as_mask()), texts)
        sides = _number_scopes(unmatched, position)
        amount, day = arrays.amount.take(position), arrays.day.take(position).astype(np.int64)
        if fee:
            amount[: sides.source_rows] = fee.deduct_from(amount[: sides.source_rows], arrays.scale)

        read = _read_texts(texts, position, day, sides, _list_keys(arrays, position))
        del texts
        release_pool()
        position = position.astype(np.int32)
        chances = AmountChances.estimate(amount, read[0].tokens[:, 0], sides, arrays.scale)
        release_pool()
        day_chance, undone = estimate_day_chances(day, sides.source_rows), _find_undone(arrays, position)
        return cls(position, sides, amount, day, arrays.scale, *read, chances, day_chance, undone)

    def __len__(self) -> int:
        return len(self.position)

    @property
    def source_rows(self) -> int:
        return self.sides.source_rows

    @property
    def scope(self) -> Ints:
        return self.sides.scope

    @property
    def cent(self) -> int:
        return count_cent_units(self.scale)

    @cached
    def has_name(self) -> Mask:
        return self.names.per_row > 0

    @cached
    def scope_share(self) -> Floats:
        """The share of the rows that each scope has, on the side where it is larger."""
        rows = self.sides.rows_in_scope
        share: Floats = ((rows + 1) / (rows.sum(axis=1, keepdims=True) + 1)).max(axis=0)
        return share

    @cached
    def row_of(self) -> Ints:
        """The row at each position that has one."""
        row = np.zeros(self.position.max() + 1, np.int32)
        row[self.position] = np.arange(len(self))
        return row

    def list_tokens(self, rows: Ints, only_digits: bool) -> tuple[Ints, Ints]:
        """List some rows beside a code for each of their numbers and, unless `only_digits`, each of their names."""
        tokens, (line_of_number, number) = self.words.tokens.take(rows, axis=0), self.numbers.of_rows(rows)
        line, place = np.nonzero((self.words.is_number if only_digits else self.words.is_name).take(tokens))
        codes: list[Ints] = [tokens[line, place], self.numbers.key.take(number).astype(np.int64) + len(self.words.bits)]
        return rows.take(np.concatenate([line, line_of_number])), np.concatenate(codes)

    def group_alike(self, rows: Ints) -> Alike:
        """Group those of some rows, given in order, that are alike. What is said of any other row is 0."""
        numbers, (line, index) = self.numbers, self.numbers.of_rows(rows)
        is_cited = numbers.is_found.take(index)
        content = self.wording.take(rows) + mix(self.scope.take(rows))
        content += mix(self.words.tokens.take(rows, axis=0)).sum(axis=1)  # Those include the numbers of accounts.
        np.add.at(content, line[is_cited], mix(numbers.all.digits.take(index[is_cited])))
        # Rows of one side, day and amount are neighbours already.
        is_start = run_starts(rows >= self.source_rows, self.day.take(rows), self.amount.take(rows))
        order = sort_order(run_numbers(is_start), content >> 34)
        rows, is_start = rows.take(order), is_start | run_starts(content.take(order))
        first, size = np.zeros((2, len(self)), np.int32)
        first[rows], size[rows] = run_firsts(is_start), np.bincount(run_numbers(is_start)).take(run_numbers(is_start))
        return Alike(rows, first, size)


def _copy_all_to_pool(arrays: Iterable[Any]) -> list[Any]:
    return [copy_to_pool(array) for array in arrays]


def _read_texts(
    texts: pl.DataFrame, position: Ints, day: Ints, sides: Sides, keys: Numbers
) -> tuple[Words, CountedNumbers, Names, UInt64s, Ints]:
    """Read the text in slices of one side each. Return the fields of `Books` from `words` to `lead`."""
    wording, lead = np.empty(len(day), np.uint64), np.empty(len(day), np.int32)

    def read_slice(rows: slice) -> tuple[SliceTokens, Numbers, Names]:
        is_target = rows.start >= sides.source_rows
        text = read_text(texts[position[rows]], rows.start, day[rows], sides.scope[rows], is_target)
        wording[rows], lead[rows] = text.wording, text.lead
        numbers = Numbers._make(_copy_all_to_pool(text.numbers))
        names = Names._make(_copy_all_to_pool(text.names))
        return SliceTokens.of(text.entries, rows.start), numbers, names

    step = tuning.TOKEN_SLICE_ROWS
    cuts = [*range(0, sides.source_rows, step), *range(sides.source_rows, len(day), step), len(day)]
    parts = itertools.starmap(slice, itertools.pairwise(cuts))
    tokens, found, named = zip(*parallel_map(read_slice, parts), strict=True)
    every_number, names = concat_numbers(*found, keys), Names(*map(np.concatenate, zip(*named, strict=True)))
    del found, named
    release_pool()
    numbers, accounts = CountedNumbers.count(every_number, sides)
    by_slice = np.split(accounts, np.searchsorted(accounts & (2**ROW_BITS - 1), cuts[1:-1]))
    slices = [[part, SliceTokens.of(more, part.first_row)] for part, more in zip(tokens, by_slice, strict=True)]
    return Words.count(slices, sides), numbers, names, wording, lead


def _list_texts(arrays: RowArrays) -> pl.DataFrame:
    """Return the reference and the description of every position."""
    sides = [
        frame.select("reference", description="description" if "description" in frame else pl.lit(None, pl.String))
        for frame in arrays.input.valid
    ]
    return pl.concat([side.cast(pl.String) for side in sides], rechunk=True)


def _list_keys(arrays: RowArrays, position: Ints) -> Numbers:
    """A key that both sides have counts as a short number does, even if it has no digits."""
    if not all(frame["key"].count() for frame in arrays.input.valid):
        position = position[:0]
    keys = arrays.series("key").gather(position)
    source_rows = int(np.count_nonzero(position < arrays.source_rows))
    sources, targets = keys[:source_rows], keys[source_rows:]
    is_shared = pl.concat([sources.is_in(targets.implode()), targets.is_in(sources.implode())]).fill_null(False)
    return Numbers.of_codes(np.flatnonzero(is_shared.to_numpy()), keys.filter(is_shared).hash().to_numpy(), length=-1)


def _order_rows(arrays: RowArrays, position: Ints, texts: pl.DataFrame) -> Ints:
    """Sort positions by side, day, amount and text, and those that are equal in all four by id."""
    text = texts.fill_null("").hash_rows().to_numpy().take(position) >> 32
    columns: list[Ints | Mask] = [
        position >= arrays.source_rows,
        arrays.day.take(position),
        arrays.amount.take(position),
        text,
    ]
    order = sort_order(*columns)
    position, is_start = position.take(order), run_starts(*(column.take(order) for column in columns))
    tied = np.flatnonzero(in_long_run(is_start))
    if len(tied):
        by_id = sort_order(run_numbers(is_start).take(tied), arrays.id_rank(position.take(tied)))
        position[tied] = position.take(tied.take(by_id))
    return position


def _number_scopes(unmatched: Batch, position: Ints) -> Sides:
    """Number the scopes in the order of their first rows, since the engine's codes depend on the order given."""
    arrays = unmatched.arrays
    groups = Batch.by_scope(arrays, unmatched.as_mask())
    code = np.empty(arrays.valid_rows, np.int32)
    code[groups.position] = groups.code
    code = code.take(position)
    first_row = np.full(len(groups.starts), len(code))
    np.minimum.at(first_row, code, np.arange(len(code)))
    scope = np.argsort(np.argsort(first_row)).astype(np.int32).take(code)
    source_rows = int(np.count_nonzero(position < arrays.source_rows))
    rows = [np.bincount(side, minlength=len(first_row)) for side in np.split(scope, [source_rows])]
    return Sides(source_rows, scope, np.array(rows))


def _find_undone(arrays: RowArrays, position: Ints) -> Ints | None:
    if arrays.blocked_pairs is None:
        return None
    blocked = arrays.blocked_pairs.select("position", pl.col("group").rank("dense").cast(pl.Int64))
    undone = np.full(arrays.valid_rows, -1)
    np.maximum.at(undone, blocked["position"].to_numpy(), blocked["group"].to_numpy())
    return undone.take(position)
