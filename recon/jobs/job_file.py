"""Reads a TOML job file."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from recon.connectors.postgres import Postgres
from recon.connectors.small_tables import read_table
from recon.engine.settings import Settings
from recon.errors import ReconError, first_line, suggest_names
from recon.execution.budget import Resources
from recon.feeds.feed import Feed
from recon.jobs.job import Job, State
from recon.jobs.outputs import Output
from recon.matching.presets import rules_from_tables
from recon.monitoring.alerts import Alerts
from recon.monitoring.monitor import RunMonitor
from recon.monitoring.record import RunRecord
from recon.options import build_options, check_keys
from recon.paths import is_url
from recon.schema import SIDES

if TYPE_CHECKING:  # Imported late, so that a one-off run does not wait for it.
    from recon.store.store import Store

_SETTINGS = ("by", "scale", "interning")
_RESOURCES = ("memory_limit", "scheduler", "temp_dir")
_TABLES = ("source", "target", "rules", "output", "state", "alerts")
_DATABASE = ("uri", "table", "query")
_CAN_BE_OFF = ("reference", "currency", "id", "description")  # TOML has no None, so `false` stands for it.
_NO_PLACE = "the table [output] is missing, or its path. Only a job with a [state] can do without."


def load_job(path: Path) -> Job:
    with _opened(path) as table:
        return _job(_resolved(table), path.parent.resolve(), path.stem)


def load_to_run(path: str | os.PathLike[str]) -> Job:
    """A job that cannot be loaded, as for want of a variable, is a failed run: it alerts and leaves a record."""
    try:
        return load_job(file := Path(path).expanduser())
    except ReconError as error:
        from recon.store.catalogue import Catalogue
        from recon.store.run_log import RunLog

        alerts = journal = None
        with suppress(ReconError), _opened(file) as table:
            alerts = _alerts(_resolved(table.get("alerts", {})), file.parent.resolve())
        with suppress(ReconError):
            if (store := store_of(file)).is_at(store.path):
                journal = RunLog(Catalogue(store.path))
        with RunMonitor(alerts, RunRecord(), journal, file.stem).running():
            raise error


def results_of(path: str | os.PathLike[str]) -> "Store | str":
    """A job file's store or, if it has none, its output folder. The job's secrets need not be in the environment."""
    with _opened(file := Path(path).expanduser()) as table:
        if "state" in table:
            from recon.store.store import Store

            return Store(_state_path(_resolved(table["state"]), file.parent.resolve()))
        output = table.get("output")
        if not isinstance(output, dict) or "path" not in output:
            raise ReconError(_NO_PLACE)
        return _located(_resolved(output["path"]), file.parent.resolve())


def store_of(path: str | os.PathLike[str]) -> "Store":
    """The store of a job file, or the one in a folder."""
    from recon.store.store import Store

    found = results_of(path) if Path(path).suffix.lower() == ".toml" else Store(path)
    if not isinstance(found, Store):
        raise ReconError(f"{path} has no [state], so it keeps no store.")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """The file's tables. An error within the block names the file."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise ReconError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ReconError(f"{path} is not a TOML job file in UTF-8: {first_line(error)}") from None
    try:
        yield table
    except ReconError as error:
        raise ReconError(f"{path}: {error}") from None


def _job(table: dict[str, Any], home: Path, name: str) -> Job:
    check_keys(table, (*_TABLES, *_SETTINGS, *_RESOURCES), "the top level")
    for side in SIDES:
        if not isinstance(table.get(side), dict):
            raise ReconError(f"the table [{side}] is missing.")
    if "temp_dir" in table:
        table["temp_dir"] = _located(table["temp_dir"], home)
    source, target = (_feed(table[side], f"[{side}]", home) for side in SIDES)
    output = build_options(Output, table.get("output", {}), "[output]")
    state = None
    if "state" in table:
        watermarks = {side: table[side]["watermark"] for side in SIDES if "watermark" in table[side]}
        state = State(_state_path(table["state"], home), watermarks)
    elif output.path is None:
        raise ReconError(_NO_PLACE)
    if isinstance(rules := table.get("rules"), list):
        rules = rules_from_tables([_with_rates(rule, home) for rule in rules])
    return Job(
        source=source,
        target=target,
        settings=Settings.of(rules, **{key: table[key] for key in _SETTINGS if key in table}),
        output=replace(
            output,
            path=None if output.path is None else _located(output.path, home),
            report=[_located(path, home) for path in output.reports],
        ),
        resources=Resources(**{key: table[key] for key in _RESOURCES if key in table}),
        state=state,
        alerts=_alerts(table.get("alerts", {}), home),
        name=name,
    )


def _feed(table: dict[str, Any], where: str, home: Path) -> Feed:
    own = [name for name in Feed.__dataclass_fields__ if name != "data"]
    check_keys(table, ["path", *_DATABASE, "watermark", *own], where)
    options = {key: None if table[key] is False and key in _CAN_BE_OFF else table[key] for key in own if key in table}
    if not isinstance(table.get("watermark", ""), str):
        raise ReconError(f"{where}: watermark must be the name of a column.")
    database, paths = {key: table[key] for key in _DATABASE if key in table}, table.get("path")
    if bool(paths) == bool(database) or (database and "uri" not in database):
        raise ReconError(f"{where} needs either the key 'path', or 'uri' with 'table' or 'query'.")
    if paths:
        data = [_located(path, home) for path in (paths if isinstance(paths, list) else [paths])]
        return build_options(Feed, options, where, data=data)
    try:
        postgres = Postgres(**database, watermark=table.get("watermark"))
    except ReconError as error:
        raise ReconError(f"{where}: {error}") from None
    return build_options(Feed, options, where, data=postgres)


def _alerts(table: object, home: Path) -> Alerts:
    alerts = build_options(Alerts, table, "[alerts]")
    return replace(alerts, prometheus=alerts.prometheus and _located(alerts.prometheus, home))


def _with_rates(rule: object, home: Path) -> object:
    """With the file that it names for its rates read in. A CSV file is read as text, so that they stay exact."""
    if not isinstance(rule, dict) or not isinstance(rule.get("rates"), str):
        return rule
    if is_url(path := _located(rule["rates"], home)):
        raise ReconError("rates needs a file on a local disk, not a URL.")
    rates = read_table(Path(path), "rates")
    named = [name.strip().lower() for name in rates.columns]
    for name in ("base", "quote", "rate", "date"):
        if named.count(name) > 1 or (name not in named and name != "date"):
            raise ReconError(f"{path} needs one column {name!r}. {suggest_names(name, rates.columns)}")
    return rule | {"rates": rates.filter(pl.any_horizontal(pl.all().is_not_null()))}


def _state_path(table: object, home: Path) -> str:
    if isinstance(table, dict):
        check_keys(table, ["path"], "[state]")
    path = _located(build_options(State, table, "[state]").path, home)
    if is_url(path):
        raise ReconError("[state] needs a folder on a local disk, not a URL.")
    return path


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
