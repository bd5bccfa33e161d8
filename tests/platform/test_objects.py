"""A real API server judges every object that we create, as our service account."""

import copy

import pytest

from oncoflow.cluster.doctor import examine
from oncoflow.cluster.experiment import experiment
from oncoflow.cluster.inference_service import inference_service
from oncoflow.cluster.kube import EXPERIMENTS, INFERENCE_SERVICES, PODS, Kind, Refused
from oncoflow.cluster.settings import with_images
from oncoflow.study.load import load_study, shipped_studies
from oncoflow.tuning.trial import Job
from tests.cluster.kserve_controller import pod_of
from tests.platform import katib_rules
from tests.platform.control_plane import PROFILE, control_plane

SECRETS = Kind("", "v1", "secrets")
GPU = ["cluster.steps.train.gpus=1", "cluster.pull_secret=registry"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory, minio):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        running.deploy(minio.variables, "gpu")
        yield running


@pytest.fixture
def account(plane):
    return plane.client(plane.token("kubeflow", "oncoflow-pipeline"))


def dry_run(kube, kind, namespace, body):
    return kube.call("POST", kind, namespace, body=body, dryRun="All", fieldValidation="Strict")


def experiments(name, *changes):
    study = with_images(load_study(name, changes=changes))
    for candidate, recipe in study.recipes.items():
        if recipe.search:
            job = Job(
                name=candidate,
                recipe=recipe,
                prepared="p",
                folds=[],
                oversample=study.oversample_of(recipe),
                seed=0,
                code="",
            )
            yield experiment(job, study.tuning, study.cluster, "kubeflow", "s3://bucket", "run")


def test_experiments_their_jobs_and_their_pods(plane, account):
    wanted = [found for name in shipped_studies() for found in experiments(name, *GPU)]
    assert len(wanted) > 5
    for found in wanted:
        katib_rules.validate(found)
        dry_run(account, EXPERIMENTS, "kubeflow", found)
        _, job = katib_rules.job_at(found["spec"], [0.5] * len(found["spec"]["parameters"]))
        dry_run(plane.admin, Kind("batch", "v1", "jobs"), "kubeflow", job | {"metadata": {"name": "trial"}})
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "trial"},
            "spec": job["spec"]["template"]["spec"],
        }
        accepted = dry_run(plane.admin, PODS, PROFILE, pod)["spec"]
        assert accepted["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"
        assert "nvidia.com/gpu" in [toleration["key"] for toleration in accepted["tolerations"]]


@pytest.mark.parametrize("serving", ["{mode: standard}", "{mode: knative, canary_percent: 10, min_replicas: 0}"])
def test_inference_services_and_their_pods(plane, account, serving):
    cluster = with_images(load_study("busi", changes=[*GPU, f"cluster.serving={serving}"])).cluster
    wanted = inference_service("busi", "busi", "s3://bucket", "0" * 64, cluster)
    spec = account.apply(INFERENCE_SERVICES, wanted)["spec"]
    assert spec == wanted["spec"]
    assert spec["predictor"].get("canaryTrafficPercent") == (10 if "knative" in serving else None)
    dry_run(plane.admin, PODS, "oncoflow", pod_of(wanted))

    misspelt, as_root = copy.deepcopy(wanted), pod_of(copy.deepcopy(wanted))
    misspelt["spec"]["predictor"]["minReplica"] = 1
    as_root["spec"]["containers"][1]["securityContext"]["runAsUser"] = 0
    with pytest.raises(Refused, match="minReplica"):
        account.apply(INFERENCE_SERVICES, misspelt)
    with pytest.raises(Refused, match="PodSecurity"):
        dry_run(plane.admin, PODS, "oncoflow", as_root)


@pytest.mark.parametrize(
    ("kind", "namespace"), [(SECRETS, "kubeflow"), (SECRETS, "oncoflow"), (INFERENCE_SERVICES, PROFILE)]
)
def test_the_account_has_no_other_rights(account, kind, namespace):
    with pytest.raises(Refused, match="make deploy"):
        account.get(kind, namespace, "oncoflow")


def problems(plane, store, *changes):
    """Doctor's findings, short of the images, which need a kubelet."""
    found = {}
    for finding in examine(plane.admin, with_images(load_study("demo", changes=changes)).cluster, store):
        found[finding.title] = finding.problem
        if finding.title == "GPU nodes":
            return {title: problem for title, problem in found.items() if problem}


def test_doctor_names_each_fix_and_the_multi_user_overlay_mends_them(plane, minio, bucket):
    profile = f"cluster.namespace={PROFILE}"
    found = problems(plane, "s3://absent", profile, "cluster.serving.mode=knative", *GPU)
    fixes = {
        "Katib and KServe": "Knative Serving",
        "Service accounts": "make deploy",
        "Rights": f"create experiments in {PROFILE}",
        "Secrets": "lacks AWS_ENDPOINT_URL",
        "Katib's namespace": "metrics-collector-injection=enabled",
        "Bucket": "NoSuchBucket",
        "GPU nodes": "device plugin",
    }
    assert {title: fix in found[title] for title, fix in fixes.items()} == dict.fromkeys(found, True)
    plane.deploy(minio.variables, "multi-user")
    assert "enforce=baseline" in problems(plane, bucket, profile).pop("Katib's namespace")
    token = plane.admin.get(SECRETS, "oncoflow", "oncoflow")["data"]["ONCOFLOW_TOKEN"]
    plane.deploy(minio.variables, "multi-user")
    assert plane.admin.get(SECRETS, "oncoflow", "oncoflow")["data"]["ONCOFLOW_TOKEN"] == token
    assert list(problems(plane, bucket, profile)) == ["Katib's namespace"]
