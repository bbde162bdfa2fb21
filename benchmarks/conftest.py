"""Adds to pytest-benchmark's table: cost per 1,000 rows, its growth, and the ratio to the faster peer."""

from collections import defaultdict

import pytest

SIZES = (10_000, 100_000, 1_000_000)
_medians = defaultdict(dict)


@pytest.fixture
def timed(benchmark):
    """Times `call` with 3 warm-ups and 15 rounds. `setup` runs before each, off the clock, and gives its arguments.

    The plain-Python reference takes too long for that, and runs once.
    """

    def run(work, who, size, rows, call, setup=None, rounds=15):
        benchmark.group = f"{work} {size:,}"
        prepare = setup and (lambda: ((setup(),), {}))
        rounds, warmups = (1, 0) if who == "reference" else (rounds, 3)
        result = benchmark.pedantic(call, setup=prepare, rounds=rounds, warmup_rounds=warmups)
        if benchmark.stats:
            _medians[work, who][size] = benchmark.stats.stats.median, rows
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("per 1,000 rows (growth from the size before; ratio to the faster peer)")
    for (work, who), by_size in _medians.items():
        cells, before = [], None
        for size, (seconds, rows) in sorted(by_size.items()):
            cost = seconds / rows * 1e9
            peers = [_medians.get((work, peer), {}).get(size) for peer in ("duckdb", "polars")]
            notes = [f"x{cost / before:.2f}"] if before else []
            if who == "recon" and all(peers):
                notes.append(f"{min(peers)[0] / seconds:.2f}x the peer")
            cells.append(f"{size:>9,}: {cost:8.1f} µs {'(' + '; '.join(notes) + ')' if notes else '':26}")
            before = cost
        terminalreporter.line(f"{work:12}{who:22}{''.join(cells)}".rstrip())
