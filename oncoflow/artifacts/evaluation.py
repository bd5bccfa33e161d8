"""The typed content of `metrics.json`. Fields that a release added have defaults, so earlier files still load."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from oncoflow.artifacts.credit import Credit, data_title
from oncoflow.artifacts.names import METRICS
from oncoflow.artifacts.plan import Scheme

Interval = list[float]
"""The lower and the upper end of a 95% interval."""


class _Fields(BaseModel):
    def __getitem__(self, name: str) -> Any:
        """A field by its name, since studies and reports choose metrics by name."""
        return getattr(self, name)


class Estimate(_Fields):
    """A metric and its interval. Both are None if the metric is undefined on the data."""

    value: float | None
    interval: Interval | None


class ClassMetrics[T](_Fields):
    """The metrics of one class against the rest."""

    precision: T
    recall: T
    f1: T
    specificity: T
    auc: T


class MetricSet[T](_Fields):
    """A value, or an interval, for each metric. Sensitivity, specificity and AUC are for cancer against the rest.

    The `index_` errors compare the predicted and the true class's index. `ok`, `uncertain` and `refused` are the
    fractions of predictions with each status: confident, not confident, or withheld as unsuitable.
    """

    accuracy: T
    balanced_accuracy: T
    sensitivity: T
    specificity: T
    auc: T
    kappa: T
    index_mae: T
    index_mse: T
    index_rmse: T
    calibration_error: T
    brier: T
    log_loss: T
    ok: T
    uncertain: T
    refused: T
    accuracy_when_ok: T
    cancers_missed_as_ok: T
    per_class: dict[str, ClassMetrics[T]]


class CancerCounts(BaseModel):
    """`ruled_out` counts cancers `missed` with confidence. Of the `others`, `false_alarms` were called cancer."""

    cancers: int
    missed: int
    ruled_out: int
    others: int
    false_alarms: int

    def meets(self, sensitivity: float) -> bool:
        """Whether at least this share of the cancers was not ruled out."""
        return self.cancers - self.ruled_out >= sensitivity * self.cancers - 1e-6


class Metrics(MetricSet[float | None]):
    """The metrics of a set of predictions. The confusion matrix has a row for each true class.

    `groups` counts the sets of images that share a patient or are near-duplicates.
    """

    images: int
    groups: int
    classes: list[str]
    cancer: list[str]
    confusion: list[list[int]]
    intervals: MetricSet[Interval | None]

    @property
    def cancer_counts(self) -> CancerCounts:
        """The errors about cancer, in numbers of images."""
        cells = Counter[tuple[bool, bool]]()
        for true_class, line in zip(self.classes, self.confusion, strict=True):
            for predicted, count in zip(self.classes, line, strict=True):
                cells[true_class in self.cancer, predicted in self.cancer] += count
        cancers = cells[True, True] + cells[True, False]
        return CancerCounts(
            cancers=cancers,
            missed=cells[True, False],
            ruled_out=round(cancers * (self.cancers_missed_as_ok or 0)),
            others=self.images - cancers,
            false_alarms=cells[False, True],
        )


class Difference(BaseModel):
    """A metric of two models, and one-sided bounds on the candidate's value minus the champion's."""

    candidate: float
    champion: float
    lower: float
    upper: float


class Subgroup(_Fields):
    """The main metrics, in `figures`, of the images that share a site or another attribute."""

    images: int
    cancers: int
    figures: dict[str, Estimate]

    def misses(self, sensitivity: float) -> bool:
        """Whether less than this share of its cancers was kept from being ruled out."""
        ruled_out = self.figures.get("cancers_missed_as_ok")
        return ruled_out is not None and (ruled_out.value or 0) > 1 - sensitivity + 1e-6


class ReaderComparison(_Fields):
    """A model's metrics beside a human reader's, on the `images` that have a valid reading.

    `unread` counts the other images. `cancer_from` is the lowest grade on the reader's scale that counts as cancer.
    """

    title: str
    cancer_from: str | None
    images: int
    unread: int
    figures: dict[str, Estimate] = {}


class ExplanationMetrics(_Fields):
    """One explanation method's localisation on `lesions` images, and its faithfulness on a sample of `images`.

    `peak_in_lesion` is the pointing game's hit rate, and `centre_in_lesion` that of always pointing at the centre.
    """

    lesions: int
    peak_in_lesion: float | None
    centre_in_lesion: float | None
    images: int
    deletion: float | None
    insertion: float | None
    shares: list[float]
    """The fraction of pixels that is deleted or inserted at each point of the curves."""
    deletion_curve: list[float] | None
    insertion_curve: list[float] | None
    correlation_when_randomised: float | None


class LabelChanges(_Fields):
    """The share of `images` whose predicted label a perturbation changed, overall and for each true class."""

    images: int
    changed: Estimate
    per_class: dict[str, Estimate]


class OutlineMetrics(_Fields):
    """The mean Dice score, and the median relative error of the longest diameter, over images with masked `lesions`.

    An outline is a predicted segmentation. The images that were `not_outlined`, because they were refused or labelled
    normal, count as wholly wrong.
    """

    lesions: int
    dice: Estimate
    size_error: Estimate
    not_outlined: int
    dice_when_outlined: float | None
    without_lesion: int
    outlined_without_lesion: int


class SplitCounts(_Fields):
    """The number of groups in a split, and of images in each of its classes."""

    groups: int
    images: dict[str, int]


class DataSummary(Credit):
    """The evaluated data. `learnt` counts the model's training images, and `sides` has the counts of each split.

    `sources` credits each named source. With `public_site_names`, shared reports may list the metrics by site.
    `table` is the store key of the ingested table. `corrected` counts the images that reviewers relabelled or excluded,
    and `corrected_tests` the scored images among them.
    """

    digest: str
    public: bool
    learnt: int
    excluded: int
    groups: int | None = None
    findings: list[str] = []
    without_patient: int
    sides: dict[str, SplitCounts]
    sources: dict[str, Credit] = {}
    public_site_names: bool = False
    table: str = ""
    corrected: int = 0
    corrected_tests: int = 0
    corrected_by: list[str] = []

    @property
    def name(self) -> str:
        """What the data is called."""
        return data_title(self, self.sources) or "private data"


class EvaluationResult(Metrics):
    """Everything that an evaluation measured. `models` gives the digest of the model that scored each outer fold."""

    scheme: Scheme | Literal["external", "recalibration"]
    models: dict[str, str]
    data: DataSummary
    study: str = ""
    time: datetime | None = None
    subgroups: dict[str, dict[str, Subgroup]] = {}
    reader: ReaderComparison | None = None
    explanations: dict[str, ExplanationMetrics] = {}
    robustness: dict[str, LabelChanges] = {}
    outlines: OutlineMetrics | None = None
    outlines_by_site: dict[str, OutlineMetrics] = {}
    patients: Metrics | None = None
    """The metrics of each identified patient's pooled images."""
    patients_by_site: dict[str, Metrics] = {}
    importances: dict[str, dict[str, float]] = {}
    shortcuts: list[str] = []
    """Properties of the files from which the label can be guessed without recognising disease."""
    held_out: bool = True
    overlap_warnings: list[str] = []
    """Why the images may not be new to the model."""
    floors: dict[str, float] | None = None
    """The minimum metrics for the model's promotion. An external validation has none."""
    shortfalls: list[str] = []
    """A description of each minimum that the model missed."""
    model_classes: dict[str, str] = {}
    """For an external validation, the study's class for each of the model's classes."""
    before: Metrics | None = None
    """For a recalibration, the metrics of the model that it started from."""

    def save(self, folder: Path) -> None:
        """Write `metrics.json` into a folder."""
        (folder / METRICS).write_text(self.model_dump_json(indent=2), encoding="utf-8")


def read_evaluation(folder: Path) -> EvaluationResult:
    """Read the `metrics.json` in a folder."""
    return EvaluationResult.model_validate_json((folder / METRICS).read_bytes())
