"""References as text, and the keys made from them."""

import functools
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from recon.arrow import pooled, series
from recon.threads import each

# Small enough that a slice's bytes stay in the processor's cache between steps.
_SLICE_ROWS = 65_536
# Many keys are kept in Arrow's pool, whose large pages are quicker to get and to read at random.
_POOLED_FROM_ROWS = 500_000


def reference_text(values: pl.Series) -> pl.Series:
    """References as text. A number that is not whole, or that a float cannot hold exactly, gives null."""
    if values.dtype.is_float():
        exact_below = 2.0 ** (53 if values.dtype == pl.Float64 else 24)
        values = values.set(~((values == values.floor()) & (values.abs() < exact_below)), None).cast(pl.Int64)
    elif values.dtype.is_decimal():
        return values.cast(pl.Int128).cast(pl.String).set(values != values.floor(), None)
    return values.cast(pl.String)


def keys_of(references: pl.Series, normalize: bool, placeholders: Sequence[str]) -> pl.Series:
    """The key of each reference; null where it is blank or a placeholder."""
    keys = normalized(references) if normalize else references
    shortest = cast(int, keys.str.len_bytes().min() or 0) if len(keys) > _SLICE_ROWS else 0
    nones = _normalized_placeholders(tuple(placeholders)) if normalize else placeholders
    masks = [keys == none for none in nones if len(none.encode()) >= shortest]
    # Only text that starts outside the printable ASCII range can be all whitespace.
    if not normalize and ((keys < "!").any() or (keys > "\x7f").any()):
        masks.append(keys.str.strip_chars() == "")
    masks = [mask for mask in masks if mask.any()]
    return keys.set(functools.reduce(operator.or_, masks), None) if masks else keys


@functools.cache
def _normalized_placeholders(placeholders: tuple[str, ...]) -> list[str]:
    return normalized(pl.Series(["", *placeholders])).to_list()


def normalized(text: pl.Series) -> pl.Series:
    """Upper-cased, without whitespace, `-` and `/`."""
    is_long = len(text) >= _POOLED_FROM_ROWS
    slices = each(
        lambda start: _normalized_slice(text.slice(start, _SLICE_ROWS), is_long), range(0, len(text), _SLICE_ROWS)
    )
    return pl.concat(slices) if slices else text


def _normalized_slice(text: pl.Series, is_pooled: bool) -> pl.Series:
    """Works on the column's bytes as a whole, which is five times as fast as a regular expression on each value."""
    array = text.to_arrow()
    if not (data := _bytes(array)).size:
        return text
    if (highest := data.max()) > 127:  # Beyond ASCII, case and whitespace need Unicode's tables.
        array = text.str.to_uppercase().str.replace_all(r"[\s&&[^\x00-\x7f]]", "").to_arrow()
        data = _bytes(array)
    validity, offsets, _ = array.buffers()

    is_kept = data != ord(" ")
    is_kept &= (data | 2) != ord("/")  # "-" and "/" differ in that one bit.
    if data.min(initial=255) < ord(" "):
        is_kept &= (data - np.uint8(ord("\t"))) > 4
    upper = data
    if highest >= ord("a"):
        upper = data - np.uint8(ord("a"))
        np.less(upper, 26, out=upper.view(bool))
        upper *= np.uint8(32)
        upper ^= data
    elif is_kept.all():
        return text
    kept_bits = np.zeros(len(data) // 64 + 1, np.uint64)
    kept_bits.view(np.uint8)[: (len(data) + 7) // 8] = np.packbits(is_kept, bitorder="little")
    mask = pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(kept_bits)])
    kept = pl.Series(upper).filter(series(mask)).to_numpy()

    # A value now starts at the count of kept bytes before its old start.
    starts = np.frombuffer(offsets, np.int64, array.offset + len(array) + 1)
    word = starts >> 6
    kept_through_word = np.cumsum(np.bitwise_count(kept_bits), dtype=np.int64)
    new_starts = kept_through_word[word] - np.bitwise_count(kept_bits[word] >> (starts & 63).view(np.uint64))
    if is_pooled:
        kept = pooled(kept)
    buffers = [validity, pa.py_buffer(new_starts), pa.py_buffer(kept)]
    keys = pa.Array.from_buffers(pa.large_string(), len(array), buffers, offset=array.offset)
    return series(keys.cast(pa.string_view()) if is_pooled else keys, text.name)


def _bytes(array: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)
