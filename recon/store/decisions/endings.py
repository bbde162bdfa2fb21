"""Names the decisions that a run has ended, by correcting or withdrawing one of their rows."""

import polars as pl
from polars import col

from recon.results.balances import GROUP
from recon.schema import BOOKED, DECIDED, SIDES
from recon.store.intake.versions import is_decided
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import PAST_STATUS, UNTIL
from recon.store.storage.state import StoreState
from recon.store.tables import read_decisions

_LISTED = ("decision", "action", "case_id", "match_id", "references", "why")


def list_ended_decisions(state: StoreState) -> list[dict[str, object]]:
    """Return the log's entries of the decisions that the staged run has ended, even where a booking had cleared one."""
    touched = state.metadata.ended_decisions.filter(commit=state.metadata.commit)
    if touched.is_empty():
        return []
    groups = []
    for side in SIDES:
        within = "row", Ranges.of(touched.filter(side=side)["row"])
        past = state.search(side, ["past"], col("rule").ne_missing(BOOKED), within).sort(UNTIL)
        decided = past.unique("row", keep="last").with_columns(status=PAST_STATUS).filter(is_decided)
        standing = state.search(side, ["matched", *DECIDED], within=within).filter(is_decided)
        groups.append(decided.join(standing, on="row", how="anti").select(GROUP))
    log = read_decisions(state).filter(col("action").is_in(["match", "write_off", "accept"]))
    ended = log.unique(GROUP, keep="last").join(pl.concat(groups), on=GROUP, how="semi", nulls_equal=True)
    return ended.sort("decision").select(_LISTED).to_dicts()
