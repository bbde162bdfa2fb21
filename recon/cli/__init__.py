"""The `recon` command. Nothing here imports Polars until a command runs, so that help is quick."""

import argparse
import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence

from recon.cli import commands
from recon.cli.terminal import EXIT_FAILED
from recon.display import escape_controls
from recon.errors import ReconError
from recon.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="recon",
        description="Match a ledger against a bank or processor feed, and classify every row left over.",
        epilog="Exit codes: 0 done; 1 failed; 2 usage; 3 done, but rows were rejected or an alert fired.",
    )
    parser.add_argument("--version", action="version", version=f"recon {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}")
        subparser = subparsers.add_parser(
            module.name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        command.configure(subparser)
        subparser.set_defaults(execute=command.execute, parser=subparser)
    options = parser.parse_args(arguments)

    # A scheduler's stop unwinds like Ctrl-C, so that scratch files are removed.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return options.execute(options)
    except (ReconError, OSError) as error:
        print(f"recon: {escape_controls(str(error), keep_lines=True)}", file=sys.stderr)
    except KeyboardInterrupt:
        print("recon: interrupted.", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return EXIT_FAILED
