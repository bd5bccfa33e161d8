import math
import os
import subprocess
import sys
from datetime import datetime
from itertools import pairwise

import pytest

from oncoflow.backends.local import tuner as optuna_search
from oncoflow.backends.local.tuner import OptunaTuner
from oncoflow.errors import OncoflowError
from oncoflow.study.schema import Tuning
from oncoflow.tuning.trial import run_trial

SPACE = "candidates.head.search={width: {min: 4, max: 16, scale: log}, batch_size: [16, 32]}"


@pytest.fixture
def study(bench):
    return bench.study("candidates.head.epochs=2", "candidates.head.width=8", SPACE, "tuning.trials=5")


def test_the_search_stays_in_its_space_and_starts_from_the_recipe(bench, study):
    result = OptunaTuner(study.tuning, bench.store).search(bench.job(study, "head"))
    assert result.trials[0].values == {"learning_rate": 3e-3, "dropout": 0.2, "width": 8, "batch_size": "16"}
    assert len({str(trial.values) for trial in result.trials}) == 5
    for trial in result.trials:
        assert type(trial.values["width"]) is int
        assert 4 <= trial.values["width"] <= 16
    finished = [trial for trial in result.trials if trial.state == "finished"]
    assert result.best == min(finished, key=lambda trial: trial.losses[-1]).values
    promising = sorted(result.trials, key=lambda trial: trial.losses[0])[:2]
    for trial in result.trials:
        expected = ("finished", 2) if trial in (result.trials[0], *promising) else ("stopped", 1)
        assert (trial.state, len(trial.losses)) == expected


@pytest.mark.slow
def test_the_search_stops_when_gains_cease(bench):
    study = bench.study(
        "candidates.head=null",
        "candidates.both=null",
        "candidates.svm={family: hand-made, features: [moments], search: {trees: {min: 1, max: 99}}}",
        "tuning={trials: 40, patience: 4}",
    )
    # An SVM has no trees, so no trial can gain.
    assert bench.tune(study, bench.job(study, "svm")).facts["trials"] == 3 + 4


@pytest.mark.slow
def test_the_gaussian_process_finds_a_minimum_that_chance_misses(bench, study, monkeypatch):
    def bowl(job, images, store, values, report, epoch_fraction):
        report((math.log10(values["learning_rate"]) + 2.2) ** 2 + 10 * (values["dropout"] - 0.33) ** 2)
        return True

    monkeypatch.setattr(optuna_search, "run_trial", bowl)
    job, best = bench.job(bench.study(), "head"), {}
    for method in ("bayesian", "random"):
        result = OptunaTuner(Tuning(method=method, trials=12), bench.store).search(job)
        best[method] = min(trial.losses[-1] for trial in result.trials)
    assert best["bayesian"] < min(0.002, best["random"])


@pytest.mark.slow
def test_an_interrupted_search_goes_on_where_it_was(bench, study, monkeypatch):
    job, calls = bench.job(study, "head").model_copy(update={"seed": 5}), []

    def counted(*arguments):
        calls.append(arguments[3])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_trial(*arguments)

    monkeypatch.setattr(optuna_search, "run_trial", counted)
    with pytest.raises(KeyboardInterrupt):
        OptunaTuner(study.tuning, bench.store).search(job)
    assert len(OptunaTuner(study.tuning, bench.store).search(job).trials) == 5
    assert len(calls) in (8, 9)  # Five short runs, one of them twice; the best two and the recipe's own go on.
    assert calls[2] == calls[3]


@pytest.mark.slow
def test_the_entry_point_prints_what_the_function_reports(bench, study):
    job, losses = bench.job(study, "head"), []
    run_trial(job, bench.images, bench.store, {"width": 6}, losses.append)
    bench.store.discard(job.checkpoint_folder)
    command = [sys.executable, "-m", "oncoflow.backends.kubeflow.trial", job.key, "width=6"]
    printed = subprocess.check_output(command, env=os.environ | {"ONCOFLOW_STORE": bench.store.address}, text=True)
    times, values = zip(*(line.split(" loss=") for line in printed.splitlines()), strict=True)
    assert list(map(float, values)) == pytest.approx(losses, abs=1e-4)
    # Katib takes the line with the latest time for the last epoch.
    assert all(first < second for first, second in pairwise(map(datetime.fromisoformat, times)))


@pytest.mark.slow
def test_a_search_in_which_everything_diverges_says_so(bench):
    study = bench.study("candidates.head.search.learning_rate={min: 1e30, max: 1e31}", "tuning.trials=2")
    with pytest.raises(OncoflowError, match="Every trial of head diverged"):
        bench.tune(study, bench.job(study, "head"))
