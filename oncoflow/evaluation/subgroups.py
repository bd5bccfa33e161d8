"""Metrics for subgroups of the held-out images: by site, age, magnification or any other column."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from oncoflow.artifacts.evaluation import Estimate, Subgroup
from oncoflow.artifacts.table import Row
from oncoflow.data.sheets.numbers import parse_number
from oncoflow.evaluation.metrics import HEADLINE_METRICS, RELIABILITY_METRICS, LabelledPredictions, summarise
from oncoflow.study.base import label_key

MAX_VALUES = 12
MIN_IMAGES = 10

_METRICS = (*HEADLINE_METRICS, *RELIABILITY_METRICS)
_MISSING, _OTHER = "not given", "all others"


def by_subgroup(
    rows: Sequence[Row],
    predictions: LabelledPredictions,
    columns: Mapping[str, list[float]],
    *,
    every_site: bool = False,
) -> dict[str, dict[str, Subgroup]]:
    """The metrics for each value of each column, or each band between its edges.

    `figures` holds them. Site is always a column. Rare values are pooled, except for sites if `every_site` is set.
    """
    subgroups = {}
    for column in dict.fromkeys(("site", *columns)):
        edges = columns.get(column)
        cells = [(row.extra | {"site": row.site, "source": row.origin}).get(column, "") for row in rows]
        names, values = _banded(cells, sorted(edges)) if edges else _commonest(cells)
        if column == "site" and every_site:
            values = [row.site_name or _MISSING for row in rows]
            names = sorted(set(values) - {_MISSING})
        present = [name for name in (*names, _OTHER, _MISSING) if name in values]
        if len(present) > 1:
            subgroups[column] = {
                name: _measure_subgroup(predictions.subset(np.array(values) == name)) for name in present
            }
    return subgroups


def _measure_subgroup(predictions: LabelledPredictions) -> Subgroup:
    metrics = summarise(predictions)
    return Subgroup(
        images=metrics.images,
        cancers=int(predictions.cancer_classes[predictions.labels].sum()),
        figures={name: Estimate(value=metrics[name], interval=metrics.intervals[name]) for name in _METRICS},
    )


def _commonest(cells: Sequence[str]) -> tuple[list[str], list[str]]:
    keys = [label_key(cell) for cell in cells]
    names = [key for key, count in Counter(filter(None, keys)).most_common(MAX_VALUES) if count >= MIN_IMAGES]
    return sorted(names), [key if key in names else _OTHER if key else _MISSING for key in keys]


def _banded(cells: Sequence[str], edges: Sequence[float]) -> tuple[list[str], list[str]]:
    between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
    names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]

    def band(cell: str) -> str:
        number = parse_number(cell)
        return names[bisect_right(edges, number)] if np.isfinite(number) else _MISSING

    return names, [band(cell) for cell in cells]
