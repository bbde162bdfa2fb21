"""Finds the `by` scopes, such as merchants or accounts, that have gone silent on one side while the other goes on.

A scope that stops on both sides has most likely closed. That is news only in books where no other scope has done so.
Time is counted in the days on which the job has run, so that a job which is paused makes nothing silent.
"""

from datetime import date

import polars as pl
from polars import col

from recon.schema import SIDES

# A line for each scope and side. A store keeps these names, so they must never change.
ACTIVITY = {
    "scope": pl.String(),  # Its values, as JSON.
    "side": pl.String(),
    "day": pl.Date(),  # The last day that has been counted.
    "last_day": pl.Date(),  # When it last brought rows.
    "deliveries": pl.Int64(),  # On how many days it has.
    "span": pl.Int64(),  # The days from its first delivery to its last.
    "idle": pl.Int64(),  # The days since.
    "unanswered": pl.Int64(),  # Those of them on which the other side brought rows.
}
_COUNTS = ("deliveries", "span", "idle", "unanswered")
_GAPS_ALLOWED = 3
_RHYTHM_KNOWN_FROM_DELIVERIES = 3
_MAX_REGULAR_GAP = 1.5
_FORGOTTEN_AFTER_DAYS = 400  # A scope that has been idle for so long on both sides.


def note_deliveries(activity: pl.DataFrame, delivered: pl.DataFrame, day: date) -> pl.DataFrame:
    """Return the activity after a run that has brought rows of each `scope` and `side` in `delivered`."""
    scopes = pl.concat([activity.select("scope"), delivered.select("scope")]).unique()
    lines = scopes.join(pl.DataFrame({"side": SIDES}), how="cross").join(activity, on=["scope", "side"], how="left")
    lines = lines.join(delivered.with_columns(has_come=True), on=["scope", "side"], how="left")
    lines = lines.with_columns(col(_COUNTS).fill_null(0), col("has_come").fill_null(False))
    # A second run on one day counts only for what the first did not bring.
    delivers = col("has_come") & col("last_day").ne_missing(day)
    lines = lines.with_columns(col("idle") + col("day").ne_missing(day), delivers=delivers)
    is_heard = col("has_come") | col("last_day").eq_missing(day)
    lines = lines.with_columns(
        day=day,
        last_day=pl.when("delivers").then(pl.lit(day)).otherwise("last_day"),
        deliveries=col("deliveries") + col("delivers"),
        span=col("span") + pl.when("delivers", col("deliveries") > 0).then("idle").otherwise(0),
        idle=pl.when(is_heard).then(0).otherwise("idle"),
        unanswered=pl.when(is_heard).then(0).otherwise(col("unanswered") + col("delivers").any().over("scope")),
    )
    is_remembered = col("idle").min().over("scope") < _FORGOTTEN_AFTER_DAYS
    return lines.filter(is_remembered).select(*ACTIVITY).cast(pl.Schema(ACTIVITY)).sort("scope", "side")


def find_silent_scopes(activity: pl.DataFrame, day: date, max_silence_days: int) -> pl.DataFrame:
    """Return the lines of the sides that are overdue, on `day`.

    A side may leave `max_silence_days` of the other's deliveries unanswered, and more if it does not come daily:

    | It usually comes      | Its gap | By default, it is silent after |
    | --------------------- | ------- | ------------------------------ |
    | Every day             | 1       | 3 + 3 × 0 = 3 days             |
    | On five days of seven | 1.4     | 3 + 3 × 0.4 = 4 days           |
    | Once a week           | 7       | 3 + 3 × 6 = 21 days            |

    A few deliveries say little, so its gap is taken to be at least the usual one of its feed's scopes. One that has
    hardly begun is given twice the time.
    """
    own_gap = pl.when(col("deliveries") > 1).then(col("span") / (col("deliveries") - 1))
    is_known = col("deliveries") >= _RHYTHM_KNOWN_FROM_DELIVERIES
    usual_gap = own_gap.filter(is_known).quantile(0.25, "lower").over("side")
    allowed = max_silence_days + _GAPS_ALLOWED * (pl.max_horizontal(own_gap, usual_gap, 1) - 1)
    lines = activity.with_columns(allowed=pl.when(is_known).then(allowed).otherwise(2 * allowed))
    is_overdue = (col("unanswered") > col("allowed")) & (col("last_day") == day).any().over("scope")
    idle_on_both = col("idle").min().over("scope")
    has_just_stopped = (col("idle") == col("allowed").floor() + 1) & (col("idle") == idle_on_both)
    is_first_to_stop = is_known & (own_gap <= _MAX_REGULAR_GAP) & (col("idle") == idle_on_both.max())
    return lines.filter(is_overdue | has_just_stopped & is_first_to_stop).unique(
        "scope", keep="last", maintain_order=True
    )
