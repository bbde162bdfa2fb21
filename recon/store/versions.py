"""Compares a delivery with what the store knows of each id. A **version** of a row is its id with its content."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.schema import REJECTION, STATUSES, VALID, Side, Status
from recon.store.changeset import Changeset, Counts, Entries, Receipt, split_by_status
from recon.store.delivery import Delivery
from recon.store.index import LookupKeys
from recon.store.schema import VERSION
from recon.store.segments import ADDRESS
from recon.store.state import StoreState

CONFLICT = "the delivery has several versions of this id, and no watermark orders them"
_MISSING_ID = "id is missing"

_is_readable = col("reason").is_null()
_is_stored = col("recon_is_stored")  # This very version is the row in force.
_was_rejected = col("recon_was_rejected")  # It is in the rejected table.
_was_replaced = col("recon_was_replaced")  # It is in the history.
_verdict = col("recon_verdict")


@dataclass(frozen=True)
class VersionDiff:
    """What some delivered rows come to. The valid ones still have to be given a place, which `rematch` does."""

    side: Side
    changes: Changeset  # To the rejected rows, the history and the totals received.
    new: pl.DataFrame
    corrected: pl.DataFrame  # The new versions, under the row numbers of the old.
    replaced: pl.DataFrame  # The entries of the old versions, which are still in their tables.
    rejected_keys: pl.Series  # Of rejected rows that came or went, since the notes of their counterparts change.


def has_id(ids: pl.Series) -> pl.Series:
    return ids.str.strip_chars().fill_null("") != "" if ids.dtype == pl.String else ids.is_not_null()


def split_off_missing_ids(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows that have an id, and those that have none."""
    is_identified = has_id(rows["id"])
    return (rows, rows.clear()) if is_identified.all() else (rows.filter(is_identified), rows.filter(~is_identified))


def diff_versions(state: StoreState, delivery: Delivery, valid: pl.DataFrame, rejected: pl.DataFrame) -> VersionDiff:
    """Sort out rows that have an id. They must hold every version that the delivery has of those ids."""
    side, run = delivery.side, pl.lit(state.metadata.run, pl.Int64)
    ids = LookupKeys(pl.concat([valid["id"], rejected["id"]]))
    known = state.find(side, STATUSES, ids)
    stored = known.filter(col("status").is_in(VALID))
    # Nearly always every id is new, which the index and the sorted hashes show without comparing a row.
    doubtful_ids = pl.concat([known["id"], rejected["id"], ids.find_repeated()])
    if not len(doubtful_ids):
        counts = _count(side, valid.height, rows_new=valid.height)
        return VersionDiff(
            side,
            Changeset(received=[Receipt(side, valid)], counts=counts),
            valid,
            valid.clear(),
            stored,
            rejected["key"],
        )

    is_doubtful = valid["id"].is_in(doubtful_ids.implode())
    doubtful = pl.concat([valid.filter(is_doubtful), rejected], how="diagonal").sort("row")
    version_of = ["id", *(name for name in state.schema.content(side) if name in valid.columns), *REJECTION]
    # A version that lost a conflict was readable, so that is how it will come again.
    as_delivered = known.with_columns(pl.when(col("reason").ne_missing(CONFLICT)).then(col(*REJECTION)).name.keep())
    rows = _resolve_versions(doubtful, as_delivered, version_of, delivery)

    arrived, row_numbers = rows.filter(_verdict == "arrived").select(valid.columns), stored.select("id", "row")
    corrected = arrived.drop("row").join(row_numbers, on="id").select(valid.columns)
    first_time, new = arrived.join(row_numbers, on="id", how="anti"), valid.filter(~is_doubtful)
    new = pl.concat([new, first_time]).sort("row") if first_time.height else new
    replaced = stored.join(corrected, on="id", how="semi")

    refused = rows.filter(_verdict.is_in(["unreadable", "conflict"]), ~_was_rejected)
    refused = _reject(refused, _verdict == "conflict", CONFLICT).with_columns(run=run)
    cleared = known.filter(
        col("status") == "rejected",
        col(ADDRESS).is_in(_find_cleared_rejections(rows, as_delivered, version_of).implode()),
    )
    outdated = rows.filter(_verdict == "outdated")
    never_seen = outdated.filter(~_was_replaced, ~_was_rejected).unique(version_of, keep="first").with_columns(run=run)
    history = pl.concat([known.clear(), never_seen, replaced, cleared], how="diagonal").with_columns(replaced_in=run)
    counts = _count(
        side,
        valid.height + rejected.height,
        rows_new=new.height,
        rows_corrected=corrected.height,
        rows_rejected=refused.height,
        rows_outdated=outdated.height,
    )
    changes = Changeset(
        added=[Entries(side, "rejected", refused), Entries(side, "replaced", history)],
        removed=[Entries(side, "rejected", cleared)],
        received=[Receipt(side, new), Receipt(side, corrected), Receipt(side, replaced, -1)],
        counts=counts,
    )
    if delivery.database is None:
        unchanged = stored.join(arrived, on="id", how="anti")
        changes = changes.then(_raise_watermarks(side, unchanged, rows.filter(_verdict == "repeated")))
    return VersionDiff(side, changes, new, corrected, replaced, pl.concat([refused["key"], cleared["key"]]))


