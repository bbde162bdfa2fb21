"""The words that exports write in and around their cells, in the languages that recon knows.

A name in the singular, such as `MONTH`, is a regular expression that matches any one of them.
"""

import re

import iso4217

# Each month's names in English, German, French, Spanish, Italian, Portuguese, Dutch and the Nordic languages.
_MONTH_NAMES = (
    "jan january januar jän jänner janv janvier ene enero gen gennaio janeiro januari",
    "feb february februar fév févr fevr février fevrier febrero febbraio fev fevereiro februari",
    "mar march mär märz mrz maerz mars marzo março mrt maart marts",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio maio mei maj",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août aout ago agosto augustus augusti",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre decembre dic diciembre dicembre dezembro des desember",
)
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
MONTH = "|".join(sorted(MONTHS, key=len, reverse=True))
WEEKDAY = (
    "(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|(?:mon|diens|donners|frei|sams|sonn)tag|mittwoch"
    "|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche"
)

# Hours east of UTC. Names with several meanings, such as CST and IST, are left out.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "hkt": 8, "sgt": 8, "jst": 9}
ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "cdt": -5, "brt": -3, "bst": 1, "wet": 0}
ZONES |= {"west": 1, "sast": 2, "msk": 3, "awst": 8, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}

# Codes that exports use and ISO 4217 does not list: crypto-currencies, the offshore yuan and lately withdrawn ones.
_OTHER_CURRENCIES = {"BTC", "ETH", "CNH", "ANG", "BGN", "HRK"}
# ISO 4217 lists these, but in an export they are words: a service charge, and "at" in Danish and Norwegian.
_WORDS_NOT_CURRENCIES = {"SVC", "VED"}


def _list_iso_currencies() -> dict[str, int]:
    """The decimals of each currency that people pay in: no funds (CHE), metals (XAU) or test codes (XTS, XXX)."""
    funds = {entry.findtext("Ccy") for entry in iso4217.raw_xml.iterfind(".//CcyNm[@IsFund]/..")}
    return {
        currency.code: currency.exponent
        for currency in iso4217.Currency
        if currency.exponent in (0, 2, 3) and currency.code not in funds | _WORDS_NOT_CURRENCIES
    }


_ISO_CURRENCIES = _list_iso_currencies()
CURRENCY_CODE = "|".join(sorted({*_ISO_CURRENCIES, *_OTHER_CURRENCIES}))
WHOLE_CURRENCIES = sorted(code for code, decimals in _ISO_CURRENCIES.items() if decimals == 0)
WHOLE_CURRENCIES += ["¥", "￥", "円", "₩", "원", "₫"]
THREE_DECIMAL_CURRENCIES = sorted(code for code, decimals in _ISO_CURRENCIES.items() if decimals == 3)
CURRENCY_SIGN = (
    r"[A-Z]{0,3}\$|[€£¥￥₹₽₩₺₪₫₴₦₱฿円元원₸₾₼₡₲₵৳]|(?:S?Fr|[Kk]r|Rs|Rp|руб|грн|р)\.?|zł|Kč|Ft|lei|лв|kn|RMB?|TL|R|S/"
    r"|[KTU][Ss]hs?|Dhs?|(?i:euros?)|[₭₮֏₨﷼؋៛]|[Dd]in\.?|дин\.?|ден\.?|сом|тг\.?|Bs\.?|Gs\.?|KM|Lekë?|Nu\.?"
    r"|(?:[\u0621-\u064a]\.[\u0621-\u064a]{1,2}|ريال|ریال|درهم|دينار|جنيه)\.?"  # Arabic: two initials, or a name.
)

# The widely used currencies that a sign may stand for. Nothing is concluded about other signs and currencies.
_CURRENCIES_OF_SIGNS = {
    "$": "USD CAD AUD NZD HKD SGD TWD MXN BRL ARS CLP COP",
    "€ EURO EUROS": "EUR",
    "£": "GBP EGP",
    "¥ ￥ RMB": "JPY CNY CNH",
    "₹": "INR",
    "₩": "KRW",
    "₺": "TRY",
    "₽": "RUB",
    "₪": "ILS",
    "ZŁ": "PLN",
    "KČ": "CZK",
    "KR": "SEK NOK DKK ISK",
    "FR SFR": "CHF",
}
# Dollars that say which they are.
_CODES_OF_DOLLARS = {"US$": "USD", "CA$": "CAD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD", "MX$": "MXN", "R$": "BRL"}


def contradicts_currency(symbol: str, currency: str) -> bool:
    """Whether the sign or code beside an amount rules out its row's currency. A code must be known to fit it."""
    if symbol != currency and re.fullmatch(CURRENCY_CODE, symbol) and None in map(_find_sign, (symbol, currency)):
        return True
    return are_other_currencies(symbol, currency)


def are_other_currencies(one: str, other: str) -> bool:
    """Whether two signs or codes, in upper case, cannot stand for one currency. `$` and `EUR` cannot."""
    one, other = (_CODES_OF_DOLLARS.get(it, it) for it in (one, other))
    codes = [it for it in (one, other) if re.fullmatch(CURRENCY_CODE, it)]
    if len(codes) == 2:
        return one != other
    ours, theirs = (_find_sign(it) for it in (one, other))
    return None not in (ours, theirs) and ours != theirs


def _find_sign(symbol: str) -> str | None:
    symbol = "$" if symbol.endswith("$") else symbol.rstrip(".")
    return next((signs for signs, codes in _CURRENCIES_OF_SIGNS.items() if symbol in f"{signs} {codes}".split()), None)


# What headers and lines call a balance, in lower case.
BALANCE_WORD = "balance|saldo|solde|kontostand|zůstatek|egyenleg|bakiye|остаток|[余餘][额額]|残高|잔액"

# What a sheet's reader puts for a formula that no spreadsheet program has calculated, and why its row is rejected.
UNCALCULATED = "#UNCALCULATED"
WHY_UNCALCULATED = "formula has no stored value; open the workbook and save it"

# What a direction column calls the two ways that money goes, with 1 for money in and -1 for money out.
_CREDIT_WORDS = (
    "c cr crdt credit crédit credito crédito k kredit h haben gutschrift eingang bij in incoming inflow deposit + "
    "haber abono entrada avere accredito einnahme income uznanie gelir alacak приход 收入 入金 입금 贷"
)
_DEBIT_WORDS = (
    "d dr db dbit debit débit debito débito debet s soll belastung ausgang af out outgoing outflow withdrawal - "
    "debe cargo salida saída dare addebito ausgabe expense obciążenie gider borç расход 支出 出金 출금 借"
)
DIRECTION_SIGNS = dict.fromkeys(_CREDIT_WORDS.split(), 1) | dict.fromkeys(_DEBIT_WORDS.split(), -1)
