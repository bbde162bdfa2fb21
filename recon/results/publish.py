"""Writes a run's tables to where the user wants them."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

from recon.engine.layout import TABLES
from recon.feeds.sources.paths import is_url
from recon.results.output import staged
from recon.results.tables import Tables, skipped_lines
from recon.results.upload import check_apart, upload
from recon.stages import stage
from recon.vocabulary import SIDES

FILES = [f"{name}.parquet" for name in (*TABLES, "skipped")]
# The largest first, since it is the likeliest to fail; the summary last, so that it says the run is complete.
_UPLOADED = sorted(FILES, key=lambda name: name == "summary.parquet")


@runtime_checkable
class OnDisk(Protocol):
    """Tables too large for memory. They have a better place for temporary files, and perhaps workers."""

    temp_dir: Path

    def delegate(self, task: Callable[[], None]) -> None: ...


def publish(
    run: Callable[[], Tables],
    folder: str | os.PathLike[str],
    inputs: Iterable[str],
    storage_options: Mapping[str, str] | None = None,
) -> None:
    """Write all tables if the proof holds, else none. The place is checked before `run` is called."""
    if is_url(folder):
        check_apart(os.fspath(folder), FILES, inputs)
        _publish_to_url(run(), os.fspath(folder), storage_options)
        return
    with staged(Path(folder).expanduser(), FILES, inputs) as scratch:
        tables = run()
        tables.write(scratch)
        if any(tables.skipped(side).height for side in SIDES):
            skipped_lines(tables).write_parquet(scratch / "skipped.parquet")


def _publish_to_url(tables: Tables, url: str, storage_options: Mapping[str, str] | None) -> None:
    with tempfile.TemporaryDirectory(
        prefix="recon-", dir=tables.temp_dir if isinstance(tables, OnDisk) else None
    ) as name:
        tables.write(scratch := Path(name))
        # Even if empty: Polars cannot remove an earlier run's object, only replace it.
        skipped_lines(tables).write_parquet(scratch / "skipped.parquet")
        task = partial(upload, scratch, _UPLOADED, url, storage_options)
        with stage("upload"):
            if isinstance(tables, OnDisk):
                tables.delegate(task)
            else:
                task()
