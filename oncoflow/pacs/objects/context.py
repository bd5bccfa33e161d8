"""What an exam's result objects share: their study, their UIDs, and the references to the source images."""

import copy
import uuid
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset
from pydicom.sr.coding import Code

from oncoflow import NOTICE, __version__
from oncoflow.exams.results import ExamResult, ImageResult
from oncoflow.images.header import MANUFACTURER

CODING_SCHEME = "99ONCOFLOW"

_UID_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_OID, MANUFACTURER)
_SERIES_NUMBERS = {"report": 9001, "segmentation": 9002, "overlay": 9003}
# These must be present, though they may be empty.
_REQUIRED_TAGS = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_OPTIONAL_TAGS = ("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod")


def private_code(value: str, meaning: str) -> Code:
    """A concept for which DICOM has no code."""
    return Code(value, CODING_SCHEME, meaning[:64])


def derived_uid(*names: str) -> str:
    """The same UID for the same names, under the root for UUIDs."""
    return f"2.25.{uuid.uuid5(_UID_NAMESPACE, ' '.join(names)).int}"


@dataclass(frozen=True)
class ResultContext:
    """An exam's result, and the tags of one of its `source` images. `number` is the result's revision, from 1."""

    result: ExamResult
    source: Dataset
    number: int = 1

    @property
    def study_uid(self) -> str:
        """The UID of the source's study."""
        return str(self.source.StudyInstanceUID)

    @property
    def provenance(self) -> str:
        """The model, the prediction's id and the research notice."""
        return f"Model {self.result.model_version}. Prediction {self.result.id}. {NOTICE}"

    def uid(self, *names: str) -> str:
        """A UID that depends only on the names and on the exam's images, so a repeated result has the same one."""
        instances = sorted(image.dicom.uid for image in self.result.images if image.dicom)
        return derived_uid(self.study_uid, *names, *instances)

    def arguments(self, kind: str) -> dict[str, Any]:
        """The arguments that each of highdicom's objects takes."""
        return {
            "series_instance_uid": derived_uid(self.study_uid, str(self.source.get("PatientID")), kind),
            "series_number": _SERIES_NUMBERS[kind],
            "series_description": f"oncoflow {kind}, research only",
            "sop_instance_uid": self.uid(kind),
            "instance_number": self.number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": self.result.model_version,
            "software_versions": __version__,
            "device_serial_number": self.result.model_version.rpartition("@")[2],
        }

    def reference(self, sop_class: str, series: str, uid: str) -> Dataset:
        """A stand-in for an object of the study. It has no patient, whose tags highdicom might reject as invalid."""
        dataset = Dataset()
        for keyword in _REQUIRED_TAGS:
            setattr(dataset, keyword, "")
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.Modality = self.study_uid, series, "US"
        dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, uid
        return dataset

    def image_reference(self, image: ImageResult) -> Dataset:
        """A stand-in for one of the exam's images."""
        assert image.dicom
        return self.reference(image.dicom.sop_class, image.dicom.series, image.dicom.uid)

    def in_study(self, dataset: Dataset) -> Dataset:
        """The object, with the source's patient and study exactly as the source has them."""
        dataset.SpecificCharacterSet = "ISO_IR 192"
        for keyword in (*_REQUIRED_TAGS, *_OPTIONAL_TAGS):
            if keyword in self.source:
                element = copy.copy(self.source[keyword])
                if element.VR == "PN":  # A name keeps its bytes in the source's character set unless it is set anew.
                    element.value = str(element.value or "")
                dataset.add(element)
        return dataset
