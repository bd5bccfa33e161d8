import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study, shipped_studies
from oncoflow.study.schema import Study
from tests.support import SMALL_STUDY


def load(tmp_path, text, **options):
    (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_study(str(tmp_path / "study.yaml"), **options)


@pytest.mark.parametrize("name", shipped_studies())
def test_shipped_studies_are_valid_and_survive_json(name):
    study = load_study(name)
    assert study.name == name
    assert Study.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("candidates.head.epoch=3", "candidates.head.epoch: unknown key. Did you mean epochs?"),
        ("spilt.test=0.1", "Did you mean split?"),
        ("split.test=0,2", "split.test: Input should be a valid number"),
        ("candidates.head.family=forest", "set family to"),
        ("candidates.head.search.dropout.max=1.5", "search.dropout includes 1.5"),
        ("candidates.head.search.depth=[1, 2]", "search.depth is not a setting"),
        ("candidates.head.search.learning_rate.min=0", "a log scale needs a min above 0"),
        ("candidates.head.backbone=resnet18", "the tag of its weights"),
        ("candidates.head.size=512", "raise preprocess.size"),
        ("candidates.network=null", "candidates.both.ensemble"),
        ("cancer=[tumour]", "cancer: list some"),
        ("classes=[benign, Benign, malignant]", "two of the names are the same"),
        ("data.labels.x=tumour", "not one of the classes"),
        ("name=../up", "lowercase letters"),
        ("seed", "gives no value"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(OncoflowError) as error:
        load_study("demo", overrides=[change])
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b", "line 2: each key must be a name, given once"),
        ("name: [a", "not valid YAML"),
        ("- a list", "is not a study"),
        ("a: " + "[" * 5000, "nests deeper"),
        ("a: &a [*a]", "nests deeper"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)), "20,000 values"),
        ("#" * 300_000, "is above 256 KiB"),
        ("extends: study.yaml", "circle"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(OncoflowError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_read_the_same(tmp_path, encoding):
    assert load(tmp_path, SMALL_STUDY.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, SMALL_STUDY)


def test_class_names_are_not_reinterpreted(tmp_path):
    assert load(tmp_path, "name: a\nclasses: [no, yes, 01, HER2+, HER2-]\ncancer: [yes]").classes[:3] == [
        "no",
        "yes",
        "01",
    ]


def test_paths_are_relative_to_the_study_file(tmp_path):
    study = load(tmp_path, "extends: busi\nname: ours\ndata: {source: scans}")
    assert study.data.source == str(tmp_path / "scans")
    assert study.candidates == load_study("busi").candidates


def test_a_public_source_does_not_make_another_public(tmp_path):
    text = SMALL_STUDY + "data: {source: open, public: true}"
    assert load(tmp_path, text).data.public
    assert not load(tmp_path, text, data="ours").data.public
    assert not load(tmp_path, text, overrides=["data.source=ours"]).data.public
    assert load(tmp_path, text, data="ours", overrides=["data.public=true"]).data.public


@given(
    st.sampled_from(["data", "data.source", "candidates", "candidates.head", "candidates.head.search.width", "split"]),
    st.text("ab1.:{}[],&*- \n", max_size=12),
)
def test_any_change_gives_a_study_or_a_message(path, value):
    with contextlib.suppress(OncoflowError):
        assert isinstance(load_study("demo", overrides=[f"{path}={value}"]), Study)


def test_one_minimum_metric_is_added_to_the_default_ones():
    floors = load_study("osteosarcoma", overrides=["gate.floors.auc=0.8", "gate.floors.sensitivity=0.9"]).gate.floors
    assert floors == {"balanced_accuracy": 0.7, "sensitivity": 0.9, "auc": 0.8}


@pytest.mark.parametrize("order", [1, -1])
def test_a_star_changes_old_and_added_candidates(order):
    changes = ["candidates.extra={family: fine-tune, backbone: resnet18.a1_in1k}", "candidates.*.epochs=2"][::order]
    assert [recipe.epochs for recipe in load_study("busi", overrides=changes).recipes.values()] == [2, 2]


def test_a_merge_key_takes_a_list_in_order_of_precedence():
    gate = load_study("demo", overrides=["gate={<<: [{margin: 0.01}, {margin: 0.2, approval: true}]}"]).gate
    assert (gate.margin, gate.approval) == (0.01, True)
    with pytest.raises(OncoflowError, match="<< takes only mappings"):
        load_study("demo", overrides=["gate={<<: 0.01}"])
