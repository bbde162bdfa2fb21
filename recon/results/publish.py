"""Writes a run's tables to where the user wants them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import polars as pl

from recon.engine.settings import TABLES
from recon.errors import ReconError, first_line
from recon.paths import is_url, normalize_location
from recon.results.output import staged
from recon.results.upload import check_apart, upload
from recon.scratch import ScratchFolder
from recon.stages import stage

FILES = [f"{name}.parquet" for name in (*TABLES, "skipped")]
# The largest first, since it is the likeliest to fail; the summary last, so that it says the run is complete.
_UPLOADED = sorted(FILES, key=lambda name: name == "summary.parquet")


class Writable(Protocol):
    """A run's tables, or a store's."""

    def write(self, folder: Path) -> None: ...
    def skipped(self) -> pl.DataFrame: ...


@runtime_checkable
class Spilled(Protocol):
    """Tables too large for memory. They have a better place for temporary files, and perhaps workers."""

    temp_dir: Path

    def delegate(self, task: Callable[[], None]) -> None: ...


def publish(
    run: Callable[[], Writable],
    folder: str | os.PathLike[str],
    inputs: Iterable[str],
    storage_options: Mapping[str, str] | None = None,
) -> None:
    """Write all tables if the proof holds, else none. The place is checked before `run` is called."""
    if is_url(folder := normalize_location(folder)):
        check_apart(os.fspath(folder), FILES, inputs)
        with _explained():
            _publish_to_url(run(), os.fspath(folder), storage_options)
        return
    with staged(Path(folder).expanduser(), FILES, inputs) as scratch:
        with _explained():
            tables = run()
        tables.write(scratch)
        if (skipped := tables.skipped()).height:
            skipped.write_parquet(scratch / "skipped.parquet")


@contextmanager
def _explained() -> Iterator[None]:
    """A failure before anything is published is not the fault of the output's place."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise ReconError(f"The run failed: {first_line(error)}. Earlier output is untouched.") from error


def _publish_to_url(tables: Writable, url: str, storage_options: Mapping[str, str] | None) -> None:
    with ScratchFolder(tables.temp_dir if isinstance(tables, Spilled) else None) as folder:
        tables.write(scratch := folder.path)
        # Even if empty: Polars cannot remove an earlier run's object, only replace it.
        tables.skipped().write_parquet(scratch / "skipped.parquet")
        task = partial(upload, scratch, _UPLOADED, url, storage_options)
        with stage("upload"):
            if isinstance(tables, Spilled):
                tables.delegate(task)
            else:
                task()
