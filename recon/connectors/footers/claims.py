"""Works out what a line of totals claims, and finds the sums to set its figures against."""

import re
from collections.abc import Collection, Iterator

from recon.connectors.footers.outline import Line
from recon.connectors.footers.surroundings import Surroundings, reads_as_payment
from recon.connectors.footers.tally import Figure, Match, Tally, says
from recon.connectors.footers.traits import COUNT, CREDITS, DEBITS

_WHOLE_NUMBER = re.compile(r"[0-9]{1,7}")


def list_figures(file: Surroundings, tally: Tally, line: Line, proof: Match | None) -> list[Figure]:
    """List the totals and the count that a line states. `proof` is a sum that one of them is known to equal."""
    counts = _list_counts(file, tally, line)
    is_only_count = counts and len(file.money(line)) == 1 and not says(line, "[0-9]")
    is_only_count = is_only_count and (says(line, COUNT) or _is_trailer(file, line))
    totals = [] if is_only_count and proof is None else list(_pair_totals(file, tally, line, counts))
    figures = []
    for value, match in totals:
        has_other_sign = match.value * value < 0 and (abs(match.value) == abs(value) or match.figure == "debits")
        found = -match.value if has_other_sign else match.value
        figures.append(Figure(line.position, "total", value, found, match.currency, 0, 0))
    if not counts:
        return figures
    proof = proof or next((match for _, match in totals), None)
    sums = [it for it in tally.list_matches(line) if it.figure == "count"]
    sums = [it for it in sums if proof and (it.currency, it.section) == (proof.currency, proof.section)] or sums
    if count := next((it for it in sums if it.value in counts), None):
        figures.append(Figure(line.position, "count", count.value, count.value, count.currency, 0, 0))
    elif len(counts) == 1 and not says(line, f"{CREDITS}|{DEBITS}"):
        figures.append(Figure(line.position, "count", counts[0], sums[-1].value, sums[-1].currency, 0, 0))
    return figures


def _pair_totals(file: Surroundings, tally: Tally, line: Line, counts: list[int]) -> Iterator[tuple[int, Match]]:
    """Pair each total with the sum that it equals, or else with the nearest.

    A figure under another heading, such as the fees, that equals nothing is the total of a column that is not read.
    """
    own, is_trailer = file.own_figures(line), file.is_trailer(line)
    money = {n: it for n, it in file.money(line).items() if n in own or line.cells[n] not in map(str, counts)}
    is_alone = len(money) == 1 and (line.position < 0 or is_trailer or sum(map(bool, line.cells)) == 2)
    for cell, value in money.items():
        match = find_match(file, tally, line, cell, value)
        may_be_cents = match is None and _is_trailer(file, line) and line.cells[cell].lstrip("+-").isdigit()
        if may_be_cents and not value % 100 and (match := find_match(file, tally, line, cell, value // 100)):
            value //= 100
        if match is None and (cell in own or (is_alone and (is_trailer or file.is_free_cell(line, cell)))):
            match = tally.find_nearest(line, _list_claims(file, line, cell), value)
        if match is not None and (value or cell in own):
            yield value, match


def _list_claims(file: Surroundings, line: Line, cell: int) -> Collection[str]:
    """List the figures that a cell may be stating."""
    traits = file.traits
    side = "debits" if line.sums.debits else "credits"
    if line.position >= 0 and traits.credits + traits.debits and cell in traits.amounts and traits.knows_signs:
        side = "debits" if cell in traits.debits else "credits"
        return (side,) if len(file.own_figures(line)) > 1 else (side, "total")
    if reads_as_payment(line):
        return ("total", side) if traits.knows_signs else ("column",)
    if says(line, CREDITS) != says(line, DEBITS):
        return ("credits",) if says(line, CREDITS) else ("debits",)
    is_only_total = line.is_whole_label and file.labels[line.label] == 1 and len(file.money(line)) == 1
    is_only_total &= not file.is_beside_total(line)
    if is_only_total and not any(line.cells[n] for n in traits.directions if line.position >= 0):
        return ("total", "column", "turnover")
    return ("total", "column", "turnover", "credits", "debits")


def find_match(file: Surroundings, tally: Tally, line: Line, cell: int, value: int) -> Match | None:
    """Find rows that add up to the figure in one of a line's cells."""
    figures = _list_claims(file, line, cell)
    # A payout of the whole sum has the other sign. Only a line that is no payment by its looks may drop the sign.
    must_agree = reads_as_payment(line)
    for match in tally.list_matches(line):
        if must_agree and match.section < tally.last_balance_section:
            continue
        if match.figure in figures and abs(match.value) == abs(value):
            own = abs(value) if match.figure in ("credits", "debits") else tally.net(line.sums)
            if not must_agree or match.value == (value if match.figure == "column" else own):
                return match
    return None


def _is_trailer(file: Surroundings, line: Line) -> bool:
    return file.is_trailer(line) or says(line, "trailer")


def _list_counts(file: Surroundings, tally: Tally, line: Line) -> list[int]:
    """List the whole numbers on a line that may count its rows."""
    if line.label and (in_label := re.findall(rf"(?i)([0-9]+) (?:{COUNT})", line.label)):
        return [int(in_label[0])]
    is_count, is_trailer = says(line, COUNT), _is_trailer(file, line)
    if line.is_dated and not is_trailer:
        return []
    if is_count and len(line.figures) == 1:
        cells = (re.sub(r"[., ](?=[0-9]{3})", "", line.cells[n]) for n in line.figures)
        return [int(cell) for cell in cells if _WHOLE_NUMBER.fullmatch(cell)]
    may_count = is_trailer or len(line.figures) > 1
    cells_beside = (n for n in line.figures if may_count and n not in file.amount_cells(line))
    return [
        int(line.cells[n])
        for n in cells_beside
        if (n > 0 if is_trailer else file.is_free_cell(line, n))
        and _WHOLE_NUMBER.fullmatch(line.cells[n])
        and not find_match(file, tally, line, n, line.figures[n])
    ]
