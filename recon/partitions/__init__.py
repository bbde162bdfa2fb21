"""Chooses how a plan runs."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass

from recon.plan import Plan
from recon.results import InMemory, Tables


@dataclass(frozen=True, kw_only=True)
class Resources:
    memory_limit: str | int | None = None
    executor: Executor | None = None
    scheduler: str | None = None
    temp_dir: str | os.PathLike[str] | None = None


def execute(plan: Plan, resources: Resources, keep_input: bool) -> Tables:
    return InMemory(plan, keep_input)
