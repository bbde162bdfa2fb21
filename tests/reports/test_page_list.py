"""The page's list: searching it, filtering it and saving it."""

import csv
from datetime import timedelta

import polars as pl
import pytest

import recon
from recon.reports import page_list
from recon.store.tables import StoreTables
from tests.ledgers import DAY_ZERO, ledger
from tests.random_books import crowded_books
from tests.reports.looking import lines, listed, search, texts


def day(number):
    return DAY_ZERO + timedelta(number)


def save(page):
    with page.expect_download() as download:
        page.click("#save")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def worked_store(tmp_path_factory):
    """It has a payment of every status. `late` was pending until the last run, and `fresh` came with it."""
    store = recon.Store(tmp_path_factory.mktemp("store"))
    source = ledger("old OLD 500 0", "paid PAID 10 0", "fee FEE 100 0", "late LATE 40 44", "void VOID 3 0")
    is_kept = pl.col("amount") != 0
    store.add(recon.Feed(source, filter=is_kept), ledger("t1 PAID 10 0", "t2 FEE 99 0"), as_of=day(45))
    fee = store.cases.filter(references="FEE").collect()["case_id"].item()
    store.write_off(fee, why="Agreed with the bank. " * 30 + "The end.", who="treasury")
    source = ledger("fresh FRESH 20 30", "young YOUNG 7 55", "void VOID 0 0", "bad BAD 1 0")
    source = source.with_columns(date=pl.when(pl.col("id") != "bad").then("date"))
    store.add(recon.Feed(source, filter=is_kept), as_of=day(55))
    return store


def test_filters_and_orders(page_of, demo):
    page = page_of(demo)
    assert listed(page)[:3] == ["L12", "B07", "L07"]
    page.select_option("#sort", "largest")
    assert listed(page) == ["L07", "L12", "L10", "B07", "L08", "L11", "L05", "B13"]
    page.select_option("#currency", "USD")
    assert listed(page) == ["L10", "B07"]
    page.select_option("#type", "amount_mismatch")
    assert (listed(page), page.inner_text("#count")) == (["L10"], "1 of 8 open cases")
    page.click("#clear")
    assert page.inner_text("#count") == "8 open cases"
    page.click("#open-cases-by-type >> text=Date mismatch")
    page.wait_for_selector("#type.active")
    assert listed(page) == ["L11"]


def test_what_people_type_is_found(page_of, demo):
    page = page_of(demo)
    amounts = ["1310.45", "1,310.45", "1.310,45", "1310,45", "1 310,45", "1'310.45", "-1310.45", "(1,310.45)"]
    with_currency = ["1310.45 EUR", "EUR 1.310,45", "1310.45eur", "€1,310.45", "1 310,45 €"]
    for found, queries in [
        (["L12"], [*amounts, *with_currency]),
        (["L11"], ["#20", "case 20", "INV-1009 late", "LATE inv1009", "20.03.2026", "2026-03-20"]),
        (["L10"], ["inv 1008"]),
        (["L07"], ["b09"]),
        ([], ["nothing", "1310.45 USD", "INV-1009 early", "310.45", "#21"]),
    ]:
        assert [query for query in queries if search(page, query) != found] == []


def test_an_amount_is_found_as_a_number_and_the_exact_one_comes_first(page_of):
    source = ledger("longer A 11234.56 0", "near B 1234.56 0", "exact C 1234.5 0", "text 1234.5-X 9000 0")
    page = page_of(recon.reconcile(source, ledger()))
    assert search(page, "1234.5") == ["exact", "text", "near"]
    assert search(page, "1234.50") == ["exact"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("paid", "Matched #2 · Exact match"),
        ("young", "Pending #"),
        ("fee", "Written off #4"),
        ("bad", "Rejected date is missing"),
        ("void", "Withdrawn"),
    ],
)
def test_a_search_says_what_became_of_a_payment(page_of, worked_store, query, words):
    page = page_of(worked_store)
    assert (search(page, query), listed(page, "#elsewhere")) == ([], [query])
    assert lines(page, "#elsewhere")[0].startswith(words)
    page.click("#elsewhere-link")
    page.wait_for_selector("#status.active")
    assert listed(page) == [query]


def test_a_payment_that_never_existed_is_told_from_one_past_the_limit(page_of, demo, monkeypatch):
    assert "Nothing is found among all" in page_of(demo, "#search=INV-9999").inner_text("#reach")
    monkeypatch.setattr(page_list, "MAX_ROWS", 10)
    page = page_of(demo, "#search=INV-1001")
    assert page.is_hidden("#elsewhere")
    assert "no room for 11 matched rows" in page.inner_text("#reach")
    assert "recon explain" in page.inner_text("#reach")
    assert "Nothing is left out" not in page.inner_text("footer")


def test_any_row_of_a_long_case_is_found_shown_and_saved(page_of):
    page = page_of(recon.reconcile(ledger(*(f"order{n} PAYOUT {n + 1} 0" for n in range(300))), ledger()))
    assert search(page, "order287") == ["order287"]
    assert len(save(page)) == 300
    page.click("#list .cut button")
    assert page.locator("#list td.id").count() == 300


