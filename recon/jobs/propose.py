"""Proposes a job file for two feeds, from their columns' names and values. This is the work of `recon init`.

Each side's columns are chosen field by field, and the choice is then tried on the files. Whatever is a guess becomes a
doubt, which the job file marks UNSURE for a person to check.
"""

import contextlib
import itertools
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from recon.display import format_toml
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.reader import Reader
from recon.jobs.sample import MAX_SAMPLE_ROWS, Sample, read_sample, select_by_name, sort_by_name
from recon.paths import is_url, redact_url, relative_path
from recon.references import make_keys
from recon.schema import PLACEHOLDERS, SIDES, Side

_MAX_COLUMNS_COMPARED = 20
_MAX_EXAMPLE_LENGTH = 40
_COMMENT_WIDTH = 110
_TRIAL_SCALE = 4  # The proposed job sets no scale, and this is the default.
_MIN_REFERENCE_SCORE = 0.3  # A pair of columns that scores no more than this is marked UNSURE.
_MAX_FRACTION_WITHOUT_KEY = 0.1  # Above this, the narrative rules are suggested.

_DECIMALS = r"[.,][0-9]{1,4}\D*$"
_SIGN = r"[-(]|CR|DR"
_DECIMAL_NUMBER = r"^\W*\d[\d,.]*[.,]\d+$"
_RUNNING_NUMBER = "^[0-9]{1,7}$"
_WORD = r"\p{L}{2}"
_TWO_WORDS = r"\p{L}{2} +\p{L}"

# When a file can be read in two ways, the reader's error names one of these options as the remedy.
_REMEDIES = ("date_format", "decimal_mark", "debit_sign", "credit_sign", "unmarked", "encoding", "sheet")
_WHOLE_FEED = ""  # This stands in for the option of a doubt that concerns no option in particular.


@dataclass
class Proposal:
    """What is proposed for one side.

    Attributes:
        options: The options of the side's Feed.
        doubts: What a person should check, by option. An option that has a doubt but no value is left to them.
        remarks: What was noticed, and needs no answer.
    """

    sample: Sample
    options: dict[str, Any] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def choose(self, option: str, candidates: list[str], doubt: str = "") -> None:
        """Take the first of the candidate columns. If there are others, the doubt names up to three of them."""
        self.options[option] = candidates[0]
        if len(candidates) > 1:
            doubt = f"{doubt} It could also be {' or '.join(map(repr, candidates[1:4]))}.".strip()
        if doubt:
            self.doubts[option] = doubt

    def guess(self, option: str, value: object, doubt: str) -> None:
        self.options[option] = value
        self.doubts[option] = doubt

    @property
    def unused_columns(self) -> list[str]:
        return [column for column in self.sample.columns if column not in self.options.values()]


def propose(source_path: str, target_path: str) -> tuple[Proposal, Proposal]:
    """Propose the options of both feeds. A column serves one field only, so the surest fields are chosen first."""
    source, target = Proposal(read_sample(source_path)), Proposal(read_sample(target_path))
    for proposal in (source, target):
        if not proposal.sample.has_header:
            proposal.options["has_header"] = False
        _choose_date(proposal)
        _choose_amount(proposal)
    _choose_currencies(source, target)
    _choose_references(source, target)
    for proposal in (source, target):
        _choose_id(proposal)
        _choose_description(proposal)

    source_rows, target_rows = _try_reading(source, "source"), _try_reading(target, "target")
    if source_rows is not None and target_rows is not None:
        _compare_amounts(source, target, source_rows, target_rows)
        if _often_lacks_key(source_rows) or _often_lacks_key(target_rows):
            target.remarks.append(
                'Many rows have no reference. To match those too, put rules = "narrative" at the top.'
            )
    return source, target


def _choose_date(proposal: Proposal) -> None:
    dates = proposal.sample.find_dates()
    if dates:
        proposal.choose("date", sort_by_name("date", dates))
    else:
        proposal.doubts["date"] = "No column looks like dates."


