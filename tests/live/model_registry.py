"""Runs in a pod. Prints a model's versions in Model Registry, or archives the model."""

import sys

from oncoflow.backends.kubeflow.environment import adopt_pod_settings
from oncoflow.backends.kubeflow.model_registry import connect

address, name, action = sys.argv[1:]
adopt_pod_settings()
with connect(address) as api:
    path = f"/registered_models/{api.get('/registered_model', params={'name': name}).json()['id']}"
    print((api.patch(path, json={"state": "ARCHIVED"}) if action == "archive" else api.get(f"{path}/versions")).text)
