"""Cuts each row's reference and description into the words and numbers that its partner's text may have too.

A **word token** is a short piece of the letters. For `Müller Bäckerei, Shop 12` they are:

| Is                                                   | Tokens                        |
| ---------------------------------------------------- | ----------------------------- |
| The first 4 letters of a word of 3 or more           | MULL, BACK, SHOP              |
| The same without its vowels                          | MLLR, BCKR                    |
| The last 5 letters of a word of 7 or more            | KEREI                         |
| 8 letters from the start of a word on, across words  | MULLERBA, BACKEREI            |
| 12 letters, likewise                                 | MULLERBACKER, BACKEREISHOP    |
| The first 4 letters of two words, in either order    | MULL+BACK, BACK+SHOP          |
| A word's first 4 letters and its neighbour's initial | MULL+B, BACK+M, BACK+S        |
| One or two digits, with the word before them         | SHOP 12                       |

So names still share tokens when they are cut short, run together, reordered or misspelt. No token ever exists as a
string: all the text is one array of bytes, from which eight at a time are read as a number.

A **number** is a run of three or more digits, without its leading zeros:

| Text            | Numbers            | Why                                                      |
| --------------- | ------------------ | -------------------------------------------------------- |
| 004711          | 4711               | Leading zeros are often dropped or added.                |
| 3843 404        | 3843, 404, 3843404 | Runs that one character parts also count as a **chain**. |
| INV-2026-007    | 7, 2026007         | The year alone says nothing.                             |
| 01/03/2026      |                    | It is a date.                                            |
| 8F3A9C2B        | 8F3A9C2B           | A code of letters and digits counts whole.               |
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recon.batch.arrays import Ints, Mask, run_starts
from recon.matching.narrative.word_lists import look_up_words

Bytes = NDArray[np.uint8]
UInt64s = NDArray[np.uint64]

MAX_TEXT_CHARACTERS = 200  # Of the reference, and of the description.
MAX_DIGITS = 16  # Of a longer number, the last 16 count.
ROW_BITS = 30
ALONE, IN_CHAIN, WHOLE_CHAIN = range(3)
PAYMENT_WORD, ACCOUNT = 1, 2  # The kinds of word token, other than a plain one.
OWN, SECOND, LISTED = range(3)  # The roles of a name, which `namesakes.py` explains.

_MIN_DIGITS = 3
_MIN_CODE_CHARACTERS = 6
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio. It stirs all bits into the upper ones.
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # Masks that keep 0 to 8 bytes.
_POWERS_OF_16 = 16 ** np.arange(MAX_DIGITS, dtype=np.uint64)

# Banks write these letters plainly, but Unicode does not take them for a letter with an accent.
_PLAIN_LETTERS = {"Ł": "L", "Ø": "O", "Đ": "D", "Ð": "D", "Þ": "TH", "Æ": "AE", "Œ": "OE"}
# A Chinese or Japanese character starts with this byte or a higher one. It is a syllable, and counts as two letters.
_FIRST_SYLLABLE_BYTE = 0xE3


class Numbers(NamedTuple):
    """Numbers in order of row."""

    row: Ints
    digits: UInt64s  # A digit to four bits, so that 4711 is 0x4711. A code is held as its hash.
    length: NDArray[np.int8]  # Without leading zeros. A code has 0, and a key -1.
    label: NDArray[np.uint16]  # The first two letters of the word just before it, or 0.
    place: NDArray[np.int8]  # ALONE, IN_CHAIN or WHOLE_CHAIN.

    @classmethod
    def of_codes(cls, row: Ints, hashes: UInt64s, length: int = 0) -> "Numbers":
        nothing = np.zeros(len(row), np.int8)
        return cls(row.astype(np.int32), hashes, nothing + np.int8(length), nothing.astype(np.uint16), nothing)

    def select(self, which: Ints | Mask) -> "Numbers":
        return Numbers(*(column[which] for column in self))  # type: ignore[arg-type]


class Names(NamedTuple):
    """The words of three or more letters that are no payment words, in order of row."""

    per_row: Bytes
    start: NDArray[np.uint32]  # Each word's first four letters.
    role: NDArray[np.int8]  # OWN, SECOND or LISTED.


class Text(NamedTuple):
    """What some rows say. An **entry** is a word token and its row in one number, so one sort groups rows by token.

    | 32 bits: the token's hash | 2 bits: its kind | 30 bits: the row |
    """

    entries: UInt64s
    numbers: Numbers
    names: Names
    wording: UInt64s  # For each row, a hash of all its words.
    lead: Ints  # For each row, a hash of its first word that is no payment word, or else of all its words.


class _Runs(NamedTuple):
    start: Ints
    length: Ints
    row: Ints

    @classmethod
    def find(cls, is_inside: Mask, row_of_byte: Ints) -> "_Runs":
        """Find the runs of True. The last value must be False."""
        edges = np.flatnonzero(np.diff(is_inside, prepend=False))
        start = edges[::2].copy()
        return cls(start, edges[1::2] - start, row_of_byte.take(start))


def read_text(texts: pl.DataFrame, first_row: int, day: Ints, scope: Ints, is_target: bool) -> Text:
    """Read the text of the rows from `first_row` on. Rows of different scopes get different word tokens."""
    symbols, row_of_byte = _to_symbols(texts)
    is_letter, is_digit = symbols >= ord("A"), _is_in_range(symbols, "0", 10)
    words, digit_runs = _Runs.find(is_letter, row_of_byte), _Runs.find(is_digit, row_of_byte)
    spelling = _view_eight_bytes(_pad(symbols), "<u8")[words.start] & _LOW_BYTES.take(np.minimum(words.length, 8))
    is_payment_word, is_listed = look_up_words(spelling)

    label = _find_labels(words, spelling, digit_runs)
    numbers, short = _read_numbers(symbols[is_digit], digit_runs, label, day)
    numbers = concat_numbers(numbers, _read_codes(symbols, digit_runs, row_of_byte))

    is_name = ~is_payment_word & (words.length >= 3)
    salt = mix(scope.astype(np.uint64))
    tail = (is_payment_word.astype(np.uint64) << ROW_BITS) | (words.row + first_row).astype(np.uint64)
    word_salt = salt.take(words.row)
    parts = [
        (hash_token(token + word_salt) | tail)[has] for token, has in _cut_words(symbols, words, spelling, is_name)
    ]
    word, token = _cut_initials(words, spelling, is_name, is_target)
    parts.append(hash_token(token + word_salt.take(word)) | tail.take(word))
    short_row = digit_runs.row.take(short.run)
    parts.append(hash_token(short.token + salt.take(short_row)) | (short_row + first_row).astype(np.uint64))

    is_listed |= is_digit.take(words.start + words.length)  # The TRN of TRN4711 is no party either.
    names, wording = _list_names(words, spelling, is_name, is_listed, texts.height), np.zeros(texts.height, np.uint64)
    np.add.at(wording, words.row, mix(spelling))
    lead, first_name = wording.copy(), np.flatnonzero(is_name)[run_starts(words.row[is_name])]
    np.add.at(wording, short_row, mix(short.token))
    lead[words.row.take(first_name)] = mix(spelling.take(first_name))
    numbers = numbers._replace(row=numbers.row + first_row)
    return Text(np.concatenate(parts), numbers, names, wording, (lead >> 33).astype(np.int32))


def mix(values: NDArray[Any]) -> UInt64s:
    """Hash whole numbers, so that sums of the hashes do not coincide either."""
    stirred = values.astype(np.uint64, copy=False) * _HASH_MULTIPLIER
    stirred ^= stirred >> 29
    stirred *= _HASH_MULTIPLIER
    return stirred


def hash_token(token: UInt64s) -> UInt64s:
    """Return the upper 32 bits of an entry."""
    return mix(token) & np.uint64(0xFFFFFFFF00000000)


def _to_symbols(texts: pl.DataFrame) -> tuple[Bytes, Ints]:
    """Return all the text with one byte for each character, and the row of each byte.

    Digits stay, letters become upper-case bytes from `A` up, and everything else becomes 0. Every column ends in two.
    """
    parts = [pl.col(name).fill_null("").str.head(MAX_TEXT_CHARACTERS) for name in texts.columns]
    text = texts.select(pl.concat_str(*parts, pl.lit(""), separator="  ")).to_series()
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    if not is_ascii:  # Accents are dropped, and of the other characters beyond ASCII only letters are kept.
        text = text.str.to_uppercase().str.normalize("NFKD").str.replace_all(r"\p{M}", "")
        text = text.str.replace_many(_PLAIN_LETTERS).str.replace_all(r"[^\p{L}\x00-\x7f]", " ")

    array = text.to_arrow()
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    data = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
    row_of_byte = np.repeat(np.arange(len(array), dtype=np.int32), np.diff(offsets))
    if data.max() > 127:  # A character of several bytes is known by its last, which is 128 or more.
        is_read = np.append((data[1:] & 0xC0) != 0x80, True)
        is_read[1:] |= data[:-1] >= _FIRST_SYLLABLE_BYTE
        data, row_of_byte = data[is_read], row_of_byte[is_read]

    # Arithmetic on bytes is five times as quick as looking each one up.
    upper = data - _is_in_range(data, "a", 26).view(np.uint8) * np.uint8(ord("a") - ord("A"))
    is_kept = _is_in_range(upper, "A", 26) | _is_in_range(data, "0", 10) | (data > 127)
    return _drop_umlauts(upper * is_kept.view(np.uint8), row_of_byte)


def _drop_umlauts(symbols: Bytes, row_of_byte: Ints) -> tuple[Bytes, Ints]:
    """Drop the E of AE, OE and UE inside a word, so that BOEHM reads as Böhm does."""
    at = np.flatnonzero(symbols == ord("E"))
    before = symbols.take(at - 1)
    at = at[((before == ord("A")) | (before == ord("O")) | (before == ord("U"))) & (symbols.take(at + 1) >= ord("A"))]
    return (np.delete(symbols, at), np.delete(row_of_byte, at)) if len(at) else (symbols, row_of_byte)


def _list_names(words: _Runs, spelling: UInt64s, is_name: Mask, is_listed: Mask, rows: int) -> Names:
    is_unlisted = is_name & ~is_listed
    is_one_of_two = is_unlisted & (np.bincount(words.row[is_unlisted], minlength=rows) == 2).take(words.row)
    role = is_listed * np.int8(LISTED)
    role[1:][is_one_of_two[1:] & is_one_of_two[:-1] & (np.diff(words.start) == words.length[:-1] + 1)] = SECOND
    count = np.bincount(words.row[is_name], minlength=rows).astype(np.uint8)
    return Names(count, spelling[is_name].astype(np.uint32), role[is_name])


def _cut_words(symbols: Bytes, words: _Runs, spelling: UInt64s, is_name: Mask) -> list[tuple[UInt64s, Mask]]:
    """Return each kind of token that starts at a word, and which words have one."""
    # With all else squeezed out, a token can run on into the next word. It must not run on into the next row.
    eight_letters = _view_eight_bytes(_pad(symbols[symbols >= ord("A")]), "<u8")
    start = np.cumsum(words.length) - words.length
    letters_left = np.cumsum(np.bincount(words.row, words.length)).astype(np.int64).take(words.row) - start
    first_eight = eight_letters[start]
    first_twelve = first_eight + mix(eight_letters[start + 8] & _LOW_BYTES[4])
    first_four, consonants = spelling & _LOW_BYTES[4], _drop_vowels(spelling)
    name = np.flatnonzero(is_name)
    is_followed = words.row.take(name[:-1]) == words.row.take(name[1:])
    with_next, has_next, stirred = np.zeros_like(spelling), np.zeros_like(is_name), mix(first_four.take(name))
    with_next[name[:-1]], has_next[name[:-1]] = stirred[:-1] + stirred[1:], is_followed
    return [
        (first_four, words.length >= 3),
        (with_next, has_next),
        (consonants, is_name & (consonants > _LOW_BYTES[3]) & (consonants != first_four)),
        (eight_letters[np.maximum(start + words.length - 5, 0)] & _LOW_BYTES[5], is_name & (words.length >= 7)),
        (first_eight, is_name & (letters_left >= 8)),
        (first_twelve, is_name & (letters_left >= 12)),
    ]


def _cut_initials(words: _Runs, spelling: UInt64s, is_name: Mask, is_target: bool) -> tuple[Ints, UInt64s]:
    """Return the names that stand beside a single letter or another name, each with a token of it and that initial.

    `A Miller` on one side has a token of `Anna Miller` on the other. `Anna Miller` and `Adam Miller` share none.
    """
    is_letter = words.length == 1
    may_pair = is_name | is_letter
    first = np.flatnonzero(may_pair[:-1] & may_pair[1:] & (words.row[:-1] == words.row[1:]))
    name, initial = np.concatenate([first, first + 1]), np.concatenate([first + 1, first])
    name, initial = name[is_name.take(name)], initial[is_name.take(name)]
    is_short_in_target = is_letter.take(initial) == is_target
    token = (spelling.take(name) & _LOW_BYTES[4]) << 8 | spelling.take(initial) & _LOW_BYTES[1]
    return name, token << 8 | (1 + is_short_in_target).astype(np.uint64)


def _drop_vowels(spelling: UInt64s) -> UInt64s:
    """Return each word's first letter and its next three consonants: HARBOUR gives HRBR."""
    letters = np.ascontiguousarray(spelling.astype("<u8").view(np.uint8).reshape(-1, 8).T)
    kept = np.zeros(len(spelling), np.uint32)
    for letter in letters[:0:-1]:  # From the last letter to the second. Each consonant pushes the later ones up.
        is_consonant = letter != 0
        for vowel in b"AEIOU":
            is_consonant &= letter != vowel
        kept <<= is_consonant.view(np.uint8) * np.uint8(8)
        kept |= letter * is_consonant
    return (kept << 8 | letters[0]).astype(np.uint64)


