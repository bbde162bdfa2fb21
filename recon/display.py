"""Writes values as text: for a person to read, or as they would stand in a job file."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal


def escape_controls(text: str, keep_lines: bool = False) -> str:
    """Spell out the control characters in users' text, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or (keep_lines and c == "\n") else repr(c)[1:-1] for c in text)


def format_value(value: object) -> str:
    """Show a value in a table's cell. Money gets thousands separators and at least two decimals: 1,200.50."""
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:,f}".partition(".")
        return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction else whole
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else escape_controls(str(value))


def format_money(amount: Decimal, currency: str | None) -> str:
    return f"{format_value(amount)} {currency or ''}".rstrip()


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Lay rows out in aligned columns, with numbers to the right. Nothing is cut to fit a width."""
    lines = [list(header), *([format_value(value) for value in row] for row in rows)]
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        is_numeric = any(isinstance(row[column], int | float | Decimal) for row in rows)
        for line in lines:
            line[column] = line[column].rjust(width) if is_numeric else line[column].ljust(width)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(part: int, whole: int) -> str:
    """Round the percentage down, so that 100% means all."""
    return f"{part * 1000 // whole / 10}%" if whole else "–"


def format_label(name: str) -> str:
    """Turn one of recon's own names, such as a type or a column, into words."""
    return name.replace("_", " ").capitalize().replace(" utc", " (UTC)")


def format_bytes(size: int) -> str:
    unit = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**unit:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[unit]}"


def format_toml(value: object) -> str:
    """Write a value on one line, as a job file would have it. There, `false` stands for None."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_toml, value))}]"
    if isinstance(value, str):
        escaped = (f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in value)
        return f'"{"".join(escaped)}"'
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    return "false" if value is None else json.dumps(value)
