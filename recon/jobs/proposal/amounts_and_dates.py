"""Chooses how both files' amounts and dates are read: the way in which they have the most payments in common."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from recon.jobs.proposal.agreement import FAR_DAYS, Choice, Payments, rank_amounts, rank_dates
from recon.jobs.proposal.candidates import SIGN, Candidate, is_in_cents, list_amounts, list_dates
from recon.jobs.proposal.names import is_named, select_by_name
from recon.jobs.proposal.proposed import ProposedFeed
from recon.jobs.proposal.sample import Options, Sample
from recon.parsing.words import DIRECTION_SIGNS

_MAX_CHOICES_LEARNT_FROM = 5
_MAX_DIRECTION_WORDS = 20
_MIN_UNANIMITY = 0.9  # Of the rows that the other file has too, this many must go the way that their word does.
_LEARNT_WEIGHT = 0.7
_MIN_POSITIVE_FRACTION = 0.75
_RIVAL_FRACTION = 0.8  # A reading that does this well beside the best one is named in a doubt.
_WORD_OPTIONS = {"credit_words": 1, "debit_words": -1}
_OPPOSITE_SIGNS = "The files have the same amounts with opposite signs. Money in should be positive."


class Agreement(NamedTuple):
    """For each side, what the chosen readings show. Both lists are empty if the files do not agree."""

    rows: list[pl.Series]  # The numbers of the rows whose amount the other side has too.
    amounts: list[pl.Series]  # Those of all the rows.


def choose_amounts_and_dates(feeds: Sequence[ProposedFeed]) -> Agreement:
    """Set the options of both feeds.

    The amounts are first compared on any day, since the dates may be read in several ways. They then choose the dates,
    and are compared again on days that are near. Where nothing agrees, each file's own evidence decides.
    """
    dates = _list_dates_of_both([feed.sample for feed in feeds])
    amounts = [
        list_amounts(feed.sample, own[0].values if own else None) for feed, own in zip(feeds, dates, strict=True)
    ]
    if not all(amounts) or not all(dates):
        for feed, own_amounts, own_dates in zip(feeds, amounts, dates, strict=True):
            _adopt_date(feed, [(each, 0) for each in own_dates])
            _adopt_amount(feed, [(each, 0) for each in own_amounts])
        return Agreement([], [])

    days = rank_dates(dates, rank_amounts(amounts, None)[0])[0].candidates
    ranked = rank_amounts(amounts, days)
    likeliest = [own[0] for own in amounts]
    for side, feed in enumerate(feeds):
        taught = [choice for choice in ranked if choice.candidates[1 - side] is likeliest[1 - side]]
        for choice in dict.fromkeys([*ranked[:_MAX_CHOICES_LEARNT_FROM], taught[0]]):
            amounts[side] += _learn_directions(feed.sample, side, choice, days) if choice.shared else []
    ranked = rank_amounts(amounts, days)
    best = ranked[0]
    ranked_dates = rank_dates(dates, best)
    for side, feed in enumerate(feeds):
        _adopt_date(feed, _list_own_choices(ranked_dates, side))
        _adopt_amount(feed, _list_own_choices(ranked, side))
    if not best.shared:
        return Agreement([], [])
    if best.sign == -1:
        flip_signs(feeds)
    else:
        _doubt_shared_sign(feeds, best.candidates)
    source, target = (Payments(best.candidates[n].values, ranked_dates[0].candidates[n].values) for n in (0, 1))
    rows = [source.find_in(target, best.sign, FAR_DAYS), target.find_in(source, best.sign, FAR_DAYS)]
    return Agreement(rows, [candidate.values for candidate in best.candidates])


def flip_signs(feeds: Sequence[ProposedFeed]) -> None:
    """Turn the signs of the side that more likely has money in as negative. The first line that fits decides.

    | The files                                              | Is turned                                      |
    | ------------------------------------------------------ | ---------------------------------------------- |
    | The source speaks of debits, and is no statement       | The source, as a ledger's debits are money in  |
    | The target is a statement, or says which way each goes | The source                                     |
    | Any others                                             | The target, as a card has charges as positive  |
    """
    source, target = feeds
    is_ledger = source.sample.says_debit(source.options)
    is_explicit = target.sample.is_statement or bool({"debit", "direction", "unmarked"} & set(target.options))
    turns_source = (is_ledger or is_explicit) and not source.sample.is_statement
    (source if turns_source else target).guess("sign", -1, _OPPOSITE_SIGNS)


def _doubt_shared_sign(feeds: Sequence[ProposedFeed], amounts: Sequence[Candidate]) -> None:
    """Two files agree just as well if both have charges as positive. Only one that names directions can tell."""
    for feed, own in zip(feeds, amounts, strict=True):
        is_mostly_positive = (own.values > 0).sum() >= _MIN_POSITIVE_FRACTION * own.values.count()
        if feed.sample.is_statement or {"debit", "direction", "unmarked"} & set(feed.options) or not is_mostly_positive:
            return
    for feed in feeds:
        feed.guess("sign", 1, "Most amounts count as money in. If they are charges, set -1 on both sides.")


def _list_dates_of_both(samples: Sequence[Sample]) -> list[list[Candidate]]:
    dates = [list_dates(sample, None) for sample in samples]
    for side, other in ((0, 1), (1, 0)):
        if dates[other] and any("year_start" in each.options for each in dates[side]):
            dates[side] = list_dates(samples[side], dates[other][0].values)
    return dates


def _list_own_choices(ranked: Sequence[Choice], side: int) -> list[tuple[Candidate, float]]:
    """List one side's candidates, the best first, each with the amounts that it shares with the other side's best."""
    other = ranked[0].candidates[1 - side]
    own: dict[Candidate, float] = {}
    for choice in ranked:
        if choice.candidates[1 - side] is other:
            own.setdefault(choice.candidates[side], choice.shared)
    return list(own.items())


def _find_rivals(choices: Sequence[tuple[Candidate, float]]) -> list[Candidate]:
    """Return the other readings that give other values, and that the evidence does not rule out."""
    (best, shared), *others = choices
    return [
        each
        for each, own in others
        if own >= _RIVAL_FRACTION * shared
        and each.likelihood >= best.likelihood / 2
        and not each.values.equals(best.values)
        and not each.values.to_physical().equals(-best.values.to_physical())
    ]


def _adopt(feed: ProposedFeed, field: str, choices: Sequence[tuple[Candidate, float]], doubt: str) -> None:
    """Take the best reading's options. What its file leaves open stays open, unless other evidence has settled it."""
    best, shared = choices[0]
    rivals = [each for each in _find_rivals(choices) if not set(each.columns) & set(best.columns)]
    feed.options |= best.options
    feed.choose(field, list(dict.fromkeys([best.options[field], *(each.columns[0] for each in rivals)])), doubt)
    for option in best.remedies:
        if shared or best.balance:
            why = "agrees with the other file" if shared else f"ties to {best.balance!r}"
            feed.doubts[option] = f"The file can be read in two ways, and this one {why}."
            feed.remedies.append(option)
        else:
            del feed.options[option]


