"""Writes a run's tables to where the user wants them."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from recon.engine.layout import TABLES
from recon.results.output import staged
from recon.results.tables import Tables, skipped_lines
from recon.vocabulary import SIDES

FILES = [f"{name}.parquet" for name in (*TABLES, "skipped")]


def publish(
    run: Callable[[], Tables],
    folder: str | os.PathLike[str],
    inputs: Iterable[str],
    storage_options: Mapping[str, str] | None = None,
) -> None:
    """Write all tables if the proof holds, else none. The place is checked before `run` is called."""
    with staged(Path(folder).expanduser(), FILES, inputs) as scratch:
        tables = run()
        tables.write(scratch)
        if any(tables.skipped(side).height for side in SIDES):
            skipped_lines(tables).write_parquet(scratch / "skipped.parquet")
