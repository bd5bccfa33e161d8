import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from oncoflow.audit import streams
from oncoflow.audit.predictions import Caller, PredictionLog, find_prediction, prediction_reader
from oncoflow.audit.verify import Verification
from oncoflow.bundle.prediction import Prediction
from oncoflow.store import open_store
from tests.server import serving
from tests.support import dicom, encoded, oncoflow, phantom


def logged(log, number):
    prediction = Prediction(status="refused", reason=str(number), model_version="")
    log.record([(prediction, log.hash_of(b"file"))], Caller(), "predict")
    return prediction


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_replicas_and_threads_lose_nothing(kind, request, store, monkeypatch):
    store = open_store(request.getfixturevalue("bucket")) if kind == "s3" else store
    monkeypatch.setattr(streams, "STREAM_ENTRIES", 5)
    start = datetime.now(UTC)
    with (
        PredictionLog(store, "a-1", "d") as first,
        PredictionLog(store, "a-1", "d") as second,
        ThreadPoolExecutor(8) as pool,
    ):
        logged_predictions = list(pool.map(lambda number: logged(second if number % 2 else first, number), range(200)))
    assert [find_prediction(store, prediction.id).reason for prediction in logged_predictions] == list(
        map(str, range(200))
    )
    assert sorted(line.id for line in prediction_reader(store, "a-1").newest_first(start)) == sorted(
        prediction.id for prediction in logged_predictions
    )
    assert len(store.names("predictions/a-1")) > 2
    assert Verification(store).findings == []
    assert (
        find_prediction(store, f"{logged_predictions[0].id[:-4]}{int(logged_predictions[0].id[-4:], 16) ^ 1:04x}")
        is None
    )


def test_an_image_hash_is_keyed(store, tmp_path):
    hashes = [
        PredictionLog(log_store, "a", "d").hash_of(b"file") for log_store in (store, store, open_store(str(tmp_path)))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_every_way_of_asking_is_logged_and_traced_to_the_data(run, copied, tmp_path):
    (tmp_path / "scan.dcm").write_bytes(scan := dicom(phantom(), PatientID="MRN-4711", PatientName="Roe^Jane"))
    with serving(run.model, tmp_path / "log", ONCOFLOW_STORE=copied.address) as server:
        headers = {"X-Oncoflow-Caller": "ward-7", "X-Oncoflow-Identity": '{"name": "forged"}'}
        (served,) = server.post("predict", content=scan, headers=headers).json()["predictions"]
        (explained,) = server.post("explain", content=encoded(phantom()), headers=headers).json()["explanations"]
    typed = json.loads(oncoflow("predict", "small", tmp_path / "scan.dcm", "--json", "--store", copied.address).stdout)
    lines = [find_prediction(copied, prediction["id"]) for prediction in (served, explained, typed)]
    assert [(line.verb, line.caller.address) for line in lines] == [
        ("predict", "127.0.0.1"),
        ("explain", "127.0.0.1"),
        ("predict", ""),
    ]
    assert [line.caller.name for line in lines[:2]] == ["ward-7"] * 2
    assert lines[0].image == lines[2].image != lines[1].image
    assert lines[0].probabilities == served["probabilities"]
    text = "".join(path.read_text() for path in copied.local.glob("predictions/*/*/*"))
    assert not any(secret in text for secret in ('4711"', "MRN", "Roe", "scan.dcm"))

    options = ["--store", copied.address, "--image", tmp_path / "scan.dcm"]
    stdout = oncoflow("trace", served["id"].upper(), *options, "--out", tmp_path / "evidence").stdout
    for link in (
        "ward-7",
        "small@1",
        "champion when it answered",
        "promoted by pipeline",
        "seed 0",
        "That is the file",
    ):
        assert link in stdout
    assert (tmp_path / "evidence/training-images.csv").read_text() == (run.out / "training-images.csv").read_text()
    assert "Train and export final/head" in (tmp_path / "evidence/lineage.html").read_text()
    assert "not the file" in oncoflow("trace", explained["id"], *options, check=False).stderr
    run_id = copied.names("runs")[0]
    assert "small@1" in oncoflow("trace", run_id, *options[:2]).stdout
    assert "no such prediction" in oncoflow("trace", "../secrets", *options[:2], check=False).stderr


def test_no_prediction_is_returned_while_the_store_is_down(run, minio, bucket, tmp_path):
    with serving(run.model, tmp_path / "log", ONCOFLOW_STORE=bucket) as server:
        replies = [server.post(verb, content=encoded(phantom())) for verb in ("predict", "explain")]
        minio.stop()
        try:
            failed = [server.post(verb, content=encoded(phantom())) for verb in ("predict", "explain")]
        finally:
            minio.start()
        replies += [server.post(verb, content=encoded(phantom())) for verb in ("predict", "explain")]
    assert [(reply.status_code, list(reply.json())) for reply in failed] == [(503, ["error"])] * 2
    store = open_store(bucket)
    assert all(
        find_prediction(store, predictions[0]["id"]) for reply in replies for predictions in reply.json().values()
    )
    assert Verification(store).findings == []
