"""The tune step against a real API server. The tests write the states that Katib's controller was seen to write."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from oncoflow.artifacts.job import TrainingJob
from oncoflow.audit import runs
from oncoflow.backends.kubeflow import tuner as katib_search
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, TRIALS, true_conditions
from oncoflow.errors import OncoflowError
from tests.platform import katib_rules
from tests.platform.conftest import on_cluster
from tests.support import wait_for


def state(kind, loss=None, message=""):
    observed = {"observation": {"metrics": [{"name": "loss", "latest": str(loss)}]}} if loss else {}
    return {"conditions": [{"type": kind, "status": "True", "message": message}], **observed}


class Katib:
    def __init__(self, plane, start):
        self._plane, self._start, self._trials = plane, start, 0

    def search(self, *changes, experiments=1):
        self.result = self._start(on_cluster("demo", *changes))
        wait_for(lambda: len(self.experiments()) == experiments)

    def experiments(self):
        return self._plane.admin.find(EXPERIMENTS, "kubeflow", f"oncoflow/run={runs.current_run()}")

    def unfinished(self):
        (experiment,) = (item for item in self.experiments() if not true_conditions(item))
        return experiment

    def trial(self, status):
        self._trials += 1
        owner = self.unfinished()
        point, _ = katib_rules.job_at(owner["spec"], [self._trials / 10] * 2)
        name, labels = (
            f"{runs.current_run()}-{self._trials}",
            {"katib.kubeflow.org/experiment": owner["metadata"]["name"]},
        )
        spec = {"parameterAssignments": [{"name": key, "value": value} for key, value in point.items()]}
        body = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Trial", "metadata": {"name": name, "labels": labels}}
        self._plane.admin.create(TRIALS, "kubeflow", body | {"spec": spec})
        self._plane.set_status(TRIALS, "kubeflow", name, status)
        return name

    def end(self, kind):
        self._plane.set_status(EXPERIMENTS, "kubeflow", self.unfinished()["metadata"]["name"], state(kind))


@pytest.fixture
def katib(plane, account, store, monkeypatch):
    monkeypatch.setenv(runs.RUN_VARIABLE, uuid.uuid4().hex)
    for name, seconds in (("POLL_SECONDS", 0.05), ("IDLE_SECONDS", 3), ("FIRST_TRIAL_SECONDS", 5)):
        monkeypatch.setattr(katib_search, name, seconds)

    def start(study):
        job = TrainingJob(
            name="head",
            recipe=study.recipes["head"],
            dataset="",
            inner_folds=[],
            oversample=study.oversample,
            seed=0,
            code="",
        )
        return pool.submit(katib_search.KatibTuner(study, store, account, "kubeflow").search, job)

    with ThreadPoolExecutor() as pool:
        yield Katib(plane, start)


def test_a_finished_experiment_stays_and_a_stopped_trials_loss_is_awaited(plane, katib):
    katib.search()
    katib.trial(state("Failed"))
    katib.trial(state("Succeeded", 0.4))
    stopped = katib.trial(state("EarlyStopped"))
    katib.end("Succeeded")
    time.sleep(0.3)
    plane.set_status(TRIALS, "kubeflow", stopped, state("EarlyStopped", 0.9))
    search_result = katib.result.result(30)
    assert [trial.state for trial in search_result.trials] == ["failed", "finished", "stopped"]
    assert [f"kubeflow/{item['metadata']['name']}" for item in katib.experiments()] == [search_result.experiment]

    katib.search()  # The step is retried, as after an eviction.
    assert (katib.result.result(30), len(katib.experiments())) == (search_result, 1)


def test_a_search_that_katib_no_longer_feeds_ends(katib):
    katib.search()
    katib.trial(state("Succeeded", 0.4))
    katib.trial(state("EarlyStopped"))
    assert katib.result.result(30).best
    assert true_conditions(katib.experiments()[0])["Succeeded"] == "Katib started no further trial"


def test_a_search_without_gain_stops_its_running_trials(plane, katib):
    katib.search("tuning={trials: 9, patience: 1, random_trials: 1}")
    for _ in range(3):  # A space of two dimensions gets three random trials, which cannot stall a search.
        katib.trial(state("Succeeded", 0.4))
    active = katib.trial(state("Running"))
    katib.trial(state("Succeeded", 0.5))
    assert len(katib.result.result(30).trials) == 4
    assert plane.admin.get(TRIALS, "kubeflow", active) is None


def test_a_failed_search_gives_its_cause_and_a_retry_starts_another(katib):
    katib.search()
    katib.trial(state("Failed", message="Job has reached the specified backoff limit"))
    katib.end("Failed")
    with pytest.raises(OncoflowError, match=r"No trial of head succeeded\. Job has reached"):
        katib.result.result(30)
    katib.search(experiments=2)
    with pytest.raises(OncoflowError, match="Katib started no trial"):
        katib.result.result(30)
