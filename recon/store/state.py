"""A store as it stood at one commit. The writer changes its own snapshot, and then commits that."""

import dataclasses
import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import polars as pl

from recon.errors import ReconError, first_line
from recon.parallel import parallel_map
from recon.results.config import FeedConfig, RunConfig
from recon.schema import SIDE, SIDES, Side
from recon.store.catalogue import Catalogue, load_shelves, save_shelves
from recon.store.index import LookupKeys
from recon.store.schema import PROVENANCE, STATUSES, Status, StoreSchema
from recon.store.segments import ADDRESS, SegmentedTable
from recon.store.totals import Totals

STATUS = pl.Enum(STATUSES)
_INDEXED: dict[Status, tuple[str, ...]] = {
    **dict.fromkeys(STATUSES, ("id", "key", "case_id")),
    "matched": ("id", "key", "match_id"),
    "rejected": ("id", "key"),
    "replaced": ("id",),
}
_APART = {"side": SIDE, "row": pl.Int64(), "group": pl.Int64()}
RATES = {"rule": pl.Int64(), **dict.fromkeys(("base", "quote", "rate", "date"), pl.String())}


@dataclass
class Metadata:
    """The small things that a store remembers, as JSON."""

    run: int = 0  # The last that was done.
    as_of: str | None = None
    next_row: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SIDES, 0))
    cases_open: int = 0
    revisit: list[int] = field(default_factory=list)  # Cases that a decision or a new rate left for the rules to try.
    meaning: dict[str, Any] = field(default_factory=dict)
    rules: list[dict[str, Any]] = field(default_factory=list)  # Without their rates.
    setups: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each side's `FeedSetup`.
    watermarks: dict[str, Any] = field(default_factory=dict)
    last_heard: dict[str, str] = field(default_factory=dict)  # The as-of day of each side's last news.


