"""Sheets and folders, as people really make them, to labelled rows."""

import openpyxl
import pytest

from oncoflow.data.ingest import ingest
from oncoflow.errors import OncoflowError
from oncoflow.store.pseudonyms import canonical_id
from tests.support import dicom, encoded, phantom, study_for, write_files

IMAGES = {f"scans/{name}.png": encoded(phantom(seed)) for seed, name in enumerate("abc")}
CLEAN = "path,label,patient\nscans/a.png,benign,7\nscans/b.png,malignant,7\nscans/c.png,normal,8\n"

SAME_AS_CLEAN = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "title and empty rows": "Breast scans, 2026\n\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": CLEAN.replace(",", " , "),
    "backslashes": CLEAN.replace("/", "\\"),
    "windows paths": CLEAN.replace("scans/", "C:\\Users\\me\\scans\\"),
    "bare names": CLEAN.replace("scans/", "").replace(".png", ""),
    "other headings": CLEAN.replace("path,label,patient", "File Name,Diagnosis,Patient ID"),
    "repeated rows and header": CLEAN + CLEAN,
    "ids as numbers": CLEAN.replace("benign,7", "benign,007").replace("malignant,7", "malignant,7.0"),
    "code page elsewhere": CLEAN.replace("patient", "patient,note").replace(",8", ",8,café").encode("cp1252"),
}


def rows_of(store, source, *changes, name="demo"):
    return ingest(study_for(source, *changes, name=name), store, keep_files=False).table.rows


def assert_clean(rows):
    assert [(row.path, row.label) for row in rows] == list(zip(IMAGES, ["benign", "malignant", "normal"], strict=True))
    assert rows[0].patients == rows[1].patients != rows[2].patients != []


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_sheets_as_people_save_them(tmp_path, store, form):
    write_files(tmp_path, IMAGES | {"labels.csv": SAME_AS_CLEAN[form]})
    assert_clean(rows_of(store, tmp_path / "labels.csv"))


def test_a_workbook_is_found_in_its_folder(tmp_path, store):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet()
    for line in ["Our scans", "", *CLEAN.splitlines()]:
        sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    workbook.save(write_files(tmp_path, IMAGES | {"~$labels.xlsx": "lock", "README.txt": "hello"}) / "labels.xlsx")
    assert_clean(rows_of(store, tmp_path))


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (CLEAN.replace("benign", "bengin"), "the first in row 2, are none of the classes"),
        (CLEAN.replace("label", "finding"), "Found no label sheet"),
        (CLEAN.replace("patient", "Label"), "two columns named"),
        (CLEAN.replace("scans/", "other/"), "No path in the label sheet leads to an image"),
        (CLEAN.replace(",7", ',"7', 1) + "x,y,z\n", "quote left open"),
        (CLEAN.encode().replace(b",8", b",\x81\x8d"), "Row 4 of the label sheet is not UTF-8"),
        (CLEAN.replace(",8", ",2.02401E+11"), "Excel has rounded the patient id in row 4"),
        (CLEAN.replace(",", ";").replace(";8", ";2,02401e+11"), "Excel has rounded the patient id in row 4"),
        ("file,benign,malignant,normal\nscans/a.png,1,1,0\n", "Row 2 of the label sheet needs a 1 under one class"),
    ],
)
def test_sheets_that_cannot_be_trusted(tmp_path, store, sheet, message):
    write_files(tmp_path, IMAGES | {"labels.csv": sheet})
    with pytest.raises(OncoflowError, match=message) as error:
        rows_of(store, tmp_path / "labels.csv")
    assert "bengin" not in str(error.value)


def test_an_ambiguous_name_is_not_guessed(tmp_path, store):
    write_files(tmp_path, IMAGES | {"more/a.png": IMAGES["scans/b.png"], "labels.csv": CLEAN.replace("scans/", "")})
    with pytest.raises(OncoflowError, match="Row 2 of the label sheet fits 2 files"):
        rows_of(store, tmp_path)


def test_every_file_is_accounted_for(tmp_path, store):
    sheet = "path,label,mask\nscans/a.png,benign,gt/a.png\nscans/b.png,benign,\nscans/b.png,normal,\ngone.png,normal,\n"
    write_files(tmp_path, IMAGES | {"labels.csv": sheet, "gt/a.png": IMAGES["scans/a.png"]})
    table = ingest(study_for(tmp_path), store).table
    assert [(row.usable, len(row.masks)) for row in table.rows] == [(True, 1), (False, 0), (False, 0)]
    assert ["two different labels" in table.rows[1].note, "no label" in table.rows[2].note] == [True, True]
    assert [(entry.path, entry.row) for entry in table.unused] == [("gone.png", 5)]


