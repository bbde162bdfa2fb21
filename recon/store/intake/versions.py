"""Compares a delivery with what the store knows of its rows, and turns the verdicts on its lines into changes."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.parallel import cached
from recon.schema import DECIDED, FIXED_RULES, KEPT, STATUSES, UNDECIDED, VALID, Side
from recon.store.intake.delivery import Delivery
from recon.store.intake.filtered_lines import FilteredLines
from recon.store.intake.identity import is_filtered, number_equal_lines, reject
from recon.store.intake.mending import find_mended
from recon.store.intake.renumbering import count_known_ids, find_renumbered, is_moved_on
from recon.store.intake.verdicts import (
    CONFLICT,
    DECISIVE,
    REUSED,
    Judge,
    is_in_force,
    is_overtaken,
    is_renumbered,
    is_same_file,
    is_stored,
    is_witness,
    known_row,
    place,
    rejected_row,
    verdict,
    was_replaced,
)
from recon.store.storage.changeset import Changeset, Counts, Entries, Receipt, refresh, split_by_status
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import DIGEST, IDENTITY, NTH, VERSION, VOIDED_BY, WITHDRAWN
from recon.store.storage.state import StoreState

# The entry is where it is because of a person's decision.
is_decided = col("status").is_in(DECIDED) | col("rule").is_in(FIXED_RULES).fill_null(False)

_REFUSED = ("unreadable", "reused", "conflict")


@dataclass(frozen=True)
class VersionDiff:
    """What some delivered lines come to. The valid ones still have to be given a place, which `rematch` does.

    Args:
        changes: To the rejected rows, the history, the totals received, and entries that stay where they are.
        new: Rows that the store has never had.
        corrected: New versions, under the row numbers of the old.
        returned: Rows that were withdrawn and have come back, under their old numbers.
        leaving: The entries of replaced versions and withdrawn rows, which are still in their tables.
        keys: Further keys to look at again, such as those of rejected rows that came or went.
        held: Stored rows that the lines stand for: the line's `origin` and `date`, and the `row`. `is_payment` is false
            where that is a rejected or filtered line, and `is_unchanged` is true where the line is the stored version.
    """

    side: Side
    changes: Changeset = dataclasses.field(default_factory=Changeset)
    new: pl.DataFrame | None = None
    corrected: pl.DataFrame | None = None
    returned: pl.DataFrame | None = None
    leaving: pl.DataFrame | None = None
    keys: Sequence[pl.Series] = ()
    held: pl.DataFrame | None = None


def diff_versions(
    state: StoreState, delivery: Delivery, identifier: str, valid: pl.DataFrame, rejected: pl.DataFrame
) -> VersionDiff:
    """Sort out some lines. They must include every line that the delivery has for their values of the `identifier`."""
    side, schema = delivery.side, state.schema
    ids = LookupKeys(pl.concat([valid[identifier], rejected[identifier]]))
    known, filtered = state.find(side, STATUSES, ids), FilteredLines.find(state, delivery, ids)
    # Nearly always every id is new, which the index and the sorted hashes show without comparing a row.
    doubtful = [known, rejected.filter(~is_filtered), filtered.with_watermarks]
    if delivery.succession is not None:
        doubtful += [it.filter(delivery.succession.mark_overtaken(it)) for it in (valid, rejected)]
    doubtful_ids = pl.concat([*(it[identifier] for it in doubtful), ids.find_repeated()])
    (new, valid_in_doubt), (unused, rejected_in_doubt) = (
        _split_off(it, identifier, doubtful_ids) for it in (valid, rejected)
    )
    content = [name for name in schema.content(side) if name in valid.columns]

    diff, voids = VersionDiff(side), valid["row"].clear()
    if len(doubtful_ids):
        renumbered = find_renumbered(delivery.known_ids or [count_known_ids(state, delivery, valid_in_doubt, known)])
        judge = Judge(delivery, filtered.same_row, renumbered, content, state.metadata.late_columns(side))
        lines = pl.concat([valid_in_doubt, rejected_in_doubt], how="diagonal")
        lines = judge.judge(_add_witnesses(judge, known, filtered, lines.sort("row")), known)
        if delivery.only_fills:
            return _refresh_repeated(judge, known.filter(col("status").is_in(VALID)), lines)
        diff = _Outcome(state, judge, known, lines).diff([*valid.columns, NTH])
        is_unused = ~verdict.is_in([*_REFUSED, "repeated", "arrived"]) & ~is_witness & ~is_overtaken
        unused = pl.concat([unused, lines.filter(is_unused).select(*unused.columns, NTH)], how="diagonal")
        voids = lines.filter(verdict == "void", is_in_force | known_row.is_null())["row"]
    if delivery.only_fills:
        return diff

    diffs = [
        diff,
        VersionDiff(side, Changeset(received=[Receipt(side, new)], counts=count_versions(side, rows_new=new.height))),
    ]
    if delivery.database is not None:
        # Where the delivery covers stored entries, `withdrawals` removes the unused ones among them.
        earlier = [Entries(side, "unused", state.find(side, ["unused"], ids))] if delivery.covers is None else []
        diffs.append(VersionDiff(side, Changeset(added=[Entries(side, "unused", unused)], removed=earlier)))
    elif unused.height:
        changes, held = filtered.note(unused.filter(is_filtered), voids, state.metadata.run)
        diffs.append(VersionDiff(side, changes, held=held))
    if diff.new is not None and diff.new.height:
        new = pl.concat([new, diff.new], how="diagonal").sort("row")
    if new.height and state.may_have(side, "rejected") and (mended := find_mended(state, side, new, known)).height:
        diffs.append(clear_rejections(state, side, mended))
    return dataclasses.replace(merge_diffs(diffs), new=new)


def _split_off(lines: pl.DataFrame, identifier: str, ids: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the lines that have none of the ids, and those that have one."""
    if lines.is_empty() or ids.is_empty():
        return lines, lines.clear()
    has_one = lines[identifier].is_in(ids.implode())
    return lines.filter(~has_one), lines.filter(has_one)


