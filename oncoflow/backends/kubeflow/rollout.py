"""Applies InferenceServices, and waits until they really serve the bundle that they name.

A bundle is an exported model in the store, and is identified by its digest.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oncoflow.backends.endpoint import Endpoint
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.cleanup import start_cleanup
from oncoflow.backends.kubeflow.inference_service import MODE_ANNOTATION, inference_service
from oncoflow.backends.kubeflow.kube import INFERENCE_SERVICES, PODS, Kube, KubeObject, pod_problem, true_conditions
from oncoflow.digests import digest as digest_of
from oncoflow.errors import OncoflowError
from oncoflow.study.cluster import Cluster, Serving

_POLL_SECONDS = 0.5


class InferenceServices:
    """The live and the staging InferenceServices of one study."""

    def __init__(self, kube: Kube, name: str, store: str) -> None:
        self._kube, self._name, self._store = kube, name, store

    def check(self, cluster: Cluster) -> None:
        """Fail if KServe would refuse to serve the study with these settings. It changes nothing."""
        manifest, namespace = self._live_manifest("0" * 64, cluster), cluster.serving.namespace
        live = self._kube.get(INFERENCE_SERVICES, namespace, self._name) or manifest
        if not pods.LABELS.items() <= live["metadata"].get("labels", {}).items():
            raise OncoflowError(
                f"The InferenceService {namespace}/{self._name} is not one of oncoflow's. Give the study another name."
            )
        if (mode := live["metadata"]["annotations"][MODE_ANNOTATION].lower()) != cluster.serving.mode:
            raise OncoflowError(
                f"{self._name} is served in {mode} mode, and KServe cannot change that. Set cluster.serving.mode to "
                f"{mode}, or stop serving first: kubectl delete inferenceservice {self._name} --namespace {namespace}"
            )
        self._kube.apply(INFERENCE_SERVICES, manifest, dryRun="All")

    def start_cleanup(self, cluster: Cluster) -> None:
        """Start the Job that undoes the current run's subsequent changes if the run does not succeed."""
        start_cleanup(self._kube, self._name, self._store, cluster)

    @contextmanager
    def staged(self, digest: str, cluster: Cluster, run: str) -> Iterator[Endpoint]:
        """Serve one replica of a bundle on this run's staging InferenceService, until the `with` block ends."""
        single_replica = cluster.serving.model_copy(
            update={"min_replicas": 1, "max_replicas": 1, "canary_percent": 100}
        )
        # KServe joins name and namespace into one DNS label, so the name must stay short.
        service = f"{self._name[:16].rstrip('-')}-staging-{digest_of(self._name, run, digest)[:6]}"
        cluster = cluster.model_copy(update={"serving": single_replica})
        manifest = inference_service(service, self._name, self._store, digest, cluster)
        manifest["metadata"]["labels"][pods.RUN_LABEL] = run
        try:
            yield self._roll_out(manifest, digest, single_replica)
        finally:
            self._kube.delete(INFERENCE_SERVICES, single_replica.namespace, service)

    def make_live(self, digest: str, cluster: Cluster) -> Endpoint:
        """Serve a bundle under the study's name. The old pods keep serving until the new ones are ready."""
        return self._roll_out(self._live_manifest(digest, cluster), digest, cluster.serving)

    def restore(self, digest: str, cluster: Cluster) -> None:
        """Point the live InferenceService at a bundle, without waiting for the rollout."""
        self._kube.apply(INFERENCE_SERVICES, self._live_manifest(digest, cluster))

    def remove(self, cluster: Cluster) -> None:
        """Delete the live InferenceService."""
        self._kube.delete(INFERENCE_SERVICES, cluster.serving.namespace, self._name)

    def _live_manifest(self, digest: str, cluster: Cluster) -> KubeObject:
        return inference_service(self._name, self._name, self._store, digest, cluster)

    def _roll_out(self, manifest: KubeObject, digest: str, serving: Serving) -> Endpoint:
        service = self._kube.apply(INFERENCE_SERVICES, manifest)["metadata"]["name"]
        deadline = time.monotonic() + serving.ready_seconds
        while True:
            resource = self._kube.get(INFERENCE_SERVICES, serving.namespace, service) or {}
            # During a rollout the old pods keep the service Ready, so only a response from the new bundle counts.
            if "Ready" in true_conditions(resource) and (address := resource["status"].get("address", {}).get("url")):
                endpoint = Endpoint(address, self._name, os.environ.get(pods.TOKEN_KEY))
                if any(endpoint.serves(digest) for _ in range(100 // serving.canary_percent)):
                    return endpoint
            if time.monotonic() > deadline:
                raise OncoflowError(
                    f"The InferenceService {serving.namespace}/{service} did not serve the new model within "
                    f"{serving.ready_seconds} s ({self._failure_reason(resource, serving.namespace, service)}). "
                    "Correct that, or raise cluster.serving.ready_seconds."
                )
            time.sleep(_POLL_SECONDS)

    def _failure_reason(self, resource: KubeObject, namespace: str, service: str) -> str:
        service_pods = self._kube.find(PODS, namespace, f"serving.kserve.io/inferenceservice={service}")
        conditions = resource.get("status", {}).get("conditions") or []
        messages = [
            *map(pod_problem, service_pods),
            *(item.get("message") for item in conditions if item["status"] != "True"),
        ]
        fallback = "it is ready, but its new pods or their explainers do not answer" if conditions else ""
        return next(filter(None, messages), fallback or "KServe's controller has not taken it up")
