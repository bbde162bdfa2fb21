"""What was read is held against the totals, counts and balances that a file states, in any language."""

import random
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

import recon
from tests.feeds.reading import amounts, controls, read, skipped

ROWS = [
    "2026-03-02,A1,Shop,-15.30",
    "2026-03-02,A2,Cafe,-4.70",
    "2026-03-03,A3,Alder,300.00",
    "2026-03-04,A4,Elm,11.25",
]
HEADER = "date,reference,text,amount"
AMOUNTS = ["-15.3", "-4.7", "300", "11.25"]


@pytest.mark.parametrize(
    "line, expected",
    [
        ("Total,,,291.25", [("total", "291.25", "291.25", 6)]),
        ("Total,,,391.25", [("total", "391.25", "291.25", 6)]),
        ("Total,391.25", [("total", "391.25", "291.25", 6)]),
        ("Cyfanswm,,,291.25", [("total", "291.25", "291.25", 6)]),
        ("2026-03-31,,Kokku,291.25", [("total", "291.25", "291.25", 6)]),
        (",,Total debits,20.00", [("total", "20", "20", 6)]),
        (",,Total credits,20.00", [("total", "20", "311.25", 6)]),
        (",,Total,311.25", [("total", "311.25", "291.25", 6)]),
        ("Total,4,,291.25", [("total", "291.25", "291.25", 6), ("count", "4", "4", 6)]),
        ("Total,5,,291.25", [("total", "291.25", "291.25", 6), ("count", "5", "4", 6)]),
        ("Number of transactions,5", [("count", "5", "4", 6)]),
        ("Record count,,,4", [("count", "4", "4", 6)]),
        ("5 transactions", [("count", "5", "4", 6)]),
        ("TRL,5,,291.00", [("total", "291", "291.25", 6), ("count", "5", "4", 6)]),
        ("TRL,4,,29125", [("total", "291.25", "291.25", 6), ("count", "4", "4", 6)]),
        ("EOF,4", [("count", "4", "4", 6)]),
        ("EOF,5", [("count", "5", "4", 6)]),
        (",Razem,,391.25", [("total", "391.25", "291.25", 6)]),
        ("2026-03-31,Kokku,,291.25", [("total", "291.25", "291.25", 6)]),
        ("Printed,2026-03-31", []),
    ],
)
def test_totals_and_counts(file, thresholds, line, expected):
    reading = read(file(HEADER, *ROWS, line))
    assert (amounts(reading), controls(reading)) == (AMOUNTS, expected)


def test_a_total_in_another_language_that_does_not_add_up_is_rejected_unless_filtered(file):
    path = file(HEADER, *ROWS, "Cyfanswm,,,391.25")
    assert "do not add up" in read(path).rejected["reason"].item()
    assert read(path, filter="date <> 'Cyfanswm'").rejected.is_empty()


def test_figures_above_the_header(file, thresholds):
    titles = ["Opening balance,100.00", "Closing balance: 391.25", "Total debits,25.00", "Account,12345678"]
    assert controls(read(file(*titles, HEADER, *ROWS))) == [
        ("opening_closing", "391.25", "391.25", 2),
        ("total", "25", "20", 3),
    ]


@pytest.mark.parametrize("closing", ["391.25", "390.25"])
@pytest.mark.parametrize("day", ["", "2026-03-01"])
@pytest.mark.parametrize("step", [1, -1])
def test_opening_and_closing_balances(file, thresholds, closing, day, step):
    lines = [f"{day},,Opening balance,100.00", *ROWS, f"{day},,Closing balance,{closing}"][::step]
    reading = read(file(HEADER, *lines))
    assert amounts(reading) == AMOUNTS[::step]
    assert [it[:3] for it in controls(reading)] == [("opening_closing", closing, "391.25")]


