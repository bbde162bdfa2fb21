"""Words the record of a run, as `recon run` prints it."""

import textwrap
from dataclasses import replace

from recon.display import escape_controls, format_count, format_label, format_percent, format_table
from recon.flows.record import FlowRecord
from recon.flows.wording import format_stages
from recon.jobs.flow_job import FlowJob
from recon.jobs.job import Job
from recon.monitoring.record import RunRecord
from recon.paths import redact_url
from recon.results.controls import describe_completeness

_MAX_DECISIONS_NAMED = 10


def format_summary(record: RunRecord, job: Job | FlowJob) -> str:
    """Say what a run did: any failed control, the headline, the counts, what needs attention, and the output."""
    has_store = job.state is not None
    paragraphs = [escape_controls(record.control_failure or "")]
    if isinstance(job, FlowJob) and isinstance(record, FlowRecord):
        for name, leg in record.legs.items():
            body = "\n\n".join(filter(None, _list_paragraphs(replace(leg, alerts=[]), has_store)))
            paragraphs += [escape_controls(job.flow.route.describe_leg(name)), textwrap.indent(body, "  ")]
        paragraphs += [format_stages(record.stages), "\n".join(map(escape_controls, _list_alerts(record)))]
    else:
        paragraphs += _list_paragraphs(record, has_store)
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(map(escape_controls, _list_outputs(record, job)))]))


def _list_paragraphs(record: RunRecord, has_store: bool) -> list[str]:
    return [
        _format_nightly_headline(record) if has_store else _format_one_off_headline(record),
        _format_claims(record),
        _format_row_counts("Matched by", record.matched_by_rule),
        _format_row_counts("Exceptions", record.exceptions_by_type),
        _format_amounts(record),
        "\n".join(map(escape_controls, _list_notes(record, has_store))),
    ]


def _format_one_off_headline(record: RunRecord) -> str:
    percent = f" ({format_percent(record.rows_matched, record.rows_read)})" if record.rows_read else ""
    return (
        f"Read {_format_rows_read(record)}: {record.rows_matched:,} matched{percent}, "
        f"{_format_open_exceptions(record)}, {record.rows_rejected:,} rejected. The proof holds."
    )


def _format_nightly_headline(record: RunRecord) -> str:
    withdrew = f"withdrew {format_count(record.rows_withdrawn, 'row')}, " if record.rows_withdrawn else ""
    return (
        f"Run {record.run}, as of {record.as_of}, read {_format_rows_read(record)}: "
        f"{record.rows_new:,} new, {record.rows_corrected:,} corrected, "
        f"{record.rows_redelivered + record.rows_outdated:,} delivered again, {record.rows_rejected:,} rejected.\n"
        f"It {withdrew}matched {format_count(record.rows_matched, 'row')}, "
        f"opened {format_count(record.exceptions_new, 'exception')} and closed {record.exceptions_closed:,}.\n"
        f"The store has {_format_open_exceptions(record)}, and {format_count(record.rows_pending, 'pending row')}. "
        "The proof holds."
    )


def _format_claims(record: RunRecord) -> str:
    """Keep apart the three things that a run can say, so that the first is not taken for the others."""
    left = [
        (record.cases_open, "open case"),
        (record.rows_pending, "pending row"),
        (record.rejected_open, "rejected row"),
    ]
    still_open = ", ".join(format_count(*it) for it in left if it[0])
    return (
        "Accounted for  yes, every row that was read is in one table\n"
        f"Complete       {describe_completeness(record.controls)}\n"
        f"Reconciled     {'yes, nothing is open' if record.reconciled else f'no, {still_open}'}"
    )


def _format_rows_read(record: RunRecord) -> str:
    return f"{format_count(record.rows_read, 'row')} in {record.duration_s:.2f} s"


def _format_open_exceptions(record: RunRecord) -> str:
    return f"{format_count(record.exceptions_open, 'exception')} in {format_count(record.cases_open, 'case')}"


