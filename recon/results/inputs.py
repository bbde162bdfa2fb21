"""The caller's rows, where a run has left a wide scan's unused columns in their files.

They are secured as soon as the caller takes `result.source`, not when it is collected: by then, a sink
over the input has emptied it.
"""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from recon.errors import ReconError
from recon.feeds.reader import Reader
from recon.parallel import cached
from recon.results.deferred import Once
from recon.results.tables import Tables
from recon.scratch import ScratchFolder


class CallersRows:
    def __init__(self, reader: Reader, run: Once[Tables]) -> None:
        self._reader, self._run = reader, run

    def secure(self) -> None:
        """Before the run, have it keep every column. After it, copy them."""
        if self._reader.columns_kept is not None and not self._run.beforehand(self._keep_all):
            with suppress(ReconError):  # The columns that were kept still serve. A query for others will raise.
                _ = self._copy

    def completed(self, kept: pl.LazyFrame, columns: Sequence[str]) -> pl.LazyFrame:
        """The rows as the run kept them, with any of `columns` that they lack."""
        held = kept.collect_schema().names()
        if not (lacking := [name for name in columns if name not in held]):
            return kept
        again = self._copy.select(pl.selectors.by_name(*held, *lacking)).collect()
        if not again.drop(pl.selectors.by_name(lacking)).equals(kept.collect()):
            raise ReconError(
                f"{self._reader.where} has changed since it was reconciled, and its column {lacking[0]!r} was not "
                "read then. Reconcile again."
            )
        return again.lazy()

    def _keep_all(self) -> None:
        self._reader.columns_kept = None

    @cached
    def _copy(self) -> pl.LazyFrame:
        with self._reader.explained():
            self._scratch = ScratchFolder(self._reader.temp_dir)
            path = self._scratch.path / "rows.parquet"
            self._reader.source.scan().sink_parquet(path, compression="lz4", statistics=False)
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