def _find_labels(words: _Runs, spelling: UInt64s, digit_runs: _Runs) -> UInt64s:
    """Return, for each run of digits, the first four letters of a word that ends just before it, or 0."""
    if not len(spelling):
        return np.zeros(len(digit_runs.start), np.uint64)
    word = np.maximum(np.searchsorted(words.start, digit_runs.start) - 1, 0)
    gap = digit_runs.start - words.start.take(word) - words.length.take(word)
    is_label = (gap >= 0) & (gap <= 2) & (words.row.take(word) == digit_runs.row)
    return (spelling.take(word) & _LOW_BYTES[4]) * is_label


class _ShortNumbers(NamedTuple):
    run: Ints
    token: UInt64s


def _read_numbers(digits: Bytes, runs: _Runs, label: UInt64s, day: Ints) -> tuple[Numbers, _ShortNumbers]:
    """Read the runs, the chains, and the neighbours within longer chains. `digits` has the runs end to end."""
    starts_chain = np.ones(len(runs.start), bool)
    starts_chain[1:] = runs.start[1:] - runs.start[:-1] - runs.length[:-1] > 1
    ends = np.cumsum(runs.length)
    in_date = _find_dates(_pack_digits(digits, ends, runs.length), runs.length, starts_chain)
    starts_chain |= in_date | np.roll(in_date, 1)
    chain_start = np.flatnonzero(starts_chain)
    chain_runs = np.diff(chain_start, append=len(starts_chain))
    runs_in_chain = np.repeat(chain_runs, chain_runs)

    every_run, whole = np.arange(len(starts_chain)), chain_runs > 1
    second = np.flatnonzero(~starts_chain & (runs_in_chain > 2))
    first = np.concatenate([every_run, chain_start[whole], second - 1])
    last = np.concatenate([every_run, (chain_start + chain_runs - 1)[whole], second])
    place = np.concatenate([runs_in_chain > 1, np.full(whole.sum(), WHOLE_CHAIN), np.full(len(second), IN_CHAIN)])

    end = ends.take(last)
    written = end - (ends - runs.length).take(first)
    value, row = _pack_digits(digits, end, written), runs.row.take(first)

    is_date = (in_date | np.repeat(_is_short_date(runs.length, chain_start, chain_runs), chain_runs)).take(first)
    is_number = (
        (written >= _MIN_DIGITS) & (value > 0) & ~is_date & ~((first == last) & _is_period(value, day.take(row)))
    )
    length = np.searchsorted(_POWERS_OF_16, value, "right").astype(np.int8)
    numbers = Numbers(row, value, length, label.take(first).astype(np.uint16), place.astype(np.int8))
    short = np.flatnonzero((runs.length < _MIN_DIGITS) & (runs_in_chain == 1) & (label > 0) & ~in_date)
    return numbers.select(is_number), _ShortNumbers(short, label.take(short) + mix(value.take(short) + 1))


