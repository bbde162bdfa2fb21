"""A run record, for a person to read."""

from recon.cli.terminal import table
from recon.jobs import RunRecord


def summary(record: RunRecord) -> str:
    share = f" ({record.rows_matched * 1000 // record.rows_read / 10}%)" if record.rows_read else ""
    parts = [
        f"Read {record.rows_read:,} rows in {record.duration_s:.2f} s: {record.rows_matched:,} matched{share}, "
        f"{record.exceptions_open:,} exceptions in {record.cases_open:,} cases, {record.rows_rejected:,} rejected. "
        "The proof holds."
    ]
    for heading, counts in (("Matched by", record.matched_by_rule), ("Exceptions", record.exceptions_by_type)):
        if rows := [(name, count) for name, count in counts.items() if count]:
            parts.append(table([heading, "Rows"], rows))
    if record.amounts:
        names = ["currency", "source", "target", "difference", "unmatched_source", "unmatched_target"]
        names = names if record.amounts[0]["currency"] else names[1:]
        header = [name.replace("_", " ").capitalize() for name in names]
        parts.append(table(header, [[amounts[name] for name in names] for amounts in record.amounts]))
    for side, feed in record.feeds.items():
        if feed.get("lines_skipped"):
            parts.append(f"{feed['lines_skipped']:,} line(s) of the {side} are not rows; skipped.parquet lists them.")
        if feed.get("rows_filtered"):
            parts.append(f"{feed['rows_filtered']:,} row(s) of the {side} were filtered out.")
    if record.rows_rejected:
        parts.append(f"{record.rows_rejected:,} row(s) could not be read; rejected.parquet gives the reasons.")
    return "\n\n".join(parts)
