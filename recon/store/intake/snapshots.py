"""Puts the snapshots that come in one run in order, so that the later replaces the earlier as it would a night later.

Under `replaces="all"` or `"dates"`, several new files may be the parts of one snapshot, or one snapshot after another.
What tells them apart is that parts share no rows.

| Of an earlier file's rows, later files repeat | The file is                                              |
| --------------------------------------------- | -------------------------------------------------------- |
| None                                          | A part, which stands                                     |
| More than a tenth                             | An earlier snapshot. Its lines are **overtaken**         |
| Fewer, or several but all with new references | Either, so the run stops                                 |

A line repeats another if it has its id, and either its reference or its amount and date.

Under `"dates"`, only the rows that are repeated or lie within the later files' days count, and are overtaken. A file's
days are those of its valid rows. The later files are those that repeat a row, and all that overtake them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.errors import ReconError
from recon.store.intake.identity import is_filtered
from recon.store.intake.inbox import ChangedFile, rank_origins, sort_names
from recon.store.storage.schema import IDENTITY

_MAX_SHARE_REPEATED_BY_PARTS = 1 / 10
_SAME_MOMENT_NS = 2 * 10**9  # Files that are written within this time of each other may have been copied in any order.

_FILE, _LATER, _PAYMENT = "recon_file", "recon_later_file", "recon_payment"
_MONEY = "recon_money"  # A second name for a payment, which it keeps when its reference is corrected.
_file = col("origin").cast(pl.String).alias(_FILE)
_name = pl.coalesce(IDENTITY, col("id").cast(pl.String)).alias("recon_name")


@dataclass(frozen=True)
class Succession:
    """Which of a delivery's files overtake which.

    Args:
        ranks: Each file's place, by its origin, from the earliest on.
        covered: For each file that is overtaken, the days and scopes of the later files.
        by_days: Whether only the lines of those days are overtaken.
    """

    scope: Sequence[str]
    ranks: Mapping[str, int]
    covered: pl.DataFrame
    by_days: bool

    def mark_overtaken(self, lines: pl.DataFrame) -> pl.Series:
        """Mark the lines that a later snapshot has replaced. The `lines` must include all lines of their ids.

        By days, a line of an overtaken file is replaced if a later file covers its day. It also is if a later file has
        its row, on whichever day.
        """
        is_in_earlier_file = _file.is_in(self.covered[_FILE].implode()).fill_null(False)
        if not self.by_days:
            return lines.select(is_in_earlier_file).to_series()
        numbered = lines.select(_file, "date", *self.scope).with_row_index("recon_line")
        is_covered = pl.int_range(pl.len()).is_in(
            _keep_covered(numbered, self.covered, self.scope)["recon_line"].implode()
        )
        rank = rank_origins("origin", self.ranks)
        has_moved = (rank < rank.max().over(_name_payment(self.scope))).fill_null(False)
        return lines.select(is_covered | (is_in_earlier_file & has_moved)).to_series()


def list_payments(lines: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """Boil lines down to what `order_snapshots` needs. Where ids are numbered afresh, their references differ."""
    is_valid = col("reason").is_null() if "reason" in lines else pl.lit(True)
    named = lines.filter(is_valid | is_filtered) if "reason" in lines else lines
    money = pl.struct(_name, "amount", "date", *scope).hash().alias(_MONEY)
    return named.select("origin", "date", *scope, _name_payment(scope), money, recon_is_valid=is_valid)


def order_snapshots(
    files: Sequence[ChangedFile], payments: pl.DataFrame, scope: Sequence[str], by_days: bool
) -> Succession | None:
    """Return None if no file overtakes another. `payments` are those of all the delivery's lines."""
    payments = payments.filter(_file.is_in([file.label for file in files]))
    days = {"recon_first_day": col("date").min(), "recon_last_day": col("date").max()}
    spans = payments.filter("recon_is_valid").group_by(_file, *scope).agg(**days)
    repeated = payments.filter(col(_PAYMENT).is_duplicated() | col(_MONEY).is_duplicated())
    repeated = repeated.select(_file, _PAYMENT, _MONEY).unique()
    ranks = _rank_files(files, repeated, payments)
    links = _link_files(repeated, ranks)
    covered = links.select(_FILE).unique()
    earlier = payments.with_columns(_file).join(covered, on=_FILE, how="semi")
    if by_days:
        covered = _list_later_days(links, ranks, spans, scope)
        earlier = pl.concat([_keep_covered(earlier, covered, scope), earlier.join(links, [_FILE, _PAYMENT], "semi")])
    earlier = earlier.unique([_FILE, _PAYMENT]).join(
        links.unique([_FILE, _PAYMENT], keep="first"), [_FILE, _PAYMENT], "left"
    )
    shares = earlier.group_by(_FILE).agg(
        col(_LATER).max(), col("has_reference").any(), repeated=col(_LATER).count(), rows=pl.len()
    )
    is_few = col("repeated") <= col("rows") * _MAX_SHARE_REPEATED_BY_PARTS
    may_be_renumbered = (col("repeated") > 1) & ~col("has_reference")
    for name, later, _, count, rows in shares.filter(is_few | may_be_renumbered).sort(_FILE).rows():
        raise ReconError(
            f"{name} and {later} have come in one run, and share {count:,} of {rows:,} rows. So they may be two parts "
            "of one snapshot, or two snapshots. If they are parts, put each row in only one. If they are snapshots, "
            "move the earlier one away."
        )
    return Succession(scope, ranks, covered, by_days) if covered.height else None


