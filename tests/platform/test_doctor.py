import pytest

from oncoflow.backends.kubeflow.capacity import unschedulable_pods
from oncoflow.backends.kubeflow.doctor import run_checks
from oncoflow.backends.kubeflow.install import read_secret
from oncoflow.backends.kubeflow.kube import CONFIG_MAPS
from tests.platform.conftest import on_cluster
from tests.platform.control_plane import PROFILE, control_plane

# What stock KFP, KServe's controller and a kubeadm control plane request.
PLATFORM = {"cpu": "1730m", "memory": "4Gi"}


def problems(kube, store, *changes):
    """Doctor's findings, short of the images, which need a kubelet."""
    findings = {}
    for finding in run_checks(kube, on_cluster("demo", *changes), store):
        findings[finding.title] = f"{finding.verdict} {finding.problem}"
        if finding.title == "Nodes":
            return {title: problem for title, problem in findings.items() if not problem.startswith("ok")}


def test_doctor_names_each_fix_and_the_multi_user_overlay_mends_them(variables, bucket, tmp_path):
    profile = f"cluster.namespace={PROFILE}"
    with control_plane(tmp_path) as plane:
        argo = {"workflowDefaults": "spec: {templateDefaults: {retryStrategy: {limit: '2', retryPolicy: OnError}}}"}
        plane.admin.create(
            CONFIG_MAPS, "kubeflow", {"metadata": {"name": "workflow-controller-configmap"}, "data": argo}
        )
        findings = problems(plane.admin, "s3://absent", profile, "cluster.serving.mode=knative")
        lasting = {
            "Katib's webhook": "No webhook",
            "Retries": "WARN Argo's retryPolicy is OnError",
            "Nodes": "fits no node",
        }
        fixes = lasting | {
            "Argo, Katib and KServe": "Knative Serving",
            "Service accounts": "make deploy",
            "Rights": f"create experiments in {PROFILE}",
            "Secrets": "lacks AWS_ENDPOINT_URL",
            "Katib's namespace": "metrics-collector-injection=enabled",
            "KServe's webhook": '"oncoflow" not found',
            "Bucket": "NoSuchBucket",
        }
        assert {title: fix in findings[title] for title, fix in fixes.items()} == dict.fromkeys(findings, True), (
            findings
        )

        plane.deploy(variables, "multi-user")
        secret = read_secret(plane.admin, "oncoflow")
        plane.deploy(variables, "multi-user")
        assert read_secret(plane.admin, "oncoflow") == secret, "the token and the keys outlive a second deploy"
        findings = problems(plane.admin, bucket, profile)
        assert "enforce=baseline" in findings.pop("Katib's namespace")
        assert findings.keys() == lasting.keys()
        assert f"oncoflow-{PROFILE}" in plane.kubectl("get", "networkpolicy", "--namespace", "istio-system")

        limited = problems(plane.client(plane.token(PROFILE, "oncoflow-pipeline")), bucket, profile)
        assert limited["Nodes"] == "WARN This was not checked, because you may not read the nodes."


def node(name="node", cpu="4", memory="15Gi", taints=(), **more):
    allocatable = {"cpu": cpu, "memory": memory, **more}
    return {"metadata": {"name": name}, "spec": {"taints": list(taints)}, "status": {"allocatable": allocatable}}


def fit(name, nodes, *changes):
    platform = {"metadata": {}, "spec": {"nodeName": "node", "containers": [{"resources": {"requests": PLATFORM}}]}}
    study = on_cluster(name, *changes)
    return "; ".join(unschedulable_pods(study, study.cluster, nodes, [platform]))


def test_the_demo_fits_one_node_of_four_cores():
    assert fit("demo", [node()]) == ""


GPU = "cluster.steps.train.gpus=1"
GPU_NODE = node("gpu", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}], **{"nvidia.com/gpu": "1"})


@pytest.mark.parametrize(
    ("name", "nodes", "changes", "said"),
    [
        (
            "busi",
            [node()],
            [],
            "the step train (4 cpu, 8Gi) fits no node: the most that one has free is 2.27 cpu, 11Gi",
        ),
        ("demo", [node()], [GPU], "1 nvidia.com/gpu) fits no node"),
        ("demo", [node()], ["cluster.steps.audit.node_selector={pool: big}"], "fits no node: none accepts it"),
        ("demo", [node(memory="9Gi")], [], "a served pod (0.2 cpu, 2.5Gi) does not fit beside the step release"),
        ("demo", [GPU_NODE], [GPU], "the step ingest (0.2 cpu, 1.5Gi) fits no node"),
    ],
)
def test_what_would_wait_for_ever_is_named(name, nodes, changes, said):
    assert said in fit(name, nodes, *changes)


def test_a_step_with_a_gpu_may_use_a_tainted_node():
    assert fit("demo", [node(), GPU_NODE], GPU) == ""
