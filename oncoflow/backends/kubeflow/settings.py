"""Completes and checks a study, which is the configuration of a run, for use on a cluster."""

import copy
import os
import re
from collections.abc import Iterable, Sequence

from oncoflow.bundle.manifest import Manifest
from oncoflow.code_version import code_version
from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision
from oncoflow.study.cluster import Cluster
from oncoflow.study.load import load_study
from oncoflow.study.schema import Study

IMAGE_NAMES = ("components", "predictor", "explainer")
REGISTRY_VARIABLE = "ONCOFLOW_REGISTRY"


def with_container_images(study: Study) -> Study:
    """The study with a complete `cluster` section, in which every container image is named."""
    cluster = study.cluster or Cluster()
    registry = (cluster.registry or os.environ.get(REGISTRY_VARIABLE) or "localhost/oncoflow").rstrip("/")
    tag = code_version()
    names = {name: getattr(cluster.images, name) or f"{registry}/{name}:{tag}" for name in IMAGE_NAMES}
    return study.model_copy(
        update={"cluster": cluster.model_copy(update={"images": cluster.images.model_copy(update=names)})}
    )


def recorded_study(manifest: Manifest, decisions: Iterable[Decision], changes: Sequence[str]) -> Study:
    """A model's study, with the cluster settings of the first of these promotion decisions made on a cluster.

    Its steps use the container image of this code, since they are compiled from it. The serving images are unchanged.
    """
    cluster = copy.deepcopy(next((decision.deployment for decision in decisions if decision.deployment), None))
    if cluster:
        code_version_tag = r"(?<=/components:)[\w.]+-[0-9a-f]{12}$"
        cluster["images"]["components"] = re.sub(code_version_tag, code_version(), cluster["images"]["components"])
    return load_study(
        manifest.model_dump(include={"name", "classes", "cancer"}) | {"cluster": cluster}, overrides=changes
    )


def check_cluster_compatible(study: Study, store: str) -> None:
    """Fail if the study needs a local file, or has a store address or a namespace that a cluster cannot use."""
    if not store.startswith("s3://"):
        raise OncoflowError("Steps on a cluster share no disk. Give --store s3://BUCKET/PREFIX, or set ONCOFLOW_STORE.")
    if match := re.search(r"\$[($]|\{\{", store):
        raise OncoflowError(f"Kubeflow would rewrite the {match[0]} in --store. Use an address without it.")
    if study.cluster and study.cluster.serving.namespace == study.cluster.namespace:
        raise OncoflowError(
            "cluster.serving.namespace is the namespace of the steps, so served pods would get the steps' keys. "
            "Use another."
        )
    locations = {"monitor.truth": study.monitor.truth}  # This is a spreadsheet of ground-truth diagnoses.
    for key, source in study.data.by_key.items():
        option = "--data" + key.removeprefix("data").replace(".sources.", " ")
        locations[option] = source.source
        for name, server in (("tcia", source.tcia), ("dicomweb", source.dicomweb)):
            locations[f"{key}.{name}.sheet"] = server.sheet if server else None
    locations |= {
        f"candidates.{name}.weights": getattr(recipe, "weights", None) for name, recipe in study.recipes.items()
    }
    for setting, location in locations.items():
        if location and "://" not in location:
            raise OncoflowError(
                f"A cluster cannot read the local path in {setting}. Give an s3:// or https:// address."
            )
