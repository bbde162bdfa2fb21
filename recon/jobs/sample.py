"""Profiles the first rows of a file, to say which field of a feed each column could be."""

import re
from dataclasses import dataclass

import polars as pl

from recon.connectors.files import Files
from recon.connectors.headers import fold_name, is_value
from recon.feeds.feed import Feed
from recon.feeds.reader import open_files
from recon.parsing.text_amounts import parse_amounts
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import CREDIT_WORDS, CURRENCY_CODE, DEBIT_WORDS

MAX_SAMPLE_ROWS = 200_000  # This is enough for two files in unrelated orders to have references in common.
_MAX_PROFILED_ROWS = 2_000

_COMPACT_DATE = r"^20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]$"  # As in 20260302.
_NUMBER_OR_UUID = r"^[0-9]{5}|^.{36}"

# These patterns match what each field's column is usually called, with the likeliest names first.
_USUAL_NAMES = {
    "date": (
        r"^(date|datum|dato|fecha|data)$",
        r"book|buchung|post(ed|ing)|transaction date|created|operaci|opération",
        r"date|datum|dato|fecha|\bdata\b|\bday\b|time|\bat$",
    ),
    "amount": (
        r"^(amount|betrag|montant|importe|importo|bedrag|beløb|belopp|kwota|valor)$",
        r"amount|betrag|montant|\bamt\b|import[eo]|bedrag",
        r"\bnet\b",
        r"gross|value|total|sum|cents",
    ),
    "debit": (
        r"debit|débit|\bdr\b|withdraw|(paid|money) out|\bsoll\b|belastung|ausgang|cargo|\bdebe\b|\bdare\b|\baf\b",
    ),
    "credit": (
        r"credit|crédit|\bcr\b|deposit|(paid|money) in|haben|gutschrift|eingang|abono|\bhaber\b|\bavere\b|\bbij\b",
    ),
    "direction": (r"direction|debit\W*credit|credit\W*debit|soll\W*haben|^(dr?\W*cr?|cr?\W*dr?|s\W*h)( ind\w*)?$",),
    "balance": (r"balance|saldo|solde|kontostand",),
    "currency": (r"^(currency|ccy|währung|devise|moneda)$", r"currency|\bccy\b|\bcur\b|währung|\bwhg\b|devise|moneda"),
    "reference": (r"^ref(erence|erenz)?$", r"\br[eé]f|referenz|end ?to ?end|invoice|\border\b|beleg"),
    "id": (r"^id$", r"\b(entry|journal|transaction|txn|line|row) ?(id|no|nr|number)\.?$", r"\b(uu)?id$"),
    "description": (
        r"^description$",
        r"descri|narrat|memo|detail|verwendungszweck|libell|concepto|omschrijving",
        r"text|payee|note",
    ),
}


