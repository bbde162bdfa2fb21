"""Puts a person's decision back when a withdrawn row returns, as it does after an export that was read half-written."""

import dataclasses

import polars as pl
from polars import col

from recon.schema import DECIDED, FIXED_RULES, SIDE, SIDES, VALID, Side
from recon.store.affected import BySide, RematchRequest
from recon.store.changeset import Changeset, split_by_status
from recon.store.index import LookupKeys
from recon.store.ranges import Ranges
from recon.store.schema import PAST_STATUS, SINCE, UNTIL, WITHDRAWN
from recon.store.state import StoreState
from recon.store.verdicts import DECISIVE
from recon.store.versions import is_decided

_DECISION = [UNTIL, "match_id", "case_id"]


def restore_decisions(state: StoreState, returned: BySide, request: RematchRequest) -> tuple[Changeset, RematchRequest]:
    """Return the entries of the decisions that stand again, and the request without their rows.

    A decision stands again if all of its rows are there, as they were, and nobody has decided on one of them since.
    """
    ended = _find_ended_decisions(state, returned)
    if not any(entries.height for entries in ended.values()):
        return Changeset(), request
    stored = {side: _find_entries(state, side, ended[side], request) for side in SIDES}
    present, checks = {}, []
    for side in SIDES:
        blank = state.schema.blank_rows(side)
        rows = pl.concat([blank, stored[side].filter(~is_decided), request.arrivals.get(side, blank)], how="diagonal")
        same = ended[side].select("row", *DECISIVE)
        present[side] = rows.select(blank.columns).join(same, on=same.columns, how="semi", nulls_equal=True)
        is_there = col("row").is_in(present[side]["row"].implode())
        checks.append(ended[side].select(*_DECISION, "row", is_there=is_there, side=pl.lit(side, SIDE)))
    # Where two ended decisions share a row, the later one counts.
    is_last = col(UNTIL) == col(UNTIL).max().over("side", "row")
    whole = (
        pl.concat(checks).with_columns(is_there=col("is_there") & is_last).filter(col("is_there").all().over(_DECISION))
    )

    added, arrivals, leaving = [], dict(request.arrivals), dict(request.leaving)
    for side in SIDES:
        restored = ended[side].join(whole.filter(side=side), on=[*_DECISION, "row"], how="semi", nulls_equal=True)
        now = present[side].drop("run")
        added += split_by_status(side, restored.drop(it for it in now.columns if it != "row").join(now, on="row"))
        if side in arrivals:
            arrivals[side] = arrivals[side].join(restored, on="row", how="anti")
        moving = stored[side].join(restored, on="row", how="semi")
        leaving[side] = pl.concat([leaving.get(side, moving.clear()), moving], how="diagonal")
    return Changeset(added=added), dataclasses.replace(request, arrivals=arrivals, leaving=leaving)


def _find_ended_decisions(state: StoreState, returned: BySide) -> BySide:
    """Return, from the past, all entries of the manual matches and decided cases that the rows' withdrawals ended."""
    if not returned:
        return {}
    withdrawals = []
    for side, rows in returned.items():
        history = state.find(side, ["replaced"], LookupKeys(rows["id"])).join(rows, on="row", how="semi")
        last = history.drop_nulls(WITHDRAWN).sort(SINCE).unique("row", keep="last")
        withdrawals.append(last.select(col(SINCE).alias(UNTIL), "match_id", "case_id"))
    groups = pl.concat(withdrawals)
    was_decided = col(PAST_STATUS).is_in(DECIDED) | col("rule").is_in(FIXED_RULES).fill_null(False)
    return {
        side: state.search(side, ["past"], was_decided, (UNTIL, Ranges.of(groups[UNTIL])))
        .join(groups, on=_DECISION, how="semi", nulls_equal=True)
        .with_columns(status=PAST_STATUS)
        for side in SIDES
    }


def _find_entries(state: StoreState, side: Side, rows: pl.DataFrame, request: RematchRequest) -> pl.DataFrame:
    """Return the entries that some rows have now, except those that are about to leave."""
    entries = state.find(side, VALID, LookupKeys(rows["id"])).join(rows, on="row", how="semi")
    return entries.join(request.leaving[side], on="row", how="anti") if side in request.leaving else entries
