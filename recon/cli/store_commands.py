"""The commands that work on a store: plan, decide, runs, verify and backup. Each returns its exit code."""

import argparse
import json
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from recon.cli.output import EXIT_DONE, EXIT_FAILED, format_decisions, format_runs, print_error
from recon.cli.progress import show_progress
from recon.display import escape_controls, format_count, format_value
from recon.errors import ReconError, translate_errors
from recon.flows.store import FlowStore
from recon.flows.tables import FlowFolder
from recon.jobs.job import Job, open_store
from recon.jobs.job_file import is_job_file, locate_results
from recon.monitoring.record import RunRecord
from recon.schema import SIDES
from recon.store.decisions import Decision
from recon.store.periods import describe_late_changes
from recon.store.store import Store

# The actions that concern one match or one case, each with the field of Decision that names it, and its help.
_ACTIONS_BY_NUMBER = {
    "undo": ("match_id", "open the rows of a match, and keep them apart"),
    "write_off": ("case_id", "close a case as money given up"),
    "accept": ("case_id", "close a case as right the way it is"),
    "reopen": ("case_id", "open a case that was written off or accepted"),
}
_DECISION_FIELDS = ("why", "who", "account", "owner", "run", "case_id", "match_id", "source", "target")


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.toml", help="a job file with a [state], or a store's folder")


def add_night_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as-of", metavar="DATE", type=date.fromisoformat, help="a store's day (default today)")
    parser.add_argument("--feed-changed", action="store_true", help="tell a store that only a feed's layout is new")
    parser.add_argument(
        "--rematch", action="store_true", help="apply today's rules to all of a store's automatic matches"
    )


def add_at_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--at", metavar="DATE|RUN", help="a store as it stood at the end of that day or run")


def add_leg_flag(parser: argparse.ArgumentParser, default: object = None) -> None:
    parser.add_argument("--leg", metavar="NAME", default=default, help="in a job with legs, the one that is meant")


def locate_leg(path: str, leg: str | None) -> str:
    """Return the path that a command names or, with `--leg`, that leg's store or output folder."""
    if leg is None:
        return path
    folder = Path(locate_results(path)[0] if is_job_file(path) else path)
    if not (FlowStore.is_at(folder) or FlowFolder.is_at(folder)):
        raise ReconError(f"--leg is for a job with legs that has been run, and {path} is none.")
    with translate_errors(lambda reason: f"Cannot read the legs in {folder}: {reason}. Run the job again."):
        (FlowStore(folder) if FlowStore.is_at(folder) else FlowFolder(folder)).route.check_leg(leg)
    return str(folder / leg)


def open_one_store(path: str, leg: str | None) -> Store:
    """Return the store of one reconciliation. In a flow that is a leg's, since each numbers its own cases."""
    store = open_store(locate_leg(path, leg))
    if isinstance(store, FlowStore):
        raise ReconError(f"{path} has legs. Name one with --leg: {', '.join(store.route.legs)}.")
    return store


def open_results(options: argparse.Namespace) -> object:
    """Return the path that a command names or, with `--at`, its store as it was then."""
    path = locate_leg(options.path, options.leg)
    if options.at is None:
        return path
    store = open_store(path)
    is_run = options.at.isdecimal() and len(options.at) < len("20260331")
    return store.at(run=int(options.at)) if is_run else store.at(options.at)


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.toml", help="a job file with a [state]")
    add_night_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the record and the summary, and nothing else")


def print_plan(options: argparse.Namespace) -> int:
    with show_progress():
        preview = Job.load(options.job).plan(options.as_of, feed_changed=options.feed_changed, rematch=options.rematch)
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
        copy = open_store(options.job).backup(options.folder)
    print(escape_controls(f"The backup is in {copy.path}. It is as of {copy.as_of}, and has passed `recon verify`."))
    return EXIT_DONE


