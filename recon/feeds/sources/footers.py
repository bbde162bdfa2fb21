"""Tells a table's rows from its other lines: footers, totals, balances and continuation lines.

A payment with a bad cell stays a row, and is rejected later. A line is skipped only on positive signs that it is no
payment: it has neither a date nor an amount, it is labelled as a total, it adds up the rows above it, or it stands
outside the table and lacks what every payment has.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from recon.feeds.amount_text import written_amounts
from recon.feeds.chunk import Chunk, no_flaws
from recon.feeds.date_text import DATE_LIKE
from recon.feeds.dates import days_in_format
from recon.feeds.feed import Feed
from recon.feeds.headers import find_header
from recon.feeds.words import CURRENCY_CODE, MONTH, TOTALS_LABEL, TOTALS_WORD
from recon.threads import cached

_FILLER_WORDS = "for|of|as|at|on|in|to|the|period|day|account|transactions|items|entries|rows|records"
_FILLER = rf"[ \t[:punct:]€£¥：]|{_FILLER_WORDS}|am|vom|zum|per|au|du|al|{MONTH}|{CURRENCY_CODE}"
_START = r"(?i)^[ \t0-9[:punct:]]*"
_LABEL = rf"{_START}(?:{TOTALS_LABEL})(?:{_FILLER}|[0-9])*$"
# A date may follow the word, but no other long number: TOTAL 4521 is a shop.
_LABEL_OR_WORD = (
    rf"{_START}(?:(?:{TOTALS_LABEL})(?:[ \t0-9[:punct:]€£¥：].*)?"
    rf"|(?:{TOTALS_WORD})(?:{_FILLER}|(?-u:\b)(?:20)?[0-9]{{1,2}}(?-u:\b))*)$"
)
_HEADING = rf"(?i)^\W*(?:{TOTALS_LABEL}|{TOTALS_WORD})\b"
_FIGURE = r"^\W*[0-9][0-9.,' ]*\W*$"
_AMOUNT_LIKE = r"^\s*[^0-9]{0,4}[0-9][0-9.,'’\seE+]*[^0-9]{0,7}$"
_IDENTIFIER = r"^\s*\S*[[:alnum:]]\S*(?: \S*[0-9]\S*)*\s*$"
_UNSPLIT_ROW = rf"(?i)[0-9]{{1,4}}(?:[-/.][0-9]{{1,2}}[-/.]|[-/. ](?:{MONTH})[-/. ])[0-9]{{2}}"
_FEWEST_ROWS_ADDED_UP = 4  # With fewer, a payment equals the sum of the others too often.
_IN_DOUBT = "line reads like a total or a balance, not a payment; mend it or take it out"


@dataclass(frozen=True)
class Lines:
    """Some lines of a table, split into cells of text. All of a table's chunks list the same files."""

    chunk: Chunk
    start: int  # The position of the first among all the table's lines.
    numbers: Callable[[], pl.Series]  # Each one's line in its file.


