"""Checks a whole store against its catalogue: every file, every row and the proof."""

import numpy as np
import polars as pl

from recon.parallel import parallel_map
from recon.schema import SIDES, VALID, Side
from recon.store.state import StoreState
from recon.store.tables import StoreTables


def find_faults(state: StoreState) -> list[str]:
    """Say what is wrong with a store. For a sound one, that is nothing."""
    catalogue, tables = state.catalogue, state.tables.values()
    complaints = [said for (said,) in catalogue.query("PRAGMA integrity_check") if said != "ok"]
    faults = [f"{catalogue.path} is damaged: {complaint}." for complaint in complaints]
    segments = [segment.file for table in tables for segment in table.segments]
    damaged = parallel_map(lambda file: file.find_fault(catalogue.home, thorough=True), segments)
    faults += [f"{fault}. Restore it from a backup." for fault in damaged if fault]
    if not faults:
        stored = StoreTables(state)
        failures = [
            stored.audit().failure or stored.audit_rows().failure,
            *(_find_doubled_row(state, it) for it in SIDES),
        ]
        faults += filter(None, failures)

    indexes = [run.file for table in tables for run in table.index_files]
    damaged = parallel_map(lambda file: file.find_fault(catalogue.home, thorough=True), indexes)
    listed = {name for (name,) in catalogue.query("SELECT file FROM spans")}  # A run may have merged some away by now.
    advice = "It is only an index: once it is gone, the next run rebuilds it."
    return faults + [
        f"{fault}. {advice}" for file, fault in zip(indexes, damaged, strict=True) if fault and file.name in listed
    ]


def _find_doubled_row(state: StoreState, side: Side) -> str | None:
    """An id keeps its row number through corrections, so a number that is there twice is a row counted twice."""
    scans = [state.tables[side, status].scan().select("row") for status in VALID]
    rows = np.sort(pl.concat(scans).collect()["row"].to_numpy())
    twice = rows[1:][rows[1:] == rows[:-1]]
    return f"The proof failed: row {twice[0]} of the {side} is in the store twice." if len(twice) else None
