"""The page on which a run's lineage can be browsed."""

from collections import defaultdict

from oncoflow.audit.lineage import StepRecord, upstream_steps
from oncoflow.reports.pages import render
from oncoflow.store import Store

LINEAGE = "lineage.html"


def lineage_page(store: Store, name: str, *last_steps: str) -> str:
    """The graph of `last_steps` and of all steps before them, then each step with its inputs and outputs.

    `last_steps` holds addresses of lineage records. Each one's graph is drawn below that of the one before it.
    """
    steps: dict[str, StepRecord] = {}
    depths: dict[str, int] = {}
    levels: dict[int, list[str]] = defaultdict(list)
    for last_step in last_steps:
        start_depth = len(levels) - 1
        for address, step in upstream_steps(store, last_step).items():
            steps[address] = step
            depths[address] = 1 + max((depths[source.step] for source in step.inputs), default=start_depth)
            levels[depths[address]].append(address)
    # `table` would be a dataset for the page to credit.
    return render("lineage.html", name=name, steps=steps, levels=list(levels.values()), table=None, show_private=True)
