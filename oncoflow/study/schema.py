"""A whole study."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from oncoflow.study.base import Name, Section, Share, label_key
from oncoflow.study.cluster import Cluster
from oncoflow.study.data import Data, Split
from oncoflow.study.recipe import AnyRecipe, Candidate, Ensemble, Oversample, Preprocess

Method = Literal["gradcam", "shap", "lime"]
Floor = Literal["accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc"]


class Tuning(Section):
    """The budget of each candidate's search."""

    trials: NonNegativeInt = 8
    random_trials: PositiveInt = 3


class Answers(Section):
    """When a prediction is `ok`, `uncertain` or `refused`."""

    sensitivity: Annotated[float, Field(gt=0, lt=1)] = 0.95
    min_confidence: Share = 0.6
    refuse_beyond: Annotated[float, Field(gt=1)] = 1.85


class Explanations(Section):
    """Which explanations the evaluation scores, and on how many images."""

    methods: list[Method] = ["gradcam", "shap", "lime"]
    sample: NonNegativeInt | Literal["all"] = 3


class Gate(Section):
    """What a model must reach on held-out groups to go live."""

    floors: dict[Floor, Share] = {"balanced_accuracy": 0.7, "sensitivity": 0.7}


class Study(Section):
    """Everything that defines a run."""

    name: Name
    description: str = ""
    modality: str = "images"
    classes: Annotated[list[Annotated[str, Field(pattern=r"^\S(.*\S)?$")]], Field(min_length=2, max_length=50)]
    cancer: Annotated[list[str], Field(min_length=1)]
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: Data = Data()
    split: Split = Split()
    preprocess: Preprocess = Preprocess()
    oversample: Oversample = Oversample()
    candidates: dict[Name, Candidate] = {}
    tuning: Tuning = Tuning()
    answers: Answers = Answers()
    explanations: Explanations = Explanations()
    gate: Gate = Gate()
    cluster: Cluster | None = None

    @property
    def recipes(self) -> dict[str, AnyRecipe]:
        """The candidates that need training: all but the ensembles."""
        return {name: found for name, found in self.candidates.items() if not isinstance(found, Ensemble)}

    def members(self, candidate: str) -> list[str]:
        """The recipes that a candidate is made of."""
        found = self.candidates[candidate]
        return found.ensemble if isinstance(found, Ensemble) else [candidate]

    @field_validator("candidates", mode="before")
    @classmethod
    def _drop_removed(cls, value: object) -> object:
        return {name: found for name, found in value.items() if found is not None} if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        classes = ", ".join(self.classes)
        if len({label_key(name) for name in self.classes}) < len(self.classes):
            raise ValueError("classes: two of the names are the same")
        if not set(self.cancer) < set(self.classes):
            raise ValueError(f"cancer: list some, but not all, of the classes ({classes})")
        for label, target in self.data.labels.items():
            if target is not None and target not in self.classes:
                raise ValueError(f"data.labels.{label}: {target!r} is not one of the classes ({classes})")
        for name in self.candidates:
            members = self.members(name)
            if not set(members) <= self.recipes.keys() or len(set(members)) < len(members):
                raise ValueError(f"candidates.{name}.ensemble: list each once, from {', '.join(self.recipes)}")
        for name, recipe in self.recipes.items():
            if any((getattr(corner, "size", None) or 0) > self.preprocess.size for corner in recipe.corners()):
                raise ValueError(f"candidates.{name}.size: raise preprocess.size to at least this size")
        return self
