import gc
import inspect
import os
import re
import shutil
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.store import open_store
from tests.forkserver import forking_python
from tests.server import TOKEN, serving
from tests.support import SMALL_STUDY, MinioServer, oncoflow, program

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=10)
settings.load_profile("seeded")


def pytest_collection():
    gc.disable()  # Collection only imports modules, which leaves no garbage.


def pytest_collection_finish():
    gc.freeze()  # No later garbage collection need visit those modules.
    gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # Some native libraries report frozen objects as leaks.


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test meets the user's own store, cache, cloud or cluster."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "ONCOFLOW_")) and not name.startswith("ONCOFLOW_TEST_"):
                patch.delenv(name)
        patch.setenv("ONCOFLOW_STORE", str(home / "store"))
        patch.setenv("ONCOFLOW_CACHE", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("KUBECONFIG", str(home / "no-cluster"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _fork_server(request, _isolated):
    """The Python processes that tests or oncoflow start are forked. Starting the server pays only for slow tests."""
    if not any(item.get_closest_marker("slow") for item in request.session.items):
        yield
        return
    with forking_python() as python, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", python)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ONCOFLOW_TEST_DATA"):
        pytest.skip("ONCOFLOW_TEST_DATA is not set")
    return Path(os.environ["ONCOFLOW_TEST_DATA"]).resolve()


@pytest.fixture
def kills():
    """How often a test kills an erasure or a collection. `make fuzz` sets it higher."""
    return int(os.environ.get("ONCOFLOW_TEST_KILLS", 4))


@pytest.fixture
def store(tmp_path_factory):
    return open_store(str(tmp_path_factory.mktemp("store")))


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    from tests.steps_bench import Bench  # It imports torch, which many test modules do without.

    return Bench(tmp_path_factory.mktemp("bench"))


def _starts_commands(item):
    function = inspect.unwrap(
        (getattr(item.function, "hypothesis", None) and item.function.hypothesis.inner_test) or item.function
    )
    return "oncoflow" in function.__code__.co_names and function.__globals__.get("oncoflow") is oncoflow


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run the longest files first, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("pipelines", "platform", "upkeep"))


def pytest_itemcollected(item):
    """Mark as slow each test that needs a pipeline run, a server, a command's own process or real data.

    A file's tests go to one worker. So do all of `upkeep`, which share a costly store, and all of `platform`, which
    share an API server.
    """
    folder = item.path.parent.name
    item.add_marker(
        pytest.mark.xdist_group(folder if folder in ("platform", "upkeep") else f"{folder}.{item.path.stem}")
    )
    needs = {*item.fixturenames, *(["minio"] if "s3" in re.findall(r"\w+", item.name) else [])}
    if {"run", "ward", "minio", "plane", "orthanc", "real_data"} & needs or _starts_commands(item):
        item.add_marker("slow")


@dataclass(frozen=True)
class Run:
    study: Path
    data: Path
    store: Path
    out: Path
    output: str
    original_store: Path

    @property
    def model(self):
        return self.out / "model"

    def image(self, label="malignant"):
        return sorted((self.data / label).glob("*[0-9].png"))[0]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """One real pipeline run on private phantoms, one of them broken. KFP's runner corrupts `python3` in paths.

    The first worker that needs it makes it, and each worker gets its own copy of the store.
    """
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "python3 runs"
    study, data, out, store = (root / name for name in ("small.yaml", "data", "out", "store"))
    with FileLock(root.with_suffix(".lock")):
        if not (root / "output").exists():
            write_phantoms(data, 140)
            (data / "benign/Jane Roe.png").write_bytes((data / "benign/phantom-0-0000.png").read_bytes()[:900])
            study.write_text(SMALL_STUDY)
            done = oncoflow("run", study, "--data", data, "--out", out, "--store", store, fresh=True)
            shutil.copytree(store, root / "finished store")
            (root / "output").write_text(done.stdout + done.stderr)
    copy = shutil.copytree(root / "finished store", tmp_path_factory.mktemp("python3 run") / "store")
    return Run(study, data, copy, out, (root / "output").read_text(), store)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with MinioServer(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio, monkeypatch):
    """The address of an empty bucket that the environment can reach."""
    for name, value in minio.variables.items():
        monkeypatch.setenv(name, value)
    minio.client.make_bucket(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def server(run, tmp_path_factory):
    with serving(run.model, tmp_path_factory.mktemp("server") / "log", fresh=True) as running:
        yield running


@pytest.fixture(scope="session")
def strict(run, tmp_path_factory):
    """A server with a token and small limits."""
    limits = {"ONCOFLOW_MAX_BODY_BYTES": "200000", "ONCOFLOW_MAX_QUEUE": "2", "ONCOFLOW_MAX_BATCH": "2"}
    limits["ONCOFLOW_MAX_EXAM_BYTES"] = "500000"
    with serving(run.model, tmp_path_factory.mktemp("strict") / "log", ONCOFLOW_TOKEN=TOKEN, **limits) as running:
        running.client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield running


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as running:
        yield running


@pytest.fixture
def browser(playwright):
    """Each test has its own, so that a browser that crashes while it closes one test's pages fails no other."""
    with playwright.chromium.launch(executable_path=program("chromium")) as launched:
        yield launched


@pytest.fixture
def page(browser):
    tabs = browser.new_context(viewport={"width": 768, "height": 1024}, has_touch=True, timezone_id="Asia/Tokyo")
    page, errors = tabs.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert errors == []
