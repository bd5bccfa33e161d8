"""Which patients of new data a model was trained on."""

import pytest

from oncoflow.artifacts.cohort import Cohort
from oncoflow.audit.cohort import extended_cohort, find_overlap
from oncoflow.data.dedup.groups import form_groups
from oncoflow.data.ingest import ingest
from tests.support import encoded, phantom, study_for, write_files


def ingested(folder, store, seeds, cells, *changes):
    lines = [f"{n}.png,benign,{cells.format(n + 1)}" for n in range(len(seeds))]
    files = {f"{n}.png": encoded(phantom(seed)) for n, seed in enumerate(seeds)}
    write_files(folder, files | {"labels.csv": "\n".join(["path,label,patient,site", *lines])})
    return ingest(study_for(folder, *changes), store)


@pytest.mark.parametrize(
    ("learnt", "new", "first_seed", "changes", "left_out", "has_warnings"),
    [
        ("{:03}", "{:03}", 10, [], 3, False),
        ("{:03}", "{}", 10, [], 0, True),
        ("{:03}", "{}", 0, [], 3, False),
        ("{},north", "{:03},North", 10, [], 3, False),
        ("{},north", "{},south", 10, [], 0, False),
        ("{}", "{}", 10, ["data.namespace=south"], 0, False),
        ("007731{},north", "7731{},south", 10, [], 3, False),
    ],
    ids=["same", "zeros", "zeros and a known image", "same site", "other site", "namespace", "record number"],
)
def test_new_images_under_known_ids(tmp_path, store, learnt, new, first_seed, changes, left_out, has_warnings):
    table = ingested(tmp_path / "learnt", store, [0, 1, 2], learnt).table
    cohort = extended_cohort(Cohort(), table, table.rows)
    data = ingested(tmp_path / "new", store, [first_seed, 11, 12], new, *changes)
    form_groups((table := data.table).rows, [], {})
    overlap = find_overlap(cohort, table, data.fingerprints, store)
    assert (len(overlap.reasons), bool(overlap.warnings)) == (left_out, has_warnings)
