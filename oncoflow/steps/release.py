"""Register a version, verify it on a staging server, and promote it."""

from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from oncoflow import runs
from oncoflow.cluster.environment import pod_namespace
from oncoflow.cluster.model_registry import publish_versions
from oncoflow.data.ledger import ledger_of
from oncoflow.data.plan import FINAL
from oncoflow.endpoint import Probe, local_endpoint
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.records.predictions import image_key
from oncoflow.registry import Decision, Registry, Version, standing
from oncoflow.reports.tables import PROBES
from oncoflow.steps import Result
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study

if TYPE_CHECKING:
    from oncoflow.cluster.rollout import Services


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
        services, cluster = services_of(study, store), Cluster(**decision.deployment)
        services.check(cluster)
        services.start_cleanup(cluster)
        image_key(store)  # Served pods may read this key, but not make it.
        server = services.staged(decision.digest, cluster, runs.current())
    else:
        server = local_endpoint(store.folder(key), study.name, store.address)
    with server as endpoint:
        return Result(key, {"staged": "yes", "images": len(probes), "largest_gap": endpoint.verify(probes, store)})


def promote(study: Study, store: Store, decision: Decision) -> Decision:
    """Record a decision and, on a cluster, make the live InferenceService serve the champion."""
    registry = Registry(store, study.name)
    if not (study.cluster and pod_namespace()):
        return registry.decide(decision)
    services = services_of(study, store)
    if decision.outcome in ("promoted", "restored") and decision.run == runs.current():
        services.check(Cluster(**decision.deployment or {}))
        services.start_cleanup(study.cluster)
    decision = registry.decide(decision)
    if (champion := registry.promotion()) and champion.deployment:
        try:
            services.make_live(champion.digest, Cluster(**champion.deployment))
        except Unavailable:
            raise  # The step is tried again. If it fails for good, the cleanup Job undoes the promotion.
        except OncoflowError as error:
            before = undo_promotion(registry, services, str(error))
            kept = f" {study.name}@{before.version} is still the champion." if before else ""
            raise OncoflowError(f"{error}{kept}") from None
    return decision


def undo_promotion(registry: Registry, services: "Services", cause: str) -> Decision | None:
    """If the current run promoted the champion, serve the one before it again and record that. Returns that one."""
    promotions = standing(registry.decisions())
    if not promotions or promotions[-1].run != runs.current() or not promotions[-1].deployment:
        return None
    champion, before = promotions[-1], promotions[-2] if len(promotions) > 1 else None
    cluster = Cluster(**champion.deployment or {})
    if champion.outcome == "restored":  # A rollback stands: the version that it replaced is not to come back.
        services.restore(champion.digest, cluster)
        before = None
    else:
        if before and before.deployment:
            services.restore(before.digest, Cluster(**before.deployment))
        else:
            services.remove(cluster)
        registry.revert(champion, f"It did not go live. {cause}")
    if cluster.model_registry:
        publish_versions(registry, cluster.model_registry)
    return before


def live_facts(study: Study, store: Store) -> dict[str, str]:
    """Which version is the champion and, on a cluster, where it is served."""
    if (champion := Registry(store, study.name).promotion()) is None:
        return {}
    facts = {"champion": f"{study.name}@{champion.version}"}
    if champion.deployment:
        facts["inference_service"] = f"{champion.deployment['serving']['namespace']}/{study.name}"
    return facts


def publish(study: Study, store: Store) -> dict[str, str]:
    """Update Kubeflow Model Registry, if the study names one. Returns facts for the step's artifact."""
    if not (study.cluster and study.cluster.model_registry):
        return {}
    return {"model_registry": publish_versions(Registry(store, study.name), study.cluster.model_registry)}


def services_of(study: Study, store: Store) -> "Services":
    """The study's InferenceServices, in the cluster that this step runs in."""
    from oncoflow.cluster.kube import Kube
    from oncoflow.cluster.rollout import Services

    return Services(Kube.from_pod(), study.name, store.address)
