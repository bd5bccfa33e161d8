"""Distributed data parallel, with real worker processes under torchrun. They stand in for a pod's two GPUs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.backends.kubeflow.workers import PodWorkers
from oncoflow.steps import training
from oncoflow.study.cluster import DistributedStepSettings
from oncoflow.training.results import TrainedMember
from oncoflow.training.sampler import TrainingSampler
from oncoflow.training.tasks import fold_checkpoints, fold_task
from tests.support import wait_for


def trained_by_two(bench, study, job):
    workers = PodWorkers(DistributedStepSettings(gpus=2, cpu=2, checkpoint_seconds=1), bench.store)
    backend = SimpleNamespace(workers=lambda job: workers)
    key = training.train(bench.store, backend, job.key, bench.tune(study, job).key).key
    return TrainedMember.load(bench.store.folder(key) / "training.json")


def is_second_worker(process):
    with suppress(psutil.Error):
        return process.environ().get("RANK") == "1"


@given(st.integers(8, 200), st.integers(2, 40), st.integers(1, 4))
def test_the_workers_shares_make_up_the_global_batch(count, batch_size, workers):
    samplers = [TrainingSampler(np.arange(count), batch_size, 0, range(3)) for _ in range(workers + 1)]
    alone = samplers.pop()
    for rank, sampler in enumerate(samplers):
        sampler.set_rank(rank, workers)
    assert sorted(key.id for sampler in samplers for batch in sampler for key in batch) == list(range(count))
    assert min(len(batch) for sampler in samplers for batch in sampler) >= 2
    for sampler in samplers if len(alone) == len(samplers[0]) else ():
        for batch, share, whole in zip(sampler, sampler.shares(), alone, strict=True):
            assert batch == whole[share.samples]
            assert share.weight == pytest.approx(workers * len(batch) / len(whole))


@pytest.mark.slow
def test_two_workers_resume_after_a_loss_and_give_the_curve_of_one(bench, capfd):
    settings = "backbone: test_vit, pretrained: false, size: 32, dropout: 0, batch_size: 15, bfloat16: false"
    study = bench.study(f"candidates.network={{{settings}, epochs: 20, learning_rate: 1e-4}}")
    job = bench.job(study, "network")
    saved = f"work/{fold_checkpoints(job, job.recipe, 0, bench.store).key}"
    with ThreadPoolExecutor() as pool:
        result = pool.submit(trained_by_two, bench, study, job)
        wait_for(lambda: result.done() or any(bench.store.listing(saved)))
        next(filter(is_second_worker, psutil.Process().children(recursive=True))).kill()
        (curve,) = result.result().curves
    assert "resumed after epoch" in capfd.readouterr().err
    alone = bench.family(job).fit(fold_task(job, 0)).curve
    np.testing.assert_allclose([*map(astuple, curve)], [*map(astuple, alone)], atol=1e-4)
    assert curve[-1].train_loss < curve[0].train_loss - 0.05
    assert bench.store.names(f"work/{job.checkpoint_folder}") == []


@pytest.mark.slow
def test_two_workers_train_both_stages_of_a_frozen_head_as_one_does(bench):
    backbone = "backbone: test_vit, pretrained: false, blocks: [1], size: 32"
    settings = f"{backbone}, close_up: {{{backbone}}}, width: 8, dropout: 0, epochs: 2, outline_epochs: 1"
    study = bench.study(f"candidates.head={{{settings}, bfloat16: false}}", "tuning.trials=0")
    job = bench.job(study, "head")
    member, family, tasks = trained_by_two(bench, study, job), bench.family(job), [fold_task(job, n) for n in range(3)]
    fits = family.fit_second_stage(tasks, [family.fit(task) for task in tasks])
    # A head has batch normalisation, for which each worker uses its own share of a batch.
    np.testing.assert_allclose(list(member.logits.values()), np.concatenate([fit.logits for fit in fits]), atol=0.03)
    assert member.member.outlines
