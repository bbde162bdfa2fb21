"""The commands that need no store: init, schema, run, report and explain. Each returns its exit code."""

import argparse
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from recon.api import explain, report
from recon.batch.interning import Interning
from recon.cli.arguments import (
    add_at_flag,
    add_night_flags,
    add_results_arguments,
    add_through_flag,
    open_results,
    read_night_flags,
    select_given,
)
from recon.cli.flags import add_feed_flags, read_feed_options
from recon.cli.output import EXIT_DONE, EXIT_NEEDS_ATTENTION, print_lines
from recon.cli.progress import show_progress
from recon.cli.summary import format_summary
from recon.display import escape_controls
from recon.engine.settings import Settings
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.jobs.flow_job import FlowJob
from recon.jobs.job import Job, load_to_run
from recon.jobs.job_file import RESOURCES_KEYS, SETTINGS_KEYS, Output, is_job_file
from recon.jobs.proposal.job_text import format_job_file
from recon.jobs.proposal.propose import propose
from recon.results.parquet import Compression
from recon.schema import SIDES
from recon.stages import untimed_stage

# The flags of `recon run`, by the part of a job that they set. Those for output and resources override a job file.
_SETTINGS_FLAGS = ("rules", *SETTINGS_KEYS)
_OUTPUT_FLAGS = ("report", "compression")


def add_init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the ledger: a file, folder or quoted glob")
    parser.add_argument("target", metavar="TARGET", help="the bank's or processor's side")
    parser.add_argument("-o", "--out", metavar="FILE", default="recon.toml", help="default recon.toml; - only prints")
    parser.add_argument("--force", action="store_true", help="replace the job file if it exists")


def write_job_file(options: argparse.Namespace) -> int:
    """Print the proposed job file, and save it too unless `--out` is `-`."""
    path, should_save = Path(options.out), options.out != "-"
    if should_save and not is_job_file(path):
        options.parser.error("--out must end in .toml")
    if should_save and path.exists() and not options.force:
        raise ReconError(f"{path} exists already. Choose another name with --out, or replace it with --force.")

    job = propose(options.source, options.target)
    text = format_job_file(job, path.parent.resolve())
    print(escape_controls(text, keep_lines=True), end="")
    if should_save:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        next_step = f"Settle its {job.doubts} UNSURE line(s), then run" if job.doubts else "Run"
        print_lines("", f"# Wrote {path}. {next_step}: recon run {path}")
    return EXIT_DONE


def print_schema(options: argparse.Namespace) -> int:
    from recon.jobs.job_schema import format_job_schema  # No other command should wait for this.

    print(format_job_schema())
    return EXIT_DONE


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    codecs = get_args(Compression)
    parser.usage = "recon run SOURCE TARGET --out DIR [options]\n       recon run JOB.toml [options]"
    parser.add_argument("source", metavar="SOURCE", help="the ledger: a file, folder or quoted glob; or a job file")
    parser.add_argument("target", metavar="TARGET", nargs="?", help="the bank's or processor's side")
    parser.add_argument("-o", "--out", metavar="DIR", help="the folder for the tables")
    parser.add_argument("--compression", choices=codecs, help=f"the tables' codec (default {Output.compression})")
    parser.add_argument("--json", action="store_true", help="print the run record, and nothing else")
    parser.add_argument("--report", metavar="FILE", action="append", help="also write a report: .html or .xlsx")
    add_night_flags(parser)
    parser.add_argument("--rules", metavar="PRESET", help="narrative, for books without a shared reference")
    parser.add_argument("--by", metavar="COLUMN", action="append", help="rows that differ here never meet; repeatable")
    parser.add_argument("--compare", metavar="COLUMN", action="append", help="matched rows must agree here; repeatable")
    parser.add_argument("--scale", metavar="N", type=int, help="decimals that amounts are held to (default 4)")
    parser.add_argument("--interning", choices=get_args(Interning), help="how keys become codes")
    parser.add_argument("--memory-limit", metavar="SIZE", help="such as 4GB; larger work is partitioned")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run the partitions")
    parser.add_argument("--temp-dir", metavar="DIR", help="where partitions are kept")
    add_feed_flags(parser)


def run_job(options: argparse.Namespace) -> int:
    """Run the job that a job file or the flags describe, and print its record or a summary of it."""
    job = _load_job(options) if options.target is None else _build_job(options)
    job = _override_job(job, options)
    with show_progress():
        record = job.run(**read_night_flags(options))
    print(record.to_json() if options.json else format_summary(record, job))
    return EXIT_NEEDS_ATTENTION if record.needs_attention else EXIT_DONE


def _load_job(options: argparse.Namespace) -> Job | FlowJob:
    if not is_job_file(options.source):
        options.parser.error("give SOURCE and TARGET, or one job file that ends in .toml")
    if select_given(options, _SETTINGS_FLAGS) or any(read_feed_options(options, side) for side in SIDES):
        options.parser.error("with a job file, columns and settings belong in that file")
    return load_to_run(options.source)


def _build_job(options: argparse.Namespace) -> Job:
    if not options.out:
        options.parser.error("--out DIR is required with SOURCE and TARGET")
    with _treat_errors_as_usage(options.parser):
        source = Feed(options.source, **read_feed_options(options, "source"))
        target = Feed(options.target, **read_feed_options(options, "target"))
        return Job(
            source, target, Settings.from_options(**select_given(options, _SETTINGS_FLAGS)), output=Output(options.out)
        )


def _override_job(job: Job | FlowJob, options: argparse.Namespace) -> Job | FlowJob:
    """Apply the flags that say where the output goes and what the run may use, which change no result."""
    if job.state is None and any(read_night_flags(options).values()):
        options.parser.error("--as-of, --feed-changed and --rematch are for a job file with a [state]")
    with _treat_errors_as_usage(options.parser):
        path = options.out or job.output.path
        output = dataclasses.replace(job.output, path=path, **select_given(options, _OUTPUT_FLAGS))
        resources = dataclasses.replace(job.resources, **select_given(options, RESOURCES_KEYS))
    return dataclasses.replace(job, output=output, resources=resources)


@contextmanager
def _treat_errors_as_usage(parser: argparse.ArgumentParser) -> Iterator[None]:
    """A flag's value that recon refuses is wrong usage, with exit code 2, and not a run that failed."""
    try:
        yield
    except ReconError as error:
        parser.error(str(error))


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add_at_flag(parser)
    add_through_flag(parser)
    parser.add_argument(
        "-o", "--out", metavar="FILE", default="report.html", help="ends in .html or .xlsx (default report.html)"
    )


def write_report(options: argparse.Namespace) -> int:
    with show_progress(), untimed_stage("report"):
        written = report(open_results(options), options.out, through=options.through)
    failures = [written.proof_failure, written.control_failure]
    print_lines(*filter(None, [*failures, *written.notes, f"The report is in {written.path}"]))
    return EXIT_NEEDS_ATTENTION if any(failures) else EXIT_DONE


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add_at_flag(parser)
    parser.add_argument(
        "reference_or_id",
        metavar="REFERENCE_OR_ID",
        help="a reference in any spelling, a row's id, '#12' or 'LEG#12' for a case, an amount, or part of a name",
    )


def print_explanation(options: argparse.Namespace) -> int:
    print(explain(open_results(options), options.reference_or_id))
    return EXIT_DONE
