import pytest
import yaml

from oncoflow.errors import OncoflowError
from oncoflow.pipelines.cron import kfp_cron
from tests.platform.kfp_api import kfp_api
from tests.support import free_port, oncoflow


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 2 * * 1", "0 0 2 * * 1"),
        (" */15  8-18 * JAN,jul Mon-Fri", "0 */15 8-18 * jan,jul 1,2,3,4,5"),
        ("30 4 1 * 7", "0 30 4 1 * 0"),
        ("0 0 * * 5-7", "0 0 0 * * 0,5,6"),
        ("0 0 * * sat-sun", "0 0 0 * * 0,6"),
        ("@daily", "0 0 0 * * *"),
    ],
)
def test_cron_lines(line, expected):
    assert kfp_cron(line) == expected


@pytest.mark.parametrize(
    "line", ["", "0 0 2 * * 1", "60 * * * *", "* * 0 * *", "*/0 * * * *", "5-1 * * * *", "0 0 30 2 *"]
)
def test_bad_cron_lines(line):
    with pytest.raises(OncoflowError, match="cron line"):
        kfp_cron(line)


@pytest.mark.parametrize("profile", [None, "radiology"], ids=["standalone", "multi-user"])
def test_schedules(profile, bucket):
    with kfp_api(None, profile=profile, token=profile and "secret") as api:
        create = ["schedule", "create", "--host", api.host, "--store", bucket, "--set", "cluster.namespace=radiology"]
        common, token = ["--host", api.host, "--namespace", "radiology"], {"ONCOFLOW_KFP_TOKEN": "secret"}
        if profile:
            assert "Set ONCOFLOW_KFP_TOKEN" in oncoflow("schedule", "list", *common, check=False).stderr
        for study, cron in (("busi", "0 1 * * *"), ("demo", "@weekly"), ("busi", "0 2 * * mon")):
            oncoflow(*create, study, "--cron", cron, env=token)
        oncoflow("schedule", "stop", "demo", *common, env=token)
        (line,) = oncoflow("schedule", "list", *common, env=token).stdout.splitlines()
    assert line.startswith("busi  '0 2 * * 1'")
    last = list(api.schedules.values())[-1]
    assert (last["trigger"]["cron_schedule"]["cron"], last["max_concurrency"]) == ("0 0 2 * * 1", "1")
    assert (last["service_account"], len(api.experiments)) == ("oncoflow-pipeline", 1)


def test_what_cannot_work_on_a_cluster_is_refused_before_it_is_sent(bucket, tmp_path):
    run = ["run", "demo", "--out", tmp_path / "out", "--host", f"http://127.0.0.1:{free_port()}"]
    assert "share no disk" in oncoflow(*run, check=False).stderr
    assert "local path in --data" in oncoflow(*run, "--store", bucket, "--data", tmp_path, check=False).stderr
    assert "No Kubeflow Pipelines server answers" in oncoflow(*run, "--store", bucket, check=False).stderr
    assert "no usable context" in oncoflow("doctor", "--context", "absent", check=False).stderr


def test_the_compiled_pipeline_gives_training_its_gpu(tmp_path):
    changes = ["--set", "cluster.steps.train={gpus: 2, memory: 32Gi, shared_memory: 8Gi}"]
    oncoflow("compile", "busi", "--out", tmp_path, *changes, env={"ONCOFLOW_REGISTRY": "registry.example/team"})
    spec, platform = yaml.safe_load_all((tmp_path / "busi.yaml").read_text())
    containers = {name: found["container"] for name, found in spec["deploymentSpec"]["executors"].items()}
    assert {found["image"].split(":")[0] for found in containers.values()} == {"registry.example/team/components"}
    assert [name for name, found in containers.items() if "accelerator" in found["resources"]] == [
        "exec-train-and-export"
    ]
    resources = containers["exec-train-and-export"]["resources"]
    assert (resources["accelerator"]["resourceCount"], resources["resourceMemoryLimit"]) == ("2", "32Gi")
    train = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train-and-export"]
    assert train["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert {"mountPath": "/dev/shm", "medium": "Memory", "sizeLimit": "8Gi"}.items() <= train["emptyDirMounts"][
        1
    ].items()
    assert "iteratorPolicy" not in yaml.safe_dump(spec), "candidates train in parallel"
