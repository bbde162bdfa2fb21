"""The log of changes: what each run and decision did to each row, and so to its match or case.

Nothing is stored for it. A line of the log is an entry that a commit added, beside the entry of the same row that it
removed, which the `past` table keeps. Neither is ever edited, so the log only grows.
"""

import polars as pl
from polars import col

from recon.schema import CURRENT, DECIDED, SIDE, SIDES, Side, as_money
from recon.store.decisions.decision import ANNOTATING
from recon.store.storage.past import read_commits
from recon.store.storage.schema import PAST_STATUS, SINCE, UNTIL, StoredTable
from recon.store.storage.state import StoreState

_CONTENT = ("reference", "amount", "currency", "date")
_PLACE = ("status", "match_id", "rule", "case_id", "type", "case_type", "difference")


def scan_changes(state: StoreState, decisions: pl.DataFrame) -> pl.LazyFrame:
    """Return the whole log in order, each line with its run, its day and the decision that caused it, if one did."""
    commits = read_commits(state).with_columns(
        recon_first=pl.when(~col("is_run")).then(col("decisions").shift(fill_value=0) + 1)
    )
    # Decisions that were made together share a commit. A row belongs to the one that names its match or case.
    made = decisions.filter(~col("action").is_in(ANNOTATING))
    made = made.join_asof(commits.drop_nulls("recon_first"), left_on="decision", right_on="recon_first")
    made = made.group_by("commit", recon_group=pl.coalesce("match_id", "case_id")).agg(col("decision").max())
    group = pl.coalesce("match_id", "match_id_before", "case_id", "case_id_before")
    lines = scan_row_changes(state, 1).join(commits.lazy(), on="commit").with_columns(recon_group=group)
    lines = lines.join(made.lazy(), on=["commit", "recon_group"], how="left")
    rest = pl.exclude(*commits.columns, "decision", "recon_group")
    return lines.select("commit", "run", pl.coalesce("decision", "recon_first"), "day", "at", rest).sort(
        "commit", "side", "row"
    )


def scan_row_changes(state: StoreState, first_commit: int) -> pl.LazyFrame:
    """Return a line for each row that a commit changed, from `first_commit` up to the state's own, in no order."""
    return pl.concat([_scan_side(state, side, first_commit) for side in SIDES])


def _scan_side(state: StoreState, side: Side, first_commit: int) -> pl.LazyFrame:
    schema = state.schema.output()
    dtypes = {**schema.columns("matches"), **schema.columns("exceptions"), "status": pl.String(), "origin": pl.String()}
    dtypes |= state.schema.findings
    described = [name for name in ("description",) if name in dtypes]
    labels, compared = ["id", *schema.by, "origin"], [*_CONTENT, *described, *_PLACE]
    labels = [name for name in labels if name not in compared]

    def present(entries: pl.LazyFrame, status: pl.Expr, commit: str) -> pl.LazyFrame:
        values = {name: pl.selectors.by_name(name).as_expr() for name in entries.collect_schema()}
        values |= {"status": status, "amount": as_money(col("amount"), state.schema.scale)}
        columns = [values.get(name, pl.lit(None)).cast(dtypes[name]).alias(name) for name in (*labels, *compared)]
        is_logged = col(commit).is_between(first_commit, state.metadata.commit)
        return entries.filter(is_logged).select(col(commit).alias("commit"), "row", *columns)

    def scan(table: StoredTable, commit: str) -> pl.LazyFrame:
        stored = state.tables[side, table]
        return stored.scan([it for it in stored.segments if it.bounds_of(commit)[1] >= first_commit])

    added = [present(scan(status, SINCE), pl.lit(status), SINCE) for status in CURRENT]
    added.append(present(scan("past", SINCE), col(PAST_STATUS), SINCE))
    removed = present(scan("past", UNTIL), col(PAST_STATUS), UNTIL)
    lines = pl.concat(added).join(removed, on=["commit", "row"], how="full", coalesce=True, suffix="_before")
    lines = lines.with_columns(event=_name_event([*_CONTENT, *described])).drop_nulls("event")
    # A row that has left the books is shown as it last was.
    is_gone = col("status").is_null()
    shown = [pl.when(is_gone).then(f"{it}_before").otherwise(it).alias(it) for it in (*labels, *_CONTENT, *described)]
    before = [f"{name}_before" for name in ("status", "match_id", "rule", "case_id", "type", *_CONTENT)]
    return lines.select("commit", "event", pl.lit(side, SIDE).alias("side"), "row", *shown, *_PLACE, *before)


def _name_event(content: list[str]) -> pl.Expr:
    """Name what happened to a row. The first that fits counts, and a row of which nothing shown differs gets none."""

    def differs(*names: str) -> pl.Expr:
        return pl.any_horizontal(col(name).ne_missing(col(f"{name}_before")) for name in names)

    was, now = col("status_before"), col("status")
    events = {
        "added": was.is_null(),
        "withdrawn": now.is_null(),
        "corrected": differs(*content),
        "moved": (was == "matched") & (now == "matched") & differs("match_id", "rule"),
        "matched": (now == "matched") & differs("status"),
        "unmatched": (was == "matched") & differs("status"),
        "written_off": (now == "written_off") & differs("status"),
        "accepted": (now == "accepted") & differs("status"),
        "reopened": was.is_in(DECIDED) & differs("status"),
        "opened": (now == "open") & differs("status"),
        "reclassified": differs(*_PLACE),
    }
    return pl.coalesce(pl.when(condition).then(pl.lit(name)) for name, condition in events.items())
