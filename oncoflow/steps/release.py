"""Register a version, decide on it, verify it on a staging server, and promote it."""

from typing import Any

from pydantic import TypeAdapter

from oncoflow import runs
from oncoflow.cluster.settings import pod_namespace
from oncoflow.data.plan import FINAL
from oncoflow.endpoint import Probe, local_endpoint
from oncoflow.errors import OncoflowError
from oncoflow.registry import PIPELINE, Decision, Registry, standing
from oncoflow.reports.tables import PROBES, read_metrics
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study


def register(study: Study, store: Store, selection_key: str, evaluation_key: str) -> Result:
    """Give the final bundle a version, whether or not it is good enough to serve."""
    version = Registry(store, study.name).register(store.folder(selection_key) / FINAL, evaluation_key)
    return Result(f"bundles/{version.digest}", {"version": version.reference, "digest": version.digest})


def gate(study: Study, store: Store, digest: str, evaluation_key: str) -> Decision:
    """The pipeline's decision on a registered version. It is not recorded until `promote`."""
    registry = Registry(store, study.name)
    version, decisions = registry.find(digest), registry.decisions()
    promotions = standing(decisions)
    champion = promotions[-1] if promotions else None
    deployment = study.cluster.model_dump() if study.cluster and pod_namespace() else None
    if deployment and not (champion and champion.deployment and champion.digest != digest):
        deployment["serving"]["canary_percent"] = 100  # No other model could take the rest.

    def decided(outcome: Any, reason: str) -> Decision:
        common: dict[str, Any] = {
            "deployment": deployment,
            "run": runs.current(),
            "replaces": champion and champion.version,
        }
        return Decision(outcome=outcome, version=version.number, digest=digest, by=PIPELINE, reason=reason, **common)

    if champion and champion.version == version.number:
        if deployment is None or _serving(deployment) == _serving(champion.deployment):
            return champion
        return decided("promoted", "It was the champion already, and its images or serving settings have changed.")
    if shortfalls := read_metrics(store.folder(evaluation_key))["shortfalls"]:
        return decided("rejected", f"Its {'; its '.join(shortfalls)}.")
    if deployment is None and any(decision.deployment for decision in decisions):
        return decided("held", "It meets the floors. The study runs on a cluster, which a local run does not change.")
    if champion is None:
        return decided("promoted", "It is the study's first model to meet the floors.")
    return decided("held", f"It meets the floors, and {study.name}@{champion.version} stays champion.")


def stage(study: Study, store: Store, decision: Decision) -> Result:
    """Serve a version that is about to be promoted where no caller can meet it, and check its answers."""
    registry = Registry(store, study.name)
    key = f"bundles/{decision.digest}"
    if decision.outcome != "promoted" or decision in registry.decisions():
        return Result(key, {"staged": "no: nothing new goes live"})
    evaluation = store.folder(registry.find(decision.digest).evaluation)
    probes = TypeAdapter(list[Probe]).validate_json((evaluation / PROBES).read_bytes())
    if decision.deployment:
        server = _services(study, store).staged(decision.digest, Cluster(**decision.deployment), runs.current())
    else:
        server = local_endpoint(store.folder(key), study.name)
    with server as endpoint:
        return Result(key, {"staged": "yes", "images": len(probes), "largest_gap": endpoint.verify(probes, store)})


def promote(study: Study, store: Store, decision: Decision) -> Decision:
    """Record a decision and, on a cluster, make the live InferenceService serve the champion."""
    registry = Registry(store, study.name)
    decision = registry.decide(decision)
    promotions = standing(registry.decisions())
    if not (pod_namespace() and promotions and promotions[-1].deployment):
        return decision
    champion, services = promotions[-1], _services(study, store)
    cluster = Cluster(**champion.deployment or {})
    try:
        services.make_live(champion.digest, cluster)
    except (OncoflowError, SystemExit) as error:
        if champion.outcome != "promoted" or champion.run != runs.current() or registry.promotion() != champion:
            raise
        before = promotions[-2] if len(promotions) > 1 else None
        try:
            if before and before.deployment:
                services.restore(before.digest, Cluster(**before.deployment))
            else:
                services.remove(cluster)
        finally:
            registry.revert(champion, f"It did not go live. {error}")
        kept = f" {study.name}@{before.version} is still the champion." if before else ""
        raise OncoflowError(f"{error}{kept}") from None
    return decision


def _services(study: Study, store: Store) -> Any:
    from oncoflow.cluster.kube import Kube
    from oncoflow.cluster.rollout import Services

    return Services(Kube.from_pod(), study.name, store.address)


def _serving(deployment: dict[str, Any] | None) -> object:
    """What a deployment's pods depend on. A person may have changed the canary's share since."""
    unused = {"images": {"components"}, "serving": {"canary_percent", "ready_seconds"}}
    return deployment and Cluster(**deployment).model_dump(include={"images", "pull_secret", "serving"}, exclude=unused)
