"""A run whose stages are divided between tasks gives the results of an undivided one."""

import shutil
from functools import partial

import numpy as np
import pytest
import yaml

import oncoflow as api
from oncoflow.artifacts.evaluation import read_evaluation
from oncoflow.artifacts.mode import Mode
from oncoflow.backends.kubeflow.backend import KubeflowBackend
from oncoflow.backends.kubeflow.settings import with_container_images
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.data.dataset import preprocessing
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.errors import OncoflowError
from oncoflow.evaluation import score_blocks
from oncoflow.parallel import Part
from oncoflow.pipelines import definition, local
from oncoflow.steps import data, evaluation, selection, training, tuning
from oncoflow.store import open_store, s3
from oncoflow.study.cluster import FanOut
from oncoflow.study.load import load_study
from oncoflow.study.schema import Study
from oncoflow.training.modules import FrozenHeadModule
from tests.support import read_csv

pytestmark = pytest.mark.slow

HEAD = {"backbone": "test_vit", "pretrained": False, "blocks": [1], "size": 32, "width": 8, "bfloat16": False}
STUDY = {
    "name": "divided",
    "classes": ["benign", "malignant", "normal"],
    "cancer": ["malignant"],
    "split": {"folds": 3, "validation": 0.25},
    "preprocess": {"size": 32, "grey": True},
    "candidates": {"head": {"family": "frozen-head", "epochs": 2, "outline_epochs": 0, "views": 2, **HEAD}},
    "explanations": {"methods": ["gradcam"], "sample": 1},
    "evaluation": {"robustness": {"sample": 5}},
}


def test_the_parts_leave_no_work_and_change_no_result(tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing, "SHARD_IMAGES", 16)
    monkeypatch.setattr(score_blocks, "BLOCK_IMAGES", 4)
    write_phantoms(tmp_path / "data", 70)
    study = Study.model_validate_json(load_study(STUDY, data=str(tmp_path / "data")).model_dump_json())
    store = open_store(str(tmp_path / "divided"))
    plan = data.audit_and_split(
        study, store, Mode.RUN, data.ingest(study, store, LocalBackend(study, store), Mode.RUN, "", "")
    ).key
    whole = open_store(str(shutil.copytree(store.local, tmp_path / "whole")))

    def run(store, parts):
        def stage(part_function, *arguments, forbidden):
            """Run the parts, last first, and then make their work fail in the step that follows."""
            for part in reversed(parts):
                part_function(*arguments, part)
            if parts:
                monkeypatch.setattr(*forbidden, None)

        backend = LocalBackend(study, store)
        stage(data.preprocess_part, study, store, plan, forbidden=(preprocessing, "prepare"))
        dataset = data.preprocess(study, store, plan).key
        stage(
            training.features_part,
            study,
            store,
            dataset,
            forbidden=["oncoflow.training.backbone_features.extract_view"],
        )
        job = data.oversample(study, store, plan, dataset, "final/head").key
        search = tuning.tune(study, store, backend, job).key
        stage(training.folds_part, store, job, search, forbidden=(FrozenHeadModule, "loss"))
        member = training.train(store, backend, job, search).key
        winner = selection.select(study, store, plan, {"final/head": member}).key
        stage(evaluation.score_part, study, store, plan, winner, forbidden=(score_blocks.ScoreBlocks, "_write"))
        scored.clear()
        return store.folder(evaluation.evaluate(study, store, plan, winner).key)

    scored, score_rows = [], score_blocks.score_rows

    def counted(model, rows, *arguments, **options):
        scored.extend(rows)
        return score_rows(model, rows, *arguments, **options)

    monkeypatch.setattr(score_blocks, "score_rows", counted)
    expected, actual = run(whole, []), run(store, [Part(0, 2), Part(1, 2)])
    assert len(scored) == 1  # This is the image whose explanations are shown.
    assert read_csv(actual / "predictions.csv") == read_csv(expected / "predictions.csv")
    first, second = read_evaluation(expected), read_evaluation(actual)
    assert first.robustness == second.robustness != {}
    assert first.explanations == second.explanations != {}


