"""A Kubernetes API client that works with plain dictionaries, and whose errors say how to fix the problem."""

import json
from typing import Any, NamedTuple

import urllib3
from kubernetes import client, config

from oncoflow.errors import OncoflowError, Unavailable

KubeObject = dict[str, Any]

_TIMEOUT_SECONDS = (10, 60)


class Kind(NamedTuple):
    """A type of object: its API group, version and plural name."""

    group: str
    version: str
    plural: str


EXPERIMENTS = Kind("kubeflow.org", "v1beta1", "experiments")
TRIALS = Kind("kubeflow.org", "v1beta1", "trials")
INFERENCE_SERVICES = Kind("serving.kserve.io", "v1beta1", "inferenceservices")
TRAIN_JOBS = Kind("trainer.kubeflow.org", "v1alpha1", "trainjobs")
WORKFLOWS = Kind("argoproj.io", "v1alpha1", "workflows")
JOBS = Kind("batch", "v1", "jobs")
NAMESPACES = Kind("", "v1", "namespaces")
PODS = Kind("", "v1", "pods")
SECRETS = Kind("", "v1", "secrets")
CONFIG_MAPS = Kind("", "v1", "configmaps")
SERVICE_ACCOUNTS = Kind("", "v1", "serviceaccounts")


class ApiError(OncoflowError):
    """The API answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    """A client for one cluster. Every write asks for strict validation, so that an unknown field is an error."""

    def __init__(self, settings: client.Configuration) -> None:
        settings.retries = urllib3.Retry(4, backoff_factor=0.5, status_forcelist=(429, 502, 503, 504))
        self._client = client.ApiClient(settings)

    @classmethod
    def from_pod(cls) -> "Kube":
        """The cluster that this pod runs in, as the pod's service account."""
        settings = client.Configuration()
        try:
            config.load_incluster_config(settings)
        except config.ConfigException:
            raise OncoflowError("This pod has no service account token. Apply oncoflow's manifests again.") from None
        return cls(settings)

    @classmethod
    def from_context(cls, context: str, kubeconfig: str | None = None) -> "Kube":
        """The cluster of a named context, in the given kubeconfig or else the user's."""
        settings = client.Configuration()
        try:
            config.load_kube_config(kubeconfig, context, client_configuration=settings, persist_config=False)
        except config.ConfigException:
            raise OncoflowError(
                f"Your kubeconfig has no usable context {context}. `kubectl config get-contexts` lists them."
            ) from None
        return cls(settings)

    def get(self, kind: Kind, namespace: str | None, name: str) -> KubeObject | None:
        """An object, or None if it is absent."""
        return self._call_ignoring(404, "GET", kind, namespace, name)

    def find(self, kind: Kind, namespace: str | None, labels: str = "") -> list[KubeObject]:
        """The objects that match a label selector."""
        return self.call("GET", kind, namespace, labelSelector=labels)["items"]

    def create(self, kind: Kind, namespace: str | None, body: KubeObject, **query: str) -> KubeObject | None:
        """Create an object. Returns None if one with that name already exists."""
        return self._call_ignoring(409, "POST", kind, namespace, body=body, fieldValidation="Strict", **query)

    def apply(self, kind: Kind, body: KubeObject, **query: str) -> KubeObject:
        """Create or update an object with server-side apply, which replaces the fields that oncoflow manages."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        options = {"fieldManager": "oncoflow", "force": "true", "fieldValidation": "Strict"}
        return self.call("PATCH", kind, namespace, name, body, "apply-patch+yaml", **options, **query)

    def merge(self, kind: Kind, namespace: str | None, name: str, fields: KubeObject) -> None:
        """Change some fields of an object. None removes a field, and a list replaces the one there."""
        self.call("PATCH", kind, namespace, name, fields, content="merge-patch+json")

    def delete(self, kind: Kind, namespace: str, name: str) -> None:
        """Delete an object and what it owns, if it is there."""
        self._call_ignoring(404, "DELETE", kind, namespace, name, propagationPolicy="Background")

    def call(
        self,
        method: str,
        kind: Kind,
        namespace: str | None,
        name: str = "",
        body: KubeObject | None = None,
        content: str = "json",
        **query: str,
    ) -> KubeObject:
        """Send one request, and return the parsed response."""
        root = f"/apis/{kind.group}/{kind.version}" if kind.group else f"/api/{kind.version}"
        path = "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", kind.plural, name]))
        try:
            reply = self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": f"application/{content}", "Accept": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=_TIMEOUT_SECONDS,
            )
            return json.loads(reply.data)
        except client.ApiException as error:
            if error.status == 429 or error.status >= 500:  # A webhook that is restarting gives 500.
                raise Unavailable(_error_message(error, kind)) from None
            raise ApiError(_error_message(error, kind), error.status) from None
        except urllib3.exceptions.HTTPError:
            host = self._client.configuration.host
            raise Unavailable(f"The Kubernetes API at {host} does not answer. Check that it is up.") from None

    def _call_ignoring(self, status: int, *arguments: Any, **options: Any) -> KubeObject | None:
        try:
            return self.call(*arguments, **options)
        except ApiError as error:
            if error.status != status:
                raise
            return None


def _error_message(error: client.ApiException, kind: Kind) -> str:
    try:
        message = json.loads(error.body)["message"]
    except (ValueError, KeyError, TypeError):
        message = f"it has no {kind.plural} in {kind.group}" if error.status == 404 else error.reason
    remedy = {
        401: "Log in to the cluster again.",
        403: "Apply oncoflow's manifests with `make deploy`; `oncoflow doctor` lists what is missing.",
    }.get(error.status, "`oncoflow doctor` checks the cluster.")
    return f"Kubernetes refused a request: {message.rstrip('.')}. {remedy}"


def true_conditions(resource: KubeObject) -> dict[str, str]:
    """The type and message of each of an object's conditions whose status is True."""
    conditions = resource.get("status", {}).get("conditions") or []
    return {item["type"]: item.get("message", "") for item in conditions if item["status"] == "True"}


def pod_problem(pod: KubeObject) -> str:
    """Why a pod is not running, in Kubernetes' words, or an empty string."""
    status = pod.get("status", {})
    for container in status.get("containerStatuses", []):
        for state in (container.get("lastState", {}), container.get("state", {})):
            details = state.get("terminated") or state.get("waiting") or {}
            if details.get("reason") not in (None, "Completed", "ContainerCreating", "PodInitializing"):
                last_line = details.get("message", "").strip().rpartition("\n")[2]
                return f"{container['name']}: {details['reason']}: {last_line}".rstrip(": .")
    unschedulable = (item for item in status.get("conditions", []) if item.get("reason") == "Unschedulable")
    return next((item.get("message", "Unschedulable").rstrip(".") for item in unschedulable), "")
