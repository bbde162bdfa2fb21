"""Proposes groups: one row, the hub, with several rows of the other side.

| A group is                                                          | As for                               |
| ------------------------------------------------------------------- | ------------------------------------ |
| A set of the hub's 12 likeliest partners that adds up to it         | Invoices less a credit note          |
| A set of the 8 likeliest, all tied to it by text, that comes near   | The same, with a deduction           |
| Up to 24 rows tied to it by text, one after another, that add up    | A month's invoices                   |
| All rows that share a number with it, whatever they add up to       | A remittance advice; part payments   |
| Those rows, with the further ones that make up the rest             | A list of invoices that is cut short |
| All rows of one day, or of one day and text, that make it or nearly | A day's takings, less a fee          |
| Up to 8 rows of one party, one after another, that add up to it     | A payment that has no text           |

Among many sets, one will add up by chance. So a set pays, in its `choice`, for all that could have been picked instead.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recon import tuning
from recon.batch.arrays import Ints, Mask, places_in_run, ranges, run_starts, sort_order
from recon.matching.narrative.batches import MAX_GROUP_ROWS, MAX_NEAR_SHARE, RUN_BITS, Sets, gather_days, gather_parties
from recon.matching.narrative.books import Books
from recon.matching.narrative.candidates import find_pool_candidates
from recon.matching.narrative.compare import Name, Number, Pairs
from recon.matching.narrative.compete import Doubles
from recon.matching.narrative.differences import Deduction
from recon.matching.narrative.habits import Habits
from recon.matching.narrative.proposals import Proposals
from recon.matching.narrative.vocabulary import Floats
from recon.parallel import parallel_map

MAX_POOL_ROWS = 12
MAX_RUN_ROWS = 24
_MAX_NEAR_POOL_ROWS = 8
_MAX_SETS_PER_HUB = 8
_MIN_MEMBER_BITS = -9.0  # A row that is less likely than this to be a member, before amounts, is left out of the pool.
_OTHER_SIGN_BITS = 3.0
_MAX_GAIN_BY_NAME = 2.0
_MAX_AMOUNT = 2**63 // (2 * MAX_GROUP_ROWS)  # No sum can wrap.


class _Members(NamedTuple):
    """Rows that may be part of a hub's total, in order of hub."""

    hub: Ints
    row: Ints
    bits: Doubles  # The evidence of number, name and date.
    number_bits: Doubles  # The first part of that.
    number: Ints
    is_tied: Mask  # It shares a number or a name with the hub.

    def select(self, which: Ints | Mask) -> "_Members":
        return _Members(*(column[which] for column in self))  # type: ignore[arg-type]


def propose_groups(books: Books, habits: Habits, is_free: Mask, partner: Ints) -> Proposals:
    """Propose groups of the free rows. A row that has a likely `partner` joins no other row's group."""
    rows = np.flatnonzero(is_free & (books.amount != 0) & (np.abs(books.amount) <= _MAX_AMOUNT))
    members = _list_members(books, habits, rows, partner)
    alone = np.log2(habits.count_alone(books, members.row))
    deductions = [deduction for deduction, _ in habits.differences.list_deductions()]
    single = rows[partner.take(rows) < 0]
    sets = [
        *_search_pools(books, members, alone, deductions, np.zeros(len(books), np.int64)),
        *_complete_cited(books, members, alone, deductions),
        *(_gather(members.select(members.number >= least)) for least in (Number.SAME, Number.SLIP)),
        *_search_runs(books, members.select(members.is_tied), deductions),
        *gather_days(books, single, habits.tally.find_lag(0.5), deductions),
        *gather_parties(books, single, habits.tally),
    ]
    groups = drop_repeats(Proposals.of_groups(books, *Sets.concat(sets)))
    return replace(groups, choice=groups.choice + _count_gains(books, habits, groups))


def _count_gains(books: Books, habits: Habits, groups: Proposals) -> Floats:
    """Return the bits that a group gains by giving a partner to further rows that the hub cites or names.

    A party's unpaid invoices come in clusters, so a name gains only a little.
    """
    pairs = groups.pairs
    bits = np.sum(habits.weigh_pairs(books, pairs, np.zeros(len(pairs)), is_member=True), axis=0)
    limit = np.where(pairs.shares_digits, np.inf, _MAX_GAIN_BY_NAME * _is_tied(books, pairs))
    gain = np.clip(bits - np.log2(habits.count_alone(books, groups.members)), 0, limit)
    return (np.add.reduceat(gain, groups.starts) - np.maximum.reduceat(gain, groups.starts)).astype(np.float32)


def _is_tied(books: Books, pairs: Pairs) -> Mask:
    """The largest party of small books has too common a name to count, unless it agrees in full."""
    is_named = (pairs.name >= Name.PARTLY) & books.words.is_name.take(pairs.token)
    is_named |= (pairs.name == Name.SAME) & ~books.words.is_payment_word.take(pairs.token)
    return pairs.shares_digits | is_named


