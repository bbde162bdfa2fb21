"""What columns are usually called. A name only ranks the candidates; trying them on the files decides."""

import re
from collections.abc import Sequence

from recon.connectors.headers import fold_name
from recon.parsing.words import BALANCE_WORD

# These patterns match the names for each field, with the likeliest first.
_USUAL_NAMES = {
    "date": (
        r"^(date|datum|dato|fecha|data|dátum|tarih|дата|日期|日付)$",
        r"book|buchung|belegdat|boek|bokf|bogf|księg|contab|post(ed|ing)|trans\w*\.? date|created|operac|opération",
        r"^(?!.*(val[ue]|wert|due|fällig|availab)).*(date|d[aá]tum|dato|fecha|\bdata\b|tarih|päivä|дата|日)",
        r"date|d[aá]tum|dato|fecha|\bdata\b|\bday\b|time|时间|\bat$",
    ),
    "amount": (
        r"^(amount|betrag|umsatz|montant|import[eo]|bedrag|bel[øo]p+|beløb|kwota|valor|částka|összeg|tutar|summa)$",
        r"amount|betrag|^umsatz\b|montant|\bamt\b|import[eo]|bedrag|bel[øo][pb]|kwota|částka|tutar"
        r"|сумма|金[额額]|금액",
        r"\bnet(to)?\b",
        r"gross|brutto|value|total|sum|cents",
    ),
    "debit": (
        r"d[eé]b[ie]t|\bdr\b|withdraw|\bout\b|outflow|spent|^payments?$|\bsoll\b|belastung|ausgang|ausgabe|cargo"
        r"|\bdebe\b|\bdare\b|uscite|\baf\b|obciąż|uttag|borç|расход|支出|出金|출금",
    ),
    "credit": (
        r"[ck]r[eé]dit|\bcr\b|deposit|(paid|money|amount) in\b|^in$|inflow|received|^receipts?$|haben|gutschrift"
        r"|eingang|einnahme|abono|\bhaber\b|\bavere\b|entrate|\bbij\b|uznani|insättning|alacak|приход|收入|入金|입금",
    ),
    "direction": (
        r"direction|debit\W*credit|credit\W*debit|soll\W*haben|af\W*bij|^(dr?\W*cr?|cr?\W*dr?|s\W*h)( ind\w*)?$",
    ),
    "balance": (rf"{BALANCE_WORD}|\bbal\b",),
    "currency": (
        r"^(currency|ccy|währung|waehrung|devise|moneda)$",
        r"currency|\bccy\b|\bcur\b|w(ä|ae)hrung|\bwhg\b|\bwkz\b|devise|moneda|waluta|měna",
    ),
    "reference": (
        r"^ref(erence|erenz)?$",
        r"\br[eé]f|referenz|end ?to ?end|invoice|\border\b|beleg(?!dat)|rechnung|fa[ck]tur|pièce",
        r"che(ck|que)|^num$|\bdoc",
    ),
    "id": (r"^id$", r"\b(entry|journal|transaction|txn|line|row) ?(id|no|nr|number)\.?$", r"\b(uu)?id$"),
    # The number that the books give to each of their documents, which is an id if no document has two lines.
    "voucher": (
        r"^(voucher|vch|doc(ument)?|entry|journal|jnl|trans(action)?|txn|tran|posting|beleg|buchungs?|pièce|asiento)"
        r"\W*(id|no|nr|num|number|nummer)?\W*$",
    ),
    "description": (
        r"^description$",
        r"descri|narrat|memo|detail|particulars|verwendungszweck|libell|concepto|omschrijving|causale|opis|tytuł|摘要",
        r"text|payee|note|\bname\b|counterparty|merchant",
    ),
    "account": (r"account|\bacct\b|konto|compte|cuenta|\bconto\b|rekening|\bgl\b",),
    # A ledger's bank account has money in under these names, and a statement has money out.
    "ledger debit": (r"d[eé]b[ie]t|\bdr\b|\bsoll\b|\bdebe\b|\bdare\b|^(s\W*h|d\W*c)$",),
    # These qualify a name. Such a column is about the customer's own currency, or the kind of card that paid.
    "foreign": (r"orig|urspr|foreign|fremd|customer|presentment|\bfx\b",),
    "card": (r"card|karte|carte|funding|method|brand",),
}


def rank_name(field: str, column: str) -> int | None:
    """Give 0 if a column has one of the likeliest names for a field, more for less likely ones, and None for others."""
    words = fold_name(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", column))
    return next((rank for rank, pattern in enumerate(_USUAL_NAMES[field]) if re.search(pattern, words)), None)


def is_named(field: str, column: str) -> bool:
    return rank_name(field, column) is not None


def select_by_name(field: str, columns: Sequence[str]) -> list[str]:
    """Return the columns whose names suggest a field, the likeliest first.

    For the date, `["ValueDate", "Amount", "booked_at", "Date"]` gives `["Date", "booked_at", "ValueDate"]`.
    """
    named = [column for column in columns if is_named(field, column)]
    return sorted(named, key=lambda column: rank_name(field, column) or 0)


def sort_by_name(field: str, columns: Sequence[str]) -> list[str]:
    """Return all the columns, with those first whose names suggest a field."""
    return list(dict.fromkeys([*select_by_name(field, columns), *columns]))
