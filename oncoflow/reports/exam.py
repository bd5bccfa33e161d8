"""The report on one exam."""

from typing import Any

import numpy as np

from oncoflow.bundle.findings import cancer_probability
from oncoflow.bundle.manifest import Manifest
from oncoflow.exams.assess import Exam
from oncoflow.exams.pictures import outlined_picture
from oncoflow.exams.results import BREAST_TITLES, ImageResult
from oncoflow.images.thumbnails import thumbnail
from oncoflow.reports.pages import render

_PICTURE_SIDE = 800


def exam_page(exam: Exam, manifest: Manifest) -> str:
    """The result, then each breast with its images, the most concerning first, and last the files left out."""

    def picture(image: ImageResult) -> str:
        outlined = outlined_picture(exam.file_of(image), image, _PICTURE_SIDE)
        return thumbnail(np.asarray(outlined), _PICTURE_SIDE) if outlined else ""

    def probability_of_cancer(result: Any) -> float:
        return cancer_probability(result, manifest)

    return render(
        "exam.html",
        exam=exam.result,
        manifest=manifest,
        titles=BREAST_TITLES,
        picture=picture,
        of_cancer=probability_of_cancer,
        table=None,
        show_private=True,  # The page may show private data.
    )
