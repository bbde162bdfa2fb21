"""Says which row of a middle feed in one leg is which in the next.

In a one-off run, both legs number the same lines alike. A store numbers a row when it first takes it in, and two legs
may do that on different nights, as when one of them filters out charges that have no payout yet. So there, rows are
linked by their ids. A middle feed without ids gets the kept column `line_key` for the purpose.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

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
    def pairs(self) -> pl.DataFrame | None:
        """Each row's number in the `earlier` leg and in the `later`, or None where those are the same.

        Rows that share an id are linked where they also share their number, and the rest of them in order.
        """
        if not self.earlier.has_statuses:
            return None
        earlier = self._name_rows(self.earlier, "target").collect().rename({"row": "earlier"})
        later = self._name_rows(self.later, "source").collect().rename({"row": "later"})
        same = earlier.join(later, left_on="earlier", right_on="later").filter(col("name") == col("name_right"))
        numbers = same["earlier"].implode()
        earlier, later = (
            rows.filter(~col(number).is_in(numbers))
            .sort("is_rejected", number)
            .with_columns(nth=pl.int_range(pl.len()).over("name"))
            for rows, number in ((earlier, "earlier"), (later, "later"))
        )
        rest = earlier.join(later, on=["name", "nth"]).select("earlier", "later")
        return pl.concat([same.select("earlier", later="earlier"), rest])

    def forward(self, rows: pl.Series) -> pl.Series:
        """Return the numbers in the later leg of some rows of the earlier."""
        return rows if self.pairs is None else self.pairs.filter(col("earlier").is_in(rows.implode()))["later"]

    def backward(self, rows: pl.Series) -> pl.Series:
        return rows if self.pairs is None else self.pairs.filter(col("later").is_in(rows.implode()))["earlier"]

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
