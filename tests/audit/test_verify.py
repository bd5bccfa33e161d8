import io
import random

import pytest

from oncoflow.audit.predictions import PredictionLog
from oncoflow.audit.verify import Verification
from oncoflow.registry import Registry
from oncoflow.store import open_store
from oncoflow.store.chain import LogEntry, StoreDamaged
from tests.audit.test_predictions import logged
from tests.support import oncoflow


def flipped(data, rng):
    index = rng.randrange(len(data))
    return data[:index] + bytes([data[index] ^ 1 << rng.randrange(8)]) + data[index + 1 :]


@pytest.fixture
def entries(copied):
    with PredictionLog(copied, "other", "digest") as log:
        for number in range(4):
            logged(log, number)
    return sorted(copied.local.glob("predictions/other/*/*"))


def test_one_changed_byte_in_any_file_is_named(copied, entries):
    oncoflow("monitor", "small", "--store", copied.address)
    assert "All is as it was written" in oncoflow("verify", "--store", copied.address).stdout
    files = sorted(path for path in copied.local.rglob("*") if path.is_file() and path.stat().st_size)
    files = [path for path in files if path.parent.name != "images"] + [next(copied.local.glob("images/*"))]
    areas = {path.relative_to(copied.local).parts[0] for path in files}
    assert areas == set(copied.names("")) - {"witnesses"} and len(areas) == 11
    rng = random.Random(0)
    for path in files:
        original = path.read_bytes()
        path.write_bytes(flipped(original, rng))
        findings, key = " ".join(Verification(copied).findings), path.relative_to(copied.local)
        # A list of digests and a file in it, or a key and its check, cannot tell which of them changed.
        assert str(key.parent if path.name == "digests.json" or path.parent.name == "secrets" else key) in findings
        path.write_bytes(original)
    files[-1].unlink()
    (next(copied.local.glob("bundles/*")) / "head/graph.bin").unlink()
    assert "head/graph.bin is missing" in oncoflow("verify", "--store", copied.address, check=False).stdout


def test_no_byte_of_an_entry_is_spare():
    stored = LogEntry("log/000002.jsonl", b'{"a": 1}\n{"b": 2}', "f" * 64).to_bytes()
    assert LogEntry.from_bytes("log/000002.jsonl", stored).body == b'{"a": 1}\n{"b": 2}'
    for index in range(len(stored)):
        for bit in range(8):
            with pytest.raises(StoreDamaged):
                LogEntry.from_bytes(
                    "log/000002.jsonl", stored[:index] + bytes([stored[index] ^ 1 << bit]) + stored[index + 1 :]
                )


@pytest.mark.parametrize("removed", [[0], [2], [3], [0, 1, 2, 3]])
def test_a_removed_entry_is_named(copied, entries, removed):
    for index in removed:
        entries[index].unlink()
    (finding,) = Verification(copied).findings
    assert f"{entries[removed[0]].name} is missing" in finding


def test_reordered_and_rehashed_entries_are_named(copied, entries):
    first, second = (path.read_bytes() for path in entries[1:3])
    entries[1].write_bytes(second), entries[2].write_bytes(first)
    assert [finding.split("/")[-1][:6] for finding in Verification(copied).findings] == ["000002", "000003"]
    entries[1].write_bytes(first), entries[2].write_bytes(second)
    for path in entries[1::2]:
        entry = LogEntry.from_bytes(key := str(path.relative_to(copied.local)), original := path.read_bytes())
        path.write_bytes(LogEntry(key, entry.body.replace(b"refused", b"ok"), entry.previous).to_bytes())
        assert any(f"{key} was replaced" in finding for finding in Verification(copied).findings)
        path.write_bytes(original)


def test_a_registry_that_lost_its_last_decision_is_not_used(copied):
    next(copied.local.glob("models/small/decisions/*")).unlink()
    with pytest.raises(StoreDamaged, match=r"decisions/000001\.jsonl is missing"):
        Registry(copied, "small").champion()


def test_s3_is_checked_at_the_source_and_not_in_a_local_copy(run, minio, bucket):
    store, name = open_store(bucket), bucket.removeprefix("s3://")
    store.build("evaluations/e", lambda folder: (folder / "metrics.json").write_text("{}"))
    store.extend("runs/r/errors", b"text")
    assert Verification(store).findings == []
    rng = random.Random(0)
    for item in list(minio.client.list_objects(name, recursive=True)):
        if original := store.read(item.object_name):
            minio.client.put_object(name, item.object_name, io.BytesIO(flipped(original, rng)), len(original))
            assert Verification(store).findings
            minio.client.put_object(name, item.object_name, io.BytesIO(original), len(original))
