"""`oncoflow serve` as a process."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support import command_line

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
def serving(model, log, port=0, fresh=False, **environment):
    """A real `oncoflow serve`."""
    command = command_line("serve", model, "--port", port, fresh=fresh)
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
