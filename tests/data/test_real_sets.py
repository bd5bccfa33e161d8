"""The shipped studies on the real data."""

import itertools
import random
import shutil
from collections import Counter

import pytest

from oncoflow.data.ingest import ingest
from tests.data.inspection import inspected
from tests.support import read_csv, study_for


@pytest.mark.parametrize(
    ("name", "counts", "patients", "labels_without_file"),
    [
        ("breast-usg", 128, 128, 128),
        ("osteosarcoma", 60, 4, 1084),
        ("oral", {"normal": 89, "oscc": 220}, 0, 0),
    ],
)
def test_counts(real_data, store, name, counts, patients, labels_without_file):
    table = inspected(study_for(real_data / name, "data.partial=true", name=name), store)[0].table
    assert (len(table.rows) if isinstance(counts, int) else Counter(row.label for row in table.rows)) == counts
    assert len({patient for row in table.rows for patient in row.patients}) == patients
    assert sum("file that is missing" in entry.reason for entry in table.unused) == labels_without_file
    assert all(row.usable or "leaves its label out" in row.note for row in table.rows)


def test_busi_is_verified_as_public(real_data, store):
    table = ingest(study_for(real_data / "busi", name="busi"), store, keep_files=False).table
    assert Counter(row.label for row in table.rows) == {"benign": 437, "malignant": 210, "normal": 133}
    assert sum(len(row.masks) for row in table.rows) == 798
    assert table.public


def test_busi_duplicates_are_found_under_random_names(real_data, store, tmp_path):
    reference, rng = read_csv(real_data / "busi-reference/folds.csv"), random.Random(0)
    for line in reference:
        line["renamed"] = f"{line['label']}/{rng.getrandbits(64):x}.png"
        (tmp_path / line["label"]).mkdir(exist_ok=True)
        shutil.copyfile(real_data / "busi/Dataset_BUSI_with_GT" / line["path"], tmp_path / line["renamed"])
    plan, _ = inspected(study_for(tmp_path, name="busi"), store)
    rows = {row.path: row for row in plan.table.rows}
    pairs = [
        (rows[a["renamed"]], rows[b["renamed"]])
        for a, b in itertools.combinations(reference, 2)
        if a["group"] == b["group"]
    ]
    assert len(pairs) == 254
    assert sum(a.group == b.group for a, b in pairs) >= 0.98 * 254
    assert sum(a.split != b.split for a, b in pairs) < 0.03 * 254
    assert max(Counter(row.group for row in rows.values()).values()) <= 15
    assert not plan.table.public


def test_bus_uclm_is_read_as_it_lies_and_its_marks_are_flagged(real_data, store):
    plan, folder = inspected(study_for(real_data / "bus-uclm", name="bus-uclm"), store)
    rows = plan.table.rows
    assert Counter(row.label for row in rows) == {"normal": 419, "benign": 174, "malignant": 90}
    assert all(row.path.startswith("images/") for row in rows)
    assert (len({row.patients[0] for row in rows}), sum(len(row.masks) for row in rows)) == (38, 683 - 13)
    assert "<b>Shortcut:</b> marks alone" in (folder / "report.html").read_text()


def test_the_bone_report_exposes_leaks_and_shortcuts(real_data, store):
    plan, folder = inspected(study_for(real_data / "bone-xray", "data.partial=true", name="bone-xray"), store)
    assert Counter(row.label for row in plan.table.rows) == {"cancer": 178, "normal": 222}
    page = (folder / "report.html").read_text()
    assert "own train and test folders overlap" in page
    assert "<b>Shortcut:</b> source alone" in page
    assert "one patient may be both trained and tested on" in page


@pytest.mark.parametrize(
    ("name", "groups", "masks"), [("gt", 60, 60), ("merged", 20, 0), ("heading", 20, 0), ("zeros", None, 0)]
)
def test_the_shared_folders(real_data, store, name, groups, masks):
    folders = real_data / "cases/folders"
    table = inspected(study_for(folders / name, name=str(folders / "two.yaml")), store)[0].table
    assert (len(table.rows), table.left_out, sum(len(row.masks) for row in table.rows)) == (60, [], masks)
    assert groups in (None, len({row.group for row in table.rows}))