def _pack_digits(digits: Bytes, end: Ints, count: Ints) -> UInt64s:
    """Return the `count` digits before each `end`, at four bits each."""
    # With 16 bytes of padding in front, index `end` reads from 16 digits before the end, and `end + 8` from 8.
    eight_digits = _view_eight_bytes(np.concatenate([np.zeros(16, np.uint8), digits & 15]), ">u8")

    def squeeze(offset: int, wanted: Ints) -> UInt64s:
        value = eight_digits[end + offset].astype(np.uint64) & _LOW_BYTES.take(np.clip(wanted, 0, 8))
        for shift, mask in ((4, 0x00FF00FF00FF00FF), (8, 0x0000FFFF0000FFFF), (16, 0xFFFFFFFF)):
            value |= value >> np.uint64(shift)
            value &= np.uint64(mask)
        return value

    return squeeze(0, count - 8) << np.uint64(32) | squeeze(8, count)


def _find_dates(value: UInt64s, length: Ints, starts_chain: Mask) -> Mask:
    """Mark the runs that are part of a date like 2026-03-01 or 1/3/2026, wherever in a chain that stands."""
    is_year, is_short = (length == 4) & (value >> 8 == 0x20), length <= 2
    is_first = (is_year[:-2] & is_short[2:]) | (is_short[:-2] & is_year[2:])
    first = np.flatnonzero(is_first & is_short[1:-1] & ~starts_chain[1:-1] & ~starts_chain[2:])
    in_date = np.zeros(len(length), bool)
    in_date[first] = in_date[first + 1] = in_date[first + 2] = True
    return in_date


