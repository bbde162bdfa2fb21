"""A job's tables in a real PostgreSQL server, and a store's in a folder."""

import random
import shutil
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

import recon
from recon import ReconError, tuning
from recon.results.exports import Export
from recon.results.postgres_sink import PostgresSink
from tests.ledgers import command
from tests.nightly.nights import day, export, job_file
from tests.nightly.server import postgres_server, programs, session
from tests.random_books import crowded_books

PASSWORD = "hunter-2-secret"
BOTH = '[output]\npath = "out"\nuri = "${WAREHOUSE_URI}"\n'
_schemas = count()


@pytest.fixture(scope="module")
def server():
    if programs() is None:
        pytest.skip("PostgreSQL's initdb is not installed")
    with postgres_server("fsync=off") as address:
        yield address


@pytest.fixture
def sql(server, monkeypatch):
    """Runs statements as the job's user, who has an empty schema and no other rights."""
    user = f"writer{next(_schemas)}"
    with session(f"postgresql://postgres@{server}/postgres") as execute:
        execute(f"CREATE USER {user} PASSWORD '{PASSWORD}'", f"CREATE SCHEMA AUTHORIZATION {user}")
    uri = f"postgresql://{user}:{PASSWORD}@{server}/postgres"
    monkeypatch.setenv("WAREHOUSE_URI", uri)
    with session(uri) as execute:
        execute.uri, execute.user = uri, user
        yield execute


def nightly_job(folder, more=BOTH):
    return recon.Job.load(job_file(folder, more, pattern="*.csv"))


def deliver(job, number, source=(), target=(), **columns):
    for name, lines in (("ledger", source), ("bank", target)):
        if lines:
            export(job.store.path.parent / name / f"{number}.csv", *lines, **columns)
    return job.run(day(number))


def one_off_job(folder, output='uri = "${WAREHOUSE_URI}"'):
    export(folder / "a.csv", "s1 A 10 0", "s2 B 20.5 0")
    export(folder / "b.csv", "t1 A 10 0", "t2 B 20.25 0")
    (folder / "once.toml").write_text(f'[source]\npath = "a.csv"\n[target]\npath = "b.csv"\n[output]\n{output}')
    return folder / "once.toml"


def failures(record):
    return [alert["message"] for alert in record.alerts if alert["kind"] == "output"]


def assert_is_copy(sql, job):
    """The database has every value of the store's tables, and the folder has them in their order too."""
    tables = job.store.tables()
    for name in ("matches", "exceptions", "cases", "rejected", "summary", "controls"):
        expected = tables.table_to_write(name)[0].collect()
        listed = ", ".join(f'"{column}"' for column in expected.columns)
        rows = [tuple(str(it) if isinstance(it, Decimal) else it for it in row) for row in expected.rows()]
        assert sorted(sql(f"SELECT {listed} FROM {name}"), key=repr) == sorted(rows, key=repr), name
        assert pl.read_parquet(f"{job.output.path}/{name}.parquet").equals(expected), name


def test_a_one_off_job_writes_its_tables_in_sql_types_and_replaces_them(tmp_path, sql):
    job = one_off_job(tmp_path)
    recon.Job.load(job).run()
    done = command("run", job)
    assert (done.returncode, "Tables are in postgresql://127.0.0.1" in done.stdout) == (0, True)
    assert sql("SELECT id, rule FROM matches ORDER BY id") == [("s1", "exact"), ("t1", "exact")]
    assert sql("SELECT case_type, difference FROM cases") == [("amount_mismatch", "-0.2500")]
    types = "SELECT pg_typeof(amount)::text, pg_typeof(date)::text, pg_typeof(type)::text FROM exceptions"
    assert set(sql(types)) == {("numeric", "date", "text")}


