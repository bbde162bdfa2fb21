"""Picks the lines of a table that are not plainly rows. Most files have none, and then need no further step."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.connectors.base import Chunk
from recon.connectors.footers.traits import LABEL, LineTraits, matches

KIND = pl.Enum(["empty", "remark", "doubt", "unnamed"])

_SAMPLE_CELLS = 1000


@dataclass(frozen=True)
class Lines:
    """Some lines of a table, split into cells of text. All of a table's chunks list the same files."""

    chunk: Chunk
    start: int  # The position of the first among all the table's lines.
    numbers: Callable[[], pl.Series]  # Each one's line in its file.
    all_cells: pl.Series | None = None  # Each one's cells as a list, where some have more than the header.
    listed: pl.DataFrame | None = None  # The `position` and `text` of lines that are made empty, to be skipped.


def frame_lines(lines: Lines, traits: LineTraits) -> pl.DataFrame:
    """Give the cells by position, with each line's `position` in the table and its `file` in the chunk."""
    chunk = lines.chunk
    cells = chunk.rows.rename(dict(zip(traits.names, map(str, traits.all), strict=True)))
    return cells.with_columns(
        position=pl.int_range(lines.start, lines.start + cells.height),
        file=pl.lit(0, pl.UInt32) if chunk.file is None else pl.Series(chunk.file, dtype=pl.UInt32),
        unsplit=pl.lit(None, pl.String) if chunk.malformed_lines is None else chunk.malformed_lines["value"],
    )


def find_odd_lines(frame: pl.DataFrame, traits: LineTraits) -> pl.DataFrame:
    """Give the `position` of each line that is not plainly a row, and its `kind`.

    | Kind      | The line                                                                 |
    | --------- | ------------------------------------------------------------------------ |
    | `empty`   | is blank                                                                 |
    | `remark`  | has only text, and no id or label                                        |
    | `doubt`   | lacks a date or an amount, or has a label in place of an id              |
    | `unnamed` | has a date, an amount and no id with a digit: only arithmetic can tell   |
    """
    is_plain = frame.lazy().select(traits.is_plain_payment()).collect().to_series()
    frame = frame.filter(~is_plain) if is_plain.any() else frame
    has_digit = _test(frame, traits.has_digit_in_name())
    if has_digit.any():
        frame = frame.filter(~(has_digit & traits.is_dated() & traits.is_priced() & traits.is_named()))
    if frame.is_empty():
        return pl.DataFrame(schema={"position": pl.Int64, "kind": KIND})
    # In a file without ids, nearly all lines pass these few tests and need no others.
    is_bare = _test(frame, traits.is_dated()) & _test(frame, traits.ends_in_figure())
    for n in traits.dates + traits.others:
        is_bare &= ~_test(frame, matches([n], LABEL))
    bare = frame[["position"]].filter(is_bare).with_columns(kind=pl.lit("unnamed", KIND))
    if bare.height == frame.height:
        return bare
    is_whole, is_labelled = col("unsplit").is_null(), traits.is_labelled()
    kind = (
        pl.when(traits.is_dated() & traits.is_priced() & (traits.is_named() | ~is_labelled | traits.is_described()))
        .then(pl.lit("unnamed"))
        .when(traits.is_empty() & is_whole)
        .then(pl.lit("empty"))
        .when(traits.is_remark() & is_whole & ~is_labelled & ~traits.is_numbered() & ~traits.is_unsplit())
        .then(pl.lit("remark"))
        .otherwise(pl.lit("doubt"))
    )
    return pl.concat([bare, frame.filter(~is_bare).select("position", kind=kind.cast(KIND))])


def _test(frame: pl.DataFrame, test: pl.Expr) -> pl.Series:
    """Test each line. A column that repeats itself, as dates and currencies do, is tested once for each value."""
    names = set(test.meta.root_names())
    if len(names) == 1 and (cells := frame[names.pop()]).head(_SAMPLE_CELLS).n_unique() < _SAMPLE_CELLS / 4:
        values = cells.unique()
        passed = values.to_frame().filter(test).to_series()
        if len(passed) in (0, len(values)):
            return pl.repeat(len(passed) > 0, frame.height, eager=True)
        return cells.is_in(passed.implode(), nulls_equal=True)
    return frame.select(test).to_series()
