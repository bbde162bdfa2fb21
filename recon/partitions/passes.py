"""The engine's passes: one for each partition, and one for what rules that cross keys must see together."""

import dataclasses
import itertools
from pathlib import Path

import polars as pl

from recon.engine import Books, Layout, Outcome
from recon.partitions.budget import Budget
from recon.partitions.partition import Lot, Partition, frames_of, key_hashes
from recon.partitions.pieces import write_pieces
from recon.vocabulary import SIDES


def keyed_pass(partition: Partition, layout: Layout, folder: Path) -> tuple[Outcome, list[Lot]]:
    """The outcome of the keys that are final here, and the leftovers.

    Where a rule crosses keys, a key is final only if the rules before that one close it. Other keys are left
    over whole, matched rows and all, so that the last pass needs no state: it finds the same matches again.
    """
    books, rules = partition.load(), layout.settings.rules
    keyed = tuple(itertools.takewhile(lambda rule: rule.is_keyed, rules))
    if len(keyed) == len(rules):
        return Outcome(books, layout), []

    so_far = dataclasses.replace(layout, settings=dataclasses.replace(layout.settings, rules=keyed))
    unmatched = Outcome(books, so_far).table("exceptions", ["side", "row"]).collect()
    frames = frames_of(books)
    # If two keys share a hash, a closed one is left over too, which does no harm.
    hashes = [key_hashes(rows, layout.by) for rows in frames]
    open_keys = pl.concat(
        hashes[number].gather(frames[number]["row"].search_sorted(unmatched.filter(side=side)["row"]))
        for number, side in enumerate(SIDES)
    )
    is_left = [keys.is_in(open_keys.implode()) for keys in hashes]
    left = enumerate(map(pl.DataFrame.filter, frames, is_left))
    lots = [Lot(frame, piece) for frame, rows in left for piece in write_pieces(rows, [rows.height], folder).values()]
    closed = [rows.filter(~mask) for rows, mask in zip(frames, is_left, strict=True)]
    return Outcome(Books(closed[:2], closed[2:]), layout), lots


def gathered(leftovers: Partition, layout: Layout, budget: Budget) -> Outcome:
    rules = layout.settings.rules
    budget.check_crossing(next(rule for rule in rules if not rule.is_keyed), leftovers.size.under(rules))
    return Outcome(leftovers.load(), layout)
