import os
import subprocess
import sys

import pytest

from oncoflow.errors import OncoflowError
from oncoflow.steps import training
from oncoflow.tuning import optuna_search
from oncoflow.tuning.trial import Job, run_trial

SPACE = "candidates.head.search={width: {min: 4, max: 16, scale: log}, batch_size: [16, 32]}"


@pytest.fixture
def study(bench):
    return bench.study("candidates.head.epochs=2", "candidates.head.width=8", SPACE, "tuning.trials=5")


def test_the_search_stays_in_its_space_and_starts_from_the_recipe(bench, study):
    found = optuna_search.search(Job.get(bench.store, bench.job(study, "head")), study.tuning, bench.store)
    assert found.trials[0].values == {"learning_rate": 3e-3, "dropout": 0.2, "width": 8, "batch_size": "16"}
    assert len({str(trial.values) for trial in found.trials}) == 5
    for trial in found.trials:
        assert type(trial.values["width"]) is int
        assert 4 <= trial.values["width"] <= 16
    assert found.best == min(found.trials, key=lambda trial: trial.losses[-1]).values


def test_an_interrupted_search_goes_on_where_it_was(bench, study, monkeypatch):
    job, calls = Job.get(bench.store, bench.job(study, "head")).model_copy(update={"seed": 5}), []

    def counted(*arguments):
        calls.append(arguments[2])
        if len(calls) == 3:
            raise KeyboardInterrupt
        run_trial(*arguments)

    monkeypatch.setattr(optuna_search, "run_trial", counted)
    with pytest.raises(KeyboardInterrupt):
        optuna_search.search(job, study.tuning, bench.store)
    assert len(optuna_search.search(job, study.tuning, bench.store).trials) == 5
    assert len(calls) == 6
    assert calls[2] == calls[3]


def test_the_entry_point_prints_what_the_function_reports(bench, study):
    key, losses = bench.job(study, "head"), []
    run_trial(Job.get(bench.store, key), bench.prepared, {"width": 6}, losses.append)
    command = [sys.executable, "-m", "oncoflow.tuning.trial", key, "width=6"]
    printed = subprocess.check_output(command, env=os.environ | {"ONCOFLOW_STORE": bench.store.address}, text=True)
    assert [float(line.removeprefix("loss=")) for line in printed.splitlines()] == pytest.approx(losses, abs=1e-4)


def test_a_search_in_which_everything_diverges_says_so(bench):
    study = bench.study("candidates.head.search.learning_rate={min: 1e30, max: 1e31}", "tuning.trials=2")
    with pytest.raises(OncoflowError, match="Every trial of head diverged"):
        training.tune(study, bench.store, bench.job(study, "head"))
