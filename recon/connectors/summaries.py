"""Decides which lines of a file's outline are rows, and what the others state.

A line is a total or a balance when the figures show that it is. The first row of this table that fits decides.

| The line                                                        | Example                    | Is                    |
| --------------------------------------------------------------- | -------------------------- | --------------------- |
| has an id, or an amount that moves the running balance          | `02.03.,Total,9.00,99.00`  | a row                 |
| adds up rows above it, or all rows below it                     | `,Kokku,100.00`            | a total               |
| is an earlier balance plus the rows since, or the running one   | `31.03.,Lõppsaldo,94.00`   | a balance             |
| is labelled as one of those, and is not shaped like a payment   | `Total,,155.00`            | one to be checked     |
| has a label or no date, and an amount                           | `02.03.,Daily total,9.00`  | in doubt, so rejected |
| has a date, or looks like a damaged payment                     | `02.03.,Rent,`             | a row                 |
| is anything else                                                | `Printed by Ann`           | a remark              |

A payment may equal the sum of others by chance. So a line with a date and no label needs more evidence: see `_weigh`.
"""

import dataclasses
import enum
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from recon.connectors.line_signs import AVAILABLE, BALANCE, COUNT, CREDITS, DEBITS, TOTAL, LineSigns
from recon.connectors.outline import LAST_LINES, Line, Outline, Stretch, Sums
from recon.connectors.tally import Balance, Figure, Match, Tally, says

_MIN_EVIDENCE = 5  # With one point less a line is in doubt, and with fewer still it is a payment.
_MAX_CANDIDATES = 20  # So many of a file's first figures without a label may turn out to be balances.
_TRAILER = re.compile(r"(?i)T|TR|TRL|TRLR|FT|[SRF]F|EOF|9+")  # What files of typed records call their last ones.
_HEADER = re.compile(r"(?i)H|HD|HDR|HEADER|[SRF]H")
_WHOLE_NUMBER = re.compile(r"[0-9]{1,7}")


class Verdict(enum.Enum):
    ROW = enum.auto()
    IN_DOUBT = enum.auto()
    SKIP = enum.auto()


def judge_file(outline: Outline, signs: LineSigns, day_totals: Collection[str] = ()) -> "Reading":
    """Read a file's outline. `day_totals` are the texts of lines that `find_day_totals` has found to be such."""
    file = _File(outline, signs, day_totals)
    first = file.first_line
    if first is not None and file.may_be_balance(first):
        reading = file.read({first.position: Verdict.SKIP})
        if (verdict := reading.judge_first_line(first)) != Verdict.ROW:
            return reading if verdict == Verdict.SKIP else file.read({first.position: verdict})
    return file.read({})


def find_day_totals(outline: Outline) -> set[str]:
    """Find the texts of lines that add up their day on most of a file's days. Chance would not do that."""
    hits = defaultdict(list)
    for line in outline.entries:
        if isinstance(line, Line) and line.rows_of_day and not line.label:
            hits[line.text].append(line.rows_of_day)
    return {text for text, rows in hits.items() if len(rows) > max(outline.days / 2, 1) and sum(rows) > len(rows) + 1}


