"""A cell is rows that a search cannot tell apart. They are served by id."""

import numpy as np

from recon.batch.arrays import Ints, Mask, in_long_run, run_numbers, sort_order
from recon.batch.row_arrays import RowArrays


def by_id_within_cells(columns: RowArrays, position: Ints, starts_cell: Mask) -> Ints:
    """`position`, with each cell's rows in order of day and id. Days differ only among days off."""
    tied = np.flatnonzero(in_long_run(starts_cell))
    if len(tied):
        rows = position.take(tied)
        order = sort_order(run_numbers(starts_cell.take(tied)), columns.day.take(rows), columns.id_rank(rows))
        position[tied] = rows.take(order)
    return position
