"""The version of the code, which tags the container images. `python -m oncoflow.code_version` prints it."""

import hashlib
from pathlib import Path

from oncoflow import __version__

_OUTSIDE_THE_LIBRARY = ("components", "pipelines", "serving")
_SOURCE = (".py", ".html", ".css", ".js", ".md")


def code_version() -> str:
    """The version and a digest of the source, so that a pipeline can only meet the code that it was compiled from."""
    library = Path(__file__).parent
    # A checkout keeps three packages beside the library; a wheel keeps them inside.
    beside = [library.parent / name for name in _OUTSIDE_THE_LIBRARY if not (library / name).is_dir()]
    files = {
        path.relative_to(library if root == library else library.parent).as_posix(): path
        for root in (library, *beside)
        for path in root.rglob("*")
        if path.suffix in _SOURCE
    }
    summary = hashlib.sha256()
    for name, path in sorted(files.items()):
        summary.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{__version__}-{summary.hexdigest()[:12]}"


if __name__ == "__main__":
    print(code_version())
