"""Checks a whole store against its catalogue: every file, every row and the proof."""

import numpy as np
import polars as pl

from recon.errors import ReconError
from recon.parallel import parallel_map
from recon.schema import SIDES, Side
from recon.store.schema import ACCEPTED, CURRENT
from recon.store.state import StoreState
from recon.store.totals import Totals


def faults(snapshot: StoreState) -> list[str]:
    """What is wrong; nothing, for a sound store."""
    home, shelves = snapshot.home, snapshot.shelves
    found = [
        f"{snapshot.catalogue.path} is damaged: {said}."
        for (said,) in snapshot.catalogue.query("PRAGMA integrity_check")
        if said != "ok"
    ]
    files = [segment.file for shelf in shelves for segment in shelf.segments]
    found += [
        f"{fault}. Restore it from a backup." for fault in parallel_map(lambda f: f.fault(home, True), files) if fault
    ]
    if not found:
        found += _recount(snapshot) + [fault for side in SIDES for fault in _doubled(snapshot, side)]
    indexes = [span.file for shelf in shelves for span in shelf.spans]
    broken = [
        (file, fault) for file, fault in zip(indexes, parallel_map(lambda f: f.fault(home, True), indexes), strict=True)
    ]
    # A run may have merged an index away since the snapshot was taken.
    listed = {name for (name,) in snapshot.catalogue.query("SELECT file FROM spans")}
    advice = "It is only an index: once it is gone, the next run rebuilds it."
    return found + [f"{fault}. {advice}" for file, fault in broken if fault and file.name in listed]


def _recount(snapshot: StoreState) -> list[str]:
    kept, shape = snapshot.totals, snapshot.shape
    counted = Totals({name: frame for name, frame in kept.frames.items() if name.endswith("delivered")})
    for side in SIDES:
        for status in CURRENT:
            if (shelf := snapshot.shelf(side, status)).rows:
                counted.place(shape, side, status, shelf.scan(), 1)
    try:
        counted.prove(shape, {(side, s): snapshot.shelf(side, s).rows for side in SIDES for s in CURRENT})
    except ReconError as error:
        return [str(error)]
    if not counted.placed(shape).sort(pl.all()).equals(kept.placed(shape).sort(pl.all())):
        return ["The proof failed: the rows do not add up to the summary."]
    return []


def _doubled(snapshot: StoreState, side: Side) -> list[str]:
    """An id keeps its row number through corrections, so a number that is there twice is a row counted twice."""
    scans = [snapshot.shelf(side, status).scan().select("row") for status in ACCEPTED]
    rows = np.sort(pl.concat(scans).collect()["row"].to_numpy())
    twice = rows[1:][rows[1:] == rows[:-1]]
    return [f"The proof failed: row {twice[0]} of the {side} is in the store twice."] if len(twice) else []
