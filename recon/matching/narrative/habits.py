"""What true pairs are like in these books, and the weight that this gives to each piece of evidence.

A weight is in bits: log2 of how much likelier the evidence is for rows that belong together than for rows that do not.
If 90% of true pairs repeat their invoice number, and one unrelated row in 1,000 has that number, it weighs
log2(0.9 / 0.001) = 9.8. The weights of number, name, date and amount add up. This is Fellegi and Sunter's model.

The habits are counts over the proposals, each counted at its probability. Two things keep them honest in small books.
Every count starts from a few assumed pairs, and a proposal is weighed without its own part in the counts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.matching.amounts import Tolerance
from recon.matching.narrative.aliases import Aliases
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, Number, Pairs, slice_pairs
from recon.matching.narrative.compete import Doubles, sum_by
from recon.matching.narrative.differences import Differences
from recon.matching.narrative.histogram import Smoothed
from recon.matching.narrative.proposals import Proposals
from recon.matching.narrative.wordings import Wordings
from recon.parallel import cached, parallel_map

MAX_LAG_DAYS = 400  # Longer lags are counted as this one.
LARGE_GROUP = 9  # Groups of so many members or more are counted together.
_VETOED_BITS = -4.0  # The most that a vetoed proposal can weigh.

_ASSUMED_PAIRS = 4
_ASSUMED_NAMES = np.array([0, 0, 0.1, 0.05, 0.15, 0.7])  # By `Name`, among the rows that could share a name.
_NAME_ELSEWHERE_BITS = -2.0
_MIN_NUMBER_BITS_IN_A_GROUP = -4.0  # A payment seldom has room to cite all that it pays.
_MIN_SHARE_ALONE = 0.02

# Numbers or names that differ are a veto, unless they differ in more than this share of the other pairs.
_MAX_SHARE_OF_OTHER_NUMBERS = 0.25
_MAX_SHARE_OF_OTHER_NAMES = 0.15
_MAX_SHARE_OF_STRANGERS = 0.01
_MAX_FEW_STRANGERS, _PAIRS_PER_STRANGER = (
    2.5,
    30,
)  # In smaller books, two or three decoys must not vouch for each other.
_MIN_PAIRS_FOR_A_HABIT = 3.5
_MIN_PAIRS_OF_AN_ALIAS = 1.8


class Expectations(NamedTuple):
    """What a rule's options say about the books."""

    lag: int = 0
    tolerance: Tolerance | None = None


@dataclass(frozen=True)
class Tally:
    """Counts of the pairs of rows that belong together. Those of several passes can be added."""

    lags: Doubles  # From -MAX_LAG_DAYS to MAX_LAG_DAYS.
    numbers: (
        Doubles  # By `Number`, by whether the source has a number that the other side has, and likewise the target.
    )
    names: Doubles  # By `Name`.

    @classmethod
    def count(cls, books: Books, pairs: Pairs, probability: Doubles) -> "Tally":
        lags = sum_by(_lag_bins(books, pairs), probability, 2 * MAX_LAG_DAYS + 1)
        numbers = sum_by(_number_cells(books, pairs), probability, 4 * len(Number)).reshape(-1, 2, 2)
        return cls(lags, numbers, sum_by(pairs.name, probability, len(Name)))

    @classmethod
    def empty(cls) -> "Tally":
        return cls(np.zeros(2 * MAX_LAG_DAYS + 1), np.zeros((len(Number), 2, 2)), np.zeros(len(Name)))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.lags + other.lags, self.numbers + other.numbers, self.names + other.names)

    def find_lag(self, share: float) -> int:
        """Return the lag that this share of the pairs does not exceed."""
        counted = np.cumsum(self.lags)
        return int(np.searchsorted(counted, share * counted[-1])) - MAX_LAG_DAYS if counted[-1] > 0 else 0


class Known(NamedTuple):
    """The evident pairs, as far as learning needs them."""

    tally: Tally
    pairs: int
    unnamed: Pairs  # Those that share no name.


