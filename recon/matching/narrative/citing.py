"""Learns which wordings always cite their partner's number, as the bank's `CHEQUE 001041` does.

Such a row does not belong with one that lacks its number, whatever the two numbers look like. Only the pairs that
share no name are counted, since only those have nothing else to go by.
"""

from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, Number, Pairs
from recon.matching.narrative.compete import Doubles, sum_by

_MIN_CITING_PAIRS = 5
_MIN_PAIRS_WITHOUT_A_SLIP = 20
_MAX_SHARE_UNCITED = 0.1
_MAX_PAIRS_COUNTED = 20_000


class Citing(NamedTuple):
    wordings: Ints  # Each with its side.
    exact: Ints  # Those of them whose numbers never slip.

    @classmethod
    def of(cls, books: Books, pairs: Pairs, probability: Doubles) -> "Citing":
        at = np.flatnonzero((pairs.name <= Name.OTHERS) & (probability > 0.5))
        pairs = pairs.select(at[:: len(at) // _MAX_PAIRS_COUNTED + 1])
        wordings, index = np.unique(_list_wordings(books, np.append(pairs.source, pairs.target)), return_inverse=True)
        number = np.tile(pairs.number, 2)
        same, slips, uncited = (
            sum_by(index, is_kind, len(wordings))
            for is_kind in (number > Number.SLIP, number == Number.SLIP, number < Number.SLIP)
        )
        # One of the uncited pairs may be the decoy that is to be judged.
        cites = (same >= _MIN_CITING_PAIRS) & (uncited - 1 < _MAX_SHARE_UNCITED * same)
        return cls(wordings[cites], wordings[cites & (slips == 0) & (same >= _MIN_PAIRS_WITHOUT_A_SLIP)])

    def cites_another(self, books: Books, pairs: Pairs) -> Mask:
        """Mark the pairs that share no name and no number, although one of the rows has a number and always cites."""
        cites_another, first = np.zeros(len(pairs), bool), books.numbers.first
        for relations, wordings in ((pairs.number < Number.NEXT, self.wordings), (pairs.number == Number.NEXT, self.exact)):
            if len(wordings):
                at = np.flatnonzero(relations & (pairs.name <= Name.OTHERS))
                for row in (pairs.source.take(at), pairs.target.take(at)):
                    has_number = first.take(row + 1) > first.take(row)
                    cites_another[at] |= has_number & np.isin(_list_wordings(books, row), wordings)
        return cites_another


def _list_wordings(books: Books, rows: Ints) -> Ints:
    return books.wording.take(rows).view(np.int64) ^ (rows >= books.source_rows)
