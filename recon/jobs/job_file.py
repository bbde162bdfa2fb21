"""What a job is made of, and reading that from a TOML job file."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from recon.connectors.postgres import Postgres
from recon.engine.settings import Settings
from recon.errors import ReconError, first_line, has_password
from recon.execution.budget import Resources
from recon.feeds.feed import Feed
from recon.jobs.rate_files import read_rates
from recon.matching.presets import rules_from_tables
from recon.monitoring.alerts import Alerts
from recon.options import build_options, check_keys, validate_options
from recon.paths import Location, is_url, to_path
from recon.reports.report import check_report_path
from recon.results.parquet import DEFAULT_COMPRESSION, Compression
from recon.results.postgres_sink import PostgresSink
from recon.results.sinks import ParquetSink
from recon.schema import SIDES

# These keys stand at the top level of a job file, and `recon run` has a flag for each.
SETTINGS_KEYS = ("by", "compare", "scale", "interning")
RESOURCES_KEYS = ("memory_limit", "scheduler", "temp_dir")
RUN_KEYS = ("output", "state", "alerts", *RESOURCES_KEYS)  # These say how a job is run, with legs or without.
_DATABASE = ("uri", "table", "query", "tie_out_days")
_MAY_HAVE_PASSWORD = ("uri", "query", "storage_options", "notify", "scheduler")
CAN_BE_OFF = ("reference", "currency", "id", "description", "balance")  # `false` stands for None, which TOML lacks.
_NO_PLACE = "the table [output] is missing, or its path or uri. Only a job with a [state] can do without."


@dataclass(frozen=True)
class Output:
    """Where a job writes its tables and its reports.

    Args:
        path: A folder, or a place in an object store, for the tables as Parquet files.
        storage_options: Polars' options for an object store.
        report: A file that ends in `.html` or `.xlsx`, or a list of them.
        compression: The codec of the Parquet files.
        uri: A database for the tables, as `postgresql://user:password@host/database`.
        schema: The tables' schema in that database. By default, the user's current one.
        prefix: Comes before the name of each table in that database.
    """

    path: str | None = None
    storage_options: Mapping[str, str] | None = field(default=None, repr=False)
    report: str | Sequence[str] = ()
    compression: Compression = DEFAULT_COMPRESSION
    uri: str | None = field(default=None, repr=False)
    schema: str | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        validate_options(self)
        if self.database is None and (self.schema is not None or self.prefix):
            raise ReconError("schema and prefix name the tables in a database, and there is no uri.")
        if self.path is not None and self.path.startswith(("postgres://", "postgresql://")):
            raise ReconError("path takes a folder or an object store. Give a database as uri.")
        for path in self.reports:
            check_report_path(path)

    @property
    def sink(self) -> ParquetSink | None:
        return None if self.path is None else ParquetSink(self.path, self.storage_options, self.compression)

    @property
    def database(self) -> PostgresSink | None:
        return None if self.uri is None else PostgresSink(self.uri, self.schema, self.prefix)

    @property
    def reports(self) -> Sequence[str]:
        return [self.report] if isinstance(self.report, str) else self.report


@dataclass(frozen=True)
class State:
    """A job's store, which keeps its results from one run to the next.

    Args:
        path: The store's folder, on a local disk.
        watermarks: For each side or feed, the column that orders the versions of a row.
    """

    path: str
    watermarks: Mapping[str, str] = field(default_factory=dict)


J = TypeVar("J")


def read_job_file(path: Location, build: Callable[[dict[str, Any], Path, str], J]) -> J:
    """`build` makes the job from the file's tables, its folder and its name."""
    file = to_path(path)
    with _open_file(file) as table:
        return build(_resolve(table), file.parent.resolve(), file.stem)


def read_alerts(path: Location) -> Alerts:
    """Read just the `[alerts]` of a job file, whatever is wrong with the rest."""
    file = to_path(path)
    with _open_file(file) as table:
        return _build_alerts(_resolve(table.get("alerts", {})), file.parent.resolve())


def is_job_file(path: Location) -> bool:
    return Path(path).suffix.lower() == ".toml"


def locate_results(path: Location) -> tuple[str, bool]:
    """Return a job's store or else its output folder, and whether it is a store. The feeds' secrets are not needed."""
    file = to_path(path)
    with _open_file(file) as table:
        if "state" in table:
            return _locate_state(_resolve(table["state"]), file.parent.resolve()), True
        output = table.get("output")
        if isinstance(output, dict) and "uri" in output and "path" not in output:
            raise ReconError("its tables are only in a database. Add a path or a report to [output], and run it again.")
        if not isinstance(output, dict) or "path" not in output:
            raise ReconError(_NO_PLACE)
        return _locate(_resolve(output["path"], "path"), file.parent.resolve()), False


@contextmanager
def _open_file(path: Path) -> Iterator[dict[str, Any]]:
    """Give the file's tables. An error within the block names the file."""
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


def build_job_options(table: dict[str, Any], home: Path) -> dict[str, Any]:
    """Return the fields of a `Job`, but for the name."""
    check_keys(table, (*SIDES, "rules", *SETTINGS_KEYS, *RUN_KEYS), "the top level")
    for side in SIDES:
        if not isinstance(table.get(side), dict | list):
            raise ReconError(f"the table [{side}] is missing.")
    feeds: dict[str, Feed] = {side: build_side(table[side], side, home) for side in SIDES}
    watermarks: dict[str, str] = {side: table[side]["watermark"] for side in SIDES if "watermark" in table[side]}
    options = build_run_options(table, home, watermarks)
    rules = build_rules(table.get("rules"), home)
    settings = Settings.from_options(rules, **{key: table[key] for key in SETTINGS_KEYS if key in table})
    return {**feeds, "settings": settings, **options}


