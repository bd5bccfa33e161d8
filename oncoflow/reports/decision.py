"""Adds the decision on a version to its evaluation report, which is written and stored before anything is decided."""

import re

from oncoflow.artifacts.names import REPORT
from oncoflow.registry import Registry, Version
from oncoflow.registry.history import standing
from oncoflow.reports.pages import render
from oncoflow.store import Store

# A report of 0.2.0 or earlier has no place kept for the decision, which then goes straight after its title.
_PLACE = re.compile(r'(?<=</h1>)(\s*<div id="decision".*?</div>)?', re.DOTALL)


def report_with_decision(store: Store, version: Version) -> str:
    """A version's report, which opens with where that version stands now."""
    decisions = Registry(store, version.name).decisions()
    banner = render("decision.html", v=version, standing=standing(version, decisions))
    page = (store.folder(version.evaluation) / REPORT).read_text(encoding="utf-8")
    return _PLACE.sub(lambda _: banner, page, count=1)
