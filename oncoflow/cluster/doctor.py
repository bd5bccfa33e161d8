"""Checks a cluster before a run. Each failure comes with its fix."""

import base64
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from oncoflow.cluster import pods
from oncoflow.cluster.inference_service import SERVICE_ACCOUNT
from oncoflow.cluster.kube import EXPERIMENTS, INFERENCE_SERVICES, PODS, TRIALS, Kind, Kube, Object, pod_trouble
from oncoflow.errors import OncoflowError
from oncoflow.store import open_store
from oncoflow.study.cluster import Cluster, Resources

KATIB_LABEL = "katib.kubeflow.org/metrics-collector-injection"

_DEPLOY = "Run `make deploy`."
_PULL_SECONDS = 900
_READ_STORE = "import sys; from oncoflow.store import open_store; open_store(sys.argv[1]).names('models')"


@dataclass(frozen=True)
class Finding:
    """One check. `problem` is empty if it passed."""

    title: str
    problem: str


def examine(kube: Kube, cluster: Cluster, store: str) -> Iterator[Finding]:
    """Run every check, as far as the API answers."""
    doctor = _Doctor(kube, cluster, store)
    checks: dict[str, Callable[[], str]] = {
        "Kubernetes API": doctor.api,
        "Katib and KServe": doctor.definitions,
        "Service accounts": doctor.accounts,
        "Rights": doctor.rights,
        "Secrets": doctor.secrets,
        "Katib's namespace": doctor.katib_namespace,
        "Bucket": doctor.bucket,
        "GPU nodes": doctor.gpus,
        **{f"Image {name}": partial(doctor.image, name) for name, _ in cluster.images},
    }
    for number, (title, check) in enumerate(checks.items()):
        finding = attempt(title, check)
        yield finding
        if finding.problem and number == 0:
            return


def attempt(title: str, check: Callable[[], str]) -> Finding:
    """A check's finding, whether it returns its problem or raises it."""
    try:
        return Finding(title, check())
    except OncoflowError as error:
        return Finding(title, str(error))


