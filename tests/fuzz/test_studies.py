"""Whatever a study's file holds, the result is a study that survives the trip to a step, or a message."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study, shipped_studies
from oncoflow.study.schema import Study
from tests.fuzz.strategies import altered, spliced, words

FILES = [path.read_bytes() for path in shipped_studies().values()]
TREES = [load_study(name).model_dump(mode="json") for name in ("demo", "breast-usg", "paper-odlf-bcd")]
KEYS = st.sampled_from(["extends", "method", "*", "ensemble", "search", "cluster", "tcia", "source", "weights"]) | words


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "study.yaml"


def check(study, **options):
    with suppress(OncoflowError):
        loaded = load_study(str(study), **options)
        assert Study.model_validate_json(loaded.model_dump_json()) == loaded


@given(st.sampled_from(FILES).flatmap(spliced))
def test_damaged_text(path, text):
    path.write_bytes(text)
    check(path)


@given(st.sampled_from(TREES).flatmap(lambda tree: altered(tree, KEYS)))
def test_misplaced_values(path, tree):
    path.write_text(json.dumps(tree))
    check(path)


@given(
    st.sampled_from(["", "data.", "candidates.*.", "candidates.head.search.", "cluster."]),
    KEYS,
    words,
    st.none() | words,
)
def test_changes_on_the_command_line(section, key, value, data):
    check("demo", data=data, overrides=[f"{section}{key}={value}"])
