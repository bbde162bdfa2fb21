"""From whatever a caller has to a subject."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from recon.errors import ReconError, first_line
from recon.reports.subjects.one_off import Folder, Run
from recon.reports.subjects.store import OfStore
from recon.reports.subjects.subject import Subject
from recon.results.result import Result
from recon.results.tables import Tables


@contextmanager
def opened(what: object) -> Iterator[Subject]:
    """Within the block, a table that cannot be read gives a clear error."""
    try:
        yield _subject(what)
    except (pl.exceptions.PolarsError, OSError) as error:
        where = f" in {what}" if isinstance(what, str | os.PathLike) else ""
        raise ReconError(
            f"Cannot read the tables{where}: {first_line(error)}. Restore the files, or run the job again."
        ) from None


def _subject(what: object) -> Subject:
    if isinstance(what, Subject):
        return what
    if isinstance(what, Result):
        return Run(what.tables())
    if isinstance(what, Tables):
        return Run(what)
    from recon.store.store import Store

    if isinstance(what, str) and "://" in what:
        raise ReconError("Reports read a local folder, not a URL. Copy the tables to one.")
    if isinstance(what, str | os.PathLike):
        return OfStore(Store(what)) if Store.is_at(what) else Folder(Path(what).expanduser())
    if isinstance(what, Store):
        return OfStore(what)
    raise ReconError(f"Give a Result, a Store, an output folder or a job file, not a {type(what).__name__}.")
