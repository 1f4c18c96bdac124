import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from torchvis._utils.dependencies import import_dependency

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_does_not_import_torch():
    assert "torch" not in list_imported_modules("from torchvis.cli import main; main(['--help'])")


def test_core_does_not_import_slow_or_optional_libraries():
    names = "Pathway, RBIG, Codec, PerceptualDistance, PatternFilter, info, losses, read_image"
    optional = {"lightning", "matplotlib", "constriction", "h5py"}
    assert not optional & list_imported_modules(f"from torchvis import {names}")


@pytest.mark.parametrize(
    "arguments", [["measure", "nowhere"], ["measure", "--size=x"], ["nothing"]]
)
def test_cli_reports_invalid_input_in_one_line(cli, arguments):
    status, out, error = cli(*arguments)
    assert status == 1 and not out and error.count("\n") == 1


@pytest.mark.parametrize("library", ["constriction", "h5py"])
def test_missing_dependency_error_names_library_and_python(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=rf"requires {library}.*Python 3\.14"):
        import_dependency(library, "this")


def test_readme_examples_run():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    scope = {}
    for block in readme.split("```python\n")[1:]:
        exec(block.split("```")[0], scope)
    assert scope["image"].grad.abs().sum() > 0


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_at_small_scale(path, tmp_path, monkeypatch, request):
    monkeypatch.setenv("SCALE", "0.05")
    if "quality" in path.stem and "DATABASE" not in os.environ:
        monkeypatch.setenv("DATABASE", str(request.getfixturevalue("shared") / "live"))
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
