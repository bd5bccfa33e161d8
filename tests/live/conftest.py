import os
from pathlib import Path

import pytest

from tests.live.site import Site


def pytest_addoption(parser):
    for name in ("kubeconfig", "context", "host"):
        parser.addoption(f"--{name}", default="")
    parser.addoption("--set", action="append", default=[], help="A change to the suite's study, such as its namespace.")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Unlike every other test, these use the store and the registry that the user names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONCOFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def site(pytestconfig, tmp_path_factory, _isolated):
    kubeconfig, context, host = map(pytestconfig.getoption, ("kubeconfig", "context", "host"))
    if not (kubeconfig and context and host and os.environ.get("ONCOFLOW_STORE", "").startswith("s3://")):
        pytest.exit(
            "Set ONCOFLOW_STORE as for `make deploy`, and run: make test-live KUBECONFIG=FILE CONTEXT=NAME HOST=URL"
        )
    file, changes = str(Path(kubeconfig).expanduser().absolute()), pytestconfig.getoption("set")
    found = Site(file, context, host, changes, tmp_path_factory.mktemp("site"))
    try:
        found.prepare()
        yield found
    finally:
        found.clean_up()
