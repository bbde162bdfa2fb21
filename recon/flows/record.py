"""The record of a flow's run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from recon.monitoring.record import RunRecord

ALERTS_OF_THE_WHOLE = ("failed", "duration", "output", "report", "trace")


@dataclass(kw_only=True)
class FlowRecord(RunRecord):
    """The records of the legs, and their counts added up. A middle feed's rows count once in each of its legs."""

    legs: dict[str, RunRecord] = field(default_factory=dict)
    stages: list[dict[str, Any]] = field(default_factory=list)  # As `FlowTables.stages`, if the run made a trace.

    @classmethod
    def from_legs(cls, legs: Mapping[str, RunRecord]) -> "FlowRecord":
        """Put together the records that the legs' stores have of one run. The first leg's spans the others'."""
        first = next(iter(legs.values()))
        shared = ("run", "status", "started_at", "as_of", "as_of_given", "duration_s", "max_duration_s", "error")
        record = cls(**{name: first[name] for name in shared}, stages_s=_add_up(list(legs.values()), "stages_s"))
        record.add_up(legs)
        record.alerts = record.list_leg_alerts()
        return record

    def add_up(self, legs: Mapping[str, RunRecord]) -> None:
        self.legs, records = dict(legs), list(legs.values())
        for name in (name for name, it in RunRecord.__dataclass_fields__.items() if it.type is int):
            setattr(self, name, sum(record[name] for record in records))
        self.matched_by_rule = _add_up(records, "matched_by_rule")
        self.exceptions_by_type = _add_up(records, "exceptions_by_type")
        self.accounted_for = all(record.accounted_for for record in records)
        self.reconciled = all(record.reconciled for record in records)
        completeness = {record.complete for record in records}
        self.complete = False if False in completeness else None if None in completeness else True
        failures = (f"Leg {name}: {it.control_failure}" for name, it in legs.items() if it.control_failure)
        self.control_failure = next(failures, None)

    def list_leg_alerts(self) -> list[dict[str, Any]]:
        """Return the legs' alerts, each with its leg's name. One that concerns the whole run comes only once."""
        alerts: list[dict[str, Any]] = []
        for name, record in self.legs.items():
            known = {alert["kind"] for alert in alerts}
            for alert in record.alerts:
                if alert["kind"] not in ALERTS_OF_THE_WHOLE:
                    alerts.append(alert | {"message": f"Leg {name}: {alert['message']}"})
                elif alert["kind"] not in known:
                    alerts.append(alert)
        return alerts


def _add_up(records: list[RunRecord], name: str) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for record in records:
        total.update(record[name])
    return dict(total)
