"""What each feature beyond the plain run costs, through Python, the command line and a job file.

    python -m benchmarks.features [--sizes 1000 100000 5000000] [--seed N] [--cpu] [WORD ...]

A cell has the seconds, the peak megabytes, and the multiple of the ordinary run of that size and interface. Each is one
process, in a fresh copy of the folder that it needs. "python" is the call alone, after `import recon`; the others
include start-up. Above a million payments, a feature that takes over five seconds goes through one interface only, and
bank statements have 250,000 entries. A night is a fiftieth of the store. `benchmarks.shop` describes the inputs.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

INTERFACES = ("python", "command", "job")
LARGE_PAYMENTS, MAX_REPEATED_S, MAX_STATEMENT_ENTRIES = 1_000_000, 5, 250_000
FORMATS = ("camt", "mt940", "bai2", "ofx")

# What the Python of the tables below may use. The store's rules absorb the card fee, so its journal has entries.
PRELUDE = """
import os, time, polars as pl, recon
from recon import Feed, FlowLeg, Store, reconcile
RULES = [*recon.DEFAULT_RULES, recon.Pair(days=3, fee=recon.Fee(fixed="0.25"), name="fee")]
def add(day="2026-04-02", alerts=None, **options):
    ledger = Feed("ledger", filter="state <> 'void'", **options)
    Store("state").add(ledger, "bank", as_of=day, by="account", rules=RULES, alerts=alerts)
def flow():
    legs = [FlowLeg("charged", "a", "b"), FlowLeg("paid", {"feed": "b", "reference": "payout"}, "c")]
    return recon.Flow({"a": "ledger", "b": "charges.parquet", "c": "payouts.parquet"}, legs)
"""
FEEDS = 'source.path = "ledger"\ntarget.path = "bank"\n'
OUT = 'output.path = "out"\n'
STORE = f"""{FEEDS}state.path = "state"
by = "account"
source.filter = "state <> 'void'"
rules = [{{kind = "default"}}, {{kind = "pair", days = 3, fee = {{fixed = "0.25"}}, name = "fee"}}]
"""
FLOW = """feeds = {a.path = "ledger", b.path = "charges.parquet", c.path = "payouts.parquet"}
legs = [{name = "charged", source = "a", target = "b"},
        {name = "paid", source = {feed = "b", reference = "payout"}, target = "c"}]
"""
NIGHT = "run job.toml --as-of 2026-04-02"
NEW_FILES = {"ledger": "ledger/2", "bank": "bank/2"}

# The folders that features start from: the one that each is made of, and the Python that makes it.
FOLDERS = {
    "books": (None, "shop.write_books(payments, seed)"),
    "exports": ("books", "shop.write_exports()"),
    **{format: ("books", f"shop.write_statements({format!r})") for format in FORMATS},
    "series": (None, "shop.write_series(payments)"),
    "output": ("books", "reconcile('ledger', 'bank', rules=RULES).write_parquet('out')"),
    "store": ("books", "add('2026-04-01')"),
    "two nights": ("store", "[os.replace(f'later/{it}.parquet', f'{it}/2.parquet') for it in shop.SIDES]; add()"),
    "exported": (
        "store",
        f"open('job.toml', 'w').write({STORE + OUT!r}); recon.Job.load('job.toml').run('2026-04-01')",
    ),
    "workbook": ("store", "recon.report('state', 'cases.xlsx'); shop.fill_in('cases.xlsx')"),
    "payouts": ("books", "shop.write_payouts()"),
    "traced": ("payouts", "recon.follow(flow()).write_parquet('out')"),
}


class Feature(NamedTuple):
    folder: str
    python: str | None
    command: str | None = None
    job: str | None = None  # The job file.
    job_command: str = "run job.toml"
    arrivals: dict[str, str] | None = None  # The files of `later/` that are moved first, and where to.


def one_off(folder="books", source="ledger", target="bank", *, python="", flags="", job="", feed=""):
    call = f"reconcile({source!r}, Feed({target!r}, {feed}), {python}).write_parquet('out')"
    feeds = f'source.path = "{source}"\ntarget.path = "{target}"\n'
    return Feature(folder, call, f"run {source} {target} --out out {flags}", feeds + OUT + job)


def night(arrivals, options="", job="", folder="store"):
    return Feature(folder, f"add({options})", None, STORE + job, NIGHT, arrivals)


def on_store(python, command, folder="store"):
    """`command` has {} for the store's folder, or for the job file."""
    return Feature(folder, python, command.format("state"), STORE, command.format("job.toml"))


