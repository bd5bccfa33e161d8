"""Lists a store's runs, cross-validations, validations, recalibrations and imports.

A study is the configuration of a run. An evaluation's `scheme` says how its test images were chosen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import ValidationError

from oncoflow.artifacts.evaluation import EvaluationResult
from oncoflow.artifacts.names import METRICS
from oncoflow.audit import runs
from oncoflow.errors import OncoflowError
from oncoflow.parallel import thread_map
from oncoflow.registry import Decision, Registry, Version, find_version
from oncoflow.store import Store
from oncoflow.store.chain import StoreDamaged

_READ_THREADS = 8
_MIN_PREFIX = 6
_KINDS_BY_MODE = {"inspect": "inspection", "review": "review", "compare": "comparison", "run": "run"}
_KINDS_BY_SCHEME = {"external": "external validation", "recalibration": "recalibration", "leaky": "random split"}


@dataclass
class RunSummary:
    """One run. It registered or validated the model `version`, and `decision` says whether that was promoted."""

    id: str
    kind: str
    study: str
    time: datetime
    evaluation: str = ""
    metrics: EvaluationResult | None = None
    version: Version | None = None
    decision: Decision | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    failure: str = ""

    @property
    def registered(self) -> Version | None:
        """The version that this run registered, if it did."""
        return self.version if self.decision and self.metrics else None


def stored_metrics(store: Store, evaluation: str, mentioning: str = "") -> EvaluationResult | None:
    """The metrics of an evaluation, or None if the store has none or their file lacks the text `mentioning`."""
    text = store.read_from(evaluation, METRICS)
    try:
        return EvaluationResult.model_validate_json(text) if text and mentioning.encode() in text else None
    except ValidationError:
        raise StoreDamaged(f"{evaluation}/{METRICS}", "has changed") from None


def stored_evaluations(store: Store, mentioning: str = "") -> dict[str, EvaluationResult]:
    """The metrics of every evaluation by its key, or of only those that mention some text."""
    keys = [f"evaluations/{name}" for name in store.names("evaluations")]
    read = partial(stored_metrics, store, mentioning=mentioning)
    results = zip(keys, thread_map(read, keys, _READ_THREADS), strict=True)
    return {key: metrics for key, metrics in results if metrics}


def external_validations(store: Store, digest: str) -> dict[str, EvaluationResult]:
    """Each evaluation of a bundle on other data by its key, oldest first."""
    external = [
        (key, metrics)
        for key, metrics in stored_evaluations(store, mentioning=digest).items()
        if metrics.scheme == "external" and digest in metrics.models.values()
    ]
    return dict(sorted(external, key=lambda pair: pair[1].time.timestamp() if pair[1].time else 0))


def list_runs(store: Store) -> list[RunSummary]:
    """Everything that a store has a record of, oldest first."""
    registries = [Registry(store, name) for name in store.names("models")]
    versions = {version.digest: version for registry in registries for version in registry.versions()}
    decisions = [decision for registry in registries for decision in registry.decisions()]
    evaluations = stored_evaluations(store)

    summaries = list(_recorded_runs(store, evaluations, versions))
    listed, by_evaluation = {run.evaluation for run in summaries}, {v.evaluation: v for v in versions.values()}
    # Recalibrations and imports have no run, and nor have the local evaluations of 0.2.0 and earlier.
    for key, metrics in ((key, metrics) for key, metrics in evaluations.items() if key not in listed):
        summary = RunSummary(key.partition("/")[2][:12], _kind("", metrics), metrics.study, _written(store, key))
        summary.evaluation, summary.metrics = key, metrics
        if version := by_evaluation.get(key):
            summary.kind = "import" if version.origin else summary.kind
            summary.study, summary.time, summary.settings = version.name, version.time, version.settings
            summary.decision = next((decision for decision in decisions if decision.digest == version.digest), None)
        summary.version = version or versions.get(metrics.models.get("external", ""))
        summaries.append(summary)
    return sorted(summaries, key=lambda summary: summary.time)


def find_run(store: Store, summaries: list[RunSummary], identifier: str) -> RunSummary:
    """The run with an id or with the start or end of one, or the run that made a model."""
    text = identifier.strip()
    matches = [run for run in summaries if run.id == text] or [
        run for run in summaries if len(text) >= _MIN_PREFIX and (run.id.startswith(text) or run.id.endswith(text))
    ]
    if len(matches) != 1 or text.partition("@")[0] in store.names("models"):
        try:
            digest = find_version(text, store).digest
        except OncoflowError:
            if text.partition("@")[0] in store.names("models"):
                raise
            problem = f"{len(matches)} runs match" if matches else "No run or model matches"
            raise OncoflowError(f"{problem} {text[:80]!r}. `oncoflow runs` lists their ids.") from None
        matches = [run for run in summaries if run.version and run.version.evaluation == run.evaluation]
        matches = [run for run in matches if run.version and run.version.digest == digest]
    return matches[0]


def previous_run(summaries: list[RunSummary], run: RunSummary) -> RunSummary | None:
    """The study's last finished run before this one."""
    earlier = summaries[: summaries.index(run)]
    return next((one for one in reversed(earlier) if (one.study, one.kind) == (run.study, "run") and one.metrics), None)


def _recorded_runs(
    store: Store, evaluations: dict[str, EvaluationResult], versions: dict[str, Version]
) -> Iterator[RunSummary]:
    def summary_of(run: str) -> RunSummary | None:
        if (outcome := runs.find_outcome(store, run)) is None:
            errors = runs.errors(store, run)
            return RunSummary(run, "run", "", _written(store, f"runs/{run}"), failure=errors[-1]) if errors else None
        metrics, decision = evaluations.get(outcome.evaluation or ""), outcome.decision
        version = versions.get(decision.digest if decision else metrics.models.get("external", "") if metrics else "")
        return RunSummary(
            run,
            "promotion" if decision and not metrics else _kind(outcome.mode, metrics),
            outcome.study,
            outcome.time or _written(store, f"runs/{run}"),
            outcome.evaluation or "",
            metrics,
            version,
            decision,
            outcome.settings or (version.settings if version and decision else {}),
            outcome.failure,
        )

    return filter(None, thread_map(summary_of, store.names("runs"), _READ_THREADS))


def _kind(mode: str, metrics: EvaluationResult | None) -> str:
    if mode in _KINDS_BY_MODE or metrics is None:
        return _KINDS_BY_MODE.get(mode, "external validation" if mode == runs.EVALUATE else "cross-validation")
    return _KINDS_BY_SCHEME.get(metrics.scheme, "run" if "final" in metrics.models else "cross-validation")


def _written(store: Store, prefix: str) -> datetime:
    return datetime.fromtimestamp(min((stored.time for stored in store.listing(prefix).values()), default=0), UTC)
