"""Outlines and exams over HTTP."""

import json

import pytest

from tests.exams.support import loop, scan, ultrasound
from tests.serving.test_http import body

CANCER, NORMAL = ultrasound(scan(1, "malignant")), ultrasound(scan(0, "normal"))


def form(*files, earlier=None):
    parts = [("file", (f"{number}.dcm", file)) for number, file in enumerate(files)]
    return {"files": parts, "data": {"earlier": json.dumps(earlier)} if earlier else None}


def test_predict_outlines_on_request(server):
    (prediction,) = server.post("predict", content=CANCER, params={"outlines": True}).json()["predictions"]
    assert (prediction["size"], prediction["lesions"][0]["longest_mm"] > 5) == ([180, 150], True)
    assert server.post("predict", json=body(CANCER, outlines=True, mm_per_pixel=-1)).status_code == 400


def test_a_form_and_json_give_the_same_exam(server):
    files = CANCER, ultrasound(loop((scan(0, "normal"), 60)), side="R")
    replies = [server.post("exam", **form(*files), params={"pictures": True}), server.post("exam", json=body(*files))]
    first, second = (reply.json()["exams"][0] for reply in replies)
    assert (first["label"], first["probabilities"]) == ("malignant", second["probabilities"])
    assert [len(pictures) for pictures in replies[0].json()["pictures"][0]] == [1, 4]


def test_earlier_results_count_only_if_they_are_genuine_and_of_the_same_study(server):
    def late(file, earlier):
        (exam,) = server.post("exam", **form(file, earlier=earlier)).json()["exams"]
        return exam["concern"]

    earlier = server.post("exam", **form(CANCER)).json()["exams"][0]["images"]
    assert late(NORMAL, earlier) == "suspicious"
    assert late(ultrasound(scan(0, "normal"), "2"), earlier) == "not-ruled-out"
    assert late(NORMAL, [earlier[0] | {"probabilities": {"benign": 0, "malignant": 0, "normal": 1}}]) == "not-ruled-out"


@pytest.mark.parametrize(
    "request_",
    [
        {"content": b""},
        {"content": b"--x\r\nnonsense", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        {"content": b"anything", "headers": {"Content-Type": "multipart/form-data"}},
        form(NORMAL, earlier=[{"status": 1}]),
        form(NORMAL) | {"params": {"mm_per_pixel": "wide"}},
    ],
)
def test_a_bad_exam_request_gets_a_message(server, request_):
    reply = server.post("exam", **request_)
    assert (reply.status_code, list(reply.json())) == (400, ["error"])


def test_an_exam_has_its_own_size_limit_and_needs_the_token(strict):
    def in_chunks(frames):
        request = strict.client.build_request("POST", "/", **form(ultrasound(loop((scan(), frames)))))
        return {"content": iter([request.read()]), "headers": {"Content-Type": request.headers["Content-Type"]}}

    assert [strict.post("exam", **in_chunks(frames)).status_code for frames in (10, 30)] == [200, 413]
    assert strict.post("exam", **form(NORMAL), headers={"Authorization": ""}).status_code == 401
