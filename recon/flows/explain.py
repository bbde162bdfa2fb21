"""Follows a reference or a row through all the legs of a flow, and lists the rows that a case holds up."""

import dataclasses
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.display import escape_controls, format_count, format_table, format_value
from recon.flows.route import Route
from recon.flows.tables import FlowTables
from recon.flows.wording import describe_place
from recon.reports.explain import MAX_ITEMS, MAX_ROWS_PRINTED, Explanation, Item, NothingFound, explain
from recon.results.tables import Tables
from recon.schema import ROW_TABLES, SIDES

_HELD_COLUMNS = ("id", "reference", "date", "amount", "currency")


@dataclass(frozen=True, repr=False)
class FlowExplanation:
    """All that is known about a reference or a row in a flow, as data and as text.

    Args:
        trace: The trace of those of the rows sought that are of the first feed.
        legs: The explanation in each leg in which they were found, or to which their money has come.
        held_up: By leg and `case_id`, for the cases after the first leg: the first feed's rows whose money is in them.
    """

    route: Route
    trace: pl.DataFrame
    legs: dict[str, Explanation]
    held_up: dict[tuple[str, int], pl.DataFrame]

    def __str__(self) -> str:
        first_feed = self.route.feeds[0]
        lines = [_describe_row(first_feed, row) for row in self.trace.head(MAX_ROWS_PRINTED).to_dicts()]
        sections = ["\n".join(map(escape_controls, lines))]
        for name, explanation in self.legs.items():
            held = [_format_held(first_feed, case, rows) for (leg, case), rows in self.held_up.items() if leg == name]
            body = textwrap.indent("\n\n".join([str(explanation), *held]), "  ")
            sections.append(f"{escape_controls(self.route.describe_leg(name))}\n\n{body}")
        return "\n\n".join(filter(None, sections))

    __repr__ = __str__


def explain_flow(tables: FlowTables, sought: str | int) -> FlowExplanation:
    """Explain what `explain` takes, or a case of one leg as in `paid_out#12`."""
    found = _find_in_legs(tables, sought)
    legs: dict[str, Explanation] = {}
    onward = pl.Series(dtype=pl.Int64)  # The source rows of this leg to which the leg before has led.
    for number, (name, leg) in enumerate(tables.legs.items()):
        explanations = [*([found[name]] if name in found else []), *_explain_rows(leg, onward)]
        items = [item for explanation in explanations for item in explanation.accounts]
        if items:
            legs[name] = _merge(explanations)
        matched = _list_rows([item for item in items if item.kind == "match"], "target")
        onward = tables.links[number].forward(matched) if number < len(tables.links) else matched.clear()

    first = found.get(tables.route.legs[0])
    own_rows = _list_rows(first.accounts if first else [], "source")
    trace = tables.trace.filter(col("row").is_in(own_rows.implode())) if len(own_rows) else tables.trace.clear()
    held_up = {
        (name, item.id): _find_origins(tables, number, _list_held_rows(tables, name, item))
        for number, name in enumerate(tables.route.legs)
        for item in (legs[name].accounts if number and name in legs else ())
        if item.kind == "case" and item.id is not None
    }
    held_up = {case: rows for case, rows in held_up.items() if rows.height}
    return FlowExplanation(tables.route, trace.sort("row").collect(), legs, held_up)


def _find_in_legs(tables: FlowTables, sought: str | int) -> dict[str, Explanation]:
    name, mark, number = str(sought).rpartition("#")
    if name in tables.legs:
        return {name: explain(tables.legs[name], mark + number)}
    # Where one leg has the very reference or id, the others are not searched for amounts and names that are like it.
    legs = {name: leg for name, leg in tables.legs.items() if _has_reference_or_id(leg, sought)} or tables.legs
    found, errors = {}, []
    for name, leg in legs.items():
        try:
            found[name] = explain(leg, sought)
        except NothingFound as error:
            errors.append(error)
    if not found:
        raise max(errors, key=lambda error: len(str(error)))  # The longest names references that are like it.
    return found


def _has_reference_or_id(tables: Tables, sought: str | int) -> bool:
    text = str(sought).encode(errors="replace").decode()  # A shell can pass bytes that are no text.
    keys = [tables.feed(side).make_keys(pl.Series([text]))[0] for side in SIDES]
    return any(rows.height for rows in tables.lookup(list(filter(None, keys)), [text]).values())


