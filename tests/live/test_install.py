"""From a schedule to a live endpoint, and back. The tests run in order and share one study.

Most of a run is spent waiting for pods, so runs that do not depend on each other are started together.
"""

import json
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from oncoflow.audit.lineage import upstream_steps
from oncoflow.backends.kubeflow.environment import ACCESS_KEYS
from oncoflow.backends.kubeflow.install import read_secret
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, INFERENCE_SERVICES, JOBS, PODS, TRIALS, true_conditions
from oncoflow.errors import Denied
from oncoflow.store import open_store
from tests.live.site import component_of, until
from tests.slides.mosaics import write_slide
from tests.support import read_csv

WITHOUT_SEARCH = ("candidates.network=null", "tuning.trials=0", "candidates.head.learning_rate=3e-3")
AWKWARD = "It isn't $(HOME), $$, python3 or {{this}}"


def trial_pods(site, experiment):
    found = site.kube.find(PODS, site.cluster.namespace, "app.kubernetes.io/component=trial")
    return [pod for pod in found if pod["metadata"]["name"].startswith(experiment["metadata"]["name"])]


def running(pods):
    return [pod for pod in pods if pod["status"]["phase"] == "Running"]


def scheduled(site):
    return [run.run_id for run in site.runs() if run.recurring_run_id]


def served_version(site, number):
    return f"{site.name}@{site.registry.find(str(number)).digest[:12]}"


def test_doctor(site):
    said = site.submit("doctor", "study.yaml", "--context", site.context).output()
    assert "ok    Katib's webhook" in said and "ok    Image explainer" in said


@pytest.fixture(scope="module")
def first(site):
    """The schedule's first run. One of its trials is killed, and so is a training pod that has a checkpoint."""
    site.submit("schedule", "create", "study.yaml", "--cron", "* * * * *").output()
    run, killed = until(lambda: scheduled(site), "the schedule to start a run", 300)[0], {}

    def kill():
        victims = {"trial": running(pod for found in site.made_by(run, EXPERIMENTS) for pod in trial_pods(site, found))}
        training = running(site.steps(run, "train_and_export"))
        victims["training"] = [pod for pod in training if "Saved a checkpoint" in site.log(pod)]
        for role, found in victims.items():
            if found and role not in killed:
                killed[role] = found[0]["metadata"]["name"]
                site.kube.call("DELETE", PODS, site.cluster.namespace, killed[role], gracePeriodSeconds="0")
        return len(killed) == len(victims)

    site.during(run, kill, "a trial and a training pod could be killed")
    assert site.ending(run) == "SUCCEEDED", site.kubeflow.link(run)
    until(lambda: scheduled(site)[1:], "the schedule's next run", 300)
    site.start("schedule", "stop", site.name, "--host", site.host, "--namespace", site.cluster.namespace).output()
    return run


@pytest.fixture(scope="module")
def replies(site, first):
    found = site.start_caller()
    until(lambda: len(found()) >= 5, "the caller's first replies", 300)
    return found


def test_a_schedule_ends_in_a_live_model_that_predicts_and_explains(site, replies):
    version = served_version(site, 1)
    assert {reply[:3] for reply in replies()} == {("predict", "ok", version), ("explain", "ok", version)}
    assert site.registry.find("1").settings["description"] == site.study.description


@pytest.fixture(scope="module")
def started(site, first, replies):
    write_slide(site.folder / "slide.tif", [[np.full((64, 64, 3), (200, 100, 150), np.uint8), None]], 2, 256)
    (site.folder / "cases.csv").write_text("case,slide\nfirst,slide.tif\nsecond,absent.tif\n")
    site.upload(site.folder / "slide.tif", site.folder / "cases.csv")
    sheet = f"{site.store.address}/inputs/cases.csv"
    return SimpleNamespace(
        search=site.submit("run", "study.yaml", changes=["candidates.network=null", "candidates.head.epochs=5000"]),
        second=site.submit("run", "study.yaml", "--out", "second", changes=[*WITHOUT_SEARCH, "gate.approval=true"]),
        crossval=site.submit("crossval", "study.yaml", "--out", "crossval", changes=WITHOUT_SEARCH),
        cases=site.submit("cases", site.name, sheet, "--tile-microns", "256", "--out", "cases"),
        monitor=site.submit("schedule", "create", "study.yaml", "--monitor", "--now", "--cron", "0 0 1 1 *"),
    )


def test_a_cancelled_search_leaves_nothing_running(site, started):
    run = started.search.run
    (experiment,) = site.during(run, lambda: site.made_by(run, EXPERIMENTS), "its search started")
    site.during(run, lambda: running(trial_pods(site, experiment)), "a trial started")
    site.cancel(run)
    assert "The run was cancelled" in started.search.output(succeeds=False)

    def left():
        services = site.kube.find(
            PODS, site.cluster.namespace, f"katib.kubeflow.org/experiment={experiment['metadata']['name']}"
        )
        return [*site.made_by(run, EXPERIMENTS), *site.made_by(run, JOBS), *trial_pods(site, experiment), *services]

    until(lambda: not left() and not running(site.steps(run)), "the cancelled run's objects to go", 180)