def withdraw(state: StoreState, side: Side, entries: pl.DataFrame, why: str = "missing") -> VersionDiff:
    """Take valid rows out of the books, and keep them in the history."""
    history = entries.with_columns(pl.lit(why).alias(WITHDRAWN), replaced_in=state.metadata.run)
    changes = Changeset(
        added=[Entries(side, "replaced", history)],
        received=[Receipt(side, entries, -1)],
        counts=count_versions(side, rows_withdrawn=entries.height),
    )
    return VersionDiff(side, changes, leaving=entries)


def clear_rejections(state: StoreState, side: Side, entries: pl.DataFrame) -> VersionDiff:
    """Move rejected rows to the history. The notes of their counterparts change."""
    history = Entries(side, "replaced", entries.with_columns(replaced_in=state.metadata.run))
    return VersionDiff(side, Changeset([history], [Entries(side, "rejected", entries)]), keys=[entries["key"]])


def merge_diffs(diffs: Sequence[VersionDiff]) -> VersionDiff:
    """Put together diffs of one side that concern different rows."""
    changes = Changeset()
    for diff in diffs:
        changes = changes.then(diff.changes)

    def concat(name: str) -> pl.DataFrame | None:
        parts = [it for it in (getattr(diff, name) for diff in diffs) if it is not None and it.height]
        return pl.concat(parts, how="diagonal") if parts else None

    frames = {name: concat(name) for name in ("new", "corrected", "returned", "leaving", "held")}
    return VersionDiff(diffs[0].side, changes, keys=[keys for diff in diffs for keys in diff.keys], **frames)


