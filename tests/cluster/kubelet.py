"""Stands in for the kubelet: runs the API's Pods as real containers, on a read-only root, and reports on them.

Containers share the machine's network, so each served pod is told its own loopback ports.
"""

import base64
import json
import os
import shutil
import subprocess
import threading
import time

import httpx

from oncoflow.cluster.kube import PODS, Kind
from tests.support import free_port

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def podman(*arguments):
    return subprocess.run(["podman", *arguments], capture_output=True, text=True)


class Kubelet:
    def __init__(self, plane, folder):
        self._plane, self._folder, self._running = plane, folder, {}
        self.ports, self.seen = {}, []
        self.unschedulable = self.out_of_memory = lambda pod: False

    def volume(self, pod_name, name):
        folder = self._folder / pod_name / name
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
        return folder

    def log(self, pod_name):
        return "".join(path.read_text() for path in (self._folder / pod_name).glob("*.log"))

    def tick(self):
        present = {pod["metadata"]["uid"]: pod for pod in self._plane.admin.find(PODS, None)}
        for uid in present.keys() - self._running.keys():
            self.seen.append(present[uid])
            self._running[uid] = gone = threading.Event()
            threading.Thread(target=self._run, args=(present[uid], gone)).start()
        for uid in self._running.keys() - present.keys():
            self._running[uid].set()

    def stop(self):
        for gone in self._running.values():
            gone.set()

    def _run(self, pod, gone):
        name, spec = pod["metadata"]["name"], pod["spec"]

        def report(**status):
            self._plane.set_status(PODS, pod["metadata"]["namespace"], name, status)

        def state(container, **value):
            known = {"image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
            return known | {"name": container["name"], "state": value}

        if self.unschedulable(pod):
            why = {"reason": "Unschedulable", "message": "0/1 nodes are available: 1 Insufficient cpu."}
            return report(conditions=[{"type": "PodScheduled", "status": "False", **why}])
        for container in spec["containers"]:
            if podman("image", "exists", container["image"]).returncode:
                waiting = {"reason": "ErrImagePull", "message": f"{container['image']} not found"}
                return report(containerStatuses=[state(container, waiting=waiting)])
        self.ports[name] = free_port()
        ports = {"ONCOFLOW_PORT": str(self.ports[name]), "ONCOFLOW_EXPLAINER_PORT": str(free_port())}
        processes = [self._start(pod, container, ports) for container in spec["containers"]]
        first, ready = spec["containers"][0], False
        while processes[0].poll() is None and not gone.wait(0.3):
            if self.out_of_memory(pod):
                podman("kill", f"{name}-{first['name']}")
            if not ready and "readinessProbe" in first:
                ready = all(self._answers(name, first[f"{kind}Probe"]) for kind in ("startup", "liveness", "readiness"))
                report(phase="Running", conditions=[{"type": "Ready", "status": str(ready)}])
        for container, process in zip(spec["containers"], processes, strict=True):
            while process.poll() is None:
                podman("stop", "--time", "20", f"{name}-{container['name']}")
                time.sleep(0.1)
        code = processes[0].returncode
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "message": self.log(name)[-500:]}
        if not gone.is_set():
            report(phase="Failed" if code else "Succeeded", containerStatuses=[state(first, terminated=ended)])

    def _answers(self, name, probe):
        try:
            return httpx.get(
                f"http://127.0.0.1:{self.ports[name]}{probe['httpGet']['path']}", trust_env=False
            ).is_success
        except httpx.TransportError:
            return False

    def _start(self, pod, container, ports):
        name, namespace, security = pod["metadata"]["name"], pod["metadata"]["namespace"], container["securityContext"]
        variables = ports | {"ONCOFLOW_HOST": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
        variables |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self._plane.port)}
        variables |= {item["name"]: value for item in container["env"] if (value := self._value(pod, item))}
        command = ["podman", "run", "--rm", "--name", f"{name}-{container['name']}", "--network=host", "--pull=never"]
        command += ["--read-only", "--read-only-tmpfs=false", "--http-proxy=false", "--passwd=false", "--cap-drop=ALL"]
        command += ["--security-opt=no-new-privileges", f"--user={security['runAsUser']}:{security['runAsGroup']}"]
        for mount in container["volumeMounts"]:
            folder = self.volume(name, mount["name"])
            if mount["mountPath"] == _ACCOUNT:
                (folder / "token").write_text(self._plane.token(namespace, pod["spec"]["serviceAccountName"]))
                shutil.copyfile(self._plane.authority, folder / "ca.crt")
            command.append(f"--volume={folder}:{mount['mountPath']}")
        command += [f"--env={variable}" for variable in variables]
        command += [f"--entrypoint={json.dumps(container['command'])}", container["image"], *container.get("args", [])]
        with (self._folder / name / f"{container['name']}.log").open("w") as log:
            return subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)

    def _value(self, pod, item):
        metadata, source = pod["metadata"], item.get("valueFrom", {})
        if wanted := source.get("secretKeyRef"):
            data = self._plane.admin.get(Kind("", "v1", "secrets"), metadata["namespace"], wanted["name"])["data"]
            return base64.b64decode(
                data.get(wanted["key"], "") if wanted.get("optional") else data[wanted["key"]]
            ).decode()
        if field := source.get("fieldRef", {}).get("fieldPath"):
            return metadata["labels"][field.split("'")[1]] if "labels" in field else metadata[field.split(".")[1]]
        return item["value"]
