"""Refuses a job under which the stored rows would mean something else."""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.execute import CURRENCY_ADVICE, check_fields
from recon.feeds.feed import Feed
from recon.feeds.inference import check_currency_signs
from recon.feeds.reader import Reader
from recon.monitoring.fingerprint import describe_option
from recon.monitoring.record import RunRecord
from recon.schema import OTHER_SIDE, SIDES, UNDECIDED, VALID, IfPresent, Side
from recon.store.intake.delivery import Delivery
from recon.store.storage.metadata import Metadata
from recon.store.storage.schema import FIELDS, STORED_TABLES
from recon.store.storage.state import StoreState

# These options map a feed's columns to its fields. A bank can change them without changing what its rows mean.
_MAPPING = "id reference date timezone currency currency_code amount credit debit direction minor_digits sign"
_NEW_STORE = "point [state] at a new folder and load the feeds again"


def check_compatible(
    state: StoreState, settings: Settings, deliveries: Sequence[Delivery], fills: Sequence[Delivery], feed_changed: bool
) -> Metadata:
    """Check a job against the store, and return the metadata with the options and columns that the job brings."""
    filled = [side for side in SIDES if state.count_rows(side, STORED_TABLES)]
    shared = {"scale": settings.scale, "by": list(settings.by)}
    if filled:
        _check_same(state.metadata.read_as, shared)
    read_as: dict[str, Any] = shared | {side: dict(state.metadata.read_as[side]) for side in filled}
    for delivery in deliveries:
        side = delivery.side
        if feed_changed and delivery.feed is not None and side in read_as:  # It holds even if no file has come yet.
            read_as[side] |= _describe_layout(delivery.feed, state.metadata.has_ids(side))
        for reader in delivery.readers:
            check_fields(reader, settings)
            read_as[side] = read_as.get(side, {}) | _check_options(read_as.get(side), delivery, reader)
    if len({read_as[side]["fixed"]["has a currency"] for side in SIDES if side in read_as}) > 1:
        raise ReconError(f"One side has a currency and the other has none. {CURRENCY_ADVICE}")

    schema, feeds = state.schema.with_settings(settings), {it.side: it.feed for it in deliveries}
    readers = {it.side: [*it.readers, *fill.readers] for it, fill in zip(deliveries, fills, strict=True)}
    # A side of which nothing has ever come is taken to be like the other, so it goes last.
    for side in sorted(SIDES, key=lambda side: side not in filled and not readers[side]):
        needed, other = _list_further_columns(settings, side, feeds[side]), schema.rows[OTHER_SIDE[side]]
        dtypes = {name: it for name, it in _delivered_dtypes(readers[side]).items() if name in ("description", *needed)}
        if side in filled:
            _check_still_delivered(settings.extra_columns(side), schema.rows[side], readers[side])
            late = {*(needed.keys() - _list_stored_columns(state, side)), *(dtypes.keys() - schema.rows[side])}
            first_rows = dict.fromkeys(sorted(late), state.metadata.next_row[side])
            read_as[side]["late columns"] = {**state.metadata.late_columns(side), **first_rows}
            unknown = {name: other.get(name, pl.Null()) for name in needed if not isinstance(needed[name], IfPresent)}
            schema = schema.with_further_columns(side, dtypes, unknown)
        elif readers[side]:
            ids = pl.String() if _has_parts(feeds[side]) else _delivered_dtypes(readers[side])["id"]
            schema = schema.with_new_side(side, {"id": ids, **dtypes})
        else:
            names = ["id", *needed, "description"] if "description" in other else ["id", *needed]
            schema = schema.with_new_side(side, {name: other.get(name, pl.String()) for name in names})
        if side in read_as and feeds[side] is not None:
            read_as[side]["columns"] = sorted(needed)
    schema.check_kept_names()
    settings.check_conditions(*schema.rows.values())
    return dataclasses.replace(state.metadata, read_as=read_as, schema=schema)


def has_new_columns(state: StoreState, settings: Settings, side: Side, feed: Feed | None) -> bool:
    """Say whether the job reads a column from a side that the store's last delivery of it was read without."""
    needed = _list_further_columns(settings, side, feed)
    return side in state.metadata.read_as and bool(needed.keys() - _list_stored_columns(state, side))


def describe_unknown_columns(before: StoreState, after: StoreState, settings: Settings) -> Iterator[str]:
    """Word an alert for each column that the rules have begun to need, and that some stored rows lack."""
    for side in SIDES:
        has_new_rules = not before.metadata.matches_like(after.metadata)
        needed = settings.extra_columns(side) if has_new_rules and before.count_rows(side, VALID) else {}
        for name in needed.keys() & after.schema.rows[side].keys() - _list_stored_columns(before, side):
            is_unknown = pl.selectors.by_name(name).is_null() & (pl.col("row") < before.metadata.next_row[side])
            rows = sum(after.scan(side, it).select(is_unknown.sum()).collect().item() for it in ("matched", *UNDECIDED))
            if rows:
                yield (
                    f"The rules now need {str(needed[name])!r}, and {rows:,} stored row(s) of the {side} have no "
                    "value for it. If they should, deliver them again with that column, before any --rematch."
                )


