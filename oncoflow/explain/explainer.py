"""The single entry point to every explanation method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.bundle.prediction import Prediction
from oncoflow.explain.explainable import ExplainableModel
from oncoflow.explain.methods import SIGNED, chosen_method
from oncoflow.explain.overlay import overlay
from oncoflow.images.header import Region

AttributionFunction = Callable[[ExplainableModel, Assessment, int], np.ndarray]

_NORMAL_STRENGTH = 0.3

# Imported on first use: shap alone takes seconds.
_FUNCTIONS = {
    "gradcam": ("gradcam", "gradcam"),
    "attention": ("gradcam", "attention"),
    "shap": ("shapley", "shapley"),
    "lime": ("lime", "lime"),
}


def method_function(method: str) -> AttributionFunction:
    """The function that computes a method's attribution map for a preprocessed image."""
    module, name = _FUNCTIONS[method]
    return getattr(import_module(f"oncoflow.explain.{module}"), name)


@dataclass(frozen=True)
class Attribution:
    """A prediction, the class explained, and a full-size map and overlay. An out-of-distribution image has no map."""

    prediction: Prediction
    target: str | None = None
    map: np.ndarray | None = None
    overlay: np.ndarray | None = None


class Explainer:
    """Explains an exported model's predictions. The same request always gives the same map."""

    def __init__(self, model: BundleModel) -> None:
        self.model = model
        self.explainable = ExplainableModel.of(model)

    def explain(
        self, pixels: np.ndarray, method: str, target: str | None = None, regions: Sequence[Region] = ()
    ) -> Attribution:
        """Explain `target`, or else the predicted class. Of two scans side by side, it explains the more suspicious."""
        classes = self.model.manifest.classes
        method = chosen_method(self.model.manifest, method, target)
        assessment = self.model.assess(pixels, regions)
        prediction = self.model.prediction(assessment)
        if prediction.label is None:
            return Attribution(prediction)
        target = target or prediction.label
        values = method_function(method)(self.explainable, assessment, classes.index(target))
        # The map covers the crop that the model saw. SHAP's values must still sum to a change in probability.
        full_map = assessment.window.map_to_image(values, keep_sum=method == "shap")
        drawn = draw_map(pixels, full_map, method, self.model.manifest, assessment, classes.index(target))
        return Attribution(prediction, target, full_map, drawn)


def draw_map(
    pixels: np.ndarray, values: np.ndarray, method: str, manifest: Manifest, assessment: Assessment, target: int
) -> np.ndarray:
    """The overlay of a class's map. That of normal tissue is kept faint, since any patch would look like a lesion."""
    name, probability = manifest.classes[target], float(assessment.probabilities[target])
    strength = probability * (_NORMAL_STRENGTH if name in manifest.normal else 1)
    return overlay(pixels, values, signed=method in SIGNED, probability=strength, is_cancer=name in manifest.cancer)
