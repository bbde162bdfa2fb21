"""Chooses what the page's list holds, and writes it as the JSON that `templates/script/items.js` reads.

An item of the list is a case, a match, or a row that was rejected or withdrawn. Open cases get the page's room first.
The others fill what is left, so that a search can say what became of any payment.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.reports.overview import AGE_BANDS, Overview, add_up_by_currency
from recon.reports.page_text import MAX_CHARACTERS, MAX_REASON_CHARACTERS, clip
from recon.reports.wording import NOTE_MEANINGS, RULE_WORDS, TYPE_MEANINGS, put_in_words
from recon.results.cases import summarize_cases
from recon.results.tables import Tables
from recon.schema import CURRENT, SIDES, UNMATCHED

MAX_CASES = 25_000  # This is for each status.
MAX_ROWS = 50_000  # This is for the matches, the rejected rows, the withdrawn rows and each status of cases.
MAX_ROWS_A_SIDE = 25  # Cases are cut to this only if their rows pass MAX_ROWS or the page's room.

# Values travel as lists of text, since names would double their size and JavaScript's numbers would round them.
_ITEM_FIELDS = ["status", "number", "case_type", "rule", "source_rows", "target_rows", "age_days", "days_outstanding"]
_ITEM_FIELDS += ["is_new", "owner", "comment", "who", "why"]
_MONEY_FIELDS = ["currency", "difference", "size"]
_ROW_FIELDS = ["id", "reference", "date", "amount", "currency", "note", "description", "overcharge"]
_NUMBER = "recon_number"


@dataclass(frozen=True)
class PageList:
    json: str  # No `<` is left in it, so no text can end the element that holds it.
    notes: list[str]  # They say what the list leaves out.


@dataclass(frozen=True)
class _Items:
    """Items of one status. Each is known by `_NUMBER` in both frames."""

    items: pl.DataFrame  # It has some of `_ITEM_FIELDS`. Those that come first get room first.
    rows: pl.DataFrame  # It has `side`, the scopes and some of `_ROW_FIELDS`.


def build_list(overview: Overview, max_bytes: int) -> PageList:
    """Fill the list with as many items as fit into `max_bytes`."""
    tables, parts = overview.tables, []
    for items in _collect_items(overview):
        encoded = _encode_what_fits(items, tables.by, max_bytes)
        parts.append(encoded)
        max_bytes -= int(encoded["json"].str.len_bytes().sum()) + encoded.height
        if encoded.height < items.items.height:
            break
    listed = pl.concat(parts)

    left_out = _count_rows_left_out(tables, listed)
    about = {
        "fields": {"item": _ITEM_FIELDS, "money": _MONEY_FIELDS, "row": _ROW_FIELDS},
        "scopes": tables.by,
        "typeMeanings": TYPE_MEANINGS,
        "noteMeanings": NOTE_MEANINGS,
        "ruleWords": {name: put_in_words(name, RULE_WORDS) for name in tables.rows_by_rule()},
        "ageBands": AGE_BANDS,
        "openCases": overview.cases.height,
        "rowsLeftOut": left_out,
    }
    members = json.dumps(about).replace("<", r"\u003c").removeprefix("{").removesuffix("}")
    text = f'{{{members}, "items": [{",".join(listed["json"])}]}}'
    return PageList(text, _note_what_is_left_out(overview, listed, left_out))


# Choosing the items.


def _collect_items(overview: Overview) -> Iterator[_Items]:
    """Yield the items of each status, in the order in which they get room."""
    tables, totals = overview.tables, overview.tables.totals
    yield _collect_cases(tables, _choose_open_cases(overview), tables.list_new_cases())
    if totals.rows("rejected"):
        yield _collect_single_rows(tables.table("rejected"), "rejected")
    for status in ("written_off", "accepted", "pending"):
        if totals.rows(status):
            ids = (
                tables.exceptions(["case_id"], [status]).unique().join(overview.cases.lazy(), on="case_id", how="anti")
            )
            yield _collect_cases(tables, ids.sort("case_id", descending=True).head(MAX_CASES).collect()["case_id"])
    if (withdrawn := tables.withdrawn()) is not None:
        yield _collect_single_rows(withdrawn, "withdrawn")
    if 0 < totals.rows("matched") <= MAX_ROWS:  # A few of millions of matches would answer hardly any search.
        yield _collect_matches(tables)


def _choose_open_cases(overview: Overview) -> pl.Series:
    """Types and currencies take turns, so that a currency of large numbers cannot crowd the others out.

    With room for three of these cases, all of one type, those of 900 JPY, 5 EUR and 800 JPY are listed:

        difference   currency   rank   turn
        -900         JPY        0      0
        800          JPY        1      1
        700          JPY        2      2
        5            EUR        3      0
    """
    # The parts come by size, which then decides between equal differences.
    ranked = overview.case_parts.lazy().select("case_id", "case_type", "currency", col("difference").abs())
    ranked = ranked.sort("difference", descending=True, maintain_order=True).with_row_index("rank")
    ranked = ranked.with_columns(turn=pl.int_range(pl.len()).over("case_type", "currency"))
    further_parts = overview.case_parts.height - overview.cases.height
    first = ranked.bottom_k(MAX_CASES + further_parts, by=["turn", "rank"]).sort("turn", "rank").collect()
    return first["case_id"].unique(maintain_order=True).head(MAX_CASES)


def _collect_cases(tables: Tables, ids: pl.Series, new_ids: pl.Series | None = None) -> _Items:
    rows = tables.exceptions(statuses=UNMATCHED).filter(col("case_id").is_in(ids.implode())).collect()
    cases = summarize_cases(rows.lazy(), [], tables.has_statuses, tables.annotations()).collect()
    cases = ids.to_frame().join(cases, on="case_id", maintain_order="left")
    if new_ids is not None:
        cases = cases.with_columns(is_new=col("case_id").is_in(new_ids.implode()))
    cases = _add_decisions(cases, tables, "case_id")
    number = col("case_id").alias(_NUMBER)
    return _Items(cases.with_columns(number, number="case_id"), rows.with_columns(number))


def _collect_matches(tables: Tables) -> _Items:
    rows = tables.described_matches().collect()
    counts = {f"{side}_rows": (col("side") == side).sum() for side in SIDES}
    matches = rows.group_by("match_id").agg(col("rule").first(), **counts).sort("match_id", descending=True)
    matches = _add_decisions(matches.with_columns(status=pl.lit("matched")), tables, "match_id")
    number = col("match_id").alias(_NUMBER)
    return _Items(matches.with_columns(number, number="match_id"), rows.with_columns(number))


def _collect_single_rows(table: pl.LazyFrame, status: str) -> _Items:
    """Make an item of each rejected or withdrawn row."""
    rows = table.head(MAX_ROWS).collect().with_row_index(_NUMBER)
    counts = {f"{side}_rows": (col("side") == side).cast(pl.Int64) for side in SIDES}
    fault = pl.format("({}: {})", "column", clip(col("value")))
    why = pl.when(col("reason").is_not_null()).then(pl.concat_str("reason", fault, separator=" ", ignore_nulls=True))
    return _Items(rows.select(_NUMBER, status=pl.lit(status), why=why, **counts), rows)


def _add_decisions(items: pl.DataFrame, tables: Tables, group: str) -> pl.DataFrame:
    """Add `who` and `why` to the items that owe their status to a decision."""
    if (decisions := tables.decisions) is None:
        return items
    status_after = {"match": "matched", "write_off": "written_off", "accept": "accepted"}
    latest = decisions.select(group, "who", "why", status=col("action").replace_strict(status_after, default=None))
    latest = latest.unique([group, "status"], keep="last")
    return items.join(latest, on=[group, "status"], how="left", maintain_order="left")


# Writing them.


def _encode_what_fits(items: _Items, by: list[str], max_bytes: int) -> pl.DataFrame:
    """Encode the items whole if they fit, and otherwise as many as fit with the first rows of each side."""
    fits = (col("json").str.len_bytes().cast(pl.Int64) + 1).cum_sum() <= max_bytes
    if items.rows.height <= MAX_ROWS:
        whole = _encode(items, by, MAX_ROWS)
        if whole.select(fits.all()).item():
            return whole
    return _encode(items, by, MAX_ROWS_A_SIDE).filter(fits)


def _encode(items: _Items, by: list[str], max_rows_a_side: int) -> pl.DataFrame:
    """Return each item's `json` and `status`, with the number of `rows` that it holds and whether it `is_cut`."""
    parts = add_up_by_currency(items.rows.lazy(), _NUMBER).sort(_NUMBER, "currency")
    money = parts.group_by(_NUMBER).agg(money=_list_as_text(parts.collect_schema(), _MONEY_FIELDS))
    encoded = items.items.lazy().join(money, on=_NUMBER, maintain_order="left")

    rows = items.rows.filter(pl.int_range(pl.len()).over(_NUMBER, "side") < max_rows_a_side)
    values = _list_as_text(rows.schema, [*_ROW_FIELDS, *by]).alias("values")
    for side in SIDES:
        listed = rows.lazy().filter(side=side).select(_NUMBER, values).group_by(_NUMBER).agg(col("values").alias(side))
        encoded = encoded.join(listed, on=_NUMBER, how="left", maintain_order="left")

    item = pl.struct(_list_as_text(items.items.schema, _ITEM_FIELDS).alias("item"), "money", *SIDES)
    held = pl.sum_horizontal(col(side).list.len() for side in SIDES).cast(pl.Int64)
    return encoded.select(
        "status",
        json=item.struct.json_encode().str.replace_all("<", r"\u003c", literal=True),
        rows=held,
        is_cut=held < col("source_rows") + col("target_rows"),
    ).collect()


