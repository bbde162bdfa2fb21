"""Each stage alone: interning by both routes, the sort, the cascade's steps and each rule."""

import functools

import polars as pl
import pytest

from benchmarks import workloads
from benchmarks.conftest import SIZES
from recon.batch import interning
from recon.batch.batch import Batch
from recon.batch.row_arrays import UNMATCHED, EngineInput, RowArrays
from recon.engine import cascade
from recon.engine.run import match
from recon.engine.settings import OutputSchema, Settings
from recon.execution.execute import Plan
from recon.matching.presets import DEFAULT_RULES

pytestmark = pytest.mark.parametrize("size", SIZES)


@functools.lru_cache(maxsize=1)
def books(workload, size):
    frames = workloads.books(size) if workload == "books" else workloads.leftovers(size, shuffled=True)[:2]
    return EngineInput(
        [reader.read_all().valid for reader in Plan.from_feeds(*frames, Settings.from_options()).readers]
    )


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


@pytest.mark.parametrize("step", ["truth table", *cascade.BY_VALUES, "whole"])
def test_cascade(timed, size, step):
    """The phases on counts have no time of their own: a row finds them all on its line of the truth table."""
    batch = batch_of("leftovers", size)
    state = batch.state
    pairs = cascade.find_one_to_one(batch, cascade.find_truth_table_lines(batch, state == UNMATCHED), state)

    def whole():
        batch.arrays.state.fill(UNMATCHED)
        cascade.run_cascade(batch.arrays, batch.slices())

    def phase():
        cascade.apply_phases({step: cascade.BY_VALUES[step]}, cascade.gather_values(batch, pairs))

    steps = {"truth table": lambda: cascade.find_truth_table_lines(batch, state == UNMATCHED), "whole": whole}
    timed("cascade", step, size, len(batch), steps.get(step, phase))


@pytest.mark.parametrize("number", range(len(DEFAULT_RULES)))
def test_rule(timed, size, number):
    rule, schema = DEFAULT_RULES[number], OutputSchema(Settings.from_options(), pl.Int64(), {})
    batch = Batch.by_key(match(books("books", size), schema, DEFAULT_RULES[:number]).arrays)
    open_rows = batch.where(batch.state == UNMATCHED)
    timed("rule", rule.name, size, len(batch), lambda: [rule.find(keys) for keys in open_rows.slices()])
