"""A loaded bundle. Evaluation, the Python API and the server all predict through this class.

A bundle is a trained model's folder. Its members are the models of an ensemble, and each runs as one or two stages:
first on the whole image, then on a region of interest (ROI). A dual view is an ultrasound screen with two scans side
by side. To outline a lesion is to segment it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from oncoflow.bundle.decision import Decided, RawOutput, decide
from oncoflow.bundle.manifest import OUTLINE_FOLDER, read_bundle
from oncoflow.bundle.ood import OodDetector, embed
from oncoflow.bundle.outline import Outliner, to_stored_mask
from oncoflow.bundle.prediction import (
    Prediction,
    Status,
    View,
    calibrated_probabilities,
    input_defect,
    result_fields,
)
from oncoflow.bundle.stages import ForwardPass, load_member, run_stages
from oncoflow.errors import OncoflowError
from oncoflow.images.decode import DecodedImage
from oncoflow.images.header import WHOLE_IMAGE, Region, Scale
from oncoflow.images.lesions import Lesion, measure_lesions
from oncoflow.images.preprocess import CropWindow, find_windows, prepare_window


@dataclass(frozen=True)
class Assessment:
    """Everything that a model computed for one image. Unlike a `Prediction`, it has probabilities even if refused.

    `image` is the preprocessed input, and `cropped` the same crop at its own size. `signals` holds the statistics
    that drift monitoring compares, and `views` the assessment of each half of a dual view. From `raw_outputs`,
    the result under another calibration can be found without running the networks.
    """

    image: np.ndarray
    window: CropWindow
    cropped: np.ndarray
    forward: ForwardPass
    probabilities: np.ndarray
    ood_score: float
    status: Status
    reason: str
    signals: dict[str, float]
    raw_outputs: list[RawOutput]
    views: Sequence["Assessment"] = ()


class BundleModel:
    """A verified bundle, ready to predict from any number of threads."""

    def __init__(self, folder: Path, *, throughput: bool = False) -> None:
        self.folder = folder
        self.manifest, self.digest = read_bundle(folder)
        self.version = f"{self.manifest.name}@{self.digest[:12]}"
        self.stages = [
            stage
            for member in self.manifest.members
            for stage in load_member(folder / member.name, member, throughput, self.manifest.format)
        ]
        self._ood_detectors = {
            index: OodDetector.load(stage.folder) for index, stage in enumerate(self.stages) if not stage.is_roi
        }

    def forward(self, image: np.ndarray, reuse_rois: ForwardPass | None = None) -> ForwardPass:
        """Run every stage on a preprocessed image. With `reuse_rois`, ROI stages see the regions of that pass."""
        return run_stages(self.stages, image, reuse_rois)

    def probabilities(self, image: np.ndarray) -> np.ndarray:
        """The calibrated probabilities of a preprocessed image."""
        return calibrated_probabilities(self.forward(image).logits, self.manifest.calibration)

    def assess(self, pixels: np.ndarray, regions: Sequence[Region] = ()) -> Assessment:
        """Preprocess a decoded image, run the model, and decide the status. `regions` are DICOM's ultrasound regions.

        The halves of a dual view are assessed separately, and the more suspicious one is the result.
        """
        windows = find_windows(pixels, self.manifest.preprocess, regions)
        views = [self._assess_window(pixels, window) for window in windows]
        if len(views) == 1:
            return views[0]
        outputs = [output for view in views for output in view.raw_outputs]
        _, status, reason, scan = decide(outputs, self.manifest)
        return replace(views[scan], status=status, reason=reason, raw_outputs=outputs, views=views)

    def _assess_window(self, pixels: np.ndarray, window: CropWindow) -> Assessment:
        settings = self.manifest.preprocess
        image, window, intensity, cropped = prepare_window(pixels, settings, window)
        forward = self.forward(image)
        distances = [
            detector.distance(embed(forward.stages[index].features)) for index, detector in self._ood_detectors.items()
        ]
        ood_score = float(np.mean(distances))
        if settings.crop == "scan":
            from oncoflow.images.screening import scan_defect

            defect = input_defect(window.crop(pixels)) or scan_defect(window.crop(pixels), cropped)
        else:
            defect = input_defect(pixels)
        outputs = [RawOutput(forward.logits.tolist(), ood_score, defect)]
        probabilities, status, reason, _ = decide(outputs, self.manifest)
        # `novelty` is the stored name of the out-of-distribution score.
        signals = intensity | ({"novelty": round(ood_score, 4)} if np.isfinite(ood_score) else {})
        return Assessment(image, window, cropped, forward, probabilities, ood_score, status, reason, signals, outputs)

    def prediction(self, assessment: Assessment) -> Prediction:
        """An assessment in the form that users get."""
        return Prediction(
            **result_fields(assessment.status, assessment.probabilities, self.manifest),
            reason=assessment.reason,
            model_version=self.version,
            views=[
                View(box=view.window.box, **result_fields(view.status, view.probabilities, self.manifest))
                for view in assessment.views
            ],
            signals=assessment.signals,
        )

    def predict(self, image: DecodedImage, *, outlines: bool = False, mm_per_pixel: float | None = None) -> Prediction:
        """The prediction for a decoded image. `mm_per_pixel` is the scale of an image that states none."""
        assessment = self.assess(image.pixels, image.header.regions)
        prediction = self.prediction(assessment)
        if outlines:
            given = [Scale(WHOLE_IMAGE, mm_per_pixel, mm_per_pixel)] if mm_per_pixel else []
            prediction.lesions = self.lesions(assessment, image.stored_shape, image.header.scales or given)
            prediction.size = image.stored_shape[1], image.stored_shape[0]
        return prediction

    @property
    def can_outline(self) -> bool:
        """Whether the model learnt to outline lesions."""
        return any(member.outlines for member in self.manifest.members)

    def check_can_outline(self) -> None:
        """Raise an error unless the model can outline."""
        if not self.can_outline:
            raise OncoflowError(
                f"{self.version} cannot outline lesions. Train a frozen-head candidate on images that have masks."
            )

    def lesions(self, assessment: Assessment, shape: Sequence[int], scales: Sequence[Scale] = ()) -> list[Lesion]:
        """The outlines in an image that is stored with this shape. One that is refused or normal has none."""
        self.check_can_outline()
        mask = np.zeros(tuple(shape), bool)
        for view in filter(self._shows_lesion, assessment.views or [assessment]):
            mask |= to_stored_mask(self._outliner.probabilities(view.image, view.forward), view.window, shape)
        zoom_y, zoom_x = np.divide(assessment.window.shape, shape)
        return measure_lesions(mask, scales, zoom_y / zoom_x)

    def _shows_lesion(self, view: Assessment) -> bool:
        return Decided(view.probabilities, view.status, view.reason).shows_lesion(self.manifest)

    @cached_property
    def _outliner(self) -> Outliner:
        folder = self.folder / next(member.name for member in self.manifest.members if member.outlines)
        last = max(index for index, stage in enumerate(self.stages) if stage.folder.is_relative_to(folder))
        return Outliner(folder / OUTLINE_FOLDER, self.stages, last)

    def refuse(self, reason: str, *, outlines: bool = False) -> Prediction:
        """The prediction for an image that cannot be assessed."""
        return Prediction(status="refused", reason=reason, model_version=self.version, lesions=[] if outlines else None)
