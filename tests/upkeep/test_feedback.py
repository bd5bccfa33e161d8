"""Diagnoses, and a shadow model that they help to judge."""

import json
from datetime import UTC, datetime

import pytest

import oncoflow as api
from oncoflow.audit.diagnoses import DiagnosisLog
from oncoflow.audit.predictions import Caller, PredictionLog, prediction_reader
from oncoflow.audit.shadow import ShadowChoice, ShadowPrediction, shadow_reader
from oncoflow.audit.streams import StreamWriter
from oncoflow.audit.verify import Verification
from oncoflow.bundle.prediction import Prediction
from oncoflow.cli.feedback import diagnosis
from oncoflow.images.decode import decode
from oncoflow.registry import Registry
from oncoflow.steps.monitor import monitor
from oncoflow.study.schema import Monitor
from oncoflow.upkeep.compaction import compact
from tests.server import serving
from tests.support import oncoflow, wait_for
from tests.upkeep.conftest import STUDY


def test_a_shadow_sees_live_images_and_the_monitor_joins_it_to_diagnoses(ward, tmp_path):
    store, files = ward.copy(tmp_path), [ward.root / "data" / row["path"] for row in ward.rows[::30]]
    assert "is the champion" in oncoflow("shadow", "ward", "--store", store.address, check=False).stderr
    oncoflow("shadow", ward.root / "second", "--store", store.address)
    with serving("ward", tmp_path / "log", ONCOFLOW_STORE=store.address) as server:

        def post(verb, **request):
            return server.client.post(f"/v1/models/ward:{verb}", **request)

        answers = [post("predict", content=file.read_bytes()).json()["predictions"][0] for file in files[:2]]
        exam = post("exam", files=[("file", file.read_bytes()) for file in files[2:]]).json()["exams"][0]
        reply = post("diagnosis", json={"id": exam["id"], "diagnosis": "Malignant"}, headers={"X-Forwarded-User": "R"})
        for body in ({"id": exam["id"], "diagnosis": "cyst"}, {"id": exam["id"][:-1] + "x", "diagnosis": "benign"}, {}):
            assert post("diagnosis", json=body).status_code == 400
        wait_for(lambda: len(list(shadow_reader(store, "ward").newest_first())) == 4)
    shadowed = {line.shadows: line.probabilities for line in shadow_reader(store, "ward").newest_first()}
    for number, expected in ((1, answers[0]["probabilities"]), (2, shadowed[answers[0]["id"]])):
        model = api.load_model(f"ward@{number}", store.address)
        assert model.bundle.predict(decode(files[0].read_bytes())).probabilities == pytest.approx(expected)
    assert "malignant, recorded by R" in oncoflow("trace", reply.json()["id"], "--store", store.address).stdout

    model.record_diagnosis(answers[0]["id"], "malignant")
    (tmp_path / "sheet.csv").write_text(
        f"Result ID;Diagnosis\n{answers[0]['id'].upper()};Benign\n{answers[1]['id']};\n"
    )
    oncoflow("diagnosis", "--sheet", tmp_path / "sheet.csv", "--store", store.address)
    compact(store)
    said = oncoflow("monitor", "ward", "--out", tmp_path / "monitor", "--store", store.address).stdout
    result = json.loads((tmp_path / "monitor/metrics.json").read_text())
    assert [sum(line) for line in result["truth"]["confusion"]] == [1, 1, 0]
    assert [result["shadow"][name] for name in ("images", "diagnosed", "cancers")] == [4, 2, 1]
    assert "The gate tests it once 20" in said
    assert Verification(store).findings == []


def test_a_sheet_with_one_bad_row_records_nothing(ward, tmp_path):
    store = ward.copy(tmp_path)
    known = next(prediction_reader(store, "ward").newest_first()).id
    for text, message in (
        (f"id,diagnosis\n{known},benign\n{known[:-4]}0000,benign", "Row 3 .* no result with this id"),
        (f"id,status,label,p_benign\n{known},ok,benign,1", "needs a column"),  # The model's own answers.
    ):
        (tmp_path / "sheet.csv").write_text(text)
        with pytest.raises(api.OncoflowError, match=message):
            diagnosis(sheet=str(tmp_path / "sheet.csv"), store=store.address)
    assert "ward.diagnoses" not in store.names("predictions")


def result(label):
    probabilities = {name: 0.8 if name == label else 0.1 for name in STUDY["classes"]} if label else None
    return Prediction(
        status="ok" if label else "refused", label=label, probabilities=probabilities, reason="", model_version=""
    )


@pytest.mark.parametrize(
    ("cancers", "champion_says", "shadow_says", "outcome"),
    [
        (19, "benign", "malignant", "held"),
        (20, "benign", "malignant", "passed"),
        (20, "malignant", "malignant", "held"),
        (160, "malignant", "malignant", "passed"),
        (20, "malignant", None, "rejected"),
    ],
)
def test_a_held_version_earns_its_promotion_on_diagnoses(ward, tmp_path, cancers, champion_says, shadow_says, outcome):
    store = ward.copy(tmp_path)
    champion, held = (registry := Registry(store, "ward")).versions()
    ShadowChoice(by="tester", reference=held.reference, digest=held.digest).put(store, "ward")
    cases = [("benign",) * 3, ("malignant", champion_says, shadow_says)] * cancers
    answers = [result(case[1]) for case in cases]
    with PredictionLog(store, "ward", champion.digest) as log:
        log.record([(answer, str(number)) for number, answer in enumerate(answers)], Caller(), "predict")
    common = {"time": datetime.now(UTC), "caller": Caller(), "verb": "predict", "model": held.digest, "image": ""}
    pairs, diagnoses = list(zip(answers, cases, strict=True)), DiagnosisLog(store, "ward")
    StreamWriter(store, "ward.shadow", "").write(
        [ShadowPrediction(**vars(result(case[2])) | common, shadows=answer.id) for answer, case in pairs]
    )
    diagnoses.record([diagnoses.checked(answer.id, case[0], Caller()) for answer, case in pairs])
    assert monitor("ward", store, Monitor()).shadow.cancers == cancers
    assert (registry.last_decision(held.digest).outcome, registry.champion()) == (outcome, champion)