@pytest.mark.parametrize("names", [("Algsaldo", "Lõppsaldo"), ("기초잔액", "기말잔액")])
def test_balances_in_any_language_that_are_shaped_like_payments(file, thresholds, names):
    rows = [",".join(row.split(",")[::2][:1] + row.split(",")[2:]) for row in ROWS]
    path = file("date,text,amount", f"2026-03-01,{names[0]},100.00", *rows, f"2026-03-31,{names[1]},391.25")
    reading = read(path, reference=None)
    assert (amounts(reading), controls(reading)) == (AMOUNTS, [("opening_closing", "391.25", "391.25", 7)])


@pytest.mark.parametrize("credits", ["311.00", "411.00"])
def test_turnover_lines(file, thresholds, credits):
    rows = ["2026-03-13,Shop,Card,15.30,D", "2026-03-14,Cafe,Card,4.70,D"]
    rows += ["2026-03-15,Alder,Arve,300.00,K", "2026-03-16,Birch,Arve,11.00,K"]
    foot = ["2026-03-31,,Käive,20.00,D", f"2026-03-31,,Käive,{credits},K", "2026-03-31,,Lõppsaldo,791.00,K"]
    path = file("date,payee,text,amount,way", "2026-03-01,,Algsaldo,500.00,K", *rows, *foot)
    reading = read(path, reference=None, direction="way")
    assert reading.valid["amount"].sum() == 291_0000
    assert reading.rejected.height == (credits == "411.00")
    assert controls(reading)[-1] == ("opening_closing", "791", "791", 9)


def test_totals_of_each_day_in_any_language(file, thresholds):
    lines = []
    for day, total in ((2, "12.00"), (3, "12.00"), (4, "19.00"), (5, "12.00")):
        lines += [f"2026-03-0{day},Shop,5.00", f"2026-03-0{day},Cafe,7.00", f"2026-03-0{day},Päev kokku,{total}"]
    reading = read(file("date,text,amount", *lines), reference=None)
    assert amounts(reading) == ["5", "7"] * 4
    assert [it for it in controls(reading) if it[1] != it[2]] == [("total", "19", "12", 10)]


def test_totals_of_debit_and_credit_columns(file, thresholds):
    path = file("date,out,in", "2026-03-02,5.00,", "2026-03-03,,7.00", "2026-03-03,1.00,", "Total,6.00,8.00")
    reading = read(path, debit="out", credit="in", reference=None)
    assert controls(reading) == [("total", "6", "6", 5), ("total", "8", "7", 5)]


def test_typed_trailer_records(file, thresholds):
    rows = ["SB,A1,1,2026-03-13,CR,5200,USD", "SB,A2,2,2026-03-13,DR,700,USD", "SB,A3,3,2026-03-13,CR,900,USD"]
    header, trailer = "CH,id,no,date,way,amount,currency", "SF,USD,6100,700,CR,5400,3"
    options = {"direction": "way", "minor_digits": 2, "reference": None}
    whole, cut = (read(file(header, *rows[:count], trailer), **options) for count in (3, 2))
    assert (amounts(whole), whole.controls["holds"].to_list()) == (["52", "-7", "9"], [True] * 4)
    assert (amounts(cut), cut.controls["holds"].all()) == (["52", "-7"], False)


@pytest.mark.parametrize(
    "rows",
    [
        ["Ann,10", "Bob,20", "Cy,30"],
        ["Ann,12.34", "Bob,56.78", "Cy,9.10", "Payout,-78.22"],
        ["Rent,950.25", "Rent,950.25"],
        ["Ann,10", "Bob,20", ",30"],
        ["Shell,50", "Total,50", "Aral,7"],
        ["Ann,12.34", "Bob,56.78", "Cy,69.12", "Di,1.00"],
    ],
)
def test_payments_that_happen_to_add_up(file, thresholds, rows):
    reading = read(file("date,text,amount", *(f"2026-03-02,{row}" for row in rows)), reference=None)
    assert reading.valid.height == len(rows)


RUNNING = "date,text,amount,balance"


def test_a_line_that_moves_the_balance_is_a_payment(file):
    lines = [
        "2026-03-01,Shop,-10.00,990.00",
        "2026-03-02,Previous balance,-250.00,740.00",
        "2026-03-03,Total,5.00,745.00",
    ]
    assert amounts(read(file(RUNNING, *lines), reference=None)) == ["-10", "-250", "5"]


