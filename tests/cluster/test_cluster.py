"""From a clone to a live endpoint, and each way in which that can fail. The tests run in order, on one bed."""

import json
import threading

import httpx
import numpy as np
import pytest

from oncoflow.cluster.images import NAMES, tag
from oncoflow.cluster.kube import EXPERIMENTS, INFERENCE_SERVICES, PODS
from tests.cluster.kubelet import podman
from tests.platform.control_plane import CONTEXT
from tests.slides.mosaics import write_slide
from tests.support import read_csv, wait_for

IMAGES = {name: f"localhost/oncoflow/{name}:{tag()}" for name in NAMES}
ANOTHER_SEARCH = ("candidates.plain=null", "tuning.trials=2")


def is_trial(pod, number=""):
    return pod["spec"]["containers"][0]["name"] == "trial" and pod["metadata"]["name"].endswith(str(number))


def named(bed, kind, namespace):
    return [found["metadata"]["name"] for found in bed.plane.admin.find(kind, namespace)]


@pytest.fixture(scope="module")
def first(bed):
    """A first run, in which one trial is killed, one is hopeless, and the tune step dies once."""
    bed.katib.quantiles = [0.9, 0.8, 0.01, 0.99]
    killed = set()

    def out_of_memory(pod):
        name = pod["metadata"]["name"]
        if name.startswith("tune") and "final/head" in json.dumps(pod) and bed.katib.experiments and not killed:
            killed.add(name)
        return is_trial(pod, 1) or name in killed

    bed.kubelet.out_of_memory = out_of_memory
    done = bed.run()
    assert "small@1 passed the gate and awaits approval" in done.stdout
    assert named(bed, INFERENCE_SERVICES, "oncoflow") == []
    done = bed.oncoflow("promote", "small@1", "--reason", "I read the card", "--by", "tester", "--host", bed.api.host)
    return done, bed.call()


def test_the_images(bed):
    found = {name: json.loads(podman("image", "inspect", image).stdout)[0] for name, image in IMAGES.items()}
    print({name: f"{image['Size'] / 1e9:.2f} GB" for name, image in found.items()})
    assert found["predictor"]["Size"] < 10**9
    assert {image["Config"]["User"] for image in found.values()} == {"65532:65532"}
    script = "import importlib.util as u, oncoflow.cluster.images as i; print(u.find_spec('torch'), i.tag())"
    done = podman("run", "--rm", "--network=none", "--entrypoint=python", IMAGES["predictor"], "-c", script)
    assert done.stdout.split() == ["None", tag()]


def test_doctor(bed):
    arguments = ["doctor", "small.yaml", "--context", CONTEXT, "--host", bed.api.host]
    bed.plane.kubectl("label", "--overwrite", "namespace", "kubeflow", "pod-security.kubernetes.io/enforce=baseline")
    assert bed.oncoflow(*arguments).stdout.count("ok  ") == 12
    # Our own pods must pass the stricter standard in every later test.
    bed.plane.kubectl("label", "--overwrite", "namespace", "kubeflow", "pod-security.kubernetes.io/enforce=restricted")
    said = bed.oncoflow(*arguments, "--set", "cluster.images.explainer=localhost/absent:1", check=False).stdout
    assert "FAIL  Image explainer: localhost/absent:1 does not run" in said
    assert "make images" in said


def test_every_task_runs_in_its_container(bed, first):
    done, answer = first
    assert "small@1 is the champion" in done.stdout
    steps = "ingest audit-and-split preprocess oversample tune train-and-export select evaluate register gate"
    assert set(bed.launcher.executed) == {*steps.split(), "roc-of-class", "approve", "stage-and-verify", "promote"}
    assert len(read_csv(bed.folder / "out/small/images.csv")) == 140
    local = bed.oncoflow("predict", "small", next(bed.folder.glob("scans/benign/*[0-9].png")), "--json")
    assert json.loads(local.stdout)["model_version"] == answer["model_version"]
    assert answer["label"] == "malignant"
    assert bed.call("explain")["overlay_png"]
    assert named(bed, INFERENCE_SERVICES, "oncoflow") == ["small"]
    assert any("staging" in pod["metadata"]["name"] for pod in bed.kubelet.seen)


def test_katib_survives_a_failed_trial_stops_a_bad_one_and_is_adopted_on_a_retry(bed, first):
    assert (bed.launcher.executed.count("tune"), len(bed.katib.experiments)) == (3, 1)
    assert named(bed, EXPERIMENTS, "kubeflow") == []
    (page,) = (found["text"] for found in bed.launcher.artifacts if "head: search" in found["text"])
    assert [page.count(f"<td>{word}</td>") for word in ("failed", "stopped", "best")] == [1, 1, 1]


