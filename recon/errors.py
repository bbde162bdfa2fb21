"""The one error that recon raises on purpose, and wording that its messages share."""

import importlib
from collections.abc import Iterable
from types import ModuleType

_MOST_NAMES_LISTED = 30


class ReconError(Exception):
    """Says what was found, where, and what to do about it."""


def choices(wrong: str, names: Iterable[str]) -> str:
    """A hint for a name that does not exist: the likeliest one meant, then what there is."""
    import difflib

    by_folded = {name.casefold(): name for name in names}
    listed = [repr(name) for name in by_folded.values()]
    if len(listed) > _MOST_NAMES_LISTED:
        listed[_MOST_NAMES_LISTED:] = [f"and {len(listed) - _MOST_NAMES_LISTED} more"]
    close = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    guess = f"Did you mean {by_folded[close[0]]!r}? " if close else ""
    return f"{guess}There are: {', '.join(listed) or 'none'}."


def first_line(error: BaseException) -> str:
    """A library's complaint, without the query plan or hints that follow it."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ReconError(
            f"{purpose} needs recon's {extra!r} extra. Install recon again with it: pip install '.[{extra}]' in its "
            f"checkout, or pip install 'PATH.whl[{extra}]' with the path of its wheel."
        ) from None
