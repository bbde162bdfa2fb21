"""Tells a table's rows from its other lines: footers, totals, balances and continuation lines.

`skip_other_lines` is the way in. A payment with a bad cell stays a row, and is rejected later. A line is skipped only
on positive signs that it is no payment, which stand in `line_signs`. Most lines are plainly payments. The others are
the suspects, and they gain these scratch columns as they are examined:

| Column              | Added by         | Holds                                                                |
| ------------------- | ---------------- | -------------------------------------------------------------------- |
| `0`, `1`, ...       | `_frame`         | The line's cells, by position                                        |
| `file`, `position`  | `_frame`         | Its file's index in the chunk, and its place among all the lines     |
| `unsplit`           | `_frame`         | Its whole text, if it has too many cells                             |
| `dated`, `priced`   | `_examine`       | Whether it has something like a date, and like an amount             |
| `named`             | `_examine`       | Whether it has an id or a reference that is no placeholder or label  |
| `labelled`          | `_examine`       | Whether a cell reads like `Closing balance` or `Total`               |
| `doubtful`          | `_examine`       | Whether it lacks a date or an amount, or is labelled and not named   |
| `empty`             | `_judge_alone`   | Whether all its cells are blank                                      |
| `numbered`          | `_judge_alone`   | Whether it is named, by an id or a reference with a digit            |
| `payments`          | `_payment_spans` | How many lines of its file are not doubtful: the payments            |
| `first`, `last`     | `_payment_spans` | The positions of the first payment and the last                      |
| `first N`, `last N` | `_payment_spans` | Their cells at position N                                            |
| `filled N`          | `_payment_spans` | How many payments fill the cell at position N                        |
| `above`, `below`    | `_place`         | Whether it stands before the first payment; at or after the last     |
| `lacks`             | `_place`         | How many cells it lacks that every other payment has                 |
| `worded`            | `_place`         | Whether only its label casts doubt on it                             |
| `gap`               | `_gaps`          | The position of the first empty line or total below the payments     |
| `min_rows`          | `_judge_by_sums` | How many rows it must add up to be a total; null if it cannot be one |
| `skip`, `reject`    | `_judge`         | The verdict                                                          |
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from recon.connectors.base import Chunk, ReadOptions, no_malformed_lines
from recon.connectors.line_signs import (
    AMOUNT_LIKE,
    BALANCE,
    HEADING,
    IDENTIFIER,
    LABEL,
    LABEL_OR_WORD,
    LineSigns,
    cell_at,
    matches,
)
from recon.parallel import cached
from recon.parsing.text_amounts import parse_amounts

_IN_DOUBT = "line reads like a total or a balance, not a payment; mend it or take it out"


@dataclass(frozen=True)
class Lines:
    """Some lines of a table, split into cells of text. All of a table's chunks list the same files."""

    chunk: Chunk
    start: int  # The position of the first among all the table's lines.
    numbers: Callable[[], pl.Series]  # Each one's line in its file.


def skip_other_lines(
    lines: Callable[[], Iterable[Lines]], options: ReadOptions, names: Sequence[str], separator: str
) -> Iterator[Chunk]:
    """Yield a table's chunks with only their rows. The other lines are listed as skipped, joined by `separator`.

    The table is the files of one layout, whose columns are `names`. `lines` goes through it from the start, and is
    called again only if some line is in doubt.
    """
    return _LineClassifier(lines, options, names, separator).chunks()


