"""Say what became of a reference or a row, and why."""

import argparse

from recon.cli.terminal import EXIT_DONE


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an output folder, a store, or a job file that has been run")
    parser.add_argument(
        "sought", metavar="REFERENCE_OR_ID", help="a reference in any spelling, a row's id, or '#12' for case 12"
    )


def execute(options: argparse.Namespace) -> int:
    from recon.review import explain

    print(explain(options.path, options.sought))
    return EXIT_DONE
