"""Register a version, verify it on a staging server, and promote it."""

from typing import Any

from pydantic import TypeAdapter

from oncoflow import runs
from oncoflow.cluster.settings import pod_namespace
from oncoflow.data.plan import FINAL
from oncoflow.data.split import ledger_of
from oncoflow.endpoint import Probe, local_endpoint
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Registry, Version, standing
from oncoflow.reports.tables import PROBES
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study


def register(study: Study, store: Store, selection_key: str, evaluation_key: str, lineage: str) -> Version:
    """Give the final bundle a version, whether or not it is good enough to serve."""
    bundle, settings = store.folder(selection_key) / FINAL, study.model_dump(mode="json")
    origin = {"run": runs.current(), "lineage": lineage, "test_set": ledger_of(study)}
    return Registry(store, study.name).register(bundle, evaluation_key, settings, **origin)


def stage(study: Study, store: Store, decision: Decision) -> Result:
    """Serve a version that is about to be promoted where no caller can meet it, and check its answers."""
    registry = Registry(store, study.name)
    key = f"bundles/{decision.digest}"
    if decision.outcome not in ("promoted", "passed") or decision in registry.decisions():
        return Result(key, {"staged": "no: nothing new goes live"})
    evaluation = store.folder(registry.find(decision.digest).evaluation)
    probes = TypeAdapter(list[Probe]).validate_json((evaluation / PROBES).read_bytes())
    if decision.deployment:
        server = _services(study, store).staged(decision.digest, Cluster(**decision.deployment), runs.current())
    else:
        server = local_endpoint(store.folder(key), study.name, store.address)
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
