"""Runs, the review of labels, and what a run says of the changes since the last."""

import json
import shutil

import pytest

import oncoflow as api
from oncoflow.api.history import compare_runs
from oncoflow.artifacts.table import Row, Table
from oncoflow.data.labels.corrections import apply_corrections
from oncoflow.data.sheets.corrections import read_corrections
from oncoflow.evaluation.label_errors import rank_labels
from oncoflow.registry import Registry
from oncoflow.reports.card import model_card
from tests.pages.checks import overflows_a4, serious_violations
from tests.support import oncoflow, read_csv
from tests.upkeep.conftest import STUDY

CLASSES = STUDY["classes"]


def test_the_review_ranks_flipped_labels_first_and_shows_no_test_image(ward):
    ranked = [line["path"] for line in read_csv(ward.review.corrections_csv)]
    images = read_csv(ward.root / "first/images.csv")
    assert set(ranked) == {line["path"] for line in images if line["split"] != "test"}
    flipped = ward.flipped.keys() & set(ranked)
    assert len(flipped) >= 3
    assert flipped <= set(ranked[: len(ranked) // 4])
    assert not any(line["path"] in ward.review.report.read_text() for line in images if line["split"] == "test")


def test_a_reviewer_saves_corrections_from_the_page(ward, page, tmp_path):
    compare_runs("ward@1", "ward@2", out=tmp_path, store=ward.store)
    for path in (tmp_path / "report.html", ward.root / "second/report.html", ward.review.report):
        page.goto(path.as_uri())
        assert (serious_violations(page), overflows_a4(page)) == ([], False)
    first, second = page.locator("section").all()[:2]
    first.get_by_label("Change to").first.check()
    first.get_by_label("Why").fill('=1+"1"')
    second.get_by_label("Do not use").check()
    page.get_by_label("Your name").fill("Dr. Müller, ward 3")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections").click()
    download.value.save_as(tmp_path / "saved.csv")
    saved, ranked = read_corrections(tmp_path / "saved.csv", CLASSES), read_csv(ward.review.corrections_csv)
    assert [(one.image, one.author) for one in saved] == [(line["image"], "Dr. Müller, ward 3") for line in ranked[:2]]
    assert (saved[0].label != saved[0].old_label, saved[1].label) == (True, "exclude")
    assert read_csv(tmp_path / "saved.csv")[0]["comment"] == '\'=1+"1"'


def test_a_run_applies_corrections_and_discloses_what_changed(ward):
    changes = {line["path"]: line for line in read_csv(ward.root / "second/changes.csv")}
    (tested,) = (line for line in changes.values() if line["split"] == "test")
    corrected = {path: line["label"] for path, line in changes.items() if line is not tested}
    assert corrected.items() <= ward.flipped.items()
    notes = {line["path"]: line["note"] for line in read_csv(ward.root / "second/images.csv")}
    assert {notes[path] for path in corrected} == {"Its label was corrected from benign on review by the reviewer."}
    said = " ".join(ward.runs[1].changes)
    assert f"{len(changes)} image(s) relabelled. The label of 1 TEST image(s) has changed" in said
    assert f"ward@1, which is in use, learnt the old label of {len(corrected)} image(s)" in said
    assert f"{tested['path']}: benign, and now malignant" in (ward.root / "second/report.html").read_text()
    assert "1 TEST image(s)" in (ward.root / "second/model-card.md").read_text()
    assert ward.runs[0].changes == []


def test_runs_are_listed_reopened_and_compared(ward, tmp_path):
    store = ward.copy(tmp_path).address
    site = shutil.copytree(ward.root / "data", tmp_path / "site")
    api.evaluate("ward", STUDY, data=site, store=store)
    with pytest.raises(api.OncoflowError):
        api.evaluate("ward", STUDY, data=tmp_path / "nothing", store=store)
    shutil.rmtree(tmp_path / "store/work")
    listed = json.loads(oncoflow("runs", "--json", "--store", store).stdout)
    assert [(run["kind"], run["model"]) for run in listed] == [
        ("run", "ward@1"), ("review", None), ("run", "ward@2"), ("external validation", "ward@1"),
        ("external validation", None),
    ]  # fmt: skip
    assert (listed[0]["decision"]["outcome"], listed[0]["metrics"]["auc"]) == ("promoted", ward.runs[0].metrics.auc)
    assert "no file or folder" in listed[-1]["failure"]
    assert str(tmp_path) not in json.dumps(listed)

    assert "TEST image" in oncoflow("runs", listed[2]["id"][-6:], "--out", tmp_path / "again", "--store", store).stdout
    for name in ("predictions.csv", "changes.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (ward.root / "second" / name).read_bytes()
    compared = json.loads(oncoflow("runs", ward.root / "first", "ward@2", "--json", "--store", store).stdout)
    assert list(compared["settings"]) == ["data.corrections"]
    assert compared["shared_images"] == ward.runs[0].metrics.images - 1
    assert {change["change"] for change in compared["data"]} == {"relabelled"}
    assert f"AUC {ward.runs[1].metrics.auc:.3f}" in oncoflow("models", "--store", store).stdout


def test_a_label_that_two_copies_contradict_is_the_most_doubtful():
    rows = [Row(path=str(n), pixel_digest=str(n), label=CLASSES[label]) for n, label in enumerate([0, 0, 1, 1, 2])]
    logits = {row.path: [0.0, 0.0, 0.0] for row in rows}
    ranked = rank_labels(rows, logits, [("0", "1"), ("0", "2"), ("1", "2")], CLASSES)
    assert (ranked[0].row.path, ranked[0].suggestion, len(ranked[0].copies)) == ("2", "benign", 2)


def corrected(tmp_path, text):
    table = Table(rows=[Row(path=f"{name}.png", label="benign", pixel_digest=name * 64) for name in "ab"])
    (tmp_path / "sheet.csv").write_text(f"path,image,label,corrected_label,author\n{text}")
    apply_corrections(table, read_corrections(tmp_path / "sheet.csv", CLASSES))
    return [row.label if row.usable else None for row in table.rows], len(table.unused)


@pytest.mark.parametrize(
    ("text", "labels", "unused"),
    [
        ("A.PNG,,,normal,R\nb.png,,,,", ["normal", "benign"], 0),
        (f"renamed.png,image-{'b' * 16},benign,exclude,R", ["benign", None], 0),
        (f"a.png,image-{'c' * 16},benign,normal,R", ["benign", "benign"], 1),
        ("a.png,,malignant,normal,R", ["benign", "benign"], 1),
    ],
    ids=["by path", "renamed", "other pixels", "relabelled since"],
)
def test_a_correction_applies_only_to_the_image_and_label_that_were_reviewed(tmp_path, text, labels, unused):
    assert corrected(tmp_path, text) == (labels, unused)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,,,normal,", "Row 2 .* has no author"),
        ("a.png,,,normal,R\nb.png,,,,S\nb.png,,,normal,", "Row 4 .* has no author"),
        ("a.png,,,cyst,R", "Row 2 .* is none of"),
        ("a.png,,,normal,R\na.png,,,malignant,S", "Rows 2 and 3 .* disagree"),
    ],
)
def test_a_doubtful_sheet_of_corrections_is_refused(tmp_path, text, message):
    with pytest.raises(api.OncoflowError, match=message):
        corrected(tmp_path, text)


def test_an_earlier_reviewer_is_not_taken_for_the_author_of_a_new_correction(tmp_path):
    (tmp_path / "sheet.csv").write_text("number,path,corrected_label,author\n1,a.png,normal,\n,b.png,normal,Earlier\n")
    with pytest.raises(api.OncoflowError, match=r"Row 2 .* has no author"):
        read_corrections(tmp_path / "sheet.csv", CLASSES)


def test_a_lost_earlier_evaluation_does_not_stop_a_later_card(ward, tmp_path):
    first, second = Registry(store := ward.copy(tmp_path), "ward").versions()
    shutil.rmtree(store.local / first.evaluation)
    assert "Since ward@1" not in model_card(store, second)
    (store.local / second.evaluation / "metrics.json").write_text("{")
    with pytest.raises(api.OncoflowError, match=r"metrics\.json has changed"):
        api.runs(store=store.address)
