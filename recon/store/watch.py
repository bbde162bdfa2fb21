"""Measures a staged night for its alerts. It reads what the night has changed, and more only to word an alert."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl
from polars import col

from recon.display import format_count
from recon.engine.settings import Settings
from recon.monitoring.alerts import Alerts
from recon.monitoring.checks import Checks, Message
from recon.monitoring.open_money import CASE_ROW_COLUMNS, describe_cases, describe_sums, list_some, sum_cases
from recon.monitoring.record import RunRecord
from recon.monitoring.silence import find_silent_scopes, note_deliveries
from recon.parallel import parallel_map
from recon.schema import OTHER_SIDE, SIDE, SIDES, UNDECIDED, Side, as_money
from recon.store.rematching.rematch import count_grace_days
from recon.store.storage.changeset import Changeset
from recon.store.storage.commit import Transaction
from recon.store.storage.index import LookupKeys
from recon.store.storage.past import load_past, read_commits
from recon.store.storage.schema import WITHDRAWN, StoredTable
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables

MAX_SCOPES_NAMED = 10


def check_night(
    transaction: Transaction, settings: Settings, options: Alerts, record: RunRecord, done: Sequence[RunRecord]
) -> Iterator[Message]:
    """Yield the night's alerts, and note in its record and its store what later nights will be compared with."""
    _note_activity(transaction)
    before, state = transaction.before, transaction.state
    checks = Checks(options, record, StoreTables(state), done, StoreTables(_recall_last_run(before, options)))
    grace_days = partial(count_grace_days, settings, learnt=checks.tables.learnt)
    # A first load is compared with nothing, and nothing with it.
    new_cases = _find_new_cases(before, state) if done else None
    yield from _check_withdrawals(checks, state)
    yield from checks.check_exceptions(new_cases, grace_days)
    if new_cases is not None:
        record.new_money = _count_new_money(state, new_cases)
        yield from checks.check_money(new_cases, grace_days)
    yield from checks.check_books()
    yield from _check_silence(checks, state)


def _recall_last_run(before: StoreState, options: Alerts) -> StoreState:
    """Return the store as the last run's checks saw it. A case that a decision has opened since is still news."""
    if options.case_limits or options.max_age_days is not None:
        runs = read_commits(before).filter("is_run")["commit"]
        if len(runs) and runs[-1] != before.metadata.commit:
            return load_past(before.catalogue, runs[-1])
    return before


def _find_new_cases(before: StoreState, after: StoreState) -> pl.DataFrame:
    """Return the open cases that the night has changed, as `sum_cases` does, with the `money` that they have gained."""
    changed = pl.concat(_scan_new(after, side, "open").select("case_id") for side in SIDES).unique().collect()
    keys = LookupKeys(changed["case_id"])

    def sum_open(state: StoreState) -> pl.DataFrame:
        columns = [name for name in CASE_ROW_COLUMNS if name != "side"]
        rows = pl.concat(
            state.find(side, UNDECIDED, keys, columns).with_columns(side=pl.lit(side, SIDE)) for side in SIDES
        ).lazy()
        rows = rows.filter((col("status") == "open").any().over("case_id"))
        return sum_cases(rows.with_columns(as_money(col("amount"), state.schema.scale))).collect()

    now, earlier = parallel_map(sum_open, [after, before])
    cases = now.join(
        earlier.select("case_id", "currency", had="money"), ["case_id", "currency"], "left", nulls_equal=True
    )
    gained = cases.with_columns((col("money") - col("had").fill_null(0)).cast(now["money"].dtype))
    return gained.filter(col("had").is_null() | (col("money") > 0)).drop("had")


def _count_new_money(state: StoreState, new_cases: pl.DataFrame) -> list[dict[str, Any]]:
    """Money in and money out both count towards what was matched, which is there to show how large the books are."""
    size = as_money(col("amount").abs(), state.schema.scale)
    legs = _scan_new(state, "source", "matched").group_by("currency").agg(matched=size.sum(), rows_matched=pl.len())
    matched = legs.with_columns(col("currency").cast(pl.String)).collect()
    opened = new_cases.group_by("currency").agg(opened=col("money").sum(), largest_case=col("money").max())
    lines = opened.join(matched, on="currency", how="full", coalesce=True, nulls_equal=True).sort("currency")
    filled = col("opened", "largest_case", "matched").fill_null(Decimal(0)), col("rows_matched").fill_null(0)
    return lines.with_columns(*filled, threshold=None).to_dicts()


def _scan_new(state: StoreState, side: Side, status: StoredTable) -> pl.LazyFrame:
    return state.tables[side, status].scan_added_after(state.metadata.commit - 1)


