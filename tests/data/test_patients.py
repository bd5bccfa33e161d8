"""No patient is divided, and no two are merged, however a sheet or a scanner wrote their ids."""

import openpyxl
import pytest

from oncoflow.data.dedup.groups import by_group, form_groups
from oncoflow.data.ingest import ingest
from tests.support import dicom, encoded, phantom, study_for, write_files

COUNT = 36
IMAGES = [phantom(seed)[:48, :48].copy() for seed in range(COUNT)]
IN_THREES = [{n, n + 1, n + 2} for n in range(0, COUNT, 3)]


def label(number):
    return ("benign", "malignant")[number // 3 % 2]


def sheet(heading, cells, labels=label):
    return "\n".join([f"path,label,{heading}", *(f"{n},{labels(n)},{cells(n)}" for n in range(COUNT))])


def ingested(folder, store, files, image_file=lambda n: (f"{n:03}.png", encoded(IMAGES[n]))):
    write_files(folder, dict(map(image_file, range(COUNT))) | files)
    return ingest(study_for(folder), store, keep_files=False).table


def groups(table):
    form_groups(table.rows, [], {})
    return sorted(({int(row.path[-7:-4]) for row in rows} for rows in by_group(table.rows).values()), key=min)


@pytest.mark.parametrize("heading", ["Patient Ref", "Pt. No", "Patienten-ID", "ID du patient", "NHS number", "Akte"])
def test_ids_under_any_heading(tmp_path, store, heading):
    table = ingested(
        tmp_path, store, {"labels.csv": sheet(f"Patient Age,{heading}", lambda n: f"5{n % 2},A-90{n // 3}")}
    )
    assert groups(table) == IN_THREES
    assert bool(table.findings) == (heading == "Akte")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Case ID,Patient Ref", lambda n: f"C{n},P-90{n // 3}"),
        ("Case No,NHS number", lambda n: f"C{n},P-90{n // 3}"),
        ("Case No,Patient Ref", lambda n: f"{n % 3},P-90{n // 3}"),
        ("Case ID,Patient Ref", lambda n: f"C{n},P-90{n // 3}" if n > 2 else "C0,"),
        ("Case ID,Patient Ref", lambda n: f"C{n // 3}-{n % 3 // 2},{f'P-90{n // 3}' if n % 3 else ''}"),
        ("Case ID,Patient Ref", lambda n: f"{n // 3 + 1},{n // 3 or ''}"),
        ("Case ID,Patient Name", lambda n: f"C{n // 3},Anonymous"),
        ("Case ID,Patient Ref", lambda n: f"C{n // 3},"),
    ],
)
@pytest.mark.slow
def test_patients_go_before_cases_where_they_are_given(tmp_path, store, heading, cells):
    assert groups(ingested(tmp_path, store, {"labels.csv": sheet(heading, cells)})) == IN_THREES


@pytest.mark.parametrize("heading", ["patient", "path"])
@pytest.mark.parametrize("stem", [lambda n: n + 1, lambda n: n % 3 + 1], ids=["numbered through", "in each folder"])
@pytest.mark.slow
def test_a_numbered_folder_is_not_taken_for_a_numbered_file(tmp_path, store, heading, stem):
    labels = {f"{n // 3 + 1}/{stem(n)}.png": label(n) for n in range(COUNT)}
    rows = [f"{n // 3 + 1},{label(n)}" for n in range(0, COUNT + 3, 3)]  # The last patient has no folder.
    files = dict(zip(labels, map(encoded, IMAGES), strict=True)) | {
        "labels.csv": "\n".join([f"{heading},label", *rows])
    }
    table = ingest(study_for(write_files(tmp_path, files) / "labels.csv"), store, keep_files=False).table
    assert {row.path: row.label for row in table.rows if row.usable} == labels


def test_a_measure_that_recurs_is_not_an_id(tmp_path, store):
    assert len(groups(ingested(tmp_path, store, {"labels.csv": sheet("age", lambda n: 40 + n % 15)}))) == COUNT


def test_merged_cells(tmp_path, store):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "label", "patient"])
    for n in range(COUNT):
        workbook.active.append([n, label(n), f"MRN-{n // 3}"])
    for n in range(0, COUNT, 3):
        for column in "BC":
            workbook.active.merge_cells(f"{column}{n + 2}:{column}{n + 4}")
    workbook.save(tmp_path / "labels.xlsx")
    assert groups(ingested(tmp_path, store, {})) == IN_THREES


def test_merged_cells_saved_as_csv(tmp_path, store):
    text = sheet("patient", lambda n: "" if n % 3 else f"MRN-{n}")
    assert groups(ingested(tmp_path, store, {"labels.csv": text})) == IN_THREES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_it_was_typed(tmp_path, store, encoding):
    table = ingested(tmp_path, store, {"labels.csv": sheet("site", lambda _: "Besançon").encode(encoding)})
    assert {row.site for row in table.rows} == {"Besançon"}


def breast(n):
    return f"{('left', 'right')[n % 2]},{n // 3 - 7}"


@pytest.mark.parametrize(
    ("cells", "patients"),
    [
        (lambda n: f"north,{n // 3 + 1:03}" if n < 18 else f"south,{n // 3 - 5}", 12),
        (lambda n: f"north,{n // 3 + 1}" if n < 15 else f"south,{n // 3 - 4}", 12),
        (lambda n: f"{('north', 'south')[n % 2]},{n // 3 + 1}", 12),
        (lambda n: f"{('north', 'south')[n // 18]},MRN-77{n // 3 % 6}", 6),
        (lambda n: f"{('left breast', 'right breast')[n >= 15]},{n // 3 % 5 + 1}", 5),
        (lambda n: f"{('north', 'south')[n % 2]},{n // 3 + 1}" if n < 18 else f"west,{n // 3 - 5:03}", 12),
        (lambda n: f"north,{n // 3 + 1:03}" if n < 12 else f"south,{n // 3 - 3}" if n < 24 else breast(n), 12),
    ],
    ids=[
        "zeros",
        "each counts from 1",
        "all attend both",
        "record numbers",
        "parts of the body",
        "third site",
        "mixed",
    ],
)
@pytest.mark.slow
def test_one_id_at_two_sites(tmp_path, store, cells, patients):
    assert len(groups(ingested(tmp_path, store, {"labels.csv": sheet("site,patient", cells)}))) == patients


@pytest.mark.parametrize("has_sheet", [True, False])
def test_an_anonymisers_constant_id_joins_nobody(tmp_path, store, has_sheet):
    def image_file(n):
        exam = "1.2.3" if has_sheet else f"1.2.{n // 3}"
        return f"{label(n)}/{n:03}.dcm", dicom(IMAGES[n], PatientID="ANON0001", StudyInstanceUID=exam)

    files = {"labels.csv": sheet("patient", lambda n: f"MRN-{n // 3}")} if has_sheet else {}
    table = ingested(tmp_path, store, files, image_file)
    assert groups(table) == IN_THREES
    assert "cover too many people" in table.findings[0]
