"""A real MinIO behind a proxy, which adds the faults that AWS documents and those of SeaweedFS before 4.18."""

import base64
import hashlib
import http.client
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import urllib3

from oncoflow.errors import OncoflowError, Unavailable
from oncoflow.store import connection, open_store


@pytest.fixture
def proxy(bucket, monkeypatch):
    faults = SimpleNamespace(statuses=[], racy=False, checksums=[], seconds_per_mib=0, dropped=0)
    upstream, written = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"), set()

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body, key, length = bytearray(), self.path.partition("?")[0], int(self.headers.get("Content-Length", 0))
            while chunk := self.rfile.read(min(2**20, length - len(body))):
                body += chunk
                time.sleep(faults.seconds_per_mib)
            if faults.dropped:
                faults.dropped -= 1
                return None
            if faults.statuses:
                return self.answer(faults.statuses.pop(0))
            if self.command == "PUT":
                faults.checksums.append(
                    self.headers["Content-MD5"] == base64.b64encode(hashlib.md5(body).digest()).decode()
                )
            if self.command == "PUT" and faults.racy:  # It looks first and writes later, with no lock.
                if key in written:
                    return self.answer(412)
                del self.headers["If-None-Match"]
                time.sleep(0.02)
                written.add(key)
            (link := http.client.HTTPConnection(upstream)).request(self.command, self.path, body, dict(self.headers))
            with link.getresponse() as reply:
                self.answer(reply.status, reply.read())
            link.close()

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Type", "application/xml")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_DELETE = do_POST = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setattr(connection, "RETRIES", connection.RETRIES.new(backoff_factor=0, backoff_jitter=0))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield faults
        server.shutdown()


@pytest.mark.parametrize("status", [409, 429, 503])
def test_a_write_that_is_turned_away_is_sent_again(bucket, proxy, status):
    store = open_store(bucket)
    proxy.statuses = [status] * 6
    assert store.append("log", 0, b"first")
    assert store.entries("log") == [b"first"]


def test_an_upload_may_take_longer_than_the_connect_timeout(bucket, proxy, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", urllib3.Timeout(connect=2, read=120))
    store, data = open_store(bucket), os.urandom(48 * 2**20)
    proxy.seconds_per_mib = 0.08
    assert store.create("checkpoint", data)
    assert store.read("checkpoint") == data


def test_a_dropped_upload_is_sent_again_in_full_and_its_signature_is_not_logged(bucket, proxy, caplog):
    store, data = open_store(bucket), os.urandom(2**20 + 1)
    proxy.dropped = 2
    assert store.create("checkpoint", data)
    assert (proxy.dropped, store.read("checkpoint")) == (0, data)
    assert "X-Amz" not in caplog.text


def test_a_lasting_conflict_is_not_taken_for_an_existing_object(bucket, proxy):
    proxy.statuses = [409] * 100
    with pytest.raises(Unavailable, match="overloaded"):
        open_store(bucket).create("key", b"")


def test_a_busy_service_gets_half_a_minute():
    retries, waits = connection.RETRIES, []
    for _ in range(retries.status):
        retries = retries.increment("PUT", "/", SimpleNamespace(status=503, get_redirect_location=lambda: None))
        waits.append(retries.get_backoff_time())
    assert 30 < sum(waits) < 45


def test_a_conditional_write_has_the_checksum_that_object_lock_needs(bucket, proxy):
    open_store(bucket).create("key", b"content")
    assert proxy.checksums == [True]


def test_a_service_that_lets_two_writers_win_is_refused_before_the_first_run(bucket, proxy):
    store, proxy.racy = open_store(bucket), True
    assert [store.create("in turn", b""), store.create("in turn", b"")] == [True, False]
    with pytest.raises(OncoflowError, match="two writers"):
        store.cache_id()
    assert store.names("work") == []
