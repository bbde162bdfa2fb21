"""The command `decide`, with an action for each kind of decision."""

import argparse
import sys

import polars as pl

from recon.cli.arguments import (
    add_leg_flag,
    add_store_argument,
    add_who_flag,
    add_why_flag,
    locate_leg,
    open_one_store,
    select_given,
)
from recon.cli.output import EXIT_DONE, print_error
from recon.display import format_money, format_table
from recon.flows.store import FlowStore
from recon.jobs.job import open_store
from recon.schema import SIDES
from recon.store.decisions.decision import Decision
from recon.store.store import Store

# The actions that concern one match or one case, each with the field of Decision that names it, and its help.
_ACTIONS_BY_NUMBER = {
    "undo": ("match_id", "open the rows of a match, and keep them apart"),
    "write_off": ("case_id", "close a case as money given up"),
    "accept": ("case_id", "close a case as right the way it is"),
    "reopen": ("case_id", "open a case that was written off or accepted"),
}
_DECISION_FIELDS = ("why", "who", "account", "owner", "run", "case_id", "match_id", "source", "target")
_MAX_IDS_SHOWN = 5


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
    add_why_flag(note, required=True, purpose="the note")
    add_who_flag(note)

    assign = actions.add_parser("assign", help="give a case an owner")
    assign.add_argument("case_id", metavar="CASE_ID", type=number)
    assign.add_argument("--owner", metavar="NAME", required=True, help="who is to work it; '' for nobody")
    add_why_flag(assign)
    add_who_flag(assign)

    from_file = actions.add_parser("from", help="make the decisions in a report's workbook, or a CSV or Parquet file")
    from_file.add_argument("file", metavar="FILE")
    add_who_flag(from_file)
    _add_run_flag(from_file)

    actions.add_parser("log", help="show the decisions made")
    for action in set(actions.choices.values()):  # The flag may come before the action, or after it.
        add_leg_flag(action, default=argparse.SUPPRESS)


def _add_decision_flags(parser: argparse.ArgumentParser) -> None:
    add_why_flag(parser, required=True)
    add_who_flag(parser)
    _add_run_flag(parser)


def _add_run_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", metavar="N", type=int, help="the last run you saw; needed if the rows changed")


def number(text: str) -> int:
    """Read `12`, or `#12` as reports show it. argparse puts this function's name in "invalid number value"."""
    return int(text.removeprefix("#"))


def decide(options: argparse.Namespace) -> int:
    """Make one decision or a file of them, and print their entries in the log. The action `log` prints them all."""
    if options.action == "log":
        print(_format_log(open_store(locate_leg(options))))
        return EXIT_DONE
    store = open_one_store(options)
    # A person at a terminal must confirm a match that does not balance. A script cannot be asked, and is only told.
    confirm = getattr(options, "confirm", False) or not (sys.stdin and sys.stdin.isatty())
    if options.action == "from":
        entries = store.decide(options.file, run=options.run, who=options.who, confirm=confirm)
    else:
        fields = select_given(options, _DECISION_FIELDS)
        entries = store.decide([Decision(action=options.action.replace("-", "_"), confirm=confirm, **fields)])
    print(_format_decisions(entries))
    for entry in entries.filter(action="match").iter_rows(named=True):
        if entry["difference"] is None:
            print_error(f"Match {entry['match_id']} is between currencies: {entry['currency']}.")
        elif entry["difference"]:
            money = format_money(entry["difference"], entry["currency"])
            print_error(f"Match {entry['match_id']} does not balance: the target less the source is {money}.")
    return EXIT_DONE


def _format_log(store: Store | FlowStore) -> str:
    if isinstance(store, FlowStore):
        return "\n\n".join(f"Leg {name}\n\n{_format_log(leg)}" for name, leg in store.legs.items())
    return _format_decisions(store.decisions.collect())


def _format_decisions(entries: pl.DataFrame) -> str:
    """Lay out entries of a store's log of decisions as a table."""
    header = ["Decision", "At (UTC)", "Who", "Action", "Case id", "Match id", "Source", "Target", "References"]
    header += ["Currency", "Source amount", "Target amount", "Difference", "Account", "Owner", "Why"]
    rows = [
        [
            entry["decision"],
            f"{entry['at']:%Y-%m-%d %H:%M}",
            entry["who"],
            entry["action"],
            # These are given as text, because a number would get thousands separators and could not be copied.
            *("" if entry[name] is None else str(entry[name]) for name in ("case_id", "match_id")),
            _format_ids(entry["source"]),
            _format_ids(entry["target"]),
            *(entry[name] for name in ("references", "currency", "source_amount", "target_amount", "difference")),
            entry["account"],
            entry["owner"],
            entry["why"],
        ]
        for entry in entries.iter_rows(named=True)
    ]
    return format_table(header, rows)


def _format_ids(ids: list[str]) -> str:
    shown = ", ".join(ids[:_MAX_IDS_SHOWN])
    return shown if len(ids) <= _MAX_IDS_SHOWN else f"{shown} and {len(ids) - _MAX_IDS_SHOWN:,} more"
