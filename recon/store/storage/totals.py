"""A store's running totals, so that neither the summary nor the proof has to read its history.

There are two sets, kept apart as in double entry: what the feeds have delivered, and where the rows are placed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import polars as pl

from recon.connectors.postgres_changes import Checksum
from recon.engine.totals import STATUS, Totals
from recon.errors import ReconError
from recon.parallel import parallel_map
from recon.schema import CURRENT, SIDE, SIDES, Dtypes, Side
from recon.store.storage.changeset import Changeset
from recon.store.storage.row_checksum import update_row_checksum
from recon.store.storage.schema import DIGEST, StoredTable, StoreSchema

# Each line of a database is one entry in one of these tables.
TIED_OUT: tuple[StoredTable, ...] = (*CURRENT, "unused")


@dataclass(frozen=True)
class RunningTotals:
    """Each side's totals are kept in its own dtypes, since the other's may not be known yet."""

    placed: Mapping[Side, Totals] = field(default_factory=dict)
    received: Mapping[Side, Totals] = field(default_factory=dict)
    checksums: Mapping[Side, Checksum] = field(default_factory=dict)  # Of the entries that came from a database.
    row_checksum: int | None = 0  # See `row_checksum.py`. Format 1 kept none, and the next run works it out.

    @classmethod
    def from_stored(cls, frames: Mapping[str, pl.DataFrame], schema: StoreSchema) -> "RunningTotals":
        placed, received = {}, {}
        for side in SIDES:
            labels = {"side": pl.lit(side), STATUS: pl.lit("received"), "outcome": pl.lit("received")}
            if f"{side} placed" in frames:
                frame = frames[f"{side} placed"].rename({"status": STATUS}).with_columns(side=labels["side"])
                placed[side] = Totals.from_frame(frame, _placed_columns(schema, side))
            if f"{side} delivered" in frames:
                frame = frames[f"{side} delivered"].with_columns(**labels, difference=0)
                received[side] = Totals.from_frame(frame, _received_columns(schema))
        lines = frames["checksums"].rows() if "checksums" in frames else []
        checksums = {side: Checksum(count, int(total)) for side, count, total in lines}
        return cls(placed, received, checksums, frames["row checksum"].item() if "row checksum" in frames else None)

    def to_stored(self) -> dict[str, pl.DataFrame]:
        """Return the frames by their stored names, which must never change, and nor must their columns."""
        frames = {}
        for side, totals in self.placed.items():
            lines_of_side = totals.frame.select(pl.exclude("side", STATUS), status=STATUS)
            # In a steady order, lines that have not changed cost the past next to nothing.
            frames[f"{side} placed"] = lines_of_side.sort(pl.struct(pl.exclude("rows", "amount", "difference")))
        for side, totals in self.received.items():
            frames[f"{side} delivered"] = totals.frame.select("currency", "rows", "amount")
        if self.checksums:
            lines = [(side, it.lines, Decimal(it.total)) for side, it in sorted(self.checksums.items())]
            columns = {"side": pl.String(), "lines": pl.Int64(), "total": pl.Decimal(38, 0)}
            frames["checksums"] = pl.DataFrame(lines, columns, orient="row")
        if self.row_checksum is not None:
            frames["row checksum"] = pl.DataFrame({"sum": [self.row_checksum]}, {"sum": pl.UInt64})
        return frames

    def after(self, changes: Changeset, schema: StoreSchema) -> "RunningTotals":
        """Return the totals with the rows of a changeset counted in and out."""
        moves = [(it, sign) for entries, sign in ((changes.added, 1), (changes.removed, -1)) for it in entries]
        placed = [(it.side, it.status, it.rows, sign) for it, sign in moves if it.status in CURRENT]
        received = [(side, "received", rows, sign) for side, rows, sign in changes.received if rows.height]

        def count(move: tuple[Side, Any, pl.DataFrame, int]) -> tuple[Side, Totals]:
            side, status, rows, sign = move
            if status == "received":
                rows, columns = rows.select("currency", "amount"), _received_columns(schema)
            else:
                columns = _placed_columns(schema, side)
            totals = Totals.count(rows.lazy().with_columns(side=pl.lit(side, SIDE)), status, columns)
            return side, totals if sign > 0 else -totals

        counted = parallel_map(count, [*placed, *received])
        checksums = dict(self.checksums)
        for (side, status, rows), sign in moves:
            if status in TIED_OUT and DIGEST in rows and rows[DIGEST].count():
                checksums[side] = checksums.get(side, Checksum()).plus(Checksum.of(rows[DIGEST]), sign)
        row_checksum = None if self.row_checksum is None else update_row_checksum(self.row_checksum, changes)
        return RunningTotals(
            _add(self.placed, counted[: len(placed)]),
            _add(self.received, counted[len(placed) :]),
            checksums,
            row_checksum,
        )

    def combine(self, schema: StoreSchema) -> Totals:
        """Return where the rows of both sides are placed."""
        summary = schema.output().columns("summary")
        sides = [Totals.from_frame(totals.frame, summary) for totals in self.placed.values() if totals.frame.height]
        return Totals(pl.concat(totals.frame for totals in (Totals.empty(summary), *sides)))

    def check_received(self) -> None:
        """Raise unless the store holds every valid row and all the money that the feeds have delivered."""
        held, given = (
            {line for totals in sides.values() for line in totals.by_currency().rows()}
            for sides in (self.placed, self.received)
        )
        if held != given:
            line = min(held ^ given, key=str)
            side, currency, rows, amount = line
            money = f"{amount} {currency}" if currency else str(amount)
            raise ReconError(
                f"The proof failed: what the {side} delivered is not what the store holds. "
                f"It {'holds' if line in held else 'was given'} {rows:,} rows for {money}."
            )


def _add(totals: Mapping[Side, Totals], changes: list[tuple[Side, Totals]]) -> dict[Side, Totals]:
    after = dict(totals)
    for side in {side for side, _ in changes}:
        before = [totals[side]] if side in totals and totals[side].frame.height else []  # An empty side may be retyped.
        after[side] = Totals.add_up([*before, *(change for its_side, change in changes if its_side == side)])
    return after


def _placed_columns(schema: StoreSchema, side: Side) -> Dtypes:
    own = {name: schema.rows[side][name] for name in schema.by if name != "currency"}
    return schema.output().columns("summary") | own


def _received_columns(schema: StoreSchema) -> Dtypes:
    return StoreSchema(schema.scale).output().columns("summary")