def _explain_rows(tables: Tables, rows: pl.Series) -> list[Explanation]:
    """Explain the matches and cases of some source rows. Each is found by an id, which other rows may have too."""
    explanations: list[Explanation] = []
    ids = pl.concat(_select_rows(tables, name, "source", rows, ["row", "id"]) for name in ROW_TABLES).sort("row")
    ids = ids.select("row", format_as_text("id", ids.schema["id"])).drop_nulls()
    while ids.height and len(explanations) < MAX_ITEMS:
        whole = explain(tables, ids["id"][0])
        items = [item for item in whole.accounts if _list_rows([item], "source").is_in(rows.implode()).any()]
        explanations.append(dataclasses.replace(whole, accounts=items, left_out=0))
        ids = ids.slice(1).filter(~col("row").is_in(_list_rows(items, "source").implode()))
    return explanations


def _merge(explanations: Sequence[Explanation]) -> Explanation:
    items = {(item.kind, item.id): item for explanation in explanations for item in explanation.accounts}
    history = {title: rows for explanation in reversed(explanations) for title, rows in explanation.history.items()}
    return dataclasses.replace(explanations[0], accounts=list(items.values()), history=history)


def _list_held_rows(tables: FlowTables, leg: str, case: Item) -> pl.Series:
    """Return the source rows of a case or, if it is a return, those of the match whose money it has taken back."""
    own = _list_rows([case], "source")
    if len(own) or leg != tables.route.legs[-1]:
        return own
    returned = tables.returns.filter(case_id=case.id)["match_id"]
    return tables.legs[leg].find_rows("match_id", returned)["matches"].filter(side="source")["row"]


def _find_origins(tables: FlowTables, leg: int, rows: pl.Series) -> pl.DataFrame:
    """Walk back from some source rows of a leg after the first, to the first feed's rows that were matched to them."""
    for number in reversed(range(leg)):
        earlier = tables.legs[tables.route.legs[number]]
        ids = _select_rows(earlier, "matches", "target", tables.links[number].backward(rows), ["match_id"])["match_id"]
        matches = earlier.table("matches", ["side", "match_id", "row", *_HELD_COLUMNS])
        origins = matches.filter(col("match_id").is_in(ids.implode()), side="source").sort("row").collect()
        rows = origins["row"]
    return origins.select("row", *_HELD_COLUMNS)


def _select_rows(tables: Tables, name: str, side: str, rows: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
    table = tables.table(name, list(dict.fromkeys(["side", "row", *columns])))  # type: ignore[arg-type]
    table = table.filter(col("row").is_in(rows.implode()), side=side) if len(rows) else table.clear()
    return table.select(columns).collect()


def _list_rows(items: Sequence[Item], side: str) -> pl.Series:
    return pl.concat([pl.Series("row", dtype=pl.Int64), *(item.rows.filter(side=side)["row"] for item in items)])


def _describe_row(feed: str, row: dict[str, object]) -> str:
    money = " ".join(filter(None, map(format_value, (row["amount"], row["currency"]))))
    case = "" if row["case_id"] is None else f", in case {row['case_id']} ({row['case_type']})"
    since = "" if row["since"] is None else f", since {row['since']}"
    return f"Row {row['id']} of {feed}, {money}: {describe_place(row)}{case}{since}."


def _format_held(feed: str, case_id: int, rows: pl.DataFrame) -> str:
    sums = rows.group_by("currency", maintain_order=True).agg(col("amount").sum()).select("amount", "currency")
    money = " and ".join(" ".join(filter(None, map(format_value, it))) for it in sums.rows())
    headline = escape_controls(f"Case {case_id} holds up {format_count(rows.height, 'row')} of {feed}, for {money}.")
    shown = rows.head(MAX_ROWS_PRINTED).select(_HELD_COLUMNS)
    shown = shown.with_columns(format_as_text(name, rows.schema[name]) for name in ("id", "date"))
    text = format_table([name.capitalize() for name in _HELD_COLUMNS], shown.rows())
    if rows.height > shown.height:
        text += f"\nand {rows.height - shown.height:,} more, which the trace lists"
    return f"{headline}\n\n{textwrap.indent(text, '  ')}"
