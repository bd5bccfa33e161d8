"""The champion's latency at half of its capacity, with and without a shadow of the same cost.

Requests arrive at random. The two conditions alternate, so that a change in the machine's speed falls on both.
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import Cost, each_seconds, row
from benchmarks.servers import request_for, served
from oncoflow.audit.shadow import ShadowChoice, shadow_reader
from oncoflow.bundle.manifest import read_bundle, write_bundle
from oncoflow.store import open_store

ROUNDS, REQUESTS, CLIENTS = 3, 80, 8
SETTLING_SECONDS = 10


def twin_of(model, store):
    """The digest of a stored copy of a bundle."""
    manifest, _ = read_bundle(model)
    manifest.provenance["twin"] = True
    digest = write_bundle(folder := store.local / "twin", manifest, {name: model / name for name in manifest.files})
    store.publish(f"bundles/{digest}", folder)
    return digest


def latencies(predict, bodies, rate, seed):
    with ThreadPoolExecutor(CLIENTS * 2) as pool:
        calls = []
        for body, wait in zip(bodies, np.random.default_rng(seed).exponential(1 / rate, len(bodies)), strict=True):
            time.sleep(wait)
            calls.append(pool.submit(next, each_seconds(predict, [body])))
        return [call.result() for call in calls]


def measure(setting):
    bodies, seconds = [request_for(path) for path in setting.images(REQUESTS)], {False: [], True: []}
    with tempfile.TemporaryDirectory(dir=setting.scratch) as folder, served(setting, store=folder) as server:
        store, predict = open_store(folder), partial(server.answer, "predict")
        digest = twin_of(setting.model, store)
        server.answer("explain", bodies[0])  # The explainer has then finished starting.
        with ThreadPoolExecutor(CLIENTS) as pool:
            (busy,) = each_seconds(lambda _: list(pool.map(predict, bodies)), [None])
        for seed in range(ROUNDS):
            for has_shadow, taken in seconds.items():
                ShadowChoice(by="benchmark", digest=digest if has_shadow else "").put(store, "busi")
                for _ in range(2):  # The server notices the choice, and then the shadow loads.
                    time.sleep(SETTLING_SECONDS / 2 + 0.5)
                    predict(bodies[0])
                taken += latencies(predict, bodies, REQUESTS / busy / 2, seed)
        shadowed = len(list(shadow_reader(store, "busi").newest_first())) / (ROUNDS * (REQUESTS + 2))
    alone, beside = (Cost(statistics.median(taken)) for taken in seconds.values())
    title = f"`:predict` at half of capacity beside a shadow, which saw {shadowed:.0%}; the peer is ours alone"
    yield row(title, beside, alone, "0.83 times")
