"""Compare a model's recent traffic with its reference."""

from datetime import UTC, datetime, timedelta

from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.audit.predictions import STAGING, LoggedPrediction, newest_first
from oncoflow.bundle.manifest import read_bundle
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.locations import reveal
from oncoflow.monitoring.drift import MIN_IMAGES, drift
from oncoflow.monitoring.result import MonitorResult
from oncoflow.monitoring.truth import diagnosed_metrics, shortfall_checks
from oncoflow.registry import Registry, find_bundle
from oncoflow.reports.pages import render
from oncoflow.store import Store
from oncoflow.study.schema import Monitor


def monitor(model: str, store: Store, settings: Monitor) -> MonitorResult:
    """Check the newest distinct images that a model was asked to predict, and keep the result in the store."""
    manifest, digest = read_bundle(find_bundle(model, store.address))
    now = datetime.now(UTC)
    window: dict[str, LoggedPrediction] = {}
    for line in newest_first(store, manifest.name, now - timedelta(days=settings.days)):
        if line.model == digest and line.verb == "predict" and line.caller.name != STAGING:
            window.setdefault(line.image, line)
            if len(window) == settings.window:
                break
    checks, real = drift(list(window.values()), manifest.reference), None
    if settings.truth:
        real = diagnosed_metrics(fetch_file(reveal(settings.truth, store), MAX_BYTES), store, manifest, digest)
        for version in Registry(store, manifest.name).versions():
            if version.digest == digest:
                checks |= shortfall_checks(real, read_evaluation(store.folder(version.evaluation)))
    times = [line.time for line in window.values()]
    first, last = min(times, default=None), max(times, default=None)
    found = MonitorResult(
        name=manifest.name,
        digest=digest,
        time=now,
        images=len(window),
        first=first,
        last=last,
        checks=checks,
        truth=real,
    )
    found.put(store)
    return found


def page(found: MonitorResult) -> str:
    """A result as a page. It holds nothing of any patient."""
    return render("monitor.html", found=found, least=MIN_IMAGES, table=None, reveal=True)
