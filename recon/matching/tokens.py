"""Cuts a row's reference and description into tokens: short pieces that its partner's text may have too.

For a row of 2026 that reads `INV-004711 Müller Bäckerei 2026`:

| Kind         | Is                                                   | Tokens                       |
| ------------ | ---------------------------------------------------- | ---------------------------- |
| `digits`     | A run of 3 or more digits, but not the year or month | 4711                         |
| `letters_4`  | The first 4 letters of a word                        | MULL, BACK                   |
| `letters_8`  | 8 letters from the start of a word on, across words  | INVMULLE, MULLERBA, BACKEREI |
| `letters_12` | 12 letters, likewise                                 | INVMULLERBAC, MULLERBACKER   |
| `short_word` | A word of exactly 3 letters                          | INV                          |

So a bank's `MULLERBACK` shares MULL and MULLERBA with it. Names still share tokens when they are cut short, run
together, reordered or misspelt near the end. No language or vocabulary is assumed.

No token ever exists as a string. All the text is one array of bytes, from which eight at a time are read as a number.
What comes out is **entries**: numbers that hold a token's hash above a row's position, so that one plain sort brings
together the rows of each token.

    | 33 bits: the token's hash | 31 bits: the row's position |
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_starts

Bytes = NDArray[np.uint8]
UInt64s = NDArray[np.uint64]

MAX_TEXT_CHARACTERS = 200  # Of the reference, and of the description.
POSITION_BITS = 31
_MIN_DIGITS = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio. It stirs all bits into the upper ones.
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # Masks that keep 0 to 8 bytes.


class Tokens(NamedTuple):
    entries: dict[str, UInt64s]  # By kind.
    first_word: UInt64s  # For each row, up to 4 letters of its first word, or 0 if it has none.


def extract_tokens(position: Ints, day: Ints, texts: pl.DataFrame) -> Tokens:
    """Find the tokens of some rows, of which there is at least one. `texts` has their columns of text."""
    symbols, row_ends = _to_symbols(texts)
    digits = _extract_digits(symbols, row_ends, position, day)
    letters = _extract_letters(symbols, row_ends, position)
    return Tokens({"digits": digits, **letters.entries}, letters.first_word)


def _to_symbols(texts: pl.DataFrame) -> tuple[Bytes, Ints]:
    """Return all the text with one byte for each character, and the index of the last byte of each row.

    Digits stay, letters become upper-case bytes from `A` up, and everything else becomes 0. Every row ends in a 0.
    """
    parts = [pl.col(name).fill_null("").str.head(MAX_TEXT_CHARACTERS) for name in texts.columns]
    text = texts.select(pl.concat_str(*parts, pl.lit(""), separator=" ")).to_series()
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    if not is_ascii:  # Accents are dropped, and of the other characters beyond ASCII only letters are kept.
        text = text.str.to_uppercase().str.normalize("NFKD").str.replace_all(r"\p{M}", "")
        text = text.str.replace_all(r"[^\p{L}\x00-\x7f]", " ")

    array = text.to_arrow()
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    data = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
    ends_row = np.zeros(len(data), bool)
    ends_row[offsets[1:] - offsets[0] - 1] = True
    if data.max() > 127:  # A character of several bytes is known by its last, which is 128 or more.
        ends_character = np.append((data[1:] & 0xC0) != 0x80, True)
        data, ends_row = data[ends_character], ends_row[ends_character]

    # Arithmetic on bytes is five times as quick as looking each one up.
    upper = data - _is_in_range(data, "a", 26).view(np.uint8) * np.uint8(ord("a") - ord("A"))
    is_kept = _is_in_range(upper, "A", 26) | _is_in_range(data, "0", 10) | (data > 127)
    return upper * is_kept.view(np.uint8), np.flatnonzero(ends_row)


def _extract_digits(symbols: Bytes, row_ends: Ints, position: Ints, day: Ints) -> UInt64s:
    """Return the entries of the runs of digits, of which the last 16 count.

    | Text       | Tokens            | Why                                                          |
    | ---------- | ----------------- | ------------------------------------------------------------ |
    | 004711     | 4711              | Leading zeros are often dropped or added.                    |
    | 9900123456 | 9900123456 123456 | A long number is often cited by its last six digits.         |
    | 9900000012 | 9900000012        | Its end has under four digits after the zeros, so is common. |
    | 202603     |                   | It is a month near the row's own date.                       |
    | 47         |                   | It is too short.                                             |
    """
    start, length = _find_runs(_is_in_range(symbols, "0", 10))
    end, length = (start + length)[length >= _MIN_DIGITS], length[length >= _MIN_DIGITS]
    row = np.searchsorted(row_ends, end)

    # Each digit's value takes one byte, with the last digit lowest: 4711 is 0x04070101, whatever zeros lead it.
    # With 16 bytes of padding in front, index `end` reads from 16 digits before the end, and `end + 8` from 8.
    eight_digits = _view_eight_bytes(np.concatenate([np.zeros(16, np.uint8), symbols & 15]), ">u8")
    low = eight_digits[end + 8].astype(np.uint64) & _LOW_BYTES.take(np.minimum(length, 8))
    high = eight_digits[end].astype(np.uint64) & _LOW_BYTES.take(np.clip(length - 8, 0, 8))
    whole, last_six = _combine(low, high), low & _LOW_BYTES[6]

    row_position = position.take(row)
    has_whole = (whole > 0) & ~_is_year_or_month(whole, day.take(row))
    has_last_six = (whole != last_six) & (last_six > _LOW_BYTES[3])
    return np.concatenate([_pack(whole, row_position)[has_whole], _pack(last_six, row_position)[has_last_six]])


def _is_year_or_month(digits: UInt64s, day: Ints) -> Mask:
    """Mark the numbers, at a digit to a byte, that are a year (2026) or a month (202603) near their row's day."""
    is_period = np.zeros(len(digits), bool)
    rows = np.flatnonzero((digits >> 24 == 2) | (digits >> 40 == 2))  # These have 4 or 6 digits, and start with a 2.
    value = digits.take(rows).astype("<u8").view(np.uint8).reshape(-1, 8) @ 10 ** np.arange(8)
    year_of_month = np.where(value % 100 <= 12, value // 100, 0)
    year = np.where(value > 9999, year_of_month, value)
    is_period[rows] = np.abs(year - 1970 - day.take(rows) // 365.25) <= 1
    return is_period


def _extract_letters(symbols: Bytes, row_ends: Ints, position: Ints) -> Tokens:
    """Return the entries of the four kinds of token that are made of letters, and each row's first word."""
    is_letter = symbols >= ord("A")
    word_start, word_length = _find_runs(is_letter)
    row = np.searchsorted(row_ends, word_start)

    # With all else squeezed out, a token can run on into the next word. It must not run on into the next row.
    eight_letters = _view_eight_bytes(np.append(symbols[is_letter], np.zeros(16, np.uint8)), "<u8")
    start = np.cumsum(word_length) - word_length
    letters_left = np.cumsum(np.bincount(row, word_length)).astype(np.int64).take(row) - start
    first_eight = eight_letters[start]
    first_twelve = _combine(first_eight, eight_letters[start + 8] & _LOW_BYTES[4])

    row_position = position.take(row)
    entries = {
        "letters_4": _pack(first_eight & _LOW_BYTES[4], row_position)[word_length >= 4],
        "letters_8": _pack(first_eight, row_position)[letters_left >= 8],
        "letters_12": _pack(first_twelve, row_position)[letters_left >= 12],
        "short_word": _pack(first_eight & _LOW_BYTES[3], row_position)[word_length == 3],
    }
    first_word, is_first = np.zeros(len(position), np.uint64), run_starts(row)
    first_word[row[is_first]] = first_eight[is_first] & _LOW_BYTES.take(np.minimum(word_length[is_first], 4))
    return Tokens(entries, first_word)


def _pack(token: UInt64s, position: Ints) -> UInt64s:
    """Make entries of tokens and the positions of their rows."""
    return (token * _HASH_MULTIPLIER) >> POSITION_BITS << POSITION_BITS | position.view(np.uint64)


def _combine(eight_bytes: UInt64s, further_bytes: UInt64s) -> UInt64s:
    """Fold a token of more than eight bytes into one number. One that has no further bytes stays as it is."""
    return eight_bytes + (further_bytes * _HASH_MULTIPLIER >> 7)


def _is_in_range(data: Bytes, first: str, count: int) -> Mask:
    """Mark the `count` characters from `first` on. Lower ones wrap round to high values, so one comparison does it."""
    return (data - np.uint8(ord(first))) < count


def _find_runs(is_inside: Mask) -> tuple[Ints, Ints]:
    """Return the start and the length of each run of True. The last value must be False."""
    edges = np.flatnonzero(np.diff(is_inside, prepend=False))
    return edges[::2], edges[1::2] - edges[::2]


def _view_eight_bytes(data: Bytes, dtype: str) -> UInt64s:
    """Return a view whose element `i` is the bytes from `i` to `i + 7` as one number. Nothing is copied."""
    return np.ndarray((len(data) - 7,), dtype, data, strides=(1,))
