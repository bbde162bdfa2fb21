"""A flow's tables for a database. From stores, the trace is sent only where a change in some leg may have moved it."""

import dataclasses
import json
from collections.abc import Sequence
from functools import partial

import polars as pl
from polars import col

from recon.flows.tables import FlowTables
from recon.results.exports import Changes, Export
from recon.results.tables import Tables
from recon.schema import ROW_TABLES
from recon.store.export import Journal, list_exports
from recon.store.tables import StoreTables


def list_flow_exports(tables: FlowTables) -> list[Export]:
    """Return each leg's tables, with its name before theirs, and the trace."""
    legs = [export for name, leg in tables.legs.items() for export in list_exports(leg, f"{name}_")]
    trace = Export.from_frame("trace", tables.trace)
    if journals := [Journal(leg.state) for leg in tables.legs.values() if isinstance(leg, StoreTables)]:
        # The trace has the names of feeds and legs in it, so a position holds only under the same route.
        position = json.dumps([tables.route.to_json(), *(journal.position for journal in journals)])
        find_changes = partial(_find_trace_changes, tables, journals)
        trace = dataclasses.replace(trace, key=["row"], position=position, find_changes=find_changes)
    return [*legs, trace]


def _find_trace_changes(tables: FlowTables, journals: Sequence[Journal], position: str) -> Changes | None:
    route, *positions = json.loads(position)
    if route != tables.route.to_json():
        return None
    changed = []
    for journal, since in zip(journals, positions, strict=True):
        if (entries := journal.select_changed(since)) is None:
            return None
        changed.append(entries)
    rows = _find_touched_rows(tables, changed)
    added = tables.trace.filter(col("row").is_in(rows.implode())).collect_batches() if len(rows) else ()
    return Changes(rows.to_frame(), added, tables.first_leg.rows_read["source"])


def _find_touched_rows(tables: FlowTables, changed: Sequence[Tables]) -> pl.Series:
    """Go back from the last leg, to the first feed's rows whose money is in any of the entries that have changed.

    A source row is touched if it has changed itself, or if a row of its match has. It is also touched if its match
    has a target row that is touched in the next leg, or that may now be linked to another row there. In the last
    leg, it is touched if a return of its money may have come or gone.
    """
    rows = pl.Series("row", dtype=pl.Int64)
    for number, leg in reversed(list(enumerate(tables.legs.values()))):
        matches, ids = leg.table("matches"), [changed[number].table("matches", ["match_id"])]
        if number < len(tables.links):
            link = tables.links[number]
            targets = pl.concat([link.backward(rows), link.find_namesakes(changed[number], changed[number + 1])])
            ids.append(matches.filter(col("row").is_in(targets.implode()), side="target").select("match_id"))
        else:
            ids.append(_find_matches_with_returns(leg, changed[number]).lazy())
        touched_matches = pl.concat(ids).unique().collect().to_series()
        parts = [changed[number].table(name) for name in ROW_TABLES]
        parts.append(matches.filter(col("match_id").is_in(touched_matches.implode())))
        rows = pl.concat(part.filter(side="source").select("row") for part in parts).unique().collect().to_series()
    return rows


def _find_matches_with_returns(leg: Tables, changed: Tables) -> pl.DataFrame:
    """Return the `match_id`s under the keys that have, or have lost, an unmatched target row beside a change."""
    now, in_change = (it.table("exceptions").filter(side="target").select("key") for it in (leg, changed))
    matched = changed.table("matches").filter(side="target").select(leg.key())
    keys = pl.concat([in_change, matched.join(now, on="key", how="semi")]).drop_nulls().unique().collect()
    return leg.find_rows("key", keys["key"])["matches"].select("match_id")
