"""Write an HTML or Excel report on a run's output or a store."""

import argparse

from recon.cli.terminal import EXIT_DONE, EXIT_NEEDS_ATTENTION
from recon.display import escape_controls


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an output folder, a store, or a job file that has been run")
    parser.add_argument(
        "-o", "--out", metavar="FILE", default="report.html", help="ends in .html or .xlsx (default report.html)"
    )


def execute(options: argparse.Namespace) -> int:
    from recon.review import report

    written = report(options.path, options.out)
    for line in filter(None, [written.proof_failure, *written.notes, f"The report is in {written.path}"]):
        print(escape_controls(line))
    return EXIT_NEEDS_ATTENTION if written.proof_failure else EXIT_DONE
