"""`recon.FlowStore`: the stores of a flow's legs, to read and to add to together."""

import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from datetime import date

import polars as pl

from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.flows.flow import Flow, naming_leg
from recon.flows.night import ROUTE_FILE, FlowNight, save_route
from recon.flows.record import FlowRecord
from recon.flows.route import Route
from recon.flows.tables import FlowTables
from recon.monitoring.alerts import Alerts
from recon.monitoring.record import RunRecord
from recon.paths import to_path
from recon.store.storage.backup import publish_backup
from recon.store.store import Store

_MAX_ATTEMPTS = 3  # A run may commit between a look at one leg and a look at the next.


class FlowStore:
    """A folder with a store for each leg. Each table is as it stands when you ask for it, also during a run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = to_path(path).resolve()
        self._past: dict[str, Store] | None = None

    def __repr__(self) -> str:
        return f"FlowStore({str(self.path)!r})"

    @staticmethod
    def is_at(path: str | os.PathLike[str]) -> bool:
        return (to_path(path) / ROUTE_FILE).is_file()

    @property
    def route(self) -> Route:
        if not self.is_at(self.path):
            raise ReconError(
                f"There is no store in {self.path}: {ROUTE_FILE} is missing. Check the path, or run the job."
            )
        return Route.from_json((self.path / ROUTE_FILE).read_bytes(), self.path / ROUTE_FILE)

    @property
    def legs(self) -> dict[str, Store]:
        """The `Store` of each leg, by its name. Decisions are made there."""
        return self._past or {name: Store(self.path / name) for name in self.route.legs}

    def at(self, day: date | str | None = None, *, run: int | None = None) -> "FlowStore":
        """Return the flow as it stood at the end of a day or a run. It can only be read."""
        past = FlowStore(self.path)
        past._past = {name: store.at(day, run=run) for name, store in self.legs.items()}
        return past

    def tables(self) -> FlowTables:
        """Return all the legs as one run has left them, as reports read them."""
        for _ in range(_MAX_ATTEMPTS):
            legs = {name: store.tables() for name, store in self.legs.items()}
            runs = {name: tables.state.metadata.run for name, tables in legs.items()}
            if len(set(runs.values())) == 1:
                return FlowTables(self.route, legs)
        raise ReconError(_describe_drift(runs))

    @property
    def trace(self) -> pl.LazyFrame:
        """One row for each row of the first feed, with the last feed that its money has reached."""
        return self.tables().trace

    @property
    def stages(self) -> pl.LazyFrame:
        """How much of the first feed's money stands where, and for how long."""
        return self.tables().stages.lazy()

    @property
    def as_of(self) -> date:
        return next(iter(self.legs.values())).as_of

    @property
    def records(self) -> list[FlowRecord]:
        """One record for each run, oldest first. That of a failed run has the legs that it got to."""
        by_run: dict[int, dict[str, RunRecord]] = defaultdict(dict)
        for name, store in self.legs.items():
            for record in store.records if Store.is_at(store.path) else ():
                by_run[record.run or 0][name] = record
        return [FlowRecord.from_legs(by_run[run]) for run in sorted(by_run)]

    def add(
        self,
        flow: Flow,
        *,
        as_of: date | str | None = None,
        watermark: str | Mapping[str, str] | None = None,
        alerts: Alerts | None = None,
        memory_limit: str | int | None = None,
        temp_dir: str | os.PathLike[str] | None = None,
        feed_changed: bool = False,
        rematch: bool = False,
    ) -> FlowRecord:
        """Make one run on what the flow's feeds have delivered. All legs commit, or none does.

        The options are those of `Store.add`, except that `watermark` is one column for all feeds, or a dict by feed.
        """
        if self._past is not None:
            raise ReconError("This is the store as it once was, which can only be read. Use recon.FlowStore(path).")
        night = FlowNight(
            flow=flow,
            watermark=watermark,
            as_of=as_of,
            alerts=alerts or Alerts(),
            resources=Resources(memory_limit=memory_limit, temp_dir=temp_dir),
            feed_changed=feed_changed,
            rematch=rematch,
        )
        with night.prepare(self.path, self.path.name) as prepared:
            prepared.commit()
        return prepared.record

    def verify(self) -> list[str]:
        """Verify each leg's store, and that all are at the same run. Returns what is wrong."""
        faults = []
        for name, store in self.legs.items():
            with naming_leg(name):
                faults += [f"Leg {name!r}: {fault}" for fault in store.verify()]
        try:
            self.tables()
        except ReconError as error:
            faults.append(str(error))
        return faults

    def backup(self, folder: str | os.PathLike[str]) -> "FlowStore":
        """Copy all the legs as one run has left them, also while the next is going. The copy has passed `verify`."""
        route, destination = self.route, to_path(folder).resolve()
        with publish_backup(self.path, destination) as copy:
            for _ in range(_MAX_ATTEMPTS):
                shutil.rmtree(copy, ignore_errors=True)
                runs = {name: it.backup(copy / name).tables().state.metadata.run for name, it in self.legs.items()}
                if len(set(runs.values())) == 1:
                    break
            else:
                raise ReconError(f"No backup was made. {_describe_drift(runs)}")
            save_route(route, copy)
        return FlowStore(destination)


def _describe_drift(runs: Mapping[str, int]) -> str:
    listed = ", ".join(f"{name} is at run {run}" for name, run in runs.items())
    return f"The legs have not been run together: {listed}. Run the job, which brings them all up to date."
