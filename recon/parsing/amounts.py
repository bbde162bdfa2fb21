"""What text amounts say, cell by cell, before their column's convention is known.

`written_amounts` gives a frame with `units` and `mark`, and, where any cell needs them, `comma_units`
(the other reading of a cell that fits either mark), `side` (1 for CR, -1 for DR) and `symbol`.
"""

import enum
import functools
import re
from collections.abc import Callable, Sequence
from typing import cast

import polars as pl

from recon.parallel import parallel_map
from recon.parsing.words import CURRENCY_CODE, CURRENCY_SIGN
from recon.schema import MAX_AMOUNT

_TEXT_DECIMALS = 18
# Beyond these, Polars' cast from text would round without saying so.
_FINER_THAN_TEXT_DECIMALS = rf"\.\d{{{_TEXT_DECIMALS}}}\d*[1-9]|[eE]-0*[1-9]\d"

# Binary noise in a Float64: a few last bits, or what is left of them after a subtraction (in units).
_RELATIVE_NOISE = 2.0**-50
_ABSOLUTE_NOISE = 5e-6
# From here up, that noise is no longer far below one unit.
_COARSE_FROM_UNITS = 2.0**44


def units_of(values: pl.Series, decimals: int) -> pl.Series:
    """`values` times 10^decimals, as Int64. Null where that is not a whole number, or too large."""
    dtype = values.dtype
    if isinstance(dtype, pl.Decimal):
        return _shifted(values.to_physical(), decimals - dtype.scale)
    if dtype.is_integer():
        return _shifted(values, decimals)
    if dtype.is_float():
        return _shifted(_float_units(values, max(decimals, 0)), min(decimals, 0))
    return _text_units(values.cast(pl.String), decimals)


def why_no_units(values: pl.Series, decimals: int, scale: int) -> pl.Series:
    """The reason for each value that `units_of` could not read."""
    text = pl.col("value").cast(pl.String).str.strip_chars()
    number = text.cast(pl.Float64, strict=False)
    reason = (
        pl.when(text.fill_null("") == "")
        .then(pl.lit("amount is missing"))
        .when(~number.is_finite().fill_null(False))
        .then(pl.lit("amount is not a number"))
        .when(number.abs() * 10.0**decimals >= float(MAX_AMOUNT))
        .then(pl.lit(f"amount is too large for scale {scale}"))
        .otherwise(pl.lit(f"amount has more than {scale} decimals; raise scale to keep it"))
    )
    return values.to_frame("value").select(reason).to_series()


def number_text(values: pl.Series) -> pl.Series:
    """Numbers as a person would have typed them: floats without their noise, whole ones without decimals."""
    if not values.dtype.is_float():
        return values.cast(pl.String)
    value = pl.col("value")
    is_exact = (value == value.floor()) & (value.abs() < 2.0**53)
    rounded = value.round(4)  # A formula that subtracts leaves more noise than the last digit.
    is_noisy = ((value - rounded).abs() < _ABSOLUTE_NOISE / 1e4) & (value != value.round(12))
    noiseless = pl.when(is_noisy).then(rounded).otherwise(value).round_sig_figs(15)
    text = (
        pl.when(is_exact).then(value.cast(pl.Int64, strict=False).cast(pl.String)).otherwise(noiseless.cast(pl.String))
    )
    return widened(values).to_frame("value").select(text.alias(values.name)).to_series()


def widened(values: pl.Series) -> pl.Series:
    """Floats as Float64, without the noise that a plain cast of a narrower float brings to light."""
    if values.dtype == pl.Float64:
        return values
    printed = values.cast(pl.Float32).cast(pl.String)
    wide = printed.cast(pl.Float64)
    return wide.round_sig_figs(7).zip_with(printed.str.contains(r"\.\d{5}").fill_null(False), wide)


def _shifted(whole: pl.Series, digits: int) -> pl.Series:
    if digits < 0:
        whole = whole.cast(pl.Int128, strict=False)
        divisor = pl.Series([10 ** min(-digits, 38)], dtype=pl.Int128)
        quotient = whole // divisor
        whole, digits = _without(quotient, quotient * divisor != whole), 0
    limit = MAX_AMOUNT // 10**digits
    if -limit <= cast(int, whole.min() or 0) <= cast(int, whole.max() or 0) <= limit:
        whole = whole.cast(pl.Int64, wrap_numerical=True)  # None can wrap, and a checked cast takes five times as long.
    else:
        whole = whole.cast(pl.Int64, strict=False)
        whole = _without(whole, (whole > limit) | (whole < -limit))
    return whole * 10**digits if digits else whole


