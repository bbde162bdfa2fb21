"""Boils a table down to an outline: the lines that may be no rows, and the sums of the rows between them.

    date,text,amount
    01.03.,Algsaldo,100.00      Line      the first of its file
    02.03.,Shop,-15.00       \\
    ...                       > Stretch   9,990 rows, 5,000.00 in, 4,200.00 out
    29.03.,Client,30.00      /
    31.03.,Lõppsaldo,900.00     Line      among the last of its file

Polars does the work on every line. `summaries` then reads the outline, which is short.
"""

import csv
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars import col

from recon.connectors.base import Chunk
from recon.connectors.line_signs import (
    AMOUNT_LIKE,
    FIRM_LABEL,
    LABEL,
    WHOLE_LABEL,
    LineSigns,
    cell_at,
    matches,
)
from recon.errors import ReconError
from recon.parsing.text_amounts import Mark, parse_amounts

MAX_LINES_IN_DOUBT = 1_000_000
LAST_LINES = 6  # So many dated lines at the end of a file may be its totals and balances, whatever they are called.
_FEW_STRETCHES = 8

Parsed = dict[tuple[str, int], pl.DataFrame]


@dataclass(frozen=True)
class Lines:
    """Some lines of a table, split into cells of text. All of a table's chunks list the same files."""

    chunk: Chunk
    start: int  # The position of the first among all the table's lines.
    numbers: Callable[[], pl.Series]  # Each one's line in its file.
    all_cells: pl.Series | None = None  # Each one's cells as a list, where some have more than the header.
    listed: pl.DataFrame | None = None  # The `position` and `text` of lines that are made empty, to be skipped.


class Sums(tuple[int, ...]):
    """The number of rows, of credits and of debits; their sums as they are written; and each amount column's sum."""

    rows = property(operator.itemgetter(0))
    credit_rows = property(operator.itemgetter(1))
    debit_rows = property(operator.itemgetter(2))
    credits = property(operator.itemgetter(3))
    debits = property(operator.itemgetter(4))
    columns = property(operator.itemgetter(slice(5, None)))

    @classmethod
    def of_nothing(cls, signs: LineSigns) -> "Sums":
        return cls([0] * (5 + len(signs.amounts)))

    def plus(self, other: "Sums") -> "Sums":
        return Sums(map(operator.add, self, other))

    def minus(self, other: "Sums") -> "Sums":
        return Sums(map(operator.sub, self, other))


class Stretch(NamedTuple):
    """Neighbouring rows of one currency."""

    position: int
    currency: str
    sums: Sums
    first_amount: int
    first_balance: int | None
    last_balance: int | None


@dataclass
class Line:
    """A line that may be no row. Its figures are in units of the run's scale."""

    position: int  # A title, which stands above the header, has a negative one.
    cells: list[str]
    figures: dict[int, int]  # By the position of their cells.
    label: str | None  # The cell that reads like a total or a balance.
    is_whole_label: bool
    is_firm_label: bool
    sums: Sums
    currency: str = ""
    text: str = ""
    is_dated: bool = False
    is_priced: bool = False
    is_named: bool = False
    is_numbered: bool = False
    is_damaged: bool = False  # It looks like a payment that is not split into the right cells.
    rows_of_day: int = 0  # If its amount is the sum of the lines above it that have its date: how many those are.


@dataclass
class Outline:
    """One file."""

    entries: list[Line | Stretch] = field(default_factory=list)
    rows: int = 0  # The lines that have a date and an amount.
    days: int = 0  # How many runs of one date they form.
    filled: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # How many of them fill each cell.


def frame_lines(lines: Lines, signs: LineSigns) -> pl.DataFrame:
    """Give the cells by position, with each line's `position` in the table and its `file` in the chunk."""
    chunk = lines.chunk
    cells = chunk.rows.rename(dict(zip(signs.names, map(str, signs.all), strict=True)))
    return cells.with_columns(
        position=pl.int_range(lines.start, lines.start + cells.height),
        file=pl.lit(0, pl.UInt32) if chunk.file is None else pl.Series(chunk.file, dtype=pl.UInt32),
        unsplit=pl.lit(None, pl.String) if chunk.malformed_lines is None else chunk.malformed_lines["value"],
    )


