"""What a step does for Kubeflow's sake."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kfp import dsl

from oncoflow.artifacts.mode import Mode
from oncoflow.audit import runs
from oncoflow.backends.local.backend import LocalBackend
from oncoflow.backends.select import select_backend
from oncoflow.components.runtime import RETRIES_VARIABLE, step_context
from oncoflow.errors import OncoflowError
from oncoflow.pipelines.definition import escape_argument
from oncoflow.steps import data
from oncoflow.study.load import load_study

REWRITTEN = re.compile(r"\$\(|\$\$|\{\{")
AWKWARD = st.lists(st.sampled_from(["$", "(", ")", "{", "}", "\\", '"', "python3", "HOME"])).map("".join)

FLAKY_STEP = """
import pathlib, sys
from oncoflow import errors
from oncoflow.components import runtime

runtime.RETRY_SECONDS = 0
with runtime.step_context("Flaky", {"store": sys.argv[1]}), pathlib.Path("attempts").open("a", buffering=1) as file:
    print("attempt", file=file)
    raise getattr(errors, sys.argv[2])("It failed.")
"""


@given(AWKWARD)
@example("$(HOME) $$ {{x}} python3")
def test_a_parameter_holds_nothing_that_kubeflow_rewrites(text):
    escaped = escape_argument(json.dumps({"a": {text: text}}))
    assert json.loads(escaped) == {"a": {text: text}}
    assert not REWRITTEN.search(escaped) and "python3" not in escaped


def test_later_steps_find_the_study_and_get_no_variable_through_metadata(store):
    study, artifact, metrics = load_study("demo"), dsl.Artifact(), dsl.Metrics()
    with step_context(
        "First", {"study": study.model_dump_json(), "store": store.address, "made": artifact, "metrics": metrics}
    ):
        artifact.metadata["$(A) rows"] = "$$$(ONCOFLOW_TOKEN) {{{workflow.name}}}"
        metrics.log_metric("auc", 0.9)
    assert not REWRITTEN.search(json.dumps(artifact.metadata))
    assert metrics.metadata == {"auc": 0.9}
    with step_context("Second", {"store": store.address, "given": [artifact]}) as step:
        assert step.study == study


@pytest.mark.slow
def test_only_a_passing_failure_starts_a_step_again(store, tmp_path, monkeypatch):
    monkeypatch.setenv(runs.RUN_VARIABLE, "run")
    environment = os.environ | {RETRIES_VARIABLE: "2", "ONCOFLOW_POD_NAMESPACE": "kubeflow"}
    for error, attempts in (("Unavailable", 3), ("OncoflowError", 1)):
        (folder := tmp_path / error).mkdir()
        done = subprocess.run([sys.executable, "-c", FLAKY_STEP, store.address, error], env=environment, cwd=folder)
        assert (done.returncode, len((folder / "attempts").read_text().split())) == (1, attempts)
    assert runs.errors(store, "run") == ["Flaky: It failed."] * 2
    assert list(runs.progress(store, "run").values()) == ["Flaky: started"] * 4


def test_deleting_the_cache_changes_the_key_of_every_later_step(store):
    study = load_study("demo", overrides=["data.phantoms=30"])
    first, again = (data.ingest(study, store, LocalBackend(study, store), Mode.INSPECT, "", "code") for _ in range(2))
    store.discard("")
    assert first == again != data.ingest(study, store, LocalBackend(study, store), Mode.INSPECT, "", "code")


def test_a_run_that_would_overflow_argo_is_refused_before_it_trains(store, monkeypatch):
    study = load_study("demo")
    plan = SimpleNamespace(outer_folds=[SimpleNamespace(name=f"fold-{number}") for number in range(13)])
    assert len(data.job_names(study, select_backend(study, store), plan)) == 26
    monkeypatch.setenv("ONCOFLOW_POD_NAMESPACE", "kubeflow")
    with pytest.raises(OncoflowError, match="would train 26 times"):
        data.job_names(study, select_backend(study, store), plan)
