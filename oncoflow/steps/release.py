"""The steps that register a model version and verify it on a staging server.

A study is one experiment's configuration. A decision is the promotion gate's verdict on a version: `promoted`, `passed`
(it awaits approval), `held` or `rejected`.
"""

from pydantic import TypeAdapter

from oncoflow.artifacts.names import PROBES
from oncoflow.artifacts.plan import FINAL
from oncoflow.artifacts.probe import ExpectedPrediction
from oncoflow.audit import runs
from oncoflow.backends.base import Deployer
from oncoflow.data.splits.ledger import ledger_key
from oncoflow.registry import Decision, Registry, Version
from oncoflow.steps import StepResult
from oncoflow.store import Store
from oncoflow.study.schema import Study


def register(study: Study, store: Store, selection_key: str, evaluation_key: str, lineage: str) -> Version:
    """Give the exported model (the bundle) a version, whether or not it is good enough to serve."""
    bundle, settings = store.folder(selection_key) / FINAL, study.model_dump(mode="json")
    # `lineage` addresses the run's provenance record, and the ledger records which images are in the test set.
    origin = {"run": runs.current_run(), "lineage": lineage, "test_set": ledger_key(study)}
    return Registry(store, study.name).register(bundle, evaluation_key, settings, **origin)


def stage(study: Study, store: Store, deployer: Deployer, decision: Decision) -> StepResult:
    """Serve a version that is about to be promoted where no caller can reach it, and check its predictions."""
    registry, key = Registry(store, study.name), f"bundles/{decision.digest}"
    if decision.outcome not in ("promoted", "passed") or decision in registry.decisions():
        return StepResult(key, {"staged": "no: nothing new goes live"})
    evaluation = store.folder(registry.find(decision.digest).evaluation)
    # A probe is a stored image with the probabilities that the evaluation got for it.
    probes = TypeAdapter(list[ExpectedPrediction]).validate_json((evaluation / PROBES).read_bytes())
    with deployer.staged(decision) as endpoint:
        return StepResult(key, {"staged": "yes", "images": len(probes), "largest_gap": endpoint.verify(probes, store)})


def champion_metadata(study: Study, store: Store) -> dict[str, str]:
    """Which version is the champion and, on a cluster, where it is served."""
    if (champion := Registry(store, study.name).promotion()) is None:
        return {}
    facts = {"champion": f"{study.name}@{champion.version}"}
    if champion.deployment:
        facts["inference_service"] = f"{champion.deployment['serving']['namespace']}/{study.name}"
    return facts
