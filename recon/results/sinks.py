"""The one way out: writes `Tables` to a folder or an object store, whole or not at all."""

import functools
import json
import operator
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from recon.errors import LIBRARY_ERRORS, ReconError, first_line, translate_errors
from recon.options import validate_options
from recon.parallel import parallel_map
from recon.paths import check_apart, hide_secrets, is_url, normalize_location, redact_url
from recon.results.controls import balances_to_json
from recon.results.parquet import (
    BALANCES_KEY,
    CONFIG_KEY,
    DEFAULT_COMPRESSION,
    LEARNT_KEY,
    RUN_KEY,
    TABLE_KEY,
    Compression,
    write_parquet,
)
from recon.results.parts import Part, holds_only_parts, reuse_part
from recon.results.tables import Tables
from recon.schema import SIDES
from recon.scratch import ScratchFolder
from recon.stages import timed_stage

# The largest comes first, since it is the likeliest to fail.
# The summary comes last, and so says that a run is complete.
# Each has a column by which it can be told from a user's file of the same name.
_OWN_COLUMN = {
    "matches": "match_id",
    "exceptions": "case_type",
    "cases": "source_rows",
    "rejected": "reason",
    "skipped": "line",
    "controls": "holds",
    "summary": "outcome",
}
_FILE_NAMES = [f"{name}.parquet" for name in _OWN_COLUMN]


@dataclass(frozen=True)
class ParquetSink:
    """A folder or an object-store URL that takes each table as `NAME.parquet`."""

    path: str
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    compression: Compression = DEFAULT_COMPRESSION

    def __post_init__(self) -> None:
        validate_options(self)
        object.__setattr__(self, "path", normalize_location(self.path))

    @property
    def files(self) -> dict[str, str]:
        """The place of each table."""
        separator = "/" if is_url(self.path) else os.sep
        return {name: f"{(self.path or os.curdir).rstrip(separator)}{separator}{name}.parquet" for name in _OWN_COLUMN}

    @contextmanager
    def open(self, inputs: Iterable[str]) -> Iterator[Callable[[Tables], None]]:
        """Check the place, and give a function that proves and writes tables. `inputs` are files that the run reads.

        In a folder, the files take their names only when the block ends well. An object store cannot wait like that.
        """
        self.check_place(inputs)
        if is_url(self.path):
            yield self._upload
            return
        with publish_together(Path(self.path), _FILE_NAMES) as scratch:
            yield lambda tables: self._write_folder(tables, scratch)

    def check_place(self, inputs: Iterable[str]) -> None:
        """Raise if the output would overwrite an input or, on a local disk, anything else that is not recon's."""
        check_apart(list(self.files.values()), inputs)
        if not is_url(self.path):
            with translate_write_errors(self.path):
                _check_names_are_free(Path(self.path), _FILE_NAMES)
            self._check_replaceable()

    def update(self, tables: Tables, match_parts: Sequence[Part]) -> None:
        """Write a store's tables to a place that has been checked. A folder gets only the parts that it lacks.

        An object store cannot swap several parts at once, so there the matches are one object, like the other tables.
        """
        if is_url(self.path):
            self._upload(tables)
            return
        with publish_together(Path(self.path), _FILE_NAMES) as scratch:
            self._write_folder(tables, scratch, match_parts)

    def _write_parts(self, parts: Sequence[Part], folder: Path) -> None:
        folder.mkdir()
        for part in parts:
            path = folder / part.name_file(self.compression)
            if not reuse_part(Path(self.path, folder.name, path.name), path):
                rows, metadata = part.scan(), {TABLE_KEY: folder.stem}
                write_parquet(rows, path, rows.collect_schema(), compression=self.compression, metadata=metadata)

    def _write_folder(self, tables: Tables, folder: Path, match_parts: Sequence[Part] = ()) -> None:
        def write(name: str) -> None:
            path = folder / f"{name}.parquet"
            if name == "skipped" and tables.skipped.is_empty():
                return
            if name == "matches" and match_parts:
                self._write_parts(match_parts, path)
            elif not (self.compression == DEFAULT_COMPRESSION and tables.copy_finished_file(name, path)):
                self._write_table(tables, name, path)

        with timed_stage("write"), translate_write_errors(self.path):
            # The proof overlaps with writing the matches. Nothing is published until it holds.
            steps: list[Callable[[], None]] = [tables.prove, *(functools.partial(write, name) for name in _OWN_COLUMN)]
            parallel_map(operator.call, steps)

    def _upload(self, tables: Tables) -> None:
        """Write the tables one by one. Even an empty `skipped` goes, since Polars cannot remove an earlier one."""
        tables.prove()
        run, done = {RUN_KEY: uuid.uuid4().hex}, list[str]()
        with timed_stage("upload"):
            self._check_replaceable()
            for name, url in self.files.items():
                try:
                    self._write_table(tables, name, url, run)
                except Exception as error:  # Each cloud's credential library has errors of its own.
                    reason = hide_secrets(first_line(error), self.path, self.storage_options)
                    state = (
                        f"Only {', '.join(done)} were replaced; run again" if done else "Earlier output is untouched"
                    )
                    raise ReconError(f"Cannot write to {redact_url(self.path)}: {reason}. {state}.") from None
                done.append(f"{name}.parquet")

    def _write_table(self, tables: Tables, name: str, path: Path | str, marks: Mapping[str, str] | None = None) -> None:
        metadata = {TABLE_KEY: name, **(marks or {})}
        if name == "summary" and tables.config is not None:
            metadata[CONFIG_KEY] = tables.config.to_json()
        if name == "summary" and tables.learnt is not None:
            metadata[LEARNT_KEY] = json.dumps(tables.learnt.to_stored())
        if name == "controls":
            metadata[BALANCES_KEY] = balances_to_json({side: tables.stated_balances(side) for side in SIDES})
        rows, schema = tables.table_to_write(name)
        write_parquet(
            rows, path, schema, compression=self.compression, metadata=metadata, storage_options=self.storage_options
        )

    def _check_replaceable(self) -> None:
        """Raise unless every file that is in the way is recon's own. Any other may be what a LazyFrame scans.

        | The file in the way                          | Is replaced                                            |
        | -------------------------------------------- | ------------------------------------------------------ |
        | Is marked: its metadata has a key of recon's | Always                                                 |
        | Is too damaged to tell                       | If it stands beside a marked file                      |
        | Is unmarked, and has its table's columns     | If the summary is of release 0.1, which marked no more |
        | Has other columns                            | Never                                                  |
        """
        options = dict(self.storage_options) if self.storage_options and is_url(self.path) else None
        marks: dict[str, set[str]] = {}
        damaged, lookalikes, foreign = list[str](), list[str](), list[str]()
        for name, path in self.files.items():
            if not is_url(path) and os.path.isdir(path):  # Its parts are known by their names.
                continue
            try:
                keys = pl.read_parquet_metadata(path, storage_options=options)
                marks[name] = {key for key in keys if key.startswith("recon:")}
                if not marks[name]:
                    columns = pl.scan_parquet(path, glob=False, storage_options=options).collect_schema()
                    (lookalikes if "side" in columns and _OWN_COLUMN[name] in columns else foreign).append(path)
            except FileNotFoundError:
                continue
            except (Exception, *LIBRARY_ERRORS):
                if is_url(path):  # The key may give only the right to write. Any other fault will show in the upload.
                    break
                if os.path.isfile(path):
                    damaged.append(path)
        if not any(marks.values()):
            foreign += damaged
        if not marks.get("summary") or TABLE_KEY in marks["summary"]:
            foreign += lookalikes
        if foreign:
            raise ReconError(
                f"The output would overwrite {redact_url(foreign[0])}, which recon did not write and which may be "
                "an input. Move that file, or choose another place."
            )


