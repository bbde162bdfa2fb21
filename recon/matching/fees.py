"""Fees that are expressions, and so differ from row to row."""

from dataclasses import dataclass
from decimal import Decimal

import polars as pl

from recon.errors import ReconError
from recon.matching.amounts import Fee, parse_number
from recon.matching.formulas import WORKING_DECIMALS, Formula
from recon.schema import as_money


@dataclass(frozen=True)
class FeeFormula:
    """A `Fee` whose percentage or fixed part is an expression."""

    percent: Formula
    fixed: Formula
    digits: int

    @classmethod
    def of(cls, fee: Fee) -> "FeeFormula":
        def to_formula(part: pl.Expr | int | float | Decimal | str) -> Formula:
            return Formula(part if isinstance(part, pl.Expr) else pl.lit(f"{parse_number(part, 'fee'):f}"), "fee")

        return cls(to_formula(fee.percent), to_formula(fee.fixed), fee.digits)

    def evaluate(self, sources: pl.DataFrame, scale: int) -> pl.Series:
        """Return each row's fee in units, rounded half up to `digits`. It is null where a part is no number."""
        dtype, digits = pl.Decimal(38, max(scale, WORKING_DECIMALS)), min(self.digits, scale)

        def work_out(part: Formula) -> pl.Expr:
            values = part.evaluate(sources, "source", scale)
            if not (values.dtype.is_numeric() or values.dtype in (pl.String, pl.Null)):
                raise ReconError(f"fee must give a number for each row, not {values.dtype}.")
            if values.dtype.is_float():  # A float keeps 15 digits, so that 14.5% of 1.00 is 0.145 and is rounded up.
                values = values.round_sig_figs(15).cast(pl.String)
            return pl.lit(values.cast(dtype, strict=False))

        size = as_money(pl.col("amount"), scale).abs().cast(dtype)
        parts = (size * work_out(self.percent) / 100, work_out(self.fixed))
        variable, fixed = (part.round(digits, mode="half_away_from_zero") for part in parts)
        units = (variable + fixed).cast(pl.Decimal(38, scale)).to_physical().cast(pl.Int64, strict=False)
        return sources.select(units).to_series()
