"""Outlines and exams with a trained model, from Python and from the command line."""

import io
import json
import re
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image

import oncoflow as api
from oncoflow.bundle.pooling import Pooled
from oncoflow.data.sources.phantoms import draw_phantom
from oncoflow.exams.loops import LoopResult
from tests.exams.support import loop, scan, ultrasound
from tests.support import dicom, encoded, oncoflow, program, read_csv, write_files

NORMALS = [scan(seed, "normal") for seed in range(8)]
CANCER = scan(1, "malignant")


@pytest.fixture(scope="module")
def model(run):
    with api.load_model(run.model, run.store) as loaded:
        yield loaded


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_outlines_are_written_at_the_images_own_size_and_measured(run, tmp_path):
    image, truth = draw_phantom("benign", np.random.default_rng(5))
    files = {
        "plain.png": encoded(image),
        "1.2.3": ultrasound(image, mm=0.25),
        "1.2.4": dicom(image[::2].copy(), PixelSpacing=[0.5, 0.25]),
        "normal.png": encoded(NORMALS[0]),
    }
    write_files(tmp_path / "in", files)
    done = oncoflow("predict", run.model, "in", "--outlines", "masks", "--json", "--out", "all.csv", cwd=tmp_path)
    lesions = {line["file"][3:]: line["lesions"] for line in map(json.loads, done.stdout.splitlines())}
    masks = {path.stem: np.asarray(Image.open(path)) > 0 for path in (tmp_path / "masks").glob("*.png")}
    assert min(dice(masks["plain"], truth > 0), dice(masks["1.2.4"], truth[::2] > 0)) > 0.85
    assert (lesions["normal.png"], masks["normal"].any(), lesions["plain.png"][0]["longest_mm"]) == ([], False, None)
    width_mm = 0.25 * truth.any(0).sum()
    assert [lesions[name][0]["longest_mm"] for name in ("1.2.3", "1.2.4")] == pytest.approx([width_mm] * 2, rel=0.12)
    assert [row["lesions"] for row in read_csv(tmp_path / "all.csv")] == ["1", "1", "0", "1"]


def test_a_given_scale_serves_only_images_without_one(model):
    plain, scaled = (
        model.predict(image, outlines=True, mm_per_pixel=0.1).lesions[0] for image in (CANCER, ultrasound(CANCER))
    )
    assert (plain.longest_mm, scaled.longest_mm) == pytest.approx(
        (0.1 * plain.longest_px, 0.2 * plain.longest_px), 0.01
    )
    assert model.predict(CANCER).lesions is None
    with pytest.raises(api.OncoflowError, match="above 0"):
        model.predict(CANCER, outlines=True, mm_per_pixel=float("nan"))


def test_the_evaluation_scores_outlines(run):
    outlines = json.loads((run.out / "metrics.json").read_text())["outlines"]
    assert outlines["dice"]["value"] > 0.8
    assert outlines["size_error"]["value"] < 0.15
    assert "Dice" in (run.out / "report.html").read_text()


def test_a_lesion_that_shows_for_a_second_is_found_and_length_does_not_alarm(model):
    (image,) = model.exam(ultrasound(loop((NORMALS[0], 611), (CANCER, 30), (NORMALS[1], 559)))).images
    assert (image.status, image.label, image.frame_count, len(image.samples)) == ("ok", "malignant", 1200, 80)
    assert len(image.frames) == 2
    assert all(611 < frame <= 641 for frame in image.frames)
    assert image.lesions[0].longest_mm > 5
    short, long = (model.exam(ultrasound(loop(*[(still, 30) for still in NORMALS[:3]] * times))) for times in (1, 8))
    assert (short.label, long.label, long.status) == ("normal", "normal", short.status)
    assert long.probabilities["malignant"] == pytest.approx(short.probabilities["malignant"], abs=0.01)


def test_a_loop_keeps_its_outline_unless_it_is_cleared(model, monkeypatch):
    data = ultrasound(loop((NORMALS[0], 60), (CANCER, 30)))
    pooled = Pooled("uncertain", "", np.array([0.1, 0.3, 0.6]))
    for status, outlines in (("uncertain", 1), ("ok", 0)):
        result = LoopResult(pooled._replace(status=status), [], [80])
        monkeypatch.setattr("oncoflow.exams.assess.assess_loop", lambda *_, result=result: result)
        assert len(model.exam(data).images[0].lesions) == outlines


def test_files_of_different_patients_are_never_pooled(model, tmp_path):
    files = [ultrasound(CANCER, "1"), ultrasound(NORMALS[0], "2"), ultrasound(NORMALS[1], "1", PatientID="another")]
    assert [exam.label for exam in model.exams(files, out=tmp_path)] == ["malignant", "normal", "normal"]
    assert sorted(path.parent.name for path in tmp_path.rglob("exam.json")) == ["exam-1", "exam-2", "exam-3"]
    with pytest.raises(api.OncoflowError, match="3 patients or studies"):
        model.exam(files)
    mixed = model.exam([ultrasound(NORMALS[0]), ultrasound(NORMALS[1]), encoded(CANCER)])
    assert (mixed.label, "names no patient" in mixed.images[2].reason) == ("normal", True)


