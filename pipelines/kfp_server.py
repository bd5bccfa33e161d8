"""A connection to a Kubeflow Pipelines server that the user names, with errors that give their remedy."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kfp_server_api as api
import urllib3

from oncoflow.errors import OncoflowError, Unavailable

TOKEN_VARIABLE = "ONCOFLOW_KFP_TOKEN"
TOKEN_FILE_VARIABLE = "KF_PIPELINES_SA_TOKEN_PATH"

_TIMEOUT_SECONDS = (10, 60)


class Unauthorised(OncoflowError):
    """The server does not accept the token, which may have expired."""


class AlreadyExists(OncoflowError):
    """The server has an object of that name."""


class Server:
    """A KFP API client.

    It uses KFP's generated client, because `kfp.Client` also reads settings and credentials from its environment.
    """

    def __init__(self, host: str, namespace: str) -> None:
        if urlsplit(host).scheme not in ("http", "https"):
            raise OncoflowError("--host must be KFP's address, such as https://kubeflow.example.org/pipeline.")
        self.host = host.rstrip("/")
        settings = api.Configuration(host=self.host)
        settings.ssl_ca_cert = os.environ.get("REQUESTS_CA_BUNDLE")
        settings.retries = urllib3.Retry(2, backoff_factor=0.3, redirect=False)
        if _token():
            settings.api_key, settings.api_key_prefix = {"authorization": _token()}, {"authorization": "Bearer"}
            settings.refresh_api_key_hook = lambda configuration: configuration.api_key.update(authorization=_token())
        client = api.ApiClient(settings)
        self.runs, self.schedules = api.RunServiceApi(client), api.RecurringRunServiceApi(client)
        self.pipelines, self.uploads = api.PipelineServiceApi(client), api.PipelineUploadServiceApi(client)
        self.experiments = api.ExperimentServiceApi(client)
        reply = self.call(api.HealthzServiceApi(client).healthz_service_get_healthz, _preload_content=False)
        try:
            health = dict(json.loads(reply.data))
        except (ValueError, TypeError):
            raise self._error_for(401, "it answered with a page, such as a login form") from None
        if health.get("apiServerReady") is False:
            raise self._error_for(503, "its UI cannot reach its API server")
        # The UI's server proxies API calls, and adds its own fields to the health reply.
        self.has_ui = "apiServerReady" in health
        # A standalone server refuses a namespace, and a multi-user one needs it.
        self.scope = {"namespace": namespace} if health.get("multi_user") else {}

    def call(self, method: Callable[..., Any], **arguments: Any) -> Any:
        """Make one request with a method of the generated client."""
        try:
            return method(**arguments, _request_timeout=_TIMEOUT_SECONDS)
        except urllib3.exceptions.HTTPError:
            raise Unavailable(
                f"No Kubeflow Pipelines server answers at {self.host}. Check --host, and any port forward."
            ) from None
        except api.ApiException as error:
            try:
                body = json.loads(error.body)
                reason = (body.get("message") or body["error_message"])[:600].rstrip(".")
            except (ValueError, KeyError, TypeError, AttributeError):
                reason = f"HTTP {error.status}"
            raise self._error_for(error.status, reason) from None

    def listed(self, method: Callable[..., Any], field: str, **arguments: Any) -> Iterator[Any]:
        """The items in one field of a list call's replies, from all its pages."""
        page_token = ""
        while True:
            reply = self.call(method, page_token=page_token, page_size=100, **arguments)
            yield from getattr(reply, field) or []
            if not (page_token := reply.next_page_token):
                return

    def _error_for(self, status: int, reason: str) -> OncoflowError:
        error_type, remedy = OncoflowError, "Check --host: behind Kubeflow's gateway it ends in /pipeline."
        if status in (302, 303, 401, 403):
            error_type, remedy = (
                Unauthorised,
                f"Set {TOKEN_VARIABLE} to a valid token, and cluster.namespace to your profile.",
            )
        elif status in (400, 409, 500):
            error_type, remedy = (
                AlreadyExists if status == 409 else OncoflowError,
                "`oncoflow doctor` checks the cluster.",
            )
        elif status in (0, 502, 503, 504):
            error_type, remedy = Unavailable, "Try again later."
        return error_type(f"Kubeflow Pipelines refused a request ({reason}). {remedy}")


def name_filter(name: str) -> str:
    """The filter of a list call for the objects with a display name."""
    return json.dumps({"predicates": [{"operation": 1, "key": "display_name", "stringValue": name}]})


def _token() -> str:
    """The bearer token. A projected service account token is renewed on disk, so it is read for each request."""
    file = os.environ.get(TOKEN_FILE_VARIABLE)
    return (os.environ.get(TOKEN_VARIABLE) or (Path(file).read_text() if file else "")).strip()
