"""The version of the code, which tags the container images. `python -m oncoflow.code_version` prints it."""

import hashlib
from pathlib import Path

from oncoflow import __version__

_OUTSIDE_THE_LIBRARY = ("components", "pipelines", "serving")
_SOURCE_SUFFIXES = (".py", ".html", ".css", ".js", ".md")


def code_version() -> str:
    """The version and a digest of the source, so that a pipeline runs only with the code it was compiled from."""
    library = Path(__file__).parent
    # A checkout keeps three packages beside the library; a wheel keeps them inside.
    sibling_packages = [library.parent / name for name in _OUTSIDE_THE_LIBRARY if not (library / name).is_dir()]
    files = {
        path.relative_to(library if root == library else library.parent).as_posix(): path
        for root in (library, *sibling_packages)
        for path in root.rglob("*")
        if path.suffix in _SOURCE_SUFFIXES
    }
    hasher = hashlib.sha256()
    for name, path in sorted(files.items()):
        hasher.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{__version__}-{hasher.hexdigest()[:12]}"


if __name__ == "__main__":
    print(code_version())