def _resolve_versions(
    rows: pl.DataFrame, known: pl.DataFrame, version_of: Sequence[str], delivery: Delivery
) -> pl.DataFrame:
    """Give each delivered line the first verdict that fits it. Lines that agree on `version_of` are one version.

    | Verdict      | The line                                                 | What follows                    |
    | ------------ | -------------------------------------------------------- | ------------------------------- |
    | `superseded` | Is the stored version, but out of date                   | Nothing                         |
    | `outdated`   | Is another version, and out of date                      | It is kept in the history       |
    | `repeated`   | Is the stored version                                    | Nothing                         |
    | `twice`      | Is followed by an equal line                             | Nothing                         |
    | `unreadable` | Could not be read                                        | It is rejected                  |
    | `conflict`   | Has a rival that is new too, or stored and in its file   | It is rejected                  |
    | `arrived`    | Is the one new, readable version of its id               | It is a new row or a correction |
    """
    marks: dict[str, Sequence[Status]] = {
        "recon_is_stored": VALID,
        "recon_was_rejected": ["rejected"],
        "recon_was_replaced": ["replaced"],
    }
    for name, statuses in marks.items():
        versions = known.filter(col("status").is_in(statuses)).select(version_of).unique()
        rows = rows.join(
            versions.with_columns(pl.lit(True).alias(name)),
            on=version_of,
            how="left",
            nulls_equal=True,
            maintain_order="left",
        )
    stored = known.filter(col("status").is_in(VALID)).select(
        "id", recon_stored_version=VERSION, recon_stored_origin="origin"
    )
    rows = rows.join(stored, on="id", how="left", maintain_order="left").with_columns(
        col(*marks).fill_null(False), recon_is_same_file=(col("origin") == col("recon_stored_origin")).fill_null(False)
    )
    rows = rows.with_columns(recon_is_old=_is_out_of_date(delivery))

    is_old = col("recon_is_old")
    is_candidate = ~is_old & ~_is_stored
    rows = rows.with_columns(recon_is_last=is_candidate & pl.struct(is_old, *version_of).is_last_distinct())
    has_rival = (col("recon_is_last") & _is_readable).sum().over("id") > 1
    has_rival |= (_is_stored & ~is_old).any().over("id", "origin")
    conditions = {
        "superseded": is_old & _is_stored,
        "outdated": is_old,
        "repeated": _is_stored,
        "twice": ~col("recon_is_last"),
        "unreadable": ~_is_readable,
        "conflict": has_rival,
    }
    verdicts = (pl.when(condition).then(pl.lit(verdict)) for verdict, condition in conditions.items())
    return rows.with_columns(recon_verdict=pl.coalesce(*verdicts, pl.lit("arrived")))


def _is_out_of_date(delivery: Delivery) -> pl.Expr:
    """A line is out of date if another in the delivery has a greater watermark. A database always shows the latest.

    From files and frames, it also is if the stored version has a greater watermark, or if it was replaced before and
    nothing shows that it has really come back. An old file delivered again does not show that. These do:

    - a watermark greater than the stored version's;
    - unless the stored version comes too: a new export, an edit of the file that brought the stored version, or a
      frame that has a watermark where the stored version had none.
    """
    version, stored_version = col(VERSION), col("recon_stored_version")
    is_behind = (version < version.max().over("id")).fill_null(False)
    if delivery.database is not None:
        return is_behind
    is_fresh_delivery = col("recon_is_same_file") | col("origin").cast(pl.String).is_in(delivery.new_exports).fill_null(
        False
    )
    is_fresh_delivery |= col("origin").is_null() & version.is_not_null() & stored_version.is_null()
    has_come_back = (version > stored_version).fill_null(False) | (is_fresh_delivery & ~_is_stored.any().over("id"))
    return is_behind | (version < stored_version).fill_null(False) | (_was_replaced & ~_was_rejected & ~has_come_back)