def _check_withdrawals(checks: Checks, state: StoreState) -> Iterator[Message]:
    """Alert for each side that has withdrawn an unusual share of its rows, as an export that broke off does."""
    for side in SIDES:
        withdrawn, read = (checks.record.feeds[side][name] for name in ("rows_withdrawn", "rows_read"))
        earlier = [it.feeds[side].get("rows_withdrawn", 0) for it in checks.done if it.feeds[side].get("rows_read")]
        if checks.options.is_unusual_withdrawal(withdrawn, read, earlier):
            rows = _scan_new(state, side, "replaced").drop_nulls([WITHDRAWN, "amount"])
            money = describe_sums(rows.with_columns(as_money(col("amount"), state.schema.scale)))
            text = (
                f"The {side} has withdrawn {withdrawn:,} rows{f' ({money})' if money else ''}, and delivered {read:,}."
            )
            if "tied_out" in checks.record.feeds[side]:  # Only a database is tied out.
                advice = (
                    "If they were deleted or voided by mistake, restore them in the database, and they will return."
                )
            else:
                advice = "If its export was cut short, deliver it again whole, and the rows will return."
            yield "withdrawn", f"{text} {advice}"


def _note_activity(transaction: Transaction) -> None:
    """A scope has delivered if its side's totals have changed, apart from rows that merely moved between statuses."""
    before, state = transaction.before, transaction.state
    if not state.schema.by:
        return
    delivered = []
    for side in SIDES:
        now, earlier = (_sum_scopes(it, side) for it in (state, before))
        changed = now.join(earlier, on=now.columns, how="anti", nulls_equal=True)
        delivered.append(changed.select("scope", side=pl.lit(side)).unique())
    activity = note_deliveries(state.metadata.activity, pl.concat(delivered), state.metadata.day)
    transaction.stage(Changeset(metadata=dataclasses.replace(state.metadata, activity=activity)))


def _sum_scopes(state: StoreState, side: Side) -> pl.DataFrame:
    totals = StoreTables(state).totals.frame.filter(side=side)
    sums = totals.group_by(_label_scope(state), recon_currency="currency").agg(col("rows", "amount").sum())
    return sums.with_columns(col("amount").to_physical())


def _label_scope(state: StoreState) -> pl.Expr:
    """A store that has no rows yet has no `by` either."""
    names = state.schema.by or ["side"]
    return pl.struct(pl.selectors.by_name(names).cast(pl.String)).struct.json_encode().alias("scope")


def _check_silence(checks: Checks, state: StoreState) -> Iterator[Message]:
    """Alert for each side that has brought nothing new for too long or, if it has, for its scopes that have not."""
    day, most = state.metadata.day, checks.options.max_silence_days
    scopes = find_silent_scopes(state.metadata.activity, day, most) if state.schema.by else state.metadata.activity
    for side in SIDES:
        last_day = state.metadata.last_delivery_days[side]
        days, silent = (day - day.fromisoformat(last_day)).days, scopes.filter(side=side)
        if days <= most and silent.is_empty():
            continue
        waiting = checks.tables.undecided().filter(side=OTHER_SIDE[side])
        if days > most:
            text = _describe_silence(checks, side, days, date.fromisoformat(last_day))
        else:
            names = [_describe_scope(*line) for line in silent.select("scope", "last_day").rows()]
            text = f"The {side} has been silent for {list_some(names, MAX_SCOPES_NAMED, '; ')}."
            waiting = waiting.filter(_label_scope(state).is_in(silent["scope"].implode()))
        money = describe_cases([sum_cases(waiting.select(CASE_ROW_COLUMNS)).collect()])
        yield "silent", f"{text} Unmatched in the {OTHER_SIDE[side]}: {money}" if money else text


def _describe_silence(checks: Checks, side: Side, days: int, last_day: date) -> str:
    """A feed may deliver and yet bring no news. In a flow, its lines may change only what another leg reads."""
    feeds = [run.feeds[side] for run in (*checks.done, checks.record) if run.as_of and run.as_of > last_day]
    lines = sum(feed.get("rows_read", 0) + feed.get("rows_filtered", 0) for feed in feeds)
    if not lines:
        return f"The {side} has been silent for {days} days: nothing new since {last_day}."
    return (
        f"The {side} has brought no new or changed row to this reconciliation for {days} days. Since {last_day} it has "
        f"delivered {format_count(lines, 'line')}, all filtered out or with no news in the columns that are read here."
    )


def _describe_scope(scope: str, last_day: object) -> str:
    values = ", ".join(f"{name} {value!r}" for name, value in json.loads(scope).items())
    return f"{values} (nothing {f'new since {last_day}' if last_day else 'yet'})"
