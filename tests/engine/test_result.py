"""The lazy result: what it reads and when, its tables, the proof and writing."""

import dataclasses
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import recon
from recon.engine.cases import Cases
from recon.matching.rule import Matches
from tests.ledgers import exceptions, ledger, matches

TABLES = ("matches", "exceptions", "rejected", "summary")
SOURCE = ledger("s1 A 10 0", "s2 B 20 0", "s3 C 30 0").with_columns(date=pl.when(pl.col("id") != "s3").then("date"))
TARGET = ledger("t1 B 19 0", "t2 a 10 1")


def test_each_input_is_evaluated_once_on_the_first_collect(tmp_path):
    calls = []
    source = pl.defer(lambda: calls.append(1) or SOURCE, schema=SOURCE.schema)
    result = recon.reconcile(source, TARGET)
    result.matches.filter(side="source").collect_schema()
    assert not calls
    pl.collect_all([result.matches, result.exceptions, result.source, result.summary])
    result.write_parquet(tmp_path)
    assert len(calls) == 1


def test_all_tables_come_from_one_snapshot(tmp_path):
    SOURCE.write_parquet(path := tmp_path / "source.parquet")
    result = recon.reconcile(path, TARGET)
    result.summary.collect()
    path.unlink()
    assert result.source.collect()["id"].to_list() == ["s1", "s2", "s3"]


def test_tables_compose_with_polars(tmp_path):
    result = recon.reconcile(SOURCE, TARGET)
    assert result.exceptions.filter(pl.col("amount") < 20).select("id").collect().rows() == [("t1",)]
    assert result.exceptions.filter(side="target").head(1).select("row").collect().item() == 0
    assert result.exceptions.head(1).filter(side="target").collect().is_empty()
    assert result.matches.select(pl.len()).collect().item() == 2
    assert result.matches.select(pl.lit(1).alias("one"), "rule").collect().height == 2
    result.matches.join(SOURCE.lazy().select("id", original="amount"), on="id").sink_parquet(tmp_path / "joined")
    assert pl.read_parquet(tmp_path / "joined")["original"].to_list() == [10]


def test_evidence_that_nobody_selects_is_not_worked_out(monkeypatch):
    monkeypatch.setattr(Cases, "note", lambda _: pytest.fail("worked out"))
    assert exceptions(recon.reconcile(SOURCE, TARGET)) == {"s2": "amount_mismatch", "t1": "amount_mismatch"}


def test_the_callers_rows_come_back_tagged():
    tagged = recon.reconcile(SOURCE, TARGET).source.collect()
    assert_frame_equal(tagged.select(SOURCE.columns), SOURCE)
    assert tagged.drop(SOURCE.columns).rows() == [
        (0, None, "date_window"),
        (None, 2, "amount_mismatch"),
        (None, None, "rejected"),
    ]


@pytest.mark.parametrize("rows", [(0, 0), (0, 2), (3, 0), (3, 2)])
@pytest.mark.parametrize("currency", ["currency", None])
@pytest.mark.parametrize("rules", [None, []])
def test_files_equal_the_lazy_tables_and_their_declared_schema(tmp_path, rows, currency, rules):
    sides = (side.head(count).with_columns(account=1) for side, count in zip((SOURCE, TARGET), rows, strict=True))
    result = recon.reconcile(*(recon.Feed(side, currency=currency) for side in sides), by="account", rules=rules)
    result.write_parquet(tmp_path)
    for name in TABLES:
        table, path = getattr(result, name), tmp_path / f"{name}.parquet"
        assert table.collect().schema == table.collect_schema()
        assert_frame_equal(pl.read_parquet(path), table.collect())
        assert pq.read_table(path).to_pylist() == table.collect().to_dicts()
        assert duckdb.read_parquet(str(path)).fetchall() == table.collect().rows()
    assert result.summary.collect()["rows"].sum() == sum(rows)


def test_ids_keep_their_dtype_and_order_on_each_side():
    source = ledger("10 A 1 0", "9 A 1 0").cast({"id": pl.Int32})
    assert recon.reconcile(source, source).matches.collect_schema()["id"] == pl.Int32
    assert matches(recon.reconcile(source, ledger("t A 1 0"))) == {"9+t": "exact"}


