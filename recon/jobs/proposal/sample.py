"""The first rows of a file, and which fields each of its columns could be."""

import re

import polars as pl

from recon.connectors.files import Files
from recon.connectors.headers import folded, is_value
from recon.errors import ReconError, first_line
from recon.feeds.feed import Feed
from recon.parsing.text_amounts import parse_amounts
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import CREDIT_WORDS, CURRENCY_CODE, DEBIT_WORDS

_ROWS = 200_000  # Enough for two files in unrelated orders to share references.
_ROWS_PROFILED = 2_000

# What a field's column is usually called, the likeliest names first.
_NAMES = {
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


class Sample:
    def __init__(self, path: str) -> None:
        self.path, self.has_header = path, True
        try:
            files = Files(Feed(path))
            if files.schema() and files.has_headers and any(map(is_value, files.schema())):
                files, self.has_header = Files(Feed(path, has_header=False)), False
            rows = files.scan().head(_ROWS).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise ReconError(f"Cannot read {path}: {first_line(error)}") from None
        self.rows = pl.DataFrame(
            [column for column in rows if not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration))]
        )
        self.columns = self.rows.columns
        head = self.rows.head(_ROWS_PROFILED)
        self._text = {name: head[name].cast(pl.String).str.strip_chars().replace("", None) for name in self.columns}

    def named(self, field: str, among: list[str]) -> list[str]:
        """Those of some columns whose names suggest the field, the likeliest first."""
        words = {name: folded(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name)) for name in among}
        return list(
            dict.fromkeys(name for pattern in _NAMES[field] for name in among if re.search(pattern, words[name]))
        )

    def values(self, name: str) -> pl.Series:
        return self._text[name].drop_nulls()

    def is_nonzero(self, name: str) -> pl.Series:
        return self._text[name].str.contains("[1-9]").fill_null(False)

    def is_mostly_filled(self, name: str) -> bool:
        return len(self.values(name)) > 0.8 * len(self._text[name])

    def share(self, name: str, pattern: str) -> float:
        values = self.values(name)
        return int(values.str.contains(pattern).sum()) / len(values) if len(values) else 0.0

    def dates(self) -> list[str]:
        """Bare numbers count as dates only under a date's name."""
        named = self.named("date", self.columns)
        return [
            name
            for name in self.columns
            if (name in named and self.rows.is_empty())
            or (self.share(name, DATE_LIKE) > 0.6 and (name in named or self.share(name, r"^[0-9]{5}|^.{36}") < 0.4))
            or self.share(name, r"^20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]$") > 0.9
        ]

    def numbers(self) -> list[str]:
        """Columns of amounts, and empty ones, which a file without debits has."""
        return [
            name
            for name in self.columns
            if parse_amounts(self.values(name), 8)["units"].null_count() <= 0.4 * len(self.values(name))
            or self.rows[name].dtype.is_float()
        ]

    def currencies(self) -> list[str]:
        named = self.named("currency", self.columns)
        coded = [name for name in self.columns if self.share(name, f"^(?i:{CURRENCY_CODE})$") > 0.9]
        filled = [name for name in (*named, *coded) if self.is_mostly_filled(name)]
        return [name for name in dict.fromkeys(filled) if self.share(name, "^[A-Za-z]{3}$") > 0.8]

    def directions(self) -> list[str]:
        words = "|".join(map(re.escape, f"{CREDIT_WORDS}|{DEBIT_WORDS}".split("|")))
        known = [name for name in self.columns if self.share(name, f"^(?i:{words})$") > 0.9]
        named = [name for name in self.named("direction", self.columns) if self.share(name, r"^\p{L}+$") > 0.9]
        return list(dict.fromkeys(known + named))
