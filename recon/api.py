"""The public calls: `reconcile` and `classify`, and those for working the exceptions.

`report`, `explain`, `suggest` and `diagnose`, and `balances` and `journal` for a period's end, take a `Result`, a
`Store`, or the path of an output folder, a store or a job file.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import polars as pl

from recon.batch.interning import Interning
from recon.batch.row_arrays import EngineInput
from recon.engine import run as engine
from recon.engine.columns import ColumnOption
from recon.engine.settings import Settings
from recon.engine.tables import EngineResult
from recon.errors import ReconError, translate_errors
from recon.execution.budget import Resources
from recon.execution.execute import Plan, check_currencies, execute, open_reader
from recon.feeds.reader import Reader
from recon.flows.explain import FlowExplanation, explain_flow
from recon.flows.flow import Flow
from recon.flows.one_off import FlowPlan, FlowResult
from recon.flows.report import write_flow_report
from recon.flows.store import FlowStore
from recon.flows.tables import FlowFolder, FlowTables
from recon.jobs.job_file import is_job_file, locate_results
from recon.lazy import defer_query
from recon.matching.rule import Rule
from recon.parallel import cached, parallel_map
from recon.paths import is_url, to_path
from recon.reports.diagnose import diagnose as diagnose_tables
from recon.reports.explain import Explanation
from recon.reports.explain import explain as explain_tables
from recon.reports.findings import Finding
from recon.reports.report import Report, write_report
from recon.reports.suggest import suggest as suggest_partners
from recon.results.balances import Statement, find_last_day
from recon.results.journal import build_journal
from recon.results.one_off import FolderTables
from recon.results.result import Result
from recon.results.tables import Tables
from recon.schema import SIDES, TAGS, Side
from recon.store.days import parse_day
from recon.store.store import Store


def reconcile(
    source: object,
    target: object,
    *,
    rules: Sequence[Rule] | str | None = None,
    by: Sequence[ColumnOption] | ColumnOption | None = None,
    compare: Sequence[ColumnOption] | ColumnOption | None = None,
    scale: int = 4,
    interning: Interning = "auto",
    keep_unused_columns: bool = True,
    memory_limit: str | int | None = None,
    executor: Executor | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
) -> Result:
    """Match two sides and classify the rest. Columns are checked now; rows are read on the first collect.

    Args:
        source: The ledger: a `Feed`, a Polars frame, an Arrow stream, or a path or glob.
        target: The bank's or processor's side, likewise.
        rules: Run in order, each on the rows still unmatched. By default, `recon.DEFAULT_RULES`.
        by: Columns of both sides that scope everything: rows that differ there never meet. A column that the
            sides name differently is given as `{"source": "merchant", "target": "Merchant Account"}`.
        compare: Further columns, in the same forms. Rows that a rule would match, but that differ in one of these,
            are a case of the type `field_mismatch`.
        scale: The decimals that amounts are held to. A row with more is rejected, never rounded.
        interning: `"categorical"` always interns keys by casting them. The result is the same.
        keep_unused_columns: Whether `result.source` and `result.target` have the columns that no field uses.
            Without them, a wide input is read much faster.
        memory_limit: Bytes, or a size such as `"4GB"`; by default, the memory available. Larger work is partitioned.
        executor: Runs the partitions, for instance on a cluster.
        temp_dir: Where partitions are kept; with an executor, storage that its workers share.
    """
    if not isinstance(keep_unused_columns, bool):
        raise ReconError(f"keep_unused_columns must be true or false, not {keep_unused_columns!r}.")
    resources = Resources(memory_limit=memory_limit, executor=executor, temp_dir=temp_dir)
    plan = Plan.from_feeds(source, target, Settings.from_options(rules, by, scale, interning, compare), temp_dir)
    schemas = []
    for reader in plan.readers:
        used = None if keep_unused_columns else reader.columns_used()
        if used:
            used += [name for name in reader.input_schema if name.startswith(tuple(TAGS))]
        schemas.append(pl.Schema({name: it for name, it in reader.input_schema.items() if not used or name in used}))
    kept = [schema.names() for schema in schemas]
    return Result(lambda: execute(plan, resources, kept), plan.schema, schemas, plan.files)


def follow(
    flow: Flow,
    *,
    memory_limit: str | int | None = None,
    executor: Executor | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
) -> FlowResult:
    """Reconcile each leg of a flow, and trace its first feed's money. The options are those of `reconcile`."""
    if not isinstance(flow, Flow):
        raise ReconError(f"flow must be a recon.Flow, not a {type(flow).__name__}.")
    return FlowResult(FlowPlan(flow, Resources(memory_limit=memory_limit, executor=executor, temp_dir=temp_dir)))


def classify(
    source: object,
    target: object,
    matched_source: object = None,
    matched_target: object = None,
    *,
    by: Sequence[ColumnOption] | ColumnOption | None = None,
    scale: int = 4,
    interning: Interning = "auto",
) -> pl.LazyFrame:
    """Return the exceptions table for rows that your own matcher left over. An unreadable row is an error.

    Args:
        source: The source's unmatched rows, in any form that `reconcile` takes.
        target: The target's unmatched rows.
        matched_source: The source's matched rows, which show splits, consolidations and repeats.
        matched_target: The target's matched rows.
    """
    settings = Settings.from_options([], by, scale, interning)
    plan = Plan.from_feeds(source, target, settings)
    matched: dict[Side, Reader] = {}
    if matched_source is not None:
        matched["source"] = open_reader(matched_source, "source", settings, "matched source")
    if matched_target is not None and matched_target is matched_source:
        matched["target"] = matched["source"]
    elif matched_target is not None:
        matched["target"] = open_reader(matched_target, "target", settings, "matched target")
    check_currencies([*plan.readers, *matched.values()])
    run = _Classification(plan, matched)
    return defer_query(plan.schema.columns("exceptions"), lambda columns: run.result.table("exceptions", columns))


