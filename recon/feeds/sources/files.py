"""Files, folders, globs and object-store URLs as a source."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.feeds.sources.source import Source

Location = str | os.PathLike[str]


def is_location(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, str | os.PathLike)


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def find_files(locations: Location | Sequence[Location]) -> list[str]:
    """The files that paths, folders and globs name, each once. URLs are left for Polars to expand."""
    found: dict[str, str] = {}
    for location in [locations] if isinstance(locations, str | os.PathLike) else locations:
        if is_url(location):
            found[os.fspath(location)] = os.fspath(location)
            continue
        for path in _expand(Path(location).expanduser()):
            found.setdefault(os.path.realpath(path), os.path.abspath(path))
    return list(found.values())


def _expand(path: Path) -> list[str]:
    if path.is_file():
        return [str(path)]
    if path.is_dir():  # Names that start with _ are markers, such as Spark's _SUCCESS.
        pattern = os.path.join(glob.escape(str(path)), "**", "[!_]*")
    elif glob.escape(str(path)) != str(path):
        # Folders that exist are taken as they are spelt, brackets and all.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = os.path.join(glob.escape(str(root)), path.relative_to(root))
    else:
        raise ReconError(f"{path} does not exist. Check the path.")
    files = sorted(name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name))
    if not files:
        raise ReconError(f"No file matches {path}. Check the path, or wait for the delivery.")
    return files


class Files(Source):
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.paths = find_files(feed.data)
        self.name = _shown(self.paths[0]) + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    def scan(self) -> pl.LazyFrame:
        return self._scan(self.paths)

    def blame(self) -> str:
        if len(self.paths) > 1:
            for path in self.paths:
                try:
                    self._scan([path]).collect()
                except (pl.exceptions.PolarsError, OSError):
                    return _shown(path)
        return self.name

    def _scan(self, paths: list[str]) -> pl.LazyFrame:
        options = dict(self._feed.storage_options) if self._feed.storage_options else None
        if paths[0].lower().endswith(".csv"):
            return pl.scan_csv(paths, infer_schema=False, glob=is_url(paths[0]), storage_options=options)
        return pl.scan_parquet(paths, glob=is_url(paths[0]), storage_options=options)


def _shown(path: str) -> str:
    """A URL may carry a password or a signature."""
    if not is_url(path):
        return path
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"