def test_a_store_is_filtered_for_what_is_new_old_owned_and_written_off(page_of, worked_store, monkeypatch):
    owned = pl.DataFrame({"case_id": [0], "owner": ["Payables"], "comment": ["Chased twice"]})
    monkeypatch.setattr(StoreTables, "annotations", lambda _: owned)
    page = page_of(worked_store)
    for control, choice, found in [
        ("#new", "New in the last run", ["late", "fresh"]),
        ("#new", "First seen on the last day", ["fresh"]),
        ("#age", "Over 30 days", ["old"]),
        ("#age", "8 to 30 days", ["late", "fresh"]),
        ("#owner", "Payables", ["old"]),
        ("#owner", "No owner", ["late", "fresh"]),
        ("#status", "Written-off cases", ["fee"]),
    ]:
        page.select_option(control, label=choice)
        assert listed(page) == found, choice
        page.click("#clear")
    assert search(page, "chased") == ["old"]
    assert lines(page, "#decisions")[0].endswith("Agreed with the bank. The end.")


def test_a_case_in_two_currencies_is_counted_filtered_and_ordered_under_each(page_of):
    page = page_of(recon.reconcile(ledger("both A 10 0", "euros B 50 0"), ledger("t A 1600 0 JPY", "yen C 99 0 JPY")))
    assert lines(page, "#open-cases-by-type")[-1] == "Total 2 60.00 -60.00 2 1,699.00 1,699.00"
    assert lines(page, "#open-money") == ["EUR 2 60.00 0.00", "JPY 2 0.00 1,699.00"]
    for currency, found in {"EUR": ["euros", "both"], "JPY": ["both", "yen"]}.items():
        page.select_option("#currency", currency)
        assert (listed(page), page.inner_text("#count")) == (found, "2 of 3 open cases")


def test_a_link_may_name_what_the_page_lacks(page_of, demo):
    page = page_of(demo, "#currency=CHF&sort=sideways&status=constructor")
    assert (listed(page), page.input_value("#currency"), page.input_value("#sort")) == ([], "CHF", "difference")
    assert texts(page, "#count") == ["0 of 8 open cases"]


def test_saved_text_stays_text_and_amounts_stay_numbers(page_of):
    kept = ["=1+1", "+49 30", "-x", "@a", "007", "12345678901234567890", "1E5", "3-4"]
    plain = ["1001", 'say "a,b"\nתודה']
    source = ledger(*(f"s{n} R -{1020 - n}.5 0" for n in range(10)), reference=[*kept, *plain])
    saved = save(page_of(recon.reconcile(source, ledger())))
    assert [row["Reference"] for row in saved] == [*(f"'{text}" for text in kept), *plain]
    assert (saved[0]["Amount"], saved[0]["Difference"], saved[0]["Date"]) == ("-1020.50", "1020.50", "2026-03-01")


@pytest.mark.parametrize("seed", range(3))
def test_the_saved_view_has_the_rows_and_differences_of_the_table(page_of, seed):
    result = recon.reconcile(*crowded_books(seed), by="account")
    saved = save(page_of(result, "#scope=a"))
    rows = result.exceptions.filter(account="a").select("case_id", "side", "id", "amount", "difference").collect()
    found = [
        (int(it["Number"]), it["Side"].lower(), int(it["Id"]), float(it["Amount"]), float(it["Difference"] or 0))
        for it in saved
    ]
    assert sorted(found) == sorted(rows.fill_null(0).rows())


def test_a_print_of_too_many_cases_says_what_it_leaves_out(page_of):
    page = page_of(recon.reconcile(ledger(*(f"s{n} R{n} 1 0" for n in range(5003))), ledger()))
    printed = page.evaluate("""() => {
        dispatchEvent(new Event("beforeprint"));
        const printed = [document.querySelectorAll("#list tbody").length, document.querySelector("#printed").innerText];
        dispatchEvent(new Event("afterprint"));
        return printed;
    }""")
    assert printed[0] == 5000
    assert printed[1].startswith("Only the first 5,000 are printed. The other 3 are left out")


@pytest.mark.parametrize(("scale", "shown"), [(0, "7"), (18, "7.00")])
def test_a_store_of_any_scale_is_listed(page_of, store, scale, shown):
    store.add(ledger("a A 7 0"), ledger("b B -2 0"), scale=scale, as_of=day(10))
    assert f"a A 2026-03-01 {shown} EUR" in lines(page_of(store), "#list")[0]


def test_an_overcharge_is_shown_and_saved(page_of):
    source, target = ledger("s1 A 100 0", "s2 B 100 0"), ledger("t1 A 96.20 0", "t2 B 97.50 0")
    page = page_of(recon.reconcile(source, target, rules=[recon.Pair(fee=recon.Fee(fixed=3))]))
    details = " ".join(texts(page, ".detail"))
    assert "Overcharged 0.80" in details
    assert "Undercharged 0.50" in details
    assert {line["Id"]: line["Overcharge"] for line in save(page)} == {"s1": "0.80", "s2": "-0.50", "t1": "", "t2": ""}
