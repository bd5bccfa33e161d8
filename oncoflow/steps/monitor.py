"""The monitoring step: it checks a model's recent images for drift, scores it on diagnoses, and judges any shadow.

A shadow is a model version that gets a copy of live requests. The gate decides whether it may replace the champion, and
holds a version when a person or more data must settle that.
"""

from datetime import UTC, datetime, timedelta

from oncoflow.artifacts.evaluation import Metrics, read_evaluation
from oncoflow.audit import runs
from oncoflow.audit.predictions import LoggedPrediction, prediction_reader
from oncoflow.audit.shadow import current_shadow
from oncoflow.bundle.manifest import read_bundle
from oncoflow.data.sheets.reader import MAX_BYTES
from oncoflow.data.sources.fetch import fetch_file
from oncoflow.data.sources.locations import decrypt_address
from oncoflow.monitoring.drift import MIN_IMAGES, drift
from oncoflow.monitoring.result import MonitorResult, ShadowComparison
from oncoflow.monitoring.shadow import compare_shadow
from oncoflow.monitoring.truth import (
    by_image,
    diagnosed_metrics,
    logged_diagnoses,
    performance_drop_checks,
    sheet_diagnoses,
)
from oncoflow.registry import PIPELINE, Decision, Registry, find_bundle
from oncoflow.reports.pages import render
from oncoflow.steps import gate
from oncoflow.store import Store
from oncoflow.study.schema import Monitor


def monitor(model: str, store: Store, settings: Monitor) -> MonitorResult:
    """Check a model's newest distinct images and its recent diagnoses, and store the result."""
    manifest, digest = read_bundle(find_bundle(model, store.address))
    now, registry = datetime.now(UTC), Registry(store, manifest.name)
    since, window = now - timedelta(days=settings.days), dict[str, LoggedPrediction]()
    # A prediction's verb is the kind of request.
    for prediction in prediction_reader(store, manifest.name).newest_first(since):
        if prediction.model == digest and prediction.verb == "predict" and prediction.is_live:
            window.setdefault(prediction.image, prediction)
            if len(window) == settings.window:
                break
    times = [prediction.time for prediction in window.values()]
    result = MonitorResult(
        name=manifest.name,
        digest=digest,
        time=now,
        images=len(window),
        first=min(times, default=None),
        last=max(times, default=None),
        checks=drift(list(window.values()), manifest.reference),
    )
    diagnosed, result.unmatched_diagnoses = logged_diagnoses(store, manifest.name)
    if settings.truth:
        diagnosed += sheet_diagnoses(fetch_file(decrypt_address(settings.truth, store), MAX_BYTES), store, manifest)
    if (recent := [one for one in diagnosed if (one.time or now) >= since]) or settings.truth:
        result.truth = diagnosed_metrics(recent, manifest, digest)
        for version in registry.ancestry(digest)[:1]:
            result.checks |= performance_drop_checks(result.truth, read_evaluation(store.folder(version.evaluation)))
    if (choice := current_shadow(store, manifest.name)) and choice.digest != digest:
        shadow_manifest, _ = read_bundle(store.folder(f"bundles/{choice.digest}"))
        result.shadow = compare_shadow(store, choice, shadow_manifest, [*window.values()], by_image(diagnosed, digest))
        _judge_shadow(registry, digest, result.shadow)
    result.put(store)
    return result


def _judge_shadow(registry: Registry, monitored: str, shadow: ShadowComparison) -> None:
    """Put the comparison to the gate. It can pass or reject a version that was held, but promotes none."""
    champion, last = registry.champion(), registry.last_decision(shadow.digest)
    if not (shadow.differences and champion and champion.digest == monitored):
        return
    test = gate.ChallengerTest(images=shadow.tested, groups=shadow.tested, differences=shadow.differences)
    margin = gate.rules_of(registry, champion).margin
    verdict = gate.challenger_verdict(champion.reference, test, margin, "live results with a diagnosis")
    verdict = verdict._replace(outcome="passed") if verdict.outcome == "promoted" else verdict
    shadow.outcome, shadow.reason = verdict.outcome, verdict.reason
    if last and last.outcome == "held" and verdict.outcome != "held":
        fields = last.model_dump(include={"version", "digest"})
        registry.decide(
            Decision(**verdict._asdict(), **fields, by=PIPELINE, replaces=champion.number, run=runs.current_run())
        )


def page(result: MonitorResult) -> str:
    """A result as an HTML page. It contains no patient data."""
    diagnosed = Metrics.model_validate(result.truth) if result.truth and result.truth["images"] else None
    return render(
        "monitor.html", result=result, diagnosed=diagnosed, min_images=MIN_IMAGES, table=None, show_private=True
    )
