"""Values as a person reads them, in a terminal or on a page."""

from collections.abc import Sequence
from decimal import Decimal


def printable(text: str, keep_lines: bool = False) -> str:
    """Users' text with control characters spelt out, so that it cannot steer the terminal."""
    return "".join(c if c.isprintable() or (keep_lines and c == "\n") else repr(c)[1:-1] for c in text)


def cell(value: object) -> str:
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:,f}".partition(".")
        return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction else whole
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns, numbers to the right. Nothing is cut to fit a width."""
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        is_numeric = any(isinstance(row[column], int | float | Decimal) for row in rows)
        for line in lines:
            line[column] = line[column].rjust(width) if is_numeric else line[column].ljust(width)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part * 1000 // whole / 10}%" if whole else "–"


def label(name: str) -> str:
    """One of recon's own names, such as a type or a column, as words."""
    return name.replace("_", " ").capitalize().replace(" utc", " (UTC)")
