"""`Contents`: which rows each file of a delivery has, in a form that stays small however large the delivery is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.store.intake.delivery import Delivery
from recon.store.intake.versions import VersionDiff
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import PROVENANCE
from recon.store.storage.state import StoreState

_HELD = {"origin": PROVENANCE["origin"], "row": pl.Int64(), "date": pl.Date()}
_HELD |= dict.fromkeys(("is_payment", "is_unchanged"), pl.Boolean())
total_amount = col("amount").cast(pl.Int128).sum()


def sum_keys(scope: Sequence[str]) -> pl.Expr:
    """Boil the keys and scopes of some rows down to one number, which does not depend on their order."""
    return pl.struct(col("key", *scope).cast(pl.String)).hash().cast(pl.Int128).sum()


@dataclass(frozen=True)
class Contents:
    """What some lines of a delivery have, by file.

    Args:
        held: The stored rows that they stand for, as `VersionDiff` has them.
        new: The `first_row`, `last_row`, `first_day`, `last_day`, `rows` and `total` of each file's new rows. If
            a file has changed, it also has their `keys`, as `sum_keys` gives them.
        days: The first and last day of each file and, for `replaces="dates"`, each scope.
    """

    held: pl.DataFrame
    new: pl.DataFrame
    days: pl.DataFrame

    @classmethod
    def of(cls, state: StoreState, delivery: Delivery, valid: pl.DataFrame, diff: VersionDiff | None) -> "Contents":
        diff = diff or VersionDiff(delivery.side)
        new = valid.clear() if diff.new is None else diff.new
        rows = {"first_row": col("row").min(), "last_row": col("row").max()}
        rows |= {"first_day": col("date").min(), "last_day": col("date").max()}
        rows |= {"rows": pl.len(), "total": total_amount}
        if any(file.is_edited for file in delivery.inbox.changed):
            rows["keys"] = sum_keys(state.schema.scope(delivery.side))
        scope = state.schema.scope(delivery.side) if delivery.replaces == "dates" else []
        return cls(
            pl.DataFrame(schema=_HELD) if diff.held is None else diff.held,
            new.group_by("origin").agg(**rows),
            valid.group_by("origin", *scope).agg(recon_first_day=col("date").min(), recon_last_day=col("date").max()),
        )

    @classmethod
    def concat(cls, parts: Sequence["Contents"]) -> "Contents":
        held, new, days = (pl.concat(getattr(it, name) for it in parts) for name in ("held", "new", "days"))
        days = days.group_by(pl.exclude("recon_first_day", "recon_last_day"))
        return cls(held, new, days.agg(col("recon_first_day").min(), col("recon_last_day").max()))

    def by_file(self) -> Mapping[str, "Contents"]:
        frames = (self.held, self.new, self.days)
        parts = [frame.partition_by("origin", as_dict=True) for frame in frames]
        blanks = [frame.clear() for frame in frames]
        return {
            str(origin[0]): Contents(*(part.get(origin, blank) for part, blank in zip(parts, blanks, strict=True)))
            for origin in {origin for part in parts for origin in part}
        }

    @property
    def rows(self) -> Ranges:
        """The numbers of the rows. Those between two new rows are among them, since no other file's row can get one."""
        return Ranges.join([Ranges.of(self.held["row"]), Ranges.of(self.new["first_row"], self.new["last_row"])])
