from concurrent.futures import ThreadPoolExecutor

import pytest

from oncoflow.errors import OncoflowError
from oncoflow.store import open_store
from tests.support import free_port, write_files


@pytest.fixture(params=["folder", "s3"])
def address(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else f"{request.getfixturevalue('bucket')}/a/prefix"


def test_objects_are_written_once(address):
    store = open_store(address)
    assert store.read("a/b") is None
    assert store.create("a/b", b"first")
    assert not store.create("a/b", b"second")
    assert store.read("a/b") == b"first"
    assert (store.names("a"), store.names("nothing")) == (["b"], [])


def test_one_of_many_writers_wins(address):
    store = open_store(address)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.append("log", 0, bytes([number])), range(16)))
    assert store.entries("log") == [bytes([won.index(True)])]
    assert sum(won) == 1


def test_a_folder_is_built_once_and_reaches_other_machines(address, tmp_path, monkeypatch):
    open_store(address).build("work/x", lambda folder: write_files(folder, {"in/file": "text"}))
    monkeypatch.setenv("ONCOFLOW_CACHE", str(tmp_path / "elsewhere"))
    cached_folder = open_store(address).build("work/x", lambda folder: pytest.fail("built twice"))
    assert (cached_folder / "in/file").read_text() == "text"


def test_a_failed_build_leaves_nothing(address):
    def fail(folder):
        write_files(folder, {"half": "written"})
        raise KeyboardInterrupt

    store = open_store(address)
    with pytest.raises(KeyboardInterrupt):
        store.build("work/x", fail)
    assert store.find_folder("work/x") is None
    assert not list(store.local.rglob("half"))


def test_s3_has_no_default_endpoint():
    with pytest.raises(OncoflowError, match="set AWS_ENDPOINT_URL"):
        open_store("s3://bucket")


@pytest.mark.parametrize(
    ("variable", "message"), [("AWS_SECRET_ACCESS_KEY", "S3 refused"), ("AWS_ENDPOINT_URL", "No S3 service answers")]
)
def test_s3_failures_name_their_remedy(bucket, monkeypatch, variable, message):
    monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    with pytest.raises(OncoflowError, match=message):
        open_store(bucket).read("a")


def test_a_missing_bucket_is_not_an_empty_store(bucket):
    with pytest.raises(OncoflowError, match="NoSuchBucket"):
        open_store(f"{bucket}-gone").read("a")


def test_only_work_in_progress_can_be_discarded(address):
    store = open_store(address)
    for key in ("work/a/1/state", "work/ab/state", "a/state"):
        store.create(key, b"kept")
    store.discard("a")
    assert (store.names("work"), store.read("a/state")) == (["ab"], b"kept")
