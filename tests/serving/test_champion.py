"""A server of a study's name, when the champion changes to a model that cannot be loaded."""

import threading
from contextlib import contextmanager

from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from oncoflow.errors import OncoflowError
from oncoflow.registry import Decision, Registry, Version
from oncoflow.serving import champion


def promote(store, number):
    digest = str(number) * 64
    store.build(f"bundles/{digest}", lambda folder: (folder / "number").write_text(str(number)))
    unused = {"evaluation": "", "evaluation_digest": "", "settings": {}, "code_version": ""}
    version = Version(name="study", number=number, digest=digest, **unused)
    store.append("models/study/versions", number - 1, version.model_dump_json().encode())
    Registry(store, "study").decide(
        Decision(outcome="promoted", version=number, digest=digest, by="tester", reason="", replaces=number - 1 or None)
    )


def test_a_replaced_model_stops_answering_and_is_closed(store, monkeypatch):
    monkeypatch.setattr(champion, "_SECONDS_BETWEEN_CHECKS", 0)
    closed = threading.Event()

    @contextmanager
    def serve(bundle):
        if (number := (bundle / "number").read_text()) == "2":
            raise OncoflowError("The bundle is damaged.")
        yield PlainTextResponse(number)
        closed.set()

    promote(store, 1)
    with champion.ChampionFollower(store, "study", serve) as follower:
        client = TestClient(follower)
        assert client.get("/").text == "1"
        promote(store, 2)
        assert client.get("/").status_code == 503
        assert closed.wait(10)
        promote(store, 3)
        assert client.get("/").text == "3"
