"""The dataset boundary: shards, batches, the sampler and ranks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.data.dataset import preprocessing
from oncoflow.data.dataset.datasets import SampleKey
from oncoflow.data.dataset.preprocessing import open_dataset, read_index, write_dataset
from oncoflow.training.sampler import TrainingSampler
from oncoflow.training.tasks import fold_task
from oncoflow.training.trainer import Trainer
from tests.gpu.support import squares
from tests.training.test_conformance import study_with


@given(st.lists(st.integers(0, 29), min_size=1, unique=True), st.integers(1, 30))
def test_a_subset_yields_its_own_images_whatever_the_shards(ids, shard_size):
    dataset = squares(30, 8, shard_size)
    subset, pixels = dataset.subset(ids), np.concatenate([shard.arrays.inputs for shard in dataset.shards])
    batch = subset.as_batch()
    assert (batch.id.tolist(), batch.label.tolist()) == (ids, [image_id % 3 for image_id in ids])
    np.testing.assert_array_equal(batch.image, pixels[ids])
    for absent in {-1, 0, 15, 29, 30} - set(ids):
        with pytest.raises(KeyError):
            subset[SampleKey(absent)]


@given(st.integers(2, 99), st.integers(2, 40))
def test_every_sample_comes_once_in_an_epoch(count, batch_size):
    batches = list(TrainingSampler(np.arange(count), batch_size, 7, range(1, 3), unaugmented=1))
    assert sorted((key.id, key.view > 0) for batch in batches for key in batch) == [(n, n > 0) for n in range(count)]
    assert min(map(len, batches)) >= 2


def test_a_fit_does_not_depend_on_how_the_images_are_sharded(bench, monkeypatch):
    study = study_with(bench, "head-vit", more=["candidates.head-vit.views=1"])
    monkeypatch.setattr(preprocessing, "SHARD_IMAGES", 20)
    sharded, job = (
        open_dataset(bench.store, write_dataset(bench.plan, study, bench.store)),
        bench.job(study, "head-vit"),
    )
    assert len(sharded.shards) == 3
    logits = [bench.family(job, images).fit(fold_task(job, 0)).logits for images in (sharded, bench.images)]
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_a_corrected_label_reuses_the_shards(bench):
    plan = bench.plan.model_copy(deep=True)
    row = plan.table.rows[plan.outer_folds[0].development[0]]
    row.label = "normal" if row.label != "normal" else "benign"
    before, after = (
        read_index(bench.store, key) for key in (bench.dataset_key, write_dataset(plan, bench.study(), bench.store))
    )
    assert before != after
    assert [shard.key for shard in before.shards] == [shard.key for shard in after.shards]


def test_features_of_another_device_are_not_reused(bench, monkeypatch):
    job = bench.job(study_with(bench, "head-vit"), "head-vit")
    here = bench.family(job).features.shards[0].digest
    assert bench.family(job).features.shards[0].digest == here
    monkeypatch.setattr(Trainer, "numerics", "another device")
    assert bench.family(job).features.shards[0].digest != here