def _text_units(text: pl.Series, decimals: int) -> pl.Series:
    text = text.str.strip_chars()
    number = text.cast(pl.Decimal(38, _TEXT_DECIMALS), strict=False)
    return units_of(_without(number, text.str.contains(_FINER_THAN_TEXT_DECIMALS)), decimals)


def _float_units(values: pl.Series, decimals: int) -> pl.Series:
    if values.dtype != pl.Float64:
        return _printed_units(values.cast(pl.Float32), decimals, significant_digits=7)
    scaled = values * 10.0**decimals
    nearest, size = scaled.round(), scaled.abs()
    is_finer = (scaled - nearest).abs() > size * _RELATIVE_NOISE + _ABSOLUTE_NOISE
    units = _without(nearest.cast(pl.Int64, strict=False), is_finer)
    coarse = (size >= _COARSE_FROM_UNITS).arg_true()
    if coarse.is_empty():
        return units
    return units.scatter(coarse, _printed_units(values.gather(coarse), decimals, significant_digits=15))


def _printed_units(values: pl.Series, decimals: int, significant_digits: int) -> pl.Series:
    """Read floats as they print; where that shows noise, by the digits that their type guarantees."""
    units = _text_units(values.cast(pl.String), decimals)
    if units.has_nulls():
        guaranteed = values.cast(pl.Float64).round_sig_figs(significant_digits)
        units = units.fill_null(_text_units(guaranteed.cast(pl.String), decimals))
    return units


def _without(values: pl.Series, is_bad: pl.Series) -> pl.Series:
    return values.set(is_bad, None) if is_bad.any() else values


class Mark(enum.IntEnum):
    """The decimal mark that a cell speaks for."""

    NONE = 0
    POINT = 1
    COMMA = 2
    EITHER = 3  # Such as 1,234.


MARKS = {".": Mark.POINT, ",": Mark.COMMA}
Step = Callable[[pl.Series, int], pl.DataFrame]  # Gives a null `mark` for the cells that it leaves to the next.

_SLICE_ROWS = 131_072
_SPACES = " '’`\u00a0\u202f\u2009"
_NUMBER = rf"[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?(?:[eE][+-]?[0-9]{{1,3}})?"
# The dots of Fr., kr. and Rs. are no decimal points.
_RESPELT = {"r.": "r ", "Rs.": "Rs ", "Rp.": "Rp ", "руб.": "руб ", "S/.": "S/ "}
_RESPELT |= dict(zip("０１２３４５６７８９．，", "0123456789.,", strict=True))
_LONGEST_DRESS = 24
_SIGNS = dict.fromkeys(("#", "+#", "#+", "#.", "#,", "#.-", "#,-", "#.--", "#,--"), 1)  # "12,-" is twelve.
_SIGNS |= dict.fromkeys(("-#", "#-", "(#)", "(-#)", "-#.", "-#,", "-#.-", "-#,-", "-#.--", "-#,--"), -1)
_SYMBOL = rf"(?<![A-Za-z])(?:(?i:{CURRENCY_CODE})|{CURRENCY_SIGN})(?![A-Za-z])"
_SIDE = r"(?i:^(?:CR|DR)\b\.?|\b(?:CR|DR|DB|credit|debit)\.?$|\((?:CR|DR)\)$)|\b[CDSH]$|^[CD](?= )"
_NOTHING = r"^\s*(?:([$€£])\s*-|-\s*([€£]))\s*$"  # How accounting formats show zero.


def written_amounts(text: pl.Series, decimals: int) -> pl.DataFrame:
    """Each cell in units of 10^-decimals, under the mark that it speaks for. Null where it is no amount."""
    head = text.head(64)
    is_comma_likely = head.str.contains(r",[0-9]{1,2}\D*$").sum() > head.str.contains(r"\.[0-9]{1,2}\D*$").sum()
    mark, other = (",", ".") if is_comma_likely else (".", ",")
    # The order of the steps decides only how quick this is: a cell reads the same in any step that takes it.
    quick: list[Step] = [functools.partial(_grouped, mark), _whole]
    if not head.str.contains(other, literal=True).any():
        quick.insert(0, functools.partial(_bare, mark))
    steps: list[Step] = [*quick, functools.partial(_dressed, [*quick, _any_number])]
    slices = [text.slice(start, _SLICE_ROWS) for start in range(0, len(text) or 1, _SLICE_ROWS)]
    return pl.concat(parallel_map(lambda part: _first_that_fits(steps, part, decimals), slices), how="diagonal")


