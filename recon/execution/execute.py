"""Chooses how a plan runs: in one pass, or once for each hash partition of the keys.

`weighing` decides. `shares` divides the reading, `spill` deals the rows into partitions, `passes` runs
the engine on each, `assembly` puts the tables back in order, and `on_disk` holds them.
Each step is a set of tasks from files to files, which `workers` runs here or on a cluster.
"""

from recon.execution.budget import Resources
from recon.execution.plan import Plan
from recon.execution.sizing import weigh
from recon.results.tables import InMemory, Tables


def execute(plan: Plan, resources: Resources, keep_input: bool) -> Tables:
    plan = weigh(plan, resources, keep_input)
    if plan.fits:
        return InMemory(plan, keep_input)
    # Loaded only now, since most runs fit.
    from recon.execution.partitioned import OnDisk
    from recon.execution.spill import partitioned

    with partitioned(plan, resources, keep_input) as partitions:
        return OnDisk(partitions, resources)
