"""Middleware for every request. It checks the token and the size and queue limits, and hides exception text."""

import asyncio
import hmac
import logging
import traceback
from collections import Counter
from contextlib import suppress
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oncoflow.backends.endpoint import TOKEN_HEADER
from oncoflow.serving import metrics
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import is_loopback
from oncoflow.serving.protocol import JSON_LENGTH_HEADER, QUERY_HEADER, RequestError, check_json_size
from oncoflow.serving.recording import IDENTITY_HEADER, identity

_VERBS = {":predict": "predict", "/infer": "predict", ":explain": "explain", ":exam": "exam", ":diagnosis": "diagnosis"}
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
}

log = logging.getLogger("oncoflow.serving")


def error_reply(rejection: RequestError) -> JSONResponse:
    """A rejection in the form of KServe's own errors."""
    headers_by_status = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
    return JSONResponse({"error": str(rejection)}, rejection.status, headers_by_status.get(rejection.status))


class Guard:
    """ASGI middleware. If there is a token, only the paths in `open_paths` can be reached without it.

    The `client_facing` guard, which callers reach directly, sets the identity header. The sidecar's guard trusts it.
    """

    def __init__(
        self, app: ASGIApp, limits: Limits, token: str | None, open_paths: frozenset[str], client_facing: bool
    ) -> None:
        self._client_facing = client_facing
        self._app, self._limits, self._token, self._open_paths = app, limits, token, open_paths
        self._capacity = {"predict": limits.queue, "explain": limits.explain_queue, "exam": limits.exam_queue}
        self._capacity["diagnosis"] = limits.queue
        self._in_flight: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        verb = next(
            (verb for suffix, verb in _VERBS.items() if scope["path"].endswith(suffix) and scope["method"] == "POST"),
            None,
        )

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                if verb == "explain" and message["status"] == 200:
                    # KServe copies the request's headers, the token among them, into this reply.
                    length = [pair for pair in message["headers"] if pair[0] == b"content-length"]
                    message["headers"] = [*length, (b"content-type", b"application/json")]
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
                metrics.REQUESTS.labels(verb or "other", message["status"]).inc()
            await send(message)

        try:
            self._check_caller(scope)
            if verb is None:
                return await self._app(scope, receive, send_with_headers)
            await self._admit(verb, scope, receive, send_with_headers)
        except RequestError as rejection:
            await error_reply(rejection)(scope, receive, send_with_headers)
        except Exception as error:
            # An exception's text can quote the request. Its type and traceback cannot.
            log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            await error_reply(RequestError(500, "The server failed. Its log says where."))(
                scope, receive, send_with_headers
            )

    def _check_caller(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            supplied_token = headers.get(TOKEN_HEADER, bearer if scheme.lower() == "bearer" else "")
            is_authorised = hmac.compare_digest(supplied_token.encode(), self._token.encode())
            if not is_authorised and not (scope["method"] == "GET" and scope["path"] in self._open_paths):
                raise RequestError(
                    401,
                    f"This server needs its token, as the header Authorization: Bearer TOKEN or {TOKEN_HEADER}: TOKEN.",
                )
            return
        # With no token, another site's page in the user's browser must not be able to call this server.
        host = headers.get("host", "localhost")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not is_loopback(name) or headers.get("origin", f"//{host}").partition("//")[2] != host:
            raise RequestError(403, "With no token, this server answers only at localhost, and only its own page.")

    async def _admit(self, verb: str, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_streamed = verb == "exam" and headers.get("content-type", "").lower().startswith("multipart/form-data")
        max_bytes = self._limits.exam_bytes if is_streamed else self._limits.body_bytes
        _check_length(int(headers.get("content-length", 0)), max_bytes)
        if self._in_flight[verb] >= self._capacity[verb]:
            raise RequestError(
                429, f"The server already has {self._capacity[verb]} requests to {verb}. Try again shortly."
            )
        self._in_flight[verb] += 1
        try:
            with metrics.IN_FLIGHT.labels(verb).track_inprogress(), metrics.SECONDS.labels(verb).time():
                body = self._limited(receive, max_bytes) if is_streamed else await self._buffered(scope, receive)
                if self._client_facing:
                    # KServe passes a request's headers to the model, but not its query string.
                    MutableHeaders(scope=scope)[QUERY_HEADER] = quote(scope["query_string"], safe="=&%+")
                    MutableHeaders(scope=scope)[IDENTITY_HEADER] = identity(scope)
                await self._app(scope, body, send)
        finally:
            self._in_flight[verb] -= 1

    def _limited(self, receive: Receive, max_bytes: int) -> Receive:
        """A body that is passed on as it arrives. It may take `upload_seconds` for each `body_bytes` of its size."""
        limits, started, received = self._limits, asyncio.get_running_loop().time(), 0

        async def limited() -> Message:
            nonlocal received
            with suppress(TimeoutError):
                async with asyncio.timeout_at(started + limits.upload_seconds * (1 + received / limits.body_bytes)):
                    message = await receive()
                _check_length(received := received + len(message.get("body", b"")), max_bytes)
                if message["type"] == "http.request":
                    return message
            raise RequestError(408, "The body arrived too slowly, or was cut short.")

        return limited

    async def _buffered(self, scope: Scope, receive: Receive) -> Receive:
        """A body that has been read whole."""
        pending: list[Message] = [{"type": "http.request", "body": await self._read_body(receive)}]
        if scope["path"].endswith("/infer"):
            check_json_size(pending[0]["body"][: _json_length(scope)])

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        return replay

    async def _read_body(self, receive: Receive) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    _check_length(len(body), self._limits.body_bytes)
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            pass
        raise RequestError(408, f"The body did not arrive within {self._limits.upload_seconds} s.")


def _check_length(length: int, max_bytes: int) -> None:
    if length > max_bytes:
        raise RequestError(413, f"The body is above {max_bytes:,} bytes. Send fewer or smaller images.")


def _json_length(scope: Scope) -> int | None:
    """The number of bytes of JSON in a V2 body. The rest is binary tensors."""
    length = Headers(scope=scope).get(JSON_LENGTH_HEADER)
    if length is not None and not (length.isdecimal() and len(length) < 12):
        raise RequestError(400, "The header Inference-Header-Content-Length must be a number of bytes.")
    return None if length is None else int(length)
