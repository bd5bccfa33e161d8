"""One way in to every explanation method."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from oncoflow.bundle.model import Assessment, BundleModel
from oncoflow.bundle.prediction import Prediction
from oncoflow.explain.explainable import ExplainableModel
from oncoflow.explain.methods import SIGNED, chosen_method
from oncoflow.explain.overlay import overlay

Attribute = Callable[[ExplainableModel, Assessment, int], np.ndarray]

# Imported on first use: shap alone takes seconds.
_FUNCTIONS = {
    "gradcam": ("gradcam", "gradcam"),
    "attention": ("gradcam", "attention"),
    "shap": ("shapley", "shapley"),
    "lime": ("lime", "lime"),
}


def method_function(method: str) -> Attribute:
    """The function that gives a method's map over a prepared image."""
    module, name = _FUNCTIONS[method]
    return getattr(import_module(f"oncoflow.explain.{module}"), name)


@dataclass(frozen=True)
class Attribution:
    """A prediction and, unless it is a refusal, the class explained and the map and overlay at the picture's size."""

    prediction: Prediction
    target: str | None = None
    map: np.ndarray | None = None
    overlay: np.ndarray | None = None


class Explainer:
    """Explains a loaded bundle's predictions. The same request always gives the same map."""

    def __init__(self, model: BundleModel) -> None:
        self.model = model
        self.subject = ExplainableModel.of(model)

    def explain(self, pixels: np.ndarray, method: str, target: str | None = None) -> Attribution:
        """Explain `target`, or else the predicted class."""
        classes = self.model.manifest.classes
        method = chosen_method(self.model.manifest, method, target)
        case = self.model.assess(pixels)
        prediction = self.model.prediction(case)
        if prediction.label is None:
            return Attribution(prediction)
        target = target or prediction.label
        values = method_function(method)(self.subject, case, classes.index(target))
        full = case.window.paste(values, keep_sum=method == "shap")  # SHAP's values are shares of a probability.
        return Attribution(prediction, target, full, overlay(pixels, full, signed=method in SIGNED))
