"""Copies a study's versions to Kubeflow Model Registry. oncoflow's registry remains the source of truth.

A study is the configuration that trains a model, and a decision records whether a version of it was promoted.
"""

import json
import os
from typing import Any

import httpx

from oncoflow.evaluation.metrics import HEADLINE_METRICS
from oncoflow.registry import Decision, Registry, Version, active_promotions

TOKEN_KEY = "MODEL_REGISTRY_TOKEN"

_API = "/api/model_registry/v1alpha3"
_STATES = {"passed": "awaiting approval", "promoted": "replaced", "restored": "replaced"}


def publish_versions(registry: Registry, address: str) -> str:
    """Bring Model Registry up to date, and return a status message. After a failure, the next call catches up."""
    try:
        with connect(address) as api:
            _publish(registry, api)
    except httpx.HTTPStatusError as error:
        problem = f"it answered HTTP {error.response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL):
        problem = "it does not answer"
    except (ValueError, KeyError, TypeError):
        problem = "its answer is not that of a Model Registry"
    else:
        return "up to date"
    print(f"Model Registry at {address} was not updated: {problem}. The next run will catch up.", flush=True)
    return f"not updated: {problem}"


def connect(address: str) -> httpx.Client:
    """A client for the server at an address, which may end in the path of another version of the API."""
    token = os.environ.get(TOKEN_KEY, "").strip()
    root = address.rstrip("/") + ("" if "/api/" in address else _API)
    return httpx.Client(base_url=root, headers={"Authorization": f"Bearer {token}"} if token else {}, timeout=10)


def state_of(version: Version, decisions: list[Decision]) -> str:
    """A version's lifecycle state, such as "champion" or "awaiting approval"."""
    if (promotions := active_promotions(decisions)) and promotions[-1].version == version.number:
        return "champion"
    outcomes = [decision.outcome for decision in decisions if decision.version == version.number]
    return _STATES.get(outcomes[-1], outcomes[-1]) if outcomes else "registered"


def _publish(registry: Registry, api: httpx.Client) -> None:
    def call(method: str, path: str, **options: Any) -> Any:
        return api.request(method, path, **options).raise_for_status().json()

    versions, decisions = registry.versions(), registry.decisions()
    response = api.get("/registered_model", params={"name": registry.name})
    if response.status_code == 404:
        model = {
            "name": registry.name,
            "description": versions[-1].settings.get("description", ""),
            "owner": "oncoflow",
        }
        response = api.post("/registered_models", json=model)
    model_id = response.raise_for_status().json()["id"]

    published: dict[str, Any] = {}
    page: dict[str, Any] = {"nextPageToken": ""}
    while True:
        query = {"pageSize": 200, "nextPageToken": page["nextPageToken"]}
        page = call("GET", f"/registered_models/{model_id}/versions", params=query)
        published |= {item["name"]: item for item in page["items"] or []}
        if not (page["items"] and page["nextPageToken"]):
            break

    for version in versions:
        # With the digest in its name, a version cannot be taken for one of the same number in another store.
        name, state = f"{version.number}-{version.digest[:12]}", _properties(_state_metadata(version, decisions))
        if name not in published:
            published[name] = call("POST", "/model_versions", json={"name": name, "registeredModelId": model_id})
        path = f"/model_versions/{published[name]['id']}"
        existing_properties = published[name].get("customProperties") or {}
        if state.items() <= existing_properties.items():
            continue
        if not call("GET", f"{path}/artifacts")["items"]:
            uri = f"{registry.store.address.rstrip('/')}/bundles/{version.digest}"
            bundle = {"artifactType": "model-artifact", "name": "bundle", "modelFormatName": "oncoflow", "uri": uri}
            call("POST", f"{path}/artifacts", json=bundle)
        properties = existing_properties | _properties(_fixed_metadata(registry, version)) | state
        call("PATCH", path, json={"description": version.reference, "customProperties": properties})


def _state_metadata(version: Version, decisions: list[Decision]) -> dict[str, str | float]:
    version_decisions = [decision for decision in decisions if decision.version == version.number]
    last_decision = (
        {"decided_by": version_decisions[-1].by, "reason": version_decisions[-1].reason} if version_decisions else {}
    )
    return {"state": state_of(version, decisions), **last_decision}


def _fixed_metadata(registry: Registry, version: Version) -> dict[str, str | float]:
    metrics = json.loads(registry.store.read_from(version.evaluation, "metrics.json"))
    metadata = {"digest": version.digest, "run": version.run, "code_version": version.code_version}
    return metadata | {name: metrics[name] for name in (*HEADLINE_METRICS, "images") if metrics[name] is not None}


def _properties(metadata: dict[str, str | float]) -> dict[str, dict[str, Any]]:
    return {
        name: {"metadataType": "MetadataStringValue", "string_value": value}
        if isinstance(value, str)
        else {"metadataType": "MetadataDoubleValue", "double_value": value}
        for name, value in metadata.items()
        if value != ""
    }
