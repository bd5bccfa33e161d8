"""Whatever a request holds, a real server answers it or says what is wrong with it."""

import base64
import json

from hypothesis import example, given
from hypothesis import strategies as st

from tests.fuzz.strategies import altered, spliced, words
from tests.support import dicom, encoded, phantom

PICTURE = phantom()[::6, ::6]
FILES = [dicom(PICTURE), *(encoded(PICTURE, kind) for kind in ("PNG", "JPEG", "TIFF", "BMP"))]
TEXT = base64.b64encode(FILES[1]).decode()

V1 = {"instances": [{"image": {"b64": TEXT}}], "method": "gradcam", "class": "normal", "map": False}
V2 = {
    "id": "a",
    "parameters": {"binary_data_output": False},
    "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [TEXT]}],
    "outputs": [{"name": "label", "parameters": {"binary_data": False}}],
}
TENSOR = len(FILES[1]).to_bytes(4, "little") + FILES[1]
BINARY = V2 | {
    "inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": len(TENSOR)}}]
}
VERBS = st.sampled_from(["predict", "explain"])
HEADERS = st.dictionaries(
    st.sampled_from(["content-type", "content-encoding", "kubeflow-userid", "x-oncoflow-query", "ce-specversion"]),
    st.sampled_from([b"application/json", b"application/cloudevents+json", b"gzip", b"\xff\xfe", b"1.0", b"%=&="]),
    max_size=2,
)


def bodies(tree):
    return altered(tree).map(lambda mutated: json.dumps(mutated).encode()) | spliced(json.dumps(tree).encode())


def check(reply):
    assert reply.status_code in (200, 400, 413), reply.text
    assert reply.status_code == 200 or (reply.json()["error"] and TEXT[:40] not in reply.text)


@given(VERBS, bodies(V1), HEADERS)
@example("explain", FILES[1], {"x-oncoflow-query": b"\xff"})
def test_v1(server, verb, body, headers):
    check(server.post(verb, content=body, headers=headers))


@given(VERBS, st.sampled_from(FILES).flatmap(spliced), st.dictionaries(st.sampled_from(list(V1)), words, max_size=1))
def test_raw_files(server, verb, body, query):
    check(server.post(verb, content=body, params={key: ascii(value)[1:-1] for key, value in query.items()}))


@given(bodies(V2), HEADERS)
def test_v2(server, body, headers):
    check(
        server.client.post(
            "/v2/models/small/infer", content=body, headers={"content-type": "application/json"} | headers
        )
    )


@given(bodies(BINARY) | st.just(json.dumps(BINARY).encode()), spliced(TENSOR) | st.just(TENSOR), HEADERS)
def test_binary_v2(server, head, tensor, headers):
    headers = headers | {"inference-header-content-length": str(len(head))}
    check(server.client.post("/v2/models/small/infer", content=head + tensor, headers=headers))
