"""A bundle (an exported model) as a KServe InferenceService: one pod with the predictor and its explainer sidecar."""

from oncoflow.backends.kubeflow import pods
from oncoflow.backends.kubeflow.kube import KubeObject
from oncoflow.study.cluster import Cluster

SERVICE_ACCOUNT = "oncoflow-serving"
DIGEST_ANNOTATION = "oncoflow/digest"
MODE_ANNOTATION = "serving.kserve.io/deploymentMode"

_PORT = 8080
_START_SECONDS = 600
# KServe copies these to its Ingress. By default ingress-nginx refuses a body over 1 MB, spools the others to its
# disk, and waits 60 s for a response. The server has limits of its own.
_NGINX = {
    "nginx.ingress.kubernetes.io/proxy-body-size": "0",
    "nginx.ingress.kubernetes.io/proxy-request-buffering": "off",
    "nginx.ingress.kubernetes.io/proxy-read-timeout": "720",
}


def inference_service(service: str, model: str, store: str, digest: str, cluster: Cluster) -> KubeObject:
    """The manifest of the InferenceService `service`, which serves one bundle under the model name `model`."""
    serving, images = cluster.serving, cluster.images
    bundle = f"{store.rstrip('/')}/bundles/{digest}"

    def container(name: str, role: str) -> KubeObject:
        resources = getattr(serving, role)
        command = ["python", "-m", "oncoflow.serving.pod", role, bundle]
        return pods.container(
            name, getattr(images, role), command, resources, {"ONCOFLOW_STORE": store}, [pods.TOKEN_KEY]
        )

    def probe(path: str, **timing: int) -> KubeObject:
        return {"httpGet": {"path": path, "port": _PORT}, "timeoutSeconds": 5, **timing}

    # The explainer has no probes: if it could make the pod unready, it could stop predictions.
    predictor = container("kserve-container", "predictor") | {
        "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
        "readinessProbe": probe(f"/v1/models/{model}", periodSeconds=5),
        "startupProbe": probe("/v2/health/live", periodSeconds=5, failureThreshold=_START_SECONDS // 5),
        "livenessProbe": probe("/v2/health/live", periodSeconds=20, failureThreshold=3),
    }
    containers = [predictor, container("explainer", "explainer")]
    spec = pods.pod_spec(cluster, SERVICE_ACCOUNT, containers) | {
        "minReplicas": serving.min_replicas,
        "maxReplicas": serving.max_replicas,
    }
    if serving.mode == "knative":
        spec |= {"scaleMetric": "concurrency", "scaleTarget": 4, "timeout": 600}
        if serving.canary_percent < 100:
            spec["canaryTrafficPercent"] = serving.canary_percent
    else:
        # An old pod stops only once a new one is ready, and first waits to be removed from the Service's endpoints.
        # The explainer waits longer, so that it is still up for the last request that the predictor accepts.
        for pod_container, seconds in zip(containers, ("5", "10"), strict=True):
            pod_container["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", seconds]}}}
        spec |= {
            "scaleMetric": "cpu",
            "scaleTarget": 50,
            "terminationGracePeriodSeconds": 45,
            "deploymentStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        }
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": service,
            "namespace": serving.namespace,
            "labels": pods.LABELS | ({} if service == model else {"networking.kserve.io/visibility": "cluster-local"}),
            "annotations": {MODE_ANNOTATION: serving.mode.capitalize(), DIGEST_ANNOTATION: digest} | _NGINX,
        },
        "spec": {"predictor": spec},
    }
