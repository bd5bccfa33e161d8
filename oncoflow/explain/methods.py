"""The names of the explanation methods, and what each map means. This module imports no torch."""

from oncoflow.bundle.manifest import Manifest
from oncoflow.errors import OncoflowError

TITLES = {"gradcam": "Grad-CAM", "shap": "SHAP", "lime": "LIME", "attention": "Lesion attention"}

LEGENDS = {
    "gradcam": "Yellow to red: where the network found evidence for the class.",
    "shap": "Red regions raise the probability of the class; blue regions lower it.",
    "lime": "Red regions raise the probability of the class; blue regions lower it.",
    "attention": "Yellow to red: where the model looked for a lesion, whatever the class.",
}

SIGNED = frozenset({"shap", "lime"})


def methods_of(manifest: Manifest) -> list[str]:
    """The methods that apply to a model."""
    attends = any(member.architecture.head == "attention" for member in manifest.members)
    return [method for method in TITLES if method != "attention" or attends]


def check_request(manifest: Manifest, method: str, target: str | None) -> None:
    """Stop unless the model can explain this class by this method."""
    if method not in (methods := methods_of(manifest)):
        raise OncoflowError(f"This model has no explanation method {method[:40]!r}. Use one of: {', '.join(methods)}.")
    if target is not None and target not in manifest.classes:
        raise OncoflowError(f"This model has no class {target[:40]!r}. Use one of: {', '.join(manifest.classes)}.")
