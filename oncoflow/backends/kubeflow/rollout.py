"""Applies InferenceServices, and waits until they really serve the bundle that they name."""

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
        wanted, namespace = self._live("0" * 64, cluster), cluster.serving.namespace
        live = self._kube.get(INFERENCE_SERVICES, namespace, self._name) or wanted
        if not pods.LABELS.items() <= live["metadata"].get("labels", {}).items():
            raise OncoflowError(
                f"The InferenceService {namespace}/{self._name} is not one of oncoflow's. Give the study another name."
            )
        if (mode := live["metadata"]["annotations"][MODE_ANNOTATION].lower()) != cluster.serving.mode:
            raise OncoflowError(
                f"{self._name} is served in {mode} mode, and KServe cannot change that. Set cluster.serving.mode to "
                f"{mode}, or stop serving first: kubectl delete inferenceservice {self._name} --namespace {namespace}"
            )
        self._kube.apply(INFERENCE_SERVICES, wanted, dryRun="All")

    def start_cleanup(self, cluster: Cluster) -> None:
        """Have what the current run changes from here on undone, if the run does not succeed."""
        start_cleanup(self._kube, self._name, self._store, cluster)

    @contextmanager
    def staged(self, digest: str, cluster: Cluster, run: str) -> Iterator[Endpoint]:
        """One replica of a bundle, on an InferenceService of this run's own, for as long as the block lasts."""
        one = cluster.serving.model_copy(update={"min_replicas": 1, "max_replicas": 1, "canary_percent": 100})
        # KServe joins name and namespace into one DNS label, so the name must stay short.
        service = f"{self._name[:16].rstrip('-')}-staging-{digest_of(self._name, run, digest)[:6]}"
        cluster = cluster.model_copy(update={"serving": one})
        wanted = inference_service(service, self._name, self._store, digest, cluster)
        wanted["metadata"]["labels"][pods.RUN_LABEL] = run
        try:
            yield self._roll_out(wanted, digest, one)
        finally:
            self._kube.delete(INFERENCE_SERVICES, one.namespace, service)

    def make_live(self, digest: str, cluster: Cluster) -> Endpoint:
        """Serve a bundle under the study's name. What was there keeps answering until the new pods are ready."""
        return self._roll_out(self._live(digest, cluster), digest, cluster.serving)

    def restore(self, digest: str, cluster: Cluster) -> None:
        """Ask for a bundle to be served, without waiting."""
        self._kube.apply(INFERENCE_SERVICES, self._live(digest, cluster))

    def remove(self, cluster: Cluster) -> None:
        """Delete the live InferenceService."""
        self._kube.delete(INFERENCE_SERVICES, cluster.serving.namespace, self._name)

    def _live(self, digest: str, cluster: Cluster) -> KubeObject:
        return inference_service(self._name, self._name, self._store, digest, cluster)

    def _roll_out(self, wanted: KubeObject, digest: str, serving: Serving) -> Endpoint:
        service = self._kube.apply(INFERENCE_SERVICES, wanted)["metadata"]["name"]
        deadline = time.monotonic() + serving.ready_seconds
        while True:
            found = self._kube.get(INFERENCE_SERVICES, serving.namespace, service) or {}
            # During a rollout the old pods keep the service Ready, so only an answer from the new bundle counts.
            if "Ready" in true_conditions(found) and (address := found["status"].get("address", {}).get("url")):
                endpoint = Endpoint(address, self._name, os.environ.get(pods.TOKEN_KEY))
                if any(endpoint.serves(digest) for _ in range(100 // serving.canary_percent)):
                    return endpoint
            if time.monotonic() > deadline:
                raise OncoflowError(
                    f"The InferenceService {serving.namespace}/{service} did not serve the new model within "
                    f"{serving.ready_seconds} s ({self._trouble(found, serving.namespace, service)}). Correct that, "
                    "or raise cluster.serving.ready_seconds."
                )
            time.sleep(_POLL_SECONDS)

    def _trouble(self, found: KubeObject, namespace: str, service: str) -> str:
        own = self._kube.find(PODS, namespace, f"serving.kserve.io/inferenceservice={service}")
        conditions = found.get("status", {}).get("conditions") or []
        said = [*map(pod_problem, own), *(item.get("message") for item in conditions if item["status"] != "True")]
        fallback = "it is ready, but its new pods or their explainers do not answer" if conditions else ""
        return next(filter(None, said), fallback or "KServe's controller has not taken it up")
