"""Shows how far long work has got, as one line on a terminal:

    match ━━━━━━━━━━╸━━━━━━━━━━━━━━━━━━━ 35,000,000 of 100,000,000 rows, 0:42 left

The line is on standard error. It comes only once the work has lasted a while, and is gone when the work ends.
"""

import math
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from recon.display import escape_controls, format_count
from recon.stages import Stage, follow_stages

if TYPE_CHECKING:
    from rich.table import Table

_QUIET_FOR_S = 1.5
_REDRAW_AFTER_S = 0.2
_BAR_WIDTH = 24


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the stages of the block, if standard error is a terminal.

    Messages to standard error appear above the bar. Print to standard output only after the block.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    finished = threading.Event()
    with follow_stages() as under_way:
        drawing = threading.Thread(target=_draw, args=(under_way, finished), daemon=True)
        drawing.start()
        try:
            yield
        finally:
            finished.set()
            drawing.join()


def _draw(under_way: Sequence[Stage], finished: threading.Event) -> None:
    started_at = time.monotonic()
    if finished.wait(_QUIET_FOR_S):
        return
    from rich.console import Console  # Short work should not wait for this library.
    from rich.live import Live

    # Messages pass through this console, and must come out as they were written.
    console = Console(file=sys.stderr, soft_wrap=True, markup=False, emoji=False, highlight=False)
    if not console.is_interactive:  # This terminal cannot draw a line again.
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as line:
        console.show_cursor()  # A process that is killed could not bring it back.
        while not finished.is_set():
            stage = next(iter(under_way), None) or Stage("working")
            line.update(_lay_out(stage, time.monotonic() - started_at), refresh=True)
            finished.wait(_REDRAW_AFTER_S)


def _lay_out(stage: Stage, seconds_so_far: float) -> "Table":
    """The bar fills while the time left can be told, and otherwise only pulses."""
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table

    total = None if stage.seconds_left is None else stage.rows_expected
    name, figures = (Column(no_wrap=True, overflow="crop") for _ in range(2))
    line = Table.grid(name, Column(), figures, padding=(0, 1))  # On a narrow terminal, it is the bar that shrinks.
    bar = ProgressBar(total, stage.rows_done, _BAR_WIDTH)
    line.add_row(escape_controls(stage.name), bar, describe_progress(stage, seconds_so_far))
    return line


def describe_progress(stage: Stage, seconds_so_far: float) -> str:
    """Give the stage's rows and its time left or, where that cannot be told, the time that all the work has taken."""
    done, expected, left = stage.rows_done, stage.rows_expected, stage.seconds_left
    rows = (
        f"{done:,} of {format_count(expected, 'row')}" if 0 < done < expected else format_count(done or expected, "row")
    )
    clock = f"{_format_time(seconds_so_far)} so far" if left is None else f"{_format_time(left)} left"
    return f"{rows}, {clock}" if done or expected else clock


def _format_time(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(math.ceil(seconds), 60))