def _format_row_counts(heading: str, counts: dict[str, int]) -> str:
    rows = [(name, count) for name, count in counts.items() if count]
    return format_table([heading, "Rows"], rows) if rows else ""


def _format_amounts(record: RunRecord) -> str:
    if not record.amounts:
        return ""
    names = ["source", "target", "difference", "unmatched_source", "unmatched_target"]
    if record.amounts[0]["currency"]:
        names = ["currency", *names]
    rows = [[amounts[name] for name in names] for amounts in record.amounts]
    return format_table([format_label(name) for name in names], rows)


def _describe_ended_decisions(record: RunRecord) -> list[str]:
    notes = []
    for it in record.decisions_ended[:_MAX_DECISIONS_NAMED]:
        made = f"match {it['match_id']}" if it["action"] == "match" else f"{it['action']} of case {it['case_id']}"
        about = ": ".join(filter(None, [made, it["references"], it["why"]]))
        notes.append(
            f"Decision {it['decision']} ({about}) has ended, because one of its rows was corrected or withdrawn. "
            "If it still applies, make it again."
        )
    if (more := len(record.decisions_ended) - len(notes)) > 0:
        notes.append(f"{more:,} more decision(s) have ended; `recon runs --json` lists them.")
    return notes


def _list_notes(record: RunRecord, has_store: bool) -> list[str]:
    """List the findings, the lines and rows that took no part, and the alerts."""
    notes = _describe_ended_decisions(record)
    for finding in record.diagnoses:
        notes.append(finding["message"] + (f" Try: {finding['setting']}" if finding["setting"] else ""))
    for side, feed in record.feeds.items():
        if feed.get("lines_skipped"):
            listing = "`recon runs --json`" if has_store else "skipped.parquet"
            notes.append(f"{feed['lines_skipped']:,} line(s) of the {side} are not rows; {listing} lists them.")
        if feed.get("files_passed_over"):
            notes.append(
                f"Not read as part of the {side}, because of the name: {', '.join(feed['files_passed_over'])}."
            )
        if feed.get("tied_out") and feed["tied_out"]["run"] != record.run:
            last = feed["tied_out"]
            notes.append(f"The {side} was last tied out with its database in run {last['run']}, as of {last['as_of']}.")
        if feed.get("rows_filtered"):
            notes.append(f"{feed['rows_filtered']:,} row(s) of the {side} were filtered out.")
    if record.as_of_given and record.as_of_given != record.as_of:
        notes.append(
            f"A store's day never goes back, so this run is as of {record.as_of}, not {record.as_of_given}. "
            f"To see the books as they were, use `recon report --at {record.as_of_given}`."
        )
    if record.rows_outdated:
        notes.append(
            f"{record.rows_outdated:,} row(s) were earlier versions of stored rows, and changed nothing. "
            "To go back to one, deliver it in a new export, or with a later watermark."
        )
    if record.rejected_open and has_store:
        notes.append(
            f"{record.rejected_open:,} row(s) could not be read; the store's rejected table gives the reasons. "
            "Deliver them again; or mend the job, and touch any file that is to be read again."
        )
    elif record.rejected_open:
        notes.append(f"{record.rejected_open:,} row(s) could not be read; rejected.parquet gives the reasons.")
    if record.control_failure:
        notes.append(f"{'`store.controls`' if has_store else 'controls.parquet'} lists every control.")
    return notes + _list_alerts(record)


def _list_alerts(record: RunRecord) -> list[str]:
    return [f"Alert: {alert['message']}" for alert in record.alerts if alert["kind"] != "control"]


def _list_outputs(record: RunRecord, job: Job | FlowJob) -> list[str]:
    lines = []
    if job.state is not None:
        lines.append(f"The store is in {job.state.path}")
    if not any(alert["kind"] == "output" for alert in record.alerts):
        lines += [f"Tables are in {redact_url(it)}" for it in (job.output.path, job.output.uri) if it is not None]
    has_report_failed = any(alert["kind"] == "report" for alert in record.alerts)
    if not has_report_failed:
        lines += [f"The report is in {redact_url(path)}" for path in job.output.reports]
    return lines