def test_every_kind_of_column_keeps_its_values(sql):
    columns = {
        "uint64": (pl.Series([2**64 - 1], dtype=pl.UInt64), "18446744073709551615"),
        "uint32": (pl.Series([2**32 - 1], dtype=pl.UInt32), "4294967295"),
        "int8": (pl.Series([-128], dtype=pl.Int8), "-128"),
        "float": (pl.Series([0.5]), "0.5"),
        "flag": (pl.Series([True]), "true"),
        "day": (pl.Series([date(1, 1, 1)]), "0001-01-01"),
        "naive": (pl.Series([datetime(2026, 3, 1, 12)], dtype=pl.Datetime("ns")), "2026-03-01 12:00:00"),
        "zoned": (
            pl.Series([datetime(2026, 3, 1, 12, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
            "2026-03-01 12:00:00+00",
        ),
        "time": (pl.Series([time(1, 2, 3)]), "01:02:03"),
        "wait": (pl.Series([timedelta(hours=2)]), "02:00:00"),
        "bytes": (pl.Series([b"\0a"]), "\\x0061"),
        "text": (pl.Series(["é\0'\\\n"]), "é\ufffd'\\\n"),
        "enum": (pl.Series(["a"], dtype=pl.Enum(["a"])), "a"),
        "list": (pl.Series([["a", None]]), '["a",null]'),
        "struct": (pl.Series([{"a": 1}]), '{"a":1}'),
        "nothing": (pl.Series([None]), None),
    }
    rows = pl.DataFrame({name: values.extend_constant(None, 1) for name, (values, _) in columns.items()})
    PostgresSink(sql.uri).write([Export.from_frame("kinds", rows)])
    found = sql("SET timezone = 'UTC'", f"SELECT {', '.join(f'kinds.{name}::text' for name in columns)} FROM kinds")
    assert found == [tuple(text for _, text in columns.values()), (None,) * len(columns)]


@pytest.mark.parametrize("scale", [0, 1, 2, 3, 4, 7, 18])
def test_money_arrives_exactly(sql, scale):
    rng = random.Random(scale)
    units = [0, 10**38 - 1, *(sign * 10**power for power in range(38) for sign in (1, -1))]
    units += [
        rng.randrange(-(10**digits), 10**digits) * 10 ** rng.randrange(12) for digits in range(1, 25) for _ in "abc"
    ]
    amounts = [Decimal(f"{it}e-{scale}") for it in units]
    PostgresSink(sql.uri).write(
        [Export.from_frame("money", pl.DataFrame({"a": amounts}, {"a": pl.Decimal(38, scale)}))]
    )
    assert [Decimal(text) for (text,) in sql("SELECT a::text FROM money")] == amounts


def test_random_nights_decisions_and_outages_leave_exact_copies(tmp_path, sql, thresholds):
    rng, job, files = random.Random(1), nightly_job(tmp_path), {}
    without_output = nightly_job(tmp_path, "")

    def line(id, number):
        return f"{id} R{rng.randrange(25)} {rng.choice([10, 10, 10, 20])} {number - rng.randrange(2)}"

    for number in range(9):
        for name in ("ledger", "bank"):
            files[name, number] = [line(f"{name}{number}-{n}", number) for n in range(8)]
            earlier = rng.randrange(number + 1)
            lines = files[name, earlier]
            lines[0] = line(lines[0].split()[0], earlier)  # One row is corrected, and one withdrawn.
            del lines[max(len(lines) - 1, 3) :]
            for it in {number, earlier}:
                path = export(tmp_path / name / f"{it}.csv", *files[name, it])
                path.write_text(path.read_text() + f"{name}{it}-x,X,{rng.choice(['5', 'bad'])},{day(it)},EUR\n")
        if number in (3, 6, 7):
            without_output.run(day(number))
        else:
            assert failures(job.run(day(number))) == []
            assert_is_copy(sql, job)
        store = job.store
        for case in store.exceptions.filter(status="open").collect()["case_id"].head(1):
            store.write_off(case, why="Small")
        for match in store.matches.collect()["match_id"].head(1):
            store.undo(match, why="Wrong")


def test_a_night_leaves_earlier_rows_alone_though_they_grow_older(tmp_path, sql):
    job = nightly_job(tmp_path)
    deliver(job, 10, ["s1 A 10 0", "s2 B 20 0"], ["t1 A 10 0"])
    versions = " UNION ".join(f"SELECT xmin::text FROM {it}" for it in ("matches", "exceptions_stored", "cases_stored"))
    [first] = sql(versions)
    parts = {path.name: path.stat().st_ino for path in (tmp_path / "out/matches.parquet").iterdir()}
    deliver(job, 12, ["s3 C 10 12"], ["t3 C 10 12"])
    assert sql(f"SELECT id FROM matches WHERE xmin::text <> '{first[0]}' ORDER BY id") == [("s3",), ("t3",)]
    assert sql("SELECT xmin::text FROM exceptions_stored UNION SELECT xmin::text FROM cases_stored") == [first]
    assert sql("SELECT age_days, days_outstanding FROM cases") == [(2, 12)]
    assert parts.items() < {it.name: it.stat().st_ino for it in (tmp_path / "out/matches.parquet").iterdir()}.items()


def test_a_failed_export_alerts_changes_nothing_and_is_made_up_for(tmp_path, sql):
    job = nightly_job(tmp_path)
    deliver(job, 0, ["s1 A 10 0"], ["t1 A 10 0"])
    sql("ALTER TABLE last_run ADD CONSTRAINT broken CHECK (run = 1)")
    record = deliver(job, 1, ["s2 B 10 1"], ["t2 B 10 1"])
    assert (record.status, record.needs_attention, "broken" in failures(record)[0]) == ("done", True, True)
    assert (sql("SELECT count(*) FROM matches"), failures(job.store.records[-1])) == ([(2,)], failures(record))
    sql("ALTER TABLE last_run DROP CONSTRAINT broken")
    assert failures(job.run(day(2))) == []
    assert_is_copy(sql, job)


@pytest.mark.parametrize("nights_missed", [0, 1, 2])
def test_a_restored_backup_takes_the_outputs_back_with_it(tmp_path, sql, nights_missed):
    job = nightly_job(tmp_path)
    deliver(job, 0, ["s1 A 10 0"], ["t1 A 10 0"])
    job.store.backup(tmp_path / "backup")
    for number in (1, 2):
        deliver(job, number, [f"s2{number} B 10 1"], [f"t2{number} B 10 1"])
    for path in tmp_path.glob("*/[12].csv"):
        path.unlink()
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "backup").rename(tmp_path / "state")
    for number in range(nights_missed):
        deliver(nightly_job(tmp_path, ""), 3 + number, [f"s3{number} C 10 3"], [f"t3{number} C 10 3"])
    assert failures(deliver(job, 5, ["s4 D 10 5"])) == []
    assert_is_copy(sql, job)


def test_tables_that_were_dropped_emptied_or_damaged_come_back(tmp_path, sql):
    job = nightly_job(tmp_path)
    deliver(job, 10, ["s1 A 10 0", "s2 B 20 0"], ["t1 A 10 0"])
    harms = ["DROP TABLE matches", "TRUNCATE matches, cases_stored", "DROP VIEW cases", "DROP TABLE last_run CASCADE"]
    for harm in [*harms, "DROP TABLE exceptions_stored CASCADE", "ALTER TABLE matches DROP amount"]:
        sql(harm)
        min((tmp_path / "out/matches.parquet").iterdir()).write_text("damaged")
        assert failures(job.run(day(10))) == []
        assert_is_copy(sql, job)


def test_a_new_column_arrives_and_keeps_what_people_built(tmp_path, sql):
    job = nightly_job(tmp_path)
    deliver(job, 10, ["s1 A 10 0", "s2 B 20 0"], shop=["north", "south"])
    deliver(job, 11, target=["t1 A 10 0"])
    sql(
        "CREATE VIEW mine AS SELECT id FROM matches UNION SELECT id FROM exceptions", "CREATE INDEX own ON matches (id)"
    )
    job = recon.Job.load(job_file(tmp_path, BOTH, source='keep = ["shop"]', pattern="*.csv"))
    assert failures(deliver(job, 12, ["s3 C 5 12"], shop=["west"])) == []
    assert_is_copy(sql, job)
    assert sql("SELECT shop FROM exceptions ORDER BY id") == [("south",), ("west",)]
    assert sql("SELECT count(*), to_regclass('own')::text FROM mine") == [(4, "own")]


@pytest.mark.parametrize("theirs", ["TABLE cases AS SELECT 1 AS n", "VIEW cases AS SELECT 1 AS n"])
def test_a_table_that_recon_did_not_write_is_never_replaced(tmp_path, sql, theirs):
    sql(f"CREATE {theirs}")
    with pytest.raises(ReconError, match=r"cases.*recon did not write"):
        recon.Job.load(one_off_job(tmp_path, 'path = "out"\nuri = "${WAREHOUSE_URI}"')).run()
    assert not (tmp_path / "out").exists()
    assert "recon did not write" in failures(deliver(nightly_job(tmp_path), 0, ["s1 A 1 0"]))[0]
    assert sql("SELECT n, to_regclass('matches')::text FROM cases") == [(1, None)]


def test_a_job_can_gain_and_lose_its_store(tmp_path, sql):
    once, nightly = recon.Job.load(one_off_job(tmp_path)), nightly_job(tmp_path)
    for number in (0, 1):
        once.run()
        assert sql("SELECT id FROM exceptions ORDER BY id") == [("s2",), ("t2",)]
        assert failures(deliver(nightly, number, [f"x{number} X 1 0"])) == []
        assert_is_copy(sql, nightly)


def test_names_stay_names(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URI", uri := f"postgresql://postgres@{server}/postgres")
    schema, prefix = 'My "Books".x', "a'; DROP TABLE b; -- $1 %s ?\\"
    job = nightly_job(tmp_path, f"{BOTH}schema = '{schema}'\nprefix = '''{prefix}'''")
    for number in (0, 1):
        assert failures(deliver(job, number, [f"s{number} A 10 0"], [f"t{number} A 10 0"])) == []
    with session(uri) as execute:
        assert execute(f'SELECT count(*) FROM "My ""Books"".x"."{prefix}matches"') == [(4,)]
    with pytest.raises(ReconError, match="1 to 63 bytes"):
        nightly_job(tmp_path, f"{BOTH}prefix = '{'é' * 30}'")


@pytest.mark.parametrize("mistake", [(PASSWORD, PASSWORD + "x"), ("/postgres", "/none"), ("postgresql:", "mysql:")])
def test_the_password_shows_nowhere(tmp_path, sql, monkeypatch, mistake):
    monkeypatch.setenv("WAREHOUSE_URI", mistake[1].join(sql.uri.rsplit(mistake[0], 1)))
    job = job_file(tmp_path, BOTH, pattern="*.csv")
    export(tmp_path / "ledger/1.csv", "s1 A 1 0")
    done = command("run", job)
    assert (done.returncode, "uri" in done.stdout + done.stderr) == (1 if "mysql:" in mistake else 3, True)
    assert PASSWORD not in done.stdout + done.stderr
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_other_programs_read_a_stores_folder_as_they_would_files(tmp_path):
    job, path = nightly_job(tmp_path, '[output]\npath = "out"'), tmp_path / "out/matches.parquet"
    deliver(job, 0, ["s1 A 10 0"])
    assert pl.read_parquet(path).schema == job.store.matches.collect_schema()
    deliver(job, 1, ["s2 B 5 1"], ["t1 A 10 0", "t2 B 5 1"])
    assert pl.scan_parquet(path).collect().equals(job.store.matches.collect())
    assert (pq.read_table(path).num_rows, duckdb.sql(f"SELECT count(*) FROM '{path}'").fetchall()) == (4, [(4,)])
    assert "exact" in command("explain", tmp_path / "out", "s2").stdout
    assert command("report", tmp_path / "out", "--out", tmp_path / "report.html").returncode == 0


def test_cases_that_are_grouped_a_part_at_a_time_are_whole_and_in_order(tmp_path, monkeypatch):
    job = recon.Job.load(job_file(tmp_path, '[output]\npath = "out"\n'))
    monkeypatch.setattr(tuning, "STORE_CASE_ROWS_AT_A_TIME", 20)
    for night in range(2):
        for name, rows in zip(("ledger", "bank"), crowded_books(5, 150), strict=True):
            rows.gather_every(2, night).write_parquet(tmp_path / name / f"{night}.parquet")
        job.run(day(8 + night))
    assert job.store.exceptions.collect().height > 60
    assert pl.read_parquet(tmp_path / "out/cases.parquet").equals(job.store.cases.collect())


def test_a_folder_changes_hands_between_runs_but_never_loses_a_users_file(tmp_path):
    once = recon.Job.load(one_off_job(tmp_path, 'path = "out"'))
    nightly, path = nightly_job(tmp_path, '[output]\npath = "out"'), tmp_path / "out/matches.parquet"
    deliver(nightly, 0, ["x A 1 0"], ["y A 1 0"])
    once.run()
    assert pl.read_parquet(path)["id"].to_list() == ["s1", "t1"]
    nightly.run(day(1))
    assert pl.read_parquet(path)["id"].to_list() == ["x", "y"]
    (path / "mine.parquet").write_text("mine")
    for job in (once, nightly):
        with pytest.raises(ReconError, match="is a folder"):
            job.run()
    assert (path / "mine.parquet").read_text() == "mine"
