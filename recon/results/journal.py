"""The journal: balanced entries that bring the books into line with what matches and write-offs have absorbed.

    date         reference   account        debit   credit
    2026-03-31   RECON-C15   6800 Fees      12.50
    2026-03-31   RECON-C15   bank                   12.50

A period's journal has what is absorbed at its end, less what was at the close before. So no entry is given twice, and
a write-off that is taken back after its close is reversed. So is one that is made again to another account.
"""

from datetime import date, timedelta

import polars as pl
from polars import col

from recon.column_text import format_as_text
from recon.engine.differences import signed_amount
from recon.results.balances import GROUP, Statement
from recon.results.periods import ClosedPeriod, find_period_before
from recon.results.tables import Tables
from recon.schema import BOOKED, money

DEFAULT_ACCOUNT = "suspense"  # For a difference whose rule or decision names no account.
CITATION = r"(?i)\bRECON[- ]?([MC])(\d{1,18})\b"  # An entry's reference, as the books may give it back.

_MAX_REFERENCES = 3


def name_entry() -> pl.Expr:
    """Name a row's match or case as its entry's reference does after `RECON-`: `M12` or `C15`."""
    return pl.coalesce(pl.format("M{}", "match_id"), pl.format("C{}", "case_id"))


def list_citations(text: pl.Expr) -> pl.Expr:
    """List the entries that a text cites, each once and as `name_entry` spells it."""
    name = pl.element().str.to_uppercase().str.replace(r"^RECON[- ]?(.)0*(.+)$", "${1}${2}")
    return text.fill_null("").str.extract_all(CITATION).list.eval(name).list.unique(maintain_order=True)


def build_journal(tables: Tables, through: date, bank_account: str | None = None) -> pl.DataFrame:
    """Return two lines for each entry: one on the account that takes the difference, and one on the bank's."""
    statement = Statement.of(tables, through)
    entries = statement.spell_labels(list_entries(statement, tables))
    scopes = statement.labels[:-1]
    scope = pl.concat_str(scopes, separator=" ", ignore_nulls=True).replace("", None) if scopes else pl.lit(None)
    entries = entries.with_row_index("entry", 1).with_columns(
        col("entry").cast(pl.Int64), scope=scope.cast(pl.String), reference="RECON-" + name_entry()
    )
    on_bank = entries.with_columns(account=pl.coalesce(pl.lit(bank_account, pl.String), "scope", pl.lit("bank")))
    lines = pl.concat([entries.with_columns(-col("amount")), on_bank]).sort("entry", col("amount") < 0)
    zero = pl.lit(0).cast(money(tables.scale))
    return lines.select(
        col("entry", "date", "reference", "account"),
        pl.max_horizontal("amount", zero).alias("debit"),
        pl.max_horizontal(-col("amount"), zero).alias("credit"),
        col("amount", "currency", "description", "scope", "match_id", "case_id"),
    )


def list_entries(statement: Statement, tables: Tables) -> pl.DataFrame:
    """Return one line for each entry of a statement's period, with the `amount` that the bank's account is to gain."""
    entries = list_absorbed(statement)
    before = find_period_before(tables.periods, statement.through)
    if before is not None:
        at_close = tables.at_close(before)
        earlier = Statement(at_close, before.through, uncleared=_find_uncleared(at_close, statement.tables))
        posted, same = list_absorbed(earlier), [*GROUP, "currency", "amount", "decided_account"]
        taken_back = posted.join(entries, on=same, how="anti", nulls_equal=True)
        taken_back = _drop_settled(_drop_booked(taken_back, statement.tables), statement, before)
        reversals = taken_back.with_columns(-col("amount"), description="Reversal of: " + col("description"))
        entries = pl.concat([reversals, entries.join(posted, on=same, how="anti", nulls_equal=True)])
        entries = entries.with_columns(col("date").clip(before.through + timedelta(1)))
    return entries.drop("rows").sort("date", *GROUP, "currency", maintain_order=True)


