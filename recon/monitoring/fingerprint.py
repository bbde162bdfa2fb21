"""A job's fingerprint, which changes when the job does. A database feed is read again in full when its own changes."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence

import polars as pl

from recon.engine.settings import Settings
from recon.feeds.feed import OMITTED, Feed
from recon.matching.presets import rules_without_rates

# Stored fingerprints were made of all these options. Any other counts only where it is set, so that adding an option
# to `Feed` changes no job's fingerprint.
_ALWAYS_COUNTED = frozenset(
    """amount credit debit debit_sign credit_sign direction credit_words debit_words unmarked decimal_mark minor_digits
    sign date date_format timezone reference normalize placeholders currency currency_code id description filter
    has_header separator encoding sheet""".split()  # noqa: SIM905
)
_NEVER_COUNTED = ("data", "storage_options")


def fingerprint(feeds: Sequence[Feed | None], settings: Settings) -> str:
    """Hash a job's columns, rules and settings. Paths, secrets and exchange rates are no part of it."""
    options = [_describe_feed(part) for feed in feeds if feed is not None for part in feed.parts]
    job: list[object] = [options, rules_without_rates(settings.rules), list(settings.by), settings.scale]
    for name, columns in (("by", settings.renamed_by), ("compare", settings.compare)):
        if columns:
            job.append({name: [[str(it.source), str(it.target)] for it in columns]})
    return hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _describe_feed(feed: Feed) -> dict[str, object]:
    options = {}
    for field in dataclasses.fields(feed):
        value = getattr(feed, field.name)
        if field.name in _ALWAYS_COUNTED or (
            field.name not in _NEVER_COUNTED and not _is_default(value, field.default)
        ):
            options[field.name] = describe_option(field.name, value)
    return options


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default  # On an expression, `==` gives no truth value.


def describe_option(name: str, option: object) -> object:
    """Make a feed's option fit for JSON. An expression becomes its columns and its text."""
    if isinstance(option, pl.Expr):
        return [", ".join(sorted(set(option.meta.root_names()))), str(option)]
    return name if option is OMITTED else option
