"""Lists the ways in which one file's amounts and dates could be read, and reads its sample in each of them."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from recon.connectors.base import Chunk
from recon.errors import ReconError
from recon.feeds.running_balance import RunningBalances
from recon.jobs.proposal.names import is_named, rank_name, select_by_name, sort_by_name
from recon.jobs.proposal.sample import Options, Sample
from recon.parsing.dates import lacks_year
from recon.parsing.words import DIRECTION_SIGNS

_MAX_COLUMNS_TRIED = 8
_MAX_DIRECTIONS_TRIED = 4
_MAX_ROWS_TIED = 300
_MIN_TIED_FRACTION = 0.8
_FALLING_BALANCE_WEIGHT = 0.8
_MAX_SIGNING_BALANCES = 2
_SIGNED_BY_BALANCE_WEIGHT = 0.6  # A column that gives the direction is better: it signs the first row too.

DECIMALS = r"[.,][0-9]{1,4}\D*$"
SIGN = r"[-(−]|CR|DR"
# Where a column can be read in two ways, the reader's error gives both, as in `decimal_mark = ","`.
_REMEDY = r'\b(date_format|decimal_mark|debit_sign|credit_sign|unmarked) = (?:"([^"]+)"|(-?1))'
_FIELDS = ("date", "amount", "debit", "credit", "direction")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to read a field.

    Attributes:
        values: For each row of the sample, its amount in units or its date. Null where the row is rejected.
        weight: How likely it is, by its columns' names and the shape of their values.
        remedies: Those of the options that settle what the file leaves open, such as the order of day and month.
        balance: The column of running balances that bears the amounts out, if one does.
        tie: How well it bears them out, from 0 to 1.
        says_debit: Whether the file speaks of debits, which are money in for a ledger and money out for a bank.
    """

    options: Options
    values: pl.Series
    weight: float
    remedies: tuple[str, ...] = ()
    balance: str | None = None
    tie: float = 0
    says_debit: bool = False

    @property
    def likelihood(self) -> float:
        """How likely it is on all the evidence of its own file. A balance outweighs any name."""
        return self.weight * (1 + 4 * self.tie)

    @property
    def columns(self) -> list[str]:
        return [self.options[field] for field in _FIELDS if field in self.options]


def list_dates(sample: Sample, other_days: pl.Series | None) -> list[Candidate]:
    """List the readings of the date, the likeliest first. Dates without a year take it from the other file's."""
    candidates = []
    for place, (column, formats) in enumerate(itertools.islice(sample.dates.items(), _MAX_COLUMNS_TRIED)):
        spelt_out = [{"date_format": each} | _choose_year_start(each, other_days) for each in formats]
        for options in spelt_out or [{}]:
            candidates += _read(sample, "date", {"date": column} | options, 0.8 if place else 1.0)
    return sorted(candidates, key=lambda candidate: (-candidate.weight, _count_days_spanned(candidate)))


