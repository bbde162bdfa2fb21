"""A rule's `on`: grouping rows by something other than the feed's key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, run_starts, sort_order
from recon.batch.batch import Batch
from recon.batch.interning import dense_codes, sort_by_key, to_key_text
from recon.batch.row_arrays import RowArrays
from recon.errors import ReconError, first_line
from recon.options import build_options, validate_options
from recon.parallel import parallel_map
from recon.references import make_keys, reference_text
from recon.schema import PLACEHOLDERS, SIDES, Side

# Control characters that mark up a pattern's hits in a text.
_HIT_START, _GROUP_END, _HIT_END = "\x1f", "\x1d", "\x1e"


@dataclass(frozen=True, eq=False)
class Key:
    """What a rule's rows must share, where the two sides hold it differently.

    Args:
        source: A column or an expression; by default, the feed's own key.
        target: The same, for the target.
        source_pattern: A regular expression. Each place it fits gives the row a key: the first of its
            groups that takes part, else the whole of it.
        target_pattern: The same, for the target.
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
        """The name of the column that holds its values in the engine's input and in stores, if it needs one."""
        return None if self.source is None and self.target is None else f"on:{self.source}|{self.target}"

    @property
    def has_pattern(self) -> bool:
        return bool(self.source_pattern or self.target_pattern)

    def column(self, side: Side) -> str | pl.Expr:
        """Return what is read from a side into that column. A side that uses its own reference leaves it null."""
        column: str | pl.Expr | None = getattr(self, side)
        return pl.lit(None, pl.String) if column is None else column


On = str | pl.Expr | Key | Mapping[str, Any]


def parse_keys(on: On | Sequence[On] | None) -> list[Key]:
    """Read a rule's `on` as a list of keys. If one has a pattern, it comes first."""
    if on is None:
        return []
    keys = [_parse_key(option) for option in (on if isinstance(on, list | tuple) else [on])]
    if not keys:
        raise ReconError("on names nothing. To match rows that share no key, use Similar.")
    if sum(key.has_pattern for key in keys) > 1:
        raise ReconError("Only one of a rule's keys can have a pattern.")
    return sorted(keys, key=lambda key: not key.has_pattern)


def _parse_key(option: Any) -> Key:
    if isinstance(option, Mapping):
        return build_options(Key, dict(option), "on")
    return option if isinstance(option, Key) else Key(option, option)


def group_by_keys(keys: list[Key], rows: Batch) -> Batch:
    """Group rows by all of `keys` and by scope, leaving out those that lack a key. Without keys, nothing changes.

    A pattern puts a row into one group for each key that it cites.
    """
    if not keys:
        return rows
    arrays, is_wanted = rows.arrays, pl.Series(rows.as_mask())
    position, values = _read_values(keys[0], arrays, is_wanted)
    order, is_start = sort_by_key(values, arrays.interning)
    groups = Batch(arrays, position.take(order), is_start)
    if keys[0].has_pattern:  # A row that cites one key twice is in its group once.
        groups = groups.where(is_start | run_starts(groups.position))
    for key in keys[1:]:
        position, values = _read_values(key, arrays, is_wanted)
        code = np.full(arrays.valid_rows, -1)
        code[position] = dense_codes(values.rechunk(), arrays.interning)
        groups = groups.where(code.take(groups.position) >= 0)
        groups = groups.split_by(code.take(groups.position))
    return groups.split_by_scope()


def _read_values(key: Key, arrays: RowArrays, is_wanted: pl.Series) -> tuple[Ints, pl.Series]:
    """Return the positions of the wanted rows in ascending order, each beside each value that it has for a key."""

    def read_side(number: int) -> tuple[Ints, pl.Series]:
        frame, first = arrays.input.valid[number], number * arrays.source_rows
        is_wanted_here = is_wanted.slice(first, frame.height)
        position = is_wanted_here.arg_true().to_numpy().astype(np.int64) + first
        position, values = _read_side_values(key, SIDES[number], frame, is_wanted_here, position)
        if values.has_nulls():
            return position[values.is_not_null().to_numpy()], values.drop_nulls()
        return position, values

    positions, values = zip(*parallel_map(read_side, (0, 1), rows=len(is_wanted)), strict=True)
    return np.concatenate(positions), pl.concat(values)


