"""Reads the files that go with a job, such as rates and decisions, in any format and encoding that a feed may have."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from recon.connectors.base import Chunk, ReadOptions
from recon.connectors.files import Files
from recon.connectors.headers import find_header
from recon.errors import ReconError


def read_table(path: Path, what: str, needed: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """Read a whole file, whose header is known by the columns `needed`. The columns named get that very spelling."""
    if not path.is_file():
        raise ReconError(f"There is no file of {what} at {path}. Check the path.")
    # A feed's header and sheet are known by its date, and without an amount none of its lines is taken for a total.
    files = Files([str(path)], ReadOptions(columns={"date": needed}))
    with files.translate_errors(what):
        chunk = Chunk.concat([Chunk(pl.DataFrame(schema=files.schema())), *files.chunks(None)])
    if chunk.malformed_lines is not None:
        malformed = chunk.malformed_lines.drop_nulls("reason").select("value", "reason")
        if not malformed.is_empty():
            line, reason = malformed.row(0)
            raise ReconError(f"Cannot read the {what} ({path}) at {line!r}: {reason}.")
    headers = {find_header(name, chunk.rows.columns): name for name in (*needed, *optional)}
    return chunk.rows.rename({header: name for header, name in headers.items() if header is not None})
