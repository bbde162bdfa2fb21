"""`plan_changes` works out what a delivery does to a store. It reads the store and the feeds, and writes nothing."""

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
from recon.schema import SIDES, UNDECIDED, Side
from recon.stages import timed_stage
from recon.store.intake.contents import Contents
from recon.store.intake.delivery import Delivery, row_after
from recon.store.intake.identity import split_by_identifier
from recon.store.intake.reinstating import reinstate_rivals
from recon.store.intake.snapshots import list_payments
from recon.store.intake.versions import VersionDiff, diff_versions, merge_diffs
from recon.store.intake.withdrawals import may_withdraw, plan_withdrawals
from recon.store.rematching.affected import BySide, RematchRequest
from recon.store.rematching.rematch import is_waiting, rematch
from recon.store.rematching.restoring import restore_decisions
from recon.store.storage.changeset import Changeset
from recon.store.storage.metadata import RATES, Metadata
from recon.store.storage.schema import PENDING_UNTIL
from recon.store.storage.state import StoreState


@dataclass(frozen=True)
class Night:
    """What is fixed about a run before it reads a row."""

    settings: Settings
    deliveries: Sequence[Delivery]  # The source's, then the target's.
    has_new_rules: bool = False
    has_earlier_day: bool = False  # The store's day was a slip, and this run takes it back.


def note_rules(state: StoreState, settings: Settings) -> Metadata:
    """Return the metadata with the job's rules and rates, and with the cases that a change of rate concerns."""
    rates = [
        pl.DataFrame(rule.rate_rows, RATES).with_columns(rule=pl.lit(n, pl.Int64))
        for n, rule in enumerate(settings.rules)
        if rule.rate_rows
    ]
    metadata = dataclasses.replace(
        state.metadata,
        rules=rules_without_rates(settings.rules),
        compare=[[str(it.source), str(it.target)] for it in settings.compare],
        rates=pl.concat([pl.DataFrame(schema=RATES), *rates]).unique(maintain_order=True),
    )
    # A rate counts from its day on, so one that came, went or changed concerns only source rows that late.
    changed = pl.concat([state.metadata.rates, metadata.rates]).unique(keep="none")["date"].fill_null(str(date.min))
    if changed.is_empty() or not metadata.matches_like(state.metadata):
        return metadata
    concerned = state.read("source", UNDECIDED, col("date") >= date.fromisoformat(str(changed.min())), ["case_id"])
    return dataclasses.replace(metadata, cases_to_retry=[*metadata.cases_to_retry, *concerned["case_id"]])


def plan_changes(state: StoreState, night: Night, rows_expected: int = 0) -> tuple[Changeset, list[FeedRows]]:
    """Return all that deliveries change, if they fit in memory, and what reading each side has shown."""
    new_from = state.metadata.next_row
    with timed_stage("read", rows_expected):
        read = parallel_map(
            lambda it: FeedRows.concat([*it.read(state)] or [it.blank_rows(state.schema)]), night.deliveries
        )
    with timed_stage("take in", sum(it.rows for it in read)):
        diffs = parallel_map(lambda pair: _diff_delivery(state, *pair), zip(night.deliveries, read, strict=True))
        next_row = {side: row_after(rows, new_from[side]) for side, rows in zip(SIDES, read, strict=True)}
        state = state.after(Changeset(metadata=dataclasses.replace(state.metadata, next_row=next_row)))
        for diff in diffs:
            state = state.after(diff.changes)
        if any(delivery.only_fills for delivery in night.deliveries):  # The rules wait for the night's own deliveries.
            return state.planned, [rows.without_rows() for rows in read]
        changes, request = request_rematch(state, night, diffs, new_from)
        state = state.after(changes)
    return state.after(rematch(state, night.settings, request)).planned, [rows.without_rows() for rows in read]


def _diff_delivery(state: StoreState, delivery: Delivery, rows: FeedRows) -> VersionDiff:
    side, diffs = delivery.side, [VersionDiff(delivery.side)]
    lines = split_by_identifier(state.metadata, side, rows)
    if delivery.may_have_several_snapshots:
        payments = [list_payments(part, state.schema.scope(side)) for parts in lines.values() for part in parts]
        delivery = delivery.with_succession(state.schema, payments)
    for identifier, (valid, rejected) in lines.items():
        if valid.height or rejected.height:
            diffs.append(diff_versions(state, delivery, identifier, valid, rejected))
    diff = merge_diffs(diffs)
    contents = [Contents.of(state, delivery, rows.valid, diff)] if may_withdraw(delivery) else []
    return finish_delivery(state, delivery, diff, contents, state.metadata.next_row[side])


def finish_delivery(
    state: StoreState, delivery: Delivery, diff: VersionDiff, contents: Sequence[Contents], new_from: int
) -> VersionDiff:
    """Add what follows from a whole delivery to the `diff` of its lines: withdrawals, and their rivals."""
    if may_withdraw(delivery):
        has = Contents.concat(contents)
        diff = merge_diffs([diff, plan_withdrawals(state.after(diff.changes), delivery, has, diff, new_from)])
    if delivery.database is not None:  # Its tie-out reads the rivals' lines again.
        return diff
    return merge_diffs([diff, reinstate_rivals(state.after(diff.changes), diff)])


def request_rematch(
    state: StoreState, night: Night, diffs: Sequence[VersionDiff], new_from: Mapping[Side, int]
) -> tuple[Changeset, RematchRequest]:
    """Gather all that the engine must look at tonight, from a diff for each side.

    | What has happened                             | What is looked at again                       |
    | --------------------------------------------- | --------------------------------------------- |
    | A row is new                                  | Its key                                       |
    | A row is corrected or withdrawn               | Its old and new key, and its match or case    |
    | A rejected row has come or gone               | Its key                                       |
    | A pending row's grace period is over          | Its case                                      |
    | A decision was made, or a rate has changed    | The cases that those left to be tried again   |
    | The rules have changed                        | Every undecided row                           |
    """
    cases = [pl.Series("case_id", state.metadata.cases_to_retry, pl.Int64)]
    for side in SIDES:
        pending = state.read(side, ["pending"], columns=["case_id", "date", PENDING_UNTIL])
        cases.append(pending.filter(~is_waiting(state.metadata.day))["case_id"])
    request = RematchRequest(
        arrivals=_gather(diffs, "corrected", "returned", "new"),
        leaving=_gather(diffs, "leaving"),
        keys=[keys for diff in diffs for keys in diff.keys],
        cases=cases,
        everything=night.has_new_rules or night.has_earlier_day,
        reopens_grace=night.has_earlier_day,
        new_from=new_from,
    )
    restored, request = restore_decisions(state, _gather(diffs, "returned", "corrected"), request)
    return dataclasses.replace(restored, metadata=dataclasses.replace(state.metadata, cases_to_retry=[])), request


def _gather(diffs: Sequence[VersionDiff], *names: str) -> BySide:
    parts = {diff.side: [rows for name in names if (rows := getattr(diff, name)) is not None] for diff in diffs}
    return {side: pl.concat(frames, how="diagonal") for side, frames in parts.items() if frames}
