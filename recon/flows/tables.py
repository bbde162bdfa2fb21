"""`FlowTables`: the results of a flow, wherever they are held. They are the `Tables` of each leg, and the trace."""

import itertools
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import polars as pl
from polars import col

from recon.errors import ReconError
from recon.flows.links import Link
from recon.flows.returns import find_returns
from recon.flows.route import Route
from recon.flows.trace import STATUSES, STOP_COLUMNS, build_trace
from recon.parallel import cached
from recon.results.one_off import FolderTables
from recon.results.tables import Tables
from recon.scratch import scan_own_files

TRACE_FILE = "trace.parquet"
ROUTE_KEY, AS_OF_KEY = "recon:route", "recon:as_of"  # Keys in that file's metadata. They must never change.


class FlowTables:
    def __init__(self, route: Route, legs: Mapping[str, Tables]) -> None:
        self.route, self.legs = route, legs
        pairs = itertools.pairwise(legs.values())
        self.links = [Link(*pair, scopes) for pair, scopes in zip(pairs, route.scopes, strict=True)]

    @property
    def first_leg(self) -> Tables:
        return self.legs[self.route.legs[0]]

    @property
    def as_of(self) -> date | None:
        """A store's day."""
        return self.first_leg.as_of

    @cached
    def returns(self) -> pl.DataFrame:
        """The last leg's matches whose money has gone back, each with the case of its return."""
        return find_returns(self.legs[self.route.legs[-1]])

    @cached
    def coded_trace(self) -> pl.LazyFrame:
        """The trace, which may hold its text as codes."""
        return build_trace(self.route, list(self.legs.values()), self.links, self.returns)

    @property
    def trace(self) -> pl.LazyFrame:
        return self.coded_trace.cast(dict(STOP_COLUMNS))  # type: ignore[arg-type]

    @cached
    def day(self) -> date | None:
        """The day up to which money has stood: a store's own, or else the latest on any row that is not yet to come."""
        dates = (leg.find_last_date(date.today()) for leg in self.legs.values())
        return self.as_of or max(filter(None, dates), default=date.today())

    @property
    def standing(self) -> pl.LazyFrame:
        """The rows of the trace whose money has stopped, with the `days` for which it has stood."""
        return self.trace.drop_nulls("stopped_at").with_columns(days=self._count_days(pl.coalesce("since", "date")))

    @cached
    def stages(self) -> pl.DataFrame:
        """The first feed's `rows` and `amount` at each place, in each currency, and the `days` of the oldest there."""
        place = ["reached", "stopped_at", "status", "currency"]
        since = pl.when(col("stopped_at").is_not_null()).then(pl.coalesce("since", "date"))
        sums = self.coded_trace.group_by(place).agg(
            rows=pl.len().cast(pl.Int64), amount=col("amount").sum(), since=since.min()
        )
        days = self._count_days(col("since"))
        stages = sums.collect(engine="streaming").with_columns(col(place).cast(pl.String), days=days)
        order = col("reached").cast(pl.Enum(self.route.feeds)), col("status").cast(pl.Enum(STATUSES))
        return stages.sort(*order, "currency")

    def _count_days(self, since: pl.Expr) -> pl.Expr:
        return (pl.lit(self.day, pl.Date) - since).dt.total_days().clip(0).cast(pl.Int32)


class FlowFolder(FlowTables):
    """The output folder of an earlier run of a flow."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / TRACE_FILE
        self._metadata = pl.read_parquet_metadata(self._path)
        if ROUTE_KEY not in self._metadata:
            raise ReconError(f"{self._path} is not as recon wrote it. Run the job again.")
        route = Route.from_json(self._metadata[ROUTE_KEY], self._path)
        super().__init__(route, {name: FolderTables(folder / name) for name in route.legs})

    @staticmethod
    def is_at(folder: Path) -> bool:
        """Where a folder has had both kinds of output, the later counts."""
        trace, summary = folder / TRACE_FILE, folder / "summary.parquet"
        return trace.is_file() and not (summary.is_file() and summary.stat().st_mtime_ns >= trace.stat().st_mtime_ns)

    @property
    def as_of(self) -> date | None:
        return date.fromisoformat(self._metadata[AS_OF_KEY]) if AS_OF_KEY in self._metadata else None

    @cached
    def coded_trace(self) -> pl.LazyFrame:
        return scan_own_files(self._path)
