"""Deployment on a cluster, as KServe InferenceServices.

A `Decision` is a logged verdict on a model version, such as a promotion or a rollback, with its cluster settings.
Before anything is deployed, a cleanup Job is started that waits for the run to end and undoes what it left unfinished.
"""

from contextlib import AbstractContextManager
from typing import Any

from oncoflow.audit import runs
from oncoflow.audit.predictions import image_key
from oncoflow.backends.base import Deployer
from oncoflow.backends.endpoint import Endpoint
from oncoflow.backends.kubeflow.kube import Kube
from oncoflow.backends.kubeflow.model_registry import publish_versions
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.registry import Decision, Registry, active_promotions
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study


class KServeDeployer(Deployer):
    """Stages a version on an InferenceService of its own, and rolls the champion out to the live one."""

    def __init__(self, study: Study, store: Store, kube: Kube) -> None:
        super().__init__(study, store)
        assert study.cluster
        self._cluster, self._services = study.cluster, InferenceServices(kube, study.name, store.address)
        self.requires_approval = study.gate.approval

    def deployment(self, digest: str, champion: Decision | None) -> dict[str, Any]:
        settings = self._cluster.model_dump()
        if not (champion and champion.deployment and champion.digest != digest):
            settings["serving"]["canary_percent"] = 100  # No other model could take the remaining requests.
        return settings

    def is_up_to_date(self, champion: Decision) -> bool:
        return bool(champion.deployment) and _pod_settings(Cluster(**champion.deployment or {})) == _pod_settings(
            self._cluster
        )

    def blocking_reason(self, decisions: list[Decision]) -> str:
        return ""

    def staged(self, decision: Decision) -> AbstractContextManager[Endpoint]:
        cluster = Cluster(**decision.deployment or {})
        self._services.check(cluster)
        self._services.start_cleanup(cluster)
        image_key(self.store)  # This creates the key for hashing logged images, which served pods may only read.
        return self._services.staged(decision.digest, cluster, runs.current_run())

    def deploy(self, decision: Decision) -> Decision:
        if decision.outcome in ("promoted", "restored") and decision.run == runs.current_run():
            self._services.check(Cluster(**decision.deployment or {}))
            self._services.start_cleanup(self._cluster)
        decision = self.registry.decide(decision)
        if (champion := self.registry.promotion()) and champion.deployment:
            try:
                self._services.make_live(champion.digest, Cluster(**champion.deployment))
            except Unavailable:
                raise  # The step is retried. If every retry fails, the cleanup Job undoes the promotion.
            except OncoflowError as error:
                previous = undo_promotion(self.registry, self._services, str(error))
                champion_note = f" {self.study.name}@{previous.version} is still the champion." if previous else ""
                raise OncoflowError(f"{error}{champion_note}") from None
        return decision

    def sync_model_registry(self) -> dict[str, str]:
        address = self._cluster.model_registry
        return {"model_registry": publish_versions(self.registry, address)} if address else {}


def undo_promotion(registry: Registry, services: InferenceServices, cause: str) -> Decision | None:
    """If the current run promoted the champion, restore the previous one, record that and return it."""
    promotions = active_promotions(registry.decisions())
    if not promotions or promotions[-1].run != runs.current_run() or not promotions[-1].deployment:
        return None
    champion, previous = promotions[-1], promotions[-2] if len(promotions) > 1 else None
    cluster = Cluster(**champion.deployment or {})
    if champion.outcome == "restored":  # This is a rollback. Undoing it would bring back the withdrawn version.
        services.restore(champion.digest, cluster)
        previous = None
    else:
        if previous and previous.deployment:
            services.restore(previous.digest, Cluster(**previous.deployment))
        else:
            services.remove(cluster)
        registry.revert(champion, f"It did not go live. {cause}")
    if cluster.model_registry:
        publish_versions(registry, cluster.model_registry)
    return previous


def _pod_settings(cluster: Cluster) -> dict[str, Any]:
    """The settings that served pods depend on. The canary percentage is left out, as a user may have changed it."""
    unused = {"images": {"components"}, "serving": {"canary_percent", "ready_seconds"}}
    return cluster.model_dump(include={"images", "pull_secret", "serving"}, exclude=unused)
