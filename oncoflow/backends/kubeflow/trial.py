"""The entry point of a Katib trial's Job.

    ONCOFLOW_STORE=... python -m oncoflow.backends.kubeflow.trial JOB_KEY learning_rate=0.001 dropout=0.3

It prints `<time> loss=<validation log loss>` after each epoch, as Katib's collector expects. With `--katib`, the values
are a point in the coordinates that Katib searches.
"""

import math
import os
import sys
import time
from datetime import UTC, datetime
from functools import partial

from pydantic import ValidationError

from oncoflow.artifacts.job import TrainingJob
from oncoflow.audit import runs
from oncoflow.backends.kubeflow import search_space
from oncoflow.backends.kubeflow.environment import adopt_pod_settings
from oncoflow.backends.kubeflow.search_space import DIVERGED, METRIC
from oncoflow.data.dataset.preprocessing import open_dataset
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.store import open_store
from oncoflow.training.errors import Diverged
from oncoflow.tuning.trial import run_trial

_COLLECTOR_SECONDS = 3


def main(arguments: list[str]) -> None:
    """Run the trial that the command line describes."""
    if not arguments or "ONCOFLOW_STORE" not in os.environ:
        sys.exit(__doc__)
    adopt_pod_settings()
    job_key, is_katib, store = arguments[0], "--katib" in arguments, None
    try:
        with user_errors():
            store = open_store(os.environ["ONCOFLOW_STORE"])
            job = TrainingJob.get(store, job_key)
            assignments = dict(argument.partition("=")[::2] for argument in arguments[1:] if argument != "--katib")
            values = search_space.from_katib_assignments(job.recipe, assignments) if is_katib else assignments
            images = open_dataset(store, job.dataset)
            try:
                run_trial(job, images, store, values, partial(_print_metric, METRIC))
            except Diverged:
                # Katib learns nothing from a failed trial, and would suggest its values again. So a trial that
                # diverges reports three times the loss of a random guess, and the search avoids it.
                _print_metric(DIVERGED, 1)
                _print_metric(METRIC, 3 * math.log(images.classes))
                runs.record_error(store, "Training diverged. Lower the range of the learning_rate.", job_key)
    except (OncoflowError, ValidationError) as error:
        if store:
            runs.record_error(store, str(error), job_key)
        sys.exit(str(error))
    if is_katib:
        time.sleep(_COLLECTOR_SECONDS)  # Katib's collector crashes if a trial that it means to stop has already ended.


def _print_metric(name: str, value: float) -> None:
    """Print a metric after a timestamp. Katib finds the latest value by that timestamp, to the microsecond."""
    print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {name}={value:.6f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