def test_by_compares_values_across_dtypes():
    source = ledger("s1 A 1 0", "s2 B 1 0", account=pl.Series([1, 2], dtype=pl.UInt8))
    for accounts in (["1", "3"], [1.0, 3.0], pl.Series(["1", "3"], dtype=pl.Categorical)):
        result = recon.reconcile(source, ledger("t1 A 1 0", "t2 B 1 0", account=accounts), by=["account", "currency"])
        assert set(matches(result)) == {"s1+t1"}


@pytest.mark.parametrize("values", [pl.Series([1, 2], dtype=pl.Int128), pl.Series([b"\xff", b"\xfe"])])
def test_ids_and_scopes_may_be_wide_integers_or_bytes(tmp_path, values):
    side = ledger("a A 1 0", "b A 1 0").with_columns(id=values, account=values)
    recon.reconcile(side, side.head(1), by="account").write_parquet(tmp_path)
    assert pq.read_table(tmp_path / "exceptions.parquet")["account"].to_pylist() == [values[1]]


def test_sums_cannot_wrap(tmp_path):
    # The four parts add up to the target only modulo 2^64.
    part = Decimal(2**62).scaleb(-4)
    source = ledger(
        *(f"s{n} A {part} 0" for n in range(4)), "s4 A 1 0", f"u1 B {part} 0", f"u2 B {part} 0", f"u3 B -{part} 0"
    )
    for rules in (None, [recon.Group(tolerance=1, name="sum")]):
        result = recon.reconcile(source, ledger("v A 1 2", f"w B {part} 1"), rules=rules)
        result.write_parquet(tmp_path)
        assert "s0" in exceptions(result)
        assert result.exceptions.collect()["difference"].sum() == -4 * part
        assert result.summary.filter(side="source").collect()["amount"].sum() == 5 * part + 1


def test_a_failed_proof_writes_nothing(tmp_path):
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class Careless(recon.Pair):
        def find(self, open_rows):
            return Matches.of_groups(open_rows)

    with pytest.raises(recon.ReconError, match=r"proof failed in EUR: target minus source is -1\.0000"):
        recon.reconcile(SOURCE, TARGET, rules=[Careless()]).write_parquet(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_writing_replaces_its_own_files_only_and_never_an_input(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        recon.reconcile(SOURCE, TARGET).write_parquet(tmp_path)
    written = {f"{name}.parquet" for name in (*TABLES, "cases", "controls")}
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", *written}
    with pytest.raises(recon.ReconError, match="would overwrite the input"):
        recon.reconcile(tmp_path / "exceptions.parquet", TARGET).write_parquet(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "acount"}, "no column 'acount'"),
        ({"by": "type"}, "Rename it"),
        ({"scale": 19}, "scale must be from 0 to 18"),
        ({"interning": "hash"}, "'auto' or 'categorical'"),
        ({"rules": "narative"}, "Did you mean 'narrative'"),
        ({"rules": recon.Pair()}, "list of rules"),
        ({"rules": [recon.Pair(name="a"), recon.Group(name="a")]}, "'a' is taken"),
    ],
)
def test_a_bad_option_fails_before_any_row_is_read(options, message):
    with pytest.raises(recon.ReconError, match=message):
        recon.reconcile(SOURCE, TARGET, **options)


def test_currency_is_on_both_sides_or_neither():
    with pytest.raises(recon.ReconError, match="target has no currency"):
        recon.reconcile(SOURCE, TARGET.drop("currency"))


@pytest.mark.parametrize("memory_limit", [None, 1000])
@pytest.mark.parametrize("given", [str, pl.scan_parquet])
def test_the_snapshot_has_a_wide_files_other_columns_unless_they_are_declined(tmp_path, given, memory_limit):
    wide = SOURCE.with_columns(pl.col("amount").alias(f"extra {n}") for n in range(11))
    wide.write_parquet(path := tmp_path / "wide.parquet")
    whole = recon.reconcile(given(path), TARGET, memory_limit=memory_limit)
    narrow = recon.reconcile(given(path), TARGET, memory_limit=memory_limit, keep_unused_columns=False)
    pl.collect_all([whole.summary, narrow.summary])
    wide.reverse().write_parquet(path)
    assert_frame_equal(whole.source.collect(), recon.reconcile(wide, TARGET).source.collect())
    assert_frame_equal(narrow.source.collect(), recon.reconcile(SOURCE, TARGET).source.collect())


