"""Lists the pairs of rows that are worth comparing. Each row looks a few neighbours up in an index; none meets all.

| Among rows that share             | A row takes, in each direction, |
| --------------------------------- | ------------------------------- |
| A number, or one a slip away      | The 6 nearest in days           |
| A rare word token and the amount  | The 3 nearest in days           |
| The amount, whatever its sign     | The 3 nearest in days           |
| A rare word token                 | The 3 nearest in days, and the 3 nearest in amount |
| Only the scope                    | The 2 nearest in amount         |

"Nearest in days" is counted from the day on which the row's partner is due. Rows of both sides look, so a payment is
found by each of the fifty invoices that it cites.

Memory goes by the pairs. So among more than `MAX_ROWS_AT_FULL_REACH` rows, each takes half as many neighbours, and one
whose number the other side has is looked up by its numbers alone.
"""

from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask, fill_by_slice, ranges, run_numbers, run_starts, sort_in_place, sort_order
from recon.matching.narrative.books import Alike, Books
from recon.matching.narrative.differences import Deduction
from recon.matching.narrative.text import UInt64s, mix
from recon.parallel import parallel_map

MAX_ROWS_AT_FULL_REACH = 250_000
_TOKENS_LOOKED_UP = 3
_MAX_ROWS_OF_A_DAY = 200  # On a busier day, an amount that is merely near says nothing without text.
_MAX_SLIPS_TO_LOOK_UP = 8  # In a fuller series, too many numbers are a slip away for that to lead anywhere.
_MIN_DIGITS_TO_LOOK_UP = 5


class Lookup(NamedTuple):
    """Rows under keys. Each that looks takes the `reach` rows of the other side before and after its value."""

    row: Ints
    key: UInt64s
    value: Ints  # By row of the books.
    reach: int
    looks: Mask | None = None  # By default, all do.


def find_evident_pairs(books: Books) -> tuple[Ints, Ints]:
    """Find the rows that share their amount and a number, or else a rare word token, with each other and no third."""
    numbers, words = books.numbers, books.words
    is_found = numbers.is_found
    uncited = np.flatnonzero(~numbers.is_cited)
    tokens = words.tokens[uncited, :_TOKENS_LOOKED_UP]
    is_name = words.is_name[tokens]
    named = np.repeat(uncited.astype(np.int32), is_name.sum(axis=1))
    keys = [(numbers.all.row[is_found], numbers.key[is_found]), (named, tokens[is_name])]
    by_number, by_name = parallel_map(lambda it: _find_only_partners(books, *it), keys, rows=len(books))
    partner = np.where(numbers.is_cited, by_number, by_name)
    source = np.flatnonzero(partner[: books.source_rows] >= 0)
    source = source[partner.take(partner.take(source)) == source]
    target = partner.take(source)
    is_equal = (books.amount.take(source) == books.amount.take(target)) & _may_meet(books, source, target)
    return source[is_equal].astype(np.int32), target[is_equal].astype(np.int32)


def _find_only_partners(books: Books, row: Ints, key: Ints) -> Ints:
    """Return, by row, the one row of the other side that has its amount under any of its keys, or -1."""
    row_bits = len(books).bit_length()

    def pack(part: slice) -> UInt64s:
        hashes = mix(mix(key[part]) + books.amount.take(row[part]).view(np.uint64))
        return hashes >> row_bits << row_bits | row[part].astype(np.uint64)

    entries = fill_by_slice(len(row), np.uint64, pack)
    sort_in_place(entries)
    is_new = run_starts(entries)
    row = (entries.astype(np.int32) & (2**row_bits - 1))[is_new]
    entries >>= row_bits
    is_start = run_starts(entries)[is_new]
    del entries
    # The rows of one key and amount are in order, so those of both sides pass from the sources to the targets once.
    last_source = np.flatnonzero(~is_start[1:] & (row[:-1] < books.source_rows) & (row[1:] >= books.source_rows))
    is_pair = is_start.take(last_source) & np.append(is_start, True).take(last_source + 2)
    source, target = row.take(last_source[is_pair]), row.take(last_source[is_pair] + 1)
    run, is_crowded = run_numbers(is_start), np.zeros(len(row), bool)
    is_crowded[run.take(last_source[~is_pair])] = True
    partner = np.full(len(books), -1, np.int32)
    partner[source], partner[target] = target, source
    is_contested = (partner.take(source) != target) | (partner.take(target) != source)
    partner[source[is_contested]] = partner[target[is_contested]] = -1
    partner[row[is_crowded[run]]] = -1
    return partner


