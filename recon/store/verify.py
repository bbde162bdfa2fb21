"""Checks a whole store against its catalogue: every file, every row and the proof."""

from pathlib import Path

import numpy as np
import polars as pl

from recon.connectors.postgres_changes import Checksum
from recon.parallel import parallel_map
from recon.schema import SIDES, VALID, Side
from recon.stages import count_done, untimed_stage
from recon.store.intake.tie_out import sum_digests
from recon.store.periods.verifying import find_broken_closes
from recon.store.storage.catalogue import forget_checksums
from recon.store.storage.past import PastState
from recon.store.storage.segments import Segment
from recon.store.storage.state import StoreState
from recon.store.tables import StoreTables


def find_faults(state: StoreState) -> list[str]:
    """Say what is wrong with a store. For a sound one, that is nothing."""
    forget_checksums()
    catalogue, tables = state.catalogue, state.tables.values()
    complaints = [said for (said,) in catalogue.query("PRAGMA integrity_check") if said != "ok"]
    faults = [f"{catalogue.path} is damaged: {complaint}." for complaint in complaints]
    segments = [segment for table in tables for segment in table.segments]
    with untimed_stage("check files", sum(segment.rows for segment in segments)):
        damaged = parallel_map(lambda segment: _check_segment(segment, catalogue.home), segments)
    faults += [f"{fault}. Restore it from a backup." for fault in damaged if fault]
    if not faults:
        with untimed_stage("prove", sum(segment.live for segment in segments)):
            stored = StoreTables(state)
            failures = [
                stored.audit().failure or stored.audit_rows().failure,
                *(find(state, side) for find in (_find_doubled_row, _find_wrong_checksum) for side in SIDES),
                *find_broken_closes(state),
            ]
        faults += filter(None, failures)

    indexes = [run.file for table in tables for run in table.index_files]
    damaged = parallel_map(lambda file: file.find_fault(catalogue.home, thorough=True), indexes)
    listed = {name for (name,) in catalogue.query("SELECT file FROM spans")}  # A run may have merged some away by now.
    advice = "It is only an index: delete it, and the next run rebuilds it."
    return faults + [
        f"{fault}. {advice}" for file, fault in zip(indexes, damaged, strict=True) if fault and file.name in listed
    ]


def _check_segment(segment: Segment, home: Path) -> str | None:
    fault = segment.file.find_fault(home, thorough=True)
    count_done(segment.rows)
    return fault


def _find_doubled_row(state: StoreState, side: Side) -> str | None:
    """An id keeps its row number through corrections, so a number that is there twice is a row counted twice."""
    scans = [state.scan(side, status).select("row") for status in VALID]
    rows = np.sort(pl.concat(scans).collect()["row"].to_numpy())
    twice = rows[1:][rows[1:] == rows[:-1]]
    return f"The proof failed: row {twice[0]} of the {side} is in the store twice." if len(twice) else None


def _find_wrong_checksum(state: StoreState, side: Side) -> str | None:
    """A tie-out compares the database with a running sum, which must be that of the entries themselves."""
    if side not in state.totals.checksums or isinstance(state, PastState):  # The past keeps no unused lines.
        return None
    counted = Checksum(*map(int, sum_digests(state, side).select("lines", "total").sum().row(0)))
    if counted == state.totals.checksums[side]:
        return None
    return f"The proof failed: the rows of the {side} do not add up to the checksum that its database was held against."
