"""`bundle.json`: what a bundle (an exported model's folder) holds. Its SHA-256 is the bundle's address."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from oncoflow import NOTICE
from oncoflow.artifacts.credit import Credit, data_title
from oncoflow.artifacts.names import BUNDLE_MANIFEST, TRAINING_HASHES
from oncoflow.bundle.reference import Reference
from oncoflow.digests import file_digest
from oncoflow.errors import OncoflowError
from oncoflow.parallel import thread_map
from oncoflow.study.base import Name, normal_classes
from oncoflow.study.inputs import Preprocess, Tiles

FORMAT = 3
ROI_FOLDER, OUTLINE_FOLDER = "close-up", "outline"


class Calibration(BaseModel):
    """Probabilities are the softmax of `logits / temperature + bias`."""

    temperature: float
    bias: list[float]


class Thresholds(BaseModel):
    """The thresholds that decide a prediction's status.

    `cancer_probability` was fitted on `cancers` images, in `cancer_groups` groups where known. `novelty` is the
    out-of-distribution score above which an image is refused.

    A prediction is `uncertain` if its top probability is below `confidence`, or if its label is not a cancer but its
    probability of cancer reaches `cancer_probability`. That threshold is set to reach the target `sensitivity`.
    """

    sensitivity: float
    cancer_probability: float
    cancers: int
    cancer_groups: int | None = None
    confidence: float
    novelty: float


class Architecture(BaseModel):
    """Enough to rebuild a network as a torch module, offline.

    `copies` is the number of heads in the head ensemble. `bfloat16` says that the network gives its float32 outputs in
    that precision. `blocks` lists the backbone's blocks whose outputs are used, `tuned_blocks` counts the fine-tuned
    blocks after them, and `width` is a head's hidden size.
    """

    backbone: str
    blocks: list[int]
    size: int
    head: Literal["attention", "pooled"]
    channels: int
    width: int = 0
    batch_norm: bool = False
    copies: int = 1
    tuned_blocks: int = 0
    bfloat16: bool = False


class FeatureClassifier(BaseModel):
    """What a classifier reads: a backbone's maps averaged over `grid` × `grid` cells, or hand-crafted `features`."""

    classifier: str
    backbone: str = ""
    grid: int = 1
    features: list[str] = []


class Member(BaseModel):
    """One exported model, in the bundle's folder of this name: a network, or a classifier on a feature vector.

    `close_up` describes a second network, in the subfolder `ROI_FOLDER`, that classifies a crop around the lesion.
    With `outlines`, it has a segmentation decoder in `OUTLINE_FOLDER`, which reads the features of its last network.
    """

    name: Name
    family: str
    architecture: Architecture | None = None
    vector: FeatureClassifier | None = None
    weights_licence: str = ""
    close_up: Architecture | None = None
    close_up_licence: str = ""
    outlines: bool = False

    @property
    def backbone(self) -> str:
        """The name of this member's backbone, or an empty string."""
        return next(description.backbone for description in (self.architecture, self.vector) if description)


class Manifest(BaseModel):
    """A bundle's description, with the SHA-256 of each of its other files. The `normal` classes show no lesion.

    `reference` summarises the model's held-out predictions, against which drift is measured.
    """

    format: int = FORMAT
    notice: str = NOTICE
    name: Name
    modality: str
    classes: list[str]
    cancer: list[str]
    normal: list[str] = Field(default_factory=lambda fields: normal_classes(fields.get("classes", [])))
    preprocess: Preprocess
    tiles: Tiles | None = None
    members: list[Member]
    calibration: Calibration
    thresholds: Thresholds
    reference: Reference = Reference()
    provenance: dict[str, Any]
    files: dict[str, str] = {}

    @property
    def is_cancer(self) -> np.ndarray:
        """Whether each class is a cancer."""
        return np.isin(self.classes, self.cancer)

    @property
    def track_record(self) -> str:
        """How often this model missed a cancer, and where that was measured."""
        sources = {name: Credit(**source) for name, source in (self.provenance.get("sources") or {}).items()}
        title = data_title(Credit(**self.provenance.get("data") or {}), sources)
        where = f"in its development data{f' ({title})' if title else ''}, each assessed without being learnt from"
        if "recalibrated" in self.provenance:
            where = "from the hospital to which it was recalibrated"
        return self.reference.track_record(self.is_cancer, where)

    @property
    def allows_bfloat16(self) -> bool:
        """Whether any network may run in bfloat16, so that predictions can differ a little between CPUs."""
        return any(
            architecture and architecture.bfloat16
            for member in self.members
            for architecture in (member.architecture, member.close_up)
        )


def write_bundle(folder: Path, manifest: Manifest, files: Mapping[str, Path]) -> str:
    """Fill a folder with `files` and a manifest. Returns the bundle's digest."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(source, folder / name)
    with_digests = manifest.model_copy(update={"files": {name: file_digest(folder / name) for name in sorted(files)}})
    (folder / BUNDLE_MANIFEST).write_text(with_digests.model_dump_json(indent=2), encoding="utf-8")
    return file_digest(folder / BUNDLE_MANIFEST)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Hard-link a stored file to a second path in the store, or copy it if linking fails."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def read_bundle(folder: Path) -> tuple[Manifest, str]:
    """A bundle's manifest and digest, once every file has been checked against it."""
    try:
        fields = json.loads((folder / BUNDLE_MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise OncoflowError(f"The model in {folder} has format {fields['format']}. Upgrade oncoflow to use it.")
        manifest = Manifest.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError, ValidationError):
        raise OncoflowError(f"{folder} has no valid {BUNDLE_MANIFEST}. Give the model/ folder of a run.") from None

    def intact(name: str) -> bool:
        is_present = (folder / name).is_file()
        return file_digest(folder / name) == manifest.files[name] if is_present else name == TRAINING_HASHES

    for name, is_intact in zip(manifest.files, thread_map(intact, manifest.files), strict=True):
        if not is_intact:
            raise OncoflowError(f"{folder / name} is missing or has changed. Copy the model again from its source.")
    return manifest, file_digest(folder / BUNDLE_MANIFEST)
