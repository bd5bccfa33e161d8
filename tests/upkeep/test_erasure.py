"""After an erasure nothing of the patient is left, and everything of the others is."""

import base64
import io
import random
import re
import shutil

import numpy as np
import pytest
from minio.commonconfig import ENABLED
from minio.versioningconfig import VersioningConfig
from PIL import Image

import oncoflow as api
from oncoflow.audit.verify import Verification
from oncoflow.cli.upkeep import erase
from oncoflow.data.erasures import LOG
from oncoflow.data.ingest import ingest
from oncoflow.files import cache_folder
from oncoflow.store import open_store
from oncoflow.store.pseudonyms import Pseudonyms
from oncoflow.study.load import load_study
from tests.support import encoded, oncoflow, phantom, read_csv, snapshot, study_for, write_files
from tests.upkeep.conftest import STUDY, run_and_kill, upload


def pattern(image):
    small = np.asarray(image.convert("L").resize((24, 24), Image.Resampling.BOX), float)
    small = (small - small.mean(1, keepdims=True)).ravel()
    return small / (np.linalg.norm(small) or 1)


def pictures(data):
    """Every picture in a file: the file itself, those embedded in a page, and the slices of an array."""
    if data.startswith(b"\x89PNG"):
        yield Image.open(io.BytesIO(data))
    for text in re.findall(rb"data:image/(?:jpeg|png);base64,([\w+/=]+)", data):
        yield Image.open(io.BytesIO(base64.b64decode(text)))
    if data.startswith(b"\x93NUMPY") and (array := np.load(io.BytesIO(data))).dtype == np.uint8:
        yield from map(Image.fromarray, array)


def traces(contents, files, text):
    """The names of the files that hold the text, or a picture like one of the given files."""
    wanted = np.array([pattern(Image.open(file)) for file in files])
    return {
        name
        for name, data in contents.items()
        if text.encode() in data or any((wanted @ pattern(picture)).max() > 0.95 for picture in pictures(data))
    }


