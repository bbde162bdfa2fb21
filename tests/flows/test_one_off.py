"""Flows that run once."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recon
from recon import Feed, Flow, FlowLeg, ReconError
from recon.connectors.csv import CsvFiles
from tests.flows.shops import JOB, deliver, make_flow, places, random_shop, reference_trace, settlement, write_job
from tests.ledgers import ROOT, command, ledger

PLACE = ("reached", "stopped_at", "case_id", "case_type")
ORDERS = ledger("o1 A 10 0", "o2 B 20 0", "o3 C 30 0", "o4 D 40 0", "o5 E 50 0")
CHARGES = settlement("c1 A 10 0 P1", "c2 B 20 1 P2", "c3 C 25 0 P1", "c4 C 5 1 P2", "c5 E 50 0 P1")
CREDITS = ledger("b1 P1 85 2")


def test_each_order_stands_where_the_last_of_its_money_does():
    result = recon.follow(make_flow(ORDERS, CHARGES, CREDITS))
    lost = ("processor", "paid_out", 2, "missing_in_target")
    assert places(result.trace, *PLACE) == {
        "o1": ("bank", None, None, None),
        "o2": lost,
        "o3": lost,  # Part of it has arrived.
        "o4": ("ledger", "captured", 6, "missing_in_target"),
        "o5": ("bank", None, None, None),
    }
    assert result.stages.select("reached", "rows", "amount", "days").collect().rows() == [
        ("ledger", 1, 40, 2),
        ("processor", 2, 50, 1),
        ("bank", 2, 60, None),
    ]
    assert result.legs["paid_out"].cases.select("case_id", "source_amount").collect().rows() == [(2, 25)]
    assert result.legs["paid_out"].source.collect()["recon_case_id"].to_list() == [None, 2, None, 2, None]


@pytest.mark.parametrize(
    ("later", "is_returned"),
    [
        (["b2 p-1 -85 12"], True),
        (["b2 P1 -80 12"], False),  # Only a part has gone back.
        (["b2 P9 -85 12"], False),
        (["b2 P1 -85 -12"], False),  # It came before the credit.
        (["b2 P1 -85 12", "b3 P1 85 20"], False),  # The payout was made again.
    ],
)
def test_a_payout_that_is_returned_late_has_not_arrived(later, is_returned):
    result = recon.follow(make_flow(ORDERS, CHARGES, ledger("b1 P1 85 2", *later)))
    returned, arrived = ("processor", "paid_out", 3, "missing_in_source"), ("bank", None, None, None)
    assert places(result.trace, *PLACE)["o1"] == (returned if is_returned else arrived)
    assert ("Case 3 holds up 3 rows of ledger" in str(recon.explain(result, "paid_out#3"))) is is_returned


@pytest.mark.parametrize(
    ("bank", "rules", "arrived"),
    [
        (["b1 P1 85 2", "b2 P1 -85 12", "b3 P1 60 31", "b4 P1 -60 45"], [], []),
        (["b1 P1 85 2", "b2 P1 -85 12", "b3 P1 60 31", "b4 P1 -60 45", "b5 P1 85 50"], [], ["o1"]),
        (["b1 P1 85 2", "b2 P1 -85 12"], [], []),  # The second payout is under way.
        (["b1 P1 40 2", "b2 P1 45 2", "b3 P1 -85 12", "b4 P1 60 31"], [], ["o2"]),
        (["b1 P1 85 2", "b2 P1 -40 12", "b3 P1 -45 13", "b4 P1 60 31"], [], ["o2"]),
        (["b1 P1 85 2", "b2 P1 -85 12", "b3 P1 40 20", "b4 P1 45 20", "b5 P1 60 31"], [], ["o1", "o2"]),
        (["b1 P1 85 2", "b2 P1 -85 12", "b3 P1 85 13", "b4 P1 -85 40"], [recon.Reversal(days=3)], []),
    ],
)
def test_returns_of_two_payouts_with_one_reference(bank, rules, arrived):
    orders, charges = ledger("o1 A 85 0", "o2 B 60 30"), settlement("c1 A 85 0 P1", "c2 B 60 30 P1")
    trace = recon.follow(make_flow(orders, charges, ledger(*bank), rules=[*recon.DEFAULT_RULES, *rules])).trace
    assert trace.filter(status="arrived").collect()["id"].sort().to_list() == arrived


@pytest.mark.parametrize("days_ahead", [300_000, 3_000_000])
def test_a_date_in_the_future_does_not_age_the_other_money(days_ahead):
    orders = ledger("o1 A 10 0", "o2 X 20 0", "o3 Y 30 0")
    orders = orders.with_columns((pl.col("date").to_physical() + pl.Series([0, 0, days_ahead])).cast(pl.Date))
    stages = recon.follow(make_flow(orders, CHARGES, CREDITS)).stages.collect()
    assert stages.filter(reached="ledger")["days"].to_list() == [2]


def test_the_page_keeps_the_joiners_of_a_script_and_spells_out_an_override(tmp_path):
    orders = ledger("o1 A 10 0", "o2 \u0645\u200c\u062e 20 0", "o3 X\u202eY 30 0")
    report = recon.report(recon.follow(make_flow(orders, CHARGES, CREDITS)), tmp_path / "report.html")
    page = report.path.read_text("utf-8")
    assert ("\u0645\u200c\u062e" in page, "X\\u202eY" in page) == (True, True)


def test_money_that_is_rejected_filtered_or_reversed_is_not_said_to_have_arrived():
    orders = ledger(
        "o1 A 10 0", "o2 B 20 0", "o3 C 30 0", "o4 C -30 1", "o5 D 5 0", "o6 E 7 0", "o7 F 8 0", "o8 G -8 0"
    )
    orders = orders.with_columns(pl.when(pl.col("id") != "o5").then("date"))
    charges = settlement("c1 A 10 0 P1", "c2 B 20 0 _", "c6 E 7 0 P1", "c7 F 8 0 P2", "c8 G -8 0 P2")
    charges = charges.with_columns(net=pl.Series(["10", "20", "seven", "8", "-8"]))
    source = {"amount": "net", "filter": "payout IS NOT NULL"}
    flow = make_flow(orders, charges, ledger("b P1 10 0"), source=source, rules=[recon.Pair(), recon.Reversal()])
    assert places(recon.follow(flow).trace) == {
        "o1": ("bank", None, "arrived"),
        "o2": ("processor", "paid_out", "filtered"),
        **dict.fromkeys(["o3", "o4"], ("ledger", None, "reversed")),
        "o5": ("ledger", "captured", "rejected"),
        "o6": ("processor", "paid_out", "rejected"),
        **dict.fromkeys(["o7", "o8"], ("processor", None, "reversed")),
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_flow_is_its_legs_reconciled_apart(seed, thresholds, tmp_path):
    orders, charges, credits = random_shop(seed)
    paid = pl.col("payout").is_not_null() if seed % 2 else None
    apart = {
        "captured": recon.reconcile(orders, Feed(charges, reference="order")),
        "paid_out": recon.reconcile(Feed(charges, reference="payout", filter=paid), credits),
    }
    expected = reference_trace(["ledger", "processor", "bank"], apart)
    assert len({place[:2] for place in expected.values()}) == 3
    for number, part in enumerate(charges.iter_slices(25)):
        part.write_csv(tmp_path / f"{number}.csv")
    with ThreadPoolExecutor(2) as executor:
        options = [{}, {"memory_limit": 100_000}, {"executor": executor}][seed]
        flow = make_flow(orders, tmp_path / "*.csv", credits, source={"filter": paid})
        result = recon.follow(flow, **options)
        assert places(result.trace, *PLACE) == expected
    for name, leg in apart.items():
        assert_frame_equal(result.legs[name].exceptions, leg.exceptions)
        assert_frame_equal(result.legs[name].matches, leg.matches)


def test_three_legs_and_feeds_without_ids():
    sweeps = ledger("x S1 85 2").drop("id")
    credits = ledger("b1 P1 85 2", "b2 P2 25 2", sweep=["S1", "S2"]).drop("id")
    flow = make_flow(ORDERS, CHARGES.drop("id"), credits)
    swept = FlowLeg("swept", {"feed": "bank", "reference": "sweep"}, "treasury")
    result = recon.follow(Flow(flow.feeds | {"treasury": sweeps}, [*flow.legs, swept]))
    reached = {"o1": "treasury", "o2": "bank", "o3": "bank", "o4": "ledger", "o5": "treasury"}
    assert places(result.trace, "reached") == {id: (feed,) for id, feed in reached.items()}
    assert recon.explain(result, "swept#2").held_up["swept", 2]["id"].to_list() == ["o2", "o3"]
    assert list(recon.explain(result, "B").legs) == ["captured", "paid_out", "swept"]


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_a_middle_feed_is_read_once(tmp_path, monkeypatch, memory_limit):
    reads, chunks = [], CsvFiles.chunks
    monkeypatch.setattr(CsvFiles, "chunks", lambda self, *given: reads.append(self.name) or chunks(self, *given))
    query = CHARGES.lazy().map_batches(lambda rows: reads.append("query") or rows, schema=CHARGES.schema)
    CHARGES.write_csv(path := tmp_path / "charges.csv")
    for charges in (path, query):
        result = recon.follow(make_flow(ORDERS, charges, CREDITS), memory_limit=memory_limit)
        assert places(result.trace, "reached")["o2"] == ("processor",)
    assert reads == [str(path), "query"]


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_a_report_is_checked_by_the_totals_of_both_legs_and_by_its_net_balance(tmp_path, memory_limit):
    def check(footer):
        (tmp_path / "report.csv").write_text(
            "id,order,date,gross,net,currency,payout\nOpening balance,,,,100.00,,\n"
            f"c1,A,2026-03-01,10.00,9.00,EUR,P1\nc2,B,2026-03-01,20.00,19.00,EUR,P1\n{footer}\n"
        )
        flow = make_flow(ORDERS, tmp_path / "report.csv", CREDITS, {"amount": "gross"}, {"amount": "net"})
        legs = recon.follow(flow, memory_limit=memory_limit).legs
        return [leg.controls.select("kind", "holds", "line").collect().rows() for leg in legs.values()]

    assert check("Total,,,30.00,28.00,,") == [[("total", True, 5)] * 2] * 2
    assert check("Total,,,35.00,,,") == [[("total", False, 5)]] * 2
    assert check("Closing balance,,,,128.00,,") == [[], [("opening_closing", True, 5)]]
    assert check("Closing balance,,,,129.00,,") == [[], [("opening_closing", False, 5)]]


def test_feeds_without_rows(tmp_path):
    recon.follow(make_flow(ORDERS.clear(), CHARGES.clear(), CREDITS.clear())).write_parquet(tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out/trace.parquet").is_empty()
    for ending in ("html", "xlsx"):
        assert "Not complete" in recon.report(tmp_path / "out", tmp_path / f"report.{ending}").control_failure


def test_the_worked_example(tmp_path):
    for folder in ("data", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    done = command("run", job := tmp_path / "pipelines/flow.toml", "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["cases_open"], record["legs"]["paid_out"]["complete"]) == (0, 3, True)
    assert [(it["status"], Decimal(it["amount"])) for it in record["stages"]] == [
        ("open", 42.5),
        ("open", 120),
        ("filtered", 180),
        ("arrived", 845),
    ]
    assert sorted(os.listdir(tmp_path / "out/flow")) == ["captured", "paid_out", "trace.parquet"]
    trace = pl.read_parquet(tmp_path / "out/flow/trace.parquet")
    assert_frame_equal(trace, recon.follow(recon.Job.load(job).flow).trace.collect())

    page = (tmp_path / "out/flow.html").read_text()
    assert all(text in page for text in ("paid_out#8", "ORD-1005", "reached processor, and is open in paid_out"))
    assert (tmp_path / "out/flow-paid_out.html").exists()
    book = openpyxl.load_workbook(recon.report(job, tmp_path / "report.xlsx").path)
    assert list(book["Ageing"].values)[1:] == [
        ("captured", "EUR", 42.5, 0, 0, 0, 0),
        ("paid_out", "EUR", 180, 120, 0, 0, 0),
    ]

    explained = recon.explain(job, "ord 1004")
    assert {name: [it.kind for it in leg.accounts] for name, leg in explained.legs.items()} == {
        "captured": ["match"],
        "paid_out": ["case"],
    }
    assert "Case 8 holds up 3 rows of ledger, for 120.00 EUR." in str(explained)
    with pytest.raises(ReconError, match="No row has the reference or id 'ORD-9'"):
        recon.explain(job, "ORD-9")


def test_explaining_an_order_leaves_out_payouts_that_only_look_like_it():
    credits = ledger("b1 P1 10 0", "b2 P9 1001 0")
    result = recon.follow(make_flow(ledger("o 1001 10 0"), settlement("c 1001 10 0 P1"), credits))
    assert [item.kind for item in recon.explain(result, "1001").legs["paid_out"].accounts] == ["match"]


def test_users_text_stays_text_in_the_page(tmp_path):
    orders = ledger("<i> <script>x</script> 10 0")
    page = recon.report(recon.follow(make_flow(orders, CHARGES, CREDITS)), tmp_path / "report.html").path.read_text()
    assert ("<script>" in page, "<i>" in page, "&lt;script&gt;x" in page) == (False, False, True)


def test_a_leg_that_fails_leaves_all_earlier_output(tmp_path):
    job = write_job(tmp_path, '[output]\npath = "out"')
    deliver(tmp_path, ledger=ORDERS, processor=CHARGES, bank=CREDITS)
    recon.Job.load(job).run()
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    failing = CREDITS.lazy().with_columns(pl.col("reference").cast(pl.Int64))
    with pytest.raises(ReconError, match="Leg 'paid_out': Cannot read the target"):
        recon.Job.load(job).run(feeds={"ledger": ORDERS.head(1), "bank": failing})
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()} == before

    ORDERS.write_parquet(tmp_path / "out/trace.parquet")
    with pytest.raises(ReconError, match=r"would overwrite .*trace\.parquet"):
        recon.Job.load(job).run()


def test_options_at_the_top_hold_for_each_leg_that_lacks_its_own(tmp_path):
    text = JOB.replace('"order" }', '"order", id = false }') + '[[legs.rules]]\nkind = "group"\nname = "payout"\n'
    (tmp_path / "job.toml").write_text(f'scale = 2\nrules = [{{ kind = "pair" }}]\n{text}[output]\npath = "out"')
    flow = recon.Job.load(tmp_path / "job.toml").flow
    assert [(leg.settings.scale, type(*leg.settings.rules)) for leg in flow.legs] == [(2, recon.Pair), (2, recon.Group)]
    assert flow.sides[0][1].id is None


def test_the_last_feed_may_be_several_of_different_layouts(tmp_path):
    deliver(tmp_path, ledger=ORDERS, processor=CHARGES, bank=CREDITS.rename({"reference": "text"}))
    ledger("b2 P2 25 2").rename({"reference": "text", "amount": "sum"}).write_csv(tmp_path / "other.csv")
    text = JOB.replace("[feeds.bank]", '[[feeds.bank]]\npath = "other.csv"\namount = "sum"\n[[feeds.bank]]')
    text = text.replace('target = "bank"', 'target = { feed = "bank", reference = "text" }')
    (tmp_path / "job.toml").write_text(text + '[output]\npath = "out"')
    stages = recon.Job.load(tmp_path / "job.toml").run().stages
    assert [(it["reached"], it["rows"]) for it in stages] == [("ledger", 1), ("bank", 4)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('target = "bank"', 'target = "bnak"', "there is no feed 'bnak'. Did you mean 'bank'"),
        ('{ feed = "processor", reference = "payout" }', '"ledger"', "the leg before it ends at 'processor'"),
        ('target = "bank"', 'target = "ledger"', "come to the feed 'ledger' twice"),
        ("[feeds.bank]", '[feeds.cash]\npath = "x"\n[feeds.bank]', "No leg uses the feed 'cash'"),
        ('"paid_out"', '"Captured"', "Two legs are named"),
        ('"paid_out"', '"../up"', "A leg cannot be named '../up'"),
        ('name = "paid_out"', "", r"\[\[legs\]\] number 2 needs the key 'name'"),
        ('reference = "payout"', 'refrence = "payout"', "unknown key 'refrence'. Did you mean 'reference'"),
        ('reference = "payout"', 'path = "other.csv"', "source has an unknown key 'path'"),
        ('reference = "payout"', 'sheet = "Payouts"', "is read once, so its legs cannot differ in sheet"),
        ('reference = "payout"', 'reference = "batch"', "Leg 'paid_out': The source .* has no column 'batch'"),
        ('feed = "processor", reference = "payout"', "sign = -1", "source must be the name of a feed"),
        ("[feeds.processor]", "[[feeds.processor]]", "lies between two legs, so it cannot be several feeds"),
        ("[feeds.bank]", "[target]", "but not both"),
    ],
)
def test_a_wrong_job_file_is_refused(tmp_path, old, new, message):
    deliver(tmp_path, ledger=ORDERS, processor=CHARGES, bank=CREDITS)
    (tmp_path / "job.toml").write_text(JOB.replace(old, new) + '[output]\npath = "out"')
    with pytest.raises(ReconError, match=message):
        recon.Job.load(tmp_path / "job.toml").run()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_an_overcharged_fee_is_a_case_with_its_amount(tmp_path, memory_limit):
    flow = make_flow(
        ledger("o1 A 100 0", "o2 B 100 0", "o3 C 5 0"),
        settlement("c1 A 98 0 P", "c2 B 95 0 P"),
        ledger("b P 193 0"),
        rules=[recon.Pair(fee=recon.Fee(percent=2))],
    )
    result, store = recon.follow(flow, memory_limit=memory_limit), recon.FlowStore(tmp_path / "state")
    result.write_parquet(tmp_path / "out")
    store.add(flow, as_of="2026-04-01", memory_limit=memory_limit)
    written = pl.scan_parquet(tmp_path / "out/captured/cases.parquet")
    for cases in (result.legs["captured"].cases, store.legs["captured"].cases, written):
        rows = cases.select("references", "difference", "overcharge").sort("references").collect().rows()
        assert rows == [("B", -5, 3), ("C", -5, None)]


def test_a_filter_that_leaves_out_every_row_is_named_as_the_cause(tmp_path):
    path = write_job(tmp_path, '[output]\npath = "out"\n')
    path.write_text(path.read_text().replace('"payout" }', '"payout", filter = "amount IS NULL" }'))
    deliver(tmp_path, ledger=ORDERS, processor=CHARGES, bank=CREDITS)
    [alert] = recon.Job.load(path).run().alerts
    assert alert["message"].endswith("has no rows. The source's filter left out every row, 5 in all. Check it.")


def test_a_case_that_does_not_exist_is_said_not_to():
    with pytest.raises(ReconError, match="There is no case 99"):
        recon.explain(recon.follow(make_flow(ORDERS, CHARGES, CREDITS)), "paid_out#99")
