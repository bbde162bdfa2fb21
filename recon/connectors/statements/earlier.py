"""Reads new statement files beside those that a store has read before, and finds what they change.

Which entries are rows depends on all the files of an account and day. So those files are judged twice, without the new
ones and with them, and the store is told the difference:

| An earlier file's entry       | Is                                                       |
| ----------------------------- | -------------------------------------------------------- |
| Is read both times, as one id | Left alone                                               |
| Is read only now              | Delivered, with the rows of the new files                |
| Was read, and is no longer    | **Retracted**: withdrawn, unless its id is delivered now |
| Is read under another id now  | Both                                                     |
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, Protocol

import polars as pl
from polars import col

from recon.connectors.statements.collect import Collection
from recon.connectors.statements.identity import Judged, find_replaced, make_ids
from recon.connectors.statements.model import Statement


class Span(NamedTuple):
    """The days of an account on which a file has a say."""

    account: str
    first_day: date
    last_day: date


class Source(NamedTuple):
    """A statement file, or a member of an archive."""

    name: str
    path: str  # Where it can be read.
    origin: str  # The delivered file that it is, or is in. Files are read in this order, and then by age.
    age: int  # 0 for a new file, 1 for the version of its origin that was read last, and 2 for any before that.


@dataclass(frozen=True)
class Outcome:
    """What new files do to the earlier ones."""

    retracted: pl.DataFrame = field(default_factory=pl.DataFrame)  # Rows.
    exported_anew: AbstractSet[str] = frozenset()  # The origins whose last version no longer counts.
    corrected: Sequence[tuple[str, Statement]] = ()  # Statements whose day is corrected or deleted, with their origins.


class StatementMemory(Protocol):
    """What a store does for the reading of its statement files. The files may be read more than once."""

    def begin(self) -> None:
        """Forget the new files of any reading before."""

    def keep(self, delivered: str, name: str, path: str) -> Source:
        """Take a copy of a new file, which is or is in the one at `delivered`."""

    def recall(self, spans: Sequence[tuple[Source, Sequence[Span]]]) -> list[Source]:
        """Note the spans of the new files, and return the earlier files that have a say in any of them."""

    def is_unchanged(self, origin: str) -> bool:
        """Say whether a delivered file has the bytes that it had."""

    def conclude(self, outcome: Outcome) -> None:
        """Note what the new files have done to the earlier ones."""


def find_spans(collection: Collection) -> list[list[Span]]:
    """Return each file's spans. One that cancels an entry by its reference does not say when that was."""
    days: list[dict[str, list[date]]] = [defaultdict(list) for _ in collection.files]
    for it in collection.statements:
        own = (
            [date.min, date.max] if it.cancelled_references else filter(None, [it.day, it.closing and it.closing.date])
        )
        days[it.file][it.account_key] += own
    both = (col("date"), pl.when("marks_by_value_date").then("value_date"))
    for block in collection.blocks():
        ends = block.group_by("file", "account_key").agg(
            first=pl.min_horizontal(both).min(), last=pl.max_horizontal(both).max()
        )
        for file, account, first, last in ends.iter_rows():
            days[file][account] += [first, last]
    return [[Span(key, min(its), max(its)) for key, its in file.items() if key and its] for file in days]


@dataclass(frozen=True)
class Reading:
    """New files among earlier ones. `sources` has a line for each file of the collection."""

    collection: Collection
    sources: Sequence[Source]
    spans: Sequence[Span]  # Those of the new files.

    def compare(self, memory: StatementMemory, columns: Sequence[str]) -> tuple[Judged, pl.Expr]:
        """Tell the store what is retracted. Return the files that count now, and a mark for the entries to deliver."""
        anew = self._find_exported_anew(memory)
        new = [index for index, it in enumerate(self.sources) if it.age == 0]
        earlier = [index for index, it in enumerate(self.sources) if it.age > 0]
        # What a file loses when it is exported anew is judged by the store, as for a file of any other format.
        staying = [index for index in earlier if self.sources[index].age > 1 or self.sources[index].origin not in anew]
        before, after = Judged(self.collection.select(earlier)), Judged(self.collection.select([*staying, *new]))
        changed = pl.concat(_list_verdicts(it, staying) for it in (before, after)).unique(keep="none")["entry"]
        is_changed = col("entry").is_in(changed.implode())
        retracted = [it.filter(is_changed, col("why_skipped").is_null()) for it in before.blocks()]
        rows = [it.with_columns(id=make_ids()).select(columns) for it in retracted]
        replaced = find_replaced(after.collection.statements)
        corrected = [(self.sources[it.file].origin, it) for it in replaced if it.file in staying]
        memory.conclude(Outcome(pl.concat(rows) if rows else pl.DataFrame(), anew, corrected))
        # A file that is exported anew may have lost rows to other files. Those must come too, or they would be missed.
        return after, col("file").is_in(new) | is_changed | (self._is_in_spans() if anew else False)

    def _find_exported_anew(self, memory: StatementMemory) -> set[str]:
        """Return the origins that still have some of their entries. The others bring a new file under an old name."""
        anew = set()
        for origin in {it.origin for it in self.sources if it.age == 0}:
            old, new = ([n for n, it in enumerate(self.sources) if (it.origin, it.age) == (origin, a)] for a in (1, 0))
            if old and (memory.is_unchanged(origin) or self._share_an_entry(old, new)):
                anew.add(origin)
        return anew

    def _share_an_entry(self, old: list[int], new: list[int]) -> bool:
        """Equal entries on a statement's two pages are not shared, since together they get different ids."""
        ids = [it.select("file", id=make_ids()) for it in Judged(self.collection.select([*old, *new])).blocks()]
        is_old = col("file").is_in(old)
        is_shared = col("id").filter(is_old).is_in(col("id").filter(~is_old).implode())
        return bool(ids) and pl.concat(ids).select(is_shared.any()).item()

    def _is_in_spans(self) -> pl.Expr:
        ends: dict[str, list[date]] = defaultdict(list)
        for account, *days in self.spans:
            ends[account] += days
        first, last = ({account: pick(days) for account, days in ends.items()} for pick in (min, max))
        start, end = (col("account_key").replace_strict(it, default=None, return_dtype=pl.Date) for it in (first, last))
        return col("mark_day").is_between(start, end).fill_null(False)


def _list_verdicts(judged: Judged, files: Sequence[int]) -> pl.DataFrame:
    """Return the entries of some files that are not simply read as the first of their kind, with their number or 0."""

    def list_odd() -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema={"entry": pl.Int64, "nth": pl.UInt32})
        for block in judged.blocks():
            nth = pl.when(col("why_skipped").is_null()).then(col("nth").fill_null(1)).otherwise(0).cast(pl.UInt32)
            yield block.filter(col("file").is_in(files), nth != 1, part=1).select("entry", nth=nth)

    return pl.concat(list_odd())