def test_a_file_cut_short_above_its_closing_balance(file):
    lines = ["2026-03-01,Shop,-10.00,990.00", "2026-03-02,Cafe,-5.00,985.00", ",Closing balance,,900.00"]
    assert controls(read(file(RUNNING, *lines), reference=None))[0] == ("opening_closing", "900", "985", 4)


@pytest.mark.parametrize("seed", range(12))
def test_a_running_balance_finds_the_missing_line(file, thresholds, seed):
    """Any order, either sign, one or two accounts, and a balance on every line or on a day's last."""
    rng = random.Random(seed)
    sign, step, is_sparse = rng.choice([1, -1]), rng.choice([1, -1]), rng.random() < 0.4
    accounts, lines = ["A", "B"][: rng.randint(1, 2)], []
    balances = {account: rng.randint(-500, 5000) for account in accounts}
    for day in range(1, 9):
        for account in accounts:
            for left in reversed(range(rng.randint(1, 3))):
                amount = rng.choice([1, -1]) * rng.randint(1, 90_000)
                balances[account] += sign * amount
                shown = "" if is_sparse and left else Decimal(balances[account]).scaleb(-2)
                lines.append(f"2026-03-0{day},{account},{Decimal(amount).scaleb(-2)},{shown}")
    header = "date,account,amount,Running Balance"
    whole = read(file(header, *lines[::step]), reference=None)
    assert (whole.valid.height, whole.controls["holds"].to_list()) == (len(lines), [True] * len(accounts))
    assert sorted(whole.balances["closing"]) == sorted(Decimal(sign * it).scaleb(-2) for it in balances.values())

    lost = lines.pop(rng.choice([n for n, line in enumerate(lines) if line[9] in "3456"]))
    (failed,) = read(file(header, *lines[::step]), reference=None).controls.filter(holds=False).to_dicts()
    assert failed["stated"] - failed["found"] == sign * Decimal(lost.split(",")[2])
    assert Decimal(lines[::step][failed["line"] - 2].split(",")[3]) == failed["stated"]


def test_lines_out_of_order_within_their_day(file, thresholds):
    lines = ["2026-03-03,c,4,107", "2026-03-03,d,8,115", "2026-03-02,a,1,101", "2026-03-02,b,2,103"]
    reading = read(file(RUNNING, *lines), reference=None)
    assert reading.controls["holds"].to_list() == [True]
    assert reading.balances.select("opening", "closing").row(0) == (100, 115)


def test_a_column_called_balance_that_is_none(file):
    path = file(RUNNING, "2026-03-02,a,1,50", "2026-03-03,b,2,0", "2026-03-04,c,4,17")
    assert read(path, reference=None).controls is None
    assert not read(path, reference=None, balance="balance").controls["holds"].any()


def test_rows_that_are_filtered_out_have_been_read(file):
    lines = ["2026-03-02,a,1,101", "2026-03-02,pending,9,", "2026-03-03,b,2,103", "2026-03-04,fee,4,107"]
    assert read(file(RUNNING, *lines), reference=None, filter="text IN ('a', 'b')").controls["holds"].all()


@pytest.mark.parametrize(
    "header, rows, options, expected",
    [
        ("amount,balance", ["1.200;1.300", "500;1.800", "2.500;4.300"], {}, ["1200", "500", "2500"]),
        ("amount", ["1.200", "500", "!1.700"], {}, ["1200", "500"]),
        ("amount,balance", ["10.00;110.00", "4.00 CR;106.00", "1.00;107.00"], {}, ["-10", "4", "-1"]),
        ("out,in,balance", ["-5;;95", ";9;104", "2;;106"], {"debit": "out", "credit": "in"}, ["-5", "9", "2"]),
        ("out,in,balance", ["-5;;105", ";9;114", "-2;;116"], {"debit": "out", "credit": "in"}, ["5", "9", "2"]),
        ("out,in,balance", ["9;;91", ";-5;96", "2;;94"], {"debit": "out", "credit": "in"}, ["-9", "5", "-2"]),
    ],
)
def test_the_figures_settle_signs_and_the_decimal_mark(file, thresholds, header, rows, options, expected):
    lines = [f"Total;{row[1:]}" if row[0] == "!" else f"2026-03-02;{row}" for row in rows]
    reading = read(file("date;" + header.replace(",", ";"), *lines), reference=None, **options)
    assert (amounts(reading), reading.controls["holds"].all()) == (expected, True)


