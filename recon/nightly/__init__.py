"""Incremental runs on a store. Neither matches nor classifies: it chooses which rows the engine must see.

`storage` keeps files, and `state` keeps rows in them. A `night` takes deliveries in and `decisions` come from
people; both go through `settling`. The `journal` keeps records and alerts. `Store` is the public face.
"""

from recon.nightly.decisions import Decision
from recon.nightly.night import Night
from recon.nightly.store import Store

__all__ = ["Decision", "Night", "Store"]
