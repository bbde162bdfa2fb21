"""A feed's options as flags: `--amount` for both sides, `--source-amount` and `--target-amount` for one."""

import argparse
from collections.abc import Callable
from typing import Any


def _column(name: str) -> str | None:
    return None if name.lower() in ("none", "") else name


def _words(text: str) -> list[str]:
    return text.split(",")


def _yes_or_no(word: str) -> bool:
    if word.lower() not in ("yes", "true", "no", "false"):
        raise argparse.ArgumentTypeError(f"takes yes or no, not {word!r}")
    return word.lower() in ("yes", "true")


# For each option of Feed: its placeholder in the help, how to read it, and what it is for.
FEED_FLAGS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "reference": ("COLUMN", _column, "the reference, or none"),
    "amount": ("COLUMN", str, "the signed amount"),
    "credit": ("COLUMN", str, "with --debit, in place of --amount"),
    "debit": ("COLUMN", str, "with --credit, in place of --amount"),
    "debit_sign": ("1|-1", int, "whether debits are written positive or negative"),
    "credit_sign": ("1|-1", int, "whether credits are written positive or negative"),
    "direction": ("COLUMN", str, "says whether each amount is a credit or a debit"),
    "credit_words": ("A,B", _words, "what --direction calls a credit"),
    "debit_words": ("A,B", _words, "what --direction calls a debit"),
    "unmarked": ("credit|debit", str, "what amounts without CR or DR are"),
    "decimal_mark": (".|,", str, "the mark before the decimals"),
    "minor_digits": ("N", int, "2 says that amounts are in cents"),
    "sign": ("1|-1", int, "-1 flips every amount"),
    "date": ("COLUMN", str, "the date or timestamp"),
    "date_format": ("FORMAT", str, "spells out text dates, as in %%d/%%m/%%Y"),
    "timezone": ("ZONE", str, "the zone in which timestamps count on their day"),
    "currency": ("COLUMN", _column, "the currency, or none"),
    "currency_code": ("CODE", str, "a constant currency"),
    "id": ("COLUMN", _column, "a label for the row, or none"),
    "description": ("COLUMN", _column, "free text, or none"),
    "normalize": ("yes|no", _yes_or_no, "no compares references as they are given"),
    "placeholders": ("A,B", _words, "references that mean none"),
    "filter": ("SQL", str, "the rows that take part, as in \"status = 'settled'\""),
    "has_header": ("yes|no", _yes_or_no, "no calls the columns column_0, column_1..."),
    "separator": ("CHARACTER", lambda text: "\t" if text in ("tab", r"\t") else text, "between cells; or tab"),
    "encoding": ("NAME", str, "of text files, as in cp1252"),
    "sheet": ("NAME", str, "the sheet of a workbook"),
}
_PREFIXES = ("", "source_", "target_")


def add_feed_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "feeds", "Each flag holds for both sides. For one side, put source- or target- before its name: --target-date."
    )
    for name, (metavar, read, purpose) in FEED_FLAGS.items():
        for prefix in _PREFIXES:
            flag = "--" + (prefix + name).replace("_", "-")
            shown = argparse.SUPPRESS if prefix else purpose
            group.add_argument(flag, metavar=metavar, type=read, default=argparse.SUPPRESS, help=shown)


def feed_options(options: argparse.Namespace, side: str) -> dict[str, Any]:
    given = vars(options)
    return {name: given[prefix + name] for prefix in ("", f"{side}_") for name in FEED_FLAGS if prefix + name in given}