@dataclass(frozen=True)
class _Outcome:
    """Lines that have their verdicts, beside all entries of their ids."""

    state: StoreState
    judge: Judge
    known: pl.DataFrame
    lines: pl.DataFrame

    @property
    def side(self) -> Side:
        return self.judge.delivery.side

    @property
    def stored(self) -> pl.DataFrame:
        return self.known.filter(col("status").is_in(VALID))

    def diff(self, columns: Sequence[str]) -> VersionDiff:
        arrivals, voids = self._take_arrivals(columns), self._take_voids()
        changed = self.lines.filter(verdict.is_in(["arrived", "void"])).select(row=known_row)
        unchanged = self.stored.join(changed, on="row", how="anti")
        copies = withdraw(self.state, self.side, self._find_stale_copies(unchanged))
        refreshed = _refresh_repeated(self.judge, unchanged, self.lines)
        diff = merge_diffs([arrivals, voids, copies, refreshed, self._take_refusals(), self._take_outdated()])
        counted = sum(count for (_, name), count in diff.changes.counts.versions.items() if name != "rows_withdrawn")
        again = count_versions(
            self.side, rows_redelivered=self.lines.filter(~is_filtered, ~is_witness).height - counted
        )
        counts = dataclasses.replace(again, doubts=(*self._doubt_corrections(), *self._doubt_voids()))
        return dataclasses.replace(diff, changes=diff.changes.then(Changeset(counts=counts)), held=self._find_held())

    def _doubt_corrections(self) -> Iterator[str]:
        """A line with another reference and a later day may be another payment, unless it is a plain re-export."""
        may_be_other = is_renumbered.fill_null(False) | (~is_same_file & (not self.judge.delivery.has_snapshots))
        lines = self.lines.filter(verdict == "arrived", is_in_force, is_moved_on, may_be_other).drop_nulls("origin")
        if lines.height:
            line = lines.row(0, named=True)
            yield (
                f"In {line['origin']}, the id {line['id']} has another reference and a later day than its stored row. "
                "It is taken for a correction. If it is another payment, give it an id of its own in that file."
            )

    def _doubt_voids(self) -> Iterator[str]:
        """Format 1 passed over voids, and knew only a row's first file. So a later file may have overruled this one."""
        files = self.judge.delivery.inbox.changed
        old = [it.label for it in files if it.before is not None and it.before.rows is None and not it.before.sha256]
        is_in_old_file = col("origin").cast(pl.String).is_in(old)
        lines = self.lines.filter(verdict == "void", is_in_force, is_in_old_file, ~is_same_file, col(VERSION).is_null())
        if lines.height:
            line = lines.row(0, named=True)
            yield (
                f"{line['origin']} voids the id {line['id']}, but may have done so before the store was migrated. The "
                "row is withdrawn. If a later file has brought it back since, deliver it again in a new file."
            )

    def _take_arrivals(self, columns: Sequence[str]) -> VersionDiff:
        """A row keeps its number through corrections and withdrawals. Without ids, that number is its id too."""
        side, run = self.side, self.state.metadata.run
        arrived = self.lines.filter(verdict == "arrived").with_columns(row=pl.coalesce(known_row, "row"))
        if self.judge.identifier == IDENTITY:
            arrived = arrived.with_columns(id="row")
        new = arrived.filter(known_row.is_null()).select(columns)
        returned = arrived.filter(known_row.is_not_null(), ~is_in_force).select(columns)
        corrected = arrived.filter(is_in_force)
        replaced = self.stored.join(corrected, on="row", how="semi")

        # A decision rests on a row's reference, amount and date. While those stay, the row stays where a person put it.
        is_reworded = pl.all_horizontal(col(name).eq_missing(col(f"recon_known_{name}")) for name in DECISIVE)
        staying = replaced.filter(is_decided | self.state.metadata.is_closed_leg).join(
            corrected.filter(is_reworded), on="row", how="semi"
        )
        reworded = staying.drop(name for name in columns if name != "row").join(corrected.select(columns), on="row")
        changes = Changeset(
            added=[Entries(side, "replaced", replaced.with_columns(replaced_in=run)), *split_by_status(side, reworded)],
            removed=split_by_status(side, staying),
            received=[Receipt(side, arrived), Receipt(side, replaced, -1)],
            counts=count_versions(side, rows_new=new.height + returned.height, rows_corrected=corrected.height),
        )
        corrected, replaced = (it.join(staying, on="row", how="anti") for it in (corrected.select(columns), replaced))
        return VersionDiff(side, changes, new, corrected, returned, replaced)

    def _take_voids(self) -> VersionDiff:
        """A row that comes and is voided in one delivery is only noted, so that its old file cannot bring it back."""
        same_row, run = self.judge.same_row, self.state.metadata.run
        voids = self.lines.filter(verdict == "void").select(*same_row, col("origin").alias(VOIDED_BY))

        def mark(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.drop(VOIDED_BY, strict=False).join(voids, on=same_row, nulls_equal=True)

        noted = mark(self._voided_on_arrival).with_columns(
            pl.lit("filtered").alias(WITHDRAWN), run=run, replaced_in=run
        )
        diff = withdraw(self.state, self.side, mark(self.stored), "filtered")
        return dataclasses.replace(
            diff,
            changes=diff.changes.then(Changeset(added=[Entries(self.side, "replaced", noted)])),
            leaving=self.stored.join(voids, on=same_row, how="semi", nulls_equal=True),
        )

    @cached
    def _voided_on_arrival(self) -> pl.DataFrame:
        """The latest version of each row that has never been in force, because its void has come with it or before."""
        same_row = self.judge.same_row
        unknown = self.lines.filter(verdict == "outdated", known_row.is_null(), col("reason").is_null())
        voided = unknown.join(self.lines.filter(verdict == "void"), on=same_row, how="semi", nulls_equal=True)
        return voided.sort(VERSION, place).unique(same_row, keep="last")

    def _find_stale_copies(self, unchanged: pl.DataFrame) -> pl.DataFrame:
        """A row that stood twice and is corrected stands as often as its correction does."""
        if self.judge.identifier != "id" or self.judge.delivery.database is not None:
            return unchanged.clear()
        corrections = self.lines.filter(verdict == "arrived", is_in_force)
        copies = unchanged.join(corrections, on=self.judge.same_id, how="semi", nulls_equal=True)
        return copies.join(self.lines, on=self.judge.same_row, how="anti", nulls_equal=True)

    def _take_refusals(self) -> VersionDiff:
        refused = self.lines.filter(verdict.is_in(_REFUSED), rejected_row.is_null())
        refused = reject(reject(refused, verdict == "conflict", CONFLICT), verdict == "reused", REUSED)
        changes = Changeset(
            added=[Entries(self.side, "rejected", refused.with_columns(run=self.state.metadata.run))],
            counts=count_versions(self.side, rows_rejected=refused.height),
        )
        cleared = clear_rejections(self.state, self.side, self._find_cleared_rejections())
        return merge_diffs([cleared, VersionDiff(self.side, changes, keys=[refused["key"]])])

    def _find_cleared_rejections(self) -> pl.DataFrame:
        """Return the rejected entries whose row has come again without them.

        The stored version in its old file, read again, says nothing about a bad version that came in another file. And
        a line with a reused id is a payment of its own, on which the other lines of that id have no say.
        """
        lines, same_row, delivery = self.lines, self.judge.same_row, self.judge.delivery
        rejections = self.known.filter(status="rejected")
        if delivery.covers is not None:
            rejections = rejections.filter(delivery.covers)
        is_news = verdict.is_in(["unreadable", "conflict", "arrived", "void"]) | (verdict == "repeated") & ~is_same_file
        in_their_file = lines.filter(verdict == "repeated").join(
            rejections, [*same_row, "origin"], "semi", nulls_equal=True
        )
        news = pl.concat([lines.filter(is_news), in_their_file]).filter(~is_witness)
        cleared = rejections.filter(col("reason") != REUSED).join(news, on=same_row, how="semi", nulls_equal=True)
        accepted = lines.filter(verdict == "arrived").select(row=rejected_row)
        still_there = lines.filter(verdict.is_in(_REFUSED)).select(row=rejected_row)
        cleared = pl.concat([cleared, rejections.join(accepted, on="row", how="semi")]).unique("row")
        return cleared.join(still_there, on="row", how="anti")

    def _take_outdated(self) -> VersionDiff:
        outdated, run = self.lines.filter(verdict == "outdated"), self.state.metadata.run
        is_voided = (verdict == "void").any().over(self.judge.same_row) & known_row.is_null()  # It is noted already.
        lines = self.lines.filter(verdict.is_in(["outdated", "void"]))
        never_seen = lines.filter(verdict == "outdated", ~was_replaced, rejected_row.is_null(), ~is_voided)
        never_seen = never_seen.unique(list(dict.fromkeys([*self.judge.same_row, *self.judge.content])), keep="first")
        history = Entries(self.side, "replaced", never_seen.with_columns(run=run, replaced_in=run))
        return VersionDiff(
            self.side, Changeset([history], counts=count_versions(self.side, rows_outdated=outdated.height))
        )

    def _find_held(self) -> pl.DataFrame:
        """A line that cannot be taken in still keeps its row from being missed, unless a database shows it."""
        lines = self.lines.filter(~is_filtered, ~is_overtaken)
        is_numbered = (verdict == "arrived") | col("row").is_in(self._voided_on_arrival["row"].implode())
        taken_in = col("row").filter(is_numbered).first().over(self.judge.same_row)
        payments = lines.with_columns(row=pl.coalesce(known_row, taken_in))
        if self.judge.delivery.database is not None:
            payments = payments.filter(verdict.is_in(["repeated", "arrived"]))
        # A line with a reused id keeps the stored row from being missed, but does not make it one of its file's.
        origin = pl.when(verdict != "reused").then("origin")
        rejections = lines.filter(verdict.is_in([*_REFUSED, "twice"])).with_columns(
            row=pl.coalesce(rejected_row, "row")
        )
        parts = [payments.select(origin, "row", "date", is_payment=True, is_unchanged=is_stored)]
        return pl.concat(
            [*parts, rejections.select("origin", "row", "date", is_payment=False, is_unchanged=False)]
        ).drop_nulls("row")


def _add_witnesses(judge: Judge, known: pl.DataFrame, filtered: FilteredLines, lines: pl.DataFrame) -> pl.DataFrame:
    """Number equal lines, and add the **witnesses**: lines that were not delivered, but have a say on those that were.

    From a database, these are the stored rows that a tie-out has shown to be there still. A line that was read may be
    an older version of one, or its rival. From files and frames, they are the voids that came before their rows.
    """
    stored, covers = known.filter(col("status").is_in(VALID)), judge.delivery.covers
    if covers is not None:
        proved = stored.filter(col(DIGEST).is_not_null(), ~covers).sort(NTH).select(lines.columns)
        lines = pl.concat([proved.with_columns(row=pl.int_range(-proved.height, 0)), lines])
    lines = number_equal_lines(lines, judge.identifier, judge.same_id[1:], judge.content)
    voids = filtered.recall(lines.filter(~is_filtered), stored)
    return filtered.mark_new_in_file(pl.concat([voids, lines], how="diagonal"))


def _refresh_repeated(judge: Judge, stored: pl.DataFrame, lines: pl.DataFrame) -> VersionDiff:
    """Note what a row that comes again unchanged has to add: a later watermark, its digest, or a column that it lacked.

    With a later watermark, it outranks any version from between the two that is yet to come.
    """
    side, late = judge.delivery.side, [name for name in judge.late_columns if name in judge.content]
    names = [VERSION, DIGEST, *late]
    if not any(lines[name].count() for name in names):
        return VersionDiff(side)
    latest = lines.filter(verdict == "repeated").sort(VERSION).unique(known_row, keep="last")
    entries = stored.join(latest.select(col(names).name.prefix("recon_new_"), row=known_row), on="row").sort("row")
    values = {name: pl.coalesce(f"recon_new_{name}", name) for name in names}
    entries = entries.filter(pl.any_horizontal(value.ne_missing(col(name)) for name, value in values.items()))
    is_filled = pl.any_horizontal(False, *(values[name].ne_missing(col(name)) for name in late))
    to_try = entries.filter(is_filled, col("status").is_in(UNDECIDED))
    # A value that the tables show is a change like any other, which the log and the past must know of.
    shown = [name for name in late if name == "description" or name.startswith(KEPT)]
    is_shown = pl.any_horizontal(False, *(values[name].ne_missing(col(name)) for name in shown))
    logged = entries.filter(is_shown)
    changes = Changeset(split_by_status(side, logged.with_columns(**values)), split_by_status(side, logged))
    return VersionDiff(side, changes.then(refresh(side, entries.filter(~is_shown), **values)), keys=[to_try["key"]])


def count_versions(side: Side, **counts: int) -> Counts:
    return Counts(Counter({(side, name): count for name, count in counts.items()}))