def why_no_amount(values: pl.Series, decimals: int, scale: int) -> pl.Series:
    """The reason for each value that could not be read, in whichever way it is written."""
    if values.dtype.is_numeric():
        return why_no_units(values, decimals, scale)
    text = values.cast(pl.String)
    written, (number, dress) = written_amounts(text, decimals), _undressed(text)
    plain = _readings(number).select(pl.coalesce("point", "comma")).to_series().set(dress["sign"].is_null(), None)
    reason = why_no_units(plain.fill_null(text), decimals, scale)
    other_mark = pl.lit("amount does not fit the decimal mark of its column")
    return written.select(pl.when(pl.col("units").is_null()).then(reason).otherwise(other_mark)).to_series()


def never_ambiguous(numbers: pl.Series, decimal_mark: str | None, is_among_text: bool = False) -> pl.Series:
    """Plain numbers as text that keeps its value, whichever mark their column turns out to have."""
    if decimal_mark is not None:
        return numbers.str.replace(".", decimal_mark, literal=True)
    if not is_among_text:  # Nobody can take 1.2340 for a thousand.
        return numbers.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    decimals = numbers.str.extract(r"\.([0-9]+)$").str.len_bytes().cast(pl.String)  # 125e-1 has no mark at all.
    return (numbers.str.replace(".", "", literal=True) + "e-" + decimals).fill_null(numbers)


def _first_that_fits(steps: Sequence[Step], text: pl.Series, decimals: int) -> pl.DataFrame:
    read = steps[0](text, decimals)
    if read["mark"].null_count() == text.null_count() or len(steps) == 1:
        return read
    left = (read["mark"].is_null() & text.is_not_null()).arg_true()
    rest = _first_that_fits(steps[1:], text.gather(left), decimals)
    if len(left) == len(text):
        return rest
    position = pl.int_range(len(text), dtype=pl.UInt32, eager=True)
    position = position.scatter(left, pl.int_range(len(text), len(text) + len(left), dtype=pl.UInt32, eager=True))
    return pl.concat([read, rest], how="diagonal")[position]


def _bare(mark: str, text: pl.Series, decimals: int) -> pl.DataFrame:
    """Such as -1234.50."""
    data = text.cast(pl.Binary).bin
    fits = data.get(-3, null_on_oob=True) == ord(mark)
    if not fits.all(ignore_nulls=False):
        fits |= data.get(-2, null_on_oob=True) == ord(mark)
    return _through_floats(text, fits, mark, decimals)


def _grouped(mark: str, text: pl.Series, decimals: int) -> pl.DataFrame:
    """Such as -1,234.50 and 1234.5000."""
    other = "," if mark == "." else "."
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+)"
    fits = text.str.contains(f"^-?{whole}[{mark}](?:[0-9]{{1,2}}|[0-9]{{4}}0*)$")
    return _through_floats(text.str.replace_all(other, "", literal=True) if fits.any() else text, fits, mark, decimals)


def _through_floats(text: pl.Series, fits: pl.Series, mark: str, decimals: int) -> pl.DataFrame:
    """A float carries 15 digits exactly: here, 11 before the mark and 4 after it. It parses faster than a Decimal."""
    if not fits.any():
        return _read(pl.Series(dtype=pl.Int64).clear(len(text)), fits, MARKS[mark])
    number = (text if mark == "." else text.str.replace(mark, ".", literal=True)).cast(pl.Float64, strict=False)
    if not -1e11 < cast(float, number.min() or 0) <= cast(float, number.max() or 0) < 1e11 or number.has_nulls():
        fits = fits & (number.abs() < 1e11)
    units = units_of((number * 1e4).round().cast(pl.Int64, strict=False), decimals - 4)
    return _read(units, fits, MARKS[mark])


