"""The JSON Schema of job files, with which an editor completes, explains and checks their keys.

It is made from the classes that check a job: their annotations give the types, and their docstrings the descriptions.
recon itself checks more than the schema can, such as which options go together.

The wheel has a copy beside this module. After changing an option, renew that with `make schema`.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import polars as pl
from annotated_types import Interval

from recon.connectors.postgres import Postgres
from recon.engine.columns import SharedColumn
from recon.engine.settings import Settings
from recon.execution.budget import Resources
from recon.feeds.feed import Feed
from recon.flows.flow import MAX_LEGS, FlowLeg
from recon.jobs.job_file import CAN_BE_OFF, RESOURCES_KEYS, SETTINGS_KEYS, Output, State
from recon.matching.amounts import Fee, Number
from recon.matching.calendars import Calendar
from recon.matching.keys import Key
from recon.matching.presets import PRESETS, RULE_KINDS
from recon.matching.rule import Rule
from recon.monitoring.alerts import Alerts
from recon.options import list_alternatives, read_descriptions
from recon.schema import SIDES

Schema = dict[str, Any]

_PLAIN_TYPES: dict[Any, Schema] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    Decimal: {"type": "number"},
    # JSON has no dates. An editor checks one of TOML's as text, and a program may check it as the object that it is.
    date: {"not": {"type": ["number", "boolean", "array", "object"]}},
    Any: {},
}
_WITH_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}  # `${NAME}` may stand for any text.
_INNER_TABLES = (Calendar, Fee, Key, SharedColumn)  # An option that takes one of these takes a table of its fields.

# The descriptions of the keys that are no option of a class.
_DESCRIPTIONS = {
    "source": "The ledger: one table, or with [[source]] a table for each of several feeds.",
    "target": "The bank's or processor's side: one table, or with [[target]] a table for each of several feeds.",
    "feeds": "In place of [source] and [target]: the feeds that money passes through, each under a name of its own.",
    "legs": "The reconciliations between the feeds, in order. The target of each is the source of the next.",
    "feed": "The name of one of the job's feeds.",
    "path": "A file, folder, glob or URL, or a list of them. A relative path starts from the job file's folder.",
    "rules": "The name of a preset, or [[rules]] tables. Rules run in order, each on the rows still unmatched.",
    "by": "Columns of both sides that scope everything: rows that differ there never meet.",
    "compare": "Further columns of both sides. Rows that would match but differ there are a `field_mismatch`.",
    "scale": "The decimals that amounts are held to. A row with more is rejected, never rounded.",
    "interning": "How keys become codes. The result is the same either way.",
    "memory_limit": 'Bytes, or a size such as `"4GB"`. By default, the memory available. Larger work is partitioned.',
    "scheduler": "The address of a Dask scheduler that runs the partitions.",
    "temp_dir": "Where partitions are kept. With a scheduler, it is storage that the workers share.",
    "sql": "An expression over the feed's columns, in Polars' SQL.",
    "base": "The currency of which one unit is priced.",
    "quote": "The currency that the price is in.",
    "rate": "How much of `quote` one unit of `base` buys.",
    "date": "The first day on which the rate holds. Without one, it holds from the start.",
}


def format_job_schema() -> str:
    return json.dumps(build_job_schema(), indent=2)


def build_job_schema() -> Schema:
    """Return the schema, in draft 7, which is the one that editors know best."""
    # Where `anyOf` fails, an editor can blame only the whole table. So the large tables are told apart by other means.
    feed = {"allOf": [_refer("feed")]}
    side = {"type": ["object", "array"], **feed, "items": {"type": "object", **feed}, "minItems": 1}
    keys = {
        **_describe_keys(
            **dict.fromkeys(SIDES, side),
            feeds={"type": "object", "additionalProperties": side, "minProperties": 1},
            legs=_list_of(_refer("leg"), minItems=1, maxItems=MAX_LEGS),
            **{name: _describe_class(Resources, [name])["properties"][name] for name in RESOURCES_KEYS},
        ),
        **_describe_settings(),
        "output": _describe_class(Output),
        "state": _describe_class(State, ["path"]),
        "alerts": _describe_class(Alerts),
    }
    has_a_place = {"required": ["output"], "properties": {"output": {"anyOf": [_having("path"), _having("uri")]}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A job file of recon",
        **_table(keys),
        "allOf": [
            {"anyOf": [_having(*SIDES, but=["feeds", "legs"]), _having("feeds", "legs", but=SIDES)]},
            {"anyOf": [_having("state"), has_a_place]},
        ],
        "definitions": _list_definitions(),
    }


def _list_definitions() -> dict[str, Schema]:
    return {
        "feed": _describe_feed(),
        "leg": _describe_leg(),
        "leg_side": _table(_describe_keys(feed=_translate(str)) | _describe_feed_options(), ["feed"]),
        "rules": _describe_rules(),
        **{f"{kind}_rule": _describe_rule(rule) for kind, rule in RULE_KINDS.items()},
        **{kind.__name__: _describe_class(kind) for kind in _INNER_TABLES},
        "expression": _table(_describe_keys(sql=_translate(str)), ["sql"]),
    }


# The tables of a job file, where they differ from the classes that they become.


def _describe_settings() -> dict[str, Schema]:
    columns = _translate(str | SharedColumn | Sequence[str | SharedColumn])
    settings = _describe_class(Settings, SETTINGS_KEYS, by=columns, compare=columns)["properties"]
    return _describe_keys(rules=_refer("rules"), **settings)


def _describe_feed_options() -> dict[str, Schema]:
    annotations = get_type_hints(Feed)
    special = {name: _translate(annotations[name] | Literal[False]) for name in CAN_BE_OFF}
    special["keep"] = _translate(annotations["keep"] | str)
    return _describe_class(Feed, [name for name in _list_fields(Feed) if name != "data"], **special)["properties"]


def _describe_feed() -> Schema:
    descriptions = read_descriptions(Postgres)
    database = {
        name: _translate(annotation) | {"description": descriptions.get(name, "")}
        for name, annotation in get_type_hints(Postgres.__init__).items()
        if name != "return"
    }
    keys = _describe_keys(path=_translate(str | Sequence[str])) | database | _describe_feed_options()
    origins = [
        _having("path", but=["uri", "table", "query"]),
        _having("uri", "table", but=["query"]),
        _having("uri", "query", but=["table"]),
    ]
    return {"properties": keys, "additionalProperties": False, "anyOf": origins}  # This says nothing of a list.


def _describe_leg() -> Schema:
    side = _any_of([_translate(str), _refer("leg_side")])
    leg = _describe_class(FlowLeg, ["name", *SIDES], source=side, target=side)
    return leg | {"properties": leg["properties"] | _describe_settings()}


def _describe_rules() -> Schema:
    """A rule is checked by the table of its `kind`, so that an error names the key at fault.

    Some editors complete keys only from alternatives. So the tables are also listed as such, beside one that takes all.
    """
    preset = {"enum": list(PRESETS), "description": "This table stands for all the rules of the preset."}
    by_kind = {kind: _refer(f"{kind}_rule") for kind in RULE_KINDS}
    tables = [({"const": kind}, table) for kind, table in by_kind.items()] + [(preset, _table({"kind": preset}))]
    rule = {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": [*RULE_KINDS, *PRESETS]}},
        "allOf": [{"if": _having("kind") | {"properties": {"kind": kind}}, "then": table} for kind, table in tables],
        "anyOf": [*by_kind.values(), {}],
    }
    return {"items": rule, **_any_of([{"type": "array"}, _one_of(list(PRESETS))])}


def _describe_rule(rule: type[Rule]) -> Schema:
    condition = _translate(str | pl.Expr)
    by_side: Schema = {side: condition | {"description": f"Limits the {side}'s rows."} for side in SIDES}
    rate = _describe_keys(base=_translate(str), quote=_translate(str), rate=_translate(Number), date=_translate(date))
    table = _describe_class(
        rule,
        where=_any_of([condition, _table(by_side)]),
        rates=_any_of([_translate(str), _list_of(_table(rate, ["base", "quote", "rate"]))]),
    )
    kind = {"const": rule.kind, "description": table["description"]}
    return table | {"properties": {"kind": kind, **table["properties"]}, "required": ["kind"]}


# From classes and annotations to schemas.


def _describe_class(kind: type, names: Iterable[str] | None = None, **special: Schema) -> Schema:
    """Describe a dataclass, or some of its fields, as a table. `special` has schemas in place of their annotations."""
    annotations, descriptions = get_type_hints(kind, include_extras=True), read_descriptions(kind)
    fields, keys, required = _list_fields(kind), {}, []
    for name in names or fields:
        keys[name] = (special.get(name) or _translate(annotations[name])) | {"description": descriptions.get(name, "")}
        default = fields[name].default
        if isinstance(default, str | int | float) and default != "":
            keys[name]["default"] = default
        elif default is fields[name].default_factory is dataclasses.MISSING:
            required.append(name)
    return {"description": (inspect.getdoc(kind) or "").partition("\n")[0], **_table(keys, required)}


def _list_fields(kind: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if field.init}


def _describe_keys(**schemas: Schema) -> dict[str, Schema]:
    return {name: schema | {"description": _DESCRIPTIONS[name]} for name, schema in schemas.items()}


def _translate(annotation: Any) -> Schema:
    """Return the schema of what a job file can write for an annotation."""
    alternatives = list_alternatives(annotation)
    if any(it in _INNER_TABLES for it in alternatives):  # A mapping beside such a class holds that class's fields.
        alternatives = [it for it in alternatives if get_origin(it) is not Mapping]
    return _any_of([schema for it in alternatives if (schema := _translate_alternative(it)) is not None])


def _translate_alternative(annotation: Any) -> Schema | None:
    """Return None for what only Python can give, such as a frame or None itself."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        limits = parts[1] if isinstance(parts[1], Interval) else Interval()
        bounds = {"minimum": limits.ge, "exclusiveMinimum": limits.gt, "maximum": limits.le}
        return _translate(parts[0]) | {name: bound for name, bound in bounds.items() if bound is not None}
    if origin is Literal:
        return _one_of(list(parts))
    if origin is tuple:
        return _list_of(_translate(parts[0]), minItems=len(parts), maxItems=len(parts))
    if origin is Sequence:
        return _list_of(_translate(parts[0]))
    if origin is Mapping:
        return {"type": "object", "additionalProperties": _translate(parts[1])}
    if annotation is pl.Expr:
        return _refer("expression")
    return _refer(annotation.__name__) if annotation in _INNER_TABLES else _PLAIN_TYPES.get(annotation)


def _table(keys: Mapping[str, Schema], required: Sequence[str] = ()) -> Schema:
    table = {"type": "object", "properties": keys, "additionalProperties": False}
    return table | _having(*required) if required else table


def _having(*keys: str, but: Sequence[str] = ()) -> Schema:
    having: Schema = {"required": list(keys)}
    return having | {"properties": dict.fromkeys(but, False)} if but else having


def _list_of(item: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": item, **limits}


def _one_of(values: list[Any]) -> Schema:
    return _any_of([{"enum": values}, _WITH_VARIABLE]) if isinstance(values[0], str) else {"enum": values}


def _any_of(schemas: Sequence[Schema]) -> Schema:
    flat = [each for schema in schemas for each in (schema["anyOf"] if schema.keys() == {"anyOf"} else [schema])]
    distinct = [schema for number, schema in enumerate(flat) if schema not in flat[:number]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _refer(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