class _File:
    """What is known of a file before any line is judged."""

    def __init__(self, outline: Outline, signs: LineSigns, day_totals: Collection[str]) -> None:
        self.outline, self.signs = outline, signs
        self.entries = [_label_as_total(it) if _is_among(it, day_totals) else it for it in outline.entries]
        self.lines = [it for it in self.entries if isinstance(it, Line)]
        self.usual_cells = [n for n, count in outline.filled.items() if count and 2 * count >= outline.rows]
        self.labels = Counter(line.label for line in self.lines)
        self._balance_lines = {it.position for it in self.lines if it.is_firm_label and says(it, BALANCE)}
        self.has_balances = len(self._balance_lines) > 1
        payments = [it for it in self.entries if isinstance(it, Stretch) or _reads_as_payment(it)]
        nothing = Sums.of_nothing(signs)
        self.whole = functools.reduce(Sums.plus, (it.sums for it in payments), nothing)
        self.first_line = payments[0] if len(payments) > 1 and isinstance(payments[0], Line) else None
        self.payments_after: dict[int, int] = {}  # By a line's position: how many payments stand below it.
        self.next_payment: dict[int, Line | Stretch | None] = {}
        count, following = 0, None
        for entry in reversed(self.entries):
            self.payments_after[entry.position], self.next_payment[entry.position] = count, following
            if isinstance(entry, Stretch) or _reads_as_payment(entry):
                count, following = count + entry.sums.rows, entry

    def lacks(self, line: Line) -> set[int]:
        """Return the cells that most payments fill, and the line does not."""
        return set(self.usual_cells) if line.position < 0 else {n for n in self.usual_cells if not line.cells[n]}

    def is_last(self, line: Line) -> bool:
        return self.payments_after[line.position] < LAST_LINES

    def is_beside_balance(self, line: Line) -> bool:
        """Whether the line above or below is labelled as a balance, as where one account ends and the next starts."""
        return not self._balance_lines.isdisjoint((line.position - 1, line.position + 1))

    def twin_of(self, line: Line) -> Line | None:
        """Find the next line up or down that is the same but for its direction, as two lines of turnover are."""
        for other in self.lines[-2 * LAST_LINES :] if self.lacks(line) else ():
            is_alike = abs(other.position - line.position) == 1 and other.text == line.text
            if is_alike and self.lacks(other) == self.lacks(line) and bool(other.sums.debits) != bool(line.sums.debits):
                return other
        return None

    def may_be_balance(self, first: Line) -> bool:
        return bool(self.lacks(first)) or any(_are_akin(first, it) for it in self.lines[-LAST_LINES:])

    def balance_of(self, entry: Line | Stretch | None) -> int | None:
        """Return the running balance on a line, or on the first row of a stretch."""
        if isinstance(entry, Line) and entry.position >= 0 and self.signs.balances:
            return entry.figures.get(self.signs.balances[0])
        return entry.first_balance if isinstance(entry, Stretch) else None

    def read(self, fixed: Mapping[int, Verdict]) -> "Reading":
        """Go through the file, and again where its end has shown something about the lines before."""
        reading = Reading(self, fixed, None)
        if reading.found_balances:
            fixed = {**fixed, **dict.fromkeys(reading.found_balances, Verdict.SKIP)}
            reading = Reading(self, fixed, None)
        if reading.evidence:
            # Lines that add up cannot be followed by one that has all the cells of a payment and does not.
            last_row = max((it.position for it in reading.rows if not self._is_hollow(it)), default=-1)
            weights = {at: weight for at, (weight, lacks) in reading.evidence.items() if at > last_row or lacks > 1}
            weight = sum(weights.values())
            fixed = dict(fixed) | {at: Verdict.ROW for at in reading.evidence if at not in weights}
            if weight < _MIN_EVIDENCE:
                fixed |= dict.fromkeys(weights, Verdict.IN_DOUBT if weight == _MIN_EVIDENCE - 1 else Verdict.ROW)
            else:  # The like lines that do not add up are in doubt, unless they move the running balance.
                after = (it for it in self.lines if it.position > min(weights) - LAST_LINES and _reads_as_payment(it))
                texts = {it.text for it in self.lines if it.position in weights}
                alike = (it for it in after if self.lacks(it) and (it.text in texts or it.position > min(weights)))
                fixed |= {it.position: Verdict.IN_DOUBT for it in alike if it.position in reading.unexplained}
            if weight < _MIN_EVIDENCE or any(reading.verdicts[at] != verdict for at, verdict in fixed.items()):
                reading = Reading(self, fixed, None, may_guess=weight >= _MIN_EVIDENCE)
        return Reading(self, fixed, reading.tally, bool(reading.evidence)) if reading.has_totals_on_top else reading

    def _is_hollow(self, entry: Line | Stretch) -> bool:
        return isinstance(entry, Line) and bool(self.lacks(entry))


