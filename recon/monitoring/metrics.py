"""The last run as a Prometheus text file."""

from pathlib import Path

from recon.errors import ReconError, first_line, require
from recon.monitoring.record import RunRecord
from recon.stages import log

_COUNTS = {
    "rows_read": "Rows that the last run read.",
    "rows_matched": "Rows that the last run matched.",
    "rows_rejected": "Rows that the last run rejected.",
    "exceptions_new": "Rows that became exceptions in the last run.",
    "exceptions_closed": "Exceptions that the last run closed.",
    "exceptions_open": "Exceptions that are open.",
    "rows_pending": "Unmatched rows that the rules may yet match.",
}


def write_metrics(path: str, name: str, record: RunRecord) -> None:
    """A run does not fail over its metrics: their age shows that they are stale."""
    values = {
        "run_success": ("1 if the last run was done, 0 if it failed.", record.status == "done"),
        "run_start_timestamp_seconds": ("When the last run started.", record.started_at.timestamp()),
        "run_duration_seconds": ("How long the last run took.", record.duration_s or 0),
        "alerts": ("Alerts that the last run raised.", len(record.alerts)),
    }
    if record.status == "done":
        values |= {count: (about, record[count]) for count, about in _COUNTS.items()}
    try:
        client = require("prometheus_client", "alerts", "Writing metrics")
        registry = client.CollectorRegistry()
        for metric, (about, value) in values.items():
            client.Gauge(f"recon_{metric}", about, ["recon_job"], registry=registry).labels(name).set(value)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        client.write_to_textfile(path, registry)
    except (OSError, ReconError) as error:
        log.warning("Cannot write the metrics to %s: %s", path, first_line(error))
