"""The back end for Kubeflow.

A study is the configuration of a run, and its `recipes` are the settings of its candidate models.
"""

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.base import Backend, Deployer, Tuner, Workers
from oncoflow.errors import OncoflowError
from oncoflow.store import Store
from oncoflow.study.schema import Study

# Argo keeps a whole run in one object of at most 1 MB, to which each task adds about 10 kB. Of these tasks, a
# job has three, and the steps that every run has are not counted.
MAX_TASKS = 75
# With `fan_out`, two tasks list the parts, and five stages have a task for each. So do each job's folds.
_DIVIDING_TASKS, _DIVIDED_STAGES = 2, 5


class KubeflowBackend(Backend):
    """Runs in a pod of `namespace`. The Kubernetes client is imported on first use, since most steps do not need it."""

    def __init__(self, study: Study, store: Store, namespace: str) -> None:
        super().__init__(study, store)
        assert study.cluster
        self._cluster, self._namespace = study.cluster, namespace

    def prepare(self, mode: Mode) -> None:
        from oncoflow.backends.kubeflow.kube import Kube
        from oncoflow.backends.kubeflow.rollout import InferenceServices
        from oncoflow.backends.kubeflow.settings import check_cluster_compatible
        from oncoflow.training.weights import store_weights

        check_cluster_compatible(self.study, self.store.address)
        if mode.releases:  # The run may deploy its model.
            InferenceServices(Kube.from_pod(), self.study.name, self.store.address).check(self._cluster)
        for recipe in self.study.recipes.values():  # Later pods then read the weights from the store.
            store_weights(recipe, self.store)

    def check_job_count(self, count: int) -> None:
        parts = self._cluster.fan_out.max_tasks
        fold_parts = min(parts, self.study.parallel_folds)
        available = MAX_TASKS - (_DIVIDING_TASKS + _DIVIDED_STAGES * parts if parts > 1 else 0)
        if count > (limit := available // (3 + (1 + fold_parts if fold_parts > 1 else 0))):
            other_remedy = ", or a lower cluster.fan_out.max_tasks" if parts > 1 else ""
            raise OncoflowError(
                f"This run would train {count} times, once for each candidate in each fold, and a run on Kubeflow "
                f"can hold {limit}. Use fewer folds or candidates{other_remedy}."
            )

    def tuner(self) -> Tuner:
        from oncoflow.backends.kubeflow.cleanup import start_cleanup
        from oncoflow.backends.kubeflow.kube import Kube
        from oncoflow.backends.kubeflow.tuner import KatibTuner

        start_cleanup(kube := Kube.from_pod(), self.study.name, self.store.address, self._cluster)
        return KatibTuner(self.study, self.store, kube, self._namespace)

    def workers(self, job: TrainingJob) -> Workers | None:
        from oncoflow.backends.kubeflow.cleanup import start_cleanup
        from oncoflow.backends.kubeflow.kube import Kube
        from oncoflow.backends.kubeflow.workers import PodWorkers, TrainJobWorkers, worker_layout

        step = self._cluster.steps.train
        if step.nodes > 1:
            start_cleanup(kube := Kube.from_pod(), self.study.name, self.store.address, self._cluster)
            return TrainJobWorkers(self.study, self.store, kube, self._namespace)
        return PodWorkers(step, self.store) if worker_layout(job, step).processes > 1 else None

    def deployer(self) -> Deployer:
        from oncoflow.backends.kubeflow.deployer import KServeDeployer
        from oncoflow.backends.kubeflow.kube import Kube

        return KServeDeployer(self.study, self.store, Kube.from_pod())
