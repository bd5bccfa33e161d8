"""MODEL=folder python -m benchmarks.peers.server --http_port N: a stock KServe model server. It keeps no log."""

import base64
import os
from functools import partial
from pathlib import Path

import kserve
import numpy as np
import uvicorn

from benchmarks.peers.eager import Eager


class Classifier(kserve.Model):
    def __init__(self, model):
        super().__init__(model.manifest.name)
        self.model, self.ready = model, True

    def predict(self, payload, headers=None):
        images = np.stack([self.model.prepared(data) for data in files_in(payload)])
        return {"predictions": self.model.probabilities(images).tolist()}

    def explain(self, payload, headers=None):
        overlays = (self.model.explained(data)[1] for data in files_in(payload))
        return {"explanations": [base64.b64encode(overlay).decode() for overlay in overlays]}


def on_loopback(config, *arguments, **options):
    return config(*arguments, **options | {"host": "127.0.0.1"})


def files_in(payload):
    return [base64.b64decode(instance["image"]["b64"]) for instance in payload["instances"]]


if __name__ == "__main__":
    # KServe would listen on every interface, and has no option to prevent it.
    uvicorn.Config = partial(on_loopback, uvicorn.Config)
    kserve.ModelServer(enable_grpc=False, enable_latency_logging=False).start(
        [Classifier(Eager(Path(os.environ["MODEL"])))]
    )
