"""The Python API, on a model that the steps train, evaluate and register in this process."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import oncoflow
from oncoflow.audit.trace import trace
from oncoflow.backends.local.deployer import LocalDeployer
from oncoflow.cli import app
from oncoflow.data.sources.phantoms import write_phantoms
from oncoflow.steps import evaluation, gate, release
from tests.support import dicom, encoded, phantom, read_csv, write_files
from tests.training.test_conformance import study_with

PIXELS = phantom()
SAME_IMAGE = {
    "bytes": encoded(PIXELS),
    "DICOM": dicom(PIXELS),
    "uint8": PIXELS,
    "int64": PIXELS.astype(np.int64),
    "12 bits": PIXELS.astype(np.uint16) << 4,
    "16 bits": PIXELS.astype(np.uint16) * 257,
    "float from 0 to 1": PIXELS / 255,
    "float from 0 to 255": PIXELS.astype(np.float32),
    "one channel": PIXELS[..., None],
    "RGB": np.stack([PIXELS] * 3, axis=2),
    "channels first": np.stack([PIXELS] * 3) / np.float32(255),
    "RGBA": np.asarray(Image.fromarray(PIXELS).convert("RGBA")),
    "Pillow": Image.open(io.BytesIO(encoded(PIXELS))).convert("P"),
}


@pytest.fixture(scope="module")
def model(bench):
    settings = [
        "name=api",
        "gate.floors={balanced_accuracy: 0, sensitivity: 0}",
        "explanations={methods: [gradcam], sample: 1}",
    ]
    study, store = study_with(bench, "close-up", more=settings), bench.store
    selected, deployer = bench.select(study), LocalDeployer(study, store)
    evaluated = evaluation.evaluate(study, store, bench.plan_key, selected).key
    version = release.register(study, store, selected, evaluated, "")
    deployer.deploy(gate.gate(study, store, deployer, version.digest, bench.plan_key, evaluated))
    return oncoflow.load_model("api", store=store.address)


@pytest.fixture
def command(bench, model):
    def invoke(*arguments):
        return (
            CliRunner()
            .invoke(app, [*map(str, arguments), "--store", bench.store.address], catch_exceptions=False)
            .stdout
        )

    return invoke


@pytest.mark.parametrize("form", SAME_IMAGE)
def test_every_form_of_an_image_gives_the_prediction_of_its_file(model, tmp_path, form):
    expected = model.predict(write_files(tmp_path, {"scan.png": encoded(PIXELS)}) / "scan.png")
    assert model.predict(SAME_IMAGE[form]).probabilities == expected.probabilities


@pytest.mark.parametrize(
    ("image", "message"),
    [("absent.png", "cannot be opened"), (b"text", "not a PNG"), (np.zeros((2, 40, 40, 3)), "one image at a time"),
     (np.zeros((0, 40)), "shape"), (np.full((40, 40), "a"), "array of numbers")],
)  # fmt: skip
def test_bad_input_raises_a_clear_error(model, image, message):
    with pytest.raises(oncoflow.OncoflowError, match=message):
        model.predict(image)


def test_predictions_and_explanations_are_traceable(bench, model, command):
    explanation = model.explain(PIXELS, target="normal")
    assert (explanation.map.shape, explanation.target, explanation.method) == (PIXELS.shape, "normal", "gradcam")
    assert "data:image/png" in explanation._repr_html_()
    for prediction in (model.predict(PIXELS), explanation.prediction, *model.predict_many([PIXELS / 255])):
        assert trace(bench.store, prediction.id).prediction.probabilities == prediction.probabilities
        assert "api@1" in command("trace", prediction.id)


def test_a_refused_image_has_an_explanation_without_a_map(model):
    explanation = model.explain(np.zeros((64, 64)))
    assert (explanation.prediction.status, explanation.map) == ("refused", None)
    assert "<img" not in explanation._repr_html_()


def test_predict_takes_folders_and_writes_a_csv(model, command, tmp_path):
    files = {
        "a.png": encoded(PIXELS),
        "series/IM1": dicom(PIXELS),
        "blank.png": encoded(PIXELS * 0),
        "notes.txt": "text",
    }
    for _ in range(2):  # The second run meets the first one's CSV.
        command("predict", "api", write_files(tmp_path, files), "--out", tmp_path / "results.csv")
    rows = {row["path"].removeprefix(f"{tmp_path}/"): row for row in read_csv(tmp_path / "results.csv")}
    assert list(rows["a.png"]) == ["path", "id", "status", "label", "p_benign", "p_malignant", "p_normal"]
    assert rows.keys() == {"a.png", "series/IM1", "blank.png"}
    assert float(rows["series/IM1"]["p_benign"]) == pytest.approx(model.predict(PIXELS).probabilities["benign"])
    assert (rows["blank.png"]["status"], rows["blank.png"]["p_benign"]) == ("refused", "")


def test_predict_replaces_no_csv_of_the_user(command, tmp_path):
    write_files(tmp_path, {"a.png": encoded(PIXELS), "labels.csv": "mine"})
    with pytest.raises(oncoflow.OncoflowError, match="did not write"):
        command("predict", "api", tmp_path, "--out", tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"


@pytest.mark.slow
def test_evaluate_returns_what_it_writes(bench, model, tmp_path):
    write_phantoms(tmp_path / "new", 14, seed=5)
    study, overrides = {"extends": "demo", "data": {"source": tmp_path / "new"}}, {"explanations.methods": []}
    result = oncoflow.evaluate("api", study, out=tmp_path / "out", overrides=overrides, store=bench.store.address)
    assert (result.metrics.images, result.metrics.held_out) == (len(read_csv(result.predictions_csv)), True)
    assert json.loads((result.folder / "metrics.json").read_text())["accuracy"] == result.metrics.accuracy
    assert f"{result.metrics.accuracy:.3f}" in result._repr_html_()


def test_the_audit_commands_read_what_the_api_wrote(model, command, tmp_path):
    assert len(list(model.predict_many(phantom(seed) for seed in range(31)))) == 31
    assert "The mix of results" in command("monitor", "api", "--out", tmp_path)
    assert "champion" in command("models", "api")
    assert "# Model card: api@1" in command("card", "api")
    assert "All is as it was written" in command("verify")
