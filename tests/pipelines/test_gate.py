"""One study's life: a champion, a bad model, an unproven one, a promotion and a rollback."""

import json
import random
import shutil
from itertools import pairwise

import pytest

from oncoflow.audit.lineage import upstream_steps
from oncoflow.audit.trace import trace
from oncoflow.registry import Decision, Registry, rejection_notice
from oncoflow.store import open_store
from tests.support import QUICKEST, oncoflow, read_csv

pytestmark = pytest.mark.slow

QUICK = ["--set", "tuning.trials=0", "--set", "explanations.methods=[]"]
QUICK += ["--set", "candidates.head.outline_epochs=0", "--set", "evaluation.robustness.sample=0"]


@pytest.fixture
def store(run, tmp_path_factory):
    return str(
        shutil.copytree(
            run.store, tmp_path_factory.mktemp("gate") / "store", ignore=shutil.ignore_patterns("pipelines")
        )
    )


def again(run, store, out, *changes, data=None, recipe=QUICK):
    options = [f"--set={change}" for change in changes]
    return oncoflow(
        "run", run.study, "--data", data or run.data, "--out", out, "--store", store, *recipe, *options
    ).stdout


def answer(run, store):
    return json.loads(oncoflow("predict", "small", run.image(), "--json", "--store", store).stdout) | {"id": ""}


def test_a_model_trained_on_shuffled_labels_is_rejected_even_with_no_minimum_metrics(run, store, tmp_path):
    before, rows = answer(run, store), [row for row in read_csv(run.out / "images.csv") if row["split"] != "excluded"]
    labels = [row["label"] for row in rows if row["split"] != "test"]
    random.Random(0).shuffle(labels)
    data = shutil.copytree(run.data, tmp_path / "data")
    lines = [f"{row['path']},{row['label'] if row['split'] == 'test' else labels.pop()}" for row in rows]
    (data / "labels.csv").write_text("\n".join(["path,label", *lines]))
    result = again(run, store, tmp_path / "out", "gate.floors.accuracy=0", data=data, recipe=QUICKEST)
    assert "small@2 was rejected. It is worse than small@1, on 28 images that neither was trained on" in result
    refusal = oncoflow("promote", "small@2", "--reason", "Try it", "--store", store, check=False).stderr
    assert "The gate rejected small@2" in refusal
    registry = Registry(open_store(store), "small")
    for outcome, version in (("promoted", registry.versions()[1]), ("restored", registry.versions()[0])):
        fields = {"version": version.number, "digest": version.digest, "replaces": registry.champion().number}
        registry.decide(Decision(outcome=outcome, by="tester", reason="A trial", **fields))
    assert oncoflow("promote", "small@2", "--reason", "Again", "--store", store, check=False).stderr == refusal
    assert "The gate rejected small@2" in rejection_notice(registry.store, "small", registry.find("2").digest)
    assert answer(run, store) == before


def test_too_little_data_is_left_to_a_person_and_a_rollback_holds(run, store, tmp_path):
    before = answer(run, store)
    assert "small@2 is registered. There is too little data to tell" in again(run, store, tmp_path, "seed=1")
    assert "small@2 is NOT in use" in (tmp_path / "report.html").read_text()
    assert "used 2 time(s)" in (tmp_path / "model-card.md").read_text()
    assert answer(run, store) == before
    assert "small@2 is the champion. It is not worse than small@1" in again(
        run, store, tmp_path, "seed=1", "gate.margin=0.7"
    )
    assert answer(run, store) != before
    oncoflow("rollback", "small", "--reason", "It <b>misses</b> | cysts", "--by", "tester", "--store", store)
    assert answer(run, store) == before
    assert "only a person can bring it back" in again(run, store, tmp_path, "seed=1", "gate.margin=0.7")
    good, withdrawn = (oncoflow("card", model, "--store", store).stdout for model in ("small", "small@2"))
    assert ("restored by tester" in good, "this version is in use" in good, "cysts" in good) == (True, True, False)
    assert "this version is NOT in use.** It was rolled back" in withdrawn
    assert r"rolled back by tester. It \<b\>misses\</b\> \| cysts" in withdrawn
    oncoflow("verify", "--store", store)


def test_a_new_split_never_tests_the_champion_on_its_training_images(run, store, tmp_path):
    again(run, store, tmp_path, "split.seed=1", "gate.floors.accuracy=0", recipe=QUICKEST)
    old, new = ({row["path"] for row in read_csv(out / "predictions.csv")} for out in (run.out, tmp_path))
    reason = trace(open_store(store), "small@2").decisions[-1].reason
    assert f"on {len(old & new)} images" in reason or "share no test cancer" in reason
    assert len(old & new) < len(new) / 2
    assert "used 1 time(s)" in (tmp_path / "model-card.md").read_text()


def test_the_lineage_runs_unbroken_from_dataset_to_deployment(run):
    opened = open_store(str(run.store))
    steps = list(upstream_steps(opened, trace(opened, "small@1").lineage).values())
    assert [step.title for step in steps if not step.inputs] == ["Audit and split"]
    assert (len(steps), steps[-1].title) == (11, "Promote")
    assert steps[0].outputs["split"].facts["images"] == 140
    training_images = read_csv(run.out / "training-images.csv")
    assert {row["path"] for row in training_images} == {
        r["path"] for r in read_csv(run.out / "images.csv") if r["split"] in ("train", "validation")
    }
    assert all(
        opened.read(f"images/{row['sha256']}") == (run.data / row["path"]).read_bytes() for row in training_images
    )


def test_artifacts_have_the_shapes_that_the_kubeflow_ui_draws(run):
    output = min(run.store.glob("work/pipelines/*/evaluate/executor_output.json"))
    metadata = {
        name: artifact_list["artifacts"][0]["metadata"]
        for name, artifact_list in json.loads(output.read_text())["artifacts"].items()
    }
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert (metadata["metrics"]["accuracy"], metadata["metrics"]["auc_low"]) == (
        metrics["accuracy"],
        metrics["intervals"]["auc"][0],
    )
    matrix = metadata["confusion_matrix"]["confusionMatrix"]
    assert [spec["displayName"] for spec in matrix["annotationSpecs"]] == metrics["classes"]
    assert [row["row"] for row in matrix["rows"]] == metrics["confusion"]
    curve = metadata["roc_for_cancer"]["confidenceMetrics"]
    assert set(curve[0]) == {"confidenceThreshold", "recall", "falsePositiveRate"}
    points = [(point["falsePositiveRate"], point["recall"]) for point in curve]
    area = sum((x2 - x1) * (y1 + y2) / 2 for (x1, y1), (x2, y2) in pairwise(points))
    assert (points[0], points[-1], area) == ((0, 0), (1, 1), pytest.approx(metrics["auc"], abs=1e-3))
    assert "seed" not in metadata.pop("metrics")  # The UI would list it as a metric.
    assert all({"seed", "code_version", "image", "lineage"} <= fields.keys() for fields in metadata.values())
