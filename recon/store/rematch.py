"""Puts rows through the engine together with the stored rows that they can affect, and plans where each one goes."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import Ints, filter_rows
from recon.batch.row_arrays import EngineInput
from recon.engine.run import History, classify, match
from recon.engine.settings import Settings
from recon.matching.rule import Rule
from recon.parallel import parallel_map
from recon.schema import SIDE, SIDES, UNDECIDED, Side, make_group_id
from recon.stages import timed_stage
from recon.store.changeset import Changeset, Counts, Entries, split_by_status
from recon.store.index import LookupKeys
from recon.store.metadata import Metadata
from recon.store.schema import CASE_RUN
from recon.store.state import StoreState

BySide = Mapping[Side, pl.DataFrame]


@dataclass(frozen=True, kw_only=True)
class RematchRequest:
    """What has happened to a store's rows, and so what has to be looked at again.

    Args:
        arrivals: Rows that need a place: new, corrected, or freed from a match or a decided case. If such a row has
            an undecided entry, the arrival takes its place.
        leaving: Undecided entries that a decision puts elsewhere.
        keys: Further keys to look at again.
        cases: Further cases to look at again.
        everything: Look at all undecided rows, as new rules call for.
        new_from: For each side, the first row number that no match or case can have been named after.
        rules: The rules to run now, where that is not all of them.
        mode: A `run` works out which rows are pending. One `partition` of a large load leaves all new leftovers
            pending, because more rules follow. A `decision` leaves statuses alone, and the rules to the next run.
    """

    arrivals: BySide = field(default_factory=dict)
    leaving: BySide = field(default_factory=dict)
    keys: Sequence[pl.Series] = ()
    cases: Sequence[pl.Series] = ()
    everything: bool = False
    new_from: Mapping[Side, int] | None = None
    rules: Sequence[Rule] | None = None
    mode: Literal["run", "partition", "decision"] = "run"


def rematch(state: StoreState, settings: Settings, request: RematchRequest) -> Changeset:
    """Run the engine once on the rows concerned, and return the entries that are added and removed for it."""
    running = settings if request.rules is None else dataclasses.replace(settings, rules=request.rules)
    with timed_stage("look up"):
        before = find_affected(state, running, request)
        rows = {side: _gather_rows(state, side, before[side], request) for side in SIDES}
    if not any(frame.height for frame in (*rows.values(), *before.values())):
        return Changeset()
    legs, leftovers = _run_engine(state, running, rows)

    with timed_stage("store"):
        match_ids, metadata = _replace_used_ids(state.metadata, legs["match_id"], request.new_from)
        legs = legs.with_columns(match_ids)
        leftovers, metadata = _carry_case_ids(metadata, leftovers, before, request)
        leftovers = leftovers.with_columns(status=_choose_status(metadata, settings, leftovers["date"], request))
        placed = parallel_map(lambda it: _place(state, it, rows[it], before[it], legs, leftovers, request), SIDES)

        open_before = pl.concat([entries.filter(status="open")["case_id"] for entries in before.values()])
        open_now = leftovers.filter(status="open")
        still_open = open_now.filter(recon_old_status="open").height
        matched_by_rule = Counter(dict(legs["rule"].value_counts().rows()))
        counts = Counts(Counter(), matched_by_rule, open_now.height - still_open, len(open_before) - still_open)
        cases_open = metadata.cases_open + open_now["case_id"].n_unique() - open_before.n_unique()
        metadata = dataclasses.replace(metadata, cases_open=cases_open)
        if request.mode == "decision":
            to_retry = sorted({*metadata.cases_to_retry, *leftovers["case_id"].to_list()})
            metadata = dataclasses.replace(metadata, cases_to_retry=to_retry)
        return placed[0].then(placed[1]).then(Changeset(metadata=metadata, counts=counts))


def find_affected(state: StoreState, settings: Settings, request: RematchRequest) -> BySide:
    """Return the undecided entries that the request can affect, in whole keys and whole cases."""
    given = [*request.arrivals.values(), *request.leaving.values()]
    keys = pl.concat([pl.Series("key", [], pl.String), *request.keys, *(rows["key"] for rows in given)])
    cases = pl.concat([pl.Series("case_id", [], pl.Int64), *request.cases])
    if request.everything or (settings.first_crossing_rule is not None and (len(keys) or len(cases))):
        return {side: state.read(side, UNDECIDED) for side in SIDES}

    def find(values: pl.Series) -> list[pl.DataFrame]:
        wanted = LookupKeys(values)
        return parallel_map(lambda side: state.find(side, UNDECIDED, wanted), SIDES)

    def not_yet_asked(entries: Sequence[pl.DataFrame], asked: pl.Series) -> pl.Series:
        values = pl.concat([rows[asked.name] for rows in entries]).drop_nulls()
        return values.filter(~values.is_in(asked.implode())) if len(values) else values

    # Keyed rules make a case of each key. Without any rules, the cases that earlier rules linked must be followed.
    found, next_keys, next_cases = list[list[pl.DataFrame]](), keys, cases
    while not found or len(next_keys) or len(next_cases):
        by_key, by_case = find(next_keys), find(next_cases)
        found += [by_key, by_case]
        next_keys = not_yet_asked(by_case, keys)
        next_cases = cases.clear() if settings.rules else not_yet_asked(by_key, cases)
        keys, cases = pl.concat([keys, next_keys]), pl.concat([cases, next_cases])
    return {side: pl.concat(parts).unique("row") for side, *parts in zip(SIDES, *found, strict=True)}


def _gather_rows(state: StoreState, side: Side, before: pl.DataFrame, request: RematchRequest) -> pl.DataFrame:
    """Return what the engine is to see of a side, in order of row: the affected rows that stay, and the arrivals."""
    blank, staying = state.schema.blank_rows(side), before
    for others in (request.arrivals, request.leaving):
        if side in others and staying.height:
            staying = staying.join(others[side].select("row"), on="row", how="anti")
    parts = [
        pl.DataFrame([it[name] for name in blank.columns if name in it])
        for it in (staying, request.arrivals.get(side, blank))
    ]
    rows = pl.concat([blank, parts[0].sort("row"), parts[1]], how="diagonal")
    return rows if rows["row"].is_sorted() else rows.sort("row")


def _run_engine(state: StoreState, settings: Settings, rows: BySide) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the legs of the new matches, and the rows left over. Only the keys of those need their history."""
    schema = state.schema.output(settings)
    matching = match(EngineInput([rows[side] for side in SIDES], blocked_pairs=state.metadata.blocked_pairs), schema)
    with timed_stage("look up"):
        keys = LookupKeys(matching.unmatched_keys())
        columns = list(dict.fromkeys(["key", "amount", "currency", "date", *settings.by]))
        matched = parallel_map(lambda side: state.find(side, ["matched"], keys, columns), SIDES)
        rejected = [state.find(side, ["rejected"], keys, columns) for side in SIDES]
    result = classify(matching, History(matched, rejected))
    with timed_stage("store"):
        legs = result.table("matches", ["side", "row", "match_id", "rule", "difference", *schema.evidence], coded=True)
        leftovers = result.table(
            "exceptions", ["side", "row", "key", "date", *settings.by, *state.schema.case_columns()]
        )
        return legs.collect(), leftovers.with_columns(col("counterpart_id").cast(pl.String)).collect()


