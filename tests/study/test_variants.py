"""Borrowed methods, changes to every candidate, class mappings, and the variants of a comparison."""

import pytest

from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study
from oncoflow.study.variants import variants_of


def test_a_method_brings_its_recipes_and_leaves_the_data():
    study = load_study("breast-usg", overrides=["method=paper-busi-b7", "candidates.b7.epochs=3"])
    paper, original = load_study("paper-busi-b7"), load_study("breast-usg")
    assert (study.data, study.classes, study.preprocess) == (original.data, original.classes, paper.preprocess)
    assert study.candidates == {"b7": paper.candidates["b7"].model_copy(update={"epochs": 3})}


def test_a_star_changes_every_recipe_and_a_name_overrules_it():
    study = load_study(
        "breast-usg", overrides=["candidates.dino.epochs=3", "candidates.*={epochs: 2, search: {dropout: null}}"]
    )
    assert [(r.epochs, list(r.search)) for r in study.recipes.values()] == [
        (3, ["learning_rate"]),
        (2, ["learning_rate"]),
    ]


def test_mapping_a_class_takes_its_other_spellings_along():
    changes = ["classes=[non-tumor, tumor]", "cancer=[tumor]", "data.labels={viable: tumor, non-viable-tumor: tumor}"]
    assert set(load_study("osteosarcoma", overrides=changes).data.labels.values()) == {"tumor"}
    changes = ["classes=[non-viable-tumor, viable]", "data.labels.non-tumor=null"]
    assert load_study("osteosarcoma", overrides=changes).data.labels["non-tumor"] is None


def test_the_papers_variants():
    variants = {variant.name: variant.studies for variant in variants_of(load_study("paper-odlf-bcd"))}
    assert len(variants) == 10
    assert [study.seed for study in variants["vgg16"]] == [0, 1, 2, 3, 4]
    assert list(variants["vgg16"][0].candidates) == ["vgg16"]
    assert not any(
        c.pretrained for recipe in variants["no-pretraining"][0].recipes.values() for c in recipe.search_extremes()
    )
    assert {c.size for recipe in variants["low-resolution"][0].recipes.values() for c in recipe.search_extremes()} == {
        128
    }
    assert len(variants_of(load_study("paper-vgg16-xgboost"))) == 9
    both = variants_of(load_study("breast-usg"))[-1].studies[0]
    assert (both.winner, list(both.candidates)) == ("both", ["dino", "convnext", "both"])
    assert [variant.studies[0].preprocess.remove_marks for variant in variants_of(load_study("busi"))] == [True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("oversample.method=smote", "only the deep-features and hand-made"),
        ("candidates.x={family: hand-made, oversample: {method: augment}}", "needs 2 or more"),
        ("winner=vit", "name one of the candidates"),
        ("evaluation.subgroups.age=[50]", "no sheet has the column 'age'"),
        ("evaluation.reader={column: a, scale: [1, 2]}", "cancer_from"),
        ("method=nothing", "There is no study nothing"),
        ("compare.ablations.a=[split.seed=3]", "Variants must share them"),
        ("compare.ablations.a=[tuning.trails=3]", "variant a: .*\n.*Did you mean trials"),
        ("compare.ablations.dino=[seed=3]", "two variants named dino"),
        ("compare.ablations.with-marks=null", "nothing to compare"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(change, message):
    with pytest.raises(OncoflowError, match=message):
        variants_of(load_study("busi", overrides=[change]))
