"""Lines that are no payments are listed; payments with a bad cell are rejected."""

import random

import pytest

from tests.feeds.reading import amounts, read, skipped

FULL = ["id,reference,amount,currency,date,description"]
FULL += [f"B{n},INV-{n},{n}0.00,EUR,2026-03-0{n},Transfer" for n in range(1, 5)]
PLAIN = ["date,description,amount,balance", *(f"0{n}.03.2026,Shop {n},{n}0.00,9{n}.00" for n in range(1, 5))]
BARE = ["reference,amount,date", *(f"{'ABCD'[n - 1]},{n}0.00,2026-03-0{n}" for n in range(1, 5))]
AMOUNTS = ["10", "20", "30", "40"]


def with_line(file, table, line, at):
    return read(file(*table[:at], line, *table[at:]), **({"reference": None} if table is PLAIN else {}))


@pytest.mark.parametrize(
    "table, line",
    [
        (FULL, "Total,,100.00"),
        (FULL, "Total,4,100.00,EUR"),
        (FULL, "TOTAL EUR,,77.00,EUR,2026-03-31"),
        (FULL, ",,100.00"),
        (FULL, ",,100.00,,,Jumlah"),
        (FULL, "Baki,,100.00,EUR"),
        (FULL, ",,555.00,EUR,2026-03-31,Closing balance"),
        (FULL, ",Closing balance as of 31 March 2026,555.00,EUR,2026-03-31"),
        (FULL, "Generated on 2026-03-31 by Example Bank, page 1 of 1, all rights reserved"),
        (FULL, "Call us,any day,any time,on 0800,or write,to us,at,home"),
        (FULL, "4 transactions"),
        (FULL, FULL[0]),
        (PLAIN, "31.03.2026,Closing balance,,94.00"),
        (PLAIN, "31.03.2026,Total,100.00,94.00"),
        (PLAIN, "31.03.2026,Saldo,94.00"),
        (PLAIN, "Kontostand vom 31.03.2026:,,94.00"),
        (PLAIN, "Baki,31.03.2026,94.00"),
        (PLAIN, "31.03.2026,,,94.00"),
        (PLAIN, ",Total debits,12.00"),
        (PLAIN, "31.03.2026,Total debits,12.00"),
        (PLAIN, "31.03.2026,Baki penutup,,94.00"),
        (PLAIN, "31.03.2026,Closing available balance,77.00"),
        (PLAIN, "31.03.2026,Ending balance - Checking,94.00,94.00"),
        (PLAIN, ",Closing balance for Business Account,77.00"),
        (FULL, "B0,0,,EUR,2026-03-31,Closing balance"),
        (FULL, ",N/A,555.00,EUR,2026-03-31,Closing balance"),
        (PLAIN, "Total for the account of Example Ltd,,100.50"),
        (PLAIN, "Printed,2026-03-31"),
        (PLAIN, "*** End of statement ***"),
        (BARE, "Total,100.00"),
        (BARE, "Total (1250 rows),77.00"),
        (BARE, "Saldo 20260331,77.00"),
        (BARE, "Jumlah,100.00"),
        (BARE, "Total,100.00,2026-03-31"),
        (BARE, "Number of transactions:,4"),
        (BARE, "End of report"),
        (BARE, "Thank you for banking with us"),
        (BARE, "Exported on,2026-03-31"),
    ],
)
def test_footers(file, table, line):
    reading = with_line(file, table, line, 5)
    assert (amounts(reading), skipped(reading)) == (AMOUNTS, {6: line})


@pytest.mark.parametrize(
    "table, line",
    [
        (FULL, ",,,,,second line of the text"),
        (FULL, ",,30.00,,,Subtotal"),
        (FULL, FULL[0]),
        (PLAIN, ",Card 1234 on 01.03.2026"),
        (PLAIN, "02.03.2026,Balance brought forward,,92.00"),
        (PLAIN, "02.03.2026,Daily total,30.00"),
    ],
)
def test_lines_among_the_rows(file, thresholds, table, line):
    reading = with_line(file, table, line, 3)
    assert (amounts(reading), skipped(reading)) == (AMOUNTS, {4: line})
    assert reading.valid["row"].to_list() == [0, 1, 2, 3]


