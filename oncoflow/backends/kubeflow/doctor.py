"""Checks a cluster before a run. Each failure comes with its fix."""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import yaml

from oncoflow.artifacts.job import Job
from oncoflow.backends.kubeflow import kube as kinds
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.capacity import unschedulable_pods
from oncoflow.backends.kubeflow.cleanup import cleanup_job
from oncoflow.backends.kubeflow.environment import ACCESS_KEYS, ENDPOINT
from oncoflow.backends.kubeflow.experiment import NAMESPACE_LABEL, experiment
from oncoflow.backends.kubeflow.inference_service import SERVICE_ACCOUNT
from oncoflow.backends.kubeflow.install import read_secret
from oncoflow.backends.kubeflow.kube import ApiRefusal, Kind, Kube, KubeObject, pod_problem
from oncoflow.backends.kubeflow.probe import check_steps
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.code_version import code_version
from oncoflow.errors import OncoflowError
from oncoflow.store import open_store
from oncoflow.study.schema import Study

_DEPLOY = "Run `make deploy`."
_PULL_SECONDS = 900
_ARGO_SETTINGS = "kubeflow", "workflow-controller-configmap"


@dataclass(frozen=True)
class Finding:
    """One check. A warning is something that runs can do without."""

    title: str
    verdict: Literal["ok", "WARN", "FAIL"]
    problem: str = ""


class Advice(OncoflowError):
    """A check raises this for a warning."""


def examine(kube: Kube, study: Study, store: str) -> Iterator[Finding]:
    """Run every check, as far as the API answers. The study has a whole `cluster` section."""
    doctor = _Doctor(kube, study, store)
    checks: dict[str, Callable[[], str]] = {
        "Kubernetes API": doctor.api,
        "Argo, Katib and KServe": doctor.definitions,
        "Service accounts": doctor.accounts,
        "Rights": doctor.rights,
        "Secrets": doctor.secrets,
        "Katib's namespace": doctor.katib_namespace,
        "Katib's webhook": doctor.experiments,
        "KServe's webhook": doctor.inference_service,
        "Retries": doctor.retries,
        "Bucket": doctor.bucket,
        "Nodes": doctor.nodes,
        **{f"Image {name}": partial(doctor.image, name) for name in ("components", "predictor", "explainer")},
    }
    for number, (title, check) in enumerate(checks.items()):
        finding = attempt(title, check)
        yield finding
        if finding.problem and number == 0:
            return


def attempt(title: str, check: Callable[[], str]) -> Finding:
    """A check's finding, whether it returns its problem or raises it."""
    try:
        problem = check()
    except OncoflowError as error:
        return Finding(title, "WARN" if isinstance(error, Advice) else "FAIL", str(error))
    return Finding(title, "FAIL" if problem else "ok", problem)


def sample_experiments(study: Study, store: str) -> Iterator[KubeObject]:
    """The Experiment of each candidate that has a search, as a run would submit it."""
    assert study.cluster
    for name, recipe in study.recipes.items():
        if recipe.search and study.tuning.trials:
            unknown: dict = {"dataset": "", "inner_folds": [], "code": ""}
            job = Job(name=name, recipe=recipe, oversample=study.oversample_of(recipe), seed=study.seed, **unknown)
            yield experiment(job, study, study.cluster.namespace, store, "doctor")