def _read_side_values(
    key: Key, side: Side, frame: pl.DataFrame, is_wanted: pl.Series, position: Ints
) -> tuple[Ints, pl.Series]:
    if key.name is None and not key.has_pattern:
        return position, frame["key"].filter(is_wanted)

    column = "reference" if getattr(key, side) is None else str(key.name)
    given = frame[column].filter(is_wanted)
    text = to_key_text(given.fill_nan(None) if given.dtype.is_float() else given)
    if given.dtype.is_float() or given.dtype.is_decimal():
        text = reference_text(given).fill_null(text)  # This spells 15.0 as 15.

    # A reference that gave no key is one of the feed's own placeholders. It is no key under another name either.
    if frame["key"].null_count() > frame["reference"].null_count():
        is_placeholder = frame["key"].is_null().filter(is_wanted) & (text == frame["reference"].filter(is_wanted))
        text = text.set(is_placeholder, None)

    pattern = getattr(key, f"{side}_pattern")
    if pattern:
        position, text = _extract_hits(position, text, pattern)
    normalize = key.normalize and not given.dtype.is_numeric()  # A number keeps its minus sign.
    return position, make_keys(text, normalize, PLACEHOLDERS)


def _extract_hits(position: Ints, text: pl.Series, pattern: str) -> tuple[Ints, pl.Series]:
    r"""Return a row for each place where the pattern fits, with the first of its groups that took part.

    Polars can find all hits, or the groups of one hit, but not the groups of all hits. So each hit is first replaced by
    its groups between marks, shown here as `<`, `,` and `>`. With the pattern `inv (\d+)|order (\d+)`:

        text        paid inv 7 and order 42
        marked      paid <7,,> and <,42,>
        extracted   <7  <,42
        stripped    7   42
    """
    rows, column = pl.LazyFrame({"position": position, "text": text}), pl.col("text")
    groups = len(pl.Series([""]).str.extract_groups(pattern).struct.fields)
    if groups:
        marked_hit = _HIT_START + "".join(f"${{{number}}}{_GROUP_END}" for number in range(1, groups + 1)) + _HIT_END
        marked = column.str.replace_all(_HIT_START, " ", literal=True).str.replace_all(pattern, marked_hit)
        extracted = marked.str.extract_all(f"{_HIT_START}{_GROUP_END}*[^{_GROUP_END}{_HIT_END}]*")
        stripped = column.str.strip_chars_start(_HIT_START + _GROUP_END)
        hits = rows.with_columns(extracted).explode("text").with_columns(stripped).collect()
    else:
        hits = rows.with_columns(column.str.extract_all(pattern)).explode("text").collect()
    return hits["position"].to_numpy(), hits["text"]


def merge_overlapping_groups(groups: Batch) -> Batch:
    """Merge the groups that share a row, so that each row is in one.

    If the payment at position 3 cites the invoices 0 and 1, and the one at 4 cites 1 and 2, then the groups
    (0, 3), (1, 3, 4) and (2, 4) become (0, 1, 2, 3, 4).

    This finds connected components, where neighbours in a group are joined by an edge. Every row points to a lower one
    of its component, or to itself if it is the root. Each round hangs the higher root of each edge under the lower.
    """
    root = np.arange(groups.arrays.valid_rows)
    rows = np.flatnonzero(np.bincount(groups.position))
    later = np.flatnonzero(~groups.is_start)
    one, other = groups.position.take(later), groups.position.take(later - 1)
    while len(one):
        np.minimum.at(root, np.maximum(one, other), np.minimum(one, other))
        climbing = rows
        while len(climbing):  # Each pass halves the way from a row to its root.
            climbing = climbing[root.take(root.take(climbing)) != root.take(climbing)]
            root[climbing] = root.take(root.take(climbing))
        one, other = root.take(one), root.take(other)
        is_apart = one != other
        one, other = one[is_apart], other[is_apart]
    rows = rows.take(sort_order(root.take(rows)))
    return Batch(groups.arrays, rows, run_starts(root.take(rows)))
