"""Puts rows through the engine together with the stored rows they can affect, and shelves what comes out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Literal

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import Ints
from recon.batch.row_arrays import EngineInput
from recon.engine.settings import Settings
from recon.engine.tables import EngineResult
from recon.matching.rule import Rule
from recon.parallel import parallel_map, together
from recon.schema import SIDES, Side
from recon.stages import stage
from recon.store.index import LookupKeys
from recon.store.schema import CASE_RUN, DECIDED, UNSETTLED, Status
from recon.store.segments import ADDRESS, MOST_ROWS
from recon.store.state import StoreState

BySide = Mapping[Side, pl.DataFrame]


@dataclass(kw_only=True)
class Change:
    """What has happened to a store's rows."""

    # Rows that need a place: new, corrected or freed. One that is unsettled already gives way to its arrival.
    arrivals: BySide = field(default_factory=dict)
    leaving: BySide = field(default_factory=dict)  # Unsettled entries that a decision puts elsewhere.
    keys: Sequence[pl.Series] = ()  # Further keys and cases to look at again.
    cases: Sequence[pl.Series] = ()
    everything: bool = False
    new_from: Mapping[str, int] | None = None  # For each side, the first row number that no match or case has used.
    rules: Sequence[Rule] | None = None  # Those to run now, where not all.
    # Which rows are pending afterwards: the young; all but the open, as more rules follow; or those that were.
    pending: Literal["young", "all", "same"] = "young"


@dataclass
class Effect:
    matched_by_rule: Counter[str] = field(default_factory=Counter)
    opened: int = 0
    closed: int = 0


def settle(snapshot: StoreState, settings: Settings, change: Change, effect: Effect) -> pl.Series:
    """Returns the ids of the cases that the rows concerned are in now."""
    now = settings if change.rules is None else replace(settings, rules=change.rules)
    with stage("look up"):
        before = affected(snapshot, now, change)
        rows = {side: _rows(snapshot, side, before[side], change) for side in SIDES}
    if not any(frame.height for frame in (*rows.values(), *before.values())):
        return pl.Series("case_id", [], pl.Int64)
    outcome = _outcome(snapshot, now, rows)
    with stage("store"):
        evidence = [name for name in outcome.layout.schema("matches") if name in snapshot.shape.evidence]
        legs = ["side", "row", "match_id", "rule", "difference", *evidence]
        facts = ["side", "row", "key", "date", *snapshot.shape.by, *snapshot.shape.case_columns()]
        matches, cases = together(
            lambda: outcome.table("matches", legs, encoded=True).collect(),
            lambda: outcome.table("exceptions", facts).collect(),
        )
        matches = matches.with_columns(unused_ids(snapshot, matches["match_id"], change.new_from))
        cases = _continued(snapshot, settings, cases, before, change)
        parallel_map(lambda side: _shelve(snapshot, side, rows[side], before[side], matches, cases, change), SIDES)
        _count(snapshot, effect, before, matches, cases)
    return cases["case_id"]


def freed(snapshot: StoreState, replaced: Sequence[pl.DataFrame]) -> BySide:
    """Take apart the matches and decided cases that these entries were in. Returns all of their rows."""
    found: dict[Side, list[pl.DataFrame]] = {side: [] for side in SIDES}
    groups: dict[str, Sequence[Status]] = {"match_id": ["matched"], "case_id": DECIDED}
    for column, statuses in groups.items():
        ids = [old.filter(col("status").is_in(statuses))[column] for old in replaced]
        wanted = LookupKeys(pl.concat([pl.Series(column, [], pl.Int64), *ids]))
        for side in SIDES:
            found[side].append(rows := snapshot.find(side, statuses, wanted))
            snapshot.retire(side, rows)
    return {side: pl.concat(parts, how="diagonal") for side, parts in found.items()}


