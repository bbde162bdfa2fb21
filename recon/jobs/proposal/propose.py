"""Proposes a job for two files by trying the ways to read them.

A column serves one field only, so the surest fields are chosen first. The job is then run on the first rows, to choose
its rules. Whatever is still a guess becomes a doubt, which the job file marks UNSURE for a person to check.
"""

import contextlib
from collections.abc import Sequence

import polars as pl

from recon.batch.row_arrays import EngineInput
from recon.engine.run import classify, match
from recon.engine.settings import OutputSchema, Settings
from recon.errors import ReconError
from recon.feeds.controls import ONLY_FALLS
from recon.feeds.feed import Feed
from recon.feeds.reader import FeedRows, Reader
from recon.jobs.proposal.amounts_and_dates import choose_amounts_and_dates, flip_signs
from recon.jobs.proposal.names import is_named
from recon.jobs.proposal.proposed import WHOLE_FEED, ProposedFeed, ProposedJob
from recon.jobs.proposal.sample import MAX_SAMPLE_ROWS, TRIAL_SCALE, Sample, read_sample
from recon.jobs.proposal.texts import choose_descriptions, choose_id, choose_references
from recon.schema import Side

_MAX_ROWS_MATCHED = 4_000  # Of the longer side, in the trial of the rules.
_MIN_NARRATIVE_GAIN = 0.02  # The narrative rules are slower, so they have to match this fraction more of the rows.

# When a file cannot be read, the reader's error names one of these options as the remedy.
_REMEDIES = ("date_format", "decimal_mark", "debit_sign", "credit_sign", "unmarked", "encoding", "sheet")


def propose(source_path: str, target_path: str) -> ProposedJob:
    """Propose a job. Where a statement has batches with details, it is tried both with them split and whole."""
    samples = [read_sample(source_path), read_sample(target_path)]
    split = [read_sample(it.path, split_batches=True) if it.is_statement else it for it in samples]
    ways = [samples] if [it.rows.height for it in split] == [it.rows.height for it in samples] else [samples, split]
    return max((_propose_for(*way) for way in ways), key=lambda job: job.matched_fraction)


def _propose_for(source_sample: Sample, target_sample: Sample) -> ProposedJob:
    source, target = (ProposedFeed(sample, dict(sample.options)) for sample in (source_sample, target_sample))
    feeds = source, target
    agreeing, amounts = choose_amounts_and_dates(feeds)
    _choose_currencies(feeds, agreeing)
    shares_references = choose_references(source, target, amounts)
    choose_id(source)
    choose_id(target)
    choose_descriptions(source, target)

    job = ProposedJob(feeds)
    has_rows = source.sample.rows.height and target.sample.rows.height
    if (has_rows and not shares_references) or any(feed.options["reference"] is None for feed in feeds):
        job.rules, job.remark = "narrative", "With no reference in common, rows are matched by amount, date and text."
    source_rows, target_rows = _try_reading(source, "source"), _try_reading(target, "target")
    if source_rows is not None and target_rows is not None:
        if not agreeing and _have_opposite_signs(source_rows, target_rows):
            flip_signs(feeds)
            target_rows = target_rows.with_columns(-pl.col("amount"))
        _choose_rules(job, [source_rows, target_rows])
    return job


def _choose_currencies(feeds: Sequence[ProposedFeed], agreeing: Sequence[pl.Series]) -> None:
    """Give a currency to both sides or to neither. Only the rows that agree count, if any do.

    | This file's codes | The other file's | Proposed                                                        |
    | ----------------- | ---------------- | --------------------------------------------------------------- |
    | EUR, USD          | EUR, USD         | `currency = "Currency"`                                         |
    | EUR, USD          | EUR, or none     | As for none: amounts that agree are not in different currencies |
    | None              | EUR              | `currency_code = "EUR"`, UNSURE                                 |
    | None              | EUR, USD         | Nothing, UNSURE                                                 |
    | None              | None             | `currency = false`                                              |
    """
    columns = [_list_currency_columns(feed) for feed in feeds]
    codes: list[list[str]] = [[], []]
    for side, feed in enumerate(feeds):
        if columns[side]:
            values = feed.sample.rows[columns[side][0]].cast(pl.String).str.strip_chars().str.to_uppercase()
            counts = (values.gather(agreeing[side]) if agreeing else values).drop_nulls().alias("code").value_counts()
            # A few rows agree by chance.
            codes[side] = counts.filter(pl.col("count") >= pl.sum("count") / 25)["code"].sort().to_list()
    for side, feed in enumerate(feeds):
        if agreeing and len(codes[side]) > 1 and len(codes[1 - side]) <= 1:
            feed.doubts[WHOLE_FEED] = f"{columns[side][0]!r} is not used: the other file has amounts of all its codes."
            columns[side], codes[side] = [], []

    for feed, own, others in zip(feeds, columns, reversed(codes), strict=True):
        if own:
            first = feed.sample.cells[own[0]]
            feed.choose("currency", own[:1] + [each for each in own if not feed.sample.cells[each].equals(first)])
        elif len(others) == 1:
            feed.guess("currency_code", others[0], "This file names no currency, and the other has this one.")
        elif others:
            feed.doubts["currency_code"] = f"This file names no currency; the other has {', '.join(others[:8])}."
        else:
            feed.options["currency"] = None