def everything(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def patients(ward):
    """One who was trained on, and one whom the second report shows among its wrong cases."""
    trained = read_csv(ward.root / "first/training-images.csv")[0]["path"]
    shown = next(line["path"] for line in read_csv(ward.root / "second/changes.csv") if line["split"] == "test")
    return [path.partition("/")[0] for path in (trained, shown)]


def test_a_search_of_the_store_finds_nothing_of_the_patient(ward, patients, tmp_path):
    store, found_in = ward.copy(tmp_path), set()
    before = snapshot(store.local)
    for patient, learnt in zip(patients, ("ward@1 (in use), ward@2", "No version"), strict=True):
        files = ward.files_of(patient)
        found_in |= {name.rpartition("/")[2] for name in traces(everything(store.local), files, patient)}
        options = "--patient", patient.lower().replace("-", " "), "--by", "the officer", "--store", store.address
        assert "names the patient" in oncoflow("erase", *options, "--reason", f"For {patient}", check=False).stderr
        said = oncoflow("erase", *options, "--reason", "Request 12").stdout
        assert ("Erased 2 image(s)" in said, learnt in said) == (True, True)
        assert traces(everything(store.local), files, patient) == set()
        assert Pseudonyms(store).of("patient", patient.lower().replace("-", "")).encode() not in b"".join(
            store.entries(LOG)
        )
    assert found_in >= {"inputs.npy", "report.html", "table.json", "images.csv"}
    after = snapshot(store.local)
    assert 4 <= len(before.keys() - after.keys()) <= 8
    report = f"{api.runs(store=store.address)[-1].evaluation}/report.html"
    assert 0 < before[report].count(b"<figure>") - after[report].count(b"<figure>") <= 2
    assert b"<figure>" in after[report]
    verified = oncoflow("verify", "--store", store.address).stdout
    assert re.search("Erased on request, not lost: 2 image.*the officer.*Request 12", verified)

    again = api.inspect(STUDY, data=ward.root / "data", store=store.address)
    assert (again.images, again.left_out["Its patient's data was erased."]) == (116, 4)
    ingest(load_study(STUDY, data=str(ward.root / "data")), store)
    assert all(not traces(everything(store.local), ward.files_of(patient), patient) for patient in patients)
    (store.local / report).write_bytes(before[report])
    lost = store.local / "images" / read_csv(ward.root / "first/training-images.csv")[-1]["stored"]
    lost.unlink()
    assert sorted(Verification(store).findings) == [f"{report} has changed.", f"images/{lost.name} is missing."]


def erase_patient(address, patient):
    erase("Request 12", patient, store=address)


def test_a_killed_erasure_loses_nothing_else_and_is_finished_by_the_next(ward, patients, tmp_path, kills):
    def state(store):
        return {name: data for name, data in snapshot(store.local).items() if not re.search("erasure|^\\.part", name)}

    whole, rng, interrupted = ward.copy(tmp_path / "whole"), random.Random(0), 0
    seconds, _ = run_and_kill(erase_patient, (whole.address, patients[1]), 60)
    for attempt in range(kills):
        store = ward.copy(tmp_path / str(attempt))
        interrupted += not run_and_kill(erase_patient, (store.address, patients[1]), rng.uniform(0.3, 1) * seconds)[1]
        assert Verification(store).findings == []
        erase_patient(store.address, patients[1])
        assert (state(store), Verification(store).findings) == (state(whole), [])
        assert not list(store.local.glob(".partial*"))
        shutil.rmtree(store.local)
    assert interrupted


def test_earlier_versions_in_a_bucket_are_erased_too(ward, patients, minio, bucket):
    minio.client.set_bucket_versioning(name := bucket.removeprefix("s3://"), VersioningConfig(ENABLED))
    store, files = upload(ward.store, open_store(bucket)), ward.files_of(patients[1])

    def found():
        versions = minio.client.list_objects(name, recursive=True, include_version=True)
        contents = {
            (item.object_name, item.version_id): minio.client.get_object(
                name, item.object_name, version_id=item.version_id
            ).data
            for item in versions
            if not item.is_delete_marker
        }
        return traces(contents | everything(store.local), files, patients[1])

    for text in (b"first", b"second"):
        store.replace("workflows/of-someone-else", text)
    assert found()
    erase_patient(bucket, patients[1])
    assert len(list(minio.client.list_objects(name, "workflows/", include_version=True))) == 2
    assert (found(), Verification(store).findings) == (set(), [])


def hospital(folder, seed, ids):
    files = {f"{number}.png": encoded(phantom(seed + number)) for number in range(len(ids))}
    lines = [f"{name},benign,{patient}" for name, patient in zip(files, ids, strict=True)]
    return write_files(folder, files | {"labels.csv": "\n".join(["path,label,patient", *lines])})


def test_a_serial_number_that_two_hospitals_use_needs_a_choice(store, tmp_path):
    sources = [f"{name}={hospital(tmp_path / name, seed, '123')}" for name, seed in (("north", 0), ("south", 10))]
    study = load_study("demo", data=sources)
    ingest(study, store)
    with pytest.raises(api.OncoflowError, match="Choose with --which") as refusal:
        erase("Request 1", "002", store=store.address)
    code = re.search(r"--which (\w+): 1 image\(s\) at south, such as south/1.png", refusal.value.private)[1]
    for _ in range(2):  # A repeat must not take the other patient.
        erase("Request 1", "002", which=[code], store=store.address)
    (tmp_path / "south/1.png").write_bytes(encoded(phantom(77)))  # A new image of the same patient.
    assert [row.path for row in ingest(study, store).table.rows if "1.png" in row.path] == ["north/1.png"]
    assert len(store.names("images")) == 5


def test_copies_without_an_id_and_the_unpacked_archive_are_erased(store, tmp_path):
    folder = hospital(tmp_path / "data", 20, ["AB-90001", "AB-90002", ""])
    (folder / "2.png").write_bytes(encoded(phantom(20)[8:, 8:], "JPEG"))
    ingest(study_for(shutil.make_archive(tmp_path / "data", "zip", folder)), store)
    assert traces(everything(cache_folder() / "unpacked"), [folder / "0.png"], "AB-90001")
    with pytest.raises(api.OncoflowError, match="no image or slide of a patient with this id"):
        erase("Request 1", "AB-90003", store=store.address)
    erase("Request 1", image=[folder / "0.png"], store=store.address)
    assert [(store.local / "images" / name).read_bytes() for name in store.names("images")] == [encoded(phantom(21))]
    assert not traces(everything(cache_folder() / "unpacked"), [folder / "0.png"], "AB-90001")


def test_the_patients_stray_files_are_forgotten_and_a_shared_blank_mask_stays(store, tmp_path):
    blank = encoded(0 * phantom(30))
    files = {"AB-90001/a.png": encoded(phantom(30)), "AB-90001/a_mask.png": blank, "AB-90001/cut.png": b"\x89PNG"}
    files |= {"AB-90001/Jane Roe.pdf": b"%PDF", "AB-90001/unlisted.png": encoded(phantom(31)), "ab90001.txt": "Seen."}
    files |= {"AB-90002/a.png": encoded(np.resize(phantom(32), phantom(30).shape)), "AB-90002/a_mask.png": blank}
    sheet = "".join(f"{name},normal,{name[:8]}\n" for name in ("AB-90001/a.png", "AB-90001/cut.png", "AB-90002/a.png"))
    study = study_for(write_files(tmp_path, files | {"labels.csv": f"path,label,patient\n{sheet}"}))
    ingest(study, store)
    erase("Request 1", "AB-90001", image=[tmp_path / "AB-90001/a_mask.png"], store=store.address)
    assert len(store.names("images")) == 2
    ingest(study, store)
    assert not re.search(rb"(?i)AB-?90001|Jane Roe", b"".join(everything(store.local).values()))
    assert Verification(store).findings == []
