"""Connects to a Kubeflow Pipelines server, and follows a run there.

A study is the configuration of a run, and the store is the bucket in which its steps keep results and progress.
"""

import sys
from contextlib import suppress
from typing import Any

from oncoflow.audit import runs
from oncoflow.audit.runs import RunOutcome
from oncoflow.backends.kubeflow.settings import check_cluster_compatible, with_container_images
from oncoflow.data.sources.locations import with_encrypted_locations
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.pipelines.remote import CANCELLED, PipelinesClient
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study


def connect(study: Study, store: str, host: str) -> tuple[Study, Store, PipelinesClient]:
    """Run the client-side checks, and return the study as it is sent to the cluster, its store and the KFP client."""
    check_cluster_compatible(study, store)
    opened_store, study = open_store(store), with_container_images(study)
    opened_store.names("models")  # Any listing will do: this fails early if the store cannot be reached.
    assert study.cluster
    return with_encrypted_locations(study, opened_store), opened_store, PipelinesClient(host, study.cluster, study.name)


def run_to_end(kubeflow: PipelinesClient, pipeline: Any, store: Store) -> RunOutcome:
    """Submit a pipeline and follow it."""
    return follow(kubeflow, kubeflow.submit(pipeline), store)


def follow(kubeflow: PipelinesClient, run: str, store: Store) -> RunOutcome:
    """Follow a run to its end. If a step fails, raise an error with that step's message."""

    printed: set[str] = set()

    def print_progress() -> None:
        with suppress(Unavailable):  # The run may outlast an outage of the store.
            for name, line in runs.progress(store, run).items():
                if name not in printed:
                    printed.add(name)
                    print(line, file=sys.stderr)

    print(f"Run: {kubeflow.link(run)}", file=sys.stderr)
    try:
        failure = kubeflow.follow(run, print_progress)
    except KeyboardInterrupt:
        raise OncoflowError(f"The run goes on. To cancel it, press Terminate at {kubeflow.link(run)}") from None
    if not failure:
        return runs.outcome(store, run)
    if failure == CANCELLED:
        raise OncoflowError(failure)
    try:
        errors = runs.errors(store, run) or [
            "No step recorded a reason. One may have been evicted, run out of memory or failed to reach the store. "
            f"Its log is at {kubeflow.link(run)}"
        ]
    except OncoflowError as error:
        errors = [str(error)]
    raise OncoflowError(f"{failure} {errors[-1]}")
