"""Checks option values against their annotations, so that Python calls and job files fail alike."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from recon.errors import ReconError, choices

T = TypeVar("T")

_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "Decimal": "a number",
    "bool": "true or false",
    "NoneType": "None",
    "Expr": "a Polars expression",
}
_hints: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)


def check_types(options: Any) -> None:
    """Raise unless every field of a dataclass holds what its annotation allows."""
    for field in dataclasses.fields(options):
        value, hint = getattr(options, field.name), _hints(type(options))[field.name]
        if value is not field.default and not _fits(value, hint):
            shown = f", not {value!r}" if field.repr else ""  # Fields kept out of the repr hold secrets.
            raise ReconError(f"{field.name} must be {_describe(hint)}{shown}.")


def from_table(kind: type[T], table: object, where: str, **fixed: object) -> T:
    """Build a dataclass from a table of a job file. An unknown key is an error that names it."""
    if not isinstance(table, dict):
        raise ReconError(f"{where} must be a table of keys and values.")
    fields = [field for field in dataclasses.fields(kind) if field.init and field.name not in fixed]  # type: ignore[arg-type]
    check_keys(table, [field.name for field in fields], where)
    for field in fields:
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise ReconError(f"{where} needs the key {field.name!r}.")
    try:
        return kind(**table, **fixed)
    except ReconError as error:
        raise ReconError(f"{where}: {error}") from None


def check_keys(table: Mapping[str, object], known: Sequence[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ReconError(f"{where} has an unknown key {key!r}. {choices(str(key), known)}")


def _fits(value: object, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return True
    if origin in (Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin is tuple:  # A job file can only write a pair as a list.
        return isinstance(value, list | tuple) and len(value) == len(parts) and all(map(_fits, value, parts))
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if isinstance(value, bool):
        return hint is bool
    return isinstance(value, (int, float) if hint is float else origin or hint)


def _describe(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(filter(None, map(_describe, parts))))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple:
        return f"a pair of ({_describe(parts[0])})"
    if origin is Sequence:
        return f"a list of ({_describe(parts[0])})"
    name = (origin or hint).__name__
    return "" if name.startswith("_") else _WORDS.get(name, f"a {name}")
