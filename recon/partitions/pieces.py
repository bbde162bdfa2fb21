"""Frames on disk between tasks. A task writes one file of many pieces, and others read one piece each."""

import io
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recon.batch.memory import in_one_chunk
from recon.partitions.budget import Size


class Piece(NamedTuple):
    path: str
    start: int
    length: int
    size: Size

    def read(self, columns: list[str] | None = None) -> pl.DataFrame:
        with open(self.path, "rb") as file:
            file.seek(self.start)
            return pl.read_ipc_stream(file.read(self.length), columns=columns)


def new_file(folder: Path, suffix: str) -> Path:
    """Every attempt at a task writes under a new name, so a worker that dies or lingers spoils nothing."""
    return folder / f"{uuid.uuid4().hex}.{suffix}"


def scan(paths: list[Path]) -> pl.LazyFrame:
    """Parquet files of the scratch folder, whose name may look like a glob or a Hive partition."""
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


def write_pieces(frames: Iterable[tuple[int, pl.DataFrame]], folder: Path) -> dict[int, Piece]:
    """Numbered frames as one file. Empty ones are left out."""
    path, pieces = str(new_file(folder, "pieces")), {}
    with open(path, "xb") as file:
        for number, frame in frames:
            if frame.height:
                # Text as plain offsets is smaller and quicker than as views.
                frame.write_ipc_stream(data := io.BytesIO(), compression="lz4", compat_level=pl.CompatLevel.oldest())
                pieces[number] = Piece(path, file.tell(), file.write(data.getbuffer()), Size.of(frame))
    return pieces


def cut(frame: pl.DataFrame, ends: Sequence[int]) -> Iterator[tuple[int, pl.DataFrame]]:
    for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > start:
            yield number, frame.slice(start, end - start)


def reordered(frame: pl.DataFrame, order: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([in_one_chunk(column).gather(order) for column in frame])


def remove_pieces(folder: Path) -> None:
    for path in folder.glob("*.pieces"):
        path.unlink()