@pytest.mark.parametrize("at", [1, 3, 5])
@pytest.mark.parametrize(
    "table, line",
    [
        (FULL, "B9,INV-9,,EUR,2026-03-09,Transfer"),
        (FULL, "B9,INV-9,100.00,EUR,,Total"),
        (FULL, "B9,INV-9,,EUR,,Transfer"),
        (FULL, "B9,INV-9,n/a,EUR,pending,Transfer"),
        (FULL, "B9,INV-9,9.0"),
        (FULL, "B9,INV-9"),
        (FULL, "B9;INV-9;9.00;EUR;2026-03-09;Transfer"),
        (PLAIN, ",Coffee,9.00,99.00"),
        (PLAIN, ",Coffee,9.00,"),
        (PLAIN, "Pending,Coffee,9.00,"),
        (PLAIN, "09.03.2026,Coffee,,"),
        (PLAIN, "31.02.2026,Total Energies,9.00,99.00"),
        (PLAIN, ",TOTAL 4521,9.00,99.00"),
        (BARE, "SUM-002,9.00,"),
        (PLAIN, ",Closing balance transfer,9.00,99.00"),
        (BARE, "E,9.00,"),
        (BARE, "REFUND,9.00,unknown"),
        (BARE, ",9.00,"),
        (BARE, ",,2026-03-09"),
        (BARE, "INV-9,,"),
    ],
)
def test_a_payment_with_a_bad_cell_is_rejected(file, table, line, at):
    reading = with_line(file, table, line, at)
    assert (reading.rejected["row"].to_list(), skipped(reading)) == ([at - 1], {})


@pytest.mark.parametrize(
    "table, line, at",
    [
        (FULL, "B9,INV-9,100.00,EUR,2026-03-09,Closing balance", 5),
        (FULL, "B9,TOTAL,9.00,EUR,2026-03-09,Fuel", 5),
        (PLAIN, "09.03.2026,TOTAL,9.00,99.00", 3),
        (PLAIN, "09.03.2026,Balance transfer,100.00,99.00", 5),
        (PLAIN, "09.03.2026,TOTAL 4521,9.00,", 5),
        (PLAIN, "09.03.2026,NEW BALANCE #0423,9.00,99.00", 1),
        (PLAIN, "09.03.2026,New Balance,9.00,99.00", 3),
        (FULL, ",,9.00,EUR,2026-03-09,Total Energies", 5),
        (BARE, ",9.00,2026-03-09", 5),
    ],
)
def test_payments_that_only_sound_like_totals(file, table, line, at):
    assert with_line(file, table, line, at).valid.height == 5


@pytest.mark.parametrize(
    "table, line, at",
    [
        (PLAIN, "31.03.2026,Total,9.00,99.00", 5),
        (PLAIN, "31.03.2026,Total,9.00,", 5),
        (PLAIN, "02.03.2026,Daily total,9.00,99.00", 3),
        (PLAIN, "01.03.2026,Opening balance adjustment,9.00,99.00", 1),
        (FULL, "Baki,,555.00,EUR", 5),
    ],
)
def test_a_line_that_could_be_either_is_rejected(file, table, line, at):
    assert "reads like a total" in with_line(file, table, line, at).rejected["reason"].item()


@pytest.mark.parametrize(
    "table, line",
    [
        (FULL, ",,100.00,EUR,2026-03-31"),
        (BARE, ",100.00,2026-03-09"),
        (PLAIN, "09.03.2026,,100.00,"),
        (PLAIN, "09.03.2026,Shop 5,100.00,"),
    ],
)
def test_a_dated_line_that_only_adds_up_is_rejected(file, thresholds, table, line):
    reading = with_line(file, table, line, 5)
    assert (amounts(reading), skipped(reading)) == ([*AMOUNTS, None], {})
    assert "whether it is a total or a payment" in reading.rejected["reason"].item()


@pytest.mark.parametrize("names", [("Ann", "Bob", "Cy"), ("A1", "A2", "A3")])
def test_words_that_all_lines_have_show_no_total_or_balance(file, thresholds, names):
    rows = zip((*names, ""), ("12.34", "56.78", "9.10", "78.22"), strict=True)
    reading = read(file("date,reference,amount,account", *(f"2026-03-02,{it},{amount},Main" for it, amount in rows)))
    assert (amounts(reading), skipped(reading)) == (["12.34", "56.78", "9.1", None], {})


