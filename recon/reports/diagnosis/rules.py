"""A further rule, in a job file's words."""

import json
from decimal import Decimal

from recon.matching.presets import DEFAULT_RULES
from recon.reports.subjects import Subject


def pair_rule(subject: Subject, name: str, **options: object) -> str:
    """A pair rule with these options. Unless they give `days`, it has the window of the last such rule in use."""
    rules = subject.setup.rules if subject.setup else []
    plain = [rule for rule in rules if rule["kind"] == "pair" and "on" not in rule] or [{"days": 3}]
    window = {} if "days" in options else {key: plain[-1][key] for key in ("days", "calendar") if key in plain[-1]}
    taken = {rule.get("name") for rule in rules}
    name = next(free for n in range(len(rules) + 1) if (free := f"{name}_{n + 1}" if n else name) not in taken)
    return "[[rules]] " + _toml({"kind": "pair", "name": name, **window, **options})[2:-2]


def how_to_add(subject: Subject) -> str:
    """A job's own rules replace the defaults, so the new rule alone would undo every match."""
    names = [rule["name"] for rule in subject.setup.rules] if subject.setup else []
    if names == [rule.name for rule in DEFAULT_RULES]:
        return 'Add this rule, after one of kind = "default".'
    if links := [rule["name"] for rule in (subject.setup.rules if subject.setup else []) if rule.get("link")]:
        return f"Add this rule ahead of the linking rule {links[0]!r}, or of the preset that has it."
    return "Add this rule after those in use."


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return f"{value.normalize():f}" if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