def test_a_second_table_with_its_columns_elsewhere(file, thresholds):
    second = ["", "Card", "text,card,date,note,reference,amount", 'Inn,4471,2026-03-05,"a, b",A5,-100.00']
    reading = read(file(HEADER, *ROWS, *second))
    assert (amounts(reading), list(skipped(reading))) == ([*AMOUNTS, "-100"], [7, 8])
    assert reading.valid["reference"][-1] == "A5"


def test_other_tables_give_no_payments(file, thresholds):
    assert amounts(read(file(HEADER, *ROWS, "", "Day,Account,Type,Balance", "2026-03-02,X1,,80.00"))) == AMOUNTS
    reading = read(file(HEADER, *ROWS, "", "Due date,Payee,Type,Limit", "2026-04-02,X1,,80.00"))
    assert "another table" in reading.rejected["reason"].item()


def test_an_unquoted_comma_under_a_padded_header(file, thresholds):
    lines = ["2026-03-02,Shop,,8.00,", "2026-03-03,Alder, Inc,,120.50,", "2026-03-04,Client,,,300.00"]
    path = file("date,text,check,out,in,", *lines)
    assert amounts(read(path, debit="out", credit="in", reference=None)) == ["-8", None, "300"]


def test_text_that_runs_on_past_the_header(file, thresholds):
    reading = read(
        file("date;amount;description", "2026-03-02;1,50;Ann;Rent", "2026-03-03;2,00;Bob;a;b"), reference=None
    )
    assert reading.valid["description"].to_list() == ["Ann Rent", "Bob a b"]
    path = file("date,amount,description", "2026-03-02,1,50,Ann", "2026-03-03,2,00,Bob")
    assert amounts(read(path, reference=None)) == [None, None]


def test_a_marker_in_a_column_without_a_name(file, thresholds):
    path = file("date,amount,", "2026-03-02,18.50,", "2026-03-03,100.00,CR")
    with pytest.raises(recon.ReconError, match="unmarked"):
        read(path, reference=None)
    assert amounts(read(path, reference=None, unmarked="debit")) == ["-18.5", "100"]


@pytest.mark.parametrize(
    "line, what", [("x" * 2**20 + "x", "a line"), ("\n" * 2**21, "empty lines")], ids=["long", "empty"]
)
def test_lines_beyond_the_limits(file, line, what):
    with pytest.raises(recon.ReconError, match=f"{what} of more than 1 MiB"):
        read(file(HEADER, *ROWS, line, *ROWS))


def test_a_description_of_several_columns():
    rows = pl.DataFrame({"date": [date(2026, 3, 2)] * 2, "amount": 1, "payee": ["Ann ", None], "memo": ["Rent", ""]})
    assert read(rows, reference=None, description=["payee", "memo"]).valid["description"].to_list() == [
        "Ann Rent",
        None,
    ]


def exports(file, *days):
    """A file of two rows for each day, whose balance starts at 100 on the first of March."""
    for day in days:
        start, when = 100 + 3 * (day - 1), date(2026, 2, 28) + timedelta(day)
        rows = [f"B{day}a,R{day}a,{when},1.00,{start + 1}.00", f"B{day}b,R{day}b,{when},2.00,{start + 3}.00"]
        path = file("id,reference,date,amount,balance", *rows, name=f"bank-{day}.csv")
    return str(path.parent / "bank-*.csv")


LEDGER = {"id": ["L1"], "reference": ["R1a"], "date": [date(2026, 3, 1)], "amount": [1]}


