"""Several sources in one study: their patients, duplicates, privacy, and folds by site."""

import csv
import io

import numpy as np
import pytest

from oncoflow.artifacts.cohort import Cohort
from oncoflow.artifacts.mode import Mode
from oncoflow.artifacts.table import Row
from oncoflow.audit.cohort import extended_cohort, find_overlap
from oncoflow.data.ingest import ingest
from oncoflow.data.splits.stratify import stratify
from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study
from tests.data.inspection import inspected
from tests.support import encoded, phantom, read_csv, study_for, write_files

CLASSES = ("benign", "malignant", "normal")


def hospital(folder, seed, labels=CLASSES, first_id=7001, count=24, column=None):
    """Two images for each patient."""
    files = {f"{n}.png": encoded(phantom(100 * seed + n)[:96, :96].copy()) for n in range(count)}
    lines = [
        f"{n}.png,{labels[n // 2 % len(labels)]},{first_id + n // 2},{column(n) if column else ''}"
        for n in range(count)
    ]
    return str(write_files(folder, files | {"labels.csv": "\n".join(["path,label,patient,hospital", *lines])}))


def planned(store, sources, *changes, mode=Mode.INSPECT):
    return inspected(load_study("demo", data=sources, overrides=changes), store, mode)


@pytest.fixture
def two(tmp_path):
    return {"north": hospital(tmp_path / "n", 1), "south": hospital(tmp_path / "s", 2, CLASSES[:2])}


@pytest.mark.slow
def test_equal_ids_are_one_patient_only_within_a_namespace(two, store):
    plan, folder = planned(store, two)
    rows = read_csv(folder / "images.csv")
    assert len({row["group"] for row in rows}) == 24
    assert {(row["site"], row["path"].partition("/")[0]) for row in rows} == {("north", "north"), ("south", "south")}
    assert {row["site"] for row in rows if row["split"] == "test"} == {"north", "south"}
    assert "12 patient id(s) occur in several sources" in plan.table.findings[0]
    together, _ = planned(store, two, "data.namespace=Trust", "split.seed=1")
    assert (len({row.group for row in together.table.rows}), together.table.findings) == (12, [])


@pytest.mark.slow
def test_a_site_is_scored_without_its_near_duplicates_at_other_sites(two, tmp_path, store):
    write_files(tmp_path / "s", {"0.png": encoded(phantom(100)[3:96, 2:94].copy())})
    plan, _ = planned(store, two, mode=Mode.SITES)
    rows = plan.table.rows
    assert [fold.name for fold in plan.outer_folds] == ["site-north", "site-south"]
    for fold, (site, other) in zip(plan.outer_folds, [("north", "south"), ("south", "north")], strict=True):
        assert [rows[index].site_name for index in fold.held_out] == [site] * 24
        assert {rows[index].path for index in fold.development} == {f"{other}/{n}.png" for n in range(2, 24)}


def test_sites_from_a_sheet_are_matched_in_any_spelling_and_not_named_in_folds(tmp_path, store):
    sites = ["St Mary"] * 7 + [" st mary"] * 5 + ["B"] * 10 + ["n/a"] * 2
    plan, folder = planned(store, hospital(tmp_path, 1, column=sites.__getitem__), mode=Mode.SITES)
    assert {(row.site_name, row.split) for row in plan.table.rows} == {
        ("B", "site-1"),
        ("St Mary", "site-2"),
        ("", "excluded"),
    }
    assert "Mary" in (folder / "report.html").read_text()
    assert "Mary" not in (folder / "shared.html").read_text()


def test_leaving_out_sites_needs_two_that_can_be_learnt_from(tmp_path, store):
    north = hospital(tmp_path / "n", 1)
    with pytest.raises(OncoflowError, match="the data has 0"):
        planned(store, north, mode=Mode.SITES)
    with pytest.raises(OncoflowError, match="Without site-north, the other sites have only cancers or no cancer"):
        planned(store, {"north": north, "south": hospital(tmp_path / "s", 2, ["benign"])}, mode=Mode.SITES)


@pytest.mark.slow
def test_a_private_source_keeps_its_pictures_out_of_the_shared_report(two, tmp_path, store):
    for name, seed in (("n", 100), ("s", 200)):
        write_files(tmp_path / name, {"1.png": encoded(phantom(seed)[2:96, :94].copy())})
    changes = "data.sources.north.public=true", "data.sources.south.licence=Internal use"
    _, folder = planned(store, two, *changes)
    full, shared = (
        (folder / name).read_text().partition("<h2>Other copies")[2] for name in ("report.html", "shared.html")
    )
    assert (full.count("<img"), shared.count("<img")) == (4, 2)
    assert "Licence: Internal use" in shared


