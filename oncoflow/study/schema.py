"""The schema of a study, which is the configuration of a run. Its candidates are the models that the run compares."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from oncoflow.study.analysis import Compare, EvaluationSettings, Perturbation
from oncoflow.study.base import Fraction, Name, Section, label_key, normal_classes, without_nulls
from oncoflow.study.cluster import Cluster
from oncoflow.study.data import Data, SourceSettings, Split
from oncoflow.study.inputs import Oversample, Preprocess, Tiles
from oncoflow.study.recipe import AnyRecipe, Candidate, ClassifierRecipe, Ensemble, FrozenHead, Recipe

ExplanationMethod = Literal["gradcam", "shap", "lime"]
GateMetric = Literal["accuracy", "balanced_accuracy", "sensitivity", "specificity", "auc"]


class Tuning(Section):
    """The method and the budget of each candidate's search.

    A local search trains each trial for the fraction `short_run` of its epochs, and then resumes the best fraction
    `continued` of the trials.
    """

    method: Literal["bayesian", "random"] = "bayesian"
    trials: NonNegativeInt = 8
    random_trials: PositiveInt = 3
    short_run: Annotated[float, Field(gt=0, le=1)] = 0.4
    continued: Annotated[float, Field(gt=0, le=1)] = 0.25
    patience: PositiveInt = 12
    min_gain: NonNegativeFloat = 0.001

    def initial_trials(self, dimensions: int) -> int:
        """The number of initial random trials.

        It exceeds the number of dimensions, since with fewer points the surrogate model only proposes corners of the
        search space.
        """
        return max(self.random_trials, dimensions + 1)


class StatusSettings(Section):
    """When a prediction is `ok`, `uncertain` or `refused`.

    `sensitivity` is the target for the threshold that rules cancer out. `refuse_beyond` is the out-of-distribution
    score above which an image is refused.
    """

    sensitivity: Annotated[float, Field(gt=0, lt=1)] = 0.95
    min_confidence: Fraction = 0.6
    refuse_beyond: Annotated[float, Field(gt=1)] = 1.85


class Explanations(Section):
    """Which explanations the evaluation scores, and on how many images."""

    methods: list[ExplanationMethod] = ["gradcam", "shap", "lime"]
    sample: NonNegativeInt | Literal["all"] = 3


class Gate(Section):
    """What a model must reach on held-out data to go live, and whether a person must approve it on a cluster.

    `floors` holds the minimum metrics, and `margin` is the non-inferiority margin against the champion.
    `max_changed` is the largest share of any class's labels that a perturbation may change.
    """

    floors: dict[GateMetric, Fraction] = {"balanced_accuracy": 0.7, "sensitivity": 0.7}
    max_changed: Annotated[dict[Perturbation, Fraction], BeforeValidator(without_nulls)] = {}
    margin: Fraction = 0.05
    approval: bool = True


class Monitor(Section):
    """What a scheduled monitor reads: the newest `window` images within `days`, and a `truth` sheet of diagnoses."""

    window: Annotated[int, Field(ge=30, le=100_000)] = 100
    days: Annotated[int, Field(ge=1, le=3650)] = 30
    truth: str | None = None


class Study(Section):
    """Everything that defines a run. `answers` holds the thresholds that decide a prediction's status.

    `winner` names the candidate to select regardless of its validation loss.
    """

    name: Name
    description: str = ""
    intended_use: str = "Research on image classification. It is not for diagnosis or for any decision on a patient."
    modality: str = "images"
    classes: Annotated[list[Annotated[str, Field(pattern=r"^\S(.*\S)?$")]], Field(min_length=2, max_length=50)]
    cancer: Annotated[list[str], Field(min_length=1)]
    normal: list[str] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: Data = Data()
    split: Split = Split()
    preprocess: Preprocess = Preprocess()
    tiles: Tiles | None = None
    oversample: Oversample = Oversample()
    candidates: Annotated[dict[Name, Candidate], BeforeValidator(without_nulls)] = {}
    winner: Name | None = None
    tuning: Tuning = Tuning()
    answers: StatusSettings = StatusSettings()
    explanations: Explanations = Explanations()
    evaluation: EvaluationSettings = EvaluationSettings()
    compare: Compare = Compare()
    gate: Gate = Gate()
    monitor: Monitor = Monitor()
    cluster: Cluster | None = None

    @property
    def recipes(self) -> dict[str, AnyRecipe]:
        """The settings of the candidates that need training: all but the ensembles."""
        return {name: candidate for name, candidate in self.candidates.items() if not isinstance(candidate, Ensemble)}

    @property
    def classes_without_lesion(self) -> list[str]:
        """The classes in `normal` or, without that key, those that are named so."""
        named = [name for name in normal_classes(self.classes) if name not in self.cancer]
        return named if self.normal is None else self.normal

    def with_locations(self, change: Callable[[str], str], *, private_only: bool = False) -> Self:
        """This study with `change` applied to each path or address of its data, or only of its private data."""

        def changed[S: SourceSettings](source: S) -> S:
            return source if private_only and source.public else source.with_locations(change)

        sources = {name: changed(source) for name, source in self.data.sources.items()}
        data, monitor = changed(self.data).model_copy(update={"sources": sources}), self.monitor
        if not (private_only and all(source.public for source in data.by_key.values())):
            monitor = monitor.model_copy(update={"truth": monitor.truth and change(monitor.truth)})
            data = data.model_copy(update={"corrections": data.corrections and change(data.corrections)})
        return self.model_copy(update={"data": data, "monitor": monitor})

    def with_only_source(self, name: str) -> Self:
        """This study with one of its named sources as all of its data."""
        return self.model_copy(update={"data": Data(**dict(self.data.sources[name]))})

    def members(self, candidate: str) -> list[str]:
        """The recipes that a candidate is made of."""
        settings = self.candidates[candidate]
        return settings.ensemble if isinstance(settings, Ensemble) else [candidate]

    @property
    def bundled_tiles(self) -> Tiles | None:
        """The `tiles` section to export with a model. It drops its two classes if either was merged into another."""
        if self.tiles and not {self.tiles.necrotic, self.tiles.viable} <= set(self.classes):
            return self.tiles.model_copy(update={"necrotic": None, "viable": None})
        return self.tiles

    @property
    def parallel_folds(self) -> int:
        """The most tasks that can share a candidate's inner folds. Only heads are trained for every fold."""
        return self.split.folds if any(isinstance(recipe, FrozenHead) for recipe in self.recipes.values()) else 1

    def oversample_of(self, recipe: Recipe) -> Oversample:
        """A recipe's own oversampling, or else the study's."""
        return recipe.oversample or self.oversample

    @model_validator(mode="before")
    @classmethod
    def _resolve_chained_labels(cls, fields: Any) -> Any:
        """If a label maps to a former class that is itself remapped, follow the second mapping too."""

        def resolved(source: dict[str, Any]) -> dict[str, Any]:
            labels, classes = source.get("labels", {}), fields["classes"]
            return source | {
                "labels": {old: new if new in classes else labels.get(new, new) for old, new in labels.items()}
            }

        try:
            sources = {name: source and resolved(source) for name, source in fields["data"].get("sources", {}).items()}
            return fields | {"data": resolved(fields["data"]) | {"sources": sources}}
        except (AttributeError, KeyError, TypeError):
            return fields

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        classes = ", ".join(self.classes)
        if len({label_key(name) for name in self.classes}) < len(self.classes):
            raise ValueError("classes: two of the names are the same")
        if not set(self.cancer) < set(self.classes):
            raise ValueError(f"cancer: list some, but not all, of the classes ({classes})")
        if not set(self.normal or ()) <= set(self.classes) - set(self.cancer):
            raise ValueError(f"normal: list classes ({classes}) that are not a cancer")
        mappings: dict[str, Mapping[str, str | None]] = {
            **{f"{key}.labels": source.labels for key, source in self.data.by_key.items()},
            "evaluation.model_classes": self.evaluation.model_classes,
        }
        for where, mapping in mappings.items():
            for label, target in mapping.items():
                if target is not None and target not in self.classes:
                    raise ValueError(f"{where}.{label}: {target!r} is not one of the classes ({classes})")
        mapped = [label for source in self.data.by_key.values() for label in source.labels]
        for role in ("necrotic", "viable"):
            if (name := getattr(self.tiles, role, None)) and name not in (*self.classes, *mapped):
                raise ValueError(f"tiles.{role}: {name!r} is not one of the classes ({classes})")
        if self.winner and self.winner not in self.candidates:
            raise ValueError(f"winner: name one of the candidates ({', '.join(self.candidates)})")
        for name in self.candidates:
            members = self.members(name)
            if not set(members) <= self.recipes.keys() or len(set(members)) < len(members):
                raise ValueError(f"candidates.{name}.ensemble: list each once, from {', '.join(self.recipes)}")
        return self

    @model_validator(mode="after")
    def _check_recipes(self) -> Self:
        for name, recipe in self.recipes.items():
            oversample = self.oversample_of(recipe)
            extremes = recipe.search_extremes()
            if any((getattr(extreme, "size", None) or 0) > self.preprocess.size for extreme in extremes):
                raise ValueError(f"candidates.{name}.size: raise preprocess.size to at least this size")
            if oversample.synthesises and not isinstance(recipe, ClassifierRecipe):
                raise ValueError(
                    f"candidates.{name}: {oversample.method} mixes feature vectors, which only the deep-features and "
                    "hand-made families have. Give this candidate another oversample.method"
                )
            if any(getattr(extreme, "drawn_marks", 0) for extreme in extremes) and not self.preprocess.grey:
                raise ValueError(f"candidates.{name}.drawn_marks: it makes images grey, so set it to 0 for colour")
            if oversample.method == "augment" and any(getattr(extreme, "views", 2) < 2 for extreme in extremes):
                raise ValueError(f"candidates.{name}.views: oversampling by augment needs 2 or more")
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        sources = self.data.by_key.values()
        layouts = [source.layout for source in sources] + [known.layout for one in sources for known in one.known]
        extra = {name for layout in layouts for sheet in layout.sheets for name in sheet.extra}
        # `--data` may have left out the only source that has a reader's column.
        reader = None if self.data.sources else self.evaluation.reader
        for column in (*(self.evaluation.subgroups.keys() - {"site", "source"}), *([reader.column] if reader else [])):
            if column not in extra:
                raise ValueError(f"evaluation: no sheet has the column {column!r}. Add it to a sheet's `extra`")
        return self
