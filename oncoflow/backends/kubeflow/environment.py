"""The variables and files that tell a pod where it runs and how to reach the store."""

import os
import tempfile
from pathlib import Path

import certifi

# Kubernetes fills these two from the pod's own fields.
NAMESPACE_VARIABLE = "ONCOFLOW_POD_NAMESPACE"
WORKFLOW_VARIABLE = "ONCOFLOW_POD_WORKFLOW"

# KFP's launcher shares a step's container, and would send its own artifacts to our AWS_ENDPOINT_URL with our
# keys. So the store's settings enter a step's pod under this prefix, and only our process gives them their usual names.
PREFIX = "ONCOFLOW_POD_"
ENDPOINT = "AWS_ENDPOINT_URL"
ACCESS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
LOCATION = ("AWS_REGION", "AWS_ENDPOINT_URL_STS")

PRIVATE_CA = Path("/etc/oncoflow/ca/ca.crt")
_TRUST_VARIABLES = ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def pod_namespace() -> str | None:
    """The namespace of this step's pod, or None if it does not run on a cluster."""
    return os.environ.get(NAMESPACE_VARIABLE) or None


def adopt_pod_settings() -> None:
    """In a pod, copy the store's settings to their usual variables, and trust any private certificate authority."""
    if PREFIX + ENDPOINT in os.environ:
        for name in ACCESS_KEYS:
            os.environ.pop(name, None)  # Any that the platform put here are for KFP's store.
        names = (ENDPOINT, *ACCESS_KEYS, *LOCATION)
        os.environ |= {name: value for name in names if (value := os.environ.get(PREFIX + name))}
    if PRIVATE_CA.is_file():
        with tempfile.NamedTemporaryFile("w", suffix=".crt", delete=False) as bundle:
            bundle.write(f"{certifi.contents()}\n{PRIVATE_CA.read_text()}")
        os.environ |= dict.fromkeys(_TRUST_VARIABLES, bundle.name)