def _whole(text: pl.Series, decimals: int) -> pl.DataFrame:
    number = text.cast(pl.Int64, strict=False)
    return _read(units_of(number, decimals), number.is_not_null(), Mark.NONE)


def _read(units: pl.Series, fits: pl.Series, mark: Mark) -> pl.DataFrame:
    marks = pl.Series([int(mark)], dtype=pl.UInt8).new_from_index(0, len(units))
    return pl.DataFrame(
        {"units": units, "mark": marks if fits.sum() == len(fits) else marks.set(~fits.fill_null(False), None)}
    )


def _any_number(number: pl.Series, decimals: int) -> pl.DataFrame:
    point, comma = _readings(number)
    is_either = point.is_not_null() & comma.is_not_null()
    mark = point.is_not_null().cast(pl.UInt8) + comma.is_not_null().cast(pl.UInt8) * 2
    mark = mark.set(is_either & (point == comma), int(Mark.NONE))
    read = {"units": units_of(point.fill_null(comma), decimals), "mark": mark}
    if (mark == Mark.EITHER).any():
        read["comma_units"] = units_of(comma.set(~is_either, None), decimals)
    return pl.DataFrame(read)


def _readings(number: pl.Series) -> pl.DataFrame:
    """Each number as plain text if the decimal mark is a point, and if it is a comma; null where it cannot be."""

    def reading(mark: str, other: str) -> pl.Expr:
        # Indian grouping puts two digits between the higher marks: 12,34,567.
        groups = (f"(?:{gap}[0-9]{{3}})+|(?:{gap}[0-9]{{2}})+{gap}[0-9]{{3}}" for gap in (f"[{other}]", f"[{_SPACES}]"))
        decimals = f"(?:[{mark}][0-9]+)?"
        pattern = f"^(?:[0-9]*{decimals}(?:[eE][+-]?[0-9]+)?|[1-9][0-9]{{0,2}}(?:{'|'.join(groups)}){decimals})$"
        text = pl.when(pl.col("number").str.contains(pattern)).then("number")
        return text.str.replace_all(f"[{other}{_SPACES}]", "").str.replace(mark, ".", literal=True)

    return number.to_frame("number").select(point=reading(".", ","), comma=reading(",", "."))


def _dressed(steps: Sequence[Step], text: pl.Series, decimals: int) -> pl.DataFrame:
    """Numbers among signs, brackets, currencies and CR or DR."""
    number, dress = _undressed(text)
    read = _first_that_fits(steps, number.set(dress["sign"].is_null(), None), decimals)
    read = read.with_columns(read[name] * dress["sign"] for name in ("units", "comma_units") if name in read.columns)
    return read.hstack([dress[name] for name in ("side", "symbol") if dress[name].null_count() < len(text)])


def _undressed(text: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
    """The bare numbers, and what the text around them means. A column has few ways to dress them."""
    text = text.str.replace_many(_RESPELT).str.replace(_NOTHING, "${1}0${2}")
    dress = text.str.replace(_NUMBER, "#").set(text.str.contains("#", literal=True), None)
    ways = dress.filter(dress.str.len_bytes() <= _LONGEST_DRESS).unique()
    schema = {"sign": pl.Int64, "side": pl.Int8, "symbol": pl.String}
    meanings = pl.DataFrame([_meaning(way) for way in ways], schema, orient="row")
    return text.str.extract(_NUMBER, 0), meanings.select(
        pl.all().gather(dress.cast(pl.Enum(ways), strict=False).to_physical())
    )


def _meaning(dress: str) -> tuple[int | None, int | None, str | None]:
    """The sign, the side and the currency symbol in text such as `($#)`, where # stands for the number."""
    dress, side, symbol = re.sub("[−–—－]", "-", dress).strip().removeprefix("'"), None, None
    if found := re.search(_SIDE, dress):
        side = 1 if found[0].upper().lstrip("(")[0] in "CH" else -1
        dress = dress[: found.start()] + dress[found.end() :]
    if found := re.search(_SYMBOL, dress):
        symbol = found[0].upper()
        dress = dress[: found.start()] + dress[found.end() :]
    sign = _SIGNS.get(re.sub(r"[\s\u200e\u200f]", "", dress))
    if sign is None or (side == 1 and sign == -1):
        return None, None, None
    return side or sign, side, symbol
