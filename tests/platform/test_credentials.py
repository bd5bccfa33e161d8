"""What `make deploy` gives the pods, tried on a real MinIO."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from minio.credentials import Credentials

from oncoflow.audit.diagnoses import DiagnosisLog
from oncoflow.audit.predictions import Caller, find_prediction
from oncoflow.audit.shadow import ShadowChoice, current_shadow
from oncoflow.audit.verify import Verification
from oncoflow.backends.kubeflow import environment
from oncoflow.backends.kubeflow.install import read_secret
from oncoflow.backends.kubeflow.kube import CONFIG_MAPS, SERVICE_ACCOUNTS
from oncoflow.backends.kubeflow.policies import policy
from oncoflow.backends.kubeflow.probe import check_serving, check_steps
from oncoflow.errors import Denied, OncoflowError
from oncoflow.monitoring.truth import logged_diagnoses
from oncoflow.registry import Registry
from oncoflow.store import open_store
from oncoflow.store.bucket import Bucket
from oncoflow.store.connection import sts_endpoint
from tests.platform.control_plane import ROOT, STORE
from tests.support import MinioServer, free_port, oncoflow

AUDIENCE = "sts.amazonaws.com"


def use(monkeypatch, values):
    for name, value in values.items():
        monkeypatch.setenv(name, value)


def test_served_pods_predict_and_log_but_reach_nothing_else(plane, variables, run, monkeypatch, tmp_path):
    use(monkeypatch, variables)
    check_steps(store := open_store(STORE))
    with pytest.raises(OncoflowError, match="may read images, list images, read the pseudonym key, read the registry"):
        check_serving(store)
    digest = Registry(open_store(str(run.store)), "small").find("1").digest
    store.build(f"bundles/{digest}", lambda folder: shutil.copytree(run.model, folder, dirs_exist_ok=True))
    private = ["images/scan", "secrets/pseudonym.key", "models/small/decisions/000001.jsonl", "work/prepared/x"]
    for key in private:
        store.create(key, b"private")

    use(monkeypatch, read_secret(plane.admin, "oncoflow") | {"ONCOFLOW_CACHE": str(tmp_path)})
    check_serving(served := open_store(STORE))
    prediction = json.loads(oncoflow("predict", f"{STORE}/bundles/{digest}", run.image(), "--json").stdout)
    log = f"predictions/small/{prediction['id'].split('-')[1]}"
    assert find_prediction(store, prediction["id"])
    assert store.anchors(log)
    (diagnoses := DiagnosisLog(served, "small", ["benign"])).record(
        [diagnoses.checked(prediction["id"], "benign", Caller())]
    )
    assert [one.truth for one in logged_diagnoses(store, "small")[0]] == ["benign"]
    ShadowChoice(by="tester", digest=digest).put(store, "small")
    assert current_shadow(served, "small").digest == digest
    for key in (*private, f"{log}/000001.jsonl"):
        for attempt in (served.read, lambda key: served.remove([key])):
            with pytest.raises(Denied):
                attempt(key)
    for key in ("models/small/decisions/000002.jsonl", f"bundles/{digest}/more", "secrets/log.other"):
        with pytest.raises(Denied):
            served.create(key, b"")
    with pytest.raises(Denied):
        served.names("predictions")


def test_steps_may_delete_only_from_the_cache(minio, bucket, monkeypatch):
    rights = policy(ROOT / "manifests", "pipeline", bucket)
    minio.admin.add_service_account(access_key="steps", secret_key="the-steps-secret", policy=rights)
    use(monkeypatch, {"AWS_ACCESS_KEY_ID": "steps", "AWS_SECRET_ACCESS_KEY": "the-steps-secret"})
    check_steps(store := open_store(bucket))
    assert (store.names("work"), Verification(store).findings) == ([], [])
    with pytest.raises(Denied):
        Bucket(bucket).remove(["secrets/log.key"])


def test_deploy_never_gives_served_pods_the_steps_keys(plane, variables):
    before = read_secret(plane.admin, "oncoflow")
    same = {"SERVING_ACCESS_KEY_ID": variables["AWS_ACCESS_KEY_ID"], "SERVING_SECRET_ACCESS_KEY": "any"}
    assert "must not be the key" in plane.deploy(variables | same, check=False)
    no_minio = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    assert "make policies" in plane.deploy(variables | no_minio, check=False)
    assert read_secret(plane.admin, "oncoflow") == before


def test_deploy_with_roles_and_a_private_authority(plane, variables, tmp_path):
    (tmp_path / "ca.pem").write_text(plane.authority.read_text() + (plane.folder / "key").read_text())
    given = {
        "PIPELINE_ROLE_ARN": "arn:steps",
        "SERVING_ROLE_ARN": "arn:serving",
        "CLUSTER_CA_BUNDLE": str(tmp_path / "ca.pem"),
    }
    try:
        plane.deploy(variables | given)
        for namespace, name, role in (("kubeflow", "pipeline", "arn:steps"), ("oncoflow", "serving", "arn:serving")):
            assert read_secret(plane.admin, namespace).keys() == {"AWS_ENDPOINT_URL", "ONCOFLOW_TOKEN"}
            annotations = plane.admin.get(SERVICE_ACCOUNTS, namespace, f"oncoflow-{name}")["metadata"]["annotations"]
            assert annotations == {"eks.amazonaws.com/role-arn": role}
            assert plane.admin.get(CONFIG_MAPS, namespace, "oncoflow-ca")["data"] == {
                "ca.crt": plane.authority.read_text()
            }
    finally:
        plane.deploy(variables)
    assert "annotations" not in plane.admin.get(SERVICE_ACCOUNTS, "oncoflow", "oncoflow-serving")["metadata"]


def test_a_pod_takes_the_stores_settings_and_trusts_the_private_authority(plane, monkeypatch):
    """The API server stands for an S3 service with a private certificate: once it is trusted, it can answer."""
    ours = {
        "AWS_ENDPOINT_URL": f"https://127.0.0.1:{plane.port}",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
    }
    launchers = {"AWS_ENDPOINT_URL": "http://kfp.invalid", "AWS_SESSION_TOKEN": "theirs", "AWS_REGION": "eu-west-1"}
    monkeypatch.setattr(os, "environ", launchers | {environment.PREFIX + name: value for name, value in ours.items()})
    environment.adopt_pod_settings()
    assert ours.items() <= os.environ.items() and "AWS_SESSION_TOKEN" not in os.environ
    with pytest.raises(OncoflowError, match="is not trusted"):
        Bucket("s3://bucket").create("key", b"")
    monkeypatch.setattr(environment, "PRIVATE_CA", plane.authority)
    environment.adopt_pod_settings()
    with pytest.raises(Denied):
        Bucket("s3://bucket").create("key", b"")


def test_a_role_is_assumed_with_a_token_that_is_renewed(plane, tmp_path, monkeypatch):
    binding = ["clusterrolebinding", "discovery", "--clusterrole=system:service-account-issuer-discovery"]
    plane.kubectl("create", *binding, "--group=system:unauthenticated")
    issuer = {
        "MINIO_IDENTITY_OPENID_CONFIG_URL": f"https://127.0.0.1:{plane.port}/.well-known/openid-configuration",
        "MINIO_IDENTITY_OPENID_CLIENT_ID": AUDIENCE,
        "MINIO_IDENTITY_OPENID_CLAIM_NAME": "sub",
        "SSL_CERT_FILE": str(plane.authority),
    }
    accounts = {"pipeline": ("kubeflow", "oncoflow-pipeline"), "serving": ("oncoflow", "oncoflow-serving")}
    with MinioServer(tmp_path, **issuer) as minio:
        minio.client.make_bucket("hospital")
        for role, account in accounts.items():
            name = ":".join(["system", "serviceaccount", *account])
            minio.admin.policy_add(name, policy=policy(ROOT / "manifests", role, STORE))
        token = tmp_path / "token"
        use(
            monkeypatch,
            {"AWS_ENDPOINT_URL": minio.variables["AWS_ENDPOINT_URL"], "AWS_WEB_IDENTITY_TOKEN_FILE": str(token)},
        )
        monkeypatch.setenv("AWS_ROLE_ARN", "by-claim")
        token.write_text(plane.token(*accounts["pipeline"], audiences=[AUDIENCE]))
        check_steps(store := open_store(STORE))

        token.write_text(plane.token(*accounts["serving"], audiences=[AUDIENCE]))
        assert store.names("images") == [], "its keys last until they expire"
        monkeypatch.setattr(Credentials, "is_expired", lambda self: True)
        check_serving(store)

        token.write_text(for_the_api := plane.token(*accounts["pipeline"]))
        with pytest.raises(OncoflowError, match="was not accepted") as refusal:
            store.read("images/x")
        assert for_the_api not in str(refusal.value)


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [
        ("https://s3.eu-west-1.amazonaws.com", "https://sts.eu-west-1.amazonaws.com/"),
        ("https://s3.amazonaws.com.example.org", "https://s3.amazonaws.com.example.org"),
    ],
)
def test_a_token_goes_to_aws_only_if_the_store_is_there(endpoint, expected):
    assert sts_endpoint(endpoint, "eu-west-1") == expected


def test_make_policies_fills_in_the_store(tmp_path):
    command = [sys.executable, "-m", "oncoflow.backends.kubeflow.policies", ROOT / "manifests", tmp_path]
    subprocess.run(command, env=os.environ | {"ONCOFLOW_STORE": "s3://models/a/b/"}, check=True, capture_output=True)
    assert (
        "arn:aws:s3:::models/a/b/bundles/*"
        in json.loads((tmp_path / "serving.json").read_text())["Statement"][0]["Resource"]
    )
