"""Builds all of an exam's result objects."""

import io
import warnings

from pydicom import Dataset

from oncoflow.exams.assess import Exam
from oncoflow.exams.pictures import outlined_picture
from oncoflow.images.dicom_tags import read_tags
from oncoflow.pacs.objects.capture import secondary_capture
from oncoflow.pacs.objects.context import ResultContext
from oncoflow.pacs.objects.report import structured_report
from oncoflow.pacs.objects.segmentation import segmentation

warnings.filterwarnings("ignore", module="highdicom")  # Its warnings can quote a tag's value.


def result_objects(exam: Exam, modality: str, number: int = 1, previous_report: str = "") -> dict[str, Dataset]:
    """The `overlay`, `segmentation` and `report`, in the order in which to send them. Other input than DICOM has none.

    There is no segmentation if no image was assessed, or if the model cannot outline. `modality` is the model's.
    """
    result = exam.result
    own = (image for image in (*result.ranked_images, *result.images) if image.dicom and image.relevant)
    source = next(filter(None, map(exam.file_of, own)), None)
    if source is None:
        return {}
    with source.open() as stream:
        context = ResultContext(result, read_tags(stream), number)
    ranked = [image for image in result.ranked_images if image.dicom]
    pictures = []
    for breast in result.breasts:
        images = (image for image in ranked if image.laterality == breast.laterality and exam.file_of(image))
        if (image := next(images, None)) and (picture := outlined_picture(exam.file_of(image), image)):
            pictures.append((image, picture))
    objects = {"overlay": secondary_capture(context, pictures)}
    if outlined := sorted((image for image in ranked if image.lesions is not None), key=lambda one: not one.lesions):
        objects["segmentation"] = segmentation(context, outlined[0])
    is_breast = "breast" in modality.casefold()
    return objects | {"report": structured_report(context, is_breast=is_breast, previous_uid=previous_report)}


def file_bytes(dataset: Dataset) -> bytes:
    """An object as a DICOM file."""
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
