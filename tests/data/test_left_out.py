"""Only scans become training data, and every other file and sheet row is listed with its reason."""

import io
import re
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from oncoflow.audit.verify import Verification
from oncoflow.data.ingest import ingest
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.data.stored_images import stored_pixels
from oncoflow.errors import OncoflowError
from tests.support import dicom, encoded, oncoflow, phantom, read_csv, study_for, write_files

SCANS = [phantom(seed)[:64, :64].copy() for seed in range(12)]
MASK = encoded(np.pad(np.full((20, 20), 255, np.uint8), 22))


def table_of(source, store, *changes):
    return ingest(study_for(source, *changes), store).table


def reasons(table):
    return {entry.path: entry.reason for entry in table.left_out}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("benign/images/s1.png", "benign/ground_truth/s1.png"),
        ("images/benign/s1.png", "Masks/benign/s1.png"),
        ("benign/s1.png", "benign/GT/s1.png"),
        ("benign/s1.png", "benign_masks/s1.png"),
        ("benign/s1.png", "benign/s1_seg.png"),
        ("benign/s1.png", "benign/s1-Segmentation.bmp"),
        ("benign/img_1.png", "benign/mask_1.png"),
        ("benign/s1.png", "benign/s1_roi.png"),
        ("benign/s1.png", "benign/labels/s1.png"),
    ],
)
@pytest.mark.parametrize("has_sheet", [False, True])
def test_masks_are_paired_with_their_images(tmp_path, store, image, mask, has_sheet):
    sheet = (
        {"labels.csv": f"path,label\n{image.rpartition('/')[2]},benign"} if has_sheet and "labels/" not in mask else {}
    )
    table = table_of(write_files(tmp_path, {image: encoded(SCANS[0]), mask: MASK} | sheet), store)
    assert [(row.path, len(row.masks)) for row in table.rows] == [(image, 1)]
    assert not table.left_out


def test_a_scan_with_a_doubtful_name_stays_a_scan(tmp_path, store):
    names = ["benign/s1.png", "benign/s1_roi.png", "benign/liver_seg_4.png", "images and masks/benign/s2.png"]
    table = table_of(write_files(tmp_path, dict(zip(names, map(encoded, SCANS), strict=False))), store)
    assert [row.usable for row in table.rows] == [True] * 4


def test_each_file_that_is_no_scan_has_its_true_reason(tmp_path, store):
    odd = {
        "benign/odd.png": (MASK, "like a mask"),
        "benign/lost_mask.png": (MASK, "no image belongs to it"),
        "benign/black.png": (encoded(0 * SCANS[0]), "blank"),
        "benign/seg.dcm": (dicom(SCANS[0], Modality="SEG"), "is a segmentation"),
        "benign/dose.dcm": (dicom(SCANS[0], Modality="RTDOSE"), "is a dose map"),
        "benign/ct.dcm": (dicom(SCANS[11], Modality="CT"), "modality is CT"),
        "benign/scan.gif": (encoded(SCANS[0], "GIF"), "not a PNG"),
        "notes.txt": ("hello", "no label was taken"),
    }
    scans = {f"benign/{n}.dcm": dicom(SCANS[n], Modality="US") for n in range(3)}
    write_files(tmp_path, scans | {name: content for name, (content, _) in odd.items()})
    (tmp_path / "malignant").symlink_to("nowhere")
    reason_by_path = reasons(table_of(tmp_path, store))
    assert "leads nowhere" in reason_by_path.pop("malignant")
    assert reason_by_path.keys() == odd.keys()
    assert all(odd[name][1] in reason for name, reason in reason_by_path.items())


def test_a_mix_of_modalities_is_not_guessed(tmp_path, store):
    write_files(tmp_path, {f"benign/{n}.dcm": dicom(SCANS[n], Modality=("MG", "MR")[n % 2]) for n in range(4)})
    with pytest.raises(OncoflowError, match="several modalities"):
        table_of(tmp_path, store)
    assert reasons(table_of(tmp_path, store, "data.modalities=[mg]")).keys() == {"benign/1.dcm", "benign/3.dcm"}


