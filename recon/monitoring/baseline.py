"""What is usual for a job, as its earlier run records show it. docs/reference/alerts.md gives these rules in words."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from recon.monitoring.record import RunRecord
from recon.parsing.words import WHOLE_CURRENCIES
from recon.schema import SIDES

TRAILING_RUNS = 14
NOISE_KNOWN_FROM_RUNS = 5
NEAR_NOTHING = 0.05  # As a match rate.
MIN_ROWS_TO_JUDGE = 10  # On each side. Fewer can all fail to match by chance.

_WEEKDAYS_COMPARED = 8
_BUSY_FROM = 1.3  # Times the rows that are usually matched on that weekday.
_MAX_BUSYNESS = 5

_MONEY_RUNS = 180
_RUN_FACTOR = 2
_CASE_FACTOR = 8  # Amounts have heavy tails, so an ordinary case can be several times the largest for months.
_INCIDENTS_FORGOTTEN = 2
_MONEY_KNOWN_FROM_RUNS = 30  # Runs that opened any money in the currency.
_MATERIAL_PAYMENTS = 30
_MATERIAL_SHARE_OF_RUN = Decimal("0.02")
_SMALL_CENTS = 1_000_000
_MAX_SMALL_SHARE_OF_RUN = Decimal("0.5")  # However small the books are, more than this of a run's money is not small.

MoneyLine = Mapping[str, Any]  # One currency of a record's `new_money`.


@dataclass(frozen=True)
class Baseline:
    """The earlier runs that a run is compared with, oldest first, and the new exceptions allowed on top of theirs."""

    runs: Sequence[RunRecord]
    allowance: int = 0
    grace_days: int = 0

    @classmethod
    def of_all(cls, done: Sequence[RunRecord]) -> "Baseline":
        """Runs that had nothing to do never count."""
        return cls([run for run in done if run.rows_new or run.rows_corrected or run.exceptions_new])

    @classmethod
    def of_usual(cls, record: RunRecord, done: Sequence[RunRecord], grace_days: Callable[[date], int]) -> "Baseline":
        """Also leave out these:

        - The first load, which holds many nights' worth.
        - The runs within its grace period, once that is over. Their leftovers were still pending, so they had too few
          exceptions. If there are no others they do count, and the rows that were pending are the allowance.
        """
        runs, allowance = cls.of_all(done).runs, 0
        if not runs:
            return cls([])
        first_day = runs[0].as_of or date.min
        early_days = grace_days(first_day)

        def is_early(run: RunRecord) -> bool:
            return _count_days(first_day, run.as_of) <= early_days

        if not is_early(record):
            usual = [run for run in runs if run.rows_pending <= run.exceptions_new or not is_early(run)]
            runs, allowance = (usual, 0) if usual else (runs, runs[-1].rows_pending)
        if len(runs) > 1 and runs[0] is done[0]:
            runs = runs[1:]
        return cls(runs, allowance, grace_days(record.as_of or first_day))

    @property
    def exceptions(self) -> list[int]:
        """The new exceptions of the trailing runs."""
        return [run.exceptions_new for run in self.runs[-TRAILING_RUNS:]]

    def expect_exceptions(self, record: RunRecord) -> float:
        """Return the trailing average, or more if this weekday usually has more, or business has just been busier."""
        on_weekday = statistics.median([run.exceptions_new for run in self._on_weekday_of(record)] or [0])
        return max(statistics.fmean(self.exceptions), on_weekday) * self._measure_busyness(record)

    def find_money_thresholds(self, record: RunRecord) -> dict[str | None, Decimal]:
        """Return, for each currency in which the run has opened money, the most that raises no alert.

        That is twice the most that a trailing run has opened, and eight times the largest case on top. Where few runs
        have opened any, that says little, and the money must be material too. It takes five runs to tell anything.
        """
        runs = [run for run in self.runs if run.new_money is not None][-_MONEY_RUNS:]
        if len(runs) < NOISE_KNOWN_FROM_RUNS:
            return {}
        lines: dict[str | None, list[MoneyLine]] = defaultdict(list)
        for line in (line for run in runs for line in run.new_money or ()):
            lines[line["currency"]].append(line)
        busyness = Decimal(self._measure_busyness(record))
        usual = {currency: _find_usual_limit(its, busyness) for currency, its in lines.items()}
        has_breaks = any(line["opened"] for its in lines.values() for line in its)
        matched_cents = sum(line["matched"] * _count_cents(it) for it, its in lines.items() for line in its)
        busy_runs = sum(any(line["rows_matched"] for line in run.new_money or ()) for run in runs)
        small_cents = Decimal(_SMALL_CENTS if has_breaks else 0)
        if busy_runs:
            small_cents = min(small_cents, _MAX_SMALL_SHARE_OF_RUN * matched_cents / busy_runs)
        thresholds = {}
        for currency in (line["currency"] for line in record.new_money or () if line["opened"]):
            thresholds[currency] = usual.get(currency, Decimal(0))
            if sum(bool(line["opened"]) for line in lines[currency]) < _MONEY_KNOWN_FROM_RUNS:
                elsewhere = [limit * _count_cents(it) for it, limit in usual.items() if it != currency]
                small = max([small_cents, *elsewhere]) / _count_cents(currency)
                thresholds[currency] = max(thresholds[currency], _find_material_amount(lines[currency], small))
        return thresholds

    def _on_weekday_of(self, later: RunRecord) -> list[RunRecord]:
        days_before = ((_count_days(run.as_of, later.as_of), run) for run in self.runs)
        return [run for days, run in days_before if days > 0 and days % 7 == 0][-_WEEKDAYS_COMPARED:]

    def _measure_busyness(self, record: RunRecord) -> float:
        """Return how many times busier than usual a recent day was, as a month's end is, or else 1.

        Such a day's leftovers turn into exceptions only after their grace period, so it counts for that long.
        """
        runs = [*self.runs[-TRAILING_RUNS:], record]
        lately = [run for run in runs if _count_days(run.as_of, record.as_of) <= self.grace_days + 1]
        most = 1.0
        for run in lately:
            usual = statistics.median([it.rows_matched for it in self._on_weekday_of(run)] or [0])
            if usual >= 2 * MIN_ROWS_TO_JUDGE and run.rows_matched >= _BUSY_FROM * usual:
                most = max(most, run.rows_matched / usual)
        return min(most, _MAX_BUSYNESS)


def _find_usual_limit(lines: Sequence[MoneyLine], busyness: Decimal) -> Decimal:
    """A loss or two that raised alerts must not hide the next. More of them are how things now are."""
    incidents = [line for line in lines if is_over_threshold(line)]
    counted = [line for line in lines if not is_over_threshold(line)]
    counted += sorted(incidents, key=lambda line: line["opened"])[:-_INCIDENTS_FORGOTTEN]
    opened, largest = (max([Decimal(0), *(line[name] for line in counted)]) for name in ("opened", "largest_case"))
    return _RUN_FACTOR * busyness * opened + _CASE_FACTOR * largest


def is_over_threshold(line: MoneyLine) -> bool:
    return line["threshold"] is not None and bool(line["opened"] > line["threshold"])


def _find_material_amount(lines: Sequence[MoneyLine], small: Decimal) -> Decimal:
    """Thirty average payments always matter. So does a fiftieth of a run's money, unless that is `small`."""
    matched = [line for line in lines if line["rows_matched"]]
    if not matched:
        return small
    money = sum((line["matched"] for line in matched), Decimal(0))
    rows: int = sum(line["rows_matched"] for line in matched)
    return min(_MATERIAL_PAYMENTS * money / rows, max(_MATERIAL_SHARE_OF_RUN * money / len(matched), small))