def check_debits(side: Side, record: RunRecord, done: Sequence[RunRecord]) -> None:
    """Refuse debits of another sign than earlier runs had. They may all be refunds, which only the user can know."""

    def signs(run: RunRecord) -> set[str]:
        return set(run.feeds.get(side, {}).get("conventions", {}).get("debits", ()))

    usual = set[str]().union(*map(signs, done))
    unusual = signs(record) - usual
    if usual and unusual:
        sign = 1 if "positive" in usual else -1
        raise ReconError(
            f"Most debits in a new delivery of the {side} are {unusual.pop()}, and earlier ones were "
            f"{usual.pop()}. If they are refunds, set debit_sign = {sign}; if the feed now writes payments that way, "
            f"{-sign}. If it has files of both kinds, run once with --feed-changed."
        )


def check_currencies_written(records: Sequence[RunRecord]) -> None:
    """Refuse amounts in $ where feeds without a currency have lately had amounts in £."""
    found = (feed.get("conventions", {}).get("currency_sign", ()) for it in records for feed in it.feeds.values())
    check_currency_signs(("currency_sign", sign) for signs in found for sign in signs)


def _check_still_delivered(needed: Mapping[str, object], stored: Collection[str], readers: Sequence[Reader]) -> None:
    """Refuse a delivery that lacks a column which a side need not have, but has had. A `where` would skip its rows."""
    for name in needed.keys() & set(stored):
        for reader in readers:
            if name not in reader.fields:
                raise ReconError(f"{reader.where} has no column {needed[name]!r}, which earlier deliveries had.")


def _check_options(before: Mapping[str, Any] | None, delivery: Delivery, reader: Reader) -> dict[str, Any]:
    """Compare a feed's options with those that its stored rows were read under, and return them as they are stored."""
    feed, side = delivery.feed or reader.feed, delivery.side
    fixed = {"normalize": feed.normalize, "placeholders": sorted(feed.placeholders)}
    fixed |= {f"has a {name}": name in reader.fields for name in ("reference", "currency")}
    fixed["has an id"] = "id" in reader.fields
    if feed.has_parts:  # Its feeds may differ in these, and one may not have delivered yet.
        fixed |= {name: (before or {}).get("fixed", {}).get(name, True) for name in ("has an id", "has a reference")}
    layout = _describe_layout(feed, bool(fixed["has an id"]))
    if before:
        _check_same({"has an id": True, **before["fixed"]}, fixed, f"the {side}'s ")
        was, now = before["layout"], layout["layout"]
        if before["polars"] != pl.__version__:  # It may spell an expression otherwise, so only the columns in it count.
            was, now = (
                {name: it[:1] if isinstance(it, list) else it for name, it in each.items()} for each in (was, now)
            )
        hint = " If only the feed's layout has changed, and not what its rows mean, run once with --feed-changed."
        _check_same(was, now, f"the {side}'s ", hint)
    return {"fixed": fixed, **layout}


def _describe_layout(feed: Feed, has_ids: bool) -> dict[str, Any]:
    """Without ids, the description is part of what a row is known by."""
    names = _MAPPING.split() if has_ids else [*_MAPPING.split(), "description"]
    layout = {name: describe_option(name, getattr(feed, name)) for name in names}
    if feed.has_parts:
        scopes = [" ".join(map(str, (part.scope or {}).values())) for part in feed.parts]
        layout = {
            f"{name} of {scope if scopes.count(scope) == 1 else f'feed {number}'}": value
            for number, (part, scope) in enumerate(zip(feed.parts, scopes, strict=True), 1)
            for name, value in _describe_layout(part, has_ids=False)["layout"].items()
        }
    return {"layout": json.loads(json.dumps(layout, default=str)), "polars": pl.__version__}


def _check_same(before: Mapping[str, Any], now: Mapping[str, Any], whose: str = "", hint: str = "") -> None:
    for name, value in now.items():
        if before.get(name, value) != value:
            raise ReconError(
                f"The stored rows were read with {whose}{name!r} set to {before[name]!r}, and this job has {value!r}, "
                f"so old and new rows would not mean the same. Change it back, or {_NEW_STORE}.{hint}"
            )


def _delivered_dtypes(readers: Sequence[Reader]) -> dict[str, pl.DataType]:
    """The first file that has a column gives its dtype. Ids that are numbers in only some files are kept as text."""
    dtypes = {name: field.dtype for reader in reversed(readers) for name, field in reader.fields.items()}
    if readers:
        is_mixed = len({reader.dtype("id").is_integer() for reader in readers}) > 1
        dtypes["id"] = pl.String() if is_mixed else readers[0].dtype("id")
    return dtypes


def _has_parts(feed: Feed | None) -> bool:
    return feed is not None and feed.has_parts


def _list_further_columns(settings: Settings, side: Side, feed: Feed | None) -> dict[str, object]:
    """Return the columns that a job reads from a side beyond the usual fields, by their names in the store."""
    kept = {name: it for part in (feed.parts if feed else ()) for name, it in part.kept_columns.items()}
    return {**settings.extra_columns(side), **kept}


def _list_stored_columns(state: StoreState, side: Side) -> Sequence[str]:
    """Return the further columns that a side was last read with. Format 1 kept no others."""
    further = [name for name in state.schema.rows[side] if name not in (*FIELDS, "description")]
    return state.metadata.read_as.get(side, {}).get("columns", further)
