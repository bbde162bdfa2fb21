"""A table as a folder of Parquet files, which Polars, Arrow, DuckDB and Spark read as they would one file."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recon.errors import LIBRARY_ERRORS
from recon.schema import Side

_PART_FILE = re.compile(r"(source|target)-[0-9]{12,}-[0-9a-f]{16}\.parquet")


@dataclass(frozen=True)
class Part:
    """Some rows of a table. Two parts of one `side`, `start` and `version` have the same rows and columns."""

    side: Side
    start: int
    version: bytes
    scan: Callable[[], pl.LazyFrame]

    def name_file(self, compression: str) -> str:
        """The names sort in the order of the table's rows."""
        digest = hashlib.sha256(self.version + compression.encode()).hexdigest()
        return f"{self.side}-{self.start:012}-{digest[:16]}.parquet"


def holds_only_parts(folder: Path) -> bool:
    """Say whether this is a folder that recon has filled. File managers leave hidden files, which do not count."""
    if not folder.is_dir() or folder.is_symlink():
        return False
    return all(_PART_FILE.fullmatch(name) or name.startswith(".") for name in os.listdir(folder))


def reuse_part(written: Path, destination: Path) -> bool:
    """Give a part that an earlier run wrote a second name. Say whether there was one, and it is whole."""
    try:
        pl.read_parquet_metadata(written)
    except LIBRARY_ERRORS:
        return False
    try:
        os.link(written, destination)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(written, destination)
    return True
