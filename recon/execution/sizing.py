"""Finds out whether feeds fit in memory, at next to no cost and without evaluating any query twice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from recon import tuning
from recon.connectors.base import Connector, Size, cast_columns
from recon.connectors.frames import Copy, Frame
from recon.execution.budget import Budget, Resources, peak_bytes
from recon.feeds.reader import Reader
from recon.lazy import stream_frames
from recon.matching.rule import Rule
from recon.parallel import parallel_map
from recon.scratch import ScratchFolder, save_copy
from recon.stages import count_done, timed_stage

_MAX_PEAK_PER_FILE_BYTE = 200  # This is ten times what compressed payments come to.
# A query is read in longer chunks where there is more room, since they make the later steps quicker. With this much
# room for each of its cells, which take about 25 bytes, a chunk fills a hundredth of the room.
_ROOM_PER_CHUNK_CELL = 2_500


@dataclass(frozen=True)
class Strategy:
    """How a run is to go. Its readers stand in for the ones that were sized, and can be read as often as needed."""

    readers: Sequence[Reader]
    sizes: Sequence[Size] | None  # Of each reader if the run must be partitioned, and None if it fits in memory.
    rows: int = 0  # About how many the readers have, or 0 if they are too few to be worth counting.


def are_plainly_small(connectors: Sequence[Connector], resources: Resources) -> bool:
    """Say whether these are files so small that they fit in memory together, without opening them."""
    lengths = [connector.bytes_on_disk() for connector in connectors]
    if None in lengths or resources.memory_limit or resources.has_workers:
        return False
    return sum(filter(None, lengths)) * _MAX_PEAK_PER_FILE_BYTE < Budget.measure(resources).room


def choose_strategy(
    readers: Sequence[Reader],
    rules: Sequence[Rule],
    resources: Resources,
    scratch: ScratchFolder,
    kept: Sequence[Sequence[str]] | None = None,
) -> Strategy:
    """Size the feeds, with the columns that each reader uses and those `kept`. Work for an executor never fits.

    | A feed that is                      | Is sized by                     | And then read from            |
    | ----------------------------------- | ------------------------------- | ----------------------------- |
    | Files                               | Their metadata, or a sample     | Those files                   |
    | A frame                             | Asking it                       | That frame; for workers, a copy |
    | A query, a stream or a database     | Reading it, until memory is full | Memory, or else a copy on disk |
    """
    if are_plainly_small([reader.connector for reader in readers], resources):
        return Strategy(readers, None)

    budget = Budget.measure(resources)
    room = 0 if resources.has_workers else budget.room
    peaks: list[int] = []  # Both sides add to this as they are read.

    def take_room(size: Size) -> bool:
        peaks.append(peak_bytes(size, rules))
        return sum(peaks) < room

    def size_up(reader: Reader, kept: Sequence[str]) -> tuple[Reader, Size]:
        connector, columns = reader.connector, reader.columns_to_read(kept)
        with reader.translate_errors():
            size = connector.estimate(columns)
            if size is not None and (connector.files() or not resources.has_workers):
                take_room(size)
                return reader, size
            schema = {name: reader.input_schema[name] for name in columns or reader.input_schema}
            chunk_rows = max(tuning.DRAW_CHUNK_ROWS, room // (_ROOM_PER_CHUNK_CELL * len(schema)))
            chunks = connector.coded_chunks(columns, chunk_rows, False, reader.coded)
            frames = (chunk.rows[list(schema)] for chunk in chunks)
            held = [pl.DataFrame(schema=schema)]
            for frame in frames:
                held.append(frame)
                count_done(frame.height)
                if not take_room(Size.of_frame(frame)):
                    break
            holder: Connector
            if sum(peaks) < room or (len(held) == 1 and not resources.has_workers):
                holder = Frame(pl.concat(held[1:] + list(frames) or held), connector.name)
            else:
                text = dict.fromkeys(reader.coded, pl.String())
                as_text = (cast_columns(it.lazy(), text).collect() for it in itertools.chain(_drain(held), frames))
                rows = stream_frames(schema, as_text)
                holder = Copy(save_copy(rows, scratch.path), connector.name)
            size = holder.estimate(None)
        assert size is not None
        return reader.with_connector(holder), size

    apply = parallel_map if budget.stream_slots > 1 else map  # Polars reads ahead in each query that is running.
    with timed_stage("read"):
        sized = list(apply(lambda pair: size_up(*pair), zip(readers, kept or [()] * len(readers), strict=True)))
    sizes = [size for _, size in sized]
    return Strategy([reader for reader, _ in sized], None if sum(peaks) < room else sizes, Size.total(sizes).rows)


def _drain(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the frames, letting go of each."""
    while frames:
        yield frames.pop(0)