def on_output(python, command, folder="output", job=FEEDS):
    return Feature(folder, python, command.format("out"), job + OUT, command.format("job.toml"))


FEATURES = {
    "ordinary run": one_off(),
    "keep": one_off(feed="keep=['method']", flags="--target-keep method", job='target.keep = ["method"]'),
    "compare": one_off(python="compare='method'", flags="--compare method", job='compare = "method"'),
    "series": one_off("series", "series-ledger.parquet", "series-bank.parquet"),
    "narrative": one_off(
        feed="reference=None",
        python="rules='narrative'",
        flags="--rules narrative --target-reference none",
        job='rules = "narrative"\ntarget.reference = false',
    ),
    "CSV with controls": one_off("exports", "ledger.csv", "bank.csv"),
    **{f"statement: {format}": one_off(format, "cashbook.parquet", "statement.txt") for format in FORMATS},
    "init": Feature("exports", None, "init ledger.csv bank.csv"),
    "suggest": Feature("output", "recon.suggest('out').collect()"),
    "output: page": on_output("recon.report('out', 'a.html')", "report {} -o a.html"),
    "output: workbook": on_output("recon.report('out', 'a.xlsx')", "report {} -o a.xlsx"),
    "output: explain": on_output("recon.explain('out', '123.45')", "explain {} 123.45"),
    "output: balances": on_output("recon.balances('out', '2026-02-28').collect()", "balances {} --through 2026-02-28"),
    "output: journal": on_output("recon.journal('out').collect()", "journal {} -o journal.csv"),
    "export: PostgreSQL": Feature("books", None, None, FEEDS + 'output.uri = "${DATABASE}"'),
    "store: first load": night(None, folder="books"),
    "store: night": night(NEW_FILES),
    "store: plan": Feature("store", None, None, STORE, "plan job.toml --as-of 2026-04-02", NEW_FILES),
    "store: money alerts": night(
        NEW_FILES,
        "alerts=recon.Alerts(max_case_amount=500, max_age_days=30)",
        "alerts = {max_case_amount = 500, max_age_days = 30}",
    ),
    "store: export to a folder": Feature("exported", None, None, STORE + OUT, NIGHT, NEW_FILES),
    "store: voids": night({"voids": "ledger/2"}),
    "store: withdrawals": night({"again": "ledger/1"}),
    "store: snapshot": night({"again": "ledger/2"}, "replaces='all'", 'source.replaces = "all"'),
    "store: at": Feature("two nights", "Store('state').at(run=1).exceptions.collect()"),
    "store: log": Feature("two nights", "Store('state').changes.filter(run=2).collect()"),
    "store: verify": on_store("Store('state').verify()", "verify {}"),
    "store: backup": on_store("Store('state').backup('copy')", "backup {} copy"),
    "store: balances": on_store("recon.balances('state', '2026-02-28').collect()", "balances {} --through 2026-02-28"),
    "store: journal": on_store("recon.journal('state').collect()", "journal {} -o journal.csv"),
    "store: close": on_store("Store('state').close('2026-02-28', who='a')", "close {} --through 2026-02-28 --who a"),
    "store: page": on_store("recon.report('state', 'a.html')", "report {} -o a.html"),
    "store: explain": on_store("recon.explain('state', '123.45')", "explain {} 123.45"),
    "store: workbook": on_store("recon.report('state', 'a.xlsx')", "report {} -o a.xlsx"),
    "store: apply workbook": on_store("Store('state').decide('filled.xlsx')", "decide {} from filled.xlsx", "workbook"),
    "flow": Feature("payouts", "recon.follow(flow()).write_parquet('out')", None, FLOW + OUT),
    "flow: page": on_output("recon.report('out', 'a.html')", "report {} -o a.html", "traced", FLOW),
}


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class Bench:
    """Runs features on books of one size. All run at one path, since a store remembers where its files were."""

    def __init__(self, home: Path, payments: int, seed: int) -> None:
        self.home, self.work, self.payments, self.seed = home, home / "work", payments, seed
        self.ordinary: dict[str, Cost] = {}

    def lay_out(self, name: str | None) -> None:
        """Make `work` a copy of a folder, which is made first if need be. Parquet files never change, so are linked."""
        if name and not (self.home / name).exists():
            base, code = FOLDERS[name]
            self.lay_out(base)
            given = f"from benchmarks import shop; payments, seed = {self.payments}, {self.seed}"
            self.run(["-c", f"{PRELUDE}{given}\n{code}"])
            self.work.rename(self.home / name)
        shutil.rmtree(self.work, ignore_errors=True)
        if name is None:
            self.work.mkdir(parents=True)
            return

        def link_or_copy(source: str, copy: str) -> None:
            (os.link if source.endswith(".parquet") else shutil.copy2)(source, copy)

        shutil.copytree(self.home / name, self.work, copy_function=link_or_copy)

    def run(self, arguments: list[str]) -> Cost:
        start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([sys.executable, *arguments], cwd=self.work, env=environment, **pipes) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):  # 3 says that an alert has fired.
            raise RuntimeError(f"{arguments[-1]} failed:\n{printed}")
        _, is_call, call = printed.rpartition("the call took ")
        seconds = (
            map(float, call.split()) if is_call else (time.perf_counter() - start, usage.ru_utime + usage.ru_stime)
        )
        return Cost(*seconds, usage.ru_maxrss / 1024)

    def measure(self, feature: Feature, interface: str) -> Cost:
        self.lay_out(feature.folder)
        for name, place in (feature.arrivals or {}).items():
            (self.work / f"later/{name}.parquet").replace(self.work / f"{place}.parquet")
        if interface == "python":
            now = "time.perf_counter(), time.process_time()"
            report = f"print('the call took', *(end - begin for begin, end in zip(start, ({now}))))"
            return self.run(["-c", f"{PRELUDE}start = {now}\n{feature.python}\n{report}"])
        if interface == "job":
            (self.work / "job.toml").write_text(feature.job)
        return self.run(["-m", "recon", *shlex.split(feature.job_command if interface == "job" else feature.command)])

    def list_cells(self, feature: Feature, interfaces: list[str], clock: str) -> list[str]:
        cells, is_slow = [], False
        for interface in interfaces:
            if is_slow or getattr(feature, interface) is None:
                cells.append("")
                continue
            if interface not in self.ordinary:
                self.ordinary[interface] = self.measure(FEATURES["ordinary run"], interface)
            is_ordinary = feature is FEATURES["ordinary run"]
            cost = self.ordinary[interface] if is_ordinary else self.measure(feature, interface)
            seconds = getattr(cost, clock)
            cells.append(
                f"{seconds:.3g} s, {cost.peak_mb:.0f} MB, {seconds / getattr(self.ordinary[interface], clock):.1f}x"
            )
            is_slow = self.payments > LARGE_PAYMENTS and seconds > MAX_REPEATED_S and not is_ordinary
        return cells


