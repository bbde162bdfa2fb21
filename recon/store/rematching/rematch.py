"""Puts rows through the engine together with the stored rows that they can affect, and plans where each one goes."""

import dataclasses
from collections import Counter
from datetime import date

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import filter_rows
from recon.batch.row_arrays import EngineInput
from recon.engine.run import History, classify, match
from recon.engine.settings import Settings
from recon.matching.narrative.learnt import Learnt
from recon.matching.scoring import ScoredRule
from recon.parallel import parallel_map
from recon.schema import SIDES, UNDECIDED, Side
from recon.stages import timed_stage
from recon.store.rematching.affected import Affected, BySide, RematchRequest, find_affected
from recon.store.rematching.group_ids import carry_case_ids, carry_match_ids
from recon.store.rematching.restoring import note_ended_decisions, recall_match_ids
from recon.store.rematching.rule_findings import RuleFindings
from recon.store.storage.changeset import Changeset, Counts, Entries, refresh, split_by_status
from recon.store.storage.index import LookupKeys
from recon.store.storage.metadata import Metadata
from recon.store.storage.schema import CASE_RUN, PENDING_UNTIL
from recon.store.storage.state import StoreState

MAX_DAYS_AHEAD = 180  # An unmatched row that is dated further ahead is a slip, and an exception at once.


def rematch(state: StoreState, settings: Settings, request: RematchRequest) -> Changeset:
    """Run the engine once on the rows concerned, and return the entries that are added and removed for it."""
    running = settings if request.rules is None else dataclasses.replace(settings, rules=request.rules)
    with timed_stage("look up"):
        affected = find_affected(state, running, request)
        before = affected.entries
        rows = {side: _gather_rows(state, side, before[side], request) for side in SIDES}
    if not any(frame.height for frame in (*rows.values(), *before.values())):
        return Changeset()
    if request.mode == "decision":
        found = RuleFindings.of(state.schema, before, rows)
        legs, leftovers, learnt = _run_engine(state, running, found.leave_out(rows), affected)
        leftovers = found.put_back(leftovers)
    else:
        legs, leftovers, learnt = _run_engine(state, running, rows, affected)

    with timed_stage("store"):
        legs, metadata = carry_match_ids(state.metadata, legs, recall_match_ids(state, before), request.new_from)
        leftovers, metadata = carry_case_ids(metadata, leftovers, before, request)
        leftovers = leftovers.with_columns(status=_choose_status(metadata, request))
        leftovers = _mark_shrunken_cases(leftovers, before)
        placed = parallel_map(lambda it: _place(state, it, rows[it], before[it], legs, leftovers, request), SIDES)

        open_before = pl.concat([entries.filter(status="open")["case_id"] for entries in before.values()])
        open_now = leftovers.filter(status="open")
        still_open = open_now.filter(recon_old_status="open").height
        counts = Counts(Counter(), Counter(), open_now.height - still_open, len(open_before) - still_open)
        cases_open = metadata.cases_open + open_now["case_id"].n_unique() - open_before.n_unique()
        metadata = dataclasses.replace(metadata, cases_open=cases_open)
        if learnt is not None:
            metadata = dataclasses.replace(metadata, learnt=learnt.to_stored())
        if request.mode == "decision":
            to_retry = sorted({*metadata.cases_to_retry, *leftovers["case_id"].to_list()})
            metadata = dataclasses.replace(metadata, cases_to_retry=to_retry)
        else:
            metadata = note_ended_decisions(metadata, before)
        return placed[0].then(placed[1]).then(Changeset(metadata=metadata, counts=counts))


def is_waiting(day: date) -> pl.Expr:
    """Mark the unmatched rows that a partner dated on the store's day, or later, could still match."""
    days_ahead = col("date").to_physical().cast(pl.Int64) - pl.lit(day).to_physical()
    return ((col(PENDING_UNTIL) >= day) & (days_ahead <= MAX_DAYS_AHEAD)).fill_null(False)


def count_grace_days(settings: Settings, day: date, learnt: Learnt | None) -> int:
    """Return for how many days after it a lone row of that day is pending, on the side that waits longer."""
    days = pl.Series([day]).to_physical().to_numpy()
    last_days = [
        rule.last_partner_day(days, is_target, learnt)
        if isinstance(rule, ScoredRule)
        else rule.last_partner_day(days, is_target)
        for rule in settings.rules
        for is_target in (False, True)
    ]
    return int((np.maximum.reduce([days - 1, *last_days]) - days)[0])


def _gather_rows(state: StoreState, side: Side, before: pl.DataFrame, request: RematchRequest) -> pl.DataFrame:
    """Return what the engine is to see of a side, in order of row: the affected rows that stay, and the arrivals."""
    blank, staying = state.schema.blank_rows(side), before
    if side in request.leaving and staying.height:
        staying = staying.join(request.leaving[side].select("row"), on="row", how="anti")
    parts = [
        pl.DataFrame([it[name] for name in blank.columns if name in it])
        for it in (staying, request.arrivals.get(side, blank))
    ]
    rows = pl.concat([blank, parts[0].sort("row"), parts[1]], how="diagonal")
    return rows if rows["row"].is_sorted() else rows.sort("row")


