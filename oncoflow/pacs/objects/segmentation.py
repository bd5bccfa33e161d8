"""The lesion outlines on an exam's most concerning image as a DICOM segmentation."""

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import UltrasoundImageStorage

from oncoflow.exams.results import ImageResult
from oncoflow.images.header import MANUFACTURER
from oncoflow.images.lesions import lesions_mask
from oncoflow.pacs.objects.context import ResultContext
from oncoflow.pacs.objects.report import LESION, lesion_tracking

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")


def segmentation(context: ResultContext, image: ImageResult) -> Dataset:
    """A segment for each lesion of one image or frame, or one empty segment if it has none.

    Ultrasound images share no frame of reference, so one segmentation cannot cover several of them.
    """
    assert image.dicom
    assert image.size
    shape, lesions = image.size[::-1], image.lesions or []
    # Given a loop, highdicom would want a mask for every frame. It is given a still, and the references are corrected.
    source = context.reference(UltrasoundImageStorage, image.dicom.series, image.dicom.uid)
    source.Rows, source.Columns = shape
    masks = [lesions_mask([lesion], shape) for lesion in lesions] or [lesions_mask([], shape)]
    algorithm = highdicom.AlgorithmIdentificationSequence(MANUFACTURER, _ARTIFICIAL_INTELLIGENCE, image.model_version)
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            f"Lesion {number}, {lesions[number - 1].size}" if lesions else "No lesion outlined",
            _ABNORMAL_STRUCTURE,
            LESION,
            "AUTOMATIC",
            algorithm,
            *(lesion_tracking(image, number) if lesions else ()),
        )
        for number in range(1, len(masks) + 1)
    ]
    dataset = highdicom.seg.Segmentation(
        [source],
        np.stack(masks, -1)[None],
        "BINARY",
        descriptions,
        omit_empty_frames=False,
        content_label="ONCOFLOW",
        **context.arguments("segmentation"),
    )
    for element in list(dataset.iterall()):
        if element.keyword in ("SourceImageSequence", "ReferencedInstanceSequence"):
            for item in element.value:
                item.ReferencedSOPClassUID = image.dicom.sop_class
                if image.frames and element.keyword == "SourceImageSequence":
                    item.ReferencedFrameNumber = image.frame
    dataset.ImageComments, dataset.PatientOrientation = context.provenance, []
    return context.in_study(dataset)