def test_class_folders_with_masks_litter_and_a_broken_file(tmp_path, store):
    a, b, c = IMAGES.values()
    files = {
        "x/Benign/a.PNG": a,
        "x/Benign/a_mask.png": a,
        "x/Benign/a_mask_1.png": a,
        "x/Benign/._a.png": "litter",
        "x/MALIGNANT/deep/b.png": b,
        "x/normal/c.png": c[:99],
        "x/normal/Thumbs.db": "litter",
        "x/loose.png": c,
    }
    rows = rows_of(store, write_files(tmp_path, files))
    assert [(row.label, row.usable, len(row.masks)) for row in rows] == [
        ("benign", True, 2), ("malignant", True, 0), ("", False, 0), ("normal", False, 0)
    ]  # fmt: skip
    assert "damaged" in rows[3].note


def test_dicom_patient_ids_become_keyed_pseudonyms(tmp_path, store, tmp_path_factory):
    from oncoflow.store import open_store

    ids = ["MRN-4711", "mrn 4711", "MRN-4712", "Anonymous"]
    write_files(tmp_path, {f"benign/IM{n}": dicom(phantom(n), PatientID=name) for n, name in enumerate(ids)})
    rows = rows_of(store, tmp_path)
    assert rows[0].patients == rows[1].patients != rows[2].patients
    assert rows[3].patients == []
    assert not any(b"MRN" in path.read_bytes() for path in store.local.rglob("*.json"))
    assert rows_of(open_store(str(tmp_path_factory.mktemp("other"))), tmp_path)[0].patients != rows[0].patients


@pytest.mark.parametrize("placeholder", ["not available", "NOT_AVAILABLE", "N-A", "n / a", "_unknown_", "--"])
def test_a_placeholder_is_no_patient_id_however_it_is_spaced(placeholder):
    assert canonical_id(placeholder) == ""


def test_a_changed_pseudonym_key_stops_the_run(tmp_path, store, monkeypatch):
    rows_of(store, write_files(tmp_path, IMAGES | {"labels.csv": CLEAN}))
    monkeypatch.setenv("ONCOFLOW_PSEUDONYM_KEY", "another key, long enough")
    with pytest.raises(OncoflowError, match=r"another pseudonym key.*unset ONCOFLOW_PSEUDONYM_KEY"):
        rows_of(store, tmp_path)


def test_kaggle_oral_layout(tmp_path, store):
    names = ["test/OSCC/OSCC_400x_1.jpg", "train/Normal/Normal_100x_1.jpg", "train/OSCC/aug_12_345.jpg"]
    write_files(tmp_path, dict(zip(names, IMAGES.values(), strict=True)))
    rows = rows_of(store, tmp_path, "data.partial=true", name="oral")
    assert [(row.label, row.usable, row.origin) for row in rows] == [
        ("oscc", True, "400x"), ("normal", True, "100x"), ("oscc", False, "")
    ]  # fmt: skip


def test_btxrd_layout(tmp_path, store):
    write_files(tmp_path, {f"images/IMG00000{n}.jpeg": data for n, data in enumerate(IMAGES.values(), 1)})
    workbook = openpyxl.Workbook()
    workbook.active.append(["image_id", "center", "age", "gender", "tumor", "benign", "malignant"])
    for number, flags in enumerate([(1, 0, 1), (1, 1, 0), (0, 0, 0)], 1):
        workbook.active.append([f"IMG00000{number}.jpeg", number, 40, "F", *flags])
    workbook.save(tmp_path / "dataset.xlsx")
    rows = rows_of(store, tmp_path, "data.partial=true", name="bone-xray")
    assert [(row.label, row.site, row.usable) for row in rows] == [
        ("cancer", "1", True),
        ("", "2", False),
        ("normal", "3", True),
    ]


def test_older_osteosarcoma_copies_with_only_their_folder_sheets(tmp_path, store):
    names = ["Case 3 A10-1-2", "Case 48 - P5 C13-3-4", "P9 B1-5-6"]
    files = {f"Training_Set_1/set1/{name}.jpg": data for name, data in zip(names, IMAGES.values(), strict=True)}
    sheet = (
        f"{names[0]}.jpg,Non-Viable-Tumor\n" * 2
        + f"zannotated\n{names[1]}.jpg,viable: non-viable\n{names[2]}.jpg,Non-Tumor\n"
    )
    write_files(tmp_path, files | {"Training_Set_1/set1/PathologistValidation.csv": sheet})
    rows = rows_of(store, tmp_path, "data.partial=true", name="osteosarcoma")
    assert [row.label for row in rows] == ["non-viable-tumor", "viable", "non-tumor"]
    assert len({row.patients[0] for row in rows}) == 3


def test_a_known_name_does_not_make_data_public_or_complete(tmp_path, store):
    write_files(tmp_path, {"benign/benign (1).png": IMAGES["scans/a.png"]})
    with pytest.raises(OncoflowError, match=r"1 of 780 images.*data.partial=true"):
        ingest(study_for(tmp_path, name="busi"), store)
    assert not ingest(study_for(tmp_path, "data.partial=true", name="busi"), store).table.public
