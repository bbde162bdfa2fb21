"""Match a ledger against a bank or processor feed, and classify every row left over."""

from typing import TYPE_CHECKING, Any

from recon.errors import ReconError as ReconError
from recon.loading import load as _load
from recon.version import __version__ as __version__

if TYPE_CHECKING:
    from recon.api import classify as classify
    from recon.api import reconcile as reconcile
    from recon.feeds import Feed as Feed
    from recon.feeds.sources.postgres import Postgres as Postgres
    from recon.jobs import Job as Job
    from recon.matching import DEFAULT_RULES as DEFAULT_RULES
    from recon.matching import NARRATIVE_RULES as NARRATIVE_RULES
    from recon.matching import Calendar as Calendar
    from recon.matching import Fee as Fee
    from recon.matching import Group as Group
    from recon.matching import Key as Key
    from recon.matching import Pair as Pair
    from recon.matching import Reversal as Reversal
    from recon.matching import Similar as Similar
    from recon.matching import Subset as Subset
    from recon.nightly import Decision as Decision
    from recon.nightly import Store as Store
    from recon.results import Result as Result
    from recon.results.watch import Alerts as Alerts
    from recon.review import diagnose as diagnose
    from recon.review import explain as explain
    from recon.review import report as report

# Loaded on first use, so that `recon --help` does not wait for Polars.
_HOMES = {
    "classify": "api",
    "reconcile": "api",
    "Feed": "feeds",
    "Postgres": "feeds.sources.postgres",
    "Job": "jobs",
    "DEFAULT_RULES": "matching",
    "NARRATIVE_RULES": "matching",
    "Calendar": "matching",
    "Fee": "matching",
    "Group": "matching",
    "Key": "matching",
    "Pair": "matching",
    "Reversal": "matching",
    "Similar": "matching",
    "Subset": "matching",
    "Result": "results",
    "Alerts": "results.watch",
    "Decision": "nightly",
    "Store": "nightly",
    "diagnose": "review",
    "explain": "review",
    "report": "review",
}
__all__ = ["ReconError", "__version__", *_HOMES]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'recon' has no attribute {name!r}")
        globals()[name] = getattr(_load(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
