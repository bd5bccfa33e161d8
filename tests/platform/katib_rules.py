"""Stands in for Katib's validating webhook, since its CRD has no schema, and for its sampler's scales.

It also holds what the real controller and collector need of an Experiment but do not check.
"""

import json
import math
import re

from kubeflow_katib_api.models import V1beta1ExperimentSpec


def validate(experiment):
    spec = experiment["spec"]
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?", experiment["metadata"]["name"])
    assert V1beta1ExperimentSpec.from_dict(spec).to_dict() == spec, "a key that the models do not know vanishes"
    objective, template = spec["objective"], spec["trialTemplate"]
    assert objective["type"] in ("minimize", "maximize")
    assert objective["objectiveMetricName"] not in objective["additionalMetricNames"]
    assert {item["value"] for item in objective["metricStrategies"]} <= {"min", "max", "latest"}
    assert max(spec["parallelTrialCount"], spec["maxFailedTrialCount"]) <= spec["maxTrialCount"]
    assert spec["algorithm"]["algorithmName"] == "bayesianoptimization"
    assert settings(spec["algorithm"]).keys() <= {"base_estimator", "n_initial_points", "acq_func", "random_state"}
    assert settings(spec["earlyStopping"]).keys() <= {"min_trials_required", "start_step"}
    declared = {item["name"] for item in template["trialParameters"]}
    assert declared == set(re.findall(r"\$\{trialParameters\.(\w+)\}", json.dumps(template["trialSpec"])))
    assert {item["reference"] for item in template["trialParameters"]} == {p["name"] for p in spec["parameters"]}
    assert "metadata" not in template["trialSpec"]
    assert template["retain"], "a stopped trial's Job would go before its loss is read, and the search would hang"
    assert template["trialSpec"]["spec"]["template"]["spec"]["securityContext"]["runAsUser"], "the collector's user"
    (container,) = template["trialSpec"]["spec"]["template"]["spec"]["containers"]
    assert container["name"] == template["primaryContainerName"]
    for word in job_at(spec, [0.5] * len(declared))[1]["spec"]["template"]["spec"]["containers"][0]["command"]:
        assert re.fullmatch(r"[\w./=+-]+", word), "the command is joined without quotes"


def lost_in_round_trip(sent, returned, path=""):
    """The fields of a Job that Go's types drop or rewrite. Katib refuses any, except among the resources."""
    if isinstance(sent, dict) and isinstance(returned, dict):
        pairs = [(f"{path}/{key}", value, returned.get(key)) for key, value in sent.items() if key != "resources"]
    elif isinstance(sent, list) and isinstance(returned, list):
        pairs = [(f"{path}/{index}", *pair) for index, pair in enumerate(zip(sent, returned, strict=True))]
    else:
        return [] if sent == returned else [path]
    return [
        lost
        for where, sent_value, returned_value in pairs
        for lost in lost_in_round_trip(sent_value, returned_value, where)
    ]


def settings(algorithm):
    assert all(isinstance(item["value"], str) for item in algorithm["algorithmSettings"])
    return {item["name"]: item["value"] for item in algorithm["algorithmSettings"]}


def drawn(parameter, quantile):
    """What the sampler gives at a quantile: reals on a log scale, whatever the distribution says."""
    space = parameter["feasibleSpace"]
    if parameter["parameterType"] == "categorical":
        return space["list"][int(quantile * len(space["list"]))]
    if parameter["parameterType"] == "int":
        return str(int(space["min"]) + int(quantile * (int(space["max"]) - int(space["min"]) + 1)))
    low, high = math.log(float(space["min"])), math.log(float(space["max"]))
    return repr(math.exp(low + quantile * (high - low)))


def job_at(spec, quantiles):
    """A point of the space, and the Job that Katib would make for it."""
    point = {
        parameter["name"]: drawn(parameter, quantile)
        for parameter, quantile in zip(spec["parameters"], quantiles, strict=True)
    }
    text = json.dumps(spec["trialTemplate"]["trialSpec"])
    return point, json.loads(re.sub(r"\$\{trialParameters\.(\w+)\}", lambda match: point[match[1]], text))
