"""Writes a proposed job as the text of a job file."""

import os
import textwrap
from pathlib import Path
from typing import Any

from recon.display import format_toml
from recon.jobs.proposal.proposed import WHOLE_FEED, ProposedFeed, ProposedJob
from recon.jobs.proposal.sample import Sample
from recon.paths import is_url, redact_url, relative_path
from recon.schema import SIDES

_MAX_EXAMPLE_LENGTH = 40
_COMMENT_WIDTH = 110


def format_job_file(job: ProposedJob, folder: Path) -> str:
    """Write the job with paths relative to its `folder`."""
    lines = ["# Proposed by recon init. Check each line marked UNSURE, then give this file to recon run."]
    if job.remark:
        lines += ["", *_format_comment(job.remark)]
    if job.rules:
        lines.append(f"rules = {format_toml(job.rules)}")
    for side, feed in zip(SIDES, job.feeds, strict=True):
        lines += ["", f"[{side}]", *_format_feed(feed, folder)]
    lines += ["", "[output]", 'path = "out"', ""]
    return "\n".join(lines)


def _format_feed(feed: ProposedFeed, folder: Path) -> list[str]:
    sample = feed.sample
    path = redact_url(sample.path) if is_url(sample.path) else relative_path(os.path.expanduser(sample.path), folder)
    lines = _format_comment(f"Columns: {', '.join(sample.columns)}.")
    lines += _format_comment(" ".join(feed.remarks))
    lines.append(f"path = {format_toml(path)}")
    for option in dict.fromkeys([*feed.options, *feed.doubts]):
        if option in feed.doubts:
            lines += _format_comment(f"UNSURE: {feed.doubts[option]}")
        if sample.is_statement and feed.options.get(option) == option:
            continue  # A statement's columns have the fields' own names.
        if option in feed.options:
            lines.append(_format_option(option, feed.options[option], sample))
        elif option != WHOLE_FEED:
            lines.append(f"# {option} = ...")
    if (description := feed.options.get("description")) in sample.columns:
        lines += _format_comment("With no [state], this lets explain and report find matched rows by their text:")
        lines.append(f"# keep = {{ description = {format_toml(description)} }}")
    return lines


def _format_option(option: str, value: Any, sample: Sample) -> str:
    """Write an option's line. If it names a column, a comment shows one of the column's values."""
    line = f"{option} = {format_toml(value)}"
    names_column = option != "currency_code" and value in sample.columns
    if not names_column or sample.values(value).is_empty():
        return line
    values = sample.values(value)
    example = values[len(values) // 2]  # The first line may be an opening balance.
    return f"{line}  # such as {example[:_MAX_EXAMPLE_LENGTH]!r}"


def _format_comment(text: str) -> list[str]:
    """Wrap text as lines of comment. TOML allows no control characters there, so they become spaces."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        text,
        _COMMENT_WIDTH,
        initial_indent="# ",
        subsequent_indent="# ",
        break_long_words=False,
        break_on_hyphens=False,
    )
