"""Amounts as whole units of 10^-scale: exact, or null. Nothing here rounds money."""

from typing import cast

import polars as pl

from recon.vocabulary import LARGEST_AMOUNT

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
        .when(number.abs() * 10.0**decimals >= float(LARGEST_AMOUNT))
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
    limit = LARGEST_AMOUNT // 10**digits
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
