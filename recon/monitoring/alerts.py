"""When to alert, and whom."""

import hashlib
import math
import statistics
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from recon.errors import ReconError, require
from recon.options import validate_options
from recon.stages import log

TRAILING_RUNS = 14
_DEVIATIONS = 3.5
_NOISE_KNOWN_FROM_RUNS = 5
_DOUBLING_COUNTS_FROM = 50
_ROWS_PER_CASE = 2  # Exceptions come in cases, so their count varies more than one of lone events would.


@dataclass(frozen=True, kw_only=True)
class Alerts:
    """
    Args:
        notify: Apprise URLs. Without any, alerts still show in the run record, the log and the exit code.
        max_duration_s: A run that lasts longer alerts, while it is still running.
        exceptions: When new exceptions alert: `"beyond_noise"`, or whenever they are `"above_average"`.
        max_silence_days: A feed that brings nothing new for longer alerts.
        prometheus: A text file for node_exporter, rewritten after each run.
    """

    notify: str | Sequence[str] = field(default=(), repr=False)
    max_duration_s: float | Decimal = 720
    exceptions: Literal["beyond_noise", "above_average"] = "beyond_noise"
    max_silence_days: int = 3
    prometheus: str | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        if not float(self.max_duration_s) > 0 or self.max_silence_days < 0:
            raise ReconError("max_duration_s must be above zero, and max_silence_days cannot be below it.")

    def threshold(self, earlier: Sequence[int]) -> float:
        """The most new exceptions that raise no alert, after runs that had these counts."""
        mean = statistics.fmean(earlier)
        if self.exceptions == "above_average":
            return mean
        short_of_double = math.ceil(2 * max(mean, _DOUBLING_COUNTS_FROM)) - 1
        if len(earlier) < _NOISE_KNOWN_FROM_RUNS:
            return short_of_double
        noise = max(statistics.stdev(earlier), math.sqrt(_ROWS_PER_CASE * max(mean, 1)))
        return min(mean + _DEVIATIONS * noise * math.sqrt(1 + 1 / len(earlier)), short_of_double)


@dataclass
class Alert:
    run: int | None
    kind: str
    message: str
    number: int | None = None  # In the journal, once it is there.
    sent_to: set[str] = field(default_factory=set)


class Receivers:
    """Checked before the run, so that a mistyped URL is found on a good night. URLs hold tokens: none is shown."""

    def __init__(self, alerts: Alerts) -> None:
        self._services: dict[str, Any] = {}
        for number, url in enumerate([alerts.notify] if isinstance(alerts.notify, str) else alerts.notify, 1):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # From Apprise's plugins.
                service = require("apprise", "alerts", "Sending alerts").Apprise()
                is_known = service.add(url)
            if not is_known:
                raise ReconError(
                    f"notify: URL {number} is not one that Apprise knows. A plain webhook is json://host/path, "
                    "or jsons://host/path over TLS."
                )
            self._services[hashlib.sha256(url.encode()).hexdigest()[:8]] = service
        self.names = set(self._services)
        self._down: set[str] = set()

    def send(self, title: str, body: str, skipped: Collection[str]) -> set[str]:
        """Returns the names of the receivers that took it. One that fails is left alone until `try_again`."""
        reached = set()
        for number, (name, service) in enumerate(self._services.items(), 1):
            if name in skipped or name in self._down:
                continue
            if service.notify(title=title, body=body, notify_type="warning", body_format="text"):
                reached.add(name)
            else:
                self._down.add(name)
                log.warning("An alert did not reach notify URL %d.", number)
        return reached

    def try_again(self) -> None:
        self._down.clear()
