"""The process of a shadow model, which sees copies of live requests. BUNDLE is the exported model's folder.

    python -m oncoflow.serving.shadow_worker BUNDLE

Each image on its standard input follows a line with its length, and is answered by a line of JSON.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from oncoflow.errors import OncoflowError, user_errors


def yield_to_everything() -> None:
    """Take only idle time, and be the first to go if memory runs out. Threads that start later inherit this."""
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            Path("/proc/self/oom_score_adj").write_text("1000")


def answer_images(bundle: str) -> None:
    """Predict until the input ends."""
    from oncoflow.bundle.model import BundleModel
    from oncoflow.images.decode import decode
    from oncoflow.images.errors import UnreadableImage

    model = BundleModel(Path(bundle))
    for length in iter(sys.stdin.buffer.readline, b""):
        try:
            prediction = model.predict(decode(sys.stdin.buffer.read(int(length))))
        except UnreadableImage as error:
            prediction = model.refuse(str(error))
        print(json.dumps(prediction.model_dump(mode="json") | {"signals": prediction.signals}), flush=True)


if __name__ == "__main__":
    yield_to_everything()
    try:
        with user_errors(), suppress(BrokenPipeError):
            answer_images(*sys.argv[1:])
    except OncoflowError as error:
        sys.exit(f"The shadow model has failed: {error}")
