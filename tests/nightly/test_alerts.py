import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import recon
from recon import Alerts, ReconError
from recon.cli import main
from tests.ledgers import command, ledger
from tests.nightly.nights import job_file, night


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_fit = len(body["message"]) <= server.max_length and server.refused_word not in body["message"]
            if is_up := is_fit and self.path not in server.down:
                server.received.append(f"{self.path} {body['title']} {body['message']}")
                server.has_received.set()
            self.send_response(200 if is_up else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.down, server.has_received = [], set(), threading.Event()
        server.max_length, server.refused_word = 10**6, "\0"
        server.url = f"json://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def kinds(record):
    return [alert["kind"] for alert in record.alerts]


def breaks(number, count):
    return [f"{number}-{n} R{number}x{n} 1 {number}" for n in range(count)]


def test_a_hung_run_alerts_while_it_is_still_running(store, receiver):
    def hang(rows):
        assert receiver.has_received.wait(60)
        return rows

    rows = ledger("s1 A 1 0")
    record = store.add(
        rows.lazy().map_batches(hang, schema=rows.schema), alerts=Alerts(notify=receiver.url, max_duration_s=0.05)
    )
    assert kinds(record) == kinds(store.records[0]) == ["duration"]
    assert len(receiver.received) == 1


def test_an_undelivered_alert_is_sent_by_the_next_run_to_those_who_lack_it(store, receiver, caplog):
    alerts = Alerts(notify=[receiver.url + "1", receiver.url + "2"])
    receiver.down.add("/token2")
    with pytest.raises(ReconError):
        night(store, 0, ledger("s1 A 1 0").drop("amount"), alerts=alerts)
    receiver.down.clear()
    for _ in range(2):
        assert night(store, 0, ["s1 A 1 0"], alerts=alerts).alerts == []
    assert [line.split()[0] for line in receiver.received] == ["/token1", "/token2"]
    assert all("run 1: failed" in line and "amount" in line for line in receiver.received)
    assert "token" not in caplog.text
    assert b"token" not in (store.path / "catalogue.sqlite").read_bytes()


def test_a_doubling_alerts_though_the_first_load_was_far_larger(store, receiver):
    options = {"rules": [], "alerts": Alerts(notify=receiver.url, max_silence_days=99)}
    records = [night(store, n, breaks(n, count), **options) for n, count in enumerate([2000, 50, 52, 48, 100])]
    assert list(map(kinds, records)) == [[], [], [], [], ["exceptions"]]
    assert (records[-1].exceptions_average, records[-1].exceptions_threshold) == (50, 99)
    assert "100 new exceptions" in receiver.received[0]


def test_neither_the_first_nights_nor_idle_runs_make_steady_books_alert(store):
    for number in range(7):
        for lines in (breaks(number, 200), None):
            assert night(store, number, lines, alerts=Alerts(max_silence_days=99)).alerts == []


def test_the_plain_rule_alerts_on_anything_above_the_average(store):
    options = {"rules": [], "alerts": Alerts(exceptions="above_average")}
    records = [night(store, n, breaks(n, count), **options) for n, count in enumerate([10, 10, 11])]
    assert list(map(kinds, records)) == [[], [], ["exceptions"]]


@pytest.mark.parametrize("cases", [0.3, 3, 25, 50, 500, 20_000])
@pytest.mark.parametrize("volume_varies_by", [0, 0.1])
def test_steady_books_seldom_alert_and_a_doubling_always_does(cases, volume_varies_by):
    rng = np.random.default_rng(0)
    expected = cases * rng.normal(1, volume_varies_by, 1500)
    nights = (rng.poisson(expected / 2) + 2 * rng.poisson(expected / 2)).tolist()  # Cases of one row, and of two.
    trailing = [nights[max(number - 14, 0) : number] for number in range(1, len(nights))]
    thresholds = np.array([Alerts().compute_threshold(earlier) for earlier in trailing])
    assert np.mean(nights[1:] > thresholds) < 0.02
    means = np.array([np.mean(earlier) for earlier in trailing])
    assert all((2 * means > thresholds)[means >= 50])


def test_a_feed_that_falls_silent_alerts_but_not_over_a_long_weekend(store):
    night(store, 0, ["s0 A 1 0"], ["t0 A 1 0"])
    assert night(store, 3, ["s3 B 1 3"]).alerts == []
    [alert] = night(store, 4, ["s4 C 1 4"], ["t0 A 1 0"]).alerts
    assert (alert["kind"], "target" in alert["message"]) == ("silent", True)
    assert night(store, 5, target=["t5 B 1 3"]).alerts == []


def test_a_run_for_an_earlier_day_does_not_make_a_feed_seem_silent(store):
    night(store, 20, ["s0 A 1 20"], ["t0 A 1 20"])
    night(store, 2, ["s1 B 1 2"], ["t1 B 1 2"])
    assert (night(store, 21).alerts, kinds(night(store, 24))) == ([], ["silent", "silent"])


def test_a_job_that_cannot_be_loaded_is_a_failed_run(tmp_path, store, receiver, monkeypatch):
    job = job_file(tmp_path, '[alerts]\nnotify = "${HOOK}"', source='id = "${ID}"')
    night(store, 0, ["s1 A 1 0"])
    assert (main(["run", str(job)]), receiver.received) == (1, [])
    monkeypatch.setenv("HOOK", receiver.url)
    assert main(["run", str(job)]) == 1
    assert [record.status for record in store.records] == ["done", "failed", "failed"]
    assert ["ID is not set" in line for line in receiver.received] == [True, True]
    assert store.runs.collect().height == 3


def test_a_url_that_cannot_work_fails_the_run_without_showing_itself(store):
    with pytest.raises(ReconError, match="URL 1") as raised:
        night(store, 0, ["s1 A 1 0"], alerts=Alerts(notify="nonesuch://token@127.0.0.1"))
    assert "token" not in str(raised.value)
    assert store.records[0].status == "failed"


def test_an_alert_sets_the_exit_code_and_metrics_follow_each_run(tmp_path, receiver):
    job = job_file(
        tmp_path, f'[alerts]\nnotify = ["{receiver.url}"]\nmax_duration_s = 0.001\nprometheus = "m/recon.prom"'
    )
    ledger("s1 A 1 0").write_parquet(tmp_path / "ledger/1.parquet")
    done = command("run", job, "--json")
    assert (done.returncode, len(json.loads(done.stdout)["alerts"]), len(receiver.received)) == (3, 1, 1)
    assert (
        f'recon_rows_read{{recon_job="job",textfile="{tmp_path}/m/recon.prom"}} 1.0'
        in (tmp_path / "m/recon.prom").read_text()
    )
    (tmp_path / "ledger/2.parquet").write_text("damaged")
    with pytest.raises(ReconError):
        recon.Job.load(job).run()
    assert (
        f'recon_run_success{{recon_job="job",textfile="{tmp_path}/m/recon.prom"}} 0.0'
        in (tmp_path / "m/recon.prom").read_text()
    )


def test_a_one_off_job_alerts_when_it_fails(tmp_path, receiver):
    sides = '[source]\npath = "a.csv"\n[target]\npath = "b.csv"\n[output]\npath = "out"\n'
    (tmp_path / "once.toml").write_text(f'{sides}[alerts]\nnotify = "{receiver.url}"')
    with pytest.raises(ReconError):
        recon.Job.load(tmp_path / "once.toml").run()
    assert "once: failed" in receiver.received[0]


@pytest.mark.parametrize("bad_night", [3, 4, 5])
def test_a_bad_night_alerts_while_the_first_rows_come_of_age(store, bad_night):
    for number in range(bad_night + 1):
        unpaid = [
            f"u{number}-{n} U{number}-{n} 1 {-9 * bool(number)}" for n in range(500 if number == bad_night else 0)
        ]
        record = night(store, number, [f"s{number} S{number} 1 {number}", *unpaid], [f"t{number} T{number} 1 {number}"])
        assert kinds(record) == ["exceptions"] * (number == bad_night)


@pytest.mark.parametrize("max_length", [1024, 160])
def test_an_alert_that_is_too_long_for_its_receiver_is_cut_and_holds_up_no_other(store, receiver, max_length):
    receiver.max_length, alerts = max_length, Alerts(notify=receiver.url)
    for name in ("x" * 3000, "absent"):
        with pytest.raises(ReconError):
            night(store, 0, recon.Feed(ledger("s1 A 1 0"), amount=name), alerts=alerts)
    assert ["xxx..." in line for line in receiver.received] == [True, False]
    assert "x" * 3000 in store.records[0].alerts[0]["message"]


def test_an_alert_that_a_receiver_never_takes_holds_up_no_later_run(store, receiver):
    receiver.refused_word, alerts = "unspeakable", Alerts(notify=receiver.url)
    for name in ("unspeakable", "absent"):
        with pytest.raises(ReconError):
            night(store, 0, recon.Feed(ledger("s1 A 1 0"), amount=name), alerts=alerts)
    assert ["run 2" in line for line in receiver.received] == [True]


def test_two_jobs_of_one_name_write_different_series(tmp_path):
    series = set()
    for name in ("cards", "payroll"):
        night(
            recon.Store(tmp_path / name / "state"), 0, ["s1 A 1 0"], alerts=Alerts(prometheus=tmp_path / f"{name}.prom")
        )
        series |= {
            it for it in (tmp_path / f"{name}.prom").read_text().splitlines() if it.startswith("recon_run_success")
        }
    assert len(series) == 2
