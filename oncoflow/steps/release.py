"""Register a run's model, and promote it if it is the study's first to meet the floors."""

from collections.abc import Mapping
from typing import Any, Literal

from oncoflow.data.plan import FINAL
from oncoflow.registry import Decision, Registry, Version, champion_number
from oncoflow.reports.tables import read_metrics
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.schema import Study


def register(study: Study, store: Store, selection_key: str, evaluation_key: str) -> Result:
    """Give the final bundle a version, whether or not it is good enough to serve."""
    version = Registry(store, study.name).register(store.folder(selection_key) / FINAL, evaluation_key)
    return Result(f"bundles/{version.digest}", {"version": version.reference, "digest": version.digest})


def promote(study: Study, store: Store, digest: str, evaluation_key: str) -> Decision:
    """Decide on a registered version, and record the decision."""
    registry = Registry(store, study.name)
    version, metrics = registry.find(digest), read_metrics(store.folder(evaluation_key))
    while True:
        decisions = registry.decisions()
        champion = champion_number(decisions)
        if champion == version.number:
            return next(decision for decision in reversed(decisions) if decision.outcome == "promoted")
        outcome, reason = _verdict(version, metrics, champion)
        decision = Decision(outcome=outcome, version=version.number, digest=digest, by="pipeline", reason=reason)
        if registry.record(decision, decisions):
            return decision


def _verdict(
    version: Version, metrics: Mapping[str, Any], champion: int | None
) -> tuple[Literal["promoted", "rejected", "held"], str]:
    if metrics["shortfalls"]:
        return "rejected", f"Its {'; its '.join(metrics['shortfalls'])}."
    if champion is None:
        return "promoted", "It is the study's first model to meet the floors."
    return "held", (
        f"It meets the floors, and {version.name}@{champion} stays champion until someone runs "
        f"`oncoflow promote {version.reference} --reason ...`."
    )
