"""The calls for working the exceptions: `report`, `explain` and `diagnose`.

Each takes a `Result`, a `Store`, or the path of an output folder, a store or a job file.
"""

import os
from pathlib import Path

from recon.errors import ReconError
from recon.reports.diagnose import diagnose as diagnose_subject
from recon.reports.explain import Explanation
from recon.reports.explain import explain as explain_subject
from recon.reports.findings import Finding
from recon.reports.report import Report, write_report


def report(what: object, path: str | os.PathLike[str]) -> Report:
    """Write a self-contained page or an Excel workbook, as `path` ends in `.html` or `.xlsx`."""
    return write_report(_located(what), path)


def explain(what: object, reference_or_id: str | int) -> Explanation:
    """The rows concerned, what each rule made of them, the phase that typed them, and the nearest candidates."""
    return explain_subject(_located(what), reference_or_id)


def diagnose(what: object) -> list[Finding]:
    """The causes that many breaks share, each with its count and the setting that mends it."""
    return diagnose_subject(_located(what))


def _located(what: object) -> object:
    """A job file stands for what its last run left. It is not run."""
    if not isinstance(what, str | os.PathLike) or Path(what).suffix.lower() != ".toml":
        return what
    from recon.jobs.job_file import results_of

    found = results_of(what)
    if not os.path.exists(place := found if isinstance(found, str) else found.path) and "://" not in str(place):
        raise ReconError(f"{what} has not been run: there is no {place}. Run it with `recon run`.")
    return found
