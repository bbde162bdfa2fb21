"""Checks options with pydantic, and words its complaints so that Python calls and job files fail alike.

A class of options is a frozen dataclass whose `__post_init__` calls `validate_options`. Its annotations say what is
allowed, ranges included: `Annotated[int, Interval(ge=0, le=18)]`. pydantic converts nothing, because stores remember
options as they were given.

Only pydantic's core is used. Importing the rest, to read the annotations, would add a sixth to every start-up.
"""

import dataclasses
import functools
import inspect
import os
import re
import types
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from annotated_types import Interval
from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from recon.errors import ReconError, suggest_names

T = TypeVar("T")

_PLAIN_SCHEMAS: dict[object, CoreSchema] = {
    Any: core_schema.any_schema(),
    int: core_schema.int_schema(strict=True),
    float: core_schema.float_schema(strict=True),
    Decimal: core_schema.decimal_schema(strict=True),
}
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "Decimal": "a number",
    "bool": "true or false",
    "NoneType": "None",
    "Expr": "a Polars expression",
}
_annotations: Callable[[type], dict[str, Any]] = functools.cache(functools.partial(get_type_hints, include_extras=True))


def validate_options(options: Any) -> None:
    """Raise unless every field of a dataclass holds what its annotation allows.

    NumPy's numbers are first replaced by Python's, and paths by their text.
    """
    for field in dataclasses.fields(options):
        value, annotation = getattr(options, field.name), _annotations(type(options))[field.name]
        if value is field.default or annotation is Any:
            continue
        value = _to_builtins(value)
        try:
            _validator(annotation).validate_python(value)
        except ValidationError as error:
            is_out_of_range = error.errors()[0]["type"] in ("greater_than_equal", "less_than_equal", "greater_than")
            given = f", not {value!r}" if field.repr else ""  # Fields kept out of the repr hold secrets.
            raise ReconError(f"{field.name} must be {_describe(annotation, is_out_of_range)}{given}.") from None
        object.__setattr__(options, field.name, value)


def build_options(kind: type[T], table: object, where: str, **fixed: object) -> T:
    """Build a dataclass from a table of a job file. An unknown or missing key is an error that names it."""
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
            raise ReconError(f"{where} has an unknown key {key!r}. {suggest_names(str(key), known)}")


def list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, or else the annotation alone."""
    return list(get_args(annotation)) if get_origin(annotation) in (Union, types.UnionType) else [annotation]


def read_descriptions(kind: type) -> dict[str, str]:
    """Return the entries under "Args:" in the docstrings of a class and its bases. `python -OO` leaves none."""
    descriptions = {}
    for base in reversed(kind.__mro__):
        arguments = inspect.cleandoc(base.__doc__ or "").partition("Args:")[2]
        # An entry is indented by four spaces, and the lines that continue it by eight.
        for name, text in re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE):
            descriptions[name] = " ".join(text.split())
    return descriptions


def _to_builtins(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return type(value)(map(_to_builtins, value)) if type(value) in (list, tuple) else value


@functools.cache
def _validator(annotation: Any) -> SchemaValidator:
    return SchemaValidator(_build_schema(annotation))


def _build_schema(annotation: Any) -> CoreSchema:
    """Return what pydantic is to check for an annotation.

    | Annotation        | Allows                                                                              |
    | ----------------- | ----------------------------------------------------------------------------------- |
    | `Sequence[str]`   | Any sequence of those, but not one text.                                            |
    | `tuple[int, int]` | Any sequence of two, since a job file can only write a pair as a list.              |
    | `Literal[1, -1]`  | Those values in their own type, and so neither `true` nor `1.0`.                    |
    | Any other class   | Any instance, whatever it holds. A dataclass has checked its own options.           |
    """
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return core_schema.union_schema([_build_schema(part) for part in parts])
    if origin is Annotated:
        in_range = core_schema.decimal_schema(gt=parts[1].gt, ge=parts[1].ge, le=parts[1].le)
        return core_schema.chain_schema([_build_schema(parts[0]), in_range])
    if origin is Literal:
        return core_schema.chain_schema([_build_schema(type(parts[0])), core_schema.literal_schema(list(parts))])
    if origin in (Sequence, tuple):
        length = len(parts) if origin is tuple else None
        items = core_schema.list_schema(_build_schema(parts[0]), min_length=length, max_length=length, strict=True)
        return core_schema.no_info_before_validator_function(_list_sequence, items)
    return _PLAIN_SCHEMAS.get(annotation) or core_schema.is_instance_schema(origin or annotation)


def _list_sequence(value: Any) -> object:
    is_listed = isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | range)
    return list(value) if is_listed else value


def _describe(annotation: Any, is_out_of_range: bool = False) -> str:
    """Say in words what an annotation allows, as in "text or a list of (text)"."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _describe_range(parts[1]) if is_out_of_range else _describe(parts[0])
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(filter(None, (_describe(part, is_out_of_range) for part in parts))))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple:
        return f"a pair of ({_describe(parts[0])})"
    if origin is Sequence:
        return f"a list of ({_describe(parts[0])})"
    name = (origin or annotation).__name__
    return "" if name.startswith("_") else _TYPE_WORDS.get(name, f"a {name}")


def _describe_range(limits: Interval) -> str:
    if limits.gt is not None:
        return f"above {limits.gt}"
    return f"at least {limits.ge}" if limits.le is None else f"from {limits.ge} to {limits.le}"
