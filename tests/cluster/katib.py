"""Stands in for Katib's controller and metrics collector. Trials run one at a time, at scripted points."""

import re
import statistics
import threading
import time

import psutil

from oncoflow.cluster.kube import EXPERIMENTS, PODS, TRIALS, Kind
from tests.cluster.kubelet import podman
from tests.platform import katib_rules

JOBS = Kind("batch", "v1", "jobs")
_METRIC = re.compile(r"([\w|-]+)\s*=\s*([+-]?\d*(?:\.\d+)?(?:[Ee][+-]?\d+)?)")


def condition(kind, message=""):
    return {"conditions": [{"type": kind, "status": "True", "message": message}]}


class Katib:
    def __init__(self, plane, kubelet):
        self._plane, self._kubelet = plane, kubelet
        self.experiments, self.quantiles = {}, [0.5]

    def tick(self):
        for found in self._plane.admin.find(EXPERIMENTS, None):
            if found["metadata"]["uid"] not in self.experiments:
                self.experiments[found["metadata"]["uid"]] = found
                katib_rules.validate(found)
                threading.Thread(target=self._run, args=(found,), daemon=True).start()

    def _run(self, experiment):
        name, namespace, spec = experiment["metadata"]["name"], experiment["metadata"]["namespace"], experiment["spec"]
        rule = {key: int(value) for key, value in katib_rules.settings(spec["earlyStopping"]).items()}
        averages, failures = [], 0
        for number in range(spec["maxTrialCount"]):
            limit = statistics.mean(averages) if len(averages) >= rule["min_trials_required"] else None
            ending, losses = self._trial(experiment, number, limit, rule["start_step"])
            if ending is None:
                return
            if ending == "Succeeded":
                averages.append(statistics.mean(losses[: rule["start_step"]]))
            failures += ending == "Failed"
            if failures >= spec["maxFailedTrialCount"]:
                return self._plane.set_status(EXPERIMENTS, namespace, name, condition("Failed"))
        self._plane.set_status(EXPERIMENTS, namespace, name, condition("Succeeded"))

    def _trial(self, experiment, number, limit, start_step):
        admin, owner, namespace = self._plane.admin, experiment["metadata"]["name"], experiment["metadata"]["namespace"]
        name, spec = f"{owner}-{number}", experiment["spec"]
        point, job = katib_rules.job_at(spec, [self.quantiles[number % len(self.quantiles)]] * len(spec["parameters"]))
        metadata = {"name": name, "labels": {"katib.kubeflow.org/experiment": owner}}
        trial = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Trial", "metadata": metadata}
        assignments = [{"name": key, "value": value} for key, value in point.items()]
        admin.create(TRIALS, namespace, trial | {"spec": {"parameterAssignments": assignments}})
        pod = admin.create(JOBS, namespace, job | {"metadata": metadata})["spec"]["template"]
        container = pod["spec"]["containers"][0]
        container["command"] = ["sh", "-c", " ".join(container["command"]) + " 1>/var/log/katib/log 2>&1 && echo done"]
        container["volumeMounts"].append({"name": "metrics", "mountPath": "/var/log/katib"})
        pod["spec"]["volumes"].append({"name": "metrics", "emptyDir": {}})
        pod["metadata"]["name"] = name
        admin.create(PODS, namespace, pod | {"apiVersion": "v1", "kind": "Pod"})
        log, stopped, phase = self._kubelet.volume(name, "metrics") / "log", False, ""
        while phase not in ("Succeeded", "Failed"):
            time.sleep(0.1)
            if not admin.get(EXPERIMENTS, namespace, owner):
                admin.delete(PODS, namespace, name)
                return None, []
            phase = admin.get(PODS, namespace, name)["status"]["phase"]
            printed = _METRIC.findall(log.read_text()) if log.exists() else []
            losses = [float(value) for key, value in printed if key == spec["objective"]["objectiveMetricName"]]
            if limit and not stopped and len(losses) >= start_step and min(losses[:start_step]) > limit:
                shell = podman("inspect", "--format", "{{.State.Pid}}", f"{name}-{container['name']}").stdout
                (child,) = psutil.Process(int(shell)).children()
                child.terminate()
                stopped = True
        ending = "EarlyStopped" if stopped else phase
        names = [spec["objective"]["objectiveMetricName"], *spec["objective"]["additionalMetricNames"]]
        observed = [{"name": key, "latest": dict(printed).get(key, "unavailable")} for key in names]
        status = condition(ending, "Job has reached the specified backoff limit") | {
            "observation": {"metrics": observed}
        }
        self._plane.set_status(TRIALS, namespace, name, status)
        return ending, losses
