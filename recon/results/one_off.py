"""The tables of a one-off run: in memory, in the files of a partitioned run, or in an output folder."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recon import tuning
from recon.engine.tables import EngineResult
from recon.engine.totals import Totals
from recon.errors import ReconError
from recon.feeds.inference import check_currency_signs
from recon.feeds.reader import FeedRows
from recon.lazy import stream_frames
from recon.matching.narrative.learnt import Learnt
from recon.parallel import cached
from recon.results.cases import ANNOTATIONS, case_columns, list_row_columns, summarize_cases_by_slice
from recon.results.config import RunConfig
from recon.results.controls import balances_from_json, fail_as_empty, gather_controls
from recon.results.parquet import BALANCES_KEY, CONFIG_KEY, LEARNT_KEY
from recon.results.tables import Tables
from recon.schema import ROW_TABLES, SIDE, SIDES, TABLES, Side, Status, TableName, balance_columns, make_group_id
from recon.scratch import ScratchFolder, scan_own_files

_STATUS_OF: dict[TableName, Status] = {"matches": "matched", "exceptions": "open", "rejected": "rejected"}


@dataclass(frozen=True)
class RunInputs:
    """What went into a one-off run. The lists have the source's, then the target's."""

    config: RunConfig
    feeds: Sequence[FeedRows]  # Only their counts, conventions, skipped lines and controls are used.
    snapshots: Sequence[pl.LazyFrame | None]  # The caller's rows as they were read, if the run kept them.
    scale: int

    def __post_init__(self) -> None:
        check_currency_signs(convention for feed in self.feeds for convention in feed.conventions)


class RunTables(Tables):
    """The tables of a run that this process has made."""

    def __init__(self, inputs: RunInputs) -> None:
        self.inputs = inputs

    @property
    def config(self) -> RunConfig:
        return self.inputs.config

    @property
    def rows_read(self) -> Mapping[Side, int]:
        return {side: feed.rows for side, feed in zip(SIDES, self.inputs.feeds, strict=True)}

    @property
    def skipped(self) -> pl.DataFrame:
        sides = zip(SIDES, self.inputs.feeds, strict=True)
        return pl.concat(feed.skipped.select(pl.lit(side, SIDE).alias("side"), pl.all()) for side, feed in sides)

    def stated_balances(self, side: Side) -> pl.DataFrame | None:
        return self.inputs.feeds[SIDES.index(side)].balances

    @property
    def controls(self) -> pl.DataFrame:
        parts, scale = [], self.inputs.scale
        for side, feed in zip(SIDES, self.inputs.feeds, strict=True):
            parts.append(gather_controls(side, feed.controls, feed.balances, scale))
            if not feed.rows:
                parts.append(fail_as_empty(side, self.feed(side).name, scale))
        return pl.concat(parts)

    def count_cases(self) -> int:
        """Count the cases by counting the rows that they are named after, which needs no memory."""
        is_first = pl.col("case_id") == make_group_id(pl.col("row"), pl.col("side") == "target")
        return int(self.table("exceptions", ["side", "row", "case_id"]).select(is_first.sum()).collect().item())


class MemoryTables(RunTables):
    """The result of one pass of the engine."""

    def __init__(self, inputs: RunInputs, result: EngineResult) -> None:
        super().__init__(inputs)
        self._result = result

    @property
    def totals(self) -> Totals:
        return self._result.totals

    @property
    def learnt(self) -> Learnt | None:
        return self._result.learnt

    def table(self, name: TableName, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._result.table(name, columns)

    def described_matches(self, match_ids: pl.Series | None = None) -> pl.LazyFrame:
        schema = self._result.schema
        columns = dict.fromkeys([*schema.columns("matches"), *["description"] * schema.has_description])
        legs = self.table("matches", list(columns))
        return legs if match_ids is None else legs.filter(pl.col("match_id").is_in(match_ids.implode()))

    def _list_columns_for_cases(self) -> list[str]:
        """Asking for the whole table, only to see its columns, would have all of them worked out."""
        return list_row_columns(self._result.schema.columns("exceptions"), self.by)

    def table_to_write(self, name: str) -> tuple[pl.LazyFrame, Mapping[str, pl.DataType]]:
        if name == "cases":
            rows = self.table("exceptions", self._list_columns_for_cases()).collect(engine="in-memory")
            columns = case_columns(rows.schema, self.by)
            return stream_frames(columns, summarize_cases_by_slice(rows, self.by)), columns
        if name not in ROW_TABLES:
            return super().table_to_write(name)
        return self._result.table(name, coded=True), self._result.schema.columns(name)

    def evaluate(self, rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        yield rows.collect(engine="in-memory" if self._result.rows < tuning.STREAM_RESULT_FROM_ROWS else "streaming")


class PartitionedTables(RunTables):
    """The Parquet files that a partitioned run has put together. They live as long as this object does."""

    def __init__(
        self,
        inputs: RunInputs,
        files: Mapping[str, Path],
        totals: Totals,
        learnt: Learnt | None,
        scratch: ScratchFolder,
    ) -> None:
        super().__init__(inputs)
        self._files, self._totals, self._learnt, self._scratch = files, totals, learnt, scratch

    @property
    def totals(self) -> Totals:
        return self._totals

    @property
    def learnt(self) -> Learnt | None:
        return self._learnt

    def table(self, name: TableName, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = self.summary.lazy() if name == "summary" else scan_own_files(self._files[name])
        return rows if columns is None else rows.select(columns)

    def case_table(self) -> pl.LazyFrame:
        """Each pass has made its own cases, since all the exceptions together may not fit in memory."""
        return scan_own_files(self._files["cases"])

    def prove(self) -> None:
        """The totals were counted before the rows went to disk, so also check that all of them came back."""
        super().prove()
        for name, status in _STATUS_OF.items():
            written, expected = self.table(name).select(pl.len()).collect().item(), self.totals.rows(status)
            if written != expected:
                raise ReconError(f"The proof failed: {name} should have {expected:,} rows, but has {written:,}.")

    def copy_finished_file(self, name: str, destination: Path) -> bool:
        if name not in self._files:
            return False
        # A link costs nothing, but a caller who keeps the result could then change it through the output.
        if all(snapshot is None for snapshot in self.inputs.snapshots):
            with suppress(OSError):  # The output may be on another file system.
                os.link(self._files[name], destination)
                return True
        shutil.copyfile(self._files[name], destination)
        return True


class FolderTables(Tables):
    """The output folder of an earlier run, or of a store."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if not folder.is_dir():
            raise ReconError(f"{folder} is not a folder. Give the output folder of a run, a store, or a job file.")
        absent = [f"{name}.parquet" for name in TABLES if not (folder / f"{name}.parquet").exists()]
        if absent:
            raise ReconError(f"{folder} is not the output of a run: it has no {', '.join(absent)}.")

    @property
    def totals(self) -> Totals:
        return self._stated_totals

    @cached
    def _stated_totals(self) -> Totals:
        return Totals.from_summary(self.table("summary").collect())

    @property
    def rows_read(self) -> Mapping[Side, int]:
        return self.totals.rows_by_side()

    @property
    def config(self) -> RunConfig | None:
        return self._stored_config

    @cached
    def _stored_config(self) -> RunConfig | None:
        text = pl.read_parquet_metadata(self._folder / "summary.parquet").get(CONFIG_KEY)
        return None if text is None else RunConfig.from_json(text)  # Another program may have rewritten the file.

    @property
    def learnt(self) -> Learnt | None:
        text = pl.read_parquet_metadata(self._folder / "summary.parquet").get(LEARNT_KEY)
        return None if text is None else Learnt.from_stored(json.loads(text))

    @property
    def controls(self) -> pl.DataFrame:
        path = self._folder / "controls.parquet"
        return scan_own_files(path).collect() if path.is_file() else super().controls

    def stated_balances(self, side: Side) -> pl.DataFrame | None:
        path = self._folder / "controls.parquet"
        text = pl.read_parquet_metadata(path).get(BALANCES_KEY) if path.is_file() else None
        return None if text is None else balances_from_json(text, side, balance_columns(self.scale, self.by))

    def annotations(self) -> pl.DataFrame:
        path = self._folder / "cases.parquet"
        if not self.has_statuses or not path.is_file():
            return super().annotations()
        has_any = pl.any_horizontal(pl.col("owner", "comment").is_not_null())
        return scan_own_files(path).select(*ANNOTATIONS).filter(has_any).collect()

    @property
    def has_statuses(self) -> bool:
        return "age_days" in self.table("exceptions").collect_schema() and "age_days" not in self.by

    def table(self, name: TableName, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = scan_own_files(self._folder / f"{name}.parquet")
        return rows if columns is None else rows.select(columns)
