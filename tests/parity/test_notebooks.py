import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import PROJECT


@pytest.mark.parametrize("name", ["from-crash-to-fix", "choosing-a-limit-for-chats"])
def test_the_notebook_runs_and_shows_a_report(name, tmp_path):
    shutil.copytree(PROJECT / "examples", "examples")
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(PROJECT / "notebooks" / f"{name}.ipynb", 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path / "notebooks")}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("audit report" in output.get("data", {}).get("text/html", "") for output in outputs)
