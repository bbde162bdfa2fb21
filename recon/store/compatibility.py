"""Refuses a job under which the stored rows would mean something else."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.execution.plan import check_fields
from recon.feeds.reader import Reader
from recon.monitoring.fingerprint import described
from recon.monitoring.record import RunRecord
from recon.schema import SIDES, Side
from recon.store.state import StoreState

# These say how a feed is laid out, which a bank can change without changing what its rows mean.
_LAYOUT = ("id", "reference", "date", "timezone", "currency", "currency_code", "amount", "credit", "debit", "direction")
_NEW_STORE = "point [state] at a new folder and load the feeds again"


def admit(
    snapshot: StoreState, settings: Settings, readers: Mapping[Side, Sequence[Reader]], feed_changed: bool
) -> None:
    """Check the job against the store, and give the store the columns that the job needs."""
    facts, shape = snapshot.facts, snapshot.shape
    filled = [side for side in SIDES if any(s.segments for s in snapshot.shelves if s.name.startswith(side))]
    if filled:
        _check_same(facts.meaning, {"scale": settings.scale, "by": list(settings.by)}, "", "")
    facts.meaning |= {"scale": settings.scale, "by": list(settings.by)}
    shape.adopt(settings)
    for side in SIDES:
        if side not in filled:
            facts.meaning.pop(side, None)
        for reader in readers[side]:
            _check_fields(reader, settings)
            _admit_reader(facts.meaning, side, reader, feed_changed)
    if len({facts.meaning[side]["fixed"]["has a currency"] for side in SIDES if side in facts.meaning}) > 1:
        raise ReconError(
            "One side has a currency and the other has none. Name its column with the currency option, give it a "
            "currency_code, or turn currency off on both sides."
        )

    for side in sorted(SIDES, key=lambda side: side not in filled and not readers[side]):
        needed = settings.extra_columns(side)
        if side in filled:
            _keep_columns(snapshot, side, needed, any("description" in reader.fields for reader in readers[side]))
        elif readers[side]:
            # Backwards, so that the first file with a column gives its dtype.
            dtypes = {name: field.dtype for reader in readers[side][::-1] for name, field in reader.fields.items()}
            if len({reader.dtype("id").is_integer() for reader in readers[side]}) > 1:
                dtypes["id"] = pl.String()
            shape.start(side, {name: dtype for name, dtype in dtypes.items() if name in ("id", "description", *needed)})
        else:  # Nothing has come yet. Until it does, take the side to be like the other.
            other = shape.rows[SIDES[side == "source"]]
            names = ["id", *needed, *(["description"] if "description" in other else [])]
            shape.start(side, {name: other.get(name, pl.String()) for name in names})


def check_debits(side: Side, record: RunRecord, done: Sequence[RunRecord]) -> None:
    """A delivery whose only debits are refunds looks like one whose debits have the other sign."""

    def signs(run: RunRecord) -> set[str]:
        return set(run.feeds.get(side, {}).get("conventions", {}).get("debits", ()))

    if (usual := set[str]().union(*map(signs, done))) and (unusual := signs(record) - usual):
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


def _admit_reader(meaning: dict[str, Any], side: Side, reader: Reader, feed_changed: bool) -> None:
    feed = reader.feed
    fixed = {"normalize": feed.normalize, "placeholders": sorted(feed.placeholders)}
    fixed |= {f"has a {name}": name in reader.fields for name in ("reference", "currency")}
    layout = {name: described(name, getattr(feed, name)) for name in (*_LAYOUT, "minor_digits", "sign")}
    if before := meaning.get(side):
        _check_same(before["fixed"], fixed, f"the {side}'s ", "")
        if not feed_changed:
            # How Polars spells an expression may change with its version; the columns in it do not.
            cut = None if before["polars"] == pl.__version__ else 1
            was, now = (
                {n: v[:cut] if isinstance(v, list) else v for n, v in o.items()} for o in (before["layout"], layout)
            )
            hint = " If only the feed's layout has changed, and not what its rows mean, run once with --feed-changed."
            _check_same(was, now, f"the {side}'s ", hint)
    meaning[side] = {"fixed": fixed, "layout": layout, "polars": pl.__version__}


def _check_same(before: Mapping[str, Any], now: Mapping[str, Any], whose: str, hint: str) -> None:
    for name, value in now.items():
        if before.get(name, value) != value:
            raise ReconError(
                f"The stored rows were read with {whose}{name!r} set to {before[name]!r}, and this job has {value!r}, "
                f"so old and new rows would not mean the same. Change it back, or {_NEW_STORE}.{hint}"
            )


def _keep_columns(snapshot: StoreState, side: Side, needed: Mapping[str, object], has_description: bool) -> None:
    """A column that the job stops reading is given up: later rows would lack it."""
    columns = snapshot.shape.rows[side]
    for name, column in needed.items():
        if name not in columns:
            raise ReconError(
                f"The rules need {str(column)!r} from the {side}, and the stored rows were read without it. "
                f"Take that rule out, or {_NEW_STORE}."
            )
    kept = ("row", "id", "key", "reference", "amount", "currency", "date", "description", *needed)
    snapshot.shape.rows[side] = {name: dtype for name, dtype in columns.items() if name in kept}
    if has_description:
        snapshot.shape.rows[side]["description"] = pl.String()
