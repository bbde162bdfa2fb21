"""Check every file of a store, and the proof over all of its rows."""

import argparse
import sys

from recon.cli.terminal import EXIT_DONE, EXIT_FAILED
from recon.display import escape_controls, format_count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB.toml", help="a job file with a [state], or a store's folder")


def execute(options: argparse.Namespace) -> int:
    from recon.jobs import store_of

    store = store_of(options.job).pinned()
    if faults := store.verify():
        print("\n".join(f"recon: {escape_controls(fault)}" for fault in faults), file=sys.stderr)
        return EXIT_FAILED
    rows = int(store.summary.collect()["rows"].sum())
    print(f"The proof holds over {format_count(rows, 'row')}, and every file is sound.")
    return EXIT_DONE
