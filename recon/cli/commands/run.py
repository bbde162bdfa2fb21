"""Reconcile two files, or run a job file."""

import argparse
import dataclasses
from datetime import date
from typing import TYPE_CHECKING, Any

from recon.cli.flags import add_feed_flags, feed_options
from recon.cli.terminal import EXIT_DONE, EXIT_NEEDS_ATTENTION, progress
from recon.errors import ReconError

if TYPE_CHECKING:
    from recon.jobs import Job

_SETTINGS = ("rules", "by", "scale", "interning")
_RESOURCES = ("memory_limit", "scheduler", "temp_dir")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "recon run SOURCE TARGET --out DIR [options]\n       recon run JOB.toml [options]"
    parser.add_argument("source", metavar="SOURCE", help="the ledger: a file, folder or quoted glob; or a job file")
    parser.add_argument("target", metavar="TARGET", nargs="?", help="the bank's or processor's side")
    parser.add_argument("-o", "--out", metavar="DIR", help="the folder for the tables")
    parser.add_argument("--json", action="store_true", help="print the run record, and nothing else")
    parser.add_argument("--report", metavar="FILE", action="append", help="also write a report: .html or .xlsx")
    parser.add_argument("--as-of", metavar="DATE", type=date.fromisoformat, help="a store's day (default today)")
    parser.add_argument("--feed-changed", action="store_true", help="tell a store that only a feed's layout is new")
    parser.add_argument("--rules", metavar="PRESET", help="narrative, for books without a shared reference")
    parser.add_argument("--by", metavar="COLUMN", action="append", help="rows that differ here never meet; repeatable")
    parser.add_argument("--scale", metavar="N", type=int, help="decimals that amounts are held to (default 4)")
    parser.add_argument("--interning", choices=("auto", "categorical"), help="how keys become codes")
    parser.add_argument("--memory-limit", metavar="SIZE", help="such as 4GB; larger work is partitioned")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run the partitions")
    parser.add_argument("--temp-dir", metavar="DIR", help="where partitions are kept")
    add_feed_flags(parser)


def execute(options: argparse.Namespace) -> int:
    with progress():
        job = _from_job_file(options) if options.target is None else _from_flags(options)
        job = _with_overrides(job, options)
        record = job.run(options.as_of, feed_changed=options.feed_changed)
    if options.json:
        print(record.to_json())
    else:
        from recon.cli.summary import summary

        print(summary(record, job))
    return EXIT_NEEDS_ATTENTION if record.needs_attention else EXIT_DONE


def _from_job_file(options: argparse.Namespace) -> "Job":
    if not options.source.lower().endswith(".toml"):
        options.parser.error("give SOURCE and TARGET, or one job file that ends in .toml")
    if _given(options, _SETTINGS) or feed_options(options, "source") or feed_options(options, "target"):
        options.parser.error("with a job file, columns and settings belong in that file")
    from recon.jobs import load_to_run

    return load_to_run(options.source)


def _from_flags(options: argparse.Namespace) -> "Job":
    if not options.out:
        options.parser.error("--out DIR is required with SOURCE and TARGET")
    from recon.engine.settings import Settings
    from recon.feeds.feed import Feed
    from recon.jobs import Job, Output

    try:
        source, target = (Feed(getattr(options, side), **feed_options(options, side)) for side in ("source", "target"))
        return Job(source, target, Settings.of(**_given(options, _SETTINGS)), Output(options.out))
    except ReconError as error:
        options.parser.error(str(error))
        raise


def _with_overrides(job: "Job", options: argparse.Namespace) -> "Job":
    if job.state is None and (options.as_of or options.feed_changed):
        options.parser.error("--as-of and --feed-changed are for a job file with a [state]")
    try:
        output = dataclasses.replace(job.output, path=options.out or job.output.path, **_given(options, ("report",)))
        resources = dataclasses.replace(job.resources, **_given(options, _RESOURCES))
    except ReconError as error:
        options.parser.error(str(error))
    return dataclasses.replace(job, output=output, resources=resources)


def _given(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}
