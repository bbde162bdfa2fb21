"""Puts a person's decision back when its rows are again as they were, as after an export that was read half-written."""

import dataclasses

import polars as pl
from polars import col

from recon.schema import SIDE, SIDES, VALID, Side
from recon.store.affected import BySide, RematchRequest
from recon.store.changeset import Changeset, split_by_status
from recon.store.index import LookupKeys
from recon.store.metadata import Metadata
from recon.store.ranges import Ranges
from recon.store.schema import PAST_STATUS, UNTIL
from recon.store.state import StoreState
from recon.store.verdicts import DECISIVE
from recon.store.versions import is_decided, mark_decided

_DECISION = [UNTIL, "match_id", "case_id"]


def restore_decisions(state: StoreState, changed: BySide, request: RematchRequest) -> tuple[Changeset, RematchRequest]:
    """Return the entries of the decisions that stand again, and the request without their rows.

    Only decisions on the rows that have returned or `changed` tonight are looked at. One stands again if all of its
    rows are there, as they were, and nobody has decided on one of them since or closed its match in a period.
    """
    ended = _find_ended_decisions(state, changed)
    if not any(entries.height for entries in ended.values()):
        return Changeset(), request
    stored = {side: _find_entries(state, side, ended[side], request) for side in SIDES}
    present, checks = {}, []
    for side in SIDES:
        blank = state.schema.blank_rows(side)
        free = stored[side].filter(~is_decided, ~state.metadata.is_closed_leg)
        rows = pl.concat([blank, free, request.arrivals.get(side, blank)], how="diagonal")
        same = ended[side].select("row", *DECISIVE)
        present[side] = rows.select(blank.columns).join(same, on=same.columns, how="semi", nulls_equal=True)
        is_there = col("row").is_in(present[side]["row"].implode())
        checks.append(ended[side].select(*_DECISION, "row", is_there=is_there, side=pl.lit(side, SIDE)))
    # Where two ended decisions share a row, the later one counts.
    is_last = col(UNTIL) == col(UNTIL).max().over("side", "row")
    whole = (
        pl.concat(checks).with_columns(is_there=col("is_there") & is_last).filter(col("is_there").all().over(_DECISION))
    )

    cases = whole["case_id"].drop_nulls().unique()
    added, arrivals, leaving = [], dict(request.arrivals), dict(request.leaving)
    for side in SIDES:
        restored = ended[side].join(whole.filter(side=side), on=[*_DECISION, "row"], how="semi", nulls_equal=True)
        now = present[side].drop("run")
        added += split_by_status(side, restored.drop(it for it in now.columns if it != "row").join(now, on="row"))
        if side in arrivals:
            arrivals[side] = arrivals[side].join(restored, on="row", how="anti")
        moving = stored[side].join(restored, on="row", how="semi")
        leaving[side] = pl.concat([leaving.get(side, moving.clear()), moving], how="diagonal")
    return Changeset(added=added), dataclasses.replace(
        request, arrivals=arrivals, leaving=leaving, cases=[*request.cases, cases], taken_case_ids=cases.to_list()
    )


def note_ended_decisions(metadata: Metadata, before: BySide) -> Metadata:
    """Remember which of the entries that a run puts through the engine were decided, and so where the past has them."""
    rows = [
        entries.filter(is_decided).select(
            pl.lit(side, SIDE).alias("side"), "row", commit=pl.lit(metadata.commit, pl.Int64)
        )
        for side, entries in before.items()
    ]
    if not any(it.height for it in rows):
        return metadata
    ended = pl.concat([metadata.ended_decisions, *rows]).unique(["side", "row"], keep="last", maintain_order=True)
    return dataclasses.replace(metadata, ended_decisions=ended)


def _find_ended_decisions(state: StoreState, changed: BySide) -> BySide:
    """Return, from the past, all entries of the last manual match or decided case that each of the rows was in."""
    ended = state.metadata.ended_decisions
    theirs = {side: ended.filter(side=side).join(rows, on="row", how="semi") for side, rows in changed.items()}
    commits = Ranges.of(pl.concat([ended.clear(), *theirs.values()])["commit"])
    if not commits:
        return {}
    past = {}
    for side in SIDES:
        entries = state.search(side, ["past"], mark_decided(col(PAST_STATUS)), (UNTIL, commits))
        past[side] = entries.with_columns(status=PAST_STATUS)
    groups = pl.concat(
        past[side].join(rows, left_on=["row", UNTIL], right_on=["row", "commit"], how="semi").select(_DECISION)
        for side, rows in theirs.items()
    )
    return {side: entries.join(groups, on=_DECISION, how="semi", nulls_equal=True) for side, entries in past.items()}


def _find_entries(state: StoreState, side: Side, rows: pl.DataFrame, request: RematchRequest) -> pl.DataFrame:
    """Return the entries that some rows have now, except those that are about to leave."""
    entries = state.find(side, VALID, LookupKeys(rows["id"])).join(rows, on="row", how="semi")
    return entries.join(request.leaving[side], on="row", how="anti") if side in request.leaving else entries
