"""The arguments that several commands take, and opening the results or the store that they name."""

import argparse
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

from recon.errors import ReconError, translate_errors
from recon.flows.store import FlowStore
from recon.flows.tables import FlowFolder
from recon.jobs.job import open_store
from recon.jobs.job_file import is_job_file, locate_results
from recon.store.store import Store


def add_results_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an output folder, a store, or a job file that has been run")
    add_leg_flag(parser)


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="JOB.toml", help="a job file with a [state], or a store's folder")


def add_leg_flag(parser: argparse.ArgumentParser, default: object = None) -> None:
    parser.add_argument("--leg", metavar="NAME", default=default, help="in a job with legs, the one that is meant")


def add_at_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--at", metavar="DATE|RUN", help="a store as it stood at the end of that day or run")


def add_through_flag(parser: argparse.ArgumentParser, required: bool = False) -> None:
    purpose = "the period's last day" + ("" if required else " (default: a store's day, or the last row's)")
    parser.add_argument("--through", metavar="DATE", type=date.fromisoformat, required=required, help=purpose)


def add_who_flag(parser: argparse.ArgumentParser, purpose: str = "who decides") -> None:
    parser.add_argument("--who", metavar="NAME", help=f"{purpose}; by default, your login name")


def add_why_flag(
    parser: argparse.ArgumentParser, required: bool = False, purpose: str = "the reason, for the log"
) -> None:
    parser.add_argument("--why", metavar="TEXT", required=required, help=purpose)


def add_night_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as-of", metavar="DATE", type=date.fromisoformat, help="a store's day (default today)")
    parser.add_argument("--feed-changed", action="store_true", help="tell a store that only a feed's layout is new")
    parser.add_argument(
        "--rematch", action="store_true", help="apply today's rules to all of a store's automatic matches"
    )


def read_night_flags(options: argparse.Namespace) -> dict[str, Any]:
    """Return them as `Job.run` and `Job.plan` take them."""
    return {"as_of": options.as_of, "feed_changed": options.feed_changed, "rematch": options.rematch}


def select_given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the arguments that the command has, and that were given."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def locate_leg(options: argparse.Namespace) -> str:
    """Return the path that a command names or, with `--leg`, that leg's store or output folder."""
    path, leg = options.path, options.leg
    if leg is None:
        return path
    folder = Path(locate_results(path)[0] if is_job_file(path) else path)
    if not (FlowStore.is_at(folder) or FlowFolder.is_at(folder)):
        raise ReconError(f"--leg is for a job with legs that has been run, and {path} is none.")
    with translate_errors(lambda reason: f"Cannot read the legs in {folder}: {reason}. Run the job again."):
        (FlowStore(folder) if FlowStore.is_at(folder) else FlowFolder(folder)).route.check_leg(leg)
    return str(folder / leg)


def open_one_store(options: argparse.Namespace) -> Store:
    """Return the store of one reconciliation. In a flow that is a leg's, since each numbers its own cases."""
    store = open_store(locate_leg(options))
    if isinstance(store, FlowStore):
        raise ReconError(f"{options.path} has legs. Name one with --leg: {', '.join(store.route.legs)}.")
    return store


def open_results(options: argparse.Namespace) -> object:
    """Return the path that a command names or, with `--at`, its store as it was then."""
    path = locate_leg(options)
    if options.at is None:
        return path
    store = open_store(path)
    is_run = options.at.isdecimal() and len(options.at) < len("20260331")
    return store.at(run=int(options.at)) if is_run else store.at(options.at)
