"""The charts of the reports, each as an inline SVG image."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oncoflow.artifacts.curves import Epoch
from oncoflow.artifacts.evaluation import ExplanationMetrics
from oncoflow.artifacts.search import Search
from oncoflow.evaluation.metrics import CALIBRATION_BINS, LabelledPredictions, metric_title
from oncoflow.explain.methods import TITLES
from oncoflow.images.thumbnails import data_uri
from oncoflow.training.results import Importance

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_DASHES = ["-", "--", "-.", ":", "-", "--", "-."]  # Lines differ in more than their colour.
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={_COLOURS}) + cycler(linestyle={_DASHES})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "oncoflow",
    "text.parse_math": False,  # A class name is text, whatever it holds.
}


def _chart[**P](draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def as_svg(*args: P.args, **kwargs: P.kwargs) -> str:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*args, **kwargs).savefig(buffer, format="svg", metadata={"Date": None})
        return data_uri(buffer.getvalue(), "svg+xml")

    return as_svg


def _figure(panels: int = 1, width: float = 3.9, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * panels, height), layout="constrained")
    return figure, figure.subplots(1, panels)


@_chart
def roc(predictions: LabelledPredictions) -> Figure:
    """Each class against the rest."""
    from sklearn.metrics import roc_curve

    figure, axes = _figure()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    for index, name in enumerate(predictions.classes):
        if 0 < (predictions.labels == index).sum() < len(predictions.labels):
            axes.plot(*roc_curve(predictions.labels == index, predictions.probabilities[:, index])[:2], label=name)
    axes.set(xlabel="False alarms (1 - specificity)", ylabel="Sensitivity", title="ROC: each class against the rest")
    axes.legend(loc="lower right")
    return figure


@_chart
def reliability(predictions: LabelledPredictions) -> Figure:
    """The reliability diagram: accuracy against confidence."""
    figure, axes = _figure()
    confidence, correct = predictions.probabilities.max(axis=1), predictions.predicted == predictions.labels
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    points = [
        (confidence[bins == index].mean(), correct[bins == index].mean(), (bins == index).sum())
        for index in np.unique(bins)
    ]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(*np.array(points).T[:2], "o-")
    for x, y, count in points:
        axes.annotate(str(count), (x, y), xytext=(0, 6), textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlabel="Stated probability", ylabel="Share that was right", title="Calibration, with counts of images")
    axes.set_ylim(-0.05, 1.1)
    return figure


@_chart
def learning(name: str, curves: Sequence[Sequence[Epoch]]) -> Figure:
    """Loss and accuracy by epoch, a line for each fit."""
    figure, (losses, accuracies) = _figure(2)
    for curve in curves:
        epochs = range(1, len(curve) + 1)
        losses.plot(epochs, [point.train_loss for point in curve], ".-", color=_COLOURS[0], alpha=0.7)
        losses.plot(epochs, [point.validation_loss for point in curve], "x--", color=_COLOURS[1], alpha=0.7)
        accuracies.plot(epochs, [point.validation_accuracy for point in curve], "x--", color=_COLOURS[1], alpha=0.7)
    losses.legend(["training (with any mask loss)", "validation"])
    losses.set(xlabel="Epoch", title=f"{name}: loss")
    accuracies.set(xlabel="Epoch", title=f"{name}: validation accuracy")
    for axes in (losses, accuracies):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@_chart
def search(name: str, result: Search) -> Figure:
    """Each trial's last validation loss, and the best so far."""
    figure, axes = _figure()
    for state, marker in (("finished", "o"), ("stopped", "x")):
        points = [(number, trial.losses[-1]) for number, trial in enumerate(result.trials, 1) if trial.state == state]
        if points:
            axes.plot(*zip(*points, strict=True), marker, linestyle="", label=state)
    final_losses = [trial.losses[-1] if trial.state == "finished" else np.nan for trial in result.trials]
    axes.step(
        range(1, len(final_losses) + 1),
        np.fmin.accumulate(final_losses),
        ":",
        where="post",
        color="grey",
        label="best so far",
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Trial", ylabel="Validation log loss", title=f"{name}: search")
    axes.legend()
    return figure


@_chart
def faithfulness(scores: Mapping[str, ExplanationMetrics]) -> Figure:
    """Mean deletion and insertion curves of each method."""
    figure, panels = _figure(2)
    titles = ("Deletion: a steep fall is good", "Insertion: a steep rise is good")
    for axes, curve, title in zip(panels, ("deletion_curve", "insertion_curve"), titles, strict=True):
        for method, score in scores.items():
            axes.plot(score["shares"], score[curve], marker=".", label=TITLES[method])
        axes.set(xlabel="Share of pixels, most important first", ylabel="Probability of the class", title=title)
    panels[0].legend()
    return figure


@_chart
def shap_by_class(maps: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """The mean SHAP map of each predicted class."""
    figure, panels = _figure(len(maps), width=2.7)
    means = {name: np.mean(class_maps, axis=0) for name, class_maps in sorted(maps.items())}
    limit = max(float(np.abs(mean).max()) for mean in means.values()) or 1
    for axes, (name, mean) in zip(np.atleast_1d(panels), means.items(), strict=True):
        image = axes.imshow(mean, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=f"{name} ({len(maps[name])}): sum {mean.sum():+.2f}", xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    figure.colorbar(image, ax=panels, shrink=0.7, label="Probability")
    return figure


@_chart
def features(name: str, classes: Sequence[str], importances: Sequence[Importance]) -> Figure:
    """The most important features, and box plots of the first four by class."""
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplot_mosaic("a01;a23", width_ratios=(1.3, 1, 1))
    panels["a"].barh([item.name for item in reversed(importances)], [item.share for item in reversed(importances)])
    panels["a"].set(xlabel="Share of the classifier's importance", title=f"{name}: features")
    for index in range(4):
        if index >= len(importances):
            panels[str(index)].set_axis_off()
            continue
        keys, spreads = (
            ("whislo", "q1", "med", "q3", "whishi"),
            zip(classes, importances[index].percentiles, strict=True),
        )
        boxes = [{"label": label, **dict(zip(keys, spread, strict=True))} for label, spread in spreads if spread]
        panels[str(index)].bxp(boxes, showfliers=False, widths=0.5)
        panels[str(index)].set_title(importances[index].name)
        panels[str(index)].tick_params(axis="x", labelsize=7)
    return figure


@_chart
def variants(comparison: Mapping[str, Any]) -> Figure:
    """Each compared study variant's metric with its interval, above its score in each fold."""
    results = comparison["arms"]
    figure = Figure(figsize=(7.5, 1 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    for index, variant in enumerate(results.values()):
        folds = [score for score in variant["by_fold"] if score is not None]
        axes.plot(folds, [index + 0.2] * len(folds), "|", color="grey")
        if variant["value"] is not None:
            axes.plot(variant["interval"], [index, index], "-", [variant["value"]], [index], "o", color=_COLOURS[0])
    axes.set(yticks=range(len(results)), yticklabels=list(results), ylim=(len(results) - 0.4, -0.6))
    axes.set_xlabel(f"{metric_title(comparison['metric'])}, with its 95% interval; each grey mark is one fold")
    return figure


@_chart
def counts(by_class: Mapping[str, int], missing: Mapping[str, int]) -> Figure:
    """How many images each class has, and how many lack a label, a patient id or another field."""
    figure, panels = _figure(2, height=2.2)
    for axes, totals, title in zip(panels, (by_class, missing), ("Images by class", "Images with no…"), strict=True):
        axes.bar_label(axes.barh(list(totals), list(totals.values())), padding=2)
        axes.set(title=title, xticks=[], xmargin=0.15, yinverted=True)
        axes.spines["bottom"].set_visible(False)
    return figure


@_chart
def sizes(by_class: Mapping[str, Sequence[tuple[int, int]]]) -> Figure:
    """The width and height of the images of each class."""
    figure, axes = _figure(width=5)
    for (name, class_sizes), marker in zip(by_class.items(), cycle("o^sxD+v"), strict=False):
        axes.plot(
            *zip(*sorted(set(class_sizes)), strict=True),
            marker,
            linestyle="",
            markersize=4,
            alpha=0.5,
            label=name,
            rasterized=len(class_sizes) > 999,
        )
    axes.set(xlabel="Width in pixels", ylabel="Height in pixels")
    axes.legend()
    return figure
