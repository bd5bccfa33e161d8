"""The typed content of `exam.json`, which the HTTP route and the Python API also return."""

from typing import Literal

from pydantic import BaseModel, Field

from oncoflow import NOTICE
from oncoflow.bundle.findings import Concern
from oncoflow.bundle.prediction import Prediction

Laterality = Literal["left", "right", "unknown"]
BREAST_TITLES = {"left": "Left breast", "right": "Right breast", "unknown": "Side not recorded"}


class Finding(Prediction):
    """A prediction, with what it means for the patient. `parts` holds the ids of the predictions that it pools."""

    concern: Concern = Concern.NOT_ASSESSED
    headline: str = ""
    parts: list[str] = Field(default=[], exclude_if=lambda parts: not parts)


class Instance(BaseModel):
    """The UIDs by which a DICOM object is referred to."""

    sop_class: str
    series: str
    uid: str


class Sample(BaseModel):
    """A sampled frame of a loop, numbered from 1. A refused frame has no probability."""

    frame: int
    cancer_probability: float | None


class ImageResult(Finding):
    """The result for one file.

    A file that is not `relevant`, such as another modality, does not count as a part of the exam that is missing.
    Of a loop, `frames` are those that decided the result, and `lesions` are outlined on the first of them.
    `receipt` lets the server accept this result again when late images arrive.
    """

    file: str
    laterality: Laterality = "unknown"
    relevant: bool = True
    frame_count: int = 1
    frames: list[int] = []
    samples: list[Sample] = []
    dicom: Instance | None = None
    receipt: str = ""

    @property
    def frame(self) -> int:
        """The number of the frame that is shown for this file."""
        return self.frames[0] if self.frames else 1


class BreastResult(Finding):
    """The result for one breast. `images` are indices into the exam's, the most concerning first."""

    laterality: Laterality
    images: list[int]


class ExamResult(Finding):
    """The result for an exam, which is that of its most concerning breast. That breast is listed first."""

    breasts: list[BreastResult]
    images: list[ImageResult]
    notice: str = NOTICE

    @property
    def ranked_images(self) -> list[ImageResult]:
        """The images that were assessed, starting with those that decided the result."""
        images = (self.images[index] for breast in self.breasts for index in breast.images)
        return [image for image in images if image.status != "refused"]
