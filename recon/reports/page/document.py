"""Puts the page together. All but the list of cases reads without scripts, as in a mail preview."""

import base64
import hashlib
from importlib import resources
from pathlib import Path
from string import Template

from recon.markup import Markup, joined, tag
from recon.reports.overview import Overview
from recon.reports.page.cases import listing
from recon.reports.page.history import History
from recon.reports.page.sections import Sections
from recon.reports.subjects import OfStore
from recon.version import __version__

_MOST_BYTES = 7_000_000  # As a mail's attachment it grows by a third, and stays under 10 MB even so.


def write_page(overview: Overview, path: Path) -> list[str]:
    """Returns the notes: what the page leaves out."""
    sections = Sections(overview)
    above = joined(
        sections.verdict(), sections.causes(), sections.balance(), sections.rules(), sections.types(), sections.ageing()
    )
    below = joined(sections.rejected())
    notes = sections.notes
    if isinstance(overview.subject, OfStore):
        history = History(overview.subject)
        above, below = joined(above, history.runs()), joined(below, history.decisions())
        notes += history.notes
    cases = listing(overview, _MOST_BYTES - len((above + below).encode()))
    notes = [*cases.notes, *notes]
    script = _asset("report.js")
    page = Template(_asset("report.html")).substitute(
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("report.css"),
        particulars=joined(*(tag("span", f"{name} ", tag("b", text)) for name, text in overview.particulars.items())),
        above=above,
        cases_hidden="" if overview.cases.height else "hidden",
        case_notes=_paragraphs(cases.notes),
        below=below,
        notes=_paragraphs(notes or ["Nothing is left out of this report."]),
        version=__version__,
        cases=cases.json,
        script=script,
    )
    path.write_bytes(page.encode())
    return notes


def _paragraphs(notes: list[str]) -> Markup:
    return joined(*(tag("p.note", note) for note in notes))


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")
