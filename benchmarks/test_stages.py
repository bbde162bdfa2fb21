"""Each stage alone: interning by both routes, the sort, the cascade's steps and each rule."""

import functools

import polars as pl
import pytest

from benchmarks import workloads
from benchmarks.conftest import SIZES
from recon.batch import Batch, Columns, interning
from recon.batch.state import OPEN
from recon.classification import cascade, groups
from recon.engine import Settings
from recon.matching import DEFAULT_RULES, match
from recon.plan import Plan, books_of, read

pytestmark = pytest.mark.parametrize("size", SIZES)


@functools.lru_cache(maxsize=1)
def books(workload, size):
    frames = workloads.books(size) if workload == "books" else workloads.leftovers(size, shuffled=True)[:2]
    return books_of(read(Plan.of(*frames, Settings.of()).readers))


def batch_of(workload, size):
    return Batch.by_key(Columns(books(workload, size), {}, 4, "auto"))


@pytest.mark.parametrize("step", ["categorical cast", "sort by code", "hash route, sorted"])
def test_interning(timed, size, step):
    keys = pl.concat([frame["key"] for frame in books("leftovers", size).accepted])
    codes = interning.categorical_codes(keys)
    steps = {
        "categorical cast": lambda: interning.categorical_codes(keys),
        "sort by code": lambda: interning.sort_by_code(codes),
        "hash route, sorted": lambda: interning.sort_by_hash(keys),
    }
    timed("intern", step, size, len(keys), steps[step])


@pytest.mark.parametrize("step", ["situations", *cascade.BY_VALUES, "whole"])
def test_cascade(timed, size, step):
    """The phases on counts have no time of their own: a row finds them all under its situation."""
    batch = batch_of("leftovers", size)
    state = batch.state
    couples = groups.couples(batch, groups.situations(batch, state == OPEN), state)

    def whole():
        batch.columns.state.fill(OPEN)
        cascade.cascade(batch)

    def phase():
        cascade.materialised({step: cascade.BY_VALUES[step]}, groups.values_of(batch, couples))

    steps = {"situations": lambda: groups.situations(batch, state == OPEN), "whole": whole}
    timed("cascade", step, size, len(batch), steps.get(step, phase))


@pytest.mark.parametrize("number", range(len(DEFAULT_RULES)))
def test_rule(timed, size, number):
    batch, rule = batch_of("books", size), DEFAULT_RULES[number]
    match(batch, DEFAULT_RULES[:number])
    open_rows = batch.where(batch.state == OPEN)
    timed("rule", rule.name, size, len(batch), lambda: [rule.find(keys) for keys in open_rows.slices()])