def _replace_used_ids(
    metadata: Metadata, ids: pl.Series, new_from: Mapping[Side, int] | None
) -> tuple[pl.Series, Metadata]:
    """Replace with spare ids those that an earlier match or case may have had.

    The engine names a match or a case after its first row, and an old row may have named one before.
    """
    first_new_rows = np.array([new_from[side] for side in SIDES] if new_from else [2**61] * 2)
    first_new_ids = make_group_id(first_new_rows, np.array([0, 1]))  # Even ids are the source's.
    values = ids.to_numpy()
    is_old = np.flatnonzero(values < first_new_ids[values & 1]) if first_new_rows.any() else values[:0]
    if not len(is_old):
        return ids, metadata
    distinct, index = np.unique(values[is_old], return_inverse=True)
    spares, metadata = metadata.take_spare_ids(len(distinct))
    return ids.clone().scatter(is_old, spares.gather(index)), metadata


def _carry_case_ids(
    metadata: Metadata, leftovers: pl.DataFrame, before: BySide, request: RematchRequest
) -> tuple[pl.DataFrame, Metadata]:
    """Give the leftovers what they keep from before: their case's id, and the day on which they were first seen.

    Where cases join or part, an id goes on with the rows whose key has not changed, and the oldest id wins:

        row   case before   key before -> now   case now
        1     10            A -> A              10
        2     10            A -> B              14     (it joins the case of its new key)
        3     14            B -> B              14
        4     none          C                   a new id

    What each row had before is left beside it, as `recon_old_status` and so on.
    """
    scoped_key = ["key", *metadata.schema.by]
    kept = {f"recon_old_{name}": col(name).cast(leftovers[name].dtype) for name in (*scoped_key, "date", "case_id")}
    kept |= {"recon_old_status": col("status"), "recon_old_case_run": col(CASE_RUN)}
    past = []
    for side in SIDES:
        entries = [before[side]]
        if "case_id" in request.arrivals.get(side, ()):  # The rows of a decided case bring that case with them.
            entries.append(request.arrivals[side].drop_nulls("case_id"))
        past += [it.select("row", "first_seen", **kept).with_columns(side=pl.lit(side, SIDE)) for it in entries]
    rows = leftovers.join(pl.concat(past), on=["side", "row"], how="left", maintain_order="left")

    has_moved = pl.any_horizontal(col(name).ne_missing(col(f"recon_old_{name}")) for name in scoped_key)
    carried_cases = (
        rows.drop_nulls("recon_old_case_id")
        .sort(has_moved, "recon_old_case_id", "case_id")
        .unique("recon_old_case_id", keep="first", maintain_order=True)
        .unique("case_id", keep="first")
        .select("case_id", col("recon_old_case_run").alias(CASE_RUN), recon_carried_id="recon_old_case_id")
    )
    rows = rows.join(carried_cases, on="case_id", how="left", maintain_order="left")
    is_new = rows["recon_carried_id"].is_null()
    new_ids, metadata = _replace_used_ids(metadata, rows["case_id"].filter(is_new), request.new_from)
    return rows.with_columns(
        rows["recon_carried_id"].clone().scatter(is_new.arg_true(), new_ids).alias("case_id"),
        col("first_seen").fill_null(metadata.day),
        col(CASE_RUN).fill_null(metadata.run),
    ), metadata


