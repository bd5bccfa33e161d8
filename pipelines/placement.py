"""How each task runs: whether it may be cached and, on a cluster, its image, resources and credentials."""

from typing import NamedTuple

from kfp import dsl, kubernetes

from oncoflow.backends.kubeflow import model_registry, pods
from oncoflow.backends.kubeflow.environment import ENDPOINT, NAMESPACE_VARIABLE, PREFIX, PRIVATE_CA, WORKFLOW_VARIABLE
from oncoflow.components.runtime import RETRIES_VARIABLE, RETRY_SECONDS
from oncoflow.store.pins import RUN_VARIABLE
from oncoflow.store.pseudonyms import KEY_VARIABLE
from oncoflow.study.cluster import Cluster


class StepPolicy(NamedTuple):
    """The key under `cluster.steps` that gives a step its resources, and whether KFP may reuse the step's outputs."""

    resources: str
    cached: bool


# A step is cached only if its outputs follow from its inputs alone. The others read or change something outside them.
POLICIES = {
    "ingest": StepPolicy("ingest", cached=False),
    "audit-and-split": StepPolicy("audit", cached=True),
    "preprocess": StepPolicy("preprocess", cached=True),
    "oversample": StepPolicy("oversample", cached=True),
    "tune": StepPolicy("tune", cached=True),
    "train-and-export": StepPolicy("train", cached=True),
    "select": StepPolicy("select", cached=True),
    "evaluate": StepPolicy("evaluate", cached=True),
    "review": StepPolicy("evaluate", cached=True),
    # These only fill the store's cache, and end quickly if it is full.
    "divide-sources": StepPolicy("ingest", cached=False),
    "measure-part": StepPolicy("ingest", cached=False),
    "copy-part": StepPolicy("ingest", cached=False),
    "divide-images": StepPolicy("audit", cached=False),
    "preprocess-part": StepPolicy("preprocess", cached=False),
    "features-part": StepPolicy("trial_settings", cached=False),
    "folds-part": StepPolicy("trial_settings", cached=False),
    "score-part": StepPolicy("evaluate", cached=False),
    "roc-of-class": StepPolicy("oversample", cached=True),
    "record-results": StepPolicy("monitor", cached=False),
    "register": StepPolicy("release", cached=False),
    "gate": StepPolicy("release", cached=False),
    "approve": StepPolicy("release", cached=False),
    "stage-and-verify": StepPolicy("release", cached=False),
    "promote": StepPolicy("release", cached=False),
    "monitor": StepPolicy("monitor", cached=False),
    "list-cases": StepPolicy("ingest", cached=False),
    "assess-cases": StepPolicy("cases", cached=False),
    "tabulate-cases": StepPolicy("monitor", cached=False),
}


class TaskConfigurer:
    """Applies the `cluster` section of a run's configuration, if it has one, to tasks."""

    def __init__(self, cluster: Cluster | None) -> None:
        self._cluster = cluster

    def __call__(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Apply a task's policy."""
        resources_key, is_cached = POLICIES[task.component_spec.name]
        task.set_caching_options(is_cached)
        if (cluster := self._cluster) is None:
            return task
        step = cluster.steps.train.own_pod if resources_key == "train" else getattr(cluster.steps, resources_key)
        task.set_container_image(str(cluster.images.components))
        task.set_cpu_request(f"{step.reserved_cpu:g}").set_cpu_limit(f"{step.cpu:g}")
        task.set_memory_request(step.memory).set_memory_limit(step.memory)
        if step.gpus:
            task.set_accelerator_type(cluster.gpu_resource).set_accelerator_limit(step.gpus)
        # Argo counts backoff_max_duration, by default an hour, from the start of the first attempt, and ends any
        # later attempt when it is over. Twice the attempts' own time leaves them room to wait for a node.
        all_attempts = 2 * (step.retries + 1) * (60 * step.timeout_minutes + RETRY_SECONDS)
        task.set_retry(step.retries, f"{RETRY_SECONDS}s", backoff_factor=1, backoff_max_duration=f"{all_attempts}s")
        kubernetes.set_timeout(task, 60 * step.timeout_minutes)
        for toleration in cluster.tolerations(step):
            kubernetes.add_toleration(task, **toleration)
        for label, value in step.node_selector.items():
            kubernetes.add_node_selector(task, label, value)
        if cluster.pull_secret:
            kubernetes.set_image_pull_secrets(task, [cluster.pull_secret])
        kubernetes.set_security_context(task, pods.USER, pods.USER, run_as_non_root=True)
        kubernetes.empty_dir_mount(task, "oncoflow-tmp", "/tmp")
        kubernetes.empty_dir_mount(task, "oncoflow-shm", "/dev/shm", "Memory", step.shared_memory)
        kubernetes.use_config_map_as_volume(task, pods.CA_CONFIG_MAP, str(PRIVATE_CA.parent), optional=True)
        for label, value in pods.LABELS.items():
            kubernetes.add_pod_label(task, label, value)
        _set_environment(task, resources_key)
        for variable, value in (pods.variables(step) | {RETRIES_VARIABLE: str(step.retries)}).items():
            task.set_env_variable(variable, value)
        return task


def _set_environment(task: dsl.PipelineTask, resources_key: str) -> None:
    required = {ENDPOINT: PREFIX + ENDPOINT}
    optional = {key: PREFIX + key for key in pods.OPTIONAL_STORE_KEYS} | {KEY_VARIABLE: KEY_VARIABLE}
    if resources_key == "release":
        required[pods.TOKEN_KEY] = pods.TOKEN_KEY
        optional[model_registry.TOKEN_KEY] = model_registry.TOKEN_KEY
    kubernetes.use_secret_as_env(task, pods.SECRET, required)
    kubernetes.use_secret_as_env(task, pods.SECRET, optional, optional=True)
    # These go in the environment, because parameters are part of KFP's cache key.
    kubernetes.use_field_path_as_env(task, NAMESPACE_VARIABLE, "metadata.namespace")
    kubernetes.use_field_path_as_env(task, RUN_VARIABLE, "metadata.labels['pipeline/runid']")
    kubernetes.use_field_path_as_env(task, WORKFLOW_VARIABLE, "metadata.labels['workflows.argoproj.io/workflow']")
