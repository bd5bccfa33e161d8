"""The entry point of a run's cleanup Job. It waits for the run to end and, unless it succeeded, undoes its changes.

python -m oncoflow.backends.kubeflow.cleanup_job STUDY STORE SERVING_NAMESPACE
"""

import os
import sys
import time

from oncoflow.audit import runs
from oncoflow.backends.kubeflow.cleanup import delete_run_resources, wait_for_workflow
from oncoflow.backends.kubeflow.deployer import undo_promotion
from oncoflow.backends.kubeflow.environment import NAMESPACE_VARIABLE, WORKFLOW_VARIABLE, adopt_pod_settings
from oncoflow.backends.kubeflow.kube import Kube
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.errors import OncoflowError
from oncoflow.registry import Registry
from oncoflow.store import Store, open_store

# Argo marks a run as ended a moment before its steps have stopped.
SETTLE_SECONDS = 10


def clean_up(kube: Kube, store: Store, study: str, serving_namespace: str) -> None:
    """Clean up after the current run, once it has ended."""
    namespace, run = os.environ[NAMESPACE_VARIABLE], runs.current_run()
    if wait_for_workflow(kube, namespace, os.environ[WORKFLOW_VARIABLE]):
        return
    time.sleep(SETTLE_SECONDS)
    delete_run_resources(kube, run, namespace, serving_namespace)
    if runs.find_outcome(store, run) is None:
        undo_promotion(
            Registry(store, study), InferenceServices(kube, study, store.address), "Its run was cancelled or failed."
        )


def main(study: str, store: str, serving_namespace: str) -> None:
    """Run in the Job's pod. Kubernetes starts it again if it fails."""
    adopt_pod_settings()
    try:
        clean_up(Kube.from_pod(), open_store(store), study, serving_namespace)
    except OncoflowError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
