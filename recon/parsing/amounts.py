"""Turns typed numbers into exact whole units, and numbers into text. `text_amounts` reads amounts that are text.

A unit is 10^-decimals of a currency, so 12.5 at four decimals is 125,000 units. Nothing is ever rounded to fit.
"""

from typing import cast

import polars as pl

from recon.schema import MAX_AMOUNT

_TEXT_DECIMALS = 18
# Polars' cast from text would round such a number without saying so.
_FINER_THAN_TEXT_DECIMALS = rf"\.\d{{{_TEXT_DECIMALS}}}\d*[1-9]|[eE]-0*[1-9]\d"

# The binary noise in a Float64 is its last few bits, or what a subtraction leaves of them (here counted in units).
_RELATIVE_NOISE = 2.0**-50
_ABSOLUTE_NOISE = 5e-6
# From this size up, that noise is no longer far below one unit.
_COARSE_FROM_UNITS = 2.0**44


def to_units(values: pl.Series, decimals: int) -> pl.Series:
    """Multiply numbers by 10^decimals, giving Int64. The result is null where it is not whole, or is too large.

    | Value             | Units at 2 decimals | Why                                  |
    | ----------------- | ------------------- | ------------------------------------ |
    | `12`              | 1200                |                                      |
    | `Decimal("1.50")` | 150                 |                                      |
    | `0.1 + 0.2`       | 30                  | A float loses only its binary noise. |
    | `1.005`           | null                | It would have to be rounded.         |
    | `"1.5e3"`         | 150000              | Text must be a plain number.         |
    """
    dtype = values.dtype
    if isinstance(dtype, pl.Decimal):
        return _shift_digits(values.to_physical(), decimals - dtype.scale)
    if dtype.is_integer():
        return _shift_digits(values, decimals)
    if dtype.is_float():
        return _shift_digits(_floats_to_units(values, max(decimals, 0)), min(decimals, 0))
    return _text_to_units(values.cast(pl.String), decimals)


def why_no_units(values: pl.Series, decimals: int, scale: int) -> pl.Series:
    """Give the reason for each value that `to_units` could not read."""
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
    """Write numbers as a person would have typed them: 7.0 as `7`, and 0.30000000000000004 as `0.3`."""
    if not values.dtype.is_float():
        return values.cast(pl.String)
    value = pl.col("value")
    is_whole = (value == value.floor()) & (value.abs() < 2.0**53)
    rounded = value.round(4)  # A formula that subtracts leaves more noise than the last digit.
    is_noisy = ((value - rounded).abs() < _ABSOLUTE_NOISE / 1e4) & (value != value.round(12))
    noiseless = pl.when(is_noisy).then(rounded).otherwise(value).round_sig_figs(15)
    text = (
        pl.when(is_whole).then(value.cast(pl.Int64, strict=False).cast(pl.String)).otherwise(noiseless.cast(pl.String))
    )
    return widen_floats(values).to_frame("value").select(text.alias(values.name)).to_series()


def spell_unambiguously(numbers: pl.Series, decimal_mark: str | None, is_among_text: bool = False) -> pl.Series:
    """Respell plain numbers so that they keep their value, whichever decimal mark their column turns out to have.

    A typed number needs this when it joins a column of text, as in a workbook.

    | Number  | `decimal_mark` | Among text amounts | Becomes  | Why                                            |
    | ------- | -------------- | ------------------ | -------- | ---------------------------------------------- |
    | `1.234` | `,`            | either             | `1,234`  | The feed says which mark it has.               |
    | `1.234` | not given      | no                 | `1.2340` | Nobody can take that for a thousand.           |
    | `12.5`  | not given      | no                 | `12.5`   | It was never in doubt.                         |
    | `12.5`  | not given      | yes                | `125e-1` | With no mark, it fits beside `3,50` or `3.50`. |
    """
    if decimal_mark is not None:
        return numbers.str.replace(".", decimal_mark, literal=True)
    if not is_among_text:
        return numbers.str.replace(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", "${1}0")
    decimals = numbers.str.extract(r"\.([0-9]+)$").str.len_bytes().cast(pl.String)
    return (numbers.str.replace(".", "", literal=True) + "e-" + decimals).fill_null(numbers)


def widen_floats(values: pl.Series) -> pl.Series:
    """Cast floats to Float64. A plain cast would turn a Float32's 0.1 into 0.10000000149011612."""
    if values.dtype == pl.Float64:
        return values
    printed = values.cast(pl.Float32).cast(pl.String)
    wide = printed.cast(pl.Float64)
    return wide.round_sig_figs(7).zip_with(printed.str.contains(r"\.\d{5}").fill_null(False), wide)


def set_null(values: pl.Series, where: pl.Series) -> pl.Series:
    """Put null wherever the mask is true. Mostly it is true nowhere, and then nothing is copied."""
    return values.set(where, None) if where.any() else values


def _shift_digits(whole: pl.Series, digits: int) -> pl.Series:
    """Multiply integers by 10^digits, giving null where that drops a digit other than 0 or passes MAX_AMOUNT."""
    if digits < 0:
        whole = whole.cast(pl.Int128, strict=False)
        divisor = pl.Series([10 ** min(-digits, 38)], dtype=pl.Int128)
        quotient = whole // divisor
        whole, digits = set_null(quotient, quotient * divisor != whole), 0
    limit = MAX_AMOUNT // 10**digits
    if -limit <= cast(int, whole.min() or 0) <= cast(int, whole.max() or 0) <= limit:
        whole = whole.cast(pl.Int64, wrap_numerical=True)  # None can wrap, and a checked cast takes five times as long.
    else:
        whole = whole.cast(pl.Int64, strict=False)
        whole = set_null(whole, (whole > limit) | (whole < -limit))
    return whole * 10**digits if digits else whole


def _text_to_units(text: pl.Series, decimals: int) -> pl.Series:
    text = text.str.strip_chars()
    number = text.cast(pl.Decimal(38, _TEXT_DECIMALS), strict=False)
    return to_units(set_null(number, text.str.contains(_FINER_THAN_TEXT_DECIMALS)), decimals)


def _floats_to_units(values: pl.Series, decimals: int) -> pl.Series:
    """Take the nearest unit where only noise lies between. Floats too coarse for that are read as they print."""
    if values.dtype != pl.Float64:
        return _read_as_printed(values.cast(pl.Float32), decimals, significant_digits=7)
    scaled = values * 10.0**decimals
    nearest, size = scaled.round(), scaled.abs()
    is_finer = (scaled - nearest).abs() > size * _RELATIVE_NOISE + _ABSOLUTE_NOISE
    units = set_null(nearest.cast(pl.Int64, strict=False), is_finer)
    coarse = (size >= _COARSE_FROM_UNITS).arg_true()
    if coarse.is_empty():
        return units
    return units.scatter(coarse, _read_as_printed(values.gather(coarse), decimals, significant_digits=15))


def _read_as_printed(values: pl.Series, decimals: int, significant_digits: int) -> pl.Series:
    """Read floats as they print. Where that shows noise, keep only the digits that their type guarantees."""
    units = _text_to_units(values.cast(pl.String), decimals)
    if units.has_nulls():
        guaranteed = values.cast(pl.Float64).round_sig_figs(significant_digits)
        units = units.fill_null(_text_to_units(guaranteed.cast(pl.String), decimals))
    return units
