"""The monitoring step, which compares a model's recent traffic with its reference distribution."""

from datetime import UTC, datetime, timedelta

from oncoflow.artifacts.evaluation import Metrics, read_evaluation
from oncoflow.audit.predictions import STAGING, LoggedPrediction, newest_first
from oncoflow.bundle.manifest import read_bundle
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.locations import decrypt_address
from oncoflow.monitoring.drift import MIN_IMAGES, drift
from oncoflow.monitoring.result import MonitorResult
from oncoflow.monitoring.truth import diagnosed_metrics, performance_drop_checks
from oncoflow.registry import Registry, find_bundle
from oncoflow.reports.pages import render
from oncoflow.store import Store
from oncoflow.study.schema import Monitor


def monitor(model: str, store: Store, settings: Monitor) -> MonitorResult:
    """Check a model's newest distinct images for drift, score it on any later diagnoses, and store the result."""
    manifest, digest = read_bundle(find_bundle(model, store.address))
    now = datetime.now(UTC)
    window: dict[str, LoggedPrediction] = {}
    for prediction in newest_first(store, manifest.name, now - timedelta(days=settings.days)):
        if prediction.model == digest and prediction.verb == "predict" and prediction.caller.name != STAGING:
            window.setdefault(prediction.image, prediction)
            if len(window) == settings.window:
                break
    checks, diagnosed = drift(list(window.values()), manifest.reference), None
    if settings.truth:
        diagnosed = diagnosed_metrics(
            fetch_file(decrypt_address(settings.truth, store), MAX_BYTES), store, manifest, digest
        )
        for version in Registry(store, manifest.name).versions():
            if version.digest == digest:
                checks |= performance_drop_checks(diagnosed, read_evaluation(store.folder(version.evaluation)))
    times = [prediction.time for prediction in window.values()]
    first, last = min(times, default=None), max(times, default=None)
    result = MonitorResult(
        name=manifest.name,
        digest=digest,
        time=now,
        images=len(window),
        first=first,
        last=last,
        checks=checks,
        truth=diagnosed,
    )
    result.put(store)
    return result


def page(result: MonitorResult) -> str:
    """A result as an HTML page. It contains no patient data."""
    diagnosed = Metrics.model_validate(result.truth) if result.truth and result.truth["images"] else None
    return render("monitor.html", result=result, diagnosed=diagnosed, min_images=MIN_IMAGES, table=None, reveal=True)