def _find_cleared_rejections(rows: pl.DataFrame, known: pl.DataFrame, version_of: Sequence[str]) -> pl.Series:
    """Return the addresses of the rejected entries whose id has come again without them.

    The stored version in its old file, read again, says nothing about a bad version that came in another file.
    """
    rejections, repeated = known.filter(status="rejected"), rows.filter(_verdict == "repeated")
    in_their_file = repeated.join(rejections.select("id", "origin"), on=["id", "origin"], how="semi", nulls_equal=True)
    fresh = rows.filter(_verdict.is_in(["unreadable", "conflict", "arrived"]))
    redelivered_ids = pl.concat([fresh["id"], in_their_file["id"], repeated.filter(~col("recon_is_same_file"))["id"]])
    still_there = rejections.join(fresh.filter(_verdict != "arrived"), on=version_of, how="semi", nulls_equal=True)
    still_there = still_there.join(fresh.filter(_verdict == "arrived"), on="id", how="anti")
    is_cleared = col("id").is_in(redelivered_ids.implode()) & ~col(ADDRESS).is_in(still_there[ADDRESS].implode())
    return rejections.filter(is_cleared)[ADDRESS]


def _raise_watermarks(side: Side, stored: pl.DataFrame, repeated: pl.DataFrame) -> Changeset:
    """A row that comes again with a later watermark outranks any version from between the two that is yet to come."""
    latest = repeated.drop_nulls(VERSION).group_by("id").agg(recon_latest=col(VERSION).max())
    entries = stored.join(latest, on="id").filter((col("recon_latest") > col(VERSION)).fill_null(True)).sort("row")
    raised = entries.with_columns(col("recon_latest").alias(VERSION))
    return Changeset(added=split_by_status(side, raised), removed=split_by_status(side, entries))


def diff_missing_ids(state: StoreState, delivery: Delivery, valid: pl.DataFrame, rejected: pl.DataFrame) -> VersionDiff:
    """Reject all of a delivery's rows that have no id, and clear earlier ones that their files no longer have.

    Such a row is known by its content, its file, and its number among the equal rows of that file.
    """
    side = delivery.side
    rows = pl.concat([valid, rejected], how="diagonal").sort("row")
    rows = _reject(rows, _is_readable, _MISSING_ID).with_columns(id=pl.lit(None, valid["id"].dtype))
    before = state.read(side, ["rejected"], col("id").is_null())
    refused, mended = rows, before
    if before.height:
        same = [*(name for name in state.schema.content(side) if name in valid.columns), *REJECTION, "origin"]
        now, before = (it.with_columns(recon_nth=col("row").rank("ordinal").over(same)) for it in (rows, before))
        read_again = before.filter(col("origin").cast(pl.String).is_in(delivery.origins))
        refused = now.join(before, on=[*same, "recon_nth"], how="anti", nulls_equal=True).sort("row")
        mended = read_again.join(now, on=[*same, "recon_nth"], how="anti", nulls_equal=True)
    changes = Changeset(
        added=[Entries(side, "rejected", refused.with_columns(run=pl.lit(state.metadata.run, pl.Int64)))],
        removed=[Entries(side, "rejected", mended)],
        counts=_count(side, rows.height, rows_rejected=refused.height),
    )
    return VersionDiff(
        side, changes, valid.clear(), valid.clear(), mended.clear(), pl.concat([refused["key"], mended["key"]])
    )


def _reject(rows: pl.DataFrame, is_bad: pl.Expr, reason: str) -> pl.DataFrame:
    why = {"column": pl.lit("id"), "value": col("id").cast(pl.String), "reason": pl.lit(reason)}
    return rows.with_columns(pl.when(is_bad).then(value).otherwise(name).alias(name) for name, value in why.items())


def _count(side: Side, rows: int, **counts: int) -> Counts:
    """The rows that are counted as nothing else were delivered again."""
    counts["rows_redelivered"] = rows - sum(counts.values())
    return Counts(Counter({(side, name): count for name, count in counts.items()}))
