"""The last step of a partitioned run, which puts each table together in the order of the input.

The passes say only what the engine has found out about each row. All else comes from the copy of the chunk that the row
was read in, which has never left its order:

    from the passes          from the chunk                   the table
    row  match_id            row  reference  amount           row  reference  amount  match_id
    2    4                   0    INV-7      10.00            0    INV-7      10.00   0
    0    0                   1    INV-3      25.00            2    INV-9      12.50   4
                             2    INV-9      12.50
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from recon import tuning
from recon.engine.settings import OutputSchema
from recon.engine.tables import select_input_columns
from recon.execution.blocks import SpillBlock, read_blocks
from recon.execution.spill import Partition
from recon.execution.workers import stop_if_cancelled
from recon.lazy import stream_frames
from recon.parallel import prefetch
from recon.results.cases import case_columns
from recon.results.parquet import TABLE_KEY, write_parquet
from recon.schema import ROW_TABLES, Dtypes, as_money
from recon.scratch import name_new_file
from recon.stages import current_stage


def list_copied_columns(schema: OutputSchema, table: str) -> list[str]:
    """Name the columns that a row table takes from the copies of the chunks. Those have only valid rows."""
    given = {"side", "id", "reference", "amount", "currency", "date", "description", *schema.by, *schema.kept}
    return [] if table == "rejected" else [name for name in _columns_of_file(schema, table) if name in given]


def assemble_table(
    name: str, blocks: Sequence[SpillBlock], chunks: Sequence[Partition], schema: OutputSchema, folder: Path
) -> Path:
    """Write one table as a Parquet file. The `bucket` of each of its blocks is an index into `chunks`."""
    stage = current_stage()

    def fetch(results: Partition) -> pl.DataFrame:
        found, chunk = read_blocks(results.blocks, by_row=True), chunks[results.blocks[0].bucket]
        stage.count(found.height)
        if name == "rejected":
            return found
        if name == "cases":  # A pass that lacks the references has one key in each case, as its first row spells it.
            first_rows = chunk.pick(found["row"], ["reference"])
            return found.with_columns(pl.col("references").fill_null(first_rows["reference"]))
        rows = chunk.pick(found["row"])
        sides = [rows.clear(), rows] if chunk.blocks[0].part.side else [rows, rows.clear()]
        return found.hstack(select_input_columns(schema, sides, list_copied_columns(schema, name)))

    dtypes, path = _columns_of_file(schema, name), name_new_file(folder, "parquet")
    rows = pl.LazyFrame(schema=dtypes)
    if blocks:
        rows = _stream(stop_if_cancelled(prefetch(fetch, chunks[0].with_blocks(blocks).by_bucket(), threads=2)))
        if name in ("matches", "exceptions"):
            rows = rows.with_columns(as_money(pl.col("amount"), schema.settings.scale))
    write_parquet(rows.select(*dtypes), path, dtypes, metadata={TABLE_KEY: name})
    return path


def _stream(frames: Iterator[pl.DataFrame]) -> pl.LazyFrame:
    """A sink queues several of the frames that it is given, so they are cut into row groups."""
    slices = (part for frame in frames for part in frame.iter_slices(tuning.OUTPUT_ROW_GROUP_ROWS))
    first = next(slices)
    return stream_frames(first.schema, itertools.chain([first], slices))


def _columns_of_file(schema: OutputSchema, name: str) -> Dtypes:
    return schema.columns(name) if name in ROW_TABLES else case_columns(schema.columns("exceptions"), list(schema.by))