def affected(snapshot: StoreState, settings: Settings, change: Change) -> BySide:
    """The unsettled entries that the change can affect, in whole keys and whole cases."""
    given = [*change.arrivals.values(), *change.leaving.values()]
    keys = pl.concat([pl.Series("key", [], pl.String), *change.keys, *(rows["key"] for rows in given)])
    cases = pl.concat([pl.Series("case_id", [], pl.Int64), *change.cases])
    crosses_keys = not all(rule.is_keyed for rule in settings.rules)
    if change.everything or (crosses_keys and (len(keys) or len(cases))):
        return {side: snapshot.read(side, UNSETTLED) for side in SIDES}

    def found(values: pl.Series) -> list[pl.DataFrame]:
        wanted = LookupKeys(values)
        return parallel_map(lambda side: snapshot.find(side, UNSETTLED, wanted), SIDES)

    def others(entries: Sequence[pl.DataFrame], asked: pl.Series) -> pl.Series:
        values = pl.concat([rows[asked.name] for rows in entries]).drop_nulls()
        return values.filter(~values.is_in(asked.implode())) if len(values) else values

    # Keyed rules make a case of each key. Without rules, cases that earlier rules linked must be followed.
    parts, next_keys, next_cases = list[list[pl.DataFrame]](), keys, cases
    while not parts or len(next_keys) or len(next_cases):
        by_key, by_case = found(next_keys), found(next_cases)
        parts += [by_key, by_case]
        next_keys, next_cases = others(by_case, keys), cases.clear() if settings.rules else others(by_key, cases)
        keys, cases = pl.concat([keys, next_keys]), pl.concat([cases, next_cases])
    return {side: pl.concat(its).unique("row") for side, *its in zip(SIDES, *parts, strict=True)}


def _rows(snapshot: StoreState, side: Side, before: pl.DataFrame, change: Change) -> pl.DataFrame:
    """What the engine is to see of a side, in order of row."""
    columns = snapshot.no_rows(side)
    staying = before
    for others in (change.arrivals, change.leaving):
        if side in others and staying.height:
            staying = staying.join(others[side].select("row"), on="row", how="anti")
    parts = [staying, change.arrivals.get(side, columns)]
    parts = [part.select(name for name in columns.columns if name in part.columns) for part in parts]
    rows = pl.concat([columns, parts[0].sort("row"), parts[1]], how="diagonal")
    return rows if rows["row"].is_sorted() else rows.sort("row")


def _outcome(snapshot: StoreState, settings: Settings, rows: BySide) -> EngineResult:
    """Only keys that are left with an exception need their history, and most have none. So try without it first."""
    layout, accepted = snapshot.shape.layout(settings), [rows[side] for side in SIDES]
    outcome = EngineResult(EngineInput(accepted, blocked_pairs=snapshot.apart), layout)
    with stage("look up"):
        keys = LookupKeys(outcome.table("exceptions", ["key"]).collect()["key"])
        columns = list(dict.fromkeys(["key", "amount", "currency", "date", *settings.by]))
        matched = parallel_map(lambda side: snapshot.shelf(side, "matched").find(keys, columns).drop(ADDRESS), SIDES)
        rejected = [snapshot.shelf(side, "rejected").find(keys).sort("row") for side in SIDES]
    if any(frame.height for frame in (*matched, *rejected)):
        outcome = EngineResult(EngineInput(accepted, rejected, snapshot.apart), layout, matched)
    return outcome


def unused_ids(snapshot: StoreState, ids: pl.Series, new_from: Mapping[str, int] | None) -> pl.Series:
    """The engine names a match or case after one of its rows. An old row may have named another, so ask for spares."""
    firsts = np.array([new_from[side] for side in SIDES] if new_from else [2**62] * 2)
    if not firsts.any():
        return ids
    values = ids.to_numpy()
    old = np.flatnonzero(values >> 1 < firsts[values & 1])
    if not len(old):
        return ids
    distinct, place = np.unique(values[old], return_inverse=True)
    return ids.clone().scatter(old, snapshot.spare_ids(len(distinct)).gather(place))


def _continued(
    snapshot: StoreState, settings: Settings, cases: pl.DataFrame, before: BySide, change: Change
) -> pl.DataFrame:
    """The exceptions, with what they keep from before: the case's id, the day first seen, and being open."""
    scoped_key = ["key", *snapshot.shape.by]
    kept = [
        *(col(name).cast(cases[name].dtype) for name in scoped_key),
        "row",
        "date",
        "case_id",
        CASE_RUN,
        "first_seen",
        "status",
    ]
    past = []
    for side in SIDES:
        arrived = change.arrivals.get(side, pl.DataFrame())  # Those of a decided case bring it with them.
        for rows in (before[side], *([arrived.drop_nulls("case_id")] if "case_id" in arrived.columns else [])):
            past.append(rows.select(kept).with_columns(side=pl.lit(side, cases["side"].dtype)))
    cases = cases.join(pl.concat(past), on=["side", "row"], how="left", suffix="_before", maintain_order="left")

    # Where cases join or part, the id goes on with the rows whose key has not changed, and the oldest id wins.
    has_moved = pl.any_horizontal(col(name).ne_missing(col(f"{name}_before")) for name in scoped_key)
    heirs = (
        cases.drop_nulls("case_id_before")
        .sort(has_moved, "case_id_before", "case_id")
        .unique("case_id_before", keep="first", maintain_order=True)
        .unique("case_id", keep="first")
        .select("case_id", CASE_RUN, inherited="case_id_before")
    )
    cases = cases.drop(CASE_RUN).join(heirs, on="case_id", how="left", maintain_order="left")
    is_new = cases["inherited"].is_null()
    new_ids = unused_ids(snapshot, cases["case_id"].filter(is_new), change.new_from)
    ids = cases["inherited"].clone().scatter(is_new.arg_true(), new_ids)

    young = pl.any_horizontal((col("side") == it) & is_young(snapshot, settings, it, cases["date"]) for it in SIDES)
    was_open = (col("status") != "pending").fill_null(False) & (col("date") == col("date_before"))
    is_pending = {"young": ~was_open & young, "all": ~was_open, "same": col("status") == "pending"}[change.pending]
    return cases.with_columns(
        ids.alias("case_id"),
        col("counterpart_id").cast(pl.String),
        col("first_seen").fill_null(snapshot.as_of),
        col(CASE_RUN).fill_null(snapshot.facts.run),
        was_open=(col("status") == "open").fill_null(False),
        status=pl.when(is_pending).then(pl.lit("pending")).otherwise(pl.lit("open")),
    )


