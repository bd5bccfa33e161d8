"""`oncoflow slide` and `oncoflow cases`, with a real model of stained phantoms."""

import base64
import io
import json
import re
import shutil

import numpy as np
import openslide
import pytest
import torch
from PIL import Image
from skimage.color import hed2rgb, rgb2hed

from oncoflow.study.inputs import Augment
from oncoflow.training.augment import Augmentation
from tests.slides.mosaics import write_slide
from tests.support import encoded, oncoflow, phantom, read_csv, write_files

STUDY = """
name: stained
classes: [stroma, dead, live]
cancer: [live]
data: {source: data}
preprocess: {size: 64}
tiles: {pixels: 128, microns_per_pixel: 2, necrotic: dead, viable: live}
candidates: {forest: {family: hand-made, classifier: forest, trees: 20, features: [glcm, moments]}}
answers: {refuse_beyond: 50}
explanations: {methods: []}
"""
STAINS = {"stroma": (200, 110, 150), "dead": (235, 180, 215), "live": (110, 50, 140)}


def stained(label, seed):
    texture = np.asarray(Image.fromarray(phantom(seed, "normal")).resize((128, 128)))[..., None] / 255
    return (np.array(STAINS[label]) * (0.75 + 0.3 * texture)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("slides")
    files = {
        f"data/{name}/{n}.png": encoded(stained(name, 20 * index + n))
        for index, name in enumerate(STAINS)
        for n in range(20)
    }
    write_files(root, files | {"study.yaml": STUDY, "torn.svs": b"II*\0 cut short"})
    oncoflow("run", "study.yaml", "--store", "store", cwd=root)
    grids = {"a": [["dead", "dead", None], ["live", "stroma", "dead"]], "b": [["stroma", None]]}
    for name, grid in grids.items():
        write_slide(root / f"{name}.tif", [[label and stained(label, 99) for label in row] for row in grid], 1, 256)
    return root


def slide(folder, *arguments, check=True):
    done = oncoflow("slide", "stained", *arguments, "--out", "case", "--store", "store", cwd=folder, check=check)
    return json.loads((folder / "case/case.json").read_text()) if check else done.stderr


def test_a_case_with_an_unreadable_slide(folder):
    case = slide(folder, "a.tif", "torn.svs", "b.tif")
    assert (case["necrosis_percent"], case["grade"]) == (pytest.approx(75, abs=0.5), "indeterminate")
    assert "1 slide(s) could not be read" in case["reason"]
    features = json.loads((folder / "case/slide-1.geojson").read_text())["features"]
    assert [feature["properties"]["classification"]["name"] for feature in features] == [
        "dead",
        "dead",
        "live",
        "stroma",
        "dead",
    ]
    assert features[2]["geometry"]["coordinates"] == [[[0, 256], [256, 256], [256, 512], [0, 512], [0, 256]]]
    drawn = np.asarray(Image.open(folder / "case/slide-1.png"))
    assert (drawn.shape, drawn[32, 160].tolist()) == ((128, 192, 3), [242] * 3)
    assert "The most confident live regions" in (folder / "case/report.html").read_text()
    assert (
        f"stained@1, bundle {case['model_digest']}" in oncoflow("trace", case["id"], "--store", folder / "store").stdout
    )

    case = slide(folder, "b.tif")
    assert (case["necrosis_percent"], case["grade"], "No tumour" in case["reason"]) == (None, None, True)
    assert not list(folder.glob("case/slide-3*"))
    assert "No slide could be read" in slide(folder, "torn.svs", check=False)


def test_a_model_without_the_classes_gives_areas_and_no_label_image_leaves(run, real_data, tmp_path):
    source = real_data / "files/cmu-1-small-region.svs"
    assert "--tile-microns" in oncoflow("slide", run.model, source, "--out", tmp_path, check=False).stderr
    oncoflow("slide", run.model, source, "--out", tmp_path, "--tile-microns", "200")
    case = json.loads((tmp_path / "case.json").read_text())
    assert (case["necrosis_percent"], list(case["areas_mm2"])) == (None, ["benign", "malignant", "normal"])
    assert 0.3 < sum(case["status_mm2"].values()) < 0.8
    embedded = re.findall(r"base64,([^\"]+)", (tmp_path / "report.html").read_text())
    shown = [Image.open(io.BytesIO(base64.b64decode(text))) for text in embedded] + [
        Image.open(tmp_path / "slide-1.png")
    ]
    for private in (openslide.OpenSlide(source).associated_images[name] for name in ("label", "macro")):
        for shown_image in (image for image in shown if np.ptp(image.convert("L"))):  # The key's swatches are plain.
            small = [np.asarray(image.convert("L").resize((32, 32))).ravel() for image in (private, shown_image)]
            assert np.corrcoef(small)[0, 1] < 0.7


def test_one_failed_case_does_not_lose_the_others(folder):
    sheet = "May\n\nCase;Slide;MPP\n=Roe;a.tif;\nlost;absent.tif;\n=roe;b.tif;1,0\ntorn;torn.svs;\nclear;b.tif;\n"
    (folder / "cases.csv").write_text(sheet)
    done = oncoflow("cases", "stained", "cases.csv", "--out", "all", "--store", "store", cwd=folder, check=False)
    assert "2 case(s) failed" in done.stderr
    rows = read_csv(folder / "all/cases.csv")
    assert [(row["case"], row["status"]) for row in rows] == [
        ("'=Roe", "done"),
        ("lost", "failed"),
        ("torn", "failed"),
        ("clear", "done"),
    ]
    assert (float(rows[0]["necrosis_percent"]), rows[3]["necrosis_percent"]) == (pytest.approx(75, abs=0.5), "")
    assert "There is no file" in rows[1]["note"]
    assert len(json.loads((folder / "all/case-1/case.json").read_text())["slides"]) == 2
    logs = "".join(path.read_text() for path in folder.glob("store/work/pipelines/**/*") if path.is_file())
    logs = re.sub(r"tmp\.[A-Za-z0-9]{10}\b", "", logs)  # The random name of a folder from mktemp may hold any letters.
    assert not any(secret in logs + done.stderr for secret in ("Roe", "absent.tif"))
    oncoflow("verify", "--store", folder / "store")

    store = shutil.copytree(folder / "store", folder / "erased")
    assert (
        "1 case(s) of slides"
        in oncoflow("erase", "--patient", "=ROE", "--reason", "Request 1", "--store", store).stdout
    )
    assert not any(b"=Roe" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert [path.name[-2:] for path in store.glob("cases/*-?")] == ["-4"]
    oncoflow("verify", "--store", store)


def test_stain_augmentation_is_scikit_images_deconvolution():
    image = (255 * hed2rgb(np.random.default_rng(0).uniform(0.005, 0.04, (8, 8, 3)))).round().astype(np.uint8)
    augmentation = Augmentation.sample(Augment(flip=0, stain=0.4), 1, torch.Generator().manual_seed(0))
    expected = 255 * hed2rgb(rgb2hed(image) * augmentation.stains.numpy())
    np.testing.assert_allclose(augmentation.apply(torch.from_numpy(image[None]))[0], expected, atol=1.5)
    assert np.abs(expected - image).mean() > 3