def main() -> None:
    from tests.nightly.server import postgres_server, programs

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the features whose names hold one of these")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 100_000, 5_000_000], help="payments")
    parser.add_argument("--interfaces", nargs="+", default=INTERFACES, choices=INTERFACES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu", action="store_true", help="give CPU time, which a busy machine changes less")
    parser.add_argument("--home", type=Path, help="keep the inputs and stores here, and use them again")
    options = parser.parse_args()
    names = [name for name in FEATURES if any(word in name for word in options.words or [""])]
    with ExitStack() as stack:
        home = options.home or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if "export: PostgreSQL" in names and programs():
            os.environ["DATABASE"] = f"postgresql://postgres@{stack.enter_context(postgres_server())}/postgres"
        else:
            names = [name for name in names if name != "export: PostgreSQL"]
        sizes = {*options.sizes, MAX_STATEMENT_ENTRIES}
        benches = {size: Bench(home.resolve() / f"{size}-{options.seed}", size, options.seed) for size in sizes}
        for size in options.sizes:
            columns = options.interfaces
            print(f"\n| {size:,} payments | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
            for name in names:
                is_cut = name.startswith("statement") and size > LARGE_PAYMENTS
                bench = benches[MAX_STATEMENT_ENTRIES if is_cut else size]
                cells = bench.list_cells(FEATURES[name], columns, "cpu_s" if options.cpu else "wall_s")
                print(f"| {name}{f' ({bench.payments:,})' * is_cut} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
