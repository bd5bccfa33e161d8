"""A model for use from Python. Every prediction is written to the prediction log before it is returned.

A bundle is an exported model's folder. A study is the configuration that trained it, and gives the model its name.
"""

import base64
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from oncoflow import NOTICE
from oncoflow.api.arguments import Location, store_address, this_user
from oncoflow.audit.diagnoses import DiagnosisLog
from oncoflow.audit.predictions import Caller, PredictionLog
from oncoflow.bundle.model import BundleModel
from oncoflow.bundle.prediction import Prediction
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.explain.methods import LEGENDS, TITLES, chosen_method
from oncoflow.images.decode import DecodedImage, decode, decode_array, read_file
from oncoflow.images.errors import UnreadableImage
from oncoflow.images.header import MAX_MM_PER_PIXEL, Header
from oncoflow.parallel import thread_map
from oncoflow.registry import find_bundle, rejection_notice
from oncoflow.store import open_store

if TYPE_CHECKING:
    from oncoflow.exams.assess import ExamAssessor
    from oncoflow.exams.results import ExamResult
    from oncoflow.explain.explainer import Explainer

ImageLike = Location | bytes | np.ndarray | Image.Image
"""A file's path or its bytes, an array of any numeric type, or a Pillow image."""

ExamLike = Location | bytes | Iterable[Location | bytes]
"""A folder, or an exam's files as paths or bytes."""

_PREDICTIONS_PER_LOG_ENTRY = 16


@dataclass(frozen=True)
class Explanation:
    """A prediction and its explanation, which shows itself in a notebook.

    `map` holds the attribution of each pixel to the class `target`, and `overlay` is the image with that map drawn on
    it, as RGB. All three are None if the image was refused.
    """

    prediction: Prediction
    method: str
    target: str | None = None
    map: np.ndarray | None = field(default=None, repr=False)
    overlay: np.ndarray | None = field(default=None, repr=False)

    def _repr_html_(self) -> str:
        from oncoflow.explain.overlay import png

        prediction, picture = self.prediction, ""
        caption = f"Status: {prediction.status}. {prediction.reason}"
        if self.overlay is not None:
            source = f"data:image/png;base64,{base64.b64encode(png(self.overlay)).decode()}"
            picture = f'<img src="{source}" alt="The image with its heat map" style="max-width: 32rem">'
            caption += f" {TITLES[self.method]} for the class {self.target}. {LEGENDS[self.method]}"
        footer = escape(f"Prediction {prediction.id}. {NOTICE}")
        return f"<figure>{picture}<figcaption>{escape(caption)}<br><small>{footer}</small></figcaption></figure>"


