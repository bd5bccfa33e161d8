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
    runs, serving = profile if overlay == "multi-user" else defaults.namespace, defaults.serving.namespace
    if not context:
        raise OncoflowError(
            "Name the cluster: make deploy CONTEXT=NAME. `kubectl config get-contexts` lists the names."
        )
    if not folder.is_dir():
        raise OncoflowError(f"There is no overlay {overlay}. Use standalone, multi-user or gpu.")
    if not re.fullmatch(r"[a-z0-9-]+", runs) or runs == serving:
        raise OncoflowError(f"Name your Kubeflow profile, which cannot be {serving}: make deploy PROFILE=NAME.")
    kube = Kube.from_context(context)
    if kube.get(NAMESPACES, None, runs) is None:
        raise OncoflowError(f"There is no namespace {runs}. Check that Kubeflow is installed.")
    objects = _kubectl("kustomize", str(folder)).replace("your-profile", runs)
    authority = os.environ.get("CLUSTER_CA_BUNDLE") or os.environ.get("AWS_CA_BUNDLE")
    certificates = _certificates(Path(authority)) if authority else ""
    roles = {runs: os.environ.get("PIPELINE_ROLE_ARN"), serving: os.environ.get("SERVING_ROLE_ARN")}

    # Callers hold the token, and the store's splits depend on the pseudonym key, so they outlive a second deploy.
    lasting = (pods.TOKEN_KEY, KEY_VARIABLE, model_registry.TOKEN_KEY)
    private = {pods.TOKEN_KEY: secrets.token_hex(32)} | _of(read_secret(kube, runs), *lasting) | _given(*lasting)
    common = _given(*LOCATION) | {ENDPOINT: os.environ.get("CLUSTER_ENDPOINT_URL") or _required(ENDPOINT)[ENDPOINT]}
    step_keys = {} if roles[runs] else _given(*ACCESS_KEYS) | _required(_KEY_ID, _SECRET_KEY)
    serving_keys = {} if roles[serving] else _serving_keys(manifests, read_secret(kube, serving))

    print(
        _kubectl("--context", context, "apply", "--server-side", "--validate=strict", "-f", "-", given=objects), end=""
    )
    kube.merge(NAMESPACES, None, runs, {"metadata": {"labels": {NAMESPACE_LABEL: "enabled"}}})
    for namespace, account, values in (
        (runs, defaults.service_account, common | step_keys | private),
        (serving, SERVICE_ACCOUNT, common | serving_keys | _of(private, pods.TOKEN_KEY)),
    ):
        _replace(kube, SECRETS, namespace, pods.SECRET, {"kind": "Secret", "stringData": values})
        annotations = {_ROLE_ANNOTATION: roles[namespace] or None}
        kube.merge(SERVICE_ACCOUNTS, namespace, account, {"metadata": {"annotations": annotations}})
        if certificates:
            content = {"kind": "ConfigMap", "data": {PRIVATE_CA.name: certificates}}
            _replace(kube, CONFIG_MAPS, namespace, pods.CA_CONFIG_MAP, content)
    print(
        f"Callers' token: kubectl --context {context} get secret {pods.SECRET} -n {serving} "
        f"-o jsonpath='{{.data.{pods.TOKEN_KEY}}}' | base64 -d"
    )


def read_secret(kube: Kube, namespace: str) -> dict[str, str]:
    """The values in a namespace's Secret, if it has one."""
    found = kube.get(SECRETS, namespace, pods.SECRET) or {}
    return {key: base64.b64decode(value).decode().strip() for key, value in found.get("data", {}).items()}


def _serving_keys(manifests: Path, secret: dict[str, str]) -> dict[str, str]:
    """The keys of served pods: those that the user gives or, on MinIO, new ones. They are never the steps' keys."""
    if os.environ.get("SERVING_ACCESS_KEY_ID"):
        key_id, secret_key = _required("SERVING_ACCESS_KEY_ID", "SERVING_SECRET_ACCESS_KEY").values()
        if key_id == os.environ.get(_KEY_ID):
            raise OncoflowError(f"SERVING_ACCESS_KEY_ID must not be the key in {_KEY_ID}, which can read every image.")
        return {_KEY_ID: key_id, _SECRET_KEY: secret_key}
    store, kept = store_from_environment(), (secret[_KEY_ID], secret[_SECRET_KEY]) if _SECRET_KEY in secret else None
    if made := minio_keys(store, policy(manifests, "serving", store), kept):
        return {_KEY_ID: made[0], _SECRET_KEY: made[1]}
    raise OncoflowError(
        f"Served pods need credentials of their own, and the service at {ENDPOINT} did not make any. Run `make "
        "policies`, give build/policies/serving.json to a new key or role, and set SERVING_ACCESS_KEY_ID and "
        "SERVING_SECRET_ACCESS_KEY, or SERVING_ROLE_ARN."
    )


def _certificates(file: Path) -> str:
    """A PEM file's certificates, without any private key that lies among them."""
    found = re.findall(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", file.read_text(), re.DOTALL)
    if not found:
        raise OncoflowError(f"{file} holds no certificate in PEM format.")
    return "\n".join([*found, ""])


def _replace(kube: Kube, kind: Kind, namespace: str, name: str, content: KubeObject) -> None:
    body = {"apiVersion": "v1", "metadata": {"name": name, "labels": pods.LABELS}, **content}
    if kube.create(kind, namespace, body) is None:
        kube.call("PUT", kind, namespace, name, body)


def _kubectl(*arguments: str, given: str = "") -> str:
    if not shutil.which("kubectl"):
        raise OncoflowError("kubectl is not on the PATH. Install it, or run `make tools`.")
    done = subprocess.run(["kubectl", *arguments], input=given, capture_output=True, text=True)
    if done.returncode:
        raise OncoflowError(f"kubectl failed: {done.stderr.strip()}")
    return done.stdout


def _of(values: dict[str, str], *names: str) -> dict[str, str]:
    return {name: values[name] for name in names if values.get(name)}


def _given(*names: str) -> dict[str, str]:
    return _of(dict(os.environ), *names)


def _required(*names: str) -> dict[str, str]:
    if missing := [name for name in names if not os.environ.get(name)]:
        raise OncoflowError(f"Set {' and '.join(missing)}, for the cluster's Secret.")
    return _given(*names)


if __name__ == "__main__":
    try:
        with user_errors():
            install(Path(sys.argv[1]), *sys.argv[2:])
    except OncoflowError as error:
        sys.exit(f"Error: {error} {error.private}".rstrip())
