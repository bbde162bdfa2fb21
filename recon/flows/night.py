"""A run of a flow on its stores. Each leg has a store in a folder of its own, and all of them commit together."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from recon.connectors.postgres import Postgres
from recon.display import escape_controls
from recon.errors import ReconError
from recon.execution.execute import open_reader
from recon.feeds.feed import OMITTED, Feed
from recon.flows.fetching import SharedFetcher
from recon.flows.flow import Flow, naming_leg
from recon.flows.links import add_line_key
from recon.flows.monitor import LegMonitor
from recon.flows.record import FlowRecord
from recon.flows.route import Route
from recon.flows.sharing import MiddleFeed
from recon.flows.tables import FlowTables
from recon.monitoring.alerts import write_metrics
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.paths import is_location
from recon.schema import SIDES, Side
from recon.scratch import ScratchFolder
from recon.store.days import parse_day
from recon.store.intake.delivery import Delivery
from recon.store.intake.fetcher import Fetcher
from recon.store.preview import Preview, preview_run
from recon.store.run import IncrementalRun, PreparedRun
from recon.store.run_options import RunOptions
from recon.store.storage.catalogue import CATALOGUE, Catalogue, sync
from recon.store.storage.joint import commit_together
from recon.store.storage.run_log import RunLog
from recon.store.storage.state import StoreState

ROUTE_FILE = "flow.json"  # In the folder of the stores.


@dataclass(frozen=True)
class PreparedFlow:
    """The legs' runs, which come to nothing unless they are committed."""

    route: Route
    home: Path
    legs: Mapping[str, PreparedRun]

    @property
    def inputs(self) -> list[str]:
        return [path for leg in self.legs.values() for path in leg.inputs]

    @property
    def tables(self) -> FlowTables:
        return FlowTables(self.route, {name: leg.tables for name, leg in self.legs.items()})

    @property
    def record(self) -> FlowRecord:
        return FlowRecord.from_legs({name: leg.monitor.record for name, leg in self.legs.items()})

    def commit(self) -> None:
        for leg in self.legs.values():
            leg.monitor.finish()  # This stops its timer, which could not save an alert during the commit.
        with commit_together([leg.transaction.state.catalogue for leg in self.legs.values()]):
            for leg in self.legs.values():
                leg.commit()
        save_route(self.route, self.home)


@dataclass(frozen=True, repr=False)
class FlowPreview:
    """What a run would do in each leg."""

    route: Route
    legs: Mapping[str, Preview]

    @property
    def record(self) -> FlowRecord:
        return FlowRecord.from_legs({name: leg.record for name, leg in self.legs.items()})

    @property
    def summary(self) -> pl.DataFrame:
        """The legs' summaries, each with its `leg`."""
        parts = (it.summary.select(pl.lit(name).alias("leg"), pl.all()) for name, it in self.legs.items())
        return pl.concat(parts, how="vertical_relaxed")

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{escape_controls(self.route.describe_leg(name))}\n\n{it}" for name, it in self.legs.items()
        )


@dataclass(frozen=True, kw_only=True)
class _LegRun(IncrementalRun):
    leg: str
    is_first: bool
    number: int | None = None  # All legs give a run the same number, whichever of them an earlier one got to.

    def begin_record(self) -> RunRecord:
        return dataclasses.replace(super().begin_record(), run=self.number)

    def make_monitor(self, record: RunRecord, run_log: RunLog, name: str) -> RunMonitor:
        return LegMonitor(self.alerts, record, run_log, name, self.leg, self.is_first)


