"""Takes deliveries into a snapshot, and settles them."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

import polars as pl

from recon.engine.settings import Settings
from recon.parallel import parallel_map
from recon.schema import SIDES, Side
from recon.stages import stage
from recon.store.delivery import Delivery, Rows
from recon.store.rematch import Change, Effect, freed, is_young, settle
from recon.store.schema import CASE_RUN, UNSETTLED
from recon.store.state import RATES, StoreState
from recon.store.versions import Intake, take_in


class Work:
    def __init__(self, snapshot: StoreState, settings: Settings, deliveries: Sequence[Delivery], retry: bool) -> None:
        """With `retry`, all unsettled rows are tried again, as new rules call for."""
        self.snapshot, self.settings, self.deliveries = snapshot, settings, deliveries
        self._retry, self.new_from = retry, dict(snapshot.facts.next_row)
        self.effect, self.counts = Effect(), {side: Counter[str]() for side in SIDES}

    def take_rates(self) -> None:
        """A rate counts from its day on, so one that came, went or changed concerns only source rows that late."""
        snapshot, tables = self.snapshot, [self.snapshot.rates.clear()]
        for number, rule in enumerate(self.settings.rules):
            if rule.rate_rows:
                tables.append(pl.DataFrame(rule.rate_rows, RATES).with_columns(rule=pl.lit(number, pl.Int64)))
        before, snapshot.rates = snapshot.rates, pl.concat(tables).unique(maintain_order=True)
        changed = pl.concat([before, snapshot.rates]).unique(keep="none")["date"].fill_null(str(date.min))
        if len(changed) and not self._retry:
            is_concerned = pl.col("date") >= date.fromisoformat(str(changed.min()))
            snapshot.facts.revisit += snapshot.read("source", UNSETTLED, is_concerned)["case_id"].to_list()

    def at_once(self) -> None:
        with stage("read"):
            read = parallel_map(lambda delivery: (delivery, delivery.read(self.snapshot)), self.deliveries)
        with stage("take in"):
            given = [(delivery, rows) for delivery, rows in read if rows is not None]
            change = self.change_of(parallel_map(lambda pair: self.take_in(*pair), given))
        self.settle(change)

    def take_in(self, delivery: Delivery, rows: Rows, with_nameless: bool = True) -> Intake:
        intake = take_in(self.snapshot, delivery, rows, with_nameless)
        self.counts[delivery.side].update(intake.counts)
        return intake

    def settle(self, change: Change) -> None:
        settle(self.snapshot, self.settings, change, self.effect)

    def change_of(self, intakes: Sequence[Intake]) -> Change:
        """What the intakes, the passing of time and decisions since the last run have left to settle."""
        snapshot, replaced = self.snapshot, [intake.replaced for intake in intakes if intake.replaced.height]
        cases = [pl.Series("case_id", snapshot.facts.revisit, pl.Int64)]
        snapshot.facts.revisit = []
        for side in SIDES:
            pending = snapshot.shelf(side, "pending").scan().select("case_id", "date").collect()
            cases.append(pending["case_id"].filter(~is_young(snapshot, self.settings, side, pending["date"])))
        cases += [old.filter(pl.col("status").is_in(UNSETTLED))["case_id"] for old in replaced]
        keys = [intake.rejected_keys for intake in intakes] + [old["key"] for old in replaced]

        arrivals: dict[Side, pl.DataFrame] = {}
        for side, rows in freed(snapshot, replaced).items():
            own = [intake for intake in intakes if intake.side == side]
            if corrected := [intake.corrected for intake in own if intake.corrected.height]:
                # A corrected row of a decided case keeps its place in that case.
                was = rows.select("row", "case_id", CASE_RUN, "first_seen", "status")
                now = pl.concat(corrected, how="diagonal").join(was, on="row", how="left")
                rows = pl.concat([rows.join(now, on="row", how="anti"), now], how="diagonal")
            parts = [rows.sort("row"), *(intake.new for intake in own)]
            arrivals[side] = pl.concat([part for part in parts if part.height] or [rows], how="diagonal")
        return Change(arrivals=arrivals, keys=keys, cases=cases, everything=self._retry, new_from=self.new_from)
