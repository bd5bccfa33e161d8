"""Helpers that several test modules share."""

import csv
import io
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import numpy as np
import pydicom
import pytest
from minio import Minio, MinioAdmin
from minio.credentials import StaticProvider
from PIL import Image

from oncoflow.artifacts.outputs import OUTPUT_RECORD
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.study.load import load_study

# The session's fixtures replace `sys.executable` with the fork server's client.
PYTHON = sys.executable

# Forked from a process that has everything imported, a worker starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "tests.audit.workers",
        "tests.upkeep.test_erasure",
        "oncoflow.upkeep.erasing",
        "oncoflow.upkeep.erasure",
        "tests.upkeep.test_gc",
    ]
)

SMALL_STUDY = """
name: small
modality: breast ultrasound phantoms
classes: [benign, malignant, normal]
cancer: [malignant]
split: {folds: 3, validation: 0.25}
preprocess: {size: 128, grey: true, pad: true}
candidates:
  head:
    family: frozen-head
    backbone: resnet18.a1_in1k
    blocks: [2, 3]
    width: 24
    epochs: 12
    batch_size: 16
    close_up: {backbone: resnet18.a1_in1k, blocks: [2], size: 64}
    search:
      learning_rate: {min: 2e-3, max: 1e-2, scale: log}
tuning: {trials: 2}
explanations: {sample: 1}
evaluation: {robustness: {sample: 6}}
gate: {floors: {accuracy: 0.6, balanced_accuracy: 0, sensitivity: 0}}
"""
# For a run whose model does not matter: it needs no backbone, and no export of one.
QUICKEST = ["--set=candidates.head=null", "--set=candidates.svm={family: hand-made, features: [moments, glcm]}"]
QUICKEST += [
    "--set",
    "preprocess.size=48",
    "--set",
    "explanations.methods=[]",
    "--set",
    "evaluation.robustness.sample=0",
]


def command_line(*arguments, fresh=False):
    """The command that runs oncoflow: forked with its libraries imported, or else in a fresh interpreter."""
    return [PYTHON if fresh else sys.executable, "-m", "oncoflow", *map(str, arguments)]


def oncoflow(*arguments, check=True, env=None, cwd=None, fresh=False):
    """Run the command line as a user would. Whatever it does, it may change no file in --out but its own results."""
    out = Path(cwd or ".", arguments[arguments.index("--out") + 1]) if "--out" in arguments else None
    record = json.loads((out / OUTPUT_RECORD).read_text())["files"] if out and (out / OUTPUT_RECORD).is_file() else {}
    command_results = {name for name, entry in record.items() if entry["command"] == arguments[0]}
    others = {name: content for name, content in snapshot(out).items() if name not in command_results} if out else {}
    done = subprocess.run(
        command_line(*arguments, fresh=fresh), capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    assert not out or others.items() <= snapshot(out).items()
    return done


def snapshot(folder):
    """The content of a folder's files, less a store's cache and the record of results."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != OUTPUT_RECORD)
    names = (path.relative_to(folder) for path in paths)
    return {name.as_posix(): (folder / name).read_bytes() for name in names if "work" not in name.parts}


def study_for(source, *changes, name="demo"):
    return load_study(name, data=str(source), overrides=changes)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def phantom(seed=0, label="benign"):
    return draw_phantom(label, np.random.default_rng([99, seed]))[0]


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, kind, **options)
    return buffer.getvalue()


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def region(left, top, right, bottom, kind=1, spatial=1):
    """An item of DICOM's sequence of ultrasound regions."""
    corners = {"MinX0": left, "MinY0": top, "MaxX1": right - 1, "MaxY1": bottom - 1}
    locations = {f"RegionLocation{name}": value for name, value in corners.items()}
    return item(RegionSpatialFormat=spatial, RegionDataType=kind, **locations)


def dicom(pixels, photometric="MONOCHROME2", bits=None, syntax=None, elements=None, **tags):
    dataset = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(tags)
    for tag, (representation, value) in (elements or {}).items():
        dataset.add_new(tag, representation, value)
    if syntax:
        dataset.compress(syntax)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def program(name):
    """The path of a real program that a test needs. CI must have it; elsewhere the test is skipped."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class MinioServer:
    """A real MinIO server, which can be stopped and started again."""

    def __init__(self, folder, **settings):
        self._folder, self._port, secret = folder, free_port(), uuid.uuid4().hex
        address = f"127.0.0.1:{self._port}"
        self.variables = {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_ACCESS_KEY_ID": "tests"}
        self.variables["AWS_SECRET_ACCESS_KEY"] = secret
        self.client = Minio(address, "tests", secret, secure=False)
        self._command = [program("minio"), "server", folder / "data", "--address", address, "--quiet"]
        self._environment = {"MINIO_ROOT_USER": "tests", "MINIO_ROOT_PASSWORD": secret, "HOME": str(folder)}
        self._environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        self._environment |= settings
        self.admin = MinioAdmin(endpoint=address, credentials=StaticProvider("tests", secret), secure=False)

    def start(self):
        self._process = subprocess.Popen(self._command, env=self._environment, stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self._port))
        # A request that comes before MinIO is ready is told to retry after a minute, and its client obeys.
        health = f"http://127.0.0.1:{self._port}/minio/health/cluster"
        wait_for(lambda: httpx.get(health, trust_env=False).is_success)
        return self

    def stop(self, *_):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, stop