@dataclass(frozen=True, kw_only=True)
class FlowNight(RunOptions):
    """The flow of one run, with its options."""

    flow: Flow

    def __post_init__(self) -> None:
        if not isinstance(self.flow, Flow):
            raise ReconError(f"flow must be a recon.Flow, not a {type(self.flow).__name__}.")
        self.check(self.flow.route.feeds)

    @contextmanager
    def prepare(self, home: Path, name: str) -> Iterator[PreparedFlow]:
        """Do all of each leg's run but the commit, as `IncrementalRun.prepare` does. If one leg fails, all do."""
        route, legs = self.flow.route, dict[str, PreparedRun]()
        prepared = PreparedFlow(route, home, legs)
        try:
            with ScratchFolder(self.resources.temp_dir) as scratch, ExitStack() as runs, ExitStack() as connections:
                with self._alerting_failure(name):
                    _make_home(home, route)
                    described, number = self._describe_runs(home, scratch, connections), _choose_number(home, route)
                for leg, run in described.items():
                    with naming_leg(leg):
                        preparing = dataclasses.replace(run, number=number).prepare(home / leg, name)
                        legs[leg] = runs.enter_context(preparing)
                    number = legs[leg].monitor.record.run
                connections.close()
                _check_has_started(list(legs.values()))
                yield prepared
        finally:
            if self.alerts.prometheus:
                write_metrics(self.alerts.prometheus, name, prepared.record if legs else RunRecord(status="failed"))

    @contextmanager
    def _alerting_failure(self, name: str) -> Iterator[None]:
        """Alert on a failure that comes before any leg has begun, and so before any is watched."""
        try:
            yield
        except ReconError:
            with RunMonitor(self.alerts, RunRecord(), None, name).watch():
                raise

    def preview(self, home: Path) -> FlowPreview:
        with ScratchFolder(self.resources.temp_dir) as scratch, ExitStack() as connections:
            legs = {}
            for leg, run in self._describe_runs(home, scratch, connections).items():
                with naming_leg(leg):
                    legs[leg] = preview_run(run, home / leg)
        return FlowPreview(self.flow.route, legs)

    def _describe_runs(self, home: Path, scratch: ScratchFolder, connections: ExitStack) -> dict[str, _LegRun]:
        flow, as_of = self.flow, parse_day(self.as_of)  # Midnight may pass between two legs.
        sides = [list(pair) for pair in flow.sides]
        middles: list[dict[Side, MiddleFeed]] = [{} for _ in flow.legs]
        fetchers: list[dict[Side, Fetcher]] = [{} for _ in flow.legs]
        for place, (before, after) in enumerate(itertools.pairwise(flow.legs)):
            pair = [sides[place][1], sides[place + 1][0]]
            if pair[0].data is not None and not self._has_ids(home, place, pair):
                pair = add_line_key(pair, [before.settings, after.settings])
            watermark = self.find_watermark(before.feed_name("target"))
            middle = MiddleFeed(before, pair[0], after, pair[1], self.resources, scratch, watermark)
            middles[place]["target"] = middles[place + 1]["source"] = middle
            fetchers[place]["target"] = fetchers[place + 1]["source"] = SharedFetcher(middle, connections)
            if not (pair[0].data is None or is_location(pair[0].data) or isinstance(pair[0].data, Postgres)):
                pair = list(middle.share())
            sides[place][1], sides[place + 1][0] = pair
        return {
            leg.name: _LegRun(
                leg=leg.name,
                is_first=leg is flow.legs[0],
                feeds=[None if feed.data is None else feed for feed in feeds],
                settings=leg.settings,
                may_start_empty=True,  # The first orders come before the first payout.
                share=partial(_share, shared),
                fetchers=fetching,
                **self.to_keywords(
                    as_of=as_of,
                    watermark={side: self.find_watermark(leg.feed_name(side)) for side in SIDES},
                    alerts=dataclasses.replace(self.alerts, prometheus=None),  # The flow writes one file for all.
                ),
            )
            for leg, feeds, shared, fetching in zip(flow.legs, sides, middles, fetchers, strict=True)
        }

    def _has_ids(self, home: Path, place: int, pair: Sequence[Feed]) -> bool:
        """Say whether both legs of the middle feed after leg `place` know its rows by the same ids."""
        if str(pair[0].id) != str(pair[1].id) or pair[0].id is not OMITTED:
            return str(pair[0].id) == str(pair[1].id) and pair[0].id is not None
        leg = self.flow.legs[place]
        with suppress(ReconError):  # The leg's own run will meet the same trouble, and record it.
            if (home / leg.name / CATALOGUE).exists():
                metadata = StoreState.load(Catalogue(home / leg.name)).metadata
                if "target" in metadata.read_as:
                    return metadata.has_ids("target")
            return "id" in open_reader(pair[0], "target", leg.settings, temp_dir=self.resources.temp_dir).fields
        return True


def _share(middles: Mapping[Side, MiddleFeed], delivery: Delivery) -> Delivery:
    return middles[delivery.side].share_delivery(delivery) if delivery.side in middles else delivery


def _check_has_started(legs: Sequence[PreparedRun]) -> None:
    """Raise if a first run has found nothing in any feed, which is likelier a wrong path than a quiet night."""
    has_read = any(side in leg.transaction.state.metadata.read_as for leg in legs for side in SIDES)
    if not has_read and not any(leg.transaction.before.metadata.run for leg in legs):
        raise ReconError("No feed has anything to read. Check the paths, or wait for the delivery.")


def _make_home(home: Path, route: Route) -> None:
    if (home / CATALOGUE).exists():
        raise ReconError(f"{home} is the store of a job without legs. Point [state] at a new folder.")
    if not (home / ROUTE_FILE).exists():  # So even the record of a first run that fails can be found.
        save_route(route, home)


def save_route(route: Route, home: Path) -> None:
    path, fresh, text = home / ROUTE_FILE, home / f".{ROUTE_FILE}", route.to_json().encode()
    try:
        if not path.exists() or path.read_bytes() != text:
            home.mkdir(parents=True, exist_ok=True)
            fresh.write_bytes(text)
            sync(fresh)
            fresh.replace(path)
    except OSError as error:
        raise ReconError(f"Cannot write {path}: {error.strerror}. Check its disk and its permissions.") from None


def _choose_number(home: Path, route: Route) -> int | None:
    """Return None, for the first leg to number the run under its lock, unless it is new and so behind the others."""
    *others, first = (_find_last_run(home / leg) for leg in reversed(route.legs))
    return max(others) + 1 if max(others, default=0) > first else None


def _find_last_run(home: Path) -> int:
    with suppress(ReconError):  # The store is new, or its own run will say what is wrong with it.
        return int(Catalogue(home).query("SELECT coalesce(max(run), 0) FROM runs")[0][0])
    return 0
