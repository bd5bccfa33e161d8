"""A client for a running oncoflow server, and the smoke test that a staged model must pass."""

from collections.abc import Sequence
from typing import Any

import httpx

from oncoflow.artifacts.probe import ExpectedPrediction
from oncoflow.audit.predictions import CALLER_HEADER, STAGING
from oncoflow.errors import OncoflowError
from oncoflow.store import Store

# Kubeflow's gateway needs a JWT of its own in Authorization, so a server also takes its token here.
TOKEN_HEADER = "X-Oncoflow-Token"


class Endpoint:
    """An HTTP client for one served model."""

    def __init__(self, address: str, name: str, token: str | None) -> None:
        self.address, self._name = address, name
        headers = {TOKEN_HEADER: token.strip()} if token else {}
        headers[CALLER_HEADER] = STAGING
        # A new connection each time, so that requests spread over replicas.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(base_url=address, headers=headers, timeout=180, trust_env=False, limits=limits)

    def serves(self, digest: str) -> bool:
        """Whether the replica that responds serves the model with this digest and has a running explainer."""
        try:
            reply = self._client.get("/health/explainer", timeout=5)
            return reply.status_code == 200 and reply.json()["digest"] == digest
        except (httpx.TransportError, ValueError, KeyError):
            return False

    def verify(self, probes: Sequence[ExpectedPrediction], store: Store) -> float:
        """Check that the served predictions match the evaluated ones and that `:explain` works.

        Each probe is a stored image with its evaluated prediction. Returns the largest difference in a probability.
        """
        max_difference, explained = 0.0, False
        for probe in probes:
            image = store.read(f"images/{probe.file}") or b""
            served = self._post("predict", image)["predictions"][0]["probabilities"] or {}
            expected = probe.probabilities or {}
            # A class that only one side has counts as 2 on the other, which is beyond any tolerance.
            difference = max(
                (abs(served.get(name, 2) - expected.get(name, 2)) for name in served | expected), default=0
            )
            if not difference <= probe.tolerance:
                raise OncoflowError(
                    "The staged model's predictions differ from the evaluated ones, so nothing was promoted. "
                    "Build all three images from the same source with `make images`."
                )
            max_difference = max(max_difference, difference)
            if served and not explained:
                explained = bool(self._post("explain", image)["explanations"][0]["overlay_png"])
        if not any(probe.probabilities for probe in probes):  # An imported model may refuse all its synthetic probes.
            for probe in probes[:1]:
                self._post("explain", store.read(f"images/{probe.file}") or b"")
        elif not explained:
            raise OncoflowError("The staged model explained none of its test images. Read its evaluation report.")
        return max_difference

    def _post(self, verb: str, image: bytes) -> dict[str, Any]:
        try:
            reply = self._client.post(f"/v1/models/{self._name}:{verb}", content=image, params={"map": "false"})
        except httpx.TransportError:
            raise OncoflowError(f"The staged model at {self.address} stopped answering. Read its log.") from None
        if reply.status_code != 200:
            raise OncoflowError(
                f"The staged model answered :{verb} with HTTP {reply.status_code}, so nothing was promoted. "
                f"It said: {reply.text[:300]}"
            )
        return reply.json()
