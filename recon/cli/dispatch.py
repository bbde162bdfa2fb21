"""Parses the command line, runs the command that it names, and turns a failure into a message and an exit code."""

import argparse
import gc
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from recon.cli import commands, decide_command, period_commands, store_commands
from recon.cli.arguments import add_store_argument
from recon.cli.output import EXIT_FAILED, configure_streams, print_error, print_warnings
from recon.errors import ReconError
from recon.version import __version__

# Each command has a line of help, a function that adds its arguments, and a function that runs it.
_COMMANDS = {
    "init": (
        "Look at two files, and write a job file with the columns that they seem to have.",
        commands.add_init_arguments,
        commands.write_job_file,
    ),
    "schema": (
        "Print the JSON Schema of job files, with which an editor completes and checks them.",
        lambda parser: None,
        commands.print_schema,
    ),
    "run": (
        "Reconcile two files, or run a job file.",
        commands.add_run_arguments,
        commands.run_job,
    ),
    "plan": (
        "Show what a run would do to a job's store, and write nothing.",
        store_commands.add_plan_arguments,
        store_commands.print_plan,
    ),
    "report": (
        "Write an HTML or Excel report on a run's output or a store.",
        commands.add_report_arguments,
        commands.write_report,
    ),
    "explain": (
        "Say what became of a reference or a row, and why.",
        commands.add_explain_arguments,
        commands.print_explanation,
    ),
    "decide": (
        "Match rows by hand, close or annotate cases, apply a filled-in workbook, or show the log.",
        decide_command.add_decide_arguments,
        decide_command.decide,
    ),
    "balances": (
        "Show the reconciliation statement: from the bank's balance to the books', for each account.",
        period_commands.add_balances_arguments,
        period_commands.print_balances,
    ),
    "journal": (
        "Give the entries for write-offs and absorbed differences, as CSV.",
        period_commands.add_journal_arguments,
        period_commands.write_journal,
    ),
    "close": (
        "Fix a store's balances and matches through a day, or reopen that period.",
        period_commands.add_close_arguments,
        period_commands.close_period,
    ),
    "runs": (
        "Show the records of a store's runs.",
        store_commands.add_runs_arguments,
        store_commands.print_runs,
    ),
    "verify": (
        "Check every file of a store, and the proof over all of its rows.",
        add_store_argument,
        store_commands.verify_store,
    ),
    "backup": (
        "Copy a store into a new folder, also during a run, and verify the copy.",
        store_commands.add_backup_arguments,
        store_commands.back_up_store,
    ),
}


def run_and_exit() -> NoReturn:
    """Run the process's command, and end the process.

    At its exit, Python would search every object of every library for garbage, which takes a tenth as long as a night
    does. Freezing the objects spares it that.
    """
    code = main()
    gc.freeze()
    sys.exit(code)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code. Wrong usage raises SystemExit with code 2, as argparse does."""
    configure_streams()
    options = build_parser().parse_args(arguments)

    # A scheduler's stop unwinds like Ctrl-C, so that scratch files are removed.
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with print_warnings():
            return options.execute(options)
    except (ReconError, OSError) as error:
        print_error(str(error), keep_lines=True)
    except KeyboardInterrupt:
        print_error("interrupted.")
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return EXIT_FAILED


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Its result holds the command's function as `execute`, and the command's parser as `parser`."""
    parser = argparse.ArgumentParser(
        prog="recon",
        description="Match a ledger against a bank or processor feed, and classify every row left over.",
        epilog="Exit codes: 0 done; 1 failed; 2 usage; 3 done, but rows were rejected or an alert fired.",
    )
    parser.add_argument("--version", action="version", version=f"recon {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (purpose, add_arguments, execute) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        add_arguments(subparser)
        subparser.set_defaults(execute=execute, parser=subparser)
    return parser
