"""Show the records of a store's runs."""

import argparse
import json

from recon.cli.terminal import EXIT_DONE
from recon.display import escape_controls, format_table

_COUNTS = {
    "Read": "rows_read",
    "Matched": "rows_matched",
    "Rejected": "rows_rejected",
    "Opened": "exceptions_new",
    "Closed": "exceptions_closed",
    "Open": "exceptions_open",
    "Pending": "rows_pending",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.toml", help="a job file with a [state], or a store's folder")
    parser.add_argument("--last", metavar="N", type=int, help="only the last N runs")
    parser.add_argument("--json", action="store_true", help="print the whole records, as a list")


def execute(options: argparse.Namespace) -> int:
    if options.last is not None and options.last < 1:
        options.parser.error("--last takes a number from 1 up")
    from recon.jobs import store_of

    records = store_of(options.job).records[-(options.last or 0) :]
    if options.json:
        print(json.dumps([json.loads(record.to_json()) for record in records], indent=2))
        return EXIT_DONE
    rows = [
        [
            record.run,
            f"{record.started_at:%Y-%m-%d %H:%M}",
            record.as_of,
            record.status,
            record.duration_s,
            *(record[name] if record.status == "done" else None for name in _COUNTS.values()),
            ", ".join(alert["kind"] for alert in record.alerts),
        ]
        for record in records
    ]
    print(format_table(["Run", "Started (UTC)", "As of", "Status", "Seconds", *_COUNTS, "Alerts"], rows))
    for record in records:
        if record.error:
            print(f"\nRun {record.run}: {escape_controls(record.error)}")
    return EXIT_DONE
