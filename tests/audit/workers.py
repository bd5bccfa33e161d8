"""What the durability tests run in processes of their own. Each reports a write only once it is done."""

import os
import socket
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import oncoflow.serving.predictor
from oncoflow.audit.predictions import PredictionLog, find_prediction
from oncoflow.audit.verify import Verification
from oncoflow.backends.local.deployer import LocalDeployer
from oncoflow.bundle.manifest import read_bundle, write_bundle
from oncoflow.bundle.model import BundleModel
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.registry import Decision, Registry
from oncoflow.serving.limits import Limits
from oncoflow.serving.server import run_app
from oncoflow.store import open_store
from oncoflow.study.load import load_study
from tests.audit.test_predictions import logged

STUDY = load_study("demo", overrides=["name=small"])


def release_one(store, bundle, mark, tell):
    """Register a small bundle that is new, and promote it."""
    manifest, _ = read_bundle(bundle)
    manifest.provenance["mark"] = mark
    header = "path,label,group,split,sha256,masks\n"
    store.build(f"evaluations/{mark}", lambda folder: (folder / "training-images.csv").write_text(header))
    registry = Registry(store, "small")
    with tempfile.TemporaryDirectory(dir=bundle.parent) as folder:
        write_bundle(Path(folder), manifest, {"head/novelty.safetensors": bundle / "head/novelty.safetensors"})
        version = registry.register(Path(folder), f"evaluations/{mark}", {})
    tell(("registered", version.number, version.digest))
    champion = registry.promotion()
    fields = {"version": version.number, "digest": version.digest, "replaces": champion and champion.version}
    decided = LocalDeployer(STUDY, store).deploy(Decision(outcome="promoted", by="tester", reason=mark, **fields))
    tell((decided.outcome, version.number, version.digest))


def keep_releasing(address, variables, bundle, pipe, rounds=None):
    os.environ.update(variables)
    store = open_store(address)
    pipe.send("started")
    for number in range(rounds) if rounds else count():
        release_one(store, bundle, f"{os.getpid()}-{number}", pipe.send)


def serve(address, variables, bundle, pipe):
    os.environ.update(variables)
    listener, model = socket.create_server(("127.0.0.1", 0)), BundleModel(bundle)
    pipe.send(listener.getsockname()[1])
    with oncoflow.serving.predictor.predictor_app(model, open_store(address), None, Limits(), (1, None)) as app:
        run_app(app, listener)


def fill_the_disk(disk, bundle):
    """With a little more room each time, so that the disk runs out at each point of the work."""
    assert disk.is_mount(), "This would fill the machine's own disk."
    store, reported, ids, failures = open_store(str(disk / "store")), [], [], 0
    with PredictionLog(store, "small", "d") as log:
        for pages in range(0, 200, 2):
            room = os.statvfs(disk)
            (disk / "ballast").write_bytes(bytes(max(0, room.f_bavail - pages) * room.f_frsize))
            with suppress(OncoflowError):
                ids += [logged(log, pages).id]
            try:
                with user_errors():
                    release_one(store, bundle, str(pages), reported.append)
            except OncoflowError as error:
                failures += "No space left" in str(error)
            (disk / "ballast").unlink()
    versions = {(version.number, version.digest) for version in Registry(store, "small").versions()}
    assert failures > 5 and len(versions) > 5 and 5 < len(ids) < 100
    assert {(number, digest) for _, number, digest in reported} <= versions
    assert all(find_prediction(store, prediction_id) for prediction_id in ids)
    assert Verification(store).findings == []


if __name__ == "__main__":
    fill_the_disk(*map(Path, sys.argv[1:]))
