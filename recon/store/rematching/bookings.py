"""Clears a difference once the books have it. A **booking** is the row with which the source posts a journal's entry.

The rules never see rows that are written off, so the booking of a fee would be a new break. Instead it joins them in a
match that balances. It must have exactly the amount and the scope of the difference, and name it:

| The difference is that of                | The booking has                                                       |
| ---------------------------------------- | --------------------------------------------------------------------- |
| Any match or write-off                   | The entry's reference, such as RECON-C15, as its own or in its text   |
| A write-off, or a match that is fixed    | The key of one of its rows                                            |
| A write-off of a row without a key       | No key either, and the same description or day                        |

It must also be unmatched, unless it has the entry's reference. A rule that needs no key may have taken the booking of
March's fee for April's fee, and that match gives way. Rows that cite entries and do not clear one each may still do so
together, as `joint_bookings.py` has it.
"""

import dataclasses
from collections import Counter

import polars as pl
from polars import col

from recon.engine.differences import signed_amount
from recon.engine.settings import Settings
from recon.results.balances import GROUP
from recon.results.journal import CITATION, list_citations, name_entry
from recon.schema import BOOKED, MANUAL, SIDE, SIDES, UNDECIDED, as_money, money
from recon.store.rematching.affected import BySide, RematchRequest
from recon.store.rematching.joint_bookings import join_by_citations
from recon.store.rematching.rematch import rematch
from recon.store.storage.changeset import Changeset, Counts, Entries
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import SINCE
from recon.store.storage.state import StoreState

_NUMBER = "recon_group"  # Numbers the matches and cases that have a difference.
_NAME = "recon_name"


def plan_bookings(before: StoreState, state: StoreState, settings: Settings) -> Changeset | None:
    """Find the bookings among the rows that a run has staged since `before`, and return what they clear."""
    if not before.metadata.run:
        return None
    candidates = _find_candidates(state, settings)
    if candidates.is_empty():
        return None
    booked = _find_former_bookings(before, candidates)
    # One that was known by its day is still that booking when its day is corrected.
    redated = candidates.drop("date").join(booked.select("row", "date"), on="row").select(candidates.columns)
    names = _name_candidates(pl.concat([candidates, redated])).unique()
    citing = _find_citing(state, candidates)
    groups = _find_groups(state, candidates, citing)
    if citing.is_empty() and not any(rows.height for rows in groups.values()):
        return None
    candidates, citing = (it.join(groups["source"], on="row", how="anti") for it in (candidates, citing))
    pairs = _pair(state, groups, candidates.join(names, on="row"))
    rows = {side: groups[side].join(pairs, on=_NUMBER, how="semi") for side in SIDES}
    bookings = candidates.join(pairs, on="row")
    if (citing := citing.join(pairs, on="row", how="anti")).height:
        together, joint = _pair_jointly(state, groups, pairs, citing)
        rows = {side: pl.concat([rows[side], together[side]], how="diagonal") for side in SIDES}
        bookings = pl.concat([bookings, joint], how="diagonal")
    if bookings.is_empty():
        return None

    def add_to_rows(source: pl.DataFrame) -> BySide:
        return rows | {"source": pl.concat([rows["source"], source], how="diagonal").sort("row")}

    posted = bookings.select(*state.schema.blank_rows("source").columns, _NUMBER)
    changes = _make_matches(state, add_to_rows(posted.join(_find_free_ids(state, booked), "row", "left")))
    request, undone = RematchRequest(leaving=add_to_rows(bookings)), bookings.filter(status="matched")["match_id"]
    if undone.is_empty():  # No row has lost a partner, so the rules have nothing new to try.
        settings = Settings([], state.schema.by, state.schema.scale)
        request = dataclasses.replace(request, mode="decision")
    changes = changes.then(rematch(state.after(changes), settings, request))

    # The rules have counted a booking as a new exception, and `rematch` now counts it as a closed one. It is neither.
    opened = bookings.filter(status="open")
    opened = opened.join(before.find("source", ["open"], LookupKeys(opened["id"])), on="row", how="anti")
    legs = Counter({BOOKED: bookings.height + sum(it.height for it in rows.values())})
    for side in SIDES if len(undone) else ():
        legs.subtract(state.find(side, ["matched"], LookupKeys(undone), ["match_id", "rule"])["rule"])
    return changes.then(Changeset(counts=Counts(matched_by_rule=legs, opened=-opened.height, closed=-opened.height)))


