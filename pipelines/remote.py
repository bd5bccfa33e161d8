"""Uploads, runs and schedules pipelines on a Kubeflow Pipelines server."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kfp_server_api as api

from oncoflow.code_version import code_version
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.pipelines.definition import write_yaml
from oncoflow.pipelines.kfp_server import AlreadyExists, Server, Unauthorised, name_filter
from oncoflow.study.cluster import Cluster

ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
CANCELLED = "The run was cancelled."

_POLL_SECONDS = 2
_MAX_OUTAGE_SECONDS = 300


class PipelinesClient:
    """One KFP server. The runs of a study (a configuration) are kept in an experiment named after it."""

    def __init__(self, host: str, cluster: Cluster, study: str = "") -> None:
        self.server = Server(host, cluster.namespace)
        self._cluster, self._study = cluster, study

    def submit(self, pipeline: Any, title: str = "", parameters: Mapping[str, str] = {}) -> str:
        """Start a run, and return its id."""
        name = f"{title or pipeline.name.removeprefix('oncoflow-')}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        run = api.V2beta1Run(display_name=name, **self._run_fields(pipeline, parameters))
        return self.server.call(self.server.runs.run_service_create_run, run=run).run_id

    def link(self, run: str) -> str:
        """A run's page in the Kubeflow UI or, if --host is the bare API server, how to find it."""
        if self.server.has_ui:
            return f"{self.server.host}/#/runs/details/{run}"
        return f"/#/runs/details/{run} in the UI (kubectl port-forward --namespace kubeflow svc/ml-pipeline-ui 8080:80)"

    def follow(self, run: str, meanwhile: Callable[[], None]) -> str:
        """Wait until a run ends, calling `meanwhile` at each poll. Returns what went wrong, or an empty string."""
        while True:
            details = self._get_run(run)
            meanwhile()
            if details.state == "SUCCEEDED":
                return ""
            if details.state in ENDED:
                if {"CANCELING", "CANCELED"} & {status.state for status in details.state_history or []}:
                    return CANCELLED
                reason = f" ({details.error.message})" if details.error and details.error.message else ""
                return f"The run {details.state.lower()}{reason}."
            time.sleep(_POLL_SECONDS)

    def schedule(self, pipeline: Any, cron: str) -> str:
        """Create a recurring run that never overlaps itself, stop any earlier one of its name, and return its id."""
        earlier = [existing for existing in self.schedules() if existing.display_name == pipeline.name]
        recurring_run = api.V2beta1RecurringRun(
            display_name=pipeline.name,
            trigger=api.V2beta1Trigger(cron_schedule=api.V2beta1CronSchedule(cron=cron)),
            mode="ENABLE",
            max_concurrency="1",
            no_catchup=True,
            **self._run_fields(pipeline, {}),
        )
        created = self.server.call(
            self.server.schedules.recurring_run_service_create_recurring_run, recurring_run=recurring_run
        )
        for existing in earlier:
            self.stop(existing.recurring_run_id)
        return created.recurring_run_id

    def schedules(self) -> list[Any]:
        """oncoflow's enabled recurring runs."""
        server = self.server
        recurring_runs = server.listed(
            server.schedules.recurring_run_service_list_recurring_runs, "recurring_runs", **server.scope
        )
        return [
            item for item in recurring_runs if item.display_name.startswith("oncoflow-") and item.status == "ENABLED"
        ]

    def stop(self, schedule: str) -> None:
        """Disable a recurring run. Its past runs stay."""
        self.server.call(self.server.schedules.recurring_run_service_disable_recurring_run, recurring_run_id=schedule)

    def _get_run(self, run: str) -> Any:
        deadline = time.monotonic() + _MAX_OUTAGE_SECONDS
        while True:
            try:
                return self.server.call(self.server.runs.run_service_get_run, run_id=run)
            except (Unavailable, Unauthorised) as error:
                if isinstance(error, Unauthorised) or time.monotonic() > deadline:
                    raise OncoflowError(f"{error} The run itself goes on: {self.link(run)}") from None
                time.sleep(_POLL_SECONDS)

    def _run_fields(self, pipeline: Any, parameters: Mapping[str, str]) -> dict[str, Any]:
        # The UI shows and compares only the parameters that a run was given, not their defaults.
        defaults = {name: spec.default for name, spec in pipeline.component_spec.inputs.items() if spec.optional}
        return {
            "experiment_id": self._experiment(),
            "pipeline_version_reference": self._upload(pipeline),
            "runtime_config": api.V2beta1RuntimeConfig(parameters={**defaults, **parameters}),
            "service_account": self._cluster.service_account,
        }

    def _experiment(self) -> str:
        server, name = self.server, f"oncoflow-{self._study}"
        experiment = api.V2beta1Experiment(display_name=name, **server.scope)
        return _get_or_create(
            lambda: server.listed(
                server.experiments.experiment_service_list_experiments,
                "experiments",
                filter=name_filter(name),
                **server.scope,
            ),
            lambda: server.call(server.experiments.experiment_service_create_experiment, experiment=experiment),
        ).experiment_id

    def _upload(self, pipeline: Any) -> Any:
        """Upload a pipeline version. It is named after its code and content, so the same one is uploaded only once."""
        server, service = self.server, self.server.pipelines
        new_pipeline = api.V2beta1Pipeline(
            name=pipeline.name, display_name=pipeline.name, description=pipeline.description, **server.scope
        )
        pipeline_id = _get_or_create(
            lambda: server.listed(
                service.pipeline_service_list_pipelines, "pipelines", filter=name_filter(pipeline.name), **server.scope
            ),
            lambda: server.call(service.pipeline_service_create_pipeline, pipeline=new_pipeline),
        ).pipeline_id
        with tempfile.TemporaryDirectory() as folder:
            write_yaml(pipeline, path := Path(folder, "pipeline.yaml"))
            name = f"{pipeline.name}-{code_version()}-{file_digest(path)[:8]}"
            version = _get_or_create(
                lambda: server.listed(
                    service.pipeline_service_list_pipeline_versions,
                    "pipeline_versions",
                    pipeline_id=pipeline_id,
                    filter=name_filter(name),
                ),
                lambda: server.call(
                    server.uploads.upload_pipeline_version, uploadfile=str(path), name=name, pipelineid=pipeline_id
                ),
            )
        return api.V2beta1PipelineVersionReference(pipeline_id, version.pipeline_version_id)


def _get_or_create(find: Callable[[], Iterable[Any]], create: Callable[[], Any]) -> Any:
    """Get or create an object on the server. Another client may be creating it at the same moment."""
    with suppress(AlreadyExists):
        return next(iter(find()), None) or create()
    return next(iter(find()), None) or create()
