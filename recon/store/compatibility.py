"""Refuses a job under which the stored rows would mean something else."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.execute import CURRENCY_ADVICE, check_fields
from recon.feeds.reader import Reader
from recon.monitoring.fingerprint import describe_option
from recon.monitoring.record import RunRecord
from recon.schema import OTHER_SIDE, SIDES, STATUSES, Side
from recon.store.metadata import Metadata
from recon.store.schema import FIELDS, StoreSchema
from recon.store.state import StoreState

# These options map a feed's columns to its fields. A bank can change them without changing what its rows mean.
_MAPPING = "id reference date timezone currency currency_code amount credit debit direction minor_digits sign"
_NEW_STORE = "point [state] at a new folder and load the feeds again"


def check_compatible(
    state: StoreState, settings: Settings, readers: Mapping[Side, Sequence[Reader]], feed_changed: bool
) -> Metadata:
    """Check a job against the store, and return the metadata with the options and columns that the job brings."""
    filled = [side for side in SIDES if state.count_rows(side, STATUSES)]
    shared = {"scale": settings.scale, "by": list(settings.by)}
    if filled:
        _check_same(state.metadata.read_as, shared)
    read_as: dict[str, Any] = shared | {side: state.metadata.read_as[side] for side in filled}
    schema = state.schema.with_settings(settings)
    for side in SIDES:
        for reader in readers[side]:
            _check_fields(reader, settings)
            read_as[side] = _check_options(read_as.get(side), side, reader, feed_changed)
    if len({read_as[side]["fixed"]["has a currency"] for side in SIDES if side in read_as}) > 1:
        raise ReconError(f"One side has a currency and the other has none. {CURRENCY_ADVICE}")

    # A side of which nothing has ever come is taken to be like the other, so it goes last.
    for side in sorted(SIDES, key=lambda side: side not in filled and not readers[side]):
        needed = settings.extra_columns(side)
        if side in filled:
            schema = _keep_columns(schema, side, needed, any("description" in it.fields for it in readers[side]))
        elif readers[side]:
            dtypes = _delivered_dtypes(readers[side])
            schema = schema.with_new_side(
                side, {n: it for n, it in dtypes.items() if n in ("id", "description", *needed)}
            )
        else:
            other = schema.rows[OTHER_SIDE[side]]
            names = ["id", *needed, "description"] if "description" in other else ["id", *needed]
            schema = schema.with_new_side(side, {name: other.get(name, pl.String()) for name in names})
    return dataclasses.replace(state.metadata, read_as=read_as, schema=schema)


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


def _check_fields(reader: Reader, settings: Settings) -> None:
    check_fields(reader, settings)
    if "id" not in reader.fields:
        raise ReconError(
            f"{reader.where} has no id. A store needs one to tell a new row from one delivered again: name a "
            "column that identifies a row with the id option."
        )


def _check_options(before: Mapping[str, Any] | None, side: Side, reader: Reader, feed_changed: bool) -> dict[str, Any]:
    """Compare a feed's options with those that its stored rows were read under, and return them as they are stored."""
    feed = reader.feed
    fixed = {"normalize": feed.normalize, "placeholders": sorted(feed.placeholders)}
    fixed |= {f"has a {name}": name in reader.fields for name in ("reference", "currency")}
    mapping = {name: describe_option(name, getattr(feed, name)) for name in _MAPPING.split()}
    if before:
        _check_same(before["fixed"], fixed, f"the {side}'s ")
    if before and not feed_changed:
        was, now = before["layout"], mapping
        if before["polars"] != pl.__version__:  # It may spell an expression otherwise, so only the columns in it count.
            was, now = (
                {name: it[:1] if isinstance(it, list) else it for name, it in each.items()} for each in (was, now)
            )
        hint = " If only the feed's layout has changed, and not what its rows mean, run once with --feed-changed."
        _check_same(was, now, f"the {side}'s ", hint)
    return {"fixed": fixed, "layout": mapping, "polars": pl.__version__}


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
    if len({reader.dtype("id").is_integer() for reader in readers}) > 1:
        dtypes["id"] = pl.String()
    return dtypes


def _keep_columns(schema: StoreSchema, side: Side, needed: Mapping[str, object], has_description: bool) -> StoreSchema:
    """Give up any column that the job has stopped reading, because later rows would lack it."""
    for name, column in needed.items():
        if name not in schema.rows[side]:
            raise ReconError(
                f"The rules need {str(column)!r} from the {side}, and the stored rows were read without it. "
                f"Take that rule out, or {_NEW_STORE}."
            )
    kept = {name: dtype for name, dtype in schema.rows[side].items() if name in (*FIELDS, "description", *needed)}
    return schema.with_columns(side, kept | {"description": pl.String()} if has_description else kept)
