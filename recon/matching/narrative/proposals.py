"""Proposals: rows that may belong together. Each is one row, its **hub**, with one or more of the other side."""

from dataclasses import dataclass

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Pairs
from recon.matching.narrative.compete import Contest, Doubles
from recon.matching.narrative.vocabulary import Floats
from recon.parallel import cached


@dataclass(frozen=True)
class Proposals:
    """Every array but `pairs` has one value for each proposal. The hub of a single pair is its target."""

    pairs: Pairs  # The hub with each of its members, in order of proposal.
    size: Ints  # How many members it has.
    hub: Ints
    source_total: Ints
    target_total: Ints
    choice: Floats  # In bits: what it costs a group that other sets could have been picked, and gains it that all fit.

    @classmethod
    def of_pairs(cls, books: Books, source: Ints, target: Ints) -> "Proposals":
        size, choice = np.ones(len(source), np.int32), np.zeros(len(source), np.float32)
        pairs = Pairs.compare(books, source, target)
        return cls(pairs, size, target, books.amount.take(source), books.amount.take(target), choice)

    @classmethod
    def of_groups(cls, books: Books, hub: Ints, size: Ints, members: Ints, choice: Doubles) -> "Proposals":
        """`members` holds the members of all groups, end to end."""
        hubs = np.repeat(hub, size)
        pairs = Pairs.compare(books, np.minimum(hubs, members), np.maximum(hubs, members))
        starts = np.cumsum(size) - size
        # A hub that cites some of its members has numbers that differ from the others', and that says nothing.
        pairs.number[np.repeat(np.logical_or.reduceat(pairs.shares_digits, starts), size) & ~pairs.shares_digits] = 0
        total, own = np.add.reduceat(books.amount.take(members), starts), books.amount.take(hub)
        is_source = hub < books.source_rows
        totals = np.where(is_source, own, total), np.where(is_source, total, own)
        return cls(pairs, size, hub, *totals, choice.astype(np.float32))

    @classmethod
    def concat(cls, *parts: "Proposals") -> "Proposals":
        columns = zip(*(part._columns for part in parts), strict=True)
        return cls(Pairs.concat(*(part.pairs for part in parts)), *map(np.concatenate, columns))

    def select(self, is_kept: Mask) -> "Proposals":
        which = np.flatnonzero(is_kept)
        pairs = self.pairs.select(np.flatnonzero(self.spread(is_kept)))
        return Proposals(pairs, *(column.take(which) for column in self._columns))  # type: ignore[arg-type]

    def cut(self, part: slice) -> "Proposals":
        size = self.size[part]
        first = int(self.starts[part.start]) if len(size) else 0
        pairs = self.pairs.select(slice(first, first + int(size.sum())))
        return Proposals(pairs, *(column[part] for column in self._columns))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.size)

    @property
    def _columns(self) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        return self.size, self.hub, self.source_total, self.target_total, self.choice

    @cached
    def starts(self) -> Ints:
        """Where each proposal starts in `pairs`."""
        return np.cumsum(self.size) - self.size

    @property
    def is_balanced(self) -> Mask:
        is_balanced: Mask = self.source_total == self.target_total
        return is_balanced

    def differs_by_under(self, share: float) -> Mask:
        gap = np.abs(self.target_total.astype(np.float64) - self.source_total)
        differs_by_under: Mask = gap <= share * np.abs(self.source_total)
        return differs_by_under

    @property
    def members(self) -> Ints:
        """The row of each pair that is not the hub."""
        members: Ints = self.pairs.source + self.pairs.target - self.spread(self.hub)
        return members

    @cached
    def contest(self) -> Contest:
        return Contest(np.repeat(np.arange(len(self)), self.size + 1), np.insert(self.members, self.starts, self.hub))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each pair its proposal's value."""
        return values if len(self.pairs) == len(self) else np.repeat(values, self.size)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Give each proposal the mean of its pairs' values."""
        if len(self.pairs) == len(self):
            return values
        mean: np.ndarray = np.add.reduceat(values, self.starts, dtype=np.float64) / self.size
        return mean

    def has_all(self, is_true: Mask) -> Mask:
        """Mark the proposals whose pairs are all marked."""
        return is_true if len(self.pairs) == len(self) else np.logical_and.reduceat(is_true, self.starts)

    def lies_within(self, is_wanted: Mask) -> Mask:
        """Mark the proposals whose rows are all marked."""
        return self.has_all(is_wanted.take(self.pairs.source) & is_wanted.take(self.pairs.target))
