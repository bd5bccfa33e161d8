"""A study as a cluster gets it, and what a step can tell about where it runs."""

import os

from oncoflow.cluster import images
from oncoflow.errors import OncoflowError
from oncoflow.study.cluster import Cluster
from oncoflow.study.schema import Study

# Kubernetes fills it from the pod's own field.
NAMESPACE_VARIABLE = "ONCOFLOW_POD_NAMESPACE"


def pod_namespace() -> str | None:
    """The namespace of this step's pod, or None if it does not run on a cluster."""
    return os.environ.get(NAMESPACE_VARIABLE) or None


def with_images(study: Study) -> Study:
    """The study with a whole `cluster` section, in which every image is named."""
    cluster = study.cluster or Cluster()
    registry = (cluster.registry or os.environ.get(images.REGISTRY_VARIABLE) or "localhost/oncoflow").rstrip("/")
    tag = images.tag()
    names = {name: getattr(cluster.images, name) or f"{registry}/{name}:{tag}" for name in images.NAMES}
    return study.model_copy(
        update={"cluster": cluster.model_copy(update={"images": cluster.images.model_copy(update=names)})}
    )


def check_reachable(study: Study, store: str) -> None:
    """Stop if the study needs a file that only this machine has."""
    if not store.startswith("s3://"):
        raise OncoflowError("Steps on a cluster share no disk. Give --store s3://BUCKET/PREFIX, or set ONCOFLOW_STORE.")
    places = {"--data": study.data.source, "data.tcia.sheet": study.data.tcia and study.data.tcia.sheet}
    places["monitor.truth"] = study.monitor.truth
    places |= {f"candidates.{name}.weights": getattr(found, "weights", None) for name, found in study.recipes.items()}
    for setting, place in places.items():
        if place and "://" not in place:
            raise OncoflowError(
                f"A cluster cannot read the local path in {setting}. Give an s3:// or https:// address."
            )
