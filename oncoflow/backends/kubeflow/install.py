"""Applies an overlay of the manifests, and fills the Secrets from the environment. `make deploy` runs this module.

python -m oncoflow.backends.kubeflow.install MANIFESTS CONTEXT OVERLAY PROFILE
"""

import base64
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from oncoflow.backends.kubeflow import model_registry, pods
from oncoflow.backends.kubeflow.environment import ACCESS_KEYS, ENDPOINT, LOCATION, PRIVATE_CA
from oncoflow.backends.kubeflow.experiment import NAMESPACE_LABEL
from oncoflow.backends.kubeflow.inference_service import SERVICE_ACCOUNT
from oncoflow.backends.kubeflow.kube import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS, Kind, Kube, KubeObject
from oncoflow.backends.kubeflow.policies import minio_keys, policy, store_from_environment
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.store.pseudonyms import KEY_VARIABLE
from oncoflow.study.cluster import Cluster

_ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"
_KEY_ID, _SECRET_KEY, _ = ACCESS_KEYS


def install(manifests: Path, context: str, overlay: str, profile: str) -> None:
    """Set a cluster up. Every setting is checked before the cluster is changed."""
    defaults, folder = Cluster(), manifests / "overlays" / overlay
    run_namespace, serving_namespace = (
        profile if overlay == "multi-user" else defaults.namespace,
        defaults.serving.namespace,
    )
    if not context:
        raise OncoflowError(
            "Name the cluster: make deploy CONTEXT=NAME. `kubectl config get-contexts` lists the names."
        )
    if not folder.is_dir():
        raise OncoflowError(f"There is no overlay {overlay}. Use standalone, multi-user or gpu.")
    if not re.fullmatch(r"[a-z0-9-]+", run_namespace) or run_namespace == serving_namespace:
        raise OncoflowError(
            f"Name your Kubeflow profile, which cannot be {serving_namespace}: make deploy PROFILE=NAME."
        )
    kube = Kube.from_context(context)
    if kube.get(NAMESPACES, None, run_namespace) is None:
        raise OncoflowError(f"There is no namespace {run_namespace}. Check that Kubeflow is installed.")
    rendered_manifests = _kubectl("kustomize", str(folder)).replace("your-profile", run_namespace)
    ca_bundle = os.environ.get("CLUSTER_CA_BUNDLE") or os.environ.get("AWS_CA_BUNDLE")
    certificates = _read_certificates(Path(ca_bundle)) if ca_bundle else ""
    roles = {run_namespace: os.environ.get("PIPELINE_ROLE_ARN"), serving_namespace: os.environ.get("SERVING_ROLE_ARN")}

    # A redeploy keeps these: clients hold the tokens, and splits depend on the key that hashes patient ids.
    persistent_keys = (pods.TOKEN_KEY, KEY_VARIABLE, model_registry.TOKEN_KEY)
    persistent_values = (
        {pods.TOKEN_KEY: secrets.token_hex(32)}
        | _select(read_secret(kube, run_namespace), *persistent_keys)
        | _optional_variables(*persistent_keys)
    )
    common = _optional_variables(*LOCATION) | {
        ENDPOINT: os.environ.get("CLUSTER_ENDPOINT_URL") or _required_variables(ENDPOINT)[ENDPOINT]
    }
    step_keys = (
        {} if roles[run_namespace] else _optional_variables(*ACCESS_KEYS) | _required_variables(_KEY_ID, _SECRET_KEY)
    )
    serving_keys = {} if roles[serving_namespace] else _serving_keys(manifests, read_secret(kube, serving_namespace))

    print(
        _kubectl(
            "--context", context, "apply", "--server-side", "--validate=strict", "-f", "-", stdin=rendered_manifests
        ),
        end="",
    )
    kube.merge(NAMESPACES, None, run_namespace, {"metadata": {"labels": {NAMESPACE_LABEL: "enabled"}}})
    for namespace, account, values in (
        (run_namespace, defaults.service_account, common | step_keys | persistent_values),
        (serving_namespace, SERVICE_ACCOUNT, common | serving_keys | _select(persistent_values, pods.TOKEN_KEY)),
    ):
        _create_or_replace(kube, SECRETS, namespace, pods.SECRET, {"kind": "Secret", "stringData": values})
        annotations = {_ROLE_ANNOTATION: roles[namespace] or None}
        kube.merge(SERVICE_ACCOUNTS, namespace, account, {"metadata": {"annotations": annotations}})
        if certificates:
            content = {"kind": "ConfigMap", "data": {PRIVATE_CA.name: certificates}}
            _create_or_replace(kube, CONFIG_MAPS, namespace, pods.CA_CONFIG_MAP, content)
    print(
        f"Callers' token: kubectl --context {context} get secret {pods.SECRET} -n {serving_namespace} "
        f"-o jsonpath='{{.data.{pods.TOKEN_KEY}}}' | base64 -d"
    )


