"""Writes a flow's output: a folder of tables for each leg, and the trace beside them."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from recon.errors import LIBRARY_ERRORS, ReconError, first_line
from recon.flows.route import Route
from recon.flows.tables import AS_OF_KEY, ROUTE_KEY, TRACE_FILE, FlowTables
from recon.parallel import parallel_map
from recon.paths import check_apart, hide_secrets, is_url, redact_url
from recon.results.parquet import TABLE_KEY, write_parquet
from recon.results.sinks import ParquetSink, publish_together, translate_write_errors
from recon.stages import timed_stage
from recon.store.export import list_match_parts
from recon.store.tables import StoreTables


@dataclass(frozen=True)
class FlowSink:
    """The place and the options of `whole`, for the legs of `route`."""

    whole: ParquetSink
    route: Route

    @property
    def legs(self) -> dict[str, ParquetSink]:
        return {name: replace(self.whole, path=self._locate(name)) for name in self.route.legs}

    @property
    def files(self) -> list[str]:
        return [self._locate(TRACE_FILE), *(path for sink in self.legs.values() for path in sink.files.values())]

    def check_place(self, inputs: Sequence[str]) -> None:
        """Raise if the output would overwrite an input or, on a local disk, anything else that is not recon's."""
        for sink in self.legs.values():
            sink.check_place(inputs)
        check_apart([self._locate(TRACE_FILE)], inputs)
        if not is_url(self.whole.path):
            _check_replaceable(self._locate(TRACE_FILE))

    @contextmanager
    def open(self, inputs: Sequence[str]) -> Iterator[Callable[[FlowTables], None]]:
        """Check the place, and give a function that proves and writes the tables, as `ParquetSink.open` does."""
        self.check_place(inputs)
        with self._publishing_trace() as destination, ExitStack() as publishing:
            writers = {name: publishing.enter_context(sink.open(())) for name, sink in self.legs.items()}

            def write(tables: FlowTables) -> None:
                steps = [partial(write_leg, tables.legs[name]) for name, write_leg in writers.items()]
                parallel_map(operator.call, [*steps, partial(self._write_trace, tables, destination)])

            yield write
            self._remove_trace()

    def update(self, tables: FlowTables) -> None:
        """Write the tables of stores to a place that has been checked, as `ParquetSink.update` does."""
        with self._publishing_trace() as destination:
            self._write_trace(tables, destination)
            self._remove_trace()
            for name, sink in self.legs.items():
                leg = tables.legs[name]
                assert isinstance(leg, StoreTables)
                sink.update(leg, list_match_parts(leg))

    @contextmanager
    def _publishing_trace(self) -> Iterator[Path | str]:
        """Give the place to write the trace to. In a folder, it takes its name when the block has ended well."""
        if is_url(self.whole.path):
            yield self._locate(TRACE_FILE)
            return
        with publish_together(Path(self.whole.path), [TRACE_FILE]) as scratch:
            yield scratch / TRACE_FILE

    def _remove_trace(self) -> None:
        """This comes before any leg is replaced. So a folder's trace and legs are of one run, even after a kill."""
        if not is_url(self.whole.path):
            with translate_write_errors(self.whole.path):
                Path(self._locate(TRACE_FILE)).unlink(missing_ok=True)

    def _locate(self, name: str) -> str:
        path = self.whole.path
        return f"{path.rstrip('/')}/{name}" if is_url(path) else os.path.join(path or os.curdir, name)

    def _write_trace(self, tables: FlowTables, path: Path | str) -> None:
        metadata = {TABLE_KEY: "trace", ROUTE_KEY: self.route.to_json()}
        if tables.as_of is not None:
            metadata[AS_OF_KEY] = str(tables.as_of)
        compression, options = self.whole.compression, self.whole.storage_options
        with timed_stage("trace"), self._translate_errors():
            rows, schema = tables.coded_trace, tables.trace.collect_schema()
            write_parquet(rows, path, schema, compression=compression, metadata=metadata, storage_options=options)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        place = self.whole.path
        if not is_url(place):
            with translate_write_errors(place):
                yield
            return
        try:
            yield
        except Exception as error:  # Each cloud's credential library has errors of its own.
            reason = hide_secrets(first_line(error), place, self.whole.storage_options)
            raise ReconError(f"Cannot write the trace to {redact_url(place)}: {reason}. Run again.") from None


def _check_replaceable(path: str) -> None:
    with suppress(*LIBRARY_ERRORS):  # It is missing, or too damaged to be anybody's.
        if ROUTE_KEY not in pl.read_parquet_metadata(path):
            raise ReconError(
                f"The output would overwrite {path}, which recon did not write and which may be an input. "
                "Move that file, or choose another place."
            )
