"""The names of the explanation methods, and what each map means. This module imports no torch."""

from oncoflow.bundle.manifest import Manifest
from oncoflow.errors import OncoflowError

TITLES = {"gradcam": "Grad-CAM", "shap": "SHAP", "lime": "LIME", "attention": "Attention map"}

_COLOURS = "It is yellow to red for a cancer and blue for any other class, and fainter the less likely the class is."
_SIGNED_LEGEND = f"Colour marks what speaks for the class. {_COLOURS} Purple marks what speaks against it."
LEGENDS = {
    "gradcam": f"Colour marks what speaks for the class. {_COLOURS}",
    "shap": _SIGNED_LEGEND,
    "lime": _SIGNED_LEGEND,
    "attention": f"Colour marks where the model looked for a lesion. {_COLOURS}",
}

SIGNED = frozenset({"shap", "lime"})


_UNSUPPORTED_REASONS = {
    "gradcam": "Grad-CAM needs gradients, and this model ends in a classifier on features, which has none.",
    "attention": "Only the frozen-head family has an attention map.",
}


def methods_of(manifest: Manifest) -> list[str]:
    """The methods that apply to a model. The first is its default."""
    heads = [member.architecture.head if member.architecture else None for member in manifest.members]
    applies = {"gradcam": all(heads), "attention": "attention" in heads}
    return [method for method in TITLES if applies.get(method, True)]


def chosen_method(manifest: Manifest, method: str | None, target: str | None) -> str:
    """The requested method, or the model's default. Raises if the model lacks the method or the class."""
    methods = methods_of(manifest)
    method = methods[0] if method is None else method.lower()
    if method not in methods:
        reason = _UNSUPPORTED_REASONS.get(method, f"There is no explanation method {method[:40]!r}.")
        raise OncoflowError(f"{reason} Use one of: {', '.join(methods)}.")
    if target is not None and target not in manifest.classes:
        raise OncoflowError(f"This model has no class {target[:40]!r}. Use one of: {', '.join(manifest.classes)}.")
    return method
