"""The default rules and the cascade in plain Python, written to be obviously right rather than fast."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from recon.schema import TYPES

PLACEHOLDERS = ("", "NOTPROVIDED", "NONREF", "NA", "NULL")


@dataclass(eq=False, slots=True)
class Row:
    side: str
    row: int
    id: object
    key: tuple  # A keyless row has one of its own.
    amount: Decimal
    currency: str | None
    date: date


def rows_of(frame, side, by=()):
    rows = []
    for number, given in enumerate(frame.iter_rows(named=True)):
        key = "".join((given["reference"] or "").upper().split()).replace("-", "").replace("/", "")
        key = (side, number, None) if key in PLACEHOLDERS else (key, *(given[name] for name in by))
        rows.append(Row(side, number, given["id"], key, given["amount"], given.get("currency"), given["date"]))
    return rows


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def sides(rows):
    return [row for row in rows if row.side == "source"], [row for row in rows if row.side == "target"]


def pairs(rows, earliest, latest):
    gaps = sorted(range(earliest, latest + 1), key=lambda gap: (abs(gap), gap < 0))
    for equals in grouped(rows, lambda row: (row.key, row.currency, row.amount)).values():
        sources, targets = sides(sorted(equals, key=lambda row: (row.id, row.row)))
        for gap in gaps:
            for source in list(sources):
                target = next((row for row in targets if (row.date - source.date).days == gap), None)
                if target:
                    sources.remove(source)
                    targets.remove(target)
                    yield [source, target]


def series(rows, days):
    for equals in grouped(rows, lambda row: (row.key, row.currency, row.amount)).values():
        sources, targets = sides(sorted(equals, key=lambda row: (row.date, row.id, row.row)))
        oldest_first = []
        for source in sources:
            if target := next((row for row in targets if abs((row.date - source.date).days) <= days), None):
                targets.remove(target)
                oldest_first.append([source, target])
        if len(oldest_first) > len(list(pairs(equals, -days, days))):
            yield from oldest_first


def sums(rows, days):
    for group in grouped(rows, lambda row: (row.key, row.currency)).values():
        clusters = []
        for row in sorted(group, key=lambda row: row.date):
            if not clusters or (row.date - clusters[-1][-1].date).days > days:
                clusters.append([])
            clusters[-1].append(row)
        for cluster in clusters:
            sources, targets = sides(cluster)
            one_against_several = min(len(sources), len(targets)) == 1 and len(cluster) > 2
            if one_against_several and sum(row.amount for row in sources) == sum(row.amount for row in targets):
                yield cluster


DEFAULT_RULES = {
    "series": lambda rows: series(rows, 3),
    "exact": lambda rows: pairs(rows, 0, 0),
    "date_window": lambda rows: pairs(rows, -3, 3),
    "sum": lambda rows: sums(rows, 3),
}


def match(rows, rules=DEFAULT_RULES):
    """The matches, as (rule, rows), and the rows left open."""
    matches = []
    for name, rule in rules.items():
        found = list(rule(rows))
        matches += [(name, legs) for legs in found]
        taken = {row for legs in found for row in legs}
        rows = [row for row in rows if row not in taken]
    return matches, rows


def classify(open_rows, matched_rows):
    """The type of each open row."""
    types = {}
    matched_by_key = grouped(matched_rows, lambda row: row.key)
    for key, case in grouped(open_rows, lambda row: row.key).items():
        types |= _cascade(case, matched_by_key.get(key, []))
    return types


def content(row):
    return row.side, row.currency, row.amount, row.date


def case_type(case, matched, types):
    """The type of the case of a key's open rows, given the matched rows of that key and each row's own type."""
    contents = [content(row) for row in case + matched]
    if len({row.side for row in case}) == 1 and all(contents.count(content(row)) == 1 for row in case):
        return "missing_in_target" if case[0].side == "source" else "missing_in_source"
    kinds = {types[row] for row in case}
    return next(kind for kind in ("split_payment", "consolidated_payment", *TYPES) if kind in kinds)


def _cascade(case, matched):
    sources, targets = sides(case)
    ls, lt = map(len, sides(case + matched))
    types = {}

    def give(name, rows):
        for row in rows:
            types.setdefault(row, name)

    repeats = len(case) == 1 and content(case[0]) in map(content, matched)
    if len(sources) > 1 or repeats:
        give("duplicate_in_source", sources)
    if len(targets) > 1 or repeats:
        give("duplicate_in_target", targets)
    if ls == 1 and lt > 1:
        give("split_payment", sources)
    if lt == 1 and ls > 1:
        give("consolidated_payment", targets)
    left = [row for row in sources + targets if row not in types]
    if len(left) == 2:
        source, target = left
        if (source.amount, source.currency) != (target.amount, target.currency):
            give("amount_mismatch", left)
        if source.date != target.date:
            give("date_mismatch", left)
    give("missing_in_target", sources)
    give("missing_in_source", targets)
    return types


def reconcile(source, target, rules=DEFAULT_RULES, by=()):
    """The matches, and the type of each row left."""
    matches, open_rows = match(rows_of(source, "source", by) + rows_of(target, "target", by), rules)
    return matches, classify(open_rows, [row for _, legs in matches for row in legs])
