"""Content digests, from which every cache key and model address is made."""

import hashlib
import json
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from pydantic_core import to_jsonable_python

# A new release of any of these can change what a step computes.
_LIBRARIES = (
    "captum", "faiss-cpu", "imbalanced-learn", "lightning-fabric", "numpy", "opencv-python-headless", "openvino",
    "optuna", "pillow", "pydicom", "scikit-image", "scikit-learn", "scipy", "shap", "timm", "torch", "torchvision",
    "xgboost", "xgboost-cpu",
)  # fmt: skip


def digest(*values: object) -> str:
    """The SHA-256 of values that JSON or pydantic can describe."""
    text = json.dumps(to_jsonable_python(values), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file in a folder, by its relative path."""
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in folder.rglob("*") if path.is_file()}


@cache
def code_digest(*patterns: str) -> str:
    """A digest of the library's source files (all, or those that match) and of its dependencies' versions."""
    root = Path(str(resources.files("oncoflow")))
    files: dict[str, str] = {}
    for pattern in patterns or ("**/*.py", "reports/templates/*"):
        # After a file is moved, a stale pattern would stop its edits from invalidating any cache.
        if not (paths := list(root.glob(pattern))):
            raise ValueError(f"No source file matches {pattern!r}.")
        files |= {path.relative_to(root).as_posix(): file_digest(path) for path in paths}
    return digest(files, [_version(name) for name in _LIBRARIES])


def _version(distribution: str) -> str | None:
    return next((installed.version for installed in metadata.distributions(name=distribution)), None)