def test_nothing_private_reaches_the_ui(bed, first):
    shown = json.dumps(bed.launcher.artifacts) + "".join(
        bed.kubelet.log(p["metadata"]["name"]) for p in bed.kubelet.seen
    )
    assert "Accuracy" in shown
    for secret in ("phantom-0", "data:image/jpeg", bed.minio.variables["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in shown


def test_a_scheduled_run_on_unchanged_data_trains_nothing(bed, first):
    bed.oncoflow("schedule", "create", "small.yaml", "--cron", "0 2 * * 7", "--host", bed.api.host)
    bed.launcher.executed.clear()
    serving = named(bed, PODS, "oncoflow")
    run = bed.api.start(next(iter(bed.api.schedules.values())))
    assert wait_for(lambda: run["state"] != "RUNNING" and run["state"], 300) == "SUCCEEDED"
    assert bed.launcher.executed == ["ingest", "register", "gate", "stage-and-verify", "promote"]
    assert named(bed, PODS, "oncoflow") == serving


def test_an_answer_outlives_its_pod_and_leads_to_its_approver(bed, first):
    said = bed.oncoflow("trace", bed.call(keep_id=True)["id"]).stdout
    assert "champion when it answered, by decision of tester" in said
    assert "passed by pipeline" in said
    assert "All is as it was written" in bed.oncoflow("verify").stdout
    images = {found["metadata"]["image"] for found in bed.launcher.artifacts}
    assert images == {IMAGES["components"]}


def test_a_scheduled_monitor(bed, first):
    bed.oncoflow(
        "schedule", "create", "small.yaml", "--monitor", "--now", "--cron", "0 * * * *", "--host", bed.api.host
    )
    assert "Too little traffic to tell" in bed.launcher.artifacts[-1]["text"] + bed.launcher.artifacts[-2]["text"]
    assert "small-monitor" in bed.oncoflow("schedule", "list", "--host", bed.api.host).stdout


def test_cases_run_in_parallel_from_the_store(bed, first):
    write_slide(
        bed.folder / "slide.tif",
        [[np.full((64, 64, 3), (200, 100, 150), np.uint8), None]],
        2,
        256,
        tile=False,
        pyramid=False,
    )
    (bed.folder / "cases.csv").write_text("case,slide\nRoe,slide.tif\nDoe,absent.tif\n")
    for name in ("slide.tif", "cases.csv"):
        bed.minio.client.fput_object("hospital", f"slides/{name}", str(bed.folder / name))
    arguments = [
        "small",
        "s3://hospital/slides/cases.csv",
        "--tile-microns",
        "256",
        "--out",
        "cases",
        "--host",
        bed.api.host,
    ]
    assert "1 case(s) failed" in bed.oncoflow("cases", *arguments, check=False).stderr
    assert [row["status"] for row in read_csv(bed.folder / "cases/cases.csv")] == ["done", "failed"]
    assert bed.launcher.executed[-4:] == ["list-cases", "assess-case", "assess-case", "tabulate-cases"]


def test_when_every_trial_fails(bed, first):
    bed.kubelet.out_of_memory = is_trial
    done = bed.run(*ANOTHER_SEARCH, "cluster.steps.tune.retries=0", check=False)
    assert "No trial of head succeeded. Job has reached the specified backoff limit." in done.stderr
    assert bed.call() == first[1]


def test_a_cancelled_search_removes_its_experiment(bed, first):
    def cancel():
        wait_for(lambda: named(bed, EXPERIMENTS, "kubeflow"), 300)
        tuning = [pod for pod in bed.kubelet.seen if pod["metadata"]["name"].startswith("tune")][-1]
        bed.plane.admin.delete(PODS, "kubeflow", tuning["metadata"]["name"])

    threading.Thread(target=cancel, daemon=True).start()
    assert "The run failed in tune" in bed.run(*ANOTHER_SEARCH, "cluster.steps.tune.retries=0", check=False).stderr
    wait_for(lambda: not named(bed, EXPERIMENTS, "kubeflow"), 30)


@pytest.fixture(scope="module")
def second(bed, first):
    assert "small@2 is registered" in bed.run("candidates.head=null", "candidates.plain.epochs=12").stdout
    assert bed.call() == first[1]
    return ["promote", "small@2", "--reason", "A test", "--by", "tester", "--host", bed.api.host]


def test_a_missing_right(bed, first, second):
    bed.plane.kubectl("delete", "rolebinding", "oncoflow-release", "--namespace", "oncoflow")
    said = bed.oncoflow(*second, check=False).stderr
    assert 'resource "inferenceservices"' in said
    assert "make deploy" in said
    bed.plane.deploy(bed.minio.variables)
    assert bed.call() == first[1]


def test_a_deployment_that_never_becomes_ready(bed, first, second):
    bed.kubelet.unschedulable = lambda pod: pod["metadata"]["name"].startswith("small-predictor")
    said = bed.oncoflow(*second, check=False).stderr
    assert "Insufficient cpu" in said
    assert "small@1 is still the champion" in said
    assert bed.call() == first[1]
    assert "reverted by pipeline" in bed.oncoflow("models").stdout
    live = bed.plane.admin.get(INFERENCE_SERVICES, "oncoflow", "small")
    assert live["metadata"]["annotations"]["oncoflow/digest"].startswith(first[1]["model_version"].split("@")[1])


def test_a_store_outage(bed, first, second):
    bed.launcher.before_task = lambda name: name == "stage-and-verify" and bed.minio.stop()
    try:
        said = bed.oncoflow(*second, check=False).stderr
        with pytest.raises(httpx.HTTPStatusError, match="503"):  # It cannot record an answer, so it gives none.
            bed.call()
    finally:
        bed.minio.start()
    assert bed.call() == first[1]
    assert "No S3 service answers" in said


def test_promotion_and_rollback(bed, first, second):
    assert "Add --host" in bed.oncoflow(*second[:-2], check=False).stderr
    assert "small@2 is the champion" in bed.oncoflow(*second).stdout
    assert bed.call()["model_version"] != first[1]["model_version"]
    bed.oncoflow("rollback", "small", *second[2:])
    assert bed.call() == first[1]