@pytest.mark.parametrize("left", ["L", "left breast", "\uff4c\uff45\uff46\uff54"])
def test_a_cancer_in_one_breast_does_not_label_the_other(left, tmp_path, store):
    names = [f"D1-{patient}/{side}{view}.dcm" for patient in (1, 2) for side in "01" for view in "ab"]
    scans = {name: dicom(SCANS[n], ImageLaterality="LR"[int(name[5])]) for n, name in enumerate(names)}
    sheet = f"ID1,LeftRight,classification\nD1-1,R,Malignant\nD1-2,{left},Malignant\nD1-2,R,Benign\n"
    table = table_of(write_files(tmp_path, scans | {"labels.csv": sheet}) / "labels.csv", store)
    assert [row.label for row in table.rows[::2]] == ["", "malignant", "malignant", "benign"]
    assert "only the other side" in table.rows[0].note
    write_files(tmp_path, {"labels.csv": "patient,label\nD1-1,malignant\n"})
    with pytest.raises(OncoflowError, match="images of both sides"):
        table_of(tmp_path / "labels.csv", store)


def test_linked_folders_lose_and_repeat_nothing(tmp_path, store):
    write_files(tmp_path, {"all/first/a.png": encoded(SCANS[0]), "all/second/b.png": encoded(SCANS[1])})
    for link, target in {"benign": "all/first", "malignant": "all/second", "all/first/up": "../.."}.items():
        (tmp_path / link).symlink_to(target)
    (tmp_path / "benign/again.png").symlink_to("a.png")
    assert [row.path for row in table_of(tmp_path, store).rows if row.usable] == ["benign/a.png", "malignant/b.png"]
    with tarfile.open(archive := tmp_path / "data.tar", "w") as tar:
        tar.add(tmp_path / "all/second", "malignant")
        tar.add(tmp_path / "benign", "benign")
    assert "link inside an archive" in reasons(table_of(archive, store))["benign"]


def test_the_terminal_counts_the_rows_without_a_file(tmp_path):
    write_phantoms(data := tmp_path / "Jane Roe", 30)
    lines = [f"{path.relative_to(data)},{path.parent.name}" for path in data.glob("*/*[0-9].png")]
    write_files(
        data, {"labels.csv": "\n".join(["path,label", *lines, ",benign", *(f"{n},benign" for n in range(2000))])}
    )
    stdout = oncoflow(
        "inspect", "demo", "--data", data, "--out", tmp_path / "out", "--store", tmp_path / "store"
    ).stdout
    assert re.match(r"30 images in \d+ groups; 2,001 left out", stdout)
    assert "2,000  The sheet's row names a file that is missing." in stdout
    assert [line["row"] for line in read_csv(tmp_path / "out/left-out.csv")] == list(map(str, range(32, 2033)))
    assert not any(b"Jane Roe" in path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())


def with_trailing_text(png):
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, b"tEXt", b"Patient\0Roe^Jane")
    return png[:-12] + chunk.getvalue() + png[-12:]


def test_the_store_keeps_pixels_and_no_tags(tmp_path, store):
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("Patient", "Roe^Jane")
    exif[270] = "Roe^Jane"
    files = [
        dicom(SCANS[0], PatientName="Roe^Jane"),
        encoded(SCANS[1], pnginfo=text),
        encoded(SCANS[2], "TIFF", description="Roe^Jane"),
        encoded(SCANS[3], "JPEG", exif=exif),
        encoded(SCANS[4], "JPEG", comment="Roe^Jane"),
        with_trailing_text(cv2.imencode(".png", np.dstack(SCANS[5:8]).astype(np.uint16) * 257)[1].tobytes()),
    ]
    table = table_of(write_files(tmp_path, {f"benign/{n}.png": data for n, data in enumerate(files)}), store)
    assert not any(b"Roe^Jane" in path.read_bytes() for path in store.local.rglob("*") if path.is_file())
    np.testing.assert_array_equal(stored_pixels(store, table.rows[0].stored), SCANS[0])
    assert not Verification(store).findings
    stored = store.local / "images" / table.rows[0].stored
    for offset in (20, 300, -14, -2):
        whole = stored.read_bytes()
        stored.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
        assert Verification(store).findings == [f"images/{stored.name} has changed."]
        stored.write_bytes(whole)
