"""Each stage alone: interning by both routes, the sort, the cascade's steps and each rule."""

import functools

import polars as pl
import pytest

from benchmarks import workloads
from benchmarks.conftest import SIZES
from recon.batch import interning
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, RowArrays
from recon.engine import cascade
from recon.engine.matching import match
from recon.engine.settings import Settings
from recon.execution.plan import Plan, books_of, read
from recon.matching.presets import DEFAULT_RULES

pytestmark = pytest.mark.parametrize("size", SIZES)


@functools.lru_cache(maxsize=1)
def books(workload, size):
    frames = workloads.books(size) if workload == "books" else workloads.leftovers(size, shuffled=True)[:2]
    return books_of(read(Plan.of(*frames, Settings.of()).readers))


def batch_of(workload, size):
    return Batch.by_key(RowArrays(books(workload, size), {}, 4, "auto"))


@pytest.mark.parametrize("step", ["categorical cast", "sort by code", "hash route, sorted"])
def test_interning(timed, size, step):
    keys = pl.concat([frame["key"] for frame in books("leftovers", size).valid])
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
    couples = cascade.couples(batch, cascade.situations(batch, state == UNMATCHED), state)

    def whole():
        batch.arrays.state.fill(UNMATCHED)
        cascade.cascade(batch)

    def phase():
        cascade.materialised({step: cascade.BY_VALUES[step]}, cascade.values_of(batch, couples))

    steps = {"situations": lambda: cascade.situations(batch, state == UNMATCHED), "whole": whole}
    timed("cascade", step, size, len(batch), steps.get(step, phase))


@pytest.mark.parametrize("number", range(len(DEFAULT_RULES)))
def test_rule(timed, size, number):
    batch, rule = batch_of("books", size), DEFAULT_RULES[number]
    match(batch, DEFAULT_RULES[:number])
    open_rows = batch.where(batch.state == UNMATCHED)
    timed("rule", rule.name, size, len(batch), lambda: [rule.find(keys) for keys in open_rows.slices()])
