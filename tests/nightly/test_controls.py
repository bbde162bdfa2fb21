"""A store keeps the controls of its files, and follows their balances from night to night."""

import pytest

import recon
from tests.nightly.nights import day


@pytest.fixture
def deliver(tmp_path):
    """Writes a day's export, whose balance rises by 3 a day, and runs a night."""
    store = recon.Store(tmp_path / "state")
    (tmp_path / "bank").mkdir()

    def run(number, name=None, total=3, **options):
        if number is not None:
            lines = [f"{number}{n},R{number}{n},{day(number)},{n},{3 * number + n * (n + 1) // 2}" for n in (1, 2)]
            text = "\n".join(["id,reference,date,amount,balance", *lines, f"Total,,,{total}\n"])
            (tmp_path / "bank" / f"{name or number}.csv").write_text(text)
        return store.add(None, recon.Feed(tmp_path / "bank", **options), as_of=day(9))

    run.store = store
    return run


def failed(store):
    return store.controls.filter(holds=False).select("kind", "stated", "found").collect().rows()


def alerts(record):
    return [alert["message"] for alert in record.alerts if alert["kind"] == "control"]


def test_a_failed_control_alerts_once_and_goes_when_the_file_is_mended(deliver, thresholds):
    record = deliver(1, total=30)
    assert (record.complete, record.needs_attention) == (False, True)
    assert "1.csv, line 4) states a total of 30.00" in alerts(record)[0]
    record = deliver(2)
    assert (record.complete, alerts(record), failed(deliver.store)) == (False, [], [("total", 30, 3)])
    assert (deliver(1).control_failure, failed(deliver.store)) == (None, [])
    assert failed(deliver.store.at(run=1)) == [("total", 30, 3)]


@pytest.mark.parametrize("name", [None, "latest"])
def test_a_missing_day_breaks_continuity_until_it_comes(deliver, name):
    assert alerts(deliver(1, name)) == alerts(deliver(2, name)) == []
    assert "an opening balance of 12.00, but the balance before it was 9.00" in alerts(deliver(4, name))[0]
    assert (alerts(deliver(3)), failed(deliver.store)) == ([], [])
    assert deliver.store.tables().opening_balances("target")["amount"].to_list() == [3]


def test_an_opening_balance_counts_on_a_night_without_files(deliver):
    deliver(1)
    assert len(alerts(deliver(None, opening_balance=5))) == 1
    assert (alerts(deliver(None, opening_balance=3)), failed(deliver.store)) == ([], [])
