"""Random nights of all that happens to files. After each, the store must equal a one-off run over the true rows."""

import itertools
import os
import random
from datetime import timedelta

import polars as pl
import pytest

import recon
from tests.ledgers import DAY_ZERO
from tests.nightly.nights import day

COLUMNS = ("id", "reference", "amount", "date", "account", "status")
RULES = [
    None,
    [*recon.DEFAULT_RULES, recon.Pair(days=3, tolerance=1, name="near")],
    [recon.Reversal(days=5), recon.Group(many_to_many=True), recon.Pair(days=(0, 4), order="oldest")],
    [recon.Pair(days=2, calendar="weekdays", fee=recon.Fee(fixed=1)), recon.Group(days=(0, 3)), recon.Pair(days="any")],
    [recon.Group(days=2, tolerance=1), recon.Pair(days=1), recon.Pair(days=9, tolerance=2, link=True)],
]
SEEDS = int(os.environ.get("RECON_SEEDS", len(RULES) + 1))


class Side:
    """A system of record, and the five kinds of file that it exports.

    | File         | Has                                                               |
    | ------------ | ----------------------------------------------------------------- |
    | `month.csv`  | Its rows so far, with corrections and voids, and now and then cut |
    | `last.csv`   | Its last three days' rows                                         |
    | `newest.csv` | Its rows so far, the newest first, and now and then cut           |
    | `day-N.csv`  | One night's news: late rows, and corrections and voids of those   |
    | `annul.csv`  | The voids that are in force for the rows of `first.csv`           |
    """

    def __init__(self, folder, rng, has_ids):
        self.folder, self.rng, self.has_ids, self.ids = folder, rng, has_ids, itertools.count(100)
        self.month, self.rolling, self.daily, self.shown = [], [], {}, []
        self.newest, self.is_cut, self.first = [], False, []
        folder.mkdir()

    def make_row(self, number, kind):
        rng = self.rng
        # Without ids, equal rows in different files are one row. Each kind of file has its own cents.
        amount = f"{rng.choice([1, 2, 2, 3, 5, -2])}.{0 if self.has_ids else kind}"
        date = DAY_ZERO + timedelta(number)
        return (next(self.ids), f"R{rng.randrange(4)}", amount, date, rng.choice("aab"), "ok")

    def change(self, row):
        id, reference, amount, date, account, _ = row
        if self.rng.random() < 0.3:
            return (*row[:-1], "void")
        changes = [(f"R{self.rng.randrange(4)}", amount, date), (reference, "4.0", date + timedelta(1))]
        return (id, *self.rng.choice(changes), account, "ok")

    def write(self, name, rows):
        lines = [",".join(map(str, row[not self.has_ids :])) for row in [COLUMNS, *rows]]
        (self.folder / name).write_text("\n".join(lines) + "\n")

    def export(self, night):
        rng = self.rng
        # Its first row stays, or a file that loses its oldest rows would be taken for a rolling one.
        self.month = self.month[:1] or [(*self.make_row(-9, 0)[:-1], "ok")]
        kept = [self.change(row) if rng.random() < 0.15 else row for row in self.shown[1:] if rng.random() > 0.1]
        self.month += kept + [self.make_row(night - rng.randrange(4), 0) for _ in range(rng.randrange(4))]
        if rng.random() < 0.2 and self.month[-1][0] not in {row[0] for row in self.shown}:
            self.month.append(self.month[-1])
        self.month = self.agree(self.month)
        self.shown = self.month
        cut = self.month[: rng.randrange(1, len(self.month) + 1)] if rng.random() < 0.2 else self.month
        self.write("month.csv", cut)

        self.rolling += [self.make_row(night, 1) for _ in range(rng.randrange(1, 3))]
        self.write("last.csv", [row for row in self.rolling if row[3] > day(night - 3)])

        news = []
        if self.has_ids:
            again = rng.sample(sorted(self.daily.values()), min(len(self.daily), 3))
            news = [self.make_row(night - rng.randrange(6), 2), *(self.change(row) for row in again[1:]), *again[:1]]
            self.daily |= {row[0]: row for row in news}
            self.write(f"day-{night:02}.csv", news)
        rows = [*cut, *self.rolling, *self.daily.values(), *self.export_newest_first(night), *self.export_voids()]
        return pl.DataFrame([row for row in rows if row[-1] == "ok"], COLUMNS, orient="row").cast({"id": pl.String})

    def export_newest_first(self, night):
        """While it is cut, it cannot be told from a rolling export, and so the rows that it lacks stay."""
        was_whole, self.is_cut = not self.is_cut, night > 1 and not self.is_cut and self.rng.random() < 0.4
        if was_whole and not self.is_cut and night > 1 and self.rng.random() < 0.5:
            self.newest.pop()  # A day with no new row, on which the oldest is deleted.
        else:
            self.newest[:0] = [self.make_row(night - back, 3) for back in range(1 if night else 8)]
        self.write("newest.csv", self.newest[: self.rng.randrange(1, 5)] if self.is_cut else self.newest)
        return self.newest

    def export_voids(self):
        if not self.first:
            self.first = [(self.make_row(-5, 4)[0], f"R{n}", "2.4", day(-5), "a", "ok") for n in range(4)]
            self.write("first.csv", self.first)
            return self.first
        voided = [self.first[0], *(row for row in self.first[1:] if self.rng.random() < 0.5)]
        self.write("annul.csv", [(*row[:-1], "void") for row in voided])
        return [row for row in self.first if row not in voided]

    def agree(self, rows):
        """Lines that share an id say the same."""
        first = {row[0]: row for row in reversed(rows)}
        return [first[row[0]] for row in rows]


