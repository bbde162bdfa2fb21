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

from recon.connectors.base import Chunk, no_flaws
from recon.connectors.headers import find_header
from recon.feeds.feed import Feed
from recon.parallel import cached
from recon.parsing.dates import parse_in_format
from recon.parsing.text_amounts import parse_amounts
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
_FEWEST_ROWS_ADDED_UP = 4  # With fewer, a payment equals the sum of the others too often.


class Cells:
    """The positions of a layout's fields."""

    def __init__(self, feed: Feed, names: Sequence[str]) -> None:
        def positions(*fields: str) -> list[int]:
            found = (find_header(name, names) for name in feed.columns_of(*fields))
            return [names.index(name) for name in found if name is not None]

        self._feed, self._names = feed, names
        self.dates, self.amounts = positions("date"), positions(*feed.amount_fields)
        self.labels = positions("id", "reference")
        self.descriptions, self.currencies = positions("description"), positions("currency")
        self.all = range(len(names))
        self.others = [n for n in self.all if n not in self.dates + self.amounts]

    def is_dated(self) -> pl.Expr:
        if not self.dates or isinstance(self._feed.date, pl.Expr):
            return matches(self.dates, "[0-9]") if self.dates else pl.lit(True)
        is_dated = matches(self.dates, DATE_LIKE)
        if (pattern := self._feed.date_format) is not None:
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
        is_named = matches(self.labels, IDENTIFIER) & (pl.col("numbered") | ~(pl.col("above") & has_both))
        is_shifted = matches(self.amounts, "[[:alnum:]]") & ~is_outside
        is_shifted |= (has_both | pl.col("unsplit").is_not_null()) & (~is_outside | matches(self.all, DATE_LIKE))
        is_cut_short = matches({0} & set(self.labels), r"^\s*[\w/-]*[0-9][\w/-]*\s*$")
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
        is_balance &= pl.col("count").is_not_null()
        is_heading = is_word[0] & pl.col("priced") & (0 in self.dates + self.labels)  # No payment has a word there.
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

    def fewest_rows_in_total(self) -> pl.Expr:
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
            .then(pl.when(is_lacking | is_marked).then(2).otherwise(_FEWEST_ROWS_ADDED_UP))
            .when(~pl.col("doubtful") & is_lacking & below)
            .then(_FEWEST_ROWS_ADDED_UP)
        )


def matches(cells: Iterable[int], pattern: str) -> pl.Expr:
    return pl.any_horizontal(False, *(cell_at(n).str.contains(pattern).fill_null(False) for n in cells))


def _has_word(cell: int) -> pl.Expr:
    """Other than a currency's code."""
    return matches([cell], r"\p{L}{3}|[^\x00-\u2fff]") & ~matches([cell], r"^\W*[A-Z]{3}\W*$")


def cell_at(position: int) -> pl.Expr:
    """Headers can be anything, so cells go by position."""
    return pl.col(str(position))


_IN_DOUBT = "line reads like a total or a balance, not a payment; mend it or take it out"


@dataclass(frozen=True)
class Lines:
    """Some lines of a table, split into cells of text. All of a table's chunks list the same files."""

    chunk: Chunk
    start: int  # The position of the first among all the table's lines.
    numbers: Callable[[], pl.Series]  # Each one's line in its file.


