"""Selects the back end that a step uses."""

from oncoflow.backends.base import Backend
from oncoflow.backends.kubeflow.backend import KubeflowBackend
from oncoflow.backends.kubeflow.environment import pod_namespace
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.store import Store
from oncoflow.study.schema import Study


def select_backend(study: Study, store: Store) -> Backend:
    """The Kubeflow back end in a pod of a pipeline that was compiled for a cluster, and otherwise the local one."""
    if study.cluster and (namespace := pod_namespace()):
        return KubeflowBackend(study, store, namespace)
    return LocalBackend(study, store)