def _choose_amount(proposal: Proposal) -> None:
    """Choose among the columns of numbers that are neither dates nor balances. The first line that applies decides.

    | The file has                                    | Such as            | Proposed                     |
    | ----------------------------------------------- | ------------------ | ---------------------------- |
    | Columns named as a debit and as a credit        | Paid out, Paid in  | `debit` and `credit`         |
    | A column named as an amount                     | Betrag             | `amount`                     |
    | Two neighbours, of which each row fills one     | column_2, column_3 | `debit` and `credit`, UNSURE |
    | Any other numbers; those with decimals go first | column_2           | `amount`, UNSURE             |
    | No numbers                                      |                    | Nothing, UNSURE              |
    """
    sample = proposal.sample
    dates, unused = sample.find_dates(), proposal.unused_columns
    numbers = [column for column in sample.find_numbers() if column in unused and column not in dates]
    balances = set(select_by_name("balance", numbers)) - set(select_by_name("amount", numbers))
    numbers = [column for column in numbers if column not in balances]

    # A column such as "Debit/Credit" has both names, and is neither.
    named_debit, named_credit = select_by_name("debit", numbers), select_by_name("credit", numbers)
    debits = [column for column in named_debit if column not in named_credit]
    credits = [column for column in named_credit if column not in named_debit]

    filled = [column for column in numbers if len(sample.values(column)) or sample.rows.is_empty()]
    amounts = select_by_name("amount", filled)
    with_decimals = [column for column in filled if sample.fraction_matching(column, _DECIMALS) > 0]
    neighbours = [pair for pair in itertools.pairwise(with_decimals) if sample.are_complementary(*pair)]

    if debits and credits:
        proposal.choose("debit", debits)
        proposal.choose("credit", credits)
    elif amounts:
        proposal.choose("amount", amounts)
    elif neighbours:
        for option, column in zip(("debit", "credit"), neighbours[0], strict=True):
            proposal.guess(option, column, "Each row fills one of two columns; check which is money out.")
    elif filled:
        proposal.choose("amount", with_decimals or filled, "Chosen by its values alone.")
    else:
        proposal.doubts["amount"] = "No column looks like amounts."

    if "amount" in proposal.options:
        _choose_unit_and_direction(proposal, proposal.options["amount"])


def _choose_unit_and_direction(proposal: Proposal, amount: str) -> None:
    """Say whether a single column of amounts is in cents, and whether another column gives its signs."""
    sample = proposal.sample
    has_decimals = sample.fraction_matching(amount, _DECIMALS) > 0
    if not has_decimals and any(word in amount.lower() for word in ("cent", "minor", "pence")):
        proposal.guess("minor_digits", 2, "The name says cents. Use 0 for yen, and 3 for dinars.")

    directions = sample.find_directions()
    if directions and sample.fraction_matching(amount, _SIGN) > 0:
        doubt = f"Some amounts have signs. If those mark only refunds, name {directions[0]!r} here."
        proposal.doubts["direction"] = doubt
    elif directions:
        proposal.choose("direction", directions)


def _choose_currencies(source: Proposal, target: Proposal) -> None:
    """Give a currency to both sides or to neither.

    | This file's column | The other file's codes | Proposed                        |
    | ------------------ | ---------------------- | ------------------------------- |
    | Currency           | Any, or none           | `currency = "Currency"`         |
    | None               | EUR                    | `currency_code = "EUR"`, UNSURE |
    | None               | EUR, USD               | Nothing, UNSURE                 |
    | None               | None                   | `currency = false`              |
    """
    candidates = [(proposal, proposal.sample.find_currencies()) for proposal in (source, target)]
    codes: set[str] = set()
    for proposal, columns in candidates:
        if columns:
            codes.update(code.upper() for code in proposal.sample.values(columns[0]).unique())

    for proposal, columns in candidates:
        if columns:
            proposal.choose("currency", columns)
        elif len(codes) == 1:
            proposal.guess("currency_code", min(codes), "This file names no currency; the other has only this one.")
        elif codes:
            listed = ", ".join(sorted(codes)[:8])
            proposal.doubts["currency_code"] = f"This file names no currency; the other has {listed}."
        else:
            proposal.options["currency"] = None


class _ColumnPair(NamedTuple):
    """A column of each side that could hold the references."""

    source_column: str
    target_column: str
    score: float
    common_keys: int