def find_candidates(books: Books, rows: Ints, lag: int, deductions: list[Deduction]) -> tuple[Ints, Ints]:
    """List the pairs among some rows that may belong together, where the target usually comes `lag` days later."""
    due, size, alike = _due_days(books, lag), np.abs(books.amount), books.group_alike(rows)
    by_number, (rows, is_crowded) = _look_up_numbers(books, rows, due), _narrow(books, rows)
    scope, amount = mix(books.scope.take(rows)), size.take(rows).astype(np.uint64)
    row, token, looks = _list_tokens(books, rows)
    lookups = [
        by_number,
        Lookup(row, token + size.take(row).astype(np.uint64), due, 3, looks),
        Lookup(rows, scope + amount, due, 3),
        Lookup(row, token, due, 3, looks),
        Lookup(row, token, books.amount, 3, looks),
        Lookup(rows, scope, books.amount, 2, _count_rows_of_day(books, rows) <= _MAX_ROWS_OF_A_DAY),
    ]
    for deduction in deductions:
        net = np.concatenate([deduction.apply(books.amount[: books.source_rows]), books.amount[books.source_rows :]])
        lookups.append(Lookup(rows, scope, net, 2))
    return _pair_alike_rows(books, alike, *_look_up(books, lookups, is_crowded))


def find_pool_candidates(books: Books, rows: Ints, lag: int, reach: int) -> tuple[Ints, Ints]:
    """List the pairs among some rows of which one may be a part of the other."""
    due = _due_days(books, lag)
    by_number, (rows, is_crowded) = _look_up_numbers(books, rows, due), _narrow(books, rows)
    row, token, looks = _list_tokens(books, rows)
    # On a busier day, a sum of rows that share nothing but their day would be found by chance.
    is_quiet = _count_rows_of_day(books, rows) <= 3 * reach
    lookups = [
        by_number,
        Lookup(row, token, due, reach, looks),
        Lookup(rows, mix(books.scope.take(rows)), due, reach, is_quiet),
    ]
    return _look_up(books, lookups, is_crowded)


def _narrow(books: Books, rows: Ints) -> tuple[Ints, bool]:
    """Return the rows that are looked up by more than their numbers, and whether there are too many for full reach."""
    is_crowded = len(rows) > MAX_ROWS_AT_FULL_REACH
    return (rows[~books.numbers.is_cited.take(rows)] if is_crowded else rows), is_crowded


def _count_rows_of_day(books: Books, rows: Ints) -> Ints:
    """Count, for each of the rows, those of them that have its side, scope and day."""
    day = mix(2 * books.scope.take(rows) + (rows >= books.source_rows)) + books.day.take(rows).view(np.uint64)
    _, same_day, count = np.unique(day, return_inverse=True, return_counts=True)
    return count.take(same_day)


def _due_days(books: Books, lag: int) -> Ints:
    return books.day + lag * (np.arange(len(books)) < books.source_rows)


def _list_tokens(books: Books, rows: Ints) -> tuple[Ints, UInt64s, Mask]:
    tokens = books.words.tokens.take(rows, axis=0)
    line, place = np.nonzero(tokens)
    # Tokens of a row that are equally rare are nearly always on the same rows, so only the first of them looks.
    bits = books.words.bits.take(tokens)
    is_new = np.diff(bits, axis=1, prepend=np.inf) != 0
    looks = (is_new & (np.cumsum(is_new, axis=1) <= _TOKENS_LOOKED_UP))[line, place]
    token = tokens[line, place]
    is_sought = np.zeros(len(books.words.bits), bool)
    is_sought[token[looks]] = True
    is_kept = is_sought.take(token)
    return rows.take(line[is_kept]), mix(token[is_kept]), looks[is_kept]


