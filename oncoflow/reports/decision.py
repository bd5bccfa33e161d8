"""Adds a model version's promotion decision to its evaluation report, which is stored before that decision is made."""

import re
from collections.abc import Sequence

from oncoflow.artifacts.names import REPORT
from oncoflow.audit.changes import DataChanges
from oncoflow.registry import Registry, Version
from oncoflow.registry.history import standing
from oncoflow.reports.pages import render
from oncoflow.store import Store

# A report of 0.2.0 or earlier has no placeholder for the decision, which then goes straight after its title.
_PLACEHOLDER = re.compile(r'(?<=</h1>)(\s*<div id="decision".*?</div>)?', re.DOTALL)


def report_with_decision(
    store: Store, version: Version, evaluation: str, changes: DataChanges | None, outdated: Sequence[str] = ()
) -> str:
    """A report on a version, which opens with where that version stands now, and with any changes to its data.

    `outdated` holds sentences on the versions that learnt labels which have since changed.
    """
    decisions = Registry(store, version.name).decisions()
    banner = render("decision.html", v=version, standing=standing(version, decisions))
    banner += render("changes.html", changes=changes, outdated=outdated)
    page = (store.folder(evaluation) / REPORT).read_text(encoding="utf-8")
    return _PLACEHOLDER.sub(lambda _: banner, page, count=1)
