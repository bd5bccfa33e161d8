"""The process of a shadow model. It reads images from its standard input, and only logs its predictions.

python -m oncoflow.serving.shadow_worker STORE DIGEST
"""

import json
import os
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from oncoflow.errors import OncoflowError, user_errors


def yield_to_everything() -> None:
    """Take only idle time, and be the first to go if memory runs out. Threads that start later inherit this."""
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            Path("/proc/self/oom_score_adj").write_text("1000")


def shadow(address: str, digest: str) -> None:
    """Predict from each image, which follows a line of JSON with its prediction's id and its length."""
    from oncoflow.audit.predictions import Caller
    from oncoflow.audit.shadow import SUFFIX, ShadowPrediction
    from oncoflow.audit.streams import StreamWriter
    from oncoflow.bundle.model import BundleModel
    from oncoflow.images.decode import decode
    from oncoflow.images.errors import UnreadableImage
    from oncoflow.store import open_store

    store = open_store(address)
    model = BundleModel(store.folder(f"bundles/{digest}"), throughput=True)
    writer = StreamWriter(store, model.manifest.name + SUFFIX, "The shadow's prediction could not be recorded.")
    try:
        for header in iter(sys.stdin.buffer.readline, b""):
            prediction_id, length = json.loads(header)
            if len(data := sys.stdin.buffer.read(length)) < length:
                return
            try:
                prediction = model.predict(decode(data))
            except UnreadableImage as error:
                prediction = model.refuse(str(error))
            fields = {"time": datetime.now(UTC), "caller": Caller(), "verb": "predict", "model": digest, "image": ""}
            writer.write([ShadowPrediction.model_validate(vars(prediction) | fields | {"shadows": prediction_id})])
    finally:
        writer.anchor()


if __name__ == "__main__":
    yield_to_everything()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with user_errors():
            shadow(*sys.argv[1:])
    except OncoflowError as error:
        sys.exit(f"The shadow model has failed: {error}")
