"""What all of our containers have in common. Each passes the restricted pod security standard."""

from collections.abc import Iterable, Mapping

from oncoflow.cluster.kube import Object
from oncoflow.data.pseudonyms import KEY_VARIABLE
from oncoflow.study.cluster import Cluster, Resources

USER = 65532
SECRET = "oncoflow"
TOKEN_KEY = "ONCOFLOW_TOKEN"
STORE_KEYS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
OPTIONAL_STORE_KEYS = ("AWS_REGION", "AWS_SESSION_TOKEN")
OPTIONAL_STEP_KEYS = (*OPTIONAL_STORE_KEYS, KEY_VARIABLE)

LABELS = {"app.kubernetes.io/part-of": "oncoflow"}
# A mesh's proxy never exits, so a Job with one never ends. Upstream sets this as label and annotation.
NO_MESH = {"sidecar.istio.io/inject": "false"}


def container(
    name: str,
    image: str | None,
    command: list[str],
    resources: Resources,
    environment: Mapping[str, str],
    secrets: Iterable[str] = (),
) -> Object:
    """A container with the store's credentials, whose only writable folder is its own volume at /tmp."""
    keys = dict.fromkeys((*STORE_KEYS, *secrets), False) | dict.fromkeys(OPTIONAL_STORE_KEYS, True)
    amounts = {"cpu": f"{resources.cpu:g}", "memory": resources.memory}
    return {
        "name": name,
        "image": image,
        "command": command,
        "env": [{"name": variable, "value": value} for variable, value in environment.items()]
        + [
            {"name": key, "valueFrom": {"secretKeyRef": {"name": SECRET, "key": key, "optional": optional}}}
            for key, optional in keys.items()
        ],
        "resources": {"requests": dict(amounts), "limits": dict(amounts)},
        # On the container, not the pod: Knative accepts a pod's security context only behind a flag.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": f"{name}-tmp", "mountPath": "/tmp"}],
    }


def pod_spec(cluster: Cluster, containers: list[Object]) -> Object:
    """A pod of such containers. It gets no token for the Kubernetes API."""
    pull = {"imagePullSecrets": [{"name": cluster.pull_secret}]} if cluster.pull_secret else {}
    return pull | {
        "automountServiceAccountToken": False,
        "containers": containers,
        "volumes": [{"name": f"{found['name']}-tmp", "emptyDir": {}} for found in containers],
    }


def threads(resources: Resources) -> dict[str, str]:
    """Libraries count the node's cores, not the container's share, and would start a thread for each."""
    return {"OMP_NUM_THREADS": str(max(1, round(resources.cpu)))}
