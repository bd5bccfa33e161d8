"""What all sections of a study, the YAML configuration of a run, have in common."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Section(BaseModel):
    """A part of a study. Unknown keys are errors, so that a misspelt one cannot pass unnoticed."""

    model_config = ConfigDict(
        defer_build=True, extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _check_name(value: str) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?", value):
        raise ValueError("use at most 30 lowercase letters, digits and hyphens, starting with a letter")
    return value


def _check_one_capture_group(value: str) -> str:
    try:
        groups = re.compile(value).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if groups != 1:
        raise ValueError("put exactly one part of the expression in parentheses")
    return value


def normalise_text(text: str) -> str:
    """Text reduced to lowercase words, so that `Non_Tumor ` and `non-tumor` compare equal."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def label_key(text: str) -> str:
    """Like `normalise_text`, but `HER2+` and `HER2-`, or `1` and `-1`, stay distinct."""
    return " ".join(re.sub(r"(?<=\w)[-_](?=\w)", " ", text.casefold()).split())


def normal_classes(classes: Sequence[str]) -> list[str]:
    """The classes whose names say that they show no lesion."""
    return [name for name in classes if normalise_text(name) in ("normal", "healthy", "no finding", "no lesion")]


def without_nulls(value: object) -> object:
    """A mapping without its null entries. A study or `--set` removes an inherited entry by setting it to null."""
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


Name = Annotated[str, AfterValidator(_check_name)]
CapturePattern = Annotated[str, AfterValidator(_check_one_capture_group)]
Fraction = Annotated[float, Field(ge=0, le=1)]
