import asyncio
import base64
import io
import json
import socket
from contextlib import ExitStack

import httpx
import kserve
import numpy as np
import pytest
from PIL import Image

from oncoflow.bundle.model import BundleModel
from oncoflow.explain.explainer import Explainer
from oncoflow.serving.guard import Guard
from oncoflow.serving.limits import Limits
from tests.server import TOKEN
from tests.support import dicom, encoded, oncoflow, phantom, wait_for

PICTURE = phantom(1, "malignant")
PNG = encoded(PICTURE)


def body(*files, **options):
    return {"instances": [{"image": {"b64": base64.b64encode(file).decode()}} for file in files], **options}


@pytest.fixture(scope="module")
def expected(run):
    return Explainer(BundleModel(run.model)).explain(PICTURE, "gradcam")


@pytest.mark.parametrize("kind", ["image/png", "application/octet-stream", "application/x-www-form-urlencoded"])
@pytest.mark.parametrize(
    "content", [PNG, dicom(PICTURE), json.dumps(body(PNG, method="ignored"))], ids=["png", "dicom", "json"]
)
def test_predict_gives_the_librarys_prediction(server, expected, content, kind):
    (prediction,) = server.post("predict", content=content, headers={"Content-Type": kind}).json()["predictions"]
    assert prediction | {"id": ""} == expected.prediction.model_dump() | {"id": ""}


def test_explain_gives_the_librarys_map(server, expected):
    reply = server.post("explain", json=body(PNG))
    (explanation,) = reply.json()["explanations"]
    assert (explanation["class"], explanation["probabilities"]) == (
        explanation["label"],
        expected.prediction.probabilities,
    )
    np.testing.assert_allclose(explanation["map"], expected.map, atol=1e-3)
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(base64.b64decode(explanation["overlay_png"]))), expected.overlay
    )
    assert reply.headers["content-type"] == "application/json"


@pytest.mark.parametrize("method", ["shap", "lime", "attention"])
def test_explain_takes_a_method_and_a_class(server, method):
    (explanation,) = server.post("explain", content=PNG, params={"method": method, "class": "normal"}).json()[
        "explanations"
    ]
    assert (explanation["method"], explanation["class"], np.shape(explanation["map"])) == (
        method,
        "normal",
        PICTURE.shape,
    )
    assert np.any(explanation["map"])


@pytest.mark.parametrize("verb", ["predict", "explain"])
def test_one_bad_image_does_not_fail_its_batch(server, verb):
    request = body(PNG[:300], PNG, encoded(0 * PICTURE))
    request["instances"].append({"image": {"b64": "!!"}})
    (results,) = server.post(verb, json=request).json().values()
    assert [result["status"] == "refused" for result in results] == [True, False, True, True]


@pytest.mark.parametrize(
    ("verb", "content", "status", "cause"),
    [
        ("predict", b"", 400, "empty"),
        ("predict", b"{", 400, "Invalid JSON"),
        ("predict", b'{"instances": []}', 400, "instances"),
        ("predict", b'{"instances": [{"b64": "Jane Roe"}]}', 400, "instances.0.image"),
        ("predict", b"Jane Roe", 400, "not a PNG"),
        ("predict", b"[" * 9000, 400, "Invalid JSON"),
        ("predict", b"[" + b"0," * 10**6, 413, "too many values"),
        ("predict", encoded(Image.new("1", (9000, 9000))), 413, "pixels"),
        ("explain", encoded(Image.new("1", (5000, 5000))), 413, "pixels"),
        ("explain", json.dumps(body(PNG, method="magic")), 400, "gradcam, shap, lime"),
        ("explain", json.dumps(body(PNG, **{"class": "x"})), 400, "benign, malignant"),
        ("explain", json.dumps(body(*[PNG] * 5)), 413, "the limit is 4"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_requests_name_their_cause(server, verb, content, status, cause):
    reply = server.post(verb, content=content)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True)
    assert "Jane" not in reply.text + server.log.read_text()


@pytest.mark.parametrize(
    "inputs",
    [None, [], [{"name": "image"}], *([{"name": "image", "shape": shape, "datatype": kind, "data": [data]}]
     for shape, kind, data in [([1], "FP32", 1), ([3], "BYTES", "a"), ([1], "BYTES", 7), ([1], "NO", "a")])],
)  # fmt: skip
def test_bad_v2_requests(server, inputs):
    assert server.client.post("/v2/models/small/infer", json={"inputs": inputs}).status_code == 400


def kserve_call(protocol, method, *arguments, **options):
    async def call():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol=protocol))
        try:
            return await getattr(client, method)(*arguments, **options)
        finally:
            await client.close()

    return asyncio.run(call())


