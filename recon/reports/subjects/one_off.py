"""The tables of a one-off run, in memory or in its output folder."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from polars import col

from recon.engine.settings import TABLES, Table
from recon.errors import ReconError
from recon.parallel import cached
from recon.reports.subjects.proof import recount
from recon.reports.subjects.subject import Proof, RowsByTable, Subject, as_text
from recon.results.config import RunConfig
from recon.results.tables import Tables

_GROUPS: dict[Table, str | None] = {"matches": "match_id", "exceptions": "case_id", "rejected": None}


class OneOff(Subject):
    def prove(self) -> Proof:
        return recount(self)

    def lookup(self, keys: Sequence[str], ids: Sequence[str]) -> RowsByTable:
        tables = {name: self.table(name) for name in _GROUPS}
        has_id = as_text("id", tables["matches"].collect_schema()["id"]).is_in(ids)
        of_ids = pl.concat([rows.filter(has_id).select(self.key()) for rows in tables.values()]).collect()
        is_wanted = has_id | self.key().is_in([*keys, *of_ids["key"].drop_nulls().unique()])
        found = {}
        for name, rows in tables.items():
            if group := _GROUPS[name]:
                groups = rows.filter(is_wanted).select(col(group).unique()).collect().to_series()
                found[str(name)] = rows.filter(col(group).is_in(groups.implode())).collect()
            else:
                found[str(name)] = rows.filter(is_wanted).collect()
        return found


class Run(OneOff):
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    @cached
    def setup(self) -> RunConfig:
        return RunConfig.of(self._tables.plan)

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        return self._tables.table(name, columns)


class Folder(OneOff):
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_dir():
            raise ReconError(f"{path} is not a folder. Give the output folder of a run, a store, or a job file.")
        if absent := [f"{name}.parquet" for name in TABLES if not (path / f"{name}.parquet").is_file()]:
            raise ReconError(f"{path} is not the output of a run: it has no {', '.join(absent)}.")

    @cached
    def setup(self) -> RunConfig | None:
        return RunConfig.read(self._path / "summary.parquet")

    @cached
    def has_statuses(self) -> bool:
        return "age_days" in self.table("exceptions").collect_schema() and "age_days" not in self.by

    def table(self, name: Table, columns: Sequence[str] | None = None) -> pl.LazyFrame:
        rows = pl.scan_parquet(self._path / f"{name}.parquet", glob=False, hive_partitioning=False)
        return rows if columns is None else rows.select(columns)