@dataclass
class _Classification:
    """A call of `classify`, which runs once, on the first collect."""

    plan: Plan
    matched: dict[Side, Reader]

    @cached
    def result(self) -> EngineResult:
        readers = list(dict.fromkeys([*self.plan.readers, *self.matched.values()]))
        rows = dict(zip(readers, parallel_map(_read_valid_rows, readers), strict=True))
        unmatched = [rows[reader] for reader in self.plan.readers]
        history = [rows[self.matched[side]] if side in self.matched else unmatched[0].clear() for side in SIDES]
        return engine.classify(engine.match(EngineInput(unmatched), self.plan.schema), engine.History(history))


def _read_valid_rows(reader: Reader) -> pl.DataFrame:
    with reader.watch():
        rows = reader.read_all()
    if rows.rejected.is_empty():
        return rows.valid
    first = rows.rejected.row(0, named=True)
    raise ReconError(
        f"{reader.where} has {rows.rejected.height:,} unreadable row(s). The first is row {first['row']}, where "
        f"{first['column']!r} is {first['value']!r}: {first['reason']}. Mend or drop them, or use recon.reconcile, "
        "which sets them aside."
    )


def report(what: object, path: str | os.PathLike[str], *, through: date | str | None = None) -> Report:
    """Write a self-contained page or an Excel workbook, as `path` ends in `.html` or `.xlsx`.

    Args:
        through: The day of its reconciliation statement, as for `balances`.
    """
    day = None if through is None else parse_day(through, "through")
    with open_results(what) if day is None else open_tables(what) as tables:
        if isinstance(tables, FlowTables):
            return write_flow_report(tables, path)
        return write_report(tables, path, through=day)


def explain(what: object, reference_or_id: str | int) -> Explanation | FlowExplanation:
    """Return the rows of a reference, id, amount or name, what the rules made of them, and their likeliest partners."""
    with open_results(what) as tables:
        if isinstance(tables, FlowTables):
            return explain_flow(tables, reference_or_id)
        return explain_tables(tables, reference_or_id)


def suggest(what: object, top: int = 3) -> pl.LazyFrame:
    """Return the likeliest partners of each open row, with a probability and reasons, whatever the rules were."""
    with open_tables(what) as tables:
        return suggest_partners(tables, top).lazy()


def diagnose(what: object) -> list[Finding]:
    """Return the causes that many breaks share, each with its count and the setting that mends it."""
    with open_tables(what) as tables:
        return diagnose_tables(tables)


def balances(what: object, through: date | str | None = None) -> pl.LazyFrame:
    """Return the reconciliation statement at the end of a day, with one row for each `by` scope and currency.

        target_balance + in_transit + outstanding = source_balance + unbooked + absorbed + unexplained

    Args:
        through: Only rows dated up to this day count. By default it is a store's day, or else the last row's.
    """
    day = None if through is None else parse_day(through, "through")
    with open_tables(what) as tables:
        return Statement.of(tables, day or find_last_day(tables)).balances().lazy()


def journal(what: object, through: date | str | None = None, *, bank_account: str | None = None) -> pl.LazyFrame:
    """Return balanced entries for the write-offs and the differences in matches, from the close before up to a day.

    Args:
        through: As for `balances`.
        bank_account: The bank's account in the general ledger. By default it is the `by` scope, or else `bank`.
    """
    day = None if through is None else parse_day(through, "through")
    if not isinstance(bank_account, str | None):
        raise ReconError(f"bank_account must be text, not {bank_account!r}.")
    with open_tables(what) as tables:
        return build_journal(tables, day or find_last_day(tables), bank_account).lazy()


@contextmanager
def open_tables(what: object) -> Iterator[Tables]:
    """Give the tables of one reconciliation, as `open_results` does."""
    with open_results(what) as tables:
        if isinstance(tables, FlowTables):
            legs = ", ".join(tables.legs)
            raise ReconError(f"This concerns one leg of a flow. Give it, or its folder, or name it with --leg: {legs}.")
        yield tables


@contextmanager
def open_results(what: object) -> Iterator[Tables | FlowTables]:
    """Give the tables of whatever a caller has. Within the block, a table that cannot be read gives a clear error."""
    where = f" in {what}" if isinstance(what, str | os.PathLike) else ""
    advice = "Restore the files, or run the job again."
    with translate_errors(lambda reason: f"Cannot read the tables{where}: {reason}. {advice}"):
        yield _find_tables(what)


def _find_tables(what: object) -> Tables | FlowTables:
    if isinstance(what, Result | Store | FlowResult | FlowStore):
        return what.tables()
    if not isinstance(what, str | os.PathLike):
        raise ReconError(f"Give a Result, a Store, an output folder or a job file, not a {type(what).__name__}.")
    place, is_store = what, Store.is_at(what)
    if is_job_file(what):  # A job file stands for what its last run left. It is not run.
        place, is_store = locate_results(what)
        if not is_url(place) and not os.path.exists(place):
            raise ReconError(f"{what} has not been run: there is no {place}. Run it with `recon run`.")
    if is_url(place):
        raise ReconError("Reports read a local folder, not a URL. Copy the tables to one.")
    if FlowStore.is_at(place):
        return FlowStore(place).tables()
    if is_store:
        return Store(place).tables()
    return FlowFolder(to_path(place)) if FlowFolder.is_at(to_path(place)) else FolderTables(to_path(place))
