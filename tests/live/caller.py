"""Runs in a pod. Calls a live model until it is deleted, and prints a line for each reply."""

import io
import itertools
import os
import sys
import time
from contextlib import suppress

import httpx
import numpy as np
from PIL import Image

from oncoflow.data.sources.phantoms import draw_phantom

Image.fromarray(draw_phantom("malignant", np.random.default_rng(1))[0]).save(image := io.BytesIO(), "PNG")
headers = {"X-Oncoflow-Token": os.environ["ONCOFLOW_TOKEN"].strip()}
# The default client keeps its connection, as most callers do. Each explanation opens a new one.
with httpx.Client(headers=headers, timeout=90, trust_env=False) as client:
    # A network plugin takes a moment to admit a new pod.
    for _ in range(60):
        with suppress(httpx.TransportError):
            client.get(sys.argv[1], timeout=5)
            break
        time.sleep(1)
    for verb in itertools.cycle(["predict"] * 4 + ["explain"]):
        try:
            close = {"Connection": "close"} if verb == "explain" else {}
            reply = client.post(f"{sys.argv[1]}:{verb}", content=image.getvalue(), headers=close)
            (answers,) = reply.raise_for_status().json().values()
            print(verb, "ok", answers[0]["model_version"], answers[0]["id"], flush=True)
        except httpx.HTTPError as error:
            print(verb, "failed", type(error).__name__, str(error).partition("\n")[0], flush=True)
        time.sleep(0.4)