def is_young(snapshot: StoreState, settings: Settings, side: Side, dates: pl.Series) -> pl.Series:
    """Whether a partner dated on the store's day, or later, could still match rows of these dates."""
    return pl.Series(_last_pending_day(settings, side, dates.to_physical().to_numpy())).cast(pl.Date) >= snapshot.as_of


def wait_days(settings: Settings, day: date) -> int:
    """For how many days after it a row of that day is pending, on the side that waits longer."""
    days = pl.Series([day]).to_physical().to_numpy()
    return max(int((_last_pending_day(settings, side, days) - days)[0]) for side in SIDES)


def _last_pending_day(settings: Settings, side: Side, days: Ints) -> Ints:
    return np.maximum.reduce([days - 1, *(rule.last_partner_day(days, side == "target") for rule in settings.rules)])


def _shelve(
    snapshot: StoreState,
    side: Side,
    rows: pl.DataFrame,
    before: pl.DataFrame,
    matches: pl.DataFrame,
    cases: pl.DataFrame,
    change: Change,
) -> None:
    run, facts = pl.lit(snapshot.facts.run, pl.Int64), list(snapshot.shape.case_columns())
    cases = cases.filter(side=side).select("row", *facts, CASE_RUN, "first_seen", "status")
    is_unmatched = np.zeros(rows.height, bool)
    is_unmatched[np.searchsorted(rows["row"].to_numpy(), cases["row"].to_numpy())] = True
    unmatched = rows.filter(pl.Series(is_unmatched)).hstack(cases.drop("row"))

    # An entry of which nothing has changed stays where it is.
    same = before.select("row", *facts, was=col("status").cast(pl.String))
    if side in change.arrivals and same.height:
        same = same.join(change.arrivals[side].select("row"), on="row", how="anti")
    unmatched = unmatched.join(same, on=["row", *facts], how="left", nulls_equal=True, maintain_order="left")
    stays = col("status").eq_missing(col("was"))
    snapshot.retire(side, before.join(unmatched.filter(stays), on="row", how="anti"))
    unmatched = unmatched.filter(~stays)
    if change.pending != "same":  # `run` tells decisions what a run has changed; merely turning open is no change.
        unmatched = unmatched.with_columns(run=pl.when(col("was").is_null()).then(run).otherwise("run"))

    def add_matched() -> None:
        """A file at a time, so that a large load is never held twice."""
        first = 0 if side == "source" else int((matches["side"] == "source").sum())
        for start in range(0, rows.height, MOST_ROWS):
            part = rows.slice(start, MOST_ROWS).filter(pl.Series(~is_unmatched[start : start + MOST_ROWS]))
            legs = matches.slice(first, part.height).drop("side", "row")
            snapshot.add(side, "matched", part.hstack(legs).with_columns(run=run))
            first += part.height

    together(add_matched, *(partial(snapshot.add, side, it, unmatched.filter(status=it)) for it in UNSETTLED))


def _count(snapshot: StoreState, effect: Effect, before: BySide, matches: pl.DataFrame, cases: pl.DataFrame) -> None:
    was_open = pl.concat([rows.filter(status="open")["case_id"] for rows in before.values()])
    is_open = cases.filter(status="open")
    still_open = int(is_open["was_open"].sum())
    snapshot.facts.cases_open += is_open["case_id"].n_unique() - was_open.n_unique()
    effect.opened += is_open.height - still_open
    effect.closed += len(was_open) - still_open
    effect.matched_by_rule.update(dict(matches["rule"].value_counts().rows()))
