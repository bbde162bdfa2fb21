"""The one writer of tables as Parquet, for runs in memory, partitioned runs and stores alike."""

import base64
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow as pa

from recon import tuning

Compression = Literal["snappy", "zstd", "gzip", "lz4", "uncompressed"]
DEFAULT_COMPRESSION: Compression = "snappy"  # Every reader of Parquet knows it.

# Keys in the metadata of output files. They must never change.
TABLE_KEY = "recon:table"  # The table's name, by which recon knows a file for its own.
CONFIG_KEY = "recon:setup"  # In the summary: the `RunConfig`.
LEARNT_KEY = "recon:learnt"  # In the summary: what the rules learnt, if any of them does.
BALANCES_KEY = "recon:balances"  # In the controls: where each side's statements start and end, as JSON.
RUN_KEY = "recon:run"  # In an object store, where files are replaced one by one, this tells runs apart.


def write_parquet(
    rows: pl.LazyFrame,
    path: Path | str,
    schema: Mapping[str, pl.DataType],
    *,
    compression: Compression = DEFAULT_COMPRESSION,
    metadata: Mapping[str, str] | None = None,
    row_group_rows: int | None = None,
    storage_options: Mapping[str, str] | None = None,
) -> None:
    """Write rows that are to be read back as `schema`. Where that says text, the rows may hold codes."""
    rows.sink_parquet(
        path,
        compression=compression,
        row_group_size=row_group_rows or tuning.OUTPUT_ROW_GROUP_ROWS,
        statistics=False,  # Rows are in the order of the input, where statistics would let a reader skip nothing.
        metadata={**(metadata or {}), "ARROW:schema": _declare_schema(tuple(schema.items()))},
        storage_options=dict(storage_options) if storage_options else None,
    )


@functools.lru_cache(maxsize=32)
def _declare_schema(schema: tuple[tuple[str, pl.DataType], ...]) -> str:
    """Return the Arrow schema that readers will find in the file, in place of the one that Polars would put there.

    This lets `currency` and `rule` be written from their codes and still be read as text, which saves a tenth of a run
    of a million payments. It also gives Enum columns signed codes, without which PyArrow 20 cannot hand them to pandas.
    """
    fields = [
        field.with_type(pa.dictionary(pa.int32(), pa.string(), field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in pl.DataFrame(schema=schema).to_arrow().schema
    ]
    return base64.b64encode(pa.schema(fields).serialize()).decode()
