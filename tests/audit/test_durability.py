"""Kills, races and a full disk lose nothing that was reported as done."""

import os
import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from oncoflow.audit.predictions import find_prediction
from oncoflow.audit.verify import Verification
from oncoflow.registry import Registry, active_promotions
from oncoflow.store import open_store
from tests.audit import workers
from tests.support import PROCESSES, PYTHON, encoded, phantom

pytestmark = pytest.mark.slow


@pytest.fixture(params=["folder", "s3"])
def address(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else request.getfixturevalue("bucket")


@pytest.fixture
def start(run, address, tmp_path):
    bundle = shutil.copytree(run.model, tmp_path / "bundle")

    def started(work, *more):
        receiver, sender = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(target=work, args=(address, dict(os.environ), bundle, sender, *more))
        process.start()
        sender.close()
        return process, receiver, receiver.recv()

    return started


def told_by(pipe):
    reported = []
    with suppress(EOFError):
        while True:
            reported.append(pipe.recv())
    return reported


def check_registry(address, reported):
    store = open_store(address)
    versions, decisions = (registry := Registry(store, "small")).versions(), registry.decisions()
    assert [version.number for version in versions] == list(range(1, len(versions) + 1))
    recorded = {("registered", v.number, v.digest) for v in versions} | {
        (d.outcome, d.version, d.digest) for d in decisions
    }
    assert set(reported) <= recorded
    promotions = active_promotions(decisions)
    assert [promotion.replaces for promotion in promotions[1:]] == [promotion.version for promotion in promotions[:-1]]
    assert Verification(store).findings == []


def test_kills_during_register_and_promote(start, address):
    rng, reported = random.Random(0), []
    for _ in range(40):
        process, pipe, _ = start(workers.keep_releasing)
        if rng.random() < 0.5:  # So that, however slow the machine, half of the kills come after a registration.
            reported.append(pipe.recv())
        time.sleep(rng.uniform(0, 0.03 if "://" not in address else 0.15))
        process.kill()
        reported += told_by(pipe)
    assert len(reported) > 10
    check_registry(address, reported)


def test_runs_that_finish_together(start, address):
    racers = [start(workers.keep_releasing, 4) for _ in range(5)]
    reported = [message for _, pipe, _ in racers for message in told_by(pipe)]
    assert len(reported) == 40
    check_registry(address, reported)


def test_kills_while_serving(start, address):
    rng, image, answered = random.Random(0), encoded(phantom()), []

    def ask(port, begun):
        with suppress(httpx.TransportError), httpx.Client(trust_env=False, verify=False, timeout=60) as client:
            while True:
                reply = client.post(f"http://127.0.0.1:{port}/v1/models/small:predict", content=image)
                answered.extend(reply.json()["predictions"])
                begun.set()

    for _ in range(12):
        (process, _, port), begun = start(workers.serve), threading.Event()
        with ThreadPoolExecutor(4) as pool:
            callers = [pool.submit(ask, port, begun) for _ in range(4)]
            begun.wait(60)
            time.sleep(rng.uniform(0, 0.2))
            process.kill()
        assert [caller.result() for caller in callers] == [None] * 4
    store = open_store(address)
    assert len(answered) >= 12
    assert all(
        find_prediction(store, prediction["id"]).probabilities == prediction["probabilities"] for prediction in answered
    )
    assert Verification(store).findings == []


def test_a_full_disk(run, tmp_path):
    """On a small file system that only the test's own process can see."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"']
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*private, disk, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not let a process mount a file system of its own")
    command = [PYTHON, "-m", "tests.audit.workers", disk, shutil.copytree(run.model, tmp_path / "bundle")]
    done = subprocess.run([*private, disk, *command], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
