"""Writes the report as one HTML file that needs nothing else.

`page_sections.py` chooses the figures and tables, which read without scripts, as in a mail preview. `page_list.py`
chooses the cases and matches, which travel as JSON and are listed by `templates/script/`. Every value is escaped on its
way into a template.

To add a section, give `gather_sections` an entry for it, and include its template in `templates/report.html`.
"""

import base64
import functools
import hashlib
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from recon.display import format_count, format_label, format_percent, format_value
from recon.reports.overview import Overview
from recon.reports.page_list import build_list
from recon.reports.page_sections import gather_sections
from recon.reports.page_text import MAX_CHARACTERS, show_text
from recon.reports.statement_section import gather_statement
from recon.reports.wording import TYPE_MEANINGS
from recon.version import __version__

MAX_BYTES = 7_000_000  # As a mail's attachment the page grows by a third, and stays under 10 MB even so.

# The parts of the page's one script. Each uses only those before it.
_SCRIPTS = ("text", "items", "search", "view", "table", "csv", "main")
_STYLES = ("page", "list", "statement", "narrow", "print")


def write_page(overview: Overview, path: Path) -> list[str]:
    """Write the page, and return its notes on what it leaves out."""
    notes = list(overview.notes)
    context = gather_sections(overview, notes) | {"statement": gather_statement(overview, notes)} | _load_assets()
    template = _load_template()

    # The list gets the room that the rest of the page leaves.
    without_list = template.render(context, list_json="", list_notes=[], notes=notes)
    listed = build_list(overview, MAX_BYTES - len(without_list.encode()))
    notes = [*listed.notes, *notes]
    page = template.render(context, list_json=Markup(listed.json), list_notes=listed.notes, notes=notes)
    path.write_bytes(page.encode())
    return notes


def make_templates(package: str) -> jinja2.Environment:
    """Return a package's templates, set up to escape every value that they print."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        finalize=_show_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(label=format_label, counted=format_count, percent_of=format_percent)
    templates.globals.update(TYPE_MEANINGS=TYPE_MEANINGS, MAX_CHARACTERS=MAX_CHARACTERS, version=__version__)
    return templates


@functools.cache
def _load_template() -> jinja2.Template:
    return make_templates("recon.reports").get_template("report.html")


def _show_value(value: object) -> str:
    """Turn what a template prints into text, so that `{{ amount }}` has its thousands marks."""
    if isinstance(value, Markup):
        return value
    return show_text(value) if isinstance(value, str) else format_value(value)


def _load_assets() -> dict[str, object]:
    """Read the style and the script. The page's security policy lets only a script with this hash run."""
    folder = resources.files("recon.reports") / "templates"
    style = "\n".join((folder / "style" / f"{name}.css").read_text("utf-8") for name in _STYLES)
    parts = [(folder / "script" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS]
    script = "\n".join(['"use strict";', *parts])
    return {
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
