"""What the cleanup Job does on a real API server, as our service account."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from oncoflow.audit import runs
from oncoflow.backends.kubeflow import cleanup
from oncoflow.backends.kubeflow import cleanup_job as job
from oncoflow.backends.kubeflow.doctor import sample_experiments
from oncoflow.backends.kubeflow.environment import NAMESPACE_VARIABLE, WORKFLOW_VARIABLE
from oncoflow.backends.kubeflow.inference_service import DIGEST_ANNOTATION, inference_service
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, INFERENCE_SERVICES, WORKFLOWS
from oncoflow.backends.kubeflow.model_registry import publish_versions, state_of
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.registry import Decision, Registry, Version
from tests.platform.conftest import on_cluster
from tests.support import free_port

STUDY = on_cluster("demo")


@pytest.fixture
def run_id(plane, monkeypatch):
    name = f"run-{uuid.uuid4().hex[:8]}"
    for variable, value in {runs.RUN_VARIABLE: name, WORKFLOW_VARIABLE: name, NAMESPACE_VARIABLE: "kubeflow"}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(cleanup, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(job, "SETTLE_SECONDS", 0)
    workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}}
    plane.admin.create(WORKFLOWS, "kubeflow", workflow | {"status": {"phase": "Running"}})
    return name


def end(plane, run, phase):
    plane.admin.merge(WORKFLOWS, "kubeflow", run, {"status": {"phase": phase}})


def promotion(number, run, outcome="promoted"):
    fields = {"version": number, "digest": str(number) * 64, "replaces": number - 1 or None, "run": run}
    return Decision(outcome=outcome, by="someone", reason="", deployment=STUDY.cluster.model_dump(), **fields)


@pytest.mark.parametrize("ending", ["cancelled", "deleted"])
def test_only_what_an_ended_run_left_running_is_deleted(plane, account, store, run_id, ending):
    (experiment,) = sample_experiments(STUDY, "s3://bucket")
    staging = inference_service("staging", "demo", "s3://bucket", "0" * 64, STUDY.cluster)
    created = [
        (EXPERIMENTS, experiment, "running", run_id),
        (EXPERIMENTS, experiment, "finished", run_id),
        (EXPERIMENTS, experiment, "of-another-run", "another"),
        (INFERENCE_SERVICES, staging, "staging", run_id),
        (INFERENCE_SERVICES, staging, "staged-by-another", "another"),
    ]
    for kind, body, name, run in created:
        metadata = body["metadata"] | {"name": f"{run_id}-{name}", "labels": {"oncoflow/run": run}}
        account.create(kind, metadata["namespace"], body | {"metadata": metadata})
    plane.set_status(
        EXPERIMENTS, "kubeflow", f"{run_id}-finished", {"conditions": [{"type": "Succeeded", "status": "True"}]}
    )

    def left():
        return [
            name
            for kind, body, name, _ in created
            if account.get(kind, body["metadata"]["namespace"], f"{run_id}-{name}")
        ]

    with ThreadPoolExecutor() as pool:
        cleaning = pool.submit(job.clean_up, account, store, run_id, "oncoflow")
        before = left()
        end(plane, run_id, "Failed") if ending == "cancelled" else plane.admin.delete(WORKFLOWS, "kubeflow", run_id)
        cleaning.result(30)
    assert (len(before), left()) == (len(created), ["finished", "of-another-run", "staged-by-another"])


@pytest.mark.parametrize(
    ("earlier", "phase", "has_outcome", "champion"),
    [(1, "Failed", False, 1), (0, "Failed", False, None), (1, "Failed", True, 2), (1, "Succeeded", False, 2)],
)
def test_a_promotion_that_was_cut_short_is_undone(plane, account, store, run_id, earlier, phase, has_outcome, champion):
    registry = Registry(store, run_id)
    for decision in [*[promotion(1, "an earlier run")] * earlier, promotion(2, run_id)]:
        InferenceServices(account, run_id, store.address).restore(registry.decide(decision).digest, STUDY.cluster)
    if has_outcome:
        runs.record_outcome(store, runs.RunOutcome())
    end(plane, run_id, phase)
    for _ in range(2):  # Kubernetes may run the Job's pod again.
        job.clean_up(account, store, run_id, "oncoflow")
    live = account.get(INFERENCE_SERVICES, "oncoflow", run_id)
    served = live and int(live["metadata"]["annotations"][DIGEST_ANNOTATION][0])
    assert (served, registry.promotion() and registry.promotion().version) == (champion, champion)


def test_each_version_has_a_state_for_model_registry():
    decisions = [promotion(1, ""), promotion(2, ""), promotion(3, "", "passed"), promotion(4, "", "rejected")]
    decisions += [promotion(5, ""), promotion(5, "", "reverted")]
    states = [state_of(Version.model_construct(number=number), decisions) for number in range(1, 7)]
    assert states == ["replaced", "champion", "awaiting approval", "rejected", "reverted", "registered"]


def test_an_outage_of_model_registry_is_only_reported(store, minio):
    registry = Registry(store, "demo")
    assert publish_versions(registry, f"http://127.0.0.1:{free_port()}") == "not updated: it does not answer"
    assert publish_versions(registry, minio.variables["AWS_ENDPOINT_URL"]).startswith("not updated: it answered HTTP")
