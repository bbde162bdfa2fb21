"""Says which row of a middle feed in one leg is which in the next.

In a one-off run, both legs number the same lines alike. A store numbers a row when it first takes it in, and two legs
may do that on different nights, as when one of them filters out charges that have no payout yet. So there, rows are
linked by their ids. A middle feed without ids gets the kept column `line_key` for the purpose.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from polars import col

from recon.batch.arrays import release_buffers
from recon.engine.settings import Settings
from recon.feeds.feed import Feed, is_given, make_read_options
from recon.parallel import cached
from recon.results.tables import Tables
from recon.schema import KEPT, ROW_TABLES, SIDES, Side

LINE_KEY = "line_key"


@dataclass
class Link:
    """A middle feed, as the target of the `earlier` leg and the source of the `later`. `scopes` are as in `Route`."""

    earlier: Tables
    later: Tables
    scopes: Sequence[Sequence[str]]

    @cached
    def moved(self) -> pl.DataFrame:
        """The number in the `earlier` leg and in the `later` of each row for which they differ. Null is for none.

        Rows that share an id are linked where they also share their number, and the rest of them in order.
        """
        if not self.earlier.has_statuses:
            return pl.DataFrame(schema={"earlier": pl.Int64, "later": pl.Int64})
        earlier, later = (
            rows.sort("is_rejected", "row").with_columns(nth=pl.int_range(pl.len()).over("name"))
            for rows in self._list_differing_rows()
        )
        return earlier.join(later, on=["name", "nth"], how="full").select(earlier="row", later="row_right")

    def forward(self, rows: pl.Series) -> pl.Series:
        """Return the numbers in the later leg of some rows of the earlier."""
        return self._translate(rows, "earlier", "later")

    def backward(self, rows: pl.Series) -> pl.Series:
        return self._translate(rows, "later", "earlier")

    def _translate(self, rows: pl.Series, old: str, new: str) -> pl.Series:
        moved = self.moved.filter(col(old).is_in(rows.implode()))
        return pl.concat([rows.filter(~rows.is_in(moved[old].implode())), moved[new].drop_nulls()])

    def _list_differing_rows(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return each leg's rows whose number the other leg lacks, or has under another name.

        A long history must not be held in memory, so all that is kept of the earlier leg is a digest for each number.
        """
        earlier, later = (
            rows.with_columns(digest=col("name").hash() | 1)
            for rows in (self._name_rows(self.earlier, "target"), self._name_rows(self.later, "source"))
        )
        ends = pl.concat([earlier, later]).select(col("row").max()).collect(engine="streaming")
        digests = np.zeros((ends.item() or 0) + 1, np.uint64)  # It is 0 where no row waits for its namesake.
        for rows in earlier.select("row", "digest").collect_batches():
            digests[rows["row"].to_numpy()] = rows["digest"].to_numpy()
        differing = [later.clear().collect()]
        for rows in later.collect_batches():
            numbers = rows["row"].to_numpy()
            is_same = digests.take(numbers) == rows["digest"].to_numpy()
            digests[numbers[is_same]] = 0
            differing.append(release_buffers(rows.filter(~is_same)))
        waiting = pl.Series(np.flatnonzero(digests))
        earlier = earlier.filter(col("row").is_in(waiting.implode())) if len(waiting) else earlier.clear()
        return earlier.collect(engine="streaming"), pl.concat(differing)

    def find_namesakes(self, earlier: Tables, later: Tables) -> pl.Series:
        """Return the numbers in the earlier leg of all rows that are known as any in these parts of the legs is."""
        names = pl.concat([self._name_rows(earlier, "target"), self._name_rows(later, "source")]).collect()["name"]
        rows = self._name_rows(self.earlier, "target").filter(col("name").is_in(names.implode()))
        return rows.select("row").collect().to_series()

    def _name_rows(self, tables: Tables, side: Side) -> pl.LazyFrame:
        """Return each `row` with the `name` by which both legs know it."""
        parts, scopes = [], [earlier if side == "target" else later for earlier, later in self.scopes]
        for table in ROW_TABLES:
            rows = tables.table(table).filter(side=side)
            keys = [col(LINE_KEY)] if LINE_KEY in rows.collect_schema() else []
            name = pl.coalesce(*keys, _join_as_text(["id", *scopes]))
            parts.append(rows.select("row", name=name, is_rejected=pl.lit(table == "rejected")))
        return pl.concat(parts)


def add_line_key(sides: Sequence[Feed], settings: Sequence[Settings]) -> list[Feed]:
    """Have a middle feed keep, as the target and as the source, the text of the cells that either leg goes by.

    Where it has no ids, that text is also the later leg's id. Its store would otherwise take two charges of one amount,
    day and payout, if they came in two files, for one that was delivered twice.
    """
    columns = []
    for feed, options, side in zip(sides, settings, reversed(SIDES), strict=True):
        fields = ["reference", "date", *feed.amount_fields]
        fields += [name for name in ("id", "currency") if is_given(feed.column_for(name))]
        columns += make_read_options(feed, None).columns_of(*fields)
        scopes = [name for name in options.by if name not in ("currency", *(feed.scope or ()))]
        for scope in (options.extra_columns(side)[name] for name in scopes):
            columns += [scope] if isinstance(scope, str) else scope.meta.root_names()
    key = _join_as_text(list(dict.fromkeys(columns)))
    kept = [{name.removeprefix(KEPT): it for name, it in feed.kept_columns.items()} for feed in sides]
    earlier, later = (dataclasses.replace(it, keep=own | {LINE_KEY: key}) for it, own in zip(sides, kept, strict=True))
    has_no_ids = later.id is None or later.id is earlier.id
    return [earlier, dataclasses.replace(later, id=key) if has_no_ids else later]


def _join_as_text(columns: Sequence[str]) -> pl.Expr:
    return pl.concat_str((col(name).cast(pl.String).fill_null("") for name in columns), separator="|")
