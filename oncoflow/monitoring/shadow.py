"""Compares a shadow model with the champion (the model that is served), on the images that both were given.

A line is an entry of the prediction log, and its `verb` is the kind of request. A shadow's line names the champion's in
`shadows`.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from oncoflow.audit.predictions import LoggedPrediction, prediction_reader
from oncoflow.audit.shadow import ShadowChoice, ShadowPrediction, shadow_reader
from oncoflow.audit.streams import LineReader
from oncoflow.bundle.findings import by_concern
from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.pooling import Pooled, pool_images
from oncoflow.bundle.prediction import Prediction, result_fields
from oncoflow.evaluation.metrics import LabelledPredictions
from oncoflow.evaluation.paired import differences
from oncoflow.monitoring.result import ShadowComparison
from oncoflow.monitoring.truth import Diagnosed
from oncoflow.store import Store

LOOKS = (20, 40, 80, 160, 320)
"""The numbers of diagnosed cancers at each interim analysis. A test at every run would pass by chance in the end."""

_ALPHA = 0.05 / len(LOOKS)


def compare_shadow(
    store: Store,
    choice: ShadowChoice,
    manifest: Manifest,
    window: Sequence[LoggedPrediction],
    diagnosed: Sequence[Diagnosed],
) -> ShadowComparison:
    """`manifest` is the shadow's, `window` holds the champion's recent predictions, and `diagnosed` is oldest first."""
    predictions = prediction_reader(store, manifest.name)
    trees = {one.prediction.id: _parts(predictions, one.prediction) for one in diagnosed}
    wanted = [*window, *(part for tree in trees.values() for part in tree.values())]
    answers = _shadow_answers(store, manifest.name, choice.digest, wanted)
    pairs = [(line.label, answers[line.id].label) for line in window if line.id in answers]
    result = ShadowComparison(
        reference=choice.reference,
        digest=choice.digest,
        images=len(pairs),
        same_label=sum(first == second for first, second in pairs),
    )
    cases = [
        (one.truth, one.prediction.label, answer.label)
        for one in diagnosed
        if one.truth in manifest.classes and one.prediction.label in (None, *manifest.classes)
        if (answer := _answer(one.prediction, trees[one.prediction.id], answers, manifest))
    ]
    cancer = manifest.cancer
    cancers_so_far = list(accumulate(int(truth in cancer) for truth, _, _ in cases))
    result.diagnosed, result.cancers = len(cases), max(cancers_so_far, default=0)
    result.missed, result.false_alarms = (
        [sum((case[0] in cancer) == has_cancer != (case[model] in cancer) for case in cases) for model in (1, 2)]
        for has_cancer in (True, False)
    )
    result.next_look = next((look for look in LOOKS if look > result.cancers), None)
    if look := max((look for look in LOOKS if look <= result.cancers), default=0):
        tested = cases[: cancers_so_far.index(look) + 1]
        if any(truth not in cancer for truth, _, _ in tested):
            champion, shadow = (_labelled(tested, model, manifest) for model in (1, 2))
            result.tested, result.differences = len(tested), differences(shadow, champion, _ALPHA)
    return result


def _parts(predictions: LineReader[LoggedPrediction], line: LoggedPrediction) -> dict[str, LoggedPrediction]:
    """A prediction and, if it is an exam's or a breast's, all those that it was pooled from, by id."""
    tree = {line.id: line}
    for part in filter(None, map(predictions.find, line.parts)):
        tree |= _parts(predictions, part)
    return tree


def _shadow_answers(
    store: Store, name: str, digest: str, wanted: Sequence[LoggedPrediction]
) -> dict[str, ShadowPrediction]:
    ids, since = {line.id for line in wanted}, min((line.time for line in wanted), default=None)
    lines = shadow_reader(store, name).newest_first(since) if since else ()
    return {line.shadows: line for line in lines if line.model == digest and line.shadows in ids}


def _answer(
    line: LoggedPrediction,
    tree: Mapping[str, LoggedPrediction],
    answers: Mapping[str, ShadowPrediction],
    manifest: Manifest,
) -> Prediction | None:
    """The shadow's result in place of a line, or None unless it saw every image behind that line."""
    if not line.parts:
        return answers[line.id].as_prediction() if line.id in answers else None
    parts = [_answer(tree[part], tree, answers, manifest) if part in tree else None for part in line.parts]
    if len(known := [part for part in parts if part]) < len(parts):
        return None
    if line.verb == "exam":
        return min(known, key=lambda part: by_concern(part, manifest))
    status, reason, pooled, _ = pool_images([Pooled.of(part, manifest) for part in known], manifest)
    return Prediction(**result_fields(status, pooled, manifest), reason=reason, model_version="")


def _labelled(
    cases: Sequence[tuple[str, str | None, str | None]], model: int, manifest: Manifest
) -> LabelledPredictions:
    """One model's labels. A refusal counts as a mistake, or refusing the hard images would look like skill."""
    classes, is_cancer = manifest.classes, manifest.is_cancer
    truths = np.array([classes.index(case[0]) for case in cases])
    wrong = np.where(is_cancer[truths], is_cancer.argmin(), is_cancer.argmax())
    labels = [classes.index(label) if (label := case[model]) else wrong[n] for n, case in enumerate(cases)]
    statuses, groups = np.full(len(cases), "ok"), np.arange(len(cases))
    return LabelledPredictions(classes, manifest.cancer, truths, np.eye(len(classes))[labels], statuses, groups)