def test_kserves_v1_client(server, expected):
    assert kserve_call("v1", "is_model_ready", server.url, "small")
    assert kserve_call("v1", "is_server_live", server.url)
    assert (
        kserve_call("v1", "infer", server.url, body(PNG), "small")["predictions"][0]["label"]
        == expected.prediction.label
    )
    assert kserve_call("v1", "explain", server.url, "small", body(PNG), timeout=120)["explanations"][0]["overlay_png"]


@pytest.mark.parametrize(("binary", "binary_reply"), [(True, False), (False, False), (True, True)])
def test_kserves_v2_client(server, expected, binary, binary_reply):
    files = [PNG, PNG[:300]]
    tensor = kserve.InferInput("image", [2], "BYTES")
    tensor.set_data_from_numpy(
        np.array(files if binary else list(map(base64.b64encode, files)), object), binary_data=binary
    )
    request = kserve.InferRequest("small", [tensor], parameters={"binary_data_output": binary_reply})
    outputs = {
        output.name: output.as_numpy() for output in kserve_call("v2", "infer", server.url, request, "small").outputs
    }
    assert list(map(json.loads, outputs["probabilities"])) == [expected.prediction.probabilities, None]
    assert kserve_call("v2", "is_server_ready", server.url)


def test_the_model_cannot_be_unloaded(server):
    for action in ("unload", "load"):
        assert server.client.post(f"/v2/repository/models/small/{action}").status_code == 404
    assert server.post("predict", content=PNG).status_code == 200
    assert server.client.get("/v1/models/other").status_code == 404


def test_openapi_and_metrics(server):
    document = server.client.get("/openapi.json").json()
    assert "PredictRequest" in json.dumps(document["paths"]["/v1/models/{model_name}:predict"])
    assert "Prediction" in document["components"]["schemas"]
    assert not [path for path in document["paths"] if "repository" in path]
    assert server.client.get("/v2/models/small").json()["inputs"][0]["datatype"] == "BYTES"
    server.post("predict", content=PNG)
    assert 'oncoflow_requests_total{code="200",verb="predict"}' in server.client.get("/metrics").text


@pytest.mark.parametrize("headers", [{"Host": "other.example"}, {"Origin": "https://other.example"}])
def test_other_sites_pages_cannot_call_a_tokenless_server(server, headers):
    assert server.post("predict", content=PNG, headers=headers).status_code == 403


def test_binding_beyond_loopback_needs_a_token(run):
    assert "set ONCOFLOW_TOKEN" in oncoflow("serve", run.model, "--host", "0.0.0.0", check=False).stderr


def test_behind_a_gateway_the_token_has_a_header_of_its_own(strict):
    gateway = {"Authorization": "Bearer the.gateways.jwt"}
    reply = strict.post("explain", content=PNG, headers=gateway | {"X-Oncoflow-Token": TOKEN})
    assert (reply.status_code, TOKEN in str(reply.headers.raw)) == (200, False)
    assert strict.post("predict", content=PNG, headers=gateway | {"X-Oncoflow-Token": "wrong"}).status_code == 401


def test_the_token_guards_all_but_health_and_the_page(strict):
    stranger = {"Authorization": "Bearer wrong"}
    assert strict.post("predict", content=PNG, headers=stranger).status_code == 401
    paths = {
        "/metrics": 401,
        "/model": 401,
        "/openapi.json": 401,
        "/": 200,
        "/v2/health/ready": 200,
        "/v1/models/small": 200,
    }
    assert {path: strict.client.get(path, headers=stranger).status_code for path in paths} == paths
    reply = strict.post("explain", content=PNG)
    assert reply.status_code == 200
    assert TOKEN not in str(reply.headers.raw)


def started_upload(server, length):
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=10)
    head = f"POST /v1/models/small:predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return connection


def test_limits_answer_before_the_body_is_read(strict):
    with started_upload(strict, 10**9) as connection:
        assert b" 413 " in connection.recv(99)
    assert strict.post("predict", content=iter([bytes(150_000)] * 2)).status_code == 413
    assert strict.post("predict", json=body(PNG, PNG, PNG)).status_code == 413
    with ExitStack() as uploads:
        for _ in range(2):
            uploads.enter_context(started_upload(strict, 99))
        wait_for(lambda: 'in_flight{verb="predict"} 2' in strict.client.get("/metrics").text)
        assert strict.post("predict", content=PNG).status_code == 429
        assert strict.client.get("/v2/health/ready").status_code == 200
    wait_for(lambda: strict.post("predict", content=PNG).status_code == 200, 10)


def test_an_exceptions_text_reaches_neither_reply_nor_log(caplog):
    secret = "Jane Roe"

    async def broken(scope, receive, send):
        raise RuntimeError(secret)

    async def call():
        transport = httpx.ASGITransport(Guard(broken, Limits(), None, frozenset(), client_facing=True))
        return await httpx.AsyncClient(transport=transport).post("http://localhost/v1/models/a:predict")

    reply = asyncio.run(call())
    assert reply.status_code == 500
    assert "RuntimeError" in caplog.text
    assert secret not in reply.text + caplog.text
