"""What the API's study functions return."""

from collections import Counter
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from oncoflow import NOTICE
from oncoflow.artifacts.csv_files import reasons_left_out
from oncoflow.artifacts.evaluation import EvaluationResult
from oncoflow.artifacts.names import IMAGES, PREDICTIONS, REPORT
from oncoflow.evaluation.metrics import HEADLINE_METRICS, metric_title
from oncoflow.registry import Decision


@dataclass(frozen=True)
class Result:
    """`folder` holds the result's files. It is `out` or, if that was not given, a folder in the store."""

    folder: Path

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.folder / REPORT

    @property
    def images_csv(self) -> Path:
        """The CSV with the label, group and split of every image."""
        return self.folder / IMAGES

    @property
    def left_out(self) -> Counter[str]:
        """How many files and sheet rows were not used, for each reason."""
        return reasons_left_out(self.folder)


@dataclass(frozen=True)
class Inspection(Result):
    """The numbers of usable images and of their groups, and notes on how patient ids were interpreted.

    A group is one patient's images and their near-duplicates.
    """

    images: int
    groups: int
    findings: list[str]


@dataclass(frozen=True)
class Review:
    """The page for the reviewer, and the sheet that ranks every training image and takes the corrections."""

    report: Path
    corrections_csv: Path


@dataclass(frozen=True)
class Evaluation(Result):
    """`metrics` is the content of `metrics.json`. In a notebook, the result shows its headline metrics."""

    metrics: EvaluationResult = field(repr=False)

    @property
    def predictions_csv(self) -> Path:
        """The CSV with the prediction for every evaluated image."""
        return self.folder / PREDICTIONS

    def _caption(self) -> str:
        images = "held-out images" if self.metrics.held_out else "images that the model may have been trained on"
        return f"On {self.metrics.images:,} {images}."

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{metric_title(name)}</th><td>{self.metrics[name]:.3f}</td>"
            f"<td>{interval[0]:.3f} to {interval[1]:.3f}</td></tr>"
            for name in HEADLINE_METRICS
            if (interval := self.metrics.intervals[name])
        )
        header = "<tr><th>Metric</th><th>Value</th><th>95% interval</th></tr>"
        return f"<p>{escape(self._caption())}</p><table>{header}{rows}</table><p><small>{NOTICE}</small></p>"


@dataclass(frozen=True)
class CrossValidation(Evaluation):
    """If `leakage_gap` was asked for, `leaky_metrics` are those of a random split. They do not measure performance."""

    leaky_metrics: EvaluationResult | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Run(Evaluation):
    """`model` names the registered version, such as `busi@1`, and `decision` says whether it was promoted.

    `changes` says which images and labels have changed since the last run, and which versions learnt the old ones.
    """

    model: str
    decision: Decision
    changes: list[str]

    def _caption(self) -> str:
        return f"{self.model}: {self.decision.outcome}. {self.decision.reason} {super()._caption()}"
