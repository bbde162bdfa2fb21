"""`Similar` chooses the pairs that a plain statement of it does, with tokens as strings and every rival looked at.

This covers who is matched with whom, at `min_score=0` and without a tolerance. It says nothing about scores.
"""

import math
import random
import re
import unicodedata
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest

import recon
from tests.ledgers import DAY_ZERO
from tests.matching.test_against_brute_force import legs_of
from tests.reference import grouped, rows_of, sides

WORDS = [
    *("Harbour Freight", "HARBOURFREIGHT", "Harbour Foods", "Müller Bäckerei", "MULLERBACK", "Quarry Lane", "quarry"),
    *("IBM", "DHL", "Ltd", "of", "4711", "004711", "chq4712", "9900123456", "123456", "9900000012", "12", "000"),
    *("2026", "202603", "2031", "202699", "HARBOURF", "Harbour Freig", "Harbinger", "QUARRYLA", "Quarter"),
]
KINDS = {"digits": {"digits"}, "text": {"digits", "letters"}, "nothing": {"digits", "letters", "short"}}


def random_side(rng):
    rows, days = rng.randrange(5, 40), rng.choice([5, 40])
    return pl.DataFrame(
        {
            "id": rng.sample(range(1000), rows),
            "reference": pl.Series([None] * rows, dtype=pl.String),
            "amount": [Decimal(rng.randrange(1, 5)) for _ in range(rows)],
            "currency": rng.choices(["EUR", "USD"], [5, 1], k=rows),
            "date": [DAY_ZERO + timedelta(rng.randrange(days)) for _ in range(rows)],
            "description": [" ".join(rng.sample(WORDS, rng.randrange(4))) for _ in range(rows)],
        }
    )


def tokens_of(text):
    text = unicodedata.normalize("NFKD", text.upper()).encode("ascii", "ignore").decode()
    for digits in re.findall(r"\d{3,}", text):
        number = int(digits)
        if number and not re.fullmatch(r"202[567](0\d|1[012])?", str(number)):
            yield "digits", number
        if number % 10**6 != number and number % 10**6 >= 1000:
            yield "digits", number % 10**6
    words = re.findall("[A-Z]+", text)
    for place, word in enumerate(words):
        rest = "".join(words[place:])
        if len(word) >= 3:
            yield "short" if len(word) == 3 else "letters", word[:4]
        yield from (("letters", rest[:length]) for length in (8, 12) if len(rest) >= length)


def weighted_groups(texts, shared):
    """The rows of each token that counts, beside its weight."""
    rows_with = defaultdict(set)
    for row, text in texts.items():
        for token in tokens_of(text):
            rows_with[token].add(row)
    groups = [(0, set(texts))] if shared == "nothing" else []
    for (kind, _), rows in rows_with.items():
        fractions = [
            (len(have) - 0.75) / (len(side) + 50) for have, side in zip(sides(rows), sides(texts), strict=True)
        ]
        if kind in KINDS[shared] and min(fractions) > 0 and -math.log2(max(fractions)) >= 1.5:
            groups.append((-math.log2(max(fractions)), rows))
    return groups


def distance(source, target):
    gap = (target.date - source.date).days
    return gap if gap >= 0 else -2 * gap


def rivals_of(pair, pairs):
    return [other for other in pairs if other != pair and {*other} & {*pair}]


def choose(groups, days):
    proposed, best_shared = defaultdict(float), defaultdict(float)
    for weight, rows in groups:
        for equals in grouped(rows, lambda row: (row.amount, row.currency)).values():
            sources, targets = sides(equals)
            pairs = [(source, target) for source in sources for target in targets]
            for pair in pairs:
                for row in pair:
                    best_shared[row] = max(best_shared[row], weight)
                is_nearest = all(distance(*rival) >= distance(*pair) + 3 for rival in rivals_of(pair, pairs))
                if is_nearest and abs((pair[1].date - pair[0].date).days) <= days:
                    proposed[pair] = max(proposed[pair], weight)
    return [pair for pair in proposed if is_clear(pair, proposed, best_shared)]


def is_clear(pair, proposed, best_shared):
    def counts(pair):
        return all(proposed[pair] > best_shared[row] - 2 for row in pair)

    return counts(pair) and all(proposed[it] <= proposed[pair] - 2 for it in rivals_of(pair, proposed) if counts(it))


def similar(texts, shared, days):
    groups = weighted_groups(texts, shared)
    for _ in range(4):
        pairs = choose(groups, days)
        yield from pairs
        groups = [(weight, rows.difference(*pairs)) for weight, rows in groups]


@pytest.mark.parametrize("shared", KINDS)
def test_similar(shared, thresholds):
    found = 0
    for seed in range(60):
        rng = random.Random(seed)
        source, target = random_side(rng), random_side(rng)
        rows = rows_of(source, "source") + rows_of(target, "target")
        texts = dict(zip(rows, [*source["description"], *target["description"]], strict=True))
        expected = {frozenset((row.side, row.id) for row in pair) for pair in similar(texts, shared, days=10)}
        result = recon.reconcile(source, target, rules=[recon.Similar(shared=shared, days=10, min_score=0)])
        assert legs_of(result) == expected, seed
        found += len(expected)
    assert found > 30
