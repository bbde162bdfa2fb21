"""Target total minus source total, for matches and cases alike."""

import numpy as np
import polars as pl

from recon.batch import Columns
from recon.batch.arrays import Ints, run_firsts, run_starts, sort_order, totals


def differences(columns: Columns, position: Ints, lead: Ints) -> pl.Series:
    """For rows in ascending position: the difference on the first row of each lead and currency, else null."""
    holder = lead
    if len(columns.currencies) > 1:
        foreign = np.flatnonzero(columns.currency.take(position) != columns.currency.take(lead))
        currency = columns.currency.take(position.take(foreign))
        order = sort_order(lead.take(foreign), currency)
        foreign = foreign.take(order)
        holder = lead.copy()
        holder[foreign] = position.take(foreign.take(run_firsts(run_starts(lead.take(foreign), currency.take(order)))))
    signed = columns.amount.take(position)
    signed[: np.searchsorted(position, columns.sources)] *= -1
    return totals(holder, signed, columns.accepted, at=position).set(pl.Series(holder != position), None)