def build_run_options(table: dict[str, Any], home: Path, watermarks: Mapping[str, str]) -> dict[str, Any]:
    """Return a job's `output`, `resources`, `state` and `alerts`."""
    if "temp_dir" in table:
        table["temp_dir"] = _locate(table["temp_dir"], home)
    output = build_options(Output, table.get("output", {}), "[output]")
    state = State(_locate_state(table["state"], home), watermarks) if "state" in table else None
    if state is None and output.path is None and output.uri is None:
        raise ReconError(_NO_PLACE)
    return {
        "output": replace(
            output,
            path=None if output.path is None else _locate(output.path, home),
            report=[_locate(path, home) for path in output.reports],
        ),
        "resources": Resources(**{key: table[key] for key in RESOURCES_KEYS if key in table}),
        "state": state,
        "alerts": _build_alerts(table.get("alerts", {}), home),
    }


def build_rules(rules: Any, home: Path) -> Any:
    """Turn a list of tables into rules. Anything else, such as the name of a preset, is for `Settings` to judge."""
    return rules_from_tables([_read_rates(rule, home) for rule in rules]) if isinstance(rules, list) else rules


def turn_off(options: Mapping[str, Any]) -> dict[str, Any]:
    """Read `false` as None, in those of a feed's options that can be turned off."""
    return {key: None if value is False and key in CAN_BE_OFF else value for key, value in options.items()}


def build_side(tables: dict[str, Any] | list[Any], side: str, home: Path) -> Feed:
    """A side is one table, `[target]`, or one for each of its feeds, `[[target]]`."""
    if isinstance(tables, dict):
        return build_feed(tables, f"[{side}]", home)
    if not tables or not all(isinstance(table, dict) and "watermark" not in table for table in tables):
        raise ReconError(f"[[{side}]] takes a table for each feed of files, without a watermark.")
    return Feed([build_feed(table, f"[[{side}]] number {number}", home) for number, table in enumerate(tables, 1)])


def build_feed(table: dict[str, Any], where: str, home: Path) -> Feed:
    own = [name for name in Feed.__dataclass_fields__ if name != "data"]
    check_keys(table, ["path", *_DATABASE, "watermark", *own], where)
    options = turn_off({key: table[key] for key in own if key in table})
    if not isinstance(table.get("watermark", ""), str):
        raise ReconError(f"{where}: watermark must be the name of a column.")
    database, paths = {key: table[key] for key in _DATABASE if key in table}, table.get("path")
    has_paths = paths is not None and (not isinstance(paths, str | list) or len(paths) > 0)
    if has_paths == bool(database) or (database and "uri" not in database):
        raise ReconError(f"{where} needs either the key 'path', or 'uri' with 'table' or 'query'.")
    if has_paths:
        data = [_locate(path, home) for path in (paths if isinstance(paths, list) else [paths])]
        return build_options(Feed, options, where, data=data)
    try:
        postgres = Postgres(**database, watermark=table.get("watermark"))
    except ReconError as error:
        raise ReconError(f"{where}: {error}") from None
    return build_options(Feed, options, where, data=postgres)


def _build_alerts(table: object, home: Path) -> Alerts:
    alerts = build_options(Alerts, table, "[alerts]")
    return replace(alerts, prometheus=alerts.prometheus and _locate(alerts.prometheus, home))


def _read_rates(rule: object, home: Path) -> object:
    """Read in the file that a rule names for its rates."""
    if not isinstance(rule, dict) or not isinstance(rule.get("rates"), str):
        return rule
    if is_url(path := _locate(rule["rates"], home)):
        raise ReconError("rates needs a file on a local disk, not a URL.")
    return rule | {"rates": read_rates(Path(path))}


def _locate_state(table: object, home: Path) -> str:
    if isinstance(table, dict):
        check_keys(table, ["path"], "[state]")
    path = _locate(build_options(State, table, "[state]").path, home)
    if is_url(path):
        raise ReconError("[state] needs a folder on a local disk, not a URL.")
    return path


def _locate(path: object, home: Path) -> str:
    if not isinstance(path, str):
        raise ReconError(f"a path must be text, not {path!r}.")
    return path if is_url(path) else os.path.normpath(home / to_path(path))


def _resolve(value: Any, key: str = "") -> Any:
    """Read each `${NAME}` from the environment, and make each `{ sql = "..." }` an expression.

    Most options end up in messages, records or the names of files. So only those that are meant for a password may
    have one.
    """
    if isinstance(value, str):
        text = re.sub(r"\$\{(\w+)\}", _read_variable, value)
        if has_password(text) and key not in _MAY_HAVE_PASSWORD and not (key == "path" and is_url(text)):
            raise ReconError(f"{key or 'an option'} seems to have a password in it. A database goes under uri.")
        return text
    if isinstance(value, list):
        return [_resolve(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"sql"}:
        return {name: _resolve(item, key if key == "storage_options" else name) for name, item in value.items()}
    try:
        return pl.sql_expr(str(_resolve(value["sql"])))
    except pl.exceptions.PolarsError as error:
        raise ReconError(f"{value['sql']!r} is not a SQL expression: {first_line(error)}") from None


def _read_variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise ReconError(f"the environment variable {found[1]} is not set.")
    return os.environ[found[1]]
