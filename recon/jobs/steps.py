"""The steps that a job with two sides, and each leg of a job with legs, have in common."""

from collections.abc import Sequence

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.monitoring.monitor import RunMonitor
from recon.paths import covers, find_passed_over, is_location, is_url, list_locations
from recon.reports.diagnose import diagnose
from recon.reports.findings import Finding
from recon.results.one_off import RunTables
from recon.results.tables import Tables
from recon.schema import SIDES
from recon.stages import timed_stage
from recon.store.night import MAX_LINES_LISTED


def record_one_off(monitor: RunMonitor, feeds: Sequence[Feed], tables: RunTables) -> None:
    """Fill in the record of a one-off run, and raise its alerts."""
    record, totals = monitor.record, tables.totals
    record.rows_read, record.rows_rejected = totals.rows(), totals.rows("rejected")
    record.rows_new = record.rows_read - record.rows_rejected
    record.feeds = {side: rows.describe() for side, rows in zip(SIDES, tables.inputs.feeds, strict=True)}
    for side, feed in zip(SIDES, feeds, strict=True):
        passed_over = [path for it in feed.parts if is_location(it.data) for path in find_passed_over(it.data)]
        record.feeds[side]["files_passed_over"] = passed_over[:MAX_LINES_LISTED]
    record.count_work(totals.rows_by_rule(), opened=totals.rows("open"))
    record.count_books(totals, tables.count_cases())
    record.learnt = list(tables.learnt.sentences) if tables.learnt else []
    monitor.check_one_off(tables)


def record_diagnosis(monitor: RunMonitor, tables: Tables) -> list[Finding] | None:
    """Diagnose a run whose results are safe. If that fails, alert and return None, so that a report tries again."""
    findings: list[Finding] | None = None

    def find_causes() -> None:
        nonlocal findings
        findings = diagnose(tables)
        monitor.record.diagnoses = [dict(finding) for finding in findings]

    with timed_stage("diagnose"):
        monitor.attempt("diagnosis", find_causes)
    return findings


def check_not_delivered(outputs: Sequence[str], feeds: Sequence[Feed]) -> None:
    """Raise if a file that the run writes would lie among those of a feed."""
    parts = [part for feed in feeds for part in feed.parts if is_location(part.data)]
    for location in (it for part in parts for it in list_locations(part.data)):
        if not is_url(location) and any(covers(location, path) for path in outputs):
            raise ReconError(f"The next run would read the output as a delivery, from {location}. Move it.")
