"""A store's run records, and its alerts until they have been sent.

Runs that fail are logged too, outside any commit.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl

from recon.errors import ReconError
from recon.monitoring.alerts import Alert
from recon.monitoring.record import RunRecord
from recon.schema import TYPES, Dtypes, money
from recon.store.storage.catalogue import Catalogue

# The trailing runs are looked for among so many, since most runs of a frequent job find nothing to do.
_RECENT_RUNS = 500


class RunLog:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._holds_lock = False

    @contextmanager
    def begin(self, record: RunRecord) -> Iterator[None]:
        """Give a run its number, and hold the store's lock for the block.

        Any other run that is still marked as running is recorded as killed.
        """
        self._catalogue.create()
        with self._catalogue.lock():
            with self._catalogue.transaction(writes=True) as db:
                for (text,) in db.execute("SELECT record FROM runs WHERE status = 'running'").fetchall():
                    killed = _read_as_killed(text)
                    alert = Alert(killed.run, "failed", f"Run {killed.run} was killed before it could finish.")
                    killed.alerts.append(alert.describe())
                    self.write(db, killed, [alert])
                self.write(db, record, [])
            self._holds_lock = True
            yield

    def write(self, db: sqlite3.Connection, record: RunRecord, alerts: list[Alert]) -> None:
        """Write a record, and those of its alerts that are not in the log yet, as part of a transaction."""
        if record.run is None:
            record.run = db.execute("SELECT coalesce(max(run), 0) + 1 FROM runs").fetchone()[0]
        db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (record.run, record.status, record.to_json()))
        for alert in alerts:
            db.execute(
                "INSERT INTO alerts SELECT NULL, :run, :kind, :message, :sent_to, 1 WHERE NOT EXISTS "
                "(SELECT 1 FROM alerts WHERE run = :run AND kind = :kind AND message = :message)",
                {"run": record.run, **alert.describe(), "sent_to": json.dumps(sorted(alert.sent_to))},
            )

    def save(self, record: RunRecord, alerts: list[Alert]) -> None:
        with self._catalogue.transaction(writes=True) as db:
            self.write(db, record, alerts)

    def is_done(self, record: RunRecord) -> bool:
        return bool(self._catalogue.query("SELECT 1 FROM runs WHERE run = ? AND status = 'done'", record.run))

    def unsent_alerts(self, run: int | None) -> list[Alert]:
        """Return that run's unsent alerts. Earlier ones are included only for the run that holds the store's lock."""
        rows = self._catalogue.query("SELECT run, kind, message, alert, sent_to FROM alerts WHERE is_pending")
        alerts = [Alert(of, kind, message, number, set(json.loads(sent))) for of, kind, message, number, sent in rows]
        return [alert for alert in alerts if self._holds_lock or alert.run == run]

    def note_sent(self, alert: Alert, is_complete: bool) -> None:
        with self._catalogue.transaction(writes=True) as db:
            values = (json.dumps(sorted(alert.sent_to)), not is_complete, alert.number)
            db.execute("UPDATE alerts SET sent_to = ?, is_pending = ? WHERE alert = ?", values)

    def recent_records(self) -> list[RunRecord]:
        """Return the first run that was done, and the recent ones, in order."""
        rows = self._catalogue.query(
            "SELECT record FROM runs WHERE status = 'done' AND (run > (SELECT max(run) FROM runs) - ? "
            "OR run = (SELECT min(run) FROM runs WHERE status = 'done')) ORDER BY run",
            _RECENT_RUNS,
        )
        return [RunRecord.from_json(text) for (text,) in rows]

    def records(self) -> list[RunRecord]:
        """Return every record. A run that seems to be going, though nothing holds the lock, was killed."""
        statement = "SELECT status, record FROM runs ORDER BY run"
        rows, is_idle = self._catalogue.query(statement), False
        if any(status == "running" for status, _ in rows):
            # If the lock cannot be had, the run is going, or this reader has no right to find out.
            with suppress(ReconError), self._catalogue.lock(waits=False):
                rows, is_idle = self._catalogue.query(statement), True
        return [
            _read_as_killed(text) if is_idle and it == "running" else RunRecord.from_json(text) for it, text in rows
        ]


def _read_as_killed(text: str) -> RunRecord:
    record = RunRecord.from_json(text)
    record.status, record.error = "killed", "The process ended without finishing the run. It changed nothing."
    return record


def records_to_frame(records: list[RunRecord], scale: int) -> pl.DataFrame:
    """Return one row for each run. The fields whose keys vary from run to run are JSON text."""
    amounts = ("source", "target", "unmatched_source", "unmatched_target", "difference")
    types = [*TYPES, *(name for record in records for name in record.exceptions_by_type)]
    dtypes: Dtypes = {
        **dict.fromkeys(("run", "max_age_days"), pl.Int64()),
        "started_at": pl.Datetime("us", "UTC"),
        **dict.fromkeys(("as_of", "as_of_given"), pl.Date()),
        "exceptions_by_type": pl.Struct(dict.fromkeys(types, pl.Int64)),
        "amounts": pl.List(pl.Struct({"currency": pl.String, **dict.fromkeys(amounts, money(scale))})),
        "alerts": pl.List(pl.Struct({"kind": pl.String, "message": pl.String})),
        **dict.fromkeys(("duration_s", "max_duration_s", "exceptions_average", "exceptions_threshold"), pl.Float64()),
        **dict.fromkeys(("accounted_for", "complete", "reconciled"), pl.Boolean()),
    }
    columns = []
    for name, field in RunRecord.__dataclass_fields__.items():
        values, dtype = [record[name] for record in records], dtypes.get(name, pl.Int64 if field.type is int else None)
        if dtype is None:
            values = [json.dumps(value, default=str) if isinstance(value, dict | list) else value for value in values]
        columns.append(pl.Series(name, values, dtype or pl.String))
    return pl.DataFrame(columns)