def _choose_year_start(date_format: str, other_days: pl.Series | None) -> Options:
    """Take the calendar year that holds the other file's dates, or else the twelve months around them."""
    if not lacks_year(date_format):
        return {}
    days = pl.Series() if other_days is None else other_days.drop_nulls().sort()
    if days.is_empty():
        return {"year_start": f"{date.today().year}-01-01"}
    middle, margin = days[len(days) // 2], timedelta(31)
    is_one_year = (days[0] - margin).year == (days[-1] + margin).year
    start = middle.replace(month=1, day=1) if is_one_year else (middle - timedelta(168)).replace(day=1)
    return {"year_start": start.isoformat()}


def _count_days_spanned(candidate: Candidate) -> int:
    days = candidate.values.drop_nulls().to_physical().to_numpy()
    return int(days.max() - days.min()) if len(days) else 0


def list_amounts(sample: Sample, days: pl.Series | None) -> list[Candidate]:
    """List the readings of the amount, the likeliest first. A column that proves to be a balance is none of them."""
    if sample.is_statement:
        return _read(sample, "amount", {"amount": "amount"}, 1)
    numbers = [column for column in sample.numbers if _could_be_money(sample, column)] or sample.numbers
    columns = [column for column in numbers if is_named("amount", column) or not is_named("balance", column)]
    filled = [column for column in columns if len(sample.values(column)) or sample.rows.is_empty()]
    filled = sort_by_name("amount", filled)[:_MAX_COLUMNS_TRIED]
    pairs = [
        (options | unit, weight * unit_weight)
        for options, weight in _list_debits_and_credits(sample, columns)
        for unit, unit_weight in _list_units(sample, options["debit"], options["credit"])
    ]
    singles = (each for column in filled for each in _list_single_columns(sample, column))
    candidates = [each for options, weight in (*pairs, *singles) for each in _read(sample, "amount", options, weight)]

    balances, days = _read_balances(sample, numbers), _nothing(sample, "date") if days is None else days
    candidates += [each for candidate in candidates for each in _sign_by_balance(sample, candidate, list(balances))]
    candidates = [_tie_to_balance(candidate, balances, days) for candidate in candidates]
    proven = {candidate.balance for candidate in candidates}
    candidates = [candidate for candidate in candidates if not proven & set(candidate.columns)] or candidates
    candidates.sort(key=lambda candidate: -candidate.likelihood)
    if accounts := _list_accounts(sample, candidates[0]) if candidates else []:
        return accounts + [replace(candidate, weight=candidate.weight / 2) for candidate in candidates]
    return candidates


def _sign_by_balance(sample: Sample, plain: Candidate, balances: list[str]) -> Iterator[Candidate]:
    """Yield a column without signs as the reader would sign it, beside each column whose moves can do that."""
    if "amount" not in plain.options or "direction" in plain.options or (plain.values < 0).any():
        return
    for balance in [it for it in balances if it not in plain.columns][:_MAX_SIGNING_BALANCES]:
        for each in _read(sample, "amount", plain.options | {"balance": balance}, plain.weight, plain.remedies):
            if (each.values < 0).any():
                yield replace(each, weight=each.weight * _SIGNED_BY_BALANCE_WEIGHT)


def _list_accounts(sample: Sample, whole: Candidate) -> list[Candidate]:
    """A journal has every payment twice, so that it adds up to nothing. Each of its busiest accounts is a candidate."""
    if whole.values.cast(pl.Int128).sum() != 0:
        return []
    candidates = []
    for column in select_by_name("account", sample.columns)[:2]:
        accounts = sample.rows[column].cast(pl.String).alias("account")
        counts = accounts.drop_nulls().value_counts().sort("count", "account", descending=True)
        busiest = counts.filter(pl.col("count") <= 0.75 * len(accounts))["account"].head(_MAX_COLUMNS_TRIED)
        for account in busiest:
            name, text = column.replace('"', '""'), account.replace("'", "''")
            test = f'"{name}" = ' + (account if sample.rows[column].dtype.is_numeric() else f"'{text}'")
            values = whole.values.set(accounts.ne_missing(account), None)
            candidates.append(replace(whole, options=whole.options | {"filter": test}, values=values))
    return candidates


def _could_be_money(sample: Sample, column: str) -> bool:
    """Whole numbers without signs are labels if they are named so, have leading zeros, or are all of one length."""
    if sample.fraction_matching(column, "^[0-9]+$") < 1:
        return True
    if any(is_named(field, column) for field in ("amount", "debit", "credit", "balance")):
        return True
    is_label = any(is_named(field, column) for field in ("reference", "id", "account"))
    lengths = sample.values(column).str.len_bytes()
    return not (is_label or sample.fraction_matching(column, "^0[0-9]") > 0 or lengths.n_unique() == 1)


def _list_debits_and_credits(sample: Sample, columns: list[str]) -> Iterator[tuple[Options, float]]:
    """Yield the columns that are named so, and then any two of which each row fills one, both ways round."""
    # A column such as "Debit/Credit" has both names, and is neither.
    debits = [column for column in select_by_name("debit", columns) if not is_named("credit", column)]
    credits = [column for column in select_by_name("credit", columns) if not is_named("debit", column)]
    for debit, credit in itertools.islice(zip(debits, credits, strict=False), _MAX_COLUMNS_TRIED):
        yield {"debit": debit, "credit": credit}, 0.8 if is_named("foreign", debit) else 1.05
    pairs = (pair for pair in itertools.combinations(columns, 2) if sample.are_complementary(*pair))
    for first, second in itertools.islice(pairs, _MAX_COLUMNS_TRIED):
        for debit, credit, weight in ((first, second, 0.8), (second, first, 0.799)):
            if debit not in credits and credit not in debits and not (debit in debits and credit in credits):
                yield {"debit": debit, "credit": credit}, weight


def _list_single_columns(sample: Sample, column: str) -> Iterator[tuple[Options, float]]:
    """Yield one column as it stands, as cents, and with each column that could give it signs."""
    rank, has_decimals = rank_name("amount", column), sample.fraction_matching(column, DECIMALS) > 0
    has_signs = sample.fraction_matching(column, SIGN) > 0
    weight = 1 - 0.03 * rank if rank is not None else 0.7 if has_decimals or has_signs else 0.3
    weight *= 0.7 if is_named("foreign", column) else 1
    units = _list_units(sample, column)
    directions = [] if has_signs else list(itertools.islice(_list_directions(sample), 2 * _MAX_DIRECTIONS_TRIED))
    # Where a column plainly gives the direction, it is unlikely that all the amounts are money in.
    directions.append(({}, 0.6 if any(likelihood == 1 for _, likelihood in directions) else 1))
    for (unit, unit_weight), (direction, direction_weight) in itertools.product(units, directions):
        yield {"amount": column} | unit | direction, weight * unit_weight * direction_weight


def _list_units(sample: Sample, *columns: str) -> list[tuple[Options, float]]:
    """Columns of whole numbers may be in cents."""
    if any(sample.fraction_matching(it, DECIMALS) > 0 or sample.rows[it].dtype.is_decimal() for it in columns):
        return [({}, 1)]
    return [({}, 0.5), ({"minor_digits": 2}, 1)] if is_in_cents(columns[0]) else [({}, 1), ({"minor_digits": 2}, 0.5)]


def is_in_cents(column: str) -> bool:
    return bool(re.search("(?<!per)cent|minor|pence", column.lower()))


def _list_directions(sample: Sample) -> Iterator[tuple[Options, float]]:
    """Yield the columns of known words for credit and debit, then any column of two values, both ways round."""
    likely = sample.find_directions()
    pairs = [column for column in sample.columns if sample.is_mostly_filled(column)]
    pairs = [column for column in pairs if sample.values(column).n_unique() == 2 and column not in sample.dates]
    for column in dict.fromkeys(likely + pairs):
        if sample.fraction_matching(column, DECIMALS) > 0.5 or is_named("currency", column):
            continue
        weight = 1.0 if column in likely and not is_named("card", column) else 0.7
        words = sample.list_words(column)
        unknown = [word for word in words if word not in DIRECTION_SIGNS]
        if len(words) != 2 or not unknown:
            yield {"direction": column}, weight
            continue
        for credit, debit in (words, words[::-1]):
            if DIRECTION_SIGNS.get(credit) != -1 and DIRECTION_SIGNS.get(debit) != 1:
                yield {"direction": column, "credit_words": [credit], "debit_words": [debit]}, weight


def _read(
    sample: Sample, field: str, options: Options, weight: float, remedies: tuple[str, ...] = ()
) -> list[Candidate]:
    """Read the sample under the options. Where that can be done in two ways, each is a candidate."""
    try:
        valid = sample.read(options).valid
    except ReconError as error:
        found = dict.fromkeys(re.findall(_REMEDY, str(error)))
        choices = [(option, text or int(sign)) for option, text, sign in found if option not in options]
        if not choices and not remedies:  # The trial on the whole file will report the error.
            return [Candidate(options, _nothing(sample, field), weight / 2)]
        return [
            candidate
            for option, value in choices
            for candidate in _read(
                sample, field, options | {option: value}, weight * _weigh(value), (*remedies, option)
            )
        ]
    values = _nothing(sample, field).scatter(valid["row"], valid[field])
    is_read = values.is_not_null() if field == "date" else values != 0
    fraction = int(is_read.sum()) / len(values) if len(values) else 1
    return [Candidate(options, values, weight * fraction, remedies, says_debit=sample.says_debit(options))]


def _weigh(remedy: object) -> float:
    """A file that marks some amounts as credits seldom means the others to be credits too."""
    return 0.4 if remedy == "credit" else 0.95


def _nothing(sample: Sample, field: str) -> pl.Series:
    return pl.Series(field, dtype=pl.Date if field == "date" else pl.Int64).clear(sample.rows.height)


def _tie_to_balance(candidate: Candidate, balances: dict[str, pl.Series], days: pl.Series) -> Candidate:
    """Note the column whose figures move by the candidate's amounts from line to line, if one does."""
    for column, balance in balances.items():
        if column in candidate.columns:
            continue
        rows = pl.DataFrame({"amount": candidate.values, "balance": balance, "date": days}).head(_MAX_ROWS_TIED)
        running = RunningBalances()
        running.add(Chunk(rows), rows, pl.Series("account").clear(rows.height).to_frame())
        for course in running.finish().get("", []):
            fraction = min(course.holding, course.moving) / max(course.links, 2)
            if fraction >= _MIN_TIED_FRACTION:
                # Money in raises the balance of most accounts, though not of a card.
                tie = fraction * (1 if course.sign == 1 else _FALLING_BALANCE_WEIGHT)
                return replace(candidate, balance=column, tie=tie)
    return candidate


def _read_balances(sample: Sample, numbers: list[str]) -> dict[str, pl.Series]:
    columns = sort_by_name("balance", [column for column in numbers if sample.values(column).n_unique() > 2])
    readings = {column: _read(sample, "amount", {"amount": column}, 1) for column in columns[:_MAX_COLUMNS_TRIED]}
    return {column: each[0].values for column, each in readings.items() if each}
