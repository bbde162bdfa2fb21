"""Reads a job file that has `[feeds.NAME]` and `[[legs]]` in place of `[source]` and `[target]`."""

from pathlib import Path
from typing import Any

from recon.errors import ReconError
from recon.flows.flow import Flow, FlowLeg
from recon.jobs.flow_job import FlowJob
from recon.jobs.job_file import RUN_KEYS, SETTINGS_KEYS, build_rules, build_run_options, build_side, turn_off
from recon.options import check_keys
from recon.schema import SIDES

_LEG_KEYS = ("rules", *SETTINGS_KEYS)  # At the top level, these hold for each leg that does not have its own.


def has_legs(table: dict[str, Any]) -> bool:
    return "legs" in table or "feeds" in table


def build_flow_job(table: dict[str, Any], home: Path, name: str) -> FlowJob:
    if any(side in table for side in SIDES):
        raise ReconError("a job has either [source] and [target], or [feeds.NAME] and [[legs]], but not both.")
    check_keys(table, ("feeds", "legs", *_LEG_KEYS, *RUN_KEYS), "the top level")
    feeds, legs = table.get("feeds"), table.get("legs")
    if not isinstance(feeds, dict) or not feeds or not all(isinstance(it, dict | list) for it in feeds.values()):
        raise ReconError("a job with legs needs a table for each feed, such as [feeds.ledger].")
    if not isinstance(legs, list) or not legs or not all(isinstance(it, dict) for it in legs):
        raise ReconError("a job with feeds needs a table [[legs]], in double brackets, for each leg.")
    shared = {key: table[key] for key in _LEG_KEYS if key in table}
    flow = Flow(
        {feed: build_side(options, f"feeds.{feed}", home) for feed, options in feeds.items()},
        [_build_leg(shared | leg, f"[[legs]] number {number}", home) for number, leg in enumerate(legs, 1)],
    )
    watermarks = {feed: options["watermark"] for feed, options in feeds.items() if "watermark" in options}
    return FlowJob(flow, name=name, **build_run_options(table, home, watermarks))


def _build_leg(table: dict[str, Any], where: str, home: Path) -> FlowLeg:
    check_keys(table, ("name", *SIDES, *_LEG_KEYS), where)
    for key in ("name", *SIDES):
        if key not in table:
            raise ReconError(f"{where} needs the key {key!r}.")
    sides: dict[str, Any] = {side: turn_off(table[side]) for side in SIDES if isinstance(table[side], dict)}
    try:
        rules = build_rules(table.get("rules"), home)
    except ReconError as error:
        raise ReconError(f"{where}: {error}") from None
    return FlowLeg(**table | sides | {"rules": rules})