def read_secret(kube: Kube, namespace: str) -> dict[str, str]:
    """The values in a namespace's Secret, if it has one."""
    secret = kube.get(SECRETS, namespace, pods.SECRET) or {}
    return {key: base64.b64decode(value).decode().strip() for key, value in secret.get("data", {}).items()}


def _serving_keys(manifests: Path, secret: dict[str, str]) -> dict[str, str]:
    """The access keys of served pods: the user's or, on MinIO, generated ones. They are never the steps' keys."""
    if os.environ.get("SERVING_ACCESS_KEY_ID"):
        key_id, secret_key = _required_variables("SERVING_ACCESS_KEY_ID", "SERVING_SECRET_ACCESS_KEY").values()
        if key_id == os.environ.get(_KEY_ID):
            raise OncoflowError(f"SERVING_ACCESS_KEY_ID must not be the key in {_KEY_ID}, which can read every image.")
        return {_KEY_ID: key_id, _SECRET_KEY: secret_key}
    store = store_from_environment()
    existing_keys = (secret[_KEY_ID], secret[_SECRET_KEY]) if _SECRET_KEY in secret else None
    if keys := minio_keys(store, policy(manifests, "serving", store), existing_keys):
        return {_KEY_ID: keys[0], _SECRET_KEY: keys[1]}
    raise OncoflowError(
        f"Served pods need credentials of their own, and none could be created at {ENDPOINT}, as they are on MinIO. "
        "Run `make policies`, give build/policies/serving.json to a new key or role, and set SERVING_ACCESS_KEY_ID and "
        "SERVING_SECRET_ACCESS_KEY, or SERVING_ROLE_ARN."
    )


def _read_certificates(file: Path) -> str:
    """A PEM file's certificates, without any private key that the file also holds."""
    certificates = re.findall(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", file.read_text(), re.DOTALL)
    if not certificates:
        raise OncoflowError(f"{file} holds no certificate in PEM format.")
    return "\n".join([*certificates, ""])


def _create_or_replace(kube: Kube, kind: Kind, namespace: str, name: str, content: KubeObject) -> None:
    body = {"apiVersion": "v1", "metadata": {"name": name, "labels": pods.LABELS}, **content}
    if kube.create(kind, namespace, body) is None:
        kube.call("PUT", kind, namespace, name, body)


def _kubectl(*arguments: str, stdin: str = "") -> str:
    if not shutil.which("kubectl"):
        raise OncoflowError("kubectl is not on the PATH. Install it, or run `make tools`.")
    result = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise OncoflowError(f"kubectl failed: {result.stderr.strip()}")
    return result.stdout


def _select(values: dict[str, str], *names: str) -> dict[str, str]:
    return {name: values[name] for name in names if values.get(name)}


def _optional_variables(*names: str) -> dict[str, str]:
    return _select(dict(os.environ), *names)


def _required_variables(*names: str) -> dict[str, str]:
    if missing := [name for name in names if not os.environ.get(name)]:
        raise OncoflowError(f"Set {' and '.join(missing)}, for the cluster's Secret.")
    return _optional_variables(*names)


if __name__ == "__main__":
    try:
        with user_errors():
            install(Path(sys.argv[1]), *sys.argv[2:])
    except OncoflowError as error:
        sys.exit(f"Error: {error} {error.private}".rstrip())
