import shutil

import openpyxl
import pytest

import recon
from tests.ledgers import ROOT

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def page_of(browser, tmp_path):
    """Opens the report on something. The page may log no error, and ask for nothing but its own file."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.split("#")[0] == path.as_uri() or faults.append(request.url))

    def show(what, view=""):
        recon.report(what, path)
        page.goto("about:blank")  # Otherwise a new view of the same address would not load the file again.
        page.goto(path.as_uri() + view)
        return page

    yield show
    page.close()
    assert faults == []


@pytest.fixture
def demo():
    return recon.reconcile(ROOT / "data/ledger.csv", ROOT / "data/bank.csv")


@pytest.fixture
def book_of(tmp_path):
    return lambda what: openpyxl.load_workbook(recon.report(what, tmp_path / "report.xlsx").path)