def _list_as_text(schema: pl.Schema, fields: list[str]) -> pl.Expr:
    """Return the fields as one list of text, with null for those that the frame lacks."""

    def spell(name: str) -> pl.Expr:
        if name not in schema:
            return pl.lit(None, pl.String)
        characters = MAX_REASON_CHARACTERS if name in ("why", "comment") else MAX_CHARACTERS
        return clip(format_as_text(name, schema[name]), characters)

    return pl.concat_list(map(spell, fields))


# Saying what is left out.


def _count_rows_left_out(tables: Tables, listed: pl.DataFrame) -> dict[str, int]:
    """Count the rows that the list lacks, by status. A pending row whose partner is open counts as open."""
    rows: dict[str, int] = {status: tables.totals.rows(status) for status in CURRENT}
    if rows["pending"]:
        rows["open"] += tables.pending_partners.height
        rows["pending"] -= tables.pending_partners.height
    if (withdrawn := tables.withdrawn()) is not None:
        rows["withdrawn"] = withdrawn.select(pl.len()).collect().item()
    left_out = {status: count - int(listed.filter(status=status)["rows"].sum()) for status, count in rows.items()}
    return {status: count for status, count in left_out.items() if count > 0}


def _note_what_is_left_out(overview: Overview, listed: pl.DataFrame, rows_left_out: dict[str, int]) -> list[str]:
    notes, total, open_cases = [], overview.cases.height, listed.filter(status="open").height
    if open_cases < total:
        notes.append(
            f"{open_cases:,} of {total:,} cases are listed: the largest differences of each type and currency. The "
            f"other {total - open_cases:,} are in the totals, the Excel report and the table of cases."
        )
    if long := listed["is_cut"].sum():
        notes.append(
            f"In {long:,} of the cases and matches, only the first {MAX_ROWS_A_SIDE} rows of a side are shown."
        )
    if counts := [f"{rows:,} {status.replace('_', '-')}" for status, rows in rows_left_out.items() if status != "open"]:
        notes.append(f"The page has no room for these rows, which `recon explain` can find: {', '.join(counts)}.")
    if listed["json"].str.contains('…"', literal=True).any():
        notes.append(f"Text longer than {MAX_CHARACTERS} characters is cut, and ends in “…”.")
    return notes
