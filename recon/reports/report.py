"""Writes a report, whole or not at all."""

import itertools
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from recon.errors import ReconError
from recon.paths import Location, check_apart, is_url, to_path
from recon.reports.findings import Finding
from recon.reports.overview import build_overview
from recon.results.sinks import publish_together, translate_write_errors
from recon.results.tables import Tables
from recon.schema import SIDES

_ENDINGS = (".html", ".htm", ".xlsx")
# A workbook is a zip file. This is its comment, which no spreadsheet program keeps when it saves the workbook again.
_UNTOUCHED = b"As recon wrote it."


@dataclass(frozen=True)
class Report:
    """A report that has been written."""

    path: Path
    proof_failure: str | None  # It is None when the proof holds.
    notes: list[str]  # They say what the file leaves out or holds differently, as the file itself does.
    control_failure: str | None = None  # It is None unless a control has failed.


def check_report_path(path: Location) -> Path:
    """Raise unless `path` can name a report. A job asks before it runs."""
    if is_url(path):
        raise ReconError("A report is written to a local file, not to a URL.")
    if Path(path).suffix.lower() not in _ENDINGS:
        raise ReconError(f"A report's name must end in .html or .xlsx, and {os.fspath(path)!r} does not.")
    return to_path(path)


def write_report(
    tables: Tables, path: Location, findings: Sequence[Finding] | None = None, through: date | None = None
) -> Report:
    """Write a page or a workbook, as `path` ends. A job that has diagnosed the tables already passes its `findings`."""
    file = check_report_path(path)
    # Each writer loads a library of its own, which a run without a report should not wait for.
    if is_workbook(file):
        from recon.reports.excel import write_workbook as write
    else:
        from recon.reports.html import write_page as write
    check_apart([str(file)], [workbook for side in SIDES for workbook in tables.feed(side).workbooks])
    overview = replace(build_overview(tables, findings), through=through)
    notes = publish_report(file, lambda draft: write(overview, draft))
    return Report(file, overview.proof.failure, notes, overview.control_failure)


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() == ".xlsx"


def publish_report(file: Path, write: Callable[[Path], list[str]]) -> list[str]:
    """Let `write` make a draft, and put that in the file's place. Return the notes on it."""
    with publish_together(file.parent, [file.name]) as scratch, translate_write_errors(file.parent):
        notes = write(scratch / file.name)
        if is_workbook(file):
            with zipfile.ZipFile(scratch / file.name, "a") as workbook:
                workbook.comment = _UNTOUCHED
            if _may_hold_work(file):
                kept = _find_free_name(file)
                file.rename(kept)
                notes.append(f"Another program had saved {file.name}, so that workbook is kept as {kept.name}.")
    return notes


def _may_hold_work(file: Path) -> bool:
    """Whether a workbook stands there that someone has made, or has filled in and perhaps not yet handed back."""
    try:
        with zipfile.ZipFile(file) as workbook:
            return workbook.comment != _UNTOUCHED
    except FileNotFoundError:
        return False
    except zipfile.BadZipFile:  # A workbook with a password is no zip archive.
        return file.stat().st_size > 0


def _find_free_name(file: Path) -> Path:
    names = (file.with_stem(f"{file.stem}-kept-{number}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
