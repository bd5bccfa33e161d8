"""`oncoflow trace` in a log of a million predictions, against the same in a log of a thousand.

    python benchmarks/trace_scale.py STORE [--model busi]

It works on a copy of the store's records, and logs batches of 32 answers, the most that one request holds.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from oncoflow.bundle.answers import Prediction
from oncoflow.records.predictions import Caller, PredictionLog
from oncoflow.registry import find_version
from oncoflow.store import open_store


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "oncoflow", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--model", default="busi")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(shutil.copytree(arguments.store, f"{folder}/store", ignore=shutil.ignore_patterns("work")))
        version, ids, taken = find_version(arguments.model, store), [], []
        answer = Prediction(
            status="ok", label="benign", probabilities={"benign": 1}, reason="A reason.", model_version=""
        )
        with PredictionLog(store, version.name, version.digest) as log:
            for size in (1000, 1_000_000):
                while 32 * len(ids) < size:
                    log.record([(answer, log.hash_of(b"file"))] * 32, Caller(), "predict")
                    ids.append(answer.id)
                chosen = random.Random(0).sample(ids, 7)
                taken.append(statistics.median(seconds("trace", found, "--store", store.address) for found in chosen))
                checked = seconds("verify", "--store", store.address)
                print(f"{size:>9,} predictions: trace {taken[-1]:.2f} s, verify {checked:.1f} s")
    print(f"ratio {taken[1] / taken[0]:.2f}; the target is under a second")


if __name__ == "__main__":
    main()
