"""A one-off run: `Plan` checks two feeds without reading a row, and `execute` turns it into tables."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from recon.batch.row_arrays import EngineInput
from recon.engine.run import classify, match
from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError, translate_errors
from recon.execution.budget import Budget, Resources
from recon.execution.partitioned import run_partitions, spill_feeds
from recon.execution.sizing import choose_strategy
from recon.execution.workers import open_workers
from recon.feeds.feed import as_feed
from recon.feeds.reader import Reader
from recon.feeds.several import SeveralReader
from recon.matching.presets import rules_to_tables
from recon.parallel import parallel_map
from recon.paths import Location
from recon.results.config import FeedConfig, RunConfig
from recon.results.one_off import MemoryTables, PartitionedTables, RunInputs, RunTables
from recon.schema import SIDES, Side
from recon.scratch import ScratchFolder
from recon.stages import timed_stage

CURRENCY_ADVICE = (
    "Name its column with the currency option, give it a currency_code, or turn currency off on both sides."
)


@dataclass(frozen=True)
class Plan:
    """A reconciliation that is ready to run."""

    readers: Sequence[Reader]  # The source's, then the target's.
    schema: OutputSchema

    @classmethod
    def from_feeds(cls, source: object, target: object, settings: Settings, temp_dir: Location | None = None) -> "Plan":
        """Find each side's fields, and raise unless they are what the settings need."""
        sides = zip(SIDES, (source, target), strict=True)
        readers = [open_reader(data, side, settings, temp_dir=temp_dir) for side, data in sides]
        check_currencies(readers)
        for reader in readers:
            check_fields(reader, settings)
        dtypes = [{name: reader.dtype(name) for name in ("id", *reader.fields)} for reader in readers]
        settings.check_conditions(*dtypes)
        return cls(readers, OutputSchema.from_sides(settings, *dtypes))

    @property
    def files(self) -> list[str]:
        return [path for reader in self.readers for path in reader.connector.files()]

    @property
    def config(self) -> RunConfig:
        feeds = [FeedConfig.from_feed(it.feed, it.connector.name, it.connector.files()) for it in self.readers]
        return RunConfig(rules=rules_to_tables(self.schema.settings.rules), feeds=dict(zip(SIDES, feeds, strict=True)))


def execute(plan: Plan, resources: Resources, kept: Sequence[Sequence[str]] = ((), ())) -> RunTables:
    """Read both feeds and run the engine: in one pass if they fit in memory, and otherwise in partitions.

    `kept` names, for each side, the caller's columns that the run is to hold a snapshot of.
    """
    schema, scratch = plan.schema, ScratchFolder(resources.temp_dir)
    with (
        ExitStack() as on_failure,
        translate_errors(lambda why: f"The run failed: {why}. Earlier output is untouched."),
    ):
        on_failure.enter_context(scratch)
        with ExitStack() as reading:
            for reader in plan.readers:
                reading.enter_context(reader.watch())
            strategy = choose_strategy(plan.readers, schema.settings.rules, resources, scratch, kept)
            if strategy.sizes is None:
                with timed_stage("read", strategy.rows):
                    feeds = parallel_map(lambda side: strategy.readers[side].read_all(kept[side]), (0, 1))
                reading.close()
                rows = EngineInput([feed.valid for feed in feeds], [feed.rejected for feed in feeds])
                snapshots = [None if feed.input is None else feed.input.lazy() for feed in feeds]
                return MemoryTables(
                    RunInputs(plan.config, feeds, snapshots, schema.settings.scale), classify(match(rows, schema))
                )

            budget = Budget.measure(resources)
            with open_workers(resources, scratch.path) as workers:
                with timed_stage("partition", strategy.rows):
                    spilled = spill_feeds(strategy.readers, strategy.sizes, kept, schema, budget, workers)
                reading.close()
                files, totals, learnt = run_partitions(spilled, schema, budget, workers)
        on_failure.pop_all()  # The files now live as long as the tables do.
    inputs = RunInputs(plan.config, spilled.feeds, spilled.snapshots, schema.settings.scale)
    return PartitionedTables(inputs, files, totals, learnt, scratch)


def open_reader(
    data: object, side: Side, settings: Settings, name: str | None = None, temp_dir: Location | None = None
) -> Reader:
    extra = settings.extra_columns(side)
    feed = as_feed(data)
    readers = [Reader(it, name or side, settings.scale, extra, temp_dir=temp_dir, by=settings.by) for it in feed.parts]
    if not feed.has_parts:
        return readers[0]
    check_currencies(readers)
    return SeveralReader(feed, readers)


def check_fields(reader: Reader, settings: Settings) -> None:
    """Raise unless the feed has what the rules and scopes need."""
    if settings.has_default_rules and "reference" not in reader.fields:
        raise ReconError(
            f"{reader.where} has no reference, so the default rules would match nothing. Use "
            'rules="narrative" (--rules narrative), which matches on amounts, dates and descriptions.'
        )
    side: Side = "source" if reader.name == "source" else "target"
    settings.check_formulas(side, {name: field.dtype for name, field in reader.fields.items()})
    has_rates = any("exchange_difference" in rule.evidence for rule in settings.rules)
    if "currency" not in reader.fields and (has_rates or "currency" in settings.by):
        raise ReconError(
            f"{reader.where} has no currency, but {'a rule has rates' if has_rates else 'by names it'}. "
            "Name its column with the currency option, or give it a currency_code."
        )


def check_currencies(readers: Sequence[Reader]) -> None:
    """Raise unless all of the feeds have a currency, or none has."""
    having = [reader for reader in readers if "currency" in reader.fields]
    lacking = [reader for reader in readers if "currency" not in reader.fields]
    if having and lacking:
        raise ReconError(f"{lacking[0].where} has no currency, but the {having[0].name} has. {CURRENCY_ADVICE}")
