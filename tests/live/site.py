"""A real install, as its public APIs show it, and a study of the suite's own in it."""

import json
import os
import secrets
import subprocess
import time
from collections import namedtuple
from pathlib import Path

import yaml
from kubernetes import client, config

from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.kube import EXPERIMENTS, INFERENCE_SERVICES, JOBS, PODS, Kube
from oncoflow.backends.kubeflow.model_registry import TOKEN_KEY
from oncoflow.backends.kubeflow.settings import with_container_images
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.pipelines.kfp_server import name_filter
from oncoflow.pipelines.remote import ENDED, PipelinesClient
from oncoflow.registry import Registry
from oncoflow.store import open_store
from oncoflow.store.bucket import Bucket
from oncoflow.study.load import load_study
from tests.support import command_line

HERE = Path(__file__).parent
RUN_SECONDS = 3600

Reply = namedtuple("Reply", "verb status version id")


def until(condition, what, seconds=RUN_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(1)
    return result


class Command:
    """An oncoflow command that runs while the test goes on."""

    def __init__(self, arguments, folder, environment):
        self._log = folder / f"{arguments[0]}-{secrets.token_hex(3)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command_line(*arguments, fresh=True), stdout=log, stderr=log, cwd=folder, env=environment
            )

    @property
    def run(self):
        """The id of the KFP run that it submitted."""

        def printed():
            has_ended, (_, found, rest) = self.process.poll() is not None, self._log.read_text().partition("/details/")
            assert found or not has_ended, self._log.read_text()
            return rest[:36]

        return until(printed, "a run to be submitted")

    def output(self, succeeds=True):
        self.process.wait(RUN_SECONDS)
        said = self._log.read_text()
        assert (self.process.returncode == 0) == succeeds and "Traceback" not in said, said
        return said


