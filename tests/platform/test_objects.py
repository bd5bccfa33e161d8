"""A real API server judges every object that we create, as our service account."""

import copy
import json
from pathlib import Path

import pytest

from oncoflow.backends.kubeflow.cleanup import cleanup_job
from oncoflow.backends.kubeflow.doctor import sample_experiments
from oncoflow.backends.kubeflow.inference_service import inference_service
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, INFERENCE_SERVICES, JOBS, PODS, SECRETS, ApiError
from oncoflow.backends.kubeflow.rollout import InferenceServices
from oncoflow.errors import OncoflowError
from oncoflow.study.load import shipped_studies
from tests.platform import katib_rules
from tests.platform.conftest import on_cluster
from tests.platform.control_plane import PROFILE, STORE

GPU = ["cluster.steps.train.gpus=1", "cluster.pull_secret=registry"]
POD_FIELDS = ("containers", "volumes", "serviceAccountName", "automountServiceAccountToken", "imagePullSecrets")


def dry_run(kube, kind, namespace, body):
    return kube.create(kind, namespace, body, dryRun="All")


def as_pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}


def pod_of(service):
    return as_pod({field: value for field, value in service["spec"]["predictor"].items() if field in POD_FIELDS})


def checked_job(plane, account, experiment):
    katib_rules.validate(experiment)
    dry_run(account, EXPERIMENTS, "kubeflow", experiment)
    _, job = katib_rules.job_at(experiment["spec"], [0.5] * len(experiment["spec"]["parameters"]))
    returned = dry_run(plane.admin, JOBS, "kubeflow", job | {"metadata": {"name": "trial"}})
    assert katib_rules.lost_in_round_trip(job, returned) == []
    return job


def test_experiments_their_jobs_and_their_pods(plane, account):
    wanted = [
        experiment for name in shipped_studies() for experiment in sample_experiments(on_cluster(name, *GPU), STORE)
    ]
    assert len(wanted) > 5
    for experiment in wanted:
        pod = as_pod(checked_job(plane, account, experiment)["spec"]["template"]["spec"])
        accepted = dry_run(plane.admin, PODS, "kubeflow", pod)["spec"]
        assert accepted["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"
        assert "nvidia.com/gpu" in [toleration["key"] for toleration in accepted["tolerations"]]


@pytest.mark.parametrize(
    "step",
    [
        "{}",
        *(f"{{shared_memory: {size}}}" for size in ("1024Mi", "1536Mi", "1000M", "2048Gi", "1048576Mi", "3000G")),
        "{tolerations: [{key: pool, value: ''}], node_selector: {pool: ''}, retries: 0, cpu: 0.5}",
    ],
)
def test_no_field_of_a_trial_is_dropped_or_rewritten(plane, account, step):
    (experiment,) = sample_experiments(on_cluster("demo", f"cluster.steps.trial={step}"), STORE)
    job = checked_job(plane, account, experiment)
    job["spec"]["template"]["spec"]["nodeSelector"] = {}
    returned = dry_run(plane.admin, JOBS, "kubeflow", job | {"metadata": {"name": "trial"}})
    assert katib_rules.lost_in_round_trip(job, returned) == ["/spec/template/spec/nodeSelector"]


def test_the_cleanup_job_and_its_pod(plane, account):
    job = cleanup_job("a" * 30, STORE, on_cluster("demo").cluster, "kubeflow", "workflow", "run")
    spec = dry_run(account, JOBS, "kubeflow", job)["spec"]["template"]["spec"]
    assert dry_run(plane.admin, PODS, "kubeflow", as_pod(spec))["spec"]["serviceAccountName"] == "oncoflow-pipeline"


@pytest.mark.parametrize("serving", ["{mode: standard}", "{mode: knative, canary_percent: 10, min_replicas: 0}"])
def test_inference_services_and_their_pods(plane, account, serving):
    cluster = on_cluster("busi", *GPU, f"cluster.serving={serving}").cluster
    wanted = inference_service("busi", "busi", STORE, "0" * 64, cluster)
    accepted = account.apply(INFERENCE_SERVICES, wanted, dryRun="All")
    assert accepted["spec"] == wanted["spec"]
    assert accepted["spec"]["predictor"].get("canaryTrafficPercent") == (10 if "knative" in serving else None)
    assert accepted["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-body-size"] == "0"
    dry_run(plane.admin, PODS, "oncoflow", pod_of(wanted))

    misspelt, as_root = copy.deepcopy(wanted), pod_of(copy.deepcopy(wanted))
    misspelt["spec"]["predictor"]["minReplica"] = 1
    as_root["spec"]["containers"][1]["securityContext"]["runAsUser"] = 0
    with pytest.raises(OncoflowError, match="minReplica"):
        account.apply(INFERENCE_SERVICES, misspelt)
    with pytest.raises(ApiError, match="PodSecurity"):
        dry_run(plane.admin, PODS, "oncoflow", as_root)


def test_a_change_of_mode_and_a_strangers_service_are_refused_before_any_work(plane, account):
    services, standard = InferenceServices(account, "taken", STORE), on_cluster("demo").cluster
    services.restore("0" * 64, standard)
    services.check(standard)
    with pytest.raises(OncoflowError, match="is served in standard mode"):
        services.check(on_cluster("demo", "cluster.serving.mode=knative").cluster)
    plane.admin.merge(INFERENCE_SERVICES, "oncoflow", "taken", {"metadata": {"labels": None}})
    with pytest.raises(OncoflowError, match="not one of oncoflow's"):
        services.check(standard)


@pytest.mark.parametrize(
    ("kind", "namespace"), [(SECRETS, "kubeflow"), (SECRETS, "oncoflow"), (INFERENCE_SERVICES, PROFILE)]
)
def test_the_account_has_no_other_rights(account, kind, namespace):
    with pytest.raises(ApiError, match="make deploy"):
        account.get(kind, namespace, "oncoflow")


def test_the_pacs_gateway_is_admitted(plane):
    folder = Path(__file__).parents[2] / "manifests/pacs"
    accepted = json.loads(plane.kubectl("apply", "-k", folder, "--dry-run=server", "--output=json"))["items"]
    (deployment,) = (item for item in accepted if item["kind"] == "Deployment")
    pod, namespace = as_pod(deployment["spec"]["template"]["spec"]), deployment["metadata"]["namespace"]
    plane.kubectl("create", "serviceaccount", "default", "-n", namespace, check=False)  # A controller's job.
    assert dry_run(plane.admin, PODS, namespace, pod)["status"]["phase"] == "Pending"