class _Doctor:
    def __init__(self, kube: Kube, cluster: Cluster, store: str) -> None:
        self._kube, self._cluster, self._store = kube, cluster, store
        self._runs, self._serving = cluster.namespace, cluster.serving.namespace

    def api(self) -> str:
        self._kube.call("GET", Kind("", "v1", ""), None)
        return ""

    def definitions(self) -> str:
        needs = {"Katib": EXPERIMENTS, "KServe": INFERENCE_SERVICES}
        if self._cluster.serving.mode == "knative":
            needs["Knative Serving"] = Kind("serving.knative.dev", "v1", "services")
        missing = []
        for name, kind in needs.items():
            group = self._kube.get(kind._replace(plural=""), None, "") or {"resources": []}
            if kind.plural not in [resource["name"] for resource in group["resources"]]:
                missing.append(name)
        return f"The cluster lacks the CRDs of {' and '.join(missing)}. Install each." if missing else ""

    def accounts(self) -> str:
        for namespace, name in ((self._runs, self._cluster.service_account), (self._serving, SERVICE_ACCOUNT)):
            if not self._kube.get(Kind("", "v1", "serviceaccounts"), namespace, name):
                return f"There is no service account {namespace}/{name}. {_DEPLOY}"
        return ""

    def rights(self) -> str:
        needs = [
            (self._runs, EXPERIMENTS, ("create", "get", "delete")),
            (self._runs, TRIALS, ("list",)),
            (self._runs, Kind("argoproj.io", "v1alpha1", "workflowtaskresults"), ("create", "patch")),
            (self._serving, INFERENCE_SERVICES, ("create", "get", "patch", "delete")),
            (self._serving, PODS, ("list",)),
        ]
        lacking = [
            f"{verb} {kind.plural} in {namespace}"
            for namespace, kind, verbs in needs
            for verb in verbs
            if not self._may(namespace, kind, verb)
        ]
        return f"{self._cluster.service_account} may not {', '.join(lacking)}. {_DEPLOY}" if lacking else ""

    def secrets(self) -> str:
        tokens = set()
        for namespace in (self._runs, self._serving):
            values = (self._kube.get(Kind("", "v1", "secrets"), namespace, pods.SECRET) or {}).get("data", {})
            if missing := [key for key in (*pods.STORE_KEYS, pods.TOKEN_KEY) if not values.get(key)]:
                return f"The Secret {namespace}/{pods.SECRET} lacks {', '.join(missing)}. {_DEPLOY}"
            tokens.add(base64.b64decode(values[pods.TOKEN_KEY]).strip())
        return f"The two Secrets hold different values of {pods.TOKEN_KEY}. {_DEPLOY}" if len(tokens) > 1 else ""

    def katib_namespace(self) -> str:
        found = self._kube.get(Kind("", "v1", "namespaces"), None, self._runs)
        if found is None:
            return f"There is no namespace {self._runs}. Set cluster.namespace to the one in which KFP runs pods."
        labels, label = found["metadata"].get("labels", {}), f"kubectl label --overwrite namespace {self._runs}"
        if labels.get(KATIB_LABEL) != "enabled":
            return f"Katib would collect no metrics. Run: {label} {KATIB_LABEL}=enabled"
        if labels.get("pod-security.kubernetes.io/enforce") == "restricted":
            return (
                "Katib's own early-stopping container does not meet restricted pod security. "
                f"Run: {label} pod-security.kubernetes.io/enforce=baseline"
            )
        return ""

    def bucket(self) -> str:
        if not self._store.startswith("s3://"):
            return "The store is a folder, which pods cannot share. Give --store s3://BUCKET/PREFIX."
        store = open_store(self._store)
        store.create("work/doctor.json", b"{}")
        if store.create("work/doctor.json", b"{}"):
            return "The S3 service ignores If-None-Match, so two runs could overwrite each other. Upgrade it."
        return ""

    def gpus(self) -> str:
        wanted = max((step.gpus for _, step in self._cluster.steps if step), default=0)
        if not wanted:
            return ""
        resource, nodes = self._cluster.gpu_resource, self._kube.find(Kind("", "v1", "nodes"), None)
        if any(int(node.get("status", {}).get("allocatable", {}).get(resource, 0)) >= wanted for node in nodes):
            return ""
        return (
            f"No node offers {wanted} of {resource}. Install the GPU's device plugin, or set the steps' gpus to 0. "
            "Ignore this if your GPU pool scales up from zero."
        )

    def image(self, name: str) -> str:
        """Only a pod shows that a node can pull an image, and can reach the store with the Secret."""
        namespace = self._runs if name == "components" else self._serving
        image, pod = getattr(self._cluster.images, name), f"oncoflow-doctor-{uuid.uuid4().hex[:8]}"
        command = ["python", "-c", _READ_STORE, self._store]
        container = pods.container("check", image, command, Resources(cpu=0.2, memory="512Mi"), {})
        spec = pods.pod_spec(self._cluster, [container]) | {"restartPolicy": "Never"}
        metadata = {"name": pod, "labels": pods.LABELS | pods.NO_MESH}
        self._kube.create(PODS, namespace, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        try:
            deadline = time.monotonic() + _PULL_SECONDS
            while time.monotonic() < deadline:
                found: Object = self._kube.get(PODS, namespace, pod) or {}
                if found.get("status", {}).get("phase") == "Succeeded":
                    return ""
                if trouble := pod_trouble(found):
                    pull = "Image" in trouble.partition(": ")[2].partition(":")[0]
                    fix = "Run `make images` with ONCOFLOW_REGISTRY set, and check cluster.pull_secret."
                    return f"{image} does not run ({trouble}). {fix if pull else 'Correct that in the cluster.'}"
                time.sleep(1)
            return f"{image} did not start within {_PULL_SECONDS} s. Check the nodes' access to the registry."
        finally:
            self._kube.delete(PODS, namespace, pod)

    def _may(self, namespace: str, kind: Kind, verb: str) -> bool:
        spec = {
            "user": f"system:serviceaccount:{self._runs}:{self._cluster.service_account}",
            "resourceAttributes": {"namespace": namespace, "group": kind.group, "resource": kind.plural, "verb": verb},
        }
        reviews = Kind("authorization.k8s.io", "v1", "localsubjectaccessreviews")
        return self._kube.call("POST", reviews, namespace, body={"spec": spec})["status"]["allowed"]