def _choose_references(source: Proposal, target: Proposal) -> None:
    """Choose the two columns with the most keys in common. If no two have any, go by their names."""
    source_keys, target_keys = _make_candidate_keys(source), _make_candidate_keys(target)
    pairs = _score_pairs(source.sample, target.sample, source_keys, target_keys)
    source_named = select_by_name("reference", list(source_keys) or source.unused_columns)
    target_named = select_by_name("reference", list(target_keys) or target.unused_columns)

    if pairs:
        best = max(pairs, key=lambda pair: (pair.score, pair.common_keys))
        doubt = "" if best.score > _MIN_REFERENCE_SCORE else "Few of its values are in the other file too."
        source.choose("reference", [best.source_column], doubt)
        target.choose("reference", [best.target_column], doubt)
        target.remarks.append(f"{best.common_keys:,} references are in both files.")
    elif source_named and target_named:
        doubt = "Chosen by name: the files share none of its values."
        source.choose("reference", source_named, doubt)
        target.choose("reference", target_named, doubt)
    else:
        for proposal in (source, target):
            proposal.guess("reference", None, "The files share no column of references.")


def _make_candidate_keys(proposal: Proposal) -> dict[str, pl.Series]:
    """Return the distinct keys of each column that could hold references.

    Dates and amounts could not. Nor could a column such as a status, whose values stand in ten rows or more each.
    """
    sample, dates = proposal.sample, proposal.sample.find_dates()
    columns = [
        column
        for column in proposal.unused_columns
        if column not in dates and sample.fraction_matching(column, _DECIMAL_NUMBER) == 0
    ]
    candidates = {}
    for column in sort_by_name("reference", columns)[:_MAX_COLUMNS_COMPARED]:
        keys = make_keys(sample.rows[column].cast(pl.String), True, PLACEHOLDERS).drop_nulls().unique()
        if len(keys) * 10 > sample.rows.height:
            candidates[column] = keys
    return candidates


def _score_pairs(
    source: Sample, target: Sample, source_keys: dict[str, pl.Series], target_keys: dict[str, pl.Series]
) -> list[_ColumnPair]:
    """Score each pair of columns by the keys in common, as a fraction of the smaller file's rows, times a weight.

    | Columns      | Values       | Weight   | Why                                          |
    | ------------ | ------------ | -------- | -------------------------------------------- |
    | Ref, Invoice | INV-1, INV-2 | 3        | Both are named as references.                |
    | Ref, Text    | INV-1, INV-2 | 2        | One is.                                      |
    | Code, Text   | INV-1, INV-2 | 1        | Neither is.                                  |
    | Line, No     | 1, 2         | 0.05     | Running numbers agree by chance.             |
    | Payee, Text  | Acme, Zenith | Left out | Without digits, the values are likely names. |
    """
    rows = min(source.rows.height, target.rows.height)
    pairs = []
    for source_column, target_column in itertools.product(source_keys, target_keys):
        common_keys = int(source_keys[source_column].is_in(target_keys[target_column].implode()).sum())
        if not common_keys:
            continue
        named = sum(len(select_by_name("reference", [column])) for column in (source_column, target_column))
        are_running_numbers = (
            source.fraction_matching(source_column, _RUNNING_NUMBER) == 1
            and target.fraction_matching(target_column, _RUNNING_NUMBER) == 1
        )
        if named:
            weight = 1.0 + named
        elif are_running_numbers:
            weight = 0.05
        elif source.fraction_matching(source_column, "[0-9]") > 0.5:
            weight = 1.0
        else:
            continue
        pairs.append(_ColumnPair(source_column, target_column, common_keys / rows * weight, common_keys))
    return pairs


def _choose_id(proposal: Proposal) -> None:
    sample = proposal.sample
    for column in select_by_name("id", proposal.unused_columns):
        if sample.values(column).is_unique().all() and sample.is_mostly_filled(column):
            proposal.options["id"] = column
            return


def _choose_description(proposal: Proposal) -> None:
    """Choose a column of words that is named as a description, or else the one with the most different phrases."""
    sample = proposal.sample
    texts = [column for column in proposal.unused_columns if sample.fraction_matching(column, _WORD) > 0]
    texts.sort(key=lambda column: -sample.fraction_matching(column, _TWO_WORDS) * sample.values(column).n_unique())
    with_spaces = [column for column in texts if sample.fraction_matching(column, " ") > 0.3]
    candidates = select_by_name("description", texts) or with_spaces
    if candidates:
        proposal.options["description"] = candidates[0]


