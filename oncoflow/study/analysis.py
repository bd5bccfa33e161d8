"""The `evaluation` and `compare` sections of a study, which is the configuration of a run."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from oncoflow.study.base import Name, Section, label_key, without_nulls
from oncoflow.study.recipe import AnyRecipe

Perturbation = Literal["calipers", "frame", "mirror"]
"""Draw calipers on an image, surround it with a scanner's screen, or flip it."""


class Reader(Section):
    """A person's reading of each image, in an `extra` column of the label sheet.

    The column holds class names, or else grades. `scale` lists the grades from least to most suspicious, and
    `cancer_from` is the lowest grade that counts as cancer.
    """

    column: str
    title: str = "the reader"
    scale: list[str] = []
    cancer_from: str | None = None

    @model_validator(mode="after")
    def _check_cancer_threshold(self) -> Self:
        grades = [label_key(grade) for grade in self.scale]
        if (grades or self.cancer_from) and label_key(self.cancer_from or "") not in grades[1:]:
            raise ValueError("cancer_from must be a grade of the scale, other than its first")
        return self


class Robustness(Section):
    """Which alterations of an image are tried, to count the predictions that they change, and on how many images."""

    perturbations: list[Perturbation] = list(get_args(Perturbation))
    sample: NonNegativeInt | Literal["all"] = 90


class EvaluationSettings(Section):
    """What an evaluation reports besides the overall metrics.

    `subgroups` maps a column to its cut points, if it is numeric. In an external validation, `model_classes` maps the
    model's classes to the study's.
    """

    subgroups: Annotated[dict[str, list[float]], BeforeValidator(without_nulls)] = {}
    reader: Reader | None = None
    model_classes: dict[str, str] = {}
    robustness: Robustness = Robustness()


class Compare(Section):
    """What `oncoflow compare` runs besides the study: each of its candidate models, extra ones, and ablations."""

    metric: Literal["accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc", "log_loss"] = (
        "balanced_accuracy"
    )
    seeds: Annotated[int, Field(ge=1, le=20)] = 1
    each_candidate: bool = True
    candidates: Annotated[dict[Name, AnyRecipe], BeforeValidator(without_nulls)] = {}
    ablations: Annotated[dict[Name, list[str]], BeforeValidator(without_nulls)] = {}
