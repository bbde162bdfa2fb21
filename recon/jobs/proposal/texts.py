"""Chooses the columns that tell payments apart: the reference, the id and the description."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from recon.jobs.proposal.names import is_named, select_by_name, sort_by_name
from recon.jobs.proposal.proposed import ProposedFeed
from recon.jobs.proposal.sample import Sample
from recon.references import make_keys
from recon.schema import PLACEHOLDERS

_MAX_COLUMNS_COMPARED = 20
_MAX_DESCRIPTION_COLUMNS = 4
_MAX_ROWS_TOKENISED = 20_000
_MIN_REFERENCE_SCORE = 0.3  # A pair of columns that scores no more than this is marked UNSURE.
_MIN_BORNE_OUT_FRACTION = 0.3

_NO_ID = (
    "No column was found to be an id. If the export can have one, set id before you add a [state]. Without ids, a "
    "store takes an edited row for a new one, even if only its description differs, and decisions on it end."
)

_DECIMAL_NUMBER = r"^\W*\d[\d,.' ]*[.,]\d+\W*$"
_RUNNING_NUMBER = "^[0-9]{1,7}$"
_WORD = r"\p{L}{2}"
_TWO_WORDS = r"\p{L}{2} +\p{L}"
_TOKEN = r"\p{L}{3,}|\p{Han}{2}|[1-9][0-9]{3,}"


class _ColumnPair(NamedTuple):
    """A column of each side that could hold the references."""

    source_column: str
    target_column: str
    score: float
    common_keys: int


def choose_references(source: ProposedFeed, target: ProposedFeed, amounts: Sequence[pl.Series]) -> bool:
    """Choose the two columns with the most keys in common, and say whether any two have some. If not, go by names.

    `amounts` has each side's amounts, if the files agree on those. Keys that are in common must then bear them out.
    """
    source_keys, target_keys = _make_candidate_keys(source), _make_candidate_keys(target)
    pairs = _score_pairs(source.sample, target.sample, source_keys, target_keys)
    for best in sorted(pairs, key=lambda pair: (pair.score, pair.common_keys), reverse=True):
        if not amounts or _is_borne_out((source_keys[best.source_column], target_keys[best.target_column]), amounts):
            doubt = "" if best.score > _MIN_REFERENCE_SCORE else "Few of its values are in the other file too."
            source.choose("reference", [best.source_column], doubt)
            target.choose("reference", [best.target_column], doubt)
            target.remarks.append(f"{best.common_keys:,} references are in both files.")
            return True
    misleading = {pair.target_column for pair in pairs}
    for feed, keys in ((source, list(source_keys)), (target, [it for it in target_keys if it not in misleading])):
        if feed.sample.is_statement:
            feed.options["reference"] = "reference"
        elif named := select_by_name("reference", feed.unused_columns if feed.sample.rows.is_empty() else keys):
            feed.choose("reference", named, "Chosen by name: no column of the other file has its values.")
        else:
            feed.guess("reference", None, "The files share no column of references.")
    return False


def _list_labels(feed: ProposedFeed) -> list[str]:
    """List the unused columns that hold neither dates nor money."""
    sample = feed.sample
    return [
        column
        for column in feed.unused_columns
        if column not in sample.dates
        and sample.fraction_matching(column, _DECIMAL_NUMBER) < 0.5
        and not (column in sample.numbers and (is_named("amount", column) or is_named("balance", column)))
    ]


def _make_candidate_keys(feed: ProposedFeed) -> dict[str, pl.Series]:
    """Return each row's key, for each column that could hold references.

    A column such as a status could not, whose values stand in ten rows or more each, unless it is named as one.
    """
    candidates = {}
    for column in sort_by_name("reference", _list_labels(feed))[:_MAX_COLUMNS_COMPARED]:
        keys = make_keys(feed.sample.rows[column].cast(pl.String), True, PLACEHOLDERS)
        distinct = keys.drop_nulls().n_unique()
        if distinct * 10 > keys.count() or (distinct > 2 and keys.head(100).str.contains("[0-9]").all()):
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
    | Code, No     | INV-1, INV-2 | 1        | Neither is.                                  |
    | Memo, Text   | Rent 2026    | Left out | They are named as descriptions.              |
    | Line, No     | 1, 2         | 0.05     | Running numbers agree by chance.             |
    | Ref, Party   | Acme, Zenith | Left out | Without digits, the values are likely names. |
    """
    rows = min(source.rows.height, target.rows.height)
    ours = {column: keys.drop_nulls().unique() for column, keys in source_keys.items()}
    theirs = {column: keys.drop_nulls().unique().implode() for column, keys in target_keys.items()}
    pairs = []
    for source_column, target_column in itertools.product(ours, theirs):
        common = ours[source_column].filter(ours[source_column].is_in(theirs[target_column]))
        if common.is_empty():
            continue
        named = is_named("reference", source_column) + is_named("reference", target_column)
        are_running_numbers = (
            source.fraction_matching(source_column, _RUNNING_NUMBER) == 1
            and target.fraction_matching(target_column, _RUNNING_NUMBER) == 1
        )
        if not named and any(is_named("description", column) for column in (source_column, target_column)):
            continue
        if named < 2 and common.str.contains("[0-9]").sum() <= len(common) / 2:
            continue
        weight = 1.0 + named if named or not are_running_numbers else 0.05
        pairs.append(_ColumnPair(source_column, target_column, len(common) / rows * weight, len(common)))
    return pairs


