"""Turns references into keys, which are what the rules compare."""

import functools
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from recon import tuning
from recon.arrow import to_series
from recon.parallel import parallel_map


def reference_text(values: pl.Series) -> pl.Series:
    """Return references as text. A number that is not whole, or that a float cannot hold exactly, gives null."""
    if values.dtype.is_float():
        exact_below = 2.0 ** (53 if values.dtype == pl.Float64 else 24)
        values = values.set(~((values == values.floor()) & (values.abs() < exact_below)), None).cast(pl.Int64)
    elif values.dtype.is_decimal():
        return values.cast(pl.Int128).cast(pl.String).set(values != values.floor(), None)
    return values.cast(pl.String)


def make_keys(references: pl.Series, normalize: bool, placeholders: Sequence[str]) -> pl.Series:
    """Return the key of each reference, or null where the reference is blank or a placeholder."""
    keys = normalize_references(references) if normalize else references
    blanks = _normalize_placeholders(tuple(placeholders)) if normalize else placeholders
    shortest = cast(int, keys.str.len_bytes().min() or 0)
    masks = [keys == blank for blank in blanks if len(blank.encode()) >= shortest]
    # Only text that starts outside the printable ASCII range can be all whitespace.
    if not normalize and ((keys < "!").any() or (keys > "\x7f").any()):
        masks.append(keys.str.strip_chars() == "")
    masks = [mask for mask in masks if mask.any()]
    return keys.set(functools.reduce(operator.or_, masks), None) if masks else keys


@functools.cache
def _normalize_placeholders(placeholders: tuple[str, ...]) -> list[str]:
    return normalize_references(pl.Series(["", *placeholders])).to_list()


def normalize_references(text: pl.Series) -> pl.Series:
    """Upper-case the text, and take out whitespace, `-` and `/`: `inv 2026/7` becomes `INV20267`."""
    step = tuning.KEY_SLICE_ROWS
    slices = parallel_map(lambda start: _normalize_slice(text.slice(start, step)), range(0, len(text), step))
    return pl.concat(slices) if slices else text


def _normalize_slice(text: pl.Series) -> pl.Series:
    """Work on the bytes of the whole column. A regular expression on each value makes a run 30% slower.

    Arrow holds a column of text as all its bytes end to end, and the offset at which each value starts:

        before   bytes "a-1b 22"   offsets 0, 3, 7   kept 1011011
        after    bytes "A1B22"     offsets 0, 2, 5   (each is the count of kept bytes before the old offset)
    """
    array = text.to_arrow()
    data = _bytes_of(array)
    if not data.size:
        return text
    highest = data.max()
    if highest > 127:  # Beyond ASCII, case and whitespace need Unicode's tables.
        array = text.str.to_uppercase().str.replace_all(r"[\s&&[^\x00-\x7f]]", "").to_arrow()
        data = _bytes_of(array)
    validity, offsets, _ = array.buffers()

    is_kept = data != ord(" ")
    is_kept &= (data | 2) != ord("/")  # "-" and "/" differ in that one bit.
    if data.min(initial=255) < ord(" "):
        is_kept &= (data - np.uint8(ord("\t"))) > 4  # The five bytes from tab to carriage return are whitespace.
    upper = data
    if highest >= ord("a"):  # A lower-case letter differs from its capital in the bit that is worth 32.
        upper = data - np.uint8(ord("a"))
        np.less(upper, 26, out=upper.view(bool))
        upper *= np.uint8(32)
        upper ^= data
    elif is_kept.all():
        return text

    kept_bits = np.zeros(len(data) // 64 + 1, np.uint64)
    kept_bits.view(np.uint8)[: (len(data) + 7) // 8] = np.packbits(is_kept, bitorder="little")
    mask = pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(kept_bits)])
    kept = pl.Series(upper).filter(to_series(mask)).to_numpy()

    starts = np.frombuffer(offsets, np.int64, array.offset + len(array) + 1)
    word = starts >> 6
    kept_through_word = np.cumsum(np.bitwise_count(kept_bits), dtype=np.int64)
    new_starts = kept_through_word[word] - np.bitwise_count(kept_bits[word] >> (starts & 63).view(np.uint64))
    buffers = [validity, pa.py_buffer(new_starts), pa.py_buffer(kept)]
    return to_series(pa.Array.from_buffers(pa.large_string(), len(array), buffers, offset=array.offset), text.name)


def _bytes_of(array: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)
