"""Judges a run's figures, and words an alert for each that is out of line."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import polars as pl
from polars import col

from recon.display import format_count, format_money, format_percent
from recon.monitoring.alerts import Alerts
from recon.monitoring.baseline import (
    MIN_ROWS_TO_JUDGE,
    NEAR_NOTHING,
    Baseline,
    has_stopped_matching,
    is_over_threshold,
    measure_match_rate,
)
from recon.monitoring.open_money import CASE_ROW_COLUMNS, describe_cases, sum_cases, sum_open_cases
from recon.monitoring.record import RunRecord
from recon.results.tables import Tables

Message = tuple[str, str]  # An alert's kind, and its text.


@dataclass(frozen=True)
class Checks:
    """One run, with the books after it. On a store, it also has the runs `done` and the books `before` it."""

    options: Alerts
    record: RunRecord
    tables: Tables
    done: Sequence[RunRecord] = ()
    before: Tables | None = None

    def check_books(self) -> Iterator[Message]:
        """Make the checks that need no earlier run."""
        yield from self._check_match_rate()
        yield from self._check_case_amounts()
        yield from self._check_ages()

    def check_exceptions(self, new_cases: pl.DataFrame | None, grace_days: Callable[[date], int]) -> Iterator[Message]:
        """Alert if the run has far more new exceptions than the runs before it."""
        record, is_plain = self.record, self.options.exceptions == "above_average"
        baseline = Baseline.of_all(self.done) if is_plain else Baseline.of_usual(record, self.done, grace_days)
        if not baseline.runs:
            return
        earlier = baseline.exceptions
        threshold = self.options.compute_threshold(earlier, baseline.expect_exceptions(record)) + baseline.allowance
        record.exceptions_average, record.exceptions_threshold = statistics.fmean(earlier), float(threshold)
        if record.exceptions_new > threshold:
            counts = (
                f"{record.exceptions_new:,} new exceptions, against an average of {record.exceptions_average:,.1f} "
                f"over the last {len(earlier)} run(s)."
            )
            yield (
                "exceptions",
                _add_money(counts, "Newly open", "" if new_cases is None else describe_cases([new_cases])),
            )

    def check_money(self, new_cases: pl.DataFrame, grace_days: Callable[[date], int]) -> Iterator[Message]:
        """Give each line of the record's `new_money` its threshold, and alert on those that pass it."""
        lines = self.record.new_money or []
        thresholds = Baseline.of_usual(self.record, self.done, grace_days).find_money_thresholds(self.record)
        for line in lines:
            if line["currency"] in thresholds:
                line["threshold"] = Decimal(f"{thresholds[line['currency']]:.{self.tables.scale}f}")
        over = list(filter(is_over_threshold, lines))
        if over:
            limits = ", ".join(format_money(Decimal(f"{it['threshold']:.2f}"), it["currency"]) for it in over)
            cases = describe_cases(new_cases.filter(col("currency").eq_missing(it["currency"])) for it in over)
            yield "money", f"Far more money than usual is newly open: {cases} This run's threshold was {limits}."

    def _check_match_rate(self) -> Iterator[Message]:
        record, given = self.record, self.options.min_match_rate
        least = NEAR_NOTHING if given is None else float(given)
        if not least or not self.tables.config:
            return
        # A one-off run has a person reading its summary, and a job without rules is not meant to match.
        if given is None and (self.before is None or not self.tables.config.rules):
            return
        measured = self._measure_match_rate(MIN_ROWS_TO_JUDGE if given is None else 1)
        if measured and (record.exceptions_new or record.rows_rejected) and measured[0] / measured[1] < least:
            matched, decided, runs = measured
            text = (
                f"Only {format_percent(matched, decided)} of rows matched"
                f"{f' in the last {runs} runs' if runs > 1 else ''}: {matched:,} of {decided:,}. "
            )
            text += "Check how the job reads its feeds." if given is None else f"min_match_rate is {given}."
            yield "match_rate", _add_money(text, "Open", describe_cases(sum_open_cases(self.tables)))
        elif has_stopped_matching(record, self.done):
            text = (
                f"Only {format_count(record.rows_matched, 'row')} matched, though {record.rows_new:,} came and most "
                "usually match at once. Check how the job reads its feeds."
            )
            pending = sum_cases(self.tables.exceptions(CASE_ROW_COLUMNS, ["pending"])).collect()
            yield "match_rate", _add_money(text, "Pending", describe_cases([pending]))

    def _measure_match_rate(self, min_rows: int) -> tuple[int, int, int] | None:
        """Under a rate that the user has set, a side that has never brought a row excuses nothing."""
        record = self.record
        alone = record.rows_matched, record.rows_matched + record.exceptions_new + record.rows_rejected, 1
        measured = None if self.before is None else measure_match_rate(record, self.done, min_rows)
        return measured or (None if self.options.min_match_rate is None else alone)

    def _check_case_amounts(self) -> Iterator[Message]:
        limits = self.options.case_limits
        if not limits:
            return
        self.record.max_case_amount = {currency or "": f"{limit:f}" for currency, limit in limits.items()}
        # Money is a whole number of units, so a limit with more decimals than that can be cut short.
        units, limit = col("money").to_physical(), functools.partial(_to_units, scale=self.tables.scale)
        is_over = pl.any_horizontal(
            (units > limit(most)) & (True if currency is None else col("currency") == currency)
            for currency, most in limits.items()
        )
        cases = self._find_newly_over("max_case_amount", is_over, is_over)
        if cases.height:
            named = [it for it in limits if it is None or it in cases["currency"]]
            stated = ", ".join(format_money(limits[currency], currency) for currency in named)
            yield "case_amount", f"Above max_case_amount ({stated}): {describe_cases([cases])}"

    def _check_ages(self) -> Iterator[Message]:
        most = self.record.max_age_days = self.options.max_age_days
        if most is None:
            return

        def is_over(day: date | None) -> pl.Expr:
            return pl.lit(day, pl.Date).to_physical() - col("since").to_physical() > most

        # A one-off run has no day of its own, and takes that of its latest row. One dated in the future is a slip.
        today = self.tables.as_of or self.tables.find_last_date(date.today())
        last_time = self.before.as_of if self.before else None
        cases = self._find_newly_over("max_age_days", is_over(today), is_over(last_time))
        if cases.height:
            since = cases["since"].cast(pl.String).min()
            yield "age", f"Open for more than {format_count(most, 'day')}, since {since!s}: {describe_cases([cases])}"

    def _find_newly_over(self, limit: str, is_over: pl.Expr, was_over: pl.Expr) -> pl.DataFrame:
        """Return the open cases that are past a limit. Those that were at the last run have had their alert."""
        cases = pl.concat(sum_open_cases(self.tables, is_over))
        if self.before is None or cases.is_empty() or not self.done or self.done[-1][limit] != self.record[limit]:
            return cases
        known = pl.concat(sum_open_cases(self.before, was_over))
        return cases.join(known, on=["case_id", "currency"], how="anti", nulls_equal=True)


def _to_units(amount: Decimal, scale: int) -> pl.Expr:
    return pl.lit(min(int(amount.scaleb(scale)), 10**38), pl.Int128)


def _add_money(text: str, label: str, cases: str) -> str:
    return f"{text} {label}: {cases}" if cases else text
