"""What a reader asks of any source of rows."""

from abc import ABC, abstractmethod

import polars as pl


class Source(ABC):
    name: str = ""  # For messages; never a secret.
    rows: int | None = None  # Where it is known without reading.
    has_plain_numbers = True  # Whether text such as 1.234 is always a database's plain number, never a thousand.

    @abstractmethod
    def scan(self) -> pl.LazyFrame:
        """The rows, in a repeatable order."""

    def schema(self) -> pl.Schema:
        """The columns, without reading rows."""
        return self.scan().collect_schema()

    def collect(self, columns: list[str] | None) -> pl.DataFrame:
        """The rows, with all columns or at least those named."""
        return (self.scan() if columns is None else self.scan().select(columns)).collect()

    def blame(self) -> str:
        """The name of the part that a failed read stumbled on."""
        return self.name