def add_decide_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    add_leg_flag(parser)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)

    match = actions.add_parser("match", help="match unmatched rows with one another")
    for side in SIDES:
        match.add_argument(f"--{side}", metavar="ID", nargs="+", action="extend", default=[], help=f"the {side}'s rows")
    _add_decision_flags(match)
    match.add_argument("--account", metavar="NAME", help="where a journal books the difference")
    match.add_argument("--confirm", action="store_true", help="match them even if they do not balance")

    for name, (field, purpose) in _ACTIONS_BY_NUMBER.items():
        # The log and files of decisions spell write-off with an underscore, so that spelling works here too.
        aliases = [name] if "_" in name else []
        action = actions.add_parser(name.replace("_", "-"), aliases=aliases, help=purpose)
        action.add_argument(field, metavar=field.upper(), type=number)
        _add_decision_flags(action)
        if name == "write_off":
            action.add_argument("--account", metavar="NAME", help="where a journal books it")

    note = actions.add_parser("note", help="put a note on a case")
    note.add_argument("case_id", metavar="CASE_ID", type=number)
    note.add_argument("--why", metavar="TEXT", required=True, help="the note")
    _add_who_flag(note)

    assign = actions.add_parser("assign", help="give a case an owner")
    assign.add_argument("case_id", metavar="CASE_ID", type=number)
    assign.add_argument("--owner", metavar="NAME", required=True, help="who is to work it; '' for nobody")
    assign.add_argument("--why", metavar="TEXT", default="", help="the reason, for the log")
    _add_who_flag(assign)

    from_file = actions.add_parser("from", help="make the decisions in a report's workbook, or a CSV or Parquet file")
    from_file.add_argument("file", metavar="FILE")
    _add_who_flag(from_file)
    _add_run_flag(from_file)

    actions.add_parser("log", help="show the decisions made")
    for action in set(actions.choices.values()):  # The flag may come before the action, or after it.
        add_leg_flag(action, default=argparse.SUPPRESS)


def _add_decision_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--why", metavar="TEXT", required=True, help="the reason, for the log")
    _add_who_flag(parser)
    _add_run_flag(parser)


def _add_who_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--who", metavar="NAME", help="by default, your login name")


def _add_run_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", metavar="N", type=int, help="the last run you saw; needed if the rows changed")


def number(text: str) -> int:
    """Read `12`, or `#12` as reports show it. argparse puts this function's name in "invalid number value"."""
    return int(text.removeprefix("#"))


def decide(options: argparse.Namespace) -> int:
    """Make one decision or a file of them, and print their entries in the log. The action `log` prints them all."""
    if options.action == "log" and isinstance(flow := open_store(locate_leg(options.job, options.leg)), FlowStore):
        logs = (f"Leg {name}\n\n{format_decisions(leg.decisions.collect())}" for name, leg in flow.legs.items())
        print("\n\n".join(logs))
        return EXIT_DONE
    store = open_one_store(options.job, options.leg)
    if options.action == "log":
        print(format_decisions(store.decisions.collect()))
        return EXIT_DONE
    # A person at a terminal must confirm a match that does not balance. A script cannot be asked, and is only told.
    confirm = getattr(options, "confirm", False) or not (sys.stdin and sys.stdin.isatty())
    if options.action == "from":
        entries = store.decide(options.file, run=options.run, who=options.who, confirm=confirm)
    else:
        fields = {name: getattr(options, name) for name in _DECISION_FIELDS if hasattr(options, name)}
        entries = store.decide([Decision(action=options.action.replace("-", "_"), confirm=confirm, **fields)])
    print(format_decisions(entries))
    for entry in entries.filter(action="match").iter_rows(named=True):
        if entry["difference"] is None:
            print_error(f"Match {entry['match_id']} is between currencies: {entry['currency']}.")
        elif entry["difference"]:
            money = f"{format_value(entry['difference'])} {entry['currency'] or ''}".rstrip()
            print_error(f"Match {entry['match_id']} does not balance: the target less the source is {money}.")
    return EXIT_DONE


def add_runs_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    add_leg_flag(parser)
    parser.add_argument("--last", metavar="N", type=int, help="only the last N runs")
    parser.add_argument("--json", action="store_true", help="print the whole records, as a list")


def print_runs(options: argparse.Namespace) -> int:
    if options.last is not None and options.last < 1:
        options.parser.error("--last takes a number from 1 up")
    records: Sequence[RunRecord] = open_store(locate_leg(options.job, options.leg)).records
    if options.last is not None:
        records = records[-options.last :]
    if options.json:
        print(json.dumps([json.loads(record.to_json()) for record in records], indent=2))
    else:
        print(format_runs(records))
    return EXIT_DONE


def verify_store(options: argparse.Namespace) -> int:
    store = open_store(options.job)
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