class Model:
    """One version of a model, which `load_model` creates. Any number of threads may use it."""

    def __init__(self, model: str, store: str, *, throughput: bool = False) -> None:
        self.bundle = BundleModel(find_bundle(model, store), throughput=throughput)
        opened, name, digest = open_store(store), self.bundle.manifest.name, self.bundle.digest
        self.rejection = rejection_notice(opened, name, digest)
        """A warning if the promotion gate rejected this version or its decision cannot be read, or an empty string."""
        resources = ExitStack()
        self._log = resources.enter_context(PredictionLog(opened, name, digest))
        self._diagnoses = DiagnosisLog(opened, name, self.classes)
        self._close = weakref.finalize(self, resources.close)

    @property
    def version(self) -> str:
        """The study's name and the start of the bundle's digest."""
        return self.bundle.version

    @property
    def classes(self) -> list[str]:
        """The names of the classes."""
        return self.bundle.manifest.classes

    def __repr__(self) -> str:
        return f"<oncoflow.Model {self.version}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    @user_errors()
    def predict(self, image: ImageLike, *, outlines: bool = False, mm_per_pixel: float | None = None) -> Prediction:
        """Predict from one image. A damaged or unsupported file raises `OncoflowError`.

        With `outlines`, lesions are segmented and measured, and the prediction has `lesions` and a `mask`.
        `mm_per_pixel` is the pixel spacing of an image that states none.
        """

        def fail(_: ImageLike, error: UnreadableImage) -> None:
            raise error

        prediction, image_hash = self._predictor(fail, outlines, mm_per_pixel)(image)
        self._log.record([(prediction, image_hash)], this_user(), "predict")
        return prediction

    def predict_many(
        self,
        images: Iterable[ImageLike],
        on_error: Callable[[Any, UnreadableImage], None] = lambda image, error: None,
        *,
        outlines: bool = False,
        mm_per_pixel: float | None = None,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each image, in order. An unreadable one is refused, and passed to `on_error`."""
        results = thread_map(self._predictor(on_error, outlines, mm_per_pixel), images)
        while batch := list(islice(results, _PREDICTIONS_PER_LOG_ENTRY)):
            self._log.record(batch, this_user(), "predict")
            yield from (prediction for prediction, _ in batch)

    @user_errors()
    def explain(self, image: ImageLike, method: str | None = None, target: str | None = None) -> Explanation:
        """Explain a prediction by `gradcam`, `shap`, `lime` or `attention`.

        By default the method is the first of these that applies, and the `target` class is the predicted one.
        """
        method, content = chosen_method(self.bundle.manifest, method, target), _content(image)
        decoded = _decoded(content)
        result = self._explainer.explain(decoded.pixels, method, target, decoded.header.regions)
        self._log.record([(result.prediction, self._hash(content))], this_user(), "explain")
        return Explanation(result.prediction, method, result.target, result.map, result.overlay)

    def exam(self, files: ExamLike, *, out: Location | None = None, mm_per_pixel: float | None = None) -> "ExamResult":
        """Assess one exam's stills and cine loops. Files of several patients or studies raise `OncoflowError`."""
        return self._exams(files, out, mm_per_pixel, only_one=True)[0]

    def exams(
        self, files: ExamLike, *, out: Location | None = None, mm_per_pixel: float | None = None
    ) -> list["ExamResult"]:
        """A result for each patient and DICOM study among the files. `out` gets what `oncoflow exam` writes."""
        return self._exams(files, out, mm_per_pixel, only_one=False)

    @user_errors()
    def record_diagnosis(self, prediction_id: str, diagnosis: str) -> str:
        """Log the final diagnosis of a prediction or an exam, as one of the classes. Returns the record's own id."""
        self._diagnoses.record([line := self._diagnoses.checked(prediction_id, diagnosis, this_user())])
        return line.id

    def assessor(self, caller: Caller, mm_per_pixel: float | None = None) -> "ExamAssessor":
        """An object that assesses exams with this model, and logs them under a caller's name."""
        from oncoflow.exams.assess import ExamAssessor

        return ExamAssessor(self.bundle, self._log, caller, _checked_scale(mm_per_pixel))

    @user_errors()
    def _exams(
        self, sources: ExamLike, out: Location | None, mm_per_pixel: float | None, only_one: bool
    ) -> list["ExamResult"]:
        from oncoflow.api.exams import EXAM_RESULTS, exam_files, write_exams
        from oncoflow.artifacts.outputs import OutputFolder
        from oncoflow.exams.files import group_files

        files, paths = exam_files([sources] if isinstance(sources, str | bytes | os.PathLike) else sources)
        groups, assessor = group_files(files, self.bundle.manifest), self.assessor(this_user(), mm_per_pixel)
        if only_one and (count := len(groups)) > 1:
            raise OncoflowError(f"The files belong to {count} patients or studies. Call `exams` to get each result.")
        output = out and OutputFolder(Path(out).expanduser(), "exam", EXAM_RESULTS, [*paths, self.bundle.folder])
        exams = [assessor.assess_group(key, listed) for key, listed in groups.items()]
        if output:
            with output.writing() as staged:
                write_exams(staged, exams, self.bundle.manifest)
        return [exam.result for exam in exams]

    @cached_property
    def _explainer(self) -> "Explainer":
        from oncoflow.explain.explainer import Explainer  # It imports torch, which predicting does not need.

        return Explainer(self.bundle)

    def _predictor(
        self, on_error: Callable[[Any, UnreadableImage], None], outlines: bool, mm_per_pixel: float | None
    ) -> Callable[[ImageLike], tuple[Prediction, str]]:
        """A function from an image to its prediction and its keyed hash."""
        if _checked_scale(mm_per_pixel) and not outlines:
            raise OncoflowError("A scale is used only to measure outlines. Ask for outlines too.")
        if outlines:
            self.bundle.check_can_outline()

        def predict(image: ImageLike) -> tuple[Prediction, str]:
            content = None
            try:
                content = _content(image)
                prediction = self.bundle.predict(_decoded(content), outlines=outlines, mm_per_pixel=mm_per_pixel)
            except UnreadableImage as error:
                if error.is_bad_file:
                    on_error(image, error)
                prediction = self.bundle.refuse(str(error), outlines=outlines)
            return prediction, self._hash(content)

        return predict

    def _hash(self, content: bytes | np.ndarray | None) -> str:
        """The log keeps a keyed hash of a file's bytes, or of an array's shape and eight-bit pixels."""
        if isinstance(content, np.ndarray):
            content = repr(content.shape).encode() + content.tobytes()
        return self._log.hash_of(content)


@user_errors()
def load_model(model: Location, store: Location | None = None) -> Model:
    """Load a study's champion by its name, a version such as `busi@2`, a bundle's folder or address, or an export.

    `store` holds the registry and the prediction log. The default is ONCOFLOW_STORE, or else `~/.oncoflow`.
    """
    loaded = Model(os.fspath(model), store_address(store))
    if loaded.rejection:
        warnings.warn(loaded.rejection, stacklevel=3)
    return loaded


def _content(image: ImageLike) -> bytes | np.ndarray:
    """A file's bytes, or the eight-bit pixels of an image in memory."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return read_file(Path(image).expanduser())
    return decode_array(image if isinstance(image, Image.Image) else np.asarray(image))


def _decoded(content: bytes | np.ndarray) -> DecodedImage:
    return decode(content) if isinstance(content, bytes) else DecodedImage(content, content.shape[:2], Header(), False)


def _checked_scale(mm_per_pixel: float | None) -> float | None:
    if mm_per_pixel is not None and not 0 < mm_per_pixel <= MAX_MM_PER_PIXEL:
        raise OncoflowError(f"The scale must be above 0 and at most {MAX_MM_PER_PIXEL} mm per pixel. Check its unit.")
    return mm_per_pixel
