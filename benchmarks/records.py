"""`oncoflow trace` in a log of a million predictions, against the same in a log of a thousand.

It works on a copy of the store's records, and logs batches of 32 predictions, the most that one request holds.
"""

import random
import shutil
import tempfile

from benchmarks.harness import row, timed
from oncoflow.audit.predictions import Caller, PredictionLog
from oncoflow.bundle.prediction import Prediction
from oncoflow.registry import find_version
from oncoflow.store import open_store


def measure(setting):
    with tempfile.TemporaryDirectory(dir=setting.scratch) as folder:
        store = open_store(shutil.copytree(setting.store, f"{folder}/store", ignore=shutil.ignore_patterns("work")))
        version, ids = find_version("busi", store), []
        prediction = Prediction(
            status="ok", label="benign", probabilities={"benign": 1}, reason="Why.", model_version=""
        )
        with PredictionLog(store, version.name, version.digest) as log:
            for size in (1000, 1_000_000):
                while 32 * len(ids) < size:
                    log.record([(prediction, log.hash_of(b"file"))] * 32, Caller(), "predict")
                    ids.append(prediction.id)
                traced = timed("oncoflow", "trace", random.Random(0).choice(ids), "--store", store.address, repeats=5)
                yield row(f"`trace`, among {size:,} predictions", traced, target="1 s")
                yield row(f"`verify`, {size:,} predictions", timed("oncoflow", "verify", "--store", store.address))