@pytest.mark.parametrize("line", ["2026-03-31,,6.25,7.50,", "2026-03-31,,,1.25,101.25"])
def test_a_second_figure_shows_that_a_line_without_text_is_a_total(file, line):
    rows = ["2026-03-02,Ann,5.10,,94.90", "2026-03-03,Bob,,7.50,102.40", "2026-03-04,Cy,1.15,,101.25"]
    reading = read(file("date,text,out,in,balance", *rows, line), debit="out", credit="in", reference=None)
    assert (amounts(reading), skipped(reading)) == (["-5.1", "7.5", "-1.15"], {5: line.rstrip(",")})


@pytest.mark.parametrize("text", ["B", "KFC", "Total Wine"])
@pytest.mark.parametrize("after", [[], ["2026-03-03,Tea,1"]])
def test_a_repeated_amount_is_no_total(file, text, after):
    reading = read(file("date,text,amount", "2026-03-02,Tea,5", f",{text},5", *after), reference=None)
    assert amounts(reading)[:2] == ["5", None]


def test_a_type_called_balance(file):
    reading = read(file("date,description,amount,source", "2026-03-02,Tea,2,Balance"), reference=None)
    assert amounts(reading) == ["2"]


def test_subtotals_of_sections(file, thresholds):
    lines = ["account,reference,amount,date", ",A1,1,2026-03-02", ",A2,2,2026-03-02", "Total for Checking,,3"]
    lines += [",A3,4,2026-03-02", " , *  ,4,   ", ",**,7"]
    reading = read(file(*lines))
    assert (amounts(reading), list(skipped(reading))) == (["1", "2", "4"], [4, 6, 7])


def test_totals_by_currency(file, thresholds):
    rows = ["A1,1,EUR,2026-03-02", "A2,2,USD,2026-03-02", "A3,4,EUR,2026-03-02", ",5,EUR", ",2,USD"]
    assert amounts(read(file("reference,amount,currency,date", *rows))) == ["1", "2", "4"]


@pytest.mark.parametrize("line", ["2026-03-03,,abc", "2026-03-03,,", "pending,Coffee,9", '"Tea, hot,3 Mar 2026,9"'])
def test_an_empty_line_makes_no_payment_a_footer(file, line):
    assert amounts(read(file("date,text,amount", "2026-03-02,Tea,1", "", line), reference=None)) == ["1", None]


def test_notes_after_an_empty_line(file, thresholds):
    notes = ["Overdraft limit,500.00", "Account number,12345678", "31/03/2026 10:15 page 1"]
    reading = read(file("date,reference,amount", "2026-03-02,A1,1", "", *notes, ",A2,2"))
    assert (amounts(reading), list(skipped(reading).values())) == (["1", None], notes)


def test_two_bad_cells_are_still_a_payment(file):
    assert amounts(read(file("text,date,amount,balance", "Tea,2026-03-02,2,5", "Coffee,,1,"), reference=None)) == [
        "2",
        None,
    ]
    assert with_line(file, PLAIN, ",Coffee,abc,", 3).rejected.height == 1


def test_empty_lines_are_nothing(file, thresholds):
    reading = read(file(BARE[0], "", *BARE[1:3], "  ", ",,", *BARE[3:], "", "\x1a"))
    assert (amounts(reading), skipped(reading)) == (AMOUNTS, {})


def test_a_footer_has_no_vote_on_a_format(file):
    reading = read(file("reference;amount;date", "A1;1,50;13.03.2026", "Total;1.50;"))
    assert amounts(reading) == ["1.5"]


def test_a_day_without_payments(file):
    reading = read(file(PLAIN[0], "01.03.2026,Opening balance,,9.00", "Baki,,9.00"), reference=None)
    assert (reading.rows, list(skipped(reading))) == (0, [2, 3])


RECEIPTS = ["2026-03-02,A1,Ann,12.34", "2026-03-03,A2,Bob,56.78", "2026-03-04,A3,Cy,9.10"]


@pytest.mark.parametrize(
    "line", ["2026-03-05,,To savings,78.22", ",,To savings,78.22", ",,Payout,-78.22", "2026-03-05,,Cyfanswm,78.22"]
)
def test_a_last_payment_that_passes_on_all_the_others_is_never_skipped(file, thresholds, line):
    reading = read(file("date,reference,text,amount", *RECEIPTS, line))
    assert (amounts(reading), skipped(reading)) == (["12.34", "56.78", "9.1", None], {})
    assert "whether it is a total or a payment" in reading.rejected["reason"].item()


