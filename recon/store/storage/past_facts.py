"""What each commit has replaced among the catalogue's facts, from which those of any earlier commit follow.

A small fact is kept whole. A large frame, such as the totals of 20,000 accounts, mostly changes in few lines. It is
kept as a **patch**, which says for each line how far away its copy is in the frame that replaced it:

    replaced     new          patch
    A  10        A  10        null  null  0
    C  30        B  5         C     30    null
    D  40        C  35        null  null  1
                 D  40
"""

import io
import sqlite3
from collections.abc import Mapping

import polars as pl
from polars import col

from recon import tuning

_PATCH = b"patch"  # A patch is stored as these bytes, and then a Parquet file. They must never change.
_OFFSET = "recon_offset"  # Nor must this.
_PLACE = "recon_place"
_JSON = "facts"  # This is the one fact that is not a frame.
_NOT_KEPT = ("activity",)  # Only the next run's alerts read it, and all its lines change every day.


def replace_facts(db: sqlite3.Connection, facts: Mapping[str, bytes], commit: int) -> None:
    before = dict(db.execute("SELECT name, value FROM facts"))
    for name in {*before, *facts}.difference(_NOT_KEPT):
        old, new = before.get(name), facts.get(name)
        if old == new:
            continue
        # Now and then all are kept whole, so that no reader has to apply many patches.
        if (
            old
            and new
            and name != _JSON
            and len(old) >= tuning.PATCH_FROM_BYTES
            and commit % tuning.PATCH_CHAIN_COMMITS
        ):
            old = min(old, _make_patch(old, new), key=len)
        db.execute("INSERT INTO past_facts VALUES (?, ?, ?)", (name, commit, old))
    db.execute("DELETE FROM facts")
    db.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())


def read_facts(db: sqlite3.Connection, commit: int) -> dict[str, bytes]:
    """Return the facts as a commit left them. Each is what the next commit to change it replaced, or null if absent."""
    facts = dict(db.execute("SELECT name, value FROM facts"))
    for (name,) in db.execute("SELECT DISTINCT name FROM past_facts").fetchall():
        patches = []
        for (value,) in db.execute(
            "SELECT value FROM past_facts WHERE name = ? AND until > ? ORDER BY until", (name, commit)
        ):
            if value is None or not value.startswith(_PATCH):
                facts[name] = value
                break
            patches.append(value)
        if patches:
            frame = pl.read_parquet(facts[name])
            for patch in reversed(patches):
                frame = _apply_patch(patch, frame)
            facts[name] = to_bytes(frame)
    return {name: value for name, value in facts.items() if value is not None}


def to_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def _make_patch(old: bytes, new: bytes) -> bytes:
    """Return the patch that makes the `new` frame the `old` one. If their columns differ, return the old itself."""
    lines, new_lines = pl.read_parquet(old), pl.read_parquet(new)
    if lines.schema != new_lines.schema:
        return old
    places = new_lines.with_row_index(_PLACE).unique(lines.columns)
    found = lines.join(places, on=lines.columns, how="left", nulls_equal=True, maintain_order="left")
    offset = col(_PLACE).cast(pl.Int64) - pl.int_range(pl.len())
    patch = found.select(pl.when(col(_PLACE).is_null()).then(pl.exclude(_PLACE)), offset.alias(_OFFSET))
    return _PATCH + to_bytes(patch)


def _apply_patch(patch: bytes, new_lines: pl.DataFrame) -> pl.DataFrame:
    lines = pl.read_parquet(patch.removeprefix(_PATCH))
    # A line that has no copy is taken from the patch itself, which is put after the new lines.
    place = pl.int_range(pl.len()) + col(_OFFSET).fill_null(new_lines.height)
    return pl.concat([new_lines, lines.drop(_OFFSET)])[lines.select(place).to_series()]
