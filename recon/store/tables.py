"""A snapshot's entries as the tables that users read."""

from collections.abc import Iterable, Sequence

import polars as pl

from recon.engine.settings import Table
from recon.engine.totals import added_up, in_order
from recon.schema import SIDES, Side, as_money
from recon.store.index import LookupKeys
from recon.store.schema import CURRENT, UNMATCHED, Dtypes, Status
from recon.store.state import StoreState

_TRACE: Dtypes = {"origin": pl.String(), "run": pl.Int64()}
_AGE: Dtypes = {"status": pl.String(), "first_seen": pl.Date(), "age_days": pl.Int32()}
STATUSES_OF: dict[str, Sequence[Status]] = {
    "matches": ["matched"],
    "exceptions": UNMATCHED,
    "rejected": ["rejected"],
    "history": ["replaced"],
}


def schema_of(snapshot: StoreState, name: str) -> Dtypes:
    shape, layout = snapshot.shape, snapshot.shape.layout()
    if name == "history":
        was = {"match_id": pl.Int64(), "rule": pl.String(), "case_id": pl.Int64()}
        return {**layout.schema("rejected"), **was, **_TRACE, "replaced_in": pl.Int64()}
    further: dict[Table, Dtypes] = {"matches": shape.evidence, "exceptions": _AGE, "rejected": {}}
    return next({**layout.schema(table), **more, **_TRACE} for table, more in further.items() if table == name)


def table(snapshot: StoreState, name: str) -> pl.LazyFrame:
    """`matches`, `exceptions`, `rejected` or `history`."""
    scans = [
        (side, snapshot.shelf(side, status).scan().with_columns(status=pl.lit(status)))
        for side in SIDES
        for status in STATUSES_OF[name]
        if snapshot.shelf(side, status).rows
    ]
    return _shown(snapshot, name, scans)


def summary(snapshot: StoreState) -> pl.DataFrame:
    """As a one-off run's. Rows that are pending, written off or accepted have that as their outcome."""
    schema = snapshot.shape.layout().schema("summary")
    outcome = pl.when(pl.col("status").is_in(["matched", "open"])).then("outcome").otherwise("status")
    placed = snapshot.totals.placed(snapshot.shape).with_columns(outcome=outcome)
    return in_order(added_up(placed.select(list(schema))))


def lookup(snapshot: StoreState, keys: Sequence[str], ids: Sequence[str]) -> dict[str, pl.DataFrame]:
    """The rows with one of the keys or ids, the rest of their keys, matches and cases, and their earlier versions."""

    def of_sides(statuses: Sequence[Status], values: pl.Series) -> list[pl.DataFrame]:
        return [snapshot.find(side, statuses, LookupKeys(values)) for side in SIDES]

    def both(frames: Iterable[pl.DataFrame], column: str) -> pl.Series:
        return pl.concat([frame[column] for frame in frames])

    texts = pl.Series("id", ids, pl.String)
    by_id = [snapshot.find(side, CURRENT, LookupKeys(ids_of(snapshot, side, texts))) for side in SIDES]
    by_key = of_sides(CURRENT, pl.concat([pl.Series("key", keys, pl.String), both(by_id, "key")]))
    in_match = of_sides(["matched"], both([*by_id, *by_key], "match_id"))
    in_case = of_sides(UNMATCHED, both([*by_id, *by_key], "case_id"))
    found = []
    for side, *parts in zip(SIDES, by_id, by_key, in_match, in_case, strict=True):
        rows = pl.concat(parts, how="diagonal").unique(["status", "row"]).sort("row")
        found += [(side, rows), (side, snapshot.find(side, ["replaced"], LookupKeys(rows["id"])))]
    return {
        name: _shown(
            snapshot, name, [(side, rows.lazy().filter(pl.col("status").is_in(statuses))) for side, rows in found]
        ).collect()
        for name, statuses in STATUSES_OF.items()
    }


def ids_of(snapshot: StoreState, side: Side, texts: pl.Series) -> pl.Series:
    """Ids that a person typed, in the side's dtype; null where it cannot have them."""
    ids = texts.cast(snapshot.shape.rows[side]["id"], strict=False)
    return ids.set(ids.cast(pl.String).ne_missing(texts), None) if len(ids) and ids.dtype != pl.Null else ids


def _shown(snapshot: StoreState, name: str, parts: Sequence[tuple[Side, pl.LazyFrame]]) -> pl.LazyFrame:
    schema = schema_of(snapshot, name)
    shown = [pl.LazyFrame(schema=schema)]
    for side, entries in parts:
        values = {column: pl.selectors.by_name(column).as_expr() for column in entries.collect_schema()}
        values |= {"side": pl.lit(side), "amount": as_money(pl.col("amount"), snapshot.shape.scale)}
        if "first_seen" in values:
            values["age_days"] = (pl.lit(snapshot.as_of) - pl.col("first_seen")).dt.total_days().clip(0)
        columns = (values.get(column, pl.lit(None)).cast(dtype).alias(column) for column, dtype in schema.items())
        shown.append(entries.select(columns))
    return pl.concat(shown[1:] or shown)
