"""`oncoflow serve` against a stock KServe server with the same networks in eager PyTorch."""

import json
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import Cost, each_seconds, median_seconds, row
from benchmarks.peers.eager import Eager, opened
from benchmarks.servers import request_for, served
from oncoflow.bundle.model import BundleModel
from oncoflow.explain.explainable import ExplainableModel
from oncoflow.explain.gradcam import gradcam

CLIENTS = 8
TARGETS = {"ready": "5 s", "one image": "3 times", "clients": "3 times", "Grad-CAM": "3 times"}


def measure(setting):
    singles = [request_for(path) for path in setting.images(160)]
    yield gradcam_alone(setting)
    with served(setting, stock=True) as server:
        theirs = costs(server, setting, singles)
    with served(setting) as server:
        for title, cost in costs(server, setting, singles).items():
            yield row(title, cost, theirs[title], next((target for key, target in TARGETS.items() if key in title), ""))
        tensors = [[instance["image"]["b64"] for instance in json.loads(body)["instances"]] for body in singles[:30]]
        bodies = [
            json.dumps({"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": data}]})
            for data in tensors
        ]
        yield row("V2 `infer`", Cost(median_seconds(partial(server.answer, "infer"), bodies)))
        idle = slow_prediction(server, singles)
        for method in ("gradcam", "shap", "lime"):
            body = request_for(*setting.images(1), method=method)
            alone = Cost(median_seconds(partial(server.answer, "explain"), [body] * 2))
            yield row(f"`:explain` by {method}, with its map", alone)
            busy = while_explaining(server, singles, body)
            yield row("`:predict` meanwhile, 95th percentile; the peer is ours when idle", busy, idle, "0.33 times")


def gradcam_alone(setting):
    """From decoded pixels to the map, with no file or request around it."""
    model, eager = BundleModel(setting.model), Eager(setting.model)
    explainable, images = ExplainableModel.of(model), [opened(path.read_bytes()) for path in setting.images(40)]

    def ours(pixels):
        assessment = model.assess(pixels)
        return assessment.window.map_to_image(gradcam(explainable, assessment, int(assessment.probabilities.argmax())))

    timings = (Cost(median_seconds(function, images)) for function in (ours, eager.gradcam))
    return row("Grad-CAM's map, in the process", *timings, "3 times")


def costs(server, setting, singles):
    predict, explain = partial(server.answer, "predict"), partial(server.answer, "explain")
    measured = {"Server ready to predict": Cost(server.ready_seconds, server.gigabytes()[0])}
    explain(singles[0])  # Ours has then finished starting.
    measured["`:predict`, one image"] = Cost(median_seconds(predict, singles[:80]))
    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        list(pool.map(predict, singles))
    taken = Cost(time.perf_counter() - start, server.gigabytes()[0])
    measured[f"`:predict`, {CLIENTS} clients, an image"] = taken.per(len(singles))
    measured["`:predict`, a batch of 32"] = Cost(median_seconds(predict, [request_for(*setting.images(32))]))
    measured["`:predict`, 12 million pixels"] = Cost(median_seconds(predict, [request_for(setting.large_image())] * 5))
    overlays = [request_for(path, map=False) for path in setting.images(40)]
    measured["`:explain`, Grad-CAM's overlay"] = Cost(median_seconds(explain, overlays), sum(server.gigabytes()))
    return measured


def slow_prediction(server, singles):
    return Cost(statistics.quantiles(each_seconds(partial(server.answer, "predict"), singles[:100]), n=20)[-1])


def while_explaining(server, singles, body):
    done = threading.Event()

    def explain():
        while not done.is_set():
            server.answer("explain", body)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(explain) for _ in range(2)]
        try:
            return slow_prediction(server, singles)
        finally:
            done.set()
            for caller in callers:
                caller.result()
