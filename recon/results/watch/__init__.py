"""Tells people how runs go, one-off and nightly alike: a record of each, alerts, and metrics."""

from recon.results.watch.alerts import Alert, Alerts
from recon.results.watch.fingerprint import fingerprint
from recon.results.watch.watch import Watch

__all__ = ["Alert", "Alerts", "Watch", "fingerprint"]
