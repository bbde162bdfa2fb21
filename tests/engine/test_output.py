"""The files that a run writes: their codec, who can read them, and what they may replace."""

import dataclasses

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.matching.rule import Matches
from tests.ledgers import command, ledger
from tests.nightly.nights import night

SOURCE, TARGET = ledger("s1 A 10 0", "s2 B 20 0"), ledger("t1 A 10 0", "t2 B 19 0")


def codecs(folder):
    files = [pq.read_metadata(path) for path in folder.rglob("*.parquet") if path.is_file()]
    return {file.row_group(0).column(0).compression for file in files if file.num_rows}


@pytest.mark.parametrize("memory_limit", [None, 1])
@pytest.mark.parametrize(("options", "codec"), [({}, "SNAPPY"), ({"compression": "zstd"}, "ZSTD")])
def test_tables_are_snappy_unless_another_codec_is_chosen(tmp_path, memory_limit, options, codec):
    result = recon.reconcile(SOURCE, TARGET, memory_limit=memory_limit)
    result.write_parquet(tmp_path, **options)
    assert codecs(tmp_path) == {codec}
    assert_frame_equal(pl.read_parquet(tmp_path / "matches.parquet"), result.matches.collect())


def test_a_job_and_the_command_choose_the_codec(tmp_path):
    SOURCE.write_parquet(tmp_path / "rows")
    job = '[source]\npath = "rows"\n[target]\npath = "rows"\n[state]\npath = "state"\n[output]\npath = "out"\n'
    (tmp_path / "job.toml").write_text(job + 'compression = "gzip"')
    command("run", tmp_path / "job.toml")
    assert codecs(tmp_path / "out") == {"GZIP"}
    command("run", tmp_path / "job.toml", "--compression", "uncompressed")
    assert codecs(tmp_path / "out") == {"UNCOMPRESSED"}
    with pytest.raises(recon.ReconError, match="compression must be 'snappy' or 'zstd'"):
        recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path / "out", compression="rar")


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_coded_columns_have_the_signed_indices_that_old_readers_need(tmp_path, memory_limit):
    sides = [side.with_columns(account=pl.lit("main", pl.Categorical)) for side in (SOURCE, TARGET)]
    recon.reconcile(*sides, by="account", memory_limit=memory_limit).write_parquet(tmp_path)
    for path in tmp_path.iterdir():
        coded = [field.type for field in pq.read_schema(path) if pa.types.is_dictionary(field.type)]
        assert {kind.index_type for kind in coded} == {pa.int32()}
        assert len(pq.read_table(path).to_pandas()) == pl.read_parquet(path).height


@pytest.mark.parametrize("beside_an_output", [False, True])
def test_a_file_that_recon_did_not_write_is_never_replaced(tmp_path, beside_an_output):
    if beside_an_output:
        recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path)
    SOURCE.write_parquet(tmp_path / "skipped.parquet")
    with pytest.raises(recon.ReconError, match=r"skipped\.parquet, which recon did not write"):
        recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path)
    assert_frame_equal(pl.read_parquet(tmp_path / "skipped.parquet"), SOURCE)


def test_a_damaged_table_is_replaced_only_in_an_output_folder(tmp_path):
    (tmp_path / "summary.parquet").write_text("my notes")
    with pytest.raises(recon.ReconError, match="recon did not write"):
        recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path)
    recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path / "out")
    (tmp_path / "out" / "summary.parquet").write_text("cut short")
    recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out" / "summary.parquet")["rows"].sum() == 4


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Careless(recon.Pair):
    """It claims to be exact, and matches whatever shares a key."""

    def find(self, unmatched):
        return Matches.of_groups(unmatched)


def test_wrong_matches_that_cancel_out_fail_the_proof_of_a_report_and_of_verify(tmp_path):
    source, target = ["s1 A 10 0", "s2 B 20 0"], ["t1 A 15 0", "t2 B 15 0"]
    complaint = "The proof failed in EUR: the legs of match 0 differ by 5.0000, but its difference is 0.0000."
    result = recon.reconcile(ledger(*source), ledger(*target), rules=[Careless()])
    assert recon.report(result, tmp_path / "report.html").proof_failure == complaint
    store = recon.Store(tmp_path / "state")
    night(store, 10, source, target, rules=[Careless()])
    assert store.verify() == [complaint]


def test_a_table_that_someone_has_annotated_is_not_replaced(tmp_path):
    result = recon.reconcile(ledger("s1 A 10 0"), ledger("t1 B 10 0"))
    result.write_parquet(tmp_path)
    result.exceptions.collect().with_columns(remark=pl.lit("checked")).write_parquet(tmp_path / "exceptions.parquet")
    with pytest.raises(recon.ReconError, match=r"exceptions\.parquet, which recon did not write"):
        result.write_parquet(tmp_path)
    assert "remark" in pl.read_parquet(tmp_path / "exceptions.parquet")
