"""The dimensions of a search, which every tuner reads the same way."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from oncoflow.study.base import Section

Value = int | float | str


class Range(Section):
    """Numbers from `min` to `max`, both included. They are integers if the setting is an integer."""

    min: float
    max: float
    scale: Literal["linear", "log"] = "linear"

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        if self.scale == "log" and self.min <= 0:
            raise ValueError("a log scale needs a min above 0")
        return self


# Choices are text, as in the study file; the setting that they fill gives them their type.
Choices = Annotated[list[str], Field(min_length=2)]

Dimension = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[Choices, Tag("<choices>")],
    Discriminator(lambda value: "<choices>" if isinstance(value, list) else "<range>"),
]
