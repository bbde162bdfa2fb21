"""Learns what rows of one wording have in common with their partners, where that is no name.

| Rows worded like      | Show that they                     | So a pair with one of them       |
| --------------------- | ---------------------------------- | -------------------------------- |
| `CHEQUE 001041`       | Always cite their partner's number | Is vetoed if it shares no number |
| `RETURNED ITEM - NSF` | Often lack their partner's name    | Is not vetoed for its names      |
"""

from typing import NamedTuple

import numpy as np

from recon.batch.arrays import Ints, Mask
from recon.matching.narrative.books import Books
from recon.matching.narrative.compare import Name, Number, Pairs
from recon.matching.narrative.compete import Doubles, sum_by

_MIN_PAIRS = 5
_MIN_PAIRS_WITHOUT_A_SLIP = 20
_MAX_SHARE_UNCITED = 0.1
_MIN_SHARE_NAMELESS = 0.3
_MAX_PAIRS_COUNTED = 20_000


class Wordings(NamedTuple):
    """Each field lists wordings, of which each belongs to one side."""

    citing: Ints
    exact: Ints  # Those that cite, and whose numbers never slip.
    nameless: Ints

    @classmethod
    def of(cls, books: Books, pairs: Pairs, probability: Doubles) -> "Wordings":
        at = np.flatnonzero((pairs.name <= Name.OTHERS) & (probability > 0.5))
        step = len(at) // _MAX_PAIRS_COUNTED + 1
        pairs = pairs.select(at[::step])
        wordings, index = np.unique(_list_wordings(books, np.append(pairs.source, pairs.target)), return_inverse=True)
        number = np.tile(pairs.number, 2)
        kinds = number > Number.SLIP, number == Number.SLIP, number < Number.SLIP, np.tile(pairs.name, 2) == Name.OTHERS
        same, slips, uncited, others = (sum_by(index, is_kind, len(wordings)) for is_kind in kinds)
        # One of the uncited pairs may be the decoy that is to be judged.
        cites = (same >= _MIN_PAIRS) & (uncited - 1 < _MAX_SHARE_UNCITED * same)
        is_exact = cites & (slips == 0) & (same >= _MIN_PAIRS_WITHOUT_A_SLIP)

        # Decoys in one party's name are few beside that party's own rows.
        is_nameless = others >= _MIN_PAIRS
        if is_nameless.any():
            every = np.sort(_list_wordings(books, np.arange(len(books))))
            rows = np.searchsorted(every, wordings, "right") - np.searchsorted(every, wordings)
            is_nameless &= (same + slips + uncited) * step >= _MIN_SHARE_NAMELESS * rows
        return cls(wordings[cites], wordings[is_exact], wordings[is_nameless])

    def cites_another(self, books: Books, pairs: Pairs) -> Mask:
        """Mark the pairs that share no name and no number, although one of the rows has a number and always cites."""
        cites_another, first = np.zeros(len(pairs), bool), books.numbers.first
        for differs, wordings in ((pairs.number < Number.NEXT, self.citing), (pairs.number == Number.NEXT, self.exact)):
            if len(wordings):
                at = np.flatnonzero(differs & (pairs.name <= Name.OTHERS))
                for row in (pairs.source.take(at), pairs.target.take(at)):
                    has_number = first.take(row + 1) > first.take(row)
                    cites_another[at] |= has_number & np.isin(_list_wordings(books, row), wordings)
        return cites_another

    def has_nameless_row(self, books: Books, pairs: Pairs) -> Mask:
        source, target = (np.isin(_list_wordings(books, row), self.nameless) for row in (pairs.source, pairs.target))
        return source | target


def _list_wordings(books: Books, rows: Ints) -> Ints:
    return books.wording.take(rows).view(np.int64) ^ (rows >= books.source_rows)
