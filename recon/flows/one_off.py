"""A one-off run of a flow, and its lazy result."""

import itertools
import os
from collections.abc import Mapping, Sequence

import polars as pl

from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.execution.execute import Plan, execute
from recon.execution.sizing import are_plainly_small
from recon.flows.flow import Flow, naming_leg
from recon.flows.sharing import MiddleFeed
from recon.flows.sink import FlowSink
from recon.flows.tables import FlowTables
from recon.flows.trace import ROW_COLUMNS, STOP_COLUMNS
from recon.lazy import defer_query
from recon.parallel import cached, parallel_map
from recon.results.one_off import RunTables
from recon.results.parquet import DEFAULT_COMPRESSION, Compression
from recon.results.result import Result
from recon.results.sinks import ParquetSink
from recon.scratch import ScratchFolder


class FlowPlan:
    """A flow that is ready to run. Making one checks the columns of every leg, and reads no rows."""

    def __init__(self, flow: Flow, resources: Resources) -> None:
        for name, feed in flow.feeds.items():
            if feed.data is None:
                raise ReconError(f"The feed {name!r} has no data. Only a run on a store can do without a feed.")
        self.route, self._resources = flow.route, resources
        self._scratch = ScratchFolder(resources.temp_dir)  # It goes with this object.
        sides = [list(pair) for pair in flow.sides]
        for (before, earlier), (after, later) in itertools.pairwise(zip(flow.legs, sides, strict=True)):
            earlier[1], later[0] = MiddleFeed(before, earlier[1], after, later[0], resources, self._scratch).share()
        self.legs: dict[str, Plan] = {}
        for leg, (source, target) in zip(flow.legs, sides, strict=True):
            with naming_leg(leg.name):
                self.legs[leg.name] = Plan.from_feeds(source, target, leg.settings, resources.temp_dir)

    @property
    def files(self) -> list[str]:
        return [path for plan in self.legs.values() for path in plan.files]

    def execute(self, kept: Mapping[str, Sequence[Sequence[str]]] | None = None) -> dict[str, RunTables]:
        """Run the legs: side by side if they all fit in memory with room to spare, and otherwise one after another.

        `kept` has, for each leg, the columns to hold a snapshot of.
        """

        def run(name: str) -> RunTables:
            with naming_leg(name):
                return execute(self.legs[name], self._resources, kept[name] if kept else ((), ()))

        connectors = [reader.connector for plan in self.legs.values() for reader in plan.readers]
        apply = parallel_map if are_plainly_small(connectors, self._resources) else map
        return dict(zip(self.legs, apply(run, self.legs), strict=True))


class FlowResult:
    """Lazy tables over one run of a flow. The first collect, of any of them, runs all the legs."""

    def __init__(self, plan: FlowPlan) -> None:
        self._plan = plan
        self._input_schemas = {
            name: [
                pl.Schema({it: reader.input_schema[it] for it in reader.columns_used() or reader.input_schema})
                for reader in leg.readers
            ]
            for name, leg in plan.legs.items()
        }

    @cached
    def _legs(self) -> dict[str, RunTables]:
        return self._plan.execute({name: [it.names() for it in sides] for name, sides in self._input_schemas.items()})

    @cached
    def _tables(self) -> FlowTables:
        return FlowTables(self._plan.route, self._legs)

    def tables(self) -> FlowTables:
        """Return the finished run, as reports read it. The first call does the work."""
        return self._tables

    @property
    def legs(self) -> dict[str, Result]:
        """The `Result` of each leg, by its name. Their `source` and `target` have only the columns that it uses."""

        def make_result(name: str, plan: Plan) -> Result:
            return Result(lambda: self._legs[name], plan.schema, self._input_schemas[name], self._plan.files)

        return {name: make_result(name, plan) for name, plan in self._plan.legs.items()}

    @property
    def trace(self) -> pl.LazyFrame:
        """One row for each row of the first feed, with the last feed that its money has reached."""
        first = next(iter(self._plan.legs.values())).schema.columns("matches")
        columns = {name: first[name] for name in ROW_COLUMNS} | STOP_COLUMNS
        return defer_query(columns, lambda names: self._tables.trace.select(names))

    @property
    def stages(self) -> pl.LazyFrame:
        """How much of the first feed's money stands where, and for how long. Asking for it runs the flow."""
        return self._tables.stages.lazy()

    def write_parquet(
        self,
        folder: str | os.PathLike[str],
        storage_options: Mapping[str, str] | None = None,
        *,
        compression: Compression = DEFAULT_COMPRESSION,
    ) -> None:
        """Write a folder for each leg, and `trace.parquet`. The options are those of `Result.write_parquet`."""
        sink = FlowSink(ParquetSink(os.fspath(folder), storage_options, compression), self._plan.route)
        with sink.open(self._plan.files) as write:
            write(self._tables)