def find_odd_lines(frame: pl.DataFrame, signs: LineSigns) -> pl.DataFrame:
    """Give the `position` of each line that is not plainly a row, and its `kind`.

    | Kind      | The line                                                                 |
    | --------- | ------------------------------------------------------------------------ |
    | `empty`   | is blank                                                                 |
    | `remark`  | has only text, and no id or label                                        |
    | `doubt`   | lacks a date or an amount, or has a label in place of an id              |
    | `unnamed` | has a date, an amount and no id with a digit: only arithmetic can tell   |
    """
    is_plain = frame.lazy().select(signs.is_plain_payment()).collect().to_series()
    frame = frame.filter(~is_plain) if is_plain.any() else frame
    if frame.is_empty():
        return pl.DataFrame(schema={"position": pl.Int64, "kind": _KIND})
    frame = frame.with_columns(is_full=signs.is_dated() & signs.is_priced(), is_named=signs.is_named())
    frame = frame.filter(~(col("is_full") & col("is_named") & signs.has_digit_in_name()))
    frame = frame.with_columns(is_labelled=signs.is_labelled())
    is_unnamed = col("is_full") & (col("is_named") | ~col("is_labelled"))
    is_whole = col("unsplit").is_null()
    is_remark = signs.is_remark() & is_whole & ~col("is_labelled") & ~signs.is_numbered() & ~signs.is_unsplit()
    kind = (
        pl.when(signs.is_empty() & is_whole)
        .then(pl.lit("empty"))
        .when(is_remark)
        .then(pl.lit("remark"))
        .when(col("is_full") & signs.is_described())
        .then(pl.lit("unnamed"))
        .otherwise(pl.lit("doubt"))
    )
    unnamed = frame.select("position", kind=pl.lit("unnamed", _KIND)).filter(frame.select(is_unnamed).to_series())
    if unnamed.height == frame.height:
        return unnamed
    return pl.concat([unnamed, frame.filter(~is_unnamed).select("position", kind=kind.cast(_KIND))])


_KIND = pl.Enum(["empty", "remark", "doubt", "unnamed"])