def test_an_error_names_its_source(two, tmp_path, store):
    with pytest.raises(OncoflowError, match=r"In the source east: .* --set data.sources.east.labels.LABEL"):
        planned(store, two | {"east": hospital(tmp_path / "e", 3, ["cyst"])})


@pytest.mark.parametrize("first_id", [1, 7001])
@pytest.mark.slow
def test_a_trained_patient_is_recognised_under_any_source_name_but_not_in_another_source(tmp_path, store, first_id):
    def overlap(sources):
        ingested = ingest(load_study("demo", data=sources), store)
        for row in (table := ingested.table).rows:
            row.group = row.patients[0]
        return {path.rpartition("/")[0] for path in find_overlap(cohort, table, ingested.fingerprints, store).reasons}

    north, south, later = (hospital(tmp_path / str(seed), seed, first_id=first_id, count=8) for seed in (1, 2, 3))
    table = ingest(load_study("demo", data={"north": north, "south": south}), store).table
    cohort = extended_cohort(Cohort(), table, [row for row in table.rows if row.source == "north"])
    assert overlap({"north": north, "south": south}) == {"north"}
    assert (overlap(later), overlap({"renamed": later})) == ({""}, {"renamed"})


@pytest.mark.parametrize(
    ("image", "mask", "listed"),
    [
        ("images/{}.jpg", "masks/{}.png", "{}.png"),
        ("images/{}.png", "masks/{}.png", "{}.png"),
        ("scans/{}.jpg", "annotations/{}.png", "{}.png"),
        ("Images/bus_{}.png", "Masks/mask_{}.png", "bus_{}"),
    ],
)
@pytest.mark.parametrize("has_mask_column", [False, True])
def test_parallel_folders_work_as_they_lie(tmp_path, store, image, mask, listed, has_mask_column):
    names, lesion = [f"000{n}-l" for n in range(4)], np.pad(np.full((20, 20), 255, np.uint8), 22)
    kind = "JPEG" if image.endswith("jpg") else "PNG"
    files = {image.format(name): encoded(phantom(n)[:64, :64].copy(), kind) for n, name in enumerate(names)}
    files |= {mask.format(name): encoded(lesion) for name in names}
    lines = [f"{listed.format(name)},benign,{listed.format(name) * has_mask_column}" for name in names]
    write_files(tmp_path, files | {"INFO.csv": "\n".join(["Image,Label,Mask", *lines])})
    table = ingest(study_for(tmp_path), store, keep_files=False).table
    assert [(row.path, len(row.masks)) for row in table.rows] == [(image.format(name), 1) for name in names]
    assert table.left_out == []


def test_bus_bra_is_read_from_its_real_sheet_and_drawn_images(real_data, tmp_path, store):
    sheet = (real_data / "bus-bra/bus_data.csv").read_text()
    lines, lesion = list(csv.DictReader(io.StringIO(sheet)))[:40], np.pad(np.full((20, 20), 255, np.uint8), 22)
    files = {"BUSBRA/bus_data.csv": sheet, "BUSBRA/5-fold-cv.csv": "ID,Pathology,kFold\nbus_0001-l,malignant,1"}
    for number, line in enumerate(lines):
        files[f"BUSBRA/Images/{line['ID']}.png"] = encoded(phantom(number)[:64, :64].copy())
        files[f"BUSBRA/Masks/{line['ID'].replace('bus', 'mask')}.png"] = encoded(lesion)
    table = ingest(study_for(write_files(tmp_path, files), "data.partial=true", name="bus-bra"), store).table
    assert [(row.label, len(row.masks)) for row in table.rows] == [(line["Pathology"], 1) for line in lines]
    assert len({row.patients[0] for row in table.rows}) == len({line["Case"] for line in lines})
    assert table.credit.title == "BUS-BRA"


@pytest.mark.slow
def test_a_patient_keeps_the_split_when_the_source_is_named_or_renamed(tmp_path, store):
    splits = []
    for seed, name in enumerate(["", "north=", "renamed=", ""]):
        sources = name + hospital(tmp_path / str(seed), seed, first_id=7001 + 6 * min(seed, 1))
        rows = planned(store, sources, mode=Mode.RUN)[0].table.rows
        splits.append({(row.unscoped_patients or row.patients)[0]: row.split for row in rows})
    assert len(splits[0].items() & splits[1].items()) == 6
    assert splits[1] == splits[2] == splits[3]


def test_many_small_sources_still_give_every_split_its_cancers():
    rows = [
        Row(path="", label=label, source=str(clinic), group=f"{clinic}{label}{number}")
        for clinic in range(8)
        for label in CLASSES[:2]
        for number in range(2)
    ]
    parts = stratify(rows, [0.64, 0.16, 0.2], seed=0)
    assert {parts[row.group] for row in rows if row.label == "malignant"} == {0, 1, 2}
