"""A real kube-apiserver and etcd on loopback, with the upstream CRDs and our manifests."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes import client

from oncoflow.backends.kubeflow.kube import SERVICE_ACCOUNTS, TRAIN_JOBS, WORKFLOWS, Kube
from tests.support import free_port, program, wait_for

ROOT = Path(__file__).parents[2]
CONTEXT = "test-bed"
PROFILE = "radiology"
STORE = "s3://hospital/oncoflow"


def schemaless_crd(kind, name):
    """Argo's own CRD, as KFP installs it, has no schema either. A TrainJob is checked with Trainer's own models."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": name, "plural": kind.plural},
            "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
        },
    }


@dataclass(frozen=True)
class ControlPlane:
    port: int
    folder: Path
    admin_token: str

    @property
    def authority(self):
        return self.folder / "apiserver.crt"

    @property
    def environment(self):
        return {"KUBECONFIG": str(self.folder / "kubeconfig")}

    @property
    def admin(self):
        return self.client(self.admin_token)

    def client(self, token):
        settings = client.Configuration(f"https://127.0.0.1:{self.port}", {"authorization": f"Bearer {token}"})
        settings.ssl_ca_cert = str(self.authority)
        return Kube(settings)

    def token(self, namespace, account, **spec):
        return self.admin.call("POST", SERVICE_ACCOUNTS, namespace, f"{account}/token", {"spec": spec})["status"][
            "token"
        ]

    def set_status(self, kind, namespace, name, status):
        """As a controller would, unless the object has gone."""
        if self.admin.get(kind, namespace, name):
            self.admin.merge(kind, namespace, f"{name}/status", {"status": status})

    def kubectl(self, *arguments, check=True):
        command = [program("kubectl"), "--context", CONTEXT, "--cache-dir", self.folder / "cache", *arguments]
        done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def deploy(self, store_variables, overlay="standalone", check=True):
        """The user's own command."""
        command = [
            "make",
            "--assume-old=install",
            "deploy",
            f"BIN={Path(sys.prefix) / 'bin'}",
            f"CONTEXT={CONTEXT}",
            f"OVERLAY={overlay}",
            f"PROFILE={PROFILE}",
        ]
        environment = os.environ | self.environment | store_variables | {"KUBECACHEDIR": str(self.folder / "cache")}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout + done.stderr


def upstream_crds():
    beside_data = Path(os.environ.get("ONCOFLOW_TEST_DATA", ROOT.parent / "shared/data")).parent / "crds"
    folder = Path(os.environ.get("ONCOFLOW_TEST_CRDS", beside_data))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ONCOFLOW_TEST_CRDS names no folder of CRDs")
    return [*folder.glob("katib-*.yaml"), *folder.glob("kserve-*.yaml")]


@contextmanager
def control_plane(folder):
    crds, plane = upstream_crds(), ControlPlane(free_port(), folder, secrets.token_hex(16))
    for kind, name in ((WORKFLOWS, "Workflow"), (TRAIN_JOBS, "TrainJob")):
        crds.append(folder / f"{kind.plural}.json")
        crds[-1].write_text(json.dumps(schemaless_crd(kind, name)))
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
    (folder / "tokens").write_text(f"{plane.admin_token},admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{plane.port}", "certificate-authority": str(plane.authority)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": server}],
        "users": [{"name": "admin", "user": {"token": plane.admin_token}}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": "admin"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    options = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "unsafe-no-fsync": "true",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "cert-dir": folder,
            "secure-port": plane.port,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "authorization-mode": "RBAC",
            "token-auth-file": folder / "tokens",
            "service-account-issuer": "https://localhost",
            "service-account-key-file": folder / "key",
            "service-account-signing-key-file": folder / "key",
            "service-cluster-ip-range": "10.0.0.0/24",
        },
    }
    with ExitStack() as stack:
        for name, flags in options.items():
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        wait_for(lambda: plane.kubectl("get", "--raw", "/readyz", check=False) == "ok")
        plane.kubectl("apply", "--server-side", *(f"--filename={path}" for path in crds))
        wait_for(lambda: plane.kubectl("get", "crd", "--output", "json").count('"Established"') == len(crds))
        for namespace in ("kubeflow", PROFILE, "istio-system"):
            plane.kubectl("create", "namespace", namespace)
            plane.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
        yield plane
