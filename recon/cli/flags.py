"""A feed's options as flags: `--amount` for both sides, `--source-amount` and `--target-amount` for one.

The flags are derived from `Feed`, so a new option needs no listing here. A field's annotation says how its flag is
read, and its entry in the docstring is the help.
"""

import argparse
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import polars as pl

from recon.feeds.feed import OMITTED, Feed
from recon.options import list_alternatives, read_descriptions
from recon.schema import SIDES, Side

# The data is a positional argument. Storage options hold secrets, which other users could see on a command line.
# A scope is for a side of several feeds, which takes a job file.
_WITHOUT_FLAG = ("data", "scope", "storage_options")
FEED_FLAGS = tuple(field.name for field in dataclasses.fields(Feed) if field.name not in _WITHOUT_FLAG)

_REQUIRED_COLUMNS = ("amount", "date")  # These cannot be turned off, so "none" is a column's name like any other.


class _Syntax(NamedTuple):
    """How a flag's value is shown in the help, and how it is read."""

    metavar: str
    parse: Callable[[str], Any]


def add_feed_flags(parser: argparse.ArgumentParser) -> None:
    """Add three flags for each option of a feed. The help lists only the one that holds for both sides."""
    group = parser.add_argument_group(
        "feeds", "Each flag holds for both sides. For one side, put source- or target- before its name: --target-date."
    )
    annotations, descriptions = get_type_hints(Feed), read_descriptions(Feed)
    for name in FEED_FLAGS:
        metavar, parse = _choose_syntax(name, annotations[name])
        help_by_flag = {_spell_flag(name): _format_help(descriptions.get(name, ""))}
        help_by_flag |= {_spell_flag(f"{side}_{name}"): argparse.SUPPRESS for side in SIDES}
        for flag, help_text in help_by_flag.items():
            group.add_argument(flag, metavar=metavar, type=parse, default=argparse.SUPPRESS, help=help_text)


def read_feed_options(options: argparse.Namespace, side: Side) -> dict[str, Any]:
    """Return the options that were given for one side's Feed. A side's own flag overrides the one for both sides."""
    given = {}
    for name in FEED_FLAGS:
        for attribute in (name, f"{side}_{name}"):
            if hasattr(options, attribute):
                given[name] = getattr(options, attribute)
    return given


def _spell_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _choose_syntax(name: str, annotation: Any) -> _Syntax:
    """Choose how to read a flag, from the annotation of its field. Feed checks the value afterwards.

    | Annotation       | Example                 | Value          |
    | ---------------- | ----------------------- | -------------- |
    | `Column`         | `--currency none`       | `None`         |
    | `Literal[1, -1]` | `--sign -1`             | `-1`           |
    | `Sequence[str]`  | `--placeholders N/A,-`  | `["N/A", "-"]` |
    | `bool`           | `--has-header no`       | `False`        |
    | `int`            | `--minor-digits 2`      | `2`            |
    | `str`            | `--timezone Asia/Tokyo` | `"Asia/Tokyo"` |
    """
    if name == "separator":
        return _Syntax("CHARACTER|tab", _parse_separator)
    if name == "opening_balance":
        return _Syntax("AMOUNT", str)
    if name == "filter":
        return _Syntax("SQL", str)

    alternatives = list_alternatives(annotation)
    if type(OMITTED) in alternatives and name not in _REQUIRED_COLUMNS:
        return _Syntax("COLUMN|none", _parse_optional_column)
    if pl.Expr in alternatives:
        return _Syntax("COLUMN", str)

    kind = alternatives[0]
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        return _Syntax("|".join(map(str, choices)), type(choices[0]))
    if get_origin(kind) is Sequence:
        return _Syntax("A,B", _parse_list)
    return {bool: _Syntax("yes|no", _parse_yes_or_no), int: _Syntax("N", int), str: _Syntax("TEXT", str)}[kind]


def _format_help(description: str) -> str:
    """Write other options as their flags, so that "With `debit`" becomes "With --debit"."""
    for name in FEED_FLAGS:
        description = description.replace(f"`{name}`", _spell_flag(name))
    return description.replace("`", "").replace("%", "%%")  # To argparse, a single % starts a placeholder.


def _parse_optional_column(text: str) -> str | None:
    return None if text.lower() in ("none", "") else text


def _parse_separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


def _parse_list(text: str) -> list[str]:
    return text.split(",")


def _parse_yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "true", "no", "false"):
        raise argparse.ArgumentTypeError(f"takes yes or no, not {text!r}")
    return text.lower() in ("yes", "true")
