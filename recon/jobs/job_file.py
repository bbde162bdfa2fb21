"""Reads a TOML job file."""

import os
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from recon.engine import Settings
from recon.errors import ReconError, choices, first_line
from recon.feeds import Feed
from recon.feeds.sources.files import is_url
from recon.jobs.job import Job, Output
from recon.matching import RULE_KINDS, Rule
from recon.options import check_keys, from_table
from recon.partitions import Resources

_SETTINGS = ("by", "scale", "interning")
_RESOURCES = ("memory_limit", "scheduler", "temp_dir")
_TABLES = ("source", "target", "rules", "output")
_CAN_BE_OFF = ("reference", "currency", "id", "description")  # TOML has no None, so `false` stands for it.


def load_job(path: Path) -> Job:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise ReconError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ReconError(f"{path} is not a TOML job file in UTF-8: {first_line(error)}") from None
    try:
        return _job(_resolved(table), path.parent.resolve())
    except ReconError as error:
        raise ReconError(f"{path}: {error}") from None


def _job(table: dict[str, Any], home: Path) -> Job:
    check_keys(table, (*_TABLES, *_SETTINGS, *_RESOURCES), "the top level")
    for name in ("source", "target", "output"):
        if not isinstance(table.get(name), dict):
            raise ReconError(f"the table [{name}] is missing.")
    if "temp_dir" in table:
        table["temp_dir"] = _located(table["temp_dir"], home)
    output = from_table(Output, table["output"], "[output]")
    return Job(
        source=_feed(table["source"], "[source]", home),
        target=_feed(table["target"], "[target]", home),
        settings=Settings.of(_rules(table.get("rules")), **{key: table[key] for key in _SETTINGS if key in table}),
        output=Output(_located(output.path, home), output.storage_options),
        resources=Resources(**{key: table[key] for key in _RESOURCES if key in table}),
    )


def _feed(table: dict[str, Any], where: str, home: Path) -> Feed:
    check_keys(table, ["path", *(name for name in Feed.__dataclass_fields__ if name != "data")], where)
    options = {key: None if value is False and key in _CAN_BE_OFF else value for key, value in table.items()}
    if not (paths := options.pop("path", None)):
        raise ReconError(f"{where} needs the key 'path'.")
    paths = [_located(path, home) for path in (paths if isinstance(paths, list) else [paths])]
    return from_table(Feed, options, where, data=paths)


def _rules(tables: object) -> Any:
    if not isinstance(tables, list):
        return tables
    return [_rule(table, f"rule {number}") for number, table in enumerate(tables, 1)]


def _rule(table: object, where: str) -> Rule:
    if not isinstance(table, dict):
        raise ReconError(f"{where} must be a [[rules]] table.")
    kind = str(table.get("kind", ""))
    if kind not in RULE_KINDS:
        raise ReconError(f"{where} needs a known kind, not {kind!r}. {choices(kind, RULE_KINDS)}")
    return from_table(RULE_KINDS[kind], {key: value for key, value in table.items() if key != "kind"}, where)


def _located(path: object, home: Path) -> str:
    if not isinstance(path, str):
        raise ReconError(f"a path must be text, not {path!r}.")
    return path if is_url(path) else os.path.normpath(home / Path(path).expanduser())


def _resolved(value: Any) -> Any:
    """With `${NAME}` read from the environment, and `{ sql = "..." }` made an expression."""
    if isinstance(value, str):
        return re.sub(r"\$\{(\w+)\}", _from_environment, value)
    if isinstance(value, list):
        return [_resolved(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"sql"}:
        return {key: _resolved(item) for key, item in value.items()}
    try:
        return pl.sql_expr(str(_resolved(value["sql"])))
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"{value['sql']!r} is not a SQL expression: {first_line(error)}") from None


def _from_environment(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise ReconError(f"the environment variable {found[1]} is not set.")
    return os.environ[found[1]]
