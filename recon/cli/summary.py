"""A run record, for a person to read."""

import os

from recon.display import escape_controls, format_count, format_label, format_percent, format_table
from recon.jobs import Job, RunRecord
from recon.paths import is_url


def summary(record: RunRecord, job: Job) -> str:
    parts = [_one_off(record) if job.state is None else _nightly(record)]
    for heading, counts in (("Matched by", record.matched_by_rule), ("Exceptions", record.exceptions_by_type)):
        if rows := [(name, count) for name, count in counts.items() if count]:
            parts.append(format_table([heading, "Rows"], rows))
    if record.amounts:
        names = ["currency", "source", "target", "difference", "unmatched_source", "unmatched_target"]
        names = names if record.amounts[0]["currency"] else names[1:]
        parts.append(
            format_table(
                list(map(format_label, names)), [[amounts[name] for name in names] for amounts in record.amounts]
            )
        )
    for lines in (_notes(record, job), _places(record, job)):
        parts.append("\n".join(map(escape_controls, lines)))
    return "\n\n".join(filter(None, parts))


def _one_off(record: RunRecord) -> str:
    share = f" ({format_percent(record.rows_matched, record.rows_read)})" if record.rows_read else ""
    return (
        f"Read {_read(record)}: {record.rows_matched:,} matched{share}, "
        f"{_open(record)}, {record.rows_rejected:,} rejected. The proof holds."
    )


def _nightly(record: RunRecord) -> str:
    return (
        f"Run {record.run}, as of {record.as_of}, read {_read(record)}: "
        f"{record.rows_new:,} new, {record.rows_corrected:,} corrected, "
        f"{record.rows_redelivered + record.rows_outdated:,} delivered again, {record.rows_rejected:,} rejected.\n"
        f"It matched {format_count(record.rows_matched, 'row')}, opened {format_count(record.exceptions_new, 'exception')} "  # noqa: E501
        f"and closed {record.exceptions_closed:,}.\n"
        f"The store has {_open(record)}, and {format_count(record.rows_pending, 'pending row')}. The proof holds."
    )


def _read(record: RunRecord) -> str:
    return f"{format_count(record.rows_read, 'row')} in {record.duration_s:.2f} s"


def _open(record: RunRecord) -> str:
    return f"{format_count(record.exceptions_open, 'exception')} in {format_count(record.cases_open, 'case')}"


def _notes(record: RunRecord, job: Job) -> list[str]:
    skipped, rejected = ("skipped.parquet", "rejected.parquet")
    if job.state is not None:
        skipped, rejected = "`recon runs --json`", "the store's rejected table"
    notes = []
    for finding in record.diagnoses:
        notes.append(finding["message"] + (f" Try: {finding['setting']}" if finding["setting"] else ""))
    for side, feed in record.feeds.items():
        if feed.get("lines_skipped"):
            notes.append(f"{feed['lines_skipped']:,} line(s) of the {side} are not rows; {skipped} lists them.")
        if feed.get("rows_filtered"):
            notes.append(f"{feed['rows_filtered']:,} row(s) of the {side} were filtered out.")
    if record.rows_outdated:
        notes.append(
            f"{record.rows_outdated:,} row(s) were earlier versions of stored rows, and changed nothing. "
            "To go back to one, deliver it in a new export, or with a later watermark."
        )
    if record.rejected_open:
        notes.append(f"{record.rejected_open:,} row(s) could not be read; {rejected} gives the reasons.")
        if job.state is not None:
            notes[-1] += " Deliver them again; or mend the job, and touch any file that is to be read again."
    return notes + [f"Alert: {alert['message']}" for alert in record.alerts]


def _places(record: RunRecord, job: Job) -> list[str]:
    places = [] if job.state is None else [f"The store is in {job.state.path}"]
    if (path := job.output.path) is not None:
        # A URL may carry a password or a signature.
        places.append(
            "Tables are in the output's URL." if is_url(path) and {"@", "?"} & set(path) else f"Tables are in {path}"
        )
    if not any(alert["kind"] == "report" for alert in record.alerts):
        places += [f"The report is in {os.fspath(report)}" for report in job.output.reports]
    return places