class StoreState:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.home = catalogue, catalogue.home
        self.facts, self.shape, self.totals = Metadata(), StoreSchema(), Totals()
        self.apart = pl.DataFrame(schema=_APART)  # The rows of undone matches.
        self.rates = pl.DataFrame(schema=RATES)  # Those of the last run, by the number of their rule.
        self._shelves = {
            (side, status): SegmentedTable(self.home, f"{side}-{status}", _INDEXED[status], {})
            for side in SIDES
            for status in STATUSES
        }
        with catalogue.transaction() as db:
            kept = dict(db.execute("SELECT name, value FROM facts"))
            load_shelves(db, self._shelves.values())
        try:
            if kept:
                self._restore(kept)
        except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise ReconError(f"{catalogue.path} is damaged: {first_line(error)}. Restore it from a backup.") from None

    def _restore(self, kept: dict[str, bytes]) -> None:
        self.facts = Metadata(**json.loads(kept.pop("facts")))
        frames = {name: pl.read_parquet(value) for name, value in kept.items()}
        rows = {side: dict(frames[f"{side} columns"].schema) for side in SIDES}
        meaning = self.facts.meaning
        self.shape = StoreSchema(meaning["scale"], meaning["by"], rows, dict(frames["evidence"].drop("row").schema))
        self.totals = Totals({name: frames[name] for name in Totals.NAMES if name in frames})
        self.apart, self.rates = frames["apart"], frames.get("rates", self.rates)

    @property
    def as_of(self) -> date:
        return date.fromisoformat(self.facts.as_of) if self.facts.as_of else date.today()

    @property
    def setup(self) -> RunConfig:
        feeds = {side: FeedConfig(**self.facts.setups.get(side, {})) for side in SIDES}
        rules = [
            rule | {"rates": self.rates.filter(rule=number).drop("rule").to_dicts()} if "rates" in rule else rule
            for number, rule in enumerate(self.facts.rules)
        ]
        return RunConfig(rules=rules, feeds=feeds)

    @property
    def shelves(self) -> list[SegmentedTable]:
        return [self.shelf(*place) for place in self._shelves]

    def shelf(self, side: Side, status: Status) -> SegmentedTable:
        shelf = self._shelves[side, status]
        shelf.schema = self.shape.schema(side, status)
        return shelf

    def rows(self, status: Status) -> int:
        return sum(self._shelves[side, status].rows for side in SIDES)

    def no_rows(self, side: Side) -> pl.DataFrame:
        """The columns of a side's rows, before they have an outcome."""
        return pl.DataFrame(schema={**self.shape.rows[side], **PROVENANCE})

    def find(self, side: Side, statuses: Sequence[Status], wanted: LookupKeys) -> pl.DataFrame:
        """The entries that have one of the values, each with its `status`."""
        return _with_status({status: self.shelf(side, status).find(wanted) for status in statuses})

    def read(self, side: Side, statuses: Sequence[Status], condition: pl.Expr | bool = True) -> pl.DataFrame:
        """The same, by reading whole shelves."""
        scans = {status: self.shelf(side, status).scan().filter(condition) for status in statuses}
        return _with_status(dict(zip(scans, pl.collect_all(scans.values()), strict=True)))

    def add(self, side: Side, status: Status, entries: pl.DataFrame) -> None:
        if entries.height:
            self.shelf(side, status).add(entries)
            self.totals.place(self.shape, side, status, entries, 1)

    def retire(self, side: Side, entries: pl.DataFrame) -> None:
        """Take out entries that `find` or `read` gave."""
        for (status,), part in entries.partition_by("status", as_dict=True).items():
            self.shelf(side, status).retire(part[ADDRESS].to_numpy())
            self.totals.place(self.shape, side, status, part, -1)

    def spare_ids(self, count: int) -> pl.Series:
        """Ids for matches or cases that no row's number will ever give."""
        first = self.facts.next_row["source"]
        self.facts.next_row["source"] += count
        return pl.int_range(first, first + count, eager=True) * 2

    def prove(self) -> None:
        self.totals.prove(self.shape, {place: shelf.rows for place, shelf in self._shelves.items()})

    def mend_indexes(self) -> None:
        for shelf in self.shelves:
            shelf.mend_index()

    def tidy(self) -> None:
        parallel_map(SegmentedTable.tidy, self.shelves)

    @contextmanager
    def committed(self) -> Iterator[sqlite3.Connection]:
        """The one transaction that makes the changes visible, with whatever else the block writes."""
        self.prove()
        self.catalogue.sync()
        frames = {f"{side} columns": pl.DataFrame(schema=self.shape.rows[side]) for side in SIDES}
        frames["evidence"] = pl.DataFrame(schema={"row": pl.Int64, **self.shape.evidence})
        frames |= {"apart": self.apart, **self.totals.frames} | ({"rates": self.rates} if self.rates.height else {})
        values = {"facts": json.dumps(dataclasses.asdict(self.facts)).encode()}
        values |= {name: _as_parquet(frame) for name, frame in frames.items()}
        with self.catalogue.transaction(writes=True) as db:
            db.execute("DELETE FROM facts")
            db.executemany("INSERT INTO facts VALUES (?, ?)", values.items())
            save_shelves(db, list(self._shelves.values()))
            yield db

    def check_files(self) -> None:
        """Refuse to build on a store that has lost rows."""
        for shelf in self._shelves.values():
            for segment in shelf.segments:
                if fault := segment.file.fault(self.home):
                    raise ReconError(f"{fault}. Restore it from a backup; `recon verify` checks the other files.")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A failure of the disk or of a file, as an error that says what to do."""
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise ReconError(
                f"Cannot use the store in {self.home}: {first_line(error)}. Nothing in it has changed. "
                "Check the disk's free space; `recon verify` names any damaged file."
            ) from error


def _with_status(parts: dict[Status, pl.DataFrame]) -> pl.DataFrame:
    tagged = [part.with_columns(status=pl.lit(status, STATUS)) for status, part in parts.items()]
    return pl.concat(tagged, how="diagonal")


def _as_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