def test_a_missing_file_breaks_continuity(file, thresholds):
    result = recon.reconcile(pl.DataFrame(LEDGER), recon.Feed(exports(file, 1, 2, 4), opening_balance=100))
    found = result.controls.filter(kind="continuity").select("stated", "found", "holds").collect()
    assert found.rows() == [(100, 100, True), (103, 103, True), (109, 106, False)]
    assert result.tables().opening_balances("target")["amount"].to_list() == [100]


def test_opening_balances_by_scope():
    rows = pl.DataFrame({"account": ["A", "B", "A", "B"], "amount": [1, 2, 4, 8], "balance": [11, 22, 15, 30]})
    rows = rows.with_columns(date=date(2026, 3, 2), reference=pl.lit("R"), currency=pl.lit("EUR"))
    ledger = recon.Feed(rows.drop("balance"), opening_balance=[{"account": "A", "amount": "9.50"}])
    tables = recon.reconcile(ledger, rows, by=["account"]).tables()
    assert tables.opening_balances("source").select("by account", "amount").rows() == [("A", Decimal("9.5"))]
    assert tables.opening_balances("target").select("by account", "amount").rows() == [("A", 10), ("B", 20)]
    with pytest.raises(recon.ReconError, match="must be a plain number"):
        recon.reconcile(recon.Feed(rows, opening_balance="much"), rows)


def test_a_total_above_a_table_without_rows(file, thresholds):
    path = file("Account of Example Ltd for the month of March", "Total,55.00", HEADER)
    assert controls(read(path)) == [("total", "55", "0", 2)]


@pytest.mark.parametrize(
    "label", ["Report total", "Total payments", "Net change", "Total des opérations", "Saldo actual", "Saldo końcowe"]
)
def test_a_dated_label_that_nothing_bears_out_is_no_payment(file, label):
    assert read(file(HEADER, *ROWS, f"2026-03-31,{label},,777.77")).valid.height == len(ROWS)


def test_a_total_for_each_direction_in_any_words(file):
    reading = read(file(HEADER, *ROWS, ",,Total in,311.25", ",,Total out,20.00"))
    assert controls(reading) == [("total", "311.25", "311.25", 6), ("total", "20", "20", 7)]


def test_a_balance_that_is_carried_to_the_next_page(file, thresholds):
    page = [",,Carried forward,80.00", HEADER, ",,Brought forward,80.00"]
    reading = read(file(HEADER, *ROWS[:2], *page, *ROWS[2:]))
    assert (amounts(reading), [it for it in controls(reading) if it[1] != it[2]]) == (AMOUNTS, [])


def test_an_export_that_shares_a_day_with_the_one_before_hides_no_gap(file):
    parts = [["02,a,1,101", "03,b,2,103"], ["03,c,4,107", "04,d,8,115"], ["08,f,1,201", "09,g,2,203"]]
    paths = [file(RUNNING, *(f"2026-03-{it}" for it in part), name=f"{n}.csv") for n, part in enumerate(parts)]
    result = recon.reconcile(pl.DataFrame(LEDGER), recon.Feed(paths, reference="text"))
    assert result.controls.filter(holds=False).select("stated", "found").collect().rows() == [(200, 115)]


@pytest.mark.parametrize(
    "statements, holds",
    [
        ([(26061, 2, "EUR"), (26064, 5, "EUR")], True),
        ([(26061, 2, "EUR"), (26063, 5, "EUR")], False),
        ([(1, 2, "EUR"), (2, 3, "USD"), (3, 5, "EUR")], True),
        ([(1, 2, "EUR"), (2, 3, "USD"), (4, 5, "EUR")], False),
        ([(1, 2, "EUR"), (1, 2, "USD"), (2, 3, "USD"), (3, 5, "USD"), (3, 5, "EUR")], False),
    ],
)
def test_statement_numbers_that_are_days_or_shared_by_currencies(file, statements, holds):
    lines = [
        f":20:S\n:25:A\n:28C:{number}\n:60F:C26030{day}{currency}5,\n:61:26030{day}C0,NTRFR1\n:62F:C26030{day}{currency}5,"
        for number, day, currency in statements
    ]
    path = file(*lines, name="bank.sta")
    assert recon.reconcile(path, path).controls.collect()["holds"].all() == holds
