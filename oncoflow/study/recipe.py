"""The models that a study compares. Each candidate is a recipe (one model's settings) or an ensemble of recipes."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from oncoflow.study.base import Fraction, Name, Section, without_nulls
from oncoflow.study.inputs import Augment, Oversample, Size
from oncoflow.study.space import Dimension, Range, Value

Rate = Annotated[float, Field(ge=0, lt=1)]
# How many copies of each image are used: the original, and augmented ones.
Views = Annotated[int, Field(ge=1, le=16)]
Features = Literal["glcm", "moments", "entropy", "hough", "hog"]


class Recipe(Section):
    """The settings of one model, and which of them to search."""

    family: str
    oversample: Oversample | None = None
    search: Annotated[dict[str, Dimension], BeforeValidator(without_nulls)] = {}

    def with_values(self, values: Mapping[str, Value]) -> Self:
        """This recipe at one point of its search space."""
        return self.model_validate(self.model_dump() | dict(values) | {"search": {}})

    @classmethod
    @cache
    def is_integer(cls, setting: str) -> bool:
        """Whether a setting takes integers only."""
        schema = cls.model_json_schema()["properties"][setting]
        return any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))

    def search_extremes(self) -> list[Self]:
        """This recipe, and its variants at the ends of each range and at each choice."""
        variants = [self]
        for setting, dimension in self.search.items():
            for value in (dimension.min, dimension.max) if isinstance(dimension, Range) else dimension:
                try:
                    variants.append(self.with_values({setting: value}))
                except ValidationError as error:
                    raise ValueError(f"search.{setting} includes {value!r}: {error.errors()[0]['msg']}") from None
        return variants

    def backbones(self) -> list["BackboneSettings"]:
        """Every backbone that this recipe or its search can use."""
        parts = (part for recipe in self.search_extremes() for part in (recipe, getattr(recipe, "close_up", None)))
        return [part for part in parts if isinstance(part, BackboneSettings)]

    @model_validator(mode="after")
    def _check_search_space(self) -> Self:
        settings = sorted(
            type(self).model_fields.keys()
            - {"family", "oversample", "search", "close_up", "bfloat16", "licence", "outline_epochs"}
        )
        for setting in self.search:
            if setting not in settings:
                raise ValueError(
                    f"search.{setting} is not a setting that can be searched. Choose from {', '.join(settings)}"
                )
        self.search_extremes()
        return self


class BackboneSettings(Section):
    """A timm network, and the indices of the `blocks` whose feature maps are used.

    `weights` replaces timm's own, with a file or a model on the hub. `licence` states their licence for the model card.
    """

    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    pretrained: bool = True
    weights: str | None = None
    licence: str = ""
    size: Size | None = None
    blocks: list[Annotated[int, Field(ge=0)]] = []

    @model_validator(mode="after")
    def _check_weights_tag(self) -> Self:
        if self.pretrained and not self.weights and "." not in self.backbone:
            raise ValueError("give backbone with the tag of its weights, as in resnet50.a1_in1k")
        return self


class BackboneRecipe(BackboneSettings, Recipe):
    """A recipe that starts from a timm network."""


class RoiBackbone(BackboneSettings):
    """A second frozen backbone, whose input is the square crop around the lesion that the whole-image head finds."""

    size: Size = 160


class GradientRecipe(BackboneRecipe):
    """A recipe that is fitted by gradient descent. With `patience`, the fit stops early and keeps its best epoch."""

    epochs: PositiveInt = 10
    batch_size: Annotated[int, Field(ge=2)] = 32
    optimiser: Literal["adamw", "adam", "adamax"] = "adamw"
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["one-cycle", "cosine", "step", "plateau", "constant"] = "one-cycle"
    schedule_epochs: PositiveInt = 7
    schedule_factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.05
    dropout: Rate = 0.2
    label_smoothing: Rate = 0
    bfloat16: bool = True


class FrozenHead(GradientRecipe):
    """Small heads on the cached feature maps of a frozen backbone, one for each inner fold.

    `width` is a head's hidden size, and `mask_weight` the weight of its segmentation loss. `tuned_blocks` is the number
    of backbone blocks after the cached ones that train with it. `close_up` is an optional backbone for the ROI crop.
    `dice_weight` adds a Dice loss on the lesion map. The segmentation decoder trains for `outline_epochs`.
    `drawn_marks` is the share of augmented views on which calipers are drawn and then removed.
    """

    family: Literal["frozen-head"]
    learning_rate: PositiveFloat = 3e-3
    width: PositiveInt = 64
    mask_weight: NonNegativeFloat = 5
    dice_weight: NonNegativeFloat = 0
    outline_epochs: NonNegativeInt = 12
    drawn_marks: Fraction = 0
    tuned_blocks: NonNegativeInt = 0
    tuned_learning_rate: PositiveFloat = 2e-4
    close_up: RoiBackbone | None = None
    views: Views = 2
    augment: Augment = Augment(flip=1)

    @model_validator(mode="after")
    def _check_tuned_blocks(self) -> Self:
        if self.tuned_blocks and not (self.blocks and self.blocks == sorted(self.blocks)):
            raise ValueError("tuned_blocks follow the last of blocks, so list blocks, in rising order")
        return self


class FineTune(GradientRecipe):
    """A network that is trained once on the training rows. The last `trainable` fraction of its layers is unfrozen."""

    family: Literal["fine-tune"]
    batch_size: Annotated[int, Field(ge=2)] = 16
    trainable: Fraction = 1
    dense: NonNegativeInt = 0  # The size of the head's hidden layer; 0 for none.
    batch_norm: bool = False
    head_l2: NonNegativeFloat = 0
    augment: Augment = Augment(rotate=10, zoom=(0.9, 1.1), brightness=(0.8, 1.2), contrast=(0.8, 1.2))


class ClassifierRecipe(Recipe):
    """A classifier on one vector of features for each image, fitted once for each inner fold."""

    classifier: Literal["xgboost", "svm", "forest"] = "svm"
    trees: Annotated[int, Field(ge=1, le=5000)] = 100
    depth: Annotated[int, Field(ge=1, le=64)] | None = None
    learning_rate: PositiveFloat = 0.3
    cost: PositiveFloat = 1  # An SVM's C.
    views: Views = 1
    augment: Augment = Augment(flip=1)


class DeepFeatures(BackboneRecipe, ClassifierRecipe):
    """A frozen backbone's feature maps, averaged over `grid` × `grid` cells."""

    family: Literal["deep-features"]
    classifier: Literal["xgboost", "svm", "forest"] = "xgboost"
    grid: Annotated[int, Field(ge=1, le=7)] = 1


class HandMade(ClassifierRecipe):
    """Texture and shape features of the grey image."""

    family: Literal["hand-made"]
    features: Annotated[list[Features], Field(min_length=1)] = list(get_args(Features))


class Ensemble(Section):
    """The mean of other candidates' logits."""

    ensemble: Annotated[list[Name], Field(min_length=2)]


def _family_tag(value: object) -> str:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return "<ensemble>" if "ensemble" in fields else f"<{fields.get('family')}>"


def _family_discriminator(message: str) -> Discriminator:
    families = "set family to frozen-head, fine-tune, deep-features or hand-made"
    return Discriminator(_family_tag, custom_error_type="family", custom_error_message=families + message)


_Families = (
    Annotated[FrozenHead, Tag("<frozen-head>")]
    | Annotated[FineTune, Tag("<fine-tune>")]
    | Annotated[DeepFeatures, Tag("<deep-features>")]
    | Annotated[HandMade, Tag("<hand-made>")]
)

AnyRecipe = Annotated[_Families, _family_discriminator("")]
Candidate = Annotated[
    _Families | Annotated[Ensemble, Tag("<ensemble>")], _family_discriminator(", or list an ensemble")
]
