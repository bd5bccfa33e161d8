"""Converts a search space to Katib parameters, and Katib's parameter assignments back to a model's settings.

Katib's Bayesian optimisation samples every real number on a log scale and every integer on a linear one, whatever
distribution is requested. A real on a linear scale is therefore searched as a coordinate from 1 to e, whose logarithm
is uniform, and an integer on a log scale as a real that is then rounded. A categorical value is passed as its index,
since Katib pastes values into a shell command unquoted.
"""

import math
from collections.abc import Mapping
from typing import Any

from oncoflow.study.recipe import Recipe
from oncoflow.study.space import Range, Value

METRIC, DIVERGED = "loss", "diverged"
"""The names of the metrics that a trial prints for Katib's collector."""


def to_katib_parameters(recipe: Recipe) -> list[dict[str, Any]]:
    """The `parameters` of an Experiment, from a recipe, which holds a model's settings and their search space."""
    specs = []
    for setting, dimension in recipe.search.items():
        space: dict[str, Any]
        if not isinstance(dimension, Range):
            kind, space = "categorical", {"list": [str(index) for index in range(len(dimension))]}
        elif recipe.is_integer(setting) and dimension.scale == "linear":
            kind, space = "int", {"min": str(int(dimension.min)), "max": str(int(dimension.max))}
            space["distribution"] = "uniform"
        else:
            margin = 0.5 * recipe.is_integer(setting)
            low, high = (dimension.min - margin, dimension.max + margin) if dimension.scale == "log" else (1, math.e)
            kind, space = "double", {"min": repr(low), "max": repr(high), "distribution": "logUniform"}
        specs.append({"name": setting, "parameterType": kind, "feasibleSpace": space})
    return specs


def from_katib_assignments(recipe: Recipe, point: Mapping[str, str]) -> dict[str, Value]:
    """Convert a Katib trial's parameter assignments to recipe settings."""
    values: dict[str, Value] = {}
    for setting, dimension in recipe.search.items():
        if not isinstance(dimension, Range):
            values[setting] = dimension[int(point[setting])]
            continue
        number, is_integer = float(point[setting]), recipe.is_integer(setting)
        if dimension.scale == "linear" and not is_integer:
            number = dimension.min + math.log(number) * (dimension.max - dimension.min)
        number = min(max(number, dimension.min), dimension.max)
        values[setting] = round(number) if is_integer else number
    return values
