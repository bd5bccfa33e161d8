"""What all of our pods have in common. Each passes the restricted pod security standard."""

from collections.abc import Iterable, Mapping

from oncoflow.backends.kubeflow.environment import ACCESS_KEYS, ENDPOINT, LOCATION, PRIVATE_CA
from oncoflow.backends.kubeflow.kube import KubeObject
from oncoflow.study.cluster import Cluster, Resources, StepSettings, TrainStepSettings
from oncoflow.training.checkpoints import SECONDS_VARIABLE

USER = 65532
SECRET = "oncoflow"
CA_CONFIG_MAP = "oncoflow-ca"
TOKEN_KEY = "ONCOFLOW_TOKEN"

# Keys of the Secret. A pod with an IAM role has no access keys.
OPTIONAL_STORE_KEYS = (*ACCESS_KEYS, *LOCATION)

LABELS = {"app.kubernetes.io/part-of": "oncoflow"}
RUN_LABEL = "oncoflow/run"
# An Istio sidecar never exits, so a Job with one never ends. Upstream sets this as label and annotation.
NO_MESH = {"sidecar.istio.io/inject": "false"}

# For a container that only waits or checks.
SMALL = Resources(cpu=1, cpu_request=0.01, memory="512Mi")

_SECURITY_CONTEXT = {
    "runAsNonRoot": True,
    "runAsUser": USER,
    "runAsGroup": USER,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(
    name: str,
    image: str | None,
    command: list[str],
    resources: Resources,
    environment: Mapping[str, str],
    secrets: Iterable[str] = (),
) -> KubeObject:
    """A container with its namespace's credentials, whose only writable folder is its own volume at /tmp."""
    references = {
        key: {"secretKeyRef": {"name": SECRET, "key": key, "optional": key in OPTIONAL_STORE_KEYS}}
        for key in (ENDPOINT, *secrets, *OPTIONAL_STORE_KEYS)
    }
    return {
        "name": name,
        "image": image,
        "command": command,
        "env": [
            {"name": variable, "value": value} for variable, value in {**variables(resources), **environment}.items()
        ]
        + [{"name": variable, "valueFrom": source} for variable, source in references.items()],
        "resources": {
            "requests": {"cpu": f"{resources.reserved_cpu:g}", "memory": resources.memory},
            "limits": {"cpu": f"{resources.cpu:g}", "memory": resources.memory},
        },
        # Knative accepts a security context on a pod only behind a flag, so each container has its own.
        "securityContext": _SECURITY_CONTEXT
        | {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": f"{name}-tmp", "mountPath": "/tmp"},
            {"name": CA_CONFIG_MAP, "mountPath": str(PRIVATE_CA.parent), "readOnly": True},
        ],
    }


def pod_spec(cluster: Cluster, account: str, containers: list[KubeObject]) -> KubeObject:
    """The spec of a pod. Its service account may have a role for the store, but no API token is mounted."""
    pull_secrets = {"imagePullSecrets": [{"name": cluster.pull_secret}]} if cluster.pull_secret else {}
    return pull_secrets | {
        "serviceAccountName": account,
        "automountServiceAccountToken": False,
        "containers": containers,
        "volumes": [
            *({"name": f"{pod_container['name']}-tmp", "emptyDir": {}} for pod_container in containers),
            {"name": CA_CONFIG_MAP, "configMap": {"name": CA_CONFIG_MAP, "optional": True}},
        ],
    }


def job_template(cluster: Cluster, step: StepSettings, component: str, main_container: KubeObject) -> KubeObject:
    """The pod template of a Job, with a step's node selector and tolerations."""
    # Empty fields are left out, since Katib refuses a field that is lost in a round trip through Go's types.
    placement = {"tolerations": cluster.tolerations(step), "nodeSelector": step.node_selector}
    spec = pod_spec(cluster, cluster.service_account, [main_container]) | {
        key: value for key, value in placement.items() if value
    }
    # Katib's collector joins the pod. As root it would stop a trial with a file that the trial cannot read.
    spec |= {"restartPolicy": "Never", "securityContext": _SECURITY_CONTEXT}
    labels = LABELS | NO_MESH | {"app.kubernetes.io/component": component}
    return {"metadata": {"labels": labels, "annotations": NO_MESH}, "spec": spec}


def training_template(
    cluster: Cluster,
    step: StepSettings,
    component: str,
    name: str,
    command: list[str],
    environment: Mapping[str, str],
    gpus: int,
) -> KubeObject:
    """The template of a pod that trains, with shared memory and, if the step has any, this many GPUs."""
    main_container = container(name, cluster.images.components, command, step, environment)
    if step.gpus:
        main_container["resources"]["limits"][cluster.gpu_resource] = str(gpus)
    main_container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    template = job_template(cluster, step, component, main_container)
    memory = {"medium": "Memory", "sizeLimit": _canonical_quantity(step.shared_memory)}
    template["spec"]["volumes"].append({"name": "shm", "emptyDir": memory})
    return template


def variables(resources: Resources) -> dict[str, str]:
    """The settings that a container's process reads from its environment."""
    # Libraries count the node's cores, not the container's share, and would start a thread for each.
    threads = {"OMP_NUM_THREADS": str(max(1, round(resources.cpu)))}
    return threads | (
        {SECONDS_VARIABLE: str(resources.checkpoint_seconds)} if isinstance(resources, TrainStepSettings) else {}
    )


def _canonical_quantity(quantity: str) -> str:
    """A size as Kubernetes would write it, such as 1Gi for 1024Mi. Katib refuses any other spelling."""
    number = int(digits := quantity.rstrip("MGi"))
    unit, base = "MGTPE".index(quantity[len(digits)]), 1024 if quantity.endswith("i") else 1000
    while number % base == 0 and unit < 4:
        number, unit = number // base, unit + 1
    return f"{number}{'MGTPE'[unit]}{'i' * (base == 1024)}"
