"""An exam's result as a TID 1500 measurement report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from oncoflow import NOTICE
from oncoflow.exams.results import BREAST_TITLES, Finding, ImageResult, Laterality
from oncoflow.images.header import MANUFACTURER
from oncoflow.images.lesions import Lesion
from oncoflow.pacs.objects.context import ResultContext, derived_uid, private_code

# pydicom's dictionary of codes takes a second to import, so the few that are needed are written out.
LESION = Code("52988006", "SCT", "Lesion")
_BREAST = Code("76752008", "SCT", "Breast")
_SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}
_LONG_AXIS, _SHORT_AXIS = Code("103339001", "SCT", "Long axis"), Code("103340004", "SCT", "Short axis")
_MILLIMETRE, _PERCENT = Code("mm", "UCUM", "mm"), Code("%", "UCUM", "%")
_DEVICE, _PROCEDURE = Code("121007", "DCM", "Device"), Code("363679005", "SCT", "Imaging procedure")
_IMPRESSION, _COMMENT = Code("121073", "DCM", "Impression"), Code("121106", "DCM", "Comment")


def structured_report(context: ResultContext, *, is_breast: bool, previous_uid: str = "") -> Dataset:
    """A group for the exam, one for each breast, and one for each outline. It replaces the report `previous_uid`."""
    result, arguments = context.result, context.arguments("report")
    sides: dict[Laterality, list[sr.FindingSite] | None] = {
        breast.laterality: [sr.FindingSite(_BREAST, _SIDES.get(breast.laterality))] if is_breast else None
        for breast in result.breasts
    }
    groups: list[Any] = [_result_group(context, "Exam", result, None, [])]
    for breast in result.breasts:
        images = [image for index in breast.images if (image := result.images[index]).dicom and image.label]
        groups.append(
            _result_group(context, BREAST_TITLES[breast.laterality], breast, sides[breast.laterality], images)
        )
        for image in images:
            groups += _lesion_groups(context, image, sides[breast.laterality])
    device = sr.DeviceObserverIdentifyingAttributes(
        derived_uid(result.model_version), MANUFACTURER, model_name=result.model_version
    )
    observer = sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device)
    content = sr.MeasurementReport(sr.ObservationContext(None, observer), _PROCEDURE, groups)
    previous = context.reference(ComprehensiveSRStorage, arguments["series_instance_uid"], previous_uid)
    report = sr.ComprehensiveSR(
        [context.image_reference(image) for image in result.images if image.dicom],
        content,
        is_complete=True,
        previous_versions=[previous] if previous_uid else None,
        **arguments,
    )
    return context.in_study(report)


def _result_group(
    context: ResultContext, title: str, finding: Finding, sites: list[sr.FindingSite] | None, images: list[ImageResult]
) -> sr.MeasurementsAndQualitativeEvaluations:
    texts = [
        (_IMPRESSION, f"{title}: {finding.headline}."),
        (_COMMENT, finding.reason),
        (private_code("ID", "Prediction id"), finding.id),
        (private_code("NOTICE", "Notice"), NOTICE),
    ]
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(context.uid(title), title),
        algorithm_id=sr.AlgorithmIdentification(MANUFACTURER, finding.model_version),
        finding_sites=sites,
        measurements=[
            sr.Measurement(private_code(f"P-{name}", f"Probability of {name}"), round(100 * probability, 1), _PERCENT)
            for name, probability in (finding.probabilities or {}).items()
        ],
        qualitative_evaluations=[
            sr.QualitativeEvaluation(private_code("RESULT", "Result"), private_code(finding.concern, finding.headline))
        ],
        text_evaluations=[sr.TextEvaluation(name, text) for name, text in texts],
        source_images=[sr.SourceImageForMeasurementGroup(*_reference(image, image.frames)) for image in images] or None,
    )


def _lesion_groups(
    context: ResultContext, image: ImageResult, sites: list[sr.FindingSite] | None
) -> Iterator[sr.PlanarROIMeasurementsAndQualitativeEvaluations]:
    source = sr.SourceImageForRegion(*_reference(image, image.frames[:1]))
    for number, lesion in enumerate(image.lesions or [], 1):
        yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(*lesion_tracking(image, number)),
            sr.ImageRegion("POLYLINE", _coordinates([*lesion.outline, lesion.outline[0]]), source),
            finding_type=LESION,
            algorithm_id=sr.AlgorithmIdentification(MANUFACTURER, image.model_version),
            finding_sites=sites,
            measurements=_diameters(lesion),
            text_evaluations=[sr.TextEvaluation(_IMPRESSION, f"This image: {image.headline}.")],
        )


def lesion_tracking(image: ImageResult, number: int) -> tuple[str, str]:
    """The UID and the name by which the report and the segmentation identify the same outline."""
    return derived_uid(image.id, str(number)), f"Lesion {number} of {image.id}"


def _diameters(lesion: Lesion) -> list[sr.Measurement]:
    axes = (_LONG_AXIS, lesion.longest_mm), (_SHORT_AXIS, lesion.perpendicular_mm)
    return [sr.Measurement(name, round(length, 1), _MILLIMETRE) for name, length in axes if length is not None]


def _coordinates(points: list[tuple[int, int]]) -> np.ndarray:
    """DICOM puts 0, 0 at the corner of the first pixel, and not at its centre."""
    return np.array(points, float) + 0.5


def _reference(image: ImageResult, frames: list[int]) -> tuple[str, str, list[int] | None]:
    assert image.dicom
    return image.dicom.sop_class, image.dicom.uid, frames or None
