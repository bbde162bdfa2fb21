"""Reads files that exist only as passing copies: the members of an archive, and a web page's tables as CSV."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from recon.connectors.base import Chunk, FileGroup, ReadOptions
from recon.errors import ReconError, translate_errors

Opener = Callable[[str, ReadOptions], list[FileGroup]]


class CopiedFiles(FileGroup):
    """Copies that have one schema. They are made afresh for each read, so the group can travel to another process."""

    def __init__(
        self, path: str, copies: Iterable[tuple[str, str]], like: FileGroup, open_copy: Opener, options: ReadOptions
    ) -> None:
        """`copies` gives the name that users know each by, and its path. `like` is one of them, opened."""
        super().__init__([path], like.schema)
        self.has_headers = like.has_headers
        self._copies, self._open_copy, self._options = copies, open_copy, options

    @property
    def name(self) -> str:
        return next(name for name, _ in self._copies)

    def chunks(self, columns: list[str] | None, rows: int | None, by_file: bool) -> Iterator[Chunk]:
        for name, path in self._copies:
            with naming_copy(name, path):
                for group in self._open_copy(path, self._options):
                    for chunk in group.chunks(columns, rows, by_file):
                        yield _rename(chunk, name)


@contextmanager
def naming_copy(name: str, path: str) -> Iterator[None]:
    """Within the block, errors speak of a copy by its name, and not by its path in a scratch folder."""
    try:
        with translate_errors(lambda reason: f"Cannot read {name}: {reason}"):
            yield
    except ReconError as error:
        raise ReconError(str(error).replace(path, name)) from None


def _rename(chunk: Chunk, name: str) -> Chunk:
    file = pl.lit(name).alias("file")
    stated = None if chunk.stated is None else chunk.stated.with_columns(file)
    return dataclasses.replace(chunk, files=[name], file=None, skipped=chunk.skipped.with_columns(file), stated=stated)
