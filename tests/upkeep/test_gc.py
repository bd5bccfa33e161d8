"""Compaction, retention and the cache."""

import random
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oncoflow as api
from oncoflow.audit.predictions import PredictionLog, find_prediction, prediction_reader
from oncoflow.audit.verify import Verification
from oncoflow.cli.upkeep import gc
from oncoflow.registry.log_lengths import grown_stream_lengths
from oncoflow.store import open_store
from oncoflow.store.packs import Expired
from oncoflow.store.pins import Pins, sweeping
from oncoflow.upkeep import cache, compaction
from tests.audit.test_predictions import logged
from tests.support import oncoflow, snapshot
from tests.upkeep.conftest import STUDY, run_and_kill


@pytest.fixture(params=["folder", "s3"])
def either(request, store):
    return store if request.param == "folder" else open_store(request.getfixturevalue("bucket"))


@pytest.fixture(autouse=True)
def _small_packs(monkeypatch):
    monkeypatch.setattr(compaction, "_PACK_LINES", 7)


def fill(store, count):
    with PredictionLog(store, "small", "digest") as log:
        return [logged(log, number).id for number in range(count)]


def check(store, ids):
    reader = prediction_reader(store, "small")
    assert [reader.find(one).id for one in ids] == ids
    assert [line.id for line in reader.newest_first()] == ids[::-1]
    assert sum(grown_stream_lengths(store, "small", {}).values()) == len(ids)
    assert Verification(store).findings == []


@settings(max_examples=12)
@given(st.lists(st.sampled_from([0, 0, 1, 1, "compact"]), max_size=30))
def test_the_log_reads_the_same_wherever_compactions_fall(tmp_path_factory, steps):
    store, ids = open_store(str(tmp_path_factory.mktemp("log"))), []
    with PredictionLog(store, "small", "digest") as first, PredictionLog(store, "small", "digest") as second:
        for step in steps:
            compaction.compact(store) if step == "compact" else ids.append(logged((first, second)[step], 0).id)
    check(store, ids)


def test_verify_finds_any_changed_or_removed_part_of_a_packed_log(either):
    ids = fill(either, 20)
    assert (compaction.compact(either).packs, either.listing("predictions")) == (3, {})
    check(either, ids)
    for key in (f"{area}/{name}" for area in ("packs", "archives") for name in either.listing(area)):
        original = either.read(key)
        either.replace(key, original[:50] + bytes([original[50] ^ 1]) + original[51:])
        assert any(key in finding for finding in Verification(either).findings)
        either.remove([key])
        assert any(f"{key} is missing" in finding for finding in Verification(either).findings)
        either.create(key, original)


@pytest.mark.parametrize("index", [3, 9])
@pytest.mark.parametrize("is_removed", [True, False])
def test_compaction_does_not_hide_damage(store, index, is_removed):
    fill(store, 10)
    path = sorted(store.local.glob("predictions/*/*/*"))[index]
    path.unlink() if is_removed else path.write_bytes(path.read_bytes().replace(b"refused", b"ok"))
    findings = Verification(store).findings
    compaction.compact(store)
    assert Verification(store).findings == findings != []


def test_an_expired_prediction_is_told_from_a_lost_one(either, monkeypatch):
    ids = fill(either, 9)
    assert compaction.expire(either, 30, "the officer", dry_run=True) == 0

    class Later(datetime):
        now = staticmethod(lambda _: datetime.now(UTC) + timedelta(31))

    monkeypatch.setattr(compaction, "datetime", Later)
    assert compaction.expire(either, 30, "the officer", dry_run=True) == 9
    gc(dry_run=True, retention_days=30, store=either.address)
    check(either, ids)
    gc(retention_days=30, store=either.address)
    with pytest.raises(Expired, match="retention period of 30 days"):
        find_prediction(either, ids[0])
    assert (either.listing("packs"), list(prediction_reader(either, "small").newest_first())) == ({}, [])
    assert Verification(either).findings == []


@pytest.mark.slow
def test_compaction_runs_beside_a_writer_and_verify(store):
    ids, findings = [], []
    writer = threading.Thread(target=lambda: ids.extend(fill(store, 150)))

    def repeat(work):
        while writer.is_alive():
            work()

    works = [lambda: compaction.compact(store)] * 2 + [lambda: findings.extend(Verification(store).findings)]
    threads = [writer, *(threading.Thread(target=repeat, args=[work]) for work in works)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (findings, len(ids)) == ([], 150)
    check(store, ids)


def collect(address):
    compaction._PACK_LINES = 7
    gc(store=address)


def test_a_killed_gc_loses_nothing(ward, tmp_path, kills):
    original, rng, interrupted = ward.copy(tmp_path), random.Random(0), 0
    ids = fill(original, 60)

    def copy(name):
        return open_store(str(shutil.copytree(original.local, tmp_path / name / "store")))

    def lasting(store):
        logs = "predictions", "witnesses", "packs", "archives", ".partial"
        return {name: data for name, data in snapshot(store.local).items() if not name.startswith(logs)}

    seconds, _ = run_and_kill(collect, ((whole := copy("whole")).address,), 60)
    for attempt in range(kills):
        interrupted += not run_and_kill(collect, ((store := copy(str(attempt))).address,), rng.uniform(0, seconds))[1]
        check(store, ids)
        for name in set(store.names("work/shards")):
            assert store.digests(f"work/shards/{name}") == original.digests(f"work/shards/{name}")
        collect(store.address)
        check(store, ids)
        assert (lasting(store), store.names("work/members")) == (lasting(original), whole.names("work/members"))
        shutil.rmtree(store.local)
    assert interrupted


def test_gc_keeps_the_last_run_and_runs_beside_one(ward, tmp_path):
    store = ward.copy(tmp_path)
    before = store.listing("")
    assert "It would free" in oncoflow("gc", "--dry-run", "--store", store.address).stdout
    assert store.listing("") == before
    finished = threading.Event()

    def sweep():
        while not finished.wait(0.05):
            cache.free(other := open_store(store.address), cache.find_garbage(other))

    (sweeper := threading.Thread(target=sweep)).start()
    try:
        overrides = "--set", f"data.corrections={ward.root / 'back.csv'}", "--set", "seed=5"
        (study := tmp_path / "ward.yaml").write_text(str(STUDY))
        oncoflow(
            "run", study, "--data", ward.root / "data", *overrides, "--out", tmp_path / "out", "--store", store.address
        )
    finally:
        finished.set()
        sweeper.join()
    gc(store=store.address)
    assert len(store.names("work/inputs")) == 2  # Those of the last run and of the last review.
    assert len(store.names("work/members")) == 2
    assert (Verification(store).findings, len(api.runs(store=store.address))) == ([], 4)


def test_what_a_run_pins_after_the_garbage_was_found_stays(either):
    for name in "ab":
        either.build(f"work/shards/{name}", lambda folder: (folder / "inputs.npy").write_text("pixels"))
    garbage = cache.find_garbage(either)
    with sweeping(either):
        (pinning := threading.Thread(target=Pins(either, "run").add, args=["work/shards/a"])).start()
        time.sleep(0.5)
        assert pinning.is_alive()
    pinning.join()
    assert (cache.free(either, garbage) > 0, len(garbage.entries), either.names("work/shards")) == (True, 2, ["a"])
