"""When to alert and whom, and the metrics that let others alert."""

import hashlib
import math
import os
import statistics
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Interval

from recon.errors import ReconError, first_line, require
from recon.monitoring.baseline import NOISE_KNOWN_FROM_RUNS, TRAILING_RUNS
from recon.monitoring.record import RunRecord
from recon.options import validate_options
from recon.stages import log

_DEVIATIONS = 5
_DOUBLING_COUNTS_FROM = 50
_FEW_WITHDRAWALS = 2
_ROWS_PER_CASE = 2  # Exceptions come in cases, so their count varies more than one of lone events would.

# Receivers limit the length of a message, each differently. One that refuses the first is offered the second.
_MESSAGE_LENGTHS = (1000, 140)

_METRICS = {
    "rows_read": "Rows that the last run read.",
    "rows_matched": "Rows that the last run matched.",
    "rows_rejected": "Rows that the last run rejected.",
    "rows_withdrawn": "Rows that the last run withdrew.",
    "exceptions_new": "Rows that became exceptions in the last run.",
    "exceptions_closed": "Exceptions that the last run closed.",
    "exceptions_open": "Exceptions that are open.",
    "rows_pending": "Unmatched rows that the rules may yet match.",
}


@dataclass(frozen=True, kw_only=True)
class Alerts:
    """When a job raises alerts, and where they go.

    Args:
        notify: Apprise URLs. Without any, alerts still show in the run record, the log and the exit code.
        max_duration_s: A run that lasts longer alerts, while it is still running.
        exceptions: When new exceptions alert: `"beyond_noise"`, or whenever they are `"above_average"`.
        max_silence_days: A feed, or one of its `by` scopes, that brings nothing new for longer alerts.
        max_case_amount: An open case of more money alerts. It is one amount, or an amount for each currency.
        max_age_days: An open case that is older alerts.
        min_match_rate: A run alerts if a smaller share of rows match. By default, only near nothing does.
        max_withdrawn_percent: A run alerts if more than this share of what a side delivers and withdraws is withdrawn.
        prometheus: A text file for node_exporter, which is rewritten after each run.
    """

    notify: str | Sequence[str] = field(default=(), repr=False)
    max_duration_s: float | Decimal = 720
    exceptions: Literal["beyond_noise", "above_average"] = "beyond_noise"
    max_silence_days: int = 3
    max_withdrawn_percent: float | Decimal = 10
    max_case_amount: int | float | Decimal | Mapping[str, int | float | Decimal] | None = None
    max_age_days: Annotated[int, Interval(ge=0, le=100_000)] | None = None
    min_match_rate: float | Decimal | None = None
    prometheus: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        if not float(self.max_duration_s) > 0 or self.max_silence_days < 0:
            raise ReconError("max_duration_s must be above zero, and max_silence_days cannot be below it.")
        try:
            are_amounts = all(limit.is_finite() and limit >= 0 for limit in self.case_limits.values())
        except ArithmeticError:  # A currency's limit is no number.
            are_amounts = False
        if not are_amounts:
            raise ReconError(f"max_case_amount must be an amount from 0 up, not {self.max_case_amount}.")
        if not 0 <= float(self.min_match_rate or 0) <= 1:
            raise ReconError(f"min_match_rate must be a share from 0 to 1, such as 0.95, not {self.min_match_rate}.")

    @property
    def case_limits(self) -> dict[str | None, Decimal]:
        """`max_case_amount` by currency, where None stands for all."""
        given = self.max_case_amount
        if isinstance(given, Mapping):
            return {currency.strip().upper(): Decimal(str(limit)) for currency, limit in given.items()}
        return {} if given is None else {None: Decimal(str(given))}

    def compute_threshold(self, earlier: Sequence[int], expected: float | None = None) -> float:
        """Return the most new exceptions that raise no alert, after runs that had these counts.

        `expected` is how many this run should have, if that is not their average.
        """
        mean = statistics.fmean(earlier)
        if self.exceptions == "above_average":
            return mean
        expected = mean if expected is None else expected
        short_of_double = math.ceil(2 * max(expected, _DOUBLING_COUNTS_FROM)) - 1
        if len(earlier) < NOISE_KNOWN_FROM_RUNS:
            return short_of_double
        noise = max(statistics.stdev(earlier), math.sqrt(_ROWS_PER_CASE * max(expected, 1)))
        return min(expected + _DEVIATIONS * noise * math.sqrt(1 + 1 / len(earlier)), short_of_double)

    def is_unusual_withdrawal(self, withdrawn: int, read: int, earlier: Sequence[int]) -> bool:
        """A row or two never are, and nor is up to twice what the trailing runs have usually withdrawn."""
        usual = statistics.median(earlier[-TRAILING_RUNS:]) if len(earlier) >= NOISE_KNOWN_FROM_RUNS else 0
        is_large_share = 100 * withdrawn > float(self.max_withdrawn_percent) * (withdrawn + read)
        return is_large_share and withdrawn > max(_FEW_WITHDRAWALS, 2 * usual)


