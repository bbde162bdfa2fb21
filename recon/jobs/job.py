"""A job, and running it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from recon.engine import Settings
from recon.feeds import Feed
from recon.jobs.record import RunRecord, record_of
from recon.options import check_types
from recon.partitions import Resources, execute
from recon.plan import Plan
from recon.results.deferred import Once
from recon.results.publish import publish
from recon.stages import stopwatch


@dataclass(frozen=True)
class Output:
    path: str
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_types(self)


@dataclass(frozen=True)
class Job:
    source: Feed
    target: Feed
    settings: Settings
    output: Output
    resources: Resources = field(default_factory=Resources)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Job":
        """Read a job file. Its paths are relative to the file, and `${NAME}` reads the environment."""
        from recon.jobs.job_file import load_job

        return load_job(Path(path))

    def run(self) -> RunRecord:
        """Reconcile and write the output. If this raises, earlier output is untouched."""
        started = datetime.now(UTC)
        with stopwatch() as stages:
            plan = Plan.of(self.source, self.target, self.settings)
            tables = Once(lambda: execute(plan, self.resources, keep_input=False))
            publish(tables, self.output.path, plan.input_paths, self.output.storage_options)
        return record_of(tables(), started, stages)
