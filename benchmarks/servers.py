"""Servers on loopback, and a client that costs them little."""

import base64
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.harness import python


def request_for(*paths, **options):
    instances = [{"image": {"b64": base64.b64encode(path.read_bytes()).decode()}} for path in paths]
    return json.dumps({"instances": instances, **options}).encode()


class Server:
    def __init__(self, process, port):
        self.process, self.port, self._local = process, port, threading.local()
        self.ready_seconds = 0

    def call(self, verb, body):
        """The status and body of a reply. Each thread keeps its connection."""
        if time.monotonic() - getattr(self._local, "used", 0) > 2:  # Servers close idle ones.
            self._local.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        route = "/v2/models/busi/infer" if verb == "infer" else f"/v1/models/busi:{verb}"
        self._local.used = 0
        self._local.connection.request("POST", route, body, {"Content-Type": "application/json"})
        reply = self._local.connection.getresponse()
        response, self._local.used = (reply.status, reply.read()), time.monotonic()
        return response

    def answer(self, verb, body):
        status, reply = self.call(verb, body)
        if status != 200:
            sys.exit(f"HTTP {status}: {reply[:200]}")
        return reply

    def gigabytes(self, field="VmHWM"):
        """The peak memory of each of its processes, its own first or, with `VmRSS`, their present memory."""
        parent = psutil.Process(self.process.pid)
        texts = (Path(f"/proc/{process.pid}/status").read_text() for process in (parent, *parent.children()))
        return [int(text.partition(f"{field}:")[2].split()[0]) * 1024 / 1e9 for text in texts]


@contextmanager
def served(setting, *, stock=False, store=None):
    """`oncoflow serve` or the stock server, once it has answered a prediction."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ours = python("oncoflow", "serve", setting.model, "--port", port, "--store", store or setting.scratch / "served")
    command = python("benchmarks.peers.server", "--http_port", port) if stock else ours
    first, start = request_for(*setting.images(1)), time.perf_counter()
    with (
        (setting.scratch / "server.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"MODEL": str(setting.model)}) as process,
    ):
        try:
            server = Server(process, port)
            while not server.ready_seconds:
                if process.poll() is not None:
                    sys.exit(f"The server stopped. See {log.name}.")
                with suppress(ConnectionError):
                    server.answer("predict", first)
                    server.ready_seconds = time.perf_counter() - start
                time.sleep(0.02)
            yield server
        finally:
            process.terminate()
