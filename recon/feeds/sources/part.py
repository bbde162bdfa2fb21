"""Neighbouring files of one format and layout, which are read in one go."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import polars as pl

from recon.feeds.chunk import Chunk


class Part(ABC):
    has_headers = False  # Whether its columns are named by a line that someone may have typed.

    def __init__(self, paths: list[str], schema: pl.Schema) -> None:
        self.paths, self.schema = paths, schema

    def absorbs(self, other: "Part") -> bool:
        """Take over the next part's files, if they can be read with these."""
        return False

    @abstractmethod
    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        """At least the `columns` named, about `rows` at a time or all at once. `by_file` asks for each row's file."""
