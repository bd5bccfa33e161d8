"""The bucket policies in `manifests/policies`, for one store. `make policies` runs this module.

python -m oncoflow.backends.kubeflow.policies MANIFESTS OUT
"""

import json
import os
import secrets
import sys
from pathlib import Path
from string import Template

from minio import MinioAdmin
from minio.error import MinioAdminException
from urllib3.exceptions import HTTPError

from oncoflow.errors import OncoflowError
from oncoflow.store.connection import Connection

ROLES = ("pipeline", "serving", "upkeep")  # `upkeep` is for maintenance: garbage collection and erasing patients.


def store_from_environment() -> str:
    """The S3 store that a cluster is set up for."""
    if not (store := os.environ.get("ONCOFLOW_STORE", "")).startswith("s3://"):
        raise OncoflowError("Set ONCOFLOW_STORE to the cluster's store, as in s3://BUCKET/PREFIX.")
    return store


def policy(manifests: Path, role: str, store: str) -> dict:
    """A role's policy, with the store's bucket and prefix filled in."""
    bucket, _, prefix = store.removeprefix("s3://").partition("/")
    if set(prefix) & set("*?$"):
        raise OncoflowError("A policy would read the *, ? or $ in ONCOFLOW_STORE as a pattern. Use another prefix.")
    values = {"BUCKET": bucket, "PREFIX": f"{prefix.strip('/')}/".lstrip("/")}
    template = Template((manifests / "policies" / f"{role}.json").read_text())
    return json.loads(template.substitute({name: json.dumps(value)[1:-1] for name, value in values.items()}))


def minio_keys(store: str, permissions: dict, existing_keys: tuple[str, str] | None) -> tuple[str, str] | None:
    """Access keys with only these permissions, or None unless the service is a MinIO that lets this user create keys.

    `existing_keys` from an earlier call are reused if they still exist, so that running pods go on working.
    """
    connection = Connection.from_environment(store)
    admin = MinioAdmin(**connection.client_options)
    if (
        existing_keys
        and existing_keys[0].startswith("oncoflow")
        and existing_keys[0] != connection.credentials.retrieve().access_key
    ):
        try:
            admin.update_service_account(access_key=existing_keys[0], secret_key=existing_keys[1], policy=permissions)
            return existing_keys
        except (MinioAdminException, HTTPError):
            pass
    keys = f"oncoflow{secrets.token_hex(6)}", secrets.token_hex(20)
    try:
        admin.add_service_account(access_key=keys[0], secret_key=keys[1], name="oncoflow-serving", policy=permissions)
    except (MinioAdminException, HTTPError):
        return None
    return keys


def main(manifests: str, out: str) -> None:
    """Write each role's policy for ONCOFLOW_STORE."""
    try:
        policies = {role: policy(Path(manifests), role, store_from_environment()) for role in ROLES}
    except OncoflowError as error:
        sys.exit(f"Error: {error}")
    Path(out).mkdir(parents=True, exist_ok=True)
    for role, document in policies.items():
        (path := Path(out, f"{role}.json")).write_text(json.dumps(document, indent=2) + "\n")
        print(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
