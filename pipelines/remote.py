"""Runs and schedules pipelines on a Kubeflow Pipelines server that the user names."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kfp_server_api as api
import urllib3
import yaml

from oncoflow.errors import OncoflowError
from oncoflow.pipelines.definition import write_yaml
from oncoflow.study.cluster import Cluster

TOKEN_VARIABLE = "ONCOFLOW_KFP_TOKEN"
TOKEN_FILE_VARIABLE = "KF_PIPELINES_SA_TOKEN_PATH"

_EXPERIMENT = "oncoflow"
_POLL_SECONDS = 2
_PATIENCE_SECONDS = 300
_PLUMBING = re.compile(r"-driver$|^(root|executor|oncoflow-|for-loop|iteration-item|candidates|classes|cases)|\(\d")
_TIMEOUT = {"_request_timeout": (10, 60)}


class Unreachable(OncoflowError):
    """KFP does not answer, which may pass."""


class Kubeflow:
    """One KFP server. It uses KFP's generated client: `kfp.Client` also reads ambient settings and credentials."""

    def __init__(self, host: str, cluster: Cluster) -> None:
        if urlsplit(host).scheme not in ("http", "https"):
            raise OncoflowError("--host must be KFP's address, such as https://kubeflow.example.org/pipeline.")
        self.host, self._cluster = host.rstrip("/"), cluster
        settings = api.Configuration(host=self.host)
        settings.ssl_ca_cert = os.environ.get("REQUESTS_CA_BUNDLE")
        settings.retries = urllib3.Retry(2, backoff_factor=0.3, redirect=False)
        if _token():
            settings.api_key, settings.api_key_prefix = {"authorization": _token()}, {"authorization": "Bearer"}
            settings.refresh_api_key_hook = lambda found: found.api_key.update(authorization=_token())
        client = api.ApiClient(settings)
        self._runs, self._schedules = api.RunServiceApi(client), api.RecurringRunServiceApi(client)
        self._experiments = api.ExperimentServiceApi(client)
        with self._explained():
            health = api.HealthzServiceApi(client).healthz_service_get_healthz(**_TIMEOUT)
        # A standalone server refuses a namespace, and a multi-user one needs it.
        self._namespace = {"namespace": cluster.namespace} if health.multi_user else {}

    def submit(self, pipeline: Any) -> str:
        """Start a run, and return its id."""
        run = api.V2beta1Run(**self._job(pipeline))
        with self._explained():
            return self._runs.run_service_create_run(run=run, **_TIMEOUT).run_id

    def link(self, run: str) -> str:
        """A run's page in the Kubeflow UI."""
        return f"{self.host}/#/runs/details/{run}"

    def follow(self, run: str, tell: Callable[[str], None]) -> str:
        """Tell of each task's changes until the run ends. Returns what went wrong, or an empty string."""
        told: dict[str, str] = {}
        answered = time.monotonic()
        while True:
            try:
                with self._explained():
                    found = self._runs.run_service_get_run(run_id=run, **_TIMEOUT)
                answered = time.monotonic()
            except Unreachable:
                if time.monotonic() - answered > _PATIENCE_SECONDS:
                    raise
                time.sleep(_POLL_SECONDS)
                continue
            tasks = (found.run_details and found.run_details.task_details) or []
            # Each task has a driver, and Argo adds nodes of its own.
            tasks = [task for task in tasks if task.state and not _PLUMBING.search(task.display_name or "root")]
            for task in tasks:
                if told.get(task.task_id) != task.state:
                    told[task.task_id] = task.state
                    tell(f"{task.display_name.replace('-', ' ').capitalize()}: {task.state.lower()}")
            if found.state in ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED"):
                failed = [task.display_name for task in tasks if task.state == "FAILED"]
                where = f" in {', '.join(dict.fromkeys(failed))}" if failed else ""
                said = f" ({found.error.message})" if found.error and found.error.message else ""
                return "" if found.state == "SUCCEEDED" else f"The run {found.state.lower()}{where}{said}."
            time.sleep(_POLL_SECONDS)

    def schedule(self, pipeline: Any, cron: str) -> str:
        """Create a recurring run that never overlaps itself, stop any earlier one of its name, and return its id."""
        earlier = [found for found in self.schedules() if found.display_name == pipeline.name]
        trigger = api.V2beta1Trigger(cron_schedule=api.V2beta1CronSchedule(cron=cron))
        wanted = api.V2beta1RecurringRun(
            **self._job(pipeline), trigger=trigger, mode="ENABLE", max_concurrency="1", no_catchup=True
        )
        with self._explained():
            made = self._schedules.recurring_run_service_create_recurring_run(recurring_run=wanted, **_TIMEOUT)
        for found in earlier:
            self.stop(found.recurring_run_id)
        return made.recurring_run_id

    def schedules(self) -> list[Any]:
        """oncoflow's recurring runs that are switched on."""
        found: list[Any] = []
        page = {"page_token": ""}
        while True:
            with self._explained():
                reply = self._schedules.recurring_run_service_list_recurring_runs(
                    **self._namespace, **page, page_size=100, **_TIMEOUT
                )
            found += reply.recurring_runs or []
            if not reply.next_page_token:
                return [
                    item for item in found if item.display_name.startswith("oncoflow-") and item.status == "ENABLED"
                ]
            page = {"page_token": reply.next_page_token}

    def stop(self, schedule: str) -> None:
        """Switch a recurring run off. Its past runs stay."""
        with self._explained():
            self._schedules.recurring_run_service_disable_recurring_run(recurring_run_id=schedule, **_TIMEOUT)

    def _job(self, pipeline: Any) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            write_yaml(pipeline, path := Path(folder, "pipeline.yaml"))
            spec, platform = yaml.safe_load_all(path.read_bytes())
        return {
            "display_name": pipeline.name,
            "experiment_id": self._experiment(),
            "pipeline_spec": {"pipeline_spec": spec, "platform_spec": platform},
            "runtime_config": api.V2beta1RuntimeConfig(parameters={}),
            "service_account": self._cluster.service_account,
        }

    def _experiment(self) -> str:
        named = json.dumps({"predicates": [{"operation": 1, "key": "display_name", "stringValue": _EXPERIMENT}]})
        with self._explained():
            found = self._experiments.experiment_service_list_experiments(filter=named, **self._namespace, **_TIMEOUT)
            if found.experiments:
                return found.experiments[0].experiment_id
            wanted = api.V2beta1Experiment(display_name=_EXPERIMENT, **self._namespace)
            return self._experiments.experiment_service_create_experiment(experiment=wanted, **_TIMEOUT).experiment_id

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError:
            raise Unreachable(
                f"No Kubeflow Pipelines server answers at {self.host}. Check --host, and any port forward."
            ) from None
        except api.ApiException as error:
            try:
                said = json.loads(error.body)["message"][:600].rstrip(".")
            except (ValueError, KeyError, TypeError):
                said = f"HTTP {error.status}"
            remedy = "Check --host: behind Kubeflow's gateway it ends in /pipeline."
            if error.status in (302, 303, 401, 403):
                remedy = f"Set {TOKEN_VARIABLE} to a valid token, and cluster.namespace to your profile."
            elif error.status in (400, 409, 500):
                remedy = "`oncoflow doctor` checks the cluster."
            kind = Unreachable if error.status in (0, 502, 503, 504) else OncoflowError
            raise kind(f"Kubeflow Pipelines refused a request ({said}). {remedy}") from None


def _token() -> str:
    """A projected token is renewed on disk, so it is read for each request."""
    file = os.environ.get(TOKEN_FILE_VARIABLE)
    return (os.environ.get(TOKEN_VARIABLE) or (Path(file).read_text() if file else "")).strip()