@dataclass(frozen=True)
class Sample:
    """The first rows of a feed. The tests on values allow for some misfits, such as totals and balance lines."""

    path: str
    has_header: bool
    rows: pl.DataFrame
    cells: dict[str, pl.Series]  # The first values of each column, as trimmed text. Blank ones are null.

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    def values(self, column: str) -> pl.Series:
        """Return a column's first values as text, without the blank ones."""
        return self.cells[column].drop_nulls()

    def fraction_matching(self, column: str, pattern: str) -> float:
        values = self.values(column)
        return int(values.str.contains(pattern).sum()) / len(values) if len(values) else 0.0

    def is_mostly_filled(self, column: str) -> bool:
        return len(self.values(column)) > 0.8 * len(self.cells[column])

    def are_complementary(self, first: str, second: str) -> bool:
        """Say whether most rows have an amount in exactly one of two columns, as with debits and credits."""
        in_first, in_second = (self.cells[column].str.contains("[1-9]").fill_null(False) for column in (first, second))
        return (in_first ^ in_second).sum() > 0.8 * len(in_first)

    def find_dates(self) -> list[str]:
        """Return the columns of dates. Bare numbers and UUIDs can look like dates, so they need a date's name too."""
        named = select_by_name("date", self.columns)
        if self.rows.is_empty():
            return [column for column in self.columns if column in named]
        dates = []
        for column in self.columns:
            is_date_like = self.fraction_matching(column, DATE_LIKE) > 0.6
            is_plausible = column in named or self.fraction_matching(column, _NUMBER_OR_UUID) < 0.4
            if (is_date_like and is_plausible) or self.fraction_matching(column, _COMPACT_DATE) > 0.9:
                dates.append(column)
        return dates

    def find_numbers(self) -> list[str]:
        """Return the columns that could hold amounts. Empty ones count, since a file may have no debits."""
        numbers = []
        for column in self.columns:
            values = self.values(column)
            unreadable = parse_amounts(values, 8)["units"].null_count()
            if unreadable <= 0.4 * len(values) or self.rows[column].dtype.is_float():
                numbers.append(column)
        return numbers

    def find_currencies(self) -> list[str]:
        """Return the columns of three-letter codes that have a currency's name, then those that hold known codes."""
        named = select_by_name("currency", self.columns)
        known = [column for column in self.columns if self.fraction_matching(column, f"^(?i:{CURRENCY_CODE})$") > 0.9]
        return [
            column
            for column in dict.fromkeys(named + known)
            if self.is_mostly_filled(column) and self.fraction_matching(column, "^[A-Za-z]{3}$") > 0.8
        ]

    def find_directions(self) -> list[str]:
        """Return the columns that hold known words for credit and debit, then those named as a direction."""
        words = "|".join(map(re.escape, f"{CREDIT_WORDS}|{DEBIT_WORDS}".split("|")))
        known = [column for column in self.columns if self.fraction_matching(column, f"^(?i:{words})$") > 0.9]
        named = select_by_name("direction", self.columns)
        named = [column for column in named if self.fraction_matching(column, r"^\p{L}+$") > 0.9]
        return list(dict.fromkeys(known + named))


def read_sample(path: str) -> Sample:
    """Read the first rows of a feed. If a column's name is a number or a date, the file is taken to have no header."""
    files = open_files(Feed(path))
    with files.translate_errors("file"):
        lacks_header = bool(files.schema()) and files.has_headers and any(map(is_value, files.schema()))
        if lacks_header:
            files = open_files(Feed(path, has_header=False))
        rows = _read_first_rows(files)
    rows = pl.DataFrame([column for column in rows if _can_be_text(column.dtype)])
    cells = {
        column.name: column.cast(pl.String).str.strip_chars().replace("", None)
        for column in rows.head(_MAX_PROFILED_ROWS)
    }
    return Sample(path, not lacks_header, rows, cells)


def _read_first_rows(files: Files) -> pl.DataFrame:
    parts = [pl.DataFrame(schema=files.schema())]
    for chunk in files.chunks(None, MAX_SAMPLE_ROWS):
        parts.append(chunk.rows)
        if sum(part.height for part in parts) >= MAX_SAMPLE_ROWS:
            break
    return pl.concat(parts).head(MAX_SAMPLE_ROWS)


def _can_be_text(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration)


def select_by_name(field: str, columns: list[str]) -> list[str]:
    """Return the columns whose names suggest a field, the likeliest first.

    For the date, `["ValueDate", "Amount", "booked_at", "Date"]` gives `["Date", "booked_at", "ValueDate"]`.
    """
    words = {column: fold_name(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", column)) for column in columns}
    found = [column for pattern in _USUAL_NAMES[field] for column in columns if re.search(pattern, words[column])]
    return list(dict.fromkeys(found))


def sort_by_name(field: str, columns: list[str]) -> list[str]:
    """Return all the columns, with those first whose names suggest a field."""
    return list(dict.fromkeys(select_by_name(field, columns) + columns))
