"""Stands in for KFP's driver and launcher: walks a compiled pipeline and runs each task as a Pod.

Artifacts travel through MinIO. As on a cluster, a cache key holds the ids of input artifacts, not their content.
"""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter

from oncoflow.cluster.kube import PODS
from oncoflow.digests import digest

BUCKET = "mlpipeline"
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class TaskFailed(Exception):
    pass


class Launcher:
    def __init__(self, plane, kubelet, minio):
        self.plane, self.kubelet, self.minio = plane, kubelet, minio
        self.cache, self.executed, self.artifacts = {}, [], []
        self.before_task = lambda name: None

    def __call__(self, run, body, namespace):
        spec = body["pipeline_spec"]["pipeline_spec"]
        defaults = {name: p["defaultValue"] for name, p in spec["root"]["inputDefinitions"]["parameters"].items()}
        try:
            _Run(self, run, body, namespace).dag(spec["root"]["dag"], defaults)
            run["state"] = "SUCCEEDED"
        except TaskFailed:
            run["state"] = "FAILED"
        except Exception as error:
            run |= {"state": "FAILED", "error": {"message": f"The stand-in broke: {error!r}"}}


class _Run:
    def __init__(self, launcher, run, body, namespace):
        self._launcher, self._run, self._namespace, self._account = launcher, run, namespace, body["service_account"]
        self._spec = body["pipeline_spec"]["pipeline_spec"]
        self._platform = body["pipeline_spec"]["platform_spec"]["platforms"]["kubernetes"]["deploymentSpec"]

    def dag(self, dag, given):
        """Parameters and artifacts alike are held by name. An artifact is a list, as in the executor's input."""
        outputs, tasks = {}, dag["tasks"]

        def value(source):
            if produced := source.get("taskOutputParameter") or source.get("taskOutputArtifact"):
                return outputs[produced["producerTask"]][
                    produced.get("outputParameterKey") or produced["outputArtifactKey"]
                ]
            if "runtimeValue" in source:
                return source["runtimeValue"]["constant"]
            return given[source.get("componentInputParameter") or source["componentInputArtifact"]]

        for name in TopologicalSorter({n: task.get("dependentTasks", []) for n, task in tasks.items()}).static_order():
            task, component = tasks[name], self._spec["components"][tasks[name]["componentRef"]["name"]]
            parameters, artifacts = (
                {key: value(source) for key, source in task["inputs"].get(kind, {}).items()}
                for kind in ("parameters", "artifacts")
            )
            if "parameterIterator" in task:
                outputs[name] = self._loop(task["parameterIterator"], component["dag"], parameters | artifacts)
            else:
                outputs[name] = self._task(name, task, component, parameters, artifacts)
        selectors = {
            key: out["artifactSelectors"][0] for key, out in dag.get("outputs", {}).get("artifacts", {}).items()
        }
        return {key: outputs[at["producerSubtask"]][at["outputArtifactKey"]] for key, at in selectors.items()}

    def _loop(self, loop, dag, given):
        with ThreadPoolExecutor() as pool:
            source = loop["items"]
            items = json.loads(source["raw"]) if "raw" in source else given[source["inputParameter"]]
            turns = list(pool.map(lambda item: self.dag(dag, given | {loop["itemInput"]: item}), items))
        return {key: [artifact for turn in turns for artifact in turn[key]] for key in turns[0]}

    def _task(self, name, task, component, parameters, artifacts):
        container = self._spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
        ids = {key: [artifact["name"] for artifact in found] for key, found in artifacts.items()}
        key, cache = digest(container["image"], container["command"], parameters, ids), self._launcher.cache
        detail = {"task_id": uuid.uuid4().hex, "display_name": name, "state": "RUNNING"}
        self._run["run_details"]["task_details"].append(detail)
        if not (task.get("cachingOptions", {}).get("enableCache") and key in cache):
            for _ in range(1 + task.get("retryPolicy", {}).get("maxRetryCount", 0)):
                self._launcher.before_task(name)
                self._launcher.executed.append(name)
                if (outputs := self._launch(name, component, container, parameters, artifacts)) is not None:
                    break
            else:
                detail["state"] = "FAILED"
                raise TaskFailed
            cache[key] = outputs
        detail["state"] = "SUCCEEDED"
        return cache[key]

    def _launch(self, name, component, container, parameters, artifacts):
        launcher, pod = self._launcher, f"{name}-{uuid.uuid4().hex[:8]}"
        disk, scratch = launcher.kubelet.volume(pod, "minio"), launcher.kubelet.volume(pod, "oncoflow-tmp")
        for artifact in (artifact for found in artifacts.values() for artifact in found):
            launcher.minio.fget_object(BUCKET, artifact["name"], str(disk / BUCKET / artifact["name"]))
        (disk / BUCKET / pod).mkdir(parents=True)
        (disk / BUCKET / pod).chmod(0o777)
        declared = component.get("outputDefinitions", {})
        made = {
            key: {"name": f"{pod}/{key}", "uri": f"minio://{BUCKET}/{pod}/{key}", "type": found["artifactType"]}
            for key, found in declared.get("artifacts", {}).items()
        }
        executor_input = {
            "inputs": {"parameterValues": parameters, "artifacts": {k: {"artifacts": v} for k, v in artifacts.items()}},
            "outputs": {
                "parameters": {
                    key: {"outputFile": f"/tmp/kfp/outputs/{key}"} for key in declared.get("parameters", {})
                },
                "artifacts": {key: {"artifacts": [artifact]} for key, artifact in made.items()},
                "outputFile": "/tmp/kfp_outputs/output_metadata.json",
            },
        }
        admin = launcher.plane.admin
        admin.create(PODS, self._namespace, self._pod(pod, component, container, json.dumps(executor_input)))
        while (found := admin.get(PODS, self._namespace, pod)) and found["status"]["phase"] not in (
            "Succeeded",
            "Failed",
        ):
            time.sleep(0.2)
        if not found or found["status"]["phase"] == "Failed":
            return None
        written = json.loads((scratch / "kfp_outputs/output_metadata.json").read_text())
        for key, artifact in made.items():
            artifact["metadata"] = written["artifacts"][key]["artifacts"][0]["metadata"]
            (disk / BUCKET / artifact["name"]).touch()  # Metrics have no file.
            launcher.minio.fput_object(BUCKET, artifact["name"], str(disk / BUCKET / artifact["name"]))
            launcher.artifacts.append(artifact | {"text": (disk / BUCKET / artifact["name"]).read_text()})
        return written.get("parameterValues", {}) | {key: [artifact] for key, artifact in made.items()}

    def _pod(self, name, component, container, executor_input):
        platform, amounts = self._platform["executors"][component["executorLabel"]], container["resources"]
        secrets = [
            (pair["envVar"], {"name": secret["secretName"], "key": pair["secretKey"], "optional": secret["optional"]})
            for secret in platform["secretAsEnv"]
            for pair in secret["keyToEnv"]
        ]
        mounts = {"minio": "/minio"} | {item["volumeName"]: item["mountPath"] for item in platform["emptyDirMounts"]}
        user = {key: int(platform["securityContext"][key]) for key in ("runAsUser", "runAsGroup")}
        main = {
            "name": "main",
            "image": container["image"],
            "command": container["command"],
            "args": [executor_input if argument == "{{$}}" else argument for argument in container["args"]],
            "env": container["env"]
            + [{"name": variable, "valueFrom": {"secretKeyRef": source}} for variable, source in secrets]
            + [
                {"name": item["name"], "valueFrom": {"fieldRef": {"fieldPath": item["fieldPath"]}}}
                for item in platform["fieldPathAsEnv"]
            ],
            "resources": {"limits": {"cpu": amounts["resourceCpuLimit"], "memory": amounts["resourceMemoryLimit"]}},
            "securityContext": _RESTRICTED | platform["securityContext"] | user,
            "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
        }
        spec = {
            "serviceAccountName": self._account,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": int(platform["activeDeadlineSeconds"]),
            "tolerations": platform.get("tolerations", []),
            "containers": [main],
            "volumes": [{"name": volume, "emptyDir": {}} for volume in mounts],
        }
        labels = platform["podMetadata"]["labels"] | {"pipeline/runid": self._run["run_id"]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}
