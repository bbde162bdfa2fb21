"""A store's entries as the tables that users read."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime

import polars as pl

from recon import tuning
from recon.engine.totals import Totals
from recon.errors import ReconError
from recon.lazy import stream_frames
from recon.matching.narrative.learnt import Learnt
from recon.monitoring.record import RunRecord
from recon.parallel import cached
from recon.results.cases import case_columns, summarize_cases
from recon.results.config import RunConfig
from recon.results.controls import gather_controls
from recon.results.journal import CITATION, list_citations
from recon.results.periods import ClosedPeriod
from recon.results.tables import Audit, RowsByTable, Tables
from recon.schema import (
    BOOKED,
    KEPT,
    ROW_TABLES,
    SIDE,
    SIDES,
    UNDECIDED,
    UNMATCHED,
    VALID,
    Dtypes,
    Side,
    Status,
    TableName,
    as_money,
    money,
)
from recon.store.decisions.decision import ANNOTATING
from recon.store.intake.controls import read_stored
from recon.store.periods.late_changes import find_late_changes
from recon.store.storage.index import LookupKeys
from recon.store.storage.past import PastState, load_past, read_commits
from recon.store.storage.run_log import RunLog, records_to_frame
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL, WITHDRAWN, rename_kept
from recon.store.storage.segments import MAX_ENTRIES_OF_QUIET_KEY, to_days
from recon.store.storage.state import StoreState

_STATUSES_OF: dict[str, Sequence[Status]] = {
    "matches": ["matched"],
    "described_matches": ["matched"],
    "exceptions": UNMATCHED,
    "rejected": ["rejected"],
    "history": ["replaced"],
}
_TIE_OUT = ("origin", "stated", "found", "holds")
_TRACE: Dtypes = {"origin": pl.String(), "run": pl.Int64()}
_DECISIONS = {
    "decision": pl.Int64(),
    "action": pl.String(),
    "who": pl.String(),
    "at": pl.Datetime("us", "UTC"),
    "why": pl.String(),
    "case_id": pl.Int64(),
    "match_id": pl.Int64(),
    "source": pl.List(pl.String),
    "target": pl.List(pl.String),
    "run": pl.Int64(),
    **dict.fromkeys(("account", "owner", "references", "currency"), pl.String()),
}
_DECIDED_MONEY = ("source_amount", "target_amount", "difference")  # Entries of format 1 lack these, and references.


class StoreTables(Tables):
    """The store at one commit. It is read through its running totals and its indexes wherever it can be."""

    def __init__(self, state: StoreState) -> None:
        self.state = state
        self._scans: dict[str, pl.LazyFrame] = {}  # A scan of many segments takes a while to put together.

    def table(self, name: TableName, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = self.summary.lazy() if name == "summary" else self._scan(name)
        return rows if columns is None else rows.select(columns)

    def history(self) -> pl.LazyFrame:
        """Return the versions of rows that have been replaced or withdrawn."""
        return self._scan("history")

    @property
    def totals(self) -> Totals:
        return self._totals

    @cached
    def _totals(self) -> Totals:
        return self.state.totals.combine(self.state.schema)

    @property
    def rows_read(self) -> Mapping[Side, int]:
        return {side: self.state.count_rows(side) for side in SIDES}

    @property
    def config(self) -> RunConfig:
        return self.state.metadata.config

    @property
    def learnt(self) -> Learnt | None:
        stored = self.state.metadata.learnt
        return None if stored is None else Learnt.from_stored(stored)

    @property
    def as_of(self) -> date:
        return self.state.metadata.day

    @property
    def runs(self) -> pl.DataFrame:
        return records_to_frame(self.records, self.state.schema.scale)

    @property
    def records(self) -> list[RunRecord]:
        records = RunLog(self.state.catalogue).records()
        if isinstance(self.state, PastState):
            return [record for record in records if (record.run or 0) <= self.state.metadata.run]
        return records

    @property
    def decisions(self) -> pl.DataFrame:
        return read_decisions(self.state).head(int(read_commits(self.state)["decisions"].tail(1).sum()))

    def list_new_cases(self) -> pl.Series | None:
        """Return the ids of the cases with an open row that was not open before the last run."""
        commits = read_commits(self.state).with_columns(before=pl.col("commit").shift())
        last_run = commits.filter("is_run", pl.col("commit") > 0).tail(1)
        if last_run.is_empty():  # The store has not run since its log began.
            return None
        rows = self.exceptions(["side", "row", "case_id"])
        if (before := last_run["before"].item()) is not None:
            earlier = StoreTables(load_past(self.state.catalogue, before))
            rows = rows.join(earlier.exceptions(["side", "row"]), on=["side", "row"], how="anti")
        return rows.collect()["case_id"].unique()

    def withdrawn(self) -> pl.LazyFrame:
        return self.history().filter("is_withdrawn").sort("replaced_in", descending=True, maintain_order=True)

    def annotations(self) -> pl.DataFrame:
        log = self.decisions.filter(pl.col("action").is_in(ANNOTATING))
        return log.group_by("case_id").agg(
            pl.col("owner").filter(action="assign").last(), comment=pl.col("why").filter(action="note").last()
        )

    @property
    def controls(self) -> pl.DataFrame:
        tie_outs = [
            {"side": side, "kind": "tie_out", **{name: cursor["tied_out"][name] for name in _TIE_OUT}}
            for side, cursor in self.state.metadata.cursors.items()
            if cursor and cursor.get("tied_out")
        ]
        parts = [pl.DataFrame(tie_outs, schema=super().controls.schema)]
        for side in SIDES:
            checks = read_stored(self.state.metadata.controls, side, "checks")
            parts.append(gather_controls(side, checks, self.stated_balances(side), self.scale))
        return pl.concat(parts)

    def stated_balances(self, side: Side) -> pl.DataFrame | None:
        return read_stored(self.state.metadata.controls, side, "balances")

    @property
    def has_statuses(self) -> bool:
        return True

    @property
    def periods(self) -> Sequence[ClosedPeriod]:
        return self.state.metadata.periods

    def at_close(self, period: ClosedPeriod) -> "StoreTables":
        if period.commit == self.state.metadata.commit:
            return self
        return StoreTables(load_past(self.state.catalogue, period.commit))

    def closed_lines(self, period: ClosedPeriod) -> list[dict[str, str | None]]:
        query = "SELECT entry FROM decisions JOIN commits ON decision = commits.decisions WHERE number = ?"
        return [
            line
            for (entry,) in self.state.catalogue.query(query, period.commit)
            for line in json.loads(entry)["balances"]
        ]

    def changes_since(self, period: ClosedPeriod) -> pl.DataFrame:
        return find_late_changes(self.state, period.through, period.commit)

    def postings_since(self, period: ClosedPeriod) -> pl.LazyFrame:
        schema, first_row = self.state.schema, self.at_close(period).state.metadata.next_row["source"]
        texts = pl.concat_str(
            pl.selectors.by_name("reference", "description", require_all=False), separator=" ", ignore_nulls=True
        )
        rows = pl.concat([self.state.scan("source", status) for status in VALID], how="diagonal")
        rows = rows.filter((pl.col("date") > period.through) | (pl.col("row") >= first_row))
        return rows.filter(texts.str.contains(CITATION)).select(
            *(pl.col(name).cast(dtype) for name, dtype in schema.output().by.items() if name != "currency"),
            pl.col("currency", "rule").cast(pl.String),
            "date",
            amount=as_money(pl.col("amount"), schema.scale),
            cited=list_citations(texts),
        )

    def outcomes_before_booking(self, legs: pl.DataFrame) -> pl.DataFrame:
        parts = []
        for side in SIDES:
            is_leg = pl.col("row").is_in(legs.filter(side=side)["row"].implode())
            past = self.state.tables[side, "past"].scan().filter(is_leg, pl.col(UNTIL) <= self.state.metadata.commit)
            rule = pl.col("rule").cast(pl.String)
            last = past.filter(rule.ne_missing(BOOKED)).sort(UNTIL).unique("row", keep="last")
            parts.append(last.select("row", "match_id", "case_id", rule, side=pl.lit(side, SIDE), status=PAST_STATUS))
        return pl.concat(parts).filter(pl.col("status").is_in(["matched", "written_off"])).collect()

    def unmatched(self, statuses: Sequence[Status], after: date | None = None) -> pl.LazyFrame:
        return self._scan_after("exceptions", statuses, "date", None if after is None else to_days(after))

    def newest_undecided(self, rows: int) -> pl.LazyFrame:
        segments = [it for side in SIDES for status in UNDECIDED for it in self.state.tables[side, status].segments]
        if isinstance(self.state, PastState) or sum(it.live for it in segments) <= rows:
            return self.undecided()
        # A segment counts for the commit of its oldest entry, so that one which was just compacted is not taken as new.
        newest_first = sorted(((it.bounds_of(SINCE)[0], it.live) for it in segments), reverse=True)
        totals = itertools.accumulate(live for _, live in newest_first)
        too_old = next(commit for (commit, _), total in zip(newest_first, totals, strict=True) if total > rows)
        last_run = read_commits(self.state).filter("is_run")["commit"][-1]
        return self._scan_after("exceptions", UNDECIDED, SINCE, min(too_old, last_run - 1))

    def matches_after(self, day: date, columns: Sequence[str]) -> pl.LazyFrame:
        return self._scan_after("matches", ["matched"], "date", to_days(day)).select(columns)

    def _scan_after(self, name: str, statuses: Sequence[Status], column: str, bound: int | None) -> pl.LazyFrame:
        """Open only the tables of these statuses, and of those only the segments that reach beyond a column's bound."""
        state = self.state if bound is None else self.state.narrow(column, bound + 1)
        is_after = True if bound is None else pl.col(column).to_physical().fill_null(0) > bound
        places = [(side, status) for side in SIDES for status in statuses if state.may_have(side, status)]
        return self._present(
            name, [(side, state.scan(side, it).filter(is_after).with_columns(status=pl.lit(it))) for side, it in places]
        )

    def table_to_write(self, name: str) -> tuple[pl.LazyFrame, Mapping[str, pl.DataType]]:
        if name != "cases":
            return super().table_to_write(name)
        columns = case_columns(self._columns("exceptions"), self.by)
        return stream_frames(columns, (cases.drop("first_seen") for cases in self.read_cases())), columns

    def read_cases(self) -> Iterator[pl.DataFrame]:
        """Yield the cases in parts that fit any memory limit. Each case also has the `first_seen` of its oldest row."""
        annotations = self.annotations()
        for rows in self._read_whole_cases():
            first_seen = rows.lazy().group_by("case_id").agg(pl.col("first_seen").min())
            cases = summarize_cases(rows.lazy(), self.by, True, annotations)
            yield cases.join(first_seen, on="case_id", how="left", maintain_order="left").collect(engine="in-memory")

    def _read_whole_cases(self) -> Iterator[pl.DataFrame]:
        """Go through the exceptions a part at a time, and yield all rows of the cases that begin in each part."""
        exceptions, step = self.table("exceptions"), tuning.STORE_CASE_ROWS_AT_A_TIME
        if exceptions.select(pl.len()).collect().item() <= step:
            yield exceptions.collect()
            return
        places = [(side, status) for side in SIDES for status in UNMATCHED if self.state.may_have(side, status)]
        for part in exceptions.select("side", "row", "case_id").collect_batches(chunk_size=step):
            keys = LookupKeys(part["case_id"].unique())
            entries = [(side, self.state.find(side, [status], keys).lazy()) for side, status in places]
            rows = self._present("exceptions", entries).collect()
            first_rows = rows.select(part.columns).filter(pl.col("case_id").is_first_distinct())
            begun = first_rows.join(part, on=["side", "row"], how="semi")["case_id"]
            yield rows.filter(pl.col("case_id").is_in(begun.implode()))

    def prove(self) -> None:
        self.state.check_files()
        self.state.prove()

    def audit(self) -> Audit:
        """Check the running totals only. Reading all of history again is for `recon verify`."""
        try:
            self.prove()
        except ReconError as error:
            return Audit(str(error), self.totals)
        return Audit(None, self.totals)

    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> RowsByTable:
        """Also return the earlier versions of the rows, as `history`."""
        found = super().lookup(keys, ids)
        rows = pl.concat(table.select("side", pl.col("id").cast(pl.String)) for table in found.values())
        return found | {
            "history": self._find("history", {side: self._ids(side, rows.filter(side=side)["id"]) for side in SIDES})
        }

    def find_rows(self, column: str, values: pl.Series) -> RowsByTable:
        keys = {side: self._ids(side, values) if column == "id" else LookupKeys(values.alias(column)) for side in SIDES}
        names = [name for name in ROW_TABLES if column == "key" or column in self._columns(name)]
        return {name: self._find(name, keys) for name in names}

    def described_matches(self, match_ids: pl.Series | None = None) -> pl.LazyFrame:
        if match_ids is None:
            return self._scan("described_matches")
        return self._find("described_matches", dict.fromkeys(SIDES, LookupKeys(match_ids.alias("match_id")))).lazy()

    def scan_series(self, keys: pl.Series, min_legs: int) -> pl.LazyFrame:
        """The index tells how many legs a key has, without reading any. Busy keys are left out, to bound the work."""
        legs = self.state.tables["source", "matched"].count_hits(LookupKeys(keys.drop_nulls().unique()))
        series = legs.filter(pl.col("hits").is_between(min_legs, MAX_ENTRIES_OF_QUIET_KEY))["key"]
        return self._find("matches", dict.fromkeys(SIDES, LookupKeys(series))).lazy()

    def _ids(self, side: Side, texts: pl.Series) -> LookupKeys:
        return LookupKeys(parse_ids(self.state, side, texts).alias("id"))

    def _find(self, name: str, keys: Mapping[Side, LookupKeys]) -> pl.DataFrame:
        self.state.check_files()
        entries = [(side, self.state.find(side, _STATUSES_OF[name], keys[side]).sort("row").lazy()) for side in SIDES]
        return self._present(name, entries).collect()

    def _scan(self, name: str) -> pl.LazyFrame:
        if name not in self._scans:
            self._scans[name] = self._build_scan(name)
        return self._scans[name]

    def _build_scan(self, name: str) -> pl.LazyFrame:
        self.state.check_files()
        tables = [
            (side, status) for side in SIDES for status in _STATUSES_OF[name] if self.state.may_have(side, status)
        ]
        scans = [(side, self.state.scan(side, it).with_columns(status=pl.lit(it))) for side, it in tables]
        return self._present(name, scans)

    def _columns(self, name: str) -> Dtypes:
        schema = self.state.schema.output()
        if name == "described_matches":
            return self._columns("matches") | ({"description": pl.String()} if schema.has_description else {})
        if name == "matches":
            return {**schema.columns("matches"), **self.state.schema.evidence, **_TRACE}
        if name == "exceptions":
            age = {"status": pl.String(), "first_seen": pl.Date(), "age_days": pl.Int32()}
            return {
                **schema.columns("exceptions"),
                **self.state.schema.findings,
                **age,
                **_TRACE,
                "days_outstanding": pl.Int32(),
            }
        if name == "rejected":
            return {**schema.columns("rejected"), **_TRACE}
        was_in = {"match_id": pl.Int64(), "rule": pl.String(), "case_id": pl.Int64()}
        return {
            **schema.columns("rejected"),
            **was_in,
            **_TRACE,
            "replaced_in": pl.Int64(),
            "is_withdrawn": pl.Boolean(),
        }

    def _present(self, name: str, parts: Sequence[tuple[Side, pl.LazyFrame]]) -> pl.LazyFrame:
        """Give entries the columns and dtypes of one of the tables."""
        columns, presented = self._columns(name), []
        for side, entries in parts:
            values = {column: pl.selectors.by_name(column).as_expr() for column in entries.collect_schema()}
            values |= {rename_kept(name).removeprefix(KEPT): it for name, it in values.items() if name.startswith(KEPT)}
            values |= {"side": pl.lit(side), "amount": as_money(pl.col("amount"), self.state.schema.scale)}
            if "first_seen" in values:
                values["age_days"] = (pl.lit(self.as_of) - pl.col("first_seen")).dt.total_days().clip(0)
                values["days_outstanding"] = pl.lit(self.as_of).to_physical() - pl.col("date").to_physical()
            if WITHDRAWN in values:
                values["is_withdrawn"] = pl.col(WITHDRAWN).is_not_null()
            presented.append(
                entries.select(values.get(it, pl.lit(None)).cast(dtype).alias(it) for it, dtype in columns.items())
            )
        return pl.concat(presented) if presented else pl.LazyFrame(schema=columns)


def parse_ids(state: StoreState, side: Side, texts: pl.Series) -> pl.Series:
    """Return ids that a person has typed in the side's dtype, with null for any that it cannot have."""
    ids = texts.cast(state.schema.rows[side]["id"], strict=False)
    return ids.set(ids.cast(pl.String).ne_missing(texts), None) if len(ids) and ids.dtype != pl.Null else ids


def read_decisions(state: StoreState, first: int = 1) -> pl.DataFrame:
    """Return the log from the decision numbered `first` to its end, which may lie after the state's commit."""
    rows = state.catalogue.query("SELECT decision, entry FROM decisions WHERE decision >= ? ORDER BY decision", first)
    entries = [{"decision": number, **json.loads(entry)} for number, entry in rows]
    entries = [entry | {"at": datetime.fromisoformat(entry["at"])} for entry in entries]
    log = pl.DataFrame(entries, schema={**_DECISIONS, **dict.fromkeys(_DECIDED_MONEY, pl.String())})
    return log.with_columns(pl.col(_DECIDED_MONEY).cast(money(state.schema.scale)))
