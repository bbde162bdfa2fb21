"""What the cascade knows about each key's rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recon.batch import Batch
from recon.batch.arrays import Ints, Mask
from recon.batch.state import OPEN

Operands = dict[str, NDArray[Any]]  # The columns that phases are written over.


class Couples(NamedTuple):
    """Source rows, each beside its target row."""

    source: Ints
    target: Ints


def counts(batch: Batch, is_open: Mask) -> Operands:
    """For each row: its side, its key's counts, and whether it repeats a matched row."""
    is_target = batch.is_target
    # Four tallies to a key: open sources, open targets, matched sources, matched targets.
    tally = np.zeros(4 * (int(batch.code[-1]) + 1 if len(batch) else 0), np.uint32)
    kind = is_target.view(np.uint8) + 2 * (~is_open).view(np.uint8)
    code = batch.code.astype(np.intp)
    np.add.at(tally, 4 * code + kind, np.uint32(1))
    # The cascade only tells none, one and several apart, so a byte holds a tally and a word holds all four.
    word = np.clip(tally, np.uint32(0), np.uint32(2)).astype(np.uint8).view("<u4").take(code)
    ns, nt, matched_sources, matched_targets = ((word >> shift).astype(np.uint8) for shift in (0, 8, 16, 24))
    ls, lt = ns + matched_sources, nt + matched_targets
    repeats = _repeats_a_match(batch, is_open, (ns + nt == 1) & (ls + lt > 1))
    return {"is_target": is_target, "ns": ns, "nt": nt, "ls": ls, "lt": lt, "repeats_a_match": repeats}


def _repeats_a_match(batch: Batch, is_open: Mask, has_one_open_row: Mask) -> Mask:
    """True on a key's only open row when a matched row of its side has its currency, amount and day."""
    repeats = np.zeros(len(batch), bool)
    lone = np.flatnonzero(has_one_open_row & is_open)
    if len(lone):
        matched = np.flatnonzero(has_one_open_row & ~is_open)
        lone = lone.take(np.searchsorted(batch.code.take(lone), batch.code.take(matched)))
        columns, ours, theirs = batch.columns, batch.position.take(lone), batch.position.take(matched)
        is_same = batch.is_target.take(lone) == batch.is_target.take(matched)
        for values in (columns.amount, columns.day, columns.currency):
            is_same &= values.take(ours) == values.take(theirs)
        repeats[lone[is_same]] = True
    return repeats


def couples(batch: Batch, rows: Operands, state: Ints) -> Couples:
    """The keys that have one source row and one target row, both still unclassified."""
    left = np.flatnonzero((state == OPEN) & (rows["ns"] == 1) & (rows["nt"] == 1))
    code = batch.code.take(left)
    first = np.flatnonzero(code[1:] == code[:-1])
    return Couples(left.take(first), left.take(first + 1))


def values_of(batch: Batch, couple: Couples) -> Operands:
    """For each couple: the source's amount, currency and day, and the target's."""
    values: Operands = {}
    for prefix, rows in zip(("", "target_"), couple, strict=True):
        position = batch.position.take(rows)
        values |= {prefix + name: getattr(batch.columns, name).take(position) for name in ("amount", "currency", "day")}
    return values
