"""Downloads from a loopback server that pages, stalls, truncates and sends web pages. No real host is reached."""

import hashlib
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pooch
import pytest

from oncoflow.data.ingest import ingest
from oncoflow.data.sources import download as downloads
from oncoflow.data.sources.download import download
from oncoflow.data.sources.tcia import pathdb_images
from oncoflow.errors import OncoflowError
from oncoflow.store import open_store
from oncoflow.study.load import load_study
from tests.data.test_archives import zipped
from tests.support import encoded, phantom, study_for

IMAGES = [encoded(phantom(seed), "TIFF") for seed in range(3)]


class Host(ThreadingHTTPServer):
    """Serves `files`. `faults` lists what goes wrong with the next requests for a path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, {}, Counter()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        fault = (self.server.faults.get(self.path) or [None]).pop(0)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 503 if fault == "busy" else 200)
        body = {"page": b"<!DOCTYPE html><h1>Maintenance</h1>", "changed": b"other"}.get(fault, body or b"")
        if fault != "cut without length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "cut without length", "stall") else body)
        if fault == "stall":
            time.sleep(0.6)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setenv("ONCOFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(pooch.core, "time", type("Impatient", (), {"sleep": staticmethod(lambda seconds: None)}))
    with Host() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


FAULTS = {"busy": "HTTP 503", "page": "web page", "cut": "was cut", "stall": "stalled", "changed": "checksum"}


def fetch(host):
    host.files["/a.tiff"] = IMAGES[0]
    return download(f"{host.url}/a.tiff", max_bytes=10**6, sha256=hashlib.sha256(IMAGES[0]).hexdigest())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried_and_the_file_cached(host, fault):
    host.faults["/a.tiff"] = [fault]
    assert fetch(host).read_bytes() == fetch(host).read_bytes() == IMAGES[0]
    assert host.requests["/a.tiff"] == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_named_and_nothing_is_kept(host, fault, tmp_path):
    host.faults["/a.tiff"] = [fault] * 9
    with pytest.raises(OncoflowError, match=FAULTS[fault]):
        fetch(host)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("faults", [[], ["cut without length"]])
def test_size_is_limited(host, faults):
    host.files["/a"], host.faults["/a"] = IMAGES[0], faults
    with pytest.raises(OncoflowError, match="max_gigabytes"):
        download(f"{host.url}/a", max_bytes=100)


def test_only_loopback_may_be_unencrypted():
    assert [downloads.is_secure(url) for url in ("https://a.example", "http://a.example", "ftp://localhost")] == [
        True,
        False,
        False,
    ]


def test_an_archive_without_a_checksum_is_never_stale(host, store, tmp_path):
    for count in (1, 2):
        files = {f"benign/{number}.tiff": IMAGES[number] for number in range(count)}
        host.files["/data.zip"] = zipped(tmp_path / "data", files).read_bytes()
        table = ingest(study_for(f"{host.url}/data.zip"), store).table
        assert (len(table.rows), table.public) == (count, False)


def test_a_sheet_online_brings_its_images(host, store):
    host.files |= {"/set/labels.csv": b"path,label\nin/a b.tiff,normal\n", "/set/in/a%20b.tiff": IMAGES[0]}
    assert [row.label for row in ingest(study_for(f"{host.url}/set/labels.csv"), store).table.rows] == ["normal"]


def test_a_known_set_comes_from_its_sheet_and_paged_listing(host, store):
    names = ["Case-3-A10-1-2", "Case-48-P5-C13-3-4", "P9-B1-5-6"]
    items = [{"field_wsiimage": [{"url": f"{host.url}/files/{name}.tiff"}]} for name in names]
    for page, listed in enumerate([items[:2], items[2:], []]):
        host.files[f"/list?_format=json&page={page}"] = json.dumps(listed).encode()
    host.files |= {f"/files/{name}.tiff": data for name, data in zip(names, IMAGES, strict=True)}
    host.files["/ML_Features_1144.csv"] = (
        b",image.name,classification\n1,Case 3 A10-1-2,Viable\n"
        b"2,Case 48 - P5 C13-3-4,Non-Tumor\n3,P9 B1-5-6,Non-Tumor\n"
    )
    host.faults = {"/list?_format=json&page=1": ["page"], f"/files/{names[0]}.tiff": ["cut without length"]}
    study = load_study("osteosarcoma", overrides=["data.partial=true"]).model_dump()
    study["data"]["known"][0] |= {
        "pathdb": f"{host.url}/list?_format=json",
        "files": [{"url": f"{host.url}/ML_Features_1144.csv"}],
    }
    table = ingest(load_study(study), store).table
    assert [(row.label, row.usable) for row in table.rows] == [
        ("viable", True),
        ("non-tumor", True),
        ("non-tumor", True),
    ]
    assert table.public


def test_listed_images_of_one_name_are_all_kept(host):
    paths = [f"/set{number}/tile.tiff" for number in range(3)]
    items = [{"field_wsiimage": [{"url": f"{host.url}{path}"}]} for path in paths]
    host.files |= {"/list?page=0": json.dumps(items).encode(), "/list?page=1": b"[]"}
    host.files |= dict(zip(paths, IMAGES, strict=True))
    assert [path.read_bytes() for path in pathdb_images(f"{host.url}/list", 10**7).values()] == IMAGES


def test_a_set_behind_a_login_says_what_to_fetch(store):
    with pytest.raises(OncoflowError, match="Roboflow login"):
        ingest(load_study("bone-xray"), store)


@pytest.mark.parametrize("source", ["set", "set/", "set/labels.csv", "data.zip"])
def test_data_in_s3(bucket, store, tmp_path, source):
    files = {"labels.csv": b"path,label\nin/a.tiff,normal\n", "in/a.tiff": IMAGES[0]}
    remote = open_store(bucket)
    remote.create("data.zip", zipped(tmp_path / "data", files).read_bytes())
    for name, content in files.items():
        remote.create(f"set/{name}", content)
    rows = ingest(study_for(f"{bucket}/{source}"), store).table.rows
    assert [(row.path, row.label, row.usable) for row in rows] == [("in/a.tiff", "normal", True)]