def _choose_status(metadata: Metadata, settings: Settings, dates: pl.Series, request: RematchRequest) -> pl.Expr:
    """Return whether each leftover is pending or open.

    One that has been open stays so, unless its date is corrected.
    """
    old_status = col("recon_old_status")
    is_pending = ~((old_status != "pending").fill_null(False) & (col("date") == col("recon_old_date")))
    if request.mode == "decision":
        is_pending = old_status == "pending"
    elif request.mode == "run":
        is_pending &= pl.any_horizontal(
            (col("side") == it) & in_grace_period(metadata, settings, it, dates) for it in SIDES
        )
    return pl.when(is_pending).then(pl.lit("pending")).otherwise(pl.lit("open"))


def in_grace_period(metadata: Metadata, settings: Settings, side: Side, dates: pl.Series) -> pl.Series:
    """Mark the dates whose rows could still be matched by a partner dated on the store's day, or later."""
    return pl.Series(_last_pending_day(settings, side, dates.to_physical().to_numpy())).cast(pl.Date) >= metadata.day


def count_grace_days(settings: Settings, day: date) -> int:
    """Return for how many days after it a row of that day is pending, on the side that waits longer."""
    days = pl.Series([day]).to_physical().to_numpy()
    return max(int((_last_pending_day(settings, side, days) - days)[0]) for side in SIDES)


def _last_pending_day(settings: Settings, side: Side, days: Ints) -> Ints:
    return np.maximum.reduce([days - 1, *(rule.last_partner_day(days, side == "target") for rule in settings.rules)])


def _place(
    state: StoreState,
    side: Side,
    rows: pl.DataFrame,
    before: pl.DataFrame,
    legs: pl.DataFrame,
    leftovers: pl.DataFrame,
    request: RematchRequest,
) -> Changeset:
    """Plan one side's entries. An entry of which nothing has changed stays where it is."""
    run, findings = pl.lit(state.metadata.run, pl.Int64), list(state.schema.case_columns())
    leftovers = leftovers.filter(side=side).select("row", *findings, CASE_RUN, "first_seen", "status")
    is_leftover = np.zeros(rows.height, bool)
    is_leftover[np.searchsorted(rows["row"].to_numpy(), leftovers["row"].to_numpy())] = True
    # The engine lists the source's legs and then the target's, each in the order of `rows`.
    matched_rows = rows.height - leftovers.height
    legs = legs.head(matched_rows) if side == "source" else legs.tail(matched_rows)
    legs = legs.drop("side", "row").with_columns(run=run)
    matched = filter_rows(rows.drop("run"), ~is_leftover).hstack(legs)
    unmatched = filter_rows(rows, is_leftover).hstack(leftovers.drop("row"))

    same_findings = before.select("row", *findings, recon_old_status=col("status").cast(pl.String))
    if side in request.arrivals and same_findings.height:
        same_findings = same_findings.join(request.arrivals[side].select("row"), on="row", how="anti")
    unmatched = unmatched.join(
        same_findings, on=["row", *findings], how="left", nulls_equal=True, maintain_order="left"
    )
    stays = col("status").eq_missing(col("recon_old_status"))
    removed, moved = before.join(unmatched.filter(stays), on="row", how="anti"), unmatched.filter(~stays)
    # The `run` column tells decisions what a run has changed. Merely turning open is no change.
    if request.mode != "decision":
        moved = moved.with_columns(run=pl.when(col("recon_old_status").is_null()).then(run).otherwise("run"))
    added = [Entries(side, "matched", matched), *split_by_status(side, moved)]
    return Changeset(added, split_by_status(side, removed))