def test_katib_stops_a_bad_trial_survives_a_failed_one_and_ends_by_itself(site, first):
    (experiment,) = site.made_by(first, EXPERIMENTS)
    status, name = experiment["status"], experiment["metadata"]["name"]
    assert "Succeeded" in true_conditions(experiment)
    assert (status["trials"], status.get("trialsFailed")) == (8, 1)
    assert status.get("trialsEarlyStopped")
    trials = site.kube.find(TRIALS, site.cluster.namespace, f"katib.kubeflow.org/experiment={name}")
    last_trial = max(
        datetime.fromisoformat(item["lastTransitionTime"]) for t in trials for item in t["status"]["conditions"]
    )
    steps = upstream_steps(site.store, site.registry.find("1").lineage).values()
    (tune,) = (step for step in steps if step.title.startswith("Tune") and step.title.endswith("head"))
    assert tune.started.timestamp() + tune.seconds - last_trial.timestamp() < 300
    assert tune.outputs["search"].facts["katib_experiment"] == f"{site.cluster.namespace}/{name}"
    assert not running(trial_pods(site, experiment))


def test_a_killed_training_pod_resumes_from_its_checkpoint(site, first):
    logs = [site.log(pod) for pod in site.steps(first, "train_and_export")]
    assert any("Training network, fit 1 of 1, resumed after epoch" in log for log in logs)


def test_served_pods_cannot_reach_patient_data_or_the_registry(site, first, monkeypatch):
    secret = read_secret(site.kube, site.cluster.serving.namespace)
    if ACCESS_KEYS[0] not in secret:
        pytest.skip("Served pods have a role. `doctor` has tried it from a pod.")
    image, version = site.store.names("images")[0], site.registry.find("1")
    for name in ACCESS_KEYS:
        monkeypatch.setenv(name, secret.get(name, ""))
    store = open_store(site.store.address)
    assert store.read_from(f"bundles/{version.digest}", "bundle.json")
    for key in (f"images/{image}", "secrets/pseudonym.key", f"models/{site.name}/versions/000001.jsonl"):
        with pytest.raises(Denied):
            store.read(key)
    for key in (f"models/{site.name}/decisions/000099.jsonl", f"bundles/{version.digest}/more"):
        with pytest.raises(Denied):
            store.create(key, b"")


def test_the_next_scheduled_run_trains_nothing(site, first):
    run = scheduled(site)[1]
    assert site.ending(run) == "SUCCEEDED"
    assert set(map(component_of, site.steps(run))) == {"ingest", "register", "gate", "stage_and_verify", "promote"}
    assert [found.run for found in site.registry.decisions() if found.version == 1] == [first]


def test_monitor(site, started):
    started.monitor.output()
    digest = site.registry.find("1").digest
    (result,) = site.store.entries(f"monitoring/{site.name}/{digest[:16]}")
    assert json.loads(result)["images"] == 1


def test_cases(site, started):
    assert "1 case(s) failed" in started.cases.output(succeeds=False)
    assert [row["status"] for row in read_csv(site.folder / "cases/cases.csv")] == ["done", "failed"]


def test_crossval(site, started):
    started.crossval.output()
    rows = read_csv(site.folder / "crossval/predictions.csv")
    assert (len(rows), len({row["split"] for row in rows})) == (140, 3)


@pytest.fixture(scope="module")
def promotion(site, started):
    assert f"{site.name}@2" in started.second.output()
    assert site.registry.champion().number == 1
    return "promote", f"{site.name}@2", "--overrule"


def test_a_cancelled_promotion_leaves_no_staging_service(site, promotion):
    command = site.decide(*promotion)
    site.during(command.run, lambda: site.made_by(command.run, INFERENCE_SERVICES), "its staging service started")
    site.cancel(command.run)
    command.output(succeeds=False)
    until(lambda: not site.made_by(command.run, JOBS), "the run's cleanup Job to end", 180)
    assert not site.made_by(command.run, INFERENCE_SERVICES)
    assert site.registry.champion().number == 1


def test_promotion_and_rollback_fail_no_request(site, promotion, replies):
    def only_serves(number):
        served = site.kube.find(PODS, site.cluster.serving.namespace, f"serving.kserve.io/inferenceservice={site.name}")
        return len(served) == 1 and {reply.version for reply in replies()[-10:]} == {served_version(site, number)}

    assert f"{site.name}@2 is the champion. {AWKWARD}" in site.decide(*promotion, reason=AWKWARD).output()
    until(lambda: only_serves(2), "the new champion to answer", 300)
    assert f"{site.name}@1 is the champion" in site.decide("rollback", site.name).output()
    until(lambda: only_serves(1), "the former champion to answer", 300)
    assert [reply for reply in replies() if reply.status != "ok"] == []


def test_an_answer_leads_to_its_approver(site, replies):
    answer = next(reply for reply in replies() if reply.version == served_version(site, 2))
    assert "by decision of acceptance-suite" in site.start("trace", answer.id).output()
    assert "All is as it was written" in site.start("verify").output()


def test_pipelines_are_uploaded_as_named_versions(site, started):
    names = {pipeline.display_name.removeprefix(f"oncoflow-{site.name}") for pipeline in site.pipelines()}
    assert names == {"", "-cases", "-crossval", "-monitor", "-promotion"}
    assert all(run.pipeline_version_reference.pipeline_version_id for run in site.runs())


def test_model_registry_shows_each_version(site, first):
    if not site.cluster.model_registry:
        pytest.skip("Set cluster.model_registry to check it.")
    listed = site.model_registry("versions")
    facts = {item["description"]: item["customProperties"] for item in listed["items"]}
    for version, state in zip(site.registry.versions(), ("champion", "replaced"), strict=True):
        found = facts[version.reference]
        assert [found[name]["string_value"] for name in ("state", "digest", "run")] == [
            state,
            version.digest,
            version.run,
        ]
        assert 0 < found["accuracy"]["double_value"] <= 1