class Table:
    """The files of one layout. `lines` is gone through again only where some line is in doubt."""

    def __init__(self, lines: Callable[[], Iterable[Lines]], feed: Feed, names: Sequence[str], separator: str) -> None:
        def positions(*fields: str) -> list[int]:
            found = (find_header(name, names) for name in feed.columns_of(*fields))
            return [names.index(name) for name in found if name is not None]

        self._lines, self._feed, self._names, self._separator = lines, feed, names, separator
        self._dates, self._amounts = positions("date"), positions(*feed.amount_fields)
        self._labels = positions("id", "reference")
        self._descriptions, self._currencies = positions("description"), positions("currency")
        self._all = range(len(names))
        self._others = [n for n in self._all if n not in self._dates + self._amounts]
        self._last_examined: tuple[Lines, pl.DataFrame | None] | None = None

    def chunks(self) -> Iterator[Chunk]:
        for lines in self._lines():
            suspects = self._suspects(lines) if self._amounts else None
            yield lines.chunk if suspects is None else self._without_others(lines, self._judged(suspects))

    def _suspects(self, lines: Lines) -> pl.DataFrame | None:
        """The lines that may be no payments, with what their own cells show."""
        if self._last_examined is None or self._last_examined[0] is not lines:
            self._last_examined = lines, self._examine(lines)
        return self._last_examined[1]

    def _examine(self, lines: Lines) -> pl.DataFrame | None:
        frame = self._frame(lines)
        if self._labels and self._dates:  # Most rows start their date and end their id with a digit.
            day, last = _cell(self._dates[0]), _cell(self._labels[0]).cast(pl.Binary).bin.get(-1, null_on_oob=True)
            is_usual = (day >= "0") & (day < ":") & last.is_between(ord("0"), ord("9"))
            is_usual &= pl.any_horizontal(_cell(n).is_not_null() for n in self._amounts)
            if frame.select(is_usual.all(ignore_nulls=False)).collect().item():
                return None
            frame = frame.filter(~is_usual.fill_null(False))
        nothing = "|".join(re.sub(r"([.^$*+?()\[\]{}|\\])", r"\\\1", word) for word in self._feed.placeholders)
        has_name = [_matches([n], "[[:alnum:]]") & ~_matches([n], rf"(?i)^\s*(?:{nothing})\s*$") for n in self._labels]
        names = (
            pl.when(has).then(~_matches([n], _LABEL_OR_WORD)) for n, has in zip(self._labels, has_name, strict=True)
        )
        frame = frame.with_columns(
            dated=self._is_dated(),
            priced=_matches(self._amounts, _AMOUNT_LIKE),
            named=pl.coalesce(*names, False),
            labelled=_matches([n for n in self._all if n not in self._amounts], _LABEL_OR_WORD),
        )
        dated, priced, named, labelled = map(pl.col, ("dated", "priced", "named", "labelled"))
        frame = frame.with_columns(doubtful=~dated | ~priced | (~named & labelled))
        # A total with a date and no label can only be the last of the rows.
        is_bare = ~pl.col("doubtful") & ~named & ~pl.all_horizontal(True, *map(_is_filled, self._others))
        suspects = frame.filter(pl.col("doubtful") | is_bare).collect()
        # Beside a description of its own, a word such as Balance is the payment's type or source.
        is_described = _matches(self._descriptions, r"\p{L}") & ~_matches(self._descriptions, _HEADING)
        is_labelled_first = _matches(self._labels, _LABEL_OR_WORD) | _matches(self._all, _LABEL)
        suspects = suspects.filter(~(dated & priced & labelled & is_described & ~is_labelled_first))
        is_last = pl.col("position") == pl.col("position").filter(~pl.col("doubtful")).max().over("file")
        return suspects.filter(pl.col("doubtful") | is_last) if suspects.height else None

    def _frame(self, lines: Lines) -> pl.LazyFrame:
        chunk = lines.chunk
        rows = chunk.rows.rename(dict(zip(self._names, map(str, self._all), strict=True)))
        return (
            rows.lazy()
            .with_row_index("position")
            .with_columns(
                file=pl.lit(0, pl.UInt32) if chunk.file is None else pl.Series(chunk.file, dtype=pl.UInt32),
                position=pl.col("position").cast(pl.Int64) + lines.start,
                unsplit=pl.lit(None, pl.String) if chunk.flaws is None else chunk.flaws["value"],
            )
        )

    def _is_dated(self) -> pl.Expr:
        if not self._dates or isinstance(self._feed.date, pl.Expr):
            return _matches(self._dates, "[0-9]") if self._dates else pl.lit(True)
        is_dated = _matches(self._dates, DATE_LIKE)
        if (pattern := self._feed.date_format) is not None:
            days_in_format(pl.Series([""]), pattern, None)  # Refuses a pattern that cannot be used.
            is_dated |= _cell(self._dates[0]).str.strip_chars().str.to_datetime(pattern, strict=False).is_not_null()
        return is_dated

    def _payments(self) -> Iterator[pl.LazyFrame]:
        """The lines that are beyond doubt."""
        for lines in self._lines():
            frame, suspects = self._frame(lines), self._suspects(lines)
            if suspects is not None:
                frame = frame.filter(~pl.col("position").is_in(suspects.filter("doubtful")["position"].implode()))
            yield frame

    @cached
    def _bodies(self) -> pl.DataFrame:
        """For each file: where its payments start and end, how many fill each column, and the outer two's cells."""
        position, cells = pl.col("position"), {n: _cell(n) for n in self._others}
        sums = {"count": pl.len(), **{f"filled {n}": _matches([n], r"\S").sum() for n in cells}}
        firsts = {"first": position.first(), **{f"first {n}": cell.first() for n, cell in cells.items()}}
        lasts = {"last": position.last(), **{f"last {n}": cell.last() for n, cell in cells.items()}}
        parts = [frame.group_by("file").agg(**sums, **firsts, **lasts).collect() for frame in self._payments()]
        return pl.concat(parts).group_by("file").agg(pl.sum(*sums), pl.col(*firsts).first(), pl.col(*lasts).last())

    @cached
    def _section_ends(self) -> pl.Series:
        """The positions of the lines that could be subtotals."""
        found = (each for each in map(self._suspects, self._lines()) if each is not None)
        return pl.concat(each.filter("doubtful", "priced")["position"] for each in found)

    def _figures(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Each line's amounts, with the groups that a total might be of."""
        return lines.select(
            "file",
            section=self._section_ends.search_sorted(lines["position"]),
            currency=pl.coalesce(*(_cell(n).str.strip_chars() for n in self._currencies), pl.lit("")),
            **{f"amount {n}": _roughly(lines[str(n)]) for n in self._amounts},
        )

    @cached
    def _sums(self) -> pl.DataFrame:
        columns = {"file", "position", *map(str, self._amounts + self._currencies)}
        parts = (self._figures(frame.select(columns).collect()).with_columns(rows=1) for frame in self._payments())
        return pl.concat(part.group_by("file", "section", "currency").sum() for part in parts)

    def _rows_added_up(self, lines: pl.DataFrame) -> pl.Series:
        """How many rows each line is the total of: its section's or, below the table, its currency's or all."""
        own, counts = self._figures(lines), []
        amounts = [name for name in own.columns if name.startswith("amount")]
        is_among = (~lines["doubtful"]).cast(pl.Int32)  # Such a line is in the sums itself.
        for group in (["file", "section"], ["file", "currency"], ["file"]):
            sums = self._sums.group_by(group).agg(pl.sum("rows", *amounts))
            sums = own.select(group).join(sums, on=group, how="left", maintain_order="left")
            fits = [((sums[n] - own[n] * (1 + is_among)).abs() < 0.005) & (own[n] != 0) for n in amounts]
            is_placed = pl.lit("section" in group) | lines["below"]
            counts.append(pl.when(pl.any_horizontal(fits) & is_placed).then(sums["rows"] - is_among).otherwise(0))
        return pl.select(pl.max_horizontal(counts)).to_series()

    @cached
    def _gaps(self) -> pl.DataFrame:
        """For each file: the first empty line or total below its payments."""
        parts = []
        for suspects in map(self._suspects, self._lines()):
            if suspects is not None:
                breaks = self._at_sight(suspects).filter("skip").join(self._bodies, on="file")
                parts.append(breaks.filter(pl.col("position") > pl.col("last")).select("file", gap="position"))
        return pl.concat(parts).group_by("file").min()

    def _at_sight(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """With `skip` for the lines that need no comparing with the rest of their file."""
        numbers = (_matches([n], _IDENTIFIER) & _matches([n], "[0-9]") for n in self._labels)
        return suspects.with_columns(
            empty=~_matches(self._all, r"[^\s\x1a\x00]") & pl.col("unsplit").is_null(),
            numbered=pl.col("named") & pl.any_horizontal(False, *numbers),
        ).with_columns(skip=pl.col("empty") | self._is_summary(), reject=False)

    def _judged(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """With `empty`, `skip` and `reject` for each suspect."""
        dated, priced, named, labelled, doubtful = map(pl.col, ("dated", "priced", "named", "labelled", "doubtful"))
        lines = self._at_sight(suspects)
        if lines["skip"].all():
            return lines

        position, numbered = pl.col("position"), pl.col("numbered")
        others_count = pl.col("count").fill_null(0) - (~doubtful).cast(pl.Int64)
        lacks = (~_matches([n], r"\S") & (pl.col(f"filled {n}").fill_null(0) == others_count) for n in self._others)
        lines = lines.join(self._bodies, on="file", how="left", maintain_order="left").with_columns(
            lacks=pl.sum_horizontal(pl.lit(0), *lacks),  # How many of the cells that every payment has.
            above=(position < pl.col("first")).fill_null(False),
            below=(position >= pl.col("last")).fill_null(True),
        )
        is_outside, is_lacking = pl.col("above") | pl.col("below"), pl.col("lacks") > 0
        is_hollow = (pl.col("lacks") > 1) & (others_count > 1)
        is_worded = dated & priced & labelled & ~named
        is_no_row = self._is_remark() | self._is_caption() | self._repeats_balance()
        has_label = _matches(self._all, _LABEL)
        is_no_row |= is_worded & is_outside & (is_hollow | (has_label & (others_count > 0)))
        lines = lines.with_columns(skip=pl.col("skip") | is_no_row)
        if lines.select((doubtful & pl.col("below") & ~pl.col("skip")).any()).item():
            lines = lines.join(self._gaps, on="file", how="left", maintain_order="left")
            lines = lines.with_columns(skip=pl.col("skip") | self._is_afterword())

        # The less a line looks like a total, the more rows it must add up.
        has_words = pl.any_horizontal(False, *map(_has_word, self._others), _matches(self._dates, r"\w"))
        fewest = (
            pl.when(is_worded | (~dated & ~numbered & (_matches(self._all, _HEADING) | ~has_words)))
            .then(1)
            .when(~dated & ~numbered & pl.col("below"))
            .then(pl.when(is_lacking).then(2).otherwise(_FEWEST_ROWS_ADDED_UP))
            .when(~doubtful & is_lacking & pl.col("below"))
            .then(_FEWEST_ROWS_ADDED_UP)
        )
        lines = lines.with_columns(fewest=pl.when(~pl.col("skip") & priced & (fewest <= others_count)).then(fewest))
        adds_up = pl.lit(False)
        if lines["fewest"].is_not_null().any():
            adds_up = (pl.col("fewest") <= self._rows_added_up(lines)).fill_null(False)
        lines = lines.with_columns(skip=pl.col("skip") | (adds_up & (doubtful | is_hollow)))
        is_either = adds_up | (is_worded & (is_outside | is_lacking | has_label))
        return lines.with_columns(reject=~pl.col("skip") & is_either)

    def _repeats_balance(self) -> pl.Expr:
        """Outside the table, in any language: a line that only states the running balance of the row next to it."""
        repeats = []
        for n in self._others:
            first, last = pl.col(f"first {n}"), pl.col(f"last {n}")
            balance = pl.when("above").then(first).when("below").then(last)
            is_running = (first != last) & balance.str.contains(r"^\W*[0-9][0-9.,' ]*[.,][0-9]{2}\W*$")
            is_running &= balance.str.contains("[1-9]") & pl.col("doubtful") & ~pl.col("numbered")
            is_stated = (_cell(n) == balance) & ~_matches(self._amounts, r"\S")
            is_as_amount = pl.any_horizontal(_cell(amount) == balance for amount in self._amounts) & pl.col("labelled")
            repeats.append((is_running & (is_stated | is_as_amount)).fill_null(False))
        return pl.any_horizontal(False, *repeats)

    def _is_summary(self) -> pl.Expr:
        """A line labelled as a total or a balance, or the header over again."""
        dated, named, labelled, numbered = map(pl.col, ("dated", "named", "labelled", "numbered"))
        is_header = pl.all_horizontal(
            (_cell(n).str.strip_chars('\ufeff \t"') == self._names[n]).fill_null(False)
            for n in self._dates + self._amounts
        )
        is_blank, has_label = ~_matches(self._amounts, "[[:alnum:]]"), _matches(self._all, _LABEL)
        is_balance = has_label & ~_matches(self._all, "(?i)total")  # A ledger may book a till's Daily total.
        is_dated_label = pl.when(named).then(has_label & is_blank).otherwise(is_balance | is_blank)
        is_headed = ~dated & _matches(self._dates, _HEADING)
        return is_header | is_headed | (labelled & pl.when(dated).then(is_dated_label).otherwise(~numbered))

    def _is_remark(self) -> pl.Expr:
        """A line with neither a date nor an amount, unless the rest of it is a payment's."""
        is_outside = pl.col("above") | pl.col("below")
        is_half_full = pl.sum_horizontal(pl.lit(0), *(_matches([n], r"\S") for n in self._others)) * 2 > len(
            self._others
        )
        has_both = _matches(self._dates, r"\S") & _matches(self._amounts, r"\S")
        is_named = _matches(self._labels, _IDENTIFIER) & (pl.col("numbered") | ~(pl.col("above") & has_both))
        is_shifted = _matches(self._amounts, "[[:alnum:]]") & ~is_outside
        is_shifted |= (has_both | pl.col("unsplit").is_not_null()) & (~is_outside | _matches(self._all, DATE_LIKE))
        is_cut_short = _matches({0} & set(self._labels), r"^\s*[\w/-]*[0-9][\w/-]*\s*$")
        is_payment = (is_named & is_half_full) | is_shifted | self._is_unsplit() | is_cut_short
        return ~pl.col("dated") & ~pl.col("priced") & ~is_payment

    def _is_unsplit(self) -> pl.Expr:
        """A whole payment in the first cell: it is in quotes, or has another separator."""
        gaps = _cell(0).str.count_matches(r"[,;|\t]") >= max(len(self._names) - 1, 2)
        return _matches([0], _UNSPLIT_ROW) & gaps.fill_null(False)

    def _is_caption(self) -> pl.Expr:
        """Outside the table, a word in any language followed by figures, or a date with only a balance."""
        is_word = [_has_word(n) for n in self._all]
        has_more_words = pl.any_horizontal(False, *(is_word[n] for n in self._all[1:] if n not in self._amounts))
        is_balance = ~is_word[0] & ~_matches(self._amounts, r"\S") & _matches(self._others, _FIGURE)
        is_balance &= pl.col("count").is_not_null()
        is_heading = is_word[0] & pl.col("priced") & (0 in self._dates + self._labels)  # No payment has a word there.
        is_caption = pl.when("dated").then(is_balance).otherwise(is_heading) & ~has_more_words
        return is_caption & (pl.col("above") | pl.col("below")) & (pl.col("lacks") > 0) & ~pl.col("numbered")

    def _is_afterword(self) -> pl.Expr:
        """Below the table: a word for a date and no amount; or, after an empty line or a total, half a payment."""
        dated, priced, named, numbered = map(pl.col, ("dated", "priced", "named", "numbered"))
        is_worded = ~dated & _matches(self._dates, r"\p{L}{3}")
        is_pair = pl.sum_horizontal(_matches([n], r"\S") for n in self._all) <= 2
        is_note = is_worded & is_pair & ~_matches(self._amounts, r"\S") & pl.col("unsplit").is_null()
        is_figures = ~_matches(self._all, rf"\p{{L}}|{_UNSPLIT_ROW}") & _matches(self._dates, r"^[^.]*[.,][0-9]{2}$")
        has_word = pl.any_horizontal(map(_has_word, self._all))
        is_half = ~dated & ~numbered & has_word & (pl.col("lacks") > pl.when(is_pair).then(0).otherwise(1))
        is_stamp = ~named & ~_matches(self._amounts, r"\S") & _matches(self._dates, ":")  # When it was printed.
        is_loose = ~dated & is_figures
        is_loose |= pl.when(priced).then(is_half).otherwise(is_pair & (~dated | is_stamp))
        is_apart = (pl.col("position") > pl.col("gap")).fill_null(False)
        return pl.col("below") & (is_note | (is_loose & is_apart)) & ~self._is_unsplit()

    def _without_others(self, lines: Lines, judged: pl.DataFrame) -> Chunk:
        chunk = lines.chunk
        cells = pl.concat_str([_cell(n).fill_null("") for n in self._all], separator=self._separator)
        judged = judged.with_columns(
            index=pl.col("position") - lines.start,
            text=pl.coalesce("unsplit", cells.str.strip_chars_end(self._separator)),
        )
        if (in_doubt := judged.filter("reject")).height:
            value, reason = no_flaws(chunk.rows.height) if chunk.flaws is None else chunk.flaws.clone()
            flaws = [value.scatter(in_doubt["index"], in_doubt["text"]), reason.scatter(in_doubt["index"], _IN_DOUBT)]
            chunk = dataclasses.replace(chunk, flaws=pl.DataFrame(flaws))
        if (gone := judged.filter("skip")).is_empty():
            return chunk
        if (listed := gone.filter(~pl.col("empty"))).height:
            skipped = listed.select(
                file=pl.Series(chunk.files).gather(listed["file"]),
                line=lines.numbers().gather(listed["index"]),
                text="text",
            )
            chunk = dataclasses.replace(chunk, skipped=pl.concat([chunk.skipped, skipped]))
        is_kept = pl.repeat(True, chunk.rows.height, eager=True).scatter(gone["index"], False)
        kept = chunk.rows.height - gone.height
        return dataclasses.replace(
            chunk,
            rows=chunk.rows.head(kept) if gone["index"][0] == kept else chunk.rows.filter(is_kept),
            file=None if chunk.file is None else chunk.file[is_kept.to_numpy()],
            flaws=None if chunk.flaws is None else chunk.flaws.filter(is_kept),
        )


def _matches(cells: Iterable[int], pattern: str) -> pl.Expr:
    return pl.any_horizontal(False, *(_cell(n).str.contains(pattern).fill_null(False) for n in cells))


def _has_word(cell: int) -> pl.Expr:
    """Other than a currency's code."""
    return _matches([cell], r"\p{L}{3}|[^\x00-\u2fff]") & ~_matches([cell], r"^\W*[A-Z]{3}\W*$")


def _is_filled(cell: int) -> pl.Expr:
    return _cell(cell).str.len_bytes().fill_null(0) > 0


def _roughly(text: pl.Series) -> pl.Series:
    """Amounts as floats, only to see whether a line adds up others. One like 1,234 counts as a whole number."""
    written = written_amounts(text, 4)
    units = written["units"]
    if "comma_units" in written.columns:
        units = written["comma_units"].zip_with((written["comma_units"].abs() > units.abs()).fill_null(False), units)
    return units.fill_null(0) / 1e4


def _cell(position: int) -> pl.Expr:
    """Headers can be anything, so cells go by position."""
    return pl.col(str(position))
