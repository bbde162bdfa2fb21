"""Keeps equal payments from being paired crosswise where the fields of `compare` tell them apart."""

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask
from recon.batch.batch import Batch
from recon.batch.row_arrays import RowArrays
from recon.matching.rule import Matches


def mark_differing(arrays: RowArrays, found: Matches) -> Mask:
    """Mark the legs that differ from their first leg in a compared field."""
    differs = np.zeros(len(found.leg), bool)
    for codes in arrays.compared:
        differs |= codes.take(found.leg) != codes.take(found.first_leg)
    return differs


def uncross(pairs: Matches, groups: Batch) -> Matches:
    """Swap the targets of pairs that only their ids have decided, so that as many as possible agree.

    Such pairs are of one group, and have the same amounts, currencies and days. The same rows stay paired, so a series
    stays in step.

        source   target   becomes
        north    south    north with north
        south    north    south with south
        east     west     east with west
    """
    arrays = groups.arrays
    crossed = np.flatnonzero(mark_differing(arrays, pairs))
    if len(crossed) < 2:
        return pairs
    source, target = pairs.first_leg.take(crossed), pairs.leg.take(crossed)
    group = np.empty(arrays.valid_rows, np.uint32)
    group[groups.position] = groups.code
    values = [it.take(side) for it in (arrays.amount, arrays.currency, arrays.day) for side in (source, target)]
    alike = {f"alike {number}": it for number, it in enumerate([group.take(source), *values])}

    def list_rows(position: Ints) -> pl.DataFrame:
        fields = {f"field {number}": codes.take(position) for number, codes in enumerate(arrays.compared)}
        rows = pl.DataFrame({"pair": crossed, "id": arrays.id_rank(position), "position": position, **alike, **fields})
        return rows.sort("id", "position").drop("id", "position")

    sources, targets, leg = list_rows(source), list_rows(target), pairs.leg.copy()
    for same in (sources.columns[1:], list(alike)):  # Those that agree are paired first, and then the others.
        nth = pl.int_range(pl.len()).over(same)
        met = sources.with_columns(nth=nth).join(targets.with_columns(nth=nth), on=[*same, "nth"])
        leg[met["pair"].to_numpy()] = pairs.leg.take(met["pair_right"].to_numpy())
        sources = sources.filter(~pl.col("pair").is_in(met["pair"].implode()))
        targets = targets.filter(~pl.col("pair").is_in(met["pair_right"].implode()))
    return Matches(pairs.first_leg, leg, pairs.evidence)
