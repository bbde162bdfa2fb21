"""The files that paths, folders, globs and object-store URLs name."""

import functools
import glob
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from stat import S_ISLNK, S_ISREG

from recon.errors import ReconError
from recon.feeds.feed import Feed

Location = str | os.PathLike[str]


def is_location(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, str | os.PathLike)


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def local(location: Location) -> Location:
    """A file:// URL as the path that it is; anything else as it is."""
    if not os.fspath(location).startswith("file:///"):
        return location
    from urllib.request import url2pathname

    return url2pathname(os.fspath(location).removeprefix("file://"))


def find_files(locations: Location | Sequence[Location]) -> dict[str, str]:
    """The files that paths, folders and globs name, by their real paths. URLs are left for Polars to expand."""
    found: dict[str, str] = {}
    real: Callable[[str], str] = functools.cache(lambda folder: os.path.join(os.path.realpath(folder + os.sep), ""))
    for location in map(local, [locations] if isinstance(locations, str | os.PathLike) else locations):
        if is_url(location):
            found[os.fspath(location)] = os.fspath(location)
            continue
        for path, is_link in _expand(Path(os.path.abspath(Path(location).expanduser())), location):
            folder, _, name = path.rpartition(os.sep)
            found.setdefault(os.path.realpath(path) if is_link else real(folder) + name, path)
    return found


def _expand(path: Path, given: Location) -> list[tuple[str, bool]]:
    """Each file, and whether it is a link. There may be thousands, so most are asked about only once."""
    if path.is_file():
        return [(str(path), path.is_symlink())]
    if path.is_dir():  # Names that start with _ are markers, such as Spark's _SUCCESS.
        pattern = os.path.join(glob.escape(str(path)), "**", "[!_]*")
    elif glob.escape(path.name) != path.name or (glob.escape(str(path)) != str(path) and not path.parent.is_dir()):
        # Folders that exist are taken as they are spelt, brackets and all.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = os.path.join(glob.escape(str(root)), path.relative_to(root))
    else:
        raise ReconError(f"{given} does not exist. Check the path.")
    # Excel keeps a ~$ file beside each workbook that is open.
    modes = {name: _mode(name) for name in glob.glob(pattern, recursive=True) if f"{os.sep}~$" not in name}
    files = sorted((name, S_ISLNK(mode)) for name, mode in modes.items() if S_ISREG(mode) or os.path.isfile(name))
    if not files:
        raise ReconError(f"No file matches {given}. Check the path, or wait for the delivery.")
    return files


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except OSError:  # An upload has just been given its final name.
        return 0


def shown(path: str) -> str:
    """A URL may carry a password or a signature."""
    if not is_url(path):
        return path
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"


def polars_options(feed: Feed) -> dict[str, str] | None:
    return dict(feed.storage_options) if feed.storage_options else None


def temporary_folder(temp_dir: Location | None) -> "tempfile.TemporaryDirectory[str]":
    """A private one, within `temp_dir` or else the system's."""
    if temp_dir is not None:
        (temp_dir := Path(temp_dir).expanduser()).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="recon-", dir=temp_dir)
