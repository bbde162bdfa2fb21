"""Books without a shared reference whose true pairs are known, and the accuracy of the narrative preset on them.

Each seed draws a firm with habits of its own: every field of `Firm` is drawn independently of the others.

    python -m benchmarks.labelled            # precision and recall for each firm, and the calibration table
    python -m benchmarks.labelled 100 140    # the same for the seeds 100 to 139
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import polars as pl

import recon

FIRST_DAY = date(2026, 1, 5)
SCORE_BANDS = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99, 0.999]
SYLLABLES = [a + b + c for a in "bcdfghklmnprstvw" for b in "aeiou" for c in ("", "n", "r", "l", "st")]
TRADES = ["Logistics", "Foods", "Systems", "Trading", "Partners", "Energy", "Media", "Holdings", "Supply", "Dental"]
PURPOSES = ["Service fee", "Monthly rent", "Hardware order", "Consulting", "Subscription", "Freight", "Repairs"]
CHANNELS = ["SEPA CREDIT", "ACH", "WIRE IN", "TRF", "Faster payment", "OVERBOEKING", "E-BANKING"]
BANK_ONLY = ["SERVICE CHARGE", "INTEREST", "ACCOUNT FEE", "SWEEP"]


@dataclass(frozen=True)
class Firm:
    """The habits behind one pair of books. Shares are of payments."""

    payments: int
    days: int
    payments_per_party: float
    lag: int  # The usual one, in days.
    lag_spread: float
    early: float  # The share that the bank has first.
    skips_weekends: bool
    amount_spread: float
    round_amounts: float
    fixed_prices: float  # The share of parties that always pay one amount.
    money_out: float
    digits: int
    serial_numbers: bool
    cites: float
    slips: float
    names: float
    name_length: int
    mangled_names: float
    trace_numbers: float
    cheques: float
    deductions: float
    deduction: str
    part_payments: float
    batches: float
    credit_notes: float
    unpaid: float
    unbooked: float
    decoys: float  # Of the unpaid rows, the share that has another party's payment of its amount beside it.
    currencies: int

    @classmethod
    def draw(cls, seed: int, payments: int | None = None) -> "Firm":
        pick = random.Random(seed).choice
        drawn_payments = pick([60, 200, 500, 1000])
        lag = pick([0, 1, 2, 5, 14, 30, 45])
        return cls(
            payments=payments or drawn_payments,
            days=pick([30, 90, 365]),
            payments_per_party=pick([1, 4, 15, 40]),
            lag=lag,
            lag_spread=pick([0.1, 0.3, 0.6]) * (lag + 2),
            early=pick([0, 0, 0.1]),
            skips_weekends=pick([False, True]),
            amount_spread=pick([0.7, 1.2, 1.8]),
            round_amounts=pick([0, 0.1, 0.3]),
            fixed_prices=pick([0, 0, 0.1]),
            money_out=pick([0, 0.5]),
            digits=pick([4, 5, 6, 10]),
            serial_numbers=pick([True, True, False]),
            cites=pick([0, 0.3, 0.7, 0.95]),
            slips=pick([0, 0.03, 0.15]),
            names=pick([0.6, 0.9, 1, 1]),
            name_length=pick([10, 18, 40]),
            mangled_names=pick([0, 0.1, 0.3]),
            trace_numbers=pick([0, 0.5, 1]),
            cheques=pick([0, 0, 0.2]),
            deductions=pick([0, 0.04, 0.15]),
            deduction=pick(["fee", "discount", "card", "cents", "dispute"]),
            part_payments=pick([0, 0.02, 0.08]),
            batches=pick([0, 0.03, 0.12]),
            credit_notes=pick([0, 0.3]),
            unpaid=pick([0.01, 0.05, 0.25]),
            unbooked=pick([0.01, 0.05]),
            decoys=pick([0, 0.2]),
            currencies=pick([1, 1, 3]),
        )


@dataclass(frozen=True)
class Party:
    name: str
    currency: str
    price: int | None
    size: float


class Bookkeeper:
    """Writes a firm's ledger and bank statement. Rows of one `event` belong together."""

    def __init__(self, firm: Firm, seed: int) -> None:
        self.firm, self.rng = firm, random.Random(seed)
        self.ledger, self.bank = [], []
        self.last_number, self.last_cheque = 10 ** (firm.digits - 1) + self.rng.randrange(500), 7000
        self.parties = [self.make_party() for _ in range(max(round(firm.payments / firm.payments_per_party), 5))]

    def happens(self, share):
        return self.rng.random() < share

    def make_party(self):
        rng = self.rng
        word = "".join(rng.choices(SYLLABLES, k=rng.choice([2, 3]))).title()
        name = f"{word} {rng.choice(TRADES)}{rng.choice([' Ltd', ' GmbH', ' Inc', ''])}"
        price = rng.randrange(20, 900) * 500 if self.happens(self.firm.fixed_prices) else None
        return Party(name, rng.choice(["EUR", "USD", "GBP"][: self.firm.currencies]), price, rng.gauss(11, 0.7))

    def make_cents(self, party):
        cents = max(int(self.rng.lognormvariate(party.size, self.firm.amount_spread)), 500)
        return party.price or (max(round(cents, -3), 1000) if self.happens(self.firm.round_amounts) else cents)

    def make_number(self):
        self.last_number += 1
        lowest = 10 ** (self.firm.digits - 1)
        is_serial = self.firm.serial_numbers or self.firm.digits < 6
        return str(self.last_number if is_serial else self.rng.randrange(lowest, 10 * lowest))

    def make_lag(self):
        lag = abs(round(self.rng.gauss(self.firm.lag, self.firm.lag_spread)))
        return -self.rng.randrange(1, 4) if self.happens(self.firm.early) else lag + self.happens(0.01) * 20

    def misspell(self, text, alphabet):
        at = self.rng.randrange(len(text) - 1)
        before, one, other, after = text[:at], text[at], text[at + 1], text[at + 2 :]
        return before + self.rng.choice([other + one, one, one + self.rng.choice(alphabet)]) + after

    def write_text(self, party, numbers):
        firm, rng, name = self.firm, self.rng, party.name.upper()
        if self.happens(firm.mangled_names):
            no_vowels = " ".join(word[0] + "".join(c for c in word[1:] if c not in "AEIOU") for word in name.split())
            turned = " ".join(reversed(name.split()))
            name = rng.choice([name.replace(" ", ""), no_vowels, turned, self.misspell(name, "AEKLRST")])
        parts = [rng.choice(CHANNELS), name[: firm.name_length] if self.happens(firm.names) else ""]
        if self.happens(firm.cites):
            cited = [self.misspell(it, "0123456789") if self.happens(firm.slips) else it for it in numbers]
            parts.append(rng.choice(["INV ", "INV-", "", "Ref "]) + ", ".join(cited))
        if self.happens(firm.trace_numbers):
            parts.append(f"TRN{rng.randrange(10**8):08}")
        return " ".join(parts)

    def deduct(self, cents):
        rng, size = self.rng, abs(cents)
        deduction = {
            "fee": rng.choice([1500, 2500]),
            "discount": round(size * 0.02),
            "card": round(size * 0.029) + 30,
            "cents": rng.randrange(1, 100),
            "dispute": round(size * rng.uniform(0.01, 0.2)),
        }[self.firm.deduction]
        return cents - min(deduction, size // 2) * (1 if cents > 0 else -1)

    def book(self, event, party, cents, day, reference):
        text = f"{party.name} - {self.rng.choice(PURPOSES)}"
        self.ledger.append((event, reference, cents, party.currency, FIRST_DAY + timedelta(day), text))

    def pay(self, event, party, cents, day, text):
        when = FIRST_DAY + timedelta(day)
        if self.firm.skips_weekends and when.weekday() > 4:
            when += timedelta(7 - when.weekday())
        self.bank.append((event, None, cents, party.currency, when, text))

    def write_cheque(self, event, party, day):
        cents, self.last_cheque = -self.make_cents(party), self.last_cheque + 2
        self.book(event, party, cents, day, f"CHQ-{self.last_cheque}")
        if not self.happens(self.firm.unpaid):
            self.pay(event, party, cents, day + self.rng.randrange(2, 25), f"CHEQUE {self.last_cheque:06}")
        elif self.happens(self.firm.decoys):
            self.pay(-event, party, cents, day + self.rng.randrange(2, 25), f"CHEQUE {self.last_cheque + 1:06}")

    def write_invoices(self, event, party, day):
        firm, rng, sign = self.firm, self.rng, -1 if self.happens(self.firm.money_out) else 1
        amounts = [
            sign * self.make_cents(party) for _ in range(rng.randrange(2, 7) if self.happens(firm.batches) else 1)
        ]
        if len(amounts) > 1 and self.happens(firm.credit_notes):
            amounts.append(-round(amounts[0] * rng.uniform(0.1, 0.5)))
        numbers = [self.make_number() for _ in amounts]
        for place, (cents, number) in enumerate(zip(amounts, numbers, strict=True)):
            self.book(event, party, cents, day - (place and rng.randrange(3 + firm.lag // 2)), f"INV-{number}")

        total, day = sum(amounts), day + self.make_lag()
        if self.happens(firm.unpaid):
            if self.happens(firm.decoys):
                other = rng.choice([it for it in self.parties if it is not party])
                self.pay(-event, party, total, day, f"{rng.choice(CHANNELS)} {other.name.upper()}")
        elif len(amounts) == 1 and self.happens(firm.part_payments):
            first = round(total * rng.choice([0.5, rng.uniform(0.2, 0.8)]))
            self.pay(event, party, first, day, self.write_text(party, numbers))
            self.pay(event, party, total - first, day + rng.randrange(3 + firm.lag), self.write_text(party, numbers))
        else:
            paid = self.deduct(total) if self.happens(firm.deductions) else total
            self.pay(event, party, paid, day, self.write_text(party, numbers))

    def write_books(self):
        firm, rng = self.firm, self.rng
        for event, day in enumerate(sorted(rng.randrange(firm.days) for _ in range(firm.payments)), 1):
            party = (
                self.parties[event % len(self.parties)] if firm.payments_per_party == 1 else rng.choice(self.parties)
            )
            (self.write_cheque if self.happens(firm.cheques) else self.write_invoices)(event, party, day)
            if self.happens(firm.unbooked):
                cents = rng.choice([-1500, -rng.randrange(100, 9000), self.make_cents(party) + 7])
                self.pay(0, party, cents, day, rng.choice(BANK_ONLY))


def labelled_books(seed: int, payments: int | None = None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a ledger and a bank statement. A source row and a target row belong together if their `event` is equal."""
    keeper = Bookkeeper(Firm.draw(seed, payments), seed)
    keeper.write_books()

    def to_frame(rows):
        keeper.rng.shuffle(rows)
        rows = [(id, event, ref, Decimal(cents) / 100, *rest) for id, (event, ref, cents, *rest) in enumerate(rows)]
        schema = {"id": pl.Int64, "event": pl.Int64, "reference": pl.String, "amount": pl.Decimal(18, 2)}
        schema |= {"currency": pl.String, "date": pl.Date, "description": pl.String}
        return pl.DataFrame(rows, schema, orient="row")

    return to_frame(keeper.ledger), to_frame(keeper.bank)


def list_pairs(table: pl.LazyFrame, group: str) -> set[tuple[int, int]]:
    """List the ids of each source row and target row that are in one match, or in one case."""
    source, target = (table.filter(side=side).select(group, "id") for side in ("source", "target"))
    return set(source.join(target, on=group).drop(group).collect().rows())


def list_true_pairs(books) -> set[tuple[int, int]]:
    return set(books[0].join(books[1], on="event").select("id", "id_right").rows())


def count_pairs(books, result) -> Counter:
    truth, matched = list_true_pairs(books), list_pairs(result.matches, "match_id")
    found = matched | list_pairs(result.exceptions, "case_id")
    counts = {
        "true": truth,
        "found": found,
        "right": found & truth,
        "matched": matched,
        "matched_right": matched & truth,
    }
    return Counter({name: len(pairs) for name, pairs in counts.items()})


def describe(counts: Counter) -> str:
    precision, recall = counts["right"] / max(counts["found"], 1), counts["right"] / counts["true"]
    of_matches = counts["matched_right"] / max(counts["matched"], 1)
    return f"precision {precision:.2%}, recall {recall:.2%}, precision of matches {of_matches:.2%}"


def judge_scores(books) -> pl.DataFrame:
    """Return the `score` of each source row's likeliest partner, were no rule run, and whether it `is_right`."""
    best = recon.suggest(recon.reconcile(*books, rules=[]), top=1).filter(side="source").collect()
    truth = list_true_pairs(books)
    return best.select("score", is_right=pl.Series([pair in truth for pair in best["id", "candidate_id"].rows()]))


def calibrate(judged: pl.DataFrame) -> pl.DataFrame:
    """For each band of scores, hold the mean score against the share of pairs that are right."""
    band = pl.lit(pl.Series(SCORE_BANDS)).gather(
        pl.lit(pl.Series(SCORE_BANDS)).search_sorted(pl.col("score"), "right") - 1
    )
    bands = judged.with_columns(score_from=band).group_by("score_from")
    return bands.agg(pairs=pl.len(), mean_score=pl.mean("score"), right=pl.mean("is_right")).sort("score_from")


def count_suggestions(books, result) -> Counter:
    """Count the open rows that have an open true partner, and those for which one is among the top three."""
    is_open = set(result.exceptions.select("side", "id").collect().rows())
    truth = {(one, other) for one, other in list_true_pairs(books) if {("source", one), ("target", other)} <= is_open}
    wanted = {("source", one, other) for one, other in truth} | {("target", other, one) for one, other in truth}
    hits = wanted & set(recon.suggest(result).select("side", "id", "candidate_id").collect().rows())
    return Counter(open=len({row[:2] for row in wanted}), suggested=len({row[:2] for row in hits}))


def main(first: int = 0, last: int = 40) -> None:
    pooled, judged = Counter(), []
    for seed in range(first, last):
        books = labelled_books(seed)
        result = recon.reconcile(*books, rules="narrative")
        counts = count_pairs(books, result) + count_suggestions(books, result)
        print(f"firm {seed}, {counts['true']} pairs: {describe(counts)}")
        pooled += counts
        judged.append(judge_scores(books))
    print(f"pooled, {pooled['true']} pairs: {describe(pooled)}")
    print(f"A true partner is in the top three for {pooled['suggested'] / pooled['open']:.1%} of the open rows.")
    print(calibrate(pl.concat(judged)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
