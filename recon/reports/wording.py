"""Puts recon's names and the log of decisions into the words that reports and explanations share."""

from collections.abc import Mapping

import polars as pl
from polars import col

TYPE_MEANINGS = {
    "duplicate_in_source": "several open source rows share a reference, or one repeats a matched row",
    "duplicate_in_target": "several open target rows share a reference, or one repeats a matched row",
    "split_payment": "one source row against several target rows",
    "consolidated_payment": "several source rows against one target row",
    "amount_mismatch": "one row on each side, with different amounts or currencies",
    "date_mismatch": "one row on each side, with the same amount on different days",
    "missing_in_target": "a source row with no target row left for it",
    "missing_in_source": "a target row with no source row left for it",
    "field_mismatch": "a rule would match the rows, but a compared field differs",
}
NOTE_MEANINGS = {  # The other notes speak for themselves.
    "already_matched": "Reference already matched",
    "counterpart_rejected": "The other side's row was rejected",
    "no_subset": "No set of rows adds up to it",
    "limit_reached": "Too many candidates to search",
    "ambiguous": "Several candidates fit",
}
RULE_WORDS = {  # These are the names that recon gives. A user's own names are shown as they are.
    "series": "Recurring payments",
    "exact": "Exact match",
    "date_window": "Dates a few days apart",
    "sum": "Parts that add up",
    "cited": "Number quoted in the text",
    "named": "Name found in the text",
    "cited_sum": "Parts, by a quoted number",
    "named_sum": "Parts, by a name",
    "unnamed_sum": "Parts, by amount and date",
    "manual": "By hand",
    "booked_difference": "Difference booked",
}
ACTION_WORDS = {
    "match": "Matched by hand",
    "undo": "Match undone",
    "write_off": "Written off",
    "accept": "Accepted",
    "reopen": "Reopened",
    "close": "Period closed",
    "reopen_period": "Period reopened",
    "assign": "Assigned",
    "note": "Noted",
}
CONTROL_WORDS = {
    "total": "Stated total",
    "count": "Stated number of rows",
    "opening_closing": "Opening and closing balance",
    "continuity": "Follows the statement before",
    "tie_out": "Agrees with the database",
    "not_empty": "Has rows",
}


def put_in_words(name: str, words: Mapping[str, str]) -> str:
    """Return the words for a name. One without any is spaced out, and keeps its capitals: `ACH_fee` is "ACH fee"."""
    return words.get(name) or name[:1].upper() + name[1:].replace("_", " ")


def flatten_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Give a store's decisions one plain value in each column, as a table for a reader needs."""
    return decisions.select(
        "decision",
        col("at").dt.replace_time_zone(None).dt.truncate("1s").alias("at_utc"),
        col("action", "who", "why", "case_id", "match_id"),
        col("source", "target").list.join(", "),
        col("references", "currency", "source_amount", "target_amount", "difference", "account", "owner"),
    )
