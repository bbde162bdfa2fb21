"""What a run would do. It is staged as any run is, but into a scratch folder, and never committed."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from polars import col

from recon.display import escape_controls, format_count, format_label, format_table
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.schema import SIDE, SIDES, as_money
from recon.scratch import ScratchFolder
from recon.store.changes import scan_row_changes
from recon.store.run import IncrementalRun
from recon.store.storage.catalogue import Catalogue
from recon.store.storage.commit import Transaction
from recon.store.storage.state import StoreState

EFFECTS = ("matches_gained", "matches_lost", "matches_moved", "cases_opened", "cases_closed")


@dataclass(frozen=True, repr=False)
class Preview:
    """What `Job.plan` gives.

    Args:
        record: The record that the run would leave.
        summary: For each `effect` and `currency`: the `count`, and the money of the `source` and the `target`.
        changes: The lines that the run would add to `Store.changes`.
    """

    record: RunRecord
    summary: pl.DataFrame
    changes: pl.DataFrame

    def __repr__(self) -> str:
        record = self.record
        headline = (
            f"A run as of {record.as_of} would read {format_count(record.rows_read, 'row')}: {record.rows_new:,} new, "
            f"{record.rows_corrected:,} corrected, {record.rows_rejected:,} rejected. "
            f"It would withdraw {record.rows_withdrawn:,}."
        )
        rows = [(format_label(effect), *rest) for effect, *rest in self.summary.rows()]
        table = (
            format_table(["", "Currency", "Count", "Source", "Target"], rows) if rows else "No match or case changes."
        )
        alerts = "\n".join(escape_controls(f"It would alert: {alert['message']}") for alert in record.alerts)
        return "\n\n".join(filter(None, [headline, table, alerts, "Nothing has been written."]))


def preview_run(run: IncrementalRun, home: Path) -> Preview:
    with ScratchFolder(run.resources.temp_dir) as scratch:
        catalogue = Catalogue(home)
        if not catalogue.path.exists():
            catalogue = Catalogue(scratch.path / "store")
            catalogue.create()
        with catalogue.translate_errors():
            transaction = Transaction(StoreState.load(catalogue), scratch.path)
            transaction.state.check_files()
            record = run.begin_record()
            record.run = catalogue.query("SELECT coalesce(max(run), 0) + 1 FROM runs")[0][0]
            monitor = RunMonitor(dataclasses.replace(run.alerts, notify=()), record, None, home.name, is_quiet=True)
            run.stage(transaction, monitor)
            transaction.state.prove()
            monitor.finish()
            state = transaction.state
            changes = scan_row_changes(state, state.metadata.commit).drop("commit").sort("side", "row").collect()
            cases = _find_changed_cases(transaction.before, state)
    return Preview(record, _summarize(pl.concat([_find_changed_matches(changes), cases])), changes)


def _find_changed_matches(changes: pl.DataFrame) -> pl.DataFrame:
    """A match is moved if one of its rows was in another, or if another rule makes it. It is lost if none is in any."""
    now, before = col("match_id"), col("match_id_before")
    changed = changes.filter(now.ne_missing(before) | col("rule").ne_missing(col("rule_before")))
    is_moved = before.is_not_null().any().over(now)
    effect = pl.when(is_moved).then(pl.lit("matches_moved")).otherwise(pl.lit("matches_gained"))
    made = changed.drop_nulls("match_id").select("side", "currency", "amount", group=now, effect=effect)
    lost = changed.drop_nulls("match_id_before").filter(now.is_null().all().over(before))
    lost = lost.select("side", currency="currency_before", amount="amount_before", group=before)
    return pl.concat([made, lost.with_columns(effect=pl.lit("matches_lost"))])


def _find_changed_cases(before: StoreState, after: StoreState) -> pl.DataFrame:
    """A case is open while one of its rows is."""

    def read_open(state: StoreState) -> pl.DataFrame:
        money = col("currency").cast(pl.String), as_money(col("amount"), after.schema.scale)
        sides = [
            state.scan(side, "open").select(pl.lit(side, SIDE).alias("side"), *money, group="case_id") for side in SIDES
        ]
        return pl.concat(sides).collect()

    was_open, is_open = read_open(before), read_open(after)
    opened = is_open.join(was_open, on="group", how="anti").with_columns(effect=pl.lit("cases_opened"))
    closed = was_open.join(is_open, on="group", how="anti").with_columns(effect=pl.lit("cases_closed"))
    return pl.concat([opened, closed])


def _summarize(rows: pl.DataFrame) -> pl.DataFrame:
    money = {side: col("amount").filter(side=side).sum() for side in SIDES}
    lines = rows.group_by("effect", "currency").agg(count=col("group").n_unique().cast(pl.Int64), **money)
    return lines.sort(col("effect").cast(pl.Enum(EFFECTS)), "currency")
