"""Every report in a real browser, and what it tells an auditor."""

import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import oncoflow as api
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.explain.overlay import overlay
from tests.exams.support import scan, ultrasound
from tests.pages.checks import overflows_a4, serious_violations
from tests.support import encoded, oncoflow, read_csv, write_files

JARGON = (
    r"\b(floors?|groups?|leaked|round final|out of fold|traffic|unlikeness|as ok|always the centre|likeness|grade)\b"
)
PAGES = [
    "run/report.html", "run/data-report.html", "run/lineage.html", "exam/report.html", "monitor/report.html",
    "external/report.html", "dossier/index.html", "dossier/report.html", "dossier/model-card.html",
]  # fmt: skip


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    """A model is validated at a site where some labels are wrong, recalibrated there, approved, and then called."""
    root = tmp_path_factory.mktemp("pages")
    shutil.copytree(run.out, root / "run")
    shutil.copytree(run.store, root / "store", ignore=shutil.ignore_patterns("work", "predictions"))
    write_phantoms(root / "site", 56, seed=7)
    for image in sorted(root.glob("site/normal/*[0-9].png"))[:3]:
        image.rename(root / "site/malignant" / image.name)
    quick = ["--data", "site", "--set", "explanations.methods=[]", "--set", "evaluation.robustness.sample=0"]

    def command(*arguments):
        return oncoflow(*arguments, "--store", "store", cwd=root)

    command("evaluate", "small", run.study, *quick, "--out", "external")
    command("recalibrate", "small", *quick)
    command("promote", "small@2", "--reason", "Fitted to our site", "--by", "the reviewer", "--overrule")
    with api.load_model("small", root / "store") as model:
        exam = model.exam([ultrasound(scan(1, "malignant")), ultrasound(0 * scan(), side="R")], out=root / "exam")
        predictions = model.predict_many(scan(seed, "normal") // 2 for seed in range(32))
        (root / "truth.csv").write_text("id,truth\n" + "".join(f"{one.id},malignant\n" for one in predictions))
    command("monitor", "small", "--truth", "truth.csv", "--out", "monitor")
    command("trace", exam.id, "--out", "dossier")
    return root


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_accessible_dated_plain_and_fits_a4(page, folder, name):
    page.goto((folder / name).as_uri())
    assert serious_violations(page) == []
    text = page.inner_text("body")
    assert re.search(r"not a medical device.*\s+Written \d{4}-\d\d-\d\d \d\d:\d\d UTC", text)
    assert "lineage" in name or not re.findall(JARGON, text, re.IGNORECASE)
    assert not overflows_a4(page)


def test_a_report_opens_with_its_decision_and_counts_and_shows_the_missed_cancers(page, folder):
    page.goto((folder / "run/report.html").as_uri())
    decision = re.compile(r"small@1 is in use.*automatic checks, on \d{4}-", re.DOTALL)
    expect(page.locator("h1 + div")).to_contain_text(decision)
    page.goto((folder / "external/report.html").as_uri())
    rows = [row for row in read_csv(folder / "external/predictions.csv") if row["label"] == "malignant"]
    missed = [row["path"] for row in rows if row["predicted"] != "malignant"]
    expect(page.locator(".headline")).to_contain_text(f"It missed {len(missed)} of {len(rows)} cancer images")
    expect(page.locator("main")).to_contain_text("The sensitivity target was NOT met")
    assert len(missed) >= 3
    for path in missed:
        expect(page.locator("figure", has_text=path).locator("img")).to_be_visible()


def test_the_dossier_of_a_recalibration_names_its_own_approver_and_links_everything(page, folder):
    page.goto((folder / "dossier/index.html").as_uri())
    first = re.compile(r"Suspicious for cancer.*small@2 gave it.*by a decision of the reviewer", re.DOTALL)
    expect(page.locator(".verdict").first).to_contain_text(first)
    links = {link.get_attribute("href") for link in page.locator("a").all()}
    assert {"prediction.json", "recalibration.json", "version-1/lineage.html", "version-1/model-card.html"} <= links
    assert all((folder / "dossier" / link).is_file() for link in links)
    assert not (folder / "dossier/lineage.html").exists()
    assert json.loads((folder / "dossier/prediction.json").read_text())["label"] == "malignant"
    assert list(json.loads((folder / "dossier/study.json").read_text())["candidates"]) == ["head"]
    parent = (folder / "dossier/version-1/model-card.md").read_text()
    assert "NOT in use.** It was replaced by small@2" in parent
    assert re.search(r"## Later validations.*\(study small\) \| 56 \| \d+ of \d+", parent, re.DOTALL)


def test_the_dossier_names_each_breast_and_the_monitors_alerts(page, folder):
    page.goto((folder / "dossier/index.html").as_uri())
    expect(page.locator("table").first).to_contain_text(re.compile("left breast.*right breast", re.DOTALL))
    expect(page.locator("#alerts")).to_contain_text("Brightness fell")
    assert "Brightness fell" in (folder / "dossier/model-card.md").read_text().partition("In its own evaluation")[0]


def test_an_exam_and_the_card_count_a_recalibrations_misses_alike(folder):
    missed, cancers, ruled_out = re.search(
        r"missed (\d+) of (\d+) cancer images, and for (\d+)", (folder / "dossier/model-card.md").read_text()
    ).groups()
    assert re.search(
        rf"Of {cancers} images .* missed {missed}, and for {ruled_out} ", (folder / "exam/report.html").read_text()
    )


def test_the_monitor_gives_directions_and_counts(page, folder):
    page.goto((folder / "monitor/report.html").as_uri())
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Brightness fell from median 0\.\d+ to"))
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"It missed \d+ of \d+ cancer images"))


