"""An index file finds what a look at every entry would, and believes no part of itself that is damaged."""

import dataclasses

import numpy as np
import polars as pl
import pytest

from recon.store.storage import bloom, index
from recon.store.storage.catalogue import StoredFile, checksum_file
from recon.store.storage.index import LookupKeys, build_index, name_hasher, split_entries
from recon.store.storage.index_file import Check, IndexFile, merge_index_files, write_index_file
from tests.tiny import make_thresholds_tiny


def write(path, values):
    contents = build_index([(pl.Series(values, dtype=pl.Int64), np.arange(len(values)))], len(values))
    return write_contents(path, contents)


def write_contents(path, contents):
    write_index_file(path, contents)
    file = StoredFile(path.name, path.stat().st_size, checksum_file(path))
    return IndexFile(file, "id", 0, len(contents.tails), name_hasher())


def search(file, home, asked):
    found = file.search(home, LookupKeys(pl.Series("id", asked, pl.Int64)))
    return None if found is None else sorted(split_entries(found, 0)["address"])


def places_of(values, asked):
    asked = set(asked)
    return [place for place, value in enumerate(values) if value in asked]


@pytest.mark.parametrize("count", [0, 1, 5, 10, 400, 3000])
@pytest.mark.parametrize("distinct", [1, 7, 2000])
def test_a_search_finds_every_entry_of_its_values(tmp_path, thresholds, count, distinct):
    values = [None if it < 0 else it for it in np.random.default_rng(count).integers(-1, distinct, count).tolist()]
    file = write(tmp_path / "index", values)
    for asked in (range(distinct), [], range(0, distinct, 50), range(1, 3000, 3)):
        assert search(file, tmp_path, asked) == places_of(values, asked)


def test_values_whose_hashes_differ_only_in_their_tails_are_told_apart(tmp_path, monkeypatch):
    name_hasher()
    monkeypatch.setattr(index, "_hash", lambda values: values.to_numpy().astype(np.uint64) << 16)
    assert search(write(tmp_path / "index", [1, 2, 3, 2, 255]), tmp_path, [2, 4, 255]) == [1, 3, 4]


def test_damage_to_any_word_is_noticed_or_changes_no_answer(tmp_path, monkeypatch):
    make_thresholds_tiny(monkeypatch)
    values, path, refusals = [it % 30 for it in range(40)], tmp_path / "index", 0
    sound, words = write(path, values), np.fromfile(path, np.uint64)
    for place in range(len(words)):
        for flipped in (1, 2**63):
            np.where(np.arange(len(words)) == place, words ^ flipped, words).tofile(path)
            file = dataclasses.replace(sound, check=Check())
            found = search(file, tmp_path, [3, 20, 99])
            assert found in (None, [3, 20, 33])
            assert file.is_usable(tmp_path) == (found is not None)
            refusals += found is None
    assert 0 < refusals < 2 * len(words)  # Blocks that have none of the values are not read.


def test_merged_files_keep_each_entrys_address(tmp_path, thresholds):
    early, late = [*range(29), None], list(range(20, 45))
    files = [
        dataclasses.replace(write(tmp_path / "early", early), first=100, end=130),
        dataclasses.replace(write(tmp_path / "late", late), first=150, end=175),
    ]
    merged, asked = write_contents(tmp_path / "merged", merge_index_files(tmp_path, files)), range(0, 50, 2)
    assert search(merged, tmp_path, asked) == places_of([*early, *[None] * 20, *late], asked)


def test_a_filter_passes_its_own_hashes_and_few_others():
    rng = np.random.default_rng(0)
    own, others = np.sort(rng.integers(0, 2**64, (2, 100_000), np.uint64))
    words = bloom.build_filter(own)
    assert np.array_equal(bloom.sift(own, words), own)
    assert len(bloom.sift(others, words)) < 200
