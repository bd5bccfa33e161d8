"""The settings of a model's input: preprocessing, oversampling and augmentation."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from oncoflow.study.base import Fraction, Section

Size = Annotated[int, Field(ge=32, le=1024)]
Factors = tuple[PositiveFloat, PositiveFloat]
Edges = Literal["canny", "sobel", "prewitt"]
Filter = Literal["median", "gaussian", "sharpen", "equalise", Edges]


class Preprocess(Section):
    """How an image becomes a model's input: crop, remove marks, resize, the filters in order, harmonise, pad.

    The crop `scan` keeps the ultrasound scan in a scanner's screen, and `remove_marks` fills in calipers and text.
    `harmonise` removes a scanner's gain and contrast by normalising each band of spatial frequencies.
    """

    size: Size = 224
    grey: bool = False
    crop: Literal["none", "centre", "contour", "scan"] = "none"
    centre_share: Annotated[float, Field(ge=0.1, le=1)] = 0.875
    contour_edges: Edges = "canny"
    remove_marks: bool = False
    filters: Annotated[list[Filter], Field(max_length=16)] = []
    harmonise: bool = False
    pad: bool = False


class Tiles(Section):
    """The size and scale of a histology study's tiles, and the classes from which percent necrosis is computed."""

    pixels: PositiveInt
    microns_per_pixel: PositiveFloat
    necrotic: str | None = None
    viable: str | None = None

    @model_validator(mode="after")
    def _check_necrosis_classes(self) -> Self:
        if (self.necrotic is None) != (self.viable is None) or (self.viable and self.viable == self.necrotic):
            raise ValueError("name two different classes as necrotic and viable, or neither")
        return self


class Oversample(Section):
    """How the smaller classes are brought up to `ratio` times the largest, among a fit's training rows."""

    method: Literal["none", "random", "augment", "smote", "adasyn", "weights"] = "random"
    ratio: Annotated[float, Field(gt=0, le=1)] = 1
    neighbours: PositiveInt = 5

    @property
    def synthesises(self) -> bool:
        """Whether synthetic rows are interpolated between feature vectors."""
        return self.method in ("smote", "adasyn")


class Augment(Section):
    """Random changes to training images. Each pair is the lowest and the highest factor.

    `keep_top` holds the top edge in place during a zoom. `stain` is the largest relative change of each H&E stain.
    """

    flip: Fraction = 0.5
    flip_vertical: Fraction = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0
    zoom: Factors = (1, 1)
    zoom_height: Factors | None = None
    keep_top: bool = False
    brightness: Factors = (1, 1)
    contrast: Factors = (1, 1)
    gamma: Factors = (1, 1)
    saturation: Factors = (1, 1)
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    stain: Annotated[float, Field(ge=0, lt=1)] = 0
