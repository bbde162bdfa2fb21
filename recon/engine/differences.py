"""Target total minus source total, for matches and cases alike."""

import numpy as np
import polars as pl

from recon.batch import Columns
from recon.batch.arrays import Ints, nullable, run_firsts, run_starts, sort_order, totals
from recon.batch.memory import filled, positions


def differences(columns: Columns, rows: Ints | slice, lead: Ints) -> pl.Series:
    """For rows in ascending position: the difference on the first row of each lead and currency, else null."""
    position = filled(rows.stop, np.uint32, positions) if isinstance(rows, slice) else rows
    holder = lead
    if columns.has_several_currencies:
        foreign = np.flatnonzero(columns.currency[rows] != columns.currency[lead])
        currency = columns.currency.take(position.take(foreign))
        order = sort_order(lead.take(foreign), currency)
        foreign = foreign.take(order)
        holder = lead.copy()
        holder[foreign] = position.take(foreign.take(run_firsts(run_starts(lead.take(foreign), currency.take(order)))))
    amount = columns.amount[rows]
    signed = filled(len(lead), np.int64, lambda part: amount[part])
    signed[: np.searchsorted(position, position.dtype.type(columns.sources))] *= -1
    total, holds = totals(holder, signed, columns.accepted, at=rows), holder == position
    return (
        nullable(total.to_numpy(), holds)
        if total.dtype == pl.Int64
        else pl.select(pl.when(pl.Series(holds)).then(total)).to_series()
    )
