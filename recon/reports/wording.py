"""What recon's names mean, for readers who have not met them."""

MEANINGS = {
    "duplicate_in_source": "several open source rows share a reference, or one repeats a matched row",
    "duplicate_in_target": "several open target rows share a reference, or one repeats a matched row",
    "split_payment": "one source row against several target rows",
    "consolidated_payment": "several source rows against one target row",
    "amount_mismatch": "one row on each side, with different amounts or currencies",
    "date_mismatch": "one row on each side, with the same amount on different days",
    "missing_in_target": "a source row with no target row left for it",
    "missing_in_source": "a target row with no source row left for it",
}
NOTES = {  # Those that do not speak for themselves.
    "already_matched": "Reference already matched",
    "counterpart_rejected": "The other side's row was rejected",
    "no_subset": "No set of rows adds up to it",
    "limit_reached": "Too many candidates to search",
    "ambiguous": "Several candidates fit",
}
