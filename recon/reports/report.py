"""Writes a report, whole or not at all."""

import os
from collections.abc import Sequence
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
    if file.suffix.lower() == ".xlsx":
        from recon.reports.excel import write_workbook as write
    else:
        from recon.reports.html import write_page as write
    check_apart([str(file)], [workbook for side in SIDES for workbook in tables.feed(side).workbooks])
    overview = replace(build_overview(tables, findings), through=through)
    with publish_together(file.parent, [file.name]) as scratch, translate_write_errors(file.parent):
        notes = write(overview, scratch / file.name)
    return Report(file, overview.proof.failure, notes, overview.control_failure)
