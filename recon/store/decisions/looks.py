"""Remembers which rows a `Store` object has handed to its caller, and as of which run, for later decisions."""

import threading
from collections import deque
from collections.abc import Collection
from functools import partial

import polars as pl

from recon.schema import SIDES
from recon.store.decisions.decision import Decision

_MAX_LOOKS = 1_000  # Forgetting one is safe: a decision on rows that have ever changed is then refused.
_MAX_ROWS = 1_000_000
_NAMED = {"kind": pl.String(), "value": pl.String()}  # The kind is a side, `case_id` or `match_id`.


class Looks:
    """A row counts as seen once it has been collected with the column that a decision would name it by."""

    def __init__(self) -> None:
        self._looks: deque[tuple[int, pl.DataFrame]] = deque()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Looks, ()  # A store or a query that goes to another process has seen nothing there.

    def watch(self, rows: pl.LazyFrame, run: int) -> pl.LazyFrame:
        """Filters and selections pass through this step, so it sees no more than the caller is going to."""
        return rows.map_batches(
            partial(self.note, run=run),
            predicate_pushdown=True,
            projection_pushdown=True,
            slice_pushdown=True,
            streamable=True,
            validate_output_schema=False,
        )

    def note(self, rows: pl.DataFrame, run: int) -> pl.DataFrame:
        names = [name for name in ("case_id", "id", "side") if name in rows]
        seen = rows["match_id"].to_frame() if "match_id" in rows else rows[names]
        if seen.height and seen.columns != ["side"]:
            with self._lock:
                self._looks.append((run, seen))
                while (
                    len(self._looks) > _MAX_LOOKS or sum(it.height for _, it in self._looks) > _MAX_ROWS + seen.height
                ):
                    self._looks.popleft()
        return rows

    def find_runs(self, decisions: Collection[Decision]) -> list[int | None]:
        """Return for each decision the last run as of which all that it names has been seen, if all of it has."""
        named = [_list_named(decision) for decision in decisions]
        wanted = pl.DataFrame([it for each in named for it in each], _NAMED, orient="row").unique()
        last_run: dict[tuple[str, str], int] = {}
        for run, seen in sorted(self._looks.copy(), key=lambda look: look[0]):
            for kind in wanted["kind"].unique():
                column = "id" if kind in SIDES else kind
                if column in seen:
                    values = (seen.filter(side=kind) if kind in SIDES and "side" in seen else seen)[column]
                    found = wanted.filter(pl.col("value").is_in(values.cast(pl.String).implode()), kind=kind)
                    last_run |= dict.fromkeys(found.rows(), run)
        return [min(last_run[it] for it in each) if all(it in last_run for it in each) else None for each in named]


def _list_named(decision: Decision) -> list[tuple[str, str]]:
    if decision.action == "match":
        return [(side, str(id)) for side in SIDES for id in getattr(decision, side)]
    column = "match_id" if decision.action == "undo" else "case_id"
    return [(column, str(getattr(decision, column)))]