def _run_engine(
    state: StoreState, settings: Settings, rows: BySide, affected: Affected
) -> tuple[pl.DataFrame, pl.DataFrame, Learnt | None]:
    """Return the legs of the matches, the rows left over, and what the rules learnt."""
    schema = state.schema.output(settings)
    matching = match(EngineInput([rows[side] for side in SIDES], blocked_pairs=state.metadata.blocked_pairs), schema)
    with timed_stage("look up"):
        keys = LookupKeys(matching.unmatched_keys())
        columns = list(dict.fromkeys(["key", "amount", "currency", "date", *settings.by]))
        rejected = [state.find(side, ["rejected"], keys, columns) for side in SIDES]
    result = classify(matching, History([affected.history[side] for side in SIDES], rejected))
    with timed_stage("store"):
        legs = result.table("matches", ["side", "row", "match_id", "rule", "difference", *schema.evidence], coded=True)
        # A store keeps the columns of every rule that it has had, and today's may not fill them all.
        findings, filled = state.schema.case_columns(), schema.columns("exceptions")
        leftovers = result.table(
            "exceptions", ["side", "row", "key", "date", *settings.by, *(name for name in findings if name in filled)]
        )
        leftovers = leftovers.with_columns(
            (col(name) if name in filled else pl.lit(None)).cast(dtype).alias(name) for name, dtype in findings.items()
        )
        pending_until = result.last_pending_day(settings.rules).alias(PENDING_UNTIL)
        return legs.collect(), leftovers.collect().with_columns(pending_until), result.learnt


def _choose_status(metadata: Metadata, request: RematchRequest) -> pl.Expr:
    """Return whether each leftover is pending or open.

    One that has been open stays so, unless its date is corrected.
    """
    old_status = col("recon_old_status")
    has_been_open = (old_status != "pending").fill_null(False) & (col("date") == col("recon_old_date"))
    is_pending = pl.lit(True) if request.reopens_grace else ~has_been_open
    if request.mode == "decision":
        is_pending = old_status == "pending"
    elif request.mode == "run":
        is_pending &= is_waiting(metadata.day)
    return pl.when(is_pending).then(pl.lit("pending")).otherwise(pl.lit("open"))


def _mark_shrunken_cases(leftovers: pl.DataFrame, before: BySide) -> pl.DataFrame:
    """Mark one row of each case that has lost a row, so that the case counts as changed even if no other row has."""
    sizes_before = pl.concat([it.filter(col("status").is_in(UNDECIDED))["case_id"] for it in before.values()])
    stayed = leftovers.filter(col("case_id") == col("recon_old_case_id"))["case_id"]
    sizes = sizes_before.value_counts().join(stayed.value_counts(name="now"), on="case_id")
    shrunken = sizes.filter(col("now") < col("count"))["case_id"]
    return leftovers.with_columns(
        recon_has_shrunk=col("case_id").is_in(shrunken.implode()) & col("case_id").is_first_distinct()
    )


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
    own = ["first_seen", CASE_RUN, PENDING_UNTIL, "status", "recon_has_shrunk"]
    leftovers = leftovers.filter(side=side).select("row", *findings, *own)
    is_leftover = np.zeros(rows.height, bool)
    is_leftover[np.searchsorted(rows["row"].to_numpy(), leftovers["row"].to_numpy())] = True
    # The engine lists the source's legs and then the target's, each in the order of `rows`.
    matched_rows = rows.height - leftovers.height
    legs = legs.head(matched_rows) if side == "source" else legs.tail(matched_rows)
    matched = filter_rows(rows.drop("run"), ~is_leftover).hstack(legs.drop("side", "row").with_columns(run=run))
    unmatched = filter_rows(rows, is_leftover).hstack(leftovers.drop("row"))

    unchanged = before.join(request.leaving[side], on="row", how="anti") if side in request.leaving else before
    same_legs = _find_same_legs(matched, unchanged.filter(status="matched"))
    if len(same_legs):
        matched = matched.filter(~col("row").is_in(same_legs.implode()))

    same_findings = unchanged.select(
        "row", *findings, recon_old_status=col("status").cast(pl.String), recon_seen="first_seen"
    )
    unmatched = unmatched.join(
        same_findings, on=["row", *findings], how="left", nulls_equal=True, maintain_order="left"
    )
    # The `run` column tells decisions what a run has changed. Merely turning open is no change.
    has_changed = col("recon_old_status").is_null() | col("recon_has_shrunk")
    stays = col("status").eq_missing(col("recon_old_status")) & (col("first_seen") == col("recon_seen"))
    if request.mode != "decision":
        unmatched = unmatched.with_columns(run=pl.when(has_changed).then(run).otherwise("run"))
        stays &= ~has_changed
    removed = before.filter(~col("row").is_in(pl.concat([unmatched.filter(stays)["row"], same_legs]).implode()))
    added = [Entries(side, "matched", matched), *split_by_status(side, unmatched.filter(~stays))]
    counts = Counts(matched_by_rule=Counter(dict(matched["rule"].value_counts().rows())))
    changes = Changeset(added, split_by_status(side, removed), counts=counts)
    if request.mode == "decision":
        return changes
    # New rules, or a batch that has grown, can change how long a row waits and nothing else.
    waiting = unmatched.filter(stays, status="pending").select("row", recon_until=PENDING_UNTIL)
    stale = before.join(waiting, on="row").filter(col("recon_until").ne_missing(col(PENDING_UNTIL)))
    return changes.then(refresh(side, stale, **{PENDING_UNTIL: col("recon_until")}))


def _find_same_legs(legs: pl.DataFrame, stored: pl.DataFrame) -> pl.Series:
    """Return the numbers of the rows that are matched just as they were."""
    if stored.is_empty():
        return stored["row"]
    same = ["row", "match_id", col("rule").cast(pl.String), "difference"]
    again = legs.filter(col("row").is_in(stored["row"].implode())).select(same)
    return again.join(stored.select(same), on=again.columns, how="semi", nulls_equal=True)["row"]
