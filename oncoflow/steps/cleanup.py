"""What a run's cleanup Job does: it waits for the run to end and, unless it succeeded, undoes what it left.

python -m oncoflow.steps.cleanup STUDY STORE SERVING_NAMESPACE
"""

import os
import sys
import time

from oncoflow import runs
from oncoflow.cluster.cleanup import sweep, wait_for_workflow
from oncoflow.cluster.environment import NAMESPACE_VARIABLE, WORKFLOW_VARIABLE, adopt_pod_settings
from oncoflow.cluster.kube import Kube
from oncoflow.cluster.rollout import Services
from oncoflow.errors import OncoflowError
from oncoflow.registry import Registry
from oncoflow.steps.release import undo_promotion
from oncoflow.store import Store, open_store

# Argo marks a run as ended a moment before its steps have stopped.
SETTLE_SECONDS = 10


def clean_up(kube: Kube, store: Store, study: str, serving_namespace: str) -> None:
    """Clean up after the current run, once it has ended."""
    namespace, run = os.environ[NAMESPACE_VARIABLE], runs.current()
    if wait_for_workflow(kube, namespace, os.environ[WORKFLOW_VARIABLE]):
        return
    time.sleep(SETTLE_SECONDS)
    sweep(kube, run, namespace, serving_namespace)
    if runs.find_outcome(store, run) is None:
        undo_promotion(Registry(store, study), Services(kube, study, store.address), "Its run was cancelled or failed.")


def main(study: str, store: str, serving_namespace: str) -> None:
    """Run in the Job's pod. Kubernetes starts it again if it fails."""
    adopt_pod_settings()
    try:
        clean_up(Kube.from_pod(), open_store(store), study, serving_namespace)
    except OncoflowError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
