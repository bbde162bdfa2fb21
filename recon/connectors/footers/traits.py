"""What a line of a table shows by itself: whether it has a date, an amount, a name of its own, or a label.

Arithmetic decides what a line is, in `verdicts`. The words here do two things that figures cannot. They say that a
line which does not add up was meant to, and they tell an opening balance from a closing one.
"""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from recon.connectors.base import ReadOptions
from recon.connectors.headers import find_balance_header, find_header
from recon.parsing.dates import lacks_year, parse_in_format
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import BALANCE_WORD, CURRENCY_CODE, MONTH

BALANCE = f"{BALANCE_WORD}|forward|fwd|[bc]/f(?:wd)?|s a l d o"
TOTAL = "total[set]?|totaal|totaux|sum(?:me|ma|a)?|gesamt|turnover|movement|trailer|итого|合[计計]"
TOTAL += "|i alt|suma|razem|celkem|yhteensä|összesen|toplam|всего|总计|합계|net change|σύνολο|المجموع"
TOTAL += "|kokku|kopā|iš viso|ukupno|укупно|skupaj|spolu|samtals|totalt|общо|разом|всього|jumlah|tổng(?: cộng)?|รวม"
TOTAL += "|कुल|الإجمالي|סה.?כ|總計|総計|총계"
COUNT = "count|number of|anzahl|transactions|records|rows|entries|items"
OPENING = "opening|begin(?:ning)?|start(?:ing)?|previous|brought|b/f|anfangs|alter|ancien|ini[tcz]iale?|anterior|期初"
OPENING += "|początkowe|počáteční|nyitó|alku|входящий|ingående|inngående|eröffnungs|précédent|awal"
CLOSING = "closing|end(?:ing)?|carried|c/f|schluss|eind|neuer|nouveau|finale?|期末"
CLOSING += "|końcowe|konečný|záró|loppu|исходящий|utgående|slut|akhir|atual"
CREDITS = "cr[eé]dits?|deposits?|haben|(?:paid|money) in"
DEBITS = "d[eé]bits?|withdrawals?|soll|(?:paid|money) out"
AVAILABLE = "available"

_QUALIFIER = f"{OPENING}|{CLOSING}|{CREDITS}|{DEBITS}|{AVAILABLE}|sub|sous|zwischen|grand|net|daily|day|page|batch"
_QUALIFIER += "|ledger|book(?:ed)?|tages|do dia|g[eé]n[eé]ral|monthly|contabile|créditeur|débiteur"
_FILLER = "for|of|as|at|on|in|to|the|new|current|period|account|statement|amounts?|betrag|am|vom|zum|per|au|du|des|al"
_FILLER += "|record|row|transaction|item|payments|report|actual|opérations|mouvements|no\\.? of"
# A date or a count may stand in a label, but no other long number: TOTAL 4521 is a shop.
_DATE_OR_COUNT = rf"(?-u:\b)(?:(?:20[0-9]{{4}}|20)?[0-9]{{1,2}}(?-u:\b)|[0-9]+(?:\)| (?:{COUNT})))"
_NOUN = f"(?:{BALANCE}|{TOTAL}|{COUNT})"
_ANY = rf"(?:[\s[:punct:]€£¥：]|{_NOUN}|{_QUALIFIER}|{_FILLER}|{MONTH}|{CURRENCY_CODE}|{_DATE_OR_COUNT})"
_MONEY = f"(?:{BALANCE}|{TOTAL})"
_TWO_WORDS = rf"(?:(?:{_QUALIFIER})[\s-]*)+{_MONEY}|{_MONEY}(?: of)?[\s-]*(?:{_QUALIFIER}|{_NOUN}|as at|as of)"
_TWO_WORDS += f"|(?:{TOTAL}) for|number of (?:{COUNT})"

