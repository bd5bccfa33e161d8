"""Ten minutes of predictions, explanations and bad requests at twice a server's capacity, then a stop signal.

Requests leave on a seeded schedule, whether or not earlier ones have been answered. It fails if any check does.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import timed
from benchmarks.servers import request_for, served
from oncoflow.audit.predictions import prediction_reader
from oncoflow.bundle.model import BundleModel
from oncoflow.images.decode import decode
from oncoflow.store import open_store

SECONDS = int(os.environ.get("SOAK_SECONDS", 600))
IMAGES = 60
MAX_GROWTH = 0.1


def measure(setting):
    paths, model, rng = setting.images(IMAGES), BundleModel(setting.model), random.Random(0)
    expected = [model.prediction(model.assess(decode(path.read_bytes()).pixels)).probabilities for path in paths]
    singles = [request_for(path) for path in paths]
    bad = [
        b"",
        b'{"instances": 1}',
        b"[" * 20_000,
        rng.randbytes(50_000),
        paths[0].read_bytes()[:9000],
        singles[0][:-9],
    ]

    def drawn():
        """A verb, a body, and the probabilities that it must get: none if it is bad."""
        index, kind = rng.randrange(IMAGES - 2), rng.choices(["single", "batch", "explain", "bad"], [80, 4, 6, 10])[0]
        if kind == "explain":
            method = rng.choices(["gradcam", "attention", "shap", "lime"], [12, 4, 3, 1])[0]
            return "explain", request_for(paths[index], method=method), expected[index : index + 1]
        if kind == "bad":
            return rng.choice(["predict", "explain", "infer"]), rng.choice(bad), []
        if kind == "batch":
            return "predict", request_for(*paths[index : index + 3]), expected[index : index + 3]
        return "predict", singles[index], expected[index : index + 1]

    requests = [drawn() for _ in range(500)]
    with tempfile.TemporaryDirectory(dir=setting.scratch) as store, served(setting, store=store) as server:
        server.answer("explain", request_for(paths[0], method="shap"))
        rate, warmed = 2 * capacity(server, singles), logged_ids(store)
        replies, memory, in_hand = offer(server, requests, rate, rng)
        stopping = time.perf_counter()
        code, drained = server.process.wait(60), time.perf_counter() - stopping
        logged = logged_ids(store) - warmed
        timed("oncoflow", "verify", "--store", store)

    statuses = Counter(status for _, status, *_ in replies)
    returned_ids = {identifier for *_, ids, _ in replies for identifier in ids}
    refusals = statistics.quantiles([seconds for _, status, seconds, *_ in replies if status == 429], n=100)
    percentiles = statistics.quantiles(
        [s for verb, status, s, *_ in replies if (verb, status) == ("predict", 200)], n=100
    )
    early, late = (statistics.median(memory[len(memory) * part // 5 :][: len(memory) // 5]) for part in (1, 4))
    checks = {
        f"{rate:.0f} requests a second for {SECONDS} s: {dict(statuses)}": statuses.keys() <= {200, 400, 413, 429},
        f"{sum(not right for *_, right in replies)} wrong replies": all(right for *_, right in replies),
        f"{len(returned_ids):,} answers given, {len(logged):,} logged": returned_ids == logged,
        f"Memory {early:.2f} GB in the second fifth, {late:.2f} GB in the last": late < early * (1 + MAX_GROWTH),
        f"Refusals: median {refusals[49] * 1000:.0f} ms, 99th percentile {refusals[98] * 1000:.0f} ms": refusals[98]
        < 1,
        f"Predictions: median {percentiles[49]:.2f} s, 99th percentile {percentiles[98]:.2f} s": percentiles[98] < 10,
        f"Stopped with {in_hand} requests in hand, and status {code} {drained:.1f} s after the last": code == 0,
    }
    for title, passed in checks.items():
        yield f"| {title} | {'passed' if passed else 'FAILED'} | | | |"
    if not all(checks.values()):
        sys.exit(1)


def capacity(server, singles):
    with ThreadPoolExecutor(8) as pool:
        start = time.perf_counter()
        list(pool.map(partial(server.answer, "predict"), singles * 3))
    return 3 * len(singles) / (time.perf_counter() - start)


def offer(server, requests, rate, rng):
    """Each request's outcome, the server's memory each second, and the requests in hand at the stop signal."""

    def send(verb, body, wanted):
        start = time.perf_counter()
        try:
            status, reply = server.call(verb, body)
        except OSError as error:
            return verb, type(error).__name__, 0, [], False
        seconds = time.perf_counter() - start
        predictions = next(iter(json.loads(reply).values())) if status == 200 else []
        right = [prediction["probabilities"] for prediction in predictions] == wanted and (status == 200) == bool(
            wanted
        )
        return verb, status, seconds, [prediction["id"] for prediction in predictions], right or status == 429

    sent, memory = [], []
    with ThreadPoolExecutor(96) as pool:
        start = due = time.perf_counter()
        while (due := due + rng.expovariate(rate)) < start + SECONDS:
            time.sleep(max(0, due - time.perf_counter()))
            sent.append(pool.submit(send, *rng.choice(requests)))
            if due - start > len(memory):
                memory.append(sum(server.gigabytes("VmRSS")))
        time.sleep(0.3)  # So that the last have arrived.
        in_hand = sum(not future.done() for future in sent)
        server.process.terminate()
    return [future.result() for future in sent], memory, in_hand


def logged_ids(store):
    return {line.id for line in prediction_reader(open_store(store), "busi").newest_first()}
