"""Reads a file that has several tables, each under a header of its own, as one table with the columns of the first.

| A later header                                   | Its lines are                                   |
| ------------------------------------------------ | ----------------------------------------------- |
| has the feed's date and amount, in any position  | rows, with their cells moved to the first order |
| lacks them, and heads a table of balances        | skipped                                         |
| lacks them, and heads some other table with days | rejected where they would pass for payments     |
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from recon.connectors.base import TOO_MANY_CELLS, Chunk, no_malformed_lines
from recon.connectors.footers.lines import Lines
from recon.connectors.footers.traits import BALANCE, CLOSING, LineTraits, cell_at, matches
from recon.connectors.headers import find_header, fold_name, name_columns

_DAY = re.compile(r"(?i)\b(?:date|day|data|dato|dag|fecha|jour)\b|datum|tag\b")
_BALANCES = re.compile(f"(?i){BALANCE}|{CLOSING}")
_OTHER_TABLE = "line is in another table, whose header lacks the feed's date or amount"
_MARKER = r"(?i)^\s*(?:CR|DR|credit|debit)\.?\s*$"


class _Section(NamedTuple):
    kind: Literal["rows", "balances", "other"]
    cells: Sequence[int | None] | None = None  # Where each column of the first table stands, if not in its place.
    width: int = 0


class Sections:
    """Follows the headers through the pieces of a table, in order."""

    def __init__(self, traits: LineTraits, separator: str) -> None:
        self._traits, self._separator = traits, separator
        self._section, self._file = _Section("rows"), 0

    def align(self, lines: Lines, frame: pl.DataFrame, odd: pl.DataFrame) -> Lines:
        """Return the next piece as its headers have it, or the same if they change nothing."""
        suspects = frame[odd.filter(pl.col("kind") != "unnamed")["position"] - lines.start]
        headers = _find_headers(lines, suspects, self._traits)
        if frame.height and (headers or self._section != _Section("rows")):
            file = frame["file"].to_numpy()
            starts = {0: self._section if file[0] == self._file else _Section("rows")}
            starts |= dict.fromkeys((np.flatnonzero(np.diff(file)) + 1).tolist(), _Section("rows")) | headers
            lines = _align(lines, frame, dict(sorted(starts.items())), list(headers), self._traits, self._separator)
            self._section, self._file = starts[max(starts)], file[-1]
        return _attach_markers(lines, self._traits)


def _find_headers(lines: Lines, frame: pl.DataFrame, traits: LineTraits) -> dict[int, _Section]:
    """Find the lines that are headers among those in `frame`, by their index in `lines`."""
    if not (traits.options.has_header and traits.dates):
        return {}
    if frame.height:
        has_words = pl.sum_horizontal(matches([n], r"\p{L}") for n in traits.all) > 1
        names = "|".join(re.sub(r"[^\w ]", ".", traits.names[n]) for n in traits.dates)
        has_day = matches(traits.all, f"{_DAY.pattern}|{names}") | pl.col("unsplit").is_not_null()
        frame = frame.filter(has_words & has_day & ~matches(traits.all, r"^\W*[0-9][0-9\W]*$"))
    if frame.is_empty():
        return {}
    index = frame["position"] - lines.start
    found = {}
    for at, cells in zip(index, _list_cells(lines, frame, traits).to_list(), strict=True):
        if section := _read_header([cell or "" for cell in cells], traits):
            found[at] = section
    return found


def _list_cells(lines: Lines, frame: pl.DataFrame, traits: LineTraits) -> pl.Series:
    if lines.all_cells is not None:
        return lines.all_cells.gather(frame["position"] - lines.start)
    return frame.select(pl.concat_list(map(cell_at, traits.all))).to_series()


def _read_header(cells: list[str], traits: LineTraits) -> _Section | None:
    names = name_columns([cell.strip('"') for cell in cells])
    found = [find_header(name, names) for name in traits.names]
    if all(found[n] is not None for n in traits.dates + traits.amounts):
        places = [None if name is None else names.index(name) for name in found]
        is_same = all(place in (n, None) for n, place in enumerate(places)) and not any(cells[len(places) :])
        is_same &= not any(cell for cell, place in zip(cells, places, strict=False) if place is None)
        return _Section("rows") if is_same else _Section("rows", places, len(names))
    own_day = fold_name(traits.names[traits.dates[0]])
    has_day = any(fold_name(cell) == own_day or (_DAY.search(cell) and len(cell.split()) < 3) for cell in cells)
    is_filled = all(n < len(cells) and cells[n].strip() for n in traits.dates + traits.amounts)
    if not (has_day and is_filled) or any(re.search("[0-9]{2}", cell) for cell in cells):
        return None
    return _Section("balances" if all(_BALANCES.search(cells[n]) for n in traits.amounts[:1]) else "other")


def _align(
    lines: Lines,
    frame: pl.DataFrame,
    starts: dict[int, _Section],
    headers: list[int],
    traits: LineTraits,
    separator: str,
) -> Lines:
    """Move, mark or list each section's lines. Those that are listed stay as empty lines, so that positions hold."""
    chunk = lines.chunk
    malformed = no_malformed_lines(frame.height) if chunk.malformed_lines is None else chunk.malformed_lines
    frame = frame.hstack(malformed).with_columns(text=traits.as_written(separator))
    frame = frame.with_columns(is_gone=(pl.col("position") - lines.start).is_in(headers))
    bounds = [at for at, before in zip(starts, [None, *starts.values()], strict=False) if starts[at] != before]
    parts = []
    for start, end in zip(bounds, [*bounds[1:], frame.height], strict=True):
        part, section = frame[start:end], starts[start]
        if section.kind == "balances":
            part = part.with_columns(is_gone=pl.col("is_gone") | traits.is_dated())
        elif section.kind == "other":
            is_row = traits.is_dated() & traits.is_priced()
            why = {"value": pl.col("text"), "reason": pl.lit(_OTHER_TABLE)}
            part = part.with_columns(pl.when(is_row).then(it).otherwise(name).alias(name) for name, it in why.items())
        elif section.cells is not None:
            part = _move_cells(part, _list_cells(lines, part, traits), section)
        parts.append(part)
    frame = pl.concat(parts)
    listed = frame.filter("is_gone").select("position", "text")
    frame = frame.select(pl.when(~pl.col("is_gone")).then(pl.col(*map(str, traits.all), "value", "reason")))
    rows = frame.drop("value", "reason").rename(dict(zip(map(str, traits.all), traits.names, strict=True)))
    moved = dataclasses.replace(chunk, rows=rows, malformed_lines=frame.select("value", "reason"))
    return dataclasses.replace(lines, chunk=moved, listed=listed)


