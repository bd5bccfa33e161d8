"""A candidate's search as a Katib Experiment."""

from kubeflow_katib_api.models import V1beta1ExperimentSpec

from oncoflow.cluster import pods
from oncoflow.cluster.kube import Object
from oncoflow.digests import digest
from oncoflow.runs import RUN_VARIABLE
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Tuning
from oncoflow.tuning.coordinates import parameters
from oncoflow.tuning.trial import DIVERGED, METRIC, Job

_CONTAINER = "trial"
_EPOCHS_BEFORE_STOPPING = 3


def experiment(job: Job, tuning: Tuning, cluster: Cluster, namespace: str, store: str, run: str) -> Object:
    """The Experiment of one job in one run. A retry of the step gives the same name."""
    bayesian = {"base_estimator": "GP", "acq_func": "EI", "n_initial_points": tuning.start(len(job.recipe.search))}
    algorithm, settings = ("bayesianoptimization", bayesian) if tuning.method == "bayesian" else ("random", {})
    spec = V1beta1ExperimentSpec.from_dict(
        {
            "objective": {
                "type": "minimize",
                "objectiveMetricName": METRIC,
                "additionalMetricNames": [DIVERGED],
                # The default is the best epoch, which the final fit, with its last weights, does not keep.
                "metricStrategies": [{"name": name, "value": "latest"} for name in (METRIC, DIVERGED)],
            },
            "algorithm": _algorithm(algorithm, random_state=job.seed, **settings),
            "earlyStopping": _algorithm(
                "medianstop", min_trials_required=tuning.random_trials, start_step=_EPOCHS_BEFORE_STOPPING
            ),
            "parameters": parameters(job.recipe),
            "maxTrialCount": tuning.trials,
            "parallelTrialCount": min(cluster.parallel_trials, tuning.trials),
            "maxFailedTrialCount": min(tuning.trials, max(3, tuning.trials // 2)),
            "metricsCollectorSpec": {"collector": {"kind": "StdOut"}},
            "trialTemplate": {
                "primaryContainerName": _CONTAINER,
                "trialParameters": [{"name": name, "reference": name} for name in job.recipe.search],
                "trialSpec": _trial_job(job, cluster, store, run),
            },
        }
    )
    assert spec
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {
            "name": f"{job.name[:27].rstrip('-')}-{digest(job, tuning, run)[:12]}",
            "namespace": namespace,
            "labels": pods.LABELS,
        },
        "spec": spec.to_dict(),
    }


def _algorithm(name: str, **settings: object) -> Object:
    return {"algorithmName": name, "algorithmSettings": [{"name": k, "value": str(v)} for k, v in settings.items()]}


def _trial_job(job: Job, cluster: Cluster, store: str, run: str) -> Object:
    step = cluster.steps.trial or cluster.steps.train
    point = [f"{name}=${{trialParameters.{name}}}" for name in job.recipe.search]
    command = ["python", "-m", "oncoflow.tuning.trial", job.key, "--katib", *point]
    environment = pods.threads(step) | {"ONCOFLOW_STORE": store, RUN_VARIABLE: run}
    container = pods.container(_CONTAINER, cluster.images.components, command, step, environment)
    if step.gpus:
        container["resources"]["limits"][cluster.gpu_resource] = str(step.gpus)
    container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    pod: Object = pods.pod_spec(cluster, [container]) | {
        "restartPolicy": "Never",
        "tolerations": cluster.tolerations(step),
        "nodeSelector": step.node_selector,
    }
    pod["volumes"].append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": step.shared_memory}})
    labels = pods.LABELS | pods.NO_MESH | {"app.kubernetes.io/component": "trial"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {
            "backoffLimit": step.retries,
            "activeDeadlineSeconds": 60 * step.timeout_minutes,
            "template": {"metadata": {"labels": labels, "annotations": pods.NO_MESH}, "spec": pod},
        },
    }
