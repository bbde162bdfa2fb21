"""The HTML report's figures and text, in a real browser."""

from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest

import recon
from recon.reports import page_list
from tests.ledgers import ledger
from tests.random_books import crowded_books
from tests.reports.looking import lines, listed, texts


def test_the_figures(page_of, demo):
    page = page_of(demo)
    assert texts(page, "#verdict li") == ["8 open cases, with 14 unmatched rows"]
    assert texts(page, ".tile .value") == ["44.0%", "Yes", "Unchecked"]
    assert lines(page, "#balance")[0] == "EUR 6,398.55 4,745.60 -1,652.95 0.00 -1,652.95"
    assert lines(page, "#match-rate-by-rule")[1:4] == [
        "Exact match 6 24.0%",
        "Dates a few days apart 2 8.0%",
        "Parts that add up 3 12.0%",
    ]
    assert "Split payment 1 2,000.00 -250.00 –" in lines(page, "#open-cases-by-type")
    assert lines(page, "#open-cases-by-type")[-1] == "Total 6 3,886.15 -1,652.95 2 970.00 395.00"
    assert "Nothing is left out" in page.inner_text("footer")


def test_rows_that_offset_each_other_are_not_reconciled_and_lead_the_list(page_of):
    source, target = ledger("late L 90000 0", "unpaid U 50000 0"), ledger("t L 90000 9", "receipt R 50000 0")
    page = page_of(recon.reconcile(source, target))
    assert page.inner_text("#verdict h2") == "Not reconciled"
    assert lines(page, "#open-money") == ["EUR 3 140,000.00 140,000.00"]
    assert listed(page) == ["unpaid", "receipt", "late"]
    assert page.locator(".good").count() == 0
    assert "totals agree" not in page.inner_text("main")


def test_money_in_and_money_out_do_not_cancel_out(page_of):
    page = page_of(recon.reconcile(ledger("in A 70 0", "out B -70 0"), ledger("fee C -0.01 0")))
    assert texts(page, "#open-money th")[2:4] == ["Source, money in", "Source, money out"]
    assert lines(page, "#open-money") == ["EUR 3 70.00 -70.00 0.00 -0.01"]


def test_only_books_with_nothing_open_rejected_or_lacking_are_reconciled(page_of):
    paid = ledger("a A 1 0")
    assert page_of(recon.reconcile(paid, paid)).inner_text("#verdict.good h2") == "Reconciled"
    with_unreadable = ledger("a A 1 0", "b B 2 0", date=["2026-03-01", "soon"])
    assert page_of(recon.reconcile(with_unreadable, paid)).inner_text("#verdict h2") == "Not reconciled"
    assert "rows may be missing" in page_of(recon.reconcile(ledger(), ledger())).inner_text("#verdict.bad h2")


def test_no_name_from_the_code_is_shown(page_of, demo, store):
    store.add(ledger("a A 1 0", "b B 2 0"), ledger("x A 1 2", "y B 3 0"), as_of="2026-04-01")
    store.write_off(store.cases.collect()["case_id"].item(), why="Rounding")
    for what in (demo, store):
        assert "_" not in page_of(what, "#status=any").inner_text("main")


def test_the_page_follows_the_system_into_the_dark_but_prints_light(page_of, demo):
    page, shades = page_of(demo), []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        style = page.locator("#verdict").evaluate("it => ({...getComputedStyle(it)})")
        shades.append([int(style[name][4:].split(",")[0]) > 128 for name in ("backgroundColor", "color")])
    assert shades == [[True, False], [False, True], [True, False]]


def test_writing_of_any_script_is_shown_as_it_is(page_of):
    written = ["می\u200cخواهم", "\u200fשלום\u200e 12", "two\nlines", "\u202bעולם\u202c", "no\xa0break"]
    references = [*written[:3], "INV\u200b7", "bell\x07"]
    source = ledger(*(f"s{n} R {9 - n} 0" for n in range(5)), description=written, reference=references)
    page = page_of(recon.reconcile(source, source.with_columns(date=pl.lit("soon"))))
    assert texts(page, "#list .description") == written
    shown = [*written[:3], "INV\\u200b7", "bell\\u0007"]  # These two would look like references that match.
    assert texts(page, "#list .reference bdi") == texts(page, "#rejected-rows td:nth-child(4)") == shown


def test_the_differing_field_is_marked(page_of):
    source = ledger("a A 30 0", "b B 20 0", "c C 10 0", "d D 5 0")
    page = page_of(recon.reconcile(source, ledger("w A 29.995 1", "x B 20 9", "y C 10 0 USD")))
    page.select_option("#sort", "largest")
    marks = [body.locator("mark").all_inner_texts() for body in page.locator("#list tbody").all()]
    assert marks == [["30.00", "29.995"], ["2026-03-01", "2026-03-10"], ["EUR", "USD"], []]


