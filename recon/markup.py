"""HTML in which all text is escaped unless it was built here."""

import html
from collections.abc import Iterable, Sequence
from decimal import Decimal

from recon.display import format_value


class Markup(str):
    """Text that is HTML already."""


def joined(*children: object) -> Markup:
    return Markup(
        "".join(child if isinstance(child, Markup) else html.escape(format_value(child)) for child in children)
    )


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`name` may end in classes, as in `"td.number"`. An underscore in an attribute stands for a dash."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes), **attributes} if classes else attributes
    written = "".join(f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in given.items())
    return Markup(f"<{name}{written}>{joined(*children)}</{name}>")


def grid(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A table. Columns that hold numbers have the class `number`."""
    rows = list(rows)
    kinds = [".number" * any(isinstance(row[n], int | Decimal) for row in rows) for n in range(len(header))]

    def line(name: str, values: Sequence[object]) -> Markup:
        return tag("tr", *(tag(name + kind, value) for kind, value in zip(kinds, values, strict=True)))

    return tag("table", tag("thead", line("th", header)), tag("tbody", *(line("td", row) for row in rows)))
