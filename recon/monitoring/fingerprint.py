"""Tells one job from another."""

import hashlib
import json
from collections.abc import Sequence

import polars as pl

from recon.engine.settings import Settings
from recon.feeds.feed import OMITTED, Feed
from recon.matching.presets import rules_without_rates


def fingerprint(feeds: Sequence[Feed | None], settings: Settings) -> str:
    """Changes when the job does. Paths, secrets and exchange rates are no part of it."""
    options = [
        {name: described(name, value) for name, value in vars(feed).items() if name not in ("data", "storage_options")}
        for feed in feeds
        if feed is not None
    ]
    job = [options, rules_without_rates(settings.rules), list(settings.by), settings.scale]
    return hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()[:16]


def described(name: str, option: object) -> object:
    """A feed's option, fit for JSON. An expression is its columns, and its text."""
    if isinstance(option, pl.Expr):
        return [", ".join(sorted(set(option.meta.root_names()))), str(option)]
    return name if option is OMITTED else option