@contextmanager
def publish_together(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Give a scratch folder, whose files `names` move into `folder` if the block ends well. Other files there stay."""
    with translate_write_errors(folder):
        _check_names_are_free(folder, names)
        is_new = not folder.exists()
        home = folder.parent if is_new else folder  # A rename must stay within one file system.
        scratch = ScratchFolder(home, is_hidden=True)
        fresh = scratch.path / "new"
    with scratch:
        with translate_write_errors(folder):
            fresh.mkdir()
        yield fresh
        with translate_write_errors(folder):
            if is_new and not folder.exists():
                fresh.rename(folder)
            else:
                _replace_files(fresh, folder, names)


def _check_names_are_free(folder: Path, names: Sequence[str]) -> None:
    """Raise if a file stands where a folder must be, or a folder that is not recon's where a file must be."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is not a folder")
    for name in names:
        if (folder / name).is_dir() and not (name == "matches.parquet" and holds_only_parts(folder / name)):
            raise ReconError(f"{folder / name} is a folder, so the output cannot take its name. Choose another place.")


def translate_write_errors(folder: Path | str) -> AbstractContextManager[None]:
    """Within the block, a library's error is reported as a failure to write to the folder."""
    return translate_errors(lambda reason: f"Cannot write to {folder}: {reason}. Earlier output is untouched.")


def _replace_files(fresh: Path, folder: Path, names: Sequence[str]) -> None:
    """Move every old file out before a new one comes in, so that even a kill here cannot mix two runs."""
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
