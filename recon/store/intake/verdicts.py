"""Says what each delivered line means for the row that it names. A **version** is a row with some content."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.schema import REJECTION, VALID
from recon.store.intake.delivery import Delivery
from recon.store.intake.filtered_lines import is_later, is_like_row, is_new_in_file
from recon.store.intake.identity import add_among_several, is_filtered
from recon.store.intake.inbox import is_named_later, rank_origins
from recon.store.intake.renumbering import is_moved_on
from recon.store.storage.schema import DIGEST, SINCE, VERSION, VOIDED_BY, WITHDRAWN

CONFLICT = "the delivery has several versions of this id, and no watermark orders them"
REUSED = "this id belongs to a stored row with another reference, amount and date"
DECISIVE = ("key", "amount", "currency", "date")  # What people's decisions rest on, and what makes a row another one.

verdict = col("recon_verdict")
is_stored = col("recon_is_stored")  # This very version is the row in force.
was_replaced = col("recon_was_replaced")  # It is in the history.
rejected_row = col("recon_rejected_row")  # The number under which it is in the rejected table, if it is.
is_same_file = col("recon_is_same_file")  # The file that last had a say on the row is the line's own.
# Of the row as the store last knew it: its number, and whether it is in force, or was `missing` or `filtered`.
known_row, known_state = col("recon_known_row"), col("recon_known_state")
is_in_force = known_state.eq_missing("in force")
is_overtaken = col("recon_is_overtaken")  # A later snapshot of the same delivery has replaced the line.
is_renumbered = col("recon_is_renumbered")  # The line's file seems to number its rows afresh.
place = col("recon_place")  # The line's place in the delivery, with its files in their order.
is_witness = col("row") < 0  # The line was not delivered. The store recalls it, since it bears on those that were.

_is_old, _is_readable = col("recon_is_old"), col("reason").is_null()
_version, _known_version = col(VERSION), col(f"recon_known_{VERSION}")


@dataclass(frozen=True)
class Judge:
    """Compares lines with all entries that the store has of their ids."""

    delivery: Delivery
    same_row: list[str]  # The identifier, the scope, and the number among equal lines.
    renumbered: pl.DataFrame  # What `find_renumbered` says of the delivery's files.
    content: Sequence[str]  # The columns of the lines in which two versions can differ.
    late_columns: Mapping[str, int]  # For some of them, the row before which a stored null means "not known".

    @property
    def identifier(self) -> str:
        return self.same_row[0]

    @property
    def same_id(self) -> list[str]:
        return self.same_row[:-1]

    def judge(self, lines: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        """Give each line the first verdict that fits it.

        | Verdict      | The line                                               | What follows                    |
        | ------------ | ------------------------------------------------------ | ------------------------------- |
        | `void`       | Fails the filter, and has the last word on its row     | The row is withdrawn            |
        | `ignored`    | Fails the filter                                       | Nothing                         |
        | `superseded` | Is out of date, and stored or in a later snapshot too  | Nothing                         |
        | `outdated`   | Is another version, and out of date                    | It is kept in the history       |
        | `repeated`   | Is the stored version                                  | Nothing                         |
        | `twice`      | Is followed by an equal line in another file           | Nothing                         |
        | `unreadable` | Could not be read                                      | It is rejected                  |
        | `reused`     | Has nothing but its id in common with the stored row   | It is rejected                  |
        | `conflict`   | Has a rival that is new too, or stored and in its file | It is rejected                  |
        | `arrived`    | Is the one new, readable version of its row            | It is a new row or a correction |
        """
        succession, lines = self.delivery.succession, self._put_in_order(lines)
        overtaken = False if succession is None else succession.mark_overtaken(lines)
        lines = lines.with_columns(recon_is_overtaken=overtaken)
        lines = lines.join(self.renumbered, on="origin", how="left", nulls_equal=True, maintain_order="left")
        lines = self._compare(lines, known).with_columns(recon_is_reused=self._is_reused(lines))
        lines = self._mark_among_several(
            lines,
            recon_is_behind=self._is_behind_another(lines),
            recon_is_beside_stored=(is_stored & ~is_overtaken).any().over(self.same_row),
        )
        lines = self._find_voids(lines.with_columns(recon_is_old=self._is_out_of_date))
        is_candidate = ~_is_old & ~is_stored & ~is_filtered
        version_of = dict.fromkeys([*self.same_row, *self.content, *REJECTION])
        lines = self._mark_among_several(lines, recon_comes_again=~pl.struct(_is_old, *version_of).is_last_distinct())
        lines = lines.with_columns(recon_is_last=is_candidate & ~col("recon_comes_again"))
        lines = lines.with_columns(recon_competes=col("recon_is_last") & _is_readable & ~col("recon_is_reused"))
        competes = col("recon_competes")
        comes_later = pl.lit(False) if succession is None else is_overtaken & (~is_overtaken).any().over(*version_of)
        # What is left at the end differs only in its wording from a version in a later file.
        is_reworded = ~pl.struct(competes, *self.same_row).is_last_distinct()
        lines = self._mark_among_several(
            lines,
            recon_comes_later=comes_later,
            recon_has_rival=self._has_rival(competes),
            recon_is_reworded=is_reworded,
        )
        conditions = {
            "void": col("recon_is_void"),
            "ignored": is_filtered,
            "superseded": _is_old & (is_stored | col("recon_comes_later")),
            "outdated": _is_old,
            "repeated": is_stored,
            "twice": ~col("recon_is_last"),
            "unreadable": ~_is_readable,
            "reused": col("recon_is_reused"),
            "conflict": col("recon_has_rival"),
        }
        verdicts = [pl.when(condition).then(pl.lit(name)) for name, condition in conditions.items()]
        otherwise = pl.when("recon_is_reworded").then(pl.lit("outdated")).otherwise(pl.lit("arrived"))
        lines = lines.with_columns(recon_verdict=pl.coalesce(*verdicts, otherwise))
        return lines if lines["row"].is_sorted() else lines.sort("row")

    def _put_in_order(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Give lines their `place`. They were numbered as they were read, which is with `10.csv` before `9.csv`."""
        inbox = self.delivery.inbox
        if list(inbox.ranks) != [file.label for file in inbox.changed]:
            lines = lines.sort(~is_witness, rank_origins("origin", inbox.ranks), "row")
        return lines.with_row_index("recon_place")

    def _mark_among_several(self, lines: pl.DataFrame, **marks: pl.Expr) -> pl.DataFrame:
        """Add marks that only a line can have whose id is on other lines too."""
        return add_among_several(lines, self.identifier, marks).with_columns(col(*marks).fill_null(False))

    def pair_equal(self, lines: pl.DataFrame, entries: pl.DataFrame, further: Sequence[str] = ()) -> pl.DataFrame:
        """Return the `row` of each line that is the same version as an entry, beside the `entry`'s row number."""
        # A version that was refused over its id was readable, so that is how it will come again.
        was_readable = col("reason").is_in([CONFLICT, REUSED]).fill_null(False)
        entries = entries.with_columns(pl.when(~was_readable).then(col(*REJECTION)).name.keep())
        late = [name for name in self.content if name in self.late_columns]
        strict = [
            name for name in dict.fromkeys([*self.same_row, *self.content, *REJECTION, *further]) if name not in late
        ]
        theirs = entries.select(*strict, col(*late, "row").name.prefix("recon_entry_"))
        pairs = lines.select("row", *strict, *late).join(theirs, on=strict, nulls_equal=True)
        for name in late:
            stored = col(f"recon_entry_{name}")
            is_unknown = stored.is_null() & (col("recon_entry_row") < self.late_columns[name])
            pairs = pairs.filter(col(name).eq_missing(stored) | is_unknown)
        return pairs.select("row", entry="recon_entry_row")

    def _compare(self, lines: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
        """Mark the versions that the store has, and put beside each line its row as the store last knew it."""
        stored, replaced = known.filter(col("status").is_in(VALID)), known.filter(status="replaced")
        digest = [DIGEST] if self.delivery.database else []
        rejections = self.pair_equal(lines, known.filter(status="rejected"), digest).unique("row")
        withdrawn = replaced.drop_nulls(WITHDRAWN).sort(SINCE)
        withdrawn = withdrawn.with_columns(
            pl.when(col(WITHDRAWN) == "filtered").then(VERSION).alias(VERSION), origin=VOIDED_BY, recon_state=WITHDRAWN
        )
        latest = pl.concat([withdrawn, stored.with_columns(recon_state=pl.lit("in force"))])
        described = [name for name in ("row", VERSION, "origin", *DECISIVE, "description") if name in latest]
        latest = latest.unique(self.same_row, keep="last").select(
            *self.same_row,
            col(described).name.prefix("recon_known_"),
            recon_known_state="recon_state",
        )
        lines = lines.join(latest, on=self.same_row, how="left", nulls_equal=True, maintain_order="left")
        lines = lines.join(rejections.rename({"entry": "recon_rejected_row"}), "row", "left", maintain_order="left")
        return lines.with_columns(
            recon_is_stored=col("row").is_in(self.pair_equal(lines, stored)["row"].implode()),
            recon_was_replaced=col("row").is_in(self.pair_equal(lines, replaced)["row"].implode()),
            recon_is_same_file=(col("origin") == col("recon_known_origin")).fill_null(False),
        )

    def _is_reused(self, lines: pl.DataFrame) -> pl.Expr:
        """Mark the lines that are another payment than the stored row of their id.

        A database shows what each of its ids stands for now, so there any change is a correction.
        """
        if self.delivery.database is not None:
            return pl.lit(False)
        is_new_payment = (is_renumbered & is_moved_on & ~col("recon_may_be_corrected")).fill_null(False)
        is_other = _is_other_payment(lines, lambda name: col(f"recon_known_{name}"))
        return is_in_force & _is_readable & (is_other | is_new_payment)

    def _is_behind_another(self, lines: pl.DataFrame) -> pl.Expr:
        """Mark the lines whose row has a greater watermark on another line of the delivery."""
        versions = pl.when(~is_filtered & ~is_overtaken).then(_version)
        is_behind = _version < versions.max().over(self.same_row)
        if self.delivery.database is not None:
            return is_behind
        by_age = versions.fill_null(-(2**63))
        return is_behind & ~_is_other_payment(lines, lambda name: col(name).max_by(by_age).over(self.same_row))

    @property
    def _is_out_of_date(self) -> pl.Expr:
        """A line is out of date if it is behind another in the delivery. A database always shows the latest.

        From files and frames, it also is if the store knows a greater watermark, if it was replaced before and has not
        really come back, or if it is overtaken.
        """
        is_behind = col("recon_is_behind")
        if self.delivery.database is not None:
            return is_behind
        is_behind_store = (_version < _known_version).fill_null(False) & ~col("recon_is_reused")
        is_old_version = was_replaced & ~is_stored & rejected_row.is_null()
        return is_behind | is_behind_store | (is_old_version & ~self._has_come_back) | is_overtaken

    @property
    def _has_come_back(self) -> pl.Expr:
        """Mark the lines of a replaced version that are not merely an old file or frame delivered again."""
        has_later_watermark = (_version > _known_version).fill_null(False)
        was_only_missing = known_state.eq_missing("missing") & (self._is_fresh | (not self.delivery.has_snapshots))
        is_news = (is_same_file | self._is_fresh) & ~col("recon_is_beside_stored")
        return has_later_watermark | was_only_missing | is_news

    @property
    def _is_fresh(self) -> pl.Expr:
        """Mark the lines that say how things are now: those of new exports, and of a frame that is not late."""
        files, has_snapshots = self.delivery.inbox.changed, self.delivery.has_snapshots
        new_exports = [it.label for it in files if it.is_new_export or (has_snapshots and not it.is_only_touched)]
        for copies in self.delivery.statements:  # Statements have been weighed against all the earlier ones.
            new_exports += copies.list_labels()
        is_in_new_export = col("origin").cast(pl.String).is_in(new_exports)
        return pl.when(col("origin").is_null()).then(not self.delivery.is_late).otherwise(is_in_new_export)

    def _find_voids(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Mark, for each row, the filtered line that has the last word on it, and mark the row's other lines as old.

        That line is like the row. It is fresh, or new in its file, or in the row's own file, or in one that comes later
        by name. And every line of the row that passes the filter has an earlier watermark, or is in an earlier file.
        """
        if not lines.select(is_filtered.any()).item():
            return lines.with_columns(recon_is_void=False)

        delivered = {
            f"recon_delivered_{name}": col(name).filter(_is_readable).last().over(self.same_row)
            for name in ("key", "amount")
        }
        lines = add_among_several(lines, self.identifier, delivered)
        is_like_known = is_like_row("", "recon_known_") & (is_in_force | is_witness)
        is_alike = is_like_known | (is_like_row("", "recon_delivered_") & ~is_in_force)
        is_later_file = col("origin").is_not_null() & is_named_later(lines, "origin", "recon_known_origin").fill_null(
            True
        )
        is_news = self._is_fresh | is_new_in_file | is_same_file | is_later_file | ~is_in_force
        counts = is_filtered & ~is_overtaken
        if self.delivery.database is None:
            counts &= is_alike & is_later(_version, _known_version, is_news)
        voids = lines.filter(counts).sort(VERSION, place).unique(self.same_row, keep="last")
        voids = voids.select(*self.same_row, recon_void=place, recon_void_version=VERSION, recon_void_origin="origin")
        lines = lines.join(voids, on=self.same_row, how="left", nulls_equal=True, maintain_order="left")

        is_in_earlier_file = (place < col("recon_void")) & col("origin").ne_missing(col("recon_void_origin"))
        is_earlier = is_later(col("recon_void_version"), _version, is_in_earlier_file)
        is_voided = col("recon_void").is_not_null() & (is_filtered | _is_old | is_earlier).all().over(self.same_row)
        return lines.with_columns(
            recon_is_old=_is_old | is_voided, recon_is_void=is_voided & (place == col("recon_void"))
        )

    def _has_rival(self, competes: pl.Expr) -> pl.Expr:
        """Rivals differ in what is decisive or, within one file, in anything. Without ids, no two rows share one."""
        if self.identifier != "id":
            return pl.lit(False)

        def differ(names: Sequence[str], *within: str) -> pl.Expr:
            return pl.struct(*names).filter(competes).n_unique().over(*self.same_id, *within) > 1

        has_stored_rival = (is_stored & ~_is_old).any().over(*self.same_id, "origin")
        return differ(DECISIVE) | differ(self.content, "origin") | (has_stored_rival & ~self._is_another_copy)

    @property
    def _is_another_copy(self) -> pl.Expr:
        """Mark a line that equals one before it in its file, where that one is the stored version."""
        return is_stored.any().over(*dict.fromkeys([*self.same_id, "origin", *self.content]))


def _is_other_payment(lines: pl.DataFrame, other: Callable[[str], pl.Expr]) -> pl.Expr:
    """Mark lines whose reference, amount and date all differ from another's. Without references, descriptions count."""
    is_named_otherwise = col("key").ne_missing(other("key"))
    if "description" in lines:
        is_named_otherwise |= col("key").is_null() & (col("description") != other("description"))
    return (is_named_otherwise & (col("amount") != other("amount")) & (col("date") != other("date"))).fill_null(False)
