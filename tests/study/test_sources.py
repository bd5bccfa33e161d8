"""Named sources in a study file, and `--data NAME=SRC`."""

import pytest

from oncoflow.data.sources.locations import with_decrypted_locations, with_encrypted_locations
from oncoflow.errors import OncoflowError
from oncoflow.study.load import load_study


def test_only_the_given_sources_are_used_and_each_keeps_its_layout(tmp_path):
    study = load_study("breast-multisite", data=[f"BUS_UCLM={tmp_path}", "busi=s3://bucket/a=b"])
    assert {name: source.source for name, source in study.data.sources.items()} == {
        "busi": "s3://bucket/a=b",
        "bus-uclm": str(tmp_path),
    }
    assert [source.known[0].title for source in study.data.sources.values()] == ["BUSI", "BUS-UCLM"]
    assert list(load_study("breast-multisite").data.sources) == ["busi", "breast-usg", "bus-uclm", "bus-bra"]


def test_a_key_of_data_applies_to_every_source_unless_the_source_sets_it():
    changes = ["data.partial=true", "data.sources.busi.partial=false", "data.sources.bus-bra=null"]
    study = load_study("breast-multisite", overrides=changes)
    assert {name: source.partial for name, source in study.data.sources.items()} == {
        "busi": False,
        "breast-usg": True,
        "bus-uclm": True,
    }
    assert study.data.sources["breast-usg"].labels == {"normal": None}
    assert load_study(study.model_dump(mode="json")) == study
    assert load_study("breast-multisite", overrides=["data.corrections=/back.csv"]).data.corrections == "/back.csv"


def test_a_study_without_named_sources_lends_its_settings_to_each():
    study = load_study("demo", data={"north": "/n", "south": "/s"}, overrides=["data.labels.cyst=benign"])
    assert study.data.phantoms is None
    assert [source.labels for source in study.data.sources.values()] == [{"cyst": "benign"}] * 2


def test_a_path_with_an_equals_sign_is_still_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "year=2024").mkdir()
    assert load_study("demo", data="year=2024").data.source == str(tmp_path / "year=2024")


def test_a_new_location_is_private_and_only_private_locations_are_encrypted(tmp_path, store):
    sources = "{open: {source: open}, ours: {source: ours, public: false}, moved: {source: old}}"
    (tmp_path / "base.yaml").write_text(f"extends: demo\ndata: {{public: true, sources: {sources}}}")
    (tmp_path / "child.yaml").write_text("extends: base.yaml\ndata: {sources: {moved: {source: new}}}")
    study = load_study(str(tmp_path / "child.yaml"))
    encrypted = with_encrypted_locations(study, store)
    assert [source.source[:10] == "private://" for source in encrypted.data.sources.values()] == [False, True, True]
    assert encrypted.data.sources["open"].source == str(tmp_path / "open")
    assert with_decrypted_locations(encrypted, store) == study


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (["/scans"], [], "give --data NAME=SRC"),
        (["uclm=/scans"], [], "no source uclm. Its sources are busi, breast-usg, bus-uclm, bus-bra"),
        (["busi=/a", "busi=/b"], [], "exactly one location for the source busi"),
        (["busi="], [], "exactly one location"),
        (["busi=/a", "/b"], [], "Name each source"),
        (None, ["data.sources.all.study=breast-multisite"], "has several sources itself"),
        (None, ["data.sources.busi.labels.cyst=cystic"], "data.sources.busi.labels.cyst: 'cystic' is not one of"),
        (["busi=/a"], ["data.sources.busi=null"], "no source busi"),
        (["bus_uclm=/a"], ["data.sources.bus_uclm.partial=true"], "--set names the source bus_uclm"),
        (None, ["data.sources=[busi]"], "data.sources: Input should be a valid dictionary"),
    ],
)
def test_mistakes_are_named(data, changes, message):
    with pytest.raises(OncoflowError, match=message):
        load_study("breast-multisite", data=data, overrides=changes)


def test_a_source_of_ones_own_can_be_added():
    study = load_study("breast-multisite", data=["busi=/a", "ours=/b"], overrides=["data.sources.ours={}"])
    assert [(name, len(source.known)) for name, source in study.data.sources.items()] == [("busi", 1), ("ours", 0)]


def test_settings_that_describe_one_dataset_do_not_spread_to_another():
    data = {"sources": {"b": {"study": "busi"}, "p": {"study": "breast-usg"}}}
    study = load_study({"extends": "breast-usg", "classes": ["benign", "malignant", "normal"], "data": data})
    assert [source.labels for source in study.data.sources.values()] == [{}, {"normal": None}]
    mapped = load_study({"extends": "busi", "data": data | {"labels": {"normal": "benign"}}})
    assert [source.labels for source in mapped.data.sources.values()] == [{"normal": "benign"}] * 2
    assert not load_study({"extends": "demo", "data": {"source": "/open", "licence": "CC0"}}, data="/ours").data.licence