def _count_cents(currency: str | None) -> int:
    """A yen counts as a cent. This is no exchange rate, and only tells an order from a payout."""
    return 1 if currency in WHOLE_CURRENCIES else 100


def measure_match_rate(record: RunRecord, done: Sequence[RunRecord], min_rows: int) -> tuple[int, int, int] | None:
    """Return the rows matched, the rows decided, and over how many runs, or None if too few rows have come.

    A row is decided when it is matched, rejected or made an exception, so a pending one does not count yet. The runs go
    back until each side has brought `min_rows`, since nothing can match on a Sunday when only the ledger delivers.
    """
    brought, matched, decided = dict.fromkeys(SIDES, 0), 0, 0
    for count, run in enumerate(reversed([*done, record]), 1):
        brought = {side: rows + _count_brought(run, side) for side, rows in brought.items()}
        matched += run.rows_matched
        decided += run.rows_matched + run.exceptions_new + run.rows_rejected
        if min(brought.values()) >= min_rows:
            return matched, decided, count
    return None


def has_stopped_matching(record: RunRecord, done: Sequence[RunRecord]) -> bool:
    """Say whether near nothing has matched of what both sides have just brought, where most usually does at once."""

    def count_pairs(run: RunRecord) -> int:
        return min(run.feeds[side].get("rows_new", 0) for side in SIDES)

    earlier = [run.rows_matched / 2 / count_pairs(run) for run in done if count_pairs(run) >= MIN_ROWS_TO_JUDGE]
    if count_pairs(record) < MIN_ROWS_TO_JUDGE or len(earlier) < NOISE_KNOWN_FROM_RUNS:
        return False
    usual = statistics.median(earlier[-TRAILING_RUNS:])
    return usual > 1 / 2 and record.rows_matched / 2 / count_pairs(record) < NEAR_NOTHING


def _count_brought(run: RunRecord, side: str) -> int:
    return sum(run.feeds[side].get(name, 0) for name in ("rows_new", "rows_corrected", "rows_rejected"))


def _count_days(first: date | None, last: date | None) -> int:
    return ((last or date.min) - (first or date.min)).days