class Weights(NamedTuple):
    """The evidence on each proposal, in bits. For a group, number, name and date are the means over its members."""

    number: Doubles
    name: Doubles
    date: Doubles
    amount: Doubles
    base: Doubles  # The odds before any evidence: of so many rows without a partner, why these?
    is_vetoed: Mask

    @property
    def total(self) -> Doubles:
        return self.number + self.name + self.date + self.amount + self.base

    @property
    def decisive(self) -> Doubles:
        """The total after vetoes, which learning does not heed but decisions do."""
        return np.where(self.is_vetoed, np.minimum(self.total, _VETOED_BITS), self.total)

    def select(self, which: Ints | Mask) -> "Weights":
        return Weights(*(column[which] for column in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Habits:
    tally: Tally
    differences: Differences
    aliases: Aliases
    wordings: Wordings
    sizes: Doubles  # Proposals by whether their hub is a source, and by their number of members.
    alone: Doubles  # By side: the rows without a partner.
    expected: Expectations

    @classmethod
    def assume(cls, books: Books, tally: Tally, equal: int, expected: Expectations) -> "Habits":
        """Start from the evident pairs, and from the guess that most of the other rows have a partner too."""
        rows, nothing = books.sides.rows_in_scope.sum(axis=1), np.zeros(0, np.int64)
        sizes = np.zeros((2, LARGE_GROUP + 1))
        sizes[0, 1] = equal + 0.7 * (rows.min() - equal)
        differences = Differences.count(nothing, nothing, np.zeros(0), books.scale, min(equal, 20))
        unnamed = Pairs.compare(books, nothing, nothing), np.zeros(0)
        aliases, wordings = Aliases.of(books, *unnamed), Wordings.of(books, *unnamed)
        return cls(tally, differences, aliases, wordings, sizes, _limit_alone(rows - sizes[0, 1], rows), expected)

    def relearn(self, books: Books, proposals: Proposals, probability: Doubles, known: Known) -> "Habits":
        """Count the proposals, on top of what is known."""
        equal, by_pair = known.pairs, proposals.spread(probability)
        tally = known.tally + Tally.count(books, proposals.pairs, by_pair)
        unnamed = Pairs.concat(known.unnamed, proposals.pairs), np.append(np.ones(len(known.unnamed)), by_pair)
        totals = proposals.source_total, proposals.target_total
        differences = Differences.count(*totals, probability, books.scale, equal)
        sizes = sum_by(_size_cells(books, proposals), probability, 2 * LARGE_GROUP + 2).reshape(2, -1)
        sizes[0, 1] += equal
        rows, is_source = books.sides.rows_in_scope.sum(axis=1), proposals.hub < books.source_rows
        taken = [probability @ np.where(is_hub, 1, proposals.size) + equal for is_hub in (is_source, ~is_source)]
        aliases, wordings = Aliases.of(books, *unnamed), Wordings.of(books, *unnamed)
        return Habits(tally, differences, aliases, wordings, sizes, _limit_alone(rows - taken, rows), self.expected)

    def weigh(self, books: Books, proposals: Proposals, own: Doubles | None = None) -> Weights:
        """`own` is the probability at which each proposal is in the counts."""
        counted = np.zeros(len(proposals)) if own is None else own

        def weigh_slice(part: slice) -> Weights:
            return self._weigh(books, proposals.cut(part), counted[part])

        parts = parallel_map(weigh_slice, slice_pairs(len(proposals)))
        return Weights(*map(np.concatenate, zip(*parts, strict=True)))

    def _weigh(self, books: Books, proposals: Proposals, own: Doubles) -> Weights:
        pairs, own_by_pair = proposals.pairs, proposals.spread(own)
        is_member = proposals.spread(proposals.size > 1)
        number, name, date = map(proposals.average, self.weigh_pairs(books, pairs, own_by_pair, is_member))
        place = proposals.has_all(pairs.name >= Name.PARTLY) * len(books) + proposals.hub
        equal, density = (lines.ravel().take(place) for lines in books.amount_chances)
        totals = proposals.source_total, proposals.target_total
        amount = self.differences.weigh(*totals, equal, density, self.expected.tolerance)
        base = self._weigh_sizes(books, proposals.hub, proposals.size) + proposals.choice
        return Weights(
            number, name, date, amount, base, proposals.has_all(self._find_vetoes(books, pairs, own_by_pair))
        )

    def weigh_pairs(
        self, books: Books, pairs: Pairs, own: Doubles, is_member: Mask | bool
    ) -> tuple[Doubles, Doubles, Doubles]:
        """Return the weights of number, name and date."""
        number, name = self._weigh_numbers(books, pairs), self._weigh_names(books, pairs, own)
        number = np.where(is_member, np.maximum(number, _MIN_NUMBER_BITS_IN_A_GROUP), number)
        return number, name, self._weigh_lags(books, pairs)

    def _weigh_sizes(self, books: Books, hub: Ints, size: Ints) -> Doubles:
        """Return the odds that a hub goes with one given choice of so many rows, before any evidence."""
        members = np.arange(LARGE_GROUP + 1)
        # Groups of one size speak for those of other sizes, of which the larger are rarer.
        assumed = (0.1 + 0.002 * self.sizes.sum() + 0.2 * self.sizes[:, 2:].sum(axis=1, keepdims=True)) * 0.7**members
        assumed[:, 1] = 1
        cell = (hub < books.source_rows) * (LARGE_GROUP + 1) + np.minimum(size, LARGE_GROUP)
        count = (np.maximum(self.sizes - 1, 0) + assumed).ravel().take(cell)  # The 1 is the asker's own.
        bits: Doubles = np.log2(count / self.alone.prod() / books.scope_share.take(books.scope.take(hub)))
        return bits

    def count_alone(self, books: Books, row: Ints) -> Doubles:
        """Return how many rows of each row's side and scope have no partner."""
        return self.alone.take(row >= books.source_rows) * books.scope_share.take(books.scope.take(row))

    def _weigh_numbers(self, books: Books, pairs: Pairs) -> Doubles:
        counts, cell = self.tally.numbers, _number_cells(books, pairs)
        level = counts.sum(axis=(1, 2))
        same, unrelated = level[Number.SAME_SHORT :].sum(), level[: Number.SAME_SHORT].sum()
        # A row whose number the other side has is seldom the partner of a third.
        astray = counts[: Number.SAME_SHORT, 1].sum(), counts[: Number.SAME_SHORT, :, 1].sum()
        bits = np.zeros(len(pairs))
        for is_cited, count in zip((cell & 2 > 0, cell & 1 > 0), astray, strict=True):
            at = np.flatnonzero(is_cited & (pairs.number < Number.SAME_SHORT))
            bits[at] = np.minimum(bits[at], _log_share(count, count + same, 0.1))

        compared = level[Number.SLIP :].sum()
        shares = {  # How often each relation was seen, among how many pairs, and the share that is assumed.
            Number.UNLIKE: (level[Number.UNLIKE], level[Number.UNLIKE] + compared, 0.3),
            Number.OTHER: (level[Number.OTHER], level[Number.OTHER] + compared, 0.05),
            Number.NEXT: (level[Number.NEXT], unrelated, 0.002),
            Number.SLIP: (level[Number.SLIP], unrelated, 0.05),
            Number.SAME_SHORT: (level[Number.SAME_SHORT], same + min(astray), 0.5),
            Number.SAME: (same, same + min(astray), 0.9),
        }
        for relation, (count, among, assumed) in shares.items():
            at = np.flatnonzero(pairs.number == relation)
            share = _log_share(count, among, assumed)
            if relation >= Number.NEXT:
                floor = _log_share(*shares[Number.OTHER][:2], 0.05) if relation == Number.NEXT else 0
                bits[at] += np.maximum(share + pairs.number_bits[at], floor)
            else:
                bits[at] = np.minimum(bits[at], share)
        return bits

    def _weigh_names(self, books: Books, pairs: Pairs, own: Doubles) -> Doubles:
        counts = self.tally.names
        could_share, assumed = counts[Name.OTHERS :].sum(), np.maximum(_ASSUMED_NAMES, 1e-9).take(pairs.name)
        bits = _log_share(counts.take(pairs.name), could_share, assumed) + books.words.bits.take(pairs.token)
        bits = np.maximum(bits, _log_share(counts[Name.OTHERS], could_share, 0.1))
        # A row that names a party of the other side is taken to belong there, until many pairs have shown otherwise.
        at, names_a_party = np.flatnonzero(pairs.name < Name.OTHERS), books.words.names_a_party
        points_elsewhere = names_a_party.take(pairs.source[at]) | names_a_party.take(pairs.target[at])
        bits[at] = points_elsewhere * _NAME_ELSEWHERE_BITS / (1 + counts[: Name.OTHERS].sum() / _ASSUMED_PAIRS)

        at = np.flatnonzero(pairs.name <= Name.OTHERS)
        by_alias, seen = self.aliases.weigh(books, pairs.select(at), own[at])
        bits[at] = np.where(seen >= _MIN_PAIRS_OF_AN_ALIAS, np.maximum(bits[at], -1), bits[at]) + by_alias
        return bits

    def _weigh_lags(self, books: Books, pairs: Pairs) -> Doubles:
        place, count = _lag_bins(books, pairs), self.tally.lags.sum()
        assumed = _ASSUMED_PAIRS + count / 100
        trust = min(max(count - 1, 0) / 2, 1)  # A single pair, or the rivals for a single row, show no habit.
        seen, count = trust * self._smoothed_lags.less_one(place), trust * max(count - 1, 0)
        share = (seen + assumed * _assume_lags(self.expected.lag).take(place)) / (count + assumed)
        # Where one side is bunched, as rents on the 1st are, its day sets the other's and is no coincidence.
        chances = books.day_chance.take(pairs.source), books.day_chance.take(pairs.target)
        chance = np.maximum(np.minimum(*chances), np.sqrt(np.multiply(*chances)) / 4)
        bits: Doubles = np.log2(share / chance)
        return bits

    @cached
    def _smoothed_lags(self) -> Smoothed:
        return Smoothed.of(self.tally.lags)

    def _find_vetoes(self, books: Books, pairs: Pairs, own: Doubles) -> Mask:
        """Mark the pairs whose numbers or parties differ, in books where those nearly always agree.

        An equal amount outweighs almost anything, so the counts take a decoy for a true pair with an odd number. The
        books cannot show which it is, and a false match is worse than none.
        """
        numbers, names = self.tally.numbers.sum(axis=(1, 2)), self.tally.names

        differing = numbers[Number.OTHER] + numbers[Number.NEXT] - own
        are_own_numbers = differing > np.maximum(
            _MAX_SHARE_OF_OTHER_NUMBERS * (differing + numbers[Number.SLIP :].sum()), _MIN_PAIRS_FOR_A_HABIT
        )
        has_slips = numbers[Number.SLIP] > max(numbers[Number.NEXT], _MIN_PAIRS_FOR_A_HABIT)
        is_other_number = (pairs.number == Number.OTHER) | ((pairs.number == Number.NEXT) & (not has_slips))

        agreeing, is_other_party = names[Name.PARTLY :].sum(), np.zeros(len(pairs), bool)
        limits = {
            Name.OTHERS: max(_MAX_SHARE_OF_OTHER_NAMES * agreeing, _MIN_PAIRS_FOR_A_HABIT),
            Name.STRANGERS: max(
                _MAX_SHARE_OF_STRANGERS * agreeing, np.clip(agreeing / _PAIRS_PER_STRANGER, 0.5, _MAX_FEW_STRANGERS)
            ),
        }
        for name, limit in limits.items():
            is_rare = names[name] - own < limit
            is_other_party |= (pairs.name == name) & is_rare
        at = np.flatnonzero(is_other_party)
        by_alias, seen = self.aliases.weigh(books, pairs.select(at), own[at])
        is_other_party[at] = (seen < _MIN_PAIRS_OF_AN_ALIAS) | (by_alias < 1)
        is_other_party[at] &= ~self.wordings.has_nameless_row(books, pairs.select(at))
        is_vetoed: Mask = (is_other_number & ~are_own_numbers) | (is_other_party & ~pairs.shares_digits)
        return is_vetoed | self.wordings.cites_another(books, pairs)


def _log_share(count: Doubles | float, among: float, assumed: Doubles | float) -> Doubles:
    """Return log2 of a share, counted without one pair, the asker or its rival, and with a few `assumed` ones."""
    seen = np.maximum(count - 1, 0) + _ASSUMED_PAIRS * assumed
    return np.log2(seen / (max(among - 1, 0) + _ASSUMED_PAIRS))


def _assume_lags(usual: int) -> Doubles:
    """Lags are assumed to be short. Days backwards count double, as money seldom moves before it is booked."""
    gap = np.arange(-MAX_LAG_DAYS, MAX_LAG_DAYS + 1) - np.clip(usual, -MAX_LAG_DAYS, MAX_LAG_DAYS)
    shares: Doubles = (2.0 + np.maximum(gap, -2 * gap)) ** -1.5
    return shares / shares.sum()


def _limit_alone(alone: Doubles, rows: Ints) -> Doubles:
    """Never be so sure that every row has a partner that the last ones are paired for want of others."""
    return np.maximum(alone, _MIN_SHARE_ALONE * rows) + np.minimum(0.4 + rows / 10, 1.5)


def _lag_bins(books: Books, pairs: Pairs) -> Ints:
    lag = books.day.take(pairs.target) - books.day.take(pairs.source)
    return np.clip(lag, -MAX_LAG_DAYS, MAX_LAG_DAYS) + MAX_LAG_DAYS


def _number_cells(books: Books, pairs: Pairs) -> Ints:
    is_cited = books.numbers.is_cited.view(np.int8)
    return 4 * pairs.number + 2 * is_cited.take(pairs.source) + is_cited.take(pairs.target)


def _size_cells(books: Books, proposals: Proposals) -> Ints:
    return (proposals.hub < books.source_rows) * (LARGE_GROUP + 1) + np.minimum(proposals.size, LARGE_GROUP)
