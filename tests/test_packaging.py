"""What the project declares, against what it imports."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

from tests.support import encoded, phantom, write_files

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCES = [path for name in ("oncoflow", "components", "pipelines", "serving") for path in (ROOT / name).rglob("*.py")]
# Other libraries load these, or they only set a lower bound or suit another platform.
INDIRECT = {"openslide-bin", "openvino-telemetry", "pylibjpeg", "python-multipart", "xgboost"}


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def run_with_only(distributions, code):
    """Run Python code that can import only these distributions, and those that they require."""
    allowed, pending = {"oncoflow"}, list(distributions)
    installed = {module: set(map(name_of, names)) for module, names in packages_distributions().items()}
    while pending:
        if (name := name_of(pending.pop())) not in allowed and any(name in names for names in installed.values()):
            allowed.add(name)
            pending += [needed for needed in requires(name) or [] if "extra ==" not in needed]
    blocked = sorted({module for module, names in installed.items() if not names & allowed} - {"tests", "benchmarks"})
    prelude = f"import sys; sys.modules.update({{name: None for name in {blocked} if name not in sys.modules}})\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, cwd=ROOT)


@pytest.mark.slow
def test_the_dependencies_are_what_the_source_imports():
    modules = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules |= {(getattr(node, "module", None) or alias.name).partition(".")[0] for alias in node.names}
    providers = packages_distributions()
    imported = {
        name_of(name) for module in modules - sys.stdlib_module_names - {"oncoflow"} for name in providers[module]
    }
    declared = set(map(name_of, PROJECT["project"]["dependencies"]))
    assert declared - INDIRECT == imported - INDIRECT - {"kfp-pipeline-spec"}  # That one shares kfp's namespace.


def test_every_package_is_in_the_wheel():
    folders = {path.parent.relative_to(ROOT).parts for path in SOURCES}
    packages = {".".join(parts if parts[0] == "oncoflow" else ("oncoflow", *parts)) for parts in folders}
    assert packages == set(PROJECT["tool"]["setuptools"]["packages"])


@pytest.mark.slow
def test_the_gpu_checks_need_only_torch_timm_and_lightning():
    done = run_with_only(
        ["torch", "timm", "lightning-fabric", "pytest"], "import benchmarks.gpu, tests.gpu.test_training"
    )
    assert done.returncode == 0, done.stderr


def test_the_light_install_predicts_and_says_what_it_cannot_do(run, tmp_path):
    light = [line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if not line.startswith("#")]
    scan = str(write_files(tmp_path, {"scan.png": encoded(phantom())}) / "scan.png")

    def command(*arguments):
        return run_with_only(light, f"from oncoflow.cli import main; sys.argv[1:] = {list(arguments)}; main()")

    assert "small@" in command("predict", str(run.model), scan, "--out", str(tmp_path / "out.csv")).stdout
    assert "run `make install`" in command("explain", str(run.model), scan, "--out", str(tmp_path / "maps")).stderr
