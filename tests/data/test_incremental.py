"""A later run on a grown archive reads, searches and preprocesses only the new images."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.array_file import ArrayFile
from oncoflow.artifacts.mode import Mode
from oncoflow.data import properties
from oncoflow.data.dataset import preprocessing
from oncoflow.data.dedup import candidates, links
from oncoflow.data.ingest import ingest
from oncoflow.read_range import read_range
from oncoflow.store import open_store
from tests.data.inspection import inspected
from tests.support import dicom, encoded, phantom, study_for, write_files

LABELS = ("benign", "malignant", "normal")


def images(numbers):
    return {f"{LABELS[number % 3]}/{number}.png": encoded(phantom(number, LABELS[number % 3])) for number in numbers}


def copy_of(number, name, margin):
    return {f"{LABELS[number % 3]}/{name}.png": encoded(phantom(number, LABELS[number % 3])[margin:, margin:])}


def groups(plan):
    by_group = {}
    for row in plan.table.rows:
        by_group.setdefault(row.group, set()).add(row.path)
    return sorted(sorted(paths) for paths in by_group.values() if len(paths) > 1)


@pytest.fixture
def calls(monkeypatch):
    """With small shards and a trained index, counts the images that each stage works on."""
    monkeypatch.setattr(properties, "SHARD_IMAGES", 8)
    monkeypatch.setattr(preprocessing, "SHARD_IMAGES", 8)
    monkeypatch.setattr(links, "MIN_INCREMENTAL_IMAGES", 10)
    monkeypatch.setattr(candidates, "_EXACT_KEYPOINT_IMAGES", 10)
    monkeypatch.setattr(candidates, "_EXACT_THUMBNAIL_IMAGES", 10)
    counts = {}

    def count(module, name, amount=lambda *_: 1):
        original = getattr(module, name)

        def counted(*arguments):
            counts.setdefault(name, []).append(amount(*arguments))
            return original(*arguments)

        monkeypatch.setattr(module, name, counted)

    count(properties, "compute_fingerprint")
    count(preprocessing, "prepare")
    count(links, "matches", lambda index, queries, *_: len(queries))
    return counts


@pytest.mark.slow
def test_new_images_cost_only_their_own_work_and_join_their_groups(tmp_path, store, calls):
    data = write_files(tmp_path / "data", images(range(36)) | copy_of(1, "early", 6))
    study = study_for(data, "preprocess.size=64")

    def prepared():
        calls.clear()
        plan = inspected(study, store, Mode.RUN)[0]
        ingest(study, store)
        return plan, preprocessing.read_index(store, preprocessing.write_dataset(plan, study, store))

    _, before = prepared()
    write_files(data, images([100, 101]) | copy_of(30, "0 late", 8))
    plan, after = prepared()
    assert (sum(calls["compute_fingerprint"]), calls["matches"]) == (3, [3])
    assert sum(calls["prepare"]) < 8 + 3
    assert [shard.key for shard in after.shards[:3]] == [shard.key for shard in before.shards[:3]]
    assert groups(plan) == [["benign/0 late.png", "benign/30.png"], ["malignant/1.png", "malignant/early.png"]]
    assert groups(inspected(study, open_store(str(tmp_path / "empty store")))[0]) == groups(plan)

    dataset = preprocessing.open_dataset(store, preprocessing.write_dataset(plan, study, store))
    assert sorted(dataset.ids) == sorted(plan.outer_folds[0].development)
    for image_id, stored in zip(dataset.ids, dataset.as_batch().image.numpy(), strict=True):
        pixels = preprocessing.stored_pixels(store, plan.table.rows[image_id].stored)
        np.testing.assert_array_equal(stored, preprocessing.prepare(pixels, study.preprocess, []).image)


@pytest.mark.slow
def test_copies_stay_together_when_their_original_leaves_and_returns(tmp_path, store, calls):
    data = write_files(tmp_path, images(range(24)) | copy_of(3, "a", 5) | copy_of(3, "b", 9))
    assert groups(inspected(study_for(data), store)[0]) == [["benign/3.png", "benign/a.png", "benign/b.png"]]
    (data / "benign/3.png").unlink()
    assert groups(inspected(study_for(data), store)[0]) == [["benign/a.png", "benign/b.png"]]
    write_files(data, images([3, 50]))
    assert groups(inspected(study_for(data), store)[0]) == [["benign/3.png", "benign/a.png", "benign/b.png"]]


def test_cached_properties_keep_patients_together_and_hold_no_readable_id(tmp_path, store, calls):
    def exam(number):
        return {f"{LABELS[number % 3]}/{number}.dcm": dicom(phantom(number), PatientID=f"MRN-88{number // 2}41")}

    for numbers in (range(5), [5]):
        write_files(tmp_path, {name: file for number in numbers for name, file in exam(number).items()})
        rows = {row.path: row for row in ingest(study_for(tmp_path), store).table.rows}
    assert rows["malignant/4.dcm"].patients == rows["normal/5.dcm"].patients != []
    assert sum(calls["compute_fingerprint"]) == 6
    assert not any(b"MRN-88" in path.read_bytes() for path in store.local.rglob("*") if path.is_file())


def test_fingerprints_that_a_killed_gc_freed_are_computed_again(tmp_path, store):
    study = study_for(write_files(tmp_path, images(range(3))))
    before = list(ingest(study, store).fingerprints)
    store.discard("properties")
    assert list(ingest(study, store).fingerprints) == before


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.sampled_from(["u1", "f2", "f4"]), st.data())
def test_an_array_file_reads_what_numpy_does(tmp_path, shape, dtype, data):
    np.save(tmp_path / "a.npy", array := np.arange(np.prod(shape)).astype(dtype).reshape(shape))
    stored = ArrayFile(partial(read_range, tmp_path / "a.npy"))
    index = tuple(data.draw(st.integers(0, length - 1)) for length in shape[: data.draw(st.integers(1, len(shape)))])
    np.testing.assert_array_equal(stored[index], array[index], strict=True)
    with pytest.raises(IndexError):
        stored[shape[0]]
