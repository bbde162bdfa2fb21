"""The one error that recon raises on purpose, and the ways in which other failures become it."""

import difflib
import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

import polars as pl
import pyarrow as pa

_MAX_NAMES_LISTED = 30

# What Polars, Arrow and the operating system raise over a bad file or a full disk. A panic is no `Exception`.
LIBRARY_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException)
# A URL that has been taken for a path may have lost a slash. A colon before digits and a slash is a port's.
_IN_URL = r"(\w\w:[/\\]+[^\s/\\:@]*:)(?![0-9]+[/?])\S+(?=@)"
_SECRET_NAMES = r"password|passwd|pwd|secret|token|signature|\bsig|access_?key|account_?key"
_SECRET = re.compile(rf"""{_IN_URL}|((?:{_SECRET_NAMES})=)(?:'[^']*'|[^\s&;'"]+)""", re.IGNORECASE)


class ReconError(Exception):
    """Says what was found, where, and what to do about it.

    A message may quote any option, and a password may have been put in the wrong one. So every message is cleaned.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(hide_passwords(message))


def has_password(text: str) -> bool:
    """Say whether text is a URL or a connection string with a password in it."""
    return re.search(rf"{_IN_URL}|\w+=\S+[ ;]+password=", text, re.IGNORECASE) is not None


def hide_passwords(text: str) -> str:
    """Blank out what looks like the password of a URL, or a secret in a query or a connection string."""
    return _SECRET.sub(lambda found: f"{found[1] or found[2]}***", text)


@contextmanager
def translate_errors(describe: Callable[[str], str]) -> Iterator[None]:
    """Turn a library's error within the block into a `ReconError`, whose message `describe` makes from the reason.

    The library's own exception is not chained to it, because its text may quote a URL with a password.
    """
    try:
        yield
    except LIBRARY_ERRORS as error:
        raise ReconError(describe(first_line(error))) from None


def first_line(error: BaseException) -> str:
    """Return a library's complaint, without the query plan or the hints that follow it."""
    return re.sub(r"^\[Errno \d+\] ", "", next(iter(str(error).strip().splitlines()), type(error).__name__))


def suggest_names(wrong: str, names: Iterable[str]) -> str:
    """Word a hint for a name that does not exist: the one most likely meant, and then all that there are."""
    by_folded = {name.casefold(): name for name in names if not name.startswith("recon: ")}  # Those are its own.
    listed = [repr(name) for name in by_folded.values()]
    if len(listed) > _MAX_NAMES_LISTED:
        listed[_MAX_NAMES_LISTED:] = [f"and {len(listed) - _MAX_NAMES_LISTED} more"]
    close = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    guess = f"Did you mean {by_folded[close[0]]!r}? " if close else ""
    return f"{guess}There are: {', '.join(listed) or 'none'}."


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ReconError(
            f"{purpose} needs recon's {extra!r} extra. Install recon again with it: pip install '.[{extra}]' in its "
            f"checkout, or pip install 'PATH.whl[{extra}]' with the path of its wheel."
        ) from None
