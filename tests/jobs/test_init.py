"""`recon init` chooses by trying: against the file's own balances, and against the other file."""

import tomllib
from datetime import date

import polars as pl
import pytest

import recon
from recon.cli import main
from tests.jobs.exports import BANKS, LEDGERS, Layout, make_books, point
from tests.statements import writers

UNRELATED = ["date,reference,amount", "2026-03-13,A1,10.00", "2026-03-14,A2,-20.50"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(source, target):
    """The job's tables, and the options that are marked UNSURE on each side."""
    paths = []
    for name, lines in (("ledger.csv", source), ("bank.csv", target)):
        if isinstance(lines, list):
            with open(name, "w", encoding="utf-8") as file:
                file.write("\n".join(lines) + "\n")
        paths.append(name if isinstance(lines, list) else lines)
    assert main(["init", *paths, "--force"]) == 0
    with open("recon.toml", encoding="utf-8") as file:
        text = file.read()
    job = tomllib.loads(text)
    for side, part in zip(("source", "target"), text.split("[source]")[1].split("[target]"), strict=True):
        below = (doubt.splitlines()[1:] for doubt in part.split("# UNSURE")[1:])
        lines = (next(line for line in each if not line.startswith("#") or line.endswith("= ...")) for each in below)
        job[side]["unsure"] = {line.removeprefix("# ").partition(" = ")[0] for line in lines}
    return job


def read_and_match(source, target, rules):
    result = recon.reconcile(source, target, rules=rules)
    tables = [table.select("side", "date", "amount").collect() for table in (result.matches, result.exceptions)]
    return pl.concat(tables).sort(pl.all()), tables[0].height


# Each bank meets two ledgers. Where neither file has signs or known words, nothing can show which way money goes.
PAIRS = [(ledger, bank) for n, bank in enumerate(BANKS) for ledger in (list(LEDGERS) * 3)[2 * n : 2 * n + 2]]


@pytest.mark.parametrize("ledger, bank", [pair for pair in PAIRS if pair != ("kinds", "unknown words")])
def test_two_exports_are_read_and_matched_as_under_the_right_options(ledger, bank):
    layouts = LEDGERS[ledger], BANKS[bank]
    paths = [it.write(name, book) for it, name, book in zip(layouts, ("l.csv", "b.csv"), make_books(1), strict=True)]
    init(*paths)
    job = recon.Job.load("recon.toml")
    rows, matched = read_and_match(job.source, job.target, job.settings.rules)

    feeds = [it.make_feed(path) for it, path in zip(layouts, paths, strict=True)]
    right_rows, right_matched = read_and_match(*feeds, "narrative")
    assert rows.equals(right_rows)
    assert matched >= 0.97 * right_matched > rows.height / 2


def test_a_balance_shows_which_column_is_the_amount():
    rows = ["2026-03-13,-350,9650.56", "2026-03-14,1290,10940.56", "2026-03-15,-800,10140.56"]
    target = init(UNRELATED, ["Nap,Mozgás,Maradék", *rows])["target"]
    assert (target["amount"], target["balance"], target["unsure"]) == ("Mozgás", "Maradék", {"reference"})


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_a_balance_shows_which_column_is_money_in(step):
    rows = ["2026-03-13,,12.50,987.50", "2026-03-14,300.00,,1287.50", "2026-03-15,,40.00,1247.50"]
    target = init(UNRELATED, ["Päivä,Pano,Otto,Jäljellä", *[*rows, "2026-03-16,,7.50,1240.00"][::step]])["target"]
    assert (target["credit"], target["debit"], target["unsure"]) == ("Pano", "Otto", {"reference"})


@pytest.mark.parametrize("column, words", [("card_type", ("CREDIT", "DEBIT")), ("Arah", ("masuk", "keluar"))])
def test_a_direction_that_nothing_bears_out_is_left_to_a_person(column, words):
    rows = [f"2026-03-1{n},{n}1.75,{words[n % 2]}" for n in range(3, 9)]
    target = init(UNRELATED, [f"created,amount,{column}", *rows])["target"]
    assert "direction" not in target and "direction" in target["unsure"]


def test_a_column_with_gaps_loses_to_a_full_one():
    rows = ["2026-03-13,25.00,eur,26.01,usd", "2026-03-14,,,-0.50,usd", "2026-03-15,40.00,usd,38.54,usd"]
    target = init(UNRELATED, ["created,paid_amount,paid_currency,net,currency", *rows])["target"]
    assert (target["amount"], target["currency"]) == ("net", "currency")


def test_small_print_does_not_hide_the_dates():
    small_print = ["For your records.,,", "Not a statement.,,", "Ask us.,,"]
    lines = ["Run,Action,Sum", "03/13/2026,SHOP,-12.50", "03/14/2026,PAY,900.00", *small_print]
    assert init(UNRELATED, lines)["target"]["date"] == "Run"


def test_the_other_file_shows_the_order_of_day_and_month():
    ledger, bank = make_books(2, count=20, days=6)
    paths = LEDGERS["debit and credit"].write("l.csv", ledger), BANKS["no header"].write("b.csv", bank)
    job = init(*paths)
    assert (job["source"]["date_format"], job["target"]["date_format"]) == ("%d/%m/%Y", "%m/%d/%Y")
    assert "date_format" in job["source"]["unsure"] & job["target"]["unsure"]


def test_dates_without_a_year_cross_new_year_with_the_other_file():
    ledger, bank = make_books(3, count=30, first_day=date(2025, 12, 15))
    init(LEDGERS["no year"].write("l.csv", ledger), BANKS["german"].write("b.csv", bank))
    job = recon.Job.load("recon.toml")
    rows, _ = read_and_match(job.source, job.target, [])
    assert rows.filter(side="source")["date"].to_list() == [payment.day for payment in ledger]


def test_line_numbers_are_no_references_whatever_they_are_called():
    layout = Layout("Ref|Date|Amount|Name", lambda p: [p.number, p.day, point(p.cents), p.name], {})
    job = init(*(layout.write(name, book) for name, book in zip(("l.csv", "b.csv"), make_books(4), strict=True)))
    assert (job["rules"], job["target"]["reference"]) == ("narrative", False)


def test_references_count_where_fees_change_most_amounts():
    ledger = [f"2026-03-13,{7000 + n},{100 + 7 * n}.50" for n in range(20)]
    bank = [f"2026-03-13,{7000 + n},{100 + 7 * n - 3 * (n > 3)}.50" for n in range(20)]
    assert init(["date,order,amount", *ledger], ["date,no,amount", *bank])["target"]["reference"] == "no"


def test_shared_references_need_only_the_default_rules():
    job = init(UNRELATED, ["Day,Code,Sum", "2026-03-13,A-1,10.00", "2026-03-15,A-2,-20.50"])
    assert "rules" not in job
    assert (job["target"]["reference"], job["target"]["unsure"]) == ("Code", set())


@pytest.mark.parametrize(
    "header, cells, turned",
    [("amount", ["10.00 Dr", "20.50 Cr"], "source"), ("spent,received", [",10.00", "20.50,"], "target")],
)
def test_signs_are_turned_on_the_side_that_has_money_in_as_negative(header, cells, turned):
    ledger = [f"date,{header}", f"2026-03-13,{cells[0]}", f"2026-03-14,{cells[1]}"]
    card = ["date,amount", "2026-03-13,-10.00", "2026-03-14,20.50"]
    job = init(ledger, UNRELATED if turned == "source" else card)
    assert [side for side in ("source", "target") if "sign" in job[side]] == [turned]


def test_signs_are_turned_even_where_fees_make_every_amount_differ():
    job = init(UNRELATED, ["date,reference,amount", "2026-03-13,A1,-9.70", "2026-03-14,A2,20.20"])
    assert job["target"]["sign"] == -1


@pytest.mark.parametrize("write", [writers.camt, writers.mt940, writers.bai2, writers.ofx])
def test_a_statement_needs_no_column_named(tmp_path, write):
    payments = [writers.Payment("10.00", "A1", "B1"), writers.Payment("-20.50", "A2", "B2")]
    (tmp_path / "statement").write_text(write([writers.Statement(payments)]))
    job = init(["Date,Ref,Debit,Credit", "2026-03-02,A1,10.00,", "2026-03-01,A2,,20.50"], "statement")
    assert job["target"] == {"path": "statement", "unsure": set()}
    job = recon.Job.load("recon.toml")
    assert read_and_match(job.source, job.target, job.settings.rules)[1] == 4


@pytest.mark.parametrize("ledger, is_split", [(["A1,10.00", "A2,7.25"], True), (["RUN1,17.25"], False)])
def test_batches_are_split_if_the_ledger_has_their_parts(tmp_path, ledger, is_split):
    batch = writers.Payment("17.25", details=[writers.Payment("10.00", "A1"), writers.Payment("7.25", "A2")])
    (tmp_path / "statement").write_text(writers.camt([writers.Statement([batch])]))
    job = init(["date,reference,amount", *(f"2026-03-02,{row}" for row in ledger)], "statement")
    assert job["target"].get("split_batches", False) == is_split


@pytest.mark.parametrize("lines", [["date,reference,amount"], ["Name,Town", "Alder,Leeds"], ["Amount", "1.50"]])
def test_a_file_with_little_in_it_still_gets_a_proposal(lines):
    assert init(UNRELATED, lines)["source"]["amount"] == "amount"


def test_the_sign_is_a_guess_where_both_files_have_charges_as_positive():
    card = ["date,reference,amount", *(f"2026-03-1{n},A{n},{n}.50" for n in range(3, 8)), "2026-03-19,A9,-20.00"]
    job = init(card, card)
    assert "sign" in job["source"]["unsure"] & job["target"]["unsure"]


SIGNED = [
    "date,reference,amount",
    *(f"2026-03-1{n},A{n},{it}" for n, it in enumerate(["9.25", "-4.50", "7.75", "-1.25"], 3)),
]


def test_amounts_without_signs_get_them_from_a_balance_of_any_name():
    cells = ["9.25,109.25", "4.50,104.75", "7.75,112.50", "1.25,111.25"]
    job = init(SIGNED, ["date,reference,amount,jääk", *(f"2026-03-1{n},A{n},{it}" for n, it in enumerate(cells, 3))])
    assert (job["target"]["amount"], job["target"]["balance"]) == ("amount", "jääk")


def test_debits_and_credits_in_cents():
    cells = [",925", "450,", ",775", "125,"]
    job = init(SIGNED, ["date,reference,debit,credit", *(f"2026-03-1{n},A{n},{it}" for n, it in enumerate(cells, 3))])
    assert (job["target"]["debit"], job["target"]["minor_digits"]) == ("debit", 2)


def test_a_balance_that_only_falls_is_marked_and_the_job_still_runs():
    rows = ["2026-03-13,INV-101,10.25", "2026-03-14,INV-102,20.50", "2026-03-15,INV-103,5.75"]
    bank = [f"{row},{balance}" for row, balance in zip(rows, ("989.75", "969.25", "963.50"), strict=True)]
    job = init(["date,reference,amount", *rows], ["date,reference,amount,balance", *bank])
    assert (job["target"]["unmarked"], "unmarked" in job["target"]["unsure"]) == ("credit", True)
    assert main(["run", "recon.toml"]) == 0


@pytest.mark.parametrize(
    ("name", "numbers", "is_id"),
    [
        ("Voucher", ["CB101", "CB102"], True),
        ("Trans No.", ["7001", "7005"], True),
        ("Voucher", ["CB101", "CB101"], False),
        ("Voucher", ["CB101", ""], False),
        ("Transaction", ["Rent", "Sale"], False),
    ],
)
def test_a_voucher_number_is_an_id_if_each_row_has_its_own(tmp_path, name, numbers, is_id):
    job = init([f"{line},{number}" for line, number in zip(UNRELATED, [name, *numbers], strict=True)], UNRELATED)
    assert job["source"].get("id") == (name if is_id else None)
    assert (tmp_path / "recon.toml").read_text().count("No column was found to be an id") == 2 - is_id
