"""Copies a study's versions to Kubeflow Model Registry. Our own registry stays the record."""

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
    """Bring Model Registry up to date, and say how that went. Any failure is left for the next call to mend."""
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
    """A version's place in its study, in a word or two."""
    if (promotions := active_promotions(decisions)) and promotions[-1].version == version.number:
        return "champion"
    outcomes = [found.outcome for found in decisions if found.version == version.number]
    return _STATES.get(outcomes[-1], outcomes[-1]) if outcomes else "registered"


def _publish(registry: Registry, api: httpx.Client) -> None:
    def call(method: str, path: str, **options: Any) -> Any:
        return api.request(method, path, **options).raise_for_status().json()

    versions, decisions = registry.versions(), registry.decisions()
    found = api.get("/registered_model", params={"name": registry.name})
    if found.status_code == 404:
        model = {
            "name": registry.name,
            "description": versions[-1].settings.get("description", ""),
            "owner": "oncoflow",
        }
        found = api.post("/registered_models", json=model)
    model_id = found.raise_for_status().json()["id"]

    listed: dict[str, Any] = {}
    page: dict[str, Any] = {"nextPageToken": ""}
    while True:
        query = {"pageSize": 200, "nextPageToken": page["nextPageToken"]}
        page = call("GET", f"/registered_models/{model_id}/versions", params=query)
        listed |= {item["name"]: item for item in page["items"] or []}
        if not (page["items"] and page["nextPageToken"]):
            break

    for version in versions:
        # With the digest in its name, a version cannot be taken for one of the same number in another store.
        name, state = f"{version.number}-{version.digest[:12]}", _properties(_state_facts(version, decisions))
        if name not in listed:
            listed[name] = call("POST", "/model_versions", json={"name": name, "registeredModelId": model_id})
        path, known = f"/model_versions/{listed[name]['id']}", listed[name].get("customProperties") or {}
        if state.items() <= known.items():
            continue
        if not call("GET", f"{path}/artifacts")["items"]:
            uri = f"{registry.store.address.rstrip('/')}/bundles/{version.digest}"
            bundle = {"artifactType": "model-artifact", "name": "bundle", "modelFormatName": "oncoflow", "uri": uri}
            call("POST", f"{path}/artifacts", json=bundle)
        properties = known | _properties(_fixed_facts(registry, version)) | state
        call("PATCH", path, json={"description": version.reference, "customProperties": properties})


def _state_facts(version: Version, decisions: list[Decision]) -> dict[str, str | float]:
    own = [found for found in decisions if found.version == version.number]
    last = {"decided_by": own[-1].by, "reason": own[-1].reason} if own else {}
    return {"state": state_of(version, decisions), **last}


def _fixed_facts(registry: Registry, version: Version) -> dict[str, str | float]:
    metrics = json.loads(registry.store.read_from(version.evaluation, "metrics.json"))
    facts = {"digest": version.digest, "run": version.run, "code_version": version.code_version}
    return facts | {name: metrics[name] for name in (*HEADLINE_METRICS, "images") if metrics[name] is not None}


def _properties(facts: dict[str, str | float]) -> dict[str, dict[str, Any]]:
    return {
        name: {"metadataType": "MetadataStringValue", "string_value": value}
        if isinstance(value, str)
        else {"metadataType": "MetadataDoubleValue", "double_value": value}
        for name, value in facts.items()
        if value != ""
    }
