"""A source in S3: what a later run downloads, and ingestion that is divided between tasks."""

import io
import shutil

import pytest

from oncoflow.data import ingest_parts
from oncoflow.data.ingest import ingest
from oncoflow.data.sources.s3_files import list_s3_files
from oncoflow.errors import OncoflowError
from oncoflow.parallel import Part
from oncoflow.store import open_store
from tests.data.test_incremental import LABELS, images
from tests.support import dicom, encoded, oncoflow, phantom, study_for

PARTS = [Part(number, 3) for number in range(3)]


@pytest.fixture
def upload(minio, bucket):
    def put(files):
        for name, data in files.items():
            minio.client.put_object(bucket.removeprefix("s3://"), f"data/{name}", io.BytesIO(data), len(data))

    return put


@pytest.fixture
def in_new_pod(tmp_path, monkeypatch):
    """Calls a function with an empty disk, and returns its result and the names of the objects that it downloaded."""
    monkeypatch.setenv("ONCOFLOW_CACHE", str(cache := tmp_path / "cache"))

    def call(function, *arguments, **options):
        shutil.rmtree(cache, ignore_errors=True)
        return function(*arguments, **options), sorted(path.name for path in cache.glob("objects/*/*"))

    return call


def exams(numbers):
    """DICOM files, two for each patient."""
    return {f"{LABELS[n % 3]}/{n}.dcm": dicom(phantom(n), PatientID=f"MRN-88{n // 2}41") for n in numbers}


def test_a_later_run_downloads_only_new_and_changed_objects(bucket, upload, in_new_pod, store, tmp_path):
    mask = encoded(255 * (phantom(0) < 40).astype("uint8"))
    upload(images(range(9)) | {"benign/0_mask.png": mask, "normal/IM0001": dicom(phantom(50))})
    study = study_for(f"{bucket}/data")
    assert len(in_new_pod(ingest, study, store)[1]) == 11
    assert in_new_pod(ingest, study, store)[1] == []
    upload(images([9]) | {"benign/3.png": encoded(phantom(70))})
    ingested, downloaded = in_new_pod(ingest, study, store)
    assert downloaded == ["3.png", "9.png"]
    assert ingested.table.rows == ingest(study, open_store(str(tmp_path / "empty"))).table.rows


def test_an_object_that_changes_after_the_listing_is_not_taken_for_the_listed_one(bucket, upload):
    upload({"a.png": b"listed"})
    (file,) = list_s3_files(f"{bucket}/data", 100, whole_prefix=True).values()
    upload({"a.png": b"changed"})
    with pytest.raises(OncoflowError, match="changed or vanished"):
        file.read_bytes()


@pytest.mark.parametrize("source", ["{}/data", "north={}/data"])
def test_parts_share_the_downloads_and_give_the_same_table(bucket, upload, in_new_pod, store, tmp_path, source):
    upload(files := exams(range(9)))
    study, names = study_for(source.format(bucket)), sorted(name.partition("/")[2] for name in files)
    assert ingest_parts.s3_file_count(study, store) == 9
    measured = [in_new_pod(ingest_parts.measure_part, study, store, part)[1] for part in PARTS]
    ingested, downloaded = in_new_pod(ingest, study, store, copy_from_s3=False)
    previewed = [row.path.rpartition("/")[2] for row in ingested.table.rows if row.pixel_digest in ingested.previews]
    assert (downloaded, store.names("images")) == (sorted(previewed), [])
    assert len(previewed) < 3
    copied = [in_new_pod(ingest_parts.copy_part, study, ingested, part)[1] for part in PARTS]
    for shares in (measured, copied):
        assert ([*map(len, shares)], sorted(name for share in shares for name in share)) == ([3, 3, 3], names)

    shutil.copytree(store.local / "secrets", tmp_path / "whole/secrets")
    whole = open_store(str(tmp_path / "whole"))
    assert ingested.table == ingest(study, whole).table
    assert store.names("images") == whole.names("images")


def test_no_part_stores_anything_of_an_erased_patient(bucket, upload, in_new_pod, store):
    upload(exams(range(9)))
    study = study_for(f"{bucket}/data")
    first = ingest(study, store)
    erased = [(row, first.fingerprints[index]) for index, row in enumerate(first.table.rows) if row.path[-5] in "23"]
    oncoflow("erase", "--patient", "MRN-88141", "--reason", "Request 1", "--store", store.address)
    upload({"benign/later.dcm": dicom(phantom(60), PatientID="mrn 88141")})
    for part in PARTS:
        in_new_pod(ingest_parts.measure_part, study, store, part)
    ingested, downloaded = in_new_pod(ingest, study, store)
    assert (len(ingested.table.rows), downloaded) == (7, ["2.dcm", "3.dcm", "later.dcm"])
    stored = b"".join(path.read_bytes() for path in store.local.rglob("*") if path.is_file())
    assert len(erased) == 2
    assert not any(row.file.encode() in stored or one["grey"][60].tobytes() in stored for row, one in erased)
