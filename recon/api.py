"""The two calls: `reconcile` and `classify`."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor

import polars as pl

from recon.batch.interning import Interning
from recon.batch.row_arrays import EngineInput
from recon.engine.settings import Settings
from recon.engine.tables import EngineResult
from recon.errors import ReconError
from recon.execution.budget import Resources
from recon.execution.execute import execute
from recon.execution.plan import Plan, check_currencies, open_reader, read
from recon.feeds.reader import FeedRows, Reader
from recon.matching.rule import Rule
from recon.results.deferred import Once, deferred
from recon.results.result import Result
from recon.schema import SIDES, Side


def reconcile(
    source: object,
    target: object,
    *,
    rules: Sequence[Rule] | str | None = None,
    by: Sequence[str] | str | None = None,
    scale: int = 4,
    interning: Interning = "auto",
    memory_limit: str | int | None = None,
    executor: Executor | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
) -> Result:
    """Match two sides and classify the rest. Columns are checked now; rows are read on the first collect.

    Args:
        source: The ledger: a `Feed`, a Polars frame, an Arrow stream, or a path or glob.
        target: The bank's or processor's side, likewise.
        rules: Run in order, each on the rows still open. By default, `recon.DEFAULT_RULES`.
        by: Columns of both sides that scope everything: rows that differ there never meet.
        scale: The decimals that amounts are held to. A row with more is rejected, never rounded.
        interning: `"categorical"` always interns keys by casting them. The result is the same.
        memory_limit: Bytes, or a size such as `"4GB"`; by default, the memory available. Larger work is partitioned.
        executor: Runs the partitions, for instance on a cluster.
        temp_dir: Where partitions are kept; with an executor, storage that its workers share.
    """
    resources = Resources(memory_limit=memory_limit, executor=executor, temp_dir=temp_dir)
    plan = Plan.of(source, target, Settings.of(rules, by, scale, interning), temp_dir)
    return Result(plan, lambda: execute(plan, resources, keep_input=True))


def classify(
    source: object,
    target: object,
    matched_source: object = None,
    matched_target: object = None,
    *,
    by: Sequence[str] | str | None = None,
    scale: int = 4,
    interning: Interning = "auto",
) -> pl.LazyFrame:
    """The exceptions table for rows that your own matcher left over. An unreadable row is an error.

    Args:
        source: The source's unmatched rows, in any form that `reconcile` takes.
        target: The target's unmatched rows.
        matched_source: The source's matched rows, which show splits, consolidations and repeats.
        matched_target: The target's matched rows.
    """
    settings = Settings.of([], by, scale, interning)
    plan = Plan.of(source, target, settings)
    matched: dict[Side, Reader] = {}
    if matched_source is not None:
        matched["source"] = open_reader(matched_source, "source", settings, "matched source")
    if matched_target is not None:
        is_same = matched_target is matched_source
        matched["target"] = (
            matched["source"] if is_same else open_reader(matched_target, "target", settings, "matched target")
        )
    readers = list(dict.fromkeys([*plan.readers, *matched.values()]))
    check_currencies(readers)

    def run() -> EngineResult:
        rows = {reader: _all_accepted(reader, reading) for reader, reading in zip(readers, read(readers), strict=True)}
        accepted = [rows[reader] for reader in plan.readers]
        before = [rows[matched[side]] if side in matched else accepted[0].clear() for side in SIDES] if matched else []
        return EngineResult(EngineInput(accepted), plan.layout, before)

    outcome = Once(run)
    return deferred(
        plan.layout.schema("exceptions"), lambda columns: outcome().table("exceptions", columns), lambda: outcome().rows
    )


def _all_accepted(reader: Reader, reading: FeedRows) -> pl.DataFrame:
    if reading.rejected.is_empty():
        return reading.accepted
    first = reading.rejected.row(0, named=True)
    raise ReconError(
        f"{reader.where} has {reading.rejected.height:,} unreadable row(s). The first is row {first['row']}, where "
        f"{first['column']!r} is {first['value']!r}: {first['reason']}. Mend or drop them, or use recon.reconcile, "
        "which sets them aside."
    )
