"""The books behind the fixtures, which `python -m tests.compatibility.books FOLDER` writes with the recon installed.

Each folder beside this file was written by the release that introduced its store format, and is never written again.
"""

import json
import shutil
import sys
from pathlib import Path

import polars as pl

import recon

HEADER = "id,account,reference,amount,currency,date,description,edited"
STORE_TABLES = ("matches", "exceptions", "rejected", "history", "summary", "decisions", "runs")
LATER_TABLES = (*STORE_TABLES, "changes", "cases", "controls")

JOB = """
by = ["account"]

[source]
path = "ledger/*.csv"
watermark = "edited"

[target]
path = "bank/*.csv"

[[rules]]
kind = "pair"
name = "exact"

[[rules]]
kind = "pair"
name = "date_window"
days = 3

[[rules]]
kind = "group"
name = "sum"

[[rules]]
kind = "pair"
name = "fee"
days = [0, 5]
calendar = "weekdays"
fee = { percent = 2.5, fixed = 0.3 }

[[rules]]
kind = "pair"
name = "fx"
days = 3
percent = 1
rates = [{ base = "EUR", quote = "USD", rate = "1.10" }]

[[rules]]
kind = "reversal"
name = "reversed"
days = 3

[[rules]]
kind = "subset"
name = "parts"
days = 3

[[rules]]
kind = "pair"
name = "by_text"
days = 3
on = { sql = "upper(description)" }

[[rules]]
kind = "similar"
name = "cited"
days = 3

[state]
path = "state"
"""

# For each night: the ledger's lines, and the bank's.
NIGHTS = {
    "2026-03-10": (
        [
            "L01,main,INV-1,100.00,EUR,2026-03-02,Alder,1",
            "L02,main,INV-2,200.00,EUR,2026-03-02,Birch,1",
            "L03,main,INV-3,100.00,EUR,2026-03-02,Cedar,1",
            "L04,main,INV-4,100.00,EUR,2026-03-02,Dogwood,1",
            "L05,main,INV-5,55.00,EUR,2026-01-05,Elm,1",
            "L06,main,INV-6,66.00,EUR,2026-01-06,Fir,1",
            "L07,main,INV-7,77.00,EUR,2026-01-07,Gum,1",
            "L08,main,INV-8,88.00,EUR,2026-01-08,Hazel,1",
            "L09,main,INV-9,ninety,EUR,2026-03-02,Ironwood,1",
            "L10,cards,INV-1,31.00,EUR,2026-01-09,Juniper,1",
            "L11,main,INV-11,11.00,EUR,2026-03-03,Kapok,1",
            "L12,main,INV-12,12.00,EUR,2026-03-03,Larch,1",
        ],
        [
            "B01,main,inv 1,100.00,EUR,2026-03-02,One,1",
            "B02,main,INV-2,200.00,EUR,2026-03-04,Two,1",
            "B03,main,INV-3,97.20,EUR,2026-03-04,Three,1",
            "B04,main,INV-4,110.00,USD,2026-03-03,Four,1",
            "B07,main,WIRE,76.00,EUR,2026-01-20,Seven,1",
            "B11,main,INV-11,11.00,EUR,2026-03-03,Eleven,1",
            "B12,main,,12.00,EUR,2026-03-04,larch,1",
        ],
    ),
    "2026-03-12": (
        ["L02,main,INV-2,205.00,EUR,2026-03-02,Birch,2", "L13,main,INV-13,13.00,EUR,2026-03-12,Maple,2"],
        ["B01,main,inv 1,100.00,EUR,2026-03-02,One,1"],
    ),
}


def deliver(folder, day, ledger, bank):
    for name, lines in (("ledger", ledger), ("bank", bank)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{day}.csv").write_text("\n".join([HEADER, *lines, ""]))


def rows_of(store, names=STORE_TABLES):
    """Every table of a store, as plain values."""
    tables = {name: getattr(store, name).collect() for name in names}
    return {name: sorted(json.loads(table.write_json()), key=json.dumps) for name, table in tables.items()}


def assert_holds(store, expected):
    """The store has these tables, row for row. A later release may have added columns."""
    found = rows_of(store, expected)
    for name, rows in expected.items():
        assert sorted(({it: row[it] for it in rows[0]} for row in found[name]), key=json.dumps) == rows, name


def write_books(folder):
    """Run two nights and every kind of decision on a store, and write a one-off run's output beside it."""
    folder.mkdir(parents=True)
    (folder / "job.toml").write_text(JOB)
    job = recon.Job.load(folder / "job.toml")
    for day, sides in NIGHTS.items():
        deliver(folder, day, *sides)
        job.run(day)

    store, signed = job.store, {"why": "Agreed with the bank", "who": "treasury"}
    store.write_off(store.exceptions.filter(id="L05").collect()["case_id"].item(), **signed)
    store.accept(store.exceptions.filter(id="L06").collect()["case_id"].item(), **signed)
    store.match("L07", "B07", **signed)
    store.undo(store.matches.filter(id="L11").collect()["match_id"].item(), **signed)
    (folder / "tables.json").write_text(json.dumps(rows_of(store)))
    one_off_run().write_parquet(folder / "output")


def extend_books(folder):
    """Add to those books what format 2 can hold: a withdrawal, controls, a note on a case and a closed period."""
    job, signed = recon.Job.load(folder / "job.toml"), {"why": "Agreed with the bank", "who": "treasury"}
    ledger, bank = NIGHTS["2026-03-10"]
    deliver(folder, "2026-03-10", ledger, [line for line in bank if not line.startswith("B07")])
    deliver(folder, "2026-03-20", [], ["B20,main,INV-20,20.00,EUR,2026-03-20,Twenty,3", ",,Total,20.00,EUR,,,"])
    job.run("2026-03-20")
    case = job.store.exceptions.filter(id="L08").collect()["case_id"].item()
    job.store.decide([recon.Decision(action="note", case_id=case, **signed)])
    job.store.close(through="2026-02-28", **signed)
    (folder / "tables.json").write_text(json.dumps(rows_of(job.store, LATER_TABLES)))


def one_off_run():
    sides = (pl.read_csv("\n".join([HEADER, *lines]).encode(), infer_schema=False) for lines in NIGHTS["2026-03-10"])
    return recon.reconcile(*sides, by="account", rules=recon.DEFAULT_RULES[1:])


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    write_books(destination / "books")
    extend_books(destination / "books")
    shutil.make_archive(str(destination / "books"), "zip", destination / "books")
    shutil.rmtree(destination / "books")
