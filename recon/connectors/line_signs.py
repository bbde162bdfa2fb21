"""The signs by which `footers` knows a line that is no payment, as expressions over a table of lines.

They use the scratch columns that the docstring of `footers` lists.
"""

from collections.abc import Iterable, Sequence

import polars as pl

from recon.connectors.base import ReadOptions
from recon.connectors.headers import find_header
from recon.parsing.dates import parse_in_format
from recon.parsing.text_dates import DATE_LIKE
from recon.parsing.words import CURRENCY_CODE, MONTH, TOTALS_LABEL, TOTALS_WORD

_FILLER_WORDS = "for|of|as|at|on|in|to|the|period|day|account|transactions|items|entries|rows|records"
_FILLER = rf"[ \t[:punct:]€£¥：]|{_FILLER_WORDS}|am|vom|zum|per|au|du|al|{MONTH}|{CURRENCY_CODE}"
_START = r"(?i)^[ \t0-9[:punct:]]*"
LABEL = rf"{_START}(?:{TOTALS_LABEL})(?:{_FILLER}|[0-9])*$"
# A date or a count may follow the word, but no other long number: TOTAL 4521 is a shop.
_DATE_OR_COUNT = (
    r"(?-u:\b)(?:(?:20[0-9]{4}|20)?[0-9]{1,2}(?-u:\b)|[0-9]+(?:\)| (?:transactions|items|entries|rows|records)))"
)
_WORD = rf"{_START}(?:{TOTALS_WORD})(?:{_FILLER}|{_DATE_OR_COUNT})*$"
LABEL_OR_WORD = rf"{_WORD}|{_START}(?:{TOTALS_LABEL})(?:[ \t0-9[:punct:]€£¥：].*)?$"  # Any text may follow a label.
BALANCE = r"(?i)^\W*(?:balance|saldo|solde)\W*$"
HEADING = rf"(?i)^\W*(?:{TOTALS_LABEL}|{TOTALS_WORD})\b"
_FIGURE = r"^\W*[0-9][0-9.,' ]*\W*$"
AMOUNT_LIKE = r"^\s*[^0-9]{0,4}[0-9][0-9.,'’\seE+]*[^0-9]{0,7}$"
IDENTIFIER = r"^\s*\S*[[:alnum:]]\S*(?: \S*[0-9]\S*)*\s*$"
_UNSPLIT_ROW = rf"(?i)[0-9]{{1,4}}(?:[-/.][0-9]{{1,2}}[-/.]|[-/. ](?:{MONTH})[-/. ])[0-9]{{2}}"
_MIN_ROWS_ADDED_UP = 4  # With fewer, a payment equals the sum of the others too often.


