"""Renders the templates."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from oncoflow import NOTICE, __version__
from oncoflow.artifacts.names import REPORT, SHARED_REPORT
from oncoflow.evaluation.metrics import HEADLINE_METRICS, RELIABILITY_METRICS, metric_title

_PLAIN_NAMES = {
    "ok": "share of images with a confident result",
    "refused": "share not assessed",
    "accuracy_when_ok": "accuracy when confident",
    "cancers_missed_as_ok": "share of cancers wrongly ruled out",
    "brier": "Brier score",
}


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def _chance(value: float) -> str:
    """A probability for a clinician, who should never read 0% or 100%."""
    return "under 1%" if value < 0.01 else "over 99%" if value > 0.99 else f"{value:.0%}"


def _decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _interval(interval: Sequence[float] | None, as_percent: bool = True) -> str:
    return "" if interval is None else " to ".join(map(_percent if as_percent else _decimal, interval))


def _metric_name(metric: str) -> str:
    return _PLAIN_NAMES.get(metric) or metric_title(metric)


def _p_value(p: float | None) -> str:
    return "< 0.001" if p is not None and p < 0.001 else _decimal(p)


def _estimate(estimate: Mapping[str, Any]) -> Markup:
    return Markup("{}<small>{}</small>").format(_decimal(estimate["value"]), _interval(estimate["interval"], False))


_templates = Environment(
    loader=PackageLoader("oncoflow.reports"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"percent": _percent, "decimal": _decimal, "span": _interval, "number": "{:,}".format}
_templates.filters |= {
    "chance": _chance,
    "estimate": _estimate,
    "named": _metric_name,
    "p_value": _p_value,
    "moment": "{:%Y-%m-%d %H:%M} UTC".format,
}
_templates.globals |= {
    "headlines": HEADLINE_METRICS,
    "reliability_metrics": RELIABILITY_METRICS,
    "notice": NOTICE,
    "now": partial(datetime.now, UTC),
    "version": __version__,
}


def render(template: str, **values: Any) -> str:
    """The template, rendered with these values."""
    return _templates.get_template(template).render(values)


def write_pages(folder: Path, template: str, public: bool, **values: Any) -> None:
    """Write a page in full, and again for sharing: without images, names or sites unless the data is public.

    A template shows those only if `show_private` is true. `shared` says which copy it is.
    """
    for name, show_private in ((REPORT, True), (SHARED_REPORT, public)):
        (folder / name).write_text(
            render(template, show_private=show_private, shared=name == SHARED_REPORT, **values), encoding="utf-8"
        )
