from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    for name in ("ONCOFLOW_STORE", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/tutorial.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    inspection, run, prediction, explanation = (
        output.data
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if output.output_type == "execute_result"
    )
    assert inspection["text/plain"].startswith("(210, ")
    assert "tutorial@1: promoted" in run["text/html"]
    assert "'malignant'," in prediction["text/plain"]
    assert "<img" in explanation["text/html"]
