import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from oncoflow.serving.limits import Limits
from oncoflow.serving.protocol import QUERY_HEADER, RequestError
from oncoflow.serving.recording import IDENTITY_HEADER
from oncoflow.serving.sidecar import Sidecar
from tests.server import serving
from tests.support import encoded, free_port, phantom, wait_for

PNG = encoded(phantom())


def explainer_of(server):
    return wait_for(lambda: psutil.Process(server.process.pid).children())[0]


def test_the_predictor_outlives_its_explainer(run, tmp_path):
    with serving(run.model, tmp_path / "log", fresh=True) as server, ThreadPoolExecutor() as pool:
        assert server.post("explain", content=PNG).status_code == 200, "it waits for the explainer to start"
        assert not any("libtorch" in mapping.path for mapping in psutil.Process(server.process.pid).memory_maps())

        explainer_of(server).send_signal(signal.SIGSTOP)
        waiting = pool.submit(server.post, "explain", content=PNG)
        assert server.post("predict", content=PNG).status_code == 200
        assert server.client.get("/health/explainer").status_code == 503
        assert not waiting.done()

        explainer_of(server).kill()
        assert server.post("predict", content=PNG).status_code == 200
        assert waiting.result().status_code == 200, "a new explainer takes over"
        assert server.client.get("/health/explainer").status_code == 200

        explainer = explainer_of(server)
        server.process.kill()
        wait_for(lambda: not explainer.is_running() or explainer.status() == psutil.STATUS_ZOMBIE, 20)


def test_the_wait_for_an_explainer_ends():
    sidecar = Sidecar(free_port(), "small", "digest", None, Limits(explainer_start_seconds=1))
    with pytest.raises(RequestError, match="not running"):
        asyncio.run(sidecar.explain(PNG, {}))


def test_an_explainer_with_another_bundle_refuses(server):
    server.post("explain", content=PNG)
    explainer = explainer_of(server)
    port = next(connection.laddr.port for connection in explainer.connections() if connection.status == "LISTEN")
    sidecar = Sidecar(port, "small", "another digest", explainer.environ()["ONCOFLOW_TOKEN"], Limits())
    with pytest.raises(RequestError, match="different model"):
        asyncio.run(sidecar.explain(PNG, {QUERY_HEADER: "", IDENTITY_HEADER: "{}"}))
