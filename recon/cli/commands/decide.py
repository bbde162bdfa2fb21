"""Match rows by hand, undo a match, write off, accept or reopen a case; or show the log."""

import argparse
from typing import TYPE_CHECKING

from recon.cli.terminal import EXIT_DONE
from recon.display import format_table

if TYPE_CHECKING:
    import polars as pl

_ON_ONE = {
    "undo": ("match_id", "open the rows of a match, and keep them apart"),
    "write_off": ("case_id", "close a case as money given up"),
    "accept": ("case_id", "close a case as right the way it is"),
    "reopen": ("case_id", "open a case that was written off or accepted"),
}
_FIELDS = ("why", "who", "run", "case_id", "match_id", "source", "target")
_MOST_IDS_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.toml", help="a job file with a [state], or a store's folder")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    singles = [match := actions.add_parser("match", help="match unmatched rows with one another")]
    for side in ("source", "target"):
        match.add_argument(f"--{side}", metavar="ID", nargs="+", action="extend", default=[], help=f"the {side}'s rows")
    for name, (column, purpose) in _ON_ONE.items():
        flag = name.replace("_", "-")  # The log and files of decisions spell it with the underscore.
        singles.append(single := actions.add_parser(flag, aliases=[name] * (name != flag), help=purpose))
        single.add_argument(column, metavar=column.upper(), type=number)
    for single in singles:
        single.add_argument("--why", metavar="TEXT", required=True, help="the reason, for the log")
        single.add_argument("--who", metavar="NAME", help="by default, your login name")
    many = actions.add_parser("from", help="make the decisions in a CSV or Parquet file")
    many.add_argument("file", metavar="FILE")
    for each in (*singles, many):
        each.add_argument("--run", metavar="N", type=int, help="the last run you saw; needed if the rows changed")
    actions.add_parser("log", help="show the decisions made")


def number(text: str) -> int:
    """As the report shows it, or bare."""
    return int(text.removeprefix("#"))


def execute(options: argparse.Namespace) -> int:
    from recon.jobs import store_of
    from recon.store.decisions import Decision

    store = store_of(options.job)
    if options.action == "log":
        entries = store.decisions.collect()
    elif options.action == "from":
        entries = store.decide(options.file, run=options.run)
    else:
        fields = {name: value for name, value in vars(options).items() if name in _FIELDS}
        entries = store.decide([Decision(action=options.action.replace("-", "_"), **fields)])
    print(_shown(entries))
    return EXIT_DONE


def _shown(entries: "pl.DataFrame") -> str:
    def listed(ids: list[str]) -> str:
        more = len(ids) - _MOST_IDS_SHOWN
        return ", ".join(ids[:_MOST_IDS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")

    rows = [
        [
            entry["decision"],
            f"{entry['at']:%Y-%m-%d %H:%M}",
            entry["who"],
            entry["action"],
            *("" if entry[name] is None else str(entry[name]) for name in ("case_id", "match_id")),
            listed(entry["source"]),
            listed(entry["target"]),
            entry["why"],
        ]
        for entry in entries.iter_rows(named=True)
    ]
    return format_table(
        ["Decision", "At (UTC)", "Who", "Action", "Case id", "Match id", "Source", "Target", "Why"], rows
    )