# | Pattern       | Fits a cell that                                | Example                          |
# | ------------- | ----------------------------------------------- | -------------------------------- |
# | `WHOLE_LABEL` | has only words of a total or a balance          | `Total`, `New Balance`           |
# | `FIRM_LABEL`  | starts with two such words, as no payee's does  | `Closing balance for Example Ltd` |
WHOLE_LABEL = rf"(?i)^{_ANY}*{_NOUN}{_ANY}*$"
FIRM_LABEL = rf"(?i)^[\s[:punct:]]*(?:{_TWO_WORDS})(?:[\s0-9[:punct:]€£¥：].*)?$"
LABEL = f"{WHOLE_LABEL}|{FIRM_LABEL}"

AMOUNT_LIKE = r"^\s*[^0-9]{0,4}[0-9０-９][0-9０-９．，.,'’\seE+]*[^0-9]{0,7}$"
_IDENTIFIER = r"^\s*\S*[0-9]\S*(?: \S*[0-9]\S*)*\s*$|^\s*\S+(?: \S*[0-9]\S*)+\s*$"
_ANY_DATE = rf"(?i)[0-9]{{1,4}}(?:[-/.][0-9]{{1,2}}[-/.]|[-/. ](?:{MONTH})[-/. ])[0-9]{{2}}"
_WORD = r"\p{L}{3}|[^\x00-\u2fff]"