def _is_short_date(run_length: Ints, chain_start: Ints, chain_runs: Ints) -> Mask:
    """Mark the whole chains that are written like 01.03.26 or 03/01."""
    is_short_date: Mask = (np.maximum.reduceat(run_length, chain_start) <= 2) & (chain_runs <= 3)
    return is_short_date


def _is_period(digits: UInt64s, day: Ints) -> Mask:
    """Mark the numbers that are a year (2026), a month (202603) or a day (20260301) near their row's own."""
    is_period = np.zeros(len(digits), bool)
    for shift in (0, 8, 16):
        at = np.flatnonzero(digits >> (shift + 8) == 0x20)
        value = digits.take(at).astype(np.int64) << (16 - shift)
        year = 2000 + (value >> 20 & 15) * 10 + (value >> 16 & 15)
        is_near = np.abs(year - 1970 - day.take(at) // 365.25) <= 1
        is_period[at] = is_near & (value >> 8 & 255 <= 0x12) & (value & 255 <= 0x31)
    return is_period


def _read_codes(symbols: Bytes, digit_runs: _Runs, row_of_byte: Ints) -> Numbers:
    """Read the words that have a letter after a digit, such as 8F3A9C2B. Their runs are too short to say much."""
    before_letter = digit_runs.start[symbols.take(digit_runs.start + digit_runs.length) != 0]
    words = _Runs.find(symbols != 0 if len(before_letter) else np.zeros(1, bool), row_of_byte)
    word = np.unique(np.searchsorted(words.start, before_letter, "right") - 1)
    word = word[words.length.take(word) >= _MIN_CODE_CHARACTERS]
    start, length = words.start.take(word), words.length.take(word)
    last_eight = _view_eight_bytes(_pad(symbols), "<u8")[start + np.maximum(length - 8, 0)]
    code = mix(last_eight & _LOW_BYTES.take(np.minimum(length, 8)))
    return Numbers.of_codes(words.row.take(word), code)


def concat_numbers(*parts: Numbers) -> Numbers:
    numbers = Numbers(*map(np.concatenate, zip(*parts, strict=True)))
    is_in_order = (numbers.row[1:] >= numbers.row[:-1]).all()
    return numbers if is_in_order else numbers.select(np.argsort(numbers.row, kind="stable"))


def _is_in_range(data: Bytes, first: str, count: int) -> Mask:
    """Mark the `count` characters from `first` on. Lower ones wrap round to high values, so one comparison does it."""
    return (data - np.uint8(ord(first))) < count


def _pad(data: Bytes) -> Bytes:
    return np.append(data, np.zeros(16, np.uint8))


def _view_eight_bytes(data: Bytes, dtype: str) -> NDArray[Any]:
    """View the bytes so that index `i` reads the eight from `i` on as one number."""
    return np.ndarray((len(data) - 7,), dtype, data, strides=(1,))
