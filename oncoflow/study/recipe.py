"""How models are made: preprocessing, oversampling and the candidates of a study."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from oncoflow.study.base import Name, Section, Share
from oncoflow.study.space import Dimension, Range, Value

Size = Annotated[int, Field(ge=32, le=1024)]
Factors = tuple[PositiveFloat, PositiveFloat]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Preprocess(Section):
    """How a picture becomes a model's input."""

    size: Size = 224
    grey: bool = False


class Oversample(Section):
    """How the training rows of smaller classes are topped up."""

    method: Literal["none", "random"] = "random"
    ratio: Annotated[float, Field(gt=0, le=1)] = 1


class Augment(Section):
    """Random changes to training pictures. Each pair is the lowest and the highest factor."""

    flip: Share = 0.5
    flip_vertical: Share = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0
    zoom: Factors = (1, 1)
    zoom_height: Factors | None = None
    keep_top: bool = False
    brightness: Factors = (1, 1)
    contrast: Factors = (1, 1)
    gamma: Factors = (1, 1)


class Recipe(Section):
    """The settings of one model, and which of them to search."""

    family: str
    search: dict[str, Dimension] = {}

    def with_values(self, values: Mapping[str, Value]) -> Self:
        """This recipe at one point of its search space."""
        return self.model_validate(self.model_dump() | dict(values) | {"search": {}})

    def is_whole(self, setting: str) -> bool:
        """Whether a setting takes whole numbers only."""
        schema = self.model_json_schema()["properties"][setting]
        return any(option.get("type") == "integer" for option in schema.get("anyOf", [schema]))

    def corners(self) -> list[Self]:
        """This recipe, and its variants at the ends of each range and at each choice."""
        variants = [self]
        for setting, dimension in self.search.items():
            for value in (dimension.min, dimension.max) if isinstance(dimension, Range) else dimension:
                try:
                    variants.append(self.with_values({setting: value}))
                except ValidationError as error:
                    raise ValueError(f"search.{setting} includes {value!r}: {error.errors()[0]['msg']}") from None
        return variants

    @model_validator(mode="after")
    def _search_fits(self) -> Self:
        settings = sorted(type(self).model_fields.keys() - {"family", "search"})
        for setting in self.search:
            if setting not in settings:
                raise ValueError(f"search.{setting} is not a setting. Choose from {', '.join(settings)}")
        self.corners()
        return self


class Backbone(Recipe):
    """A recipe that starts from a timm network."""

    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    pretrained: bool = True
    weights: str | None = None
    size: Size | None = None
    blocks: list[Annotated[int, Field(ge=0)]] = []

    @model_validator(mode="after")
    def _names_its_weights(self) -> Self:
        if self.pretrained and not self.weights and "." not in self.backbone:
            raise ValueError("give backbone with the tag of its weights, as in resnet50.a1_in1k")
        return self


class Gradient(Backbone):
    """A recipe that is fitted by gradient descent."""

    epochs: PositiveInt = 10
    batch_size: Annotated[int, Field(ge=2)] = 32
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.05
    dropout: Dropout = 0.2
    label_smoothing: Dropout = 0


class FrozenHead(Gradient):
    """Small heads on the cached feature maps of a frozen backbone, one for each inner fold."""

    family: Literal["frozen-head"]
    learning_rate: PositiveFloat = 3e-3
    width: PositiveInt = 64
    mask_weight: NonNegativeFloat = 5
    views: Annotated[int, Field(ge=1, le=16)] = 2
    augment: Augment = Augment(flip=1)


class FineTune(Gradient):
    """A whole network, trained once on the training rows."""

    family: Literal["fine-tune"]
    batch_size: Annotated[int, Field(ge=2)] = 16
    augment: Augment = Augment(rotate=10, zoom=(0.9, 1.1), brightness=(0.8, 1.2), contrast=(0.8, 1.2))


class Ensemble(Section):
    """The mean of other candidates' logits."""

    ensemble: Annotated[list[Name], Field(min_length=2)]


def _kind(value: object) -> str:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return "<ensemble>" if "ensemble" in fields else f"<{fields.get('family')}>"


Candidate = Annotated[
    Annotated[FrozenHead, Tag("<frozen-head>")]
    | Annotated[FineTune, Tag("<fine-tune>")]
    | Annotated[Ensemble, Tag("<ensemble>")],
    Discriminator(
        _kind,
        custom_error_type="family",
        custom_error_message="set family to frozen-head or fine-tune, or list an ensemble",
    ),
]

AnyRecipe = Annotated[FrozenHead | FineTune, Field(discriminator="family")]
