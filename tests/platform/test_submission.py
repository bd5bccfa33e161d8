import pytest
import yaml

from oncoflow.audit import runs
from oncoflow.code_version import code_version
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.cron import kfp_cron
from oncoflow.store import open_store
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
    with kfp_api(profile=profile, token=profile and "secret") as api:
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
    assert last["service_account"] == "oncoflow-pipeline"
    for kind in (api.experiments, api.pipelines):
        assert [resource["display_name"] for resource in kind] == ["oncoflow-busi", "oncoflow-demo"]
    busi, _ = api.versions
    assert busi["display_name"].startswith(f"oncoflow-busi-{code_version()}-")
    assert last["pipeline_version_reference"]["pipeline_version_id"] == busi["pipeline_version_id"]


@pytest.mark.parametrize("ui", [True, False])
def test_a_run_goes_on_when_its_token_expires(bucket, tmp_path, ui):
    with kfp_api(token="secret", ui=ui) as api:
        api.on_submit = lambda run: setattr(api, "token", "another")
        run = ["run", "demo", "--host", api.host, "--store", bucket, "--out", tmp_path]
        stderr = oncoflow(*run, env={"ONCOFLOW_KFP_TOKEN": "secret"}, check=False).stderr
    assert "The run itself goes on" in stderr
    assert (f"{api.host}/#/runs/details/" in stderr, "svc/ml-pipeline-ui" in stderr) == (ui, not ui)


def test_a_run_is_followed_through_the_store_and_a_cancel_is_named(bucket, tmp_path, monkeypatch):
    def cancel(run):
        monkeypatch.setenv(runs.RUN_VARIABLE, run["run_id"])
        runs.record_progress(open_store(bucket), "Tune final/head: started")
        # KFP reports a cancelled run as failed.
        run.update(state="FAILED", state_history=[{"state": state} for state in ("RUNNING", "CANCELING", "FAILED")])

    with kfp_api() as api:
        api.on_submit = cancel
        output = oncoflow(
            "crossval", "demo", "--host", api.host, "--store", bucket, "--out", tmp_path, check=False
        ).stderr
    assert output.splitlines()[1:] == ["Tune final/head: started", "Error: The run was cancelled."]
    assert api.pipelines[0]["display_name"] == "oncoflow-demo-crossval"


def test_what_cannot_work_on_a_cluster_is_refused_before_it_is_sent(bucket, tmp_path):
    run = ["run", "demo", "--out", tmp_path / "out", "--host", f"http://127.0.0.1:{free_port()}"]
    assert "share no disk" in oncoflow(*run, check=False).stderr
    assert "local path in --data" in oncoflow(*run, "--store", bucket, "--data", tmp_path, check=False).stderr
    assert "No Kubeflow Pipelines server answers" in oncoflow(*run, "--store", bucket, check=False).stderr
    assert "would rewrite the $(" in oncoflow(*run, "--store", f"{bucket}/$(HOME)", check=False).stderr
    assert (
        "steps' keys"
        in oncoflow(*run, "--store", bucket, "--set=cluster.serving.namespace=kubeflow", check=False).stderr
    )
    assert "no usable context" in oncoflow("doctor", "--context", "absent", check=False).stderr


def test_the_compiled_pipeline_gives_training_its_gpu(tmp_path):
    changes = ["--set", "cluster.steps.train={gpus: 2, memory: 32Gi, shared_memory: 8Gi}"]
    oncoflow("compile", "busi", "--out", tmp_path, *changes, env={"ONCOFLOW_REGISTRY": "registry.example/team"})
    spec, platform = yaml.safe_load_all((tmp_path / "busi.yaml").read_text())
    containers = {name: executor["container"] for name, executor in spec["deploymentSpec"]["executors"].items()}
    assert {container["image"].split(":")[0] for container in containers.values()} == {
        "registry.example/team/components"
    }
    assert [name for name, container in containers.items() if "accelerator" in container["resources"]] == [
        "exec-train-and-export"
    ]
    resources = containers["exec-train-and-export"]["resources"]
    assert (resources["accelerator"]["resourceCount"], resources["resourceMemoryLimit"]) == ("2", "32Gi")
    train = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train-and-export"]
    assert train["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert {"mountPath": "/dev/shm", "medium": "Memory", "sizeLimit": "8Gi"}.items() <= train["emptyDirMounts"][
        1
    ].items()
    retries = spec["components"]["comp-for-loop-1"]["dag"]["tasks"]["train-and-export"]["retryPolicy"]
    assert int(retries["backoffMaxDuration"].removesuffix("s")) > 3 * int(train["activeDeadlineSeconds"])
    variables = [key["envVar"] for secret in train["secretAsEnv"] for key in secret["keyToEnv"]]
    assert all(name.startswith("ONCOFLOW_") for name in variables), "KFP's launcher would read AWS_*"
    assert "iteratorPolicy" not in yaml.safe_dump(spec), "candidates train in parallel"