@pytest.mark.parametrize(
    "lines",
    [["Cyfanswm,,,78.22"], [",,Kopsumma,78.22"], [",,Net,78.22"], [",,Cyfanswm,78.22", ",,Total,78.22"]],
)
def test_a_word_its_place_or_a_second_line_shows_a_total(file, lines):
    reading = read(file("date,reference,text,amount", *RECEIPTS, *lines))
    assert (amounts(reading), list(skipped(reading).values())) == (["12.34", "56.78", "9.1"], lines)


def test_subtotals_under_any_names_bear_each_other_out(file):
    rows = [*RECEIPTS, ",,Shops,78.22", *RECEIPTS[:2], "2026-03-05,A4,Di,1.01", ",,Cafes,70.13"]
    assert list(skipped(read(file("date,reference,text,amount", *rows)))) == [5, 9]


def test_a_payout_of_everything_is_no_closing_balance(file):
    reading = read(file("date,reference,text,amount", ",,Opening balance,0.00", *RECEIPTS, "2026-03-05,,Payout,-78.22"))
    assert amounts(reading) == ["12.34", "56.78", "9.1", "-78.22"]


def test_a_first_and_a_last_payment_that_are_alike_are_no_balances(file, thresholds):
    lines = ["2026-03-01,,Transfer from Di,100.00", *RECEIPTS, "2026-03-05,,Transfer to savings,178.22"]
    reading = read(file("date,reference,text,amount", *lines))
    assert (amounts(reading), skipped(reading)) == ([None, "12.34", "56.78", "9.1", None], {})


def test_a_daily_sweep_is_no_total_of_the_day(file, thresholds):
    lines = [f"2026-03-0{day},{it}" for day in (2, 3, 4) for it in ("Ann,,5.10", "Bob,,7.25", "Sweep,12.35,")]
    reading = read(file("date,text,out,in", *lines), debit="out", credit="in", reference=None)
    assert amounts(reading) == ["5.1", "7.25", "-12.35"] * 3


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("cell, at", [("", 1), ("n/a", 1), ("about 12.34", 0), ("#REF!", 0)])
def test_a_payment_whose_amount_is_lost_is_no_balance(file, thresholds, cell, at, step):
    rows = [["Ann", "12.34", "1012.34"], ["Bob", "-6.78", "1005.56"], ["Cy", "9.10", "1014.66"]]
    rows[at][1] = cell
    lines = [f"2026-03-1{day},{','.join(row)}" for day, row in enumerate(rows)]
    reading = read(file(PLAIN[0], *lines[::step]), reference=None)
    assert (amounts(reading)[::step].index(None), skipped(reading)) == (at, {})


@pytest.mark.parametrize("prices", [["1", "2", "3"], ["9.99", "19.98", "-9.99", "29.97"]])
def test_prices_that_add_up_to_each_other_by_chance_are_never_skipped(file, tmp_path, prices):
    rng, texts, rows = random.Random(3), ["Ann", "Bob", "Card payment", "Card refund", "Transfer in", "Transfer out"], 0
    for number in range(150):
        days = [13 + n // 2 for n in range(rng.randint(2, 9))]
        lines = [
            f"2026-03-{day},{rng.choice(['ab', 'cd', 'ef', ''])},{rng.choice(texts)},{rng.choice(prices)}"
            for day in days
        ]
        file("date,reference,description,amount", *lines, name=f"{number}.csv")
        rows += len(lines)
    reading = read(tmp_path, batch_rows=10_000)
    assert (reading.rows, skipped(reading)) == (rows, {})
    assert reading.rejected.height < rows / 50


def test_a_turnover_of_one_row_is_no_payment(file, thresholds):
    rows = ["2026-03-02,Ann,900.57", "2026-03-03,Bob,6.21", "2026-03-04,Cy,-3.00"]
    foot = ["2026-03-31,Trosiant,906.78", "2026-03-31,Trosiant,-3.00", "2026-03-31,Gweddill cau,2138.34"]
    reading = read(file("date,text,amount", "2026-03-01,Gweddill agor,1234.56", *rows, *foot), reference=None)
    assert (amounts(reading), list(skipped(reading))) == (["900.57", "6.21", "-3"], [2, 6, 7, 8])
