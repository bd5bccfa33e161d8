"""The search on a cluster: creates or adopts an Experiment, waits for it, and reads its trials."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress

from oncoflow import runs
from oncoflow.cluster.experiment import experiment
from oncoflow.cluster.kube import EXPERIMENTS, TRIALS, Kube, Object, true_conditions
from oncoflow.cluster.signals import stop_raises
from oncoflow.errors import OncoflowError
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Tuning
from oncoflow.tuning.coordinates import settings
from oncoflow.tuning.trial import DIVERGED, METRIC, Job, Search, Trial

_POLL_SECONDS = 2
_ENDED = {"Succeeded", "EarlyStopped", "Failed", "Killed", "MetricsUnavailable"}


def search(job: Job, tuning: Tuning, store: Store, cluster: Cluster, kube: Kube, namespace: str) -> Search:
    """Run a job's trials under Katib. If the API fails meanwhile, the Experiment stays for the step's retry."""
    wanted = experiment(job, tuning, cluster, namespace, store.address, runs.current())
    name = wanted["metadata"]["name"]
    # Before the pod's own deadline, so that there is time to clean up and to say why.
    deadline = time.monotonic() + 0.95 * 60 * cluster.steps.tune.timeout_minutes
    ended: dict[str, Object] = {}
    causes = ["Katib started no trial in time"]

    def so_far() -> Search:
        in_order = sorted(ended.values(), key=lambda trial: trial["metadata"]["creationTimestamp"])
        return Search(trials=[read_trial(job, trial) for trial in in_order])

    def endings() -> Iterator[str]:
        while True:
            found = kube.get(EXPERIMENTS, namespace, name)
            if found is None:
                raise OncoflowError(f"The Experiment {namespace}/{name} was deleted while it ran. Run again.")
            for trial in kube.find(TRIALS, namespace, f"katib.kubeflow.org/experiment={name}"):
                conditions = true_conditions(trial)
                causes.append(conditions.get("Failed") or "No trial reported its loss in time")
                if conditions.keys() & _ENDED:
                    if trial["metadata"]["name"] not in ended:
                        yield trial["metadata"]["name"]
                    ended[trial["metadata"]["name"]] = trial
            del causes[:-1]
            if true_conditions(found).keys() & {"Succeeded", "Failed"} or time.monotonic() > deadline:
                return
            if so_far().best and so_far().has_stalled(tuning):
                return
            time.sleep(_POLL_SECONDS)

    try:
        with stop_raises():
            kube.create(EXPERIMENTS, namespace, wanted)
            for _ in track(endings(), f"Tuning {job.name}", tuning.trials):
                pass
    except SystemExit:
        with suppress(OncoflowError):
            kube.delete(EXPERIMENTS, namespace, name)
        raise
    kube.delete(EXPERIMENTS, namespace, name)
    found = so_far()
    if not found.best:
        cause = (runs.errors(store, runs.current(), job.key) or causes)[-1].rstrip(".")
        raise OncoflowError(f"No trial of {job.name} succeeded. {cause}. `oncoflow doctor` checks the cluster.")
    return found


def read_trial(job: Job, trial: Object) -> Trial:
    """A Katib Trial as ours. Katib would let a loss that is no number win, so its own choice is not used."""
    point = {item["name"]: item["value"] for item in trial["spec"]["parameterAssignments"]}
    metrics = {}
    for item in (trial["status"].get("observation") or {}).get("metrics", []):
        with suppress(ValueError):
            metrics[item["name"]] = float(item.get("latest", ""))
    conditions, loss = true_conditions(trial), metrics.get(METRIC, math.nan)
    state = "stopped" if "EarlyStopped" in conditions else "finished" if "Succeeded" in conditions else "failed"
    if not math.isfinite(loss) or metrics.get(DIVERGED):
        state = "failed"
    return Trial(values=settings(job.recipe, point), losses=[] if state == "failed" else [loss], state=state)