class Outliner:
    """Makes the outline of each file of a table, reading amounts such as 1,234 under one decimal mark."""

    def __init__(self, signs: LineSigns, separator: str, mark: Mark, learned: Collection[str] = ()) -> None:
        """`learned` are lines known to be totals, each as its file's index, a space and its `LineSigns.text`."""
        self._signs, self._separator, self._mark, self._learned = signs, separator, mark, learned
        self.outlines: dict[int, Outline] = defaultdict(Outline)
        self.is_ambiguous = False  # Whether the other mark would give other figures.
        self.votes: dict[int, int] = defaultdict(int)  # By file: cells that need a point, less those for a comma.
        self._decimals, self._lines_in_doubt = signs.options.scale - signs.options.minor_digits, 0
        self._last_day: tuple[Any, ...] = (None, None, 0, 0)  # Its file and date, and its sum and lines so far.

    def add(self, lines: Lines, frame: pl.DataFrame, odd: pl.DataFrame, parsed: Parsed, has_unnamed: bool) -> None:
        """Take in the next lines, as `frame_lines` and `find_odd_lines` give them, and note their amounts in `parsed`.

        `has_unnamed` is false if no line of the whole table is of that kind.
        """
        self._add_titles(lines.chunk)
        kinds = pl.Series("kind", dtype=_KIND).clear(frame.height).scatter(odd["position"] - lines.start, odd["kind"])
        if frame.height:
            frame = self._add_amounts(frame.hstack([kinds]), parsed)
        if odd["kind"].is_in(["empty", "remark"]).any():
            frame = frame.filter(~col("kind").is_in(["empty", "remark"]).fill_null(False))
        if frame.is_empty():
            return
        # Columns are added with `hstack`, since `with_columns` would first copy all the text into one piece.
        frame = frame.hstack([frame["kind"].ne_missing("doubt").alias("is_row")])
        is_suspect, rows_of_day = ~frame["is_row"], np.zeros(frame.height, np.int32)
        if has_unnamed:
            is_suspect |= frame["kind"].eq_missing("unnamed") & self._pick_unnamed(frame, rows_of_day)
        frame = frame.hstack([is_suspect.alias("is_suspect"), pl.Series("rows_of_day", rows_of_day)])
        self._count_cells(frame)
        suspects = frame[is_suspect.arg_true()]
        self._lines_in_doubt += suspects.height
        if self._lines_in_doubt > MAX_LINES_IN_DOUBT:
            raise ReconError(
                f"{lines.chunk.files[0]} has more than {MAX_LINES_IN_DOUBT:,} lines that lack a date or an amount, or "
                "that read like totals. Check the columns that the feed names."
            )
        entries: list[tuple[int, Line | Stretch]] = [*self._make_lines(suspects), *self._make_stretches(frame)]
        for file, entry in sorted(entries, key=lambda pair: pair[1].position):
            self.outlines[file].entries.append(entry)

    def _read(self, text: pl.Series) -> pl.Series:
        return self._take_mark(parse_amounts(text, self._decimals))["units"]

    def _take_mark(self, parsed: pl.DataFrame, file: pl.Series | None = None) -> pl.DataFrame:
        """Read amounts under the outline's mark. With each one's `file`, they also vote on the mark."""
        if "comma_units" in parsed.columns:
            self.is_ambiguous = True
            if self._mark == Mark.COMMA:
                parsed = parsed.with_columns(units=pl.coalesce("comma_units", "units"))
        if file is not None:
            mark = parsed["mark"].fill_null(0).to_numpy()
            votes = (mark == Mark.POINT).view(np.int8) - (mark == Mark.COMMA).view(np.int8)
            tally = (
                [np.count_nonzero(votes > 0) - np.count_nonzero(votes < 0)]
                if file[0] == file[-1]
                else np.bincount(file.to_numpy() - file[0], votes)
            )
            for index, count in enumerate(tally, file[0]):
                self.votes[index] += int(count)
        return parsed

    def _add_amounts(self, frame: pl.DataFrame, known: Parsed) -> pl.DataFrame:
        """Add each amount column in units, and the line's `credit` and `debit` as they are written."""
        signs, options = self._signs, self._signs.options
        parsed = {}
        for n in signs.amounts:
            if (key := (signs.names[n], self._decimals)) not in known:
                known[key] = parse_amounts(frame[str(n)], self._decimals)
            parsed[n] = self._take_mark(known[key], frame["file"])
        amounts = {n: each["units"].fill_null(0).alias(f"amount {n}") for n, each in parsed.items()}
        amount, first = amounts[signs.amounts[0]], parsed[signs.amounts[0]]
        if signs.credits or signs.debits:
            credit, debit = (amounts[it[0]] if it else amount * 0 for it in (signs.credits, signs.debits))
        else:
            if signs.directions:
                word = frame[str(signs.directions[0])].str.strip_chars().str.to_lowercase()
                credit = amount.set(word.is_in(options.debit_words).fill_null(False), 0)
            elif options.unmarked == "debit":
                credit = amount.set(first["direction"].ne_missing(1), 0) if "direction" in first.columns else amount * 0
            else:
                credit = amount.clip(0)
            debit = amount - credit
        return frame.hstack([*amounts.values(), credit.alias("credit"), debit.alias("debit")])

    def _pick_unnamed(self, frame: pl.DataFrame, rows_of_day: np.ndarray) -> pl.Series:
        """Mark the rows that start or end a file, or that add up their day. For those, fill in `rows_of_day`."""
        rows = frame["file", "credit", "debit", *map(str, self._signs.dates[:1])]
        rows = rows if frame["is_row"].all() else rows.filter(frame["is_row"])
        index, file = frame["is_row"].arg_true().to_numpy(), rows["file"].to_numpy()
        ends = np.flatnonzero(np.r_[file[1:] != file[:-1], True]) + 1
        near_ends = np.r_[0, ends, (ends[:, None] - np.arange(1, LAST_LINES + 1)).ravel()]
        is_picked = np.zeros(frame.height, bool)
        is_picked[index[near_ends[(near_ends >= 0) & (near_ends < len(index))]]] = True
        if rows.height and self._signs.dates:
            found, counts = self._find_day_totals(rows)
            rows_of_day[index[found]] = counts
            is_picked |= rows_of_day > 0
        if self._learned:
            text = pl.concat_str("file", self._signs.text(), separator=" ")
            is_picked |= frame.select(text.is_in(list(self._learned))).to_series().to_numpy()
        return pl.Series(is_picked)

    def _find_day_totals(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows that equal the sum of those above them with the same date, and count those."""
        file, day = rows["file"], rows[str(self._signs.dates[0])]
        last_file, last_day, carried_sum, carried_rows = self._last_day
        is_first = (file.ne_missing(file.shift(fill_value=last_file)) | day.ne_missing(day.shift())).to_numpy().copy()
        is_first[0] = (file[0], day[0]) != (last_file, last_day)
        for index, count in file.filter(is_first).value_counts().iter_rows():
            self.outlines[index].days += count
        amount = (rows["credit"] + rows["debit"]).to_numpy()
        before = np.cumsum(amount) - amount
        starts = np.flatnonzero(is_first)
        bases = np.r_[-carried_sum, before[starts]]
        day_sum = before - np.repeat(bases, np.diff(np.r_[0, starts, len(amount)]))
        starts = np.r_[-carried_rows, starts]
        self._last_day = (file[-1], day[-1], (day_sum[-1:] + amount[-1:])[0], len(amount) - starts[-1])
        found = np.flatnonzero((day_sum == amount) & (amount != 0))
        return found, found - starts[np.searchsorted(starts, found, "right") - 1]

    def _count_cells(self, frame: pl.DataFrame) -> None:
        is_row, others = frame["is_row"], self._signs.others
        filled = [(frame[str(n)].str.len_bytes() > 0) & is_row for n in others]
        marks = pl.DataFrame([frame["file"], is_row, *filled])
        for file, rows, *counts in _aggregate(marks, ["file"], [pl.exclude("file").sum()]).iter_rows():
            self.outlines[file].rows += rows
            for position, count in zip(others, counts, strict=True):
                self.outlines[file].filled[position] += count

    def _currency(self) -> pl.Expr:
        return (cell_at(self._signs.currencies[0]) if self._signs.currencies else pl.lit(None, pl.String)).alias(
            "currency"
        )

    def _summed(self) -> list[str]:
        return ["credit", "debit", *(f"amount {n}" for n in self._signs.amounts)]

    def _make_stretches(self, frame: pl.DataFrame) -> Iterator[tuple[int, Stretch]]:
        signs, nothing = self._signs, pl.Series(dtype=pl.Null).clear(frame.height)
        currency, balance = (frame[str(it[0])] if it else nothing for it in (signs.currencies, signs.balances))
        rows = frame["file", "position", "is_suspect", *self._summed()]
        rows = rows.hstack([currency.alias("currency"), balance.alias("balance")])
        amounts = col(self._summed()[2:])
        largest = max(
            rows[self._summed()[2:]]
            .select(pl.max_horizontal(amounts.max()), least=-pl.min_horizontal(amounts.min()))
            .row(0)
        )
        values = [
            col("position").first(),
            (col("credit").first() + col("debit").first()).alias("first_amount"),
            col("balance").first().alias("first"),
            col("balance").last(ignore_nulls=True).alias("last"),
            pl.len(),
            (col("credit", "debit") != 0).sum().name.suffix(" rows"),
            col(self._summed()).cast(pl.Int64 if largest * rows.height < 2**63 else pl.Int128).sum(),
        ]
        cuts = [-1, *rows["is_suspect"].arg_true().head(_FEW_STRETCHES), rows.height]
        if len(cuts) > _FEW_STRETCHES:
            rows = rows.with_columns(part=col("is_suspect").cum_sum()).filter(~col("is_suspect"))
            parts = [_aggregate(rows, ["file", "part", "currency"], values).drop("part")] if rows.height else []
        else:  # Slices are much quicker than groups.
            slices = (rows[start + 1 : end] for start, end in itertools.pairwise(cuts) if end > start + 1)
            parts = [_aggregate(each, ["file", "currency"], values) for each in slices]
        if not parts:
            return
        found = pl.concat(parts)
        if self._signs.balances:
            found = found.with_columns(self._read(found[name]).alias(name) for name in ("first", "last"))
        for file, currency, position, amount, first, last, *sums in found.iter_rows():
            yield file, Stretch(position, (currency or "").strip().upper(), Sums(sums), amount, first, last)

    def _make_lines(self, suspects: pl.DataFrame) -> Iterator[tuple[int, Line]]:
        if suspects.is_empty():
            return
        signs = self._signs
        label = pl.when(col("is_row")).then(None).otherwise(signs.label())
        is_shifted = col("unsplit").is_not_null() & signs.has_any_date()
        facts = suspects.select(
            self._currency().str.strip_chars().str.to_uppercase().fill_null(""),
            "rows_of_day",
            text=signs.text(),
            is_dated=signs.is_dated(),
            is_priced=signs.is_priced(),
            is_named=signs.is_named(),
            is_numbered=signs.is_named() & signs.is_numbered(),
            is_damaged=signs.is_unsplit() | is_shifted,
        )
        cells = suspects.select(pl.concat_list(cell_at(n).fill_null("") for n in signs.all)).to_series()
        described = self._describe(cells, suspects.select(label).to_series())
        sums = suspects.select("file", "position", *self._summed()).iter_rows()
        for (file, position, *own), parts, named in zip(sums, described, facts.iter_rows(named=True), strict=True):
            yield file, Line(position, *parts, Sums((1, int(own[0] != 0), int(own[1] != 0), *own)), **named)

    def _add_titles(self, chunk: Chunk) -> None:
        titles = chunk.skipped.filter(col("text").str.contains("[0-9]"))
        if titles.is_empty():
            return
        cells = pl.Series([_split_title(text, self._separator) for text in titles["text"]], dtype=pl.List(pl.String))
        labels = cells.list.eval(pl.element().filter(pl.element().str.contains(LABEL))).list.first()
        files = {name: index for index, name in enumerate(chunk.files)}
        nothing = Sums.of_nothing(self._signs)
        for (file, number, _), parts in zip(titles.iter_rows(), self._describe(cells, labels), strict=True):
            self.outlines[files[file]].entries.append(Line(-number, *parts, nothing))

    def _describe(
        self, cells: pl.Series, labels: pl.Series
    ) -> Iterable[tuple[list[str], dict[int, int], str | None, bool, bool]]:
        """Give each line's cells, figures and label, and what kind of label that is."""
        flat = cells.list.eval(pl.element().str.strip_chars())
        text = flat.explode().to_frame("0").select(pl.when(matches([0], AMOUNT_LIKE)).then(cell_at(0))).to_series()
        units = iter(self._read(text).to_list())
        kinds = (labels.str.contains(pattern).fill_null(False) for pattern in (WHOLE_LABEL, FIRM_LABEL))
        for own, label, is_whole, is_firm in zip(flat.to_list(), labels, *kinds, strict=True):
            figures = {n: value for n, value in zip(range(len(own)), units, strict=False) if value is not None}
            yield own, figures, label, is_whole, is_firm


def _split_title(text: str, separator: str) -> list[str]:
    """Split a title into cells. `Opening balance: 5.00` is two."""
    cells = next(csv.reader([text.replace("\r", " ").replace("\n", " ")], delimiter=separator))
    return [part for cell in cells for part in cell.split(": ")]


def _aggregate(frame: pl.DataFrame, keys: list[str], values: list[pl.Expr]) -> pl.DataFrame:
    """Group rows, quickly where most keys have one value."""
    varying = [key for key in keys if frame[key].ne_missing(frame[key][:1]).any()]
    constant = [pl.lit(frame[key][0], frame[key].dtype).alias(key) for key in keys if key not in varying]
    frame = frame[[name for name in frame.columns if name in varying or name not in keys]]
    found = frame.group_by(varying).agg(values) if varying else frame.select(values)
    return found.with_columns(constant).select(*keys, pl.exclude(keys))