def _is_borne_out(keys: Sequence[pl.Series], amounts: Sequence[pl.Series]) -> bool:
    """Short numbers can be in both files by chance. They count if their rows often add up alike, give or take a fee."""
    source, target = (
        pl.DataFrame({"key": key, "amount": amount.cast(pl.Float64)}).group_by("key").agg(pl.sum("amount").abs())
        for key, amount in zip(keys, amounts, strict=True)
    )
    both = source.join(target, on="key")
    are_alike = (both["amount"] / both["amount_right"]).is_between(0.9, 1.1)
    is_no_chance = are_alike | ~both["key"].str.contains(_RUNNING_NUMBER)
    return bool(is_no_chance.sum() >= _MIN_BORNE_OUT_FRACTION * both.height)


def choose_id(feed: ProposedFeed) -> None:
    """Take a unique column that is named as an id, or else one that numbers vouchers. Or say why one is wanted."""
    sample = feed.sample
    ids = [column for column in select_by_name("id", feed.unused_columns) if sample.is_mostly_filled(column)]
    vouchers = [column for column in select_by_name("voucher", feed.unused_columns) if _numbers_all_rows(feed, column)]
    for column in ids + vouchers:
        if sample.rows[column].drop_nulls().is_unique().all():
            feed.options["id"] = column
            return
    if not sample.is_statement:
        feed.remarks.append(_NO_ID)


def _numbers_all_rows(feed: ProposedFeed, column: str) -> bool:
    """Say whether each line with a date and an amount has a number there. A store would reject one that has none."""
    sample, options = feed.sample, feed.options
    if sample.fraction_matching(column, "[0-9]") < 1 or sample.numbers_lines(column) or column in sample.dates:
        return False
    lacks_one = sample.cells[column].is_null()
    for fields in (["date"], ["amount", "debit", "credit"]):
        if filled := [sample.cells[options[it]].is_not_null() for it in fields if options.get(it) in sample.columns]:
            lacks_one &= pl.select(pl.any_horizontal(filled)).to_series()
    return not lacks_one.any()


def choose_descriptions(source: ProposedFeed, target: ProposedFeed) -> None:
    """Take the likeliest column of text, and any others whose words and numbers the other file has too."""
    tokens = [_list_tokens(feed) for feed in (source, target)]
    for feed, own, other in zip((source, target), tokens, reversed(tokens), strict=True):
        theirs = pl.concat([pl.Series(dtype=pl.String), *other.values()]).implode()
        shared = {column: int(own[column].is_in(theirs).sum()) for column in own if column in feed.unused_columns}
        # Long files share some numbers by chance, so a fair part of the column's own must be among them.
        useful = [column for column in shared if shared[column] >= max(3, len(own[column]) / 20)]
        useful.sort(key=lambda column: -shared[column])
        chosen = list(dict.fromkeys(_find_likeliest_text(feed) + useful))[:_MAX_DESCRIPTION_COLUMNS]
        if chosen:
            chosen.sort(key=feed.sample.columns.index)
            feed.options["description"] = chosen if len(chosen) > 1 else chosen[0]


def _list_tokens(feed: ProposedFeed) -> dict[str, pl.Series]:
    """Return the distinct words and long numbers of the reference, and of each column that could describe a row."""
    labels = [column for column in _list_labels(feed) if not feed.sample.numbers_lines(column)]
    columns = [*filter(None, [feed.options["reference"]]), *sort_by_name("description", labels)]
    rows = feed.sample.rows.head(_MAX_ROWS_TOKENISED)
    return {
        column: rows[column].cast(pl.String).str.to_uppercase().str.extract_all(_TOKEN).explode().drop_nulls().unique()
        for column in columns[:_MAX_COLUMNS_COMPARED]
    }


def _find_likeliest_text(feed: ProposedFeed) -> list[str]:
    """Return the column of words that is named as a description, or else the one with the most different phrases."""
    sample = feed.sample
    if sample.is_statement:
        return ["description"]
    texts = [column for column in _list_labels(feed) if sample.fraction_matching(column, _WORD) > 0]
    texts.sort(key=lambda column: -sample.fraction_matching(column, _TWO_WORDS) * sample.values(column).n_unique())
    with_spaces = [column for column in texts if sample.fraction_matching(column, r" |\p{Han}") > 0.3]
    return (select_by_name("description", texts) or with_spaces)[:1]