def test_the_output_spares_a_file_that_a_query_scans(tmp_path):
    SOURCE.write_parquet(tmp_path / "matches.parquet")
    with pytest.raises(recon.ReconError, match="recon did not write"):
        recon.reconcile(pl.scan_parquet(tmp_path / "matches.parquet").head(2), TARGET).write_parquet(tmp_path)


@pytest.mark.parametrize("query", [lambda rows: rows, lambda rows: pl.concat([SOURCE.lazy(), rows]).sort("id")])
def test_the_output_spares_every_file_of_a_glob_that_a_query_scans(query, tmp_path):
    for name in ("accepted", "pending", "rejected", "settled"):
        SOURCE.write_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(recon.ReconError, match=r"overwrite .*rejected\.parquet"):
        recon.reconcile(query(pl.scan_parquet(tmp_path / "*.parquet")), TARGET).write_parquet(tmp_path)
    assert_frame_equal(pl.read_parquet(tmp_path / "rejected.parquet"), SOURCE)


@pytest.mark.parametrize("given", [str, pl.scan_parquet])
@pytest.mark.parametrize(("read_as", "written_as"), [(Path.as_uri, str), (str, Path.as_uri)])
def test_a_file_url_is_the_same_place_as_its_path(given, read_as, written_as, tmp_path):
    (folder := tmp_path / "our books").mkdir()
    SOURCE.write_parquet(path := folder / "rejected.parquet")
    result = recon.reconcile(given(read_as(path)), TARGET)
    with pytest.raises(recon.ReconError, match="would overwrite"):
        result.write_parquet(written_as(folder))
    result.write_parquet(written_as(folder / "out"))
    assert_frame_equal(pl.read_parquet(folder / "out" / "matches.parquet"), result.matches.collect())


@pytest.mark.parametrize("folder", ["{}/out", "s3://bucket/out"])
def test_a_failed_run_is_not_blamed_on_the_outputs_place(folder, tmp_path, monkeypatch):
    def fail(*_):
        raise pl.exceptions.ComputeError("out of luck")

    monkeypatch.setattr("recon.execution.execute.match", fail)
    with pytest.raises(recon.ReconError, match="The run failed: out of luck"):
        recon.reconcile(SOURCE, TARGET).write_parquet(folder.format(tmp_path))
    assert not list(tmp_path.iterdir())


def test_exceptions_show_the_description_where_a_feed_has_one():
    result = recon.reconcile(ledger("s A 1 0"), ledger("t _ 2 0", description=["Card fee"]))
    assert exceptions(result, "description") == {"s": None, "t": "Card fee"}
    assert "description" not in recon.reconcile(SOURCE, TARGET).exceptions.collect_schema()


def test_scopes_of_times_keep_their_fractions():
    sides = [ledger("1 A 1 0").with_columns(at=pl.time(9, 0, 0, microseconds)) for microseconds in (0, 2000)]
    assert matches(recon.reconcile(*sides, by="at")) == {}
    with pytest.raises(recon.ReconError, match="Int32 on one side and Time on the other"):
        recon.reconcile(sides[0], sides[1].with_columns(at=1), by="at")


@pytest.mark.parametrize("name", ["pending", "accepted", "written_off", "rejected"])
def test_a_rule_cannot_take_the_name_of_another_outcome(name):
    with pytest.raises(recon.ReconError, match="is taken"):
        recon.reconcile(SOURCE, TARGET, rules=[recon.Pair(name=name)])


@pytest.mark.parametrize("memory_limit", [None, 1000])
@pytest.mark.parametrize("is_taken_first", [False, True])
def test_a_finished_run_can_write_its_rows_over_a_wide_input(tmp_path, is_taken_first, memory_limit):
    wide = SOURCE.with_columns(pl.col("amount").alias(f"extra {n}") for n in range(11))
    wide.write_parquet(path := tmp_path / "wide.parquet")
    result = recon.reconcile(path, TARGET, memory_limit=memory_limit)
    rows = result.source if is_taken_first else None
    result.summary.collect()
    (result.source if rows is None else rows).sink_parquet(path)
    assert_frame_equal(pl.read_parquet(path), recon.reconcile(wide, TARGET).source.collect())


def test_keep_unused_columns_takes_only_true_or_false():
    with pytest.raises(recon.ReconError, match="keep_unused_columns must be true or false, not 'no'"):
        recon.reconcile(ledger("s1 A 10 0"), ledger("t1 A 10 0"), keep_unused_columns="no")
