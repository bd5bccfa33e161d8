"""The train step's TrainJob on a real API server, as our service account. The test writes the controller's states."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from kubeflow_trainer_api.models import TrainerV1alpha1TrainJob

from oncoflow.audit import runs
from oncoflow.backends.kubeflow import workers
from oncoflow.backends.kubeflow.cleanup import delete_run_resources
from oncoflow.backends.kubeflow.doctor import sample_experiments, sample_jobs
from oncoflow.backends.kubeflow.kube import TRAIN_JOBS
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.definition import build_pipeline, write_yaml
from tests.platform.conftest import on_cluster
from tests.support import wait_for

STUDY = on_cluster(
    "demo",
    "cluster.steps.train={nodes: 3, gpus: 2, cpu: 8, node_selector: {pool: gpu}}",
    "cluster.pull_secret=registry",
    "candidates.svm.family=hand-made",
)
JOBS = {job.name: job for job in sample_jobs(STUDY)}


@pytest.mark.parametrize(("name", "nodes", "gpus"), [("network", 3, 2), ("svm", 1, 1)])
def test_trainers_own_models_keep_every_field(name, nodes, gpus):
    manifest = workers.train_job(JOBS[name], "search", STUDY, "s3://bucket", "run")
    assert TrainerV1alpha1TrainJob.from_dict(manifest).to_dict() == manifest
    trainer = manifest["spec"]["trainer"]
    limit = trainer["resourcesPerNode"]["limits"]["nvidia.com/gpu"]
    assert (trainer["numNodes"], trainer["numProcPerNode"], limit) == (nodes, gpus, str(gpus))


def test_no_gpu_is_reserved_and_left_idle(tmp_path):
    write_yaml(build_pipeline(STUDY, "s3://bucket"), tmp_path / "pipeline.yaml")
    executors = next(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))["deploymentSpec"]["executors"]
    assert "accelerator" not in executors["exec-train-and-export"]["container"]["resources"]
    trial = next(sample_experiments(STUDY, "s3://bucket"))["spec"]["trialTemplate"]["trialSpec"]
    assert trial["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_a_step_adopts_its_train_job_and_a_retry_replaces_a_failed_one(plane, account, store, monkeypatch):
    monkeypatch.setenv(runs.RUN_VARIABLE, run := uuid.uuid4().hex)
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.05)
    step = workers.TrainJobWorkers(STUDY, store, account, "kubeflow")

    def names():
        return {job["metadata"]["name"] for job in account.find(TRAIN_JOBS, "kubeflow", f"oncoflow/run={run}")}

    def end(name, condition):
        status = {"conditions": [{"type": condition, "status": "True", "message": "It ran out of retries."}]}
        plane.admin.merge(TRAIN_JOBS, "kubeflow", name, {"status": status})

    with ThreadPoolExecutor() as pool:
        failing = pool.submit(step.train, JOBS["network"], "search")
        end(failed := wait_for(names).pop(), "Failed")
        with pytest.raises(OncoflowError, match=f"{failed} failed: It ran out of retries"):
            failing.result(30)
        both = [pool.submit(step.train, JOBS["network"], "search") for _ in range(2)]
        end(complete := wait_for(lambda: names() - {failed}).pop(), "Complete")
        assert [attempt.result(30) for attempt in both] == [None, None]

        diverging = pool.submit(step.train, JOBS["head"], "another search")
        runs.record_error(store, "Training head diverged.", "another search")
        with pytest.raises(OncoflowError, match="head diverged"):
            diverging.result(30)
    assert len(names()) == 3
    delete_run_resources(account, run, "kubeflow", "oncoflow")
    assert names() == {failed, complete}
