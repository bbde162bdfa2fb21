"""`plan_changes` works out what a night does to a store. It reads the store and the feeds, and writes nothing."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl
from polars import col

from recon.engine.settings import Settings
from recon.feeds.reader import FeedRows
from recon.matching.presets import rules_without_rates
from recon.parallel import parallel_map
from recon.schema import DECIDED, SIDES, UNDECIDED, Side, Status
from recon.stages import timed_stage
from recon.store.changeset import Changeset, split_by_status
from recon.store.compatibility import check_compatible
from recon.store.delivery import Delivery, row_after
from recon.store.index import LookupKeys
from recon.store.metadata import RATES
from recon.store.rematch import BySide, RematchRequest, in_grace_period, rematch
from recon.store.schema import CASE_RUN
from recon.store.state import StoreState
from recon.store.versions import VersionDiff, diff_missing_ids, diff_versions, split_off_missing_ids


@dataclass(frozen=True)
class Night:
    """What is fixed about a run before it reads a row."""

    settings: Settings
    deliveries: Sequence[Delivery]  # The source's, then the target's.
    opening: Changeset  # The run's number and day, and the job's rules, rates and columns.
    new_from: Mapping[Side, int]  # For each side, the number that its first new row will get.
    has_new_rules: bool


def plan_night(
    state: StoreState, settings: Settings, deliveries: Sequence[Delivery], run: int, day: date, feed_changed: bool
) -> Night:
    """Check the job against the store, and note how it differs from that of the last run."""
    readers = {delivery.side: delivery.readers for delivery in deliveries}
    rules = rules_without_rates(settings.rules)
    has_new_rules = rules != list(state.metadata.rules)
    rates = [
        pl.DataFrame(rule.rate_rows, RATES).with_columns(rule=pl.lit(n, pl.Int64))
        for n, rule in enumerate(settings.rules)
        if rule.rate_rows
    ]
    metadata = dataclasses.replace(
        check_compatible(state, settings, readers, feed_changed),
        run=run,
        as_of=str(day),
        rules=rules,
        rates=pl.concat([pl.DataFrame(schema=RATES), *rates]).unique(maintain_order=True),
    )
    # A rate counts from its day on, so one that came, went or changed concerns only source rows that late.
    changed = pl.concat([state.metadata.rates, metadata.rates]).unique(keep="none")["date"].fill_null(str(date.min))
    if len(changed) and not has_new_rules:
        concerned = state.read("source", UNDECIDED, col("date") >= date.fromisoformat(str(changed.min())), ["case_id"])
        metadata = dataclasses.replace(metadata, cases_to_retry=[*metadata.cases_to_retry, *concerned["case_id"]])
    opening = Changeset(metadata=metadata, files=[file for delivery in deliveries for file in delivery.files])
    return Night(settings, deliveries, opening, state.metadata.next_row, has_new_rules)


def plan_changes(state: StoreState, night: Night) -> tuple[Changeset, list[FeedRows]]:
    """Return all that a night changes, for deliveries that fit in memory, and what reading each side has shown."""
    state = state.after(night.opening)
    with timed_stage("read"):
        read = parallel_map(
            lambda it: FeedRows.concat([*it.read(state)] or [it.blank_rows(state.schema)]), night.deliveries
        )

    def diff_side(delivery: Delivery, rows: FeedRows) -> list[VersionDiff]:
        if not delivery.readers:
            return []
        identified, missing = zip(*map(split_off_missing_ids, (rows.valid, rows.rejected)), strict=True)
        return [diff_versions(state, delivery, *identified), diff_missing_ids(state, delivery, *missing)]

    with timed_stage("take in"):
        by_side = parallel_map(lambda pair: diff_side(*pair), zip(night.deliveries, read, strict=True))
        diffs = [diff for of_side in by_side for diff in of_side]
        next_row = {side: row_after(rows, night.new_from[side]) for side, rows in zip(SIDES, read, strict=True)}
        state = state.after(Changeset(metadata=dataclasses.replace(state.metadata, next_row=next_row)))
        for diff in diffs:
            state = state.after(diff.changes)
        dissolved, request = request_rematch(state, night, diffs)
        state = state.after(dissolved)
    return state.after(rematch(state, night.settings, request)).planned, [rows.without_rows() for rows in read]


def request_rematch(state: StoreState, night: Night, diffs: Sequence[VersionDiff]) -> tuple[Changeset, RematchRequest]:
    """Gather all that the engine must look at tonight.

    The changeset frees the rows whose match or decided case a correction ends.

    | What has happened                             | What is looked at again                       |
    | --------------------------------------------- | --------------------------------------------- |
    | A row is new                                  | Its key                                       |
    | A row is corrected                            | Its old and new key, and its match or case    |
    | A rejected row has come or gone               | Its key                                       |
    | A pending row's grace period is over          | Its case                                      |
    | A decision was made, or a rate has changed    | The cases that those left to be tried again   |
    | The rules have changed                        | Every undecided row                           |
    """
    replaced = [diff.replaced for diff in diffs if diff.replaced.height]
    cases = [pl.Series("case_id", state.metadata.cases_to_retry, pl.Int64)]
    for side in SIDES:
        pending = state.read(side, ["pending"], columns=["case_id", "date"])
        cases.append(pending["case_id"].filter(~in_grace_period(state.metadata, night.settings, side, pending["date"])))
    cases += [old.filter(col("status").is_in(UNDECIDED))["case_id"] for old in replaced]
    keys = [diff.rejected_keys for diff in diffs] + [old["key"] for old in replaced]

    freed, arrivals = _find_freed_rows(state, replaced), {}
    for side, rows in freed.items():
        corrected = [diff.corrected for diff in diffs if diff.side == side and diff.corrected.height]
        if corrected:  # A corrected row of a decided case keeps its place in that case.
            place = rows.select("row", "case_id", CASE_RUN, "first_seen", "status")
            now = pl.concat(corrected, how="diagonal").join(place, on="row", how="left")
            rows = pl.concat([rows.join(now, on="row", how="anti"), now], how="diagonal")
        parts = [rows.sort("row"), *(diff.new for diff in diffs if diff.side == side)]
        arrivals[side] = pl.concat([part for part in parts if part.height] or [rows], how="diagonal")
    changes = Changeset(
        removed=[entries for side in SIDES for entries in split_by_status(side, freed[side])],
        metadata=dataclasses.replace(state.metadata, cases_to_retry=[]),
    )
    request = RematchRequest(
        arrivals=arrivals, keys=keys, cases=cases, everything=night.has_new_rules, new_from=night.new_from
    )
    return changes, request


def _find_freed_rows(state: StoreState, replaced: Sequence[pl.DataFrame]) -> BySide:
    """Return all entries of the matches and decided cases that the replaced entries were in."""
    found: dict[Side, list[pl.DataFrame]] = {side: [] for side in SIDES}
    groups: dict[str, Sequence[Status]] = {"match_id": ["matched"], "case_id": DECIDED}
    for column, statuses in groups.items():
        ids = [old.filter(col("status").is_in(statuses))[column] for old in replaced]
        wanted = LookupKeys(pl.concat([pl.Series(column, [], pl.Int64), *ids]))
        for side in SIDES:
            found[side].append(state.find(side, statuses, wanted))
    return {side: pl.concat(parts, how="diagonal") for side, parts in found.items()}
