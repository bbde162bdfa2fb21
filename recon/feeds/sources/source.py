"""What a reader asks of any source of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from recon.errors import ReconError, first_line


class Source(ABC):
    name: str = ""  # For messages; never a secret.
    rows: int | None = None  # Where it is known without reading.
    has_plain_numbers = True  # Whether text such as 1.234 is always a database's plain number, never a thousand.

    @abstractmethod
    def scan(self) -> pl.LazyFrame:
        """The rows, in a repeatable order."""

    def scan_as_text(self) -> pl.LazyFrame:
        """The same, perhaps with text for Categoricals. While a scan has one, Polars holds every value ever read."""
        return self.scan()

    def schema(self) -> pl.Schema:
        """The columns, without reading rows."""
        return self.scan().collect_schema()

    def collect(self, columns: list[str] | None) -> pl.DataFrame:
        """The rows, with all columns or at least those named."""
        return (self.scan() if columns is None else self.scan().select(pl.selectors.by_name(columns))).collect()

    def rows_on_disk(self) -> float:
        """About how many rows it has, if it is typed files that can be read again a column at a time. Otherwise 0."""
        return 0

    def files(self) -> list[str]:
        """Those that it is known to read, so that no output takes their place."""
        return []

    def blame(self) -> str:
        """The name of the part that a failed read stumbled on."""
        return self.name

    @contextmanager
    def explained(self, side: str) -> Iterator[None]:
        """Within the block, a read that fails says what it failed on."""
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            part = self.blame()
            raise ReconError(f"Cannot read the {side}{f' ({part})' if part else ''}: {first_line(error)}") from None
