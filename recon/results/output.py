"""Output that appears whole or not at all."""

import base64
import functools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from recon.errors import ReconError, first_line


def sink(table: pl.LazyFrame, path: Path, schema: Mapping[str, pl.DataType], group_rows: int = 50_000) -> None:
    """Write a table to be read back as `schema`; where that says text, the table may hold codes."""
    as_read = {"ARROW:schema": _serialized(tuple(schema.items()))}
    # LZ4 in small pieces takes half of zstd's time. Rows are in input order, where statistics would prune nothing.
    table.sink_parquet(
        path, compression="lz4", row_group_size=group_rows, data_page_size=2**17, statistics=False, metadata=as_read
    )


@functools.lru_cache(maxsize=32)
def _serialized(schema: tuple[tuple[str, pl.DataType], ...]) -> str:
    return base64.b64encode(pl.DataFrame(schema=schema).to_arrow().schema.serialize()).decode()


@contextmanager
def staged(folder: Path, names: Sequence[str], inputs: Iterable[str] = ()) -> Iterator[Path]:
    """A scratch folder whose files `names` move into `folder` if the block succeeds. Other files there stay."""
    _check_replaceable([folder / name for name in names], inputs)
    try:
        is_new = not folder.exists()
        home = folder.parent if is_new else folder  # A rename must stay within one file system.
        home.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".recon-", dir=home))
        try:
            (fresh := scratch / "new").mkdir()
            yield fresh
            if is_new:
                fresh.rename(folder)
            else:
                _replace_all(fresh, folder, names)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise ReconError(f"Cannot write to {folder}: {reason}. Earlier output is untouched.") from None


def _check_replaceable(outputs: list[Path], inputs: Iterable[str]) -> None:
    for output in filter(os.path.isdir, outputs):
        raise ReconError(f"{output} is a folder, so the output cannot take its name. Choose another place.")
    existing = set(map(_identity, outputs)) - {None}
    for path in inputs if existing else ():
        if _identity(path) in existing:
            raise ReconError(f"The output would overwrite the input {path}. Choose another place for it.")


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for all names of one file."""
    try:
        about = os.stat(path)
    except (OSError, ValueError):
        return None
    return about.st_dev, about.st_ino


def _replace_all(fresh: Path, folder: Path, names: Sequence[str]) -> None:
    """Every old file leaves before a new one arrives, so even a kill here cannot mix two runs."""
    moves = [(folder / name, fresh.parent / f"old-{name}") for name in names if os.path.lexists(folder / name)]
    moves += [(fresh / name, folder / name) for name in names if (fresh / name).exists()]
    done = []
    try:
        for origin, destination in moves:
            origin.rename(destination)
            done.append((origin, destination))
    except BaseException:
        for origin, destination in reversed(done):
            destination.rename(origin)
        raise
