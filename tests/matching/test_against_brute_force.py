"""Each search equals a plain statement of what it should find, on crowded random books."""

from datetime import timedelta
from decimal import Decimal
from itertools import combinations

import pytest

import recon
from recon import Group, Key, Pair, Reversal, Series, Similar, Subset
from tests import reference
from tests.ledgers import DAY_ZERO
from tests.random_books import crowded_books
from tests.reference import grouped, sides

pytestmark = pytest.mark.usefixtures("thresholds")

SEEDS = range(25)
HOLIDAYS = [DAY_ZERO + timedelta(day) for day in (3, 8, 9)]


def calendar_gap(source, target):
    return (target.date - source.date).days


def business_gap(source, target):
    def count(day):
        days = (DAY_ZERO + timedelta(n) for n in range((day - DAY_ZERO).days))
        return sum(day.weekday() < 5 and day not in HOLIDAYS for day in days)

    return count(target.date) - count(source.date)


def by_age(rows):
    return sorted(rows, key=lambda row: (row.date, row.id))


def nearness(source, target):
    return abs(target.amount - source.amount), abs(calendar_gap(source, target)), target.date < source.date


def business_nearness(source, target):
    gap = business_gap(source, target)
    return abs(target.amount - source.amount), abs(gap), gap < 0, *nearness(source, target)[1:]


def best_first(rows, fits, merit):
    """A pair is taken when neither row has another candidate as good, other than its partner's twins."""
    for group in grouped(rows, lambda row: (row.key, row.currency)).values():
        sources, targets = sides(by_age(group))
        pairs = [(s, t) for s in sources for t in targets if fits(s, t)]

        def is_clear(pair, pairs=pairs):
            looks = [(row.amount, row.date) for row in pair]
            rivals = (other for other in pairs if {*other} & {*pair} and [(r.amount, r.date) for r in other] != looks)
            return all(merit(*pair) < merit(*rival) for rival in rivals)

        while pair := next(filter(is_clear, pairs), None):
            yield pair
            pairs[:] = [other for other in pairs if not {*other} & {*pair}]


def in_turn(firsts, seconds, fits):
    for first in firsts:
        if second := next((row for row in seconds if fits(first, row)), None):
            seconds.remove(second)
            yield first, second


def oldest_first(rows, fits):
    for group in grouped(by_age(rows), lambda row: (row.key, row.currency, row.amount)).values():
        yield from in_turn(*sides(group), fits)


def reversals(rows, days):
    for group in grouped(by_age(rows), lambda row: (row.side, row.key, row.currency, abs(row.amount))).values():
        positive, negative = [r for r in group if r.amount > 0], [r for r in group if r.amount < 0]
        yield from in_turn(positive, negative, lambda one, other: abs(calendar_gap(one, other)) <= days)


def batches(rows, tolerance):
    for group in grouped(rows, lambda row: (row.key, row.currency)).values():
        sources, targets = sides(group)
        if sources and targets and abs(sum(r.amount for r in sources) - sum(r.amount for r in targets)) <= tolerance:
            yield group


def subsets(rows, days, size):
    sets = {}
    for group in grouped(rows, lambda row: (row.key, row.currency)).values():
        for one in group:
            pool = [r for r in group if r.side != one.side and abs(calendar_gap(r, one)) <= days]
            pool = [r for r in pool if one.amount and 0 < r.amount / one.amount <= 1]
            found = [
                s for n in range(1, size + 1) for s in combinations(pool, n) if sum(r.amount for r in s) == one.amount
            ]
            if len({row for rows in found for row in rows}) > 1:
                sets[one] = found
    claims = [row for one, found in sets.items() for row in {one, *(row for rows in found for row in rows)}]
    for one, found in sets.items():
        if len(found) == 1 and all(claims.count(row) == 1 for row in (one, *found[0])):
            yield one, *found[0]


def payouts(rows, earliest, latest):
    """Each target closes the batch of the sources that are not too late for it."""

    def place(row):
        return row.date - timedelta(earliest if row.side == "target" else 0), row.side

    for group in grouped(rows, lambda row: (row.key, row.currency)).values():
        clusters = [[]]
        for row in sorted(group, key=place):
            if row.side == "source" and sides(clusters[-1])[1]:
                clusters.append([])
            clusters[-1].append(row)
        for sources, targets in map(sides, clusters):
            if sources and targets and earliest <= calendar_gap(sources[-1], targets[-1]) <= latest:
                yield from batches(sources + targets, 0)


def forward_business_gap(source, target):
    return business_gap(source, target) if target.date >= source.date else -1


