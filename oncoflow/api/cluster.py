"""Connects to a Kubeflow Pipelines server, and follows a run there."""

import sys
from contextlib import suppress
from typing import Any

from oncoflow.audit import runs
from oncoflow.audit.runs import RunOutcome
from oncoflow.backends.kubeflow.settings import check_reachable, with_images
from oncoflow.data.sources.locations import with_concealed
from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.pipelines.remote import CANCELLED, Kubeflow
from oncoflow.store import Store, open_store
from oncoflow.study.schema import Study


def connect(study: Study, store: str, host: str) -> tuple[Study, Store, Kubeflow]:
    """A study as the cluster gets it, its store and its server, once all that can be checked from here is."""

    check_reachable(study, store)
    opened, study = open_store(store), with_images(study)
    opened.names("models")
    assert study.cluster
    return with_concealed(study, opened), opened, Kubeflow(host, study.cluster, study.name)


def run_to_end(kubeflow: Kubeflow, pipeline: Any, store: Store) -> RunOutcome:
    """Submit a pipeline and follow it."""
    return follow(kubeflow, kubeflow.submit(pipeline), store)


def follow(kubeflow: Kubeflow, run: str, store: Store) -> RunOutcome:
    """Follow a run to its end. A failed step's own message becomes ours."""

    told: set[str] = set()

    def tell() -> None:
        with suppress(Unavailable):  # The run may outlast an outage of the store.
            for name, line in runs.progress(store, run).items():
                if name not in told:
                    told.add(name)
                    print(line, file=sys.stderr)

    print(f"Run: {kubeflow.link(run)}", file=sys.stderr)
    try:
        failure = kubeflow.follow(run, tell)
    except KeyboardInterrupt:
        raise OncoflowError(f"The run goes on. To cancel it, press Terminate at {kubeflow.link(run)}") from None
    if not failure:
        return runs.outcome(store, run)
    if failure == CANCELLED:
        raise OncoflowError(failure)
    try:
        said = runs.errors(store, run) or [
            "No step recorded a reason. One may have been evicted, run out of memory or failed to reach the store. "
            f"Its log is at {kubeflow.link(run)}"
        ]
    except OncoflowError as error:
        said = [str(error)]
    raise OncoflowError(f"{failure} {said[-1]}")