def _find_candidates(state: StoreState, settings: Settings) -> pl.DataFrame:
    """Return the source's entries of this run that are unmatched, or that cite an entry and a rule has matched."""
    commit = state.metadata.commit
    staged, is_new = state.narrow(SINCE, commit), col(SINCE) == commit
    found = [staged.read("source", UNDECIDED, is_new), pl.DataFrame(schema={"match_id": pl.Int64})]
    if settings.first_crossing_rule is not None:
        cites = _join_texts(state.schema.blank_rows("source")).str.contains(CITATION)
        found.append(staged.read("source", ["matched"], is_new & state.metadata.is_provisional & cites))
    return pl.concat(found, how="diagonal")


def _find_citing(state: StoreState, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the candidates that cite an entry and, if there are any, the unmatched rows of earlier runs that do."""
    cites = _join_texts(state.schema.blank_rows("source")).str.contains(CITATION)
    citing = candidates.filter(cites)
    if citing.height:
        earlier = state.read("source", UNDECIDED, cites).join(citing, on="row", how="anti")
        citing = pl.concat([citing, earlier], how="diagonal")
    return citing.with_columns(recon_cited=list_citations(_join_texts(citing)))


def _join_texts(rows: pl.DataFrame) -> pl.Expr:
    return pl.concat_str("reference", _describe(rows), separator=" ", ignore_nulls=True)


def _describe(rows: pl.DataFrame) -> pl.Expr:
    return col("description").cast(pl.String) if "description" in rows else pl.lit(None, pl.String)


def _name_by_content(rows: pl.DataFrame) -> list[pl.Expr]:
    """Return a row's key or else its text and its day, each spelt so that it cannot be taken for another kind."""
    text = _describe(rows).str.strip_chars().str.to_lowercase().replace("", None)
    day = pl.when(col("key").is_null()).then("on " + col("date").to_physical().cast(pl.String))
    return [pl.coalesce("key " + col("key"), "described " + text), day]


def _name_candidates(candidates: pl.DataFrame) -> pl.DataFrame:
    """List by what each row names a difference: the entry that it cites, as `M12` or `C15`, or else its content."""
    rows = candidates.with_columns(recon_cited=list_citations(_join_texts(candidates)))
    cited = col("recon_cited")
    is_of_one = (cited.list.len() == 1) | (list_citations(col("reference")).list.len() == 1)
    names = [
        pl.when(is_of_one).then(cited.list.first()),
        *(pl.when(cited.list.len() == 0).then(it) for it in _name_by_content(candidates)),
    ]
    return pl.concat(rows.select("row", it.alias(_NAME)) for it in names).drop_nulls(_NAME)


def _find_groups(state: StoreState, candidates: pl.DataFrame, citing: pl.DataFrame) -> BySide:
    """Return all entries of the write-offs, and of the matches that a candidate may name."""
    cited = citing["recon_cited"].explode().str.extract("^M(.*)").drop_nulls()
    matches = [cited.cast(pl.Int64).alias("match_id")]
    if state.metadata.periods or MANUAL in state.totals.combine(state.schema).rows_by_rule():
        keys = LookupKeys(candidates["key"])
        for side in SIDES:
            legs = state.find(side, ["matched"], keys, ["key", "match_id", "rule", "date", "run", "difference"])
            matches.append(legs.filter(~state.metadata.is_provisional, col("difference") != 0)["match_id"])
    match_ids = LookupKeys(pl.concat(matches))
    entries = {
        side: pl.concat([state.read(side, ["written_off"]), state.find(side, ["matched"], match_ids)], how="diagonal")
        for side in SIDES
    }
    numbers = pl.concat(it.select(GROUP) for it in entries.values()).unique().sort(GROUP).with_row_index(_NUMBER)
    return {side: it.join(numbers, on=GROUP, nulls_equal=True) for side, it in entries.items()}


def _pair(state: StoreState, groups: BySide, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` of each booking beside the number of what it clears. Among equals, the oldest go together."""
    scope = _select_scope(state)
    labels = [*(it.meta.output_name() for it in scope), "currency"]
    amount = as_money(col("amount"), state.schema.scale)
    is_fixed = col("match_id").is_null() | ~state.metadata.is_provisional
    rows = pl.concat(
        it.select(
            _NUMBER,
            *scope,
            "currency",
            amount,
            "date",
            side=pl.lit(side, SIDE),
            recon_names=pl.concat_list(name_entry(), *(pl.when(is_fixed).then(name) for name in _name_by_content(it))),
        )
        for side, it in groups.items()
    )
    due = rows.group_by(_NUMBER, *labels).agg(amount=signed_amount().sum(), recon_since=col("date").min())
    due = due.filter(col("amount") != 0).with_columns(recon_currencies=pl.len().over(_NUMBER))
    named = rows.select(_NUMBER, col("recon_names").alias(_NAME)).explode(_NAME).drop_nulls().unique()
    # Many write-offs may have one key and amount. Numbering both sides pairs them without listing every pair.
    same = [_NAME, *labels, "amount"]
    wanted = due.join(named, on=_NUMBER).sort("recon_since", _NUMBER)
    offered = candidates.select("row", "date", _NAME, *scope, "currency", amount).drop_nulls(_NAME)
    turn = pl.int_range(pl.len()).over(same).alias("recon_turn")
    pairs = (
        offered.sort("date", "row")
        .with_columns(turn)
        .join(wanted.with_columns(turn), on=[*same, "recon_turn"], nulls_equal=True)
    )
    pairs = pairs.sort(_NAME, "row")  # A citation comes first, and a day last.
    pairs = pairs.filter(col("row").is_first_distinct()).unique([_NUMBER, "currency"], keep="first")
    return pairs.filter(pl.len().over(_NUMBER) == col("recon_currencies")).select("row", _NUMBER)


def _pair_jointly(
    state: StoreState, groups: BySide, pairs: pl.DataFrame, citing: pl.DataFrame
) -> tuple[BySide, pl.DataFrame]:
    """Return the groups and the bookings that clear together, beyond the `pairs`, each set under a new number."""
    scope, amount = _select_scope(state), as_money(col("amount"), state.schema.scale)
    names = [it.meta.output_name() for it in scope]
    rows = pl.concat(
        it.select(_NUMBER, *scope, "currency", amount, side=pl.lit(side, SIDE), recon_cited=name_entry())
        for side, it in groups.items()
    )
    due = rows.join(pairs, on=_NUMBER, how="anti").group_by(_NUMBER, *names, "currency", "recon_cited")
    absorbed = due.agg(amount=signed_amount().sum()).filter(col("amount") != 0)
    sets = join_by_citations(citing.select("row", *scope, "currency", amount, "recon_cited"), absorbed, names)
    sets = sets.with_columns(col("recon_set").rank("dense") + rows.height)
    numbers = absorbed.join(sets, on=[*names, "recon_cited"], nulls_equal=True).select(_NUMBER, "recon_set").unique()

    def renumber(entries: pl.DataFrame) -> pl.DataFrame:
        return entries.with_columns(col("recon_set").alias(_NUMBER), recon_is_joint=True).drop("recon_set")

    together = {side: renumber(it.join(numbers, on=_NUMBER)) for side, it in groups.items()}
    return together, renumber(citing.join(sets.select("row", "recon_set").unique(), on="row"))


def _select_scope(state: StoreState) -> list[pl.Expr]:
    return [col(name).cast(dtype) for name, dtype in state.schema.output().by.items() if name != "currency"]


def _find_former_bookings(before: StoreState, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the `row`, `date` and `match_id` that candidates had in a booking's match, before the run changed them."""
    old = candidates.filter(col("row") < before.metadata.next_row["source"])
    if old.height and BOOKED not in before.totals.combine(before.schema).rows_by_rule():
        old = old.clear()
    legs = before.find("source", ["matched"], LookupKeys(old["id"])).filter(rule=BOOKED)
    return legs.join(old, on="row", how="semi").select("row", "date", "match_id")


def _find_free_ids(state: StoreState, booked: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` and the former `match_id` of those bookings whose match no longer exists."""
    former = booked.select("row", "match_id").sort("row").unique("match_id", keep="first")
    for side in SIDES:
        former = former.join(state.find(side, ["matched"], LookupKeys(former["match_id"])), on="match_id", how="anti")
    return former


def _make_matches(state: StoreState, rows: BySide) -> Changeset:
    """Make each group and its bookings a match with no difference.

    One that was a match already keeps its id, and so does the match of a booking that has only been corrected. Groups
    that clear jointly give up their ids, so that a statement of an earlier day can tell them from the whole.
    """
    is_joint = pl.any_horizontal(False, pl.selectors.by_name("recon_is_joint", require_all=False)).fill_null(False)
    kept_id = pl.when(~is_joint).then("match_id")
    legs = pl.concat(it.select(_NUMBER, kept_id, "currency", side=pl.lit(side, SIDE)) for side, it in rows.items())
    spare_ids, metadata = state.metadata.take_spare_ids(legs[_NUMBER].n_unique())
    legs = legs.select(
        "side",
        match_id=col("match_id").max().over(_NUMBER).fill_null(spare_ids.gather(legs[_NUMBER].rank("dense") - 1)),
        rule=pl.lit(BOOKED),
        difference=pl.when(pl.struct(_NUMBER, "currency").is_first_distinct()).then(0).cast(money(state.schema.scale)),
        run=pl.lit(metadata.run, pl.Int64),
    )
    added = [Entries(side, "matched", rows[side].with_columns(legs.filter(side=side).drop("side"))) for side in SIDES]
    return Changeset(added=added, metadata=metadata)
