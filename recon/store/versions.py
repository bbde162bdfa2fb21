"""Sorts a delivery by what the store knows of each id: new, delivered again, corrected, outdated or in conflict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.schema import Side
from recon.store.delivery import Delivery, Rows
from recon.store.index import LookupKeys
from recon.store.schema import ACCEPTED, STATUSES, VERSION, WHY_REJECTED
from recon.store.segments import ADDRESS
from recon.store.state import StoreState

CONFLICT = "the delivery has several versions of this id, and no watermark orders them"
_NO_ID = "id is missing"

is_good = col("reason").is_null()


@dataclass(frozen=True)
class Intake:
    side: Side
    new: pl.DataFrame
    corrected: pl.DataFrame  # The new versions, under the row numbers of the old.
    replaced: pl.DataFrame  # The entries of the old versions, which are still on their shelves.
    rejected_keys: pl.Series  # Of rejected rows that came or went; the notes of their counterparts change.
    counts: Counter[str]  # By the run record's names.


def take_in(snapshot: StoreState, delivery: Delivery, rows: Rows, with_nameless: bool = True) -> Intake:
    """Rejected rows and history are stored here; the readable rows are left for `settle` to place.

    `rows` must hold every version that the delivery has of its ids and, if `with_nameless`, all rows without one.
    """
    side, run = delivery.side, snapshot.facts.run
    accepted, rejected, nameless = _apart_from_nameless(rows)
    content = [name for name in snapshot.shape.content(side) if name in accepted.columns]
    ids = LookupKeys(pl.concat([accepted["id"], rejected["id"]]))
    known = snapshot.find(side, STATUSES, ids)
    stored = known.filter(col("status").is_in(ACCEPTED))
    counts = Counter[str]()
    came, went = rejected.clear(), known.clear()
    corrected, history = accepted.clear(), [known.clear()]

    # Nearly always every id is new, which the index and the sorted hashes show without comparing a row.
    if len(doubtful_ids := pl.concat([known["id"], rejected["id"], ids.repeated()])):
        is_doubtful = accepted["id"].is_in(doubtful_ids.implode())
        doubtful = pl.concat([accepted.filter(is_doubtful), rejected], how="diagonal").sort("row")
        verdict = _judge(doubtful, known, ["id", *content, *WHY_REJECTED], delivery)
        counts.update(rows_outdated=verdict.outdated)
        if delivery.database is None:
            _restamp(snapshot, side, stored.join(verdict.arrived, on="id", how="anti"), verdict.repeated)
        came, went = verdict.rejected, verdict.cleared
        arrived = verdict.arrived.select(accepted.columns)
        numbers = stored.select("id", "row")
        corrected = arrived.drop("row").join(numbers, on="id").select(accepted.columns)
        first_time = arrived.join(numbers, on="id", how="anti")
        accepted = accepted.filter(~is_doubtful)
        accepted = pl.concat([accepted, first_time]).sort("row") if first_time.height else accepted
        history.append(verdict.passed_over.with_columns(run=pl.lit(run, pl.Int64)))

    replaced = stored.join(corrected, on="id", how="semi")
    history += [replaced, went]
    if with_nameless:
        nameless, mended = _nameless_changes(snapshot, delivery, nameless, [*content, *WHY_REJECTED])
        came, went = pl.concat([came, nameless], how="diagonal"), pl.concat([went, mended], how="diagonal")
    snapshot.retire(side, went)
    snapshot.add(side, "rejected", came.sort("row").with_columns(run=pl.lit(run, pl.Int64)))
    snapshot.add(side, "replaced", pl.concat(history, how="diagonal").with_columns(replaced_in=pl.lit(run, pl.Int64)))
    for frame, sign in ((accepted, 1), (corrected, 1), (replaced, -1)):
        snapshot.totals.deliver(snapshot.shape, side, frame, sign)
    counts.update(rows_new=accepted.height, rows_corrected=corrected.height, rows_rejected=came.height)
    counts["rows_redelivered"] = rows.accepted.height + rows.rejected.height - counts.total()
    return Intake(side, accepted, corrected, replaced, pl.concat([came["key"], went["key"]]), counts)


@dataclass(frozen=True)
class _Verdict:
    arrived: pl.DataFrame  # At most one version of an id.
    rejected: pl.DataFrame  # Those that are not on the shelf yet.
    cleared: pl.DataFrame  # Rejected entries that a later version does away with.
    passed_over: pl.DataFrame  # Versions never seen, that a later one had replaced before they came.
    repeated: pl.DataFrame  # The stored versions, as they came again.
    outdated: int


def _judge(rows: pl.DataFrame, known: pl.DataFrame, version_of: Sequence[str], delivery: Delivery) -> _Verdict:
    """`version_of` are the columns that make two rows the same version."""
    # A version that lost a conflict was readable, so that is how it will come again.
    as_delivered = known.with_columns(pl.when(col("reason").ne_missing(CONFLICT)).then(col(*WHY_REJECTED)).name.keep())

    def tagged(rows: pl.DataFrame, name: str, statuses: Sequence[str]) -> pl.DataFrame:
        entries = as_delivered.filter(col("status").is_in(statuses)).select(version_of).unique()
        entries = entries.with_columns(pl.lit(True).alias(name))
        found = rows.join(entries, on=version_of, how="left", nulls_equal=True, maintain_order="left")
        return found.with_columns(col(name).fill_null(False))

    for name, statuses in (("_is_stored", ACCEPTED), ("_is_shelved", ["rejected"]), ("_is_past", ["replaced"])):
        rows = tagged(rows, name, statuses)
    stored = known.filter(col("status").is_in(ACCEPTED)).select("id", _was=VERSION, _was_from="origin")
    rows = rows.join(stored, on="id", how="left", maintain_order="left")

    is_stored, version = col("_is_stored"), col(VERSION)
    is_same_file = (col("origin") == col("_was_from")).fill_null(False)
    is_outdated = (version < version.max().over("id")).fill_null(False)
    if delivery.database is None:  # A database always shows the latest.
        # A version that was replaced comes back only if something shows it to be the later one: its watermark,
        # a new export, or an edit of the file that brought the stored one. An old file delivered again does not.
        is_news = is_same_file | col("origin").cast(pl.String).is_in(delivery.fresh).fill_null(False)
        is_news |= col("origin").is_null() & version.is_not_null() & col("_was").is_null()  # A frame's first watermark.
        is_later = (version > col("_was")).fill_null(False) | (is_news & ~is_stored.any().over("id"))
        is_outdated |= (version < col("_was")).fill_null(False) | (col("_is_past") & ~col("_is_shelved") & ~is_later)
    rows = rows.with_columns(_is_outdated=is_outdated, _is_same_file=is_same_file)
    outdated = rows.filter("_is_outdated", ~is_stored)
    passed_over = outdated.filter(~col("_is_past"), ~col("_is_shelved")).unique(version_of, keep="first")

    # The stored version, delivered again, is a rival only to others in its own file.
    rows = rows.filter(~col("_is_outdated")).with_columns(_has_rival=is_stored.any().over("id", "origin"))
    repeated = rows.filter(is_stored)
    rows = rows.filter(~is_stored).unique(version_of, keep="last", maintain_order=True)
    is_conflict = is_good & ((is_good.sum().over("id") > 1) | col("_has_rival"))
    arrived, rejected = rows.filter(is_good & ~is_conflict), rows.filter(~is_good | is_conflict)

    # An old file that is read again says nothing about a bad version that came in another.
    shelved = as_delivered.filter(status="rejected")
    again = repeated.join(shelved.select("id", "origin"), on=["id", "origin"], how="semi", nulls_equal=True)
    heard_of = pl.concat([rows["id"], again["id"], repeated.filter(~col("_is_same_file"))["id"]])
    still_there = shelved.join(rejected, on=version_of, how="semi", nulls_equal=True).join(arrived, on="id", how="anti")
    cleared = known.filter(
        col("status") == "rejected",
        col("id").is_in(heard_of.implode()),
        ~col(ADDRESS).is_in(still_there[ADDRESS].implode()),
    )
    rejected = _reject(rejected.filter(~col("_is_shelved")), is_good, CONFLICT)
    return _Verdict(arrived, rejected, cleared, passed_over, repeated, outdated.height)


def _restamp(snapshot: StoreState, side: Side, stored: pl.DataFrame, repeated: pl.DataFrame) -> None:
    """A row that comes again with a later watermark outranks any version from between the two that is yet to come."""
    stamps = repeated.drop_nulls(VERSION).group_by("id").agg(_stamp=col(VERSION).max())
    entries = stored.join(stamps, on="id").filter((col("_stamp") > col(VERSION)).fill_null(True)).sort("row")
    snapshot.retire(side, entries)
    for (status,), part in entries.partition_by("status", as_dict=True).items():
        snapshot.add(side, status, part.with_columns(col("_stamp").alias(VERSION)))


def _reject(rows: pl.DataFrame, is_bad: pl.Expr, reason: str) -> pl.DataFrame:
    why = {"column": pl.lit("id"), "value": col("id").cast(pl.String), "reason": pl.lit(reason)}
    return rows.with_columns(pl.when(is_bad).then(value).otherwise(name).alias(name) for name, value in why.items())


def lacks_id(ids: pl.Series) -> pl.Series:
    return ids.str.strip_chars().fill_null("") == "" if ids.dtype == pl.String else ids.is_null()


def _apart_from_nameless(rows: Rows) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Accepted and rejected rows that have an id, and the rows that have none."""
    accepted, rejected = rows.accepted, rows.rejected
    lacks, lacks_too = lacks_id(accepted["id"]), lacks_id(rejected["id"])
    if not lacks.any() and not lacks_too.any():
        return accepted, rejected, rejected.clear()
    nameless = pl.concat([accepted.filter(lacks), rejected.filter(lacks_too)], how="diagonal").sort("row")
    nameless = _reject(nameless, is_good, _NO_ID).with_columns(id=pl.lit(None, accepted["id"].dtype))
    return accepted.filter(~lacks), rejected.filter(~lacks_too), nameless


def _nameless_changes(
    snapshot: StoreState, delivery: Delivery, nameless: pl.DataFrame, content: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows without an id that are not on the shelf yet, and the entries that their files no longer have."""
    shelved = snapshot.read(delivery.side, ["rejected"], col("id").is_null())
    if shelved.is_empty():
        return nameless, shelved
    same = [*content, "origin", "_nth"]
    now, before = (rows.with_columns(_nth=col("row").rank("ordinal").over(same[:-1])) for rows in (nameless, shelved))
    read_again = before.filter(col("origin").cast(pl.String).is_in(list(delivery.origins.values())))
    return (
        now.join(before, on=same, how="anti", nulls_equal=True),
        read_again.join(now, on=same, how="anti", nulls_equal=True),
    )
