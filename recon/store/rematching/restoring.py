"""Puts a person's decision back when its rows are again as they were, as after an export that was read half-written.

A decision that a booking has cleared stands again in the same way, once that booking is corrected or withdrawn.
"""

import dataclasses
from collections.abc import Mapping

import polars as pl
from polars import col

from recon.schema import BOOKED, DECIDED, SIDE, SIDES, VALID, Side
from recon.store.intake.verdicts import DECISIVE
from recon.store.intake.versions import is_decided
from recon.store.rematching.affected import BySide, RematchRequest
from recon.store.storage.changeset import Changeset, split_by_status
from recon.store.storage.index import LookupKeys
from recon.store.storage.metadata import Metadata
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import PAST_STATUS, UNTIL
from recon.store.storage.state import StoreState

_DECISION = [UNTIL, "match_id", "case_id"]


def restore_decisions(state: StoreState, changed: BySide, request: RematchRequest) -> tuple[Changeset, RematchRequest]:
    """Return the entries of the decisions that stand again, and the request without their rows.

    Only decisions on the rows that have returned, `changed` or lost their booking tonight are looked at. One stands
    again if all of its rows are there, as they were, and nobody has decided on one of them since or closed its match.
    """
    unbooked = _find_unbooked(state, request)
    ended = _find_ended_decisions(state, _list_endings(state, changed, unbooked))
    if not any(entries.height for entries in ended.values()):
        return Changeset(), request
    stored = {side: _find_entries(state, side, ended[side], request) for side in SIDES}
    present, checks = {}, []
    for side in SIDES:
        blank = state.schema.blank_rows(side)
        is_unbooked = col("row").is_in(unbooked[side].implode())
        free = stored[side].filter(is_unbooked | (~is_decided & ~state.metadata.is_closed_leg))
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


def recall_match_ids(state: StoreState, before: BySide) -> BySide:
    """Give the legs of a booking's match the `match_id` that they had before it, since the books cite them by that."""
    recalled = dict(before)
    for side in SIDES:
        booked = before[side].filter(rule=BOOKED)["row"]
        if len(booked):
            former = _find_before_booking(state, side, booked).drop_nulls("match_id")
            match_id = col("row").replace_strict(former["row"], former["match_id"], default=col("match_id"))
            recalled[side] = before[side].with_columns(match_id=match_id)
    return recalled


def _find_before_booking(state: StoreState, side: Side, rows: pl.Series) -> pl.DataFrame:
    """Return the last entry that each of some rows had outside a booking's match."""
    earlier = state.search(side, ["past"], col("rule").ne_missing(BOOKED), ("row", Ranges.of(rows)))
    return earlier.sort(UNTIL).unique("row", keep="last")


def _find_unbooked(state: StoreState, request: RematchRequest) -> dict[Side, pl.Series]:
    """Return the numbers of all rows of the matches that bookings have made, and that lose a row tonight."""
    broken = [rows.filter(rule=BOOKED)["match_id"] for rows in request.leaving.values() if "rule" in rows]
    if not any(len(ids) for ids in broken):
        return dict.fromkeys(SIDES, pl.Series("row", [], pl.Int64))
    return {side: state.find(side, ["matched"], LookupKeys(pl.concat(broken)))["row"] for side in SIDES}


def _list_endings(state: StoreState, changed: BySide, unbooked: Mapping[Side, pl.Series]) -> BySide:
    """Return each `row` whose decision may stand again, with the `commit` that ended it or that booked it."""
    endings = {}
    for side in SIDES:
        ended = state.metadata.ended_decisions.filter(side=side).select("row", "commit")
        ended = ended.join(changed.get(side, ended.clear()), on="row", how="semi")
        if len(unbooked[side]):
            booked = _find_before_booking(state, side, unbooked[side])
            ended = ended.filter(~col("row").is_in(unbooked[side].implode()))
            ended = pl.concat([ended, booked.select("row", commit=UNTIL)])
        endings[side] = ended
    return endings


def _find_ended_decisions(state: StoreState, endings: BySide) -> BySide:
    """Return, from the past, all entries of the match or decided case that each row was in until its `commit`."""
    commits = Ranges.of(pl.concat(it["commit"] for it in endings.values()))
    if not commits:
        return {}
    was_settled = col(PAST_STATUS).is_in(["matched", *DECIDED])
    past = {
        side: state.search(side, ["past"], was_settled, (UNTIL, commits)).with_columns(status=PAST_STATUS)
        for side in SIDES
    }
    groups = pl.concat(
        past[side].join(rows, left_on=["row", UNTIL], right_on=["row", "commit"], how="semi").select(_DECISION)
        for side, rows in endings.items()
    )
    # The rules can simply make a match again that is neither a person's nor wholly closed.
    is_fixed = is_decided | state.metadata.is_closed_leg
    provisional = pl.concat(entries.filter(~is_fixed).select(_DECISION) for entries in past.values())
    groups = groups.join(provisional, on=_DECISION, how="anti", nulls_equal=True)
    return {side: entries.join(groups, on=_DECISION, how="semi", nulls_equal=True) for side, entries in past.items()}


def _find_entries(state: StoreState, side: Side, rows: pl.DataFrame, request: RematchRequest) -> pl.DataFrame:
    """Return the entries that some rows have now, except those that are about to leave."""
    entries = state.find(side, VALID, LookupKeys(rows["id"])).join(rows, on="row", how="semi")
    return entries.join(request.leaving[side], on="row", how="anti") if side in request.leaving else entries
