"""Tells people how runs go: a record of each, alerts, and metrics."""

from recon.nightly.watch.alerts import Alerts
from recon.nightly.watch.journal import Journal
from recon.nightly.watch.watch import Watch

__all__ = ["Alerts", "Journal", "Watch"]