def _name_payment(scope: Sequence[str]) -> pl.Expr:
    known_by = pl.coalesce("key", col("date").to_physical().cast(pl.String))
    return pl.struct(_name, known_by.alias("recon_key"), *scope).hash().alias(_PAYMENT)


def _keep_covered(lines: pl.DataFrame, covered: pl.DataFrame, scope: Sequence[str]) -> pl.DataFrame:
    """Return the lines that lie within the days, and in the scope, of a later file that overtakes their own."""
    same = [_FILE, *scope, "date"]
    days = lines.select(same).unique().join(covered, on=[_FILE, *scope], nulls_equal=True)
    days = days.filter(col("date").is_between("recon_first_day", "recon_last_day"))
    return lines.join(days, on=same, how="semi", nulls_equal=True)


def _list_later_days(
    links: pl.DataFrame, ranks: Mapping[str, int], spans: pl.DataFrame, scope: Sequence[str]
) -> pl.DataFrame:
    """Return for each file the `spans` of the files that repeat its rows, of those that repeat theirs, and so on."""
    first, last = col("recon_first_day"), col("recon_last_day")
    after_gap = (first > last.cum_max().shift().over(_FILE, *scope)).fill_null(False)
    next_files = dict(links.group_by(_FILE).agg(col(_LATER).unique()).rows())
    covered: dict[str, pl.DataFrame] = {}
    for name in sorted(next_files, key=ranks.__getitem__, reverse=True):
        own = spans.filter(col(_FILE).is_in(next_files[name]))
        days = pl.concat([own, *(covered[it] for it in next_files[name] if it in covered)])
        # Spans that overlap are joined, so that a long succession stays small.
        days = days.with_columns(pl.lit(name).alias(_FILE)).sort(first).with_columns(recon_gap=after_gap)
        stretch = col("recon_gap").cum_sum().over(_FILE, *scope)
        covered[name] = days.group_by(_FILE, *scope, stretch).agg(first.min(), last.max()).select(spans.columns)
    return pl.concat([spans.clear(), *covered.values()])


def _link_files(repeated: pl.DataFrame, ranks: Mapping[str, int]) -> pl.DataFrame:
    """Put beside each payment of each file the next file that has it: first by its reference, then by its money."""
    links = []
    for name in (_PAYMENT, _MONEY):
        in_order = repeated.sort(name, rank_origins(_FILE, ranks)).with_columns(col(_FILE).shift(-1).alias(_LATER))
        linked = in_order.filter(col(name) == col(name).shift(-1), col(_FILE) != col(_LATER))
        links.append(linked.select(_FILE, _PAYMENT, _LATER, has_reference=name == _PAYMENT))
    return pl.concat(links)


def _rank_files(files: Sequence[ChangedFile], repeated: pl.DataFrame, payments: pl.DataFrame) -> dict[str, int]:
    """Order files by name, unless two that share rows were written in the other order. Their last days then decide."""
    written = {file.label: file.now.stamp.modified_ns for file in files}
    names = sort_names(written)
    by_name = {name: rank for rank, name in enumerate(names)}
    last_day = dict(payments.group_by(_file).agg(col("date").to_physical().max().fill_null(0)).rows())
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
