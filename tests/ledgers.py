"""Small ledgers written as text, and short ways to look at results."""

import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parent.parent
DAY_ZERO = date(2026, 3, 1)  # A Sunday.


def ledger(*lines, **columns):
    """Each line is `id reference amount day [currency]`; day counts from DAY_ZERO, and `_` is no reference."""
    rows = [line.split() for line in lines]
    frame = pl.DataFrame(
        [
            (
                id,
                None if reference == "_" else reference,
                Decimal(amount),
                DAY_ZERO + timedelta(int(day)),
                *(rest or ["EUR"]),
            )
            for id, reference, amount, day, *rest in rows
        ],
        schema={
            "id": pl.String,
            "reference": pl.String,
            "amount": pl.Decimal(38, 4),
            "date": pl.Date,
            "currency": pl.String,
        },
        orient="row",
    )
    return frame.with_columns(pl.Series(name, values) for name, values in columns.items())


def matches(result):
    """Each match, as its sorted ids joined by `+`, with its rule."""
    groups = result.matches.group_by("match_id", "rule").agg(pl.col("id").cast(pl.String).sort().str.join("+"))
    return dict(groups.select("id", "rule").collect().rows())


def exceptions(result, column="type"):
    """One column of the exceptions, by id."""
    table = result if isinstance(result, pl.LazyFrame) else result.exceptions
    return dict(table.select("id", column).collect().rows())


def command(*arguments, cwd=None, env=None):
    """Run `recon` as a user would. Whatever it is given, it must not end in a traceback."""
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import recon.cli; recon.cli.run_and_exit()"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=cwd,
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
