"""Writes each pass's rows to disk, and puts them back together in the order of the input.

A pass cuts its tables where the batches of the input ended, so one batch can be sorted at a time.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from recon.batch.arrays import sort_order
from recon.engine.settings import OutputSchema, Table
from recon.engine.tables import EngineResult
from recon.errors import first_line
from recon.execution.blocks import Piece, new_file, read_pieces, reordered, write_pieces
from recon.execution.partition import Partition
from recon.execution.workers import while_wanted
from recon.parallel import prefetch
from recon.results.output import sink
from recon.schema import CURRENCY, as_money

BatchEnds = Sequence[Sequence[int]]  # For each side, the row before which each batch ended.
Pieces = Mapping[int, Piece]  # By batch: the source's batches, then the target's.

_AHEAD = 2  # Batches. Fetching one takes about twice as long as writing it.
_SLICE_ROWS = 50_000  # A sink queues several slices, so each must be small.


def _on_disk_already(layout: OutputSchema, name: Table) -> list[str]:
    """Most rows match, so `matches` takes these columns from the partitions rather than have them written twice."""
    return ["id", "reference", "amount", "currency", "date", *layout.by] if name == "matches" else []


def set_aside(outcome: EngineResult, name: Table, ends: BatchEnds, folder: Path) -> Pieces:
    columns = [column for column in outcome.layout.schema(name) if column not in _on_disk_already(outcome.layout, name)]
    rows = outcome.table(name, columns, encoded=name == "matches").collect(engine="in-memory")
    sources = int((rows["side"] == "source").sum())
    source, target = (pl.Series(side, dtype=pl.Int64) for side in ends)
    cuts = [*rows["row"][:sources].search_sorted(source), *(rows["row"][sources:].search_sorted(target) + sources)]
    return write_pieces(rows, cuts, folder)


def assemble(
    name: Table,
    passes: Sequence[Pieces],
    batches: Sequence[Partition],
    layout: OutputSchema,
    folder: Path,
    is_only_attempt: bool,
) -> Path:
    """One table as one Parquet file. `batches` are the accepted rows, by the batch that they were read in."""
    schema, given = layout.schema(name), _on_disk_already(layout, name)
    numbers = sorted({number for pieces in passes for number in pieces})
    given_as = {column: {"amount": pl.Int64(), "currency": CURRENCY}.get(column, schema[column]) for column in given}

    def fetch(number: int) -> list[tuple[pl.DataFrame, pl.Series]]:
        """Frames that stand side by side in the table, each with the order of its rows."""
        found = read_pieces([pieces[number] for pieces in passes if number in pieces])
        row = found["row"].to_numpy()
        order = sort_order(row)
        if not given:
            return [(found, pl.Series(order, dtype=pl.UInt32))]
        read = batches[number].read(batches[number].lots, ["row", *given_as])
        if is_only_attempt:  # The table then grows into the room that the partitions give up.
            os.unlink(batches[number].lots[0].piece.path)
        read_row = read["row"].to_numpy()
        read = pl.DataFrame([read[column].cast(dtype) for column, dtype in given_as.items()])
        first = read_row.min()
        place = np.empty(int(read_row.max() - first) + 1, np.uint32)
        place[read_row - first] = np.arange(read.height, dtype=np.uint32)
        return [(found, pl.Series(order, dtype=pl.UInt32)), (read, pl.Series(place.take(row.take(order) - first)))]

    fetched = while_wanted(prefetch(fetch, numbers, _AHEAD))

    def slices(*_: object) -> Iterator[pl.DataFrame]:
        for parts in fetched:
            for start in range(0, len(parts[0][1]), _SLICE_ROWS):
                frames = [reordered(frame, order[start : start + _SLICE_ROWS]) for frame, order in parts]
                yield pl.DataFrame([column for frame in frames for column in frame])
            del parts

    rows = pl.LazyFrame(schema=schema)
    if numbers:
        held = dict(next(piece for pieces in passes for piece in pieces.values()).schema)
        rows = register_io_source(slices, schema=held | given_as)
        rows = (rows.with_columns(as_money(pl.col("amount"), layout.settings.scale)) if given else rows).select(*schema)
    try:
        sink(rows, path := new_file(folder, "parquet"), schema)
    except pl.exceptions.PolarsError as error:
        raise OSError(first_line(error)) from None
    return path
