"""Loads a bundle's members, which are the models of its ensemble, as stages.

A member has a stage for the whole image, and may have a second, its `close_up`, for a region of interest (ROI).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from oncoflow.bundle.classifiers import Classifier, pooled
from oncoflow.bundle.graph import Graph
from oncoflow.bundle.manifest import FORMAT, ROI_FOLDER, Architecture, Member
from oncoflow.bundle.roi import ROI_WEIGHT, Roi

StageModel = Callable[[np.ndarray], Mapping[str, np.ndarray]]
"""Takes a preprocessed image, and returns the fields of a `StageOutput` by name."""


@dataclass(frozen=True)
class FeatureModel:
    """A classifier on extracted features. They are `spatial` if each one belongs to a position in the image."""

    extract: Callable[[np.ndarray], np.ndarray]
    classifier: Classifier
    grid: int
    spatial: bool

    def logits(self, features: np.ndarray) -> np.ndarray:
        """The logits of a batch of feature maps."""
        return self.classifier.logits(pooled(features, self.grid))

    def __call__(self, image: np.ndarray) -> Mapping[str, np.ndarray]:
        features = self.extract(image)
        return {"logits": self.logits(features[None])[0], "features": features}


@dataclass(frozen=True)
class Stage:
    """One model of a member, and its weight in that member. An ROI stage follows the stage that localises it."""

    model: StageModel
    folder: Path
    architecture: Architecture | None = None
    weight: float = 1
    is_roi: bool = False

    def shown(self, image: np.ndarray, roi: Roi) -> np.ndarray:
        """This stage's input: the crop of an ROI, or else the whole preprocessed image."""
        return roi.crop(image, self.architecture.size) if self.is_roi and self.architecture else image


@dataclass(frozen=True)
class StageOutput:
    """The region that a stage was shown, and its outputs, which have the names of `models.heads.Outputs`."""

    roi: Roi
    logits: np.ndarray
    features: np.ndarray
    head_maps: np.ndarray | None = None
    lesion_logits: np.ndarray | None = None


@dataclass(frozen=True)
class ForwardPass:
    """The output of each stage for one image, and the weighted mean of their logits."""

    logits: np.ndarray
    stages: list[StageOutput]


def load_member(folder: Path, member: Member, throughput: bool = False, bundle_format: int = FORMAT) -> list[Stage]:
    """Load the stages of the member in a folder."""
    if (feature_classifier := member.vector) is None:
        assert member.architecture
        load = partial(_load_network, throughput=throughput, bundle_format=bundle_format)
        if member.close_up is None:
            return [Stage(load(folder, member.architecture), folder, member.architecture)]
        return [
            Stage(load(folder, member.architecture), folder, member.architecture, 1 - ROI_WEIGHT),
            Stage(load(folder / ROI_FOLDER, member.close_up), folder / ROI_FOLDER, member.close_up, ROI_WEIGHT, True),
        ]
    if feature_classifier.backbone:
        backbone = Graph(folder, throughput=throughput, output_names=["features"])
        model = FeatureModel(
            lambda image: backbone(image)["features"], Classifier.load(folder), feature_classifier.grid, True
        )
    else:
        from oncoflow.images.features import as_maps

        model = FeatureModel(
            partial(as_maps, groups=feature_classifier.features), Classifier.load(folder), 1, spatial=False
        )
    return [Stage(model, folder)]


def run_stages(stages: Sequence[Stage], image: np.ndarray, reuse_rois: ForwardPass | None = None) -> ForwardPass:
    """Run every stage on a preprocessed image. With `reuse_rois`, ROI stages see the same regions as in that pass."""
    outputs: list[StageOutput] = []
    for index, stage in enumerate(stages):
        roi = Roi()
        if stage.is_roi:
            roi = reuse_rois.stages[index].roi if reuse_rois else Roi.locate(np.asarray(outputs[-1].lesion_logits))
        outputs.append(StageOutput(roi, **stage.model(stage.shown(image, roi))))
    logits = np.average([output.logits for output in outputs], 0, [stage.weight for stage in stages])
    return ForwardPass(logits, outputs)


def _load_network(folder: Path, architecture: Architecture, throughput: bool, bundle_format: int) -> StageModel:
    load_graph = partial(Graph, folder, throughput=throughput, bfloat16=architecture.bfloat16)
    if bundle_format >= 3:
        return load_graph()
    # Earlier graphs have unnamed outputs. Format 1 lacks the third, and format 2 keeps each head's lesion logits in the
    # last channel of that head's maps.
    graph = load_graph(output_names=["logits", "features", "head_maps"])

    def run(image: np.ndarray) -> Mapping[str, np.ndarray]:
        outputs = graph(image)
        if architecture.head == "attention" and "head_maps" in outputs:
            by_head = np.split(outputs["head_maps"], architecture.copies)
            outputs["lesion_logits"] = np.stack([maps[-1] for maps in by_head])
        return outputs

    return run
