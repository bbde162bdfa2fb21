"""Reads the file that a rule of a job names for its exchange rates."""

from pathlib import Path

import polars as pl

from recon.connectors.small_tables import read_table
from recon.errors import ReconError, suggest_names
from recon.feeds.feed import Feed
from recon.feeds.reader import Reader

_NEEDED = ("base", "quote", "rate")


def read_rates(path: Path) -> pl.DataFrame:
    """Read rates as a rule takes them. Those in text stay text, so that they stay exact."""
    rates = read_table(path, "rates", _NEEDED, ["date"])
    for name in (*_NEEDED, "date"):
        is_repeated = sum(column.lower() in (name, f"{name}_1", f"{name}_2") for column in rates.columns) > 1
        if is_repeated or (name in _NEEDED and name not in rates.columns):
            raise ReconError(f"{path} needs one column {name!r}. {suggest_names(name, rates.columns)}")
    rates = rates.filter(pl.any_horizontal(pl.all().is_not_null()))
    if rates["rate"].dtype == pl.String and _has_decimal_commas(rates["rate"]):
        rates = rates.with_columns(pl.col("rate").str.replace(",", ".", literal=True))
    if rates.schema.get("date") == pl.String:
        rates = rates.with_columns(_respell_dates(rates["date"], path))
    return rates


def _has_decimal_commas(rates: pl.Series) -> bool:
    """Say whether some rate shows that commas are decimal marks, as `1,08` and `0,925` do and `1,085` does not."""
    has_comma = rates.str.contains(",", literal=True)
    may_be_thousands = rates.str.contains(r"^\s*[1-9][0-9]{0,2},[0-9]{3}\s*$")
    return bool((has_comma & ~may_be_thousands).any()) and not rates.str.contains(".", literal=True).any()


def _respell_dates(text: pl.Series, path: Path) -> pl.Series:
    """Write the dates that a feed could read as YYYY-MM-DD. The rule refuses any others."""
    is_iso = text.str.contains("^[0-9]{4}-").fill_null(False)  # These count on the day they show, in any zone.
    feed = Feed(text.set(is_iso, None).to_frame("date"), amount=pl.lit(0), reference=None)
    try:
        rows = Reader(feed, "rates", 0, {}).read_all().valid
    except ReconError:
        raise ReconError(f"The dates in {path} can be read in two ways. Write them as YYYY-MM-DD.") from None
    return text.clone().scatter(rows["row"], rows["date"].cast(pl.String))