class _Doctor:
    def __init__(self, kube: Kube, study: Study, store: str) -> None:
        assert study.cluster
        self._kube, self._study, self._cluster, self._store = kube, study, study.cluster, store
        self._runs, self._serving = study.cluster.namespace, study.cluster.serving.namespace

    def api(self) -> str:
        self._kube.call("GET", Kind("", "v1", ""), None)
        return ""

    def definitions(self) -> str:
        needs = {"Kubeflow Pipelines": kinds.WORKFLOWS, "Katib": kinds.EXPERIMENTS, "KServe": kinds.INFERENCE_SERVICES}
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
            if not self._kube.get(kinds.SERVICE_ACCOUNTS, namespace, name):
                return f"There is no service account {namespace}/{name}. {_DEPLOY}"
        return ""

    def rights(self) -> str:
        needs = [
            (self._runs, kinds.EXPERIMENTS, ("create", "get", "list", "delete")),
            (self._runs, kinds.EXPERIMENTS._replace(plural="experiments/status"), ("patch",)),
            (self._runs, kinds.TRIALS, ("list", "delete")),
            (self._runs, kinds.JOBS, ("create",)),
            (self._runs, kinds.WORKFLOWS, ("get",)),
            (self._runs, kinds.WORKFLOWS._replace(plural="workflowtaskresults"), ("create", "patch")),
            (self._serving, kinds.INFERENCE_SERVICES, ("create", "get", "list", "patch", "delete")),
            (self._serving, kinds.PODS, ("list",)),
        ]
        lacking = [
            f"{verb} {kind.plural} in {namespace}"
            for namespace, kind, verbs in needs
            for verb in verbs
            if not self._may(namespace, kind, verb)
        ]
        if lacking:
            return f"{self._cluster.service_account} may not {', '.join(lacking)}. {_DEPLOY}"
        job = cleanup_job(self._study.name, self._store, self._cluster, self._runs, "doctor", "doctor")
        self._kube.create(kinds.JOBS, self._runs, job, dryRun="All")
        return ""

    def secrets(self) -> str:
        steps, served = (read_secret(self._kube, namespace) for namespace in (self._runs, self._serving))
        for namespace, values in ((self._runs, steps), (self._serving, served)):
            if missing := [key for key in (ENDPOINT, pods.TOKEN_KEY) if not values.get(key)]:
                return f"The Secret {namespace}/{pods.SECRET} lacks {', '.join(missing)}. {_DEPLOY}"
        if steps[pods.TOKEN_KEY] != served[pods.TOKEN_KEY]:
            return f"The two Secrets hold different values of {pods.TOKEN_KEY}. {_DEPLOY}"
        if (key := served.get(ACCESS_KEYS[0])) and key == steps.get(ACCESS_KEYS[0]):
            return f"Served pods hold the steps' keys, which can read every image. {_DEPLOY}"
        return ""

    def katib_namespace(self) -> str:
        found = self._kube.get(kinds.NAMESPACES, None, self._runs)
        if found is None:
            return f"There is no namespace {self._runs}. Set cluster.namespace to the one in which KFP runs pods."
        labels, label = found["metadata"].get("labels", {}), f"kubectl label --overwrite namespace {self._runs}"
        if labels.get(NAMESPACE_LABEL) != "enabled":
            return f"Katib would collect no metrics. Run: {label} {NAMESPACE_LABEL}=enabled"
        if labels.get("pod-security.kubernetes.io/enforce") == "restricted":
            return (
                "Katib's own collector and early-stopping container do not meet restricted pod security. "
                f"Run: {label} pod-security.kubernetes.io/enforce=baseline"
            )
        return ""

    def experiments(self) -> str:
        for wanted in sample_experiments(self._study, self._store):
            accepted = self._kube.create(kinds.EXPERIMENTS, self._runs, wanted, dryRun="All")
            if accepted and "resumePolicy" not in accepted["spec"]:
                return "No webhook of Katib's filled in an Experiment's defaults. Check its controller."
        return ""

    def inference_service(self) -> str:
        InferenceServices(self._kube, self._study.name, self._store).check(self._cluster)
        return ""

    def retries(self) -> str:
        found = self._optional("Argo's settings", lambda: self._kube.get(kinds.CONFIG_MAPS, *_ARGO_SETTINGS))
        setting = yaml.safe_load((found or {}).get("data", {}).get("workflowDefaults", ""))
        for key in ("spec", "templateDefaults", "retryStrategy", "retryPolicy"):
            setting = (setting or {}).get(key)
        if setting not in (None, "Always", "OnFailure"):
            raise Advice(
                f"Argo's retryPolicy is {setting}, so a step that is evicted or runs out of memory fails its run. "
                "A new run goes on from its checkpoint. To have it retried, set retryPolicy to Always under "
                "workflowDefaults: kubectl edit configmap --namespace {} {}".format(*_ARGO_SETTINGS)
            )
        return ""

    def bucket(self) -> str:
        if not self._store.startswith("s3://"):
            return "The store is a folder, which pods cannot share. Give --store s3://BUCKET/PREFIX."
        check_steps(open_store(self._store))
        return ""

    def nodes(self) -> str:
        nodes = self._optional("the nodes", lambda: self._kube.find(Kind("", "v1", "nodes"), None))
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        running = self._optional("all pods", lambda: self._kube.call("GET", kinds.PODS, None, fieldSelector=unfinished))
        if not (found := unschedulable_pods(self._study, self._cluster, nodes, running["items"])):
            return ""
        said = "; ".join(found)
        return (
            f"{said[0].upper()}{said[1:]}. Add a node or a GPU's device plugin, or lower cpu_request, memory or gpus "
            "under cluster.steps and cluster.serving. Ignore this if your cluster adds nodes when pods wait."
        )

    def image(self, name: str) -> str:
        """Only a pod shows that a node can pull an image, and what that pod's credentials may do."""
        cluster, is_step = self._cluster, name == "components"
        namespace, account = (self._runs, cluster.service_account) if is_step else (self._serving, SERVICE_ACCOUNT)
        image, pod = getattr(cluster.images, name), f"oncoflow-doctor-{uuid.uuid4().hex[:8]}"
        command = [
            "python",
            "-m",
            "oncoflow.backends.kubeflow.probe",
            "steps" if is_step else "serving",
            self._store,
            code_version(),
        ]
        container = pods.container("check", image, command, pods.SMALL, {})
        spec = pods.pod_spec(cluster, account, [container]) | {"restartPolicy": "Never"}
        metadata = {"name": pod, "labels": pods.LABELS | pods.NO_MESH}
        self._kube.create(
            kinds.PODS, namespace, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        try:
            deadline = time.monotonic() + _PULL_SECONDS
            while time.monotonic() < deadline:
                found: KubeObject = self._kube.get(kinds.PODS, namespace, pod) or {}
                if found.get("status", {}).get("phase") == "Succeeded":
                    return ""
                if trouble := pod_problem(found).removeprefix("check: "):
                    if trouble.startswith("Error: "):
                        return f"In a pod in {namespace}: {trouble.removeprefix('Error: ')}."
                    pull = "Image" in trouble.partition(":")[0]
                    fix = "Run `make images` with ONCOFLOW_REGISTRY set, and check cluster.pull_secret."
                    return f"{image} does not run ({trouble}). {fix if pull else 'Correct that in the cluster.'}"
                time.sleep(1)
            return f"{image} did not start within {_PULL_SECONDS} s. Check the nodes' access to the registry."
        finally:
            self._kube.delete(kinds.PODS, namespace, pod)

    def _optional(self, what: str, read: Callable[[], Any]) -> Any:
        """A read that the owner of a profile has no right to."""
        try:
            return read()
        except ApiRefusal as error:
            if error.status != 403:
                raise
            raise Advice(f"This was not checked, because you may not read {what}.") from None

    def _may(self, namespace: str, kind: Kind, verb: str) -> bool:
        resource, _, subresource = kind.plural.partition("/")
        action = {"group": kind.group, "resource": resource, "subresource": subresource, "verb": verb}
        spec = {
            "user": f"system:serviceaccount:{self._runs}:{self._cluster.service_account}",
            "resourceAttributes": {"namespace": namespace, **action},
        }
        reviews = Kind("authorization.k8s.io", "v1", "localsubjectaccessreviews")
        return self._kube.call("POST", reviews, namespace, body={"spec": spec})["status"]["allowed"]
