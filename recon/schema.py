"""The names and dtypes that every stage shares: sides, discrepancy types, statuses, tables and money."""

from collections.abc import Sequence
from typing import Any, Literal

import polars as pl

Side = Literal["source", "target"]
SIDES: tuple[Side, Side] = ("source", "target")
SIDE = pl.Enum(SIDES)
OTHER_SIDE: dict[Side, Side] = {"source": "target", "target": "source"}

# The discrepancy types, in the order of the cascade's phases.
TYPES = (
    "duplicate_in_source",
    "duplicate_in_target",
    "split_payment",
    "consolidated_payment",
    "amount_mismatch",
    "date_mismatch",
    "missing_in_target",
    "missing_in_source",
)
TYPE = pl.Enum(TYPES)
# No phase gives this one: `compare` does, to rows that a rule has found. Only its tables have it in their Enum.
FIELD_MISMATCH = "field_mismatch"
ALL_TYPES = (*TYPES, FIELD_MISMATCH)

# Where a row stands. The rows of a one-off run are matched, open or rejected; a store has the others too.
Status = Literal["matched", "pending", "open", "written_off", "accepted", "rejected", "replaced"]
UNDECIDED: tuple[Status, ...] = ("pending", "open")  # The rules may still match these rows.
DECIDED: tuple[Status, ...] = ("written_off", "accepted")  # A person has closed their case.
SET_ASIDE: tuple[Status, ...] = ("pending", *DECIDED)  # They are unmatched, but do not count as exceptions.
UNMATCHED: tuple[Status, ...] = (*UNDECIDED, *DECIDED)
VALID: tuple[Status, ...] = ("matched", *UNMATCHED)
CURRENT: tuple[Status, ...] = (*VALID, "rejected")
STATUSES: tuple[Status, ...] = (*CURRENT, "replaced")

MANUAL = "manual"  # The rule of a match that a person has made.
BOOKED = "booked_difference"  # The rule of a match that the books have completed, by booking its difference.
FIXED_RULES = (MANUAL, BOOKED)  # Their matches rest on a person's word, so no rule decides them again.

TableName = Literal["matches", "exceptions", "rejected", "summary"]
ROW_TABLES: tuple[TableName, ...] = ("matches", "exceptions", "rejected")
TABLES: tuple[TableName, ...] = (*ROW_TABLES, "summary")

Dtypes = dict[str, pl.DataType]
REJECTION: Dtypes = {"column": pl.String(), "value": pl.String(), "reason": pl.String()}
SKIPPED: Dtypes = {"file": pl.String(), "line": pl.Int64(), "text": pl.String()}  # A line that is not a row.

# What `result.source` and `result.target` add to the user's rows.
TAGS: Dtypes = {"recon_match_id": pl.Int64(), "recon_case_id": pl.Int64(), "recon_outcome": pl.String()}
KEPT = "keep:"  # Rows hold a column of a feed's `keep` under its name with this before it. Tables drop it.

# All feeds share one mapping, so that equal currencies have equal codes. The tables show them as text.
CURRENCY = pl.Categorical(pl.Categories("currency", namespace="recon"))
_CURRENCY_IN_USE = pl.Series([None], dtype=CURRENCY)  # Polars forgets a mapping when its last column goes.

# The columns of the matches that hold, in bits, the weights behind a `score`.
WEIGHTS = ("number_weight", "name_weight", "date_weight", "amount_weight")

PLACEHOLDERS = ("NOTPROVIDED", "NONREF", "N/A", "NULL")  # References that mean "none".
MAX_DECIMALS = 18
MAX_AMOUNT = 2**63 - 1  # In units of the scale. It is the same on either side of zero, so negating is safe.


class IfPresent(str):
    """The name of a column that is read from a feed only if the feed has it."""


def money(scale: int) -> pl.Decimal:
    """Return the dtype of amounts in tables, which is wide enough that a user's sums cannot overflow."""
    return pl.Decimal(38, scale)


def control_columns(scale: int) -> Dtypes:
    """Return the columns of a feed's controls. A table of both sides has `side` before them.

    `origin` is the file or the database table. `stated` is what it says and `found` is what was read; both are money,
    or else a count. `account`, `currency` and `line` are null where there is none.
    """
    return {
        **dict.fromkeys(("origin", "account", "currency", "kind"), pl.String()),
        **dict.fromkeys(("stated", "found"), money(scale)),
        "holds": pl.Boolean(),
        "line": pl.Int64(),
    }


def balance_columns(scale: int, by: Sequence[str]) -> Dtypes:
    """Return the columns that say where each statement starts and ends. The balances have the sign of the rows.

    | `basis`     | The balances                                                                  |
    | ----------- | ----------------------------------------------------------------------------- |
    | `statement` | are those of a bank's statement                                               |
    | `rows`      | are an export's, or one follows from the other and the rows                   |
    | `guess`     | are an export's, but nothing in it bears them out                             |
    | `given`     | are only an `opening`, from the feed's `opening_balance`, and have no `origin` |
    """
    return {
        **dict.fromkeys(("origin", "account", "currency", "number"), pl.String()),
        "line": pl.Int64(),
        **dict.fromkeys(("opening", "closing"), money(scale)),
        **dict.fromkeys(("first_day", "last_day"), pl.Date()),
        **dict.fromkeys(("basis", *(f"by {name}" for name in by)), pl.String()),
    }


def make_group_id(row: Any, is_target: Any) -> Any:
    """Name a match or a case after its first row, which makes the id unique across partitions and nights.

    Source row 7 gives 14, and target row 7 gives 15. The arguments may be arrays, Series or expressions.
    """
    return row * 2 + is_target


def as_money(units: pl.Expr, scale: int) -> pl.Expr:
    """Turn whole units of 10^-scale into a Decimal: at scale 4, 125000 becomes 12.5000."""
    return units.cast(pl.Int128).reinterpret(dtype=money(scale))
