import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support import COMMAND

TOKEN = "a-secret-for-the-tests"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    url: str
    log: Path
    client: httpx.Client

    def post(self, verb, **request):
        return self.client.post(f"/v1/models/small:{verb}", **request)


@contextmanager
def serving(model, log, port=0, **environment):
    """A real `oncoflow serve`."""
    command = [*COMMAND, "serve", model, "--port", str(port)]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        ) as process,
    ):
        try:
            url = next(line for line in process.stdout if line.startswith("Page:")).split()[1].rstrip("/")
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield Server(process, url, log, client)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def server(run, tmp_path_factory):
    with serving(run.model, tmp_path_factory.mktemp("server") / "log") as running:
        yield running


@pytest.fixture(scope="session")
def strict(run, tmp_path_factory):
    """A server with a token and small limits."""
    limits = {"ONCOFLOW_MAX_BODY_BYTES": "200000", "ONCOFLOW_MAX_QUEUE": "2", "ONCOFLOW_MAX_BATCH": "2"}
    limits["ONCOFLOW_MAX_EXAM_BYTES"] = "500000"
    with serving(run.model, tmp_path_factory.mktemp("strict") / "log", ONCOFLOW_TOKEN=TOKEN, **limits) as running:
        running.client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield running