def _try_reading(proposal: Proposal, side: Side) -> pl.DataFrame | None:
    """Read the first rows as proposed, and note how that went. Return the valid ones, or None if reading failed."""
    options = proposal.options
    if "date" not in options or ("amount" not in options and "debit" not in options):
        return None
    try:
        reader = Reader(Feed(proposal.sample.path, **options), side, _TRIAL_SCALE, {})
        with contextlib.closing(reader.read(MAX_SAMPLE_ROWS)) as chunks:
            feed_rows = next(chunks, None)
    except ReconError as error:
        remedy = next((option for option in _REMEDIES if f"{option} " in str(error)), _WHOLE_FEED)
        proposal.doubts[remedy] = str(error)
        return None
    if feed_rows is None:
        return None

    formats = "; ".join(
        f"{name.replace('_', ' ')} {' or '.join(map(repr, values))}"
        for name, values in feed_rows.describe()["conventions"].items()
    )
    proposal.remarks.append(f"Read {feed_rows.rows:,} rows as a trial" + (f", with {formats}." if formats else "."))
    if feed_rows.rejected.height:
        first = feed_rows.rejected.row(0, named=True)
        cell = "a blank cell" if first["value"] is None else repr(first["value"])
        doubt = f"{feed_rows.rejected.height:,} row(s) would be rejected, as for {cell}: {first['reason']}."
        proposal.doubts[_WHOLE_FEED] = doubt
    return feed_rows.valid


def _compare_amounts(source: Proposal, target: Proposal, source_rows: pl.DataFrame, target_rows: pl.DataFrame) -> None:
    """Rows with one key should have one amount. If most differ by their sign or a hundredfold, propose the remedy."""
    source_amounts, target_amounts = (
        rows.select("key", pl.col("amount").cast(pl.Float64)).unique("key", keep="none")
        for rows in (source_rows, target_rows)
    )
    pairs = source_amounts.join(target_amounts, on="key", suffix="_target")
    ratios = pairs["amount"] / pairs["amount_target"]

    if (ratios < 0).sum() > 0.8 * len(ratios):
        # A ledger debits its bank account with the money that comes in, which a statement calls a credit.
        to_flip = source if "debit" in source.options or "direction" in source.options else target
        to_flip.guess("sign", -1, "Most rows with the same reference have opposite signs in the two files.")
    for proposal, ratio_if_in_cents in ((source, 100), (target, 0.01)):
        is_in_cents = (ratios.abs() / ratio_if_in_cents - 1).abs() < 1e-9
        if is_in_cents.sum() > 0.5 * len(ratios) and "minor_digits" not in proposal.options:
            proposal.guess("minor_digits", 2, "Most amounts are a hundred times those of the other file.")


def _often_lacks_key(rows: pl.DataFrame) -> bool:
    """Say whether many rows have no key, though some have one."""
    return _MAX_FRACTION_WITHOUT_KEY * rows.height < rows["key"].null_count() < rows.height


def format_job_file(proposals: Sequence[Proposal], folder: Path) -> str:
    """Write the source's and the target's proposals as a job file, with paths relative to its `folder`."""
    lines = ["# Proposed by recon init. Check each line marked UNSURE, then give this file to recon run."]
    if any(proposal.options["reference"] is None for proposal in proposals):
        lines += ["", "# Without references, rows are matched by amount, date and description.", 'rules = "narrative"']
    for side, proposal in zip(SIDES, proposals, strict=True):
        lines += ["", f"[{side}]", *_format_feed(proposal, folder)]
    lines += ["", "[output]", 'path = "out"', ""]
    return "\n".join(lines)


def _format_feed(proposal: Proposal, folder: Path) -> list[str]:
    sample = proposal.sample
    path = redact_url(sample.path) if is_url(sample.path) else relative_path(os.path.expanduser(sample.path), folder)
    lines = _format_comment(f"Columns: {', '.join(sample.columns)}.")
    lines += _format_comment(" ".join(proposal.remarks))
    lines.append(f"path = {format_toml(path)}")
    for option in dict.fromkeys([*proposal.options, *proposal.doubts]):
        if option in proposal.doubts:
            lines += _format_comment(f"UNSURE: {proposal.doubts[option]}")
        if option in proposal.options:
            lines.append(_format_option(option, proposal.options[option], sample))
        elif option != _WHOLE_FEED:
            lines.append(f"# {option} = ...")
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