class Site:
    def __init__(self, kubeconfig, context, host, changes, folder):
        self.context, self.host, self.folder, self.changes = context, host, folder, changes
        self.name = f"check-{secrets.token_hex(3)}"
        # The one place in the real store that both bucket policies cover and that may be deleted from.
        self._parent, self._key = open_store(os.environ["ONCOFLOW_STORE"]), f"acceptance/{self.name}"
        self.store = open_store(f"{self._parent.address.rstrip('/')}/work/{self._key}")
        self.registry = Registry(self.store, self.name)
        self._environment = os.environ | {"KUBECONFIG": kubeconfig, "ONCOFLOW_STORE": self.store.address}
        study = yaml.safe_load((HERE / "study.yaml").read_text())
        study |= {"name": self.name, "data": {"source": f"{self.store.address}/inputs/scans"}}
        (folder / "study.yaml").write_text(yaml.safe_dump(study))
        self.study = with_container_images(load_study(str(folder / "study.yaml"), overrides=changes))
        self.cluster = self.study.cluster
        self.kube = Kube.from_context(context, kubeconfig)
        self._core = client.CoreV1Api(config.new_client_from_config(kubeconfig, context, persist_config=False))
        self.kubeflow = PipelinesClient(host, self.cluster, self.name)
        self.server, self._commands = self.kubeflow.server, []

    def prepare(self):
        write_phantoms(self.folder / "scans", 140)
        self.upload(*(self.folder / "scans").rglob("*.png"))
        self.start("weights", "study.yaml").output()  # The pods may have no internet.

    def upload(self, *paths):
        bucket = Bucket(f"{self.store.address}/inputs")
        for path in paths:
            bucket.upload(path.relative_to(self.folder).as_posix(), path)

    def start(self, *arguments):
        self._commands.append(Command(arguments, self.folder, self._environment))
        return self._commands[-1]

    def submit(self, *arguments, changes=()):
        """Start a command that takes --host and --set."""
        return self.start(*arguments, "--host", self.host, *(f"--set={change}" for change in (*self.changes, *changes)))

    def decide(self, *arguments, reason="An acceptance test"):
        return self.start(*arguments, "--host", self.host, "--by", "acceptance-suite", "--reason", reason)

    def runs(self):
        """The suite's runs, oldest first."""
        found = [
            self._listed(self.server.runs.run_service_list_runs, "runs", experiment_id=e) for e in self._experiments()
        ]
        return sorted((run for runs in found for run in runs), key=lambda run: run.created_at)

    def state(self, run):
        return self.server.call(self.server.runs.run_service_get_run, run_id=run).state

    def ending(self, run):
        return until(lambda: (state := self.state(run)) in ENDED and state, "a run to end")

    def during(self, run, condition, what):
        """Wait for something that must happen before a run ends."""

        def happened():
            has_ended, result = self.state(run) in ENDED, condition()
            assert result or not has_ended, f"The run ended before {what}: {self.kubeflow.link(run)}"
            return result

        return until(happened, what)

    def cancel(self, run):
        self.server.call(self.server.runs.run_service_terminate_run, run_id=run)

    def made_by(self, run, kind):
        namespace = self.cluster.serving.namespace if kind == INFERENCE_SERVICES else self.cluster.namespace
        return self.kube.find(kind, namespace, f"{pods.RUN_LABEL}={run}")

    def steps(self, run, component=""):
        """The pods that ran a run's steps, or those of one component. A step that KFP reused has none."""
        found = self.kube.find(PODS, self.cluster.namespace, f"pipeline/runid={run},app.kubernetes.io/part-of=oncoflow")
        return [pod for pod in found if component in ("", component_of(pod))]

    def log(self, pod, container="main"):
        place = pod["metadata"]["name"], pod["metadata"]["namespace"]
        return self._core.read_namespaced_pod_log(*place, container=container, _preload_content=False).data.decode()

    def start_caller(self):
        """A pod that calls the live model through its Service. Returns a function that gives its replies so far."""
        live = self.kube.get(INFERENCE_SERVICES, self.cluster.serving.namespace, self.name)
        url = f"{live['status']['address']['url']}/v1/models/{self.name}"
        pod = self._run_script("caller", [url], ("Running", "Failed"))
        return lambda: [Reply(*line.split(" ", 3)) for line in self.log(pod).splitlines()]

    def model_registry(self, action):
        """Model Registry's answer. It is asked from a pod, since the study gives its address inside the cluster."""
        pod = self._run_script(
            "model_registry", [self.cluster.model_registry, self.name, action], ("Succeeded", "Failed")
        )
        return json.loads(self.log(pod))

    def _run_script(self, script, arguments, phases):
        command = ["python", "-c", (HERE / f"{script}.py").read_text(), *arguments]
        container = pods.container("main", self.cluster.images.components, command, pods.SMALL, {}, [pods.TOKEN_KEY])
        token = {"name": pods.SECRET, "key": TOKEN_KEY, "optional": True}
        container["env"].append({"name": TOKEN_KEY, "valueFrom": {"secretKeyRef": token}})
        pod = pods.job_template(self.cluster, self.cluster.steps.release, self.name, container)
        pod["metadata"]["generateName"], pod["spec"]["activeDeadlineSeconds"] = f"{self.name}-", 3 * RUN_SECONDS
        pod = self.kube.create(PODS, self.cluster.namespace, {"apiVersion": "v1", "kind": "Pod", **pod})
        place = PODS, self.cluster.namespace, pod["metadata"]["name"]
        until(lambda: self.kube.get(*place)["status"]["phase"] in phases, f"the pod of {script}.py", 900)
        return pod

    def clean_up(self):
        server, runs, serving = self.server, self.cluster.namespace, self.cluster.serving.namespace
        for command in self._commands:
            command.process.kill()
        for experiment in self._experiments():
            schedules = server.schedules.recurring_run_service_list_recurring_runs
            for found in self._listed(schedules, "recurring_runs", experiment_id=experiment):
                delete = server.schedules.recurring_run_service_delete_recurring_run
                server.call(delete, recurring_run_id=found.recurring_run_id)
        made = [run.run_id for run in self.runs()]
        for run in made:
            server.call(server.runs.run_service_delete_run, run_id=run)
        # A deleted run's cleanup Job still reads the store, and may put the live service back.
        until(lambda: not any(self.made_by(run, JOBS) for run in made), "the runs' cleanup Jobs", 600)
        for found in (found for run in made for found in self.made_by(run, EXPERIMENTS)):
            self.kube.delete(EXPERIMENTS, runs, found["metadata"]["name"])
        if self.cluster.model_registry and self.registry.versions():
            self.model_registry("archive")  # It has no way to delete.
        for pod in self.kube.find(PODS, runs, f"app.kubernetes.io/component={self.name}"):
            self.kube.delete(PODS, runs, pod["metadata"]["name"])
        self.kube.delete(INFERENCE_SERVICES, serving, self.name)
        for pipeline in self.pipelines():
            server.call(
                server.pipelines.pipeline_service_delete_pipeline, pipeline_id=pipeline.pipeline_id, cascade=True
            )
        for experiment in self._experiments():
            server.call(server.experiments.experiment_service_delete_experiment, experiment_id=experiment)
        served = f"serving.kserve.io/inferenceservice={self.name}"
        until(lambda: not self.kube.find(PODS, serving, served), "the served pods to stop", 600)
        self._parent.discard(self._key)

    def pipelines(self):
        found = self._listed(self.server.pipelines.pipeline_service_list_pipelines, "pipelines")
        return [pipeline for pipeline in found if pipeline.display_name.startswith(f"oncoflow-{self.name}")]

    def _experiments(self):
        list_them = self.server.experiments.experiment_service_list_experiments
        return [
            found.experiment_id
            for found in self._listed(list_them, "experiments", filter=name_filter(f"oncoflow-{self.name}"))
        ]

    def _listed(self, method, field, **arguments):
        return list(self.server.listed(method, field, **arguments, **self.server.scope))


def component_of(pod):
    (arguments,) = (found.get("args", []) for found in pod["spec"]["containers"] if found["name"] == "main")
    return arguments[arguments.index("--function_to_execute") + 1]
