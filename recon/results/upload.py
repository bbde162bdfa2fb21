"""Copies finished tables to an object store, through Polars' own support for it."""

import fnmatch
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from recon.errors import ReconError, first_line
from recon.paths import redact_url

RUN_KEY = "recon:run"  # In each file's metadata: objects are replaced one by one, and this tells runs apart.


def check_apart(url: str, names: Sequence[str], inputs: Iterable[str]) -> None:
    for path in inputs:
        is_level = "**" in path or path.count("/") == _object(url, "").count("/")  # One * stops at a slash.
        if is_level and any(fnmatch.fnmatchcase(_object(url, name), path) for name in names):
            raise ReconError(f"The output would overwrite the input {redact_url(path)}. Choose another place for it.")


def upload(folder: Path, names: Sequence[str], url: str, storage_options: Mapping[str, str] | None) -> None:
    """An object appears whole or not at all, but a store cannot swap several at once. They go in the order given."""
    options, run = dict(storage_options) if storage_options else None, uuid.uuid4().hex
    for number, name in enumerate(names):
        rows = pl.scan_parquet(folder / name, glob=False, hive_partitioning=False)
        metadata = {**pl.read_parquet_metadata(folder / name), RUN_KEY: run}
        metadata.pop("ARROW:schema", None)
        try:
            rows.sink_parquet(
                _object(url, name), compression="lz4", metadata=metadata, storage_options=options, mkdir=True
            )
        except Exception as error:  # Each cloud's credential library has errors of its own.
            state = (
                f"Only {', '.join(names[:number])} were replaced; run again"
                if number
                else "Earlier output is untouched"
            )
            reason = _without_secrets(first_line(error), url, options or {})
            raise ReconError(f"Cannot write to {redact_url(url)}: {reason}. {state}.") from None


def _object(url: str, name: str) -> str:
    return f"{url.rstrip('/')}/{name}"


def _without_secrets(text: str, url: str, options: Mapping[str, str]) -> str:
    place, _, query = url.partition("://")[2].partition("?")
    secrets = [query, place.rpartition("@")[0].partition(":")[2]]
    secrets += [
        value for name, value in options.items() if not any(w in name.lower() for w in ("region", "allow", "retries"))
    ]
    for secret in filter(None, secrets):
        text = text.replace(str(secret), "***")
    return text