def drop_repeats(proposals: Proposals) -> Proposals:
    """Of the proposals that have the same rows, keep the one whose choice costs least."""
    order, is_best = np.argsort(-proposals.choice, kind="stable"), np.zeros(len(proposals), bool)
    is_best[order.take(np.unique(proposals.contest.signature.take(order), return_index=True)[1])] = True
    return proposals.select(is_best)


def _list_members(books: Books, habits: Habits, rows: Ints, partner: Ints) -> _Members:
    """List each hub's possible members, the likeliest first."""
    pairs = Pairs.compare(books, *find_pool_candidates(books, rows, habits.tally.find_lag(0.5), MAX_POOL_ROWS))
    by_number, by_name, by_date = habits.weigh_pairs(books, pairs, np.zeros(len(pairs)), is_member=True)
    bits = by_number + by_name + by_date
    is_opposite = (books.amount.take(pairs.source) < 0) != (books.amount.take(pairs.target) < 0)
    bits -= _OTHER_SIGN_BITS * is_opposite
    is_tied = _is_tied(books, pairs)
    hub, row = np.concatenate([pairs.source, pairs.target]), np.concatenate([pairs.target, pairs.source])
    members = _Members(hub, row, np.tile(bits, 2), np.tile(by_number, 2), np.tile(pairs.number, 2), np.tile(is_tied, 2))

    uncut = members.bits - members.number_bits.clip(max=0)  # The hub's list of numbers may have been cut short.
    is_likely = uncut - np.log2(habits.count_alone(books, row)) > _MIN_MEMBER_BITS
    # A row that is larger than the hub needs a credit note to make up for it, which only its text can make likely.
    fits = members.is_tied | (np.abs(books.amount.take(row)) < np.abs(books.amount.take(hub)))
    members = members.select(is_likely & fits & ((partner.take(row) < 0) | (partner.take(row) == hub)))
    return members.select(sort_order(members.hub, np.rint(members.bits * -64).astype(np.int64)))


def _search_pools(
    books: Books, members: _Members, alone: Doubles, deductions: list[Deduction], found: Ints, min_rows: int = 2
) -> list[Sets]:
    """Find the sets that make up each hub's amount, beyond what has been `found` of it already.

    Pools of one size have the same sets, so they are searched together, as the columns of a matrix.
    """
    starts = np.flatnonzero(run_starts(members.hub))
    pool_size = np.minimum(np.diff(starts, append=len(members.hub)), MAX_POOL_ROWS)
    odds = np.exp2(members.bits)
    is_beyond = places_in_run(run_starts(members.hub)) >= MAX_POOL_ROWS
    # The odds of all rows without a partner add up to about their number. What is not listed must be elsewhere.
    expected = np.exp2(alone.take(starts))
    unlisted = np.maximum(expected - np.add.reduceat(odds, starts), expected / 16) + np.add.reduceat(
        odds * is_beyond, starts
    )

    def search(task: tuple[int, Ints]) -> Sets:
        size, pools = task
        index = starts.take(pools) + np.arange(size)[:, None]
        pool, hub = members.select(index), members.hub.take(index[0])
        whole, is_source = books.amount.take(hub), hub < books.source_rows
        near = [np.where(is_source, it.apply(whole), it.undo(whole)) - found.take(hub) for it in deductions]
        total = whole - found.take(hub)
        chosen, column = _find_sums(books.amount.take(pool.row), total, near, pool.is_tied, min_rows, books.cent)
        is_in = (chosen[:, None] >> np.arange(size) & 1).astype(bool)
        pool, count = members.select(index.T.take(column, axis=0)), is_in.sum(axis=1)

        ways = _sum_products(odds.take(index), unlisted.take(pools))
        summed = (pool.bits * is_in).sum(axis=1)
        choice = np.log2(ways[1, column] / ways[count, column]) + summed - summed / count
        # A row and its reversal would fit into any sum.
        amounts = np.where(is_in, books.amount.take(pool.row), 0)
        cancels = ((amounts[:, :, None] == -amounts[:, None, :]) & is_in[:, :, None]).any(axis=(1, 2))
        order = sort_order(column, cancels, np.rint((choice + summed / count) * -64).astype(np.int64))
        is_best = places_in_run(run_starts(column.take(order))) < _MAX_SETS_PER_HUB
        kept = order[is_best & ~cancels.take(order)]
        return Sets(hub.take(column[kept]), count[kept], pool.row[kept][is_in[kept]], choice[kept])

    tasks = []
    for size in range(min_rows, MAX_POOL_ROWS + 1):
        pools, step = np.flatnonzero(pool_size == size), max(tuning.SUBSET_SUMS_AT_A_TIME >> size, 16)
        tasks += [(size, pools[start : start + step]) for start in range(0, len(pools), step)]
    return parallel_map(search, tasks, rows=len(books))