class Body:
    """The files of one layout. `lines` is gone through again only where some line is in doubt."""

    def __init__(self, lines: Callable[[], Iterable[Lines]], feed: Feed, names: Sequence[str], separator: str) -> None:
        self._lines, self._feed, self._names, self._separator = lines, feed, names, separator
        self._cells = Cells(feed, names)
        self._last_examined: tuple[Lines, pl.DataFrame | None] | None = None

    def chunks(self) -> Iterator[Chunk]:
        for lines in self._lines():
            suspects = self._suspects(lines) if self._cells.amounts else None
            yield lines.chunk if suspects is None else self._without_others(lines, self._judged(suspects))

    def _suspects(self, lines: Lines) -> pl.DataFrame | None:
        """The lines that may be no payments, with what their own cells show."""
        if self._last_examined is None or self._last_examined[0] is not lines:
            self._last_examined = lines, self._examine(lines)
        return self._last_examined[1]

    def _examine(self, lines: Lines) -> pl.DataFrame | None:
        frame = self._frame(lines)
        if (
            self._cells.labels and self._cells.dates
        ):  # Most rows start their date with a digit, and have one in their id.
            day, label = cell_at(self._cells.dates[0]), cell_at(self._cells.labels[0])
            is_full = (
                (day >= "0") & (day < ":") & pl.any_horizontal(cell_at(n).is_not_null() for n in self._cells.amounts)
            )
            ends_in_digit = label.cast(pl.Binary).bin.get(-1, null_on_oob=True).is_between(ord("0"), ord("9"))
            if frame.select((is_full & ends_in_digit).all(ignore_nulls=False)).collect().item():
                return None
            for is_id in (ends_in_digit, label.str.contains("^[^ 0-9]*[0-9][^ ]*$")):  # The quicker test first.
                frame = frame.filter(~(is_full & is_id).fill_null(False)).collect().lazy()
        nothing = "|".join(re.sub(r"([.^$*+?()\[\]{}|\\])", r"\\\1", word) for word in self._feed.placeholders)
        has_name = [
            matches([n], "[[:alnum:]]") & ~matches([n], rf"(?i)^\s*(?:{nothing})\s*$") for n in self._cells.labels
        ]
        names = (
            pl.when(has).then(~matches([n], LABEL_OR_WORD)) for n, has in zip(self._cells.labels, has_name, strict=True)
        )
        frame = frame.with_columns(
            dated=self._cells.is_dated(),
            priced=matches(self._cells.amounts, AMOUNT_LIKE),
            named=pl.coalesce(*names, False),
            labelled=matches([n for n in self._cells.all if n not in self._cells.amounts], LABEL_OR_WORD),
        )
        dated, priced, named, labelled = map(pl.col, ("dated", "priced", "named", "labelled"))
        frame = frame.with_columns(doubtful=~dated | ~priced | (~named & labelled))
        # A total with a date and no label can only be the last of the rows.
        is_bare = ~pl.col("doubtful") & ~named & ~pl.all_horizontal(True, *map(_is_filled, self._cells.others))
        suspects = frame.filter(pl.col("doubtful") | is_bare).collect()
        # Beside a description of its own, a word such as Balance is the payment's type or source.
        is_described = matches(self._cells.descriptions, r"\p{L}") & ~matches(self._cells.descriptions, HEADING)
        is_labelled_first = matches(self._cells.labels, LABEL_OR_WORD) | matches(self._cells.all, LABEL)
        suspects = suspects.filter(~(dated & priced & labelled & is_described & ~is_labelled_first))
        is_last = pl.col("position") == pl.col("position").filter(~pl.col("doubtful")).max().over("file")
        return suspects.filter(pl.col("doubtful") | is_last) if suspects.height else None

    def _frame(self, lines: Lines) -> pl.LazyFrame:
        chunk = lines.chunk
        rows = chunk.rows.rename(dict(zip(self._names, map(str, self._cells.all), strict=True)))
        return (
            rows.lazy()
            .with_row_index("position")
            .with_columns(
                file=pl.lit(0, pl.UInt32) if chunk.file is None else pl.Series(chunk.file, dtype=pl.UInt32),
                position=pl.col("position").cast(pl.Int64) + lines.start,
                unsplit=pl.lit(None, pl.String) if chunk.flaws is None else chunk.flaws["value"],
            )
        )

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
        position, cells = pl.col("position"), {n: cell_at(n) for n in self._cells.others}
        sums = {"count": pl.len(), **{f"filled {n}": matches([n], r"\S").sum() for n in cells}}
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
            currency=pl.coalesce(*(cell_at(n).str.strip_chars() for n in self._cells.currencies), pl.lit("")),
            **{f"amount {n}": _roughly(lines[str(n)]) for n in self._cells.amounts},
        )

    @cached
    def _sums(self) -> pl.DataFrame:
        columns = {"file", "position", *map(str, self._cells.amounts + self._cells.currencies)}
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
        numbers = (matches([n], IDENTIFIER) & matches([n], "[0-9]") for n in self._cells.labels)
        return suspects.with_columns(
            empty=~matches(self._cells.all, r"[^\s\x1a\x00]") & pl.col("unsplit").is_null(),
            numbered=pl.col("named") & pl.any_horizontal(False, *numbers),
        ).with_columns(skip=pl.col("empty") | self._cells.is_summary(), reject=False)

    def _judged(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """With `empty`, `skip` and `reject` for each suspect."""
        dated, priced, named, labelled, doubtful = map(pl.col, ("dated", "priced", "named", "labelled", "doubtful"))
        lines = self._at_sight(suspects)
        if lines["skip"].all():
            return lines

        position, numbered = pl.col("position"), pl.col("numbered")
        others_count = pl.col("count").fill_null(0) - (~doubtful).cast(pl.Int64)
        lacks = (
            ~matches([n], r"\S") & (pl.col(f"filled {n}").fill_null(0) == others_count) for n in self._cells.others
        )
        lines = lines.join(self._bodies, on="file", how="left", maintain_order="left").with_columns(
            lacks=pl.sum_horizontal(pl.lit(0), *lacks),  # How many of the cells that every payment has.
            above=(position < pl.col("first")).fill_null(False),
            below=(position >= pl.col("last")).fill_null(True),
            worded=dated & priced & labelled & ~named,
        )
        below, is_worded, has_label = pl.col("below"), pl.col("worded"), matches(self._cells.all, LABEL)
        is_outside, is_lacking = pl.col("above") | below, pl.col("lacks") > 0
        is_hollow = (pl.col("lacks") > pl.when(matches(self._cells.all, BALANCE)).then(0).otherwise(1)) & (
            others_count > 1
        )
        is_no_row = self._cells.is_remark() | self._cells.is_caption() | self._cells.repeats_balance()
        is_no_row |= is_worded & is_outside & (is_hollow | (has_label & (others_count > 0)))
        is_unpriced = is_outside & ~named & ~matches(self._cells.amounts, r"\S")
        is_no_row |= labelled & pl.when(dated).then(is_unpriced).otherwise(is_lacking & ~numbered)
        lines = lines.with_columns(skip=pl.col("skip") | is_no_row)
        if lines.select((doubtful & below & ~pl.col("skip")).any()).item():
            lines = lines.join(self._gaps, on="file", how="left", maintain_order="left")
            lines = lines.with_columns(skip=pl.col("skip") | self._cells.is_afterword())

        fewest = self._cells.fewest_rows_in_total()
        lines = lines.with_columns(fewest=pl.when(~pl.col("skip") & priced & (fewest <= others_count)).then(fewest))
        added = pl.lit(self._rows_added_up(lines) if lines["fewest"].is_not_null().any() else 0)
        adds_up = (pl.col("fewest") <= added).fill_null(False)
        is_total = pl.when(is_worded).then((added > 1) | below | is_lacking | has_label).otherwise(doubtful | is_hollow)
        lines = lines.with_columns(skip=pl.col("skip") | (adds_up & is_total))
        is_either = adds_up | (is_worded & (is_outside | is_lacking | has_label))
        return lines.with_columns(reject=~pl.col("skip") & is_either)

    def _without_others(self, lines: Lines, judged: pl.DataFrame) -> Chunk:
        chunk = lines.chunk
        cells = pl.concat_str([cell_at(n).fill_null("") for n in self._cells.all], separator=self._separator)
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


def _is_filled(cell: int) -> pl.Expr:
    return cell_at(cell).str.len_bytes().fill_null(0) > 0


def _roughly(text: pl.Series) -> pl.Series:
    """Amounts as floats, only to see whether a line adds up others. One like 1,234 counts as a whole number."""
    written = parse_amounts(text, 4)
    units = written["units"]
    if "comma_units" in written.columns:
        units = written["comma_units"].zip_with((written["comma_units"].abs() > units.abs()).fill_null(False), units)
    return units.fill_null(0) / 1e4
