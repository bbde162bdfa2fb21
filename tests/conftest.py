import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("RECON_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped where no test may be: {report.longrepr}"
    return report
