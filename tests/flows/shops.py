"""Small flows written as text, random ones, and the trace in plain Python."""

import random

import polars as pl

import recon
from tests.ledgers import ledger

AS_TARGET = {"feed": "processor", "reference": "order"}
AS_SOURCE = {"feed": "processor", "reference": "payout"}
JOB = """
[feeds.ledger]
path = "ledger/*.csv"
[feeds.processor]
path = "processor/*.csv"
[feeds.bank]
path = "bank/*.csv"

[[legs]]
name = "captured"
source = "ledger"
target = { feed = "processor", reference = "order" }

[[legs]]
name = "paid_out"
source = { feed = "processor", reference = "payout" }
target = "bank"
"""


def settlement(*lines):
    """Each line is `id order amount day payout`, and `_` is no order or no payout."""
    cut = [line.rsplit(maxsplit=1) for line in lines]
    payouts = pl.Series("payout", [None if payout == "_" else payout for _, payout in cut], pl.String)
    return ledger(*(line for line, _ in cut)).rename({"reference": "order"}).with_columns(payouts)


def make_flow(orders, charges, credits, target=None, source=None, **options):
    legs = [
        recon.FlowLeg("captured", "ledger", AS_TARGET | (target or {}), **options),
        recon.FlowLeg("paid_out", AS_SOURCE | (source or {}), "bank", **options),
    ]
    return recon.Flow({"ledger": orders, "processor": charges, "bank": credits}, legs)


def deliver(folder, name="1", **feeds):
    for feed in ("ledger", "processor", "bank"):
        (folder / feed).mkdir(parents=True, exist_ok=True)
        if feed in feeds:
            feeds[feed].write_csv(folder / feed / f"{name}.csv")


def write_job(folder, more):
    deliver(folder)
    (folder / "job.toml").write_text(JOB + more)
    return folder / "job.toml"


def places(trace, *columns):
    """Where each row of the first feed stands, by its id."""
    rows = trace.lazy().select("id", *(columns or ("reached", "stopped_at", "status"))).collect().rows()
    assert len(rows) == len({row[0] for row in rows})
    return {id: tuple(rest) for id, *rest in rows}


def random_shop(seed, size=60):
    """Orders that are paid whole, in parts, short or never, in payouts that are paid, short, lost or not yet made."""
    rng = random.Random(seed)
    orders, charges, payouts = [], [], {}
    for number in range(size):
        amount, day = rng.randint(2, 9) * 10, rng.randint(0, 2)
        orders.append(f"o{number} A{number} {amount} {day}")
        for part in rng.choice([[amount]] * 5 + [[amount - 10, 10], [amount - 1], []]):
            payout = rng.choice([*(f"P{n}" for n in range(size // 6)), "_"])
            charges.append(f"c{len(charges)} A{number} {part} {day} {payout}")
            payouts[payout] = payouts.get(payout, 0) + part
    paid = {name: total - rng.choice([0, 0, 0, 1]) for name, total in payouts.items() if rng.random() < 0.8}
    credits = [f"b{name} {name} {total} 3" for name, total in paid.items() if name != "_"]
    for lines in (orders, charges):
        rng.shuffle(lines)
    return ledger(*orders), settlement(*charges), ledger(*credits)


def reference_trace(feeds, legs):
    """For each id of the first feed, where it stands, from legs that were reconciled apart."""
    tables = [(leg.matches.collect().to_dicts(), leg.exceptions.collect().to_dicts()) for leg in legs.values()]

    def follow(number, id):
        if number == len(legs):
            return [(number, None, None)]
        matches, exceptions = tables[number]
        case = next((row for row in exceptions if (row["side"], row["id"]) == ("source", id)), None)
        match = next((row["match_id"] for row in matches if (row["side"], row["id"]) == ("source", id)), None)
        if match is None:
            return [(number, case and case["case_id"], case and case["case_type"])]
        partners = [row["id"] for row in matches if (row["side"], row["match_id"]) == ("target", match)]
        return [place for partner in partners for place in follow(number + 1, partner)]

    trace = {}
    for id in [row["id"] for rows in tables[0] for row in rows if row["side"] == "source"]:
        number, case_id, case_type = min(follow(0, id), key=lambda it: (it[0], it[1] is None, it[1]))
        trace[id] = (feeds[number], [*legs, None][number], case_id, case_type)
    return trace
