"""The predictor's HTTP client for its explainer."""

import asyncio
import time
from collections.abc import Mapping

import httpx

from oncoflow.serving.limits import Limits
from oncoflow.serving.protocol import QUERY_HEADER, RequestError
from oncoflow.serving.recording import IDENTITY_HEADER

DIGEST_HEADER = "x-oncoflow-digest"

_POLL_SECONDS = 0.1


class Sidecar:
    """Forwards `:explain` bodies unparsed, so that a slow explainer costs the predictor only a socket."""

    def __init__(self, port: int, name: str, digest: str, token: str | None, limits: Limits) -> None:
        self._route = f"/v1/models/{name}"
        self._limits = limits
        self._client = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}",
            headers={DIGEST_HEADER: digest} | ({"Authorization": f"Bearer {token}"} if token else {}),
            trust_env=False,  # Images must never go through a proxy that the environment names.
            verify=False,  # Plain HTTP on loopback: loading certificates would only slow the start.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def is_ready(self, timeout: float = 1) -> bool:
        """Whether the explainer is up and has the same model as the predictor."""
        try:
            return (await self._client.get("/digest", timeout=timeout)).status_code == 200
        except httpx.TransportError:
            return False

    async def explain(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """The explainer's reply. Waits up to `explainer_start_seconds` for the explainer to start."""
        deadline = time.monotonic() + self._limits.explainer_start_seconds
        while True:
            try:
                await self._client.get("/v2/health/live", timeout=max(_POLL_SECONDS, deadline - time.monotonic()))
                break
            except httpx.TransportError:
                if time.monotonic() >= deadline:
                    raise RequestError(503, "The explainer is not running. Predictions still work.") from None
                await asyncio.sleep(_POLL_SECONDS)
        try:
            reply = await self._client.post(
                f"{self._route}:explain",
                content=body,
                headers={name: headers[name] for name in (QUERY_HEADER, IDENTITY_HEADER)},
                timeout=self._limits.explain_seconds,
            )
        except httpx.TimeoutException:
            raise RequestError(504, "The explainer took too long. Try a quicker method or fewer images.") from None
        except httpx.TransportError:
            raise RequestError(503, "The explainer stopped before it answered. Try again.") from None
        if reply.status_code != 200:
            raise RequestError(reply.status_code, reply.json()["error"])
        return reply.content