def within(earliest, latest, low=0, high=0, gap=calendar_gap):
    return lambda s, t: low <= t.amount - s.amount <= high and earliest <= gap(s, t) <= latest


CASES = {
    "tolerance": (Pair(days=2, tolerance=1), lambda rows: best_first(rows, within(-2, 2, -1, 1), nearness)),
    "one-sided": (Pair(days=(1, 4), tolerance=(-2, 0)), lambda rows: best_first(rows, within(1, 4, -2, 0), nearness)),
    "business days": (
        Pair(days=(-1, 2), calendar=HOLIDAYS),
        lambda rows: best_first(rows, within(-1, 2, gap=business_gap), business_nearness),
    ),
    "business days and tolerance": (
        Pair(days=(1, 2), calendar=HOLIDAYS, tolerance=1),
        lambda rows: best_first(rows, within(1, 2, -1, 1, business_gap), business_nearness),
    ),
    "fee": (
        Pair(days=1, fee={"fixed": 1}),
        lambda rows: best_first(rows, within(-1, 1, -1, -1), nearness),
    ),
    "oldest": (Pair(days=3, order="oldest"), lambda rows: oldest_first(rows, within(-3, 3))),
    "oldest in business days": (
        Pair(days=(1, 3), calendar=HOLIDAYS, order="oldest"),
        lambda rows: oldest_first(rows, within(1, 3, gap=business_gap)),
    ),
    "oldest with tolerance": (
        Pair(days=2, tolerance=1, order="oldest"),
        lambda rows: best_first(rows, within(-2, 2, -1, 1), lambda s, t: (s.date, t.date, abs(t.amount - s.amount))),
    ),
    "on a column": (Pair(days=3, on="reference"), lambda rows: reference.pairs(rows, -3, 3)),
    "on a pattern": (Pair(days=3, on=Key(target_pattern="^.+$")), lambda rows: reference.pairs(rows, -3, 3)),
    "later only": (Pair(days=(2, 5)), lambda rows: reference.pairs(rows, 2, 5)),
    "sum": (Group(days=1), lambda rows: reference.sums(rows, 1)),
    "sum on a column": (Group(days=1, on="reference"), lambda rows: reference.sums(rows, 1)),
    "reversal": (Reversal(days=4), lambda rows: reversals(rows, 4)),
    "batch": (Group(days="any", many_to_many=True, tolerance=Decimal(1)), lambda rows: batches(rows, 1)),
    "payout": (Group(days=(1, 3), many_to_many=True), lambda rows: payouts(rows, 1, 3)),
    "series": (Series(days=2), lambda rows: reference.series(rows, 2)),
    "business days forward": (
        Pair(days=(0, 2), calendar=HOLIDAYS),
        lambda rows: best_first(rows, within(0, 2, gap=forward_business_gap), business_nearness),
    ),
    "subset": (Subset(on=Key(), days=2, size=3), lambda rows: subsets(rows, 2, 3)),
}


def legs_of(result):
    legs = grouped(result.matches.select("match_id", "side", "id").collect().rows(), lambda leg: leg[0])
    return {frozenset(leg[1:] for leg in match) for match in legs.values()}


@pytest.mark.parametrize("case", CASES)
def test_rule(case):
    rule, brute_force = CASES[case]
    found = 0
    for seed in range(150) if case == "subset" else SEEDS:
        source, target = crowded_books(seed, rows=20 if case == "subset" else 40)
        matches, _ = reference.reconcile(source, target, {"rule": brute_force})
        expected = {frozenset((row.side, row.id) for row in legs) for _, legs in matches}
        assert legs_of(recon.reconcile(source, target, rules=[rule])) == expected, seed
        found += len(expected)
    assert found


def test_every_kind_together_keeps_the_proof_and_ignores_row_order(tmp_path):
    rates = [{"base": "EUR", "quote": "USD", "rate": 2}]
    rules = [
        Reversal(days=1),
        Pair(days=1, rates=rates, on="account", tolerance=(1, 1)),
        Similar(days=2, min_score=0),
        Group(percent=50, rates=rates),
        Pair(days=4, tolerance="any", link=True),
        Similar(shared="digits", tolerance=1, min_score=0),
        Subset(days=1),
    ]
    for seed in SEEDS:
        books = crowded_books(seed, rows=60)
        results = [recon.reconcile(*sides, rules=rules) for sides in (books, [side.sort("id") for side in books])]
        results[0].write_parquet(tmp_path)
        assert legs_of(results[0]) == legs_of(results[1])
        left = [set(result.exceptions.select("side", "id", "type", "note").collect().rows()) for result in results]
        assert left[0] == left[1]
