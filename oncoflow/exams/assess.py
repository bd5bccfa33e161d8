"""Assesses each file of an exam, pools them by breast, and logs every result before it is returned.

An image's receipt is a keyed hash of its result, which proves it genuine when a caller sends it back with late images.
A verb is the kind of an entry in the prediction log.
"""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from oncoflow.audit.predictions import Caller, PredictionLog, Verb
from oncoflow.bundle.findings import by_concern, concern_of, headline
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.pooling import Pooled, pool_images
from oncoflow.bundle.prediction import Prediction, result_fields
from oncoflow.exams.files import ExamFile, Listed, group_files
from oncoflow.exams.loops import assess_loop
from oncoflow.exams.results import BREAST_TITLES, BreastResult, ExamResult, Finding, ImageResult, Laterality
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.frames import open_frames
from oncoflow.progress import track

_UNVERIFIED = "an earlier image's result could not be used, and that image has to be sent again"


@dataclass(frozen=True)
class Exam:
    """An exam's result, and the file of each of its `images`. An image from an earlier request has none."""

    result: ExamResult
    files: list[ExamFile | None]

    def file_of(self, image: ImageResult) -> ExamFile | None:
        """The file that a result was made from."""
        return next(file for file, other in zip(self.files, self.result.images, strict=True) if other is image)


@dataclass(frozen=True)
class ExamAssessor:
    """Assesses exams for one caller. `mm_per_pixel` is the scale of images that state none."""

    model: BundleModel
    log: PredictionLog
    caller: Caller
    mm_per_pixel: float | None = None

    def assess(self, files: Sequence[ExamFile], earlier: Sequence[ImageResult] = ()) -> list[Exam]:
        """One result for each patient and DICOM study. `earlier` holds results for images of the same study."""
        groups = group_files(files, self.model.manifest)
        return [self.assess_group(key, listed, earlier) for key, listed in groups.items()]

    def assess_group(self, key: str, listed: Sequence[Listed], earlier: Sequence[ImageResult] = ()) -> Exam:
        """The result for one of the groups that `group_files` gives."""
        hashed = [self._image(entry) for entry in track(listed, "Assessing the exam")]
        by_verb: dict[Verb, list[tuple[Prediction, str]]] = {"predict": [], "loop": []}
        for image, file_hash in hashed:
            if image.relevant:
                by_verb["loop" if image.frame_count > 1 else "predict"].append((image, file_hash))
        for verb, predictions in by_verb.items():
            self._record(predictions, verb)
        for image, _ in hashed:
            image.receipt = self._receipt(key, image)
        images = [*(self._verified(key, image) for image in earlier), *(image for image, _ in hashed)]

        sides = {image.laterality for image in images if image.relevant and _counts_as_side(image)} or {"unknown"}
        breasts = sorted((self._breast(side, images) for side in sorted(sides)), key=self._by_concern)
        self._record([(breast, "") for breast in breasts], "breast")
        worst = breasts[0]
        preface = f"{BREAST_TITLES[worst.laterality]}: " if worst.laterality != "unknown" or breasts[1:] else ""
        fields = {name: getattr(worst, name) for name in Finding.model_fields}
        fields |= {"reason": preface + worst.reason, "parts": [breast.id for breast in breasts]}
        result = ExamResult(**fields, breasts=breasts, images=images)
        self._record([(result, "")], "exam")
        return Exam(result, [*[None] * len(earlier), *(entry.file for entry in listed)])

    def _image(self, entry: Listed) -> tuple[ImageResult, str]:
        """A file's result, and its keyed hash."""
        fields, file_hash = dict(self.model.refuse(entry.problem)), ""
        try:
            if not entry.problem:
                with entry.file.open() as stream:
                    file_hash = self.log.hash_of_stream(stream)
                    fields = self._predict(stream)
        except UnreadableImage as error:
            fields = dict(self.model.refuse(str(error)))
        image = ImageResult(
            **fields, file=entry.file.name, laterality=entry.laterality, relevant=entry.relevant, dicom=entry.dicom
        )
        return self._with_headline(image), file_hash

    def _predict(self, stream: BinaryIO) -> dict[str, Any]:
        model, reader = self.model, open_frames(stream)
        loop = assess_loop(model, reader) if reader.count > 1 else None
        (shown,) = reader.read([loop.frames[0] - 1 if loop and loop.frames else 0])
        fields = dict(model.predict(shown, outlines=model.can_outline, mm_per_pixel=self.mm_per_pixel))
        fields |= {"size": shown.stored_shape[::-1], "frame_count": reader.count}
        if loop:
            fields |= self._fields(loop.pooled) | {"frames": loop.frames, "samples": loop.samples, "views": []}
            is_normal = fields["status"] == "ok" and fields["label"] in model.manifest.normal
            if fields["lesions"] and (is_normal or fields["status"] == "refused"):
                fields["lesions"] = []
        return fields

    def _breast(self, side: Laterality, images: Sequence[ImageResult]) -> BreastResult:
        """A file that could not be assessed, and whose side is unknown, may have shown either breast."""
        indices = [
            index
            for index, image in enumerate(images)
            if image.relevant and (image.laterality == side or not _counts_as_side(image))
        ]
        indices.sort(key=lambda index: self._by_concern(images[index]))
        fields = self._fields(pool_images([self._poolable(images[index]) for index in indices], self.model.manifest))
        parts = [images[index].id for index in indices]
        return self._with_headline(BreastResult(**fields, laterality=side, images=indices, parts=parts))

    def _poolable(self, image: ImageResult) -> Pooled:
        pooled = Pooled.of(image, self.model.manifest, is_loop=image.frame_count > 1)
        return pooled if image.receipt else pooled._replace(why_uncertain=_UNVERIFIED)

    def _fields(self, pooled: Pooled) -> dict[str, Any]:
        fields = result_fields(pooled.status, pooled.probabilities, self.model.manifest)
        return fields | {"reason": pooled.reason, "model_version": self.model.version}

    def _with_headline[F: Finding](self, finding: F) -> F:
        finding.concern = concern_of(finding, self.model.manifest)
        finding.headline = headline(finding.concern, finding.label)
        return finding

    def _by_concern(self, prediction: Prediction) -> tuple[int, float]:
        return by_concern(prediction, self.model.manifest)

    def _record(self, predictions: Sequence[tuple[Prediction, str]], verb: Verb) -> None:
        if predictions:
            self.log.record(predictions, self.caller, verb)

    def _receipt(self, key: str, image: ImageResult) -> str:
        return self.log.hash_of(f"receipt {key} {image.model_dump_json(exclude={'receipt'})}".encode())

    def _verified(self, key: str, image: ImageResult) -> ImageResult:
        """An earlier result, if this store made it for the same study with the same classes, or else a refusal."""
        is_genuine = hmac.compare_digest(image.receipt.encode(), self._receipt(key, image).encode())
        if is_genuine and set(image.probabilities or self.model.manifest.classes) == set(self.model.manifest.classes):
            return image
        refusal = self.model.refuse("Its earlier result is from another study, store or kind of model. Send it again.")
        kept = {name: getattr(image, name) for name in ("file", "laterality", "relevant")}
        return self._with_headline(ImageResult(**dict(refusal), **kept))


def _counts_as_side(image: ImageResult) -> bool:
    return image.laterality != "unknown" or image.status != "refused"
