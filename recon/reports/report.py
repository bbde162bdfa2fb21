"""Writes a report, whole or not at all."""

import os
from dataclasses import dataclass
from pathlib import Path

from recon.errors import ReconError
from recon.reports.subjects import opened
from recon.results.output import staged


@dataclass(frozen=True)
class Report:
    path: Path
    proof_failure: str | None  # None when the proof holds.
    notes: list[str]  # What the file leaves out or holds differently, as it says itself.


def check_report_path(path: str | os.PathLike[str]) -> Path:
    """Raise unless `path` can name a report. A job asks before it runs."""
    if "://" in os.fspath(path):
        raise ReconError("A report is written to a local file, not to a URL.")
    if Path(path).suffix.lower() not in (".html", ".htm", ".xlsx"):
        raise ReconError(f"A report's name must end in .html or .xlsx, and {os.fspath(path)!r} does not.")
    return Path(path).expanduser()


def write_report(what: object, path: str | os.PathLike[str]) -> Report:
    """Report on a Result, its Tables, a Store or an output folder: a page or a workbook, as `path` ends."""
    # Every run imports this package for the diagnosis, and few write a report.
    from recon.reports.overview import Overview
    from recon.reports.page import write_page
    from recon.reports.workbook import write_workbook

    file = check_report_path(path)
    write = write_workbook if file.suffix.lower() == ".xlsx" else write_page
    with opened(what) as subject:
        overview = Overview(subject)
        with staged(file.parent, [file.name], subject.input_paths) as scratch:
            notes = write(overview, scratch / file.name)
    return Report(file, overview.balance.failure, notes)
