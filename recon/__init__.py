"""Match a ledger against a bank or processor feed, and classify every row left over.

Importing recon runs no Polars query and starts no thread, so a process may still fork afterwards.
"""

from recon.api import balances, classify, diagnose, explain, follow, journal, reconcile, report, suggest
from recon.connectors.postgres import Postgres
from recon.errors import ReconError
from recon.feeds.feed import Feed
from recon.flows.flow import Flow, FlowLeg
from recon.flows.one_off import FlowResult
from recon.flows.store import FlowStore
from recon.jobs.job import Job
from recon.matching.amounts import Fee
from recon.matching.calendars import Calendar
from recon.matching.group import Group
from recon.matching.keys import Key
from recon.matching.pair import Pair
from recon.matching.presets import DEFAULT_RULES, NARRATIVE_RULES
from recon.matching.reversal import Reversal
from recon.matching.series import Series
from recon.matching.similar import Similar, SimilarGroup
from recon.matching.subset import Subset
from recon.monitoring.alerts import Alerts
from recon.results.result import Result
from recon.store.decisions.decision import Decision
from recon.store.store import Store
from recon.version import __version__

__all__ = [
    "DEFAULT_RULES",
    "NARRATIVE_RULES",
    "Alerts",
    "Calendar",
    "Decision",
    "Fee",
    "Feed",
    "Flow",
    "FlowLeg",
    "FlowResult",
    "FlowStore",
    "Group",
    "Job",
    "Key",
    "Pair",
    "Postgres",
    "ReconError",
    "Result",
    "Reversal",
    "Series",
    "Similar",
    "SimilarGroup",
    "Store",
    "Subset",
    "__version__",
    "balances",
    "classify",
    "diagnose",
    "explain",
    "follow",
    "journal",
    "reconcile",
    "report",
    "suggest",
]
