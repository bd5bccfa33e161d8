"""Local deployment. A running `oncoflow serve NAME` follows the registry, so recording a promotion deploys it.

A `Decision` records whether a model version is promoted, and a bundle is that version's exported files.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from oncoflow.backends.base import Deployer
from oncoflow.backends.endpoint import Endpoint
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision


class LocalDeployer(Deployer):
    """Stages a version on a server in a child process."""

    def deployment(self, digest: str, champion: Decision | None) -> None:
        return None

    def is_up_to_date(self, champion: Decision) -> bool:
        return True

    def blocking_reason(self, decisions: list[Decision]) -> str:
        is_on_cluster = any(decision.deployment for decision in decisions)
        return "The study runs on a cluster, which a local run does not change." if is_on_cluster else ""

    def staged(self, decision: Decision) -> AbstractContextManager[Endpoint]:
        return local_endpoint(self.store.folder(f"bundles/{decision.digest}"), self.study.name, self.store.address)

    def deploy(self, decision: Decision) -> Decision:
        return self.registry.decide(decision)

    def sync_model_registry(self) -> dict[str, str]:
        return {}


@contextmanager
def local_endpoint(bundle: Path, name: str, store: str) -> Iterator[Endpoint]:
    """Serve a bundle on a free local port, until the `with` block ends."""
    command = [sys.executable, "-P", "-m", "oncoflow.serving.local", str(bundle), store]
    token = secrets.token_hex(16)
    environment = os.environ | {"ONCOFLOW_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = next((line.split()[1] for line in server.stdout or () if line.startswith("Page:")), None)
            if address is None:
                raise OncoflowError(f"The new model cannot be served. `oncoflow serve {bundle}` says why.")
            yield Endpoint(address, name, token)
        finally:
            server.terminate()