def outcome(result, has_ids):
    """Without ids, equal rows may change places."""
    row = pl.concat_str("side", "reference", "amount", "date", *["id"] * has_ids, separator=" ")
    legs = result.matches.group_by("match_id", "rule").agg(row.sort().alias("rows")).drop("match_id")
    cases = result.exceptions.group_by("case_id", "case_type")
    cases = cases.agg(pl.concat_str(row, "type", "note", ignore_nulls=True).sort().alias("rows")).drop("case_id")
    return sorted(legs.collect().rows()), sorted(cases.collect().rows())


def tables(store):
    names = ("matches", "exceptions", "rejected", "history", "summary")
    return [sorted(getattr(store, name).collect().rows(), key=str) for name in names]


def match_ids(store):
    return {
        tuple(legs): id
        for id, legs in store.matches.group_by("match_id").agg(pl.concat_str("side", "row").sort()).collect().rows()
    }


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_store_equals_a_one_off_run_over_its_sources_as_they_now_are(store, tmp_path, seed):
    rng, has_ids = random.Random(seed), seed % 6 != 5
    sides = [Side(tmp_path / name, rng, has_ids) for name in ("ledger", "bank")]
    options = {"rules": RULES[seed % len(RULES) if has_ids else 0], "by": "account" if seed % 4 == 1 else None}
    feeds = [recon.Feed(side.folder, filter="status = 'ok'") for side in sides]
    past, log, ids = [], [], {}
    for night in range(8):
        truth = [side.export(night) for side in sides]
        record = store.add(*feeds, as_of=day(night), memory_limit=1000 if seed % 7 == 3 else None, **options)
        assert record.rejected_open == 0
        assert outcome(store, has_ids) == outcome(recon.reconcile(*truth, **options), has_ids)

        now = match_ids(store)
        assert all(ids[legs] == id for legs, id in now.items() if legs in ids)
        assert len(set(now.values())) == len(now)
        ids, earlier_log, log = now, log, store.changes.collect().rows()
        assert log[: len(earlier_log)] == earlier_log
        past.append(tables(store))
    assert [tables(store.at(run=run)) for run in range(1, 9)] == past

    last = store.changes.unique(["side", "row"], keep="last").drop_nulls("status").select("side", "row", "status")
    held = pl.concat(
        [
            store.matches.select("side", "row", status=pl.lit("matched")),
            store.exceptions.select("side", "row", "status"),
        ]
    )
    assert sorted(last.collect().rows()) == sorted(held.collect().rows())
