"""Paths, globs and URLs: the files that they name, whether those have changed, and the secrets that they may hold."""

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from recon.errors import ReconError

Location = str | os.PathLike[str]

# The user and password of a URL, even if that has a raw / or ? in it. A colon before digits is a port's.
_USER = re.compile(r"^[^/?@:]*:(?![0-9]+(?:[/?]|$))[^@]*@(?:[^/?]*@)?|^[^/?]*@")
_PUBLIC_OPTIONS = ("region", "allow", "retries")  # Storage options with these words in their names hold no secret.


class FileStamp(NamedTuple):
    """A file counts as changed when its stamp has."""

    size: int
    modified_ns: int


def stamp_file(path: str) -> FileStamp:
    status = os.stat(path)
    return FileStamp(status.st_size, status.st_mtime_ns)


def is_location(data: object) -> bool:
    """Say whether a feed's data is a path, a glob or a URL, or a list of them."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, str | os.PathLike)


def list_locations(locations: Location | Sequence[Location]) -> list[str]:
    """Return one location or several as a list of text."""
    return [normalize_location(it) for it in ([locations] if isinstance(locations, str | os.PathLike) else locations)]


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def normalize_location(location: Location) -> str:
    """Return a `file://` URL as the path that it is, and expand the `~` of a path."""
    text = os.fspath(location)
    if not text.startswith("file:///"):
        return os.path.expanduser(text)
    from urllib.request import url2pathname  # This loads HTTP and TLS, which most runs never need.

    return url2pathname(text.removeprefix("file://"))


def to_path(location: Location) -> Path:
    """Return a local location as a Path. A `~name` that is no user's stays as it is, as in a shell."""
    return Path(normalize_location(location))


def relative_path(path: Location, start: Location) -> str:
    """Return the way from `start` to `path`. On Windows there is none to another drive, so the path is given whole."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def find_files(locations: Location | Sequence[Location], may_be_empty: bool = False) -> dict[str, str]:
    """Return the files that paths, folders and globs name, by their real paths. URLs are left for Polars to expand.

    With `may_be_empty`, a folder or a glob need not have a file, as long as its folder exists.
    """
    found: dict[str, str] = {}
    real_folder: Callable[[str], str] = functools.cache(os.path.realpath)  # There may be thousands of files.
    for location in list_locations(locations):
        if is_url(location):
            found[location] = location
            continue
        paths = _expand(location)
        if not paths and not (may_be_empty and _folder_before_wildcards(location).is_dir()):
            raise ReconError(f"No file matches {location}. Check the path, or wait for the delivery.")
        for path in paths:
            folder, name = os.path.split(path)
            real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
            found.setdefault(real, path)
    return found


def _expand(location: str) -> list[str]:
    path = Path(os.path.abspath(location))
    if path.is_file():
        return [str(path)]
    if path.is_dir():  # Names that start with _ are markers, such as Spark's _SUCCESS.
        pattern = os.path.join(glob.escape(str(path)), "**", "[!_]*")
    elif _has_wildcards(path.name) or (_has_wildcards(str(path)) and not path.parent.is_dir()):
        # Folders that exist are taken as they are spelt, brackets and all.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = os.path.join(glob.escape(str(root)), path.relative_to(root))
    else:
        raise ReconError(f"{location} does not exist. Check the path.")
    # Excel keeps a ~$ file beside each workbook that is open.
    return sorted(
        name for name in glob.glob(pattern, recursive=True) if f"{os.sep}~$" not in name and os.path.isfile(name)
    )


def is_passed_over(url: str, location: str) -> bool:
    """Say whether `_expand` would leave out an object that a URL takes in, if both were on a disk."""
    name = url.rpartition("/")[2]
    return name.startswith((".", "~$")) or (name.startswith("_") and not _has_wildcards(location))


def may_hold_rows(path: str) -> bool:
    """Tell a file that may be a delivery from the markers, checksums and locks that programs leave beside those."""
    name = os.path.basename(path)
    return os.path.splitext(name)[1] not in ("", ".crc") and not name.startswith(("~$", ".~lock", "._"))


def find_passed_over(locations: Location | Sequence[Location]) -> list[str]:
    """Return the files that folders and globs come close to taking in, so that a run can say that it has not read them.

    Those are the hidden ones and, in a folder, those that start with _. Under a glob, they also are those that would
    fit but for their case, as BANK.CSV does `*.csv`.
    """
    near = set()
    for location in list_locations(locations):
        if is_url(location) or os.path.isfile(location):
            continue
        folder, name = os.path.split(os.path.abspath(location))
        if os.path.isdir(location):
            pattern = os.path.join(glob.escape(os.path.abspath(location)), "**", "[_.]*")
            near |= {path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)}
        elif os.path.isdir(folder):
            names = (it for it in os.listdir(folder) if fnmatch.fnmatchcase(it.lower(), name.lower()))
            hidden = (it for it in names if not fnmatch.fnmatch(it, name) or (it[0] == "." and name[0] != "."))
            near |= {os.path.join(folder, it) for it in hidden}
    if near:
        near -= set(find_files(locations, may_be_empty=True).values())
    return sorted(filter(may_hold_rows, near))


def _has_wildcards(text: str) -> bool:
    return glob.escape(text) != text


def _folder_before_wildcards(location: str) -> Path:
    path = Path(location)
    return next(folder for folder in (path, *path.parents) if not _has_wildcards(str(folder)))


def check_apart(outputs: Sequence[str], inputs: Iterable[str]) -> None:
    """Raise if one of the files to be written is one of the files, or is under one of the URL globs, that are read."""
    existing = {_identify(output) for output in outputs} - {None}
    for location in inputs:
        is_same_file = bool(existing) and _identify(location) in existing
        if is_same_file or (is_url(location) and any(covers(location, output) for output in outputs)):
            raise ReconError(
                f"The output would overwrite the input {redact_url(location)}. Choose another place for it."
            )


def covers(location: str, path: str) -> bool:
    """Say whether a folder or a glob takes in a path, which need not exist yet."""
    separator = "/" if is_url(location) else os.sep
    if not is_url(location):
        location, path = os.path.abspath(location), os.path.abspath(path)
    is_as_deep = "**" in location or location.count(separator) == path.count(separator)  # One * stops at a slash.
    is_in_folder = not is_url(location) and path.startswith(location + separator)
    return is_in_folder or (is_as_deep and fnmatch.fnmatchcase(path, location))


def _identify(path: str) -> tuple[int, int] | None:
    """Return what all names of one local file have in common, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def redact_url(location: str) -> str:
    """Return a URL without its user, password and query, which may hold a signature. A path is returned as it is."""
    if not is_url(location):
        return location
    scheme, _, rest = location.partition("://")
    return f"{scheme}://{_USER.sub('', rest).partition('?')[0]}"


def hide_secrets(text: str, url: str, storage_options: Mapping[str, str] | None = None) -> str:
    """Blank out, in a library's message, the password and query of a URL and the values of storage options."""
    secrets = [url.partition("?")[2], *re.findall(r"password=([^&]*)", url), *re.findall(r"://[^@/:]*:(.*)@", url)]
    for name, value in (storage_options or {}).items():
        if not any(word in name.lower() for word in _PUBLIC_OPTIONS):
            secrets.append(str(value))
    for secret in filter(None, secrets):
        # A short password is hidden only where it stands alone, or it would garble the words of the message.
        spellings = f"{re.escape(secret)}|{re.escape(unquote(secret))}"
        text = re.sub(spellings if len(secret) >= 8 else rf"(?<!\w)(?:{spellings})(?!\w)", "***", text)
    return text
