"""Writes each prediction to the prediction log before the server returns it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.types import Scope

from oncoflow.audit.predictions import CALLER_HEADER, Caller, PredictionLog, Verb
from oncoflow.audit.streams import NotRecorded
from oncoflow.bundle.prediction import Prediction
from oncoflow.serving.protocol import RequestError

# The `Guard` middleware overwrites any value that the request had, and the predictor forwards it to its sidecar.
IDENTITY_HEADER = "x-oncoflow-identity"

# Names set by Kubeflow's gateway or oauth2-proxy take precedence over the name that a caller gives.
_NAME_HEADERS = ("kubeflow-userid", "x-forwarded-user", CALLER_HEADER)
_MAX_NAME_LENGTH = 128


def identity(scope: Scope) -> str:
    """The value of `IDENTITY_HEADER` for a request from outside."""
    headers = Headers(scope=scope)
    name = next((headers[header] for header in _NAME_HEADERS if headers.get(header)), "")
    caller = Caller(
        name=name.encode("latin-1").decode(errors="replace")[:_MAX_NAME_LENGTH],
        address=(scope.get("client") or [""])[0],
    )
    return caller.model_dump_json(ensure_ascii=True)


def record(
    log: PredictionLog,
    predictions: Sequence[Prediction],
    files: Sequence[bytes | None],
    headers: Mapping[str, str],
    verb: Verb,
) -> None:
    """Record a request's predictions, or fail the request."""
    with recording_errors():
        log.record(list(zip(predictions, map(log.hash_of, files), strict=True)), caller_of(headers), verb)


def caller_of(headers: Mapping[str, str]) -> Caller:
    """Who made a request that has passed the `Guard` middleware."""
    return Caller.model_validate_json(headers.get(IDENTITY_HEADER, "{}"))


@contextmanager
def recording_errors() -> Iterator[None]:
    """Fail the request if a prediction cannot be recorded."""
    try:
        yield
    except NotRecorded as error:
        logging.getLogger("oncoflow.serving").error("%s", error)
        raise RequestError(
            503, "The prediction could not be recorded in the store, so none is given. Try again."
        ) from None
