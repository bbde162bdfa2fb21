"""The cases that the page lists, as JSON within a fixed size."""

import json
from dataclasses import dataclass

import polars as pl
from polars import col

from recon.reports.overview import Overview
from recon.reports.subjects.subject import as_text
from recon.reports.wording import MEANINGS, NOTES

MOST_CASES = 25_000
MOST_ROWS_A_SIDE = 25
MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Listing:
    json: str  # Safe inside a script element.
    notes: list[str]


def clipped(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.len_chars() > MOST_CHARACTERS).then(text.str.head(MOST_CHARACTERS) + "…").otherwise(text)


def listing(overview: Overview, most_bytes: int) -> Listing:
    # Types and currencies take turns, so that a currency of large numbers cannot crowd the others out.
    turn = pl.int_range(pl.len()).over("case_type", "currency")
    ranked = overview.cases.with_row_index("rank").with_columns(turn=turn)
    chosen = ranked.bottom_k(MOST_CASES, by=["turn", "rank"]).sort("turn", "rank")
    cases = chosen.join(_rows_of(overview, chosen["case_id"]), on="case_id", maintain_order="left")

    case = pl.struct(
        col("case_id", "size", "difference").cast(pl.String),
        *("case_type", clipped(col("currency")), "source", "target", "sources", "targets"),
        pl.selectors.by_name("age_days", require_all=False),
    )
    text = case.struct.json_encode().str.replace_all("<", r"\u003c", literal=True)
    kept = cases.with_columns(json=text).filter(
        (col("json").str.len_bytes().cast(pl.Int64) + 1).cum_sum() <= most_bytes
    )
    head = {"meanings": MEANINGS, "notes": NOTES, "by": overview.subject.by, "total": overview.cases.height}
    listed = ",".join(kept.sort("rank")["json"])
    document = json.dumps(head).replace("<", r"\u003c")[:-1] + f', "cases": [{listed}]}}'
    return Listing(document, _notes(kept, overview.cases.height))


def _rows_of(overview: Overview, case_ids: pl.Series) -> pl.DataFrame:
    """For each case and side: its first rows, as lists of text, and how many it has."""
    fields = [
        "id",
        "reference",
        "date",
        "amount",
        "currency",
        "note",
        *overview.subject.by,
        *overview.subject.described,
    ]
    rows = overview.subject.cases(list(dict.fromkeys(["case_id", "side", "row", *fields])))
    rows = rows.filter(col("case_id").is_in(case_ids.implode())).sort("case_id", "side", "row")
    schema = rows.collect_schema()
    values = pl.concat_list(clipped(as_text(name, schema[name])).alias(str(n)) for n, name in enumerate(fields))
    of_side = ("case_id", "side")
    rows = rows.with_columns(recon_rows=pl.len().over(of_side))
    rows = rows.filter(pl.int_range(pl.len()).over(of_side) < MOST_ROWS_A_SIDE)
    shown = rows.select(*of_side, all="recon_rows", values=values).collect()
    cases = case_ids.to_frame()
    for side in ("source", "target"):
        listed = (
            shown.filter(side=side).group_by("case_id").agg(**{side: col("values"), f"{side}s": col("all").first()})
        )
        cases = cases.join(listed, on="case_id", how="left")
    return cases


def _notes(kept: pl.DataFrame, total: int) -> list[str]:
    notes = []
    if kept.height < total:
        notes.append(
            f"{kept.height:,} of {total:,} cases are listed: the largest of each type and currency. The other "
            f"{total - kept.height:,} are in the totals, the Excel report and the exceptions table."
        )
    if long := kept.filter(pl.max_horizontal("sources", "targets") > MOST_ROWS_A_SIDE).height:
        notes.append(f"In {long:,} of the cases listed, only the first {MOST_ROWS_A_SIDE} rows of a side are shown.")
    if kept["json"].str.contains('…"', literal=True).any():
        notes.append(f"Text longer than {MOST_CHARACTERS} characters is cut, and ends in “…”.")
    return notes
