"""The audit's check for clues, other than disease, that give the label away."""

import json

import numpy as np
import pytest

from oncoflow.images.drawing import with_calipers
from oncoflow.steps import data
from tests.data.inspection import inspected
from tests.support import encoded, phantom, study_for, write_files

COUNT = 90
LABELS = [("benign", "malignant", "normal")[n % 3] for n in range(COUNT)]


def audited(folder, store, is_marked, *changes):
    """The images have no lesion, so only marks and the sheet's columns can go with the label."""
    rng, files, lines = np.random.default_rng(0), {}, ["path,label,Scanner,Room,Age"]
    for n, label in enumerate(LABELS):
        image = phantom(n, "normal")[:150, :180] // 2
        files[f"{n}.png"] = encoded(with_calipers(image, rng).max(2) if is_marked(n) else image.copy())
        lines.append(
            f"{n}.png,{label},{'Zeta' if label == 'malignant' else 'Omega'},{n // 3 % 2},{20 + 9 * (n % 3) + n // 10}"
        )
    study = study_for(write_files(folder, files | {"labels.csv": "\n".join(lines)}), "data.public=true", *changes)
    return inspected(study, store)[1]


@pytest.mark.slow
def test_marks_on_lesions_are_flagged_with_examples_and_advice(tmp_path, store):
    folder = audited(tmp_path, store, lambda n: LABELS[n] != "normal" and n // 3 % 4)
    assert json.loads((folder / data.SHORTCUTS).read_text()) == ["marks"]
    full, shared = ((folder / name).read_text() for name in ("report.html", "shared.html"))
    assert "preprocess.remove_marks" in full
    assert (full.count('class="large"'), shared.count('class="large"')) == (4, 0)  # A mark may be a name.


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.slow
def test_a_sheets_columns_are_checked_and_even_marks_are_no_shortcut(tmp_path, store, is_named):
    changes = ["data.layout.sheets=[{extra: {age: Age}}]"] * is_named
    folder = audited(tmp_path, store, lambda n: n // 3 % 2, *changes)
    assert json.loads((folder / data.SHORTCUTS).read_text()) == ["the column age"] * is_named
    assert "can be predicted from the column Scanner." in (folder / "report.html").read_text()
    assert "Zeta" not in (folder / "plan.json").read_text()
