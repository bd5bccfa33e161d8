"""The entry point of each worker that torchrun starts, in a train step's pod or in a TrainJob.

ONCOFLOW_STORE=... torchrun -m oncoflow.components.training_worker JOB_KEY SEARCH_KEY
"""

import logging
import os
import sys

from oncoflow.audit import runs
from oncoflow.backends.kubeflow.environment import adopt_pod_settings
from oncoflow.errors import OncoflowError, Unavailable, user_errors
from oncoflow.steps.training import train_member
from oncoflow.store import open_store
from oncoflow.training.distributed import process_group


def main(job_key: str, search_key: str) -> None:
    """Train a member with the other workers. An error that a restart cannot mend is recorded for the waiting step."""
    adopt_pod_settings()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("oncoflow").setLevel(logging.INFO)
    store = None
    try:
        with user_errors():
            store = open_store(os.environ["ONCOFLOW_STORE"])
            with process_group():
                train_member(store, job_key, search_key)
    except OncoflowError as error:
        if store and not isinstance(error, Unavailable):
            runs.record_error(store, str(error), search_key)
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