class Reading:
    """One pass through a file's outline, from the top."""

    def __init__(self, file: _File, fixed: Mapping[int, Verdict], whole: Tally | None, may_guess: bool = True) -> None:
        """`fixed` are verdicts already reached. `whole` is an earlier pass's tally, for totals above the rows."""
        self._file, self._signs, self._whole, self._may_guess = file, file.signs, whole, may_guess
        self.tally = Tally(file.whole, file.signs.knows_signs)
        self.verdicts: dict[int, Verdict] = {}
        self.figures: list[Figure] = []
        self.rows: list[Line | Stretch] = []
        self.evidence: dict[int, tuple[int, int]] = {}  # For dated lines without a label: points, and cells lacked.
        self.unexplained: set[int] = set()
        self.found_balances: set[int] = set()  # Lines in doubt that a later one has shown to be balances.
        self.has_totals_on_top = False
        self.proofs = 0  # How many lines the arithmetic has borne out.
        self._balances: list[Balance] = []
        self._candidates: list[Balance] = []  # Figures without a label, which a later line may show to be balances.
        self._running: dict[str, int] = {}  # The running balance so far, by currency.
        for entry in file.entries:
            if isinstance(entry, Stretch):
                self._add_rows(entry, entry.last_balance)
                continue
            if fixed.get(entry.position) == Verdict.SKIP:
                self._note_balance(entry, self._amount(entry))
            verdict = self.verdicts[entry.position] = fixed.get(entry.position) or self._judge(entry)
            if verdict == Verdict.ROW:
                self._add_rows(entry, file.balance_of(entry))
            elif verdict == Verdict.IN_DOUBT:
                self.tally.add_row_in_doubt()
                if not entry.is_dated:
                    self._candidates.append(Balance(entry, self._amount(entry), dict(self.tally.sums)))
        if not self._balances and (pair := self.tally.find_ends(self._candidates[:_MAX_CANDIDATES])):
            self._balances = list(pair)
            self.found_balances = {it.line.position for it in pair if self.verdicts[it.line.position] != Verdict.SKIP}
        self.figures += self.tally.pair_balances(self._balances)

    def judge_first_line(self, first: Line) -> Verdict:
        """Say whether this pass, which took the first dated line for a balance, has shown that it is one.

        A last line that is the first plus all between is a closing balance, or else the total of a file whose first
        line is a payment. The two are balances if they are alike, or if other lines speak for that.
        """
        file, lacks = self._file, self._file.lacks(first)
        opening = next(it for it in self._balances if it.line is first)
        for closing in self._balances:
            moved = self.tally.net(self.tally.since(opening.above, self.tally.currency_of(first), closing.above))
            if closing.row > opening.row and abs(closing.value - opening.value) == abs(moved):
                has_totals = any(it.found == it.stated for it in self.figures)
                is_alike = _are_akin(first, closing.line) or (
                    closing.line.is_dated and file.lacks(closing.line) == lacks
                )
                if is_alike or has_totals or closing.rank:
                    return Verdict.SKIP
        if file.balance_of(first) is None and self._leads_to_next_balance(first, opening.value):
            if lacks - set(self._signs.balances):
                return Verdict.SKIP
            if lacks and file.outline.filled[self._signs.balances[0]] == file.outline.rows - 1:
                return Verdict.IN_DOUBT
        return Verdict.ROW

    def _add_rows(self, entry: Line | Stretch, balance: int | None) -> None:
        self.tally.add(entry.currency, entry.sums)
        self.rows.append(entry)
        if balance is not None:
            self._running[entry.currency] = self._running[""] = balance

    def _judge(self, line: Line) -> Verdict:
        if line.is_damaged or self._moves_balance(line):
            return Verdict.ROW
        if _reads_as_payment(line):
            return self._judge_unlabelled_payment(line)
        is_trailer = self._is_trailer(line)
        if not (self.tally.rows or line.is_priced) and _HEADER.fullmatch(line.cells[0]):
            return Verdict.SKIP
        if line.is_numbered and not is_trailer and (line.is_priced or not line.is_firm_label):
            return Verdict.ROW
        is_balance = says(line, BALANCE)
        if (not is_balance and self._prove_total(line)) or (not says(line, TOTAL) and self._prove_balance(line)):
            self.proofs += 1
            return Verdict.SKIP
        if (line.label or is_trailer) and self._take_at_its_word(line, is_balance):
            return Verdict.SKIP
        return self._judge_unexplained(line)

    def _judge_unlabelled_payment(self, line: Line) -> Verdict:
        """Such a line is a row, unless it is among the file's last and the figures show otherwise."""
        if self._may_guess and self._file.is_last(line) and self._amount(line):
            lacks = len(self._file.lacks(line))
            rows = self._prove_balance(line) or self._prove_total(line)
            if rows:
                has_twin = any(_are_akin(line, it.line) for it in self._balances[:1]) or self._file.twin_of(line)
                self.evidence[line.position] = self._weigh(line, rows, bonus=2 * bool(has_twin)), lacks
                self.proofs += 1
                return Verdict.SKIP
            if (twin := self._file.twin_of(line)) and twin.position in self.evidence:
                return Verdict.IN_DOUBT
        self.unexplained.add(line.position)
        return Verdict.ROW

    def _judge_unexplained(self, line: Line) -> Verdict:
        is_outside, amounts = self._is_outside(line), [line.cells[n] for n in self._amount_cells(line)]
        if line.is_priced and self._own_figures(line):
            if line.is_dated:  # It has a label, as a payment to Total or to New Balance does too.
                stands_out = is_outside or (line.is_firm_label and line.is_whole_label) or self._file.lacks(line)
                if is_outside and self.tally.rows > 1 and line.is_whole_label and says(line, TOTAL):
                    self._note_totals(line, self.tally, None)
                return Verdict.IN_DOUBT if stands_out else Verdict.ROW
            is_blank = not any(line.cells[n] for n in self._signs.dates)
            is_payment = is_blank and "date" in self._signs.options.computed_fields
            is_payment |= not line.label and not (is_outside and self._file.lacks(line))
            return Verdict.ROW if is_payment else Verdict.IN_DOUBT
        is_stamp = is_outside and sum(map(bool, line.cells)) == 1 and " " in "".join(line.cells)
        if (line.is_dated and not is_stamp) or (not is_outside and any(re.search(r"\w", it) for it in amounts)):
            return Verdict.ROW
        self._candidates += [Balance(line, it, dict(self.tally.sums)) for it in self._money(line).values()]
        return Verdict.SKIP

    # Arithmetic.

    def _moves_balance(self, line: Line) -> bool:
        own, amount = self._file.balance_of(line), abs(self._amount(line))
        above = self._running.get(line.currency)
        below = self._file.balance_of(self._file.next_payment[line.position])
        if own is None or not amount:
            return False
        moves_down = below is not None and abs(own - below) == amount and (own != above or not line.label)
        return moves_down or (above is not None and abs(own - above) == amount)

    def _leads_to_next_balance(self, line: Line, value: int) -> bool:
        """Whether the next row's running balance is this value, before or after that row."""
        row = self._file.next_payment[line.position]
        balance = self._file.balance_of(row)
        if row is None or balance is None:
            return False
        return abs(balance - value) in (0, abs(row.first_amount if isinstance(row, Stretch) else self._amount(row)))

    def _prove_total(self, line: Line) -> int:
        """If the line adds up rows, note its figures and return how many rows those are. Otherwise return 0."""
        tally, own = self._tally_for(line), self._own_figures(line)
        found = {n: self._find_match(tally, line, n, value) for n, value in (own or self._money(line)).items() if value}
        matches = [match for match in found.values() if match is not None]
        if not matches or (len(matches) < len(found) and own):
            return 0
        rows = min(match.rows for match in matches)
        if not self._is_beyond_chance(line, rows + 2 * (len(matches) - 1)):
            return 0
        self._note_totals(line, tally, matches[0])
        return rows

    def _is_beyond_chance(self, line: Line, rows: int) -> bool:
        """Whether a line that adds up so many rows is a total. One that reads as a payment is weighed later."""
        is_outside = self._is_outside(line)
        if line.label:
            return rows > 1 or is_outside or line.is_firm_label or not line.is_dated
        if line.is_dated:
            return rows > 1 or is_outside
        day = "".join(line.cells[n] for n in self._signs.dates if line.position >= 0)
        if not (line.text or re.search(r"\w", day)):  # It has nothing but figures.
            return rows > 1 or is_outside
        points = 1 + is_outside + (not line.text and bool(re.search(r"[^\W\d]", day)))
        points += 2 * bool(re.match(rf"(?:{TOTAL})\b", line.text or day.lower()))
        return self._weigh(line, rows, bonus=points) >= _MIN_EVIDENCE

    def _weigh(self, line: Line, rows: int, bonus: int) -> int:
        """Give points against chance: one for each row added up and each cell lacked, and up to two for odd figures.

        | The last line            | Below               | Rows | Lacks | Figures | Points | Is        |
        | ------------------------ | ------------------- | ---- | ----- | ------- | ------ | --------- |
        | `31.03.,Ann,Rent,60.00`  | 10.00, 20.00, 30.00 | 3    | 0     | 0       | 3      | a payment |
        | `31.03.,,Kokku,60.00`    | 10.00, 20.00, 30.00 | 3    | 1     | 0       | 4      | in doubt  |
        | `31.03.,,Kokku,61.75`    | 10.00, 20.00, 31.75 | 3    | 1     | 2       | 6      | a total   |

        A line that only repeats a row near it gets no points for rows or figures, since payments often do.
        """
        amount, lacks = self._amount(line) or max(line.figures.values(), default=0), min(len(self._file.lacks(line)), 2)
        near = [self._amount(it) for it in self.rows[-LAST_LINES:] if isinstance(it, Line)]
        if rows < 2 or amount in near:
            return lacks + bonus
        has_cents = rows > 2 and any(it % 10**self._signs.options.scale for it in near)
        odd_digits = 2 if has_cents else len(str(abs(amount)).rstrip("0")) - 2
        return rows + lacks + bonus + min(max(odd_digits, 0), 2)

    def _find_match(self, tally: Tally, line: Line, cell: int, value: int) -> Match | None:
        figures = self._list_claims(line, cell)
        # A payout of the whole sum has the other sign. Only a line that is no payment by its looks may drop the sign.
        must_agree = _reads_as_payment(line)
        for match in tally.list_matches(line):
            if must_agree and match.section < tally.last_balance_section:
                continue
            if match.figure in figures and abs(match.value) == abs(value):
                own = abs(value) if match.figure in ("credits", "debits") else tally.net(line.sums)
                if not must_agree or match.value == (value if match.figure == "column" else own):
                    return match
        return None

    def _list_claims(self, line: Line, cell: int) -> Collection[str]:
        """List the figures that a cell may be stating."""
        signs = self._signs
        side = "debits" if line.sums.debits else "credits"
        if line.position >= 0 and signs.credits + signs.debits and cell in signs.amounts and signs.knows_signs:
            side = "debits" if cell in signs.debits else "credits"
            return (side,) if len(self._own_figures(line)) > 1 else (side, "total")
        if _reads_as_payment(line):
            return ("total", side) if signs.knows_signs else ("column",)
        if says(line, CREDITS) != says(line, DEBITS):
            return ("credits",) if says(line, CREDITS) else ("debits",)
        is_only_total = line.is_whole_label and self._file.labels[line.label] == 1 and len(self._money(line)) == 1
        if is_only_total and not any(line.cells[n] for n in signs.directions if line.position >= 0):
            return ("total", "column", "turnover")
        return ("total", "column", "turnover", "credits", "debits")

    def _prove_balance(self, line: Line) -> int:
        """If the line's figure follows from an earlier balance, note it and return how many rows lie between."""
        running = self._running.get(line.currency)
        is_payment = _reads_as_payment(line)
        values = [self._amount(line)] if self._own_figures(line) else list(self._money(line).values())
        for value in values:
            for earlier in (*reversed(self._balances[-3:]), *self._balances[:1], *self._candidates[:_MAX_CANDIDATES]):
                if rows := self.tally.carries_to(earlier, line, value):
                    if not any(it is earlier for it in self._balances[:1] + self._balances[-3:]):
                        if self.verdicts.get(earlier.line.position) == Verdict.IN_DOUBT:
                            self.found_balances.add(earlier.line.position)
                        self._candidates.clear()
                        self._balances.append(earlier)
                        self._balances.sort(key=lambda it: it.row)
                    self._note_balance(line, value)
                    return rows + 1
            is_running = value == running and self._file.balance_of(line) in (None, running)
            if is_running or (not is_payment and self._leads_to_next_balance(line, value)):
                self._note_balance(line, value)
                return 3
        return 0

    # Lines that the arithmetic does not bear out.

    def _take_at_its_word(self, line: Line, is_balance: bool) -> bool:
        """Note the figures of a labelled line, so that they are checked, unless it may as well be a payment."""
        lacks = len(self._file.lacks(line))
        if line.is_priced and line.is_dated:
            has_twin = is_balance and self._file.has_balances
            is_sure = line.is_firm_label and (lacks or (line.is_whole_label and (has_twin or not is_balance)))
            is_placed = self._is_outside(line) or line.label == _DAY_TOTAL or self._file.is_beside_balance(line)
            if not (is_placed and (is_sure or lacks > 1)):
                return False
        elif line.is_priced and line.label and not (line.is_whole_label or lacks):
            return False
        tally, money = self._tally_for(line), self._money(line)
        if is_balance:
            own = self._amount(line) if self._own_figures(line) else self._file.balance_of(line)
            if (own is not None or len(money) == 1) and not says(line, AVAILABLE):
                self._note_balance(line, next(iter(money.values())) if own is None else own)
        elif line.is_whole_label or line.is_priced or not line.label:
            self._note_totals(line, tally, None)
        return True

    def _note_totals(self, line: Line, tally: Tally, proof: Match | None) -> None:
        """Note each figure of a line of totals. One that nothing equals is set against the nearest sum."""
        own, counts = self._own_figures(line), self._counts(line)
        money = self._money(line)
        if (
            proof is None
            and len(money) == 1
            and counts
            and says(line, COUNT)
            and not re.search("[0-9]", line.label or "")
        ):
            own, money = {}, {}
        # A figure under another heading, such as the fees, is the total of a column that the feed does not read.
        money = {n: it for n, it in money.items() if n in own or line.cells[n] not in map(str, counts)}
        is_trailer = self._is_trailer(line)
        is_alone = len(money) == 1 and (line.position < 0 or is_trailer or sum(map(bool, line.cells)) == 2)
        for cell, value in money.items():
            match = self._find_match(tally, line, cell, value)
            if match is None and (cell in own or (is_alone and (is_trailer or self._is_free_cell(line, cell)))):
                match = tally.find_nearest(line, self._list_claims(line, cell), value)
            if match is not None and (value or cell in own):
                proof = proof or match
                found = -match.value if match.value * value < 0 and abs(match.value) == abs(value) else match.value
                found = -found if value < 0 < found and match.figure == "debits" else found
                self.figures.append(Figure(line.position, "total", value, found, match.currency, 0, 0))
        sections = [it for it in tally.list_matches(line) if it.figure == "count"]
        sections = [
            it for it in sections if proof is None or (it.currency, it.section) == (proof.currency, proof.section)
        ] or sections
        match = next((it for it in sections if it.value in counts), None)
        if match is not None or (len(counts) == 1 and not says(line, f"{CREDITS}|{DEBITS}")):
            match = match or sections[-1]
            stated = match.value if match.value in counts else counts[0]
            self.figures.append(Figure(line.position, "count", stated, match.value, match.currency, 0, 0))
        if tally is self.tally:
            tally.start_section(None if proof is None else proof.section)

    def _note_balance(self, line: Line, value: int) -> None:
        self._balances.append(Balance(line, value, dict(self.tally.sums)))
        self.tally.note_balance(line)
        if self._signs.balances and line.label and not self.tally.rows:
            self._running[line.currency] = self._running[""] = value

    # What a line has, and where it stands.

    def _tally_for(self, line: Line) -> Tally:
        """A total above all the rows is of the whole file, which only a second pass can know."""
        if self.tally.rows or not self._file.payments_after[line.position] or _reads_as_payment(line):
            return self.tally
        self.has_totals_on_top = self._whole is None
        return self._whole or self.tally

    def _is_outside(self, line: Line) -> bool:
        return not self.tally.rows or not self._file.payments_after[line.position]

    def _is_trailer(self, line: Line) -> bool:
        is_last = self.tally.rows > 0 and not self._file.payments_after[line.position]
        may_be_id = 0 in self._signs.identifiers and (line.is_dated or line.cells[0].isdigit() or len(line.figures) < 2)
        return is_last and not may_be_id and bool(_TRAILER.fullmatch(line.cells[0]))

    def _amount_cells(self, line: Line) -> list[int]:
        return self._signs.amounts if line.position >= 0 else []

    def _own_figures(self, line: Line) -> dict[int, int]:
        """Return the figures in the line's amount cells."""
        return {n: line.figures[n] for n in self._amount_cells(line) if n in line.figures}

    def _amount(self, line: Line) -> int:
        has_sides = self._signs.knows_signs and (self._signs.directions or self._signs.credits or self._signs.debits)
        return self.tally.net(line.sums) if has_sides else int(line.sums.credits + line.sums.debits)

    def _money(self, line: Line) -> dict[int, int]:
        """Return the line's figures, wherever they stand, but for its date and its running balance."""
        if line.position < 0 or not (line.is_dated or line.is_priced):
            return line.figures
        left_out = (self._signs.dates if line.is_dated else []) + (self._signs.balances if line.is_priced else [])
        return {n: value for n, value in line.figures.items() if n not in left_out}

    def _is_free_cell(self, line: Line, cell: int) -> bool:
        """Whether a figure in this cell cannot be the total of the column above it."""
        signs = self._signs
        return line.position < 0 or cell in signs.dates + signs.identifiers + signs.descriptions + signs.currencies

    def _counts(self, line: Line) -> list[int]:
        """List the whole numbers on a line that may count its rows."""
        if line.label and (in_label := re.findall(rf"(?i)([0-9]+) (?:{COUNT})", line.label)):
            return [int(in_label[0])]
        is_count, is_trailer = says(line, COUNT), self._is_trailer(line) or says(line, "trailer")
        if line.is_dated and not is_trailer:
            return []
        if is_count and len(line.figures) == 1:
            cells = (re.sub(r"[., ](?=[0-9]{3})", "", line.cells[n]) for n in line.figures)
            return [int(cell) for cell in cells if _WHOLE_NUMBER.fullmatch(cell)]
        cells_beside = (n for n in line.figures if len(line.figures) > 1 and n not in self._amount_cells(line))
        return [
            int(line.cells[n])
            for n in cells_beside
            if (n > 0 if is_trailer else self._is_free_cell(line, n))
            and _WHOLE_NUMBER.fullmatch(line.cells[n])
            and not self._find_match(self._whole or self.tally, line, n, line.figures[n])
        ]


_DAY_TOTAL = "total of the day"


def _reads_as_payment(line: Line) -> bool:
    return line.is_dated and line.is_priced and not line.label


def _are_akin(one: Line, other: Line) -> bool:
    """Whether two texts differ but start or end alike, as those of an opening and a closing balance do."""
    ours, theirs = one.text.encode(), other.text.encode()
    return ours != theirs and len(ours) > 4 and (ours[:4] == theirs[:4] or ours[-4:] == theirs[-4:])


def _is_among(entry: Line | Stretch, texts: Collection[str]) -> bool:
    return isinstance(entry, Line) and _reads_as_payment(entry) and entry.text in texts


def _label_as_total(entry: Line | Stretch) -> Line:
    assert isinstance(entry, Line)
    return dataclasses.replace(entry, label=_DAY_TOTAL, is_whole_label=True, is_firm_label=True)
