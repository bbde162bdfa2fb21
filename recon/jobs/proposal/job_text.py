"""Proposals as the text of a job file."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from recon.jobs.proposal.proposal import Proposal
from recon.paths import is_url, redact_url, relative_path
from recon.schema import SIDES

_EXAMPLE_LENGTH = 40


def job_text(sides: Sequence[Proposal], home: Path) -> str:
    """`home` is the folder of the job file, which its paths are relative to."""
    lines = ["# Proposed by recon init. Settle each line marked UNSURE, then give this file to recon run."]
    if any(side.options["reference"] is None for side in sides):
        lines += ["", "# Without references, rows are matched by amount, date and description.", 'rules = "narrative"']
    for name, side in zip(SIDES, sides, strict=True):
        lines += ["", f"[{name}]", *_table(side, home)]
    return "\n".join([*lines, "", "[output]", 'path = "out"', ""])


def _table(side: Proposal, home: Path) -> Iterator[str]:
    sample = side.sample
    yield from _comment(f"Columns: {', '.join(sample.columns)}.")
    yield from _comment(" ".join(side.remarks))
    path = redact_url(sample.path) if is_url(sample.path) else relative_path(os.path.expanduser(sample.path), home)
    yield f"path = {_value(path)}"
    for option in dict.fromkeys([*side.options, *side.doubts]):
        if option in side.doubts:
            yield from _comment(f"UNSURE: {side.doubts[option]}")
        if option in side.options:
            value = side.options[option]
            values = sample.values(value).to_list() if option != "currency_code" and value in sample.columns else []
            examples = values[len(values) // 2 :][:1]  # The first line may be an opening balance.
            yield f"{option} = {_value(value)}" + "".join(
                f"  # such as {text[:_EXAMPLE_LENGTH]!r}" for text in examples
            )
        elif option:
            yield f"# {option} = ..."


def _comment(text: str) -> list[str]:
    text = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        text, 110, initial_indent="# ", subsequent_indent="# ", break_long_words=False, break_on_hyphens=False
    )


def _value(value: object) -> str:
    if not isinstance(value, str):
        return "false" if value is None else str(value).lower()
    escaped = (f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in value)
    return f'"{"".join(escaped)}"'