def test_the_divided_pipeline_runs_on_a_source_in_s3(minio, bucket, tmp_path, monkeypatch):
    write_phantoms(tmp_path / "data", 45)
    for path in tmp_path.glob("data/*/*"):
        minio.client.fput_object(bucket.removeprefix("s3://"), str(path.relative_to(tmp_path)), str(path))
    # Its 90 files are enough for two tasks, and so are its 45 images.
    monkeypatch.setattr(
        local, "build_pipeline", partial(definition.build_pipeline, division=FanOut(max_tasks=2, images_per_task=20))
    )
    study = STUDY | {"explanations": {"methods": []}, "gate": {"floors": {"accuracy": 1}}}
    api.run(study, data=f"{bucket}/data", store=tmp_path / "store", out=tmp_path / "out")
    (log,) = tmp_path.glob("store/work/pipelines/*.log")
    for stage in ("measure", "copy", "preprocess", "features", "folds", "score"):
        assert log.read_text().count(f"Looking for component `{stage}_part`") == 2, stage
    assert len(read_csv(tmp_path / "out/images.csv")) == 45


def test_small_data_gets_no_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "build_pipeline", partial(definition.build_pipeline, division=FanOut(max_tasks=4)))
    assert api.inspect("demo", overrides={"data.phantoms": 30}, store=tmp_path, out=tmp_path / "out").images == 30
    (log,) = tmp_path.glob("work/pipelines/*.log")
    assert ("'divide-sources'" in log.read_text(), "Looking for component `measure_part`" in log.read_text()) == (
        True,
        False,
    )


def test_on_a_cluster_parts_get_their_steps_resources_and_count_towards_argos_limit(tmp_path, store):
    changes = ["cluster.fan_out.max_tasks=8", "cluster.steps.train={gpus: 4, nodes: 2}", "cluster.steps.ingest.cpu=7"]
    study = with_container_images(load_study("busi", overrides=changes))
    definition.write_yaml(definition.build_pipeline(study, "s3://bucket"), tmp_path / "pipeline.yaml")
    executors = next(yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text()))["deploymentSpec"]["executors"]
    resources = {name: executor["container"]["resources"] for name, executor in executors.items()}
    assert resources["exec-measure-part"]["resourceCpuLimit"] == "7"
    assert resources["exec-features-part"]["accelerator"]["resourceCount"] == "1"
    backend = KubeflowBackend(study, store, "kubeflow")
    backend.check_job_count(3)
    with pytest.raises(OncoflowError, match=r"can hold 3\..*max_tasks"):
        backend.check_job_count(4)


def test_shards_are_streamed_from_s3_when_the_disk_is_short_of_room(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing, "SHARD_IMAGES", 8)
    study = load_study(STUDY, overrides=["data.phantoms=30"])
    store = open_store(bucket)
    plan = data.audit_and_split(
        study, store, Mode.RUN, data.ingest(study, store, LocalBackend(study, store), Mode.RUN, "", "")
    ).key
    key = data.preprocess(study, store, plan).key
    expected = preprocessing.open_dataset(store, key).as_batch()

    monkeypatch.setenv("ONCOFLOW_CACHE", str(tmp_path))
    monkeypatch.setattr(s3, "LOCAL_BYTES", 10_000)
    monkeypatch.setattr(s3, "MIN_FREE_SHARE", 1)
    dataset = preprocessing.open_dataset(open_store(bucket), key)
    actual = dataset.as_batch()
    np.testing.assert_array_equal(actual.image, expected.image)
    np.testing.assert_array_equal(actual.mask, expected.mask)
    assert (len(dataset.shards), len(list(tmp_path.rglob("inputs.npy")))) == (3, 1)
