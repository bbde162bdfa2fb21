"""Takes the lines that are no rows out of a table's chunks, and adds the figures that they state."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import polars as pl
from polars import col

from recon.connectors.base import IN_DOUBT, STATED, UNDECIDED, Chunk, ParsedAmounts, ReadOptions, no_malformed_lines
from recon.connectors.footers.lines import Lines, find_odd_lines, frame_lines
from recon.connectors.footers.outline import Outliner
from recon.connectors.footers.sections import Sections
from recon.connectors.footers.traits import LineTraits
from recon.connectors.footers.verdicts import Reading, Verdict, find_day_totals, judge_file
from recon.parallel import cached
from recon.parsing.text_amounts import MARKS, Mark
from recon.parsing.words import WHOLE_CURRENCIES

_REASONS = {Verdict.IN_DOUBT: IN_DOUBT, Verdict.UNDECIDED: UNDECIDED}


def skip_other_lines(
    lines: Callable[[], Iterable[Lines]], options: ReadOptions, names: Sequence[str], separator: str
) -> Iterator[Chunk]:
    """Yield a table's chunks with only their rows. The other lines are listed as skipped, joined by `separator`.

    The table is the files of one layout, whose columns are `names`. `lines` goes through it from the start, and is
    called again only if some line is in doubt.
    """
    return _Table(lines, LineTraits(options, names), separator).chunks()


class _Examined(NamedTuple):
    lines: Lines
    frame: pl.DataFrame
    odd: pl.DataFrame
    parsed: ParsedAmounts  # The outliner fills it.


class _Judgement(NamedTuple):
    verdicts: pl.DataFrame  # The `position` of each line that is no plain row, and the `reason` if it is rejected.
    stated: pl.DataFrame  # As STATED, with each figure's `position` in place of its line.
    marks: dict[str, str]  # The decimal mark of each file in which only one makes the figures add up.


class _Table:
    def __init__(self, lines: Callable[[], Iterable[Lines]], traits: LineTraits, separator: str) -> None:
        self._lines, self._traits, self._separator = lines, traits, separator
        self._only: _Examined | None = None
        self._files: Sequence[str] = ()

    def chunks(self) -> Iterator[Chunk]:
        if not self._traits.amounts:
            yield from (lines.chunk for lines in self._lines())
            return
        is_judged = False
        for lines, frame, odd, parsed in self._examine():
            self._files = lines.chunk.files
            needs_judging = odd["kind"].is_in(["doubt", "unnamed"]).any() or lines.chunk.skipped.height
            chunk = dataclasses.replace(lines.chunk, line_numbers=lines.numbers)
            if needs_judging or is_judged:
                chunk = self._add_stated(chunk, lines, is_first=not is_judged)
                chunk, is_judged = dataclasses.replace(chunk, parsed=dict(parsed)), True
            gone = odd.filter(col("kind").is_in(["empty", "remark"]))
            verdicts = gone.select("position", reason=pl.lit(None, pl.String), is_listed=col("kind") != "empty")
            if is_judged:
                is_here = col("position").is_between(lines.start, lines.start + frame.height - 1)
                verdicts = pl.concat([verdicts, self._judgement.verdicts.filter(is_here).with_columns(is_listed=True)])
            yield self._apply(chunk, lines, frame, verdicts.sort("position")) if verdicts.height else chunk

    def _examine(self) -> Iterator[_Examined]:
        """Go through the table. A table that comes in one piece is examined only once."""
        if self._only is not None:
            yield self._only
            return
        pieces, sections = iter(self._lines()), Sections(self._traits, self._separator)
        ahead = list(itertools.islice(pieces, 2))
        for lines in itertools.chain(ahead, pieces):
            examined = self._look_at(lines)
            if (aligned := sections.align(lines, examined.frame, examined.odd)) is not lines:
                examined = self._look_at(aligned)
            self._only = examined if len(ahead) == 1 else None
            yield examined

    def _look_at(self, lines: Lines) -> _Examined:
        frame = frame_lines(lines, self._traits)
        return _Examined(lines, frame, find_odd_lines(frame, self._traits), {})

    def _read_files(self, mark: Mark, learned: Collection[str] = ()) -> tuple[Outliner, dict[int, Reading]]:
        outliner = Outliner(self._traits, self._separator, mark, learned)
        has_unnamed = self._only is None or (self._only.odd["kind"] == "unnamed").any()
        for examined in self._examine():
            outliner.add(*examined, has_unnamed)
        day_totals = {file: find_day_totals(outline) for file, outline in outliner.outlines.items()}
        if not learned and any(day_totals.values()):  # Their like that do not add up are still hidden in stretches.
            return self._read_files(mark, [f"{file} {text}" for file, texts in day_totals.items() for text in texts])
        return outliner, {
            file: judge_file(it, self._traits, day_totals[file]) for file, it in outliner.outlines.items()
        }

    @cached
    def _judgement(self) -> _Judgement:
        """Judge every file. Where figures such as 1,234 fit both marks, its other amounts or its sums say which."""
        given = self._traits.options.decimal_mark
        outliner, readings = self._read_files(MARKS[given or "."])
        marks = {}
        if given is None and outliner.is_ambiguous:
            for file, other in self._read_files(Mark.COMMA)[1].items():
                lead = outliner.votes[file] or len(readings[file].proofs) - len(other.proofs)
                if lead and not outliner.votes[file]:
                    marks[self._files[file]] = "," if lead < 0 else "."
                if not lead and self._has_no_decimals(other):  # The mark sets off thousands.
                    lead = sum(map(abs, readings[file].tally.sums[""])) - sum(map(abs, other.tally.sums[""]))
                readings[file] = other if lead < 0 else readings[file]
        verdicts = [
            (position, _REASONS.get(verdict))
            for reading in readings.values()
            for position, verdict in reading.verdicts.items()
            if verdict != Verdict.ROW and position >= 0
        ]
        schema = {"position": pl.Int64, "reason": pl.String}
        return _Judgement(pl.DataFrame(verdicts, schema, orient="row"), self._list_stated(readings), marks)

    def _has_no_decimals(self, reading: Reading) -> bool:
        currencies = {*reading.tally.sums, (self._traits.options.currency_code or "").upper()}
        return not currencies.isdisjoint(WHOLE_CURRENCIES)

    def _list_stated(self, readings: dict[int, Reading]) -> pl.DataFrame:
        def spell(value: int | None, figure: str) -> str | None:
            exponent = 0 if figure == "count" else -self._traits.options.scale
            return None if value is None else f"{Decimal(f'{value}E{exponent}'):f}"

        rows = []
        for file, reading in sorted(readings.items()):
            statements: dict[object, int] = {}
            currencies = [currency for currency in reading.tally.sums if currency]
            for position, figure, stated, found, currency, first_row, count in reading.figures:
                currency = currency or (currencies[0] if len(currencies) == 1 else "")
                statement = statements.setdefault((currency, first_row, count), len(statements))
                where = (self._files[file], statement, None, currency or None, None, first_row, count)
                rows.append((*where, figure, position, None, spell(stated, figure), spell(found, figure)))
        return pl.DataFrame(rows, STATED, orient="row").rename({"line": "position"})

    def _add_stated(self, chunk: Chunk, lines: Lines, is_first: bool) -> Chunk:
        """Give the chunk the figures on its own lines. With the first, say where all the statements lie."""
        stated, position = self._judgement.stated, col("position")
        is_here = position.is_between(lines.start, lines.start + chunk.rows.height - 1)
        here = stated.filter(is_here | ((position < 0) & is_first))
        if here.height:
            index = (here["position"] - lines.start).clip(0)
            numbers = lines.numbers().gather(index) if chunk.rows.height else index
            here = here.with_columns(position=pl.when(position < 0).then(-position).otherwise(numbers))
        if is_first:
            places = stated.filter(col("found").is_null()).with_columns(figure=pl.lit(None, pl.String))
            here = pl.concat([here, places])
        return dataclasses.replace(chunk, stated=here.rename({"position": "line"}), marks=self._judgement.marks)

    def _apply(self, chunk: Chunk, lines: Lines, frame: pl.DataFrame, verdicts: pl.DataFrame) -> Chunk:
        """Take the skipped lines out of the chunk and list them, and mark those in doubt as malformed."""
        index = verdicts["position"] - lines.start
        verdicts = verdicts.hstack(frame[index].select(text=self._traits.as_written(self._separator))).with_columns(
            index=index
        )
        if lines.listed is not None:
            verdicts = verdicts.update(lines.listed.with_columns(is_listed=True), on="position")
        if (in_doubt := verdicts.drop_nulls("reason")).height:
            value, reason = (
                no_malformed_lines(frame.height) if chunk.malformed_lines is None else chunk.malformed_lines.clone()
            )
            in_doubt = in_doubt.filter(reason.gather(in_doubt["index"]).is_null())
            at = in_doubt["index"]
            marked = [value.scatter(at, in_doubt["text"]), reason.scatter(at, in_doubt["reason"])]
            chunk = dataclasses.replace(chunk, malformed_lines=pl.DataFrame(marked))
        gone = verdicts.filter(col("reason").is_null())
        listed = gone.filter("is_listed")
        return chunk.without_lines(gone["index"], listed["index"], listed["text"])
