"""Builds the Katib Experiment manifest for a candidate's hyperparameter search.

A `TrainingJob` is one candidate model, whose settings are its `recipe`, on one outer fold. Each trial runs as a
Kubernetes Job. A study is the configuration of the whole run.
"""

from oncoflow.artifacts.job import TrainingJob
from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.kube import KubeObject
from oncoflow.backends.kubeflow.search_space import DIVERGED, METRIC, to_katib_parameters
from oncoflow.digests import digest
from oncoflow.store.pins import RUN_VARIABLE
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study

NAMESPACE_LABEL = "katib.kubeflow.org/metrics-collector-injection"

_CONTAINER = "trial"
_EPOCHS_BEFORE_STOPPING = 3
_KEEP_JOB_SECONDS = 7 * 86_400


def experiment(job: TrainingJob, study: Study, namespace: str, store: str, run: str, attempt: int = 0) -> KubeObject:
    """The Experiment of one training job in one run. The same `attempt` gives the same name."""
    tuning, cluster, title = study.tuning, study.cluster or Cluster(), f"{study.name}-{job.name}"
    bayesian = {
        "base_estimator": "GP",
        "acq_func": "EI",
        "n_initial_points": tuning.initial_trials(len(job.recipe.search)),
    }
    algorithm, settings = ("bayesianoptimization", bayesian) if tuning.method == "bayesian" else ("random", {})
    spec = {
        "objective": {
            "type": "minimize",
            "objectiveMetricName": METRIC,
            "additionalMetricNames": [DIVERGED],
            # Katib's default is the best epoch's value, but the final fit keeps the last epoch's weights.
            "metricStrategies": [{"name": name, "value": "latest"} for name in (METRIC, DIVERGED)],
        },
        "algorithm": _algorithm(algorithm, random_state=job.seed, **settings),
        "earlyStopping": _algorithm(
            "medianstop", min_trials_required=tuning.random_trials, start_step=_EPOCHS_BEFORE_STOPPING
        ),
        "parameters": to_katib_parameters(job.recipe),
        "maxTrialCount": tuning.trials,
        "parallelTrialCount": min(cluster.parallel_trials, tuning.trials),
        "maxFailedTrialCount": min(tuning.trials, max(3, tuning.trials // 2)),
        "metricsCollectorSpec": {"collector": {"kind": "StdOut"}},
        "trialTemplate": {
            # Otherwise Katib deletes a stopped trial's Job before it has read the loss, and waits for it for ever.
            "retain": True,
            "primaryContainerName": _CONTAINER,
            "trialParameters": [{"name": name, "reference": name} for name in job.recipe.search],
            "trialSpec": _trial_job(job, cluster, store, run),
        },
    }
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {
            "name": f"{title[:27].rstrip('-')}-{digest(job, tuning, run, attempt)[:12]}",
            "namespace": namespace,
            "labels": pods.LABELS | {pods.RUN_LABEL: run},
        },
        "spec": spec,
    }


def _algorithm(name: str, **settings: object) -> KubeObject:
    return {"algorithmName": name, "algorithmSettings": [{"name": k, "value": str(v)} for k, v in settings.items()]}


def _trial_job(job: TrainingJob, cluster: Cluster, store: str, run: str) -> KubeObject:
    step = cluster.steps.trial_settings
    assignments = [f"{name}=${{trialParameters.{name}}}" for name in job.recipe.search]
    command = ["python", "-m", "oncoflow.backends.kubeflow.trial", job.key, "--katib", *assignments]
    environment = {"ONCOFLOW_STORE": store, RUN_VARIABLE: run}
    template = pods.training_template(cluster, step, "trial", _CONTAINER, command, environment, step.gpus)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {
            "backoffLimit": step.retries,
            "activeDeadlineSeconds": 60 * step.timeout_minutes,
            "ttlSecondsAfterFinished": _KEEP_JOB_SECONDS,
            "template": template,
        },
    }