def _look_up_numbers(books: Books, rows: Ints, due: Ints) -> Lookup:
    """Index each number whole, by its last digits, and without each digit in turn. A slip leaves one of those alike."""
    numbers = books.numbers
    _, index = numbers.of_rows(rows)
    length = numbers.all.length.take(index).astype(np.int64)
    may_slip = (length >= _MIN_DIGITS_TO_LOOK_UP) & (numbers.slips.take(index) <= _MAX_SLIPS_TO_LOOK_UP)
    long, length = index[may_slip], length[may_slip]
    shortened, at = np.repeat(long, length), (4 * ranges(np.zeros(len(long), np.int64), length)).astype(np.uint64)
    digits = numbers.all.digits
    whole = digits.take(shortened)
    without_one = (whole >> at >> 4 << at) | (whole & ((np.uint64(1) << at) - np.uint64(1)))
    keys = [digits.take(index), without_one, digits.take(long) & 0xFFFFF, digits.take(long) & 0xFFFFFF]
    keys.append(digits.take(long) >> 8)
    varied = np.concatenate([shortened, long, long, long])
    row = numbers.all.row.take(np.concatenate([index, varied]))
    looks = np.concatenate([np.ones(len(index), bool), ~numbers.is_found.take(varied)])
    return Lookup(row, np.concatenate(keys) + mix(books.scope.take(row)), due, 6, looks)


def _look_up(books: Books, lookups: list[Lookup], is_crowded: bool) -> tuple[Ints, Ints]:
    if is_crowded:
        lookups = [lookup._replace(reach=lookup.reach // 2) for lookup in lookups]
    found = parallel_map(lambda lookup: _find_neighbours(books, lookup), lookups, rows=len(books))
    source, target = _unpack(np.concatenate(found))
    may_meet = _may_meet(books, source, target)
    return source[may_meet], target[may_meet]


def _find_neighbours(books: Books, lookup: Lookup) -> UInt64s:
    """Sort both sides together by key and value. Each side's rows then lie in order, and a count finds the place."""
    key = mix(lookup.key) >> 28
    order = sort_order(key, lookup.value.take(lookup.row))
    row, is_start = lookup.row.take(order), run_starts(key.take(order))
    group, bounds = run_numbers(is_start), np.append(np.flatnonzero(is_start), [len(row)])
    is_target = row >= books.source_rows
    looks = np.ones(len(row), bool) if lookup.looks is None else lookup.looks.take(order)
    pairs = []
    for is_sought in (is_target, ~is_target):
        sought_before = np.insert(np.cumsum(is_sought), 0, 0)
        seeker = np.flatnonzero(looks & ~is_sought)
        place, own_group = sought_before.take(seeker), group.take(seeker)
        start = np.maximum(place - lookup.reach, sought_before.take(bounds.take(own_group)))
        count = np.minimum(place + lookup.reach, sought_before.take(bounds.take(own_group + 1))) - start
        pairs.append(_pack(np.repeat(row.take(seeker), count), row[is_sought].take(ranges(start, count))))
    return np.concatenate(pairs)


def _pair_alike_rows(books: Books, alike: Alike, source: Ints, target: Ints) -> tuple[Ints, Ints]:
    """Where both rows have equally many like them, any pairing is right. So the k-th meets only the k-th."""
    count = alike.size.take(source)
    is_even = (count > 1) & (count == alike.size.take(target))
    if not is_even.any():
        return source, target
    first_source, first_target = _unpack(_pack(alike.first.take(source[is_even]), alike.first.take(target[is_even])))
    count = alike.size.take(alike.rows.take(first_source))
    in_turn = _pack(alike.rows.take(ranges(first_source, count)), alike.rows.take(ranges(first_target, count)))
    source, target = _unpack(np.concatenate([_pack(source[~is_even], target[~is_even]), in_turn]))
    may_meet = _may_meet(books, source, target)
    return source[may_meet], target[may_meet]


def _may_meet(books: Books, source: Ints, target: Ints) -> Mask:
    """Keys are hashes, so scopes must be compared as well. And a match that a person has undone is not made again."""
    may_meet: Mask = books.scope.take(source) == books.scope.take(target)
    if books.undone is not None:
        may_meet &= (books.undone.take(source) < 0) | (books.undone.take(source) != books.undone.take(target))
    return may_meet


def _pack(one: Ints, other: Ints) -> UInt64s:
    return np.minimum(one, other).astype(np.uint64) << 32 | np.maximum(one, other).astype(np.uint64)


def _unpack(pairs: UInt64s) -> tuple[Ints, Ints]:
    """Return each distinct pair once, in order."""
    sort_in_place(pairs)
    pairs = pairs[run_starts(pairs)]
    return (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
