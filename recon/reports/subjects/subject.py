"""What reports, explanations and diagnosis ask of any set of tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from recon.engine.settings import Table
from recon.parallel import cached
from recon.results.config import FeedConfig, RunConfig
from recon.schema import SIDES, Side

RowsByTable = dict[str, pl.DataFrame]  # Some rows of each row table, by its name.


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column of the user's, such as `id`, as a person would type it."""
    column = pl.selectors.by_name(name).as_expr()
    if dtype == pl.Duration:
        return column.dt.to_string("polars")
    return column.bin.encode("hex") if dtype == pl.Binary else column.cast(pl.String)


@dataclass(frozen=True)
class Proof:
    failure: str | None
    totals: pl.DataFrame  # `rows` and `amount` by `side`, `currency` and `outcome`; of a one-off run, `difference` too.


class Subject(ABC):
    @property
    @abstractmethod
    def setup(self) -> RunConfig | None:
        """None where the files no longer say."""

    @abstractmethod
    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named."""

    @abstractmethod
    def prove(self) -> Proof:
        """Its outcomes are `matched`, `unmatched`, `rejected`, and a store's other statuses."""

    @abstractmethod
    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> RowsByTable:
        """The rows with one of the keys or ids, and the rest of their keys, matches and cases."""

    @property
    def has_statuses(self) -> bool:
        """Whether the exceptions have `status` and `age_days`, as those of a store and of its output do."""
        return False

    def exceptions(self, columns: Sequence[str] | None = None, statuses: Sequence[str] = ("open",)) -> pl.LazyFrame:
        """To a report, a row that is pending or decided on is no exception."""
        if not self.has_statuses:
            return self.table("exceptions", columns)
        rows = self.table("exceptions").filter(pl.col("status").is_in(statuses))
        return rows if columns is None else rows.select(columns)

    def cases(self, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """The rows of the open cases. One open row makes a case open, however young its partner is."""
        if not self.has_statuses:
            return self.exceptions(columns)
        partners = self.pending_partners if columns is None else self.pending_partners.select(columns)
        return pl.concat([self.exceptions(columns), partners.lazy()])

    @cached
    def pending_partners(self) -> pl.DataFrame:
        """The pending rows of open cases."""
        pending = self.exceptions(statuses=["pending"]).collect()
        shared = self.exceptions(["case_id"]).filter(pl.col("case_id").is_in(pending["case_id"].implode())).collect()
        return pending.join(shared, on="case_id", how="semi")

    def unsettled(self, columns: Sequence[str]) -> pl.LazyFrame:
        """The rows that could still be matched."""
        return self.exceptions(columns, ("open", "pending"))

    def history(self, found: RowsByTable) -> RowsByTable:
        """What else is on record about rows that `lookup` gave, under headings."""
        return {}

    @property
    def input_paths(self) -> list[str]:
        """Files that a report must not overwrite."""
        return [path for side in SIDES for path in self.feed(side).workbooks]

    @cached
    def summary(self) -> pl.DataFrame:
        return self.table("summary").collect()

    @property
    def by(self) -> list[str]:
        return [name for name in self.summary.columns if name not in ("side", "currency", "outcome", "rows", "amount")]

    @cached
    def described(self) -> list[str]:
        """The exceptions' `description` column, if they have one."""
        return ["description"] * ("description" in self.table("exceptions").collect_schema())

    @property
    def scale(self) -> int:
        dtype = self.summary.schema["amount"]
        assert isinstance(dtype, pl.Decimal)
        return dtype.scale

    def feed(self, side: Side) -> FeedConfig:
        return self.setup.feeds[side] if self.setup else FeedConfig()

    def key(self) -> pl.Expr:
        """Of each row, from its side and reference: only the exceptions keep theirs."""
        keys = [
            pl.col("reference").map_batches(self.feed(side).keys_of, pl.String, is_elementwise=True) for side in SIDES
        ]
        if len({(feed.normalize, *feed.placeholders) for feed in map(self.feed, SIDES)}) == 1:
            return keys[0].alias("key")
        return pl.when(pl.col("side") == "source").then(keys[0]).otherwise(keys[1]).alias("key")
