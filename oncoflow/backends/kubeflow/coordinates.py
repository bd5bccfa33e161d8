"""A search space in the terms of Katib's Bayesian search, and Katib's points back as settings.

That search draws every real number on a log scale and every integer on a linear one, whatever it
is told. A linear real is therefore searched as a coordinate from 1 to e, whose logarithm is
linear, and a logarithmic integer as a real that is rounded. Choices go by their position, since
Katib pastes values into a shell command unquoted.
"""

import math
from collections.abc import Mapping
from typing import Any

from oncoflow.study.recipe import Recipe
from oncoflow.study.space import Range, Value

METRIC, DIVERGED = "loss", "diverged"
"""The names of the metrics that a trial prints for Katib's collector."""


def parameters(recipe: Recipe) -> list[dict[str, Any]]:
    """The `parameters` of an Experiment."""
    found = []
    for setting, dimension in recipe.search.items():
        space: dict[str, Any]
        if not isinstance(dimension, Range):
            kind, space = "categorical", {"list": [str(at) for at in range(len(dimension))]}
        elif recipe.is_whole(setting) and dimension.scale == "linear":
            kind, space = "int", {"min": str(int(dimension.min)), "max": str(int(dimension.max))}
            space["distribution"] = "uniform"
        else:
            margin = 0.5 * recipe.is_whole(setting)
            low, high = (dimension.min - margin, dimension.max + margin) if dimension.scale == "log" else (1, math.e)
            kind, space = "double", {"min": repr(low), "max": repr(high), "distribution": "logUniform"}
        found.append({"name": setting, "parameterType": kind, "feasibleSpace": space})
    return found


def settings(recipe: Recipe, point: Mapping[str, str]) -> dict[str, Value]:
    """The settings that one of Katib's points stands for."""
    values: dict[str, Value] = {}
    for setting, dimension in recipe.search.items():
        if not isinstance(dimension, Range):
            values[setting] = dimension[int(point[setting])]
            continue
        number, whole = float(point[setting]), recipe.is_whole(setting)
        if dimension.scale == "linear" and not whole:
            number = dimension.min + math.log(number) * (dimension.max - dimension.min)
        number = min(max(number, dimension.min), dimension.max)
        values[setting] = round(number) if whole else number
    return values
