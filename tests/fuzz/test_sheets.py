"""Whatever a sheet holds, each of its readers gives whole rows or a message."""

import io
import math
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.data.sheets.corrections import read_corrections
from oncoflow.data.sheets.label_rows import read_label_rows
from oncoflow.data.splits.folds import read_folds
from oncoflow.errors import OncoflowError
from oncoflow.monitoring.truth import sheet_diagnoses
from oncoflow.slides.sheet import read_cases
from oncoflow.store import open_store
from oncoflow.study.data import Sheet
from tests.fuzz.strategies import altered, spliced

CLASSES = ["benign", "malignant"]
ROWS = [
    ["path", "label", "patient", "mask", "fold", "mpp", "id", "corrected_label", "author"],
    ["a/1.png", "benign", "7", "a/1_mask.png", "0", "0.25", "busi-6b3b0c52d41e9a07-1-0-5f1c", "malignant", "R"],
    ["a/2.png", "malignant", "8", "", "1", "", "busi-6b3b0c52d41e9a07-2-0-5f1c", "", ""],
]


def as_csv(rows):
    lines = (",".join(map(str, row)) if isinstance(row, list) else str(row) for row in rows)
    return "\n".join(lines).encode(errors="surrogatepass")


def workbook_parts():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in ROWS:
        book.active.append(row)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


PARTS = workbook_parts()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def check(path):
    with suppress(OncoflowError):
        assert all(entry.row > 1 for entry in read_label_rows(path, Sheet(), CLASSES) or [])
    with suppress(OncoflowError):
        table = SimpleNamespace(rows=[SimpleNamespace(path=row[0]) for row in ROWS[1:]])
        assert read_folds(path, table).keys() == {"a/1.png", "a/2.png"}
    with suppress(OncoflowError):
        scales = [scale for case in read_cases(str(path)) for _, scale in case.slides]
        assert all(scale is None or 0 < scale < math.inf for scale in scales)
    with suppress(OncoflowError):
        manifest = SimpleNamespace(name="busi", classes=CLASSES)
        assert sheet_diagnoses(path, open_store(str(path.parent / "store")), manifest) == []
    with suppress(OncoflowError):
        assert all(one.label in (*CLASSES, "exclude") and one.author for one in read_corrections(path, CLASSES))


@given(spliced(as_csv(ROWS)) | spliced(as_csv(ROWS).decode().encode("utf-16")) | altered(ROWS).map(as_csv))
def test_text(folder, text):
    (folder / "sheet.csv").write_bytes(text)
    check(folder / "sheet.csv")


@given(st.sampled_from(["xl/worksheets/sheet1.xml", "xl/workbook.xml"]), st.data())
def test_workbooks(folder, damaged, data):
    with zipfile.ZipFile(folder / "sheet.xlsx", "w") as zipped:
        for name, content in (PARTS | {damaged: data.draw(spliced(PARTS[damaged]))}).items():
            zipped.writestr(name, content)
    check(folder / "sheet.xlsx")
