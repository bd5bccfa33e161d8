"""Starts the workers of distributed training: on the GPUs of the step's pod, or in a Kubeflow Trainer TrainJob.

A `TrainingJob` is one candidate model on one outer fold. A study is the configuration of the whole run.
"""

import itertools
import os
import subprocess
import sys
import time
from typing import NamedTuple

from oncoflow.artifacts.job import TrainingJob
from oncoflow.audit import runs
from oncoflow.backends.base import Workers
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.kube import TRAIN_JOBS, Kube, KubeObject, true_conditions
from oncoflow.digests import digest
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster, DistributedStepSettings
from oncoflow.study.recipe import GradientRecipe
from oncoflow.study.schema import Study

POLL_SECONDS = 2
RUNTIME = "torch-distributed"

_NODE = "node"  # The runtime's name for its Job and for that Job's container.
_TORCHRUN = ["-m", "torch.distributed.run"]
_WORKER = ["-m", "oncoflow.components.training_worker"]


class Layout(NamedTuple):
    """The number of pods, and of worker processes in each."""

    nodes: int
    processes: int


def worker_layout(job: TrainingJob, step: DistributedStepSettings) -> Layout:
    """One worker for each GPU, or for each pod without one. Only training by gradient descent can be divided."""
    return Layout(step.nodes, max(1, step.gpus)) if isinstance(job.recipe, GradientRecipe) else Layout(1, 1)


class PodWorkers(Workers):
    """Workers in child processes. If one is lost, all are started again, and they resume from their checkpoint."""

    def __init__(self, step: DistributedStepSettings, store: Store) -> None:
        self._step, self._store = step, store

    def train(self, job: TrainingJob, search_key: str) -> None:
        processes = worker_layout(job, self._step).processes
        options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
        command = [sys.executable, *_TORCHRUN, *options, *_WORKER, job.key, search_key]
        environment = os.environ | _environment(self._step, processes, self._store.address)
        for _ in range(self._step.retries + 1):
            if subprocess.run(command, env=environment | {"GLOO_SOCKET_IFNAME": "lo"}).returncode == 0:
                return
            _raise_recorded_error(self._store, search_key)
        raise OncoflowError(f"The workers of {job.name} kept failing, perhaps for lack of memory. Read the step's log.")


class TrainJobWorkers(Workers):
    """Workers in the pods of a TrainJob, which then stays in the cluster for auditors.

    Kubernetes replaces a lost pod, and restarts the others as they lose their connection to it. They then resume.
    """

    def __init__(self, study: Study, store: Store, kube: Kube, namespace: str) -> None:
        self._study, self._store, self._kube, self._namespace = study, store, kube, namespace

    def train(self, job: TrainingJob, search_key: str) -> None:
        kube, namespace = self._kube, self._namespace
        for attempt in itertools.count():
            manifest = train_job(job, search_key, self._study, self._store.address, runs.current_run(), attempt)
            name = manifest["metadata"]["name"]
            # An interrupted step adopts its TrainJob. A step that is retried after a failed one starts another.
            if kube.create(TRAIN_JOBS, namespace, manifest) or "Failed" not in self._conditions(name):
                break
        print(f"The TrainJob {namespace}/{name} trains {job.name}.", flush=True)
        while "Complete" not in (conditions := self._conditions(name)):
            _raise_recorded_error(self._store, search_key)
            if "Failed" in conditions:
                reason = conditions["Failed"].rstrip(".")
                raise OncoflowError(f"The TrainJob {namespace}/{name} failed: {reason}. Read its pods' logs.")
            time.sleep(POLL_SECONDS)

    def _conditions(self, name: str) -> dict[str, str]:
        if (resource := self._kube.get(TRAIN_JOBS, self._namespace, name)) is None:
            raise OncoflowError(f"The TrainJob {self._namespace}/{name} was deleted while it ran. Run again.")
        return true_conditions(resource)


def train_job(job: TrainingJob, search_key: str, study: Study, store: str, run: str, attempt: int = 0) -> KubeObject:
    """The TrainJob of one training job in one run. The same `attempt` gives the same name."""
    cluster = study.cluster or Cluster()
    step, title = cluster.steps.train, f"{study.name}-{job.name}"[:25].rstrip("-")
    nodes, processes = worker_layout(job, step)
    command = ["python", *_TORCHRUN, *_WORKER, job.key, search_key]
    environment = _environment(step, processes, store) | {runs.RUN_VARIABLE: run}
    template = pods.training_template(cluster, step, "worker", _NODE, command, environment, processes)
    container = template["spec"].pop("containers")[0]
    # These two are not among the fields that a TrainJob may change in its runtime's pods.
    del template["spec"]["restartPolicy"], template["spec"]["automountServiceAccountToken"]
    template["spec"]["containers"] = [{key: container[key] for key in ("name", "securityContext", "volumeMounts")}]
    jobs = [{"name": _NODE, "template": {"spec": {"template": template}}}]
    return {
        "apiVersion": f"{TRAIN_JOBS.group}/{TRAIN_JOBS.version}",
        "kind": "TrainJob",
        # The name must start with a letter, and leave room for the suffixes of its pods' host names.
        "metadata": {
            "name": f"train-{title}-{digest(job, search_key, run, attempt)[:10]}",
            "labels": pods.LABELS | {pods.RUN_LABEL: run},
        },
        "spec": {
            "runtimeRef": {"name": RUNTIME},
            "activeDeadlineSeconds": 60 * step.timeout_minutes,
            "trainer": {
                **{key: container[key] for key in ("image", "command", "env")},
                "numNodes": nodes,
                "numProcPerNode": processes,
                "resourcesPerNode": container["resources"],
            },
            "runtimePatches": [
                {"manager": "oncoflow/train", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
            ],
        },
    }


def _environment(step: DistributedStepSettings, processes: int, store: str) -> dict[str, str]:
    return pods.variables(step) | {"OMP_NUM_THREADS": str(max(1, round(step.cpu / processes))), "ONCOFLOW_STORE": store}


def _raise_recorded_error(store: Store, search_key: str) -> None:
    if errors := runs.errors(store, runs.current_run(), search_key):
        raise OncoflowError(errors[-1])