def _adopt_date(feed: ProposedFeed, choices: Sequence[tuple[Candidate, float]]) -> None:
    if not choices:
        feed.doubts["date"] = "No column looks like dates."
        return
    _adopt(feed, "date", choices, "")
    best, shared = choices[0]
    if "year_start" in best.options:
        feed.doubts["year_start"] = "The dates have no year. Each is taken to fall in the twelve months from this day."
    if "date_format" in feed.options and not shared:
        feed.doubts["date_format"] = "Chosen by the dates' shape alone."


def _adopt_amount(feed: ProposedFeed, choices: Sequence[tuple[Candidate, float]]) -> None:
    if not choices:
        feed.doubts["amount"] = "No column looks like amounts."
        return
    best, shared = choices[0]
    field = "debit" if "debit" in best.options else "amount"
    doubt = ""
    if field == "debit" and not best.balance and not is_named("debit", best.options["debit"]):
        doubt = "Each row fills one of two columns; check which is money out."
    elif not (shared or best.balance or is_named(field, best.options[field])):
        doubt = "Chosen by its values alone."
    _adopt(feed, field, choices, doubt)
    if best.balance:
        feed.options["balance"] = best.balance
    if "minor_digits" in best.options and (is_in_cents(best.options[field]) or not best.balance):
        why = "The amounts are a hundred times those of the other file." if shared else "The name says cents."
        feed.doubts["minor_digits"] = f"{why} Use 0 for yen, and 3 for dinars."
    if "filter" in best.options:
        why = "This one agrees with the other file." if shared else "This is the busiest one."
        feed.doubts["filter"] = f"The rows add up to nothing, as a journal's do, so only one account is read. {why}"
    if field == "amount" and not feed.sample.is_statement:
        _doubt_direction(feed, choices)