class _LineClassifier:
    def __init__(
        self, lines: Callable[[], Iterable[Lines]], options: ReadOptions, names: Sequence[str], separator: str
    ) -> None:
        self._lines, self._options, self._names, self._separator = lines, options, names, separator
        self._signs = LineSigns(options, names)
        self._last_examined: tuple[Lines, pl.DataFrame | None] | None = None

    def chunks(self) -> Iterator[Chunk]:
        for lines in self._lines():
            suspects = self._suspects(lines) if self._signs.amounts else None
            yield lines.chunk if suspects is None else self._apply_verdicts(lines, self._judge(suspects))

    def _suspects(self, lines: Lines) -> pl.DataFrame | None:
        """Give the lines that may be no payments, with what their own cells show. The last answer is kept."""
        if self._last_examined is None or self._last_examined[0] is not lines:
            self._last_examined = lines, self._examine(lines)
        return self._last_examined[1]

    def _examine(self, lines: Lines) -> pl.DataFrame | None:
        frame = self._frame(lines)
        if self._signs.identifiers and self._signs.dates:
            # Most rows start their date with a digit, and have one in their id. They need no closer look.
            day, label = cell_at(self._signs.dates[0]), cell_at(self._signs.identifiers[0])
            is_full = (
                (day >= "0") & (day < ":") & pl.any_horizontal(cell_at(n).is_not_null() for n in self._signs.amounts)
            )
            ends_in_digit = label.cast(pl.Binary).bin.get(-1, null_on_oob=True).is_between(ord("0"), ord("9"))
            if frame.select((is_full & ends_in_digit).all(ignore_nulls=False)).collect().item():
                return None
            for is_id in (ends_in_digit, label.str.contains("^[^ 0-9]*[0-9][^ ]*$")):  # The quicker test first.
                frame = frame.filter(~(is_full & is_id).fill_null(False)).collect().lazy()
        nothing = "|".join(re.sub(r"([.^$*+?()\[\]{}|\\])", r"\\\1", word) for word in self._options.placeholders)
        has_name = [
            matches([n], "[[:alnum:]]") & ~matches([n], rf"(?i)^\s*(?:{nothing})\s*$") for n in self._signs.identifiers
        ]
        names = (
            pl.when(has).then(~matches([n], LABEL_OR_WORD))
            for n, has in zip(self._signs.identifiers, has_name, strict=True)
        )
        frame = frame.with_columns(
            dated=self._signs.is_dated(),
            priced=matches(self._signs.amounts, AMOUNT_LIKE),
            named=pl.coalesce(*names, False),
            labelled=matches([n for n in self._signs.all if n not in self._signs.amounts], LABEL_OR_WORD),
        )
        dated, priced, named, labelled = map(pl.col, ("dated", "priced", "named", "labelled"))
        frame = frame.with_columns(doubtful=~dated | ~priced | (~named & labelled))
        # A total with a date and no label can only be the last of the rows.
        is_bare = ~pl.col("doubtful") & ~named & ~pl.all_horizontal(True, *map(_is_filled, self._signs.others))
        suspects = frame.filter(pl.col("doubtful") | is_bare).collect()
        # Beside a description of its own, a word such as Balance is the payment's type or source.
        is_described = matches(self._signs.descriptions, r"\p{L}") & ~matches(self._signs.descriptions, HEADING)
        is_labelled_first = matches(self._signs.identifiers, LABEL_OR_WORD) | matches(self._signs.all, LABEL)
        suspects = suspects.filter(~(dated & priced & labelled & is_described & ~is_labelled_first))
        is_last = pl.col("position") == pl.col("position").filter(~pl.col("doubtful")).max().over("file")
        return suspects.filter(pl.col("doubtful") | is_last) if suspects.height else None

    def _frame(self, lines: Lines) -> pl.LazyFrame:
        chunk = lines.chunk
        rows = chunk.rows.rename(dict(zip(self._names, map(str, self._signs.all), strict=True)))
        return (
            rows.lazy()
            .with_row_index("position")
            .with_columns(
                file=pl.lit(0, pl.UInt32) if chunk.file is None else pl.Series(chunk.file, dtype=pl.UInt32),
                position=pl.col("position").cast(pl.Int64) + lines.start,
                unsplit=pl.lit(None, pl.String) if chunk.malformed_lines is None else chunk.malformed_lines["value"],
            )
        )

    def _payments(self) -> Iterator[pl.LazyFrame]:
        """Go through the lines that are beyond doubt."""
        for lines in self._lines():
            frame, suspects = self._frame(lines), self._suspects(lines)
            if suspects is not None:
                frame = frame.filter(~pl.col("position").is_in(suspects.filter("doubtful")["position"].implode()))
            yield frame

    @cached
    def _payment_spans(self) -> pl.DataFrame:
        """For each file: where its payments start and end, how many fill each column, and the outer two's cells."""
        position, cells = pl.col("position"), {n: cell_at(n) for n in self._signs.others}
        sums = {"payments": pl.len(), **{f"filled {n}": matches([n], r"\S").sum() for n in cells}}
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
        """Give each line's amounts, with the groups that a total might be of."""
        return lines.select(
            "file",
            section=self._section_ends.search_sorted(lines["position"]),
            currency=pl.coalesce(*(cell_at(n).str.strip_chars() for n in self._signs.currencies), pl.lit("")),
            **{f"amount {n}": _parse_roughly(lines[str(n)]) for n in self._signs.amounts},
        )

    @cached
    def _sums(self) -> pl.DataFrame:
        columns = {"file", "position", *map(str, self._signs.amounts + self._signs.currencies)}
        parts = (self._figures(frame.select(columns).collect()).with_columns(rows=1) for frame in self._payments())
        return pl.concat(part.group_by("file", "section", "currency").sum() for part in parts)

    def _count_rows_added_up(self, lines: pl.DataFrame) -> pl.Series:
        """Count the rows that each line is the total of: its section's or, below the table, its currency's or all."""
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
                breaks = self._judge_alone(suspects).filter("skip").join(self._payment_spans, on="file")
                parts.append(breaks.filter(pl.col("position") > pl.col("last")).select("file", gap="position"))
        return pl.concat(parts).group_by("file").min()

    def _judge_alone(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """Skip the lines that need no comparing with the rest of their file."""
        numbers = (matches([n], IDENTIFIER) & matches([n], "[0-9]") for n in self._signs.identifiers)
        return suspects.with_columns(
            empty=~matches(self._signs.all, r"[^\s\x1a\x00]") & pl.col("unsplit").is_null(),
            numbered=pl.col("named") & pl.any_horizontal(False, *numbers),
        ).with_columns(skip=pl.col("empty") | self._signs.is_summary(), reject=False)

    def _judge(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """Give each suspect its verdict. The first row that fits decides.

        | The line                                                      | Example                  | Verdict |
        | ------------------------------------------------------------- | ------------------------ | ------- |
        | is empty, repeats the header, or is plainly a summary         | `,Closing balance,70.00` | skip    |
        | has neither a date nor an amount, nor the rest of a payment   | `,continued text,`       | skip    |
        | is a caption, a balance or an afterword outside the table     | `Printed by Ann,,`       | skip    |
        | adds up the rows above, and has another sign of a total       | `,,30.00`                | skip    |
        | adds up the rows above, and has no other sign                 | `2026-03-31,,30.00`      | reject  |
        | is `worded`, and is outside, lacks a cell or has a full label | `2026-03-31,Total,5.00`  | reject  |
        | is anything else                                              | `2026-03-02,Rent,`       | row     |
        """
        lines = self._judge_alone(suspects)
        if lines["skip"].all():
            return lines
        return self._judge_by_sums(self._judge_by_place(self._place(lines)))

    def _place(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add the columns that compare a line with the payments of its file."""
        position = pl.col("position")
        lacks = (
            ~matches([n], r"\S") & (pl.col(f"filled {n}").fill_null(0) == _count_other_payments())
            for n in self._signs.others
        )
        return lines.join(self._payment_spans, on="file", how="left", maintain_order="left").with_columns(
            lacks=pl.sum_horizontal(pl.lit(0), *lacks),
            above=(position < pl.col("first")).fill_null(False),
            below=(position >= pl.col("last")).fill_null(True),
            worded=pl.col("dated") & pl.col("priced") & pl.col("labelled") & ~pl.col("named"),
        )

    def _is_hollow(self) -> pl.Expr:
        """Whether a line lacks two cells that every payment has, or one if it says just `Balance`."""
        may_lack = pl.when(matches(self._signs.all, BALANCE)).then(0).otherwise(1)
        return (pl.col("lacks") > may_lack) & (_count_other_payments() > 1)

    def _judge_by_place(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Skip the lines that are no rows by where they stand and what they lack."""
        dated, named, labelled, numbered, below = map(pl.col, ("dated", "named", "labelled", "numbered", "below"))
        is_outside, has_label = pl.col("above") | below, matches(self._signs.all, LABEL)
        is_no_row = self._signs.is_remark() | self._signs.is_caption() | self._signs.repeats_balance()
        is_no_row |= pl.col("worded") & is_outside & (self._is_hollow() | (has_label & (_count_other_payments() > 0)))
        is_unpriced = is_outside & ~named & ~matches(self._signs.amounts, r"\S")
        is_no_row |= labelled & pl.when(dated).then(is_unpriced).otherwise((pl.col("lacks") > 0) & ~numbered)
        lines = lines.with_columns(skip=pl.col("skip") | is_no_row)
        if lines.select((pl.col("doubtful") & below & ~pl.col("skip")).any()).item():
            lines = lines.join(self._gaps, on="file", how="left", maintain_order="left")
            lines = lines.with_columns(skip=pl.col("skip") | self._signs.is_afterword())
        return lines

    def _judge_by_sums(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Skip the lines that add up others, and reject those that may be a total as well as a payment."""
        skip, worded, below = map(pl.col, ("skip", "worded", "below"))
        min_rows = self._signs.min_rows_in_total()
        may_be_total = ~skip & pl.col("priced") & (min_rows <= _count_other_payments())
        lines = lines.with_columns(min_rows=pl.when(may_be_total).then(min_rows))
        added = pl.lit(self._count_rows_added_up(lines) if lines["min_rows"].is_not_null().any() else 0)
        adds_up = (pl.col("min_rows") <= added).fill_null(False)
        stands_out = below | (pl.col("lacks") > 0) | matches(self._signs.all, LABEL)
        is_total = pl.when(worded).then((added > 1) | stands_out).otherwise(pl.col("doubtful") | self._is_hollow())
        lines = lines.with_columns(skip=skip | (adds_up & is_total))
        return lines.with_columns(reject=~skip & (adds_up | (worded & (pl.col("above") | stands_out))))

    def _apply_verdicts(self, lines: Lines, judged: pl.DataFrame) -> Chunk:
        """Take the skipped lines out of the chunk and list them, and mark the rejected ones as malformed."""
        chunk = lines.chunk
        cells = pl.concat_str([cell_at(n).fill_null("") for n in self._signs.all], separator=self._separator)
        judged = judged.with_columns(
            index=pl.col("position") - lines.start,
            text=pl.coalesce("unsplit", cells.str.strip_chars_end(self._separator)),
        )
        if (in_doubt := judged.filter("reject")).height:
            value, reason = (
                no_malformed_lines(chunk.rows.height)
                if chunk.malformed_lines is None
                else chunk.malformed_lines.clone()
            )
            malformed_lines = [
                value.scatter(in_doubt["index"], in_doubt["text"]),
                reason.scatter(in_doubt["index"], _IN_DOUBT),
            ]
            chunk = dataclasses.replace(chunk, malformed_lines=pl.DataFrame(malformed_lines))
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
            malformed_lines=None if chunk.malformed_lines is None else chunk.malformed_lines.filter(is_kept),
        )


def _count_other_payments() -> pl.Expr:
    return pl.col("payments").fill_null(0) - (~pl.col("doubtful")).cast(pl.Int64)


def _is_filled(cell: int) -> pl.Expr:
    return cell_at(cell).str.len_bytes().fill_null(0) > 0


def _parse_roughly(text: pl.Series) -> pl.Series:
    """Read amounts as floats, only to see whether a line adds up others. One like 1,234 counts as whole."""
    parsed = parse_amounts(text, 4)
    units = parsed["units"]
    if "comma_units" in parsed.columns:
        units = parsed["comma_units"].zip_with((parsed["comma_units"].abs() > units.abs()).fill_null(False), units)
    return units.fill_null(0) / 1e4
