"""Exchange rates that the user gives."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from recon.batch.arrays import Ints, Mask
from recon.errors import ReconError
from recon.matching.amounts import number
from recon.options import check_keys
from recon.schema import CURRENCY

RateTable = pl.DataFrame | pl.LazyFrame | Sequence[Mapping[str, Any]]

_RATE_DECIMALS = 12
_HIGHEST_RATE = 5 * 10**6  # Keeps amount times rate within Int128.
_ALWAYS = -(2**31)


class Rates:
    """Rows of `base`, `quote`, `rate` and optionally `date`: from that day, 1 base buys `rate` quote."""

    def __init__(self, table: RateTable) -> None:
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            named = {name: pl.selectors.matches(f"(?i)^\\s*{name}\\s*$") for name in _COLUMNS}
            table = table.lazy().select(column.alias(name) for name, column in named.items()).collect().to_dicts()
        self.rows = [_checked(row) for row in table]
        rates: dict[tuple[str, str, int], int] = {}
        for row in self.rows:
            day = (date.fromisoformat(row["date"]) - date(1970, 1, 1)).days if "date" in row else _ALWAYS
            rate = round(number(row["rate"], "rate") * 10**_RATE_DECIMALS)
            if rates.setdefault((row["base"], row["quote"], day), rate) != rate:
                raise ReconError(f"rates has two different rates for {row['base']}/{row['quote']} on one date.")
        one = 10**_RATE_DECIMALS
        ratios = [(*pair, rate, one) for pair, rate in rates.items()]
        ratios += [
            (quote, base, day, one, rate) for base, quote, day, rate, _ in ratios if (quote, base, day) not in rates
        ]
        schema = {"base": pl.String, "quote": pl.String, "day": pl.Int32, "times": pl.Int64, "over": pl.Int64}
        self._ratios = pl.DataFrame(ratios, schema=schema, orient="row")

    def convert(self, amount: Ints, day: Ints, currency: Ints, into: Ints) -> tuple[Ints, Mask]:
        """Amounts at the latest rate on or before their day, rounded half away from zero; and where there is one."""
        converted, has_rate = amount.copy(), currency == into
        foreign = np.flatnonzero(~has_rate)
        if len(foreign) and self._ratios.height:
            base, quote = (self._ratios[name].cast(CURRENCY).to_physical().to_numpy() for name in ("base", "quote"))
            known = _stamp(base, quote, self._ratios["day"].to_numpy())
            order = np.argsort(known)
            wanted = _stamp(currency[foreign], into[foreign], day[foreign])
            place = np.searchsorted(known[order], wanted, side="right") - 1
            size, over = pl.lit(pl.Series(np.abs(amount[foreign]))).cast(pl.Int128), pl.col("over").cast(pl.Int128)
            rounded = ((size * pl.col("times") * 2 + over) // (over * 2)).cast(pl.Int64, strict=False)
            sizes = self._ratios[order[place]].select(rounded).to_series()
            has_rate[foreign] = (place >= 0) & (known[order[place]] >> 32 == wanted >> 32)
            has_rate[foreign] &= sizes.is_not_null().to_numpy()
            converted[foreign] = sizes.fill_null(0).to_numpy() * np.sign(amount[foreign])
        return converted, has_rate


_COLUMNS = ("base", "quote", "rate", "date")


def _stamp(base: Ints, quote: Ints, day: Ints) -> Ints:
    """Sorts by pair of currencies, then by day."""
    return (base.astype(np.uint64) << 48) | (quote.astype(np.uint64) << 32) | (day - np.int64(_ALWAYS)).view(np.uint64)


def _checked(row: Mapping[str, Any]) -> dict[str, str]:
    check_keys(row, _COLUMNS, "rates")
    if any(row.get(name) is None for name in _COLUMNS[:3]):
        raise ReconError(f"Each of the rates needs base, quote and rate; one has {dict(row)}.")
    rate = number(row["rate"], "rate")
    if not 1 <= rate * 10**_RATE_DECIMALS <= _HIGHEST_RATE * 10**_RATE_DECIMALS:
        raise ReconError(f"A rate must be above 0 and at most {_HIGHEST_RATE:,}, not {rate}.")
    checked = {name: str(row[name]).strip().upper() for name in ("base", "quote")} | {"rate": str(rate)}
    if row.get("date") is not None:
        try:
            checked["date"] = date.fromisoformat(str(row["date"])[:10]).isoformat()
        except ValueError:
            raise ReconError(f"A rate's date must be YYYY-MM-DD, not {row['date']!r}.") from None
    return checked
