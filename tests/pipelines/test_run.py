"""The whole pipeline under KFP's local runner."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import yaml

from oncoflow.backends.kubeflow.settings import with_container_images
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.pipelines.definition import build_cases, build_pipeline, write_yaml
from oncoflow.study.load import load_study, shipped_studies
from tests.support import QUICKEST, command_line, oncoflow, read_csv

QUICK = ["--set", "tuning.trials=0", "--set", "explanations.methods=[]", "--set", "candidates.head.epochs=2"]
QUICK += ["--set", "candidates.head.outline_epochs=0", "--set", "evaluation.robustness.sample=0"]
QUICK += ["--set", "candidates.head.close_up=null"]


def test_a_run_writes_every_result(run):
    images, predictions = read_csv(run.out / "images.csv"), read_csv(run.out / "predictions.csv")
    metrics = json.loads((run.out / "metrics.json").read_text())
    assert len(images) == 141
    assert {row["path"] for row in predictions} == {row["path"] for row in images if row["split"] == "test"}
    assert metrics["accuracy"] == pytest.approx(
        sum(row["predicted"] == row["label"] for row in predictions) / len(predictions)
    )
    assert set(metrics["explanations"]) == {"gradcam", "shap", "lime"}
    assert "small@1 is the champion" in run.output
    for page in ("report.html", "data-report.html", "model-card.md"):
        assert "not a medical device" in (run.out / page).read_text()
    assert 'src="http' not in (run.out / "report.html").read_text()


def test_a_broken_image_is_listed_and_left_out(run):
    (broken,) = (row for row in read_csv(run.out / "images.csv") if row["split"] == "excluded")
    assert (broken["path"], "damaged" in broken["note"]) == ("benign/Jane Roe.png", True)


def test_private_images_and_names_reach_only_the_out_folder(run):
    shown = [path.read_text() for path in (run.store / "work/pipelines").rglob("*") if path.is_file()]
    assert sum("<!doctype html>" in text for text in shown) >= 2
    for secret in ("Jane Roe", "phantom-0", "data:image/jpeg"):
        assert not any(secret in text for text in [*shown, run.output])
        assert secret in (run.out / "data-report.html").read_text()


def test_an_unchanged_run_trains_nothing(run, tmp_path):
    done = oncoflow("run", run.study, "--data", run.data, "--out", tmp_path, "--store", run.original_store)
    assert "Train and export: reused" in done.stderr
    assert "Evaluate: reused" in done.stderr
    assert "small@1 is the champion" in done.stdout
    assert (tmp_path / "predictions.csv").read_bytes() == (run.out / "predictions.csv").read_bytes()


def test_a_rejected_model_says_so_and_changed_data_is_not_stale(run, tmp_path):
    data = shutil.copytree(run.data, tmp_path / "data")
    arguments = [
        "run",
        run.study,
        "--data",
        data,
        "--store",
        tmp_path / "store",
        *QUICKEST,
        "--set",
        "gate.floors.accuracy=1",
    ]
    # Swapped labels on a third of the images, so that no model is perfect.
    for image in sorted(data.glob("benign/*[0-9].png"))[::3]:
        image.rename(data / "malignant" / image.name)

    with subprocess.Popen(
        command_line(*arguments, "--out", tmp_path / "a", fresh=True),
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        next(line for line in first.stderr if line.startswith("Preprocess"))
        os.killpg(first.pid, signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode != 0
    assert not (tmp_path / "a").exists()

    done = oncoflow(*arguments, "--out", tmp_path / "a")
    assert "Audit and split: reused" in done.stderr
    assert "small@1 was rejected. Its accuracy is" in done.stdout
    assert (tmp_path / "a/model/bundle.json").is_file()
    assert (
        "No version of small has been promoted"
        in oncoflow("predict", "small", run.image(), "--store", tmp_path / "store", check=False).stderr
    )

    write_phantoms(data, 14, seed=1)
    done = oncoflow(*arguments, "--out", tmp_path / "b")
    assert "reused" not in done.stderr
    assert "small@2" in done.stdout
    before, after = ({row["path"]: row["split"] for row in read_csv(tmp_path / out / "images.csv")} for out in "ab")
    assert before.items() < after.items()


def test_crossval_scores_every_row_of_the_given_folds(run, tmp_path):
    names = [row["path"] for row in read_csv(run.out / "images.csv") if row["split"] != "excluded"][::2]
    (tmp_path / "folds.csv").write_text("Path;Fold\n" + "".join(f"{name};{n % 2}\n" for n, name in enumerate(names)))
    options = [
        "--folds",
        tmp_path / "folds.csv",
        "--out",
        tmp_path / "out",
        "--store",
        shutil.copytree(run.store, tmp_path / "s"),
    ]
    oncoflow("crossval", run.study, "--data", run.data, *options, *QUICKEST)
    scored = {row["path"]: row["split"] for row in read_csv(tmp_path / "out/predictions.csv")}
    assert scored == {name: f"fold-{n % 2}" for n, name in enumerate(names)}


def test_few_patients_with_the_store_in_s3(run, bucket, tmp_path):
    write_phantoms(tmp_path / "data", 33)
    images = sorted(tmp_path.glob("data/*/*[0-9].png"), key=lambda path: path.name)
    lines = [f"{path.parent.name}/{path.name},{path.parent.name},MRN{n // 12}" for n, path in enumerate(images)]
    (tmp_path / "data/labels.csv").write_text("\n".join(["path,label,patient", *lines]))
    options = ["--store", bucket, "--set", "gate.floors.accuracy=0", *QUICK]
    oncoflow("run", run.study, "--data", tmp_path / "data/labels.csv", "--out", tmp_path / "out", *options)
    predictions = read_csv(tmp_path / "out/predictions.csv")
    assert (len(predictions), len({(row["group"], row["split"]) for row in predictions})) == (33, 3)
    assert "MRN" not in (tmp_path / "out/predictions.csv").read_text()
    assert "refitted on all patients" in (tmp_path / "out/report.html").read_text()
    elsewhere = {"ONCOFLOW_CACHE": str(tmp_path / "another machine")}
    assert "small@" in oncoflow("predict", "small", images[0], "--store", bucket, env=elsewhere).stdout


@pytest.mark.parametrize("name", shipped_studies())
@pytest.mark.slow
def test_every_study_compiles_with_the_right_caching(name, tmp_path):
    write_yaml(build_pipeline(with_container_images(load_study(name)), "s3://bucket"), tmp_path / "pipeline.yaml")
    text = (tmp_path / "pipeline.yaml").read_text()
    tasks = next(yaml.safe_load_all(text))["root"]["dag"]["tasks"]
    uncached = {name for name, task in tasks.items() if task.get("cachingOptions") == {}}
    assert uncached == {"ingest", "register", "gate", "stage-and-verify", "promote"}
    assert "pip install" not in text


def test_each_loop_over_a_steps_output_takes_strings(tmp_path):
    """KFP's local runner passes any type to such a loop, but its driver on a cluster refuses all others."""
    study = with_container_images(load_study("demo"))
    for pipeline in (build_pipeline(study, "s3://bucket"), build_cases(study, "s3://bucket", "demo", "sheet", None)):
        write_yaml(pipeline, tmp_path / "pipeline.yaml")
        components = next(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))["components"]
        (types,) = (
            components[task["componentRef"]["name"]]["inputDefinitions"]["parameters"][name]
            for task in components["comp-for-loop-1"]["dag"]["tasks"].values()
            for name, source in task["inputs"]["parameters"].items()
            if source["componentInputParameter"].endswith("-loop-item")
        )
        assert types == {"parameterType": "STRING"}
