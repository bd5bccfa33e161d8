"""The Job that cleans up after a run that is cancelled, is deleted or fails.

A step cannot do that itself: KFP's launcher handles no signal, so the step's container ends at once. Owner
references cannot either, since Argo keeps a cancelled run's pods, and a staging service is in another namespace.
"""

import os
import time
from contextlib import suppress

from oncoflow.audit import runs
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.environment import NAMESPACE_VARIABLE, WORKFLOW_VARIABLE
from oncoflow.backends.kubeflow.kube import (
    EXPERIMENTS,
    INFERENCE_SERVICES,
    JOBS,
    TRAIN_JOBS,
    WORKFLOWS,
    ApiError,
    Kind,
    Kube,
    KubeObject,
    true_conditions,
)
from oncoflow.digests import digest
from oncoflow.study.cluster import Cluster

POLL_SECONDS = 5


def start_cleanup(kube: Kube, study: str, store: str, cluster: Cluster) -> None:
    """Create the current run's cleanup Job if it has none. A step calls this before it changes the cluster."""
    namespace = os.environ[NAMESPACE_VARIABLE]
    job = cleanup_job(study, store, cluster, namespace, os.environ[WORKFLOW_VARIABLE], runs.current_run())
    kube.create(JOBS, namespace, job)


def cleanup_job(study: str, store: str, cluster: Cluster, namespace: str, workflow: str, run: str) -> KubeObject:
    """The manifest of a run's cleanup Job. The Job is deleted when it finishes, so a retried run gets a new one."""
    command = ["python", "-m", "oncoflow.backends.kubeflow.cleanup_job", study, store, cluster.serving.namespace]
    environment = {NAMESPACE_VARIABLE: namespace, WORKFLOW_VARIABLE: workflow, runs.RUN_VARIABLE: run}
    container = pods.container("cleanup", cluster.images.components, command, pods.SMALL, environment)
    template = pods.job_template(cluster, cluster.steps.release, "cleanup", container)
    template["spec"]["automountServiceAccountToken"] = True
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"{study}-cleanup-{digest(run)[:8]}", "labels": pods.LABELS | {pods.RUN_LABEL: run}},
        "spec": {"backoffLimit": 20, "ttlSecondsAfterFinished": 0, "template": template},
    }


def wait_for_workflow(kube: Kube, namespace: str, name: str) -> bool:
    """Wait until a run's Argo Workflow has ended or is gone. True if it succeeded."""
    while workflow := kube.get(WORKFLOWS, namespace, name):
        if (phase := workflow.get("status", {}).get("phase")) in ("Succeeded", "Failed", "Error"):
            return phase == "Succeeded"
        time.sleep(POLL_SECONDS)
    return False


def delete_run_resources(kube: Kube, run: str, namespace: str, serving_namespace: str) -> None:
    """Delete a run's unfinished Experiments and TrainJobs, with their pods, and its staging services."""
    run_selector = f"{pods.RUN_LABEL}={run}"

    def delete(kind: Kind, namespace: str, *unless: str) -> None:
        for resource in kube.find(kind, namespace, run_selector):
            if true_conditions(resource).keys().isdisjoint(unless):
                kube.delete(kind, namespace, resource["metadata"]["name"])

    delete(EXPERIMENTS, namespace, "Succeeded", "Failed")
    with suppress(ApiError):  # Kubeflow Trainer is optional.
        delete(TRAIN_JOBS, namespace, "Complete", "Failed")
    delete(INFERENCE_SERVICES, serving_namespace)
