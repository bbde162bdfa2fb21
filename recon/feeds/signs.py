"""Gives amounts that are written without signs the sign with which they move the running balance.

    amount    balance    sign
    100.00   1,100.00             Only an opening balance can show this one.
     40.00   1,060.00    -
      5.00   1,065.00    +
      9.00      64.00             Lines are missing above it, so nothing shows it.

A row whose sign nothing shows is rejected. A balance that only falls may be a card's, which falls with money in. So it
shows money out only if another file's goes both ways, or if the feed has `unmarked="balance"`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.feeds.cells import NumberAndDateFormat, ParsedCells
from recon.feeds.running_balance import are_amounts_due, list_files, to_array

_MIN_SHOWN_FRACTION = 0.75  # Of a file's rows, apart from its first.

Signs = NDArray[np.int8]  # 1 for money in, -1 for money out, and 0 where nothing shows which.


def find_signs(
    chunks: Iterable[ParsedCells],
    formats: Mapping[str, NumberAndDateFormat],
    given: Collection[int],
    scale: int,
    is_fall_money_out: bool,
) -> dict[int, Signs]:
    """Return the signs of each file whose balance shows money out, by the number of its first row.

    `formats` has the files whose amounts have no signs. `given` are the opening balances that the feed names.
    """
    files: dict[str, _Moves] = {}
    first_row, openings = 0, set(given)
    for cells in chunks:
        if cells.chunk.stated is not None:
            stated = cells.chunk.stated.filter(figure="opening")["stated"]
            openings.update(int(Decimal(it).scaleb(scale)) for it in stated)
        read: dict[NumberAndDateFormat, pl.DataFrame] = {}
        for name, start, end in list_files(cells.chunk):
            if (format := formats.get(name)) is not None:
                if format not in read:
                    amount, balance = cells.units("amount", format), cells.balances(format)
                    read[format] = pl.DataFrame({"amount": amount, "balance": balance, "day": cells.days(format)})
                files.setdefault(name, _Moves(first_row + start)).add(read[format][start:end])
        first_row += cells.chunk.rows.height
    closings = Counter(balance for it in files.values() for balance in it.list_closing_balance())
    found = {it.first_row: signs for it in files.values() if (signs := it.settle(openings, closings)) is not None}
    if not (is_fall_money_out or any(signs.min() < 0 < signs.max() for signs in found.values())):
        return {}
    return {row: signs for row, signs in found.items() if signs.min() < 0 or not signs.any()}


class _Moves:
    """How one file's balance moves from each line to the next."""

    def __init__(self, first_row: int) -> None:
        self.first_row = first_row
        self._ends = pl.DataFrame()  # The first line, and the last so far.
        self._downwards: list[Signs] = []  # The signs of all lines but the first, if the oldest comes first.
        self._upwards: list[Signs] = []  # Those of all but the last, if the newest does.
        self._are_amounts_due = True

    def add(self, rows: pl.DataFrame) -> None:
        first = self._ends[:1] if self._ends.height else rows[:1]
        rows = pl.concat([self._ends[1:], rows]) if self._ends.height else rows
        self._ends = pl.concat([first, rows[-1:]])
        amount, balance = (to_array(rows[name], 0) for name in ("amount", "balance"))
        rise = np.diff(balance)
        if rows["balance"].has_nulls():
            has_balance = rows["balance"].is_not_null().to_numpy()
            rise *= has_balance[1:] & has_balance[:-1]
        fall = -rise
        self._downwards.append((rise == amount[1:]).view(np.int8) - (fall == amount[1:]))
        self._upwards.append((fall == amount[:-1]).view(np.int8) - (rise == amount[:-1]))
        self._are_amounts_due &= are_amounts_due(amount, balance)

    def list_closing_balance(self) -> list[int]:
        return self._ends["balance"].gather([0 if self._is_newest_first() else 1]).drop_nulls().to_list()

    def settle(self, openings: set[int], closings: Counter[int]) -> Signs | None:
        """The first row may follow from an opening balance, or from the closing balance of another file."""
        step = -1 if self._is_newest_first() else 1
        later = np.concatenate(self._downwards if step == 1 else self._upwards)[::step]
        if self._are_amounts_due or np.count_nonzero(later) < _MIN_SHOWN_FRACTION * len(later):
            return None
        amount, balance, _ = self._ends.row(0 if step == 1 else 1)
        first = 0
        if amount is not None and balance is not None:
            own = self.list_closing_balance()
            is_in, is_out = (
                it in openings or closings[it] > own.count(it) for it in (balance - amount, balance + amount)
            )
            first = is_in - is_out
        return np.concatenate([[first], later], dtype=np.int8)[::step]

    def _is_newest_first(self) -> bool:
        """The order under which more amounts fit decides. Equal amounts fit both, and then the days do."""
        down, up = (sum(map(np.count_nonzero, it)) for it in (self._downwards, self._upwards))
        first, last = self._ends["day"]
        return bool(up > down or (up == down and first and last and first > last))
