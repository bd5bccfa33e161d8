"""Comparisons and the leakage gap, through the command line, on a family that is quick to fit."""

import json
import shutil

import pytest

from oncoflow.data.sources.phantoms import write_phantoms
from tests.support import oncoflow, read_csv

pytestmark = pytest.mark.slow

STUDY = """
name: quick
classes: [benign, malignant, normal]
cancer: [malignant]
data: {source: data}
split: {folds: 3}
preprocess: {size: 64, grey: true}
candidates:
  forest: {family: hand-made, classifier: forest, trees: 30, features: [glcm, moments, hog]}
explanations: {methods: []}
compare:
  seeds: 2
  ablations: {edges-only: ["preprocess.filters=[canny]"]}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every image is there three times, and labels are assigned regardless of content: only a leak can beat chance."""
    root = tmp_path_factory.mktemp("compare")
    write_phantoms(root / "drawn", 60)
    for index, path in enumerate(sorted(root.glob("drawn/*/*[0-9].png"))):
        (target := root / "data" / ("benign", "malignant", "normal")[index % 3]).mkdir(parents=True, exist_ok=True)
        for copy in range(3):
            shutil.copyfile(path, target / f"{index}-{copy}.png")
    (root / "quick.yaml").write_text(STUDY)
    return root


def test_a_random_split_is_fooled_is_labelled_and_registers_nothing(folder):
    done = oncoflow("crossval", "quick.yaml", "--leakage-gap", "--out", "gap", "--store", "store", cwd=folder)
    leakage = json.loads((folder / "gap/leakage.json").read_text())
    assert leakage["grouped"]["accuracy"]["value"] < 0.55 < 0.7 < leakage["random_leaky"]["accuracy"]["value"]
    assert json.loads((folder / "gap/metrics.json").read_text())["accuracy"] == leakage["grouped"]["accuracy"]["value"]
    assert "leaky accuracy" in done.stdout
    assert "Random split (leaky)" in (folder / "gap/leakage.html").read_text()
    assert "has no models" in oncoflow("models", "--store", "store", cwd=folder).stdout


def test_a_comparison_leaves_the_test_groups_alone(folder):
    oncoflow("compare", "quick.yaml", "--out", "arms", "--store", "store", cwd=folder)
    oncoflow("inspect", "quick.yaml", "--out", "split", "--store", "store", cwd=folder)
    others = {row["path"] for row in read_csv(folder / "split/images.csv") if row["split"] != "test"}
    tables = {path.stem: read_csv(path) for path in folder.glob("arms/predictions/*.csv")}
    assert set(tables) == {f"{variant}-seed-{seed}" for variant in ("study", "edges-only") for seed in (0, 1)}
    assert all({row["path"] for row in rows} == others for rows in tables.values())
    assert tables["study-seed-0"] != tables["study-seed-1"]
    comparison = json.loads((folder / "arms/comparison.json").read_text())
    (pair,) = comparison["pairs"]
    assert pair["value"] == pytest.approx(
        comparison["arms"]["edges-only"]["value"] - comparison["arms"]["study"]["value"]
    )
    assert "edges-only less study" in (folder / "arms/report.html").read_text()