class LineSigns:
    """Knows at which positions a layout has each field, and makes the expressions for that layout."""

    def __init__(self, options: ReadOptions, names: Sequence[str]) -> None:
        def positions(*fields: str) -> list[int]:
            found = (find_header(name, names) for name in options.columns_of(*fields))
            return [names.index(name) for name in found if name is not None]

        self._options, self._names = options, names
        self.dates, self.amounts = positions("date"), positions("amount", "credit", "debit")
        self.identifiers = positions("id", "reference")
        self.descriptions, self.currencies = positions("description"), positions("currency")
        self.all = range(len(names))
        self.others = [n for n in self.all if n not in self.dates + self.amounts]

    def is_dated(self) -> pl.Expr:
        if not self.dates or "date" in self._options.computed_fields:
            return matches(self.dates, "[0-9]") if self.dates else pl.lit(True)
        is_dated = matches(self.dates, DATE_LIKE)
        if (pattern := self._options.date_format) is not None:
            parse_in_format(pl.Series([""]), pattern, None)  # Refuses a pattern that cannot be used.
            is_dated |= cell_at(self.dates[0]).str.strip_chars().str.to_datetime(pattern, strict=False).is_not_null()
        return is_dated

    def is_summary(self) -> pl.Expr:
        """A line labelled as a total or a balance, or the header over again."""
        dated, named, numbered = map(pl.col, ("dated", "named", "numbered"))
        is_header = pl.all_horizontal(
            (cell_at(n).str.strip_chars('\ufeff \t"') == self._names[n]).fill_null(False)
            for n in self.dates + self.amounts
        )
        is_blank, has_label = ~matches(self.amounts, "[[:alnum:]]"), matches(self.all, LABEL)
        is_balance = has_label & ~matches(self.all, "(?i)total")  # A ledger may book a till's Daily total.
        is_dated_label = pl.when(named).then(has_label & is_blank).otherwise(is_balance | is_blank)
        is_headed = ~dated & matches(self.dates, HEADING)
        is_labelled = has_label | matches([n for n in self.all if n not in self.amounts], _WORD)
        return is_header | is_headed | (is_labelled & pl.when(dated).then(is_dated_label).otherwise(~numbered))

    def is_remark(self) -> pl.Expr:
        """A line with neither a date nor an amount, unless the rest of it is a payment's."""
        is_outside = pl.col("above") | pl.col("below")
        is_half_full = pl.sum_horizontal(pl.lit(0), *(matches([n], r"\S") for n in self.others)) * 2 > len(self.others)
        has_both = matches(self.dates, r"\S") & matches(self.amounts, r"\S")
        is_named = matches(self.identifiers, IDENTIFIER) & (pl.col("numbered") | ~(pl.col("above") & has_both))
        is_shifted = matches(self.amounts, "[[:alnum:]]") & ~is_outside
        is_shifted |= (has_both | pl.col("unsplit").is_not_null()) & (~is_outside | matches(self.all, DATE_LIKE))
        is_cut_short = matches({0} & set(self.identifiers), r"^\s*[\w/-]*[0-9][\w/-]*\s*$")
        is_payment = (is_named & is_half_full) | is_shifted | self.is_unsplit() | is_cut_short
        return ~pl.col("dated") & ~pl.col("priced") & ~is_payment

    def is_unsplit(self) -> pl.Expr:
        """A whole payment in the first cell: it is in quotes, or has another separator."""
        gaps = cell_at(0).str.count_matches(r"[,;|\t]") >= max(len(self._names) - 1, 2)
        return matches([0], _UNSPLIT_ROW) & gaps.fill_null(False)

    def is_caption(self) -> pl.Expr:
        """Outside the table, a word in any language followed by figures, or a date with only a balance."""
        is_word = [_has_word(n) for n in self.all]
        has_more_words = pl.any_horizontal(False, *(is_word[n] for n in self.all[1:] if n not in self.amounts))
        is_balance = ~is_word[0] & ~matches(self.amounts, r"\S") & matches(self.others, _FIGURE)
        is_balance &= pl.col("payments").is_not_null()
        is_heading = (
            is_word[0] & pl.col("priced") & (0 in self.dates + self.identifiers)
        )  # No payment has a word there.
        is_caption = pl.when("dated").then(is_balance).otherwise(is_heading) & ~has_more_words
        return is_caption & (pl.col("above") | pl.col("below")) & (pl.col("lacks") > 0) & ~pl.col("numbered")

    def is_afterword(self) -> pl.Expr:
        """Below the table: a word for a date and no amount; or, after an empty line or a total, half a payment."""
        dated, priced, named, numbered = map(pl.col, ("dated", "priced", "named", "numbered"))
        is_worded = ~dated & matches(self.dates, r"\p{L}{3}")
        is_pair = pl.sum_horizontal(matches([n], r"\S") for n in self.all) <= 2
        is_note = is_worded & is_pair & ~matches(self.amounts, r"\S") & pl.col("unsplit").is_null()
        is_figures = ~matches(self.all, rf"\p{{L}}|{_UNSPLIT_ROW}") & matches(self.dates, r"^[^.]*[.,][0-9]{2}$")
        has_word = pl.any_horizontal(map(_has_word, self.all))
        is_half = ~dated & ~numbered & has_word & (pl.col("lacks") > pl.when(is_pair).then(0).otherwise(1))
        is_stamp = ~named & ~matches(self.amounts, r"\S") & matches(self.dates, ":")  # When it was printed.
        is_loose = ~dated & is_figures
        is_loose |= pl.when(priced).then(is_half).otherwise(is_pair & (~dated | is_stamp))
        is_apart = (pl.col("position") > pl.col("gap")).fill_null(False)
        return pl.col("below") & (is_note | (is_loose & is_apart)) & ~self.is_unsplit()

    def repeats_balance(self) -> pl.Expr:
        """Outside the table, in any language: a line that only states the running balance of the row next to it."""
        repeats = []
        for n in self.others:
            first, last = pl.col(f"first {n}"), pl.col(f"last {n}")
            balance = pl.when("above").then(first).when("below").then(last)
            is_running = (first != last) & balance.str.contains(r"^\W*[0-9][0-9.,' ]*[.,][0-9]{2}\W*$")
            is_running &= balance.str.contains("[1-9]") & pl.col("doubtful") & ~pl.col("numbered")
            is_stated = (cell_at(n) == balance) & ~matches(self.amounts, r"\S")
            is_as_amount = pl.any_horizontal(cell_at(amount) == balance for amount in self.amounts) & pl.col("labelled")
            repeats.append((is_running & (is_stated | is_as_amount)).fill_null(False))
        return pl.any_horizontal(False, *repeats)

    def min_rows_in_total(self) -> pl.Expr:
        """The less a line looks like a total, the more rows it must add up to be one. Null where it cannot be."""
        below, is_lacking = pl.col("below"), pl.col("lacks") > 0
        is_loose = ~pl.col("dated") & ~pl.col("numbered")
        has_no_date = is_loose & ~matches(self.dates, r"\w")
        texts = (matches([n], r"\p{L}") & ~matches([n], rf"^\W*(?:{CURRENCY_CODE})\W*$") for n in self.others)
        is_bare = has_no_date & ~pl.any_horizontal(False, *texts)
        is_marked = matches(self.all, rf"{HEADING}|^\s*\*+\s*$")
        return (
            pl.when(pl.col("worded") | (has_no_date & is_marked & (is_lacking | is_bare)))
            .then(1)
            .when(is_bare)
            .then(pl.when(below & is_lacking).then(1).otherwise(2))
            .when(is_loose & below)
            .then(pl.when(is_lacking | is_marked).then(2).otherwise(_MIN_ROWS_ADDED_UP))
            .when(~pl.col("doubtful") & is_lacking & below)
            .then(_MIN_ROWS_ADDED_UP)
        )


def matches(cells: Iterable[int], pattern: str) -> pl.Expr:
    """Whether the cell at any of these positions matches."""
    return pl.any_horizontal(False, *(cell_at(n).str.contains(pattern).fill_null(False) for n in cells))


def _has_word(cell: int) -> pl.Expr:
    """Whether a cell has a word other than a currency's code."""
    return matches([cell], r"\p{L}{3}|[^\x00-\u2fff]") & ~matches([cell], r"^\W*[A-Z]{3}\W*$")


def cell_at(position: int) -> pl.Expr:
    """Headers can be anything, so cells go by position."""
    return pl.col(str(position))