@pytest.mark.slow
def test_every_file_to_fix_is_named_with_its_folder_and_its_remedy(tmp_path):
    files = {f"ward/{number}/scan.png": encoded(scan(number)) for number in range(40)}
    rows = [f"{name},{('benign', 'malignant', 'normal')[number % 3]},P{number}" for number, name in enumerate(files)]
    files |= {"copy/a.png": files["ward/0/scan.png"], "copy/b.png": files["ward/1/scan.png"], "cut.png": b"\x89PNG"}
    rows += ["copy/a.png,normal,P0", "copy/b.png,malignant,P77", "cut.png,benign,P78", "gone.png,benign,P79"]
    write_files(tmp_path / "data", files | {"labels.csv": "\n".join(["path,label,patient", *rows])})
    result = api.inspect("demo", data=tmp_path / "data", out=tmp_path / "out", store=tmp_path / "store")
    problems = {row["path"]: row for row in read_csv(tmp_path / "out/problems.csv") if row["action"] == "fix"}
    assert set(problems) == {"ward/0/scan.png", "copy/a.png", "ward/1/scan.png", "copy/b.png", "cut.png", "gone.png"}
    assert "different labels" in problems["copy/a.png"]["finding"]
    assert "different patient ids" in problems["copy/b.png"]["finding"]
    report = result.report.read_text()
    assert "6 file(s) or sheet row(s) need fixing" in report
    assert all(path in report and row["remedy"][:20] in report for path, row in problems.items())


def test_the_colour_of_a_heat_map_follows_the_evidence():
    grey, peak = np.full((1, 1), 100, np.uint8), np.ones((1, 1))

    def tint(probability, is_cancer):
        return overlay(grey, peak, signed=False, probability=probability, is_cancer=is_cancer)[0, 0].astype(int) - 100

    assert not tint(0.001, True).any()
    assert 0 < np.abs(tint(0.2, True)).sum() < np.abs(tint(0.9, True)).sum()
    assert tint(0.9, True)[0] > 0 > tint(0.9, False)[0]