class LineTraits:
    """Knows at which positions a layout has each field, and makes the expressions for that layout."""

    def __init__(self, options: ReadOptions, names: Sequence[str]) -> None:
        def positions(*fields: str) -> list[int]:
            found = (find_header(name, names) for name in options.columns_of(*fields))
            return [names.index(name) for name in found if name is not None]

        self.options, self.names = options, names
        self.dates, self.amounts = positions("date"), positions("amount", "credit", "debit")
        self.credits, self.debits, self.directions = positions("credit"), positions("debit"), positions("direction")
        self.identifiers = positions("id", "reference")
        self.descriptions, self.currencies = positions("description"), positions("currency")
        self.balances = positions("balance")[:1]
        if "balance" in options.columns and "balance" not in options.named_fields | options.computed_fields:
            self.balances = [names.index(name) for name in [find_balance_header(names)] if name is not None]
        self.balances = [n for n in self.balances if n not in self.amounts]
        self.all = range(len(names))
        self.others = [n for n in self.all if n not in self.dates + self.amounts]
        # An expression may do anything with its columns, so they can then only be added up one by one.
        self.knows_signs = not options.computed_fields & {"amount", "credit", "debit", "direction"}

    def is_plain_payment(self) -> pl.Expr:
        """A quick test that most rows pass: the date starts with a digit, and the id is a word that ends in one."""
        if not (self.identifiers and self.dates):
            return pl.lit(False)
        is_id = _is_digit(self.identifiers[0], -1) & ~cell_at(self.identifiers[0]).cast(pl.Binary).bin.contains(b" ")
        has_amount = pl.any_horizontal(cell_at(n).is_not_null() for n in self.amounts)
        return (_is_digit(self.dates[0], 0) & has_amount & is_id).fill_null(False)

    def is_dated(self) -> pl.Expr:
        pattern = self.options.date_format
        if not self.dates or "date" in self.options.computed_fields or (pattern and lacks_year(pattern)):
            return matches(self.dates, "[0-9]") if self.dates else pl.lit(True)
        is_dated = matches(self.dates, DATE_LIKE)
        if pattern is not None:
            parse_in_format(pl.Series([""]), pattern, None)  # Refuses a pattern that cannot be used.
            is_dated |= cell_at(self.dates[0]).str.strip_chars().str.to_datetime(pattern, strict=False).is_not_null()
        return is_dated

    def is_priced(self) -> pl.Expr:
        return matches(self.amounts, AMOUNT_LIKE)

    def ends_in_figure(self) -> pl.Expr:
        """A quick test that most amounts pass."""
        return pl.any_horizontal(_is_digit(n, -1) for n in self.amounts).fill_null(False)

    def is_named(self) -> pl.Expr:
        """Whether the first of its id and reference that is no placeholder is no label either."""
        nothing = "|".join(re.sub(r"([.^$*+?()\[\]{}|\\])", r"\\\1", word) for word in self.options.placeholders)
        names = (
            pl.when(matches([n], "[[:alnum:]]") & ~matches([n], rf"(?i)^\s*(?:{nothing})\s*$")).then(
                ~matches([n], LABEL)
            )
            for n in self.identifiers
        )
        return pl.coalesce(*names, False)

    def has_digit_in_name(self) -> pl.Expr:
        """A name of words alone may be a label in a language that is not known here."""
        return matches(self.identifiers, "[0-9]")

    def is_numbered(self) -> pl.Expr:
        """Whether it has an id or a reference such as `INV-9`, beside a date cell that is no caption."""
        is_caption = matches(self.dates, LABEL) | (matches(self.dates, _WORD) & (self._count_filled() <= 2))
        is_count = matches(self.identifiers, r"^\s*[0-9]+\s*$") & matches(self.identifiers[:1], r"^\D*$")
        return matches(self.identifiers, _IDENTIFIER) & ~is_caption & ~is_count

    def is_labelled(self) -> pl.Expr:
        return matches(self.dates + self.others, LABEL)

    def label(self) -> pl.Expr:
        """The cell that reads like a total or a balance, if one does."""
        return pl.coalesce(pl.when(matches([n], LABEL)).then(cell_at(n)) for n in self.all)

    def is_described(self) -> pl.Expr:
        """Beside a description of its own, a word such as Balance is the payment's type or source."""
        is_labelled_first = matches(self.identifiers + self.descriptions, LABEL) | matches(self.all, FIRM_LABEL)
        return matches(self.descriptions, r"\p{L}") & ~is_labelled_first

    def text(self) -> pl.Expr:
        """The line's words without its figures and direction, by which lines of one kind are known."""
        cells = [cell_at(n) for n in self.others if n not in self.directions + self.currencies + self.balances]
        words = pl.concat_str(pl.lit(""), *cells, separator=" ", ignore_nulls=True)
        return words.str.replace_all(r"\P{L}+", " ").str.strip_chars().str.to_lowercase()

    def as_written(self, separator: str) -> pl.Expr:
        """The whole line, as it is listed when it is skipped or rejected."""
        cells = pl.concat_str([cell_at(n).fill_null("") for n in self.all], separator=separator)
        return pl.coalesce("unsplit", cells.str.strip_chars_end(separator))

    def is_empty(self) -> pl.Expr:
        return ~matches(self.all, r"[^\s\x1a\x00]")

    def is_remark(self) -> pl.Expr:
        """Whether it has only text, and that in neither the date's cell nor the amount's, as a continued line does."""
        return ~matches(self.dates + self.amounts, r"\S") & ~matches(self.all, AMOUNT_LIKE)

    def is_unsplit(self) -> pl.Expr:
        """Whether a whole payment is in its first cell, because it is in quotes or has another separator."""
        gaps = cell_at(0).str.count_matches(r"[,;|\t]") >= max(len(self.names) - 1, 2)
        return matches([0], _ANY_DATE) & gaps.fill_null(False)

    def has_any_date(self) -> pl.Expr:
        return matches(self.all, DATE_LIKE)

    def _count_filled(self) -> pl.Expr:
        return pl.sum_horizontal(matches([n], r"\S") for n in self.all)


def matches(cells: Iterable[int], pattern: str) -> pl.Expr:
    """Whether the cell at any of these positions matches."""
    return pl.any_horizontal(False, *(cell_at(n).str.contains(pattern).fill_null(False) for n in cells))


def _is_digit(cell: int, index: int) -> pl.Expr:
    return cell_at(cell).cast(pl.Binary).bin.get(index, null_on_oob=True).is_between(ord("0"), ord("9"))


def cell_at(position: int) -> pl.Expr:
    """Headers can be anything, so cells go by position."""
    return pl.col(str(position))
