"""Each stage alone, on one core: interning by both routes, the sort, each phase and each rule."""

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
PHASES = cascade.BY_COUNTS | cascade.BY_VALUES | cascade.THE_REST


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


@pytest.mark.parametrize("phase", ["counts", *PHASES])
def test_phase(timed, size, phase):
    batch = batch_of("leftovers", size)
    facts = groups.counts(batch)
    state = facts["state"]
    if phase in cascade.BY_VALUES:
        cascade.materialise(cascade.BY_COUNTS, cascade.masks_of(cascade.BY_COUNTS, facts), state)
        couple = groups.couples(batch, facts, state)
        facts, state = groups.values_of(batch, couple), state[couple.source]

    def run_phase():
        cascade.materialise([phase], cascade.masks_of({phase: PHASES[phase]}, facts), state.copy())

    timed("phase", phase, size, len(batch), run_phase if phase in PHASES else lambda: groups.counts(batch))


@pytest.mark.parametrize("number", range(len(DEFAULT_RULES)))
def test_rule(timed, size, number):
    batch, rule = batch_of("books", size), DEFAULT_RULES[number]
    match(batch, DEFAULT_RULES[:number])
    open_rows = batch.where(batch.state == OPEN)
    timed("rule", rule.name, size, len(batch), lambda: [rule.find(keys) for keys in open_rows.slices()])
