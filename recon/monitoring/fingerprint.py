"""Tells one job from another."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from recon.engine.settings import Settings
from recon.feeds.feed import OMITTED, Feed
from recon.matching.comparing import AmountRule
from recon.matching.presets import rules_to_tables
from recon.matching.rule import Rule


def fingerprint(feeds: Sequence[Feed | None], settings: Settings) -> str:
    """Changes when the job does. Paths, secrets and exchange rates are no part of it."""
    options = [
        {name: described(name, value) for name, value in vars(feed).items() if name not in ("data", "storage_options")}
        for feed in feeds
        if feed is not None
    ]
    job = [options, without_rates(settings.rules), list(settings.by), settings.scale]
    return hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()[:16]


def without_rates(rules: Sequence[Rule]) -> list[dict[str, Any]]:
    """The rules as tables, with their rates left empty. Rates are data, which change while the job does not."""
    return rules_to_tables(
        [
            dataclasses.replace(rule, rates=[]) if isinstance(rule, AmountRule) and rule.exchange else rule
            for rule in rules
        ]
    )


def described(name: str, option: object) -> object:
    """A feed's option, fit for JSON. An expression is its columns, and its text."""
    if isinstance(option, pl.Expr):
        return [", ".join(sorted(set(option.meta.root_names()))), str(option)]
    return name if option is OMITTED else option
