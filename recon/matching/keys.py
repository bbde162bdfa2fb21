"""Grouping rows by something other than the feed's key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.interning import as_text, dense_codes, sort_by_key
from recon.batch.row_arrays import RowArrays
from recon.errors import ReconError, first_line
from recon.options import build_options, validate_options
from recon.parallel import parallel_map
from recon.references import make_keys, reference_text
from recon.schema import PLACEHOLDERS, SIDES, Side


@dataclass(frozen=True, eq=False)
class Key:
    """What a rule's rows must share, where the two sides hold it differently.

    Args:
        source: A column or an expression; by default, the feed's own key.
        target: Likewise.
        source_pattern: A regular expression. Each place it fits gives the row a key: the first of its
            groups that takes part, else the whole of it.
        target_pattern: Likewise.
        normalize: Whether values are upper-cased and lose whitespace, `-` and `/`, as references do.
    """

    source: str | pl.Expr | None = None
    target: str | pl.Expr | None = None
    source_pattern: str | None = None
    target_pattern: str | None = None
    normalize: bool = True

    def __post_init__(self) -> None:
        validate_options(self)
        for pattern in filter(None, (self.source_pattern, self.target_pattern)):
            try:
                pl.lit("").str.extract_groups(pattern)  # This compiles it, and unlike a query starts no thread.
            except pl.exceptions.PolarsError as error:
                reason = str(error).strip().splitlines()[-1] if "error:" in str(error) else first_line(error)
                raise ReconError(f"{pattern!r} is not a regular expression that Polars takes: {reason}") from None

    def __str__(self) -> str:
        sides = ["the reference" if column is None else str(column) for column in (self.source, self.target)]
        return " against ".join(dict.fromkeys(sides))

    @property
    def name(self) -> str | None:
        """Of the column that holds its values in the books, if it needs one."""
        return None if self.source is None and self.target is None else f"on:{self.source}|{self.target}"

    @property
    def has_pattern(self) -> bool:
        return bool(self.source_pattern or self.target_pattern)

    def column(self, side: Side) -> str | pl.Expr:
        column: str | pl.Expr | None = getattr(self, side)
        return pl.lit(None, pl.String) if column is None else column

    def values(self, columns: RowArrays, is_open: pl.Series) -> tuple[Ints, pl.Series]:
        """Positions in ascending order, each beside one of its keys."""

        def of(number: int) -> tuple[Ints, pl.Series]:
            side, frame = SIDES[number], columns.input.valid[number]
            is_wanted = is_open.slice(number * columns.source_rows, frame.height)
            position = is_wanted.arg_true().to_numpy().astype(np.int64) + number * columns.source_rows
            position, keys = self._keys(frame, side, is_wanted, position)
            return (
                (position[keys.is_not_null().to_numpy()], keys.drop_nulls()) if keys.has_nulls() else (position, keys)
            )

        positions, keys = zip(*parallel_map(of, (0, 1), rows=len(is_open)), strict=True)
        return np.concatenate(positions), pl.concat(keys)

    def _keys(self, frame: pl.DataFrame, side: Side, is_wanted: pl.Series, position: Ints) -> tuple[Ints, pl.Series]:
        pattern, is_own = getattr(self, f"{side}_pattern"), getattr(self, side) is None
        if self.name is None and not self.has_pattern:
            return position, frame["key"].filter(is_wanted)
        given = frame["reference" if is_own else str(self.name)].filter(is_wanted)
        text = as_text(given.fill_nan(None) if given.dtype.is_float() else given)
        if given.dtype.is_float() or given.dtype.is_decimal():
            text = reference_text(given).fill_null(text)  # 15.0 is 15.
        if frame["key"].null_count() > frame["reference"].null_count():  # The feed's own placeholders.
            text = text.set(
                (frame["key"].is_null().filter(is_wanted) & (text == frame["reference"].filter(is_wanted))), None
            )
        if pattern:
            position, text = _extracted(position, text, pattern)
        return position, make_keys(text, self.normalize and not given.dtype.is_numeric(), PLACEHOLDERS)


def _extracted(position: Ints, text: pl.Series, pattern: str) -> tuple[Ints, pl.Series]:
    hits = pl.col("text").str.extract_all(pattern)
    groups = len(pl.Series([""]).str.extract_groups(pattern).struct.fields)
    if groups:  # Polars finds all hits or one hit's groups, so the groups are first fenced with control characters.
        fenced = "\x1f" + "\x1d".join(f"${{{number + 1}}}" for number in range(groups)) + "\x1d"
        hits = pl.col("text").str.replace_all("\x1f", " ", literal=True).str.replace_all(pattern, fenced + "\x1e")
        hits = hits.str.extract_all("\x1f\x1d*[^\x1d\x1e]*")
    found = pl.LazyFrame({"position": position, "text": text}).with_columns(hits).explode("text")
    rows = (found.with_columns(pl.col("text").str.strip_chars_start("\x1f\x1d")) if groups else found).collect()
    return rows["position"].to_numpy(), rows["text"]


def keys_from(on: Any) -> list[Key]:
    def key(option: Any) -> Key:
        if isinstance(option, Mapping):
            return build_options(Key, dict(option), "on")
        return option if isinstance(option, Key) else Key(option, option)

    if on is None:
        return []
    keys = [key(option) for option in (on if isinstance(on, list | tuple) else [on])]
    if not keys:
        raise ReconError("on names nothing. To match rows that share no key, use Similar.")
    if sum(key.has_pattern for key in keys) > 1:
        raise ReconError("Only one of a rule's keys can have a pattern.")
    return sorted(keys, key=lambda key: not key.has_pattern)


def grouped_by(keys: list[Key], rows: Batch) -> Batch:
    """`rows` grouped by `keys` and scope, without those that lack one. A pattern may put a row in several."""
    if not keys:
        return rows
    columns = rows.arrays
    is_open = rows.as_mask()
    position, values = keys[0].values(columns, pl.Series(is_open))
    order, is_start = sort_by_key(values, columns.interning)
    groups = Batch(columns, position.take(order), is_start)
    if keys[0].has_pattern:  # A row may cite one key twice.
        groups = groups.where(is_start | run_starts(groups.position))
    for key in keys[1:]:
        position, values = key.values(columns, pl.Series(is_open))
        code = np.full(columns.valid_rows, -1)
        code[position] = dense_codes(values.rechunk(), columns.interning)
        groups = groups.where(code.take(groups.position) >= 0)
        groups = groups.split_by(code.take(groups.position))
    return groups.split_by_scope()


def connected(groups: Batch) -> Batch:
    """Groups that share a row, merged; so each row is in one group."""
    root = np.arange(groups.arrays.valid_rows)
    later = np.flatnonzero(~groups.is_start)
    one, other = groups.position.take(later), groups.position.take(later - 1)
    rows = np.flatnonzero(np.bincount(groups.position))
    while len(one):
        np.minimum.at(root, np.maximum(one, other), np.minimum(one, other))
        climbing = rows
        while len(climbing := climbing[root.take(root.take(climbing)) != root.take(climbing)]):
            root[climbing] = root.take(root.take(climbing))
        one, other = root.take(one), root.take(other)
        one, other = one[one != other], other[one != other]
    rows = rows.take(sort_order(root.take(rows)))
    return Batch(groups.arrays, rows, run_starts(root.take(rows)))
