"""Checks a cluster before a run. Each failure comes with its fix.

A study is the configuration of a run, and its `recipes` are the settings of its candidate models.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import yaml

from oncoflow.artifacts.job import TrainingJob
from oncoflow.backends.kubeflow import kube as kinds
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.capacity import unschedulable_pods
from oncoflow.backends.kubeflow.cleanup import cleanup_job
from oncoflow.backends.kubeflow.environment import ACCESS_KEYS, ENDPOINT
from oncoflow.backends.kubeflow.experiment import NAMESPACE_LABEL, experiment
from oncoflow.backends.kubeflow.inference_service import SERVICE_ACCOUNT
from oncoflow.backends.kubeflow.install import read_secret
from oncoflow.backends.kubeflow.kube import ApiError, Kind, Kube, KubeObject, pod_problem
from oncoflow.backends.kubeflow.probe import check_steps
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.backends.kubeflow.workers import train_job
from oncoflow.code_version import code_version
from oncoflow.errors import OncoflowError
from oncoflow.store import open_store
from oncoflow.study.schema import Study

_DEPLOY = "Run `make deploy`."
_PULL_SECONDS = 900
_ARGO_SETTINGS = "kubeflow", "workflow-controller-configmap"


@dataclass(frozen=True)
class Finding:
    """The result of one check. A warning does not prevent runs."""

    title: str
    verdict: Literal["ok", "WARN", "FAIL"]
    problem: str = ""


class CheckWarning(OncoflowError):
    """A check raises this for a warning."""


def run_checks(kube: Kube, study: Study, store: str) -> Iterator[Finding]:
    """Run every check, or only the first if the API is unreachable. The study needs a complete `cluster` section."""
    doctor = _Doctor(kube, study, store)
    checks: dict[str, Callable[[], str]] = {
        "Kubernetes API": doctor.api,
        "Argo, Katib and KServe": doctor.crds,
        "Service accounts": doctor.accounts,
        "Rights": doctor.rights,
        "Secrets": doctor.secrets,
        "Katib's namespace": doctor.katib_namespace,
        "Katib's webhook": doctor.experiments,
        **({"Trainer's webhook": doctor.train_job} if study.cluster and study.cluster.steps.train.nodes > 1 else {}),
        "KServe's webhook": doctor.inference_service,
        "Retries": doctor.retries,
        "Bucket": doctor.bucket,
        "Nodes": doctor.nodes,
        **{f"Image {name}": partial(doctor.image, name) for name in ("components", "predictor", "explainer")},
    }
    for number, (title, check) in enumerate(checks.items()):
        finding = run_check(title, check)
        yield finding
        if finding.problem and number == 0:
            return


def run_check(title: str, check: Callable[[], str]) -> Finding:
    """Run one check, which may either return its problem or raise it."""
    try:
        problem = check()
    except OncoflowError as error:
        return Finding(title, "WARN" if isinstance(error, CheckWarning) else "FAIL", str(error))
    return Finding(title, "FAIL" if problem else "ok", problem)


def sample_experiments(study: Study, store: str) -> Iterator[KubeObject]:
    """The Experiment of each candidate that has a search, as a run would submit it."""
    assert study.cluster
    for job in sample_jobs(study):
        if job.recipe.search and study.tuning.trials:
            yield experiment(job, study, study.cluster.namespace, store, "doctor")


def sample_jobs(study: Study) -> Iterator[TrainingJob]:
    """A training job without data for each candidate."""
    placeholders: dict = {"dataset": "", "inner_folds": [], "code": "", "seed": study.seed}
    for name, recipe in study.recipes.items():
        yield TrainingJob(name=name, recipe=recipe, oversample=study.oversample_of(recipe), **placeholders)


class _Doctor:
    def __init__(self, kube: Kube, study: Study, store: str) -> None:
        assert study.cluster
        self._kube, self._study, self._cluster, self._store = kube, study, study.cluster, store
        self._run_namespace, self._serving_namespace = study.cluster.namespace, study.cluster.serving.namespace

    def api(self) -> str:
        self._kube.call("GET", Kind("", "v1", ""), None)
        return ""

    def crds(self) -> str:
        required_kinds = {
            "Kubeflow Pipelines": kinds.WORKFLOWS,
            "Katib": kinds.EXPERIMENTS,
            "KServe": kinds.INFERENCE_SERVICES,
        }
        if self._cluster.serving.mode == "knative":
            required_kinds["Knative Serving"] = Kind("serving.knative.dev", "v1", "services")
        if self._cluster.steps.train.nodes > 1:
            required_kinds["Kubeflow Trainer"] = kinds.TRAIN_JOBS
        missing = []
        for name, kind in required_kinds.items():
            group = self._kube.get(kind._replace(plural=""), None, "") or {"resources": []}
            if kind.plural not in [resource["name"] for resource in group["resources"]]:
                missing.append(name)
        return f"The cluster lacks the CRDs of {' and '.join(missing)}. Install each." if missing else ""

    def accounts(self) -> str:
        for namespace, name in (
            (self._run_namespace, self._cluster.service_account),
            (self._serving_namespace, SERVICE_ACCOUNT),
        ):
            if not self._kube.get(kinds.SERVICE_ACCOUNTS, namespace, name):
                return f"There is no service account {namespace}/{name}. {_DEPLOY}"
        return ""

    def rights(self) -> str:
        required_permissions = [
            (self._run_namespace, kinds.EXPERIMENTS, ("create", "get", "list", "delete")),
            (self._run_namespace, kinds.EXPERIMENTS._replace(plural="experiments/status"), ("patch",)),
            (self._run_namespace, kinds.TRIALS, ("list", "delete")),
            (self._run_namespace, kinds.TRAIN_JOBS, ("create", "get", "list", "delete")),
            (self._run_namespace, kinds.JOBS, ("create",)),
            (self._run_namespace, kinds.WORKFLOWS, ("get",)),
            (self._run_namespace, kinds.WORKFLOWS._replace(plural="workflowtaskresults"), ("create", "patch")),
            (self._serving_namespace, kinds.INFERENCE_SERVICES, ("create", "get", "list", "patch", "delete")),
            (self._serving_namespace, kinds.PODS, ("list",)),
        ]
        missing = [
            f"{verb} {kind.plural} in {namespace}"
            for namespace, kind, verbs in required_permissions
            for verb in verbs
            if not self._is_allowed(namespace, kind, verb)
        ]
        if missing:
            return f"{self._cluster.service_account} may not {', '.join(missing)}. {_DEPLOY}"
        job = cleanup_job(self._study.name, self._store, self._cluster, self._run_namespace, "doctor", "doctor")
        self._kube.create(kinds.JOBS, self._run_namespace, job, dryRun="All")
        return ""

    def secrets(self) -> str:
        step_secret, serving_secret = (
            read_secret(self._kube, namespace) for namespace in (self._run_namespace, self._serving_namespace)
        )
        for namespace, values in ((self._run_namespace, step_secret), (self._serving_namespace, serving_secret)):
            if missing := [key for key in (ENDPOINT, pods.TOKEN_KEY) if not values.get(key)]:
                return f"The Secret {namespace}/{pods.SECRET} lacks {', '.join(missing)}. {_DEPLOY}"
        if step_secret[pods.TOKEN_KEY] != serving_secret[pods.TOKEN_KEY]:
            return f"The two Secrets hold different values of {pods.TOKEN_KEY}. {_DEPLOY}"
        if (key := serving_secret.get(ACCESS_KEYS[0])) and key == step_secret.get(ACCESS_KEYS[0]):
            return f"Served pods hold the steps' keys, which can read every image. {_DEPLOY}"
        return ""

    def katib_namespace(self) -> str:
        namespace = self._kube.get(kinds.NAMESPACES, None, self._run_namespace)
        if namespace is None:
            return (
                f"There is no namespace {self._run_namespace}. Set cluster.namespace to the one in which KFP runs pods."
            )
        labels = namespace["metadata"].get("labels", {})
        label_command = f"kubectl label --overwrite namespace {self._run_namespace}"
        if labels.get(NAMESPACE_LABEL) != "enabled":
            return f"Katib would collect no metrics. Run: {label_command} {NAMESPACE_LABEL}=enabled"
        if labels.get("pod-security.kubernetes.io/enforce") == "restricted":
            return (
                "Katib's own collector and early-stopping container do not meet restricted pod security. "
                f"Run: {label_command} pod-security.kubernetes.io/enforce=baseline"
            )
        return ""

    def experiments(self) -> str:
        for manifest in sample_experiments(self._study, self._store):
            accepted = self._kube.create(kinds.EXPERIMENTS, self._run_namespace, manifest, dryRun="All")
            if accepted and "resumePolicy" not in accepted["spec"]:
                return "No webhook of Katib's filled in an Experiment's defaults. Check its controller."
        return ""

    def train_job(self) -> str:
        for job in sample_jobs(self._study):  # The webhook also checks that the runtime is installed.
            manifest = train_job(job, "search", self._study, self._store, "doctor")
            self._kube.create(kinds.TRAIN_JOBS, self._run_namespace, manifest, dryRun="All")
        return ""

    def inference_service(self) -> str:
        InferenceServices(self._kube, self._study.name, self._store).check(self._cluster)
        return ""

    def retries(self) -> str:
        config_map = self._read_optional("Argo's settings", lambda: self._kube.get(kinds.CONFIG_MAPS, *_ARGO_SETTINGS))
        setting = yaml.safe_load((config_map or {}).get("data", {}).get("workflowDefaults", ""))
        for key in ("spec", "templateDefaults", "retryStrategy", "retryPolicy"):
            setting = (setting or {}).get(key)
        if setting not in (None, "Always", "OnFailure"):
            raise CheckWarning(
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
        nodes = self._read_optional("the nodes", lambda: self._kube.find(Kind("", "v1", "nodes"), None))
        unfinished = "status.phase!=Succeeded,status.phase!=Failed"
        running = self._read_optional(
            "all pods", lambda: self._kube.call("GET", kinds.PODS, None, fieldSelector=unfinished)
        )
        if not (problems := unschedulable_pods(self._study, self._cluster, nodes, running["items"])):
            return ""
        summary = "; ".join(problems)
        return (
            f"{summary[0].upper()}{summary[1:]}. Add a node or a GPU's device plugin, or lower cpu_request, "
            "memory or gpus under cluster.steps and cluster.serving. Ignore this if your cluster adds nodes when pods "
            "wait."
        )

    def image(self, name: str) -> str:
        """Run a test pod, which is the only way to check that a node can pull the image and what the pod may access."""
        cluster, is_step = self._cluster, name == "components"
        namespace, account = (
            (self._run_namespace, cluster.service_account) if is_step else (self._serving_namespace, SERVICE_ACCOUNT)
        )
        image, pod_name = getattr(cluster.images, name), f"oncoflow-doctor-{uuid.uuid4().hex[:8]}"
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
        metadata = {"name": pod_name, "labels": pods.LABELS | pods.NO_MESH}
        self._kube.create(
            kinds.PODS, namespace, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        try:
            deadline = time.monotonic() + _PULL_SECONDS
            while time.monotonic() < deadline:
                pod: KubeObject = self._kube.get(kinds.PODS, namespace, pod_name) or {}
                if pod.get("status", {}).get("phase") == "Succeeded":
                    return ""
                if problem := pod_problem(pod).removeprefix("check: "):
                    if problem.startswith("Error: "):
                        return f"In a pod in {namespace}: {problem.removeprefix('Error: ')}."
                    is_pull_error = "Image" in problem.partition(":")[0]
                    fix = "Run `make images` with ONCOFLOW_REGISTRY set, and check cluster.pull_secret."
                    return (
                        f"{image} does not run ({problem}). {fix if is_pull_error else 'Correct that in the cluster.'}"
                    )
                time.sleep(1)
            return f"{image} did not start within {_PULL_SECONDS} s. Check the nodes' access to the registry."
        finally:
            self._kube.delete(kinds.PODS, namespace, pod_name)

    def _read_optional(self, description: str, read: Callable[[], Any]) -> Any:
        """Read something that a Kubeflow profile's owner may not be allowed to read. A refusal becomes a warning."""
        try:
            return read()
        except ApiError as error:
            if error.status != 403:
                raise
            raise CheckWarning(f"This was not checked, because you may not read {description}.") from None

    def _is_allowed(self, namespace: str, kind: Kind, verb: str) -> bool:
        resource, _, subresource = kind.plural.partition("/")
        action = {"group": kind.group, "resource": resource, "subresource": subresource, "verb": verb}
        spec = {
            "user": f"system:serviceaccount:{self._run_namespace}:{self._cluster.service_account}",
            "resourceAttributes": {"namespace": namespace, **action},
        }
        reviews = Kind("authorization.k8s.io", "v1", "localsubjectaccessreviews")
        return self._kube.call("POST", reviews, namespace, body={"spec": spec})["status"]["allowed"]
