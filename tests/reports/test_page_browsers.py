"""What browsers do differently, in both Chromium and Firefox: printing, narrow screens and the address."""

import gc
import re
import shutil
import subprocess
import time
import warnings

import pytest

import recon
from tests.ledgers import ledger
from tests.reports.browsers import Chromium, Firefox

LISTED = "[...document.querySelectorAll('#list tbody')].map(body => body.querySelector('.id').innerText)"
CONTROLS = "['search', 'currency'].map(id => document.getElementById(id).value)"
# These are the cells and amounts that leave their section, and the amounts that are broken over lines.
MISFITS = """[...document.querySelectorAll('section :is(td, .amount)')].filter(it => {
    const box = it.getBoundingClientRect(), room = it.closest('section').getBoundingClientRect();
    return box.width && (box.left < room.left || box.right > room.right || it.matches('.amount') && box.height > 25);
}).map(it => it.innerText)"""


@pytest.fixture(scope="module")
def marionette(tmp_path_factory):
    driver = pytest.importorskip("marionette_driver.marionette")
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("firefox-esr is not on PATH")
    folder = tmp_path_factory.mktemp("firefox")
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):  # It leaks sockets while Firefox starts.
        launched = driver.Marionette(
            bin=program,
            port=0,
            headless=True,
            app="fxdesktop",
            prefs={"network.dns.disabled": True},
            workspace=str(folder),
            gecko_log=str(folder / "gecko.log"),
        )
        gc.collect()
    launched.start_session()
    yield launched
    launched.quit()
    launched.cleanup()


@pytest.fixture(params=["chromium", "firefox"])
def tab_of(request, tmp_path):
    """Opens the report on something, in each of the browsers."""
    if request.param == "firefox":
        tab = Firefox(request.getfixturevalue("marionette"))
    else:
        page = request.getfixturevalue("browser").new_page(offline=True)
        request.addfinalizer(page.close)
        tab = Chromium(page)

    def show(what, view=""):
        tab.open(recon.report(what, tmp_path / "report.html").path.as_uri() + view)
        return tab

    return show


def print_to_text(tab):
    """Return the words on the printed sheets, line by line. What lies beyond a sheet's edge is not among them."""
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on PATH")
    done = subprocess.run(["pdftotext", "-layout", "-", "-"], input=tab.pdf(), capture_output=True, check=True)
    return re.sub(r"[ \xa0]+", " ", done.stdout.decode())


def wait_for(tab, expression, expected):
    """Going back changes the address first, and the page a moment later."""
    deadline = time.monotonic() + 10
    while tab.evaluate(expression) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert tab.evaluate(expression) == expected


def long_rows(letter, amount):
    return ledger(f"{letter * 32} {'W' * 35} {amount} 0", description=["M" * 120])


def test_a_print_has_every_case_of_the_view_and_names_its_filter(tab_of):
    source = ledger(*(f"s{n} R{n} {n + 1} 0 {'EUR' if n < 2521 else 'USD'}" for n in range(2600)))
    tab = tab_of(recon.reconcile(source, ledger("t T 1 0 USD")), "#currency=EUR")
    text = print_to_text(tab)
    printed = re.findall(r"\bs(\d+) R\1 2026-03-01 ([\d,]+)\.00 EUR", text)
    assert printed == [(str(n), f"{n + 1:,}") for n in reversed(range(2521))]
    for words in ("2,521 of 2,601 open cases", "Currency: EUR", "All of these are printed"):
        assert words in text
    assert "Nothing is left out" not in text
    sheets = [sheet for sheet in text.split("\f") if re.search(r"\bs\d+ R", sheet)]
    assert all("Case Id Reference Date Amount Id Reference Date Amount" in sheet for sheet in sheets)
    wait_for(tab, f"{LISTED}.length", 50)


def test_long_text_wraps_and_amounts_stay_whole_on_paper_and_on_any_screen(tab_of, store):
    store.add(long_rows("a", "-123456789012.34"), long_rows("b", "-28.5"), as_of="2026-04-01")
    case = store.cases.collect()["case_id"].item()
    store.write_off(case, why="N" * 300, who="O" * 40)
    store.reopen(case, why="Paid after all")
    tab = tab_of(store)
    assert re.search(r"2026-03-01 -123,456,789,012\.34 EUR b+ W+ 2026-03-01 -28\.50 EUR", print_to_text(tab))
    for width in (390, 800, 1024, 1280):
        tab.resize(width)
        wait_for(tab, "window.innerWidth", width)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(MISFITS) == [], width


def test_the_address_keeps_the_view(tab_of, demo):
    tab = tab_of(demo)
    everything = tab.evaluate(LISTED)
    tab.choose("#currency", "USD")
    tab.type("#search", "inv 1008")
    assert tab.evaluate("location.hash") == "#search=inv+1008&currency=USD"

    def leave_and_return():
        tab.open("about:blank")
        tab.back()

    for step, controls, found in [
        (tab.reload, ["inv 1008", "USD"], ["L10"]),
        (leave_and_return, ["inv 1008", "USD"], ["L10"]),
        (tab.back, ["", "USD"], ["B07", "L10"]),
        (tab.back, ["", ""], everything),
    ]:
        step()
        wait_for(tab, f"[{CONTROLS}, {LISTED}]", [controls, found])
