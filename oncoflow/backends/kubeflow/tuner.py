"""Hyperparameter search on a cluster: creates or adopts a Katib Experiment, waits for it, and reads its trials."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.search import Search, Trial
from oncoflow.audit import runs
from oncoflow.backends.base import Tuner
from oncoflow.backends.kubeflow.experiment import experiment
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, TRIALS, Kube, KubeObject, true_conditions
from oncoflow.backends.kubeflow.search_space import DIVERGED, METRIC, from_katib_assignments
from oncoflow.errors import OncoflowError
from oncoflow.progress import track
from oncoflow.store import Store
from oncoflow.study.schema import Study, Tuning

POLL_SECONDS = 2
# How long Katib may go without an active trial. Before the first, it pulls and starts its suggestion service.
FIRST_TRIAL_SECONDS, IDLE_SECONDS = 900, 120

_ENDED = {"Succeeded", "EarlyStopped", "Failed", "Killed", "MetricsUnavailable"}


class KatibTuner(Tuner):
    """Runs a job's trials as a Katib Experiment, which then stays in the cluster for auditors."""

    def __init__(self, study: Study, store: Store, kube: Kube, namespace: str) -> None:
        self._study, self._store, self._kube, self._namespace = study, store, kube, namespace

    def search(self, job: TrainingJob) -> Search:
        study, store, kube, namespace = self._study, self._store, self._kube, self._namespace
        assert study.cluster
        for attempt in itertools.count():
            manifest = experiment(job, study, namespace, store.address, runs.current_run(), attempt)
            running = _Experiment(kube, namespace, manifest["metadata"]["name"], job)
            # An interrupted step adopts its Experiment. A step that is retried after a failed search starts another.
            if kube.create(EXPERIMENTS, namespace, manifest) or not running.has_failed():
                break
        # This is before the pod's deadline, so that there is time to stop the trials and to report why.
        deadline = time.monotonic() + 0.95 * 60 * study.cluster.steps.tune.timeout_minutes
        for _ in track(running.follow(study.tuning, deadline), f"Tuning {job.name}", study.tuning.trials):
            pass
        if not running.search.best:
            cause = (runs.errors(store, runs.current_run(), job.key) or [running.cause])[-1].rstrip(".")
            raise OncoflowError(f"No trial of {job.name} succeeded. {cause}. `oncoflow doctor` checks the cluster.")
        return running.search


class _Experiment:
    """One Experiment in the cluster, as it was last read."""

    def __init__(self, kube: Kube, namespace: str, name: str, job: TrainingJob) -> None:
        self._kube, self._namespace, self.name, self._job = kube, namespace, name, job
        self._conditions: dict[str, str] = {}
        self._trials: list[KubeObject] = []
        self._stop_reason = ""

    @property
    def search(self) -> Search:
        """The trials that have ended."""
        trials = [read_trial(self._job, trial) for trial in self._trials if _has_ended(trial)]
        return Search(trials=trials, experiment=f"{self._namespace}/{self.name}")

    @property
    def cause(self) -> str:
        """The most specific reason that Katib gives for a failure."""
        failures = (true_conditions(trial).get("Failed") for trial in reversed(self._trials))
        return next(filter(None, failures), self._conditions.get("Failed") or self._stop_reason or "None gave a loss")

    def has_failed(self) -> bool:
        """Whether the Experiment ended without a successful trial."""
        self._read()
        return self._is_finished and not self.search.best

    def follow(self, tuning: Tuning, deadline: float) -> Iterator[None]:
        """Yield once for each trial that ends, until the search is over and none of its trials runs."""
        reported, last_active = 0, time.monotonic()
        while True:
            self._read()
            search, now = self.search, time.monotonic()
            yield from itertools.repeat(None, len(search.trials) - reported)
            reported = len(search.trials)
            if reported < len(self._trials):
                last_active = now
            is_idle = now - last_active > (IDLE_SECONDS if self._trials else FIRST_TRIAL_SECONDS)
            if self._is_finished:
                # The loss of a stopped trial arrives a moment after its state.
                if is_idle or not any(map(_awaits_loss, self._trials)):
                    break
            elif is_idle:
                self._stop("Katib started no further trial" if self._trials else "Katib started no trial")
            elif now > deadline:
                self._stop("The tune step reached its timeout")
            elif search.best and search.has_stalled(tuning):
                self._stop(f"The last {tuning.patience} trials brought no gain")
            time.sleep(POLL_SECONDS)
        for trial in itertools.filterfalse(_has_ended, self._trials):
            self._kube.delete(TRIALS, self._namespace, trial["metadata"]["name"])

    @property
    def _is_finished(self) -> bool:
        return bool(self._conditions.keys() & {"Succeeded", "Failed"})

    def _read(self) -> None:
        resource = self._kube.get(EXPERIMENTS, self._namespace, self.name)
        if resource is None:
            raise OncoflowError(f"The Experiment {self._namespace}/{self.name} was deleted while it ran. Run again.")
        self._conditions = true_conditions(resource)
        trials = self._kube.find(TRIALS, self._namespace, f"katib.kubeflow.org/experiment={self.name}")
        self._trials = sorted(trials, key=lambda trial: trial["metadata"]["creationTimestamp"])

    def _stop(self, reason: str) -> None:
        """Mark the Experiment as finished.

        Katib has no API for that, and does not let maxTrialCount be lowered to the number of trials so far.
        """
        print(f"The Experiment {self.name} is stopped. {reason}.", flush=True)
        now, self._stop_reason = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", reason
        common = {"status": "True", "reason": "StoppedByOncoflow", "message": reason, "lastTransitionTime": now}
        conditions = [{"type": kind, **common} for kind in ("Created", "Succeeded" if self.search.best else "Failed")]
        status = {"conditions": conditions, "completionTime": now}
        self._kube.merge(EXPERIMENTS, self._namespace, f"{self.name}/status", {"status": status})


def _has_ended(trial: KubeObject) -> bool:
    return bool(true_conditions(trial).keys() & _ENDED)


def _awaits_loss(trial: KubeObject) -> bool:
    return "EarlyStopped" in true_conditions(trial) and not trial["status"].get("observation")


def read_trial(job: TrainingJob, trial: KubeObject) -> Trial:
    """Convert a Katib Trial to oncoflow's. Katib's choice of best trial is not used, since a NaN loss could win it."""
    assignments = {item["name"]: item["value"] for item in trial["spec"]["parameterAssignments"]}
    metrics = {}
    for item in (trial["status"].get("observation") or {}).get("metrics", []):
        with suppress(ValueError):
            metrics[item["name"]] = float(item.get("latest", ""))
    conditions, loss = true_conditions(trial), metrics.get(METRIC, math.nan)
    state = "stopped" if "EarlyStopped" in conditions else "finished" if "Succeeded" in conditions else "failed"
    if not math.isfinite(loss) or metrics.get(DIVERGED):
        state = "failed"
    return Trial(
        values=from_katib_assignments(job.recipe, assignments), losses=[] if state == "failed" else [loss], state=state
    )
