"""Exports through flags and job files, and `recon init`."""

import argparse
import dataclasses
import http.server
import json
import threading
import tomllib
from pathlib import Path

import polars as pl
import pytest

from recon import Feed
from recon.cli import main
from recon.cli.flags import FEED_FLAGS, add_feed_flags

LEDGER = ["entry_id,external_ref,amount_cents,booked_at,status", "1,INV-1,123450,2026-03-02,settled"]
LEDGER += ["2,INV-2,-2000,2026-03-03,settled", "3,INV-3,500,2026-03-03,void"]
BANK = ["Konto;DE00", "", "Buchungstag;Valuta;Beleg;Text;Soll;Haben;Saldo"]
BANK += [
    "02.03.2026;03.03.2026;inv 1;Zahlung Müller;;1.234,50;2.000,00",
    "03.03.2026;03.03.2026;INV2;Miete März;-20,00;;1.980,00",
]
BANK += ["Endsaldo;;;;;1.980,00"]


@pytest.fixture(autouse=True)
def books(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file(*LEDGER, name="ledger.csv")
    file(*BANK, encoding="cp1252", end="\r\n")


def run(capsys, *arguments):
    capsys.readouterr()
    code = main(["run", *arguments, "--json"])
    return code, json.loads(capsys.readouterr().out)


def test_every_option_has_a_flag():
    assert {field.name for field in dataclasses.fields(Feed)} - set(FEED_FLAGS) == {"data", "scope", "storage_options"}


def test_every_flag_has_help_from_the_feeds_docstring():
    parser = argparse.ArgumentParser()
    add_feed_flags(parser)
    assert [action.dest for action in parser._actions if not action.help] == []
    assert "%d/%m/%Y" in parser.format_help()


def test_a_footer_needs_no_attention_but_a_bad_cell_does(file, capsys):
    flags = """ledger.csv bank.csv -o out --source-reference external_ref --source-amount amount_cents
        --source-date booked_at --source-minor-digits 2 --source-filter status='settled'
        --target-reference beleg --target-debit soll --target-credit haben --target-date buchungstag"""
    code, record = run(capsys, *flags.split())
    assert (code, record["rows_matched"], record["feeds"]["source"]["rows_filtered"]) == (0, 4, 1)
    assert record["feeds"]["target"]["conventions"] == {
        "dates": ["day-first"],
        "debits": ["negative"],
        "decimal_mark": [","],
        "encoding": ["cp1252"],
        "separator": [";"],
    }
    assert pl.read_parquet("out/skipped.parquet")["line"].to_list() == [1, 6]

    file(*BANK[:-1], ";03.03.2026;INV3;Zahlung;;5,00;1.985,00")
    code, record = run(capsys, *flags.split())
    assert (code, record["rows_rejected"]) == (3, 1)


def test_init_proposes_a_job_that_runs(tmp_path, capsys):
    assert main(["init", "ledger.csv", "bank.csv", "-o", "jobs/bank.toml"]) == 0
    text = (tmp_path / "jobs" / "bank.toml").read_text("utf-8")
    job = tomllib.loads(text)
    assert job["source"] == {
        "path": "../ledger.csv",
        "date": "booked_at",
        "amount": "amount_cents",
        "minor_digits": 2,
        "currency": False,
        "reference": "external_ref",
        "id": "entry_id",
    }
    assert [job["target"][key] for key in ("date", "debit", "credit", "reference")] == [
        "Buchungstag",
        "Soll",
        "Haben",
        "Beleg",
    ]
    assert "# UNSURE: It could also be 'Valuta'.\ndate = " in text
    assert run(capsys, "jobs/bank.toml")[1]["rows_matched"] == 4


def test_init_without_a_header_and_with_opposite_signs(file, tmp_path, capsys):
    file("2026-03-02,inv1,-1234.50", "2026-03-03,inv2,20.00")
    main(["init", "ledger.csv", "bank.csv"])
    target = tomllib.loads((tmp_path / "recon.toml").read_text())["target"]
    assert (target["has_header"], target["reference"], target["sign"]) == (False, "column_1", -1)
    assert run(capsys, "recon.toml")[1]["rows_matched"] == 4


def test_init_leaves_open_what_has_two_readings(file, capsys):
    file('Date,"Am""ount \\ \x1b",Reference', "03/04/2026,1.50,INV-1")
    main(["init", "ledger.csv", "bank.csv", "-o", "-"])
    text = capsys.readouterr().out
    assert "# UNSURE: The target" in text and "# date_format = " in text
    assert tomllib.loads(text)["target"]["amount"] == 'Am"ount \\ \x1b'


def test_init_replaces_nothing_unasked(tmp_path):
    (tmp_path / "recon.toml").write_text("mine")
    assert main(["init", "ledger.csv", "bank.csv"]) == 1
    assert (tmp_path / "recon.toml").read_text() == "mine"
    assert main(["init", "ledger.csv", "bank.csv", "--force"]) == 0


@pytest.mark.parametrize("amount, line", [("20.00", 'direction = "Debit/Credit"'), ("-20.00", "# direction = ")])
def test_init_never_passes_over_a_direction(file, capsys, amount, line):
    file("Date,Ref,Amount,Debit/Credit", "2026-03-02,INV-1,1234.50,Uznanie", f"2026-03-03,INV-2,{amount},Debit")
    main(["init", "ledger.csv", "bank.csv", "-o", "-"])
    assert line in capsys.readouterr().out


def test_init_takes_a_ledgers_debits_for_money_in(file, capsys):
    books = file(
        "Journal No,Date,Ref,Debit,Credit", "J1,2026-03-02,INV-1,10.00,", "J2,2026-03-03,INV-2,,4.00", name="l.csv"
    )
    bank = file("Date,Ref,Amount", "2026-03-02,INV-1,10.00", "2026-03-03,INV-2,-4.00", "2026-03-04,,-1.00")
    assert main(["init", str(books), str(bank), "--out", "-"]) == 0
    job = tomllib.loads(text := capsys.readouterr().out)
    assert (job["source"]["sign"], job["source"]["id"], "sign" in job["target"]) == (-1, "Journal No", False)
    assert '"narrative"' in text


@pytest.fixture
def signed_url():
    """A server that has `bank.csv` and refuses all else, and the way to make a signed URL of it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = b"reference,amount,date\nINV-1,12.50,2026-03-02\n"
            self.send_response(403 if "bank.csv" not in self.path else 206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes 0-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        Handler.log_message = lambda *_: None
        yield lambda name: f"http://127.0.0.1:{server.server_port}/{name}?sig=TOPSECRET123&name=a.xlsx"
        server.shutdown()


def test_init_does_not_print_a_signature(signed_url, capsys):
    assert main(["init", "ledger.csv", signed_url("gone.csv"), "-o", "-"]) == 1
    printed = "".join(capsys.readouterr())
    assert "gone.csv" in printed
    assert "TOPSECRET123" not in printed


def test_output_does_not_keep_a_signature(signed_url):
    assert main(["run", signed_url("bank.csv"), signed_url("bank.csv"), "-o", "out"]) == 0
    assert b"TOPSECRET123" not in Path("out/summary.parquet").read_bytes()


def test_a_tilde_that_names_no_user_is_a_folder_like_any_other(capsys):
    assert main(["report", "~no_such_user/out", "-o", "page.html"]) == 1
    assert "~no_such_user" in capsys.readouterr().err