def _move_cells(part: pl.DataFrame, cells: pl.Series, section: _Section) -> pl.DataFrame:
    nothing = pl.Series(dtype=pl.String).clear(part.height)
    moved = {
        str(n): nothing if place is None else cells.list.get(place, null_on_oob=True).replace("", None)
        for n, place in enumerate(section.cells or ())
    }
    is_too_long = pl.lit(cells.list.slice(section.width).list.join("").str.strip_chars() != "")
    reason = pl.lit(TOO_MANY_CELLS.format(section.width))
    return part.with_columns(**moved, value=pl.when(is_too_long).then("text"), reason=pl.when(is_too_long).then(reason))


def _attach_markers(lines: Lines, traits: LineTraits) -> Lines:
    """Join a CR or DR in a column without a name to the amount that it marks."""
    if not traits.options.has_header or traits.directions or len(traits.amounts) > 1 or not traits.knows_signs:
        return lines
    chunk: Chunk = lines.chunk
    amount = traits.names[traits.amounts[0]]
    for n in traits.others:
        if traits.names[n] == f"column_{n}":
            pattern = _MARKER + (r"|^\s*[CDSH]\s*$" if n == traits.amounts[0] + 1 else "")
            cells, marker = chunk.rows[amount], chunk.rows[traits.names[n]]
            is_marked = (marker.str.contains(pattern) & cells.str.contains("[0-9]")).fill_null(False)
            if is_marked.any():
                marked = (cells + " " + marker.str.strip_chars().str.to_uppercase()).zip_with(is_marked, cells)
                chunk = chunk.with_rows(chunk.rows.with_columns(marked.alias(amount)))
    return lines if chunk is lines.chunk else dataclasses.replace(lines, chunk=chunk)
