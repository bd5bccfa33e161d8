"""What a prediction means for the patient, in the words that every page and DICOM object leads with."""

from enum import StrEnum

from oncoflow.bundle.manifest import Manifest
from oncoflow.bundle.prediction import Prediction


class Concern(StrEnum):
    """The kinds of result, from the most to the least concerning."""

    SUSPICIOUS = "suspicious"
    POSSIBLE = "possible"
    NOT_RULED_OUT = "not-ruled-out"
    NOT_ASSESSED = "not-assessed"
    UNCLEAR = "unclear"
    OTHER_FINDING = "other-finding"
    NO_FINDING = "no-finding"

    @property
    def rank(self) -> int:
        """The position in that order, from 0."""
        return list(Concern).index(self)


_HEADLINES = {
    Concern.SUSPICIOUS: "Suspicious for cancer",
    Concern.POSSIBLE: "Possible cancer",
    Concern.NOT_RULED_OUT: "Cancer cannot be ruled out",
    Concern.NOT_ASSESSED: "Not assessed",
    Concern.UNCLEAR: "The result is unclear",
    Concern.OTHER_FINDING: "Cancer is unlikely: probably {label}",
    Concern.NO_FINDING: "Cancer is unlikely: no lesion seen",
}


def cancer_probability(prediction: Prediction, manifest: Manifest) -> float:
    """The probability of any cancer class, or 0 for a refused prediction."""
    return sum((prediction.probabilities or {}).get(name, 0) for name in manifest.cancer)


def concern_of(prediction: Prediction, manifest: Manifest) -> Concern:
    """The kind of result that a prediction is."""
    if prediction.status == "refused":
        return Concern.NOT_ASSESSED
    if prediction.label in manifest.cancer:
        return Concern.SUSPICIOUS if prediction.status == "ok" else Concern.POSSIBLE
    if prediction.status == "ok":
        return Concern.NO_FINDING if prediction.label in manifest.normal else Concern.OTHER_FINDING
    is_ruled_out = cancer_probability(prediction, manifest) < manifest.thresholds.cancer_probability
    is_low_confidence = max((prediction.probabilities or {}).values()) < manifest.thresholds.confidence
    # A screen that shows two scans side by side has a view for each.
    is_fully_assessed = all(view.status != "refused" for view in prediction.views)
    return Concern.UNCLEAR if is_ruled_out and is_low_confidence and is_fully_assessed else Concern.NOT_RULED_OUT


def headline(concern: Concern, label: str | None) -> str:
    """A result in a few words."""
    return _HEADLINES[concern].format(label=label)


def by_concern(prediction: Prediction, manifest: Manifest) -> tuple[int, float]:
    """A sort key that puts the most concerning prediction first."""
    return concern_of(prediction, manifest).rank, -cancer_probability(prediction, manifest)
