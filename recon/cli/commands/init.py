"""Look at two files, and write a job file with the columns that they seem to have."""

import argparse
from pathlib import Path

from recon.cli.terminal import EXIT_DONE
from recon.display import escape_controls
from recon.errors import ReconError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the ledger: a file, folder or quoted glob")
    parser.add_argument("target", metavar="TARGET", help="the bank's or processor's side")
    parser.add_argument("-o", "--out", metavar="FILE", default="recon.toml", help="default recon.toml; - only prints")
    parser.add_argument("--force", action="store_true", help="replace the job file if it exists")


def execute(options: argparse.Namespace) -> int:
    path = Path(options.out)
    if options.out != "-" and path.suffix.lower() != ".toml":
        options.parser.error("--out must end in .toml")
    if options.out != "-" and path.exists() and not options.force:
        raise ReconError(f"{path} exists already. Choose another name with --out, or replace it with --force.")
    from recon.jobs.proposal import job_text, propose

    sides = propose(options.source, options.target)
    text = job_text(sides, path.parent.resolve())
    print(escape_controls(text, keep_lines=True), end="")
    if options.out != "-":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        doubts = sum(len(side.doubts) for side in sides)
        first = f"Settle its {doubts} UNSURE line(s), then run" if doubts else "Run"
        print(escape_controls(f"\n# Wrote {path}. {first}: recon run {path}", keep_lines=True))
    return EXIT_DONE
