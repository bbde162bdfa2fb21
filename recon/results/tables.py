"""The finished tables of a run, wherever they are held."""

from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl

from recon.engine import Outcome
from recon.engine.layout import Table
from recon.plan import Plan, books_of, read
from recon.vocabulary import SIDES, Side


class Tables(Protocol):
    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        """A table, with all its columns or those named."""

    def input(self, side: Side) -> pl.LazyFrame:
        """The caller's rows, as they were read."""

    def details(self, side: Side) -> dict[str, Any]:
        """How the side was read, for the run record."""

    def prove(self) -> None:
        """Raise unless the proof holds."""


class InMemory:
    """Reads both sides once, and runs the engine on that snapshot."""

    def __init__(self, plan: Plan, keep_input: bool) -> None:
        self._readings = read(plan.readers, keep_input)
        self._outcome = Outcome(books_of(self._readings), plan.layout)

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._outcome.table(name, columns)

    def input(self, side: Side) -> pl.LazyFrame:
        rows = self._readings[SIDES.index(side)].input
        assert rows is not None, "Only runs that keep their input offer it."
        return rows.lazy()

    def details(self, side: Side) -> dict[str, Any]:
        return self._readings[SIDES.index(side)].details

    def prove(self) -> None:
        self._outcome.prove([reading.rows for reading in self._readings])
