"""The bytes of the `state` and `note` columns. They get their names only in the tables."""

import polars as pl

from recon.vocabulary import TYPES

OPEN = 0
FIRST_TYPE = 1  # The eight types follow, in the cascade's order.
LINKED = FIRST_TYPE + len(TYPES)  # Put into a case by a rule, and waiting for the cascade.
MATCHED_BEFORE = LINKED + 1
FIRST_RULE = MATCHED_BEFORE + 1  # The rules follow, in their order.
MOST_RULES = 200

# Where several apply to a row, the last one here is shown.
NOTES = (
    "no_subset",
    "already_matched",
    "counterpart_rejected",
    "sign_flipped",
    "currency_differs",
    "ambiguous",
    "limit_reached",
)
NOTE = pl.Enum(NOTES)


def type_state(name: str) -> int:
    return FIRST_TYPE + TYPES.index(name)
