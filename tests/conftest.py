import os

import pytest

import recon
from recon import tuning
from tests.tiny import TINY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("RECON_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped where no test may be: {report.longrepr}"
    return report


@pytest.fixture
def store(tmp_path):
    """Whatever a test does to it, the store must be sound afterwards."""
    store = recon.Store(tmp_path / "state")
    yield store
    if recon.Store.is_at(store.path):
        assert store.verify() == []


@pytest.fixture(params=["usual", "tiny"])
def thresholds(request, monkeypatch):
    """Runs a test twice: with the usual size thresholds, and with all of them tiny."""
    for name, size in TINY.items() if request.param == "tiny" else ():
        monkeypatch.setattr(tuning, name, size)
