"""Puts the snapshots that come in one run in order, so that the later replaces the earlier as it would a night later.

Under `replaces="all"` or `"dates"`, several new files may be the parts of one snapshot, or one snapshot after another.
What tells them apart is that parts share no rows.

| Of an earlier file's rows, later files repeat | The file is                                              |
| --------------------------------------------- | -------------------------------------------------------- |
| None                                          | A part, which stands                                     |
| More than a tenth                             | An earlier snapshot. Its lines are **overtaken**         |
| Fewer                                         | Either, so the run stops                                 |

Under `"dates"`, only the rows within the later files' days count, and only those are overtaken.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.errors import ReconError
from recon.store.intake.identity import is_filtered
from recon.store.intake.inbox import ChangedFile
from recon.store.storage.schema import IDENTITY

_MAX_SHARE_REPEATED_BY_PARTS = 1 / 10
_SAME_MOMENT_NS = 2 * 10**9  # Files that are written within this time of each other may have been copied in any order.

_FILE, _LATER, _PAYMENT = "recon_file", "recon_later_file", "recon_payment"
_file = col("origin").cast(pl.String).alias(_FILE)


@dataclass(frozen=True)
class Succession:
    """Which of a delivery's files overtake which.

    Args:
        ranks: Each file's place, by its origin, from the earliest on.
        covered: For each file that is overtaken, the days and scopes of the later files that overtake it.
        by_days: Whether only the lines of those days are overtaken.
    """

    scope: Sequence[str]
    ranks: Mapping[str, int]
    covered: pl.DataFrame
    by_days: bool

    def mark_overtaken(self, lines: pl.DataFrame) -> pl.Series:
        """Mark the overtaken lines. One is that of a row which a later file has moved to another day."""
        is_in_earlier_file = _file.is_in(self.covered[_FILE].implode()).fill_null(False)
        if not self.by_days:
            return lines.select(is_in_earlier_file).to_series()
        numbered = lines.select(_file, "date", *self.scope).with_row_index("recon_line")
        is_covered = pl.int_range(pl.len()).is_in(
            _keep_covered(numbered, self.covered, self.scope)["recon_line"].implode()
        )
        rank = _file.replace_strict(self.ranks, default=None, return_dtype=pl.Int64)
        has_moved = (rank < rank.max().over(_name_payment(self.scope))).fill_null(False)
        return lines.select(is_covered | (is_in_earlier_file & has_moved)).to_series()


def list_payments(lines: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """Boil lines down to what `order_snapshots` needs. Where ids are numbered afresh, their references differ."""
    named = lines.filter(col("reason").is_null() | is_filtered) if "reason" in lines else lines
    return named.select("origin", "date", *scope, _name_payment(scope))


def order_snapshots(
    files: Sequence[ChangedFile], payments: pl.DataFrame, scope: Sequence[str], by_days: bool
) -> Succession | None:
    """Return None if no file overtakes another. `payments` are those of all the delivery's lines."""
    payments = payments.filter(_file.is_in([file.label for file in files]))
    spans = payments.group_by(_file, *scope).agg(recon_first_day=col("date").min(), recon_last_day=col("date").max())
    repeated = payments.filter(col(_PAYMENT).is_duplicated()).select(_file, _PAYMENT).unique()
    ranks = _rank_files(files, repeated, spans)
    links = _link_files(repeated, ranks)
    covered = links.select(_FILE, _LATER).unique().join(spans, left_on=_LATER, right_on=_FILE)
    earlier = payments.with_columns(_file).join(covered, on=_FILE, how="semi")
    if by_days:
        earlier = _keep_covered(earlier, covered, scope)
    earlier = earlier.unique([_FILE, _PAYMENT]).join(links, on=[_FILE, _PAYMENT], how="left")
    shares = earlier.group_by(_FILE).agg(col(_LATER).max(), repeated=col(_LATER).count(), rows=pl.len())
    shares = shares.filter(col("repeated") > 0).sort(_FILE)
    for name, later, count, rows in shares.filter(col("repeated") <= col("rows") * _MAX_SHARE_REPEATED_BY_PARTS).rows():
        raise ReconError(
            f"{name} and {later} have come in one run, and share {count:,} of {rows:,} rows. So they may be two parts "
            "of one snapshot, or two snapshots. If they are parts, put each row in only one. If they are snapshots, "
            "move the earlier one away."
        )
    return Succession(scope, ranks, covered.join(shares, on=_FILE, how="semi"), by_days) if shares.height else None


def _name_payment(scope: Sequence[str]) -> pl.Expr:
    name = pl.coalesce(IDENTITY, col("id").cast(pl.String))
    known_by = pl.coalesce("key", col("date").to_physical().cast(pl.String))
    return pl.struct(name.alias("recon_name"), known_by.alias("recon_key"), *scope).hash().alias(_PAYMENT)


def _keep_covered(lines: pl.DataFrame, covered: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """Return the lines that lie within the days, and in the scope, of a later file that overtakes their own."""
    same = [_FILE, *scope, "date"]
    days = lines.select(same).unique().join(covered, on=[_FILE, *scope], nulls_equal=True)
    days = days.filter(col("date").is_between("recon_first_day", "recon_last_day"))
    return lines.join(days, on=same, how="semi", nulls_equal=True)


def _link_files(repeated: pl.DataFrame, ranks: Mapping[str, int]) -> pl.DataFrame:
    """Put beside each payment of each file the next file that has it, if there is one."""
    in_order = repeated.sort(_PAYMENT, col(_FILE).replace_strict(ranks, return_dtype=pl.Int64))
    is_repeated = col(_PAYMENT) == col(_PAYMENT).shift(-1)
    return in_order.with_columns(col(_FILE).shift(-1).alias(_LATER)).filter(is_repeated)


def _rank_files(files: Sequence[ChangedFile], repeated: pl.DataFrame, spans: pl.DataFrame) -> dict[str, int]:
    """Order files by name, unless two that share rows were written in the other order. Their last days then decide."""
    written = {file.label: file.now.stamp.modified_ns for file in files}
    names = sorted(written, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    by_name = {name: rank for rank, name in enumerate(names)}
    last_day = dict(spans.group_by(_FILE).agg(col("recon_last_day").to_physical().max().fill_null(0)).rows())
    pairs = _link_files(repeated, by_name).select(_FILE, _LATER).unique().sort(_FILE, _LATER).rows()
    disputed = [(first, second) for first, second in pairs if written[first] > written[second]]
    against = [
        (first, second)
        for first, second in disputed
        if last_day[first] > last_day[second]
        or (last_day[first] == last_day[second] and written[first] - written[second] > _SAME_MOMENT_NS)
    ]
    if not against:
        return by_name
    if all(last_day[first] > last_day[second] for first, second in disputed):
        return {name: rank for rank, name in enumerate(sorted(names, key=written.__getitem__))}
    first, second = against[0]
    raise ReconError(
        f"The snapshots {first} and {second} have come in one run, and it is not clear which is the later: the first "
        "comes before the second by name, but was written after it. Move the earlier one away."
    )