def _doubt_direction(feed: ProposedFeed, choices: Sequence[tuple[Candidate, float]]) -> None:
    """Never pass over a column that could give the amounts their signs, nor take one on trust."""
    best, shared = choices[0]
    sample, amount, direction = feed.sample, best.options["amount"], best.options.get("direction")
    if direction is not None:
        if not best.balance and ("credit_words" in best.options or not (shared or is_named("direction", direction))):
            feed.doubts["direction"] = "Check that this says which way the money goes, and which words mean money in."
    elif sample.fraction_matching(amount, SIGN) > 0:
        if named := select_by_name("direction", sample.find_directions()):
            feed.doubts["direction"] = f"Some amounts have signs. If those mark only refunds, name {named[0]!r} here."
    elif best.tie < 1 and not (best.values < 0).any():
        rivals = [each.options for each, _ in choices if each.options.get("amount") == amount]
        if columns := list(dict.fromkeys(options["direction"] for options in rivals if "direction" in options)):
            feed.doubts["direction"] = (
                f"No amount has a sign, so all count as money in. If {' or '.join(map(repr, columns))} says which way "
                "the money goes, name it here, and its words in credit_words and debit_words."
            )


def _learn_directions(sample: Sample, side: int, best: Choice, dates: Sequence[Candidate]) -> list[Candidate]:
    """For amounts without signs, let the other file show which way each word of a column such as "Type" goes."""
    own = best.candidates[side]
    if sample.is_statement or "amount" not in own.options or sample.fraction_matching(own.options["amount"], SIGN) > 0:
        return []
    ours = Payments(own.values.abs(), dates[side].values)
    theirs = Payments(best.candidates[1 - side].values, dates[1 - side].values)
    votes = pl.concat(ours.find_in(theirs, sign, FAR_DAYS).to_frame().with_columns(sign=sign) for sign in (1, -1))
    votes = votes.unique("row", keep="none")  # An amount that the other side has with both signs says nothing.
    unsigned = {key: value for key, value in own.options.items() if key in ("amount", "minor_digits", *own.remedies)}
    candidates = []
    for column in sample.columns:
        count = sample.values(column).n_unique()
        if not (2 < count <= min(_MAX_DIRECTION_WORDS, sample.rows.height / 3) and sample.is_mostly_filled(column)):
            continue
        words = sample.rows[column].cast(pl.String).str.strip_chars().str.to_lowercase()
        tally = dict(votes.with_columns(word=words.gather(votes["row"])).group_by("word").agg(pl.sum("sign")).rows())
        if sum(map(abs, tally.values())) < _MIN_UNANIMITY * votes.height:
            continue
        signs = _sign_words(sample.list_words(column), tally)
        if column not in sample.dates and len(signs) <= _MAX_DIRECTION_WORDS and len(set(signs.values())) == 2:
            options: Options = unsigned | {"direction": column}
            options |= {key: [word for word in signs if signs[word] == sign] for key, sign in _WORD_OPTIONS.items()}
            values = own.values.abs() * words.replace_strict(signs, default=None, return_dtype=pl.Int64)
            candidates.append(Candidate(options, values, own.weight * _LEARNT_WEIGHT, own.remedies))
    return candidates


def _sign_words(words: Sequence[str], tally: dict[str, int]) -> dict[str, int]:
    """Give each word its sign by the votes. A word with none is left out, so that its rows are rejected, not guessed.

    If the words that recon knows come out the wrong way round, it is the other file whose signs are opposite.
    """
    turn = -1 if sum(DIRECTION_SIGNS.get(word, 0) * tally.get(word, 0) for word in words) < 0 else 1
    signs = DIRECTION_SIGNS | {word: turn * (1 if votes > 0 else -1) for word, votes in tally.items() if votes}
    return {word: signs[word] for word in words if word in signs}
