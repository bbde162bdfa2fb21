"""Learns which names go together although they share no word, as the ledger's `Amazon` and the bank's `AWS EMEA` do.

A row is known here by its **lead**: its first word that is no payment word. Among the true pairs that share no name,
each source lead has its own mix of target leads. Where that mix is like everyone else's, it weighs nothing.
"""

from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, Pairs
from recon.matching.narrative.compete import Doubles
from recon.matching.narrative.histogram import Recurring

_ASSUMED_PAIRS = 6


class Aliases(NamedTuple):
    both: Recurring
    sources: Recurring
    targets: Recurring
    pairs: float

    @classmethod
    def of(cls, books: Books, pairs: Pairs, probability: Doubles) -> "Aliases":
        at = np.flatnonzero((pairs.name <= Name.OTHERS) & (probability > 0.01))
        both, sources, targets = (Recurring.of(it, probability[at]) for it in _list_leads(books, pairs.select(at)))
        return cls(both, sources, targets, probability[at].sum())

    def weigh(self, books: Books, pairs: Pairs, own: Doubles) -> tuple[Doubles, Doubles]:
        """Return the bits that the leads say, and how many other true pairs have them both."""
        kinds = zip(self[:3], _list_leads(books, pairs), strict=True)
        both, sources, targets = (np.maximum(kind.look_up(leads) - own, 0) for kind, leads in kinds)
        usual = (targets + 1) / (np.maximum(self.pairs - own, 0) + 1)
        # One other pair may be a rival for the same row, so an alias starts with the second.
        repeated = both - np.minimum(both, 1) * (1 - usual)
        return np.log2((repeated / usual + _ASSUMED_PAIRS) / (np.maximum(sources - 1, 0) + _ASSUMED_PAIRS)), both


def _list_leads(books: Books, pairs: Pairs) -> tuple[Ints, Ints, Ints]:
    source, target = (books.lead.take(rows).astype(np.int64) for rows in (pairs.source, pairs.target))
    return source << 31 | target, source, target
