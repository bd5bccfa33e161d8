"""No command changes a file that it did not write. `tests.support.oncoflow` checks the same on every run."""

import inspect
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oncoflow.artifacts.outputs import OutputFolder
from oncoflow.cli import app
from oncoflow.data.ingest import ingest
from oncoflow.errors import OncoflowError
from tests.support import encoded, phantom, snapshot, study_for, write_files

EVALUATION = ["report.html", "images.csv", "predictions.csv", "training-images.csv", "metrics.json"]
MODEL = ["model/bundle.json", "model/notes.txt", "model-card.md"]
# Each command's arguments, and the paths at which a user's file stands in its results' way.
COMMANDS = {
    "run": (["demo"], [*EVALUATION, *MODEL, "data-report.html", "lineage.html"]),
    "inspect": (["demo"], ["images.csv", "report.html"]),
    "crossval": (["demo"], [*EVALUATION, "leakage.html", "leakage.json"]),
    "compare": (["demo"], ["report.html", "comparison.json", "predictions/mine.csv"]),
    "evaluate": (["MODEL", "demo"], EVALUATION),
    "compile": (["demo"], ["demo.yaml"]),
    "explain": (["MODEL", "elsewhere/scan [1].dcm"], ["scan [1].png", "scan [1].npy"]),
    "slide": (["MODEL", "a.svs"], ["case.json", "report.html", "slide-1.png", "slide-12.geojson"]),
    "cases": (["MODEL", "sheet.csv"], ["cases.csv", "case-1/a.svs", "case-20"]),
    "recalibrate": (["MODEL", "demo"], [*EVALUATION, *MODEL]),
    "trace": (["demo"], [*EVALUATION, "model-card.md", "study.json", "lineage.html", "version-1/x"]),
    "predict": (["MODEL", "scan.png"], ["results.csv"]),
    "exam": (["MODEL", __file__], ["exam.json", "report.html", "dicom/mine.dcm"]),
    "runs": (["demo"], [*EVALUATION, "changes.csv"]),
    "review": (["demo"], ["report.html", "corrections.csv"]),
    "monitor": (["MODEL"], ["report.html", "metrics.json", "metrics.prom"]),
}


def test_every_command_with_an_output_is_listed():
    functions = [command.callback for command in app.registered_commands]
    assert {
        function.__name__ for function in functions if "out" in inspect.signature(function).parameters
    } == COMMANDS.keys()


@pytest.mark.parametrize("command", COMMANDS)
@settings(max_examples=8)
@given(st.data())
def test_a_users_file_stops_the_command_before_any_work(run, command, data):
    arguments, in_the_way = COMMANDS[command]
    names = data.draw(st.sets(st.sampled_from(in_the_way), min_size=1)) | data.draw(
        st.sets(st.sampled_from(["a", "b/c"]))
    )
    with tempfile.TemporaryDirectory() as scratch:
        out, store = write_files(Path(scratch, "out"), dict.fromkeys(names, "mine")), Path(scratch, "store")
        before, words = snapshot(out), [str(run.model) if word == "MODEL" else word for word in arguments]
        with pytest.raises(OncoflowError, match=f"which `oncoflow {command}` did not write"):
            app(
                [
                    command,
                    *words,
                    "--out",
                    str(out / "results.csv" if command == "predict" else out),
                    "--store",
                    str(store),
                ],
                standalone_mode=False,
            )
        assert (snapshot(out), snapshot(store)) == (before, {})


def write(folder, command, files, inputs=()):
    with OutputFolder(folder, command, ["a*", "b"], inputs).writing() as staged:
        write_files(staged, files)


@given(
    st.lists(
        st.tuples(st.sampled_from(["one", "two", "user"]), st.sets(st.sampled_from(["a1", "a2/x/y", "a2/z", "b"])))
    )
)
def test_in_any_order_of_writers_only_a_commands_own_files_change(turns):
    with tempfile.TemporaryDirectory() as scratch:
        folder, owners = Path(scratch), {}
        for number, (writer, names) in enumerate(turns):
            files = dict.fromkeys(names, str(number))
            if writer == "user":
                write_files(folder, files)
            elif all(owner == writer for owner, _ in owners.values()):
                write(folder, writer, files)
                owners = {}
            else:
                with pytest.raises(OncoflowError, match="would replace"):
                    write(folder, writer, files)
                files = {}
            owners |= {name: (writer, text) for name, text in files.items()}
            assert snapshot(folder) == {name: text.encode() for name, (_, text) in owners.items()}


def test_a_commands_own_result_is_kept_if_it_is_now_an_input(tmp_path):
    write(tmp_path, "one", {"a1": "", "b/bundle.json": ""})
    (tmp_path / "link").symlink_to(tmp_path / "a1")
    for given_as in ("link", "b"):
        with pytest.raises(OncoflowError, match="is an input"):
            write(tmp_path, "one", {}, [tmp_path / given_as])


def test_a_link_is_never_replaced_or_followed(tmp_path):
    (tmp_path / "b").symlink_to(tmp_path / "absent")
    with pytest.raises(OncoflowError, match="did not write"):
        write(tmp_path, "one", {"b": ""})


@pytest.mark.parametrize("where", [".", "benign/results"])
def test_results_inside_the_data_are_neither_labels_nor_images(tmp_path, store, where):
    write_files(tmp_path, {f"benign/{seed}.png": encoded(phantom(seed)) for seed in range(2)})
    results = {"a.csv": "path,label\nbenign/0.png,malignant\n", "a.png": encoded(phantom(5))}
    write(tmp_path / where, "one", results)

    def labels():
        return [row.label for row in ingest(study_for(tmp_path), store, keep_files=False).table.rows]

    assert labels() == ["benign", "benign"]
    (tmp_path / where / "a.csv").write_text(results["a.csv"] + "benign/1.png,normal\n")
    assert labels() == ["malignant", "normal"], "an edited table is the user's"


def test_tables_of_a_release_that_kept_no_record_are_not_labels(tmp_path, store):
    old = {"report.html": "", "images.csv": "path,label,group,split,note\nbenign/0.png,malignant,g,test,\n"}
    write_files(tmp_path, old | {"benign/0.png": encoded(phantom())})
    assert [row.label for row in ingest(study_for(tmp_path), store, keep_files=False).table.rows] == ["benign"]
