"""The commands that work on a store: plan, runs, verify and backup. Each returns its exit code."""

import argparse
import json
from collections.abc import Sequence

from recon.cli.arguments import add_leg_flag, add_night_flags, add_store_argument, locate_leg, read_night_flags
from recon.cli.output import EXIT_DONE, EXIT_FAILED, print_error, print_lines
from recon.cli.progress import show_progress
from recon.display import escape_controls, format_count, format_table
from recon.flows.store import FlowStore
from recon.jobs.job import Job, open_store
from recon.monitoring.record import RunRecord
from recon.store.periods.closed_changes import describe_late_changes
from recon.store.store import Store

# The counts that `recon runs` shows: each one's heading, and its field of the run record.
_RUN_COUNTS = {
    "Read": "rows_read",
    "Matched": "rows_matched",
    "Rejected": "rows_rejected",
    "Withdrawn": "rows_withdrawn",
    "Opened": "exceptions_new",
    "Closed": "exceptions_closed",
    "Open": "exceptions_open",
    "Pending": "rows_pending",
}


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="JOB.toml", help="a job file with a [state]")
    add_night_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the record and the summary, and nothing else")


def print_plan(options: argparse.Namespace) -> int:
    with show_progress():
        preview = Job.load(options.path).plan(**read_night_flags(options))
    if options.json:
        parts = {"record": preview.record.to_json(), "summary": preview.summary.write_json()}
        print(json.dumps({name: json.loads(text) for name, text in parts.items()}, indent=2))
    else:
        print(preview)
    return EXIT_DONE


def add_backup_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder for the copy")


def back_up_store(options: argparse.Namespace) -> int:
    with show_progress():
        copy = open_store(options.path).backup(options.folder)
    print_lines(f"The backup is in {copy.path}. It is as of {copy.as_of}, and has passed `recon verify`.")
    return EXIT_DONE


def add_runs_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    add_leg_flag(parser)
    parser.add_argument("--last", metavar="N", type=int, help="only the last N runs")
    parser.add_argument("--json", action="store_true", help="print the whole records, as a list")


def print_runs(options: argparse.Namespace) -> int:
    if options.last is not None and options.last < 1:
        options.parser.error("--last takes a number from 1 up")
    records: Sequence[RunRecord] = open_store(locate_leg(options)).records
    if options.last is not None:
        records = records[-options.last :]
    if options.json:
        print(json.dumps([json.loads(record.to_json()) for record in records], indent=2))
    else:
        print(_format_runs(records))
    return EXIT_DONE


def _format_runs(records: Sequence[RunRecord]) -> str:
    """Lay out a store's runs as a table, followed by the error of each run that failed."""
    header = ["Run", "Started (UTC)", "As of", "Status", "Seconds", *_RUN_COUNTS, "Alerts"]
    rows = [
        [
            record.run,
            f"{record.started_at:%Y-%m-%d %H:%M}",
            record.as_of,
            record.status,
            record.duration_s,
            *(record[name] if record.status == "done" else None for name in _RUN_COUNTS.values()),
            ", ".join(alert["kind"] for alert in record.alerts),
        ]
        for record in records
    ]
    errors = [f"Run {record.run}: {escape_controls(record.error)}" for record in records if record.error]
    return "\n\n".join([format_table(header, rows), *errors])


def verify_store(options: argparse.Namespace) -> int:
    store = open_store(options.path)
    store = store if isinstance(store, FlowStore) else store.pinned()
    with show_progress():
        faults = store.verify()
    for fault in faults:
        print_error(fault)
    if faults:
        return EXIT_FAILED
    if isinstance(store, FlowStore):
        for name, leg in store.legs.items():
            print(f"Leg {name}: {_describe_sound_store(leg.pinned())}")
    else:
        print(_describe_sound_store(store))
    return EXIT_DONE


def _describe_sound_store(store: Store) -> str:
    rows = int(store.summary.collect()["rows"].sum())
    lines = [f"The proof holds over {format_count(rows, 'row')}, and every file is sound."]
    lines += [f"The close through {it.through} holds. Its digest is {it.digest}." for it in store.periods]
    if store.periods and (changes := store.tables().changes_since(store.periods[-1])).height:
        lines.append(escape_controls(describe_late_changes(changes, store.periods[-1].through)))
    return "\n".join(lines)