def test_users_text_stays_text(page_of):
    odd = ["<b>x</b>", "</script><script>document.title=1</script>", "<!--<script>", "=1+1", "$cases ${x}", "a\"'&amp;"]
    source = ledger(*(f"s R {9 - n} 0" for n in range(6)), reference=odd, id=odd, currency=odd, **{"<i>": odd})
    unreadable = source.with_columns(date=pl.Series(odd))
    page = page_of(recon.reconcile(source, unreadable, by="<i>", rules=[recon.Pair(name="<u>rule")]))
    assert page.locator("#likely-causes").count() == 0  # The target's day is unreadable, not absent.
    assert texts(page, "#list .reference") == listed(page) == odd
    assert texts(page, "#rejected-rows td:nth-child(6)") == odd
    assert lines(page, "#match-rate-by-rule")[0].startswith("<u>rule")
    assert page.locator("table :is(b, i, u, script)").count() == 0
    assert page.title() == "Reconciliation report"


def test_large_amounts_and_ids_keep_every_digit(page_of):
    source = ledger("s A 900719925474099.3001 0", id=[2**63 - 1])
    page = page_of(recon.reconcile(source, source.clear()))
    assert "9223372036854775807 A 2026-03-01 900,719,925,474,099.3001" in lines(page, "#list")[0]


def test_empty_books_and_books_without_currency(page_of):
    assert texts(page_of(recon.reconcile(ledger(), ledger())), ".tile .value") == ["–", "Yes", "No"]
    page = page_of(recon.reconcile(ledger("a A 1 0").drop("currency"), ledger("b _ 3 0").drop("currency")))
    assert lines(page, "#balance") == ["1.00 3.00 2.00 0.00 2.00"]
    assert listed(page) == ["b", "a"]


def test_a_cause_is_shown_with_its_setting(page_of):
    source = ledger(*(f"s{n} R{n} {n + 1} 0" for n in range(60)))
    page = page_of(recon.reconcile(source, source.with_columns(-pl.col("amount"))))
    assert "60 pairs have opposite signs" in page.inner_text("#likely-causes")
    assert page.inner_text("#likely-causes code") == "[target] sign = -1"
    assert len(listed(page)) == 50
    page.click("#more")
    assert len(listed(page)) == 60


def test_what_is_left_out_is_said(page_of, monkeypatch):
    monkeypatch.setattr(page_list, "MAX_CASES", 4)
    monkeypatch.setattr(page_list, "MAX_ROWS", 30)
    source = ledger(*(f"y{n} Y{n} {1000 + n} 0 JPY" for n in range(9)), "e E 1 0", *["h HOT 2 0"] * 30)
    page = page_of(recon.reconcile(source, ledger()))
    assert listed(page) == ["y8", "y7", "h", "e"]
    assert "and 5 more" in page.inner_text("#list")
    assert "4 of 11 cases are listed" in page.inner_text("#cases")
    assert "only the first 25 rows" in page.inner_text("footer")
    assert lines(page, "#open-cases-by-type")[-1] == "Total 2 61.00 -61.00 9 9,036.00 -9,036.00"


def test_long_text_and_many_currencies_cannot_take_the_file_past_10_mb(tmp_path):
    text = pl.lit("<" * 300) + pl.int_range(pl.len()).cast(pl.String)
    source = pl.concat([ledger("s A 1 0")] * 6000).with_columns(id=text, reference=text, currency=text)
    report = recon.report(recon.reconcile(source, source.with_columns(amount=text)), tmp_path / "report.html")
    assert report.path.stat().st_size < 10_000_000
    for words in ("of 6,000 cases", "is cut", "of 6,000 currencies", "of 6,000 rejected"):
        assert words in " ".join(report.notes)


@pytest.mark.parametrize("seed", range(5))
def test_the_cases_listed_are_those_of_the_table(page_of, seed):
    result = recon.reconcile(*crowded_books(seed, rows=40), by=["account", "currency"][: seed % 3])
    page, exceptions = page_of(result, "#sort=largest"), result.exceptions.collect()
    gross = {}
    for row in exceptions.to_dicts():
        place = (row["case_id"], row["currency"], row["side"])
        gross[place] = gross.get(place, Decimal()) + abs(row["amount"])
    size = {case: max(value for place, value in gross.items() if place[0] == case) for case in exceptions["case_id"]}
    shown = [int(detail.split()[0][1:]) for detail in texts(page, "#list td .detail")]
    assert shown == sorted(size, key=lambda case: (-size[case], case))[:50]


def test_descriptions_are_shown_as_text_and_searched(page_of):
    target = ledger("t1 _ 2 0", "t2 _ 3 0", description=["<b>Card</b> fee", None], wait=[timedelta(1)] * 2)
    page = page_of(recon.reconcile(ledger("s A 1 0", wait=[timedelta(2)]), target, by="wait"))
    assert texts(page, "#list .description") == ["<b>Card</b> fee"]
    page.fill("#search", "card")
    assert listed(page) == ["t1"]