def _find_sums(
    amounts: Ints, total: Ints, near: list[Ints], is_tied: Mask, min_rows: int, cent: int
) -> tuple[Ints, Ints]:
    """Find the sets that make each column's total, and those that come nearest to it or to the totals `near` it.

    Returns each set, as a bit for each line of `amounts`, beside its column.
    """
    sums = np.zeros((1 << len(amounts), len(total)), np.int64)
    for place, line in enumerate(amounts):  # The sets with this row are those without it, plus its amount.
        np.add(sums[: 1 << place], line, out=sums[1 << place : 2 << place])
    found = [np.flatnonzero(sums == total)]

    sets = np.arange(1 << min(len(amounts), _MAX_NEAR_POOL_ROWS))[:, None]
    untied = (~is_tied << np.arange(len(amounts))[:, None]).sum(axis=0)
    tied_sums = np.where((sets & untied == 0) & (np.bitwise_count(sets) >= min_rows), sums[: len(sets)], 2**62)
    if len(amounts) > _MAX_NEAR_POOL_ROWS:  # Among more sets, only a deduction that is right to the cent will do.
        tied = np.flatnonzero(is_tied.all(axis=0))
        for sought in near:
            chosen, column = np.nonzero(np.abs(sums[:, tied] - sought.take(tied)) <= cent)
            found.append(chosen * len(total) + tied.take(column))
    for sought in (total, *near):
        distance = np.abs(tied_sums - sought)
        least = distance.min(axis=0)
        found.append(np.flatnonzero((distance == least) & (least < MAX_NEAR_SHARE * np.abs(total))))
    chosen, column = np.divmod(np.unique(np.concatenate(found)), len(total))
    is_group = np.bitwise_count(chosen) >= min_rows
    return chosen[is_group], column[is_group]


def _sum_products(odds: Doubles, unlisted: Doubles) -> Doubles:
    """Sum, over all sets of each size, the product of their rows' odds. `unlisted` is spread over many further rows."""
    sums = unlisted ** np.arange(len(odds) + 1)[:, None] / _factorials()[: len(odds) + 1, None]
    for line in odds:
        sums[1:] += sums[:-1] * line
    return sums


@functools.cache
def _factorials() -> Doubles:
    return np.array([math.factorial(count) for count in range(MAX_POOL_ROWS + 1)], np.float64)


def _search_runs(books: Books, members: _Members, deductions: list[Deduction]) -> list[Sets]:
    """Find the rows that follow one another in time and add up, as when a month's invoices are paid together."""
    members = members.select(sort_order(members.hub, members.row))
    sum_before = np.insert(np.cumsum(books.amount.take(members.row)), 0, 0)  # It may wrap, but differences are right.
    total, start, found = books.amount.take(members.hub), np.arange(len(members.hub)), []
    is_source = members.hub < books.source_rows
    near = [np.where(is_source, it.apply(total), it.undo(total)) for it in deductions]
    for size in range(3, MAX_RUN_ROWS + 1):
        start = start[start + size <= len(total)]
        start = start[members.hub.take(start) == members.hub.take(start + size - 1)]
        if not len(start):
            break
        sums = sum_before.take(start + size) - sum_before.take(start)
        is_hit = sums == total.take(start)
        for sought in near:
            is_hit |= np.abs(sums - sought.take(start)) <= books.cent
        hit = start[is_hit]
        sizes = np.full(len(hit), size)
        found.append(
            Sets(members.hub.take(hit), sizes, members.row.take(ranges(hit, sizes)), np.full(len(hit), RUN_BITS))
        )
    return found


def _gather(members: _Members, min_rows: int = 2) -> Sets:
    """Take all of each hub's members together."""
    starts = np.flatnonzero(run_starts(members.hub))
    size = np.diff(starts, append=len(members.hub))
    is_group = (size >= min_rows) & (size <= MAX_GROUP_ROWS)
    row = members.row[np.repeat(is_group, size)]
    return Sets(members.hub.take(starts[is_group]), size[is_group], row, np.log2(size[is_group]))


def _complete_cited(books: Books, members: _Members, alone: Doubles, deductions: list[Deduction]) -> list[Sets]:
    """Find the rows that make up what the cited ones lack, as when the bank has cut a long list of invoices short."""
    is_cited = members.number == Number.SAME
    cited = _gather(members.select(is_cited))
    starts, place = np.cumsum(cited.size) - cited.size, np.full(len(books), -1)
    place[cited.hub] = np.arange(len(cited.hub))
    found = np.zeros(len(books), np.int64)
    found[cited.hub] = np.add.reduceat(books.amount.take(cited.members), starts)
    is_left = ~is_cited & (place.take(members.hub) >= 0) & (found != books.amount).take(members.hub)

    def complete(rest: Sets) -> Sets:
        own = place.take(rest.hub)
        size, first = cited.size.take(own), cited.members.take(ranges(starts.take(own), cited.size.take(own)))
        rows = np.insert(rest.members, np.repeat(np.cumsum(rest.size) - rest.size, size), first)
        return Sets(rest.hub, size + rest.size, rows, rest.choice)

    left = members.select(is_left)
    left = left._replace(bits=left.bits - left.number_bits.clip(max=0))  # One cut explains why none of them is cited.
    return [complete(it) for it in _search_pools(books, left, alone[is_left], deductions, found, 1)]