def _list_currency_columns(feed: ProposedFeed) -> list[str]:
    """A column such as "Original currency" goes only with an amount such as "Original amount"."""
    is_foreign = is_named("foreign", feed.options.get("amount", ""))
    columns = [column for column in feed.sample.find_currencies() if column in feed.unused_columns]
    alike = [column for column in columns if is_named("foreign", column) == is_foreign]
    return alike or (columns if is_foreign else [])


def _try_reading(feed: ProposedFeed, side: Side) -> pl.DataFrame | None:
    """Read the file's first rows as proposed, and note how that went. Return the valid ones, or None on failure."""
    if "date" not in feed.options or ("amount" not in feed.options and "debit" not in feed.options):
        return None
    for option in feed.remedies:
        with contextlib.suppress(ReconError):
            _read_as_proposed(feed, side, without=option)
            del feed.options[option], feed.doubts[option]
    try:
        rows = _read_as_proposed(feed, side)
    except ReconError as error:
        if str(error).endswith(ONLY_FALLS):  # The other choices were made with the amounts as they are written.
            feed.guess("unmarked", "credit", 'The balance falls by every amount. If they are money out, set "debit".')
            return _try_reading(feed, side)
        feed.doubts[next((option for option in _REMEDIES if f"{option} " in str(error)), WHOLE_FEED)] = str(error)
        return None

    formats = "; ".join(
        f"{name.replace('_', ' ')} {' or '.join(map(repr, values))}"
        for name, values in rows.describe()["conventions"].items()
    )
    feed.remarks.append(f"Read {rows.rows:,} rows as a trial" + (f", with {formats}." if formats else "."))
    if rows.rejected.height:
        first = rows.rejected.row(0, named=True)
        cell = "a blank cell" if first["value"] is None else repr(first["value"])
        doubt = f"{rows.rejected.height:,} row(s) would be rejected, as for {cell}: {first['reason']}."
        feed.doubts[WHOLE_FEED] = f"{feed.doubts.get(WHOLE_FEED, '')} {doubt}".strip()
    return rows.valid


def _read_as_proposed(feed: ProposedFeed, side: Side, without: str = "") -> FeedRows:
    options = {option: value for option, value in feed.options.items() if option != without}
    reader = Reader(Feed(feed.sample.path, **options), side, TRIAL_SCALE, {})
    with contextlib.closing(reader.read(MAX_SAMPLE_ROWS)) as chunks:
        return next(chunks)


def _have_opposite_signs(source: pl.DataFrame, target: pl.DataFrame) -> bool:
    """Say whether most references have opposite signs. That shows even where fees make the amounts differ."""
    ours, theirs = (rows.group_by("key").agg(pl.col("amount").cast(pl.Int128).sum()) for rows in (source, target))
    both = ours.join(theirs, on="key")
    return bool(((both["amount"] < 0) != (both["amount_right"] < 0)).sum() > 0.8 * both.height)


def _choose_rules(job: ProposedJob, sides: list[pl.DataFrame]) -> None:
    """Take the narrative rules if they match clearly more rows than the default ones."""
    # Long files are thinned out by amount, which keeps both rows of a pair.
    step = max(rows.height for rows in sides) // _MAX_ROWS_MATCHED + 1
    sides = [rows.filter(pl.col("amount").abs().hash() % step == 0) for rows in sides]
    total = sum(rows.height for rows in sides)
    if not all(rows.height for rows in sides):
        return
    by_default = 0 if job.rules else _count_matched(sides, None)
    by_narrative = by_default if by_default >= (1 - _MIN_NARRATIVE_GAIN) * total else _count_matched(sides, "narrative")
    job.matched_fraction = max(by_default, by_narrative) / total
    if job.rules:
        job.remark += f" In a trial, {by_narrative:,} of {total:,} rows matched."
    elif by_narrative - by_default > _MIN_NARRATIVE_GAIN * total:
        job.rules = "narrative"
        job.remark = (
            f"In a trial, these rules matched {by_narrative:,} of {total:,} rows, and the default {by_default:,}."
        )
    else:
        job.remark = f"In a trial, the default rules matched {by_default:,} of {total:,} rows."
        if any(rows["key"].has_nulls() for rows in sides):
            job.remark += ' They never match a row without a reference; rules = "narrative" here would try.'


def _count_matched(sides: Sequence[pl.DataFrame], rules: str | None) -> int:
    settings = Settings.from_options(rules, None, TRIAL_SCALE, "auto")
    schema = OutputSchema.from_sides(settings, *(dict(rows.schema) for rows in sides))
    return classify(match(EngineInput(list(sides)), schema)).table("matches", ["side"]).collect().height