@pytest.mark.parametrize(
    ("others", "status"),
    [
        ([ultrasound(CANCER, Modality="MG"), ultrasound(CANCER, "2", Modality="CR")], "ok"),
        ([ultrasound(CANCER, BodyPartExamined="THYROID")], "ok"),
        ([ultrasound(0 * CANCER)], "refused"),
        ([ultrasound(CANCER)[:5000]], "refused"),
        ([ultrasound(NORMALS[1]), ultrasound(0 * CANCER, side="R")], "refused"),
    ],
    ids=["other modalities", "other organ", "blank", "cut short", "one breast lost"],
)
def test_an_exam_with_too_little_left_is_not_normal(model, others, status):
    exam = model.exam([ultrasound(NORMALS[0]), *others])
    assert (exam.status, exam.label, len(exam.images)) == (
        status,
        "normal" if status == "ok" else None,
        1 + len(others),
    )


def test_sides_come_from_names_where_there_is_no_header(model, tmp_path):
    write_files(tmp_path, {"Left/1.png": encoded(NORMALS[0]), "RT breast.png": encoded(CANCER), "notes.txt": "Seen."})
    exam = model.exam(tmp_path)
    assert [(breast.laterality, breast.label) for breast in exam.breasts] == [
        ("right", "malignant"),
        ("left", "normal"),
    ]


@pytest.mark.parametrize(
    ("comment", "side"),
    [("r/o mass", "unknown"), ("r/o breast mass", "unknown"), ("Smith Mary L", "unknown"), ("L breast 2:00", "left"),
     ("R 10:00", "right"), ("RT axilla", "right")],
)  # fmt: skip
def test_a_stray_letter_is_not_a_side(model, comment, side):
    assert model.exam(ultrasound(CANCER, side="", ImageComments=comment)).images[0].laterality == side


def test_results_are_filed_under_their_own_patient(model, tmp_path):
    other = ultrasound(NORMALS[0], "2", Modality="MG")
    model.exams([other, ultrasound(CANCER), ultrasound(NORMALS[0], PatientName="Roe^Jane^M")], out=tmp_path)
    objects = list((tmp_path / "dicom").iterdir())
    assert [pydicom.dcmread(path).PatientID for path in objects] == ["MRN1"] * 3
    assert not any(pydicom.dcmread(io.BytesIO(other)).SOPInstanceUID.encode() in path.read_bytes() for path in objects)


def test_a_placeholder_spacing_gives_no_millimetres(model):
    assert model.predict(dicom(CANCER, Modality="US", PixelSpacing=[1, 1]), outlines=True).lesions[0].longest_mm is None


def test_an_exam_is_answered_in_valid_dicom_and_can_be_traced(run, tmp_path):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    files = {
        "left": ultrasound(NORMALS[0], **patient),
        "left <b>": ultrasound(scan(2), **patient),
        "loop": ultrasound(loop((NORMALS[1], 40), (CANCER, 30)), side="R", **patient),
    }
    write_files(tmp_path / "in", files)
    oncoflow("exam", "small", "in", "--out", "out", "--store", run.store, cwd=tmp_path)
    exam = json.loads((tmp_path / "out/exam.json").read_text())
    assert [(breast["laterality"], breast["label"]) for breast in exam["breasts"]] == [
        ("right", "malignant"), ("left", "benign")
    ]  # fmt: skip
    assert "left &lt;b&gt;" in (tmp_path / "out/report.html").read_text()

    source, objects = pydicom.dcmread(tmp_path / "in/loop"), sorted((tmp_path / "out/dicom").iterdir())
    assert [path.stem for path in objects] == ["overlay", "report", "segmentation"]
    for path in objects:
        checked = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace")
        assert not re.findall(r"^.*\bError\b.*", checked.stderr, re.MULTILINE), path.name
        dataset = pydicom.dcmread(path)
        assert (dataset.StudyInstanceUID, dataset.PatientName) == (source.StudyInstanceUID, "Müller^Zoë")
        for text in (source.SOPInstanceUID, exam["id"], exam["model_version"], "not a medical device"):
            assert text.encode() in path.read_bytes()
    dump = subprocess.run([program("dsrdump"), "+Pl", objects[1]], capture_output=True, text=True, check=True).stdout
    key = exam["images"][2]
    assert "Suspicious for cancer" in dump
    assert f'"Long axis")="{key["lesions"][0]["longest_mm"]:.1f}"' in dump
    segmentation = highdicom.seg.segread(objects[2])
    mask = segmentation.get_pixels_by_source_frame(source.SOPInstanceUID, key["frames"][:1])
    assert dice(mask[0, ..., 0] > 0, draw_phantom("malignant", np.random.default_rng([99, 1]))[1][:150, :180] > 0) > 0.8

    trace = oncoflow("trace", exam["id"], "--store", run.store).stdout
    assert all(image["id"] in trace for image in exam["images"])
    assert (
        "That is the file"
        in oncoflow("trace", key["id"], "--image", "in/loop", "--store", run.store, cwd=tmp_path).stdout
    )
