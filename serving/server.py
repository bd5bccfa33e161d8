"""KServe's model server, without its model repository and version routes, on a socket that the caller provides."""

import logging
import warnings
from collections.abc import Callable
from socket import socket
from typing import Any

import kserve
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from kserve.errors import InvalidInput, ModelNotFound, ModelNotReady
from kserve.model_repository import ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from oncoflow import NOTICE, __version__
from oncoflow.serving.guard import Guard, error_reply
from oncoflow.serving.limits import Limits
from oncoflow.serving.protocol import JSON_LENGTH_HEADER, RequestError, parse_binary_v2

_GRACE_SECONDS = 30
_REMOVED_ROUTES = ("/v2/repository/", "/v2/models/{model_name}/versions/")


class _DataPlane(DataPlane):
    """Leaves V1 bodies as bytes for the model to read, and is ready only when its model is."""

    def decode(self, body: Any, headers: Any, protocol_version: str = "v1", model_name: Any = None) -> Any:
        if protocol_version == "v1":
            return body, {}
        try:
            if isinstance(body, bytes) and (length := headers.get(JSON_LENGTH_HEADER)):
                return parse_binary_v2(body, int(length), model_name), {}
            return super().decode(body, headers, protocol_version, model_name)
        except Exception:  # Its errors quote the request.
            raise RequestError(400, "The body is not a valid Open Inference Protocol request.") from None

    async def ready(self) -> bool:
        return all(model.ready for model in self.model_registry.get_models().values())


def create_app(
    model: kserve.Model,
    limits: Limits,
    token: str | None,
    open_paths: tuple[str, ...] = (),
    *,
    client_facing: bool = True,
) -> FastAPI:
    """KServe's V1 and V2 routes for one model, behind the `Guard` middleware. `open_paths` need no token."""
    for name in ("kserve", "kserve.trace"):
        logging.getLogger(name).disabled = True  # They log paths and exception text.
    warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # KServe triggers it on every request.
    repository = ModelRepository()
    repository.update(model)
    app = FastAPI(
        title=f"oncoflow: {model.name}", version=__version__, description=NOTICE, docs_url=None, redoc_url=None
    )
    rest = RESTServer("", _DataPlane(repository), ModelRepositoryExtension(repository), http_port=0)
    rest._register_endpoints(app)
    _drop_routes(app.router, lambda path: path == "/" or path.startswith(_REMOVED_ROUTES))

    def reject(error_type: type[Exception], status: int, message: str) -> None:
        app.add_exception_handler(error_type, lambda request, error: error_reply(RequestError(status, message)))

    reject(ModelNotFound, 404, f"This server has one model, {model.name}.")
    reject(ModelNotReady, 503, "The model is not ready.")
    for error_type in (InvalidInput, RequestValidationError):
        reject(error_type, 400, "The body is not a valid Open Inference Protocol request.")
    app.add_exception_handler(HTTPException, _http_error)
    health = ("/v2/health/live", "/v2/health/ready", f"/v1/models/{model.name}", f"/v2/models/{model.name}/ready")
    app.user_middleware = [
        Middleware(
            Guard, limits=limits, token=token, open_paths=frozenset(health + open_paths), client_facing=client_facing
        )
    ]
    return app


def _drop_routes(router: Any, unwanted: Callable[[str], bool]) -> None:
    router.routes[:] = [route for route in router.routes if not unwanted(getattr(route, "path", ""))]
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            _drop_routes(inner, unwanted)


def _http_error(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 500
    messages = {404: "There is no such route. /openapi.json lists them.", 405: "This route takes another HTTP method."}
    return error_reply(RequestError(status, messages.get(status, "The request cannot be read.")))


def run_app(app: ASGIApp, listener: socket) -> None:
    """Serve until a stop signal, then finish requests in progress. URLs are not logged, since callers choose them."""
    config = uvicorn.Config(
        app,
        access_log=False,
        lifespan="off",
        log_level="error",
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ws="none",
    )
    uvicorn.Server(config).run([listener])
