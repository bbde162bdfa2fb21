"""A store's run records, and its alerts until they have been delivered."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from recon.errors import ReconError
from recon.monitoring.alerts import Alert
from recon.monitoring.record import RunRecord
from recon.schema import TYPES, money
from recon.store.catalogue import Catalogue

_RECENT_RUNS = 500  # Where the trailing runs are looked for; most runs of a frequent job find nothing to do.


class RunLog:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue

    @contextmanager
    def running(self, record: RunRecord) -> Iterator[None]:
        """Number the run and hold the store's lock. Whatever else still seems to be running was killed."""
        self.catalogue.create()
        with self.catalogue.locked():
            with self.catalogue.transaction(writes=True) as db:
                killed = [_killed(text) for (text,) in db.execute("SELECT record FROM runs WHERE status = 'running'")]
                for other in killed:
                    alert = Alert(other.run, "failed", f"Run {other.run} was killed before it could finish.")
                    other.alerts.append({"kind": alert.kind, "message": alert.message})
                    self.save(db, other, [alert])
                self.save(db, record, [])
            yield

    def save(self, db: sqlite3.Connection, record: RunRecord, alerts: list[Alert]) -> None:
        """The record, and those of its alerts that are not in the journal yet."""
        if record.run is None:
            record.run = db.execute("SELECT coalesce(max(run), 0) + 1 FROM runs").fetchone()[0]
        db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (record.run, record.status, record.to_json()))
        for alert in alerts:
            db.execute(
                "INSERT INTO alerts SELECT NULL, ?1, ?2, ?3, ?4, 1 WHERE NOT EXISTS "
                "(SELECT 1 FROM alerts WHERE run = ?1 AND kind = ?2 AND message = ?3)",
                (record.run, alert.kind, alert.message, json.dumps(sorted(alert.sent_to))),
            )

    def keep(self, record: RunRecord, alerts: list[Alert]) -> None:
        """`save`, in a transaction of its own."""
        with self.catalogue.transaction(writes=True) as db:
            self.save(db, record, alerts)

    def sweep(self) -> None:
        self.catalogue.sweep()

    def is_done(self, record: RunRecord) -> bool:
        return bool(self.catalogue.query("SELECT 1 FROM runs WHERE run = ? AND status = 'done'", record.run))

    def undelivered(self) -> list[Alert]:
        rows = self.catalogue.query("SELECT run, kind, message, alert, sent_to FROM alerts WHERE is_pending")
        return [Alert(run, kind, message, number, set(json.loads(sent))) for run, kind, message, number, sent in rows]

    def note_delivery(self, alert: Alert, is_pending: bool) -> None:
        with self.catalogue.transaction(writes=True) as db:
            sent_to = json.dumps(sorted(alert.sent_to))
            db.execute(
                "UPDATE alerts SET sent_to = ?, is_pending = ? WHERE alert = ?", (sent_to, is_pending, alert.number)
            )

    def done(self) -> list[RunRecord]:
        """The first run that was done, and the recent ones, in order."""
        rows = self.catalogue.query(
            "SELECT record FROM runs WHERE status = 'done' AND (run > (SELECT max(run) FROM runs) - ? "
            "OR run = (SELECT min(run) FROM runs WHERE status = 'done')) ORDER BY run",
            _RECENT_RUNS,
        )
        return [RunRecord.from_json(text) for (text,) in rows]

    def records(self) -> list[RunRecord]:
        """A run that seems to be going, though nothing holds the lock, was killed."""
        statement = "SELECT status, record FROM runs ORDER BY run"
        rows, is_idle = self.catalogue.query(statement), False
        if any(status == "running" for status, _ in rows):
            try:
                with self.catalogue.locked(waits=False):
                    rows, is_idle = self.catalogue.query(statement), True
            except ReconError:  # It is running, or this reader has no right to find out.
                pass
        return [
            _killed(text) if is_idle and status == "running" else RunRecord.from_json(text) for status, text in rows
        ]


def _killed(text: str) -> RunRecord:
    record = RunRecord.from_json(text)
    record.status, record.error = "killed", "The process ended without finishing the run. It changed nothing."
    return record


def as_frame(records: list[RunRecord], scale: int) -> pl.DataFrame:
    """One row for each run. The fields whose keys vary from run to run are JSON text."""
    amounts = ("source", "target", "unmatched_source", "unmatched_target", "difference")
    dtypes: dict[str, pl.DataType] = {
        "run": pl.Int64(),
        "started_at": pl.Datetime("us", "UTC"),
        "as_of": pl.Date(),
        "exceptions_by_type": pl.Struct(dict.fromkeys(TYPES, pl.Int64)),
        "amounts": pl.List(pl.Struct({"currency": pl.String, **dict.fromkeys(amounts, money(scale))})),
        "alerts": pl.List(pl.Struct({"kind": pl.String, "message": pl.String})),
        **dict.fromkeys(("duration_s", "max_duration_s", "exceptions_average", "exceptions_threshold"), pl.Float64()),
    }
    columns = []
    for name, about in RunRecord.__dataclass_fields__.items():
        values = [record[name] for record in records]
        if name not in dtypes and about.type is not int:
            values = [json.dumps(value, default=str) if isinstance(value, dict | list) else value for value in values]
        columns.append(pl.Series(name, values, dtypes.get(name, pl.Int64 if about.type is int else pl.String)))
    return pl.DataFrame(columns)
