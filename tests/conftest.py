import os

import pytest

import recon
from tests.tiny import make_thresholds_tiny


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
    if request.param == "tiny":
        make_thresholds_tiny(monkeypatch)