@dataclass
class Alert:
    run: int | None
    kind: str
    message: str
    number: int | None = None  # In a store's run log, once it is there.
    sent_to: set[str] = field(default_factory=set)

    def describe(self) -> dict[str, str]:
        """Return the alert as a run record lists it."""
        return {"kind": self.kind, "message": self.message}


class Receivers:
    """The services behind a job's notify URLs. Those hold tokens, so a service goes by a hash of its URL."""

    def __init__(self, alerts: Alerts) -> None:
        self._services: dict[str, Any] = {}
        for number, url in enumerate([alerts.notify] if isinstance(alerts.notify, str) else alerts.notify, 1):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Apprise's plugins warn.
                service = require("apprise", "alerts", "Sending alerts").Apprise()
                is_known = service.add(url)
            if not is_known:
                raise ReconError(
                    f"notify: URL {number} is not one that Apprise knows. A plain webhook is json://host/path, "
                    "or jsons://host/path over TLS."
                )
            self._services[hashlib.sha256(url.encode()).hexdigest()[:8]] = service
        self.names = set(self._services)

    def send(self, job: str, alert: Alert, skipped: Collection[str]) -> set[str]:
        """Send an alert to the receivers that do not have it and are not `skipped`. Return those that refused it."""
        title = f"recon: {job}{f', run {alert.run}' if alert.run else ''}: {alert.kind}"
        message = alert.message
        bodies = dict.fromkeys(
            message if len(message) <= most else f"{message[: most - 3]}..." for most in _MESSAGE_LENGTHS
        )
        refused = set()
        for number, (name, service) in enumerate(self._services.items(), 1):
            if name in alert.sent_to or name in skipped:
                continue
            if any(
                service.notify(title=title, body=body, notify_type="warning", body_format="text") for body in bodies
            ):
                alert.sent_to.add(name)
            else:
                refused.add(name)
                log.warning("An alert did not reach notify URL %d.", number)
        return refused


def write_metrics(path: str | os.PathLike[str], job: str, record: RunRecord) -> None:
    """Write the last run as a Prometheus text file. A run does not fail over this: the file's age will show.

    Two jobs may have one name, so each series is also labelled with the file that it is in.
    """
    values = {
        "run_success": ("1 if the last run was done, 0 if it failed.", record.status == "done"),
        "run_start_timestamp_seconds": ("When the last run started.", record.started_at.timestamp()),
        "run_duration_seconds": ("How long the last run took.", record.duration_s or 0),
        "alerts": ("Alerts that the last run raised.", len(record.alerts)),
    }
    if record.status == "done":
        values |= {count: (about, record[count]) for count, about in _METRICS.items()}
    path = os.path.abspath(path)
    try:
        client = require("prometheus_client", "alerts", "Writing metrics")
        registry = client.CollectorRegistry()
        for metric, (about, value) in values.items():
            gauge = client.Gauge(f"recon_{metric}", about, ["recon_job", "textfile"], registry=registry)
            gauge.labels(job, path).set(value)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        client.write_to_textfile(path, registry)
    except (OSError, ReconError) as error:
        log.warning("Cannot write the metrics to %s: %s", path, first_line(error))
