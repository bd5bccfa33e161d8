import numpy as np
import optuna
import pytest
from kubeflow_katib_api.models import V1beta1ExperimentSpec
from scipy.stats import ks_2samp

from oncoflow.artifacts.job import TrainingJob
from oncoflow.artifacts.search import Search
from oncoflow.backends.kubeflow import search_space
from oncoflow.backends.kubeflow.doctor import sample_experiments
from oncoflow.backends.kubeflow.settings import with_container_images
from oncoflow.backends.kubeflow.tuner import read_trial
from oncoflow.backends.local.tuner import distributions
from oncoflow.study.load import load_study
from tests.platform.katib_rules import drawn

SPACE = {
    "dropout": "{min: 0, max: 0.5}",
    "learning_rate": "{min: 1e-6, max: 1e-2, scale: log}",
    "epochs": "{min: 2, max: 9}",
    "width": "{min: 2, max: 256, scale: log}",
    "batch_size": "[16, 32, 64]",
}
STUDY = load_study(
    "demo",
    overrides=[
        "candidates.network=null",
        "candidates.both=null",
        *(f"candidates.head.search.{k}={v}" for k, v in SPACE.items()),
    ],
)
RECIPE = STUDY.recipes["head"]


def test_each_dimension_means_the_same_under_both_tuners():
    study, rng = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), np.random.default_rng(0)
    space = distributions(RECIPE)
    optuna_samples = [
        {name: study.sampler.sample_independent(study, None, name, one) for name, one in space.items()}
        for _ in range(1500)
    ]
    parameters = search_space.to_katib_parameters(RECIPE)
    katib_samples = [
        search_space.from_katib_assignments(RECIPE, {p["name"]: drawn(p, rng.random()) for p in parameters})
        for _ in optuna_samples
    ]
    for name in SPACE:
        first, second = ([float(point[name]) for point in points] for points in (katib_samples, optuna_samples))
        assert ks_2samp(first, second, method="asymp").statistic < 0.05, name
        assert type(katib_samples[0][name]) is type(optuna_samples[0][name])


@pytest.mark.parametrize("quantile", [0, 1 - 1e-16])
def test_the_ends_of_the_space_are_valid_settings(quantile):
    values = search_space.from_katib_assignments(
        RECIPE, {p["name"]: drawn(p, quantile) for p in search_space.to_katib_parameters(RECIPE)}
    )
    recipe = RECIPE.with_values(values)
    assert (recipe.epochs, recipe.width, recipe.batch_size) == ((9, 256, 64) if quantile else (2, 2, 16))


def test_only_a_finished_trial_with_a_real_loss_can_win():
    job = TrainingJob(
        name="head", recipe=RECIPE, dataset="", inner_folds=[], oversample=STUDY.oversample, seed=0, code=""
    )

    def trial(quantile, ending, **metrics):
        point = [{"name": p["name"], "value": drawn(p, quantile)} for p in search_space.to_katib_parameters(RECIPE)]
        observation = {"metrics": [{"name": name, "latest": value} for name, value in metrics.items()]}
        status = {"conditions": [{"type": ending, "status": "True"}], "observation": observation}
        return read_trial(job, {"spec": {"parameterAssignments": point}, "status": status})

    winner = trial(0.5, "Succeeded", loss="0.4", diverged="unavailable")
    others = [
        trial(0.1, "Succeeded", loss=""),
        trial(0.2, "Succeeded", loss="nan"),
        trial(0.3, "Succeeded", loss="0.1", diverged="1"),
        trial(0.4, "EarlyStopped", loss="0.1"),
        trial(0.6, "Failed", loss="0.1"),
        trial(0.7, "MetricsUnavailable"),
    ]
    assert Search(trials=[*others, winner]).best == winner.values
    assert Search(trials=others).best == {}


def test_katibs_own_models_know_every_field_of_an_experiment():
    (experiment,) = sample_experiments(with_container_images(STUDY), "s3://bucket")
    assert V1beta1ExperimentSpec.from_dict(experiment["spec"]).to_dict() == experiment["spec"]