def list_absorbed(statement: Statement) -> pl.DataFrame:
    """Return what each match and write-off has absorbed in each currency, with its account and its `rows`."""
    rows = statement.absorbing_rows().sort("side", "row")
    references = col("reference").drop_nulls().unique(maintain_order=True).head(_MAX_REFERENCES).str.join(", ")
    groups = rows.with_columns(date=col("date").max().over(GROUP)).group_by(*GROUP, *statement.labels)
    absorbed = groups.agg(
        col("date", "rule").first(),
        amount=signed_amount().sum(),
        references=references,
        rows=pl.struct("side", "row", format_as_text("id", rows.schema["id"])),
    ).filter(col("amount") != 0)

    tables, decisions = statement.tables, statement.tables.decisions
    if decisions is None:
        decided = absorbed.clear().select(*GROUP, account=pl.lit(None, pl.String), why=pl.lit(None, pl.String))
    else:
        decided = decisions.filter(col("action").is_in(["match", "write_off"])).unique(GROUP, keep="last")
    absorbed = absorbed.join(decided.select(*GROUP, "account", "why"), on=GROUP, how="left", nulls_equal=True)
    accounts = {rule["name"]: rule.get("account") for rule in (tables.config.rules if tables.config else ())}
    of_rule = col("rule").replace_strict(accounts, default=None, return_dtype=pl.String) if accounts else pl.lit(None)
    what = pl.coalesce(
        pl.format("Difference in match {} ({})", "match_id", "rule"), pl.format("Write-off of case {}", "case_id")
    )
    return absorbed.select(
        col(*GROUP, *statement.labels, "date", "amount", "rows"),
        decided_account="account",
        account=pl.coalesce("account", of_rule, pl.lit(DEFAULT_ACCOUNT)),
        description=pl.concat_str(what, col("references").replace("", None), "why", separator=": ", ignore_nulls=True),
    )


def _find_uncleared(at_close: Tables, now: Tables) -> list[int]:
    """Return the matches in which entries had cleared by a close, and which have since come apart under their postings.

    That happens when a correction ends one of the entries. The books still have the postings, so those entries count as
    posted: the one that has ended is reversed, and the others are not asked for again.
    """
    then, still = (it.table("matches", ["match_id", "rule"]).filter(rule=BOOKED) for it in (at_close, now))
    gone = then.join(still, on="match_id", how="anti").collect()["match_id"].unique()
    if gone.is_empty():
        return []
    legs = at_close.find_rows("match_id", gone)["matches"]
    postings = legs.join(at_close.outcomes_before_booking(legs), on=["side", "row"], how="anti")
    found = now.find_rows("id", postings.select(format_as_text("id", postings.schema["id"])).to_series())
    same = ["side", "row", "amount"]
    changed = postings.join(pl.concat(found[it][same] for it in ("matches", "exceptions")), on=same, how="anti")
    return gone.filter(~gone.is_in(changed["match_id"].implode())).to_list()


def _drop_settled(entries: pl.DataFrame, statement: Statement, before: ClosedPeriod) -> pl.DataFrame:
    """Leave out the entries that need no reversal, going by the rows of the books that have cited them since the close.

    Either one of those rows is the reversal, or those of one sign add up to it. Or they have all cleared, and one of
    them has posted several entries.
    """
    if entries.is_empty():
        return entries
    rows = statement.select_columns(statement.tables.postings_since(before), "date", "amount", "rule", "cited")
    is_lump = col("cited").list.len() > 1
    postings = rows.with_columns(is_lump=is_lump, counts=col("date") <= statement.through).explode("cited").collect()
    entries = entries.with_columns(cited=name_entry())
    same = ["cited", *statement.labels]
    postings = postings.cast(entries.select(same).schema)
    counting, in_parts = postings.filter("counts"), col("amount").sum().over(*same, col("amount") > 0)
    reversals = pl.concat(counting.select(*same, -amount) for amount in (col("amount"), in_parts))
    have_cleared = (col("rule").eq_missing(BOOKED) & col("counts")).all().over(same) & col("is_lump").any().over(same)
    entries = entries.join(reversals, on=[*same, "amount"], how="anti", nulls_equal=True)
    return entries.join(postings.filter(have_cleared), on=same, how="anti", nulls_equal=True).drop("cited")


def _drop_booked(entries: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Leave out the entries that have been posted and have cleared, since those must not be reversed.

    The rows of such an entry are now in a match with further rows of the source. Either those add up to all the entries
    of that match, or one of them has the entry's amount.

    entries     further rows   booked
    -12         -5, -7         -12
    -12, -8     -20            -12, -8
    -12, -12    -12            the first
    """
    entries = entries.with_row_index("number")
    own = entries.select("number", "rows").explode("rows").unnest("rows")
    if own.is_empty():
        return entries.drop("number")
    matched = tables.find_rows("id", own["id"].unique())["matches"].select("side", "row", "match_id")
    now = own.join(matched, on=["side", "row"]).select("number", "match_id").unique()
    now = now.join(entries.select("number", "currency", "amount"), on="number").sort("number")
    legs = tables.find_rows("match_id", now["match_id"].unique())["matches"].filter(side="source")
    further = legs.join(own, on=["side", "row"], how="anti").select("match_id", "currency", "amount")

    place = ["match_id", "currency"]
    total, turn = col("amount").sum().over(place), pl.int_range(pl.len()).over(*place, "amount")
    now, further = (it.with_columns(total=total, turn=turn) for it in (now, further))
    ways = ([*place, "total"], [*place, "amount", "turn"])
    booked = pl.concat(now.join(further, on=same, how="semi", nulls_equal=True) for same in ways)
    return entries.join(booked, on="number", how="anti").drop("number")
