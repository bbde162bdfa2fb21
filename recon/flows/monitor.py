"""Watches one leg of a night, so that what concerns the whole run alerts once and not in every leg."""

from recon.flows.record import ALERTS_OF_THE_WHOLE
from recon.monitoring.alerts import Alerts
from recon.monitoring.monitor import RecordKeeper, RunMonitor
from recon.monitoring.record import RunRecord


class LegMonitor(RunMonitor):
    """The first leg begins before the others and ends after them. So it sees every failure, and speaks for the job."""

    def __init__(
        self, options: Alerts, record: RunRecord, keeper: RecordKeeper, job: str, leg: str, is_first: bool
    ) -> None:
        super().__init__(options, record, keeper, job)
        self._leg, self._is_first = leg, is_first

    def log_alert(self, kind: str, message: str) -> None:
        if kind not in ALERTS_OF_THE_WHOLE:
            super().log_alert(kind, f"Leg {self._leg}: {message}")
        elif self._is_first:
            super().log_alert(kind, message)

    def name_sender(self, kind: str) -> str | None:
        if kind not in ALERTS_OF_THE_WHOLE:
            return f"{self._job}/{self._leg}"
        return self._job if self._is_first else None
